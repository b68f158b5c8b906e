"""Files in and out: arrays (.npz), checkpoints (.pt) and tables (.csv).

Every write is atomic, nothing is unpickled, and whatever is wrong with a file becomes a one-line BadInput.
"""

import csv
import hashlib
import io
import json
import math
import os
import re
import sys
import zipfile
import zlib
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from pickle import UnpicklingError
from tokenize import TokenError
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

FORMAT = 1
DAMAGED = zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, LookupError, TypeError, ValueError
File = str | Path
Meta = dict[str, Any]


from common.errors import BadInput


class Parser(ArgumentParser):
    """Shows a script's docstring as it is written, and says what is wrong in one line."""

    def __init__(self, description: str | None = None, **options: Any) -> None:
        super().__init__(description=description, formatter_class=RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")

    def add_seed(self) -> None:
        self.add_argument("--seed", type=within(0, 2**31, int), default=0, help="of all random draws (0)")

    def add_out(self, suffix: str, help: str = "", required: bool = True, option: str = "--out") -> None:
        """Add the file to write, or with no suffix the folder. An unfit one is refused before any work is done."""

        def path(text: str) -> Path:
            out = Path(text).resolve()
            if suffix and Path(text).suffix.lower() != suffix:
                raise ArgumentTypeError(f"{text!r} must end in {suffix}")
            if suffix and [Path(re.sub(r"^--[\w-]+=", "", word)).resolve() for word in sys.argv[1:]].count(out) > 1:
                raise ArgumentTypeError(f"{text} is named twice in this command, and would be overwritten")
            folder = next(x for x in (out.parents if suffix else (out, *out.parents)) if x.exists())
            if suffix and out.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
                raise ArgumentTypeError(f"{text} cannot be written as a {'file' if suffix else 'folder'}")
            return Path(text)

        self.add_argument(option, type=path, required=required, help=help or f"the {suffix or 'folder'} to write")


def within(low: float, high: float, kind: type = float) -> Callable[[str], Any]:
    """An argparse type for numbers from low to high. NaN is outside every range."""

    def number(text: str) -> Any:
        if not low <= kind(text) <= high:
            raise ArgumentTypeError(f"{text} is outside {low:,}..{high:,}")
        return kind(text)

    return number


def run(main: Callable[[], None]) -> None:
    """Run a script; bad input, a failing disk and Ctrl-C end it with one line instead of a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's code page may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except (BadInput, OSError, MemoryError, ModuleNotFoundError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        sys.exit(f"{Path(sys.argv[0]).name}: {str(cause) or 'out of memory'}")
    except KeyboardInterrupt:
        print(f"{Path(sys.argv[0]).name}: interrupted; to go on, run the same command again", file=sys.stderr)
        sys.exit(130)


def digest(path: File) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def provenance(inputs: Iterable[File | None] = (), **facts: Any) -> Meta:
    """The meta of a file about to be written: format version, command, hashes of the inputs, and `facts`."""
    command = [Path(sys.argv[0]).name, *sys.argv[1:]]
    return {"format": FORMAT, "command": command, "inputs": {str(p): digest(p) for p in inputs if p}, **facts}


@contextmanager
def atomic(path: File) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            scratch.unlink()


def save(path: File, meta: Meta, **arrays: ArrayLike) -> None:
    with atomic(path) as scratch, open(scratch, "wb") as file:
        np.savez(file, allow_pickle=False, meta=json.dumps({"format": FORMAT, **meta}), **arrays)


def load(path: File, *names: str) -> tuple[dict[str, NDArray], Meta]:
    """All arrays of an .npz file, which must include `names`, and its meta ({} if it has none)."""
    with open(path, "rb") as file:
        try:
            arrays = {name: np.asarray(x) for name, x in np.lib.npyio.NpzFile(file, allow_pickle=False).items()}
            meta = dict(json.loads(str(arrays.pop("meta", "{}"))))
        except (*DAMAGED, SyntaxError, TokenError, MemoryError) as error:
            raise BadInput(f"{path}: truncated, too large, or not an .npz file of plain arrays") from error
    for name in names or arrays:
        if name not in arrays:
            raise BadInput(f"{path}: holds no array '{name}'")
        if arrays[name].dtype.kind in "fc" and not (finite := np.isfinite(arrays[name])).all():
            raise BadInput(f"{path}: {name}{np.argwhere(~finite)[0].tolist()} is {arrays[name][~finite][0]}")
    return arrays, readable(path, meta)


def readable(path: File, meta: Meta) -> Meta:
    if meta.get("format", FORMAT) != FORMAT:
        raise BadInput(f"{path}: has format {meta['format']}, and this version reads format {FORMAT}")
    return meta


def save_model(path: File, meta: Meta, weights: dict[str, Any]) -> None:
    import torch

    data = io.BytesIO()  # writing to a file, torch would turn a full disk into a RuntimeError
    torch.save({"meta": json.dumps(meta), "weights": {name: x.cpu() for name, x in weights.items()}}, data)
    with atomic(path) as scratch:
        scratch.write_bytes(data.getbuffer())


def load_model(path: File, kind: str) -> tuple[dict[str, Any], Meta]:
    """The weights (on the CPU) and meta of a checkpoint whose meta["kind"] is `kind`."""
    import torch

    with open(path, "rb") as file:
        try:
            # torch.load checks no checksums, so a flipped byte would become a wrong weight.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            saved = torch.load(file, map_location="cpu", weights_only=True)
            weights, meta = saved["weights"], dict(json.loads(saved["meta"]))
        except (*DAMAGED, UnpicklingError) as error:
            raise BadInput(f"{path}: truncated, or not a MetaMamba checkpoint") from error
    if readable(path, meta).get("kind") != kind:
        raise BadInput(f"{path}: holds a {meta.get('kind')}, not a {kind}")
    if broken := [name for name, x in weights.items() if not x.isfinite().all()]:
        raise BadInput(f"{path}: the weights {broken[0]} are not finite")
    return weights, meta


def read_text(path: File) -> str:
    if os.path.getsize(path) > 10**9:
        raise BadInput(f"{path}: is over the limit of 1 GB of text")
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace").replace("\xa0", " ")
    if "\0" in text:
        raise BadInput(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or plain text")
    return text


def write_text(path: File, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_table(
    path: File, is_header: Callable[[list[str]], bool], wanted: str
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The lower-case column names of a delimited text file, and its rows as (line number, fields).

    The header is the first line that `is_header` accepts under some separator, so titles may stand above it.
    Empty rows, # comments and repeats of the header are skipped. `wanted` describes the header for the refusal.
    """
    lines = read_text(path).split("\n")
    csv.field_size_limit(2**30)  # under the wrong separator, a wide header is one field

    def split(some: Iterable[str], separator: str) -> Iterator[list[str]]:
        reader = csv.reader((line.strip(" ") + "\n" for line in some), delimiter=separator, skipinitialspace=True)
        return (list(map(str.strip, fields)) for fields in reader)

    def rows(header: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
        for line, fields in enumerate(split(lines[start:], separator), start + 1):
            if not any(fields) or fields[0].lower() == header[0] and [field.lower() for field in fields] == header:
                continue
            if fields[0][:1] == "#" and (fields[0][1:2] in " " or not any(fields[1:])):  # "#N/A" and "#1" are values
                continue
            if "\n" in fields[-1] and fields[-1].count(separator) >= len(header) - 1:
                raise BadInput(f"{path}, line {line}: a quote is not closed, and swallows the rows below")
            if any(fields[len(header) :]):
                raise BadInput(f"{path}, line {line}: {len(fields)} values under {len(header)} column names")
            yield line, (fields + [""] * len(header))[: len(header)]

    for index, line in enumerate(lines[:100]):
        for separator in ";\t,| ":
            header = next(split([line.lower().lstrip("# ")], separator), [])
            if is_header(header):
                return header, rows(header, index + 1, separator)
    raise BadInput(f"{path}: found no header with {wanted}")


def number(text: str, path: File, line: int, column: str, empty: bool = False) -> float:
    """A finite number, written with a decimal point or a decimal comma. With `empty`, also NaN for a missing one."""
    try:
        if math.isfinite(value := float(text.replace(",", ".").replace("\u2212", "-") or "nan")) or empty:
            return value
    except ValueError:
        pass
    raise BadInput(f"{path}, line {line}: {column} = {text[:40]!r} is not a number")


def columns(path: File, header: list[str], rows: Iterable[tuple[int, list[str]]], names: Sequence[str]) -> NDArray:
    """The named columns of read_table's result as numbers (row, name)."""
    if twice := [name for name in names if header.count(name) > 1]:
        raise BadInput(f"{path}: two columns are named {twice[0]}")
    places = [header.index(name) for name in names]
    values = np.fromiter((number(fields[i], path, line, header[i]) for line, fields in rows for i in places), float)
    if not values.size:
        raise BadInput(f"{path}: has a header but no rows")
    return values.reshape(-1, len(names))


def write_table(path: File, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with atomic(path) as scratch, open(scratch, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        writer.writerows([f"{x:.8g}" if isinstance(x, float | np.floating) else x for x in row] for row in rows)
