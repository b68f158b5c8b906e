"""The unknowns of a sheet, and their frequency-independent matrices by eq. 10.

A current along x is a rooftop in x times a pulse in y, and a current along y the reverse. A charge
is a pulse times a pulse. Whatever has a delta function in it lies on a side wall, and the rest on
the faces. The walls tie the faces together, so there are three kinds of unknown:

    even currents  bring net charge, which spreads through the thickness as its energy is least
    odd currents   go out on one face and back on the other, and bring no charge
    dipoles        charge that is moved through the thickness by a field from outside

A thin sheet has only the first. For "current", read z x E where the unknowns are in the openings.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from common.errors import BadInput
from mom.axis import Axis, Functions, Pulses, Reach, axis_of, pulses_of
from mom.copper import FACES, NET_PROFILES, OPPOSED_FACES
from mom.harmonics import EVEN, NO_MIRROR, ODD, Parity
from mom.mesh import Mesh
from mom.sheet import SheetSpec
from mom.space import Space, assemble, separable, space_of
from mom.static import (
    A0,
    A1,
    B0,
    B1,
    DIELECTRIC_LOSS,
    EVEN_SURFACE,
    INDUCTANCE,
    ODD_SURFACE,
    RESISTANCE,
    C,
    Kernels,
)

MAX_UNKNOWNS = 20_000  # one dense matrix of them takes 3.2 GB

K_SUM_TIMES_H = 4  # eq. 11: harmonics are summed until they resolve h
# The tail is followed until what is left of an edge's or a wall's own energy is about 1 / these.
K_END_TIMES_H = 300
K_END_TIMES_THICKNESS = 1000


class Currents(NamedTuple):
    """The even or the odd currents: first those along x, then those along y."""

    spaces: list[Space]
    # The terms of eq. 9 that the sheet has. None couples x to y, so each is a matrix per space.
    matrices: dict[int, list[NDArray]]

    def split(self, currents: NDArray) -> list[NDArray]:
        """The rows along x and the rows along y of currents (unknown, column)."""
        return np.split(currents, [self.spaces[0].size])

    def apply(self, term: int, currents: NDArray) -> NDArray:
        """The matrix of one term times currents (unknown, column)."""
        jx, jy = self.split(currents)
        along_x, along_y = self.matrices[term]
        return np.vstack([along_x @ jx, along_y @ jy])


class ChargeTerm(NamedTuple):
    """A term of rho = div J + i q . J."""

    parity: Parity
    operator: sparse.csr_matrix  # (net charge, unknown): from even currents to this term


class Charges(NamedTuple):
    """First the net charges, then the dipoles: those whose profile adds up to nothing."""

    space: Space
    potentials: list[NDArray]  # the matrices of the kernels a0 and a1
    dipole_factor: NDArray  # (dipole, dipole): the Cholesky factor of their block of a0
    coupling: NDArray  # (dipole, net charge): a0 between them, divided by that factor

    @property
    def net_count(self) -> int:
        return self.coupling.shape[1]

    def net_potential(self) -> NDArray:
        """a0 among the net charges, each with the dipoles that it induces: eq. 12."""
        net = self.net_count
        return self.potentials[A0][:net, :net] - self.coupling.T @ self.coupling

    def spread(self, net_charges: NDArray) -> NDArray:
        """(charge, column): net charges (net charge, column) above the dipoles that they induce."""
        pull = self.coupling @ net_charges
        dipoles = linalg.solve_triangular(self.dipole_factor, -pull, trans="T", lower=True)
        return np.vstack([net_charges, dipoles])


class Vertical(NamedTuple):
    """Where odd currents cross from one face to the other."""

    space: Space
    operator: sparse.csr_matrix  # (function, unknown): the divergence of the odd currents
    inductance: NDArray  # the matrix of the kernel c


class SymmetryClass(NamedTuple):
    """The unknowns of one parity."""

    parity: Parity
    even: Currents
    odd: Currents
    vertical: Vertical
    charges: Charges
    charge_terms: list[ChargeTerm]  # div J, then kappa J along each of the spec's tilt_axes


def reach_of(spec: SheetSpec, mesh: Mesh) -> tuple[float, float]:
    """k_sum and k_end of eq. 11."""
    k_sum = K_SUM_TIMES_H / mesh.h
    k_sum = max(k_sum, 3 * spec.harmonics().kt.max())  # it fades out from half of k_sum
    k_end = K_END_TIMES_H / mesh.h
    if spec.medium.copper.wall_terms:
        k_end = max(k_end, K_END_TIMES_THICKNESS / spec.medium.copper.thickness)
    return k_sum, k_end


def pulse_mask(spec: SheetSpec, mask: NDArray, x: Pulses, y: Pulses) -> NDArray:
    """bool (x pulse, y pulse): the products that lie on the pattern or on its walls."""
    touches = abs(x.sides) @ mask @ abs(y.sides).T > 0
    if spec.rects_are_openings and not spec.medium.resistance:
        return touches
    # Copper that meets only at a corner is apart, and the upright edge there would join it.
    is_contact = np.outer(x.is_wall, y.is_wall) & (abs(x.sides @ mask @ y.sides.T) == 2)
    return touches & ~is_contact


def with_profiles(spec: SheetSpec, x: Functions, y: Functions, active: NDArray) -> NDArray:
    """bool (profile, x function, y function): walls get the walls' profiles, and faces theirs."""
    is_wall = x.is_wall[:, None] | y.is_wall
    return active & (is_wall == spec.medium.copper.on_wall[:, None, None])


