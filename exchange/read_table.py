"""Read a table with one header. A run's parameters may stand in columns or in the headings.

HFSS's long report, and a plain table, have a row per run and frequency:

    "w1 [mm]","w2 [mm]","Freq [GHz]","dB(S(2,1)) []","ang_deg(S(2,1)) [deg]"
    0.5,1.2,18,-0.63,-41.2

HFSS's wide report has a column per run:

    "Freq [GHz]","re(S(2,1)) [] - w1='0.5mm' w2='1.2mm'","re(S(2,1)) [] - w1='0.6mm' w2='1mm'"
    18,0.70,0.66

The authors' tables have a row per run, and the frequency in the heading or nowhere:

    W1,W2,T2_18.0,T2_18.1,pha_18.0,pha_18.1
    14,58,0.86,0.88,41.2,47.9

A table without results is a list of cells: a sweep file, or this from CST's Result Navigator:

    " 3D Run ID","w1","w2"
    "1","0.5","1.2"
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import headings, tables
from common.errors import BadInput
from common.headings import (
    FREQUENCY,
    MESH_PASS,
    QUANTITY,
    RUN_ID,
    Heading,
    Params,
)
from exchange import incidence
from exchange.curves import Contents, Curve, ListedCell

UNIT_IN_BRACKETS = re.compile(r" ?[\[(](?P<unit>[\w°]*)[\])]$")
VARIABLE_NAME = re.compile(r"[\w .]+(?:/ ?[\w°]+)?")  # and so no expression
RUN_NUMBER_TITLE = re.compile(rf"\*|{headings.RUN_NUMBER_NAME}")  # * in HFSS's list of cells
MESH_PASS_TITLE = re.compile(headings.MESH_PASS_NAME)
MAX_QUOTED_TITLES = 4
INVERSE_MODEL_TITLE = "sin_phi_1"  # only the authors' data for their inverse model have it


class Variable(NamedTuple):
    name: str
    unit: str


class Columns(NamedTuple):
    """What a table's columns hold, by their index. The others are ignored."""

    variables: dict[int, Variable]
    freq: int | None
    results: dict[int, Heading]
    unread: list[str]  # the titles of what may be results, but are not understood


class Run(NamedTuple):
    path: Path
    where: str
    params: Params
    numbers: dict[int, NDArray]  # (sample,) by column, for the frequency and the results


def variable(title: str) -> Variable:
    """The title "$w1 [mm]" names the variable w1, in mm."""
    name = title.removeprefix("$")
    unit = ""
    found = UNIT_IN_BRACKETS.search(name)
    if found:
        name = name[: found.start()]
        unit = found["unit"]
    if RUN_NUMBER_TITLE.fullmatch(name):
        return Variable(RUN_ID, "")
    if MESH_PASS_TITLE.fullmatch(name):
        return Variable(MESH_PASS, "")
    return Variable(name, unit)


def is_header(leg_names: list[str], titles: list[str]) -> bool:
    if len(titles) < 2:
        return False
    names = {variable(title).name for title in titles}
    if titles[0] in (RUN_ID, "*") or names.issuperset(leg_names):
        return True
    has_leg = not names.isdisjoint(leg_names)
    has_freq = any(FREQUENCY.fullmatch(title) for title in titles)
    has_run = RUN_ID in names and len(titles) > 2
    return (has_leg or has_freq or has_run) and any(map(headings.resembles_result, titles))


def tells_runs_apart(title: str, is_before_freq: bool) -> bool:
    """Whether a column that is neither a leg nor a result is a variable of the model."""
    name, unit = variable(title)
    if not VARIABLE_NAME.fullmatch(name) or headings.S_PARAMETER.search(name):
        return False
    if name in (RUN_ID, MESH_PASS) or incidence.may_be_angle(name, unit):
        return True
    return is_before_freq and title.endswith("]")  # as HFSS writes every swept variable


