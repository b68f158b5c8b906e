"""Turn a run's look-up table into a transmitarray that can be ordered, and predict its beam.

    python lens.py --diameter-mm 150 --focal-mm 120 --out lens                 collimates a feed
    python lens.py --diameter-mm 150 --focal-mm 120 --plane-wave --out lens    focuses a plane wave
    python lens.py --size-mm 150 100 --plane-wave --beam-deg 30 0 --out lens   deflects it

Writes gerber.zip, lens.dxf, stackup.txt, sites.csv, pattern.csv, gain.csv, lens.json and lens.png.
The prediction is for E along y, and assumes local periodicity: a cell transmits as it would among copies of itself.
"""

import json
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import artwork
import cell
import fullwave
import store
from store import BadInput

FAR_MM = 1e9  # a plane wave comes from here, and the far field is taken here
MAX_SITES, MAX_TABLE, MAX_DEG = 100_000, 720, 75
BAND = 1 + np.array([0, -5, -3, -2, -1, 1, 2, 3, 5]) / 100  # the design frequency comes first
SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


class Lens(NamedTuple):
    xy: NDArray  # (site, 2) in mm
    cell_mm2: float
    aperture_mm2: float
    feed_mm: float  # from the lit face, on the axis
    q: float  # the feed's field is cos^q
    focus_mm: float  # from the centre of the far face, along the beam
    beam_deg: tuple[float, float]  # theta from the axis; phi from x towards y

    @property
    def incidence(self) -> NDArray:
        """The angle (site,) in radians at which each site is lit."""
        return np.arctan2(np.hypot(*self.xy.T), self.feed_mm) * (self.feed_mm < FAR_MM)

    def incident(self, freq_ghz: float) -> NDArray:
        """The wave at each site (site,), scaled so that its square is the site's share of the source's power."""
        r, k = np.hypot(np.hypot(*self.xy.T), self.feed_mm), 2 * np.pi * freq_ghz / cell.C_MM_GHZ
        share = (2 * self.q + 1) / (2 * np.pi * r**2) * (self.feed_mm / r) ** (2 * self.q + 1) * self.cell_mm2
        return np.sqrt(share if self.feed_mm < FAR_MM else 1 / len(r)) * np.exp(1j * k * r)

    def radiated(self, freq_ghz: float, along_deg: float = 0.0, across_deg: float = 0.0) -> NDArray:
        """What a unit wave leaving each site (site,) adds to the root of the gain, at these angles off the beam."""
        theta, phi, across = np.radians([self.beam_deg[0] + along_deg, self.beam_deg[1], across_deg])
        out, side, z = self.focus_mm * np.array([np.sin(theta), np.tan(across), np.cos(theta)]) * np.cos(across)
        r = np.sqrt(abs(self.xy @ [1, 1j] - (out + 1j * side) * np.exp(1j * phi)) ** 2 + z**2)
        k, reach = 2 * np.pi * freq_ghz / cell.C_MM_GHZ, np.maximum(r, self.cell_mm2**0.5)  # no cell is a point source
        return k * np.sqrt(self.cell_mm2 / np.pi * abs(z) / reach) * self.focus_mm / reach * np.exp(1j * k * r)


def gain_db(terms: NDArray) -> float:
    return 20 * np.log10(max(abs(terms.sum()), 1e-10))


def choose(terms: NDArray) -> tuple[float, NDArray]:
    """From what each cell would add at each site (site, cell): the highest gain, and the cells (site,) that give it."""
    choices = [(terms * offset).real.argmax(axis=1) for offset in np.exp(1j * np.radians(np.arange(0, 360, 5)))]
    gains = [gain_db(terms[np.arange(len(terms)), choice]) for choice in choices]
    return max(gains), choices[np.argmax(gains)]


def buildable(path: Path, table: cell.Response, least_mm: NDArray) -> tuple[NDArray, NDArray, int]:
    """The table's w and t, with each cell finer than least_mm (trace, gap) replaced from the pool; and how many."""
    arrays, _ = store.load(path)
    w = cell.check_cells(path, table.stack, np.concatenate([table.w, arrays.get("pool_w", table.w)]))
    t, finest = np.append(table.t, arrays.get("pool_t", table.t)), artwork.finest(table.stack, w)
    if not (passes := (finest >= least_mm - 1e-5).all(axis=1)).any():
        asked = "--min-trace-mm {:g} and --min-gap-mm {:g}".format(*least_mm)
        found = "{:.4f} and {:.4f}".format(*finest.max(axis=0))
        raise BadInput(f"{path}: no cell keeps to {asked}; the coarsest, with fixed shapes cut at a rim, have {found}")
    rows = np.arange(len(table.w))
    failing = rows[~passes[rows]]
    rows[failing] = [np.where(passes, (t * t[n].conj()).real, -np.inf).argmax() for n in failing]
    return w[np.unique(rows)], t[np.unique(rows)], len(failing)


