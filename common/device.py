"""The device, the size and the precision that suit this machine, found by trying it."""

import shutil
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

import kernels
from common.errors import BadInput
from kernels.trial import first_line

# A training step at the full size is bound by memory traffic. By a model of that traffic, a card
# that copies more slowly than this takes longer over it than two CPU cores over the small size.
FULL_SIZE_BYTES_PER_S = 2.1e12
NO_GPU = "no GPU"
OTHER_TORCH = "see pytorch.org for a build of PyTorch that suits it"


class Found(NamedTuple):
    device: torch.device
    why_cpu: str = ""


@cache
def find() -> Found:
    """The GPU if PyTorch can compute on it, and otherwise the CPU."""
    cpu = torch.device("cpu")
    # Of an old driver or card, PyTorch warns at length and carries on.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                ones = torch.ones(8, 8, device="cuda")
                (ones @ ones).sum().item()
                return Found(ones.device)
        except Exception as error:  # no kernel image, a busy card, a missing library...
            return Found(cpu, f"PyTorch cannot use the GPU: {first_line(error)}; {OTHER_TORCH}")
    if caught:
        cause = str(caught[0].message).partition(". ")[0].strip()
        return Found(cpu, f"PyTorch cannot use the GPU: {cause}; {OTHER_TORCH}")
    if not torch.backends.cuda.is_built() and shutil.which("nvidia-smi"):
        return Found(cpu, f"this PyTorch cannot use the GPU; {OTHER_TORCH}")
    return Found(cpu, NO_GPU)


def best() -> torch.device:
    return find().device


def copy_bytes_per_s(gpu: torch.device) -> float:
    """Bytes read and written in a second, by copies too large for the card's cache."""
    source = torch.zeros(2**27, dtype=torch.uint8, device=gpu)
    copy = source.clone()
    times = []
    for _ in range(5):
        torch.cuda.synchronize(gpu)
        start = time.perf_counter()
        for _ in range(20):
            copy.copy_(source)
        torch.cuda.synchronize(gpu)
        times.append((time.perf_counter() - start) / 20)
    return 2 * source.nbytes / min(times)


@cache
def default_size() -> str:
    device = best()
    if device.type != "cuda" or kernels.why_fallback(device):
        return "small"
    with failures_in_one_line():
        is_fast = copy_bytes_per_s(device) >= FULL_SIZE_BYTES_PER_S
    return "full" if is_fast else "small"


def describe(size: str = "") -> str:
    """One line: the device, the kernels or why not, and the size if one is given."""
    device, why_cpu = find()
    name = f"CPU ({why_cpu})" if why_cpu else torch.cuda.get_device_name(device)
    why_fallback = kernels.why_fallback(device)
    path = f"PyTorch fallback ({why_fallback})" if why_fallback else "Triton kernels"
    line = f"device: {name}; {path}"
    if size == "small" == default_size() and not why_cpu:
        return f"{line}; size small (full would take longer here than small does on a CPU)"
    if size == "smoke":
        return f"{line}; size smoke (for tests: its networks stay untrained)"
    return f"{line}; size {size}" if size else line


@cache
def announce(size: str = "") -> None:
    """Print that line, once in a process. A step that trains nothing says it only of a GPU."""
    if size or find().why_cpu != NO_GPU:
        print(describe(size), flush=True)


def precision(device: torch.device, training: bool) -> torch.dtype:
    """The dtype of a backbone's products.

    bfloat16's range suits gradients, and float16's finer steps add less noise to a phase.
    """
    if device.type != "cuda":
        return torch.float32
    capability = torch.cuda.get_device_capability(device)
    if capability < (7, 0):  # no tensor cores
        return torch.float32
    if training and capability >= (8, 0):
        return torch.bfloat16
    return torch.float16


def tokens_at_once(device: torch.device, dtype: torch.dtype, length: int) -> int:
    """For inference on a GPU: at the paper's size, this many take at most 2.5 GiB."""
    if length > kernels.MAX_FUSED_TOKENS or kernels.trial.obstacle(device):
        return 2**16  # PyTorch's mixer keeps many float32 tensors
    return 2**19 // dtype.itemsize


def seeded(seed: int) -> np.random.Generator:
    """Seed torch on every device, and return a generator for numpy."""
    torch.manual_seed(seed)
    return np.random.default_rng(seed)


@contextmanager
def failures_in_one_line() -> Iterator[None]:
    """For the `main` of a script that may use a GPU."""
    cpu = "set CUDA_VISIBLE_DEVICES=-1 to use the CPU"
    try:
        yield
    except torch.OutOfMemoryError as error:
        remedy = f"close other programs on it, or {cpu}"
        raise BadInput(f"the GPU is out of memory; {remedy}") from error
    except torch.AcceleratorError as error:
        remedy = f"set METAMAMBA_FALLBACK=1 to do without the Triton kernels, or {cpu}"
        raise BadInput(f"the GPU failed ({first_line(error)}); {remedy}") from error
