"""High harmonics are quasi-static: the kernels of eq. 9, and their fit by Gaussians, eq. 10.

Eq. 9 is a sum of terms, each a real kernel of |k| times a factor of frequency. `kernels` and
`frequency_factors` are those two halves, and must be changed together.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from mom.copper import SurfaceImpedance
from mom.green import Medium
from mom.lines import line, permittivity
from mom.sheet import SheetSpec

STATIC_K0 = 1e-6  # over |k|: so low a frequency that only the leading term of eq. 4 is left
NEARLY_ZERO_K = 1e-2  # times k1: stands for k = 0, where the kernels have poles

# The Gaussians' widths fall geometrically from WIDEST / k1 to about NARROWEST / k_end.
WIDEST = 2
NARROWEST = 0.2
WIDTH_RATIO = 1.55  # gives about 25 of them
# They are fitted from well below the first harmonic to beyond the last.
FIT_FROM = 1 / 20  # times k1
FIT_TO = 1.5  # times k_end
FIT_POINTS = 200

# The kernels. A0 and A1 multiply |rho|^2, B0 and B1 |F|^2, and C the divergence of odd currents.
A0, A1, B0, B1, C = range(5)
# The terms of eq. 9 in the current. In openings, INDUCTANCE stands for their capacitance.
CURRENT_TERMS = 5
INDUCTANCE, DIELECTRIC_LOSS, EVEN_SURFACE, ODD_SURFACE, RESISTANCE = range(CURRENT_TERMS)


class Gaussians(NamedTuple):
    widths: NDArray  # (gaussian,): w_j of eq. 10
    weights: NDArray  # (kernel, gaussian, profile, profile): c_j


class Kernels(NamedTuple):
    """The kernels of a sheet, in the forms that its matrices are made from."""

    widths: NDArray  # as in Gaussians
    weights: NDArray
    # (kernel, harmonic, profile, profile): added at the low harmonics, this takes out the fit's
    # error, and all that eq. 6 will put back exactly for each wave.
    corrections: NDArray
    moments: NDArray  # (2, harmonic, profile): those of eq. 5


class Factors(NamedTuple):
    """What multiplies each of a table's matrices at one frequency."""

    charge: NDArray  # a0 and a1
    current: NDArray  # (CURRENT_TERMS,)


def metal_kernels(medium: Medium, k: NDArray, z_tm: NDArray, z_te: NDArray) -> NDArray:
    """(kernel, k, profile, profile) from the static impedances (k, profile, profile)."""
    k = k[:, None, None]
    s = -1j * STATIC_K0 * k
    elastance = z_tm * s / k**2  # complex in a lossy slab
    inductance = np.real(z_te / s)
    # A current along k comes back through the thickness, and then has only its enclosed flux.
    vertical = (medium.copper.enclosed_flux() - inductance) / k**2
    zero = np.zeros_like(inductance)
    return np.array([elastance.real, elastance.imag, inductance, zero, vertical])


def opening_kernels(medium: Medium, k: NDArray, y_tm: NDArray, y_te: NDArray) -> NDArray:
    """(kernel, k, 1, 1) from the static admittances (k,) of the two sides together, eq. 7."""
    s = -1j * STATIC_K0 * k
    t = medium.copper.thickness
    capacitance = y_tm / s + t * permittivity(medium.filling)
    outside = np.real(y_te * s) / k  # 2, or 0 if the sides are left out
    a0 = outside / k + t
    a1 = outside**2 / 2  # 1 / (1 / Y + Z_s / 2) to first order in Z_s
    return np.array([a0, a1, capacitance.real, capacitance.imag, np.zeros_like(k)])[..., None, None]


def kernels(medium: Medium, k: NDArray) -> NDArray:
    """The real kernels (kernel, k, profile, profile) of eq. 9."""
    k0 = STATIC_K0 * k
    if medium.unknowns_in_openings:
        y_tm, y_te = (1 / medium.plane_impedance(k, tm, k0)[:, 0, 0] for tm in (True, False))
        return opening_kernels(medium, k, y_tm, y_te)
    z_tm, z_te = (medium.profile_impedance(k, tm, k0) for tm in (True, False))
    return metal_kernels(medium, k, z_tm, z_te)


