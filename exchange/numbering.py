"""Give runs that state no leg lengths those of a list of cells, by their run numbers.

A run's number stands in its heading, its parameters or its file's name. A list's numbers stand in
its first column, or else count its rows. Only the runs of a single file, if they have no numbers,
go by their order. The order of the files never matters.
"""

import re
from collections import Counter, defaultdict
from pathlib import Path

from common import headings
from common.errors import BadInput
from common.headings import RUN_ID
from exchange import repeats
from exchange.curves import Contents, Curve, ListedCell

RUN_IN_NAME = re.compile(rf"(?<![a-z]){headings.RUN_NUMBER_NAME}[\W_]*(\d+)")
WHOLE_NUMBER = re.compile(r"#?(\d{1,18})(?:[.,]0*)?")  # a spreadsheet may add the .0
NUMBER = re.compile(r"\d+")
NAME_THEM = "name each run's file like cell_run_7.s2p, or export the parameters with the results"


def stated_number(item: Curve | ListedCell) -> int:
    found = WHOLE_NUMBER.fullmatch(item.params[RUN_ID])
    if not found:
        raise BadInput(f"{item.where}: {item.params[RUN_ID][:40]!r} is not a run number")
    return int(found[1])


def numbers_in_names(paths: list[Path]) -> dict[Path, int]:
    """The number after "run" in each name, or else the one number in which the paths differ."""
    labelled = {path: RUN_IN_NAME.findall(path.stem.lower()) for path in paths}
    if all(len(found) == 1 for found in labelled.values()):
        return {path: int(found[0]) for path, found in labelled.items()}

    numbers = [NUMBER.findall(str(path.absolute().with_suffix(""))) for path in paths]
    if len(set(map(len, numbers))) > 1:
        return {}
    places = [list(map(int, place)) for place in zip(*numbers, strict=True)]
    varying = {tuple(place) for place in places if len(set(place)) > 1}
    if len(varying) != 1:
        return {}
    return dict(zip(paths, varying.pop(), strict=True))


def numbers_by_order(curves: list[Curve], listed: list[ListedCell]) -> list[int]:
    """The nth magnitude and the nth phase of a file are those of the nth cell; so are Re and Im."""
    paths_of_part = defaultdict(set)
    for curve in curves:
        paths_of_part[curve.part].add(curve.path)
    for paths in paths_of_part.values():
        if len(paths) > 1:
            cause = "states neither its cell nor its run number, and the order of files is no guide"
            raise BadInput(f"{min(paths)}: {cause}; {NAME_THEM}")
    wrong_counts = set(Counter(curve.part for curve in curves).values()) - {len(listed)}
    if wrong_counts:
        cause = f"lists {len(listed)} cells for {min(wrong_counts)} runs without parameters"
        raise BadInput(f"{listed[0].where}: {cause}")

    seen: Counter[str] = Counter()
    numbers = []
    for curve in curves:
        seen[curve.part] += 1
        numbers.append(seen[curve.part])
    return numbers


def run_numbers(curves: list[Curve], listed: list[ListedCell]) -> list[int]:
    """The run number of each curve."""
    unnumbered = [curve for curve in curves if RUN_ID not in curve.params]
    runs_in_file = Counter((curve.path, curve.part) for curve in unnumbered)
    named = {}
    if set(runs_in_file.values()) == {1}:
        named = numbers_in_names(list(dict.fromkeys(curve.path for curve in unnumbered)))
    if len(unnumbered) == len(curves) and not named:
        return numbers_by_order(curves, listed)

    numbers = []
    for curve in curves:
        if RUN_ID in curve.params:
            numbers.append(stated_number(curve))
        elif named:
            numbers.append(named[curve.path])
        else:
            raise BadInput(f"{curve.where}: has no run number, and the others have; {NAME_THEM}")
    return numbers


def rows_by_position(listed: list[ListedCell], runs: set[int]) -> dict[int, ListedCell]:
    """A sweep file's rows are runs 1, 2, ..., or follow on from a project's earlier runs."""
    if listed[-1].path != listed[0].path:
        remedy = "give one list with its results at a time; they add up in --out"
        raise BadInput(f"{listed[-1].path}: is a second list without run numbers; {remedy}")
    first = min(runs)
    is_whole_sweep = len(runs) == len(listed) == max(runs) - first + 1
    if first == 1 or (first > 1 and is_whole_sweep):  # CST's run 0 is no part of a sweep
        return dict(enumerate(listed, first))
    cause = f"does not say which of its {len(listed)} cells are the runs {first} to {max(runs)}"
    remedy = "give the Result Navigator's table, or a list with a column 'run'"
    raise BadInput(f"{listed[0].path}: {cause}; {remedy}")


def rows_by_number(listed: list[ListedCell], runs: set[int]) -> dict[int, ListedCell]:
    numbered = [row for row in listed if RUN_ID in row.params]
    if not numbered:
        return rows_by_position(listed, runs)
    rows: dict[int, ListedCell] = {}
    for row in numbered:
        first = rows.setdefault(stated_number(row), row)
        if first.params != row.params:
            raise BadInput(f"{row.where}: run {stated_number(row)} is also at {first.where}")
    return rows


def joined(curve: Curve, row: ListedCell, leg_names: list[str]) -> Curve:
    for name in leg_names:
        if repeats.differ(curve.params.get(name, ""), row.params.get(name, "")):
            cause = f"has {name} = {curve.params[name]}, and {row.where} has {row.params[name]}"
            raise BadInput(f"{curve.where}: {cause}; that is not the list of these runs")
    return curve._replace(params=row.params | curve.params)


def with_listed_cells(contents: Contents, leg_names: list[str]) -> list[Curve]:
    """The curves, of which those that state no leg lengths take them from the list of cells."""
    curves = list(contents.curves)
    legs = set(leg_names)
    lacking = [i for i, curve in enumerate(curves) if not legs <= curve.params.keys()]
    if not contents.listed or not lacking:
        return curves
    numbers = run_numbers([curves[i] for i in lacking], contents.listed)
    rows = rows_by_number(contents.listed, set(numbers))
    for i, number in zip(lacking, numbers, strict=True):
        if number not in rows:
            cause = f"is run {number}, which {contents.listed[0].path} does not list"
            raise BadInput(f"{curves[i].where}: {cause}")
        curves[i] = joined(curves[i], rows[number], leg_names)
    if len(lacking) < len(curves):
        return curves
    by_run = sorted(lacking, key=numbers.__getitem__)  # so the cells come out in the list's order
    return [curves[i] for i in by_run]
