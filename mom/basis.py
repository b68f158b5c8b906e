"""The few currents of a sheet that are ever excited, eq. 9.

They are its static responses to the low harmonics, and the next terms of those responses' series
in frequency: a Krylov space. With A = C C^T the work is done on u = C^T J, whose squared length is
the energy J^T A J, so a small singular value means a current of little energy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from mom.harmonics import NO_MIRROR, ROUNDING, Parity
from mom.rooftops import SymmetryClass
from mom.sheet import SheetSpec
from mom.static import A0, B0, B2

FREQUENCY_TERMS = 2  # of eq. 9, after the static one
TOLERANCE = 1e-3  # singular values below this share of the largest are dropped
TOLERANCE_DIVISOR = 3  # each step of `refine` divides it by this
# Sources are weighted by how strongly they occur, since TOLERANCE judges them all alike.
SOURCE_NEPERS = 3  # harmonics arrive decayed: the highest one by this much
COUPLING_WEIGHT = 0.1  # under a tilted wave, one class drives the others only weakly


class ReducedClass(NamedTuple):
    unknowns: SymmetryClass
    currents: NDArray  # (unknown, current): the basis


def series_scales(spec: SheetSpec) -> dict[int, float]:
    """The factors of L and R in eq. 9, by their kernels."""
    if spec.medium.resistance:
        return {B0: spec.kappa**2, B2: spec.kappa}
    return {B0: spec.kappa**2}


def cholesky_factor(spec: SheetSpec, unknowns: SymmetryClass) -> NDArray:
    """The lower triangle C (unknown, unknown) of A = S + kappa^2 L + kappa R = C C^T."""
    divergence = unknowns.charge_terms[0].operator
    # S = D^T P D, with the sparse D always on the left of a product.
    a = divergence.T @ (divergence.T @ unknowns.potentials[A0]).T
    x_count = len(unknowns.along_x.spectra)
    for kernel, scale in series_scales(spec).items():
        a[:x_count, :x_count] += scale * unknowns.along_x.matrices[kernel]
        a[x_count:, x_count:] += scale * unknowns.along_y.matrices[kernel]
    # A is symmetric, and LAPACK can overwrite its transpose without making a copy.
    return linalg.cholesky(a.T, lower=True, overwrite_a=True, check_finite=False)


def harmonic_sources(spec: SheetSpec, unknowns: SymmetryClass) -> list[NDArray]:
    """F_low of eq. 9 as its real and imaginary parts, each (unknown, source)."""
    harmonics = spec.harmonics()
    m, n = harmonics.mn
    relative_k = harmonics.kt / (spec.order * spec.k1)  # 1 for the highest source
    # (-m, -n) is the conjugate of (m, n), and adds nothing. Under a mirror, nor does (-m, n).
    drives = (relative_k <= ROUNDING) & (n >= 0)
    if unknowns.parity != (NO_MIRROR, NO_MIRROR):
        drives &= m >= 0
    weights = np.exp(-SOURCE_NEPERS * relative_k[drives])
    sources = linalg.block_diag(
        unknowns.along_x.spectra[:, drives] * weights,
        unknowns.along_y.spectra[:, drives] * weights,
    )
    return [sources.real, sources.imag]  # which span the same space, and keep the basis real


def dominant(blocks: Sequence[NDArray], tolerance: float) -> NDArray:
    """The main left singular vectors of blocks side by side, each times its singular value."""
    vectors = np.hstack(blocks)
    squared_values, mixtures = np.linalg.eigh(vectors.T @ vectors)
    matters = squared_values > squared_values.max(initial=0) * tolerance**2
    return vectors @ mixtures[:, matters]


def krylov_basis(
    spec: SheetSpec, unknowns: SymmetryClass, factor: NDArray, sources: Sequence[NDArray]
) -> ReducedClass:
    """Eq. 9 for real sources, each (unknown, source). `factor` is C."""

    def response(fields: NDArray) -> NDArray:
        """u of the currents A^-1 fields."""
        return linalg.solve_triangular(factor, fields, lower=True, check_finite=False)

    def currents_of(u: NDArray) -> NDArray:
        return linalg.solve_triangular(factor, u, trans="T", lower=True, check_finite=False)

    tolerance = TOLERANCE / TOLERANCE_DIVISOR**spec.refine
    nonzero_sources = [fields[:, fields.any(axis=0)] for fields in sources]
    terms = [dominant([response(fields) for fields in nonzero_sources], tolerance)]
    for _ in range(FREQUENCY_TERMS):
        currents = currents_of(terms[-1])
        responses = [
            response(scale * unknowns.apply(kernel, currents))
            for kernel, scale in series_scales(spec).items()
        ]
        terms.append(np.hstack(responses))
    return ReducedClass(unknowns, currents_of(dominant(terms, tolerance)))


def charges_of_parity(basis: Sequence[ReducedClass], parity: Parity) -> NDArray:
    """The charges (patch, term x current) of all classes' currents, and 0 if of another parity."""
    term_count = len(basis[0].unknowns.charge_terms)
    columns = []
    for n in range(term_count):
        for unknowns, currents in basis:
            term = unknowns.charge_terms[n]
            if term.parity == parity:
                columns.append(term.operator @ currents)
            else:
                columns.append(np.zeros((term.operator.shape[0], currents.shape[1])))
    return np.hstack(columns)


def reduced_basis(spec: SheetSpec, classes: Sequence[SymmetryClass]) -> list[ReducedClass]:
    """The basis of each symmetry class of a sheet."""
    factors = [cholesky_factor(spec, unknowns) for unknowns in classes]
    untilted = [
        krylov_basis(spec, unknowns, factor, harmonic_sources(spec, unknowns))
        for unknowns, factor in zip(classes, factors, strict=True)
    ]
    if not spec.tilt_axes:
        return untilted

    # Under a tilted wave a current has charge of several parities, and feels the potential of
    # each. So start again, with the potentials of the currents just found as further sources.
    potentials = {
        unknowns.parity: unknowns.potentials[A0] @ charges_of_parity(untilted, unknowns.parity)
        for unknowns in classes
    }
    tilted = []
    for unknowns, factor in zip(classes, factors, strict=True):
        sources = harmonic_sources(spec, unknowns)
        for term in unknowns.charge_terms:
            sources.append(COUPLING_WEIGHT * (term.operator.T @ potentials[term.parity]))
        tilted.append(krylov_basis(spec, unknowns, factor, sources))
    return tilted
