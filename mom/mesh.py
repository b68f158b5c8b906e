"""From rectangles to boxes, and the functions that each box gets along an axis, eq. 8.

A "box" lies between neighbouring lines of the pattern. Across it, the charge is a polynomial plus
exponentials that decay away from the copper's edges.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom.harmonics import FINE_ORDER
from mom.pattern import RESOLUTION, Pattern, edges_across, narrowest_feature, pattern
from mom.sheet import SheetSpec

# The shortest decay length is h. A "feature" is the narrowest trace or gap. The edge of a thin
# sheet needs a shorter h than a side wall does, which has functions of its own.
THIN_H_PER_FEATURE = 1 / 250
THICK_H_PER_FEATURE = 1 / 20
H_PER_THICKNESS = 1 / 3  # between those two
# Beside a very fine feature that h would cost too many harmonics, so it is raised to the lesser of:
FINE_H_PER_PERIOD = 1 / 8000
FINE_H_PER_FEATURE = 1 / 20

GROWTH = 10  # from one decay length to the next, roughly
LONGEST_DECAY = 0.3  # of the box, or of the length for each degree if that is less
DEGREES_PER_PERIOD = 8  # of the polynomials, at least
DEGREE_ROUNDING = 0.6
DEGREES_PER_WAVE = 2  # at least, for the highest harmonic that drives the basis
FINE_WAVE_SHARE = 0.3  # those beyond FINE_ORDER are weak, and count for this much

# Intricate patterns, such as pixel masks, have h doubled until they fit a budget of charge
# functions. The budget grows by half each time.
THIN_BUDGET_PER_ORDER = 200
THIN_MAX_H_PER_FEATURE = 1 / 5
THICK_BUDGET_PER_ORDER = 75  # a function then has several profiles
THICK_MAX_H_PER_FEATURE = 1 / 2

# Each step of `refine`:
REFINED_H = 3  # divides h by this
REFINED_GROWTH_POWER = 0.8  # raises GROWTH to this power
REFINED_DEGREES = 1.5  # multiplies DEGREES_PER_PERIOD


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
    waves = min(spec.order, FINE_ORDER + FINE_WAVE_SHARE * (spec.order - FINE_ORDER))
    degrees = max(DEGREES_PER_PERIOD * REFINED_DEGREES**refine, DEGREES_PER_WAVE * waves)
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
    budget = float(THIN_BUDGET_PER_ORDER * spec.order)
    longest = THIN_MAX_H_PER_FEATURE * feature
    if spec.medium.copper.wall_terms:
        budget = THICK_BUDGET_PER_ORDER * spec.order
        longest = THICK_MAX_H_PER_FEATURE * feature
    while 2 * h <= longest:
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