def classify(path: Path, header: list[str], leg_names: list[str]) -> Columns:
    legs = {i for i, title in enumerate(header) if variable(title).name in leg_names}
    freqs = [i for i, title in enumerate(header) if i not in legs and FREQUENCY.fullmatch(title)]
    freq = min(freqs, default=None)
    columns = Columns(variables={}, freq=freq, results={}, unread=[])
    for i, title in enumerate(header):
        heading = headings.parse(title)
        if i in freqs:
            continue
        if i not in legs and heading.part:
            columns.results[i] = heading
        elif i in legs or tells_runs_apart(title, freq is not None and i < freq):
            columns.variables[i] = variable(title)
        elif headings.resembles_result(title):
            columns.unread.append(f"'{title[: headings.MAX_LABEL_LENGTH]}'")

    names = [name for name, _ in columns.variables.values()]
    for name in leg_names:
        if names.count(name) > 1:
            raise BadInput(f"{path}: two columns are named {name}")
    if freq is None and columns.results:
        check_no_frequency(path, header, columns)
    return columns


def check_no_frequency(path: Path, header: list[str], columns: Columns) -> None:
    """The stack's frequency may stand in only if no column can be meant to state one."""
    for i, title in enumerate(header):
        if i not in columns.results and re.search(r"freq|(?<![a-z])[kmgt]?hz\b", title):
            wanted = "a frequency with its unit, like 'Freq [GHz]'"
            raise BadInput(f"{path}: '{title[:40]}' is not {wanted}")


def with_unit(field: str, unit: str) -> str:
    """A column's unit belongs to its bare numbers. Other fields stay as they were written."""
    found = QUANTITY.fullmatch(field.lower())
    if found and not found["unit"]:
        return field + unit
    return field.lower()


def row_params(fields: list[str], columns: Columns) -> Params:
    return {name: with_unit(fields[i], unit) for i, (name, unit) in columns.variables.items()}


def group_runs(path: Path, header: list[str], rows: tables.Rows, columns: Columns) -> Iterator[Run]:
    """Rows with the same variables are one run, wherever they stand."""
    numeric = list(columns.results)
    if columns.freq is not None:
        numeric.insert(0, columns.freq)

    first_rows = {}
    # One flat list a run: a million small ones would keep the garbage collector busy.
    values: dict[tuple[str, ...], list[float]] = {}
    for line, fields in rows:
        key = tuple([fields[i] for i in columns.variables])
        if key not in values:
            first_rows[key] = (line, fields)
            values[key] = []
        for i in numeric:
            values[key].append(tables.number(fields[i], path, line, header[i], may_be_empty=True))

    for key, (line, fields) in first_rows.items():
        by_column = np.array(values[key]).reshape(-1, len(numeric)).T  # (column, sample)
        numbers = dict(zip(numeric, by_column, strict=True))
        yield Run(path, f"{path}, line {line}", row_params(fields, columns), numbers)


def run_curves(
    run: Run, header: list[str], columns: Columns, default_ghz: float
) -> Iterator[Curve]:
    for i, heading in columns.results.items():
        values = run.numbers[i]
        if columns.freq is None:
            freq_ghz = np.full(len(values), default_ghz)
            if "freq" in heading.params:
                freq_ghz[:] = headings.stated_ghz(run.where, heading)
        else:
            ghz_per_unit = headings.ghz_per_unit(run.where, header[columns.freq])
            freq_ghz = run.numbers[columns.freq] * ghz_per_unit
        params = run.params | heading.params
        yield Curve(run.path, run.where, params, heading.label, heading.part, freq_ghz, values)


def read(path: Path, leg_names: list[str], default_ghz: float) -> Contents:
    """Results that state no frequency are at default_ghz."""
    wanted = f"an S-parameter or t2, and a frequency or {' '.join(leg_names)}"
    header, rows = tables.read(path, partial(is_header, leg_names), wanted)
    if INVERSE_MODEL_TITLE in header:
        cause = "holds a surrogate's predictions for the inverse model, not solved cells"
        raise BadInput(f"{path}: {cause}")
    columns = classify(path, header, leg_names)

    contents = Contents(curves=[], listed=[], unread=columns.unread)
    if columns.results:
        for run in group_runs(path, header, rows, columns):
            contents.curves.extend(run_curves(run, header, columns, default_ghz))
    elif columns.unread and columns.freq is not None:
        quoted = ", ".join(columns.unread[:MAX_QUOTED_TITLES])
        raise BadInput(f"{path}: {quoted}: not an S-parameter's plain part; {headings.ACCEPTED}")
    else:
        for line, fields in rows:
            params = row_params(fields, columns)
            contents.listed.append(ListedCell(path, f"{path}, line {line}", params))
    return contents
