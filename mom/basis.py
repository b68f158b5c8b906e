"""The few currents of a sheet that are ever excited, eq. 13.

They are its static responses to the low harmonics, and the next terms of those responses' series
in frequency: a Krylov space. With A = C C^T the work is done on u = C^T J, whose squared length is
the energy J^T A J, so a small singular value means a current of little energy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from mom.harmonics import FINE_ORDER, NO_MIRROR, ROUNDING, Parity
from mom.rooftops import Currents, SymmetryClass
from mom.sheet import SheetSpec
from mom.static import EVEN_SURFACE, INDUCTANCE, ODD_SURFACE, RESISTANCE, Kernels

FREQUENCY_TERMS = 2  # of eq. 13, after the static one
TOLERANCE = 5e-4  # singular values below this share of the largest are dropped
# Odd currents and dipoles hold only about thickness / period of the energy, so they need less.
ODD_TOLERANCE = 3e-2
REFINED_TOLERANCE = 3  # each step of `refine` divides both by this
# Sources are weighted by how strongly they occur, since TOLERANCE judges them all alike.
SOURCE_NEPERS = 3  # harmonics arrive decayed: the highest one by this much
FALLS_FROM = 2  # the order
FALL_POWER = 2.5
MOST_SOURCES = 200  # of more, so many random mixtures serve as well
COUPLING_WEIGHT = 0.1  # under a tilted wave, one class drives the others only weakly


class ReducedClass(NamedTuple):
    """The basis, by the three kinds of unknown. Each of its members is of one kind."""

    unknowns: SymmetryClass
    even: NDArray  # (unknown, member)
    odd: NDArray  # (unknown, member)
    dipoles: NDArray  # (dipole, member)

    @property
    def size(self) -> int:
        return self.even.shape[1] + self.odd.shape[1] + self.dipoles.shape[1]


def series_scales(spec: SheetSpec, currents: Currents) -> dict[int, float]:
    """The factors in eq. 13 of the terms that the currents have."""
    scales = {
        INDUCTANCE: spec.kappa**2,
        EVEN_SURFACE: spec.kappa * spec.z_surface,
        ODD_SURFACE: spec.kappa * spec.z_surface,
        RESISTANCE: spec.kappa,
    }
    return {term: scale for term, scale in scales.items() if term in currents.matrices}


def cholesky_factor(
    spec: SheetSpec, currents: Currents, divergence: sparse.csr_matrix, potential: NDArray
) -> NDArray:
    """The lower triangle C of A = C C^T in eq. 13, with S = div^T potential div."""
    a = divergence.T @ (divergence.T @ potential).T
    x_count = currents.spaces[0].size
    for term, scale in series_scales(spec, currents).items():
        along_x, along_y = currents.matrices[term]
        a[:x_count, :x_count] += scale * along_x
        a[x_count:, x_count:] += scale * along_y
    # A is symmetric, and LAPACK can overwrite its transpose without making a copy.
    return linalg.cholesky(a.T, lower=True, overwrite_a=True, check_finite=False)


def harmonic_sources(spec: SheetSpec, parity: Parity, spectra: NDArray) -> NDArray:
    """Real sources (function, source) from spectra (function, harmonic): F_low of eq. 13."""
    harmonics = spec.harmonics()
    m, n = harmonics.mn
    height = harmonics.kt / (spec.order * spec.k1)  # 1 for the highest source
    # (-m, -n) is the conjugate of (m, n), and adds nothing. Under a mirror, nor does (-m, n).
    drives = (height <= ROUNDING) & (n >= 0)
    if parity != (NO_MIRROR, NO_MIRROR):
        drives &= m >= 0
    weights = np.exp(-SOURCE_NEPERS * height[drives])
    if spec.order > FINE_ORDER:  # a close sheet's own spectrum falls too
        weights *= np.hypot(1, harmonics.kt[drives] / (FALLS_FROM * spec.k1)) ** -FALL_POWER
    weighted = spectra[:, drives] * weights
    sources = np.hstack([weighted.real, weighted.imag])
    sources = sources[:, sources.any(axis=0)]
    most = MOST_SOURCES * (1 + spec.refine)
    if spec.order <= FINE_ORDER or sources.shape[1] <= most:
        return sources
    return sources @ np.random.default_rng(0).normal(0, most**-0.5, (sources.shape[1], most))


def current_sources(
    spec: SheetSpec, parity: Parity, currents: Currents, moments: NDArray
) -> NDArray:
    spectra = [space.weighted_spectra(moments) for space in currents.spaces]
    return linalg.block_diag(*(harmonic_sources(spec, parity, f) for f in spectra))


def dominant(vectors: NDArray, tolerance: float) -> NDArray:
    """The main left singular vectors, each times its singular value."""
    squared_values, mixtures = np.linalg.eigh(vectors.T @ vectors)
    matters = squared_values > squared_values.max(initial=0) * tolerance**2
    return vectors @ mixtures[:, matters]


def response(factor: NDArray, fields: NDArray) -> NDArray:
    """u of the currents A^-1 fields. `factor` is C."""
    return linalg.solve_triangular(factor, fields, lower=True, check_finite=False)


def amounts_of(factor: NDArray, u: NDArray) -> NDArray:
    return linalg.solve_triangular(factor, u, trans="T", lower=True, check_finite=False)


def krylov_basis(
    spec: SheetSpec, even: Currents, factor: NDArray, sources: NDArray, tolerance: float = TOLERANCE
) -> NDArray:
    """Eq. 13: the basis (unknown, member) of the even currents."""
    tolerance /= REFINED_TOLERANCE**spec.refine
    terms = [dominant(response(factor, sources), tolerance)]
    for _ in range(FREQUENCY_TERMS):
        currents = amounts_of(factor, terms[-1])
        fields = [
            scale * even.apply(term, currents)
            for term, scale in series_scales(spec, even).items()
            if term != EVEN_SURFACE  # it is so small that its typical value in A is enough
        ]
        terms.append(response(factor, np.hstack(fields)))
    return amounts_of(factor, dominant(np.hstack(terms), tolerance))


def static_basis(
    spec: SheetSpec, factor: NDArray, sources: NDArray, tolerance: float = ODD_TOLERANCE
) -> NDArray:
    """The first term of eq. 13 alone. Odd currents and dipoles are far below any resonance."""
    tolerance /= REFINED_TOLERANCE**spec.refine
    return amounts_of(factor, dominant(response(factor, sources), tolerance))


def odd_factor(spec: SheetSpec, unknowns: SymmetryClass) -> NDArray:
    vertical = unknowns.vertical
    inductance = spec.kappa**2 * vertical.inductance
    return cholesky_factor(spec, unknowns.odd, vertical.operator, inductance)


def odd_basis(spec: SheetSpec, unknowns: SymmetryClass, kernels: Kernels) -> NDArray:
    sources = current_sources(spec, unknowns.parity, unknowns.odd, kernels.moments[1])
    return static_basis(spec, odd_factor(spec, unknowns), sources)


def dipole_basis(spec: SheetSpec, unknowns: SymmetryClass, kernels: Kernels) -> NDArray:
    charges = unknowns.charges
    spectra = charges.space.weighted_spectra(kernels.moments[1])[charges.net_count :]
    sources = harmonic_sources(spec, unknowns.parity, spectra)
    return static_basis(spec, charges.dipole_factor, sources)


def net_charges(
    classes: Sequence[SymmetryClass], bases: Sequence[NDArray], parity: Parity
) -> list[NDArray]:
    """The net charges (net charge, member) of this parity: each term of each class's basis."""
    return [
        term.operator @ basis
        for unknowns, basis in zip(classes, bases, strict=True)
        for term in unknowns.charge_terms
        if term.parity == parity
    ]


