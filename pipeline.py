"""From a stack to a verified table of cells: every step in order, as the commands that you would type.

    python pipeline.py                                           the paper's board, into runs/paper
    python pipeline.py --stack examples/ro4350b_28ghz.toml       your board, into runs/ro4350b_28ghz
    python pipeline.py --band-ghz 18 22                          a broadband surrogate, into runs/paper_band
    python pipeline.py --outside 100 --params Wk1 Wk2 ...        with 100 solves in CST or HFSS, into runs/paper_outside

A step is skipped when its command, its inputs and its outputs are as they were, so after any stop, run the same
command again. Writes surrogate_cal.pt, generator_cal.pt, lut.csv, lut.npz, the figures and eval.md.
"""

import json
import shlex
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import cell
import export
import fullwave
import store

BUDGET = {"smoke": 100, "small": 8192, "full": 65536}
SA_CELLS = {"smoke": 2048, "small": 2**19, "full": 2**19}
HELD_OUT = 162  # test cells, as in the paper
ROOT = Path(__file__).resolve().parent
quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
Step = tuple[str, list[str], list[str]]  # a command; further words for it; files that it reads without naming them


def wait_for(results: Path, cells: Path, count: int, options: list[str]) -> None:
    """Stop with instructions, unless the user's solver has answered. Any cells will do, and a few runs may fail."""
    if (have := len(cell.load_response(results).w) if results.exists() else 0) < 0.8 * count:
        ingest = [str(ROOT / "ingest.py"), "EXPORTED_FILES", *options, "--port-mm", "D1", "D2", "--out", str(results)]
        print(
            f"\n{results} has {have} of {count} cells. Solve {cells}_cst.txt in CST or {cells}_hfss.csv in HFSS. Then:"
        )
        for words in (ingest, [str(ROOT / "pipeline.py"), *sys.argv[1:]]):
            print(" ", quoted([sys.executable, *words]))
        sys.exit(0)


def calibration(name: str, start: str, counts: list[int], args: Namespace, band: list[str]) -> Iterator[Step]:
    """Rounds of select, solve and fine-tune, from the surrogate `start` to surrogate_`name`.pt."""
    model, outside = start, name == "cal" and args.outside
    solved: list[str] = []
    for n, count in enumerate(counts, 1):
        cells, results = (f"outside_cells_{n}", f"outside_{n}.npz") if outside else (f"cells_{n}", f"fullwave_{n}.npz")
        sweeps = ["--sweeps", cells, *args.naming] if outside else []
        select = f"select.py --surrogate {model} --count {count} --seed {args.seed + n} --out {cells}.npz"
        yield select, [*sweeps, *(["--solved", *solved] if solved else [])], []
        if not outside:
            yield f"fullwave.py --cells {cells}.npz --out {results}", band, []
        else:
            wait_for(args.dir / results, args.dir / cells, count, [*args.naming, *band])
        solved.append(results)
        model = f"surrogate_{name}.pt" if n == len(counts) else f"surrogate_{results.removesuffix('.npz')}.pt"
        finetune = f"finetune.py --model {start} --data {' '.join(solved)} --seed {args.seed} --out {model}"
        yield finetune, ["--table-only"] * (n < len(counts)), []


