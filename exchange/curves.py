"""What every reader gives: curves against frequency, or the rows of a list of cells.

A run is one solve of one cell. All names are in lower case.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

from numpy.typing import NDArray

from common.errors import BadInput

# A run's parameters as written, with or without a unit: {"w1": "0.5mm", "theta": "0"}.
Params = dict[str, str]
# What a curve shows of a complex number: "t2" is |T|^2, "angle" a phase that states no unit, and ""
# is unknown. No file holds "phase", the unit phasor that conventions.py makes of every angle.
Part = Literal["re", "im", "mag", "db", "t2", "deg", "rad", "angle", "phase", ""]

OUR_T = "t"  # the label of a transmission that is already in our conventions
RUN_ID = "3d run id"  # CST's run number, which is kept among the parameters
MESH_PASS = "pass"  # the step of an adaptive mesh, likewise
QUANTITY = re.compile(r"(?P<number>[-+]?\d{0,20}[.,]?\d+(?:e[-+]?\d\d?)?) *(?P<unit>[a-z°]*)")


class Curve(NamedTuple):
    """One part of one quantity, in one run."""

    path: Path
    where: str  # the file and the place in it
    params: Params
    label: str  # "s(port:mode,port:mode)", or OUR_T, or else the column's heading in quotes
    part: Part
    freq_ghz: NDArray  # (sample,)
    values: NDArray  # (sample,), NaN where the file has none


class ListedCell(NamedTuple):
    """A row of a sweep file or of CST's Result Navigator: parameters, and no results."""

    path: Path
    where: str
    params: Params


class Contents(NamedTuple):
    """Of one file or of several. A single file holds only one of the two kinds."""

    curves: list[Curve]
    listed: list[ListedCell]
    unread: list[str]  # the headings of results that were not understood, for a refusal to quote


def number_of(found: re.Match[str]) -> float:
    """Of a match of QUANTITY."""
    return float(found["number"].replace(",", "."))


def quantity(where: str, name: str, text: str, units: Collection[str]) -> tuple[float, str]:
    """A parameter's text, such as "0.5mm", as its number and its unit: one of `units`, or ""."""
    found = QUANTITY.fullmatch(text.lower())
    if not found or (found["unit"] and found["unit"] not in units):
        wanted = "a number"
        if units:
            wanted += f", bare or in {'|'.join(units)}"
        raise BadInput(f"{where}: {name} = {text[:40]!r} is not {wanted}")
    return number_of(found), found["unit"]
