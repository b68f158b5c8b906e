"""Ask a finished run for cells: sample the generator, re-rank with the surrogate, verify and polish with the solver.

    python decode.py --phase 300                          the most efficient designs for one phase
    python decode.py --phase 300 --t2 0.9 --rank robust   of those above 0.9, the least detuned by fabrication
    python decode.py --table --out table.npz              a cell every 5 degrees, with table.csv and table.png
    python decode.py --targets targets.csv --raw --out samples.npz

A run that was calibrated on an outside solver is verified and polished by its surrogate, not by fullwave.py.
"""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import trange

import cell
import export
import fullwave
import generator
import rank
import report
import search
import store
import surrogate
import train
from rank import TABLE_DEG, merit
from store import BadInput

VERIFIED = 64  # of each target's samples, the surrogate's best go to the solver


def leg_limits(args: Namespace, stack: cell.Stack) -> NDArray:
    """(layer, 2): the least and greatest length on the grid that each layer may have."""
    for name, given in (("--leg-min", args.leg_min), ("--leg-max", args.leg_max)):
        if len(given) not in (1, stack.depth):
            raise BadInput(f"{name} has {len(given)} values; give one, or one for each of the {stack.depth} layers")
    low, high = (np.broadcast_to(x, stack.depth) for x in (args.leg_min, args.leg_max))
    allowed = [stack.legs[(stack.legs >= a - 1e-9) & (stack.legs <= b + 1e-9)] for a, b in zip(low, high, strict=True)]
    if empty := [n for n, legs in enumerate(allowed) if not len(legs)]:
        n, grid = empty[0], f"{stack.legs[0]:g}..{stack.legs[-1]:g} {stack.unit}"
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
    if "t2" in header and not np.isnan(args.t2):
        raise BadInput(f"{args.targets}: has its own column t2, so leave out --t2 {args.t2:g}")
    values = store.columns(args.targets, header, rows, ["phase_deg", "t2"][: 1 + ("t2" in header)])
    t2 = values[:, 1] if "t2" in header else np.full(len(values), args.t2)
    if len(bad := np.flatnonzero((t2 < 0) | (t2 > 1))):
        raise BadInput(f"{args.targets}: target {bad[0] + 1} has t2 = {t2[bad[0]]:g}, outside 0..1")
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


def rerank(model: surrogate.Surrogate, drawn: NDArray, phases: NDArray) -> NDArray:
    """Each target's samples (target, sample, layer), from the best to the worst by the surrogate."""
    predicted = model.label(drawn.reshape(-1, drawn.shape[2])).reshape(len(phases), -1)
    return np.take_along_axis(drawn, np.argsort(-merit(predicted, phases[:, None]), 1)[..., None], 1)