def oblique(lens: Lens, stack: cell.Stack, w: NDArray, t: NDArray, freq_ghz: NDArray) -> tuple[NDArray, NDArray]:
    """Weights (site, solve) and responses (solve, cell, freq), whose product is any cell's t at any site.

    Between the solved angles t is a polynomial in sin^2(theta); between the H-plane and the E-plane it goes as
    sin^2(phi). The solver supplies only the change from t (cell,), the response at normal incidence and freq_ghz[0].
    """
    angles = np.linspace(0, lens.incidence.max(), 1 + int(np.ceil(np.degrees(lens.incidence.max()) / 15)))
    basis = np.vander(np.sin(lens.incidence) ** 2, len(angles)) @ np.linalg.inv(np.vander(np.sin(angles) ** 2))
    e_plane = np.sin(np.arctan2(lens.xy[:, 1:], lens.xy[:, :1])) ** 2
    waves = [(theta, phi, pol) for phi, pol in ((0.0, "te"), (90.0, "tm")) for theta in np.degrees(angles)]
    solved = np.array([fullwave.solve(stack, w, freq_ghz, *wave)[0] for wave in tqdm(waves, "angles", disable=None)])
    solved *= t[:, None] / solved[0, :, :1]
    return np.hstack([basis * (1 - e_plane), basis * e_plane]), solved / np.maximum(abs(solved), 1)  # cells are passive


def predict(lens: Lens, freq_ghz: float, t: NDArray) -> tuple[dict[str, float], NDArray]:
    """The figures of a lens whose sites transmit t (site,), and its cuts (angle, 3): degrees, dBi along and across."""
    from scipy.signal import find_peaks, peak_widths

    lit, wavelength, area = lens.incident(freq_ghz), cell.C_MM_GHZ / freq_ghz, len(t) * lens.cell_mm2
    terms, scan = lit * t * lens.radiated(freq_ghz), np.cos(np.radians(lens.beam_deg[0]))
    caught, through, in_phase = (abs(lit) ** 2).sum(), (abs(lit * t) ** 2).sum(), abs(terms).sum() ** 2
    parts = {"spillover": caught, "taper": in_phase / (4 * np.pi * area / wavelength**2 * scan * through)}
    parts |= {"transmission": through / caught, "phase": abs(terms.sum()) ** 2 / in_phase}
    parts |= {"scan": scan, "fill": area / lens.aperture_mm2}
    angles = np.linspace(-90, 90, 2 * max(360, int(16 * np.ptp(lens.xy) / wavelength)) + 1)
    offsets = tqdm([(a - lens.beam_deg[0], 0) for a in angles] + [(0, a) for a in angles], "pattern", disable=None)
    cuts = np.reshape([gain_db(lit * t * lens.radiated(freq_ghz, *offset)) for offset in offsets], (2, -1))
    lobes = np.concatenate([np.sort(cut[find_peaks(cut)[0]])[:-1] - cuts.max() for cut in cuts])
    figures = {"gain_dbi": gain_db(terms), "directivity_dbi": gain_db(terms) - 10 * np.log10(through)}
    widths = [peak_widths(10 ** (cut / 10), [cut.argmax()])[0][0] * (angles[1] - angles[0]) for cut in cuts]
    figures |= {"beamwidth_along_deg": widths[0], "beamwidth_across_deg": widths[1]}
    if lens.focus_mm < FAR_MM:  # the power density at the focus over that of the plane wave
        figures["focus_gain_db"] = gain_db(terms * np.sqrt(area / (4 * np.pi)) / lens.focus_mm)
    figures |= {"side_lobe_db": lobes.max(initial=-200), "aperture_efficiency": np.prod([*parts.values()])}
    return figures | parts, np.column_stack([angles, *cuts])


