"""The picture of a lens: its copper, the wave that leaves it, its pattern and its gain."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import PolyCollection

from common import figures
from transmitarray import copper, optics
from transmitarray.assessment import Assessment
from transmitarray.layout import Board, Layout, period_mm
from transmitarray.optics import Lens
from transmitarray.pattern import Cuts

COPPER_COLOUR = "#7a3000"
MOST_PERIODS = 30  # from the centre, of the copper that is drawn: more would be a blur
AMPLITUDE_DB = (-25, 0)
PHASE_DEG = (-90, 90)
BELOW_PEAK_DB = 50
ABOVE_PEAK_DB = 3
GAIN_SPAN_DB = 6


def draw_edge(axes: Axes, board: Board, title: str) -> None:
    axes.fill(*board.edge.T, fill=False, linewidth=0.8)
    axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)", aspect="equal")


def draw_copper(axes: Axes, board: Board) -> None:
    """The first sheet of crosses."""
    layout = board.layout
    first = [sheet.kind for sheet in layout.stack.sheets].index("cross")
    shown = (abs(layout.places) <= MOST_PERIODS).all(axis=1)
    loops = copper.cross_sheet(
        Layout(layout.stack, layout.aperture, layout.places[shown]), board.w[shown, 0]
    )
    # Traces are thinner than a pixel, and snapping to pixels would make them uneven.
    axes.add_collection(PolyCollection(loops, color=COPPER_COLOUR, linewidth=0.15, snap=False))
    draw_edge(axes, board, f"Copper L{first + 1}, from the incident side")
    if not shown.all():
        reach_mm = MOST_PERIODS * period_mm(layout.stack).max()
        axes.set(xlim=(-reach_mm, reach_mm), ylim=(-reach_mm, reach_mm))


def draw_map(
    axes: Axes, board: Board, values: NDArray, title: str, colours: str, limits: tuple[int, int]
) -> None:
    """Of values (site,)."""
    layout = board.layout
    first = layout.places.min(axis=0)
    index = np.rint(layout.places - first).astype(int)
    image = np.full(index.max(axis=0) + 1, np.nan)
    image[*index.T] = values
    x_mm, y_mm = (
        (start - 0.5 + np.arange(count + 1)) * mm
        for start, count, mm in zip(first, image.shape, period_mm(layout.stack), strict=True)
    )
    tiles = axes.pcolormesh(x_mm, y_mm, image.T, cmap=colours, clim=limits)
    axes.figure.colorbar(tiles, shrink=0.75, extend="both")
    draw_edge(axes, board, title)


def draw_cuts(axes: Axes, cuts: Cuts, theta_deg: float) -> None:
    off_beam_deg = cuts.angle_deg - theta_deg
    axes.plot(off_beam_deg, cuts.along_dbi, linewidth=1, label="in the plane of the beam")
    axes.plot(cuts.angle_deg, cuts.across_dbi, linewidth=1, label="across it")
    if cuts.along_cross_dbi is not None and cuts.across_cross_dbi is not None:
        axes.plot(off_beam_deg, cuts.along_cross_dbi, "C0:", linewidth=1)
        axes.plot(cuts.angle_deg, cuts.across_cross_dbi, "C1:", linewidth=1)
        if (
            max(cuts.along_cross_dbi.max(), cuts.across_cross_dbi.max())
            > cuts.peak_dbi - BELOW_PEAK_DB
        ):
            axes.plot([], [], "k:", label="cross-polar")
    axes.set_ylim(cuts.peak_dbi - BELOW_PEAK_DB, cuts.peak_dbi + ABOVE_PEAK_DB)
    axes.set(title="Pattern", xlabel="Angle from the beam (degrees)", ylabel="Gain (dBi)")
    axes.legend(loc="upper left", fontsize="small")


def draw_band(axes: Axes, judged: Assessment) -> None:
    axes.plot(list(judged.sweep), list(judged.sweep.values()), marker="o", label="nominal board")
    top_dbi = max(judged.sweep.values()) + 1
    bottom_dbi = top_dbi - GAIN_SPAN_DB
    if judged.corners:
        _, freq_ghz, gain_dbi = zip(*judged.corners, strict=True)
        axes.plot(freq_ghz, gain_dbi, "C3x", label="corners of the tolerances")
        bottom_dbi = min(bottom_dbi, min(gain_dbi) - 0.5)
    axes.set(
        title="Gain in the beam",
        xlabel="Frequency (GHz)",
        ylabel="Gain (dBi)",
        ylim=(bottom_dbi, top_dbi),
    )
    axes.legend(loc="lower left", fontsize="small")


def draw(path: Path, lens: Lens, board: Board, judged: Assessment) -> None:
    predicted = judged.prediction
    freq_ghz = board.layout.stack.freq_ghz
    level_db = 20 * np.log10(
        np.maximum(abs(predicted.leaving) / abs(predicted.arriving).max(), optics.NULL_FIELD)
    )
    towards_beam = predicted.leaving * optics.radiated(lens, freq_ghz)
    error_deg = np.angle(towards_beam * towards_beam.sum().conj(), deg=True)
    with figures.figure(path, width_inch=14, height_inch=8.5) as figure:
        gain = f"{predicted.gain_dbi:.2f} dBi by the {predicted.method}"
        figure.suptitle(f"{len(board.w):,} cells at {freq_ghz:g} GHz: {gain}")
        rows = figure.add_gridspec(2, 1, height_ratios=(6, 5))
        maps = np.ravel(rows[0].subgridspec(1, 3).subplots(squeeze=False))
        draw_copper(maps[0], board)
        draw_map(
            maps[1],
            board,
            level_db,
            "Leaving wave (dB below the incident peak)",
            "viridis",
            AMPLITUDE_DB,
        )
        draw_map(maps[2], board, error_deg, "Its phase error (degrees)", "RdBu_r", PHASE_DEG)
        curves = np.ravel(rows[1].subgridspec(1, 2).subplots(squeeze=False))
        draw_cuts(curves[0], predicted.cuts, lens.beam.theta_deg)
        draw_band(curves[1], judged)
