"""A sheet's table: its static matrices in the reduced basis, eq. 10.

Building one is the expensive step, and it then serves every frequency and every theta.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy import linalg

from mom.basis import ReducedClass, charges_of_parity, reduced_basis
from mom.harmonics import NO_MIRROR
from mom.mesh import mesh_of
from mom.rooftops import symmetry_classes
from mom.sheet import SheetSpec
from mom.static import B0, B1, B2, fit_gaussians


class Table(NamedTuple):
    """`current` runs over the bases of all symmetry classes, and `harmonic` over the low ones."""

    # rho^H a rho for a0 and a1. rho is a sum of terms: div J, then kappa J along each tilt axis.
    charge: NDArray  # (kernel, term, term, current, current)
    current: NDArray  # (kernel, current, current): J^H b J for b0, b1 and b2
    spectra: NDArray  # (xy, harmonic, current): F, of the current or of E in the openings
    # The fitted kernels at the low harmonics, as the matrices above include them.
    charge_kernels: NDArray  # (kernel, harmonic)
    current_kernels: NDArray  # (kernel, harmonic)


def build(spec: SheetSpec) -> Table:
    mesh = mesh_of(spec)
    fit = fit_gaussians(spec, mesh.k_max)
    basis = reduced_basis(spec, symmetry_classes(spec, mesh, fit))
    included = fit.at(spec.harmonics().kt)
    return Table(
        charge=charge_matrices(basis),
        current=current_matrices(basis),
        spectra=basis_spectra(spec, basis),
        charge_kernels=included.charge,
        current_kernels=included.current,
    )


def charge_matrices(basis: Sequence[ReducedClass]) -> NDArray:
    # Charges of different parities do not interact, so each parity adds its own share. Here a
    # class stands for its parity. rho is (patch of the grid, term x current), where the terms are
    # div J and, under a tilted wave, J along each axis of the tilt.
    shares = []
    for unknowns, _ in basis:
        rho = charges_of_parity(basis, unknowns.parity)
        shares.append([rho.T @ potential @ rho for potential in unknowns.potentials])
    terms = len(basis[0].unknowns.charge_terms)
    by_term = "kernel (term1 current1) (term2 current2) -> kernel term1 term2 current1 current2"
    return rearrange(np.sum(shares, axis=0), by_term, term1=terms, term2=terms).copy()


def current_matrices(basis: Sequence[ReducedClass]) -> NDArray:
    matrices = []
    for kernel in (B0, B1, B2):
        blocks = [currents.T @ unknowns.apply(kernel, currents) for unknowns, currents in basis]
        matrices.append(linalg.block_diag(*blocks))
    return np.array(matrices)


def basis_spectra(spec: SheetSpec, basis: Sequence[ReducedClass]) -> NDArray:
    spectra = np.concatenate([unknowns.spectra(currents) for unknowns, currents in basis], axis=-1)
    for m, parity in zip(spec.harmonics().mn, spec.parity, strict=True):
        if parity != NO_MIRROR:
            spectra[:, m > 0] *= np.sqrt(2)  # m stands for -m too, so has twice the power
    if spec.unknowns_in_openings:
        along_x, along_y = spectra
        return np.array([along_y, -along_x])  # from z x E to E
    return spectra