def lay_out(args: Namespace, stack: cell.Stack) -> tuple[Lens, NDArray, NDArray]:
    """The lens asked for, the places (column, row) of the cells that lie wholly inside it, and the board's edge."""
    size, period = np.array(args.size_mm or [args.diameter_mm] * 2), np.multiply(stack.period, stack.mm)
    asked = f"an aperture of {size[0]:g} x {size[1]:g} mm in cells of {period[0]:.4g} x {period[1]:.4g} mm"
    if (counts := np.floor(size / period + 1e-6)).prod() > MAX_SITES or counts.max() > 1000:
        raise BadInput(f"{asked} spans {counts.prod():,.0f} cells, over the limit of {MAX_SITES:,} or 1,000 a side")
    filled, corners = np.ones(counts.astype(int), bool), SQUARE
    if args.diameter_mm:
        filled.flat[:] = np.hypot(*(abs(artwork.centres(stack, filled)) + period / 2).T) <= args.diameter_mm / 2
        corners = np.column_stack([f(np.radians(np.arange(720) / 2)) for f in (np.cos, np.sin)])
    if not filled.any():
        raise BadInput(f"{asked} is too small for a whole cell")
    feed_mm, focus_mm = (FAR_MM, args.focal_mm or FAR_MM) if args.plane_wave else (args.focal_mm, FAR_MM)
    # By default the rim is 10 dB down. The field there is cos^(q + 1): one power is for the longer path.
    q = np.clip(np.log(10) / np.log1p(size.prod() / (2 * feed_mm) ** 2) - 1, 0, 100) if args.q is None else args.q
    areas = period.prod(), size.prod() * (np.pi / 4 if args.diameter_mm else 1)
    lens = Lens(artwork.centres(stack, filled), *areas, feed_mm, 0 if args.plane_wave else q, focus_mm, args.beam_deg)
    if (rim_deg := np.degrees(np.arctan2(np.hypot(*lens.xy.T).max(), min(feed_mm, focus_mm)))) > MAX_DEG:
        raise BadInput(f"--focal-mm {args.focal_mm:g} puts the rim {rim_deg:.1f} degrees off the axis, over {MAX_DEG}")
    if np.linalg.norm(lens.incident(stack.freq_ghz)) > 1.01:
        raise BadInput(f"--focal-mm {feed_mm:g} with q = {q:.3g} lights too small a spot for {asked}")
    return lens, filled, corners * (size / 2 + args.margin_mm)


def draw(path: Path, board: artwork.Board, t: NDArray, cuts: NDArray, band: NDArray) -> None:
    from matplotlib.collections import PolyCollection

    import plot

    stack = board.stack
    with plot.figure(path, 11, 9, dpi=150) as figure:
        (layout, phases), (pattern, sweep) = figure.subplots(2, 2, height_ratios=(3, 2))
        first = [layer.kind for layer in stack.layers if isinstance(layer, cell.Sheet)].index("cross")
        loops, reach = artwork.copper(board)[first], 1.5 * max(stack.period) * stack.mm
        zoom = layout.inset_axes((0.83, 0.005, 0.165, 0.165), aspect="equal", anchor="SE", xticks=[], yticks=[])
        zoom.set(xlim=(-reach, reach), ylim=(-reach, reach))
        for axes in (layout, zoom):
            axes.add_collection(PolyCollection(loops, color="#7a3000", linewidth=0.15, snap=False))
        squares = artwork.centres(stack, board.filled)[:, None] + SQUARE * stack.period * stack.mm / 2
        tiles = PolyCollection(squares, array=cell.phase_deg(t), cmap="twilight", clim=(0, 360), edgecolor="face")
        figure.colorbar(phases.add_collection(tiles), ticks=range(0, 361, 90), shrink=0.8)
        for axes, title in ((layout, f"Copper L{first + 1}, from the lit side"), (phases, "Phase delay (degrees)")):
            axes.fill(*board.edge.T, fill=False, linewidth=0.8)
            axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
        pattern.plot(cuts[:, 0], cuts[:, 1:], linewidth=1, label=["in the plane of the beam", "across it"])
        pattern.set(
            xlabel="Angle (degrees)", ylabel="Predicted gain (dBi)", ylim=cuts[:, 1:].max() + np.array([-50, 3])
        )
        pattern.legend(loc="upper left", fontsize="small")
        sweep.plot(*band.T, marker="o")
        sweep.set(xlabel="Frequency (GHz)", ylabel="Predicted gain (dBi)")


