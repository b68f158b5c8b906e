"""Ask a finished run for cells: sample the generator, and re-rank with the surrogate.

    python decode.py --phase 300                          the most efficient designs for one phase
    python decode.py --phase 300 --t2 0.9 --rank robust   of those, the least hurt by fabrication
    python decode.py --table --out table.npz              a look-up table (LUT), every 5 degrees
    python decode.py --table --unverified --out lut_predicted.npz         the paper's LUT
    python decode.py --targets targets.csv --raw --out samples.npz        the samples as drawn

The paper ends with the re-ranking. By default the folder design/ goes on to verify and polish the
best cells with our solver, and can rank them by their spectra as in Fig. 12. The exit status
is 3 if a target is missed.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

import math
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

import generator
import surrogate
from cell import Stack, check_geometry
from common import cells, cli, designs, device, files, phases, responses, runs, tables
from common.designs import Designs, Targets
from common.errors import MISSED_STATUS, BadInput
from common.meta import ResponseMeta
from common.networks import Generator, Surrogate
from common.outputs import Outputs
from common.responses import Response
lazy from design import choice, polish, rankings, report
lazy from design.verifier import Verifier
lazy from exchange import sweeps

TOP_K = 20  # the paper's choice
ALL_TOKENS = 512  # no vocabulary is larger
AIMS = 8  # values of |T|^2 that share a target's samples
# The lowest aim, as a share of the generator's best. Other rankings need more cells to choose from.
EFFICIENT_SHARE = 0.985
VARIED_SHARE = 0.94
# A user's own cell may be weak at some phases, so there a stronger one may well be a little off.
OWN_DATA_BONUS = 0.04


def pick(logits: Tensor, top_k: int, top_p: float) -> Tensor:
    """One token (sample, 1) from the top_k likeliest, and the fewest of them that hold top_p."""
    logits, tokens = logits.topk(min(top_k, logits.shape[1]))
    p = logits.softmax(1)
    likelier = p.cumsum(1) - p  # the probability of all likelier tokens
    running = (p * (likelier < top_p)).cumsum(1)
    draw = torch.rand_like(p[:, :1]) * running[:, -1:]
    return tokens.gather(1, (running < draw).sum(1, keepdim=True))


def sample(
    model: Generator,
    t: NDArray,
    samples: int,
    top_k: int = TOP_K,
    top_p: float = 1.0,
    allowed: list[NDArray] | None = None,
) -> NDArray:
    """Cells w (target, sample, layer) for the targets t (target,). top_k = 1 is greedy.

    `allowed` holds the leg lengths that each layer may draw.
    """
    banned = torch.zeros_like(model.past_grid)
    for layer, legs in enumerate(allowed or []):
        grid = model.stack.grids[layer]
        banned[layer, : len(grid)] = torch.tensor(~np.isin(grid, legs))

    def pick_allowed(logits: Tensor, layer: int) -> Tensor:
        return pick(logits.masked_fill(banned[layer], -torch.inf), top_k, top_p)

    return generator.generate(model, t, samples, pick_allowed)


def reach(model: Generator, targets: Targets) -> NDArray:
    """The best |T|^2 (target,) that the generator has seen at each target's phase."""
    return model.reach.cpu().numpy()[np.rint(targets.phase_deg).astype(int) % 360]


def exact_aims(model: Generator, targets: Targets) -> NDArray:
    """The |T|^2 (target, 1) that each target names, or else the best that there is."""
    return np.where(np.isnan(targets.t2), reach(model, targets), targets.t2)[:, None]


def spread_aims(model: Generator, targets: Targets, lowest_share: float) -> NDArray:
    """|T|^2 (target, aim) around the limit: far beyond it answers are poor, and far below, weak.

    The paper names each target's |T|^2 itself, as --raw does.
    """
    best = reach(model, targets)
    lowest = np.fmin(targets.t2, best * lowest_share)
    return np.linspace(lowest, best * model.headroom, AIMS, axis=1)


