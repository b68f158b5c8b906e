"""Ask a finished run for cells: sample the generator, re-rank with the surrogate, verify and polish with the solver.

    python decode.py --phase 300                          the most efficient designs for one phase
    python decode.py --phase 300 --t2 0.9 --rank robust   of those above 0.9, the least detuned by fabrication
    python decode.py --table --leg-min 4                  a cell every 5 degrees: lut.csv, lut.npz and lut.png
    python decode.py --targets targets.csv --raw --out samples.npz

A run that was calibrated on an outside solver is verified and polished by its surrogate, not by fullwave.py.
"""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cell
import export
import fullwave
import generator
import rank
import search
import store
import surrogate
import train
from rank import TABLE_DEG, TOLERANCE_DEG, merit, miss_deg
from store import BadInput

VERIFIED = 64  # of each target's samples, the surrogate's best go to the solver


def leg_limits(args: Namespace, stack: cell.Stack) -> NDArray:
    """(layer, 2): the least and greatest length on the grid that each layer may have."""
    for name, given in (("--leg-min", args.leg_min), ("--leg-max", args.leg_max)):
        if len(given) not in (1, stack.depth):
            raise BadInput(f"{name} has {len(given)} values; give one, or one for each of the {stack.depth} layers")
    low, high = (np.broadcast_to(x, stack.depth) for x in (args.leg_min, args.leg_max))
    allowed = [stack.legs[(stack.legs >= a - 1e-9) & (stack.legs <= b + 1e-9)] for a, b in zip(low, high, strict=True)]
    for n in (n for n, legs in enumerate(allowed) if not len(legs)):
        grid = f"{stack.legs[0]:g}..{stack.legs[-1]:g} {stack.unit}"
        raise BadInput(f"--leg-min {low[n]:g} and --leg-max {high[n]:g} leave layer {n + 1} no length of {grid}")
    return np.array([legs[[0, -1]] for legs in allowed])


def read_targets(args: Namespace) -> tuple[NDArray, NDArray]:
    """Phases in degrees and |T|^2, each (target,). NaN asks for as much as there is."""
    if not args.targets:
        phases = TABLE_DEG.astype(float) if args.table else np.array([args.phase % 360])
        return phases, np.full(len(phases), args.t2)
    header, rows = store.read_table(args.targets, lambda names: "phase_deg" in names, "the columns phase_deg and t2")
    if "t2" not in header and len(names := [name for name in header if name]) > 1:
        raise BadInput(f"{args.targets}: has the columns {', '.join(names)}, but no t2")
    values = store.columns(args.targets, header, rows, ["phase_deg", "t2"][: 1 + ("t2" in header)])
    t2 = values[:, 1] if "t2" in header else np.full(len(values), args.t2)
    for row in np.flatnonzero((t2 < 0) | (t2 > 1)):
        raise BadInput(f"{args.targets}: target {row + 1} has t2 = {t2[row]:g}, outside 0..1")
    return values[:, 0] % 360, t2


