"""Whether the Triton kernels may serve a device, decided by trying them.

Triton compiles a kernel anew for each dtype and size. Before its first use, each such variant
runs on one random batch beside the fallback. If it fails to run, or its outputs or gradients
differ, that is said once and the fallback serves the device from then on.
"""

import logging
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import Tensor

Function = Callable[..., Tensor | Sequence[Tensor]]
# Of a result's largest value: some ten roundings in 16 bits, and far more than float32 needs.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 6e-2}

log = logging.getLogger(__name__)
obstacles: dict[torch.device, str] = {}  # "" where none has been met
passed: set[Hashable] = set()  # the variants that agreed with the fallback


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def refuse(device: torch.device, cause: str) -> None:
    obstacles[device] = cause
    log.warning("The PyTorch fallback serves %s, not the Triton kernels: %s", device, cause)


@contextmanager
def quietly() -> Iterator[None]:
    """For a caller who will report any obstacle itself."""
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = False


def obstacle(device: torch.device) -> str:
    """Why the kernels cannot serve this device, as far as is known; or ""."""
    if os.environ.get("METAMAMBA_FALLBACK", "") not in ("", "0"):
        return "METAMAMBA_FALLBACK is set"
    on_nvidia = device.type == "cuda" and torch.version.hip is None
    if not on_nvidia and os.environ.get("TRITON_INTERPRET") != "1":
        return "the Triton kernels need an NVIDIA GPU"
    if on_nvidia and torch.cuda.get_device_capability(device) < (8, 0):
        return "the Triton kernels need a card of 2020 or later (sm_80)"
    if device not in obstacles:
        obstacles[device] = ""
        try:
            import_module(".fused", __package__)
        except Exception as error:  # a Triton of another version may raise anything
            refuse(device, f"Triton cannot be imported ({first_line(error)})")
    return obstacles[device]


def results(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, then the gradients of a random sum of them by the inputs that want one."""
    returned = function(*inputs)
    outputs = [returned] if isinstance(returned, Tensor) else list(returned)
    wanting = [t for t in inputs if t.requires_grad]
    if not wanting:
        return outputs
    rng = torch.Generator().manual_seed(1)
    # Whole numbers, which every dtype holds exactly.
    factors = [torch.randint(-2, 3, y.shape, generator=rng, device="cpu").to(y) for y in outputs]
    sums = [(y * factor).sum() for y, factor in zip(outputs, factors, strict=True)]
    return outputs + list(torch.autograd.grad([x for x in sums if x.requires_grad], wanting))


def mismatch(kernel: Function, reference: Function, like: Sequence[Tensor], train: bool) -> float:
    """The largest error, in tolerances, on random inputs with the shapes and dtypes of `like`."""
    rng = torch.Generator().manual_seed(0)  # the caller's random stream stays as it is
    drawn = [torch.randn(t.shape, generator=rng, device="cpu").to(t).detach() for t in like]
    wants = [train and t.requires_grad for t in like]
    exact = [t.double().requires_grad_(want) for t, want in zip(drawn, wants, strict=True)]
    inputs = [t.requires_grad_(want) for t, want in zip(drawn, wants, strict=True)]
    got = results(kernel, inputs)
    wanted = results(reference, exact)

    tolerance = max(TOLERANCE[t.dtype] for t in (*inputs, *got))
    errors = []
    for ours, true in zip(got, wanted, strict=True):
        size = true.abs().max()
        if true.ndim == 1:
            # A parameter's gradient is a sum over the batch. With few heads all may nearly
            # cancel, while their rounding errors do not.
            size = size.clamp(min=inputs[0].numel() ** 0.5 / len(true))
        errors.append((ours - true).abs().max() / (tolerance * size + 1e-6))
    return torch.stack(errors).max().item()


def passes(name: str, kernel: Function, reference: Function, like: Sequence[Tensor]) -> bool:
    """Whether a kernel may serve inputs like these, which have the size of the trial's batch."""
    device = like[0].device
    train = torch.is_grad_enabled()
    signature = tuple((t.shape, t.dtype, train and t.requires_grad) for t in like)
    variant = (name, device, signature)
    if obstacles.get(device):
        return False
    if variant in passed:
        return True
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return False  # a trial waits for the GPU, which a CUDA graph cannot do
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
            # Keeps the trial out of any activation checkpointing around the caller.
            torch.autograd.graph.saved_tensors_hooks(torch.detach, torch.detach),
        ):
            error = mismatch(kernel, reference, like, train)
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # no compiler, no Python.h, too little shared memory...
        needs = "Triton needs a C compiler and Python's headers"
        refuse(device, f"the {name} kernel cannot run ({first_line(failure)}); {needs}")
        return False
    if not error <= 1:  # NaN too
        refuse(device, f"the {name} kernel differs from the fallback by {error:.3g} tolerances")
        return False
    passed.add(variant)
    return True
