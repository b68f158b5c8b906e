"""From a stack to a verified table of cells: every step in order, as the commands that you would type.

    python pipeline.py                                           the paper's board, into runs/paper
    python pipeline.py --stack examples/ro4350b_28ghz.toml       your board, into runs/ro4350b_28ghz
    python pipeline.py --band-ghz 18 22                          a broadband surrogate, into runs/paper_band
    python pipeline.py --outside 100 --params Wk1 Wk2 ...        with 100 solves in CST or HFSS, into runs/paper_outside

A step is skipped when its command, its inputs and its outputs are as they were, so after any stop, run the same
command again. Writes surrogate_cal.pt, generator_cal.pt, lut.csv, lut.npz, the figures and eval.md.
"""

import json
import runpy
import shlex
import subprocess
import sys
import time
from argparse import Namespace
from contextlib import chdir
from itertools import pairwise
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

import cell
import export
import fullwave
import store

BUDGET = {"smoke": 100, "small": 8192, "full": 65536}
SA_CELLS = {"smoke": 2048, "small": 2**19, "full": 2**19}
HELD_OUT = 162  # test cells, as in the paper
ROOT = Path(__file__).resolve().parent
# The files that a step reads or writes without naming them in its command.
UNNAMED = {
    "decode.py": "surrogate_cal.pt generator_cal.pt lut.csv lut.png",
    "eval.py": "surrogate_cal.pt generator_cal.pt lut.npz test.npz envelope.png errors.png diversity.png band.png",
}
quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join


def paper_recipe(args: Namespace) -> None:
    """The paper's steps (i) to (iv). A budget holds its 15% of test cells."""
    seed, size = f"--seed {args.seed}", f"--size {args.size}"
    select = f"select.py --surrogate surrogate.pt --generator generator.pt {seed}"
    step(f"layers_sa.py --count {SA_CELLS[args.size] // (8 if args.band_ghz else 1)} {seed} --out sa.npz", *args.board)
    step(f"surrogate.py train --data sa.npz {size} {seed} --out surrogate.pt")
    step(f"generator.py --surrogate surrogate.pt {size} {seed} --out generator.pt")
    step(f"{select} --count {HELD_OUT} --out test_cells.npz")
    step("fullwave.py --cells test_cells.npz --out test.npz", *args.board)
    step(f"{select} --solved test.npz --count {round(0.85 * args.budget)} --out cells_1.npz")
    step("fullwave.py --cells cells_1.npz --out fullwave_1.npz", *args.board)
    step(f"finetune.py --model surrogate.pt --data fullwave_1.npz --rehearse sa.npz {seed} --out surrogate_cal.pt")
    step(f"generator.py --surrogate surrogate_cal.pt --corpus corpus_cal.npz {size} {seed} --out generator_cal.pt")