def surface_matrix(spec: SheetSpec, space: Space) -> NDArray:
    """The integral of the product of two currents over the copper's surface."""
    density = spec.medium.copper.squared_density()
    return separable(space, space.x.overlap, space.y.overlap, density)


def resistance_matrix(spec: SheetSpec, space: Space, is_odd: bool) -> NDArray:
    """The integral of R times the product of two currents over the plane."""
    profiles = len(spec.medium.copper.on_wall)
    faces = 2 * spec.medium.resistance * surface_matrix(spec, space)  # each face has twice R
    if is_odd or profiles == 1:
        return faces
    # A resistance per square does not tell faces from walls, so a wall's current counts as if it
    # flowed at the very edge of the face beside it.
    net_to_faces = np.zeros((profiles, profiles))
    net_to_faces[FACES, :NET_PROFILES] = 1
    before, after = (
        separable(space, space.x.beside[side], space.y.beside[side], net_to_faces)
        for side in (0, 1)
    )
    onto_faces = np.where(before.any(axis=0), before, after)
    return onto_faces.T @ faces @ onto_faces


def currents_of(
    spec: SheetSpec, x: Axis, y: Axis, mask: NDArray, kernels: Kernels, is_odd: bool
) -> Currents:
    # A rooftop is an unknown if the pulses at both its ends are.
    along_x = (x.rooftops, y.pulses, (abs(x.slope) @ ~mask) == 0)
    along_y = (x.pulses, y.rooftops, (~mask @ abs(y.slope).T) == 0)
    has_parity = (spec.medium.copper.is_odd == is_odd)[:, None, None]
    spaces = [
        space_of(fx, fy, with_profiles(spec, fx, fy, active) & has_parity)
        for fx, fy, active in (along_x, along_y)
    ]
    matrices = {INDUCTANCE: [assemble(space, kernels.weights[B0]) for space in spaces]}
    if spec.unknowns_in_openings:
        matrices[DIELECTRIC_LOSS] = [assemble(space, kernels.weights[B1]) for space in spaces]
    elif spec.z_surface:
        surface = ODD_SURFACE if is_odd else EVEN_SURFACE
        matrices[surface] = [surface_matrix(spec, space) for space in spaces]
    if spec.medium.resistance:
        matrices[RESISTANCE] = [resistance_matrix(spec, space, is_odd) for space in spaces]
    return Currents(spaces, matrices)


def charges_of(space: Space, kernels: Kernels) -> Charges:
    potentials = [assemble(space, kernels.weights[kernel]) for kernel in (A0, A1)]
    net = np.sum(space.profile < NET_PROFILES)
    factor = linalg.cholesky(potentials[A0][net:, net:], lower=True, check_finite=False)
    coupling = linalg.solve_triangular(factor, potentials[A0][net:, :net], lower=True)
    return Charges(space, potentials, factor, coupling)


def onto_pulses(
    index: NDArray, currents: Currents, x_values: NDArray, y_values: NDArray
) -> sparse.csr_matrix:
    """(function, unknown), from what the rooftops of each axis are worth (rooftop, pulse).

    index (profile, x pulse, y pulse) is the function that a current counts towards, or -1.
    """
    along_x, along_y = currents.spaces
    jx, x_pulse = np.nonzero(x_values[along_x.ix])
    jy, y_pulse = np.nonzero(y_values[along_y.iy])
    rows = np.append(
        index[along_x.profile[jx], x_pulse, along_x.iy[jx]],
        index[along_y.profile[jy], along_y.ix[jy], y_pulse],
    )
    columns = np.append(jx, along_x.size + jy)
    values = np.append(x_values[along_x.ix[jx], x_pulse], y_values[along_y.iy[jy], y_pulse])
    counts = rows >= 0
    shape = (index.max(initial=-1) + 1, along_x.size + along_y.size)
    return sparse.csr_matrix((values[counts], (rows[counts], columns[counts])), shape)


