"""From a stack to a verified table of cells: every step in order, as the commands you would type.

    python pipeline.py                                        the paper's board, into runs/paper
    python pipeline.py --recipe paper                         the paper's method (Fig. 2)
    python pipeline.py --stack examples/ro4350b_28ghz.toml    your board, into runs/ro4350b_28ghz
    python pipeline.py --band-ghz 18 22                       a broadband surrogate
    python pipeline.py --outside 100 --params Wk1 Wk2 ...     with 100 solves in CST or HFSS

A step is skipped when its command, its code and its files are as they were. So after any stop,
run the same command again. Writes the two networks, lut.csv, lut.npz, the figures and eval.md.
The exit status is 3 if a row of the table misses its target.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

import sys
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cell
import mom
from common import cli, outputs, responses, runs, steps
from common.errors import MISSED_STATUS, BadInput
from common.progress import LONG_SECONDS, duration
from common.sizes import SIZES
from exchange import sweeps

PAPER_BUDGET = 1080  # full-wave solves
TEST_CELLS = 162  # the paper's 15% of those
BAND_POINTS = 41
SOLVER_SECONDS = 60  # for the default budget
# For the estimate of a run's time:
FURTHER_SOLVES = 2500  # the least that the table and its evaluation take
SOLVE_COST = 4  # of a cell whose outer pairs of sheets are new, in cells that share them
PAPER_COST = 3  # it trains for longer, and two generators
FIRST_ROUND = 270  # finds where the semianalytical model errs, so that the second chooses better
ONE_ROUND_BUDGET = 100
ANSWERED_SHARE = 0.8  # of a round's cells: a few runs of the user's solver may fail
MODELS = "surrogate_cal.pt generator_cal.pt"


@dataclass(frozen=True)
class Plan:
    size: str
    seed: int
    budget: int
    over_band: bool
    outside: list[int]  # the cells of each round on the user's solver
    board: list[str]  # the options that name the stack and the frequencies
    naming: list[str]  # and those for sweep files
    solver_seconds: float  # roughly


def paper_recipe(plan: Plan) -> None:
    seed = f"--seed {plan.seed}"
    size = f"--size {plan.size}"
    sa_cells = SIZES[plan.size].sa_cells // (8 if plan.over_band else 1)
    select = f"select.py --surrogate surrogate.pt --generator generator.pt {seed}"
    calibration_cells = round(responses.TRAINING_SHARE * plan.budget)
    # Step (i)
    steps.run(f"layers_sa.py --count {sa_cells} {seed} --out sa.npz", *plan.board)
    # Step (ii)
    steps.run(f"surrogate.py train --data sa.npz {size} {seed} --out surrogate.pt")
    steps.run(f"generator.py --surrogate surrogate.pt {size} {seed} --out generator.pt")
    # Step (iii)
    steps.run(f"{select} --count {TEST_CELLS} --out test_cells.npz")
    steps.run("fullwave.py --cells test_cells.npz --out test.npz", *plan.board)
    steps.run(f"{select} --solved test.npz --count {calibration_cells} --out cells_1.npz")
    steps.run("fullwave.py --cells cells_1.npz --out fullwave_1.npz", *plan.board)
    # Step (iv)
    data = "--data fullwave_1.npz --rehearse sa.npz"
    steps.run(f"finetune.py --model surrogate.pt {data} {seed} --out surrogate_cal.pt")
    final_generator(plan)


def default_recipe(plan: Plan) -> None:
    seed = f"--seed {plan.seed}"
    steps.run(f"surrogate.py build --size {plan.size} {seed} --out surrogate.pt", *plan.board)
    rounds = [plan.budget]
    if plan.budget > ONE_ROUND_BUDGET:
        first = min(FIRST_ROUND, plan.budget // 2)
        rounds = [first, plan.budget - first]
    if plan.outside:
        calibrate(plan, "surrogate.pt", "surrogate_own.pt", rounds)
        outputs.retire(Path("eval.md"))  # it would describe an earlier run
        calibrate(plan, "surrogate_own.pt", "surrogate_cal.pt", plan.outside, outside=True)
        final_generator(plan)
        return
    solved = calibrate(plan, "surrogate.pt", "surrogate_cal.pt", rounds)
    final_generator(plan)
    select = "select.py --surrogate surrogate_cal.pt --generator generator_cal.pt"
    steps.run(f"{select} --count {TEST_CELLS} {seed} --out test_cells.npz --solved", *solved)
    steps.run("fullwave.py --cells test_cells.npz --out test.npz", *plan.board)


def calibrate(
    plan: Plan, start: str, end: str, rounds: list[int], outside: bool = False
) -> list[str]:
    """Select, solve and fine-tune, from the surrogate `start` to `end`. Returns the results."""
    model = start
    solved: list[str] = []
    for n, count in enumerate(rounds, 1):
        cells = f"outside_cells_{n}" if outside else f"cells_{n}"
        results = f"outside_{n}" if outside else f"fullwave_{n}"
        select = f"select.py --surrogate {model} --count {count} --seed {plan.seed + n}"
        select += f" --out {cells}.npz"
        if solved:
            select += f" --solved {' '.join(solved)}"
        if outside:
            sweep_files = f"{cells}_cst.txt {cells}_hfss.csv"
            steps.run(f"{select} --sweeps {cells}", *plan.naming, also=sweep_files)
            wait_for(Path(f"{results}.npz"), Path(cells), count, plan.naming + plan.board)
        else:
            steps.run(select)
            steps.run(f"fullwave.py --cells {cells}.npz --out {results}.npz", *plan.board)
        solved.append(f"{results}.npz")
        finetune = f"finetune.py --model {start} --data {' '.join(solved)}"
        model = end
        if n < len(rounds):  # the next round only selects with it
            finetune += " --table-only"
            model = f"surrogate_{results}.pt"
        steps.run(f"{finetune} --seed {plan.seed} --out {model}")
    return solved


def final_generator(plan: Plan) -> None:
    options = f"--corpus corpus_cal.npz --size {plan.size} --seed {plan.seed}"
    steps.run(f"generator.py --surrogate surrogate_cal.pt {options} --out generator_cal.pt")


def table_and_evaluation(plan: Plan) -> None:
    options = f"{SIZES[plan.size].decoding} --seed {plan.seed} --out lut.npz --sweeps lut"
    table_files = "lut.csv lut.png lut_cst.txt lut_hfss.csv"
    steps.run(
        f"decode.py --dir . --unfinished --table {options}",
        *plan.naming,
        also=f"{MODELS} {table_files}",
    )
    runs.mark_finished(Path())
    if not plan.outside and not runs.has_full_evaluation(Path()):
        used = f"{MODELS} lut.npz test.npz envelope.png errors.png diversity.png band.png"
        command = f"eval.py --dir . --quick --seed {plan.seed} --out eval.md"
        steps.run(command, also=used, unfinishes=False)


def wait_for(results: Path, cells: Path, count: int, options: list[str]) -> None:
    """Stop with instructions, unless the user's solver has answered. Any cells will do."""
    answered = len(responses.load(results).w) if results.exists() else 0
    if answered >= ANSWERED_SHARE * count:
        return
    runs.mark_unfinished(Path())
    stem = cells.resolve()
    ingest = [str(steps.ROOT / "ingest.py"), "EXPORTED_FILES", *options, "--port-mm", "D1", "D2"]
    print(f"\nWaiting for your solver, which has answered for {answered} of the {count} cells.")
    print(f"Solve {stem}_cst.txt in CST, or {stem}_hfss.csv in HFSS.")
    print("Then run these two, where D1 and D2 are the mm of air between each face and its port:")
    print(" ", steps.quoted([sys.executable, *ingest, "--out", str(results.resolve())]))
    print(" ", steps.quoted([sys.executable, str(steps.ROOT / "pipeline.py"), *sys.argv[1:]]))
    sys.exit(0)


