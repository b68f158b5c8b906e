"""From a stack to a verified table of cells: every step in order, as the commands you would type.

    python pipeline.py                                        the paper's board, into runs/paper
    python pipeline.py --recipe paper                         the paper's method (Fig. 2)
    python pipeline.py --stack examples/ro4350b_28ghz.toml    your board, into runs/ro4350b_28ghz
    python pipeline.py --band-ghz 18 22                       a broadband surrogate
    python pipeline.py --outside 100 --params Wk1 Wk2 ...     with 100 solves in CST or HFSS
    python pipeline.py --data cells.csv --params a b c        the paper's method on your own data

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
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import cell
from common import cli, outputs, own_data, responses, runs, steps
from common.errors import MISSED_STATUS, BadInput
from common.progress import LONG_SECONDS, duration
from common.sizes import SIZES
lazy import mom  # which a run on the user's own data does without
lazy from circuit import sizes
lazy from common import checkpoints, device
lazy from exchange import sweeps

PAPER_BUDGET = 1080  # full-wave solves
SMOKE_BUDGET = 100
TEST_CELLS = 162  # the paper's 15% of those
BAND_POINTS = 41
SOLVER_SECONDS = 60  # for the default budget
# For the estimate of a run's time:
FURTHER_SOLVES = 2500  # the least that the table and its evaluation take
SOLVE_COST = 4  # of a cell whose outer pairs of sheets are new, in cells that share them
FIRST_ROUND = 270  # finds where the semianalytical model errs, so that the second chooses better
ONE_ROUND_BUDGET = 100
ANSWERED_SHARE = 0.8  # of a round's cells: a few runs of the user's solver may fail
MODELS = "surrogate_cal.pt generator_cal.pt"


@dataclass(frozen=True)
class Plan:
    size: str
    seed: int
    budget: int
    steps: int | None  # these three override the size
    width: int | None
    rate: float | None
    over_band: bool = False
    outside: Sequence[int] = ()  # the cells of each round on the user's solver
    board: Sequence[str] = ()  # the options that name the stack and the frequencies
    naming: Sequence[str] = ()  # and those for sweep files

    def training(self) -> str:
        """The options of a step that trains a new network."""
        given = {"size": self.size, "steps": self.steps, "width": self.width, "rate": self.rate}
        words = [f"--{name} {value}" for name, value in given.items() if value]
        return " ".join([*words, f"--seed {self.seed}"])


def paper_recipe(plan: Plan) -> None:
    seed = f"--seed {plan.seed}"
    sa_cells = SIZES[plan.size].sa_cells // (8 if plan.over_band else 1)
    select = f"select.py --surrogate surrogate.pt --generator generator.pt {seed}"
    calibration_cells = round(responses.TRAINING_SHARE * plan.budget)
    # Step (i)
    steps.run(f"layers_sa.py --count {sa_cells} {seed} --out sa.npz", *plan.board)
    # Step (ii)
    steps.run(f"surrogate.py train --data sa.npz {plan.training()} --out surrogate.pt")
    first_generator(plan)
    # Step (iii)
    steps.run(f"{select} --count {TEST_CELLS} --out test_cells.npz")
    steps.run("fullwave.py --cells test_cells.npz --out test.npz", *plan.board)
    steps.run(f"{select} --solved test.npz --count {calibration_cells} --out cells_1.npz")
    steps.run("fullwave.py --cells cells_1.npz --out fullwave_1.npz", *plan.board)
    # Step (iv)
    data = "--data fullwave_1.npz --rehearse sa.npz"
    steps.run(f"finetune.py --model surrogate.pt {data} {seed} --out surrogate_cal.pt")
    final_generator(plan)


def own_data_recipe(plan: Plan, args: Namespace) -> None:
    """The paper's steps on the user's tables, whose paths are absolute. With one, only (ii)."""
    seed = f"--seed {plan.seed}"
    columns = ["--params", *args.params]
    if args.freq_ghz:
        columns += ["--freq-ghz", str(args.freq_ghz)]
    read_data = "surrogate.py read --out data.npz --test test.npz"
    train = f"surrogate.py train {plan.training()}"
    if not args.coarse:
        steps.run(read_data, "--data", str(args.data), *columns)
        steps.run(f"{train} --data data.npz --out surrogate_cal.pt")
        final_generator(plan)
        return
    steps.run("surrogate.py read --out coarse.npz", "--data", str(args.coarse), *columns)
    if args.data.exists():  # now, so that a fault in it costs no training
        steps.run(f"{read_data} --like coarse.npz", "--data", str(args.data), *columns)
    steps.run(f"{train} --data coarse.npz --out surrogate.pt")
    first_generator(plan)
    select = f"select.py --surrogate surrogate.pt --generator generator.pt {seed}"
    steps.run(f"{select} --count {plan.budget} --out to_solve.npz")
    if not args.data.exists():
        runs.mark_unfinished(Path())
        print(f"\nWaiting for your solver. Solve the cells of {Path('to_solve.csv').resolve()},")
        print(f"save them with their transmission as {args.data}, and run this command again.")
        sys.exit(0)
    data = "--data data.npz --rehearse coarse.npz"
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
    plan: Plan, start: str, end: str, rounds: Sequence[int], outside: bool = False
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
            wait_for(Path(f"{results}.npz"), Path(cells), count, [*plan.naming, *plan.board])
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


def first_generator(plan: Plan) -> None:
    """It only proposes the cells to solve, so below the full size it trains for less."""
    short_steps = SIZES[plan.size].short_steps
    short = replace(plan, steps=min(plan.steps or short_steps, short_steps))
    steps.run(f"generator.py --surrogate surrogate.pt {short.training()} --out generator.pt")


def final_generator(plan: Plan) -> None:
    options = f"--corpus corpus_cal.npz {plan.training()}"
    steps.run(f"generator.py --surrogate surrogate_cal.pt {options} --out generator_cal.pt")


def table_and_evaluation(plan: Plan, has_crosses: bool) -> None:
    options = f"{SIZES[plan.size].decoding} --seed {plan.seed} --out lut.npz"
    if has_crosses:
        options += " --sweeps lut"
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
    for name in ("surrogate.pt", "surrogate_cal.pt"):
        with suppress(BadInput, OSError):
            return str(checkpoints.load(folder / name, "surrogate", ["size"])[1]["size"])
    return None


def folder_and_size(args: Namespace) -> tuple[Path, str]:
    """A run keeps its size, whatever device goes on with it. Another size gets another folder."""
    if args.dir:
        return args.dir, args.size or stored_size(args.dir) or device.default_size()
    board = args.stack.stem if args.stack else "paper"
    kinds = ""
    if args.data:
        board = args.data.stem
    elif args.recipe == "paper":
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
    add("--outside", type=cli.within(int, 10, 9999), nargs="+", help="your solver's cells a round")
    add("--seed", type=cli.within(int, 0, 2**30), default=0, help="of all random draws (0)")
    parser.add_sweep_names()
    parser.add_training()
    add = parser.add_argument_group("your own data, whose columns --params names").add_argument
    add("--data", type=Path, help="CSV or .npz of cells and their transmission")
    add("--coarse", type=Path, help="more cells, from a cheaper model, to pre-train on")
    add("--freq-ghz", type=cli.FREQ_GHZ, help="the one to design for, if they have several")
    args = parser.parse_args()
    if args.data and (args.stack or args.band_ghz or args.outside or args.unit or not args.params):
        parser.error("--data needs --params, and takes no --stack, --band-ghz, --outside or --unit")
    if not args.data and (args.coarse or args.freq_ghz):
        parser.error("--coarse and --freq-ghz need --data")
    if args.data and args.budget and not args.coarse:
        parser.error("--budget counts the cells to solve, which needs --coarse")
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


def board_plan(plan: Plan, args: Namespace, stack: cell.Stack, freq_ghz: NDArray) -> Plan:
    board = ["--stack", str(args.stack.resolve())] if args.stack else []
    if args.band_ghz:
        board += ["--freq-ghz", *map(str, freq_ghz)]
    naming = ["--params", *sweeps.leg_parameters(stack, args.params)] if args.params else []
    if args.unit:
        naming += ["--unit", args.unit]

    budget = plan.budget
    if args.recipe == "default" and not args.budget:
        affordable = max(PAPER_BUDGET, mom.affordable(stack, SOLVER_SECONDS) // len(freq_ghz))
        budget = min(sizes.SIZES[plan.size].budget, affordable)
    all_cells = len(stack.legs) ** stack.depth
    budget = min(budget, all_cells // 4)  # two layers have few, and some must remain to test on
    plan = replace(plan, budget=budget, board=board, naming=naming)
    return replace(plan, over_band=bool(args.band_ghz), outside=args.outside or ())


def say_estimate(plan: Plan, recipe: str, stack: cell.Stack, freq_ghz: NDArray) -> None:
    solves = (plan.budget + TEST_CELLS) * len(freq_ghz) + FURTHER_SOLVES
    seconds = SOLVE_COST * solves / mom.cells_per_second(stack, freq_ghz.max())
    what = "its full-wave solves take"
    if device.best().type == "cpu" and not plan.steps:
        what = "on two cores it takes"
        seconds += (SIZES if recipe == "paper" else sizes.SIZES)[plan.size].cpu_seconds
    if seconds > LONG_SECONDS:
        print(f"from start to end, {what} about {duration(seconds)}", flush=True)


def plan_and_folder(args: Namespace) -> tuple[Plan, Path]:
    folder, size = folder_and_size(args)
    budget = args.budget or (SMOKE_BUDGET if size == "smoke" else PAPER_BUDGET)
    return Plan(size, args.seed, budget, args.steps, args.width, args.rate), folder


def run_on_own_data(args: Namespace) -> Path:
    # A fault in the first table is told before anything is made.
    own_data.read(args.coarse or args.data, args.params, args.freq_ghz)
    plan, folder = plan_and_folder(args)
    plan = replace(plan, steps=plan.steps or SIZES[plan.size].short_steps)
    args.data = args.data.resolve()
    args.coarse = args.coarse and args.coarse.resolve()
    with steps.working_in(folder):
        device.announce(plan.size)
        own_data_recipe(plan, args)
        table_and_evaluation(plan, has_crosses=False)
    return folder


def run_on_board(args: Namespace) -> Path:
    stack, freq_ghz = checked_board(args)
    plan, folder = plan_and_folder(args)
    plan = board_plan(plan, args, stack, freq_ghz)
    recipe = paper_recipe if args.recipe == "paper" else default_recipe
    with steps.working_in(folder):
        device.announce(plan.size)
        say_estimate(plan, args.recipe, stack, freq_ghz)
        recipe(plan)
        table_and_evaluation(plan, has_crosses=True)
    return folder


def main() -> None:
    start = time.perf_counter()
    args = options()
    folder = run_on_own_data(args) if args.data else run_on_board(args)
    meta = responses.load(folder / "lut.npz").meta
    print("", *meta["verdict"], sep="\n")
    print(f"{folder / 'lut.csv'}: the table, after {time.perf_counter() - start:.0f} s")
    if meta["misses"]:
        sys.exit(MISSED_STATUS)


if __name__ == "__main__":
    cli.run(main)
