"""Files of arrays and of text. Every write is atomic, and nothing is unpickled."""

import hashlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from pickle import UnpicklingError
from tokenize import TokenError

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import torch

from common.errors import BadInput
from common.meta import FORMAT, Json

File = str | Path
MAX_TEXT_BYTES = 10**9
# What numpy and torch raise on a damaged archive.
DAMAGED = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    RuntimeError,
    LookupError,
    TypeError,
    ValueError,
)


def digest(path: File) -> str:
    """A short hash of a file's contents."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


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


def check_format(path: File, meta: Json) -> None:
    if meta.get("format", FORMAT) != FORMAT:
        raise BadInput(f"{path}: has format {meta['format']}, and this version reads {FORMAT}")


def save_arrays(path: File, meta: Mapping[str, object], **arrays: ArrayLike) -> None:
    text = json.dumps({"format": FORMAT, **meta})
    with atomic(path) as scratch, open(scratch, "wb") as file:
        np.savez(file, allow_pickle=False, meta=text, **arrays)


def load_arrays(
    path: File, *needed: str, may_hold_nan: bool = False
) -> tuple[dict[str, NDArray], Json]:
    """All arrays of an .npz file, which must include those `needed`, and its meta."""
    with open(path, "rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
            arrays = {name: np.asarray(array) for name, array in archive.items()}
            meta = dict(json.loads(str(arrays.pop("meta", "{}"))))
        except (*DAMAGED, SyntaxError, TokenError, MemoryError) as error:
            cause = "truncated, too large, or not an .npz file of plain arrays"
            raise BadInput(f"{path}: {cause}") from error
    for name in needed or arrays:
        if name not in arrays:
            raise BadInput(f"{path}: holds no array '{name}'")
        array = arrays[name]
        if array.dtype.kind in "fc" and not may_hold_nan and not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(array))[0].tolist()
            raise BadInput(f"{path}: {name}{index} is {array[tuple(index)]}")
    check_format(path, meta)
    return arrays, meta


def stored_command(path: Path) -> list[str] | None:
    """The command that the meta of an .npz, .pt or .json file names; None for any other file."""
    try:
        if path.suffix.lower() == ".json":
            return list(json.loads(path.read_bytes())["command"])
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return list(json.loads(str(archive["meta"]))["command"])
        if path.suffix.lower() == ".pt":
            return list(json.loads(torch.load(path, "meta", weights_only=True)["meta"])["command"])
    except (*DAMAGED, SyntaxError, TokenError, UnpicklingError):
        pass
    return None


def read_text(path: File) -> str:
    if os.path.getsize(path) > MAX_TEXT_BYTES:
        raise BadInput(f"{path}: is over the limit of 1 GB of text")
    text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise BadInput(f"{path}: not UTF-8 text; save it as 'CSV UTF-8' or plain text")
    return text.replace("\N{NO-BREAK SPACE}", " ")


def write_text(path: File, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
