"""What the Triton kernels share."""

import torch
import triton
import triton.language as tl
from torch import Tensor

pow2 = triton.next_power_of_2
# Parameter gradients are summed without atomics: program i takes items i, i + PROGRAMS, ... and
# writes row i of a buffer. The count, two for each processor of an H100, sets the order of
# summation. So it is a constant, and gradients repeat bit for bit.
PROGRAMS = 264
LOG2_E = tl.constexpr(1.4426950408889634)


def launch(
    kernel: triton.JITFunction, grid: tuple[int, ...], warps: int, first: Tensor, *args: object
) -> None:
    """Batches go on grid axis 0, as the others end at 65,535. Kernels widen that index to int64."""
    with torch.cuda.device_of(first):
        kernel[grid](first, *args, num_warps=warps, enable_fp_fusion=True)


@triton.jit
def load(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """In float32, and zero where masked."""
    return tl.load(pointer, mask, 0.0).to(tl.float32)


@triton.jit
def sigmoid(a: tl.tensor) -> tl.tensor:
    """exp2 and rsqrt are one instruction each, where exp and a division take several."""
    root = tl.rsqrt(1 + tl.exp2(a * -LOG2_E))
    return root * root


@triton.jit
def silu(a: tl.tensor) -> tl.tensor:
    return a * sigmoid(a)


@triton.jit
def silu_slope(a: tl.tensor) -> tl.tensor:
    s = sigmoid(a)
    return s * (1 + a * (1 - s))
