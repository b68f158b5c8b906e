"""Run the pipeline's commands in a run's folder, skipping each one that would change nothing."""

import hashlib
import json
import runpy
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from itertools import pairwise
from pathlib import Path

from filelock import FileLock, Timeout

import cell
from common import files, runs
from common.errors import MISSED_STATUS, BadInput

ROOT = Path(__file__).resolve().parents[1]
RECORDS = Path(".steps")


def quoted(words: list[str]) -> str:
    """A command as this system's shell takes it."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Enter a run's folder, which no other pipeline may use meanwhile."""
    (folder / RECORDS).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.resolve() / RECORDS / "lock").acquire(blocking=False)
    except Timeout as error:
        remedy = "give this one its own --dir"
        raise BadInput(f"{folder}: another pipeline is running there; {remedy}") from error
    with lock, chdir(folder):
        for half_written in [*Path().glob(".*.part"), *RECORDS.glob(".*.part")]:
            if half_written.is_file():  # left by a run that was killed
                half_written.unlink()
        yield


def code_digest() -> str:
    """A hash of all the source that a step could use."""
    markers = [*ROOT.glob("*/__init__.py"), *ROOT.glob("mom/*/__init__.py")]
    folders = [ROOT, *(marker.parent for marker in markers)]
    sources = sorted(path for folder in folders for path in folder.glob("*.py"))
    return hashlib.sha256("".join(map(files.digest, sources)).encode()).hexdigest()[:16]


def run(command: str, *more: str, also: str = "", unfinishes: bool = True) -> None:
    """Run a script, unless its record shows that its code, words and files are as they were.

    `more` are words that may hold spaces. `also` lists files that it uses without naming them.
    If it has to run and `unfinishes` the run, the folder says so from then on.
    """
    script, *words = [*command.split(), *more]
    options = dict(pairwise(words))
    # A stack counts by what it describes, so a moved file or an edited comment redoes nothing.
    stack = cell.load_stack(options.get("--stack")).as_dict()
    other_words = [word for word in words if word not in ("--stack", options.get("--stack"))]
    paths = [Path(word) for word in other_words + also.split()]
    code = code_digest()

    def state() -> str:
        hashes = {path.name: files.digest(path) for path in paths if path.is_file()}
        return json.dumps([other_words, stack, hashes, code])

    record = RECORDS / f"{options['--out']}.json"
    shown = quoted([script, *words])
    if record.exists() and record.read_text(errors="replace") == state():
        print(f"unchanged: {shown}")
        return
    print(f"\n$ python {shown}", flush=True)
    if unfinishes:
        runs.mark_unfinished(Path())
    start = time.perf_counter()
    run_in_this_process(script, words)
    files.write_text(record, state())
    print(f"({time.perf_counter() - start:.0f} s)", flush=True)


def run_in_this_process(script: str, words: list[str]) -> None:
    """So torch is imported once, and no step outlives a killed run."""
    typed = sys.argv
    sys.argv = [script, *words]
    try:
        runpy.run_path(str(ROOT / script), run_name="__main__")
    except SystemExit as stop:
        if stop.code != MISSED_STATUS:  # which the pipeline reports at its end
            raise
    finally:
        sys.argv = typed