def propose(args: Namespace, proposer: generator.Generator, phases: NDArray, t2: NDArray, limits: NDArray) -> NDArray:
    """The generator's cells (target, sample, layer). Unless they are wanted raw, it is asked for a range of |T|^2
    up to its limit, since a target beyond that gets poor answers and one far below it wastes efficiency."""
    reach = proposer.reach.cpu().numpy()[np.rint(phases).astype(int) % 360]
    if args.raw:
        aims, samples = np.where(np.isnan(t2), reach, t2)[:, None], args.samples
    else:
        top = reach * (1.1 if proposer.recipe == "paper" else 1)  # a uniform corpus stops short of the limit
        aims = np.linspace(np.fmin(t2, reach * (0.985 if args.rank == "efficiency" else 0.94)), top, 8, axis=1)
        samples = -(-args.samples // 8)
    t = np.sqrt(aims) * np.exp(1j * np.radians(phases))[:, None]
    return proposer.sample(t.ravel(), samples, args.top_k, args.top_p, limits).reshape(len(phases), -1, len(limits))


def grade(phases: NDArray, t: NDArray) -> tuple[NDArray, NDArray]:
    """Each cell competes for the nearest of the evenly spaced `phases`."""
    nearest = search.sector(t * np.exp(-1j * np.radians(phases[0])), len(phases))
    return nearest, merit(t, phases[nearest])


def verify(
    args: Namespace, judge: rank.Judge, drawn: NDArray, phases: NDArray, limits: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """The judged cells w and t that grow from the samples, and the surrogate's own choice (target, layer)."""
    stack, rng = judge.model.stack, np.random.default_rng(args.seed)
    predicted = judge.model.label(drawn.reshape(-1, stack.depth)).reshape(len(phases), -1)
    order = np.argsort(-merit(predicted, phases[:, None]), 1)[:, : VERIFIED if args.rank == "efficiency" else None]
    best = np.take_along_axis(drawn, order[..., None], 1)
    evolve = partial(search.evolve, stack=stack, rng=rng, grade=partial(grade, phases), keep=256, limits=limits)
    # A lone target has no neighbours to borrow good cells from, so it searches longer.
    w, solves = best.reshape(-1, stack.depth), args.polish * stack.depth * max(3, len(phases))
    if solves > (most := fullwave.affordable(stack, 3 + len(phases) / 2)):
        # The solver is slow on this stack, so the surrogate does the long climb, and the solver the last steps.
        w, t = evolve(judge.model.label, w=w, solves=solves)
        w, solves = w[search.ranks(*grade(phases, t)) < max(4, most // 4 // len(phases))], most // 2
    polished, t = evolve(judge.label, w=w, solves=solves)
    w, t = np.concatenate([polished, w]), np.concatenate([t, judge.label(w)])
    rows = search.distinct(w)
    return w[rows], t[rows], best[:, 0]


def shortlist(t: NDArray, phase: float, least_t2: float, count: int) -> NDArray:
    """Up to `count` of the cells that meet a target, spread from the best to the worst; or else the nearest cell."""
    order = np.argsort(-merit(t, phase))
    least_t2 = 0.95 * np.abs(t[order[0]]) ** 2 if np.isnan(least_t2) else least_t2
    good = order[(miss_deg(t[order], phase) <= TOLERANCE_DEG) & (np.abs(t[order]) ** 2 >= least_t2)]
    return good[np.unique(np.linspace(0, len(good) - 1, count).astype(int))] if len(good) else order[:1]


def design(args: Namespace, judge: rank.Judge, w: NDArray, t: NDArray, phases: NDArray, t2: NDArray) -> tuple:
    """The best of the judged cells for each target: w, t, and which target each serves."""
    count = len(w) if args.rank == "efficiency" else 32 if args.table else 128
    lists = [shortlist(t, phase, least, count) for phase, least in zip(phases, t2, strict=True)]
    rows, target = np.concatenate(lists), np.repeat(np.arange(len(lists)), [len(x) for x in lists])
    score = merit(t[rows], phases[target]) if args.rank == "efficiency" else rank.screen(args, judge, w[rows])
    places = search.ranks(target, score)
    order = np.lexsort((places, target))
    order = order[places[order] < (1 if args.table else args.show)]
    return w[rows[order]], t[rows[order]], target[order]


def notes(t: NDArray, phases: NDArray, t2: NDArray, best_t2: float) -> list[str]:
    """Why each design misses its target, or "". With no |T|^2 asked for, poor is below 0.8 of the stack's best."""
    least, off = np.where(np.isnan(t2), max(0.5, 0.8 * best_t2), t2), miss_deg(t, phases)
    far = [f"missed: the best cell near this phase is {x:.1f} deg off" if x > TOLERANCE_DEG else "" for x in off]
    weak = [f"missed: |T|^2 is below {x:.3g}" if abs(y) ** 2 < x else "" for x, y in zip(least, t, strict=True)]
    return [a or b for a, b in zip(far, weak, strict=True)]


def options() -> Namespace:
    parser, length = store.parser(__doc__), store.within(0, 1e6)
    parser.add_argument("--dir", type=Path, default=Path("runs/paper"), help="the run's folder (runs/paper)")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--phase", type=store.within(-3600, 3600), help="in degrees; delay is positive")
    wanted.add_argument("--targets", type=Path, help=".csv with the columns phase_deg and t2")
    wanted.add_argument("--table", action="store_true")
    parser.add_argument("--t2", type=store.within(0, 1), default=np.nan, help="the least |T|^2 that will do")
    parser.add_argument("--samples", type=store.within(1, 10**6, int), default=512, help="for each target (512)")
    parser.add_argument("--top-k", type=store.within(1, 512, int), help="default: 20, or no limit with --top-p")
    parser.add_argument("--top-p", type=store.within(0.001, 1), default=1.0)
    parser.add_argument("--greedy", dest="top_k", action="store_const", const=1, help="the same as --top-k 1")
    parser.add_argument("--leg-min", type=length, nargs="+", default=[0], help="one length, or one per layer")
    parser.add_argument("--leg-max", type=length, nargs="+", default=[np.inf], help="one length, or one per layer")
    parser.add_argument("--polish", type=store.within(0, 10**5, int), default=1000, help="solves per target and layer")
    parser.add_argument("--raw", action="store_true", help="write the samples as drawn, with the surrogate's response")
    parser.add_argument("--show", type=store.within(1, 10**4, int), default=5, help="designs for each target (5)")
    parser.add_argument("--seed", type=store.SEED, default=0)
    parser.add_argument("--out", type=Path, help="write this .npz, and a .csv and any picture beside it")
    parser.add_argument("--sweeps", metavar="STEM", help="also write the designs as sweep files for CST and HFSS")
    rank.add_options(parser)
    export.add_options(parser)
    args = parser.parse_args()
    args.top_k = args.top_k or (20 if args.top_p == 1 else 512)
    if args.table and not args.out and not args.raw:
        args.out = args.dir / f"lut_{args.rank}.npz".replace("_efficiency", "")
    written = args.out and (args.out if args.raw else args.out.with_suffix(".csv"))
    if written and args.targets and written.resolve() == args.targets.resolve():
        parser.error(f"--out {args.out} would overwrite {args.targets}")
    if args.raw and not args.out or args.rank == "relative" and not args.table:
        parser.error("--raw needs --out, and --rank relative needs --table")
    return args


def main() -> None:
    args = options()
    inputs = [args.dir / "surrogate_cal.pt", args.dir / "generator_cal.pt", args.targets]
    model = surrogate.load(inputs[0])
    stack, proposer, judge = model.stack, generator.load(inputs[1], model.stack), rank.Judge(model, args)
    (phases, t2), limits = read_targets(args), leg_limits(args, stack)
    export.check_params(stack, args.params)
    if len(phases) * args.samples > cell.MAX_CELLS:
        raise BadInput(f"{len(phases):,} targets x {args.samples:,} samples is over the limit of {cell.MAX_CELLS:,}")
    train.seeded(args.seed)
    drawn = propose(args, proposer, phases, t2, limits)
    facts, arrays = {"seed": args.seed}, {"freq_ghz": np.array([stack.freq_ghz])}
    if args.raw:
        w = drawn.reshape(-1, stack.depth)
        arrays |= {"w": w, "t": model.label(w)[:, None], "target_deg": phases.repeat(args.samples)}
        cell.save_response(args.out, stack, "surrogate", inputs, facts, **arrays)
        print(f"{args.out}: {len(phases):,} targets x {args.samples:,} samples, not verified")
        return

    found = []
    for some in [np.arange(len(phases))] if args.table else np.arange(len(phases))[:, None]:
        pool_w, pool_t, own_w = verify(args, judge, drawn[some], phases[some], limits)
        if args.rank == "relative":
            found.append((*rank.band_table(judge, pool_w, pool_t, phases, limits, args), some))
        else:
            w, t, target = design(args, judge, pool_w, pool_t, phases[some], t2[some])
            found.append((w, t, some[target]))
    w, t, target = (np.concatenate(parts) for parts in zip(*found, strict=True))
    columns = {"target_deg": phases[target], **dict(zip(cell.leg_names(stack.depth), w.T, strict=True))}
    columns |= {"t2": np.abs(t) ** 2, "phase_deg": cell.phase_deg(t), **rank.figures(args, judge.solve, judge, w)}
    # A table for a band gives up efficiency on purpose, so it is not held to the stack's best.
    remarks = notes(t, phases[target], t2[target], proposer.reach.max().item() * (args.rank != "relative"))
    if any(remarks) or judge.outside:
        columns["note"] = np.array(["; ".join(filter(None, [x, judge.name * judge.outside])) for x in remarks])

    if args.table:
        facts["solves"], own_t = judge.solves, judge.label(own_w)
        arrays |= {"pool_w": pool_w, "pool_t": pool_t, "own_w": own_w, "own_t": own_t}
        for name, row in (("the generator's own table", own_t), ("the final table", t)):
            t2_row, near = np.abs(row) ** 2, np.sum(miss_deg(row, phases) <= TOLERANCE_DEG)
            figures = f"|T|^2 mean {t2_row.mean():.4f}, least {t2_row.min():.4f}"
            print(f"{name}: {figures}; {near} of {len(phases)} rows within {TOLERANCE_DEG} deg")
    else:
        print(*(f"{name:>10}" for name in columns))
        for values in zip(*columns.values(), strict=True):
            print(*(x if isinstance(x, str) else f"{x:10.5g}" for x in values))
    if any(remarks):
        missed = ", ".join(f"{x:g}" for x in phases[np.unique(target[np.array(remarks) != ""])])
        print(f"cannot be met, so the nearest cell is given: {missed} deg")
    written = export.write_sweeps(args.sweeps, stack, w, args.params, args.unit) if args.sweeps else []
    if args.out:
        npz, csv = args.out.with_suffix(".npz"), args.out.with_suffix(".csv")
        arrays |= {"w": w, "t": t[:, None], "target_deg": phases[target]}
        cell.save_response(npz, stack, "surrogate" if judge.outside else "fullwave", inputs, facts, **arrays)
        store.write_table(csv, list(columns), zip(*columns.values(), strict=True))
        written += [npz, csv]
    if picture := rank.draw(args, judge, w, t, arrays.get("own_t")):
        written.append(picture)
    print(f"{', '.join(map(str, written)) or 'above'}: {len(w):,} designs, judged by {judge.name}")


if __name__ == "__main__":
    store.run(main)
