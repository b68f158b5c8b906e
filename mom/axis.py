"""The functions along one axis, and their sums over all harmonics: X_j and Y_j of eq. 10.

A "pulse" carries a unit of charge. It is one of a box's functions (eq. 8), or a delta function on
an edge, which stands for the side wall. A "rooftop" is the current that takes the charge of one
pulse to the next. Pulses are drawn as straight "pieces" between nodes, so that every integral of
them is elementary.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy import linalg

from mom.harmonics import EVEN, NO_MIRROR, ODD
from mom.mesh import Box

# The nodes. The drawn functions need only resemble those of eq. 8: they are the basis as drawn.
PIECES_PER_DEGREE = 4
FIRST_PIECE = 0.7  # of the shortest decay length
PIECE_GROWTH = 1.8  # from one node's distance to the edge to the next one's
GRADED_SHARE = 0.3  # of a box, at each end

GAUSSIAN_REACH = 5  # harmonics with k w beyond this are left out of a sum: exp(-25) is 1e-11
TAIL_POINTS = 200  # of the integral of eq. 11
# Gauss's rule on a piece from 0 to 1, which is exact for the product of two rooftops
POINTS = 0.5 + 0.15**0.5 * np.array([-1, 0, 1])
POINT_WEIGHTS = np.array([5, 8, 5]) / 18


class Pulses(NamedTuple):
    """The pulses of one axis, in order."""

    nodes: NDArray  # (node,)
    start: NDArray  # (pulse, piece): the value at the start of each piece
    end: NDArray  # and at its end
    delta: NDArray  # (pulse, node): 1 where it is a delta function
    sides: NDArray  # (pulse, box): 1 on its box; for a delta, -1 before it and 1 after

    @property
    def is_wall(self) -> NDArray:
        return self.delta.sum(axis=1) > 0


class Reach(NamedTuple):
    """How the harmonics are summed, eq. 11."""

    widths: NDArray  # (gaussian,)
    k_sum: float  # one by one up to this,
    k_end: float  # and from there as an integral


class Functions(NamedTuple):
    """The pulses or the rooftops of one axis. Under a mirror, each includes its image."""

    spectra: NDArray  # (function, harmonic), on the low harmonics
    sums: NDArray  # (function, function, gaussian): X_j or Y_j of eq. 10
    overlap: NDArray  # (function, function): the integral of the product; 1 for a delta
    steps: NDArray  # (function, function): the sum over the nodes of the product of their jumps
    is_wall: NDArray  # bool (function,)
    beside: NDArray  # (2, function, function): moves each delta into the box before, and after


class Shapes(NamedTuple):
    """The pulses or the rooftops without any mirror image, in the forms that integrals need."""

    samples: NDArray  # (function, piece x point), weighted so that products sum to integrals
    spectra: NDArray  # (function, m): the integrals of f(x) exp(-ikx), for m >= 0
    jumps: NDArray  # (3, function, node): the delta, the jump in value and the jump in slope
    is_wall: NDArray  # bool (function,)

    @property
    def overlap(self) -> NDArray:
        return self.samples @ self.samples.T + np.diag(self.is_wall)


class Axis(NamedTuple):
    parity: int  # of the charge
    pulses: Functions
    rooftops: Functions
    slope: NDArray  # (rooftop, pulse): the derivative of each rooftop, in pulses
    value: NDArray  # (rooftop, pulse): the rooftop itself, as nearly as pulses give it


def nodes_in(box: Box) -> NDArray:
    """Distances from the box's start, close enough together to draw its functions."""
    length = box.end - box.start
    # Chebyshev's points suit the polynomial. Near an edge, graded ones take their place.
    angles = np.linspace(0, np.pi, PIECES_PER_DEGREE * (box.degree + 1) + 1)
    nodes = length * (1 - np.cos(angles)) / 2
    if len(box.decays) == 0:
        return nodes
    first = FIRST_PIECE * box.decays[0]
    graded = first * PIECE_GROWTH ** np.arange(
        math.log(GRADED_SHARE * length / first, PIECE_GROWTH)
    )
    reach = graded.max(initial=0) * PIECE_GROWTH**0.5
    inner = nodes[1:-1]
    if box.starts_on_edge:
        inner = np.append(inner[inner > reach], graded)
    if box.ends_on_edge:
        inner = np.append(inner[inner < length - reach], length - graded)
    return np.sort(np.append(inner, [0, length]))


def box_pulses(box: Box, x: NDArray) -> NDArray:
    """(pulse, node): eq. 8 at the distances x from the box's start, each with unit area."""
    length = x[-1]
    functions = [np.polynomial.legendre.legvander(2 * x / length - 1, box.degree)]
    if box.starts_on_edge:
        functions.append(np.exp(-np.outer(x, 1 / box.decays)))
    if box.ends_on_edge:
        functions.append(np.exp(-np.outer(length - x, 1 / box.decays)))
    # They are nearly dependent, so take orthogonal mixtures. The first is a constant; the others
    # then have no area, and each is given that constant's.
    root_share = np.sqrt(np.convolve(np.diff(x), [0.5, 0.5]) / length)[:, None]
    orthogonal = np.linalg.qr(np.hstack(functions) * root_share).Q / root_share
    orthogonal[:, 0] = 0
    return (1 + orthogonal.T) / length


