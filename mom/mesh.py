"""From rectangles to a grid that closes in on every edge of the copper, eq. 6.

A "box" lies between neighbouring lines of the pattern. The grid divides boxes into "patches".
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Rect
from common.errors import BadInput
from mom.harmonics import Period
from mom.sheet import SheetSpec

MAX_UNKNOWNS = 20_000  # one dense matrix of them takes 3.2 GB
RESOLUTION = 40_000  # edges closer than period / RESOLUTION are merged, and no patch is narrower

# The patch at an edge has the width h. A "feature" is the narrowest trace or gap.
H_PER_FEATURE = 1 / 100
MAX_FEATURE = 1 / 4  # of the period
# Beside a very fine feature that h would cost too many harmonics, so it is raised to the lesser of:
FINE_H_PER_PERIOD = 1 / 4000
FINE_H_PER_FEATURE = 1 / 10

GROWTH = 5  # farther nodes stand at 5 h, 25 h and so on from the edge
GRADED_SHARE = 0.65  # of a box, at most; the rest is divided evenly
MAX_GRADED_NODES = 40  # more than any edge uses
PATCHES_PER_PERIOD = 20  # at least
PATCHES_PER_WAVE = 2.5  # at least, for the highest harmonic that drives the basis

# Eq. 6. A finite h loses capacitance and a truncated sum gains some. They cancel near 1.75 / h;
# 1.4 / h is where the paper's cells agree with finite elements.
K_MAX_TIMES_H = 1.4
K_MAX_TIMES_LARGEST = 5  # at least, so that the sums resolve a grid of even patches too

# Intricate patterns, such as pixel masks, have h doubled until they fit a budget of patches. The
# budget doubles with it.
PATCH_BUDGET_PER_ORDER = 200
MAX_DOUBLINGS = 3

# Each step of `refine` halves h, and:
REFINED_GROWTH_POWER = 0.75  # raises GROWTH to this power
REFINED_PATCHES = 1.5  # multiplies PATCHES_PER_PERIOD
REFINED_K_MAX = 1.25  # multiplies K_MAX_TIMES_H, the first time to 1.75


class Pattern(NamedTuple):
    """Rectangles as a bitmap on uneven lines. Pairs are for x and y."""

    lines: list[NDArray]  # through every edge, its mirror image, the centre and the boundary
    mask: NDArray  # bool (x box, y box)
    mirrors: list[bool]  # whether x -> -x and y -> -y leave the mask as it is


class Mesh(NamedTuple):
    nodes: list[NDArray]  # along x and y; only the half >= 0 of a mirrored axis
    mask: NDArray  # bool (x patch, y patch): where the unknowns are
    mirrors: list[bool]
    k_max: float  # of the harmonic sums, eq. 6


class Spacing(NamedTuple):
    h: float
    growth: float
    largest: float  # no patch is wider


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


def graded_nodes(shape: Pattern, axis: int, spacing: Spacing) -> NDArray:
    """The grid along one axis: its two ends, the edges, and the nodes between them."""
    lines = shape.lines[axis]
    edges = edges_across(shape, axis)
    # The last line is the next period's first.
    is_edge = np.append(edges.any(axis=1), edges[0].any())
    start = 0 if shape.mirrors[axis] else lines[0]
    is_end = (lines == start) | (lines == lines[-1])
    needed = (is_edge | is_end) & (lines >= start)
    lines = lines[needed]
    is_edge = is_edge[needed]
    nodes = [lines]
    for n in range(len(lines) - 1):
        nodes += nodes_between(lines[n], lines[n + 1], is_edge[n], is_edge[n + 1], spacing)
    return np.sort(np.concatenate(nodes))


def nodes_between(
    left: float, right: float, left_is_edge: bool, right_is_edge: bool, spacing: Spacing
) -> list[NDArray]:
    """Nodes that close in geometrically on the ends that are edges, and even ones in the middle."""
    reach = GRADED_SHARE * (right - left)
    if left_is_edge and right_is_edge:
        reach /= 2
    offsets = spacing.h * spacing.growth ** np.arange(MAX_GRADED_NODES, dtype=float)
    offsets = offsets[offsets < min(reach, spacing.largest)]
    nodes = []
    if left_is_edge:
        nodes.append(left + offsets)
        left += offsets.max(initial=0)
    if right_is_edge:
        nodes.append(right - offsets)
        right -= offsets.max(initial=0)
    patches = math.ceil((right - left) / spacing.largest - 1e-6)  # rounding must not add one
    nodes.append(np.linspace(left, right, patches + 1)[1:-1])
    return nodes


def grid(spec: SheetSpec, shape: Pattern, h: float, refine: int) -> Mesh:
    """The mesh with edge patches of width h, after `refine` steps of refinement."""
    refined_patches = PATCHES_PER_PERIOD * REFINED_PATCHES**refine
    patches = max(PATCHES_PER_PERIOD, refined_patches, PATCHES_PER_WAVE * spec.order)
    spacing = Spacing(
        h=h / 2**refine,
        growth=GROWTH ** (REFINED_GROWTH_POWER**refine),
        largest=max(spec.period) / patches,
    )
    nodes = [graded_nodes(shape, axis, spacing) for axis in (0, 1)]
    boxes = []  # along x and y: the box that each patch lies in
    for lines, axis_nodes in zip(shape.lines, nodes, strict=True):
        centres = (axis_nodes[1:] + axis_nodes[:-1]) / 2
        boxes.append(np.searchsorted(lines, centres) - 1)
    k_max = K_MAX_TIMES_H * REFINED_K_MAX**refine / spacing.h
    k_max = max(k_max, K_MAX_TIMES_LARGEST / spacing.largest)
    return Mesh(nodes, shape.mask[np.ix_(*boxes)], shape.mirrors, k_max)


def edge_width(spec: SheetSpec, shape: Pattern) -> float:
    """h before any refinement."""
    period = max(spec.period)
    feature = narrowest_feature(shape, spec.period)
    h_fine = min(FINE_H_PER_PERIOD * period, FINE_H_PER_FEATURE * feature)
    h = max(H_PER_FEATURE * feature, h_fine, period / RESOLUTION)
    budget = PATCH_BUDGET_PER_ORDER * spec.order
    for _ in range(MAX_DOUBLINGS):
        if grid(spec, shape, h, refine=0).mask.sum() <= budget:
            break
        h *= 2
        budget *= 2
    return h


def mesh_of(spec: SheetSpec) -> Mesh:
    shape = pattern(spec.rects, spec.period)
    if spec.rects_are_openings and not spec.unknowns_in_openings:
        shape = shape._replace(mask=~shape.mask)
    mesh = grid(spec, shape, edge_width(spec, shape), spec.refine)
    unknowns = 2 * mesh.mask.sum()  # a rooftop along x and one along y for each patch
    if unknowns > MAX_UNKNOWNS:
        limit = f"over the limit of {MAX_UNKNOWNS:,}"
        raise BadInput(f"a sheet needs about {unknowns:,} unknowns, {limit}")
    return mesh