def stored_size(folder: Path) -> str | None:
    """The size of the run in a folder, if it has one."""
    from common import checkpoints

    try:
        _, meta = checkpoints.load(folder / "surrogate.pt", "surrogate", ["size"])
    except (BadInput, OSError):
        return None
    return str(meta["size"])


def folder_and_size(args: Namespace) -> tuple[Path, str]:
    """A run keeps its size, whatever device goes on with it. Another size gets another folder."""
    from common import device

    if args.dir:
        return args.dir, args.size or stored_size(args.dir) or device.default_size()
    board = args.stack.stem if args.stack else "paper"
    kinds = ""
    if args.recipe == "paper":
        kinds += "_published"
    if args.band_ghz:
        kinds += "_band"
    if args.outside:
        kinds += "_outside"
    plain = Path("runs", board + kinds)
    usual_size = stored_size(plain) or device.default_size()
    if args.size in (None, usual_size):
        return plain, usual_size
    return Path("runs", f"{board}_{args.size}{kinds}"), args.size


def options() -> Namespace:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    add("--dir", type=Path, help="the run's folder (default: in runs/, named after the options)")
    add("--stack", type=Path, help="stack file (default: the paper's board)")
    parser.add_size()
    add("--recipe", choices=("default", "paper"), default="default", help="paper: as published")
    add("--budget", type=cli.within(int, 20, 200_000), help="solves to calibrate on (small: 8192)")
    add("--band-ghz", type=cli.FREQ_GHZ, nargs=2, metavar="GHZ", help="learn 41 frequencies here")
    add(
        "--outside", type=cli.within(int, 10, 9999), nargs="+", help="your solver's cells per round"
    )
    add("--seed", type=cli.within(int, 0, 2**30), default=0, help="of all random draws (0)")
    parser.add_sweep_names()
    args = parser.parse_args()
    if args.outside and args.recipe == "paper":
        parser.error("--outside needs the default recipe")
    return args


