"""Mamba-2's scan and mixer: Triton kernels, a PyTorch fallback, and the loop that defines both.

Read loop.py first. The folder needs only PyTorch, and works under any name.
"""

from types import ModuleType

import torch
from torch import Tensor

from . import fallback, trial
from .cast import cast_for_autocast
from .loop import MAX_CACHED_TOKENS, MAX_FUSED_TOKENS, TAPS, State, Weights

__all__ = [
    "MAX_CACHED_TOKENS",
    "MAX_FUSED_TOKENS",
    "TAPS",
    "State",
    "Weights",
    "backend",
    "cast_for_autocast",
    "fallback",
    "scan",
    "why_fallback",
]


def backend(like: Tensor) -> ModuleType:
    """The module that serves this tensor: `fused` or `fallback`, which have the same functions."""
    if like.dtype == torch.float64 or fallback.is_transformed() or trial.obstacle(like.device):
        return fallback
    from . import fused  # imports Triton

    return fused


def why_fallback(device: torch.device) -> str:
    """Try a kernel on the device. Returns why the fallback serves there, or "" if they do."""
    with trial.quietly(), torch.no_grad():
        some = torch.zeros(1, 32, device=device)
        backend(some).gate(some)
        return trial.obstacle(some.device)


def scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Per head, S[t] = exp(dt[t] A) S[t-1] + dt[t] outer(x[t], B[t]) and y[t] = S[t] C[t].

    x (batch, L, head, P), dt (batch, L, head) >= 0, A (head,) <= 0, B and C (batch, L, N), and
    the first state (batch, head, P, N) or zero -> y like x, and the last S in at least float32
    """
    batch, L, H, P = x.shape
    N = B.shape[-1]
    got = [tuple(t.shape) for t in (dt, A, B, C, state) if t is not None]
    wanted = [(batch, L, H), (H,), (batch, L, N), (batch, L, N), (batch, H, P, N)][: len(got)]
    if got != wanted or L == 0:
        needs = f"L > 0 and dt, A, B, C, state of shapes {wanted}"
        raise ValueError(f"x {tuple(x.shape)} needs {needs}, not {got}")
    return backend(x).scan(x, dt, A, B, C, state)
