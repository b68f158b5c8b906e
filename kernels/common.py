"""What the Triton kernels share."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

pow2 = triton.next_power_of_2
# Parameter gradients are summed without atomics: program i takes items i, i + PROGRAMS, ... and writes row i of a
# buffer. The count sets the order of summation, so it is a constant and gradients repeat bit for bit.
PROGRAMS = 264


def launch(kernel: Any, grid: tuple[int, ...], warps: int, first: Tensor, *args: Any) -> None:
    """Batches go on grid axis 0, as the others end at 65,535; kernels widen that index to int64 before multiplying."""
    with torch.cuda.device_of(first):
        kernel[grid](first, *args, num_warps=warps, enable_fp_fusion=True)


@triton.jit
def load(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def silu(a: tl.tensor, SLOPE: tl.constexpr = False) -> tl.tensor:
    """a sigmoid(a), or its derivative. exp2 and rsqrt are one instruction each; exp and a division take several."""
    root = tl.rsqrt(1 + tl.exp2(a * -1.4426950408889634))
    s = root * root
    return s * (1 + a * (1 - s)) if SLOPE else a * s
