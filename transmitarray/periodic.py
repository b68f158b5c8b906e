"""Local periodicity: at each site, a cell transmits as it would among copies of itself.

Solving every cell at every site's own angle would be too expensive. So the cells are solved for
a few plane waves in the H-plane and the E-plane, and interpolated: as a polynomial in
sin^2(theta) within a plane, and as sin^2(phi) between the two. E is along y.
"""

import math
from typing import NamedTuple

import numpy as np
from einops import einsum
from numpy.typing import NDArray

import mom
from common.progress import track
from transmitarray import optics
from transmitarray.choice import Cells
from transmitarray.optics import Lens

MAX_STEP_DEG = 15  # between solved angles; docs/lens.md gives the error that this leaves


class Wave(NamedTuple):
    theta_deg: float
    phi_deg: float
    pol: str


class ObliqueResponse(NamedTuple):
    """The t of any cell at any site, as a weighted sum over the solved waves."""

    weights: NDArray  # (site, wave)
    t: NDArray  # complex (wave, cell, freq)

    def of_every_cell(self) -> NDArray:
        """t (site, cell) at the first frequency."""
        return self.weights @ self.t[:, :, 0]

    def of_chosen(self, chosen: NDArray) -> NDArray:
        """t (site, freq), given the index (site,) of the cell at each site."""
        return einsum(self.weights, self.t[:, chosen], "site wave, wave site freq -> site freq")


def interpolation_weights(theta_rad: NDArray, solved_rad: NDArray) -> NDArray:
    """The weights (site, angle) of a polynomial in sin^2(theta) through the solved angles."""
    powers_at_sites = np.vander(np.sin(theta_rad) ** 2, len(solved_rad))
    powers_solved = np.vander(np.sin(solved_rad) ** 2)
    return powers_at_sites @ np.linalg.inv(powers_solved)


def oblique_response(lens: Lens, cells: Cells, freq_ghz: NDArray) -> ObliqueResponse:
    """Solve the cells over the lens's angles of incidence. cells.t belongs to freq_ghz[0]."""
    theta_rad = optics.incidence_rad(lens)
    steps = math.ceil(np.degrees(theta_rad.max()) / MAX_STEP_DEG)
    solved_rad = np.linspace(0, theta_rad.max(), steps + 1)
    h_plane = [Wave(theta_deg, 0.0, "te") for theta_deg in np.degrees(solved_rad)]
    e_plane = [Wave(theta_deg, 90.0, "tm") for theta_deg in np.degrees(solved_rad)]
    solved = []
    for wave in track(h_plane + e_plane, "angles"):
        t, _ = mom.solve(lens.layout.stack, cells.w, freq_ghz, **wave._asdict())
        solved.append(t)

    # The solver supplies only the change with angle and frequency, so a LUT that was calibrated
    # on other data keeps its calibration.
    calibration = cells.t / solved[0][:, 0]
    t = np.array(solved) * calibration[:, None]
    t /= np.maximum(np.abs(t), 1)  # cells are passive

    x_mm, y_mm = lens.layout.xy_mm.T
    e_plane_share = np.sin(np.arctan2(y_mm, x_mm))[:, None] ** 2
    in_plane = interpolation_weights(theta_rad, solved_rad)
    weights = np.hstack([in_plane * (1 - e_plane_share), in_plane * e_plane_share])
    return ObliqueResponse(weights, t)