def rerank(model: Surrogate, w: NDArray, targets: Targets) -> NDArray:
    """Each target's samples w (target, sample, layer), from best to worst by the surrogate."""
    t = model.label(np.concatenate(w)).reshape(w.shape[:2])
    order = np.argsort(-phases.merit(t, targets.phase_deg[:, None]), axis=1)
    return np.take_along_axis(w, order[..., None], axis=1)


def allowed_legs(args: Namespace, stack: Stack) -> list[NDArray]:
    """Verified designs keep to the board house's rules, at any end that the options leave open."""
    grids = stack.grids
    if stack.cross and not args.raw and not args.unverified:
        is_long = stack.legs > stack.etchable_legs[-1]
        is_waived = np.where(is_long, bool(args.leg_max), bool(args.leg_min))
        grids = [np.union1d(stack.etchable_legs, stack.legs[is_waived])] * stack.depth
    return designs.allowed_legs(stack, grids, args.leg_min or [-np.inf], args.leg_max or [np.inf])


def propose(args: Namespace, model: Generator, targets: Targets) -> NDArray:
    """The generator's cells (target, sample, layer), drawn as the options say."""
    allowed = allowed_legs(args, model.stack)
    if args.raw:
        aims = exact_aims(model, targets)
    else:
        lowest_share = EFFICIENT_SHARE if args.rank == "efficiency" else VARIED_SHARE
        aims = spread_aims(model, targets, lowest_share)
    t = phases.polar(aims, targets.phase_deg[:, None]).ravel()
    top_k = args.top_k or (TOP_K if args.top_p == 1 else ALL_TOKENS)
    device.seeded(args.seed)
    w = sample(model, t, math.ceil(args.samples / aims.shape[1]), top_k, args.top_p, allowed)
    return rearrange(w, "(target aim) sample layer -> target (aim sample) layer", target=len(aims))


def surrogates_best(model: Surrogate, w: NDArray, targets: Targets, each: int) -> Designs:
    """Up to `each` different designs for every target, from its samples (target, sample, layer)."""
    best = [ranked[cells.distinct(ranked)][:each] for ranked in rerank(model, w, targets)]
    rows = np.repeat(np.arange(len(best)), [len(found) for found in best])
    chosen = np.concatenate(best)
    return Designs(chosen, model.label(chosen), targets.subset(rows))


def own_data_table(model: Surrogate, w: NDArray, targets: Targets) -> Designs:
    """No polish follows, so each target takes the best of all samples (target, sample, layer)."""
    pool = np.concatenate(w)
    t = model.label(pool)
    best = [phases.merit(t, deg, OWN_DATA_BONUS).argmax() for deg in targets.phase_deg]
    return Designs(pool[best], t[best], targets)


def checked_outputs(args: Namespace, paths: list[Path], presumed: list[Path]) -> Outputs:
    inputs = [args.dir / "surrogate_cal.pt", args.dir / "generator_cal.pt", args.targets]
    return cli.outputs(paths, inputs, args.seed, presumed)


def write_predicted(
    args: Namespace, model: Surrogate, proposer: Generator, targets: Targets
) -> int:
    """The paper's decoding: all samples, or the surrogate's best. Returns how many miss."""
    paths = [args.out] if args.out else []
    if args.out and not args.raw:
        paths.append(args.out.with_suffix(".csv"))
    outputs = checked_outputs(args, paths, [])
    device.announce()
    w = propose(args, proposer, targets)
    if args.raw:
        rows = np.arange(len(w)).repeat(args.samples)
        w = np.concatenate(w)
        found = Designs(w, model.label(w), targets.subset(rows))
    elif args.table and model.stack.parameters:
        found = own_data_table(model, w, targets)
    else:
        found = surrogates_best(model, w, targets, 1 if args.table else args.show)

    causes = [] if args.raw else found.causes_of_misses(proposer.reach.max().item())
    notes = np.array(
        [f"{cause}; predicted and not verified".removeprefix("; ") for cause in causes]
    )
    columns = {**found.columns(model.stack), "note": notes}
    if not args.raw and not args.table:
        tables.show(columns)
    meta: ResponseMeta = {**outputs.origin, "source": "surrogate", "misses": sum(map(bool, causes))}
    meta["verdict"] = [found.efficiency(), *found.not_found(causes), "Predicted, not verified."]
    data = Response.at_design_frequency(model.stack, found.w, found.t, meta)
    with outputs.writing():
        if args.out:
            responses.save(args.out, data, target_deg=found.targets.phase_deg)
        for csv in paths[1:]:
            tables.write_columns(csv, columns)
    if args.out in outputs.changed:
        designs.retire_derived(args.out, args.dir, outputs.paths)
    written = ", ".join(map(str, paths)) or "no file written"
    print(f"{written}: {len(found.w):,} cells for {len(targets.t2):,} targets, not verified")
    return meta["misses"]


