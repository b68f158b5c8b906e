"""A user's own table of cells, from any simulator: named parameters, and a transmission."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cell import Parameter, Stack, parametric
from common import cells, files, headings, tables
from common.errors import BadInput
from common.headings import OUR_T, Part
from common.responses import MAX_PLAUSIBLE_T, MAX_REPEAT_DIFFERENCE, Response

MIN_PARAMETERS = 2
MAX_PARAMETERS = 12
MAX_VALUES = 128  # of a parameter's grid: the generator's vocabulary
UNSTATED_GHZ = 1.0  # stands for the frequency of data that state none
NAME = re.compile(r"[^\W\d][\w .]*|\$\w+")  # and so nothing that a spreadsheet would run
LUT_COLUMNS = ("target_deg", "t2", "phase_deg", "note")
UNIT = re.compile(r" ?[\[(][\w°µ]*[\])]$")
WHOLE = re.compile(r"-?\d{1,15}")
GROUPED = re.compile(r"-?[1-9]\d?[.,]\d{3}")
Columns = dict[str, NDArray]  # (row,) by lower-case title, with NaN where a field is empty


def check_names(names: Sequence[str]) -> None:
    if not MIN_PARAMETERS <= len(names) <= MAX_PARAMETERS:
        raise BadInput(f"--params: give {MIN_PARAMETERS} to {MAX_PARAMETERS}, not {len(names)}")
    taken = list(LUT_COLUMNS)
    for name in names:
        if not NAME.fullmatch(name):
            raise BadInput(f"--params: {name!r} must be a letter, then letters, digits or _")
        if name.lower() in taken:
            raise BadInput(f"--params: {name} would name two columns of the table")
        taken.append(name.lower())


def bare(title: str) -> str:
    """The title "$length [mm]" names the parameter length."""
    return UNIT.sub("", title.lower()).removeprefix("$")


def check_thousands(path: Path, title: str, texts: set[str]) -> None:
    """Among whole numbers such as 900, the text 1,000 is unlikely to mean one."""
    whole = {text for text in texts if WHOLE.fullmatch(text)}
    others = sorted(texts - whole - {""})
    has_hundreds = any(abs(int(text)) >= 100 for text in whole)
    if others and has_hundreds and all(map(GROUPED.fullmatch, others)):
        cause = "may have a thousands separator; save the file without them"
        raise BadInput(f"{path}: {title} = {others[0]!r} {cause}")


def csv_columns(path: Path, names: Sequence[str]) -> Columns:
    """The columns of the parameters, the frequency and any S-parameters."""
    wanted = set(map(bare, names))

    def is_header(titles: list[str]) -> bool:
        return wanted.issubset(map(bare, titles))

    header, rows = tables.read(path, is_header, f"the columns {', '.join(names)}")
    places = []
    for place, title in enumerate(header):
        is_result = headings.parse(title).part or headings.FREQUENCY.fullmatch(title)
        if bare(title) in wanted or is_result:
            if header.count(title) > 1:
                raise BadInput(f"{path}: two columns are named {title}")
            places.append(place)
    body = [(line, [fields[place] for place in places]) for line, fields in rows]
    columns = {}
    for n, title in enumerate(header[place] for place in places):
        check_thousands(path, title, {fields[n] for _, fields in body})
        numbers = [tables.number(x[n], path, line, title, may_be_empty=True) for line, x in body]
        columns[title] = np.array(numbers)
    return columns


def npz_columns(path: Path, names: Sequence[str]) -> Columns:
    """An array for each column. A complex one, such as t or s21, is its two parts."""
    arrays, _ = files.load_arrays(path, may_hold_nan=True)
    arrays = {title.lower(): array.squeeze() for title, array in arrays.items()}
    if "w" in arrays and arrays["w"].shape[1:] == (len(names),):
        arrays |= dict(zip(map(bare, names), arrays.pop("w").T, strict=True))
    rows = max(array.size for array in arrays.values() if array.ndim < 2) if arrays else 0
    columns: Columns = {}
    for title, array in arrays.items():
        if array.shape not in ((), (rows,)):
            continue
        column = np.broadcast_to(array, rows)
        if array.dtype.kind == "c":
            columns |= {f"{title}_re": column.real, f"{title}_im": column.imag}
        elif array.dtype.kind in "iuf":
            columns[title] = column.astype(float)
    return columns


def column_of(path: Path, columns: Columns, name: str) -> NDArray:
    titles = [title for title in columns if bare(title) == bare(name)]
    if len(titles) != 1:
        raise BadInput(f"{path}: needs one column named {name}, and has {len(titles)}")
    return columns.pop(titles[0])


def at_one_frequency(
    path: Path, columns: Columns, asked_ghz: float | None
) -> tuple[NDArray, float]:
    """Which rows (row,) to use, and their frequency. The other frequencies' columns are dropped."""
    rows = len(next(iter(columns.values())))
    row_ghz = np.full(rows, np.nan)
    column_ghz = {}
    for title in columns:
        if headings.FREQUENCY.fullmatch(title):
            row_ghz = columns[title] * headings.ghz_per_unit(str(path), title)
        elif "freq" in headings.parse(title).params:
            column_ghz[title] = headings.stated_ghz(str(path), headings.parse(title))
    stated = np.unique(np.append(row_ghz, list(column_ghz.values())).round(7))
    stated = stated[np.isfinite(stated)]
    if not len(stated):
        return np.ones(rows, bool), asked_ghz or UNSTATED_GHZ
    ghz = asked_ghz or stated[0]
    if not np.isclose(stated, ghz).any() or (len(stated) > 1 and not asked_ghz):
        held = f"{len(stated)} frequencies from {stated[0]:g} to {stated[-1]:g} GHz"
        raise BadInput(f"{path}: has {held}; name one of them with --freq-ghz")
    for title, other_ghz in column_ghz.items():
        if not np.isclose(other_ghz, ghz):
            del columns[title]
    return np.isnan(row_ghz) | np.isclose(row_ghz, ghz), float(ghz)


