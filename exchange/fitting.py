"""How well imported values fit our solver's, once a shift in frequency is allowed for.

A real board may differ from its stack file by tens of degrees, so the size of the difference proves
nothing. But another permittivity or etched copper acts much like a shift in frequency, and a
mistake does not.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

import mom
from cell import Stack

CELLS = 16  # in one fit
MAX_SHIFT = 0.05  # of the frequency, either way
SOLVED_SHIFTS = np.linspace(1 - MAX_SHIFT, 1 + MAX_SHIFT, 11)
SHIFTS = np.linspace(1 - MAX_SHIFT, 1 + MAX_SHIFT, 201)  # on a spline through the solved ones
WEAK_T = 0.02  # keeps the relative misfit of opaque cells finite
MAX_EXPLAINED = 0.15  # a mistake that leaves more misfit once undone is not the whole story
# One fit beats another only by this factor. Misfits are first raised by a floor, so that no gain
# counts which lies within the noise, or which few cells give by chance.
CLEAR_GAIN = 1.7
NOISE_MISFIT = 0.005
CHANCE_MISFIT = 0.5  # on one cell; it falls with the square of their number


def solve_shifted(
    stack: Stack, w: NDArray, freq_ghz: float, theta_deg: float = 0, pol: str = "te"
) -> NDArray:
    """Our t (cell, shift) at freq_ghz times SHIFTS."""
    t, _ = mom.solve(stack, w, freq_ghz * SOLVED_SHIFTS, theta_deg, pol=pol)
    return CubicSpline(SOLVED_SHIFTS, t, axis=1)(SHIFTS)


def misfits(theirs: NDArray, ours: NDArray) -> NDArray:
    """The mean difference (shift,) of theirs (cell,) from ours (cell, shift), relative to |t|."""
    difference = np.abs(theirs[:, None] - ours).mean(axis=0)
    return difference / (np.abs(theirs).mean() + WEAK_T)


def floor(cell_count: int) -> float:
    return NOISE_MISFIT + CHANCE_MISFIT / cell_count**2


def clearly_beats(misfit: float, other: float, cell_count: int) -> bool:
    return (misfit + floor(cell_count)) * CLEAR_GAIN < other + floor(cell_count)
