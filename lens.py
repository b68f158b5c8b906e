"""Turn a run's look-up table into a transmitarray that can be ordered, and predict its beam.

    python lens.py --diameter-mm 150 --focal-mm 120 --out lens                 collimates a feed
    python lens.py --diameter-mm 150 --focal-mm 120 --plane-wave --out lens    focuses a plane wave
    python lens.py --size-mm 150 100 --plane-wave --beam-deg 30 0 --out lens   deflects it

Writes gerber.zip, lens.dxf, stackup.txt, sites.csv, pattern.csv, gain.csv, lens.json and lens.png.
The prediction is for E along y, and assumes local periodicity: a cell transmits as it would among
copies of itself.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from argparse import Namespace

from cell import Stack, load_stack
from common import cli, runs
from transmitarray import optics, output
from transmitarray.choice import load_lut
from transmitarray.clearance import Widths
from transmitarray.design import design_lens
from transmitarray.layout import Aperture, lay_out
from transmitarray.optics import MAX_OFF_AXIS_DEG, Beam, Feed, Lens


def arguments() -> Namespace:
    length = cli.within(float, 0.001, 1_000_000)
    allowance = cli.within(float, 0, 1000)
    parser = cli.Parser(__doc__)
    parser.add_run()
    parser.add_argument("--stack", help="refuse a table that was not made for this stack file")
    aperture = parser.add_mutually_exclusive_group(required=True)
    aperture.add_argument("--diameter-mm", type=length, help="a round aperture")
    aperture.add_argument(
        "--size-mm", type=length, nargs=2, metavar=("X", "Y"), help="a rectangular one"
    )
    parser.add_argument(
        "--focal-mm", type=length, help="to the feed's phase centre, or to a plane wave's focus"
    )
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--q",
        type=cli.within(float, 0, 1000),
        help="the feed's field is cos^q (default: rim 10 dB down)",
    )
    source.add_argument(
        "--plane-wave", action="store_true", help="light the lens along its axis, without a feed"
    )
    parser.add_argument(
        "--beam-deg",
        type=cli.within(float, -360, 360),
        nargs=2,
        default=(0, 0),
        help="theta and phi (0 0)",
    )
    parser.add_argument(
        "--min-trace-mm",
        type=allowance,
        help="the board house's limit (default: the cross's trace)",
    )
    parser.add_argument("--min-gap-mm", type=allowance, help="likewise (default: the cross's gap)")
    parser.add_argument(
        "--margin-mm", type=allowance, default=2.0, help="bare board round the aperture (default 2)"
    )
    parser.add_out_folder()
    args = parser.parse_args()
    if not args.plane_wave and not args.focal_mm:
        parser.error("a feed needs --focal-mm; for a deflector give --plane-wave")
    theta_deg, _ = args.beam_deg
    if abs(theta_deg) > MAX_OFF_AXIS_DEG:
        cause = f"is over {MAX_OFF_AXIS_DEG} degrees from the axis"
        parser.error(f"--beam-deg: theta = {theta_deg:g} {cause}")
    return args


def lens_asked_for(args: Namespace, stack: Stack) -> Lens:
    if args.diameter_mm:
        aperture = Aperture(args.diameter_mm, args.diameter_mm, is_round=True)
    else:
        aperture = Aperture(*args.size_mm)
    layout = lay_out(stack, aperture)
    theta_deg, phi_deg = args.beam_deg
    if args.plane_wave:
        focus_mm = args.focal_mm or optics.FAR_MM
        return Lens(layout, optics.PLANE_WAVE, Beam(theta_deg, phi_deg, focus_mm))
    q = optics.default_q(aperture, args.focal_mm) if args.q is None else args.q
    return Lens(layout, Feed(args.focal_mm, q), Beam(theta_deg, phi_deg))


def etching_limits(args: Namespace, stack: Stack) -> Widths:
    assert stack.cross
    limits = Widths(trace_mm=stack.cross.trace * stack.mm, gap_mm=stack.cross.gap * stack.mm)
    if args.min_trace_mm is not None:
        limits = limits._replace(trace_mm=args.min_trace_mm)
    if args.min_gap_mm is not None:
        limits = limits._replace(gap_mm=args.min_gap_mm)
    return limits


def main() -> None:
    args = arguments()
    expected = load_stack(args.stack) if args.stack else None
    runs.check_finished(args.dir)
    lut = load_lut(args.dir / "lut.npz", expected)
    paths = [args.out / name for name in output.FILES]
    outputs = cli.outputs(paths, [lut.path])
    design = design_lens(lens_asked_for(args, lut.stack), lut, etching_limits(args, lut.stack))
    with outputs.writing():
        output.write(args.out, design, args.margin_mm, outputs.origin)
    for name, value in design.figures().items():
        print(f"{name:22}{round(value, 3):z8.4g}")
    written = "gerber.zip, lens.dxf, stack-up, prediction and picture"
    print(f"{args.out}: {written} of a {len(design.w):,}-cell lens")


if __name__ == "__main__":
    cli.run(main)
