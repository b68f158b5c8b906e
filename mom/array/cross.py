"""One cross alone: the few currents that it ever carries, and their static matrices, eq. A6.

The functions, the kernels and the reduction are the periodic solver's. Only the Gaussians are
kept that end within a period, and the lattice is so wide that they reach no other cross.
"""

import functools
import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from einops import einsum, rearrange
from numpy.typing import NDArray
from scipy import linalg, spatial

from cell import Stack, jerusalem_cross
from mom import basis, mesh, rooftops, static, table
from mom.array import points
from mom.array.points import CHANNELS, CHARGES, DIV_M, JX, JY, MX, MY, Points
from mom.axis import Reach, axis_of, pulses_of
from mom.copper import OPPOSED_FACES, WALL
from mom.harmonics import EVEN, ODD, Parity, Period
from mom.modes import MIN_ORDER
from mom.pattern import pattern
from mom.sheet import SheetSpec, spec_of
from mom.space import Space
from mom.stackup import clear_spacing

PARITIES: list[Parity] = [(EVEN, EVEN), (EVEN, ODD), (ODD, EVEN), (ODD, ODD)]
WIDEST = 1 / 5.5  # of the period: that Gaussian has fallen to 0.0005 at the next cross but one
FIT_FROM = 1.7  # times k1: the Gaussians give the kernel from here on
LATTICE = 2  # periods, so that no Gaussian reaches across
FARTHEST = 1 / 4  # of the period: sheets farther apart count as this close
# Lengths that resolve the field of other crosses, in units of their least distance:
POINT_SPACING = 0.7
DEGREE_LENGTH = 2  # of a box, for each degree of its polynomial
NARROWEST = 1 / 7  # of the Gaussians that reach them
FINEST = 1 / 100  # of the period: that distance is never taken as less
REFINED_LENGTHS = 1.4  # each step of `refine` divides the first two by this
SLIVER = 1 / 100  # of the trace or the gap: the shortest decay length that the kernels serve
LINKS = [(0, 0), (1, 0), (0, 1), (1, 1)]  # to the other sheets of a site, and to its neighbours
SOURCE_WEIGHTS = dict(zip(LINKS, [1, 0.07, 0.07, 0.03], strict=True))  # of the fields over each
TOLERANCE = 2.5e-3  # of eq. 13
ODD_TOLERANCE = 0.07
SOURCE_TOLERANCE = 2e-4


class Family(NamedTuple):
    """All that the crosses of a stack share, whatever their legs. It has no frequency."""

    period: Period
    trace: float
    gap: float
    longest: float  # leg
    spacing: float  # between sheets, rounded down so that boards of like thickness share tables
    kinds: tuple[SheetSpec, ...]  # the different sheets, each upright
    refine: int

    @property
    def closest(self) -> float:
        """The least distance between two crosses."""
        return max(min(self.gap, self.spacing), FINEST * max(self.period))

    @property
    def reaches(self) -> NDArray:
        """(xy,): from the centre to the caps' outer edges."""
        return (np.array(self.period) - self.gap) / 2


class Cross(NamedTuple):
    """Each member has unit energy and a definite parity."""

    charge: NDArray  # (kernel, member, member): a0 and a1 of eq. 9
    current: NDArray  # (CURRENT_TERMS, member, member)
    parity: NDArray  # (xy, member)
    strength: NDArray  # (member,): how strongly it is driven
    sources: NDArray  # (channel, point, member)


def sheet_specs(stack: Stack, refine: int) -> list[SheetSpec]:
    return [spec_of(stack, n, (EVEN, EVEN), MIN_ORDER, refine) for n in range(len(stack.sheets))]


def family_of(stack: Stack, refine: int) -> Family:
    assert stack.cross
    farthest = FARTHEST * min(stack.period)
    halvings = math.ceil(math.log2(farthest / min(clear_spacing(stack), farthest)) - 0.25)
    kinds = dict.fromkeys(spec.upright() for spec in sheet_specs(stack, refine))
    cross = stack.cross
    spacing = farthest / 2**halvings
    return Family(stack.period, cross.trace, cross.gap, cross.leg_max, spacing, (*kinds,), refine)


