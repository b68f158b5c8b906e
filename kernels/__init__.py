"""Mamba-2's scan and mixer: Triton kernels (fused), their PyTorch twin (twin) and the definition (loop)."""

from types import ModuleType

from torch import Tensor

from . import twin
from .loop import TAPS, Weights

__all__ = ["TAPS", "Weights", "backend", "twin"]


def backend(like: Tensor) -> ModuleType:
    return twin
