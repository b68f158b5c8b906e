"""Step (iii): solve cells with a periodic method of moments (mom/, and docs/solver.md).

    python fullwave.py --cells cells.csv --freq-ghz 19 20 21 --out solved.npz
    python fullwave.py --stack examples/slot.toml --theta-deg 45 --pol tm --refine --out solved.npz
    python fullwave.py --cells cells.csv --supercell y --out solved.npz

Writes w (cell, layer), freq_ghz (freq,) and, each (cell, freq): complex co-polar t and r,
cross-polar t_cross and r_cross, and lobes, the share of the power that leaves in grating lobes.
Time goes as exp(-iwt), t runs from face to face and r is referred to the incident face. Tables are
cached in $METAMAMBA_CACHE, or else ~/.cache/metamamba.

With --supercell the cells stand side by side and repeat. That adds order (order,) and, each
(order, freq): t_order, r_order, t_cross_order and r_cross_order, whose squares are shares of the
power. A delay that grows along the row sends the power into order +1.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from argparse import Namespace
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

import cell
from cell import Stack
from common import cells, cli, responses
from common.errors import BadInput
from common.meta import ResponseMeta
from common.phases import phase_deg
from common.progress import LONG_SECONDS, duration
from mom import check_copper, estimated_seconds, scatter, solve
from mom.pattern import corner_contacts
lazy from exchange import touchstone  # the solver can be copied without it
lazy from mom.array import supercell

__all__ = ["scatter", "solve"]

AXES = ("x", "y")
MAX_SHOWN_ORDERS = 24  # over all frequencies
MIN_T_FOR_PHASE = 0.5  # near a null the phase of t swings, and says nothing of the grid


class Settings(TypedDict):
    theta_deg: float
    phi_deg: float
    pol: str
    refine: int


def parse_args() -> Namespace:
    parser = cli.Parser(__doc__)
    parser.add_argument(
        "--cells", help=".npz, or CSV with the columns w1..wN; none when the stack has no cross"
    )
    parser.add_stack()
    parser.add_argument(
        "--theta-deg", type=cli.within(float, 0, 89.9), default=0.0, help="from the normal"
    )
    parser.add_argument(
        "--phi-deg",
        type=cli.within(float, -360, 360),
        default=0.0,
        help="plane of incidence, from x",
    )
    parser.add_argument(
        "--pol",
        type=str.lower,
        choices=("te", "tm"),
        default="te",
        help="at phi = 0, te is E along y",
    )
    parser.add_argument(
        "--refine",
        type=int,
        choices=(1, 2),
        nargs="?",
        const=1,
        default=0,
        help="solve more finely, and estimate the error",
    )
    parser.add_argument(
        "--supercell", type=str.lower, choices=AXES, help="also solve the cells as a row along this"
    )
    parser.add_out(".npz")
    parser.add_argument("--touchstone", metavar="FOLDER", help="also write one .s2p file per cell")
    return parser.parse_args()


def report_corners(stack: Stack) -> None:
    """Say how copper that touches only at a corner is solved: an etched board may differ."""
    for n, sheet in enumerate(stack.sheets, start=1):
        corners = corner_contacts(sheet.rects, stack.period)
        if corners:
            is_joined = sheet.kind == "opening" and not sheet.sheet_ohm
            finding = f"copper meets only at a corner in {corners} places"
            print(
                f"sheet {n}: {finding}, and is solved as {'joined' if is_joined else 'apart'} there"
            )


def report_refinement(t: NDArray, t_coarser: NDArray) -> None:
    moved = abs(t - t_coarser)
    shift_deg = abs(np.angle(t * t_coarser.conj(), deg=True))
    worst_deg = shift_deg[abs(t) > MIN_T_FOR_PHASE].max(initial=0)
    phase = f"{worst_deg:.2f} degrees where |t| > {MIN_T_FOR_PHASE}"
    print(f"refining moved t by {moved.mean():.4f}, at most {moved.max():.4f}; {phase}")
    print("that is about the error of the coarser answer; the written one has less")


def solve_row(
    stack: Stack, w: NDArray, axis: str, freq_ghz: NDArray, settings: Settings
) -> dict[str, NDArray]:
    """The arrays that a supercell adds to the file. Its strongest orders are printed."""
    orders = supercell.scatter(stack, w, AXES.index(axis), freq_ghz, **settings)
    passed = abs(orders.t) ** 2 + abs(orders.t_cross) ** 2
    reflected = abs(orders.r) ** 2 + abs(orders.r_cross) ** 2
    strongest = np.argsort(-(passed + reflected), axis=None)[:MAX_SHOWN_ORDERS]
    for n, f in zip(*np.unravel_index(np.sort(strongest), passed.shape), strict=True):
        through = f"{passed[n, f]:.4f} passes at {phase_deg(orders.t[n, f]):.2f} deg"
        powers = f"{through}, {reflected[n, f]:.4f} returns"
        print(f"supercell, order {orders.order[n]:+d}, {freq_ghz[f]:g} GHz: {powers}")
    if orders.lobes.any():
        print(f"supercell: orders across the row carry up to {orders.lobes.max():.1%} of the power")
    arrays = {f"{name}_order": array for name, array in orders._asdict().items() if name != "order"}
    return {"order": orders.order, **arrays}


def main() -> None:
    args = parse_args()
    stack = cell.load_stack(args.stack)
    check_copper(stack, args.stack)
    if stack.depth and not args.cells:
        raise BadInput(f"--cells is missing, and the stack has {stack.depth} crosses")
    w = cells.read(args.cells, stack, bool(args.stack)) if args.cells else np.zeros((1, 0))
    freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    responses.check_size(len(w), len(freq_ghz))
    settings = Settings(
        theta_deg=args.theta_deg, phi_deg=args.phi_deg, pol=args.pol, refine=args.refine
    )
    written = [args.out]
    if args.touchstone:
        written += touchstone.cell_paths(args.touchstone, len(w))
    outputs = cli.outputs(written, [args.cells, args.stack])
    report_corners(stack)
    seconds = estimated_seconds(stack, w, freq_ghz, args.theta_deg, args.refine)
    if seconds > LONG_SECONDS:
        print(f"this will take about {duration(seconds)} on one core", flush=True)

    of_row = solve_row(stack, w, args.supercell, freq_ghz, settings) if args.supercell else {}
    result = scatter(stack, w, freq_ghz, **settings)
    meta: ResponseMeta = {**outputs.origin, "source": "fullwave", **settings}
    data = responses.Response(stack, w, freq_ghz, result["t"], meta)
    with outputs.writing():
        if args.touchstone:
            touchstone.write(args.touchstone, stack, w, freq_ghz, **settings)
        responses.save(
            args.out,
            data,
            r=result["r"],
            t_cross=result["t_cross"],
            r_cross=result["r_cross"],
            lobes=result["lobes"],
            **of_row,
        )

    if args.refine:
        coarser = solve(stack, w, freq_ghz, args.theta_deg, args.phi_deg, args.pol, args.refine - 1)
        report_refinement(result["t"], coarser.t)
    if result["lobes"].any():
        print(f"grating lobes carry up to {result['lobes'].max():.1%} of the power")
    print(responses.summary(args.out, data))


if __name__ == "__main__":
    cli.run(main)
