"""High harmonics are quasi-static: the kernels of eq. 7, and their fit by Gaussians, eq. 8.

Eq. 7 is a sum of five terms, each a real kernel of |k| times a factor of frequency. `kernels` and
`frequency_factors` are those two halves, and must be changed together.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom.sheet import SheetSpec

STATIC_K0 = 1e-6  # over |k|: so low a frequency that only the leading term of eq. 4 is left

# The Gaussians' widths fall geometrically from WIDEST / k1 to about NARROWEST / k_max.
WIDEST = 2
NARROWEST = 0.2
WIDTH_RATIO = 1.55  # gives about 20 of them
# They are fitted from well below the first harmonic to beyond the last.
FIT_FROM = 1 / 20  # times k1
FIT_TO = 1.5  # times k_max
FIT_POINTS = 200

# The rows of Terms.charge, and of Terms.current.
A0, A1 = range(2)
B0, B1, B2 = range(3)


class Terms(NamedTuple):
    """Something for each term of eq. 7, along the first axis."""

    charge: NDArray  # (2, ...): a0 and a1, which multiply |rho|^2
    current: NDArray  # (3, ...): b0, b1 and b2, which multiply |F|^2


class GaussianFit(NamedTuple):
    widths: NDArray  # (gaussian,): w_j of eq. 8
    weights: Terms  # each (kernel, gaussian): c_j

    def at(self, k: NDArray) -> Terms:
        """The fitted kernels, each (kernel, k)."""
        gaussians = np.exp(-(np.outer(self.widths, k) ** 2))
        return Terms(self.weights.charge @ gaussians, self.weights.current @ gaussians)


def kernels(spec: SheetSpec, k: NDArray) -> Terms:
    """The real kernels of eq. 7, each (kernel, k): eq. 4 in the limit of low frequency."""
    k0 = STATIC_K0 * k
    s = -1j * k0
    # A TM harmonic sees a capacitance, which is complex in a lossy slab. A TE one sees 1 / (s L).
    capacitance = spec.medium.admittances(k, tm=True, k0=k0).total / s
    inverse_inductance = np.real(spec.medium.admittances(k, tm=False, k0=k0).total * s)
    loss = spec.medium.copper.loss_factor(k)
    if spec.unknowns_in_openings:
        # These expand 1 / z to first order in Z_s.
        a0 = inverse_inductance / k**2
        a1 = loss * (inverse_inductance / k) ** 2
        b0 = capacitance.real
        b1 = capacitance.imag
    else:
        elastance = 1 / capacitance
        a0 = elastance.real / k**2
        a1 = elastance.imag / k**2
        b0 = 1 / inverse_inductance
        b1 = loss
    b2 = np.full_like(k, spec.medium.resistance)
    return Terms(charge=np.array([a0, a1]), current=np.array([b0, b1, b2]))


def frequency_factors(spec: SheetSpec, k0: float, z_surface: complex) -> Terms:
    """What multiplies each kernel in eq. 7."""
    s = -1j * k0
    if spec.unknowns_in_openings:
        return Terms(charge=np.array([1 / s, -z_surface / s**2]), current=np.array([s, 1j * s, 0]))
    return Terms(charge=np.array([1 / s, 1j / s]), current=np.array([s, z_surface, 1]))


def fit_gaussians(spec: SheetSpec, k_max: float) -> GaussianFit:
    """Fit every kernel by the same Gaussians, eq. 8.

    The fit need only be true for high harmonics: at the low ones it is taken out again.
    """
    k1 = spec.k1
    steps = np.arange(math.log(WIDEST / NARROWEST * k_max / k1, WIDTH_RATIO))
    widths = WIDEST / k1 / WIDTH_RATIO**steps
    k = np.geomspace(FIT_FROM * k1, FIT_TO * k_max, FIT_POINTS)
    # k itself for high harmonics, but never 0, where the kernels have poles.
    k_soft = np.hypot(k, k1 * np.exp(-((k / k1) ** 2)))
    wanted = kernels(spec, k_soft)
    # The main kernels fall as 1 / k, so weighting each point by k fits their relative error.
    design = np.exp(-(np.outer(k, widths) ** 2)) * k_soft[:, None]
    targets = np.vstack([wanted.charge, wanted.current]) * k_soft
    weights = np.linalg.lstsq(design, targets.T)[0].T
    charge, current = np.split(weights, [len(wanted.charge)])
    return GaussianFit(widths, Terms(charge, current))
