"""Weights in 16 bits, by one call for all of them where autocast would launch one for each."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx

from .fallback import is_transformed


def copies(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    out = [torch.empty_like(tensor, dtype=dtype) for tensor in tensors]
    torch._foreach_copy_(out, list(tensors))
    return out


class Cast(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, dtype: torch.dtype, *weights: Tensor) -> tuple[Tensor, ...]:
        return tuple(copies(weights, dtype))

    @staticmethod
    def backward(ctx: FunctionCtx, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, *copies(gradients, torch.float32)


def cast_for_autocast(weights: Sequence[Tensor]) -> Sequence[Tensor]:
    """Float32 weights in autocast's dtype where that is on, and otherwise as they are."""
    device = weights[0].device.type
    enabled = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    if not enabled or weights[0].dtype != torch.float32 or is_transformed():
        return weights
    return Cast.apply(torch.get_autocast_dtype(device), *weights)
