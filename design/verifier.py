"""The truth for a run: our solver, unless its surrogate was calibrated on the user's own."""

import numpy as np
from numpy.typing import NDArray

import mom
from common.networks import Surrogate

MAX_RELATIVE_STEP = 0.02  # between a surrogate's frequencies, if it is to be interpolated


class Verifier:
    """Answers at the design frequency or over a band, and counts the solves of the first kind."""

    def __init__(self, model: Surrogate) -> None:
        self.model = model
        self.stack = model.stack
        self.is_outside = model.meta["source"] == "outside"
        self.name = "the full-wave solver"
        if self.is_outside:
            self.name = "the surrogate calibrated on your solver"
        self.solves = 0

    def label(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency."""
        if self.is_outside:
            return self.model.label(w)
        self.solves += len(w)
        return mom.transmission(self.stack, w)

    def surrogate_covers(self, band_ghz: NDArray) -> bool:
        freq_ghz = self.model.freq_ghz
        if freq_ghz[0] > band_ghz[0] + 1e-9 or freq_ghz[-1] < band_ghz[-1] - 1e-9:
            return False
        return np.diff(freq_ghz).max() <= MAX_RELATIVE_STEP * self.stack.freq_ghz

    def spectra(self, w: NDArray, band_ghz: NDArray) -> NDArray:
        """t (cell, freq) over a band."""
        if self.is_outside:
            return self.quick_spectra(w, band_ghz)
        t, _ = mom.solve(self.stack, w, band_ghz)
        return t

    def quick_spectra(self, w: NDArray, band_ghz: NDArray) -> NDArray:
        """The same from a broadband surrogate, if the run has one."""
        if not self.surrogate_covers(band_ghz):
            return self.spectra(w, band_ghz)
        from scipy.interpolate import CubicSpline  # slow to import

        return CubicSpline(self.model.freq_ghz, self.model.predict(w), axis=1)(band_ghz)