def write_verified(args: Namespace, model: Surrogate, proposer: Generator, targets: Targets) -> int:
    """Go on from the re-ranking with the solver. Returns how many designs miss their target."""
    stack = model.stack
    sweeps.leg_parameters(stack, args.params)
    asked = sweeps.Sweep(args.sweeps, args.params, args.unit) if args.sweeps else None
    all_sweeps = sweeps.to_write(asked, args.out)
    paths = [args.out, args.out.with_suffix(".csv")] if args.out else []
    paths += [path for sweep in all_sweeps for path in sweeps.paths(sweep.stem)]
    picture = (args.out or args.dir / "spectra").with_suffix(".png")
    if args.table or args.rank in rankings.BANDS:
        paths.append(picture)
    outputs = checked_outputs(args, paths, presumed=[args.dir / "spectra.png"])
    effort = polish.Polish(args.polish, allowed_legs(args, stack), np.random.default_rng(args.seed))
    verifier = Verifier(model, args.dir)
    ranking = rankings.checked_ranking(
        verifier, args.rank, args.band_ghz, args.etch_mil, args.eps_percent
    )
    device.announce()

    def ranked_for(targets: Targets) -> NDArray:
        return rerank(model, propose(args, proposer, targets), targets)

    table = None
    if args.table:
        table = choice.table(verifier, ranked_for(targets), targets, ranking, effort)
        found = table.designs
    else:
        found = choice.one_by_one(verifier, ranked_for, targets, ranking, effort, args.show)

    said = report.assess(verifier, found, ranking, proposer.reach.max().item())
    report.show(said, table)
    with outputs.writing():
        for stem, params, unit in all_sweeps:
            sweeps.write(stem, stack, found.w, params, unit)
        report.draw(picture, found, table, verifier, ranking)
        if args.out:
            report.write(args.out, said, table, verifier, outputs.origin)
    if args.out in outputs.changed:
        designs.retire_derived(args.out, args.dir, paths)
    print(f"{', '.join(map(str, paths)) or 'no file written'}: {len(found.w):,} designs")
    return said.misses


def add_sampling_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("sampling").add_argument
    length = cli.within(float, -1e12, 1e12)
    add("--samples", type=cli.within(int, 1, 10**6), default=512, help="for each target (512)")
    add("--top-k", type=cli.within(int, 1, ALL_TOKENS), help="draw from the K likeliest (20)")
    add("--top-p", type=cli.within(float, 0.001, 1), default=1.0, help="or from this probability")
    add("--greedy", dest="top_k", action="store_const", const=1, help="the same as --top-k 1")
    add("--leg-min", type=length, nargs="+", help="one, or one for each layer (by the rules)")
    add("--leg-max", type=length, nargs="+", help="both in the stack's unit")


