"""The source on the axis: its pattern, from cos^q or from a horn's table, and its polarisation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.interpolate import CubicSpline

from common import tables
from common.errors import BadInput
from common.files import File
from transmitarray.layout import Aperture

FAR_MM = 1e9  # a plane wave comes from here, and the far field is taken here
RIM_POWER_RATIO = 10  # 10 dB of edge taper: the usual balance of spillover against taper
MAX_DEFAULT_Q = 100
COLUMNS = ["theta_deg", "e_plane_db", "h_plane_db"]
MAX_ROWS = 100_000
MAX_STEP_DEG = 30
LAST_ROW_DB = -15  # a table that ends above this leaves too much of the feed's power unknown
HALVES_DB = 3  # by which a table's two halves may differ within the main beam
MAIN_BEAM_DB = -10
POWER_POINTS = 3601

Jones = tuple[complex, complex]  # Ex and Ey, as drawn: x to the right and y up, seen from the feed
X: Jones = (1, 0)
Y: Jones = (0, 1)
ROOT_HALF = 0.5**0.5
# The waves that a lens must pass. A right-handed one turns clockwise, seen from the feed.
POLARISATIONS: dict[str, list[Jones]] = {
    "x": [X],
    "y": [Y],
    "dual": [Y, X],
    "rhcp": [(ROOT_HALF, -1j * ROOT_HALF)],
    "lhcp": [(ROOT_HALF, 1j * ROOT_HALF)],
}


class Horn(NamedTuple):
    """Its directivity in two planes. It is taken to have one phase centre, and no other lobes."""

    name: str
    theta_deg: NDArray  # (angle,), from 0
    dbi: NDArray  # (E or H plane, angle)


class Feed(NamedTuple):
    distance_mm: float  # from its phase centre to the incident face
    q: float  # its field is cos^q, unless it is a horn
    horn: Horn | None = None

    @property
    def is_plane_wave(self) -> bool:
        return self.distance_mm >= FAR_MM

    @property
    def name(self) -> str:
        return self.horn.name if self.horn else f"q = {self.q:.3g}"

    def planes(self, cos_theta: NDArray) -> NDArray:
        """(E or H plane, direction): the root of the directivity."""
        if self.horn is None:
            return np.tile(np.sqrt(2 * (2 * self.q + 1)) * cos_theta**self.q, (2, 1))
        theta_deg = np.degrees(np.arccos(cos_theta))
        field = CubicSpline(
            self.horn.theta_deg, 10 ** (self.horn.dbi / 20), axis=1, bc_type="clamped"
        )
        return np.where(theta_deg <= self.horn.theta_deg[-1], field(theta_deg).clip(min=0), 0)

    def mean_directivity(self, cos_theta: NDArray) -> NDArray:
        return np.mean(self.planes(cos_theta) ** 2, axis=0)


PLANE_WAVE = Feed(distance_mm=FAR_MM, q=0)


def default_q(aperture: Aperture, distance_mm: float) -> float:
    """The q that puts the rim 10 dB down. A rectangle's rim counts as at sqrt(XY) / 2."""
    tan_sq = aperture.size_mm.prod() / (2 * distance_mm) ** 2
    # The field at the rim is cos^(q + 1), where one power is for the longer path. So the power
    # there is lower by (1 + tan^2)^(q + 1).
    q = np.log(RIM_POWER_RATIO) / np.log1p(tan_sq) - 1
    return np.clip(q, 0, MAX_DEFAULT_Q)


def one_half(path: File, theta_deg: NDArray, db: NDArray) -> tuple[NDArray, NDArray]:
    """A cut through the axis has both signs of theta. Its two halves are averaged."""
    if len(np.unique(theta_deg)) < len(theta_deg):
        values, counts = np.unique(theta_deg, return_counts=True)
        raise BadInput(f"{path}: theta_deg = {values[counts > 1][0]:g} stands twice")
    if abs(theta_deg).max() > 360:
        raise BadInput(f"{path}: theta_deg = {abs(theta_deg).max():g} is more than a turn")
    off_axis_deg, which = np.unique(
        abs((theta_deg + 180) % 360 - 180).round(6), return_inverse=True
    )
    mean_db = np.array([np.bincount(which, plane) for plane in db]) / np.bincount(which)
    uneven = (2 * abs(db - mean_db[:, which]) > HALVES_DB) & (db > db.max() + MAIN_BEAM_DB)
    if uneven.any():
        at = f"theta_deg = {theta_deg[uneven.any(axis=0)][0]:g}"
        cause = f"the two halves differ by over {HALVES_DB} dB"
        raise BadInput(f"{path}: at {at} {cause}; the feed must face the lens")
    return off_axis_deg, mean_db


def read_horn(path: File) -> Horn:
    """A CSV file of levels in dB, on any reference. They are scaled to a unit of power."""
    header, rows = tables.read(path, set(COLUMNS).issubset, f"the columns {', '.join(COLUMNS)}")
    values = tables.columns(path, header, rows, COLUMNS)
    if len(values) > MAX_ROWS:
        raise BadInput(f"{path}: {len(values):,} rows are over the limit of {MAX_ROWS:,}")
    theta_deg, db = one_half(path, values[:, 0], values[:, 1:].T)
    db -= db.max()
    if theta_deg[0] != 0 or len(theta_deg) < 3 or np.diff(theta_deg).max() > MAX_STEP_DEG:
        wanted = f"from 0 in steps of at most {MAX_STEP_DEG} degrees"
        raise BadInput(f"{path}: theta_deg = {theta_deg[:3].tolist()} ... must run {wanted}")
    if db[:, -1].max() > LAST_ROW_DB:
        level = (
            f"ends at theta_deg = {theta_deg[-1]:g}, only {-db[:, -1].max():.3g} dB below its peak"
        )
        raise BadInput(
            f"{path}: {level}; give levels in dB and angles in degrees, down to {LAST_ROW_DB} dB"
        )
    if np.ptp(db[:, 0]) > 1:
        cause = f"the planes differ by {np.ptp(db[:, 0]):.3g} dB"
        raise BadInput(f"{path}: {cause} at theta_deg = 0, where they are one")
    theta = np.linspace(0, np.pi, POWER_POINTS)
    horn = Horn(str(path), theta_deg, db)
    power = (
        np.trapezoid(Feed(0, 0, horn).mean_directivity(np.cos(theta)) * np.sin(theta), theta) / 2
    )
    return horn._replace(dbi=db - 10 * np.log10(power))
