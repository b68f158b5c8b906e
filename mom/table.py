"""A sheet's table: its static matrices in the reduced basis, eq. 14.

Building one is the expensive step, and it then serves every frequency and every theta.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy import linalg

from mom.axis import Reach
from mom.basis import ReducedClass, reduced_basis
from mom.mesh import mesh_of
from mom.rooftops import Currents, SymmetryClass, reach_of, symmetry_classes
from mom.sheet import SheetSpec
from mom.space import Space, separable
from mom.static import (
    A0,
    A1,
    B0,
    B1,
    CURRENT_TERMS,
    DIELECTRIC_LOSS,
    INDUCTANCE,
    C,
    Kernels,
    kernels_of,
)


class Table(NamedTuple):
    """`member` runs over the bases of all symmetry classes, and `harmonic` over the low ones.

    The matrices lack what eq. 6 gives for the low harmonics. rho is a sum of terms: div J, then
    kappa J along each tilt axis.
    """

    charge: NDArray  # (kernel, term, term, member, member): rho^H a rho for a0 and a1
    current: NDArray  # (CURRENT_TERMS, member, member)
    spectra: NDArray  # (xy, harmonic, member): F of eq. 5, or of E in the openings
    loops: NDArray  # (xy, harmonic, member): M of eq. 5
    dipoles: NDArray  # (term, harmonic, member): Q of eq. 5


class Share(NamedTuple):
    """What some currents or charges add to a table."""

    matrices: NDArray  # (kernel or term, column, column)
    moments: NDArray  # (2, ..., harmonic, column): their spectra under the even and the odd moment


def build(spec: SheetSpec) -> Table:
    mesh = mesh_of(spec)
    k_sum, k_end = reach_of(spec, mesh)
    kernels = kernels_of(spec, k_end)
    classes = symmetry_classes(spec, mesh, kernels, Reach(kernels.widths, k_sum, k_end))
    basis = reduced_basis(spec, classes, kernels)

    # Charges of different parities do not interact, so each parity adds its own share.
    of_charges = [charge_share(spec, basis, unknowns, kernels) for unknowns in classes]
    terms = len(classes[0].charge_terms)
    by_term = "kernel (term1 member1) (term2 member2) -> kernel term1 term2 member1 member2"
    charge = np.sum([share.matrices for share in of_charges], axis=0)
    moments = -1j * np.sum([share.moments for share in of_charges], axis=0)  # div is i k
    rho, dipoles = rearrange(moments, "moment h (term member) -> moment term h member", term=terms)

    of_currents = [share for reduced in basis for share in current_shares(reduced, kernels)]
    blocks_by_term = zip(*(share.matrices for share in of_currents), strict=True)
    spectra, loops = np.concatenate([share.moments for share in of_currents], axis=-1)
    spectra = with_charge(spec, spectra, rho[0])
    if spec.unknowns_in_openings:
        along_x, along_y = spectra
        spectra = np.array([along_y, -along_x])  # from z x E to E

    amplitude = np.sqrt(spec.harmonics().copies(spec.parity))[:, None]
    return Table(
        charge=rearrange(charge, by_term, term1=terms, term2=terms).copy(),
        current=np.array([linalg.block_diag(*blocks) for blocks in blocks_by_term]),
        spectra=amplitude * spectra,
        loops=amplitude * loops,
        dipoles=amplitude * dipoles,
    )


def with_charge(spec: SheetSpec, spectra: NDArray, rho: NDArray) -> NDArray:
    """F (xy, harmonic, member) with its part along k taken from the charge (harmonic, member).

    It is the charge that a TM mode feels, and that lies at other heights than its current does.
    """
    k = spec.harmonics().k[..., None]
    k_squared = np.maximum((k**2).sum(axis=0), spec.k1**2)  # where k = 0 nothing changes
    return spectra + k * (rho - (k * spectra).sum(axis=0)) / k_squared


def low_share(space: Space, amounts: NDArray, kernels: Kernels, which: list[int]) -> Share:
    """The corrections of some kernels, and the moments, of amounts (function, column)."""
    spectra = space.spectra_by_profile(amounts, profiles=kernels.moments.shape[-1])
    matrices = np.zeros((len(which), amounts.shape[1], amounts.shape[1]))
    for part in (spectra.real.copy(), spectra.imag.copy()):
        for n, kernel in enumerate(which):
            corrected = kernels.corrections[kernel] @ part
            matrices[n] += np.tensordot(part, corrected, axes=([0, 1], [0, 1]))
    moments = kernels.moments.swapaxes(0, 1) @ spectra  # (harmonic, 2, column)
    return Share(matrices, moments.swapaxes(0, 1))


def charges_of_parity(basis: Sequence[ReducedClass], target: SymmetryClass) -> NDArray:
    """The charges (charge, term x member) of all classes' members, and 0 if of another parity."""
    charges = target.charges
    columns = []
    for n in range(len(target.charge_terms)):
        for reduced in basis:
            rho = np.zeros((charges.space.size, reduced.size))
            term = reduced.unknowns.charge_terms[n]
            if term.parity == target.parity:
                rho[:, : reduced.even.shape[1]] = charges.spread(term.operator @ reduced.even)
            if n == 0 and reduced.unknowns is target:
                first_dipole = reduced.size - reduced.dipoles.shape[1]
                rho[charges.net_count :, first_dipole:] = reduced.dipoles
            columns.append(rho)
    return np.hstack(columns)