def inner_kernels(medium: Medium, k: NDArray, moments: NDArray) -> NDArray:
    """What eq. 6 leaves of the kernels: the share of the fields within the copper's thickness."""
    if medium.unknowns_in_openings:
        return opening_kernels(medium, k, np.zeros_like(k), np.zeros_like(k))
    k0 = STATIC_K0 * k

    def inner_impedance(tm: bool) -> NDArray:
        series_per_length = k / line(medium.filling, k, tm, k0).y
        sources = np.stack([moments[0], moments[1] * series_per_length[:, None]], axis=1)
        outer = sources.swapaxes(1, 2) @ medium.plane_impedance(k, tm, k0) @ sources
        return medium.profile_impedance(k, tm, k0) - outer

    return metal_kernels(medium, k, inner_impedance(tm=True), inner_impedance(tm=False))


def frequency_factors(spec: SheetSpec, k0: float, z_surface: SurfaceImpedance) -> Factors:
    s = -1j * k0
    charge = [1 / s, 1j / s]
    if spec.unknowns_in_openings:
        charge = [1 / s, -z_surface.even / s**2]
    return Factors(np.array(charge), np.array([s, 1j * s, z_surface.even, z_surface.odd, 1]))


def gaussians(k: NDArray, widths: NDArray) -> NDArray:
    """(k, gaussian)"""
    return np.exp(-(np.outer(k, widths) ** 2))


def fit_gaussians(spec: SheetSpec, widest: float, k_start: float, k_end: float) -> Gaussians:
    """Eq. 10. The fit need only be true for high harmonics: at low ones it is taken out again."""
    k1 = spec.k1
    steps = np.arange(math.log(widest * k_end / NARROWEST, WIDTH_RATIO))
    widths = widest / WIDTH_RATIO**steps
    k = np.geomspace(k_start, FIT_TO * k_end, FIT_POINTS)
    # k itself for high harmonics, but never 0, where the kernels have poles.
    k_soft = np.hypot(k, k1 * np.exp(-((k / k1) ** 2)))
    wanted = kernels(spec.medium, k_soft)
    # The main kernels fall as 1 / k, so weighting each point by k fits their relative error.
    design = gaussians(k, widths) * k_soft[:, None]
    targets = rearrange(wanted, "kernel k p q -> k (kernel p q)") * k_soft[:, None]
    weights = np.linalg.lstsq(design, targets)[0]
    profiles = wanted.shape[-1]
    by_kernel = rearrange(weights, "j (kernel p q) -> kernel j p q", p=profiles, q=profiles)
    return Gaussians(widths, by_kernel)


def kernels_of(spec: SheetSpec, k_end: float) -> Kernels:
    """They do not depend on the pattern, so all leg lengths of a cross share them."""
    return kernels_without_pattern(spec._replace(rects=()), k_end)


@functools.lru_cache(maxsize=16)
def kernels_without_pattern(spec: SheetSpec, k_end: float) -> Kernels:
    widths, weights = fit_gaussians(spec, WIDEST / spec.k1, FIT_FROM * spec.k1, k_end)

    harmonics = spec.harmonics()
    k = np.maximum(harmonics.kt, NEARLY_ZERO_K * spec.k1)
    # Beyond the carried modes any moments will do, and the true ones grow without bound.
    k_moments = np.clip(harmonics.kt, STATIC_K0 * spec.k1, (spec.order + 1) * spec.k1)
    moments = spec.medium.copper.moments(k_moments)
    inner = inner_kernels(spec.medium, k, spec.medium.copper.moments(np.maximum(k_moments, k[0])))
    fitted = np.einsum("hj,cjpq->chpq", gaussians(harmonics.kt, widths), weights)
    corrections = (inner - fitted) * harmonics.copies(spec.parity)[:, None, None]
    return Kernels(widths, weights, corrections, moments)
