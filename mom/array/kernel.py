"""The Green's function between all sheets of a stack, and its split by range: eqs. A2 to A5.

A kernel is a pair of matrices that depend on |k| alone, one among the scalars that a point
carries and one among its vectors. Gaussians take its short range, and leave a smooth rest.
"""

from typing import NamedTuple

import numpy as np
from einops import einsum
from numpy.typing import NDArray

from cell import Slab, Stack
from mom import lines, static
from mom.array.points import CHARGES, DIV_M, SCALARS, M, stand_ins
from mom.copper import NET_PROFILES, Copper
from mom.green import Medium, medium_of, plane_impedances
from mom.harmonics import fundamental
from mom.problem import groups_between_planes
from mom.static import A0, A1, B0, C

MOMENT_ORDER = 5  # within a sheet the moments of eq. 5 stop growing at this harmonic
TOP = 0  # among the planes
BOTTOM = -1
SHEETS = slice(1, -1)


class Kernel(NamedTuple):
    """`n` runs over wavenumbers, distances or Gaussians."""

    scalar: NDArray  # (n, sheet, SCALARS, sheet, SCALARS)
    vector: NDArray  # (n, sheet, J or M, sheet, J or M)

    def mixed(self, matrix: NDArray) -> Kernel:
        """A matrix (new n, n) times the kernel."""
        return Kernel(*(np.tensordot(matrix, part, axes=1) for part in self))

    def plus(self, other: Kernel, factor: float = 1) -> Kernel:
        return Kernel(self.scalar + factor * other.scalar, self.vector + factor * other.vector)


class Strata(NamedTuple):
    """A stack at one frequency. Its planes are the top face, each sheet's, and the bottom face."""

    k0: float
    k1: float
    media: list[Medium]
    groups: list[list[Slab]]  # the slabs between each two planes

    @property
    def copper(self) -> Copper:
        return self.media[0].copper

    @property
    def fillings(self) -> NDArray:
        """The permittivity (sheet,) in the copper's gaps."""
        return np.array([lines.permittivity(medium.filling) for medium in self.media])

    def impedances(self, kt: NDArray, tm: bool) -> NDArray:
        """(k, plane, 2, plane, 2), eq. A2."""
        return plane_impedances(self.groups, kt, tm, self.k0)


def strata_of(stack: Stack, k0: float, refine: int) -> Strata:
    media = [medium_of(stack, n, 0, refine) for n in range(len(stack.sheets))]
    groups = groups_between_planes(stack, [medium.to_face for medium in media])
    return Strata(k0, fundamental(stack.period), media, groups)


def in_channels(copper: Copper, kernels: NDArray, k0: float) -> tuple[NDArray, NDArray]:
    """One sheet's scalar and vector blocks, from eq. 9's kernels (kernel, n, profile, profile)."""
    s = -1j * k0
    charges = slice(min(CHARGES, len(copper.on_wall)))
    profiles = stand_ins(copper)
    scalar = np.zeros((kernels.shape[1], SCALARS, SCALARS), complex)
    scalar[:, charges, charges] = (kernels[A0] + 1j * kernels[A1])[:, charges, charges] / s
    scalar[:, DIV_M, DIV_M] = s * profiles[:, M] @ kernels[C] @ profiles[:, M]
    return scalar, s * profiles.T @ kernels[B0] @ profiles


def within_sheets(strata: Strata, kernels: list[NDArray]) -> Kernel:
    """The kernel in which each sheet feels only itself, through its own kernels of eq. 9."""
    blocks = [in_channels(strata.copper, own, strata.k0) for own in kernels]
    same = np.eye(len(blocks))
    pattern = "s n p q, s t -> n s p t q"
    return Kernel(*(einsum(np.array(part), same, pattern) for part in zip(*blocks, strict=True)))


def between_planes(strata: Strata, k: NDArray, moments: NDArray) -> Kernel:
    """Eq. A3: eq. 6 for sources with the moments (2, k, profile) of eq. 5, in mixed potentials."""
    s = -1j * strata.k0
    even, odd = moments
    charges = min(CHARGES, even.shape[1])
    profiles = stand_ins(strata.copper)
    per_j = even @ profiles[:, 0]
    per_m = s * odd @ profiles[:, M]
    column = k[:, None]

    # What each channel adds to the shunt current and the series voltage: (k, sheet, 2, channel)
    shape = (len(k), len(strata.media), 2)
    vector = np.zeros((*shape, 2), complex)
    vector[..., 0, 0] = per_j[:, None]
    vector[..., 1, M] = per_m[:, None]
    along = np.zeros((*shape, SCALARS), complex)  # the vectors' parts along k, by their divergence
    along[..., 0, :NET_PROFILES] = (per_j / k)[:, None, None]
    along[..., 1, DIV_M] = (per_m / k)[:, None]
    scalar = along.copy()
    scalar[..., 0, :charges] = (even[:, :charges] / column)[:, None]
    per_dipole = column / (s * strata.fillings)
    scalar[..., 1, :charges] = per_dipole[..., None] * odd[:, None, :charges]

    def reaction(sources: NDArray, g: NDArray) -> NDArray:
        return np.einsum("ksap,ksatb,ktbq->ksptq", sources, g, sources, optimize=True)

    g_tm, g_te = (strata.impedances(k, tm)[:, SHEETS, :, SHEETS] for tm in (True, False))
    return Kernel(reaction(scalar, g_tm) - reaction(along, g_te), reaction(vector, g_te))


def exact(strata: Strata, k: NDArray) -> Kernel:
    """The whole kernel at the wavenumbers k, which may lie a little below the real axis."""
    copper = strata.copper
    k_real = np.maximum(k.real, static.NEARLY_ZERO_K * strata.k1)
    own_moments = copper.moments(np.minimum(k_real, MOMENT_ORDER * strata.k1))
    own = between_planes(strata, k, own_moments)
    if len(strata.media) > 1 and k_real.max() > MOMENT_ORDER * strata.k1:
        others = between_planes(strata, k, copper.moments(k_real))
        same = np.eye(len(strata.media), dtype=bool)[:, None, :, None]
        own = Kernel(*(np.where(same, a, b) for a, b in zip(own, others, strict=True)))
    inner = [static.inner_kernels(medium, k_real, own_moments) for medium in strata.media]
    return own.plus(within_sheets(strata, inner))
