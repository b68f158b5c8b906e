"""The design of a lens: a cell for each site, and the beam to expect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from transmitarray import choice, optics, pattern, periodic
from transmitarray.choice import Lut
from transmitarray.clearance import Widths
from transmitarray.optics import Lens
from transmitarray.pattern import Prediction

BAND_PERCENT = np.array([0, -5, -3, -2, -1, 1, 2, 3, 5])  # the design frequency comes first


class Design(NamedTuple):
    lens: Lens
    w: NDArray  # (site, layer)
    prediction: Prediction
    oblique_cost_db: float  # against cells that respond at every angle as at normal incidence
    cells_replaced: int
    fabrication_cost_db: float  # of replacing them, at normal incidence

    def figures(self) -> dict[str, float]:
        """All that is printed, and kept in lens.json."""
        return self.prediction.figures | {
            "q": self.lens.feed.q,
            "rim_deg": np.degrees(optics.incidence_rad(self.lens).max()),
            "oblique_cost_db": self.oblique_cost_db,
            "cells_replaced": self.cells_replaced,
            "fabrication_cost_db": self.fabrication_cost_db,
        }


def design_lens(lens: Lens, lut: Lut, limits: Widths) -> Design:
    """Fill the lens with those cells that keep to the board house's limits and give most gain."""
    optics.check(lens)
    cells, replaced = choice.etchable(lut, limits)
    freq_ghz = lut.freq_ghz * (1 + BAND_PERCENT / 100)
    response = periodic.oblique_response(lens, cells, freq_ghz)
    paths = optics.paths(lens, lut.freq_ghz)[:, None]  # (site, 1)
    best = choice.choose(paths * response.of_every_cell())

    prediction = pattern.predict(lens, freq_ghz, response.of_chosen(best.chosen))

    # Two baselines at normal incidence tell where gain was lost.
    whole_lut_db = choice.choose(paths * lut.cells.t).gain_db
    etchable_db = choice.choose(paths * cells.t).gain_db
    return Design(
        lens=lens,
        w=cells.w[best.chosen],
        prediction=prediction,
        oblique_cost_db=etchable_db - best.gain_db,
        cells_replaced=replaced,
        fabrication_cost_db=whole_lut_db - etchable_db,
    )
