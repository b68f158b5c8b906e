"""Phases of complex transmissions t: sectors, errors, and the merit of a cell for a target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Label = Callable[[NDArray], NDArray]  # a model at one frequency: w (cell, layer) -> t (cell,)
SECTORS = 72  # of 5 degrees, as in the paper
TABLE_DEG = np.arange(SECTORS) * (360 // SECTORS)  # the target phases of a look-up table (LUT)
TOLERANCE_DEG = 2.5  # half a sector
# What a cell gains in merit by lying within the tolerance: only a far stronger one may miss it.
IN_TOLERANCE_BONUS = 0.25


def phase_deg(t: ArrayLike) -> NDArray:
    """arg t in [0, 360)."""
    # The first remainder of a tiny negative angle rounds to 360.
    return np.degrees(np.angle(np.asarray(t))) % 360 % 360


def wrap_deg(difference_deg: ArrayLike) -> NDArray:
    """A difference of phases in [-180, 180)."""
    return (np.asarray(difference_deg) + 180) % 360 - 180


def miss_deg(t: NDArray, target_deg: NDArray | float) -> NDArray:
    """How far the phase of t lies from a target, in [0, 180]."""
    return np.abs(wrap_deg(np.angle(t, deg=True) - target_deg))


def polar(t2: NDArray | float, angle_deg: NDArray) -> NDArray:
    """The t with this |T|^2 and this phase."""
    return np.sqrt(t2) * np.exp(1j * np.radians(angle_deg))


def merit(t: NDArray, target_deg: NDArray | float, bonus: float = IN_TOLERANCE_BONUS) -> NDArray:
    """The power that a cell adds in phase with its target, and the bonus if it is near enough."""
    off_deg = miss_deg(t, target_deg)
    field = np.abs(t) * np.cos(np.radians(off_deg))
    within = off_deg <= TOLERANCE_DEG - 0.01  # so that a rounded printout is within it too
    return field * np.abs(field) + bonus * within


def sector(t: NDArray, count: int = SECTORS) -> NDArray:
    """Which of `count` equal sectors of phase each t lies in. The first is centred on 0."""
    return np.rint(phase_deg(t) * count / 360).astype(np.int16) % count


def envelope(t: NDArray, count: int = SECTORS) -> NDArray:
    """The best |T|^2 in each sector (count,); 0 where there is no cell."""
    best = np.zeros(count)
    np.maximum.at(best, sector(t, count), np.abs(t).astype(float) ** 2)
    return best


def ranks(groups: NDArray, score: NDArray) -> NDArray:
    """Each cell's place (cell,) within its group, such as its sector; 0 has the highest score."""
    span = np.ptp(score) + np.float64(1)  # float32 would blur close scores
    order = np.argsort(groups * span - score)
    group_starts = np.searchsorted(groups[order], groups[order])
    places = np.empty(len(order), int)
    places[order] = np.arange(len(order)) - group_starts
    return places


class Errors(NamedTuple):
    """Absolute errors, one for each response."""

    deg: NDArray
    t2: NDArray

    def means(self) -> str:
        return f"{self.deg.mean():.3f} / {self.t2.mean():.4f}"


def errors(predicted: NDArray, true: NDArray) -> Errors:
    deg = np.abs(np.angle(predicted * true.conj(), deg=True))
    t2 = np.abs(np.abs(predicted) ** 2 - np.abs(true) ** 2)
    return Errors(deg, t2)
