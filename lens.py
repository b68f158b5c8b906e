"""Design a transmitarray from a run's table, solve it whole, and write the files to order it.

    python lens.py --diameter-mm 150 --focal-mm 120 --out lens                 collimates a feed
    python lens.py --diameter-mm 150 --focal-mm 120 --plane-wave --out lens    focuses a plane wave
    python lens.py --size-mm 150 100 --plane-wave --beam-deg 30 0 --out lens   deflects it
    python lens.py --sites lens/sites.csv --focal-mm 120 --q 6 --out solved    solves a given layout

The cells are optimised with their neighbours by full wave, which takes minutes. A stopped command
goes on when it is given again. Writes gerber.zip, lens.dxf, cell.dxf, stackup.txt, sites.csv,
pattern.csv, gain.csv, corners.csv, lens.json and lens.png.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from argparse import Namespace
from pathlib import Path

from cell import Rules, Stack, load_stack
from common import cli, runs
from common.errors import BadInput
from common.meta import Origin
from design.band_table import MAX_BAND_RATIO
from design.tolerances import Deviation, tolerances_of
from transmitarray import assembly, choice, design, feed, optics, output, sites
from transmitarray.assessment import Demands, assess
from transmitarray.choice import Lut
from transmitarray.design import Design
from transmitarray.feed import FAR_MM, PLANE_WAVE, POLARISATIONS, Feed
from transmitarray.layout import Aperture, Board, Layout, lay_out
from transmitarray.optics import MAX_OFF_AXIS_DEG, Beam, Lens
from transmitarray.optimise import Budget

TOLERANCES = {"etch_mil": 0.5, "eps_percent": 1.5, "thickness_percent": 5.0}
DESIGN_OPTIONS = ("minutes", "table_only", "min_trace_mm", "min_gap_mm")


def add_lens_options(parser: cli.Parser) -> None:
    length = cli.within(float, 0.001, 1_000_000)
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--diameter-mm", type=length, help="a round aperture")
    add("--size-mm", type=length, nargs=2, metavar=("X", "Y"), help="a rectangular one")
    add("--sites", type=Path, help="a .csv of x_mm, y_mm and w1..wN, to solve as it stands")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--q", type=cli.within(float, 0, 1000), help="the feed's field is cos^q (rim 10 dB down)")
    add("--feed", type=Path, help="a horn: .csv of theta_deg, e_plane_db and h_plane_db")
    add("--plane-wave", action="store_true", help="light the lens along its axis, without a feed")
    add = parser.add_argument
    add("--focal-mm", type=length, help="to the feed's phase centre, or to a plane wave's focus")
    add("--beam-deg", type=cli.within(float, -360, 360), nargs=2, default=(0, 0), help="theta, phi")
    add("--pol", type=str.lower, choices=POLARISATIONS, default="y", help="of the feed (y)")
    add(
        "--band-ghz",
        type=cli.FREQ_GHZ,
        nargs=2,
        metavar="GHZ",
        help="make the least gain in it high",
    )


def add_board_options(parser: cli.Parser) -> None:
    allowance = cli.within(float, 0, 1000)
    add = parser.add_argument_group("the board house").add_argument
    add("--min-trace-mm", type=allowance, help="in place of the stack file's rules")
    add("--min-gap-mm", type=allowance, help="likewise")
    add("--margin-mm", type=allowance, help="bare board round the aperture (2, or 12 for spacers)")
    add("--etch-mil", type=cli.within(float, 0, 100), help="+- on copper widths (0.5)")
    add("--eps-percent", type=cli.within(float, 0, 10), help="+- on eps_r (1.5)")
    add("--thickness-percent", type=cli.within(float, 0, 20), help="+- on every slab (5)")


def add_effort_options(parser: cli.Parser) -> None:
    add = parser.add_argument_group("time").add_argument
    minutes = "to optimise for, earlier runs included (16 steps, or at most 7 minutes)"
    add("--minutes", type=cli.within(float, 0, 10_000), help=minutes)
    add("--table-only", action="store_true", help="use the table's own cells, not optimised")
    add("--quick", action="store_true", help="optimise nothing, and estimate from supercells")
    add("--refine", action="store_true", help="solve the finished lens more finely")


def arguments() -> Namespace:
    parser = cli.Parser(__doc__)
    parser.add_run()
    parser.add_argument("--stack", help="the stack of --sites; or refuse a table made for another")
    add_lens_options(parser)
    add_board_options(parser)
    add_effort_options(parser)
    parser.add_seed()
    parser.add_out_folder()
    args = parser.parse_args()
    if not args.plane_wave and not args.focal_mm:
        parser.error("a feed needs --focal-mm; for a deflector give --plane-wave")
    theta_deg, _ = args.beam_deg
    if abs(theta_deg) > MAX_OFF_AXIS_DEG:
        cause = f"is over {MAX_OFF_AXIS_DEG} degrees from the axis"
        parser.error(f"--beam-deg: theta = {theta_deg:g} {cause}")
    for name in DESIGN_OPTIONS:
        if args.sites and getattr(args, name) is not None and getattr(args, name) is not False:
            parser.error(f"--sites is solved as it stands, and takes no --{name.replace('_', '-')}")
    if args.quick and args.refine:
        parser.error("--refine is for the whole solve, which --quick leaves out")
    return args


def lens_asked_for(args: Namespace, layout: Layout) -> Lens:
    theta_deg, phi_deg = args.beam_deg
    if args.plane_wave:
        return Lens(layout, PLANE_WAVE, Beam(theta_deg, phi_deg, args.focal_mm or FAR_MM), args.pol)
    q = feed.default_q(layout.aperture, args.focal_mm) if args.q is None else args.q
    horn = feed.read_horn(args.feed) if args.feed else None
    return Lens(layout, Feed(args.focal_mm, q, horn), Beam(theta_deg, phi_deg), args.pol)


def rules_asked_for(args: Namespace, stack: Stack) -> Rules:
    asked_mm = (args.min_trace_mm, args.min_gap_mm)
    pairs = zip(asked_mm, stack.house_rules, strict=True)
    return Rules(*(rule if mm is None else mm / stack.mm for mm, rule in pairs))


def demands_of(args: Namespace, stack: Stack, nominal: Deviation) -> Demands:
    band_ghz = None
    if args.band_ghz:
        low, high = band_ghz = tuple(args.band_ghz)
        if not low <= stack.freq_ghz <= high or not low < high <= MAX_BAND_RATIO * low:
            needs = f"rise, by at most {MAX_BAND_RATIO} times, around {stack.freq_ghz:g} GHz"
            raise BadInput(f"--band-ghz {low:g} {high:g} must {needs}")
    given = {name: getattr(args, name) for name in TOLERANCES if getattr(args, name) is not None}
    if args.sites and not given:
        return Demands(band_ghz, None, nominal)
    return Demands(band_ghz, tolerances_of(stack, **TOLERANCES | given), nominal)


def designed(args: Namespace, lens: Lens, lut: Lut, demands: Demands, origin: Origin) -> Design:
    layout, *optics_asked = lens
    if args.table_only or not design.can_optimise(layout.stack):
        return design.from_table(lens, lut, demands)
    # A stopped job goes on if all that decides its design is the same, whatever time it is given.
    job = [repr(part) for part in (optics_asked, layout.aperture, layout.stack, demands, args.seed)]
    minutes = 0 if args.quick and args.minutes is None else args.minutes
    budget = Budget(minutes, args.out / output.PROGRESS, [*job, *origin["inputs"].values()])
    return design.with_neighbours(lens, lut, demands, budget, args.seed)


def main() -> None:
    args = arguments()
    named = load_stack(args.stack) if args.stack else None
    if args.sites:
        layout, w = sites.read(args.sites, named or sites.stack_beside(args.sites))
        nominal = Deviation()
    else:
        runs.check_finished(args.dir)
        lut = choice.load_lut(args.dir / "lut.npz", named)
        lut = lut.with_rules(rules_asked_for(args, lut.stack))
        choice.check_rules(lut)
        x_mm, y_mm = args.size_mm or [args.diameter_mm] * 2
        layout = lay_out(lut.stack, Aperture(x_mm, y_mm, is_round=not args.size_mm))
        nominal = lut.nominal
    lens = lens_asked_for(args, layout)
    demands = demands_of(args, layout.stack, nominal)
    optics.check(lens, max(demands.band_ghz or [layout.stack.freq_ghz]))
    margin_mm = assembly.margin_for(layout.stack, args.margin_mm)
    inputs = [args.sites or lut.path, args.feed, args.stack]
    outputs = cli.outputs(output.paths(args.out, layout.stack), inputs, args.seed)

    figures: dict[str, float] = {}
    if not args.sites:
        w, figures = designed(args, lens, lut, demands, outputs.origin)
    judged = assess(lens, w, demands, args.quick, int(args.refine))
    judged.figures.update(figures)
    with outputs.writing():
        output.write(args.out, lens, Board(layout, w, margin_mm), judged, outputs.origin)
    output.show(layout.stack, judged)
    print(f"{args.out}: the order, the figures and the picture of a {len(w):,}-cell lens")


if __name__ == "__main__":
    cli.run(main)