def pulses_of(boxes: Sequence[Box], has_walls: bool) -> Pulses:
    in_box = np.eye(len(boxes))
    nodes = [np.array([boxes[0].start])]
    starts, ends, deltas, sides = [], [], [], []
    for n, box in enumerate(boxes):
        x = nodes_in(box)
        values = box_pulses(box, x)
        delta = np.zeros((len(values), len(x) - 1))
        side = np.tile(in_box[n], (len(values), 1))
        if has_walls and box.starts_on_edge:
            values = np.vstack([np.zeros(len(x)), values])
            delta = np.vstack([np.eye(1, len(x) - 1), delta])
            side = np.vstack([in_box[n] - in_box[n - 1], side])
        nodes.append(box.start + x[1:])
        starts.append(values[:, :-1])
        ends.append(values[:, 1:])
        deltas.append(delta)
        sides.append(side)
    return Pulses(
        nodes=np.concatenate(nodes),
        start=linalg.block_diag(*starts),
        end=linalg.block_diag(*ends),
        delta=np.pad(linalg.block_diag(*deltas), ((0, 0), (0, 1))),
        sides=np.vstack(sides),
    )


def rooftop_slopes(count: int, parity: int) -> NDArray:
    """(rooftop, pulse) of the rooftops that the parity allows. Rooftop n ends on pulse n."""
    slope = np.eye(count + 1, count, k=-1) - np.eye(count + 1, count)
    if parity == ODD:  # the current is even, and flows through the mirror planes at both ends
        return slope
    if parity == EVEN:  # the current is odd, and vanishes there
        return slope[1:-1]
    slope[0, -1] += 1  # the first comes from the last pulse of the period before
    return slope[:-1]


def root_weights(nodes: NDArray) -> NDArray:
    """(piece, point): the roots of the weights of Gauss's rule."""
    return np.sqrt(np.outer(np.diff(nodes), POINT_WEIGHTS))


def real_times(matrix: NDArray, waves: NDArray) -> NDArray:
    """A real matrix times a complex one, at half the cost of two complex ones."""
    return (matrix @ waves.view(float)).view(complex)


def pulse_shapes(pulses: Pulses, k: NDArray) -> Shapes:
    rise = pulses.end - pulses.start
    values = pulses.start[..., None] + rise[..., None] * POINTS
    samples = rearrange(values * root_weights(pulses.nodes), "f piece point -> f (piece point)")

    slope = rise / np.diff(pulses.nodes)
    after = np.pad([pulses.start, slope], ((0, 0), (0, 0), (0, 1)))
    before = np.pad([pulses.end, slope], ((0, 0), (0, 0), (1, 0)))
    jumps = np.concatenate([pulses.delta[None], after - before])

    # Integrating by parts leaves only the jumps. The harmonics are evenly spaced, so each wave is a
    # power of the first. At k = 0 stands the unit area.
    ik = 1j * k[1:]
    first = np.exp(-ik[0] * pulses.nodes)
    at_nodes = np.repeat(first[:, None], len(ik), axis=1).cumprod(axis=1)
    delta, step, kink = real_times(jumps, at_nodes)
    spectra = np.column_stack([np.ones(len(values)), delta + (step + kink / ik) / ik])
    return Shapes(samples, spectra, jumps, pulses.is_wall)


def rooftop_shapes(pulses: Pulses, derivatives: Shapes, slope: NDArray, k: NDArray) -> Shapes:
    """Each rooftop is the running integral of some pulses, whose shapes are `derivatives`."""
    widths = np.diff(pulses.nodes)[:, None]
    start = pulses.start[..., None]
    rise = pulses.end[..., None] - start
    on_piece = (start + rise / 2) * widths
    up_to_piece = (on_piece + pulses.delta[:, :-1, None]).cumsum(axis=1) - on_piece
    within_piece = (start * POINTS + rise * POINTS**2 / 2) * widths
    values = np.tensordot(slope, up_to_piece + within_piece, axes=1)
    if len(slope) >= len(start):  # the first rooftop enters through the end of the axis
        values[0] += 1
    roots = root_weights(pulses.nodes)
    samples = rearrange(values * roots, "f piece point -> f (piece point)")

    waves = real_times(slope, derivatives.spectra)[:, 1:] / (1j * k[1:])
    spectra = np.column_stack([samples @ roots.ravel(), waves])
    step, kink = slope @ derivatives.jumps[:2]
    jumps = np.array([np.zeros_like(step), step, kink])
    return Shapes(samples, spectra, jumps, is_wall=np.zeros(len(slope), bool))