def wall_loss(spec: SheetSpec, space: Space) -> NDArray:
    """In an opening rho is H_z, and where that ends, a current of its size flows on the wall."""
    height = np.array([[spec.medium.copper.thickness]])
    across_x = separable(space, space.x.steps, space.y.overlap, height)
    return across_x + separable(space, space.x.overlap, space.y.steps, height)


def charge_share(
    spec: SheetSpec, basis: Sequence[ReducedClass], target: SymmetryClass, kernels: Kernels
) -> Share:
    space = target.charges.space
    all_rho = charges_of_parity(basis, target)
    in_use = np.flatnonzero(all_rho.any(axis=0))
    rho = all_rho[:, in_use]
    low = low_share(space, rho, kernels, [A0, A1])
    used = low.matrices + [rho.T @ potential @ rho for potential in target.charges.potentials]
    if spec.unknowns_in_openings and spec.z_surface:
        used[A1] += rho.T @ wall_loss(spec, space) @ rho

    columns = all_rho.shape[1]
    matrices = np.zeros((len(used), columns, columns))
    matrices[:, in_use[:, None], in_use] = used
    moments = np.zeros((*low.moments.shape[:-1], columns), complex)
    moments[..., in_use] = low.moments
    return Share(matrices, moments)


def current_share(currents: Currents, basis: NDArray, kernels: Kernels) -> Share:
    matrices = np.zeros((CURRENT_TERMS, basis.shape[1], basis.shape[1]))
    for term in currents.matrices:
        matrices[term] = basis.T @ currents.apply(term, basis)
    moments = []  # along x and y
    for space, amounts in zip(currents.spaces, currents.split(basis), strict=True):
        low = low_share(space, amounts, kernels, [B0, B1])
        matrices[[INDUCTANCE, DIELECTRIC_LOSS]] += low.matrices
        moments.append(low.moments)
    return Share(matrices, np.stack(moments, axis=1))


def current_shares(reduced: ReducedClass, kernels: Kernels) -> list[Share]:
    """Of the even currents, the odd ones and the dipoles, which have none."""
    even = current_share(reduced.unknowns.even, reduced.even, kernels)
    odd = current_share(reduced.unknowns.odd, reduced.odd, kernels)
    space, divergence, inductance = reduced.unknowns.vertical
    crossing = divergence @ reduced.odd
    odd.matrices[INDUCTANCE] += crossing.T @ inductance @ crossing
    odd.matrices[INDUCTANCE] += low_share(space, crossing, kernels, [C]).matrices[0]
    count = reduced.dipoles.shape[1]
    no_moments = np.zeros((*even.moments.shape[:-1], count))
    return [even, odd, Share(np.zeros((CURRENT_TERMS, count, count)), no_moments)]
