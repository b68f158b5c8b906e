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

from common import tables
from common.errors import BadInput
from exchange import headings
from exchange.curves import OUR_T, RUN_ID, Contents, Curve, ListedCell, Params, quantity
from exchange.headings import FREQUENCY, Heading
from exchange.units import GHZ_PER_UNIT

UNIT_IN_BRACKETS = re.compile(r" ?[\[(](?P<unit>\w*)[\])]$")
RUN_NUMBER_TITLES = (RUN_ID, "*")  # the first column of CST's and of HFSS's list of cells
OTHER_PARAMETERS = ("theta", RUN_ID)  # what tells runs apart, beside the legs
INVERSE_MODEL_TITLE = "sin_phi_1"  # only the authors' data for their inverse model have it


class Variable(NamedTuple):
    name: str
    unit: str


class Columns(NamedTuple):
    """What a table's columns hold, by their index. The others are ignored."""

    variables: dict[int, Variable]
    freq: int | None
    results: dict[int, Heading]


class Run(NamedTuple):
    where: str
    params: Params
    numbers: dict[int, NDArray]  # (sample,) by column, for the frequency and the results


def variable(title: str) -> Variable:
    """The title "$w1 [mm]" names the variable w1, in mm."""
    title = title.removeprefix("$")
    found = UNIT_IN_BRACKETS.search(title)
    if found:
        return Variable(title[: found.start()], found["unit"])
    return Variable(title, "")


def is_header(leg_names: list[str], titles: list[str]) -> bool:
    if len(titles) < 2:
        return False
    names = {variable(title).name for title in titles}
    if titles[0] in RUN_NUMBER_TITLES or names.issuperset(leg_names):
        return True
    has_leg = not names.isdisjoint(leg_names)
    has_freq = any(FREQUENCY.fullmatch(title) for title in titles)
    return (has_leg or has_freq) and any(headings.parse(title).part for title in titles)


def result_columns(titles: dict[int, str]) -> dict[int, Heading]:
    """The columns of S-parameters or of t. Failing those, any results, for the refusal to quote."""
    results = {}
    s_or_t = {}
    for i, title in titles.items():
        heading = headings.parse(title)
        if not heading.part:
            continue
        results[i] = heading
        if heading.label == OUR_T or heading.label.startswith("s("):
            s_or_t[i] = heading
    return s_or_t or results


def classify(header: list[str], leg_names: list[str]) -> Columns:
    variables = {}
    others = {}
    for i, title in enumerate(header):
        candidate = variable(title)
        if candidate.name in leg_names or candidate.name in OTHER_PARAMETERS:
            variables[i] = candidate
        else:
            others[i] = title
    freq = next((i for i, title in others.items() if FREQUENCY.fullmatch(title)), None)
    return Columns(variables, freq, result_columns(others))


def row_params(fields: list[str], columns: Columns) -> Params:
    return {name: fields[i] + unit for i, (name, unit) in columns.variables.items()}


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
        yield Run(f"{path}, line {line}", row_params(fields, columns), numbers)


def heading_ghz(where: str, heading: Heading, default_ghz: float) -> float:
    """The one frequency of a column, in a table that has no column of frequencies."""
    if "freq" not in heading.params:
        return default_ghz
    value, unit = quantity(where, "freq", heading.params["freq"], GHZ_PER_UNIT)
    return value * headings.ghz_per_unit(where, f"freq {unit}")


def run_curves(
    run: Run, header: list[str], columns: Columns, default_ghz: float
) -> Iterator[Curve]:
    for i, heading in columns.results.items():
        values = run.numbers[i]
        if columns.freq is None:
            freq_ghz = np.full(len(values), heading_ghz(run.where, heading, default_ghz))
        else:
            ghz_per_unit = headings.ghz_per_unit(run.where, header[columns.freq])
            freq_ghz = run.numbers[columns.freq] * ghz_per_unit
        params = run.params | heading.params
        yield Curve(run.where, params, heading.label, heading.part, freq_ghz, values)


def read(path: Path, leg_names: list[str], default_ghz: float) -> Contents:
    """Results that state no frequency are at default_ghz."""
    wanted = f"an S-parameter or t2, and a frequency or {' '.join(leg_names)}"
    header, rows = tables.read(path, partial(is_header, leg_names), wanted)
    if INVERSE_MODEL_TITLE in header:
        cause = "holds a surrogate's predictions for the inverse model, not solved cells"
        raise BadInput(f"{path}: {cause}")
    columns = classify(header, leg_names)

    contents = Contents(curves=[], listed=[])
    if columns.results:
        for run in group_runs(path, header, rows, columns):
            contents.curves.extend(run_curves(run, header, columns, default_ghz))
    else:
        for line, fields in rows:
            contents.listed.append(ListedCell(f"{path}, line {line}", row_params(fields, columns)))
    return contents
