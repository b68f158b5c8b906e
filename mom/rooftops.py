"""The unknowns of a sheet, and their frequency-independent matrices by eq. 8.

Along one axis, a pulse covers one patch, and a rooftop is a triangle on the two patches beside a
node. A current along x is a rooftop in x times a pulse in y, and a current along y the reverse.
Their charge is constant on each patch: a pulse times a pulse.

For "current", read z x E where the unknowns are in the openings.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from mom.harmonics import EVEN, NO_MIRROR, ODD, Parity
from mom.mesh import Mesh
from mom.sheet import SheetSpec
from mom.static import GaussianFit

GAUSSIAN_REACH = 5  # harmonics with k w beyond this are left out of a sum: exp(-25) is 1e-11


class Functions(NamedTuple):
    """The pulses or the rooftops of one axis."""

    spectra: NDArray  # (function, m), for the harmonics m >= 0
    sums: NDArray  # (gaussian, function, function): X_j or Y_j of eq. 8

    def spectra_at(self, m: NDArray) -> NDArray:
        """(function, harmonic), for m of either sign: the functions are real."""
        spectra = self.spectra[:, np.abs(m)]
        return np.where(m < 0, spectra.conj(), spectra)


class Axis(NamedTuple):
    """The functions along x or y. Under a mirror, each includes its image."""

    parity: int  # of the charge
    pulses: Functions
    rooftops: Functions
    slope: NDArray  # (rooftop, patch): the derivative of each rooftop on each patch
    mean: NDArray  # (rooftop, patch): its mean value there


class Component(NamedTuple):
    """The unknowns that flow along x, or those that flow along y."""

    matrices: list[NDArray]  # of the kernels b0, b1 and b2, each (unknown, unknown)
    spectra: NDArray  # (unknown, harmonic): F on the low harmonics


class ChargeTerm(NamedTuple):
    """A term of rho = div J + i q . J, eq. 10."""

    parity: Parity
    operator: sparse.csr_matrix  # (patch, unknown): from currents to this term of their charge


class SymmetryClass(NamedTuple):
    """The unknowns of one parity: first those along x, then those along y."""

    parity: Parity
    along_x: Component
    along_y: Component
    charge_terms: list[ChargeTerm]  # div J, then kappa J along each of the spec's tilt_axes
    potentials: list[NDArray]  # the matrices of the kernels a0 and a1, each (patch, patch)

    def split(self, currents: NDArray) -> list[NDArray]:
        """The rows along x and the rows along y of currents (unknown, current)."""
        count = len(self.along_x.spectra)
        return [currents[:count], currents[count:]]

    def apply(self, kernel: int, currents: NDArray) -> NDArray:
        """The matrix of B0, B1 or B2 times currents (unknown, current). It keeps x and y apart."""
        jx, jy = self.split(currents)
        return np.vstack([self.along_x.matrices[kernel] @ jx, self.along_y.matrices[kernel] @ jy])

    def spectra(self, currents: NDArray) -> NDArray:
        """F (xy, harmonic, current) of currents (unknown, current)."""
        jx, jy = self.split(currents)
        return np.array([self.along_x.spectra.T @ jx, self.along_y.spectra.T @ jy])


# One axis.


def rooftop_shapes(nodes: NDArray, parity: int) -> tuple[NDArray, NDArray]:
    """The slope and the mean, each (rooftop, patch), of the rooftops that the parity allows."""
    patches = len(nodes) - 1
    falls = np.eye(patches + 1, patches)  # (node, patch): on the patch after the node
    rises = np.eye(patches + 1, patches, k=-1)  # on the patch before it
    if parity == ODD:  # the current is even, and flows through the mirror planes at both ends
        kept = slice(None)
    elif parity == EVEN:  # the current is odd, and vanishes there
        kept = slice(1, -1)
    else:  # the last node is the next period's first, whose rooftop wraps round
        rises[0, -1] = 1
        kept = slice(-1)
    slope = (rises - falls) / np.diff(nodes)
    mean = (rises + falls) / 2
    return slope[kept], mean[kept]


def gaussian_sums(spectra: NDArray, k: NDArray, widths: NDArray) -> NDArray:
    """(gaussian, function, function): the sum over all m of conj(f) f' exp(-w^2 k^2), eq. 8."""
    sums = np.empty((len(widths), len(spectra), len(spectra)))
    for j, width in enumerate(widths):
        k_near = k[k * width < GAUSSIAN_REACH]
        # The terms of m and -m are conjugates, and add up to twice the real part.
        copies = np.where(k_near == 0, 1, 2)
        root_weight = np.sqrt(copies) * np.exp(-((k_near * width) ** 2) / 2)
        # With real and imaginary parts side by side, a real product gives just that real part.
        weighted = (spectra[:, : len(k_near)] * root_weight).view(float)
        sums[j] = weighted @ weighted.T
    return sums


