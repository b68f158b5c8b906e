"""The Floquet harmonics of a lattice, and the mirror symmetries that halve their number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Period = tuple[float, float]

# How the charge behaves under x -> -x and under y -> -y. The current along an axis has the
# opposite parity along that axis, and the same along the other.
Parity = tuple[int, int]
EVEN = 1
ODD = -1
NO_MIRROR = 0

EXACT_ORDERS = 2  # harmonics up to this multiple of the basis's order get the exact eq. 6
ALWAYS_STATIC = 18  # but from this order on, only those that couple two sheets do
FINE_ORDER = 9  # beyond this, harmonics drive the basis only as far as the next sheet has them
ROUNDING = 1 + 1e-9  # keeps the harmonics that lie exactly on a limit


class Harmonics(NamedTuple):
    """Sorted by wavenumber, so the first is (0, 0)."""

    mn: NDArray  # (xy, harmonic): m and n
    k: NDArray  # (xy, harmonic): 2 pi (m / Px, n / Py), without the incident wave's q

    @property
    def kt(self) -> NDArray:
        return np.hypot(self.k[0], self.k[1])

    def copies(self, parity: Parity) -> NDArray:
        """How many harmonics each stands for (harmonic,): under a mirror, m is -m too."""
        is_mirrored = np.array(parity)[:, None] != NO_MIRROR
        return np.where(is_mirrored & (self.mn > 0), 2, 1).prod(axis=0)


def fundamental(period: Period) -> float:
    """k1, the wavenumber of the lowest harmonic after (0, 0)."""
    return 2 * np.pi / max(period)


def exact_limit(period: Period, order: int) -> float:
    """The wavenumber beyond which harmonics are quasi-static."""
    return min(EXACT_ORDERS * order, max(order + 1, ALWAYS_STATIC)) * fundamental(period)


def low_harmonics(period: Period, parity: Parity, order: int) -> Harmonics:
    """The harmonics that are summed exactly. Under a mirror, m >= 0 stands for both m and -m."""
    k_limit = exact_limit(period, order) * ROUNDING
    spans = []
    for size, axis_parity in zip(period, parity, strict=True):
        highest = int(k_limit * size / (2 * np.pi))
        lowest = -highest if axis_parity == NO_MIRROR else 0
        spans.append(np.arange(lowest, highest + 1))
    m, n = np.meshgrid(*spans)
    mn = np.array([m.ravel(), n.ravel()])
    k = 2 * np.pi * mn / np.array(period)[:, None]
    kt = np.hypot(k[0], k[1])
    by_size = np.argsort(kt, kind="stable")
    kept = by_size[kt[by_size] <= k_limit]
    return Harmonics(mn[:, kept], k[:, kept])
