"""From rectangles to boxes, and the functions that each box gets along an axis, eq. 8.

A "box" lies between neighbouring lines of the pattern. Across it, the charge is a polynomial plus
exponentials that decay away from the copper's edges.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Rect
from mom.harmonics import Period
from mom.sheet import SheetSpec

RESOLUTION = 40_000  # edges closer than period / RESOLUTION are merged

# The shortest decay length is h. A "feature" is the narrowest trace or gap. The edge of a thin
# sheet needs a shorter h than a side wall does, which has functions of its own.
THIN_H_PER_FEATURE = 1 / 250
THICK_H_PER_FEATURE = 1 / 20
H_PER_THICKNESS = 1 / 3  # between those two
MAX_FEATURE = 1 / 4  # of the period
# Beside a very fine feature that h would cost too many harmonics, so it is raised to the lesser of:
FINE_H_PER_PERIOD = 1 / 8000
FINE_H_PER_FEATURE = 1 / 20

GROWTH = 10  # from one decay length to the next, roughly
LONGEST_DECAY = 0.3  # of the box, or of the length for each degree if that is less
DEGREES_PER_PERIOD = 8  # of the polynomials, at least
DEGREE_ROUNDING = 0.6
DEGREES_PER_WAVE = 2  # at least, for the highest harmonic that drives the basis

# Intricate patterns, such as pixel masks, have h doubled until they fit a budget of charge
# functions. The budget doubles with it.
BUDGET_PER_ORDER = 200
MAX_H_PER_FEATURE = 1 / 5

# Each step of `refine`:
REFINED_H = 3  # divides h by this
REFINED_GROWTH_POWER = 0.8  # raises GROWTH to this power
REFINED_DEGREES = 1.5  # multiplies DEGREES_PER_PERIOD


class Pattern(NamedTuple):
    """Rectangles as a bitmap on uneven lines. Pairs are for x and y."""

    lines: list[NDArray]  # through every edge, its mirror image, the centre and the boundary
    mask: NDArray  # bool (x box, y box)
    mirrors: list[bool]  # whether x -> -x and y -> -y leave the mask as it is


class Box(NamedTuple):
    """Along one axis."""

    start: float
    end: float
    starts_on_edge: bool  # whether the copper has an edge there, in any row
    ends_on_edge: bool
    degree: int  # of its polynomial
    decays: NDArray  # the lengths of its exponentials, from each end that is on an edge

    @property
    def function_count(self) -> int:
        return 1 + self.degree + (self.starts_on_edge + self.ends_on_edge) * len(self.decays)


class Mesh(NamedTuple):
    boxes: list[list[Box]]  # along x and y; only the half >= 0 of a mirrored axis
    mask: NDArray  # bool (x box, y box): where the unknowns are
    mirrors: list[bool]
    h: float

    @property
    def function_count(self) -> int:
        x_counts, y_counts = ([box.function_count for box in boxes] for boxes in self.boxes)
        return int(x_counts @ self.mask @ y_counts)


class Spacing(NamedTuple):
    h: float
    growth: float
    per_degree: float  # the length of a box for each degree of its polynomial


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


def decay_lengths(length: float, spacing: Spacing) -> NDArray:
    """From h, in equal ratios, to where the polynomial takes over."""
    longest = LONGEST_DECAY * min(length, spacing.per_degree)
    count = 1 + round(math.log(longest / spacing.h, spacing.growth))
    return np.geomspace(spacing.h, longest, max(count, 0))


def boxes_along(shape: Pattern, axis: int, spacing: Spacing) -> list[Box]:
    """The boxes between the two ends of an axis and the edges on it."""
    lines = shape.lines[axis]
    edges = edges_across(shape, axis)
    # The last line is the next period's first.
    is_edge = np.append(edges.any(axis=1), edges[0].any())
    start = 0 if shape.mirrors[axis] else lines[0]
    is_end = (lines == start) | (lines == lines[-1])
    boxes = []
    for a, b in pairwise(np.flatnonzero((is_edge | is_end) & (lines >= start))):
        length = lines[b] - lines[a]
        degree = int(length / spacing.per_degree + DEGREE_ROUNDING)
        decays = decay_lengths(length, spacing)
        boxes.append(Box(lines[a], lines[b], bool(is_edge[a]), bool(is_edge[b]), degree, decays))
    return boxes


def mesh_with(spec: SheetSpec, shape: Pattern, h: float, refine: int) -> Mesh:
    """The mesh with the shortest decay length h, after `refine` steps of refinement."""
    degrees = max(DEGREES_PER_PERIOD * REFINED_DEGREES**refine, DEGREES_PER_WAVE * spec.order)
    spacing = Spacing(
        h=h / REFINED_H**refine,
        growth=GROWTH ** (REFINED_GROWTH_POWER**refine),
        per_degree=max(spec.period) / degrees,
    )
    boxes = [boxes_along(shape, axis, spacing) for axis in (0, 1)]
    in_pattern = []  # along x and y: the index of a box of the pattern that lies in each
    for lines, axis_boxes in zip(shape.lines, boxes, strict=True):
        in_pattern.append(np.searchsorted(lines, [box.start for box in axis_boxes]))
    return Mesh(boxes, shape.mask[np.ix_(*in_pattern)], shape.mirrors, spacing.h)


def shortest_decay(spec: SheetSpec, shape: Pattern) -> float:
    """h before any refinement."""
    period = max(spec.period)
    feature = narrowest_feature(shape, spec.period)
    h_thick = min(THICK_H_PER_FEATURE * feature, H_PER_THICKNESS * spec.medium.copper.thickness)
    h_fine = min(FINE_H_PER_PERIOD * period, FINE_H_PER_FEATURE * feature)
    h = max(THIN_H_PER_FEATURE * feature, h_thick, h_fine, period / RESOLUTION)
    budget = BUDGET_PER_ORDER * spec.order
    while 2 * h <= MAX_H_PER_FEATURE * feature:
        if mesh_with(spec, shape, h, refine=0).function_count <= budget:
            break
        h *= 2
        budget *= 1.5
    return h


def mesh_of(spec: SheetSpec) -> Mesh:
    shape = pattern(spec.rects, spec.period)
    if spec.rects_are_openings and not spec.unknowns_in_openings:
        shape = shape._replace(mask=~shape.mask)
    return mesh_with(spec, shape, shortest_decay(spec, shape), spec.refine)