def whole_jumps(jumps: NDArray, parity: int) -> NDArray:
    """The jumps (3, function, node), scaled so that a sum of their products covers the period."""
    if parity == NO_MIRROR:
        wrapped = jumps[..., :-1].copy()
        wrapped[..., 0] += jumps[..., -1]
        return wrapped
    # An inner node has an image. On a mirror plane, a jump is doubled or cancelled by its image.
    scale = np.full((3, 1, jumps.shape[-1]), np.sqrt(2))
    scale[..., [0, -1]] = 1 + parity * np.array([1, -1, 1])[:, None, None]
    return jumps * scale


def summed_share(k: NDArray, k_sum: float) -> NDArray:
    """How much of a harmonic is summed, and not left to the tail. A sudden end would ring."""
    return np.sin(np.pi * np.clip(1 - k / k_sum, 0, 0.5)) ** 2


def gaussian_sums(spectra: NDArray, k: NDArray, reach: Reach) -> NDArray:
    """(function, function, gaussian): the sum of conj(f) f' exp(-w^2 k^2) up to k_sum."""
    sums = np.empty((len(reach.widths), len(spectra), len(spectra)))
    # The terms of m and -m are conjugates, and add up to twice the real part.
    share = np.where(k == 0, 1, 2) * summed_share(k, reach.k_sum)
    # With real and imaginary parts side by side, a real product gives just that real part.
    parts = (spectra * np.sqrt(share)).view(float)
    k_squared = np.repeat(k**2, 2)
    for j, width in enumerate(reach.widths):
        near = np.searchsorted(k_squared, (GAUSSIAN_REACH / width) ** 2)
        weighted = parts[:, :near] * np.exp(-k_squared[:near] * width**2 / 2)
        sums[j] = weighted @ weighted.T
    return np.moveaxis(sums, 0, -1)


def gaussian_tails(jumps: NDArray, reach: Reach) -> NDArray:
    """(function, function, gaussian): the rest of those sums, eq. 11.

    So far out, different nodes no longer interfere, and each adds the square of its own term.
    """
    bounds = np.geomspace(reach.k_sum / 2, reach.k_end, TAIL_POINTS + 1)
    k = np.sqrt(bounds[1:] * bounds[:-1])
    share = (1 - summed_share(k, reach.k_sum)) * np.diff(bounds) / np.pi
    powers = k ** np.array([0, -2, -4])[:, None]
    integrals = (powers * share) @ np.exp(-(np.outer(k, reach.widths) ** 2))  # (power, gaussian)
    delta, step, kink = jumps
    mixed = delta @ kink.T
    by_power = np.stack([delta @ delta.T, step @ step.T - mixed - mixed.T, kink @ kink.T], axis=-1)
    return by_power @ integrals


def walls_moved(pulses: Pulses, overlap: NDArray) -> NDArray:
    """(2, pulse, pulse): each delta as nearly as the box before it gives it, and the box after."""
    at_wall = pulses.delta[:, :-1].T  # (piece, pulse): the piece that starts there
    values = np.array([np.roll(pulses.end, 1, axis=1) @ at_wall, pulses.start @ at_wall])
    return np.linalg.solve(overlap, values) + np.diag(~pulses.is_wall)


def axis_of(pulses: Pulses, period: float, parity: int, reach: Reach, m: NDArray) -> Axis:
    """m (harmonic,) are the orders of the low harmonics along this axis."""
    k = 2 * np.pi / period * np.arange(max(reach.k_sum * period / (2 * np.pi), 2))
    slope = rooftop_slopes(len(pulses.delta), parity)
    of_pulses = pulse_shapes(pulses, k)
    of_rooftops = rooftop_shapes(pulses, of_pulses, slope, k)

    def functions(shapes: Shapes, parity: int, beside: NDArray) -> Functions:
        # A mirror image has the conjugate spectrum. NO_MIRROR is 0, and adds none.
        spectra = (shapes.spectra + parity * shapes.spectra.conj()) / period**0.5
        low = spectra.take(abs(m), axis=1)
        jumps = whole_jumps(shapes.jumps, parity)
        return Functions(
            spectra=np.where(m < 0, low.conj(), low),  # the functions are real
            sums=gaussian_sums(spectra, k, reach) + gaussian_tails(jumps, reach),
            overlap=shapes.overlap * (1 + abs(parity)),
            steps=jumps[1] @ jumps[1].T,
            is_wall=shapes.is_wall,
            beside=beside,
        )

    return Axis(
        parity=parity,
        pulses=functions(of_pulses, parity, walls_moved(pulses, of_pulses.overlap)),
        rooftops=functions(of_rooftops, -parity, np.array([np.eye(len(slope))] * 2)),
        slope=slope,
        value=np.linalg.solve(of_pulses.overlap, of_pulses.samples @ of_rooftops.samples.T).T,
    )