@functools.lru_cache(maxsize=8)
def points_of(family: Family) -> Points:
    spacing = POINT_SPACING * family.closest / REFINED_LENGTHS**family.refine
    return points.points_of(family.reaches, family.trace, spacing)


@functools.lru_cache(maxsize=16)
def kernels_of(family: Family, kind: SheetSpec) -> tuple[static.Kernels, float]:
    """The Gaussians of one kind of sheet, and k_end of eq. 11."""
    k_end = rooftops.K_END_TIMES_H / (SLIVER * min(family.trace, family.gap))
    if kind.medium.copper.wall_terms:
        k_end = max(k_end, rooftops.K_END_TIMES_THICKNESS / kind.medium.copper.thickness)
    widths, weights = static.fit_gaussians(
        kind, WIDEST * min(family.period), FIT_FROM * kind.k1, k_end
    )
    # One harmonic must be listed, but none is summed apart.
    moments = kind.medium.copper.moments(np.array([kind.k1]))
    return static.Kernels(widths, weights, np.zeros_like(weights[:, :1]), moments), k_end


def link_widths(family: Family) -> NDArray:
    """Of the Gaussians that reach from one cross to another."""
    widths = kernels_of(family, family.kinds[0])[0].widths
    return widths[widths >= NARROWEST * family.closest]


def gaussian(squared_distances: NDArray, width: float) -> NDArray:
    """exp(-w^2 k^2) in space."""
    return np.exp(squared_distances / (-4 * width**2)) / (4 * np.pi * width**2)


def squared_distances(family: Family, link: tuple[int, int]) -> NDArray:
    """(point, point at the link's far end). That cross is mirrored, to face this one."""
    near = points_of(family).xy.T
    far = np.where(link, -1, 1) * near + np.multiply(link, family.period)
    return spatial.distance.cdist(near, far, "sqeuclidean")


def link_kernel(family: Family, link: tuple[int, int]) -> NDArray:
    """(point, point): about 1 / r, and 0 from a period on. Within a site, to the next sheet."""
    apart = squared_distances(family, link) + (0 if any(link) else family.spacing**2)
    return np.sum([width * gaussian(apart, width) for width in link_widths(family)], axis=0)


def channel_metric(family: Family, link: tuple[int, int]) -> NDArray:
    """(channel, channel): M^T M weighs the channels by how much they are felt over a link."""
    kind = family.kinds[0]
    distance = family.gap if any(link) else family.spacing
    height = kind.medium.copper.thickness / 2 / distance
    per_current = 2 * kind.kappa
    per_loop = per_current / distance
    metric = np.diag([1, height**2, height, per_current, *[per_current, per_loop] * 2])
    metric[0, WALL] = 1  # the first row is the net charge
    return metric


@functools.lru_cache(maxsize=8)
def incoming_fields(family: Family) -> dict[Parity, NDArray]:
    """By parity (point in the quadrant, field): the potentials of any charges on other crosses."""
    root_length = np.sqrt(np.tile(points_of(family).length, len(points.QUADRANTS)))
    kernels = [
        weight * link_kernel(family, link) * root_length for link, weight in SOURCE_WEIGHTS.items()
    ]
    by_quadrant = rearrange(
        kernels, "link (quad p) q -> p (link q) quad", quad=len(points.QUADRANTS)
    )
    fields = {parity: by_quadrant @ points.mirror_signs(parity)[0] for parity in PARITIES}
    return {
        parity: basis.dominant(f @ np.linalg.qr(f.T).Q, SOURCE_TOLERANCE)
        for parity, f in fields.items()
    }


