"""Ask a finished run for cells: sample the generator, and re-rank with the surrogate.

    python decode.py --phase 300                          the most efficient designs for one phase
    python decode.py --phase 300 --t2 0.9 --rank robust   of those, the least hurt by fabrication
    python decode.py --table --out table.npz              a look-up table (LUT), every 5 degrees
    python decode.py --table --unverified --out lut_predicted.npz         the paper's LUT
    python decode.py --targets targets.csv --raw --out samples.npz        the samples as drawn

The paper ends with the re-ranking. By default the folder design/ goes on to verify and polish the
best cells with our solver, and can rank them by their spectra as in Fig. 12.
"""

import math
from argparse import Namespace
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

import generator
import surrogate
from common import cells, cli, designs, device, phases, responses, tables
from common.designs import Designs, Targets
from common.errors import BadInput
from common.meta import ResponseMeta
from common.networks import Generator, Surrogate
from common.responses import Response

TOP_K = 20  # the paper's choice
ALL_TOKENS = 512  # no vocabulary is larger
AIMS = 8  # values of |T|^2 that share a target's samples
# The lowest aim, as a share of the generator's best. Other rankings need more cells to choose from.
EFFICIENT_SHARE = 0.985
VARIED_SHARE = 0.94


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
    limits: NDArray | None = None,
) -> NDArray:
    """Cells w (target, sample, layer) for the targets t (target,). top_k = 1 is greedy.

    `limits` (layer, 2) holds the least and the greatest leg length that each layer may draw.
    """
    legs = model.stack.legs
    if limits is None:
        limits = np.tile([legs[0], legs[-1]], (model.stack.depth, 1))
    banned = torch.tensor((legs < limits[:, :1]) | (legs > limits[:, 1:]), device=model.device)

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


def propose(args: Namespace, model: Generator, targets: Targets) -> NDArray:
    """The generator's cells (target, sample, layer), drawn as the options say."""
    limits = designs.leg_limits(model.stack, args.leg_min, args.leg_max)
    if len(targets.t2) * args.samples > cells.MAX_CELLS:
        asked = f"{len(targets.t2):,} targets x {args.samples:,} samples"
        raise BadInput(f"{asked} is over the limit of {cells.MAX_CELLS:,}")
    if args.raw:
        aims = exact_aims(model, targets)
    else:
        lowest_share = EFFICIENT_SHARE if args.rank == "efficiency" else VARIED_SHARE
        aims = spread_aims(model, targets, lowest_share)
    t = phases.polar(aims, targets.phase_deg[:, None]).ravel()
    top_k = args.top_k or (TOP_K if args.top_p == 1 else ALL_TOKENS)
    device.announce()
    w = sample(model, t, math.ceil(args.samples / aims.shape[1]), top_k, args.top_p, limits)
    return rearrange(w, "(target aim) sample layer -> target (aim sample) layer", target=len(aims))


def inputs(args: Namespace) -> list[Path | None]:
    return [args.dir / "surrogate_cal.pt", args.dir / "generator_cal.pt", args.targets]


def surrogates_best(model: Surrogate, w: NDArray, targets: Targets, each: int) -> Designs:
    """Up to `each` different designs for every target, from its samples (target, sample, layer)."""
    best = [ranked[cells.distinct(ranked)][:each] for ranked in rerank(model, w, targets)]
    rows = np.repeat(np.arange(len(best)), [len(found) for found in best])
    chosen = np.concatenate(best)
    return Designs(chosen, model.label(chosen), targets.subset(rows))


def write_predicted(
    args: Namespace, model: Surrogate, proposer: Generator, targets: Targets
) -> None:
    """The paper's decoding: all samples, or the surrogate's best, with the surrogate's response."""
    w = propose(args, proposer, targets)
    if args.raw:
        rows = np.arange(len(w)).repeat(args.samples)
        w = np.concatenate(w)
        found = Designs(w, model.label(w), targets.subset(rows))
    else:
        found = surrogates_best(model, w, targets, 1 if args.table else args.show)
        causes = found.causes_of_misses(proposer.reach.max().item())
        notes = [f"{cause}; not verified".removeprefix("; ") for cause in causes]
        tables.write_columns(args.out.with_suffix(".csv"), {**found.columns(), "note": notes})
    meta: ResponseMeta = {**cli.origin(inputs(args), args.seed), "source": "surrogate"}
    data = Response.at_design_frequency(model.stack, found.w, found.t, meta)
    responses.save(args.out, data, target_deg=found.targets.phase_deg)
    print(f"{args.out}: {len(found.w):,} cells for {len(targets.t2):,} targets, not verified")


