"""The copper of a lens as outlines, in mm and seen from the incident side.

An outline is a list of loops, and a loop is its corners (corner, 2). Copper lies to the left of
every edge, so loops run anticlockwise round copper and clockwise round holes.
"""

from collections.abc import Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from cell import Rect, Sheet, Stack, cross_rects
from transmitarray.layout import Board, Layout, period_mm

DIGITS = 6  # Gerber counts nanometres; edges closer than that are one edge
Loops = list[NDArray]


def union(rects_mm: NDArray) -> shapely.Geometry:
    """The area that rectangles (rect, 4) cover."""
    x0, y0, x1, y1 = rects_mm.round(DIGITS).T
    boxes = shapely.box(x0, y0, x1, y1)
    return shapely.union_all(boxes[shapely.area(boxes) > 0])


def outline(area: shapely.Geometry) -> Loops:
    """The loops round an area. Each ends at its leftmost corner, and has no needless ones."""
    # In shapely's normal form a ring starts at its leftmost corner, with the area on its right.
    polygons = shapely.get_parts(shapely.reverse(shapely.normalize(area)))
    rings = shapely.simplify(shapely.get_rings(polygons), tolerance=0, preserve_topology=False)
    return [shapely.get_coordinates(ring)[1:] for ring in rings]


def outermost_first(loops: Loops) -> Loops:
    """Sorted from left to right, which puts a loop after all that enclose it, as Gerber needs."""
    return sorted(loops, key=lambda loop: loop[-1].tolist())


def in_mm(stack: Stack, rects: Sequence[Rect]) -> NDArray:
    return np.reshape(rects, (-1, 4)) * stack.mm


def cross(stack: Stack, leg: float) -> NDArray:
    """The one loop round a Jerusalem cross at the origin. It touches no neighbour."""
    (loop,) = outline(union(in_mm(stack, cross_rects(stack, leg))))
    return loop


def cross_sheet(layout: Layout, legs: NDArray) -> Loops:
    """The outline of a sheet of crosses with the leg lengths legs (site,)."""
    crosses = {leg: cross(layout.stack, leg) for leg in np.unique(legs).tolist()}
    return [crosses[leg] + centre for leg, centre in zip(legs.tolist(), layout.xy_mm, strict=True)]


def join(stack: Stack, loops: Loops, places: NDArray) -> Loops:
    """Repeat pieces of copper that reach the cell's border, and merge them where they meet."""
    half_mm = np.round(period_mm(stack) / 2, DIGITS)
    pieces = []
    for loop in loops:
        # A corner on the right or upper border is measured from the next cell's centre. Both
        # cells then compute the very same number, and rounding cannot open a crack between them.
        on_far_border = loop == half_mm  # (corner, 2)
        centres_mm = (places[:, None] + on_far_border) * period_mm(stack)  # (site, corner, 2)
        corners_mm = centres_mm + np.where(on_far_border, -half_mm, loop)
        pieces.extend(shapely.polygons(corners_mm))
    return outline(shapely.union_all(pieces))


def fixed_sheet(stack: Stack, sheet: Sheet, places: NDArray) -> Loops:
    """The outline of a sheet of rectangles or openings, repeated at places (site, 2) in periods."""
    half_mm = np.round(period_mm(stack) / 2, DIGITS)
    area = union(in_mm(stack, sheet.rects))
    if sheet.kind == "opening":
        area = shapely.box(*-half_mm, *half_mm).difference(area)

    # Merging is expensive, and a loop that keeps clear of the cell's border needs only copying.
    bordering = []
    copies = []
    for loop in outline(area):
        if np.any(np.abs(loop) == half_mm):
            bordering.append(loop)
        else:
            copies.extend(places[:, None] * period_mm(stack) + loop)
    return outermost_first(join(stack, bordering, places) + copies)


def of_board(board: Board) -> list[Loops]:
    """The outline of each sheet, from the incident side on."""
    layout = board.layout
    legs_by_layer = iter(board.w.T)
    outlines = []
    for sheet in layout.stack.sheets:
        if sheet.kind == "cross":
            outlines.append(cross_sheet(layout, next(legs_by_layer)))
        else:
            outlines.append(fixed_sheet(layout.stack, sheet, layout.places))
    return outlines
