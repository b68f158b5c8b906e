"""A sheet's rectangles as one shape: its edges, its mirrors and its narrowest feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Rect, Stack
from mom.harmonics import Period

RESOLUTION = 40_000  # edges closer than period / RESOLUTION are merged
MAX_FEATURE = 1 / 4  # of the period


class Pattern(NamedTuple):
    """Rectangles as a bitmap on uneven lines. Pairs are for x and y."""

    lines: list[NDArray]  # through every edge, its mirror image, the centre and the boundary
    mask: NDArray  # bool (x box, y box)
    mirrors: list[bool]  # whether x -> -x and y -> -y leave the mask as it is


def pattern(rects: Sequence[Rect], period: Period) -> Pattern:
    """The union of the rectangles."""
    corners = np.reshape(rects, (-1, 4))
    tolerance = max(period) / RESOLUTION
    x_lines = lines_through(corners[:, [0, 2]], period[0], tolerance)
    y_lines = lines_through(corners[:, [1, 3]], period[1], tolerance)
    x_spans = nearest_line(x_lines, corners[:, [0, 2]])
    y_spans = nearest_line(y_lines, corners[:, [1, 3]])
    mask = np.zeros((len(x_lines) - 1, len(y_lines) - 1), bool)
    for (x0, x1), (y0, y1) in zip(x_spans, y_spans, strict=True):
        mask[x0:x1, y0:y1] = True
    mirrors = [np.array_equal(mask, np.flip(mask, axis)) for axis in (0, 1)]
    return Pattern([x_lines, y_lines], mask, mirrors)


def lines_through(edges: NDArray, period: float, tolerance: float) -> NDArray:
    """Lines along one axis, symmetric about 0, that pass within `tolerance` of the edges."""
    # Clustering distances from the centre merges edges that differ by rounding, and keeps a
    # symmetry exact.
    distances = np.unique(np.append(abs(edges), [0, period / 2]))
    starts_cluster = np.diff(distances, prepend=-period) > tolerance
    half = distances[starts_cluster]
    half[-1] = period / 2
    return np.concatenate([-half[:0:-1], half])


def nearest_line(lines: NDArray, positions: NDArray) -> NDArray:
    return abs(positions[..., None] - lines).argmin(axis=-1)


def corner_contacts(rects: Sequence[Rect], period: Period) -> int:
    """The number of points in a period where the pattern touches itself only at a corner."""
    here = pattern(rects, period).mask
    beside = np.roll(here, 1, axis=0)
    above = np.roll(here, 1, axis=1)
    diagonal = np.roll(beside, 1, axis=1)
    is_checkered = (here == diagonal) & (beside == above) & (here != beside)
    return int(is_checkered.sum())


def edges_across(shape: Pattern, axis: int) -> NDArray:
    """bool (box along the axis, row of boxes): whether the mask changes on entering the box."""
    rows = np.moveaxis(shape.mask, axis, 0)
    return rows != np.roll(rows, 1, axis=0)


def narrowest_feature(shape: Pattern, period: Period) -> float:
    """The width of the narrowest trace or gap, also across the boundary of the period."""
    narrowest = MAX_FEATURE * max(period)
    for axis in (0, 1):
        box_starts = shape.lines[axis][:-1]
        for is_edge in edges_across(shape, axis).T:
            edges = box_starts[is_edge]
            widths = np.diff(edges, append=edges[:1] + period[axis])
            narrowest = widths.min(initial=narrowest)
    return narrowest


def narrowest(stack: Stack, n: int) -> float:
    """The narrowest trace or gap of stack.sheets[n]."""
    sheet = stack.sheets[n]
    if sheet.kind == "cross":
        assert stack.cross
        return min(stack.cross.trace, stack.cross.gap)
    return narrowest_feature(pattern(sheet.rects, stack.period), stack.period)
