"""A run's folder is whole, or holds a file that says that it is not."""

from pathlib import Path

from common import files, outputs
from common.errors import BadInput

UNFINISHED = "UNFINISHED.txt"
EVALUATED = ("surrogate_cal.pt", "generator_cal.pt", "lut.npz", "test.npz")  # by eval.py


def mark_unfinished(folder: Path) -> None:
    text = "pipeline.py has not finished here, and these files may be of two different runs.\n"
    files.write_text(folder / UNFINISHED, text + "Run the same pipeline.py command again.\n")


def mark_finished(folder: Path) -> None:
    (folder / UNFINISHED).unlink(missing_ok=True)


def check_finished(folder: Path) -> None:
    if (folder / UNFINISHED).exists():
        raise BadInput(f"{folder}: the run is unfinished; run its pipeline.py command again")


def has_full_evaluation(folder: Path) -> bool:
    """Whether eval.md is of the run as it stands, and holds more than the pipeline's quick one."""
    entry = outputs.entry_of(folder / "eval.md")
    if entry is None or "--quick" in entry.command:
        return False
    return entry.inputs == [files.digest(folder / name) for name in EVALUATED]