def transmission(path: Path, columns: Columns) -> NDArray:
    """Complex t (row,) under exp(-iwt). An S-parameter is taken to be under exp(+jwt)."""
    curves: dict[str, dict[Part, NDArray]] = defaultdict(dict)
    for title, column in columns.items():
        label, part, _ = headings.parse(title)
        curves[label][part] = column
    through = [s for s in headings.s_parameters(list(curves)) if s.is_copolar_transmission()]
    if len({s.in_port for s in through} | {s.out_port for s in through}) > 2:
        raise BadInput(f"{path}: has more ports than a cell's two; keep only the transmission")
    label = OUR_T
    if through and len(curves[OUR_T]) < 2:
        label = min(through, key=headings.SParameter.precedence).label
    parts = curves[label]
    if "angle" in parts:
        if not (np.abs(parts["angle"]) > 2 * np.pi).any():
            cause = "its phase states no unit, and could be in degrees or in radians"
            raise BadInput(f"{path}: {cause}; name the column s21_deg or s21_rad")
        parts["deg"] = parts["angle"]
    if "deg" in parts:
        parts["rad"] = np.radians(parts["deg"])
    for part in ("mag", "t2"):
        if part in parts and (parts[part] < 0).any():
            value = f"a magnitude is {np.nanmin(parts[part]):g}"
            raise BadInput(f"{path}: {value}; name a column of decibels s21_db")
    if "db" in parts:
        parts["mag"] = 10 ** (parts["db"] / 20)
    if "t2" in parts:
        parts["mag"] = np.sqrt(parts["t2"])

    if "re" in parts and "im" in parts:
        t = parts["re"] + 1j * parts["im"]
    elif "mag" in parts and "rad" in parts:
        t = parts["mag"] * np.exp(1j * parts["rad"])
    else:
        raise BadInput(f"{path}: has no transmission with its phase; {headings.ACCEPTED}")
    return t if label == OUR_T else t.conj()


def grid_of(path: Path, name: str, column: NDArray) -> Parameter:
    """The values that the data have. Of too many, those nearest to an even spacing are kept."""
    values = column[np.unique(column.astype(np.float32), return_index=True)[1]]
    if len(values) < 2:
        raise BadInput(f"{path}: {name} is always {values[0]:g}; leave it out of --params")
    if len(values) > MAX_VALUES:
        evenly = np.linspace(values[0], values[-1], MAX_VALUES)
        values = np.unique(values[np.searchsorted((values[1:] + values[:-1]) / 2, evenly)])
    return Parameter(name, tuple(values.tolist()))


def usable_rows(path: Path, w: NDArray, t: NDArray) -> NDArray:
    """The indices of the rows that have a result, with each cell once."""
    usable = np.flatnonzero(np.isfinite(w).all(axis=1) & np.isfinite(t))
    if not len(usable):
        raise BadInput(
            f"{path}: has no row with a value in every column of --params and of the result"
        )
    if len(usable) < len(t):
        warnings.warn(f"{path}: {len(t) - len(usable):,} rows lack values; left out", stacklevel=1)
    if np.abs(t[usable]).max() > MAX_PLAUSIBLE_T:
        peak = f"|T| reaches {np.abs(t[usable]).max():.3g}"
        raise BadInput(f"{path}: {peak}, and no cell has gain; give shares, not percent")
    _, first, copy_of = np.unique(cells.keys(w[usable]), return_index=True, return_inverse=True)
    differs = np.abs(t[usable] - t[usable[first]][copy_of]) > MAX_REPEAT_DIFFERENCE
    if differs.any():
        repeated = ", ".join(f"{x:g}" for x in w[usable[differs.argmax()]])
        cause = f"has two results for the cell {repeated}"
        raise BadInput(f"{path}: {cause}; is a parameter missing from --params?")
    return usable[first]  # in the order of their hashes, and so shuffled


def read(
    path: Path, names: Sequence[str], freq_ghz: float | None = None, space: Stack | None = None
) -> Response:
    """The cells of a CSV or .npz file. They define a design space, unless `space` is given."""
    check_names(names)
    read_columns = npz_columns if path.suffix.lower() == ".npz" else csv_columns
    columns = read_columns(path, names)
    w = np.column_stack([column_of(path, columns, name) for name in names])
    if not columns:
        raise BadInput(f"{path}: has no transmission; {headings.ACCEPTED}")
    at_frequency, ghz = at_one_frequency(path, columns, freq_ghz)
    w = w[at_frequency]
    t = transmission(path, columns)[at_frequency]
    rows = usable_rows(path, w, t)
    w = w[rows]
    if space is None:
        grids = [grid_of(path, name, column) for name, column in zip(names, w.T, strict=True)]
        space = parametric(grids, ghz)
    elif ghz not in (space.freq_ghz, UNSTATED_GHZ) and space.freq_ghz != UNSTATED_GHZ:
        raise BadInput(f"{path}: is at {ghz:g} GHz, and the coarse data at {space.freq_ghz:g}")
    w = cells.check(path, space, w)
    return Response.at_design_frequency(space, w, t[rows], {"source": "outside"})
