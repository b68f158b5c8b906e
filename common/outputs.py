"""The one rule for all outputs: a command replaces only what it wrote itself, for the same job.

A job is a command's words and the contents of its inputs. What another job wrote, or somebody has
edited since, is kept in the folder replaced/. Any other file is refused, before the work begins.
Each folder's hidden ledger says which job wrote which file.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from common import files
from common.errors import BadInput
from common.files import File
from common.meta import Origin

LEDGER = ".metamamba"  # a line of JSON for each entry; a file's last one counts
REPLACED = "replaced"


class Entry(NamedTuple):
    name: str
    digest: str  # "" while the file is being written
    command: list[str]
    inputs: list[str]  # their hashes


def read_ledger(folder: Path) -> dict[str, Entry]:
    entries = {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for line in (folder / LEDGER).read_text("utf-8", "replace").splitlines():
            with suppress(ValueError, TypeError):  # cut short by a full disk
                entry = Entry(*json.loads(line))
                entries[entry.name] = entry
    return entries


def entry_of(path: Path) -> Entry | None:
    """How a file was written, if it still is as it was written."""
    entry = read_ledger(path.parent).get(path.name)
    if entry and path.is_file() and entry.digest == files.digest(path):
        return entry
    return None


def is_writable(folder: Path) -> bool:
    """Whether files can be put in a folder, once it is made."""
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    return existing.is_dir() and os.access(existing, os.W_OK)


def check_folder(folder: Path) -> None:
    if not is_writable(folder.resolve()):
        raise BadInput(f"{folder}: files cannot be written there")


def says_it_is_ours(path: Path) -> bool:
    """Whether a file's own meta names the command that wrote it."""
    return files.stored_command(path) is not None


def lacks_ledger(path: Path, script: str) -> bool:
    """Whether the script wrote this file, in version 0.1.0 or before it was copied without one."""
    if path.name in read_ledger(path.parent):
        return False
    return (files.stored_command(path) or [""])[0] == script


def copy_aside(path: Path) -> Path:
    """A copy in replaced/, named after the time at which the file was last changed."""
    stamp = time.strftime("%Y-%m-%d_%H%M%S", time.localtime(path.stat().st_mtime))
    copy = path.parent / REPLACED / f"{path.stem}.{stamp}{path.suffix}"
    while copy.exists():
        copy = copy.with_stem(f"{copy.stem}+")
    copy.parent.mkdir(exist_ok=True)
    try:
        os.link(path, copy)  # takes no room, and files are replaced, never written in place
    except OSError:  # a file system without links
        with files.atomic(copy) as scratch:
            shutil.copy2(path, scratch)
    return copy


def retire(path: Path) -> None:
    """Move a file into replaced/, as it no longer describes what lies beside it."""
    if path.is_file():
        print(f"{path} is out of date, and is now {copy_aside(path)}")
        path.unlink()


class Outputs:
    """The files that a command will write. Making this checks them, and writes nothing.

    A file is ours if the ledger lists it, if its meta names a command, or if it is `presumed`.
    """

    def __init__(
        self, paths: Iterable[File], origin: Origin, presumed: Iterable[File] = ()
    ) -> None:
        self.paths = [Path(path) for path in paths]
        self.origin = origin
        self.changed: set[Path] = set()  # once written: the files that had other contents before
        ledger = cache(read_ledger)
        inputs = {Path(path).resolve() for path in origin["inputs"]}
        presumed = {Path(path) for path in presumed}
        for folder in {path.parent for path in self.paths}:
            check_folder(folder)
        for path in (path for path in self.paths if path.exists()):
            if path.resolve() in inputs:
                raise BadInput(
                    f"{path}: is an input, and would be overwritten; name another output"
                )
            is_ours = path.name in ledger(path.parent) or path in presumed or says_it_is_ours(path)
            if path.is_dir() or not is_ours:
                remedy = "move it away, or name another output"
                raise BadInput(f"{path}: was not written by MetaMamba, and would be lost; {remedy}")

    def entry(self, path: Path, digest: str) -> Entry:
        return Entry(path.name, digest, self.origin["command"], [*self.origin["inputs"].values()])

    def enter_in_ledgers(self, digests: dict[Path, str]) -> None:
        for folder in {path.parent for path in digests}:
            entries = [self.entry(x, digests[x]) for x in digests if x.parent == folder]
            folder.mkdir(parents=True, exist_ok=True)
            with open(folder / LEDGER, "a", encoding="utf-8") as file:
                file.write("".join(f"\n{json.dumps(entry)}" for entry in entries))

    def digests(self) -> dict[Path, str]:
        return {path: files.digest(path) for path in self.paths if path.is_file()}

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Write the files within this block."""
        ledger = cache(read_ledger)
        before = self.digests()
        copies = {}
        for path, digest in before.items():
            if ledger(path.parent).get(path.name) != self.entry(path, digest):
                copies[path] = copy_aside(path)
        # So that they are known as ours even if this process is killed.
        unlisted = [path for path in self.paths if path.name not in ledger(path.parent)]
        self.enter_in_ledgers(dict.fromkeys(unlisted, ""))
        try:
            yield
        finally:
            after = self.digests()
            for path in [path for path in copies if after.get(path) == before[path]]:
                spare = copies.pop(path)
                spare.unlink()
                with suppress(OSError):  # unless it holds more
                    spare.parent.rmdir()
        self.enter_in_ledgers(after)
        self.changed = {path for path in before if after.get(path) != before[path]}
        if copies:
            names = ", ".join(path.name for path in list(copies)[:8])
            more = " and more" if len(copies) > 8 else ""
            folder = next(iter(copies.values())).parent
            print(f"kept in {folder}, as edited or of another job: the earlier {names}{more}")
