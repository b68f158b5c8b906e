"""Any cross as point sources on fixed points, eq. A1.

Away from a cross its field is smooth, so its charge and current may be moved onto a few points by
polynomial interpolation. The points cover the arms and the full length of the caps. They are the
same for every leg length, and so is all that couples one cross to another.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from numpy.typing import NDArray

from mom import axis
from mom.copper import FACES, OPPOSED_FACES, Copper
from mom.harmonics import Parity

# What a point carries. The scalars are the charge in the first three profiles of eq. 3, and div M.
# The vectors are the current J and its first moment M about the copper's mid-plane.
CHARGES = 3
SCALARS = 4
CHANNELS = 8
DIV_M, JX, MX, JY, MY = range(CHARGES, CHANNELS)
J, M = range(2)  # within a vector's component

QUADRANTS = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]])
ARM, BETWEEN, CAP = range(3)  # the intervals of a half axis
SPARE_NODES = 2  # in each interval, beyond those that its length asks for


class HalfAxis(NamedTuple):
    bounds: NDArray  # of the three intervals
    nodes: NDArray  # (node,): Gauss's points in each
    lengths: NDArray  # (node,): and his weights
    interval: NDArray  # (node,)

    def interpolation(self, x: NDArray) -> NDArray:
        """(x, node): the shares in which a source at x goes to the nodes."""
        # A wall on a bound belongs to the copper beside it.
        slack = 1e-9 * self.bounds[-1]
        interval = (x > self.bounds[1] + slack).astype(int) + (x > self.bounds[2] - slack)
        shares = np.zeros((len(x), len(self.nodes)))
        for n, (start, end) in enumerate(pairwise(self.bounds)):
            nodes = self.nodes[self.interval == n]
            unit = (2 * np.append(nodes, x[interval == n].clip(max=end)) - start - end) / (
                end - start
            )
            at_nodes, at_x = np.split(legvander(unit, len(nodes) - 1), [len(nodes)])
            shares[np.ix_(interval == n, self.interval == n)] = at_x @ np.linalg.inv(at_nodes)
        return shares


class Points(NamedTuple):
    """Those of the first quadrant. Their mirror images follow, in the order of QUADRANTS."""

    axes: list[HalfAxis]
    node: NDArray  # (xy, point in the quadrant)
    length: NDArray  # (point in the quadrant,): the share of a trace's length that it stands for

    @property
    def xy(self) -> NDArray:
        """(xy, point) in all four quadrants."""
        first = np.array([half.nodes[n] for half, n in zip(self.axes, self.node, strict=True)])
        return np.hstack([signs[:, None] * first for signs in QUADRANTS])


def half_axis(reach: float, trace: float, spacing: float) -> HalfAxis:
    """`reach` is the distance of a cap's outer edge from the centre."""
    bounds = np.array([0, trace / 2, reach - trace, reach])
    nodes, lengths, interval = [], [], []
    for n, (start, end) in enumerate(pairwise(bounds)):
        unit, weights = leggauss(math.ceil((end - start) / spacing) + SPARE_NODES)
        nodes.append(start + (unit + 1) / 2 * (end - start))
        lengths.append(weights / 2 * (end - start))
        interval.append(np.full(len(unit), n))
    return HalfAxis(bounds, *map(np.concatenate, (nodes, lengths, interval)))


def points_of(reaches: NDArray, trace: float, spacing: float) -> Points:
    x, y = (half_axis(reach, trace, spacing) for reach in reaches)
    x_interval = x.interval[:, None]
    on_cross = (x_interval != y.interval) | (x_interval == ARM)
    ix, iy = np.nonzero(on_cross)
    return Points([x, y], np.array([ix, iy]), x.lengths[ix] * y.lengths[iy] / trace)


def on_nodes(half: HalfAxis, pulses: axis.Pulses, parity: int) -> tuple[NDArray, NDArray]:
    """The pulses and the rooftops of an axis on its nodes, each (function, node)."""
    k = np.arange(2.0)  # their spectra are not used
    of_pulses = axis.pulse_shapes(pulses, k)
    slope = axis.rooftop_slopes(len(pulses.delta), parity)
    of_rooftops = axis.rooftop_shapes(pulses, of_pulses, slope, k)
    x = pulses.nodes[:-1, None] + np.outer(np.diff(pulses.nodes), axis.POINTS)
    shares = axis.root_weights(pulses.nodes).reshape(-1, 1) * half.interpolation(x.ravel())
    walls = pulses.delta @ half.interpolation(pulses.nodes)
    return of_pulses.samples @ shares + walls, of_rooftops.samples @ shares


def mirror_signs(parity: Parity) -> NDArray:
    """(channel, quadrant): the sign of a source's image. A current turns round in its mirror."""
    of_charge = np.where(QUADRANTS < 0, parity, 1).prod(axis=1)
    signs = np.tile(of_charge, (CHANNELS, 1))
    signs[[JX, MX]] *= QUADRANTS[:, 0]
    signs[[JY, MY]] *= QUADRANTS[:, 1]
    return signs


def height_moments(copper: Copper, count: int) -> NDArray:
    """(power, profile): each profile's means of 1, z, z^2 ..."""
    top, bottom = copper.levels()
    z = (top + bottom) / 2 * copper.thickness
    return z ** np.arange(count)[:, None] @ copper.profiles().T


def charge_channels(copper: Copper) -> NDArray:
    """(CHARGES, profile): any profile as the first three, with the same 1, z and z^2."""
    if not copper.wall_terms:
        return np.eye(CHARGES, 1)
    moments = height_moments(copper, CHARGES)
    return np.linalg.solve(moments[:, :CHARGES], moments)


def stand_ins(copper: Copper) -> NDArray:
    """(profile, J or M): the profiles that stand for a unit of either moment."""
    profiles = np.zeros((len(copper.on_wall), 2))
    profiles[FACES, J] = 1
    if copper.wall_terms:
        profiles[OPPOSED_FACES, M] = 2 / copper.thickness
    return profiles
