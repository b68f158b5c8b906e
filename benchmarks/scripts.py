"""The time and peak memory of the commands, each in a process of its own. Needs no torch."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.rows import Row
from cell import PAPER, load_stack
from common import cells, tables
from common.errors import MISSED_STATUS, BadInput

ROOT = Path(__file__).resolve().parents[1]
STOPWATCH = Path(__file__).resolve().with_name("stopwatch.py")
BAND_POINTS = {"BAND41": 41, "BAND101": 101}  # these words stand for frequencies of 18 to 22 GHz

LABEL = "layers_sa.py --out"
SOLVE = "fullwave.py --out x.npz --cells"
PREDICT = "surrogate.py predict --model RUN/surrogate_cal.pt --out x.npz --cells"
SELECT = "select.py --surrogate RUN/surrogate.pt --out cells.npz --count"
SOLVE_SELECTED = "fullwave.py --cells cells.npz --out solved.npz"
FINETUNE = "finetune.py --model RUN/surrogate.pt --data solved.npz --out x.pt"
SAMPLE = "decode.py --dir RUN --table --raw --out x.npz"
LENS = "lens.py --dir RUN --out lens"
LENSES = {90: "--focal-mm 70", 150: "--focal-mm 120", 250: "--focal-mm 200"}  # 5,000 cells
PREPREG = "ROOT/examples/prepreg.toml"
SPECIFICATION = (
    "--band-ghz 19.6 20.4 --laminate RO3003 --layers 5 --min-trace-mm 0.15 --min-gap-mm 0.15"
)
# In order, for later jobs read the files of earlier ones. The solver's cache starts empty where a
# name says "cold". RUN stands for the run's folder.
JOBS = {
    "--help of fullwave.py": "fullwave.py --help",
    "--help of decode.py": "decode.py --help",
    "semianalytical, 524,288 cells": f"{LABEL} half.npz --count 524288",
    "semianalytical, 5,242,880 cells": f"{LABEL} five.npz --count 5242880",
    "semianalytical, 65,536 cells x 41 frequencies": (
        f"{LABEL} x.npz --count 65536 --freq-ghz BAND41"
    ),
    "full wave, cold, 1 cell x 101 frequencies": f"{SOLVE} one.csv --freq-ghz BAND101",
    "full wave, cold, all tables, 41 frequencies": f"{SOLVE} all.csv --freq-ghz BAND41",
    "full wave, cold, all tables": f"{SOLVE} all.csv",
    "full wave, 524,288 cells": f"{SOLVE} half.npz",
    "full wave, 5,242,880 cells": f"{SOLVE} five.npz",
    "surrogate, 524,288 cells": f"{PREDICT} half.npz",
    "surrogate, 5,242,880 cells": f"{PREDICT} five.npz",
    "select, 1,080 cells": f"{SELECT} 1080",
    "fullwave, 1,080 cells": SOLVE_SELECTED,
    "finetune, 1,080 cells": FINETUNE,
    "select, 10,800 cells": f"{SELECT} 10800",
    "fullwave, 10,800 cells": SOLVE_SELECTED,
    "finetune, 10,800 cells": FINETUNE,
    "decode one phase": "decode.py --dir RUN --phase 300",
    "36,864 raw designs": SAMPLE,
    "368,640 raw designs": f"{SAMPLE} --samples 5120",
    "decode 1,000 targets": "decode.py --dir RUN --targets targets.csv --out x.npz",
    "prepreg, cold, 20,000 cells": f"{SOLVE} prepreg.csv --stack {PREPREG}",
    "board, five layers": f"board.py {SPECIFICATION} --out board",
    **{
        f"lens of {mm} mm, {job}": command
        for mm, optics in LENSES.items()
        for job, command in {
            "laid out and estimated": f"{LENS} --diameter-mm {mm} {optics} --table-only --quick",
            "solved whole": f"lens.py --sites lens/sites.csv {optics} --out solved",
        }.items()
    },
}


def write_cells(folder: Path) -> None:
    """Of the paper's board: one cell, and a cell for each leg length, which takes every table."""
    header = PAPER.names
    tables.write(folder / "one.csv", header, [[14, 58, 11, 55, 15]])
    tables.write(folder / "all.csv", header, [[w] * 5 for w in range(81)])
    rng = np.random.default_rng(0)
    tables.write(folder / "targets.csv", ["phase_deg"], rng.uniform(0, 360, (1000, 1)))
    prepreg = load_stack(PREPREG.replace("ROOT", str(ROOT)))
    tables.write(folder / "prepreg.csv", prepreg.names, cells.uniform(prepreg, 20_000, rng))


def command_line(command: str, run: Path) -> list[str]:
    script, *words = command.split()
    line = [sys.executable, str(ROOT / script)]
    for word in words:
        if word in BAND_POINTS:
            line += [f"{freq_ghz:g}" for freq_ghz in np.linspace(18, 22, BAND_POINTS[word])]
        else:
            line.append(
                word.replace("ROOT", str(ROOT)) if "ROOT" in word else word.replace("RUN", str(run))
            )
    return line


def rows(run: Path) -> Iterator[Row]:
    """`run` is an absolute path, since the jobs work in a scratch folder."""
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_cells(scratch)
        cache = scratch / "cache"
        for number, (name, command) in enumerate(JOBS.items()):
            if "cold" in name:
                cache = scratch / f"cache{number}"
            (scratch / "x.npz").unlink(missing_ok=True)  # or the job would keep a copy
            timed = subprocess.run(
                [sys.executable, STOPWATCH, *command_line(command, run)],
                cwd=scratch,
                env=os.environ | {"METAMAMBA_CACHE": str(cache)},
                stdout=subprocess.PIPE,
                text=True,
            )
            if timed.returncode not in (0, MISSED_STATUS):
                raise BadInput(f"{command} failed")
            seconds, _, peak_mib = timed.stdout.partition("\n")
            yield Row(name, float(seconds), "s")
            if peak_mib:
                yield Row(f"{name}: peak memory", float(peak_mib), "MiB")