def even_bases(
    spec: SheetSpec, classes: Sequence[SymmetryClass], kernels: Kernels
) -> list[NDArray]:
    potentials = {unknowns.parity: unknowns.charges.net_potential() for unknowns in classes}
    factors = []
    sources = []
    untilted = []
    for unknowns in classes:
        even = unknowns.even
        divergence = unknowns.charge_terms[0].operator
        factors.append(cholesky_factor(spec, even, divergence, potentials[unknowns.parity]))
        sources.append(current_sources(spec, unknowns.parity, even, kernels.moments[0]))
        untilted.append(krylov_basis(spec, even, factors[-1], sources[-1]))
    if not spec.tilt_axes:
        return untilted

    # Under a tilted wave a current has charge of several parities, and feels the potential of
    # each. So start again, with the potentials of the currents just found as further sources.
    found = {
        parity: potential @ np.hstack(net_charges(classes, untilted, parity))
        for parity, potential in potentials.items()
    }
    tilted = []
    for unknowns, factor, harmonic in zip(classes, factors, sources, strict=True):
        coupled = [term.operator.T @ found[term.parity] for term in unknowns.charge_terms]
        all_sources = np.hstack([harmonic, COUPLING_WEIGHT * np.hstack(coupled)])
        tilted.append(krylov_basis(spec, unknowns.even, factor, all_sources))
    return tilted


def reduced_basis(
    spec: SheetSpec, classes: Sequence[SymmetryClass], kernels: Kernels
) -> list[ReducedClass]:
    """The basis of each symmetry class of a sheet."""
    return [
        ReducedClass(
            unknowns,
            even,
            odd_basis(spec, unknowns, kernels),
            dipole_basis(spec, unknowns, kernels),
        )
        for unknowns, even in zip(classes, even_bases(spec, classes, kernels), strict=True)
    ]
