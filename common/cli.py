"""What the scripts' command lines share. Only scripts import this."""

import io
import re
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn

from common import files, startup
from common.errors import BadInput
from common.files import File
from common.meta import FORMAT, Origin
from common.outputs import Outputs, is_writable, lacks_ledger
from common.sizes import SIZES

DEFAULT_RUN = Path("runs", "paper")
SWEEP_UNITS = ("um", "mil", "mm", "cm", "in")


def within[Number: (int, float)](
    kind: type[Number], low: float, high: float
) -> Callable[[str], Number]:
    """An argparse type for numbers from low to high. NaN is outside every range."""

    def number(text: str) -> Number:
        if not low <= kind(text) <= high:
            raise ArgumentTypeError(f"{text} is outside {low:,}..{high:,}")
        return kind(text)

    return number


FREQ_GHZ = within(float, 0.001, 10_000)


def output_file(suffix: str, text: str) -> Path:
    """An argparse type that refuses an unfit file before any work is done."""
    path = Path(text).resolve()
    if Path(text).suffix.lower() != suffix:
        raise ArgumentTypeError(f"{text!r} must end in {suffix}")
    values = [re.sub(r"^--[\w-]+=", "", word) for word in sys.argv[1:]]
    if [Path(value).resolve() for value in values].count(path) > 1:
        raise ArgumentTypeError(f"{text} is named twice in this command, and would be overwritten")
    if path.is_dir() or not is_writable(path.parent):
        raise ArgumentTypeError(f"{text} cannot be written as a file")
    return Path(text)


def output_folder(text: str) -> Path:
    if not is_writable(Path(text).resolve()):
        raise ArgumentTypeError(f"{text} cannot be written as a folder")
    return Path(text)


class Parser(ArgumentParser):
    """Shows a script's docstring as it is written, and says what is wrong in one line."""

    def __init__(
        self, description: str | None = None, prog: str | None = None, **_: object
    ) -> None:
        super().__init__(prog, None, description, formatter_class=RawDescriptionHelpFormatter)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")

    def add_seed(self) -> None:
        seed = within(int, 0, 2**31)
        self.add_argument("--seed", type=seed, default=0, help="of all random draws (0)")

    def add_size(self) -> None:
        help = "of the networks and their data (default: full on the fastest GPUs, else small)"
        self.add_argument("--size", choices=SIZES, help=help)

    def add_training(self) -> None:
        """Of the paper's networks, in place of what --size sets."""
        add = self.add_argument
        add("--steps", type=within(int, 1, 10**8), help="of training (default: by --size)")
        widths = range(16, 1025, 16)
        add("--width", type=int, choices=widths, metavar="N", help="a multiple of 16 (likewise)")
        add("--rate", type=within(float, 1e-6, 1), help="of learning (likewise)")

    def add_out(
        self, suffix: str, help: str = "", required: bool = True, option: str = "--out"
    ) -> None:
        help = help or f"the {suffix} to write"
        self.add_argument(option, type=partial(output_file, suffix), required=required, help=help)

    def add_out_folder(self) -> None:
        self.add_argument("--out", type=output_folder, required=True, help="the folder to write")

    def add_run(self) -> None:
        help = f"the run's folder ({DEFAULT_RUN.as_posix()})"
        self.add_argument("--dir", type=Path, default=DEFAULT_RUN, help=help)

    def add_stack(self) -> None:
        self.add_argument("--stack", help="stack file (default: the paper's board)")
        self.add_argument("--freq-ghz", type=FREQ_GHZ, nargs="+", help="default: the stack's")

    def add_sweep_names(self) -> None:
        params = "your model's names for the legs, from the incident side (w1 w2 ...)"
        self.add_argument("--params", nargs="+", help=params)
        unit = "of lengths in CST's and HFSS's files (mm)"
        self.add_argument("--unit", type=str.lower, choices=SWEEP_UNITS, help=unit)

    def add_sweeps(self) -> None:
        help = "also write the cells as sweep files for CST and HFSS"
        self.add_argument("--sweeps", metavar="STEM", help=help)
        self.add_sweep_names()


def script_name() -> str:
    return Path(sys.argv[0]).name


def origin(inputs: Iterable[File | None] = (), seed: int | None = None) -> Origin:
    """The meta of a file that this command is about to write from the files `inputs`."""
    hashes = {str(path): files.digest(path) for path in inputs if path}
    meta = Origin(format=FORMAT, command=[script_name(), *sys.argv[1:]], inputs=hashes)
    if seed is not None:
        meta["seed"] = seed
    return meta


def outputs(
    paths: Iterable[File | None],
    inputs: Iterable[File | None] = (),
    seed: int | None = None,
    presumed: Iterable[File] = (),
) -> Outputs:
    """Check the files that this command will write from `inputs`. Call it before any work.

    If the first of them names this script as its writer, the others are presumed to be ours too.
    """
    wanted = [Path(path) for path in paths if path]
    if wanted and lacks_ledger(wanted[0], script_name()):
        presumed = wanted
    return Outputs(wanted, origin(inputs, seed), presumed)


def run(main: Callable[[], None]) -> None:
    """Run a script. Bad input, a failing disk and Ctrl-C end it with one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe's code page may lack the letters of a path.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        startup.end()
        main()
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        sys.exit(f"{script_name()}: {cause}")
    except (BadInput, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"{script_name()}: {str(error) or 'out of memory'}")
    except KeyboardInterrupt:
        startup.say_interrupted()
        sys.exit(startup.INTERRUPTED_STATUS)