def axis_functions(
    nodes: NDArray, period: float, parity: int, k_max: float, widths: NDArray
) -> Axis:
    """The pulses and rooftops on the nodes of one axis, for Gaussians of these widths."""
    slope, mean = rooftop_shapes(nodes, parity)
    m = np.arange(max(k_max * period / (2 * np.pi), 2))
    k = 2 * np.pi / period * m

    # The integrals of f(x) exp(-ikx), first at k = 0 and then for the rest. A rooftop's derivative
    # is made of pulses, so its integral follows from theirs by parts.
    pulse_areas = np.diff(nodes)[:, None]
    ik = 1j * k[1:]
    at_nodes = np.exp(-np.outer(nodes, ik))
    pulse_waves = np.diff(at_nodes, axis=0) / -ik
    pulses = np.hstack([pulse_areas, pulse_waves])
    rooftops = np.hstack([mean @ pulse_areas, slope @ pulse_waves / ik])

    # A mirror image has the conjugate spectrum. NO_MIRROR is 0, and adds none.
    pulses = (pulses + parity * pulses.conj()) / period**0.5
    rooftops = (rooftops - parity * rooftops.conj()) / period**0.5
    return Axis(
        parity=parity,
        pulses=Functions(pulses, gaussian_sums(pulses, k, widths)),
        rooftops=Functions(rooftops, gaussian_sums(rooftops, k, widths)),
        slope=slope,
        mean=mean,
    )


# Both axes. `active` is bool (x function, y function): the products that are in use, which are
# numbered row by row.


def assemble(weights: NDArray, x: Functions, y: Functions, active: NDArray) -> NDArray:
    """The matrix of one kernel, sum_j c_j kron(X_j, Y_j) of eq. 8, among the active products."""
    ix, iy = np.nonzero(active)
    matrix = np.zeros((len(ix), len(ix)))
    if not weights.any():
        return matrix
    x_sums = weights[:, None, None] * x.sums
    # The whole Kronecker product would be too large, so take the rows of one x function at a time.
    for i in np.unique(ix):
        x_row = x_sums[:, i].T  # (x function, gaussian)
        y_rows = y.sums[:, active[i]].swapaxes(0, 1)  # (row, gaussian, y function)
        rows = x_row @ y_rows  # (row, x function, y function)
        matrix[ix == i] = rows[:, ix, iy]
    return matrix


def component(
    x: Functions, y: Functions, active: NDArray, fit: GaussianFit, mn: NDArray
) -> Component:
    ix, iy = np.nonzero(active)
    m, n = mn
    return Component(
        matrices=[assemble(weights, x, y, active) for weights in fit.weights.current],
        spectra=x.spectra_at(m)[ix] * y.spectra_at(n)[iy],
    )


def symmetry_class(
    spec: SheetSpec, x: Axis, y: Axis, mask: NDArray, fit: GaussianFit
) -> SymmetryClass:
    # A rooftop is an unknown if no part of it lies outside the mask.
    active_x = (x.mean @ ~mask) == 0  # (x rooftop, y patch)
    active_y = (~mask @ y.mean.T) == 0  # (x patch, y rooftop)

    def on_patches(x_values: NDArray, y_values: NDArray) -> sparse.csr_matrix:
        """(patch, unknown), from what the rooftops of each axis are worth (rooftop, patch)."""
        of_jx = sparse.kron(x_values.T, sparse.eye(mask.shape[1]))
        of_jy = sparse.kron(sparse.eye(mask.shape[0]), y_values.T)
        of_all = sparse.hstack([of_jx, of_jy], "csr")
        return of_all[mask.ravel()][:, np.append(active_x, active_y)]

    parity = (x.parity, y.parity)
    charge_terms = [ChargeTerm(parity, on_patches(x.slope, y.slope))]
    # A tilted wave adds i q . J to the charge, and that has the other parity along q.
    if 0 in spec.tilt_axes:
        jx = on_patches(x.mean, np.zeros_like(y.mean))
        charge_terms.append(ChargeTerm((-x.parity, y.parity), spec.kappa * jx))
    if 1 in spec.tilt_axes:
        jy = on_patches(np.zeros_like(x.mean), y.mean)
        charge_terms.append(ChargeTerm((x.parity, -y.parity), spec.kappa * jy))

    mn = spec.harmonics().mn
    return SymmetryClass(
        parity=parity,
        along_x=component(x.rooftops, y.pulses, active_x, fit, mn),
        along_y=component(x.pulses, y.rooftops, active_y, fit, mn),
        charge_terms=charge_terms,
        potentials=[assemble(weights, x.pulses, y.pulses, mask) for weights in fit.weights.charge],
    )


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


def symmetry_classes(spec: SheetSpec, mesh: Mesh, fit: GaussianFit) -> list[SymmetryClass]:
    """All the unknowns of a sheet, in one, two or four classes."""

    def choices(axis: int) -> list[Axis]:
        return [
            axis_functions(mesh.nodes[axis], spec.period[axis], parity, mesh.k_max, fit.widths)
            for parity in excited_parities(spec, axis, mesh.mirrors[axis])
        ]

    return [symmetry_class(spec, x, y, mesh.mask, fit) for x, y in product(choices(0), choices(1))]