def arguments() -> Namespace:
    parser, length, allowance = store.Parser(__doc__), store.within(0.001, 1_000_000), store.within(0, 1000)
    parser.add_argument("--dir", type=Path, default=Path("runs/paper"), help="the folder of lut.npz (runs/paper)")
    parser.add_argument("--stack", help="refuse a table that was not made for this stack file")
    aperture, source = parser.add_mutually_exclusive_group(required=True), parser.add_mutually_exclusive_group()
    aperture.add_argument("--diameter-mm", type=length, help="a round aperture")
    aperture.add_argument("--size-mm", type=length, nargs=2, metavar=("X", "Y"), help="a rectangular one")
    parser.add_argument("--focal-mm", type=length, help="to the feed's phase centre, or to a plane wave's focus")
    source.add_argument("--q", type=store.within(0, 1000), help="the feed's field is cos^q (default: rim 10 dB down)")
    source.add_argument("--plane-wave", action="store_true", help="light the lens along its axis, without a feed")
    parser.add_argument("--beam-deg", type=store.within(-360, 360), nargs=2, default=(0, 0), help="theta and phi (0 0)")
    parser.add_argument("--min-trace-mm", type=allowance, help="the board house's limit (default: the cross's trace)")
    parser.add_argument("--min-gap-mm", type=allowance, help="likewise (default: the cross's gap)")
    parser.add_argument("--margin-mm", type=allowance, default=2.0, help="bare board round the aperture (default 2)")
    parser.add_out("")
    args = parser.parse_args()
    if not args.plane_wave and not args.focal_mm:
        parser.error("a feed needs --focal-mm; for a deflector give --plane-wave")
    if abs(args.beam_deg[0]) > MAX_DEG:
        parser.error(f"--beam-deg: theta = {args.beam_deg[0]:g} is over {MAX_DEG} degrees from the axis")
    return args


def main() -> None:
    args = arguments()
    table = cell.load_response(path := args.dir / "lut.npz", cell.load_stack(args.stack) if args.stack else None)
    stack = table.stack
    if not (stack.cross and stack.depth) or table.freq_ghz.size != 1 or len(table.w) > MAX_TABLE:
        raise BadInput(f"{path}: t is {table.t.shape}; a table has up to {MAX_TABLE} cells of crosses at one frequency")
    (lens, filled, edge), freq_ghz = lay_out(args, stack), table.freq_ghz[0] * BAND
    limits = (args.min_trace_mm, stack.cross.trace), (args.min_gap_mm, stack.cross.gap)
    w, table_t, replaced = buildable(
        path, table, np.array([own * stack.mm if mm is None else mm for mm, own in limits])
    )
    weights, solved = oblique(lens, stack, w, table_t, freq_ghz)
    paths = np.column_stack([lens.incident(f) * lens.radiated(f) for f in freq_ghz])  # (site, freq)
    any_db, normal_db = (choose(paths[:, :1] * cells)[0] for cells in (table.t[:, 0], table_t))
    oblique_db, choice = choose(paths[:, :1] * (weights @ solved[..., 0]))
    band_t = np.einsum("sa,asf->sf", weights, solved[:, choice])  # (site, freq)
    band = np.column_stack([freq_ghz, [*map(gain_db, (paths * band_t).T)]])[freq_ghz.argsort()]
    figures, cuts = predict(lens, freq_ghz[0], band_t[:, 0])
    figures |= {"q": lens.q, "rim_deg": np.degrees(lens.incidence.max()), "oblique_cost_db": normal_db - oblique_db}
    figures |= {"cells_replaced": replaced, "fabrication_cost_db": any_db - normal_db}

    board, t = artwork.Board(stack, filled, w[choice], edge), band_t[:, 0]
    sites = np.column_stack([lens.xy, board.w, np.degrees(lens.incidence), abs(t) ** 2, cell.phase_deg(t)])
    header = ["x_mm", "y_mm", *cell.leg_names(stack.depth), "theta_deg", "t2", "phase_deg"]
    args.out.mkdir(parents=True, exist_ok=True)
    # Made aside and moved in together, so that a failure cannot leave an order with the files of two lenses.
    with TemporaryDirectory(".part", ".", args.out) as scratch:
        artwork.write(folder := Path(scratch), board)
        store.write_table(folder / "sites.csv", header, sites.tolist())
        store.write_table(folder / "pattern.csv", ["angle_deg", "along_dbi", "across_dbi"], cuts.tolist())
        store.write_table(folder / "gain.csv", ["freq_ghz", "gain_dbi"], band.tolist())
        store.write_text(folder / "lens.json", json.dumps(store.provenance([path], **figures), indent=1) + "\n")
        draw(folder / "lens.png", board, t, cuts, band)
        for file in list(folder.iterdir()):
            file.replace(args.out / file.name)
    print(*(f"{name:22}{round(value, 3):z8.4g}" for name, value in figures.items()), sep="\n")
    print(f"{args.out}: gerber.zip, lens.dxf, stack-up, prediction and picture of a {len(t):,}-cell lens")


if __name__ == "__main__":
    store.run(main)
