"""A row of unlike cells that repeats without end, and the power in each of its orders."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cell import Stack, check_frequencies
from common.errors import BadInput
from common.progress import track
from mom.array import waves
from mom.array.coupling import Coupling, coupling_of
from mom.array.kernel import BOTTOM, TOP
from mom.array.lattice import Lattice
from mom.array.smooth import smooth_of
from mom.array.solver import Solver, check_array
from mom.array.system import System
from mom.harmonics import NO_MIRROR, Parity
from mom.solver import check_wave, excitations, incidence_of
from mom.threads import one_blas_thread

MAX_CELLS = 1000
TOLERANCE = 1e-4


class Orders(NamedTuple):
    """The amplitudes are complex (order, freq), and their squares are shares of the power.

    Phases are referred to the centre of the first cell. Co-polar is the TE or TM polarisation of
    an order, turned to match the incident wave's. An order that does not propagate has 0.
    """

    order: NDArray  # (order,): the wave turns by this many times 2 pi along the row
    t: NDArray
    r: NDArray
    t_cross: NDArray
    r_cross: NDArray
    lobes: NDArray  # (freq,): the power in orders across the row, which only a wide period has


def row_lattice(stack: Stack, count: int, axis: int, parity: Parity, q: NDArray) -> Lattice:
    """`count` sites towards +x or +y. Unless it is one cell, it has no mirror along the row."""
    places = np.outer(np.arange(count), np.eye(2)[axis])
    repeat = [1, 1]
    repeat[axis] = count
    mirrors = list(parity)
    if count > 1:
        mirrors[axis] = NO_MIRROR
    return Lattice(
        stack.period, places, (mirrors[0], mirrors[1]), (repeat[0], repeat[1]), (q[0], q[1])
    )


def leaving(coupling: Coupling, lattice: Lattice, w: NDArray, e: NDArray, k: NDArray) -> NDArray:
    """The tangential E (wave, xy, face) of the orders k (xy, wave), under an incident e (xy,)."""
    smooth = smooth_of(coupling, lattice)
    specular = waves.waves_of(coupling.strata, np.array(lattice.q)[:, None])
    incident = waves.unit_vectors(specular.k) @ e
    fields = waves.drive(lattice, smooth.grid, specular, incident)
    solution = Solver(System(coupling, smooth, w), TOLERANCE).solve(fields)
    area = len(w) * np.prod(lattice.period)
    orders = waves.waves_of(coupling.strata, k)
    by_mode = waves.scattered(lattice, smooth.grid, solution.amounts, orders) / area
    is_specular = (k == specular.k).all(axis=0)
    by_mode[is_specular] += specular.through_bare_board(incident)
    return waves.unit_vectors(k).swapaxes(1, 2) @ by_mode


def unit_power_fields(e: NDArray, k: NDArray, k0: float) -> NDArray:
    """(wave, co or cross, xy): each one's product with a tangential E is the root of its power.

    The co-polar field is e (xy,) tilted into each wave's direction, as Ludwig's third definition.
    """
    modes = waves.unit_vectors(k)
    cos_theta = np.sqrt(1 - (k**2).sum(axis=0) / k0**2)
    root_admittance = cos_theta[:, None] ** [-0.5, 0.5]
    along_modes = modes @ np.column_stack([e, [-e[1], e[0]]])  # (wave, pol, co or cross)
    return np.einsum("wpc,wp,wpx->wcx", along_modes, root_admittance, modes)


def scatter(
    stack: Stack,
    w: ArrayLike,
    axis: int,
    freq_ghz: ArrayLike,
    theta_deg: float = 0,
    phi_deg: float = 0,
    pol: str = "te",
    refine: int = 0,
) -> Orders:
    """The cells w (cell, layer) side by side along x (axis 0) or y, under one plane wave."""
    w = np.asarray(w, float)
    check_array(stack, w)
    freq_ghz = check_frequencies(freq_ghz)
    check_wave(theta_deg, phi_deg, pol, refine)
    if len(w) > MAX_CELLS:
        raise BadInput(f"a supercell of {len(w):,} cells is over the limit of {MAX_CELLS:,}")
    incidence = incidence_of(theta_deg, phi_deg, pol)
    lengths = np.array(stack.period)
    lengths[axis] *= len(w)
    highest = (
        2 * coupling_of(stack, freq_ghz.max(), refine).strata.k0 * lengths / (2 * np.pi)
    ).astype(int)
    mn = np.argwhere(np.ones(2 * highest + 1)).T - highest[:, None]

    amplitudes = np.zeros((2, 2, mn.shape[1], len(freq_ghz)), complex)  # co or cross, face
    for f, at_ghz in enumerate(track(freq_ghz.tolist(), "supercell")):
        coupling = coupling_of(stack, at_ghz, refine)
        k0 = coupling.strata.k0
        q = k0 * incidence.sines
        k = q[:, None] + 2 * np.pi * mn / lengths[:, None]
        propagates = np.hypot(*k) < k0
        meters = unit_power_fields(incidence.co.e, k[:, propagates], k0) / incidence.co.y**0.5
        for parity, e in excitations(stack, incidence):
            lattice = row_lattice(stack, len(w), axis, parity, q)
            with one_blas_thread():
                fields = leaving(coupling, lattice, w, np.array(e), k[:, propagates])
            amplitudes[:, :, propagates, f] += np.moveaxis(meters @ fields, 0, -1)

    in_row = mn[1 - axis] == 0
    lobes = (abs(amplitudes[:, :, ~in_row]) ** 2).sum(axis=(0, 1, 2))
    is_listed = in_row & (amplitudes.any(axis=(0, 1, 3)) | (abs(mn[axis]) <= 1))
    co, cross = amplitudes[:, :, is_listed]
    return Orders(mn[axis, is_listed], co[BOTTOM], co[TOP], cross[BOTTOM], cross[TOP], lobes)
