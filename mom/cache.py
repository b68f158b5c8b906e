"""Results kept in memory between calls, and tables kept on disk between runs.

A key holds everything that its result depends on, so a cache changes only the time taken.
"""

import functools
import hashlib
import inspect
import json
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import cast

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from cell import Slab
from common import files
from common.errors import BadInput
from common.progress import track
from mom import table
from mom.sheet import SheetSpec
from mom.table import Table
from mom.threads import in_threads

MEMORY_BYTES = 3 * 2**29
ENTRY_BYTES = 1000  # charged for a key and the bookkeeping
DISK_BYTES = 2**32
PRUNE_EVERY = 128  # new tables, on average: listing the folder is slow


def size_of(result: object) -> int:
    arrays = result if isinstance(result, tuple) else (result,)
    return ENTRY_BYTES + sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


# The solver's only state. Tables, sheet admittances and cascade states share its budget.
memory: LRUCache[Hashable, object] = LRUCache(MEMORY_BYTES, getsizeof=size_of)
lock = threading.Lock()


def recall(key: Hashable) -> object:
    """None if it is not in memory."""
    with lock:
        return memory.get(key)


def remember(key: Hashable, result: object) -> None:
    with lock, suppress(ValueError):  # it is larger than the whole cache
        memory[key] = result


def recall_or_compute[Result](key: Hashable, compute: Callable[[], Result]) -> Result:
    result = recall(key)
    if result is None:
        result = compute()
        remember(key, result)
    return cast(Result, result)


def alias(key: Hashable) -> Hashable:
    """A token that stands for a large key inside many others, and takes no time to hash."""
    return recall_or_compute(("alias", key), object)


def table_of(spec: SheetSpec, disk_cache: bool) -> Table:
    """The sheet's table: from memory, else from disk if that is allowed, else newly built."""
    if disk_cache:
        return stored(Table, spec, table.build)
    return recall_or_compute((Table, spec), lambda: table.build(spec))


def stored[Arrays: tuple[NDArray, ...], Key: Hashable](
    kind: type[Arrays], key: Key, build: Callable[[Key], Arrays]
) -> Arrays:
    """build(key), a named tuple of arrays: from memory, else from disk, else newly built."""
    return recall_or_compute((kind, key), lambda: load_or_build(kind, key, build))


def all_stored[Arrays: tuple[NDArray, ...], Key: Hashable](
    kind: type[Arrays], keys: list[Key], build: Callable[[Key], Arrays], label: str
) -> list[Arrays]:
    """`stored` of many keys, on all cores."""
    found = {key: recall((kind, key)) for key in keys}
    missing = [key for key, result in found.items() if result is None]
    built = in_threads(lambda key: load_or_build(kind, key, build), missing)
    for key, result in zip(track(missing, label), built, strict=True):
        found[key] = result
        remember((kind, key), result)
    return [cast(Arrays, found[key]) for key in keys]


def load_or_build[Arrays: tuple[NDArray, ...], Key: Hashable](
    kind: type[Arrays], key: Key, build: Callable[[Key], Arrays]
) -> Arrays:
    path = folder() / f"{disk_key(kind, key)}.npz"
    names = list(kind.__annotations__)
    with suppress(BadInput, OSError):  # missing or damaged: the zip's checksums tell
        arrays, _ = files.load_arrays(path, *names)
        return kind(*(arrays[name] for name in names))  # type: ignore[arg-type]
    built = build(key)
    # If the folder is read-only, full, or being pruned by another process, only time is lost.
    with suppress(OSError):
        files.save_arrays(path, {}, **dict(zip(names, built, strict=True)))
        if int(path.stem, base=16) % PRUNE_EVERY == 0:
            prune(path.parent)
    return built


def folder() -> Path:
    root = os.environ.get("METAMAMBA_CACHE") or Path.home() / ".cache" / "metamamba"
    return Path(root, "sheets")


@functools.cache
def source_digests(kind: type) -> list[str]:
    """Of this package's files and the kind's, so that no edit to them can meet a stale table."""
    folders = {Path(__file__).parent, Path(inspect.getfile(kind)).parent}
    return sorted(files.digest(path) for folder in folders for path in folder.glob("*.py"))


def disk_key(kind: type, key: object) -> str:
    def plain(value: Slab | np.number) -> object:
        """What JSON cannot write by itself."""
        return astuple(value) if isinstance(value, Slab) else value.tolist()

    text = json.dumps([kind.__name__, source_digests(kind), key], default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def prune(tables: Path) -> None:
    """Delete the oldest tables of a folder, down to DISK_BYTES."""
    total = 0
    for path in sorted(tables.glob("*.npz"), key=os.path.getmtime, reverse=True):
        total += path.stat().st_size
        if total > DISK_BYTES:
            path.unlink()
