"""The truth for a run: our solver, matched to the user's own if the run was calibrated on that."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from scipy.interpolate import CubicSpline

import mom
from common import responses
from common.errors import BadInput
from common.meta import SOLVER
from common.networks import Surrogate
from common.responses import Response
lazy from design.matching import MatchedSolver

MAX_RELATIVE_STEP = 0.02  # between a surrogate's frequencies, if it is to be interpolated


def users_results(model: Surrogate, folder: Path) -> Response:
    """What the user's solver gave for this surrogate, from the run's folder or where it was."""
    paths = []
    for name in model.meta.get("data", {}):
        found = [path for path in (folder / Path(name).name, Path(name)) if path.is_file()]
        if found and responses.load(found[0]).meta["source"] == "outside":
            paths.append(found[0])
    if not paths:
        names = ", ".join(model.meta.get("data", {}))
        raise BadInput(f"{folder}: lacks your solver's results, which were among {names}")
    return responses.gather(paths, model.stack, model.freq_ghz)


class Verifier:
    """Answers at the design frequency or over a band, and counts the solves of the first kind."""

    def __init__(self, model: Surrogate, folder: Path) -> None:
        self.model = model
        self.stack = model.stack
        self.solves = 0
        self.name = f"the full-wave solver, version {SOLVER}"
        self.matched = None
        if model.meta["source"] == "outside":
            self.name = "our solver matched to your solver"
            self.matched = MatchedSolver(model, users_results(model, folder))

    def label(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency, to search and to choose by."""
        self.solves += len(w)
        return self.matched.cautious(w) if self.matched else mom.transmission(self.stack, w)

    def to_report(self, w: NDArray, labels: NDArray) -> NDArray:
        """The best estimate (cell,) of cells that have these labels."""
        if self.matched:
            return self.matched.spectra(w, np.array([self.stack.freq_ghz]))[:, 0]
        return labels

    def surrogate_covers(self, band_ghz: NDArray) -> bool:
        freq_ghz = self.model.freq_ghz
        if freq_ghz[0] > band_ghz[0] + 1e-9 or freq_ghz[-1] < band_ghz[-1] - 1e-9:
            return False
        return np.diff(freq_ghz).max() <= MAX_RELATIVE_STEP * self.stack.freq_ghz

    def spectra(self, w: NDArray, band_ghz: NDArray) -> NDArray:
        """t (cell, freq) over a band."""
        if self.matched:
            return self.matched.spectra(w, band_ghz)
        return mom.solve(self.stack, w, band_ghz).t

    def quick_spectra(self, w: NDArray, band_ghz: NDArray) -> NDArray:
        """The same from a broadband surrogate, if the run has one."""
        if not self.surrogate_covers(band_ghz):
            return self.spectra(w, band_ghz)
        return CubicSpline(self.model.freq_ghz, self.model.predict(w), axis=1)(band_ghz)
