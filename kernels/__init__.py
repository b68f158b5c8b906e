"""Mamba-2's scan and mixer: Triton kernels (fused), their twin in PyTorch (twin) and the definition (loop)."""

import os
from contextlib import suppress
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

from . import twin
from .loop import TAPS, Weights

__all__ = ["TAPS", "Weights", "backend", "scan", "twin"]


def backend(like: Tensor) -> ModuleType:
    """The module that serves this tensor, fused or twin. Both have the same functions; fused documents them."""
    gpu = like.is_cuda and torch.version.hip is None and torch.cuda.get_device_capability(like.device) >= (8, 0)
    if (gpu or os.environ.get("TRITON_INTERPRET") == "1") and like.dtype != torch.float64:
        with suppress(ImportError):
            return import_module(".fused", __name__)
    return twin


def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Per head, S[t] = exp(dt[t] A) S[t-1] + dt[t] outer(x[t], B[t]) and y[t] = S[t] C[t], from S = state or zero.

    x (batch, L, head, P), dt (batch, L, head) >= 0, A (head,) <= 0, B and C (batch, L, N), state (batch, head, P, N)
    -> y like x, and the last S in at least float32
    """
    batch, L, H, P = x.shape
    N, got = B.shape[-1], [tuple(t.shape) for t in (dt, A, B, C, state) if t is not None]
    want = [(batch, L, H), (H,), (batch, L, N), (batch, L, N), (batch, H, P, N)][: len(got)]
    if got != want or L == 0:
        raise ValueError(f"x {tuple(x.shape)} needs L > 0 and dt, A, B, C, state of shapes {want}, not {got}")
    return backend(x).scan(x, dt, A, B, C, state)
