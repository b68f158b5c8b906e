"""Two close sheets as one two-port, eq. 21.

Close sheets couple through thousands of modes, too many to carry. But each has only a few
currents, so those are coupled directly. Beyond the pair, its sources act from the nearer plane.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab
from mom import lines
from mom.admittance import TO_NEAR_SIDE, Sources, fields_of, on_ports, reaction
from mom.green import plane_impedances
from mom.modes import Modes

NEAR = 1  # among the planes, of which the faces are the first and the last
FAR = 2


class Impedances(NamedTuple):
    """Each (mode, 2, 2): G of eq. 6, less what the cascade accounts for."""

    near: NDArray
    far: NDArray
    far_from_near: NDArray
    near_from_far: NDArray
    to_near: NDArray  # (carried mode, 2, 2): the sources on the near plane that act as the far's


def impedances_of(groups: list[list[Slab]], k0: float, modes: Modes) -> Impedances:
    """`groups` are all slabs before the near plane, those between the two, and all beyond."""
    g = plane_impedances(groups, modes.kt, modes.tm, k0)
    carried = slice(modes.carried)
    a, b, c, d, scale = lines.chain(groups[1], modes.kt[carried], modes.tm[carried], k0)
    to_near = np.moveaxis(np.array([[d, c], [b, a]]) / scale, -1, 0)
    # The cascade gives the fields before the pair. Each plane adds its own step to those behind it.
    g[carried] = 0
    g[carried, NEAR, :, NEAR] = g[carried, FAR, :, FAR] = TO_NEAR_SIDE
    g[carried, FAR, :, NEAR] = to_near.mT @ (2 * TO_NEAR_SIDE)
    blocks = [g[:, n, :, m].copy() for n, m in ((NEAR, NEAR), (FAR, FAR), (FAR, NEAR), (NEAR, FAR))]
    return Impedances(blocks[0], blocks[1], blocks[2], blocks[3], to_near)


class Half(NamedTuple):
    """One sheet of a pair, with one pattern."""

    own: NDArray  # (member, member): Galerkin's matrix
    # The next two are large, and so in single precision.
    tests: NDArray  # (member, source)
    at_other: NDArray  # (source, member): the fields of its members on the other's plane
    sources: NDArray  # (port, member): as the cascade has them
    port_tests: NDArray  # (member, port)


def half_of(static: NDArray, sources: Sources, g: Impedances, is_far: bool) -> Half:
    carried = len(g.to_near)
    made, tests = (part[:carried] for part in sources)
    if is_far:
        made = g.to_near @ made
        tests = g.to_near @ tests
    at_ports, port_tests = on_ports(Sources(made, tests), carried, series=carried)
    at_other = fields_of(sources, g.near_from_far if is_far else g.far_from_near)
    return Half(
        own=static + reaction(sources, g.far if is_far else g.near),
        tests=np.concatenate(sources.tests, dtype=np.complex64).T,
        at_other=np.concatenate(at_other, dtype=np.complex64),
        sources=at_ports,
        port_tests=port_tests,
    )


def two_port(near: Half, far: Half) -> NDArray:
    """Eq. 21. All carried modes are series modes."""
    far_from_near = far.tests @ near.at_other
    near_from_far = near.tests @ far.at_other
    galerkin = np.block([[near.own, near_from_far], [far_from_near, far.own]])
    tests = np.vstack([near.port_tests, far.port_tests])
    return np.hstack([near.sources, far.sources]) @ np.linalg.solve(galerkin, tests)
