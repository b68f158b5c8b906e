"""Refuse runs with a variable that may be an angle of incidence, unless it is zero.

A variable may be one if its unit is an angle's, whatever its name. CST writes no units, so a bare
number goes by its name. What neither shows is left to the comparison with our solver.
"""

import re
from collections.abc import Collection
from functools import cache

from cell import Stack
from common.errors import BadInput
from common.headings import GHZ_PER_UNIT, MESH_PASS, QUANTITY, RUN_ID, number_of
from exchange.curves import Curve
from exchange.units import MM_PER_UNIT

ANGLE_UNITS = ("deg", "degs", "degree", "degrees", "°", "rad", "radian", "radians", "mrad")
POLAR = re.compile(r"thet|teta|θ|ϑ|incid|aoi|obliq")
AZIMUTH = re.compile(r"(?<![a-z])(?:phi|az)(?![a-z])|^phi|phi$|azim|φ|ϕ")
# Short words count only whole: "ang" is also in "range", and "inc" in "inch". A thickness is often
# "th", so that counts only with a word for the wave.
ANGULAR = re.compile(
    r"""(?<!rect)(?<!tri) angl | scan | elev | tilt | steer | squint | zenith | winkel | degree | °
    | (?<![a-z]) (?: ang | inc | tht | alpha | alfa | beta | psi | deg | k[xyt] ) (?![a-z])
    | (?<![a-z]) (?: th_?(?:i|in|inc|0) | (?:inc|in)_?(?:th|ang) | ang_?(?:i|in|inc) ) $
    | _rad $""",
    re.VERBOSE,
)
# HFSS's own Phase of the excitation, and the phases that tables of results list beside t.
OTHER_PHASES = re.compile(r"^phase$|target|error|spread")
PLAUSIBLE_DEG = (10, 80)  # a smaller angle changes t by less than a mesh does
MAX_POSSIBLE_ANGLES = 8  # each costs two solves


@cache  # every run repeats the names
def may_be_angle(name: str, unit: str) -> bool:
    if POLAR.search(name):
        return unit not in MM_PER_UNIT
    if OTHER_PHASES.search(name) or unit in MM_PER_UNIT or unit in GHZ_PER_UNIT:
        return False
    return unit in ANGLE_UNITS or bool(AZIMUTH.search(name) or ANGULAR.search(name))


def is_nonzero_angle(name: str, text: str) -> bool:
    """An expression, or an empty field, is not known to be zero."""
    found = QUANTITY.fullmatch(text)
    if not found:
        return may_be_angle(name, "") or text.endswith(("deg", "°"))
    return may_be_angle(name, found["unit"]) and number_of(found) != 0


def check_angle(curve: Curve, name: str, stack: Stack) -> None:
    """Refuse a curve for its variable `name`, which is an angle other than zero."""
    stated = f"{curve.where}: {name} = {curve.params[name][:40]}"
    if POLAR.search(name):
        raise BadInput(f"{stated}; export the runs at normal incidence")
    if AZIMUTH.search(name) and any(map(POLAR.search, curve.params)):
        # At normal incidence it only turns the polarisation, which a square lattice of crosses
        # does not feel.
        if stack.period[0] == stack.period[1] and len(stack.sheets) == stack.depth:
            return
        raise BadInput(f"{stated} turns the polarisation, which this stack feels; export it at 0")
    remedy = f"export the runs at normal incidence, or if it is not one, add --unrelated {name!r}"
    raise BadInput(f"{stated} may be an angle of incidence; {remedy}")


def check_normal(curves: list[Curve], stack: Stack, accounted_for: Collection[str]) -> None:
    """`accounted_for` names the legs, and the variables that the user has declared harmless."""
    harmless: set[tuple[str, str]] = set()
    for curve in curves:
        for name, text in sorted(curve.params.items() - harmless):
            if name not in accounted_for and is_nonzero_angle(name, text):
                check_angle(curve, name, stack)
            else:
                harmless.add((name, text))


def possible_angles(curves: list[Curve], accounted_for: Collection[str]) -> list[float]:
    """The bare numbers of the first and last runs alike that have the size of an angle."""
    shared = set(curves[0].params.items()) & set(curves[-1].params.items())
    low, high = PLAUSIBLE_DEG
    angles_deg = set()
    for name, text in shared:
        found = QUANTITY.fullmatch(text)
        if found and not found["unit"] and name not in (*accounted_for, RUN_ID, MESH_PASS):
            angles_deg.add(number_of(found))
    return sorted(x for x in angles_deg if low <= x <= high)[:MAX_POSSIBLE_ANGLES]
