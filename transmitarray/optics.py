"""The path of the wave: from the feed to each site, and from each site into the beam.

A lens whose sites transmit t (site,) has the gain |sum(incident * t * radiated)|^2.
Time goes as exp(-iwt), so a path of length r gives exp(ikr).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ
from common.errors import BadInput
from transmitarray.layout import Aperture, Layout, describe

FAR_MM = 1e9  # a plane wave comes from here, and the far field is taken here
MAX_OFF_AXIS_DEG = 75  # for the beam, and for the rim as the feed or the focus sees it
RIM_POWER_RATIO = 10  # 10 dB of edge taper: the usual balance of spillover against taper
MAX_DEFAULT_Q = 100
# The root of the share of the feed's power that the sites catch. It passes 1 only where the
# sites sample the feed's beam too coarsely.
MAX_CAUGHT_FIELD = 1.01
NULL_FIELD = 1e-10  # so a perfect null reads -200 dB


class Feed(NamedTuple):
    """A source on the axis, with the field pattern cos^q and E along y."""

    distance_mm: float  # from its phase centre to the incident face
    q: float

    @property
    def is_plane_wave(self) -> bool:
        return self.distance_mm >= FAR_MM


PLANE_WAVE = Feed(distance_mm=FAR_MM, q=0)


class Beam(NamedTuple):
    theta_deg: float = 0.0  # from the axis
    phi_deg: float = 0.0  # from x towards y
    focus_mm: float = FAR_MM  # from the centre of the far face, along the beam


class Lens(NamedTuple):
    """What is asked for, before any cell is chosen."""

    layout: Layout
    feed: Feed
    beam: Beam


def default_q(aperture: Aperture, distance_mm: float) -> float:
    """The q that puts the rim 10 dB down. A rectangle's rim counts as at sqrt(XY) / 2."""
    tan_sq = aperture.size_mm.prod() / (2 * distance_mm) ** 2
    # The field at the rim is cos^(q + 1), where one power is for the longer path. So the power
    # there is lower by (1 + tan^2)^(q + 1).
    q = np.log(RIM_POWER_RATIO) / np.log1p(tan_sq) - 1
    return np.clip(q, 0, MAX_DEFAULT_Q)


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
    delay = np.exp(1j * wavenumber(freq_ghz) * r_mm)
    if feed.is_plane_wave:
        return np.sqrt(1 / len(r_mm)) * delay
    cos_theta = feed.distance_mm / r_mm
    directivity = 2 * (2 * feed.q + 1) * cos_theta ** (2 * feed.q)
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
    return np.sqrt(cell_gain) * lens.beam.focus_mm / spread_mm * np.exp(1j * k * r_mm)


def paths(lens: Lens, freq_ghz: float) -> NDArray:
    """What each site adds (site,) to the root of the gain in the beam, if its t is 1."""
    return incident(lens, freq_ghz) * radiated(lens, freq_ghz)


def gain_db(terms: NDArray) -> float:
    """The gain from what each site adds (site,) to its root."""
    return 20 * np.log10(max(abs(terms.sum()), NULL_FIELD))


def check(lens: Lens) -> None:
    """Refuse a feed or a focus that is too close for the sites."""
    layout, feed, beam = lens
    focal_mm = min(feed.distance_mm, beam.focus_mm)
    rim_deg = np.degrees(np.arctan2(layout.radius_mm.max(), focal_mm))
    if rim_deg > MAX_OFF_AXIS_DEG:
        cause = f"puts the rim {rim_deg:.1f} degrees off the axis, over {MAX_OFF_AXIS_DEG}"
        raise BadInput(f"--focal-mm {focal_mm:g} {cause}")
    if np.linalg.norm(incident(lens, layout.stack.freq_ghz)) > MAX_CAUGHT_FIELD:
        cause = f"lights too small a spot for {describe(layout.stack, layout.aperture)}"
        raise BadInput(f"--focal-mm {feed.distance_mm:g} with q = {feed.q:.3g} {cause}")
