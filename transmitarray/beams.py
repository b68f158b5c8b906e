"""The feed and the receiver as sums of plane waves, which is how the array solver takes them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom.array import finite, waves
from mom.array.finite import Directions
from transmitarray import optics
from transmitarray.feed import FAR_MM, Jones
from transmitarray.layout import Layout, period_mm
from transmitarray.optics import Lens


class Receiver(NamedTuple):
    """It sums `meter` times the transmitted far field, and the square of that is a gain."""

    directions: Directions
    meter: NDArray  # (direction, pol)


def ludwig(sines: NDArray, jones: Jones) -> NDArray:
    """(direction, pol): the unit field of a polarisation, by Ludwig's third definition."""
    return waves.unit_vectors(sines) @ np.array(jones)


def component(directions: Directions, far_field: NDArray, jones: Jones) -> NDArray:
    """(direction,): that of one polarisation in a far field (direction, pol)."""
    return np.sum(far_field * ludwig(directions.sines, jones).conj(), axis=1)


def crossed(jones: Jones) -> Jones:
    x, y = jones
    return (np.conj(y), -np.conj(x))


def longest_path_mm(lens: Lens) -> float:
    """Across the lens, or from its rim to the feed or the focus."""
    diameter_mm = 2 * lens.layout.radius_mm.max() + period_mm(lens.layout.stack).max()
    focal_mm = [mm for mm in (lens.feed.distance_mm, lens.beam.focus_mm) if mm < FAR_MM]
    return max([diameter_mm, *(mm + diameter_mm / 2 for mm in focal_mm)])


def hemisphere(lens: Lens, freq_ghz: float) -> Directions:
    return finite.hemisphere(optics.wavenumber(freq_ghz) * longest_path_mm(lens))


def lattice_waves(layout: Layout, k_per_mm: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """exp(ikx) (wave, column) and exp(iky) (wave, row), and each site's column and row."""
    x_mm, column = np.unique(layout.xy_mm[:, 0], return_inverse=True)
    y_mm, row = np.unique(layout.xy_mm[:, 1], return_inverse=True)
    along_x = np.exp(1j * np.outer(k_per_mm[0], x_mm))
    along_y = np.exp(1j * np.outer(k_per_mm[1], y_mm))
    return along_x, along_y, np.array([column, row])


def at_cells(lens: Lens, freq_ghz: float, everywhere: Directions, far_field: NDArray) -> NDArray:
    """(site,): the wave at each cell that has this far field (direction,), as optics.incident."""
    k = optics.wavenumber(freq_ghz)
    amplitudes = (
        1j * k / (2 * np.pi) * far_field * everywhere.cos_theta**0.5 * everywhere.solid_angle
    )
    along_x, along_y, index = lattice_waves(lens.layout, k * everywhere.sines)
    return (along_x.T * amplitudes @ along_y)[*index] * lens.layout.cell_mm2**0.5


def from_sites(layout: Layout, k_per_mm: NDArray, field: NDArray) -> NDArray:
    """(wave,): the spectrum, in mm^2, of cells that each hold an even field (site,)."""
    along_x, along_y, index = lattice_waves(layout, -k_per_mm)
    on_lattice = np.zeros(index.max(axis=1) + 1, complex)
    on_lattice[*index] = field
    of_cell = np.sinc(k_per_mm.T * period_mm(layout.stack) / (2 * np.pi)).prod(axis=1)
    return (along_x @ on_lattice * along_y).sum(axis=1) * of_cell * layout.cell_mm2


def even_beam(lens: Lens, freq_ghz: float, directions: Directions) -> NDArray:
    """(direction,): the far field of a wave that just fills the cells, in any unit."""
    k_per_mm = optics.wavenumber(freq_ghz) * directions.sines
    spectrum = from_sites(lens.layout, k_per_mm, np.ones(len(lens.layout.places)))
    return -1j * (1 + directions.cos_theta) * spectrum


def source(lens: Lens, freq_ghz: float, jones: Jones, directions: Directions) -> NDArray:
    """The far field (direction, pol) of a unit of power, from the centre of the incident face."""
    feed = lens.feed
    if feed.is_plane_wave:
        everywhere = hemisphere(lens, freq_ghz)
        power = abs(even_beam(lens, freq_ghz, everywhere)) ** 2 @ everywhere.solid_angle
        field = even_beam(lens, freq_ghz, directions)[:, None] / power**0.5
    else:
        delay = np.exp(1j * optics.wavenumber(freq_ghz) * feed.distance_mm * directions.cos_theta)
        field = (feed.planes(directions.cos_theta) * delay).T / (4 * np.pi) ** 0.5
    return field * ludwig(directions.sines, jones)


def focus_weights(freq_ghz: float, directions: Directions, points_mm: NDArray) -> NDArray:
    """(point, direction): what a unit far field adds to E r at some points (point, xyz)."""
    k = optics.wavenumber(freq_ghz)
    paths_mm = points_mm @ np.vstack([directions.sines, directions.cos_theta])
    r_mm = np.linalg.norm(points_mm, axis=1, keepdims=True)
    return 1j * k * r_mm / (2 * np.pi) * np.exp(1j * k * (paths_mm - r_mm)) * directions.solid_angle


def receiver(lens: Lens, freq_ghz: float, jones: Jones) -> Receiver:
    """In the beam, or at the focus."""
    point_mm = optics.observer_mm(lens.beam, 0, 0)
    if lens.beam.focus_mm >= FAR_MM:
        directions = finite.towards(point_mm[:2, None] / FAR_MM)
        weights = np.ones(1)
    else:
        directions = hemisphere(lens, freq_ghz)
        (weights,) = focus_weights(freq_ghz, directions, point_mm[None])
    meter = (4 * np.pi) ** 0.5 * weights[:, None] * ludwig(directions.sines, jones).conj()
    return Receiver(directions, meter)
