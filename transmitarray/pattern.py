"""Two cuts through the beam of a lens, and the figures that are read off them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.signal import find_peaks, peak_widths

from cell import C_MM_GHZ
from transmitarray.optics import Lens

MIN_STEPS = 360  # in each half of a cut, so at most a quarter of a degree apart
STEPS_PER_WAVELENGTH = 16  # of aperture, in each half: about ten points on the narrowest lobe
NO_SIDE_LOBE_DB = -200


class Cuts(NamedTuple):
    """The gain (angle,) in two planes through the beam."""

    angle_deg: NDArray
    along_dbi: NDArray  # in the plane of the beam and the axis, against the angle from the axis
    across_dbi: NDArray  # at right angles to that plane, against the angle from the beam
    along_cross_dbi: NDArray | None = None  # the other polarisation, if the lens was solved whole
    across_cross_dbi: NDArray | None = None

    @property
    def peak_dbi(self) -> float:
        return max(self.along_dbi.max(), self.across_dbi.max())


def cut_angles_deg(lens: Lens, freq_ghz: float) -> NDArray:
    wavelengths = np.ptp(lens.layout.xy_mm) * freq_ghz / C_MM_GHZ
    steps = max(MIN_STEPS, int(STEPS_PER_WAVELENGTH * wavelengths))
    return np.linspace(-90, 90, 2 * steps + 1)


def beamwidth_deg(angle_deg: NDArray, cut_dbi: NDArray) -> float:
    """The half-power width of a cut's highest lobe."""
    widths, *_ = peak_widths(10 ** (cut_dbi / 10), [cut_dbi.argmax()])
    step_deg = angle_deg[1] - angle_deg[0]
    return widths[0] * step_deg


def side_lobe_db(cuts: Cuts) -> float:
    """The highest side lobe of either cut, relative to the peak of both."""
    side_lobes_db = [NO_SIDE_LOBE_DB]
    for cut_dbi in (cuts.along_dbi, cuts.across_dbi):
        peaks, _ = find_peaks(cut_dbi)
        lobes_db = np.sort(cut_dbi[peaks]) - cuts.peak_dbi
        side_lobes_db.extend(lobes_db[:-1])  # the highest is the main lobe
    return max(side_lobes_db)
