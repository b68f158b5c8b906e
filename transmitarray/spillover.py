"""The feed's wave at the sites, and the part of it that misses them, by scalar diffraction.

Within a few wavelengths of a feed, rays are not yet true. So its field is summed here from plane
waves, with the mean of its two planes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from design.tolerances import as_made
from mom import lines
from mom.array.smooth import gauss_panels
from transmitarray import optics
from transmitarray.optics import Condition, Lens

MAX_RADIANS = 3000  # from a feed that is farther off, rays are true


class Spillover(NamedTuple):
    """What the wave that misses the cells adds to the root of the gain."""

    through_board: complex  # as the array solver has it: the bare board goes on without end
    through_air: complex  # if the board ended with the cells


def bare_board(lens: Lens, condition: Condition, sin_theta: NDArray) -> NDArray:
    """(2, angle): t of the board without copper, as the mean of TM and TE, and of as much air."""
    stack, _ = as_made(lens.layout.stack, np.zeros(0), condition.deviation)
    k0 = optics.wavenumber(condition.freq_ghz) * stack.mm
    t = []
    for tm in (True, False):
        y = lines.line(lines.AIR, k0 * sin_theta, tm, k0).y
        a, b, c, d, scale = lines.chain(stack.slabs, k0 * sin_theta, tm, k0)
        t.append(2 * scale / (a + b * y + c / y + d))
    thickness = sum(slab.thickness for slab in stack.slabs)
    return np.array([np.mean(t, axis=0), np.exp(1j * k0 * thickness * np.sqrt(1 - sin_theta**2))])


def arriving(lens: Lens, condition: Condition) -> NDArray:
    """(3, site): optics.incident by waves; the same behind the bare board, and behind air."""
    layout, feed, *_ = lens
    k = optics.wavenumber(condition.freq_ghz)
    radians = k * (feed.distance_mm + layout.radius_mm.max())
    if radians > MAX_RADIANS:
        passed = bare_board(lens, condition, np.sin(optics.incidence_rad(lens)))
        return optics.incident(lens, condition.freq_ghz) * np.vstack(
            [np.ones(passed.shape[1]), passed]
        )
    theta, weights = gauss_panels(np.pi / 2, radians + 10 * feed.q**0.5 + 30)
    cos_theta = np.cos(theta)
    far_field = feed.planes(cos_theta).mean(axis=0) * np.exp(1j * k * feed.distance_mm * cos_theta)
    waves = 1j * k * far_field * np.sin(theta) * cos_theta**0.5 * weights
    passed = np.vstack([np.ones(len(theta)), bare_board(lens, condition, np.sin(theta))])
    radii_mm, which = np.unique(layout.radius_mm, return_inverse=True)
    fields = (passed * waves) @ special.j0(k * np.outer(np.sin(theta), radii_mm))
    return fields[:, which] * np.sqrt(layout.cell_mm2 / (4 * np.pi))


def feeds_own(
    lens: Lens, condition: Condition, along_deg: float = 0, across_deg: float = 0
) -> NDArray:
    """(2,): the feed's far field through the bare board and through air."""
    x, y, z = optics.observer_mm(lens.beam, along_deg, across_deg) / lens.beam.focus_mm
    cos_theta = np.array([abs(z)])
    k = optics.wavenumber(condition.freq_ghz)
    delay = np.exp(1j * k * lens.feed.distance_mm * cos_theta)
    passed = bare_board(lens, condition, np.array([min(np.hypot(x, y), 1 - 1e-9)]))
    return (passed * lens.feed.planes(cos_theta).mean(axis=0) * delay)[:, 0]


def spillover_of(lens: Lens, condition: Condition) -> Spillover:
    """All that the bare board would pass, less what it would pass within the cells."""
    if lens.feed.is_plane_wave:  # it just fills the cells
        return Spillover(0j, 0j)
    within = arriving(lens, condition)[1:] @ optics.radiated(lens, condition.freq_ghz)
    return Spillover(*(feeds_own(lens, condition) - within))
