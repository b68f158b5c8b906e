"""Write cells as parameter sweeps, one run per cell, for CST and HFSS to load.

STEM_cst.txt has tabs between bare lengths, which CST takes in the project's unit:

    w1          w2
    0.355600    1.473200

STEM_hfss.csv is an Optimetrics table, with a run number and units:

    *,w1,w2
    1,0.355600mm,1.473200mm
"""

import re
from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray

from cell import Stack
from common import files, tables
from common.errors import BadInput
from common.files import File
from exchange.units import DEFAULT_LENGTH_UNIT, MM_PER_UNIT

PARAMETER_NAME = re.compile(r"\$?[A-Za-z_]\w*")  # HFSS marks a project variable with $


def plain_name(name: str) -> str:
    """A parameter's name as the readers give it: "$Wk1" -> "wk1"."""
    return name.lower().lstrip("$")


def leg_parameters(stack: Stack, params: list[str] | None) -> list[str]:
    """The names of the legs (w1, w2, ... for None), once they suit the stack and both solvers."""
    names = params or stack.names
    distinct = {plain_name(name) for name in names}
    if not names or len(names) != stack.depth or len(distinct) != stack.depth:
        cause = f"needs one name each for the stack's {stack.depth} crosses"
        raise BadInput(f"--params {' '.join(names)}: {cause}")
    for name in names:
        if not PARAMETER_NAME.fullmatch(name):
            raise BadInput(f"--params: {name!r} is not a name of letters, digits and _")
    return names


def paths(stem: File) -> list[Path]:
    """The two files that `write` makes: CST's, then HFSS's."""
    return [Path(f"{stem}_cst.txt"), Path(f"{stem}_hfss.csv")]


def write_cst(path: Path, names: list[str], lengths: list[list[str]]) -> None:
    header = [name.lstrip("$") for name in names]
    lines = ["\t".join(row) + "\n" for row in [header, *lengths]]
    files.write_text(path, "".join(lines))


def write_hfss(path: Path, names: list[str], lengths: list[list[str]], unit: str) -> None:
    rows = []
    for run, legs in enumerate(lengths, 1):
        rows.append([str(run)] + [leg + unit for leg in legs])
    tables.write(path, ["*", *names], rows)


def write(
    stem: File, stack: Stack, w: NDArray, params: list[str] | None, unit: str | None
) -> list[Path]:
    """Write the cells w (cell, layer) for both solvers, in `unit`, and return the two paths."""
    names = leg_parameters(stack, params)
    unit = unit or DEFAULT_LENGTH_UNIT
    w_in_unit = w * stack.mm / MM_PER_UNIT[unit]
    lengths = [[f"{leg:.6f}" for leg in legs] for legs in w_in_unit]
    cst, hfss = paths(stem)
    write_cst(cst, names, lengths)
    write_hfss(hfss, names, lengths, unit)
    return [cst, hfss]


def naming_of(stem: File) -> tuple[list[str], str]:
    """The parameters' names and the unit of sweep files that `write` made."""
    _, hfss = paths(stem)
    header, first_run, *_ = [*files.read_text(hfss).splitlines(), "", ""]
    unit = first_run.rpartition(",")[2].lstrip("0123456789.")
    if not header.startswith("*,") or unit not in MM_PER_UNIT:
        raise BadInput(
            f"{hfss}: is not as it was written, so it cannot follow its table; remove it"
        )
    return header.split(",")[1:], unit


class Sweep(NamedTuple):
    stem: File
    params: list[str] | None
    unit: str | None


def to_write(asked: Sweep | None, out: Path | None) -> list[Sweep]:
    """The sweeps asked for, and those that lie beside the table `out` and must follow it."""
    wanted = [asked] if asked else []
    if out is None or not out.exists():
        return wanted
    stem = out.with_suffix("")
    if asked and Path(asked.stem).resolve() == stem.resolve():
        return wanted
    cst, hfss = paths(stem)
    if cst.exists() and hfss.exists():
        wanted.append(Sweep(stem, *naming_of(stem)))
    return wanted
