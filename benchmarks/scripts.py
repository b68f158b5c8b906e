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
from common.errors import BadInput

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
TARGETS = "decode.py --dir RUN --out x.npz --targets"
EXPORT = "fullwave.py --freq-ghz 19.9 20 20.1 --out x.npz --cells"
INGEST = "ingest.py --port-mm 0 0 --out x.npz"
LENS = "lens.py --dir RUN --out lens"
LENSES = {46: "--focal-mm 36", 150: "--focal-mm 120"}  # by diameter; the second has 11x the cells
VAE = "vae.py --dir vae --pass-ghz 9.5 9.9 --stop-ghz 6.8 7.4 --out radome"
PREPREG = "ROOT/examples/prepreg.toml"
SPECIFICATION = (
    "--band-ghz 19.6 20.4 --laminate RO3003 --layers 5 --min-trace-mm 0.15 --min-gap-mm 0.15"
)
# In order, for later jobs read the files of earlier ones. The solver's cache starts empty where a
# name says "cold". RUN stands for the run's folder.
JOBS = {
    "--help of fullwave.py": "fullwave.py --help",
    "--help of decode.py": "decode.py --help",
    "semianalytical, 524,288 cells": f"{LABEL} x.npz --count 524288",
    "semianalytical, 5,242,880 cells": f"{LABEL} x.npz --count 5242880",
    "semianalytical, 65,536 cells x 41 frequencies": (
        f"{LABEL} x.npz --count 65536 --freq-ghz BAND41"
    ),
    "full wave, cold, 1 cell x 101 frequencies": f"{SOLVE} cells_1.csv --freq-ghz BAND101",
    "full wave, cold, all tables, 41 frequencies": f"{SOLVE} all.csv --freq-ghz BAND41",
    "full wave, cold, all tables": f"{SOLVE} all.csv",
    "semianalytical, 65,536 cells": f"{LABEL} some.npz --count 65536",
    "semianalytical, 655,360 cells": f"{LABEL} many.npz --count 655360",
    "full wave, 65,536 cells": f"{SOLVE} some.npz",
    "full wave, 655,360 cells": f"{SOLVE} many.npz",
    "surrogate, 65,536 cells": f"{PREDICT} some.npz",
    "surrogate, 655,360 cells": f"{PREDICT} many.npz",
    "select, 1,080 cells": f"{SELECT} 1080",
    "fullwave, 1,080 cells": SOLVE_SELECTED,
    "finetune, 1,080 cells": FINETUNE,
    "select, 10,800 cells": f"{SELECT} 10800",
    "fullwave, 10,800 cells": SOLVE_SELECTED,
    "finetune, 10,800 cells": FINETUNE,
    "decode one phase": "decode.py --dir RUN --phase 300",
    "36,864 raw designs": SAMPLE,
    "368,640 raw designs": f"{SAMPLE} --samples 5120",
    "decode a table": "decode.py --dir RUN --table --out x.npz",
    "decode 1,000 targets": f"{TARGETS} targets_1000.csv",
    "decode 10,000 targets": f"{TARGETS} targets_10000.csv",
    "Touchstone out, 100 cells": f"{EXPORT} cells_100.csv --touchstone few",
    "Touchstone in, 100 cells": f"{INGEST} few/*.s2p",
    "Touchstone out, 1,000 cells": f"{EXPORT} cells_1000.csv --touchstone more",
    "Touchstone in, 1,000 cells": f"{INGEST} more/*.s2p",
    "the array solver's tables, all lengths": f"{SOLVE} all.csv --supercell y",
    "supercell of 8 cells": f"{SOLVE} cells_8.csv --supercell y",
    "supercell of 80 cells": f"{SOLVE} cells_80.csv --supercell y",
    **{
        f"lens of {mm} mm, {job}": command
        for mm, optics in LENSES.items()
        for job, command in {
            "laid out and estimated": f"{LENS} --diameter-mm {mm} {optics} --table-only --quick",
            "solved whole": f"lens.py --sites lens/sites.csv {optics} --out solved",
        }.items()
    },
    "prepreg, cold, 20,000 cells": f"{SOLVE} prepreg_20000.csv --stack {PREPREG}",
    "prepreg, 200,000 cells": f"{SOLVE} prepreg_200000.csv --stack {PREPREG}",
    "board, cold, five layers": f"board.py {SPECIFICATION} --out board",
    "VAE, first design": VAE,
    "VAE, later design": VAE,
}


def write_input(path: Path) -> None:
    """A .csv file that a job reads. Its name is its kind, and then any count of random rows."""
    kind, _, count = path.stem.partition("_")
    stack = load_stack(PREPREG.replace("ROOT", str(ROOT))) if kind == "prepreg" else PAPER
    rng = np.random.default_rng(0)
    if kind == "targets":
        tables.write(path, ["phase_deg"], rng.uniform(0, 360, (int(count), 1)))
    elif kind == "all":  # a cell for each leg length takes every table
        tables.write(path, stack.names, stack.legs[:, None].repeat(stack.depth, axis=1))
    else:
        tables.write(path, stack.names, cells.uniform(stack, int(count), rng))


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
        cache = scratch / "cache"
        for number, (name, command) in enumerate(JOBS.items()):
            if "cold" in name:
                cache = scratch / f"cache{number}"
            for word in command.split():
                if word.endswith(".csv") and not (scratch / word).exists():
                    write_input(scratch / word)
            (scratch / "x.npz").unlink(missing_ok=True)  # or the job would keep a copy
            timed = subprocess.run(
                [sys.executable, STOPWATCH, *command_line(command, run)],
                cwd=scratch,
                env=os.environ | {"METAMAMBA_CACHE": str(cache)},
                stdout=subprocess.PIPE,
                text=True,
            )
            if timed.returncode:
                raise BadInput(f"{command} failed")
            seconds, _, peak_mib = timed.stdout.partition("\n")
            yield Row(name, float(seconds), "s")
            if peak_mib:
                yield Row(f"{name}: peak memory", float(peak_mib), "MiB")
