"""From a solver's S21 to our t. Nothing else on the way in changes a sign or a reference plane.

                     CST and HFSS        ours
    time             exp(+jwt)           exp(-iwt)
    a delay is       negative phase      positive phase
    measured from    port to port        face to face

With the ports in air, d1 and d2 from the faces, and at normal incidence:

    t = conj(S21) exp(-i k0 (d1 + d2))

An empty cell of thickness h has S21 = exp(-j k0 (d1 + h + d2)), and so t = exp(+i k0 h).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ
from common.errors import BadInput
from common.headings import OUR_T, Part
from exchange.curves import Curve

MAX_PASSIVE_DB = 0.1  # mesh error can lift a nearly lossless cell a little above 0 dB


class Setup(NamedTuple):
    """What no export states of the user's model."""

    unit: str  # of lengths that are written without one
    air_mm: float  # d1 + d2
    flip_sign: bool  # whether the phase has the sign opposite to its layout's
    design_ghz: float  # the stack's frequency


def k0_per_mm(freq_ghz: NDArray | float) -> NDArray | float:
    return 2 * np.pi * freq_ghz / C_MM_GHZ


def to_our_t(s21: NDArray, freq_ghz: NDArray, label: str, setup: Setup) -> NDArray:
    """t (freq,) from the s21 (freq,) of the curves with this label."""
    is_plus_jwt = label != OUR_T  # any S-parameter; only tables of t have our sign already
    if setup.flip_sign:
        is_plus_jwt = not is_plus_jwt
    if is_plus_jwt:
        s21 = s21.conj()
    air_delay_rad = k0_per_mm(freq_ghz) * setup.air_mm
    return s21 * np.exp(-1j * air_delay_rad)


def linear_part(curve: Curve, mag_is_db: bool) -> Curve:
    if curve.part == "db" or (curve.part == "mag" and mag_is_db):
        return curve._replace(part="mag", values=10 ** (curve.values / 20))
    if curve.part == "t2":
        return curve._replace(part="mag", values=np.sqrt(curve.values))
    # As a unit phasor, a phase of 180 degrees equals one of -180.
    if curve.part in ("deg", "angle"):
        return curve._replace(part="phase", values=np.exp(1j * np.radians(curve.values)))
    if curve.part == "rad":
        return curve._replace(part="phase", values=np.exp(1j * curve.values))
    return curve


def values_of(curves: list[Curve], part: Part) -> NDArray:
    return np.concatenate([[], *(curve.values for curve in curves if curve.part == part)])


def magnitudes_are_db(curves: list[Curve]) -> bool:
    """CST also heads decibels "Magnitude". Those of a passive cell are negative."""
    magnitudes = values_of(curves, "mag")
    negative = (magnitudes < 0).sum()
    if 0 < negative <= (magnitudes > MAX_PASSIVE_DB).sum():
        cause = f"has magnitudes from {np.nanmin(magnitudes):g} to {np.nanmax(magnitudes):g}"
        remedy = "leave the values of a failed run empty"
        raise BadInput(f"{curves[0].path}: {cause}, which are neither linear nor dB; {remedy}")
    return bool(negative)


def check_angles_are_degrees(curves: list[Curve]) -> None:
    """Of phases that state no unit, only their size can show it."""
    angles = values_of(curves, "angle")
    if len(angles) and not (np.abs(angles) > 2 * np.pi).any():
        cause = "its phase states no unit, and could be in degrees or in radians"
        raise BadInput(f"{curves[0].path}: {cause}; name the column s21_deg or s21_rad")


def linear_parts(curves: list[Curve]) -> list[Curve]:
    """One file's curves in parts that make up s21 = re + j im, or s21 = mag * phase."""
    check_angles_are_degrees(curves)
    mag_is_db = magnitudes_are_db(curves)
    return [linear_part(curve, mag_is_db) for curve in curves]
