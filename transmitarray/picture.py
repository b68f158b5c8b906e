"""The picture of a lens: its copper, its phase map, its pattern and its gain over the band."""

from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import NDArray

from common import figures
from common.phases import phase_deg
from transmitarray import copper
from transmitarray.layout import SQUARE, Board, period_mm
from transmitarray.pattern import Cuts, Prediction

if TYPE_CHECKING:  # matplotlib takes half a second, so it is imported only to draw
    from matplotlib.axes import Axes

COPPER_COLOUR = "#7a3000"
INSET = (0.83, 0.005, 0.165, 0.165)  # x, y, width, height: the corner that a round lens leaves
INSET_PERIODS = 3
BELOW_PEAK_DB = 50
ABOVE_PEAK_DB = 3


def draw_edge(axes: "Axes", board: Board, title: str) -> None:
    axes.fill(*board.edge.T, fill=False, linewidth=0.8)
    axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)", aspect="equal")


def draw_copper(axes: "Axes", board: Board) -> None:
    """The first sheet of crosses, with an inset that enlarges its centre."""
    from matplotlib.collections import PolyCollection

    stack = board.layout.stack
    first = [sheet.kind for sheet in stack.sheets].index("cross")
    loops = copper.cross_sheet(board.layout, board.w[:, 0])
    reach_mm = INSET_PERIODS / 2 * period_mm(stack).max()
    inset = axes.inset_axes(INSET, aspect="equal", anchor="SE", xticks=[], yticks=[])
    inset.set(xlim=(-reach_mm, reach_mm), ylim=(-reach_mm, reach_mm))
    for view in (axes, inset):
        # Traces are thinner than a pixel, and snapping to pixels would make them uneven.
        view.add_collection(PolyCollection(loops, color=COPPER_COLOUR, linewidth=0.15, snap=False))
    draw_edge(axes, board, f"Copper L{first + 1}, from the incident side")


def draw_phases(axes: "Axes", board: Board, t: NDArray) -> None:
    from matplotlib.collections import PolyCollection

    layout = board.layout
    cells = layout.xy_mm[:, None] + SQUARE * period_mm(layout.stack) / 2  # (site, corner, 2)
    tiles = PolyCollection(cells, cmap="twilight", clim=(0, 360), edgecolor="face")
    tiles.set_array(phase_deg(t))
    axes.add_collection(tiles)
    axes.figure.colorbar(tiles, ticks=range(0, 361, 90), shrink=0.8)
    draw_edge(axes, board, "Phase delay (degrees)")


def draw_cuts(axes: "Axes", cuts: Cuts) -> None:
    axes.plot(cuts.angle_deg, cuts.along_dbi, linewidth=1, label="in the plane of the beam")
    axes.plot(cuts.angle_deg, cuts.across_dbi, linewidth=1, label="across it")
    axes.set_ylim(cuts.peak_dbi - BELOW_PEAK_DB, cuts.peak_dbi + ABOVE_PEAK_DB)
    axes.set(xlabel="Angle (degrees)", ylabel="Predicted gain (dBi)")
    axes.legend(loc="upper left", fontsize="small")


def draw_band(axes: "Axes", prediction: Prediction) -> None:
    axes.plot(prediction.freq_ghz, prediction.gain_dbi, marker="o")
    axes.set(xlabel="Frequency (GHz)", ylabel="Predicted gain (dBi)")


def draw(path: Path, board: Board, prediction: Prediction) -> None:
    with figures.figure(path, width_inch=11, height_inch=9, dpi=150) as figure:
        panels = figure.subplots(2, 2, height_ratios=(3, 2))
        draw_copper(panels[0, 0], board)
        draw_phases(panels[0, 1], board, prediction.t)
        draw_cuts(panels[1, 0], prediction.cuts)
        draw_band(panels[1, 1], prediction)