def default_recipe(args: Namespace) -> None:
    seed, size = f"--seed {args.seed}", f"--size {args.size}"
    step(f"surrogate.py build {size} {seed} --out surrogate.pt", *args.board)
    # The first round finds where the semianalytical model errs, so that the second can choose better.
    first = min(270, args.budget // 2)
    counts = [args.budget] if args.budget <= 100 else [first, args.budget - first]
    solved = calibrate(args, "surrogate.pt", "surrogate_own.pt" if args.outside else "surrogate_cal.pt", counts)
    if args.outside:
        Path("eval.md").unlink(missing_ok=True)  # it would describe an earlier run
        calibrate(args, "surrogate_own.pt", "surrogate_cal.pt", args.outside, outside=True)
    step(f"generator.py --surrogate surrogate_cal.pt --corpus corpus_cal.npz {size} {seed} --out generator_cal.pt")
    if not args.outside:
        select = "select.py --surrogate surrogate_cal.pt --generator generator_cal.pt"
        step(f"{select} --count {HELD_OUT} {seed} --out test_cells.npz --solved", *solved)
        step("fullwave.py --cells test_cells.npz --out test.npz", *args.board)


def calibrate(args: Namespace, start: str, end: str, counts: list[int], outside: bool = False) -> list[str]:
    """Rounds of select, solve and fine-tune, from the surrogate `start` to `end`. Returns the files of solved cells."""
    model, solved = start, list[str]()
    for n, count in enumerate(counts, 1):
        cells, results = (f"outside_cells_{n}", f"outside_{n}") if outside else (f"cells_{n}", f"fullwave_{n}")
        select = f"select.py --surrogate {model} --count {count} --seed {args.seed + n} --out {cells}.npz"
        select += f" --solved {' '.join(solved)}" if solved else ""
        if outside:
            step(f"{select} --sweeps {cells}", *args.naming)
            wait_for(Path(f"{results}.npz").resolve(), Path(cells).resolve(), count, [*args.naming, *args.board])
        else:
            step(select)
            step(f"fullwave.py --cells {cells}.npz --out {results}.npz", *args.board)
        solved.append(f"{results}.npz")
        model, extent = (end, "") if n == len(counts) else (f"surrogate_{results}.pt", "--table-only")
        step(f"finetune.py --model {start} --data {' '.join(solved)} {extent} --seed {args.seed} --out {model}")
    return solved


def wait_for(results: Path, cells: Path, count: int, options: list[str]) -> None:
    """Stop with instructions, unless the user's solver has answered. Any cells will do, and a few runs may fail."""
    if (have := len(cell.load_response(results).w) if results.exists() else 0) < 0.8 * count:
        ingest = [str(ROOT / "ingest.py"), "EXPORTED_FILES", *options, "--port-mm", "D1", "D2", "--out", str(results)]
        print(f"\nWaiting for your solver, which has answered for {have} of the {count} cells in {cells}.npz.")
        print(f"Solve {cells}_cst.txt in CST, or {cells}_hfss.csv in HFSS.")
        print("Then run these two, where D1 and D2 are the mm of air between each face and its port:")
        for words in (ingest, [str(ROOT / "pipeline.py"), *sys.argv[1:]]):
            print(" ", quoted([sys.executable, *words]))
        sys.exit(0)


def step(command: str, *more: str) -> None:
    """Run a script, unless the record of its last run shows that nothing would change."""
    script, *words = [*command.split(), *more]
    options = dict(pairwise(words))
    # A stack counts by what it describes, so a moved file or an edited comment redoes nothing.
    stack = cell.load_stack(options.get("--stack")).as_dict()
    rest = [word for word in words if word not in ("--stack", options.get("--stack"))]
    files = [*map(Path, rest + UNNAMED.get(script, "").split()), ROOT / script, ROOT / "fullwave.py"]
    files += export.sweep_paths(options["--sweeps"]) if "--sweeps" in options else []

    def state() -> str:
        return json.dumps([rest, stack, {x.name: store.digest(x) for x in files if x.is_file()}])

    record, shown = Path(".steps", f"{options['--out']}.json"), quoted([script, *words])
    shown = shown if len(shown) < 200 else f"{shown[:190]} ..."
    if record.exists() and record.read_text(errors="replace") == state():
        print(f"unchanged: {shown}")
        return
    print(f"\n$ python {shown}", flush=True)
    # In this process, so that torch is imported once and no step outlives a killed run.
    start, typed, sys.argv = time.perf_counter(), sys.argv, [script, *words]
    runpy.run_path(str(ROOT / script), run_name="__main__")
    sys.argv = typed
    store.write_text(record, state())
    print(f"({time.perf_counter() - start:.0f} s)", flush=True)


def arguments() -> Namespace:
    """The options with their defaults filled in. `board` and `naming` are words that the steps' commands share."""
    parser = store.Parser(__doc__)
    parser.add_argument("--dir", type=Path, help="the run's folder (default: in runs/, named after stack and options)")
    parser.add_argument("--stack", type=Path, help="stack file (default: the paper's board)")
    parser.add_argument("--size", choices=BUDGET, help="default: full on a GPU, else small")
    parser.add_argument("--recipe", choices=("default", "paper"), default="default", help="paper: as published")
    parser.add_argument("--budget", type=store.within(20, 200_000, int), help="solves to calibrate on (small: 8192)")
    parser.add_argument("--band-ghz", type=cell.FREQ_GHZ, nargs=2, metavar="GHZ", help="learn 41 frequencies here")
    parser.add_argument("--outside", type=store.within(10, 9999, int), nargs="+", help="your solver's cells per round")
    parser.add_argument("--seed", type=store.within(0, 2**30, int), default=0, help="of all random draws (0)")
    export.add_options(parser)
    args = parser.parse_args()

    stack, paper = cell.load_stack(args.stack), args.recipe == "paper"
    low, high = args.band_ghz or (stack.freq_ghz, stack.freq_ghz)
    if not low <= stack.freq_ghz <= high:
        parser.error(f"--band-ghz {low:g} {high:g} must hold the stack's {stack.freq_ghz:g} GHz")
    if args.outside and paper:
        parser.error("--outside needs the default recipe")
    freq_ghz = np.unique([*np.linspace(low, high, 41).round(9), stack.freq_ghz])
    cell.check_design(stack, args.stack or "--band-ghz", freq_ghz)
    args.board = ["--stack", str(args.stack.resolve())] if args.stack else []
    args.board += ["--freq-ghz", *map(str, freq_ghz)] if args.band_ghz else []
    args.naming = ["--params", *export.check_params(stack, args.params)] if args.params else []
    args.naming += ["--unit", args.unit] if args.unit else []

    if not args.size:
        import train

        args.size = train.SIZE
    most = 1080 if paper else max(1080, fullwave.affordable(stack, 60) // len(freq_ghz))
    # A stack of two layers has few cells, and some must remain to test on.
    args.budget = min(args.budget or min(BUDGET[args.size], most), len(stack.legs) ** stack.depth // 4)
    kinds = {"smoke": args.size == "smoke", "published": paper, "band": high > low, "outside": args.outside}
    name = "_".join([args.stack.stem if args.stack else "paper", *filter(kinds.get, kinds)])
    args.dir = args.dir or Path("runs", name)
    return args


def main() -> None:
    start, args = time.perf_counter(), arguments()
    (args.dir / ".steps").mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(args.dir.resolve() / ".steps" / "lock").acquire(blocking=False)
    except Timeout as error:
        raise store.BadInput(f"{args.dir}: another pipeline is running there; give this one its own --dir") from error
    with lock, chdir(args.dir):
        for half_written in [*Path().glob(".*.part"), *Path(".steps").glob(".*.part")]:  # by a run that was killed
            half_written.unlink()
        (paper_recipe if args.recipe == "paper" else default_recipe)(args)
        effort = "--samples 16 --polish 10" if args.size == "smoke" else ""
        step(f"decode.py --dir . --table {effort} --seed {args.seed} --out lut.npz --sweeps lut", *args.naming)
        if not args.outside:
            step(f"eval.py --dir . --quick --seed {args.seed} --out eval.md")
    print("", *store.load(args.dir / "lut.npz")[1]["verdict"], sep="\n")
    print(f"{args.dir / 'lut.csv'}: the table, after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    store.run(main)