class Spread(NamedTuple):
    """How the functions of a space go to the points of the first quadrant."""

    space: Space
    shares: NDArray  # (function, point)
    channels: NDArray  # (channel, profile)

    def sources(self, amounts: NDArray) -> NDArray:
        """(channel, point, member) from amounts (function, member)."""
        sources = np.zeros((CHANNELS, self.shares.shape[1], amounts.shape[1]))
        for profile, rows in self.space.blocks():
            on_points = self.shares[rows].T @ amounts[rows]
            sources += np.multiply.outer(self.channels[:, profile], on_points)
        return sources

    def felt(self, fields: NDArray, channels: NDArray) -> NDArray:
        """(function, field): the reaction with fields (point, field) on channels (channel,)."""
        return (channels @ self.channels)[self.space.profile, None] * (self.shares @ fields)


class Spreads(NamedTuple):
    charges: Spread
    vertical: Spread
    even: list[Spread]  # along x and y
    odd: list[Spread]


def spreads_of(
    family: Family, unknowns: rooftops.SymmetryClass, x: tuple[NDArray, ...], y: tuple[NDArray, ...]
) -> Spreads:
    """x and y are the pulses and the rooftops of each axis on its nodes."""
    ix, iy = points_of(family).node
    copper = family.kinds[0].medium.copper
    moments = points.height_moments(copper, 2)

    def spread(space: Space, along: int | None, first: int, weights: NDArray) -> Spread:
        shares = x[along == 0][space.ix][:, ix] * y[along == 1][space.iy][:, iy]
        channels = np.zeros((CHANNELS, weights.shape[1]))
        channels[first : first + len(weights)] = weights
        return Spread(space, shares, channels)

    def of_currents(spaces: list[Space]) -> list[Spread]:
        return [spread(spaces[0], 0, JX, moments), spread(spaces[1], 1, JY, moments)]

    return Spreads(
        charges=spread(unknowns.charges.space, None, 0, points.charge_channels(copper)),
        vertical=spread(unknowns.vertical.space, None, DIV_M, moments[1:]),
        even=of_currents(unknowns.even.spaces),
        odd=of_currents(unknowns.odd.spaces),
    )


def reduce(
    family: Family, spec: SheetSpec, unknowns: rooftops.SymmetryClass, spreads: Spreads
) -> basis.ReducedClass:
    """Eq. 13, with the fields of other crosses as its sources."""
    px, py = unknowns.parity
    metric = channel_metric(family, LINKS[1])
    potentials = incoming_fields(family)[px, py]
    vector_potentials = [incoming_fields(family)[-px, py], incoming_fields(family)[px, -py]]

    def on_currents(along: list[Spread], channels: list[int]) -> NDArray:
        parts = zip(along, vector_potentials, metric[channels], strict=True)
        return linalg.block_diag(*(spread.felt(fields, row) for spread, fields, row in parts))

    charges = unknowns.charges
    net = charges.net_count
    divergence = unknowns.charge_terms[0].operator
    on_charges = [spreads.charges.felt(potentials, row) for row in metric[:CHARGES]]
    even_sources = np.hstack(
        [divergence.T @ on_charges[0][:net], on_currents(spreads.even, [JX, JY])]
    )
    even_factor = basis.cholesky_factor(spec, unknowns.even, divergence, charges.net_potential())
    dipole_sources = np.hstack([on_charges[WALL][net:], on_charges[OPPOSED_FACES][net:]])
    return basis.ReducedClass(
        unknowns,
        even=basis.krylov_basis(spec, unknowns.even, even_factor, even_sources, TOLERANCE),
        odd=basis.static_basis(
            spec,
            basis.odd_factor(spec, unknowns),
            on_currents(spreads.odd, [MX, MY]),
            ODD_TOLERANCE,
        ),
        dipoles=basis.static_basis(spec, charges.dipole_factor, dipole_sources, ODD_TOLERANCE),
    )