def write_verified(
    args: Namespace, model: Surrogate, proposer: Generator, targets: Targets
) -> None:
    from design import choice, polish, rankings, report
    from design.verifier import Verifier
    from exchange import sweeps

    stack = model.stack
    verifier = Verifier(model)
    ranking = rankings.checked_ranking(
        verifier, args.rank, args.band_ghz, args.etch_mil, args.eps_percent
    )
    sweeps.leg_parameters(stack, args.params)
    limits = designs.leg_limits(stack, args.leg_min, args.leg_max)
    effort = polish.Polish(args.polish, limits, np.random.default_rng(args.seed))

    ranked = rerank(model, propose(args, proposer, targets), targets)
    table = None
    if args.table:
        table = choice.table(verifier, ranked, targets, ranking, effort)
        found = table.designs
    else:
        found = choice.one_by_one(verifier, ranked, targets, ranking, effort, args.show)

    said = report.assess(verifier, found, ranking, proposer.reach.max().item())
    report.show(said, table)
    written = []
    if args.sweeps:
        written += sweeps.write(args.sweeps, stack, found.w, args.params, args.unit)
    if args.out:
        written += report.write(
            args.out, said, table, verifier, cli.origin(inputs(args), args.seed)
        )
    picture = (args.out or args.dir / "spectra").with_suffix(".png")
    written += report.draw(picture, found, table, verifier, ranking)
    print(f"{', '.join(map(str, written)) or 'no file written'}: judged by {verifier.name}")


def add_sampling_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("sampling").add_argument
    length = cli.within(float, 0, 1e6)
    add("--samples", type=cli.within(int, 1, 10**6), default=512, help="for each target (512)")
    add("--top-k", type=cli.within(int, 1, ALL_TOKENS), help="draw from the K likeliest (20)")
    add("--top-p", type=cli.within(float, 0.001, 1), default=1.0, help="or from this probability")
    add("--greedy", dest="top_k", action="store_const", const=1, help="the same as --top-k 1")
    add("--leg-min", type=length, nargs="+", default=[0], help="one, or one for each layer")
    add("--leg-max", type=length, nargs="+", default=[np.inf], help="both in the stack's unit")


def add_verifying_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("verifying and ranking").add_argument
    solves = cli.within(int, 0, 10**5)
    add("--polish", type=solves, default=1000, help="solves for each target and layer (1000)")
    rankings = {
        "efficiency": "the best |T|^2 (default)",
        "bandwidth": "the widest 1 dB band",
        "worst": "the best worst |T|^2 in the band",
        "delay": "the flattest group delay",
        "robust": "the least phase shift from fabrication",
        "relative": "a table that keeps its relative phases over the band",
    }
    add("--rank", choices=rankings, default="efficiency", help="; ".join(rankings.values()))
    band = "default: +-2.5%%, or for bandwidth +-10%%"
    add("--band-ghz", type=cli.FREQ_GHZ, nargs=2, metavar="GHZ", help=band)
    add("--etch-mil", type=cli.within(float, 0, 100), default=0.5, help="+- on copper widths (0.5)")
    add("--eps-percent", type=cli.within(float, 0, 50), default=1.0, help="+- on eps_r (1)")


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
    parser.add_seed()
    parser.add_out(".npz", "write this .npz, and a .csv and any picture beside it", required=False)
    parser.add_sweeps()
    add_sampling_options(parser)
    add_verifying_options(parser)
    args = parser.parse_args()

    if args.raw and (args.sweeps or not args.out):
        parser.error("--raw needs --out, and takes no --sweeps")
    if args.unverified and (args.sweeps or not args.out or args.rank != "efficiency"):
        parser.error("--unverified needs --out, and takes no --sweeps or --rank")
    if (args.unit or args.params) and not args.sweeps:
        parser.error("--unit and --params are only for --sweeps; other lengths are in the stack's")
    if args.rank == "relative" and not args.table:
        parser.error("--rank relative needs --table")
    if args.table and not args.out:
        args.out = args.dir / ("lut.npz" if args.rank == "efficiency" else f"lut_{args.rank}.npz")
        if args.out.exists():
            parser.error(
                f"{args.out} exists; name another file with --out, or this one to replace it"
            )
    if args.out and not args.raw and would_lose_csv(args.out, args.targets):
        parser.error(f"--out {args.out} would overwrite {args.out.with_suffix('.csv')}")
    return args


def would_lose_csv(out: Path, targets: Path | None) -> bool:
    """Whether the .csv file beside `out` is somebody else's, or this command's input."""
    csv = out.with_suffix(".csv")
    if not csv.exists():
        return False
    is_ours = out.exists() or csv.read_bytes().startswith(b"target_deg,w1")
    return not is_ours or (targets is not None and csv.samefile(targets))


@device.failures_in_one_line()
def main() -> None:
    args = options()
    model = surrogate.load(args.dir / "surrogate_cal.pt")
    proposer = generator.load(args.dir / "generator_cal.pt", model.stack)
    if args.targets:
        targets = designs.read_targets(args.targets, args.t2)
    else:
        phase_deg = phases.TABLE_DEG.astype(float) if args.table else np.array([args.phase % 360])
        targets = Targets(phase_deg, np.full(len(phase_deg), args.t2))
    device.seeded(args.seed)
    if args.raw or args.unverified:
        write_predicted(args, model, proposer, targets)
    else:
        write_verified(args, model, proposer, targets)


if __name__ == "__main__":
    cli.run(main)
