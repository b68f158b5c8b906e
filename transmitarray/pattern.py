"""The beam of a lens whose sites transmit a known t: gain, cuts and efficiencies.

Only the cells radiate. Spillover past them and diffraction at the board's edge are left out.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ
from common.progress import track
from transmitarray import optics
from transmitarray.optics import Lens, gain_db

MIN_STEPS = 360  # in each half of a cut, so at most a quarter of a degree apart
STEPS_PER_WAVELENGTH = 16  # of aperture, in each half: about ten points on the narrowest lobe
NO_SIDE_LOBE_DB = -200


class Cuts(NamedTuple):
    """The gain (angle,) in two planes through the beam."""

    angle_deg: NDArray
    along_dbi: NDArray  # in the plane of the beam and the axis, against the angle from the axis
    across_dbi: NDArray  # at right angles to that plane, against the angle from the beam

    @property
    def peak_dbi(self) -> float:
        return max(self.along_dbi.max(), self.across_dbi.max())


class Efficiencies(NamedTuple):
    """The factors of the aperture efficiency."""

    spillover: float  # the share of the feed's power that falls on the cells
    taper: float  # for uneven amplitude
    transmission: float  # |T|^2, weighted by the power on each cell
    phase: float  # for the phase errors that remain
    scan: float  # cos(theta) of the beam
    fill: float  # the cells' area over the aperture's


class Prediction(NamedTuple):
    """All that the files and the picture need from a model of the lens."""

    t: NDArray  # complex (site,), at the design frequency
    figures: dict[str, float]  # by their names in lens.json
    cuts: Cuts
    freq_ghz: NDArray  # (freq,), rising
    gain_dbi: NDArray  # (freq,), in the direction of the beam


def take_cuts(lens: Lens, freq_ghz: float, t: NDArray) -> Cuts:
    wavelengths = np.ptp(lens.layout.xy_mm) * freq_ghz / C_MM_GHZ
    steps = max(MIN_STEPS, int(STEPS_PER_WAVELENGTH * wavelengths))
    angles_deg = np.linspace(-90, 90, 2 * steps + 1)
    leaving = optics.incident(lens, freq_ghz) * t
    along_dbi = []
    across_dbi = []
    for angle_deg in track(angles_deg, "pattern"):
        along = optics.radiated(lens, freq_ghz, along_deg=angle_deg - lens.beam.theta_deg)
        across = optics.radiated(lens, freq_ghz, across_deg=angle_deg)
        along_dbi.append(gain_db(leaving * along))
        across_dbi.append(gain_db(leaving * across))
    return Cuts(angles_deg, np.array(along_dbi), np.array(across_dbi))


def beamwidth_deg(angle_deg: NDArray, cut_dbi: NDArray) -> float:
    """The half-power width of a cut's highest lobe."""
    from scipy.signal import peak_widths  # slow to import

    widths, *_ = peak_widths(10 ** (cut_dbi / 10), [cut_dbi.argmax()])
    step_deg = angle_deg[1] - angle_deg[0]
    return widths[0] * step_deg


def side_lobe_db(cuts: Cuts) -> float:
    """The highest side lobe of either cut, relative to the peak of both."""
    from scipy.signal import find_peaks  # slow to import

    side_lobes_db = [NO_SIDE_LOBE_DB]
    for cut_dbi in (cuts.along_dbi, cuts.across_dbi):
        peaks, _ = find_peaks(cut_dbi)
        lobes_db = np.sort(cut_dbi[peaks]) - cuts.peak_dbi
        side_lobes_db.extend(lobes_db[:-1])  # the highest is the main lobe
    return max(side_lobes_db)


def efficiencies(lens: Lens, freq_ghz: float, t: NDArray) -> Efficiencies:
    layout = lens.layout
    incident = optics.incident(lens, freq_ghz)
    caught = np.sum(np.abs(incident) ** 2)
    transmitted = np.sum(np.abs(incident * t) ** 2)
    scan = np.cos(np.radians(lens.beam.theta_deg))
    wavelength_mm = C_MM_GHZ / freq_ghz

    # Three gains: as it is; with every site in phase; with the same power spread evenly too.
    terms = optics.paths(lens, freq_ghz) * t
    gain = abs(terms.sum()) ** 2
    in_phase_gain = np.abs(terms).sum() ** 2
    uniform_gain = 4 * np.pi * layout.cells_mm2 / wavelength_mm**2 * scan * transmitted
    return Efficiencies(
        spillover=caught,
        taper=in_phase_gain / uniform_gain,
        transmission=transmitted / caught,
        phase=gain / in_phase_gain,
        scan=scan,
        fill=layout.cells_mm2 / layout.aperture.area_mm2,
    )


def figures(lens: Lens, freq_ghz: float, t: NDArray, cuts: Cuts) -> dict[str, float]:
    """The figures of merit, by their names in lens.json."""
    terms = optics.paths(lens, freq_ghz) * t
    factors = efficiencies(lens, freq_ghz, t)
    transmitted_db = 10 * np.log10(factors.spillover * factors.transmission)
    named = {
        "gain_dbi": gain_db(terms),
        "directivity_dbi": gain_db(terms) - transmitted_db,
        "beamwidth_along_deg": beamwidth_deg(cuts.angle_deg, cuts.along_dbi),
        "beamwidth_across_deg": beamwidth_deg(cuts.angle_deg, cuts.across_dbi),
    }
    if lens.beam.focus_mm < optics.FAR_MM:
        # Per unit of power, the density is gain / sphere at the focus and 1 / cells in the wave.
        sphere_mm2 = 4 * np.pi * lens.beam.focus_mm**2
        named["focus_gain_db"] = gain_db(terms * np.sqrt(lens.layout.cells_mm2 / sphere_mm2))
    named["side_lobe_db"] = side_lobe_db(cuts)
    named["aperture_efficiency"] = math.prod(factors)
    return named | factors._asdict()


def predict(lens: Lens, freq_ghz: NDArray, t: NDArray) -> Prediction:
    """From what the sites transmit, t (site, freq). The design frequency is freq_ghz[0]."""
    design_ghz = freq_ghz[0]
    design_t = t[:, 0]
    cuts = take_cuts(lens, design_ghz, design_t)
    rising = np.argsort(freq_ghz)
    gain_dbi = [gain_db(optics.paths(lens, freq_ghz[n]) * t[:, n]) for n in rising]
    return Prediction(
        t=design_t,
        figures=figures(lens, design_ghz, design_t, cuts),
        cuts=cuts,
        freq_ghz=freq_ghz[rising],
        gain_dbi=np.array(gain_dbi),
    )