def sources_of(reduced: basis.ReducedClass, spreads: Spreads) -> NDArray:
    """(channel, point, member), in all four quadrants."""
    unknowns = reduced.unknowns
    sources = spreads.charges.sources(table.charges_of_parity([reduced], unknowns))
    even = slice(reduced.even.shape[1])
    odd = slice(even.stop, even.stop + reduced.odd.shape[1])
    for spread, amounts in zip(spreads.even, unknowns.even.split(reduced.even), strict=True):
        sources[..., even] += spread.sources(amounts)
    for spread, amounts in zip(spreads.odd, unknowns.odd.split(reduced.odd), strict=True):
        sources[..., odd] += spread.sources(amounts)
    sources[..., odd] += spreads.vertical.sources(unknowns.vertical.operator @ reduced.odd)
    unfolded = einsum(points.mirror_signs(unknowns.parity), sources, "c quad, c p m -> c quad p m")
    return rearrange(unfolded, "c quad p m -> c (quad p) m")


def side_by_side(parts: Sequence[NDArray]) -> NDArray:
    """(term, member, member) of parts, each with such matrices, that do not couple."""
    return np.array([linalg.block_diag(*blocks) for blocks in zip(*parts, strict=True)])


def one_parity(
    spec: SheetSpec, kernels: static.Kernels, reduced: basis.ReducedClass, spreads: Spreads
) -> Cross:
    unknowns = reduced.unknowns
    charge = table.charge_share(spec, [reduced], unknowns, kernels).matrices
    shares = [share.matrices for share in table.current_shares(reduced, kernels)]
    current = side_by_side(shares)
    energy = charge[static.A0] + spec.kappa**2 * current[static.INDUCTANCE]
    strength = np.sqrt(energy.diagonal())
    return Cross(
        charge=charge / np.outer(strength, strength),
        current=current / np.outer(strength, strength),
        parity=np.outer(unknowns.parity, np.ones(reduced.size, int)),
        strength=strength,
        sources=sources_of(reduced, spreads) / strength,
    )


def build(family: Family, kind: SheetSpec, leg: float) -> Cross:
    rects = jerusalem_cross(family.period, family.trace, family.gap, leg)
    spec = kind._replace(rects=rects)
    shape = pattern(rects, family.period)
    per_degree = DEGREE_LENGTH * family.closest / REFINED_LENGTHS**family.refine
    order = max(MIN_ORDER, round(max(family.period) / per_degree / mesh.DEGREES_PER_WAVE))
    h = mesh.shortest_decay(spec, shape)
    boxes = mesh.mesh_with(spec._replace(order=order), shape, h, family.refine)
    spec = spec._replace(order=0)  # no harmonic is summed apart
    kernels, k_end = kernels_of(family, kind)
    reach = Reach(kernels.widths, rooftops.K_SUM_TIMES_H / boxes.h, k_end)

    has_walls = kind.medium.copper.wall_terms > 0
    pulses = [pulses_of(axis_boxes, has_walls) for axis_boxes in boxes.boxes]
    mask = rooftops.pulse_mask(spec, boxes.mask, pulses[0], pulses[1])
    axes = {}
    on_nodes = {}
    for n, parity in product((0, 1), (EVEN, ODD)):
        lattice = LATTICE * family.period[n]
        axes[n, parity] = axis_of(pulses[n], lattice, parity, reach, m=np.zeros(1, int))
        on_nodes[n, parity] = points.on_nodes(points_of(family).axes[n], pulses[n], parity)

    parts = []
    for px, py in PARITIES:
        unknowns = rooftops.symmetry_class(spec, axes[0, px], axes[1, py], mask, kernels)
        spreads = spreads_of(family, unknowns, on_nodes[0, px], on_nodes[1, py])
        parts.append(one_parity(spec, kernels, reduce(family, spec, unknowns, spreads), spreads))
    charge, current, *by_member = zip(*parts, strict=True)
    return Cross(
        side_by_side(charge),
        side_by_side(current),
        *(np.concatenate(arrays, axis=-1) for arrays in by_member),
    )