def steps(args: Namespace, band: list[str]) -> Iterator[Step]:
    """`band` holds the words that name the stack and the frequencies."""
    sized, budget = f"--size {args.size} --seed {args.seed}", args.budget
    final = f"generator.py --surrogate surrogate_cal.pt --corpus corpus_cal.npz {sized} --out generator_cal.pt"
    test = f"select.py --count {HELD_OUT} --seed {args.seed} --out test_cells.npz"
    solve_test: Step = "fullwave.py --cells test_cells.npz --out test.npz", band, []
    if args.recipe == "paper":
        count = SA_CELLS[args.size] // (8 if args.band_ghz else 1)
        first = "--surrogate surrogate.pt --generator generator.pt"
        yield f"layers_sa.py --count {count} --seed {args.seed} --out sa.npz", band, []
        yield f"surrogate.py train --data sa.npz {sized} --out surrogate.pt", [], []
        yield f"generator.py --surrogate surrogate.pt {sized} --out generator.pt", [], []
        yield f"{test} {first}", [], []
        yield solve_test
        select = f"select.py {first} --solved test.npz --count {round(0.85 * budget)} --seed {args.seed}"
        yield f"{select} --out cells_1.npz", [], []
        yield "fullwave.py --cells cells_1.npz --out fullwave_1.npz", band, []
        finetune = "finetune.py --model surrogate.pt --data fullwave_1.npz --rehearse sa.npz"
        yield f"{finetune} --seed {args.seed} --out surrogate_cal.pt", [], []
        yield final, [], []
    else:
        yield f"surrogate.py build {sized} --out surrogate.pt", band, []
        # The first round finds where the semianalytical model errs, so that the second can choose better.
        counts = [budget] if budget <= 100 else [min(270, budget // 2), budget - min(270, budget // 2)]
        yield from calibration("own" if args.outside else "cal", "surrogate.pt", counts, args, band)
        if args.outside:
            (args.dir / "eval.md").unlink(missing_ok=True)  # it would describe an earlier run
            yield from calibration("cal", "surrogate_own.pt", args.outside, args, band)
        yield final, [], []
        if not args.outside:
            seen = [f"fullwave_{n + 1}.npz" for n in range(len(counts))]
            yield f"{test} --surrogate surrogate_cal.pt --generator generator_cal.pt", ["--solved", *seen], []
            yield solve_test
    models, small = ["surrogate_cal.pt", "generator_cal.pt"], ["--samples", "16", "--polish", "10"]
    yield f"decode.py --dir . --table --seed {args.seed} --out lut.npz", small * (args.size == "smoke"), models
    if not args.outside:
        yield f"eval.py --dir . --quick --seed {args.seed} --out eval.md", [], [*models, "lut.npz", "test.npz"]


def execute(folder: Path, words: list[str], reads: list[str]) -> None:
    """Run a command in the folder, unless the record of its last run there shows that nothing would change."""
    out = words[words.index("--out") + 1]
    makes = {"lut.npz": ["lut.csv", "lut.png"], "eval.md": ["envelope.png", "errors.png", "diversity.png"]}.get(out, [])
    makes += [f"{words[words.index('--sweeps') + 1]}_{x}" for x in ("cst.txt", "hfss.csv") if "--sweeps" in words]
    record = folder / ".steps" / f"{out}.json"

    def state() -> str:
        files = [name for name in [*words[1:], *reads, *makes] if (folder / name).is_file()]
        return json.dumps([words, {name: store.digest(folder / name) for name in files}])

    shown = quoted(words)
    shown = shown if len(shown) < 200 else f"{shown[:190]} ..."
    if record.exists() and record.read_text(errors="replace") == state():
        print(f"unchanged: {shown}")
        return
    print(f"\n$ python {shown}", flush=True)
    start = time.perf_counter()
    if code := subprocess.run([sys.executable, str(ROOT / words[0]), *words[1:]], cwd=folder).returncode:
        sys.exit(code if code > 0 else f"pipeline.py: {words[0]} was killed by signal {-code}")
    store.write_text(record, state())
    print(f"({time.perf_counter() - start:.0f} s)", flush=True)


def main() -> None:
    parser = store.parser(__doc__)
    parser.add_argument("--dir", type=Path, help="the run's folder (default: in runs/, named after stack and options)")
    parser.add_argument("--stack", type=Path, help="stack file (default: the paper's board)")
    parser.add_argument("--size", choices=BUDGET, help="default: full on a GPU, else small")
    parser.add_argument("--recipe", choices=("default", "paper"), default="default")
    parser.add_argument("--budget", type=store.within(20, 200_000, int), help="full-wave solves to calibrate on")
    parser.add_argument("--band-ghz", type=cell.FREQ_GHZ, nargs=2, help="train the surrogate on 41 frequencies")
    parser.add_argument("--outside", type=store.within(10, 9999, int), nargs="+", help="your solver's cells per round")
    parser.add_argument("--seed", type=store.within(0, 2**30, int), default=0)
    export.add_options(parser)
    args, start = parser.parse_args(), time.perf_counter()
    stack = cell.load_stack(args.stack)
    low, high = args.band_ghz or (stack.freq_ghz, stack.freq_ghz)
    if not low <= stack.freq_ghz <= high:
        parser.error(f"--band-ghz {low:g} {high:g} must hold the stack's {stack.freq_ghz:g} GHz")
    if args.outside and args.recipe == "paper":
        parser.error("--outside needs the default recipe")
    freq_ghz = np.unique([*np.linspace(low, high, 41).round(9), stack.freq_ghz])
    cell.check_design(stack, args.stack or "--band-ghz", freq_ghz)
    args.naming = ["--params", *export.check_params(stack, args.params), "--unit", args.unit or "mm"]
    if not args.size:
        import train

        args.size = train.SIZE
    most = 1080 if args.recipe == "paper" else max(1080, fullwave.affordable(stack, 60) // len(freq_ghz))
    # A stack of two layers has few cells, and some must remain to test on.
    args.budget = min(args.budget or min(BUDGET[args.size], most), len(stack.legs) ** stack.depth // 4)
    kinds = {
        "smoke": args.size == "smoke",
        "published": args.recipe == "paper",
        "band": high > low,
        "outside": args.outside,
    }
    args.dir = args.dir or Path(
        "runs", "_".join([args.stack.stem if args.stack else "paper", *filter(kinds.get, kinds)])
    )
    args.dir.mkdir(parents=True, exist_ok=True)
    band = ["--stack", str(args.stack.resolve())] if args.stack else []
    band += ["--freq-ghz", *map(str, freq_ghz)] if args.band_ghz else []
    for command, words, reads in steps(args, band):
        execute(args.dir, command.split() + words, reads)
    print(f"\n{args.dir / 'lut.csv'}: the table, after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    store.run(main)
