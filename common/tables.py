"""CSV files, as people and spreadsheets save them."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from common import files
from common.errors import BadInput
from common.files import File

SEPARATORS = ";\t,| "  # the comma comes late, since it may be a decimal comma
MAX_TITLE_LINES = 100
Rows = Iterable[tuple[int, list[str]]]  # the line number and the fields of each row


def split(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    trimmed = (line.strip(" ") + "\n" for line in lines)
    for fields in csv.reader(trimmed, delimiter=separator, skipinitialspace=True):
        yield list(map(str.strip, fields))


def is_filler(fields: list[str], header: list[str]) -> bool:
    """Whether a row is empty, a comment or the header again."""
    if not any(fields):
        return True
    first = fields[0]
    if first.lower() == header[0] and [field.lower() for field in fields] == header:
        return True
    # "#N/A" and "#1" are values, unless they stand alone.
    return first[:1] == "#" and (first[1:2] in " " or not any(fields[1:]))


def body(path: File, lines: list[str], start: int, header: list[str], separator: str) -> Rows:
    """The rows from lines[start] on, each as wide as the header."""
    width = len(header)
    for line, fields in enumerate(split(lines[start:], separator), start + 1):
        if is_filler(fields, header):
            continue
        if "\n" in fields[-1] and fields[-1].count(separator) >= width - 1:
            cause = "a quote is not closed, and swallows the rows below"
            raise BadInput(f"{path}, line {line}: {cause}")
        if any(fields[width:]):
            raise BadInput(f"{path}, line {line}: {len(fields)} values under {width} column names")
        yield line, (fields + [""] * width)[:width]


def read(path: File, is_header: Callable[[list[str]], bool], wanted: str) -> tuple[list[str], Rows]:
    """The lower-case column names of a delimited text file, and its rows.

    The header is the first line that `is_header` accepts under some separator, so titles may
    stand above it. `wanted` describes that header, for the refusal.
    """
    lines = files.read_text(path).split("\n")
    csv.field_size_limit(2**30)  # under the wrong separator, a wide header is one field
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            header = next(split([line.lower().lstrip("# ")], separator), [])
            if is_header(header):
                return header, body(path, lines, index + 1, header, separator)
    raise BadInput(f"{path}: found no header with {wanted}")


def number(text: str, path: File, line: int, column: str, may_be_empty: bool = False) -> float:
    """A finite number with a decimal point or comma. If it `may_be_empty`, that gives NaN."""
    try:
        value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-") or "nan")
        if may_be_empty or math.isfinite(value):
            return value
    except ValueError:
        pass
    raise BadInput(f"{path}, line {line}: {column} = {text[:40]!r} is not a number")


def columns(path: File, header: list[str], rows: Rows, names: Sequence[str]) -> NDArray:
    """The named columns of what `read` gave, as numbers (row, name)."""
    for name in names:
        if header.count(name) > 1:
            raise BadInput(f"{path}: two columns are named {name}")
    places = [header.index(name) for name in names]
    numbers = (number(fields[i], path, line, header[i]) for line, fields in rows for i in places)
    values = np.fromiter(numbers, float)
    if not values.size:
        raise BadInput(f"{path}: has a header but no rows")
    return values.reshape(-1, len(names))


def write(path: File, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with files.atomic(path) as scratch, open(scratch, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for row in rows:
            writer.writerow(f"{x:.8g}" if isinstance(x, float | np.floating) else x for x in row)


def write_columns(path: File, columns: Mapping[str, Iterable[object]]) -> None:
    write(path, list(columns), zip(*columns.values(), strict=True))


def show(columns: Mapping[str, Iterable[object]]) -> None:
    print(*(f"{name:>10}" for name in columns))
    for row in zip(*columns.values(), strict=True):
        print(*(f"{x:>10}" if isinstance(x, str) else f"{x:10.5g}" for x in row))


def markdown(title: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """A section with one table, whose columns line up as plain text too."""
    lines = [list(header)]
    for row in rows:
        lines.append([f"{x:.3g}" if isinstance(x, float | np.floating) else str(x) for x in row])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = "".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |\n" for line in lines
    )
    return f"## {title}\n\n{text}"