def verify(judge: rank.Judge, ranked: NDArray, phases: NDArray, evolve: Callable[..., tuple], polish: int) -> tuple:
    """Solve the best samples and polish them by local search. Returns w and t of the samples and of their offspring."""
    stack, climb = judge.model.stack, partial(evolve, grade=partial(grade, phases))
    w = ranked[:, : VERIFIED if judge.ranking == "efficiency" else None].reshape(-1, stack.depth)
    # A lone target has no neighbours to borrow good cells from, so it searches longer.
    w, solves = w[search.distinct(w)], polish * stack.depth * max(3, len(phases))
    if solves > (most := fullwave.affordable(stack, 3 + len(phases) / 2)):
        # The solver is slow on this stack, so the surrogate does the long climb, and the solver the last steps.
        w, t = climb(judge.model.label, w=w, solves=solves)
        w, solves = w[search.ranks(*grade(phases, t)) < max(4, most // 4 // len(phases))], most * 3 // 4
    t = judge.label(w)
    polished_w, polished_t = climb(judge.label, w=w, t=t, solves=solves)
    w, t = np.concatenate([polished_w, w]), np.concatenate([polished_t, t])
    rows = search.distinct(w)
    return w[rows], t[rows]


def options() -> Namespace:
    parser, length = store.Parser(__doc__), store.within(0, 1e6)
    parser.add_argument("--dir", type=Path, default=Path("runs/paper"), help="the run's folder (runs/paper)")
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("--phase", type=store.within(-3600, 3600), help="in degrees; delay is positive")
    wanted.add_argument("--targets", type=Path, help=".csv with the columns phase_deg and t2")
    wanted.add_argument("--table", action="store_true", help="one cell for every 5 degrees")
    parser.add_argument("--t2", type=store.within(0, 1), default=np.nan, help="the least |T|^2 that will do")
    parser.add_argument("--samples", type=store.within(1, 10**6, int), default=512, help="for each target (512)")
    parser.add_argument("--top-k", type=store.within(1, 512, int), help="draw from the K likeliest lengths (20)")
    parser.add_argument("--top-p", type=store.within(0.001, 1), default=1.0, help="draw from this much probability")
    parser.add_argument("--greedy", dest="top_k", action="store_const", const=1, help="the same as --top-k 1")
    parser.add_argument("--leg-min", type=length, nargs="+", default=[0], help="in the stack's unit; or one per layer")
    parser.add_argument("--leg-max", type=length, nargs="+", default=[np.inf], help="likewise")
    parser.add_argument(
        "--polish", type=store.within(0, 10**5, int), default=1000, help="solves per target and layer (1000)"
    )
    parser.add_argument("--raw", action="store_true", help="write the samples as drawn, with the surrogate's response")
    parser.add_argument("--show", type=store.within(1, 10**4, int), default=5, help="designs for each target (5)")
    parser.add_seed()
    parser.add_out(".npz", "write this .npz, and a .csv and any picture beside it", required=False)
    parser.add_argument("--sweeps", metavar="STEM", help="also write the designs as sweep files for CST and HFSS")
    rank.add_options(parser)
    export.add_options(parser)
    args = parser.parse_args()
    args.top_k = args.top_k or (20 if args.top_p == 1 else 512)
    if args.raw and (args.sweeps or not args.out):
        parser.error("--raw needs --out, and takes no --sweeps")
    if (args.unit or args.params) and not args.sweeps:
        parser.error("--unit and --params are only for --sweeps; all other lengths are in the stack's unit")
    if args.rank == "relative" and not args.table:
        parser.error("--rank relative needs --table")
    if args.table and not args.out:
        args.out = args.dir / ("lut.npz" if args.rank == "efficiency" else f"lut_{args.rank}.npz")
        if args.out.exists():
            parser.error(f"{args.out} exists; name another file with --out, or this one to replace it")
    if args.out and not args.raw and (csv := args.out.with_suffix(".csv")).exists():
        ours = args.out.exists() or csv.read_bytes().startswith(b"target_deg,w1")
        if not ours or args.targets and csv.samefile(args.targets):
            parser.error(f"--out {args.out} would overwrite {csv}")
    args.inputs = [args.dir / "surrogate_cal.pt", args.dir / "generator_cal.pt", args.targets]
    return args


def main() -> None:
    args = options()
    model = surrogate.load(args.dir / "surrogate_cal.pt")
    proposer = generator.load(args.dir / "generator_cal.pt", model.stack)
    stack, judge = model.stack, rank.Judge(model, args)
    (phases, t2), limits = read_targets(args), leg_limits(args, stack)
    export.check_params(stack, args.params)
    if len(phases) * args.samples > cell.MAX_CELLS:
        raise BadInput(f"{len(phases):,} targets x {args.samples:,} samples is over the limit of {cell.MAX_CELLS:,}")
    evolve = partial(search.evolve, stack=stack, rng=train.seeded(args.seed), keep=256, limits=limits)

    drawn = propose(args, proposer, phases, t2, limits)
    if args.raw:
        w = drawn.reshape(-1, stack.depth)
        arrays = {"freq_ghz": [stack.freq_ghz], "t": model.label(w)[:, None], "target_deg": phases.repeat(args.samples)}
        cell.save_response(args.out, stack, "surrogate", args.inputs, {"seed": args.seed}, w=w, **arrays)
        print(f"{args.out}: {len(phases):,} targets x {args.samples:,} samples, not verified")
        return

    ranked, more = rerank(model, drawn, phases), {}
    if args.table:  # its rows search together, so that a cell may serve the next row better than its own
        w, t = verify(judge, ranked, phases, evolve, args.polish)
        if args.rank == "relative":
            designs = rank.band_table(judge, w, t, t2, evolve, args.polish)
        else:
            designs = rank.best(judge, w, t, phases, t2, 1)
        more = {"pool_w": w, "pool_t": t, "own_w": ranked[:, 0], "own_t": judge.label(ranked[:, 0])}
    else:
        found = []
        for n in trange(len(phases), desc="targets", leave=False, disable=None, delay=2):
            w, t = verify(judge, ranked[[n]], phases[[n]], evolve, args.polish)
            found.append(rank.best(judge, w, t, phases[[n]], t2[[n]], args.show))
        designs = rank.Designs(*map(np.concatenate, zip(*found, strict=True)))
    report.deliver(args, judge, designs, proposer.reach.max().item(), more)


if __name__ == "__main__":
    store.run(main)
