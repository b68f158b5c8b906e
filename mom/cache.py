"""Results kept in memory between calls, and tables kept on disk between runs.

A key holds everything that its result depends on, so a cache changes only the time taken.
"""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from cachetools import LRUCache

from cell import Slab
from common import files
from common.errors import BadInput
from mom import table
from mom.sheet import SheetSpec
from mom.table import Table

MEMORY_BYTES = 2**30
ENTRY_BYTES = 1000  # charged for a key and the bookkeeping
DISK_BYTES = 2**31
PRUNE_EVERY = 128  # new tables, on average: listing the folder is slow

Result = TypeVar("Result")


def size_of(result: object) -> int:
    if isinstance(result, Table):
        return ENTRY_BYTES + sum(array.nbytes for array in result)
    if isinstance(result, np.ndarray):
        return ENTRY_BYTES + result.nbytes
    return ENTRY_BYTES


# The solver's only state. Tables, sheet admittances and cascade states share its budget.
memory: LRUCache[Hashable, object] = LRUCache(MEMORY_BYTES, getsizeof=size_of)


def remember(key: Hashable, result: object) -> None:
    with suppress(ValueError):  # it is larger than the whole cache
        memory[key] = result


def recall_or_compute(key: Hashable, compute: Callable[[], Result]) -> Result:
    with suppress(KeyError):
        return cast(Result, memory[key])
    result = compute()
    remember(key, result)
    return result


def alias(key: Hashable) -> Hashable:
    """A token that stands for a large key inside many others, and takes no time to hash."""
    return recall_or_compute(("alias", key), object)


def table_of(spec: SheetSpec, disk_cache: bool) -> Table:
    """The sheet's table: from memory, else from disk if that is allowed, else newly built."""
    fetch = load_or_build if disk_cache else table.build
    return recall_or_compute(("table", spec), lambda: fetch(spec))


def load_or_build(spec: SheetSpec) -> Table:
    path = folder() / f"{disk_key(spec)}.npz"
    with suppress(BadInput, OSError):  # missing or damaged: the zip's checksums tell
        arrays, _ = files.load_arrays(path, *Table._fields)
        return Table(**arrays)
    built = table.build(spec)
    with suppress(
        OSError
    ):  # read-only, full, or being pruned by another process: only time is lost
        files.save_arrays(path, {}, **built._asdict())
        if int(path.stem, base=16) % PRUNE_EVERY == 0:
            prune(path.parent)
    return built


def folder() -> Path:
    root = os.environ.get("METAMAMBA_CACHE") or Path.home() / ".cache" / "metamamba"
    return Path(root, "sheets")


@functools.cache
def source_digests() -> list[str]:
    """Of every file of this package, so that no edit to the solver can meet a stale table."""
    return [files.digest(path) for path in sorted(Path(__file__).parent.rglob("*.py"))]


def disk_key(spec: SheetSpec) -> str:
    def plain(value: Slab | np.number) -> object:
        """What JSON cannot write by itself."""
        return astuple(value) if isinstance(value, Slab) else value.tolist()

    text = json.dumps([source_digests(), spec], default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def prune(tables: Path) -> None:
    """Delete the oldest tables of a folder, down to DISK_BYTES."""
    total = 0
    for path in sorted(tables.glob("*.npz"), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > DISK_BYTES:
            path.unlink()
