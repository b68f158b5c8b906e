"""The path of the wave by rays: from the feed to each site, and from each site into the beam.

A lens whose sites transmit t (site,) has the gain |sum(incident * t * radiated)|^2.
Time goes as exp(-iwt), so a path of length r gives exp(ikr).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ, check_passes
from common.errors import BadInput
from design.tolerances import Deviation
from transmitarray.feed import FAR_MM, Feed, Jones
from transmitarray.layout import Layout, Mirrors, describe, period_mm

MAX_OFF_AXIS_DEG = 75  # for the beam, and for the rim as the feed or the focus sees it
# The root of the share of the feed's power that the sites catch. It passes 1 only where the
# sites sample the feed's beam too coarsely.
MAX_CAUGHT_FIELD = 1.01
ZERO_SINE = 1e-12
NULL_FIELD = 1e-10  # so a perfect null reads -200 dB


class Beam(NamedTuple):
    theta_deg: float = 0.0  # from the axis
    phi_deg: float = 0.0  # from x towards y
    focus_mm: float = FAR_MM  # from the centre of the far face, along the beam

    @property
    def mirrors(self) -> Mirrors:
        """Those that the lens of this beam has."""
        x, y, _ = observer_mm(self, 0, 0) / self.focus_mm
        return bool(abs(x) < ZERO_SINE), bool(abs(y) < ZERO_SINE)


class Condition(NamedTuple):
    """What a lens is solved under."""

    freq_ghz: float
    deviation: Deviation
    jones: Jones


Beyond = Callable[[float, float], complex]  # what else arrives, so many degrees along and across


class Lens(NamedTuple):
    """What is asked for, before any cell is chosen."""

    layout: Layout
    feed: Feed
    beam: Beam
    pol: str = "y"  # a key of feed.POLARISATIONS


def wavenumber(freq_ghz: float) -> float:
    """In rad/mm."""
    return 2 * np.pi * freq_ghz / C_MM_GHZ


def incidence_rad(lens: Lens) -> NDArray:
    """The angle of incidence (site,) at each site."""
    if lens.feed.is_plane_wave:
        return np.zeros(len(lens.layout.places))
    return np.arctan2(lens.layout.radius_mm, lens.feed.distance_mm)


def incident(lens: Lens, freq_ghz: float) -> NDArray:
    """The wave (site,) at each site. Its square is the site's share of the source's power."""
    feed = lens.feed
    r_mm = np.hypot(lens.layout.radius_mm, feed.distance_mm)
    if feed.is_plane_wave:
        return np.full(len(r_mm), len(r_mm) ** -0.5, complex)
    delay = np.exp(1j * wavenumber(freq_ghz) * r_mm)
    cos_theta = feed.distance_mm / r_mm
    directivity = feed.mean_directivity(cos_theta)
    solid_angle = lens.layout.cell_mm2 * cos_theta / r_mm**2
    return np.sqrt(directivity * solid_angle / (4 * np.pi)) * delay


def observer_mm(beam: Beam, along_deg: float, across_deg: float) -> NDArray:
    """The point (x, y, z) on the sphere through the focus that lies so far off the beam."""
    theta = np.radians(beam.theta_deg + along_deg)
    phi = np.radians(beam.phi_deg)
    across = np.radians(across_deg)
    in_plane = np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])
    normal = np.array([-np.sin(phi), np.cos(phi), 0])  # to the plane of the beam
    return beam.focus_mm * (np.cos(across) * in_plane + np.sin(across) * normal)


def radiated(
    lens: Lens, freq_ghz: float, along_deg: float = 0.0, across_deg: float = 0.0
) -> NDArray:
    """What a unit wave leaving each site adds (site,) to the root of the gain.

    The angles are off the beam: in the plane that holds it and the axis, and across that plane.
    Each cell is a small aperture, with the gain 4 pi A cos(theta) / wavelength^2.
    """
    k = wavenumber(freq_ghz)
    cell_mm2 = lens.layout.cell_mm2
    site_x, site_y = lens.layout.xy_mm.T
    x, y, z = observer_mm(lens.beam, along_deg, across_deg)
    r_mm = np.sqrt((x - site_x) ** 2 + (y - site_y) ** 2 + z**2)
    # A cell is no point source: its field stops growing within its own size.
    spread_mm = np.maximum(r_mm, np.sqrt(cell_mm2))
    cos_theta = abs(z) / spread_mm
    cell_gain = k**2 * cell_mm2 / np.pi * cos_theta
    # The path less the focus's distance, in a form that loses no digits to a far one
    further_mm = (site_x * (site_x - 2 * x) + site_y * (site_y - 2 * y)) / (
        r_mm + lens.beam.focus_mm
    )
    return -1j * np.sqrt(cell_gain) * lens.beam.focus_mm / spread_mm * np.exp(1j * k * further_mm)


def paths(lens: Lens, freq_ghz: float) -> NDArray:
    """What each site adds (site,) to the root of the gain in the beam, if its t is 1."""
    return incident(lens, freq_ghz) * radiated(lens, freq_ghz)


def gain_db(terms: NDArray | complex) -> float:
    """The gain from what each site adds (site,) to its root."""
    return 20 * np.log10(max(abs(np.sum(terms)), NULL_FIELD))


def check_lobes(lens: Lens, freq_ghz: float) -> None:
    """Refuse a period that sends a second beam, as strong as the first."""
    stack = lens.layout.stack
    sines = observer_mm(lens.beam, 0, 0)[:2] / lens.beam.focus_mm
    steps = np.diag(C_MM_GHZ / freq_ghz / period_mm(stack))
    if np.linalg.norm(abs(sines) - steps, axis=1).min() < 1:
        beam = f"a beam at {lens.beam.theta_deg:g} degrees and {freq_ghz:g} GHz"
        raise BadInput(
            f"the period of {max(stack.period):g} {stack.unit} gives {beam} a grating lobe"
        )


def check(lens: Lens, highest_ghz: float) -> None:
    """Refuse a lens that no cells on this lattice can make, or that no wave passes."""
    layout, feed, beam, _ = lens
    check_passes(layout.stack, "the stack")
    check_lobes(lens, highest_ghz)
    focal_mm = min(feed.distance_mm, beam.focus_mm)
    rim_deg = np.degrees(np.arctan2(layout.radius_mm.max(), focal_mm))
    if rim_deg > MAX_OFF_AXIS_DEG:
        cause = f"puts the rim {rim_deg:.1f} degrees off the axis, over {MAX_OFF_AXIS_DEG}"
        raise BadInput(f"--focal-mm {focal_mm:g} {cause}")
    if np.linalg.norm(incident(lens, layout.stack.freq_ghz)) > MAX_CAUGHT_FIELD:
        cause = f"lights too small a spot for {describe(layout.stack, layout.aperture)}"
        raise BadInput(f"--focal-mm {feed.distance_mm:g} with {feed.name} {cause}")