def add_verifying_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("verifying and ranking").add_argument
    solves = cli.within(int, 0, 10**5)
    add("--polish", type=solves, default=1000, help="most solves for a target and layer (1000)")
    rankings = {
        "efficiency": "the best |T|^2 (default)",
        "bandwidth": "the widest 1 dB band",
        "worst": "the best worst |T|^2 in the band",
        "delay": "the flattest group delay",
        "robust": "the least phase shift from fabrication",
    }
    add("--rank", choices=rankings, default="efficiency", help="; ".join(rankings.values()))
    band = "default: +-2.5%%, or for bandwidth +-10%%"
    add("--band-ghz", type=cli.FREQ_GHZ, nargs=2, metavar="GHZ", help=band)
    add("--etch-mil", type=cli.within(float, 0, 100), help="+- on copper widths (0.5)")
    add("--eps-percent", type=cli.within(float, 0, 50), help="+- on eps_r (1)")


def needs_solver(args: Namespace) -> bool:
    ranks = args.rank != "efficiency" or args.band_ghz or args.etch_mil or args.eps_percent
    return bool(ranks or args.sweeps)


def options() -> Namespace:
    parser = cli.Parser(__doc__)
    parser.add_run()
    wanted = parser.add_mutually_exclusive_group(required=True).add_argument
    wanted("--phase", type=cli.within(float, -3600, 3600), help="in degrees; delay is positive")
    wanted("--targets", type=Path, help=".csv with the columns phase_deg and t2")
    wanted("--table", action="store_true", help="one cell for every 5 degrees")
    add = parser.add_argument
    add("--t2", type=cli.within(float, 0, 1), default=np.nan, help="the least |T|^2 that will do")
    add("--show", type=cli.within(int, 1, 10**4), default=5, help="designs for each target (5)")
    stop = parser.add_mutually_exclusive_group().add_argument
    stop("--raw", action="store_true", help="write the samples as drawn")
    stop("--unverified", action="store_true", help="write the surrogate's best, as the paper does")
    add("--unfinished", action="store_true", help="for pipeline.py, whose run this will finish")
    parser.add_seed()
    parser.add_out(".npz", "write this .npz, and a .csv and any picture beside it", required=False)
    parser.add_sweeps()
    add_sampling_options(parser)
    add_verifying_options(parser)
    if "--rank relative" in " ".join(sys.argv).replace("=", " "):
        parser.error("--rank relative is gone: lens.py --band-ghz and board.py design for a band")
    args = parser.parse_args()

    if (args.raw or args.unverified) and (needs_solver(args) or not args.out):
        option = "--raw" if args.raw else "--unverified"
        parser.error(f"{option} needs --out, and takes no --sweeps and no ranking")
    if (args.unit or args.params) and not args.sweeps:
        parser.error("--unit and --params are only for --sweeps; other lengths are in the stack's")
    if args.table and not args.out:
        args.out = args.dir / ("lut.npz" if args.rank == "efficiency" else f"lut_{args.rank}.npz")
        earlier = files.stored_command(args.out)
        if args.out.name == "lut.npz" and earlier not in (None, cli.origin()["command"]):
            remedy = "name another file with --out, or this one to replace it"
            parser.error(f"{args.out} exists; {remedy}")
    return args


@device.failures_in_one_line()
def main() -> None:
    args = options()
    if not args.unfinished:
        runs.check_finished(args.dir)
    model = surrogate.load(args.dir / "surrogate_cal.pt")
    proposer = generator.load(args.dir / "generator_cal.pt", model.stack)
    if args.targets:
        targets = designs.read_targets(args.targets, args.t2)
    else:
        phase_deg = phases.TABLE_DEG.astype(float) if args.table else np.array([args.phase % 360])
        targets = Targets(phase_deg, np.full(len(phase_deg), args.t2))
    if len(targets.t2) * args.samples > cells.MAX_CELLS:
        asked = f"{len(targets.t2):,} targets x {args.samples:,} samples"
        raise BadInput(f"{asked} is over the limit of {cells.MAX_CELLS:,}")
    if needs_solver(args):
        check_geometry(model.stack, args.dir)
    stops_early = args.raw or args.unverified or model.stack.parameters
    write = write_predicted if stops_early else write_verified
    if write(args, model, proposer, targets):
        sys.exit(MISSED_STATUS)


if __name__ == "__main__":
    cli.run(main)
