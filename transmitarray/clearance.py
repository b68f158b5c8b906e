"""The narrowest trace and the narrowest gap of a cell, which decide whether it can be etched.

Every edge runs along x or y, so the narrowest place is between two facing edges or between two
facing corners. A short edge alone, such as a small step in a wide trace, is no narrow place.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from transmitarray import copper
from transmitarray.copper import Loops
from transmitarray.layout import lattice, period_mm

QUARTER_TURN = np.array([[0, 1], [-1, 0]])


class Widths(NamedTuple):
    trace_mm: float
    gap_mm: float


class Corners(NamedTuple):
    """Each corner (corner, 2) of an outline, and its neighbours. The region is on the left."""

    before: NDArray
    at: NDArray
    after: NDArray

    def turned(self) -> Corners:
        return Corners(*(points @ QUARTER_TURN for points in self))

    def inside_out(self) -> Corners:
        """Walked backwards, an outline has the gaps on its left."""
        return Corners(before=self.after, at=self.at, after=self.before)


def between_edges(corners: Corners) -> float:
    """The least width of the region along x."""
    x, start_y = corners.at.T
    end_y = corners.after[:, 1]
    west = end_y < start_y  # an edge that runs down has the region to its east
    east = end_y > start_y
    # All pairs (west edge, east edge).
    width = x[east] - x[west, None]
    top = np.minimum(end_y[east], start_y[west, None])
    bottom = np.maximum(start_y[east], end_y[west, None])
    facing = (width > 0) & (top > bottom)
    return width[facing].min(initial=np.inf)


def between_corners(corners: Corners) -> float:
    """The least width of the region between corners that jut in from south-west and north-east."""
    x, y = corners.at.T
    before_x = corners.before[:, 0]
    after_y = corners.after[:, 1]
    south_west = corners.at[(before_x < x) & (after_y < y)]  # the outline turns from east to south
    north_east = corners.at[(before_x > x) & (after_y > y)]  # from west to north
    apart = north_east[:, None] - south_west  # all pairs
    facing = np.all(apart >= 0, axis=-1)
    return np.linalg.norm(apart[facing], axis=-1).min(initial=np.inf)


def least_width(corners: Corners) -> float:
    turned = corners.turned()  # for widths along y, and along the other diagonal
    edges = min(between_edges(corners), between_edges(turned))
    return min(edges, between_corners(corners), between_corners(turned))


def narrowest(loops: Loops) -> Widths:
    """The narrowest trace and gap of an outline; infinite where it has none."""
    if not loops:
        return Widths(np.inf, np.inf)
    corners = Corners(
        before=np.vstack([np.roll(loop, 1, axis=0) for loop in loops]),
        at=np.vstack(loops),
        after=np.vstack([np.roll(loop, -1, axis=0) for loop in loops]),
    )
    if len(np.unique(corners.at, axis=0)) < len(corners.at):  # copper meets copper at a point
        return Widths(0.0, 0.0)
    return Widths(trace_mm=least_width(corners), gap_mm=least_width(corners.inside_out()))


def of_cross(stack: Stack, leg: float) -> Widths:
    """Of a cross among copies of itself."""
    centres_mm = lattice(2, 2) * period_mm(stack)
    loop = copper.cross(stack, leg)
    return narrowest([loop + centre for centre in centres_mm])


def of_fixed_sheets(stack: Stack) -> list[Widths]:
    """Of each on a small round lens, since a rim cuts any shape that runs from cell to cell."""
    square = lattice(4, 4)
    places = square[np.hypot(*square.T) < 2]  # all but its four corners
    fixed = [sheet for sheet in stack.sheets if sheet.kind != "cross"]
    return [narrowest(copper.fixed_sheet(stack, sheet, places)) for sheet in fixed]


def of_cells(stack: Stack, w: NDArray) -> NDArray:
    """The narrowest trace and gap (cell, 2) in mm, on any sheet of the cells w (cell, layer)."""
    legs = np.unique(w)
    by_leg = np.array([of_cross(stack, leg) for leg in legs])
    widths_mm = by_leg[np.searchsorted(legs, w)].min(axis=1)
    for fixed in of_fixed_sheets(stack):
        widths_mm = np.minimum(widths_mm, fixed)
    return widths_mm
