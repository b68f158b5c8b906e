"""The full-wave solver: a periodic method of moments."""

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from fullwave import ETA0_OHM, affordable, scatter, solve

__all__ = ["ETA0_OHM", "affordable", "scatter", "solve", "transmission"]


def transmission(stack: Stack, w: NDArray) -> NDArray:
    """t (cell,) of the cells w (cell, layer) at normal incidence and the stack's frequency."""
    t, _ = solve(stack, w, np.array([stack.freq_ghz]))
    return t[:, 0]
