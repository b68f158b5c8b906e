"""Read CST's ASCII export: a block per run and curve, with tabs between the columns.

    #Parameters = {p=3.06; theta=0; w1=0.5; w2=1.2}
    #"Frequency / GHz"    "SZmin(1),Zmax(1) (7) [Magnitude]"
    #-------------------------------------------------------
    18.0    0.93
    18.1    0.94

Older versions pad with spaces, and give no parameters:

    Frequency / GHz       SZmin(1),Zmax(1)/abs,dB
    ---------------------------------------------
    18.0                  -0.63
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import headings
from common.errors import BadInput
from exchange.curves import Curve

# A spreadsheet that saves the file again may add quotes, and put commas or semicolons for tabs.
RULE = re.compile(r'\n[#" ]*-{5}.*')
HEADING_AND_RULE = re.compile(r'^(#"|[#" \t]*freq).*\n[#" ]*-{5}', re.IGNORECASE | re.MULTILINE)
BETWEEN_HEADINGS = re.compile(r'"[ ,;]"|\s*\t\s*|\s{2,}')
PARAMETER_LINE = re.compile(r"#\s*parameters.*")
PLAIN_NUMBERS = str.maketrans({",": ".", ";": " ", '"': " "})
SEARCHED_CHARACTERS = 100_000  # for the first rule: the parameters above it may be many


class Block(NamedTuple):
    above: str  # the lines between the previous block's rule and this block's heading
    heading: str
    below: str  # the lines between this block's rule and the next block's heading


def recognises(text: str) -> bool:
    return bool(HEADING_AND_RULE.search(text[:SEARCHED_CHARACTERS]))


def blocks(text: str) -> Iterator[Block]:
    """Cut at the rules of dashes, which both layouts have. The line above a rule is a heading."""
    for before, after in pairwise(RULE.split(text + "\n")):
        above, _, heading = before.rpartition("\n")
        below, _, _next_heading = after.rpartition("\n")
        yield Block(above, heading, below)


def numbers(where: str, text: str, width: int) -> NDArray:
    """The rows of a block as (column, sample). A run that failed has none, and gets one of NaN."""
    text = text.translate(PLAIN_NUMBERS).replace("nan(ind)", "nan")  # as Windows prints a NaN
    rows = [line for line in text.split("\n") if line.lstrip()[:1] not in ("", "#")]
    if not rows:
        return np.full((width, 1), np.nan)
    try:
        return np.loadtxt(rows, comments=None, ndmin=2, unpack=True)
    except ValueError as error:
        cause, _, _advice_for_programmers = str(error).partition(";")
        raise BadInput(f"{where}: {cause}") from error


def is_polar_plot(heading: headings.Heading, second_column: NDArray) -> bool:
    """The authors' export has magnitude and phase under one heading. Re and Im would be small."""
    if heading.part == "":
        return not (np.abs(second_column) <= np.pi).all()
    return heading.part == "mag"


def block_curves(path: Path, where: str, block: Block) -> Iterator[Curve]:
    params = headings.assignments("".join(PARAMETER_LINE.findall(block.above)))
    quoted = BETWEEN_HEADINGS.split(block.heading.strip('#" \t'))
    freq_title, *titles = (title.strip('"') for title in quoted)
    freq, *columns = numbers(where, block.below, 1 + len(titles))

    named = [headings.parse(title) for title in titles]
    if len(named) == 1 and len(columns) == 2 and is_polar_plot(named[0], columns[1]):
        named = [named[0]._replace(part="mag"), named[0]._replace(part="deg")]
    if len(columns) != len(named):
        cause = f"{1 + len(columns)} values a row under {1 + len(titles)} column names"
        raise BadInput(f"{where}: {cause}")

    freq_ghz = freq * headings.ghz_per_unit(where, freq_title)
    for heading, values in zip(named, columns, strict=True):
        part = heading.part
        if part == "angle":  # CST's phases are in degrees
            part = "deg"
        yield Curve(path, where, params | heading.params, heading.label, part, freq_ghz, values)


def read(path: Path, text: str) -> list[Curve]:
    curves: list[Curve] = []
    for n, block in enumerate(blocks(text.lower()), 1):
        curves += block_curves(path, f"{path}, block {n}", block)
    return curves