def vertical_of(
    spec: SheetSpec, x: Axis, y: Axis, mask: NDArray, kernels: Kernels, odd: Currents
) -> Vertical:
    is_odd = spec.medium.copper.is_odd
    active = with_profiles(spec, x.pulses, y.pulses, mask) & is_odd[:, None, None]
    if is_odd.any():
        active[OPPOSED_FACES] = mask  # the faces' currents cross on the walls too
    space = space_of(x.pulses, y.pulses, active)
    operator = onto_pulses(space.numbering(len(is_odd)), odd, x.slope, y.slope)
    return Vertical(space, operator, assemble(space, kernels.weights[C]))


def symmetry_class(
    spec: SheetSpec, x: Axis, y: Axis, mask: NDArray, kernels: Kernels
) -> SymmetryClass:
    even = currents_of(spec, x, y, mask, kernels, is_odd=False)
    odd = currents_of(spec, x, y, mask, kernels, is_odd=True)
    active = with_profiles(spec, x.pulses, y.pulses, mask)
    charges = charges_of(space_of(x.pulses, y.pulses, active), kernels)
    # Whether a net current flows on the faces or on a wall, it feeds the net charge at its place.
    net_index = np.full(active.shape, -1)
    net_index[:NET_PROFILES] = charges.space.numbering(len(active))[:NET_PROFILES].max(axis=0)

    def net_charge(x_values: NDArray, y_values: NDArray) -> sparse.csr_matrix:
        return onto_pulses(net_index, even, x_values, y_values)

    parity = (x.parity, y.parity)
    charge_terms = [ChargeTerm(parity, net_charge(x.slope, y.slope))]
    # A tilted wave adds i q . J to the charge, and that has the other parity along q.
    if 0 in spec.tilt_axes:
        jx = net_charge(x.value, np.zeros_like(y.value))
        charge_terms.append(ChargeTerm((-x.parity, y.parity), spec.kappa * jx))
    if 1 in spec.tilt_axes:
        jy = net_charge(np.zeros_like(x.value), y.value)
        charge_terms.append(ChargeTerm((x.parity, -y.parity), spec.kappa * jy))
    vertical = vertical_of(spec, x, y, mask, kernels, odd)
    return SymmetryClass(parity, even, odd, vertical, charges, charge_terms)


def excited_parities(spec: SheetSpec, axis: int, is_mirrored: bool) -> list[int]:
    """The parities that the unknowns' charge can have along one axis."""
    parity = spec.parity[axis]
    if parity != NO_MIRROR:
        # The cross product in z x E changes sign in a mirror.
        return [-parity] if spec.unknowns_in_openings else [parity]
    if is_mirrored:
        # The wave or another sheet breaks the symmetry, but two halves are cheaper than one whole.
        return [EVEN, ODD]
    return [NO_MIRROR]


def symmetry_classes(
    spec: SheetSpec, mesh: Mesh, kernels: Kernels, reach: Reach
) -> list[SymmetryClass]:
    """All the unknowns of a sheet, in one, two or four classes."""
    has_walls = spec.medium.copper.wall_terms > 0
    pulses = [pulses_of(boxes, has_walls) for boxes in mesh.boxes]
    mask = pulse_mask(spec, mesh.mask, pulses[0], pulses[1])
    # A rooftop along x and one along y for each pulse, and with walls as many odd ones
    unknowns = (4 if has_walls else 2) * mask.sum()
    if unknowns > MAX_UNKNOWNS:
        limit = f"over the limit of {MAX_UNKNOWNS:,}"
        raise BadInput(f"a sheet needs about {unknowns:,} unknowns, {limit}")

    mn = spec.harmonics().mn

    def choices(axis: int) -> list[Axis]:
        return [
            axis_of(pulses[axis], spec.period[axis], parity, reach, mn[axis])
            for parity in excited_parities(spec, axis, mesh.mirrors[axis])
        ]

    return [symmetry_class(spec, x, y, mask, kernels) for x, y in product(choices(0), choices(1))]
