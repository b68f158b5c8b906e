"""The ideal of local periodicity: at each site a cell transmits as among copies of itself.

It is false wherever neighbours differ. It serves to choose the first cells, and as a yardstick.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import C_MM_GHZ
from common import cells
from common.progress import track
from design.tolerances import as_made
from transmitarray import optics
from transmitarray.optics import Condition, Lens, gain_db
from transmitarray.pattern import Cuts, cut_angles_deg


class Efficiencies(NamedTuple):
    """The factors of the ideal's aperture efficiency."""

    spillover: float  # the share of the feed's power that falls on the cells
    taper: float  # for uneven amplitude
    transmission: float  # |T|^2, weighted by the power on each cell
    phase: float  # for the phase errors that remain
    scan: float  # cos(theta) of the beam
    fill: float  # the cells' area over the aperture's


def transmission(lens: Lens, w: NDArray, condition: Condition) -> NDArray:
    """Co-polar t (cell,) of the cells w (cell, layer), at normal incidence."""
    distinct, which = np.unique(cells.keys(w), return_index=True, return_inverse=True)[1:]
    stack, legs = as_made(lens.layout.stack, w[distinct], condition.deviation)
    t = np.zeros(len(legs), complex)
    for share, pol in zip(condition.jones, ("tm", "te"), strict=True):
        if share:
            t += abs(share) ** 2 * mom.solve(stack, legs, [condition.freq_ghz], pol=pol).t[:, 0]
    return t[which]


def gain_dbi(lens: Lens, w: NDArray, condition: Condition) -> float:
    """Of the cells alone, by rays, and without the wave that spills past them."""
    return gain_db(optics.paths(lens, condition.freq_ghz) * transmission(lens, w, condition))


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


def cuts_of(
    lens: Lens, freq_ghz: float, leaving: NDArray, beyond: optics.Beyond | None = None
) -> Cuts:
    """Of sites that send the waves `leaving` (site,), and of any wave from beyond them."""
    angles_deg = cut_angles_deg(lens, freq_ghz)
    gains_dbi = np.zeros((2, len(angles_deg)))
    for n, angle_deg in enumerate(track(angles_deg, "pattern")):
        for cut, off_deg in enumerate([(angle_deg - lens.beam.theta_deg, 0), (0, angle_deg)]):
            terms = leaving * optics.radiated(lens, freq_ghz, *off_deg)
            gains_dbi[cut, n] = gain_db(np.append(terms, beyond(*off_deg) if beyond else 0))
    return Cuts(angles_deg, *gains_dbi)