def checked_board(args: Namespace) -> tuple[cell.Stack, NDArray]:
    """The stack and its frequencies, once a table can be designed for them."""
    stack = cell.load_stack(args.stack)
    low, high = args.band_ghz or (stack.freq_ghz, stack.freq_ghz)
    if not low <= stack.freq_ghz <= high:
        raise BadInput(f"--band-ghz {low:g} {high:g} must hold the stack's {stack.freq_ghz:g} GHz")
    freq_ghz = np.unique([*np.linspace(low, high, BAND_POINTS).round(9), stack.freq_ghz])
    cell.check_design(stack, args.stack or "--band-ghz", freq_ghz)
    mom.check_copper(stack, args.stack)
    mom.cells_per_second(stack, freq_ghz.max())  # refuses a stack that is beyond the solver
    return stack, freq_ghz


def make_plan(args: Namespace, stack: cell.Stack, freq_ghz: NDArray, size: str) -> Plan:
    board = ["--stack", str(args.stack.resolve())] if args.stack else []
    if args.band_ghz:
        board += ["--freq-ghz", *map(str, freq_ghz)]
    naming = ["--params", *sweeps.leg_parameters(stack, args.params)] if args.params else []
    if args.unit:
        naming += ["--unit", args.unit]

    affordable = PAPER_BUDGET
    if args.recipe == "default":
        affordable = max(affordable, mom.affordable(stack, SOLVER_SECONDS) // len(freq_ghz))
    budget = args.budget or min(SIZES[size].budget, affordable)
    all_cells = len(stack.legs) ** stack.depth
    budget = min(budget, all_cells // 4)  # two layers have few, and some must remain to test on
    solves = (budget + TEST_CELLS) * len(freq_ghz) + FURTHER_SOLVES
    seconds = SOLVE_COST * solves / mom.cells_per_second(stack, freq_ghz.max())
    over_band = bool(args.band_ghz)
    return Plan(size, args.seed, budget, over_band, args.outside or [], board, naming, seconds)


def say_estimate(plan: Plan, recipe: str, on_cpu: bool) -> None:
    seconds = plan.solver_seconds
    what = "its full-wave solves take"
    if on_cpu:
        what = "on two cores it takes"
        seconds += SIZES[plan.size].cpu_seconds * (PAPER_COST if recipe == "paper" else 1)
    if seconds > LONG_SECONDS:
        print(f"from start to end, {what} about {duration(seconds)}", flush=True)


def main() -> None:
    start = time.perf_counter()
    args = options()
    stack, freq_ghz = checked_board(args)
    from common import device  # only now, as torch takes seconds to import

    folder, size = folder_and_size(args)
    plan = make_plan(args, stack, freq_ghz, size)
    recipe = paper_recipe if args.recipe == "paper" else default_recipe
    with steps.working_in(folder):
        device.announce(size)
        say_estimate(plan, args.recipe, on_cpu=device.best().type == "cpu")
        recipe(plan)
        table_and_evaluation(plan)
    meta = responses.load(folder / "lut.npz").meta
    print("", *meta["verdict"], sep="\n")
    print(f"{folder / 'lut.csv'}: the table, after {time.perf_counter() - start:.0f} s")
    if meta["misses"]:
        sys.exit(MISSED_STATUS)


if __name__ == "__main__":
    cli.run(main)
