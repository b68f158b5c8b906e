"""One figure of bench.py, and how figures are shown and kept."""

from collections.abc import Iterable
from typing import NamedTuple

from common import tables
from common.errors import BadInput
from common.files import File


class Row(NamedTuple):
    name: str
    value: float
    unit: str
    failed: bool = False  # it tells of a wrong result, in place of a time


def record(rows: Iterable[Row], path: File) -> int:
    """Print each row and write the CSV file anew, so that a failure loses none. Counts them."""
    kept = []
    for row in rows:
        print(f"{row.value:14,.2f} {row.unit:10}{row.name}", flush=True)
        kept.append(row)
        tables.write(path, ["name", "value", "unit"], [(x.name, x.value, x.unit) for x in kept])
    failures = [row for row in kept if row.failed]
    if failures:
        first = failures[0].name
        raise BadInput(f"{path}: {len(failures)} of {len(kept)} rows failed, first {first!r}")
    return len(kept)
