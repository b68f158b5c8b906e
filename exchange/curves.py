"""What every reader gives: curves against frequency, or the rows of a list of cells.

A run is one solve of one cell. All names are in lower case.
"""

from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray

from common.headings import Params, Part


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
