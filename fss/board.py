"""The substrate, the period and the band, and the sizes of shape that suit them. In mm and GHz."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ, Slab
from common.errors import BadInput

FREQUENCIES = 56  # the paper's count
# On the paper's board. Other boards scale them by the wavelength along the copper.
PAPER_SLAB = Slab(thickness=1.5, eps_r=4.4, tan_delta=0.02)
PAPER_BAND_GHZ = (4.5, 15.5)
PAPER_PERIOD_MM = 15.0
PAPER_SHORTEST_MM = 6.0  # from tip to tip
PAPER_LONGEST_MM = 14.0
PAPER_FEATURE_MM = 0.2
FINEST_FEATURE_MM = 0.1  # that a board house usually etches
MAX_PERIOD_WAVELENGTHS = 0.95  # by default, at the top of the band
FEATURES_PER_CROSS = 19  # a shorter Jerusalem cross has no room for its outline
LEAST_RANGE = 1.2  # of the longest cross to the shortest


class Board(NamedTuple):
    slab: Slab = PAPER_SLAB
    band_ghz: tuple[float, float] = PAPER_BAND_GHZ
    period_mm: float = PAPER_PERIOD_MM
    copper_mm: float = 0.035
    feature_mm: float = PAPER_FEATURE_MM  # no trace or gap is narrower

    @property
    def freq_ghz(self) -> NDArray:
        """Those (freq,) of the data set."""
        return np.linspace(*self.band_ghz, FREQUENCIES)

    @property
    def centre_ghz(self) -> float:
        return sum(self.band_ghz) / 2

    @property
    def scale(self) -> float:
        """The wavelength along the copper at the band's centre, over that on the paper's board."""
        slowing = ((1 + self.slab.eps_r) / (1 + PAPER_SLAB.eps_r)) ** 0.5
        return sum(PAPER_BAND_GHZ) / sum(self.band_ghz) / slowing

    @property
    def longest_mm(self) -> float:
        fitting_mm = PAPER_LONGEST_MM * min(self.scale, self.period_mm / PAPER_PERIOD_MM)
        return min(fitting_mm, self.period_mm - self.feature_mm)

    @property
    def shortest_mm(self) -> float:
        in_proportion_mm = self.longest_mm * PAPER_SHORTEST_MM / PAPER_LONGEST_MM
        return max(in_proportion_mm, FEATURES_PER_CROSS * self.feature_mm)

    def folder_name(self) -> str:
        """Where within a run's folder its data and networks lie. The paper's lie at the top."""
        if self == Board():
            return ""
        slab = f"{self.slab.thickness:g}mm_eps{self.slab.eps_r:g}_tan{self.slab.tan_delta:g}"
        copper = f"period{self.period_mm:g}_copper{self.copper_mm:g}_feature{self.feature_mm:g}"
        return f"{self.band_ghz[0]:g}-{self.band_ghz[1]:g}ghz_{slab}_{copper}"


PAPER = Board()


def board_of(
    slab: Slab,
    band_ghz: tuple[float, float],
    copper_mm: float,
    period_mm: float | None,
    feature_mm: float | None,
) -> Board:
    """A checked board. A period or a feature that is not given is scaled from the paper's."""
    low_ghz, high_ghz = band_ghz
    if low_ghz >= high_ghz:
        raise BadInput(f"--band-ghz {low_ghz:g} {high_ghz:g} must rise")
    scale = Board(slab, band_ghz).scale
    wavelength_mm = C_MM_GHZ / high_ghz
    usual_period_mm = min(scale * PAPER_PERIOD_MM, MAX_PERIOD_WAVELENGTHS * wavelength_mm)
    period_mm = period_mm or round(usual_period_mm, 2)
    usual_feature_mm = PAPER_FEATURE_MM * min(scale, period_mm / PAPER_PERIOD_MM)
    feature_mm = feature_mm or round(max(usual_feature_mm, FINEST_FEATURE_MM), 3)
    board = Board(slab, band_ghz, period_mm, copper_mm, feature_mm)
    if period_mm >= wavelength_mm:
        raise BadInput(f"--period-mm {period_mm:g} lets grating lobes through at {high_ghz:g} GHz")
    if board.longest_mm < LEAST_RANGE * board.shortest_mm:
        cause = f"is too coarse for crosses of at most {board.longest_mm:.3g} mm"
        raise BadInput(f"--min-feature-mm {feature_mm:g} {cause}")
    if copper_mm > feature_mm:
        raise BadInput(f"--copper-mm {copper_mm:g} is thicker than the features, {feature_mm:g}")
    return board
