"""Design a one-sheet frequency-selective surface with a class-prior VAE (Kim and Hong, 2024).

    python vae.py --pass-ghz 9.5 9.9 --stop-ghz 6.8 7.4 --out radome
    python vae.py --target curve.csv --out match
    python vae.py --band-ghz 14 42 --eps-r 3 --thickness-mm 0.5 --pass-ghz 27.5 28.5 --out ka
    python vae.py --report --recipe paper --out report

A design writes stack.toml and design.png, and exits with status 3 if it misses its target. The
report scores three seeds of both priors and writes latent.png. The data set and the networks are
made in --dir on first use. The method, from JEES 24(2), is in fss/ and docs/vae.md.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

import sys
from argparse import Namespace
from pathlib import Path

from cell import Slab
from common import cli, device
from common.errors import MISSED_STATUS
from fss import pictures, report, targets
from fss.board import PAPER, Board, board_of
from fss.design import design_for, is_design, write_stack
from fss.model import Prior
from fss.targets import Band, Target
from fss.training import Setup, load_or_train

REPORT_PRIORS: tuple[Prior, ...] = ("classes", "single")
REPORT_SEEDS = 3


def run_design(setup: Setup, target: Target, seed: int, out: Path, source: str | None) -> None:
    """`source` is the target's file, if it has one."""
    paths = [out / "stack.toml", out / "design.png"]
    outputs = cli.outputs(paths, [source], seed, presumed=paths if is_design(paths[0]) else [])
    model = load_or_train(setup, "classes", seed)
    design = design_for(model, target)
    with outputs.writing():
        write_stack(out / "stack.toml", design)
        pictures.draw_design(out / "design.png", design)
    print(design.summary())
    print(f"{out}: stack.toml, design.png")
    if not design.meets_target():
        sys.exit(MISSED_STATUS)


def run_report(setup: Setup, first_seed: int, out: Path) -> None:
    outputs = cli.outputs([out / "latent.png"], presumed=[out / "latent.png"])
    test = setup.test_set()
    baseline_db = report.nearest_cell_db(setup.training_set(), test)
    print(f"MAE in dB, {len(test.r)} cells: nearest training cell {baseline_db:.3f}")
    z_by_prior = {}
    for prior in REPORT_PRIORS:
        for seed in range(first_seed, first_seed + REPORT_SEEDS):
            score = report.score(load_or_train(setup, prior, seed), test)
            print(
                f"prior {prior}, seed {seed}: reconstruction {score.reconstruction_db:.3f}, "
                f"solved design {score.solved_design_db:.3f}"
            )
        z_by_prior[prior] = score.z.numpy()  # of the last seed
    with outputs.writing():
        pictures.draw_latent(out / "latent.png", z_by_prior, test.kind)
    print(f"{out}: latent.png")


def add_band_options(parser: cli.Parser, name: str, default_db: float, bound: str) -> None:
    parser.add_argument(
        f"--{name}-ghz",
        type=cli.FREQ_GHZ,
        nargs=2,
        action="append",
        default=[],
        metavar="GHZ",
        help=f"the edges of a {name} band; may be repeated",
    )
    limit_db = cli.within(float, -60, 0)
    help = f"reflects {bound} ({default_db})"
    parser.add_argument(f"--{name}-db", type=limit_db, default=default_db, help=help)


def add_board_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("the board (default: the paper's)").add_argument
    mm = cli.within(float, 0.001, 1000)
    band = "that the networks learn (4.5 15.5)"
    add("--band-ghz", type=cli.FREQ_GHZ, nargs=2, default=PAPER.band_ghz, metavar="GHZ", help=band)
    add("--thickness-mm", type=mm, default=PAPER.slab.thickness, help="of the substrate (1.5)")
    add("--eps-r", type=cli.within(float, 1, 100), default=PAPER.slab.eps_r, help="(4.4)")
    add("--tan-delta", type=cli.within(float, 0, 1), default=PAPER.slab.tan_delta, help="(0.02)")
    add("--copper-mm", type=mm, default=PAPER.copper_mm, help="its thickness (0.035)")
    add("--period-mm", type=mm, help="(15, scaled to the band and the substrate)")
    add("--min-feature-mm", type=mm, help="trace and gap (0.2, scaled likewise down to 0.1)")


def parse_options() -> Namespace:
    parser = cli.Parser(__doc__)
    help = "CSV of the reflection to follow, with the columns freq_ghz and r_db"
    parser.add_argument("--target", help=help)
    help = "mean error that meets it (0.5)"
    parser.add_argument("--tolerance-db", type=cli.within(float, 0, 40), default=0.5, help=help)
    add_band_options(parser, "pass", default_db=-10, bound="at most")
    add_band_options(parser, "stop", default_db=-1, bound="at least")
    help = "score both priors on the test cells, instead"
    parser.add_argument("--report", action="store_true", help=help)
    help = "for the data set and the networks (runs/vae)"
    parser.add_argument("--dir", type=Path, default="runs/vae", help=help)
    help = "in the data set (2000)"
    parser.add_argument("--cells", type=cli.within(int, 10, 100_000), default=2000, help=help)
    help = "of training (4000)"
    parser.add_argument("--steps", type=cli.within(int, 1, 10**7), default=4000, help=help)
    help = "paper: the published decoder and losses"
    parser.add_argument("--recipe", choices=("default", "paper"), default="default", help=help)
    add_board_options(parser)
    parser.add_seed()
    parser.add_out_folder()
    args = parser.parse_args()
    jobs = [args.target is not None, bool(args.pass_ghz or args.stop_ghz), args.report]
    if jobs.count(True) != 1:
        parser.error("give just one of --target, bands (--pass-ghz, --stop-ghz) and --report")
    return args


def target_of(args: Namespace, board: Board) -> Target:
    if args.target is not None:
        return targets.read_curve(args.target, args.tolerance_db, board)
    pass_bands = [Band(edges, args.pass_db, passes=True) for edges in args.pass_ghz]
    stop_bands = [Band(edges, args.stop_db, passes=False) for edges in args.stop_ghz]
    return targets.limits_of(pass_bands + stop_bands, board)


@device.failures_in_one_line()
def main() -> None:
    args = parse_options()
    slab = Slab(args.thickness_mm, args.eps_r, args.tan_delta)
    band_ghz = tuple(args.band_ghz)
    board = board_of(slab, band_ghz, args.copper_mm, args.period_mm, args.min_feature_mm)
    folder = args.dir / board.folder_name()
    setup = Setup(folder, board, args.recipe, args.cells, args.steps, cli.origin())
    device.announce()
    if args.report:
        run_report(setup, args.seed, args.out)
    else:
        run_design(setup, target_of(args, board), args.seed, args.out, args.target)


if __name__ == "__main__":
    cli.run(main)
