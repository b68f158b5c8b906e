# mypy: allow-untyped-defs
"""The two kernels that work row by row: add + RMSNorm, and the MLP's gate.

    total = h + update,    out = total gain / rms(total);        out = v silu(q), of [v | q]

One program takes R rows of W numbers. A leading d marks a gradient.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from . import common
from .common import launch, load, pow2, silu, silu_slope
from .context import Context

TILE = 2048  # numbers that one program holds


@triton.jit
def block(index, rows, R: constexpr, W: constexpr):
    """The offsets of block `index`'s rows, its columns, and which of them exist."""
    row = index.to(tl.int64) * R + tl.arange(0, R)[:, None]
    column = tl.arange(0, pow2(W))[None, :]
    # Four numbers a thread give every dtype one layout, so none passes through shared memory.
    return row * W, tl.max_contiguous(column, [1, 4]), (row < rows) & (column < W)


@triton.jit(do_not_specialize=["rows"])
def norm_forward(h, update, gain, total, out, EPS: constexpr, rows, R: constexpr, W: constexpr):
    row, column, mask = block(tl.program_id(0), rows, R, W)
    v = load(h + row + column, mask)
    scale = load(gain + 0 * row + column, mask)
    if update is not None:
        v += load(update + row + column, mask)
    rho = tl.rsqrt(tl.sum(v * v, 1, keep_dims=True) / W + EPS)
    tl.store(total + row + column, v, mask)
    tl.store(out + row + column, v * rho * scale, mask)


@triton.jit(do_not_specialize=["rows"])
def norm_backward(total, gain, dtotal, dout, dh, dupdate, dgains,
                  EPS: constexpr, rows, R: constexpr, W: constexpr):  # fmt: skip
    """Each program takes its share of the blocks, and writes its own row of dgains."""
    index = tl.program_id(0)
    dgain = tl.zeros([R, pow2(W)], tl.float32)
    while index < tl.cdiv(rows, R):
        row, column, mask = block(index, rows, R, W)
        v = load(total + row + column, mask)
        do = load(dout + row + column, mask)
        dv = load(dtotal + row + column, mask)
        rho = tl.rsqrt(tl.sum(v * v, 1, keep_dims=True) / W + EPS)
        normed = tl.where(mask, v * rho, 0)
        dnormed = do * load(gain + 0 * row + column, mask)
        dv += rho * (dnormed - normed * tl.sum(dnormed * normed, 1, keep_dims=True) / W)
        dgain += do * normed
        tl.store(dh + row + column, dv, mask)
        if dupdate is not None:
            tl.store(dupdate + row + column, dv, mask)
        index += tl.num_programs(0)
    columns = tl.arange(0, pow2(W))
    tl.store(dgains + tl.program_id(0) * W + columns, tl.sum(dgain, 0), columns < W)


@triton.jit(do_not_specialize=["rows"])
def gate_forward(vq, out, rows, R: constexpr, W: constexpr):
    row, column, mask = block(tl.program_id(0), rows, R, W)
    v = load(vq + 2 * row + column, mask)
    q = load(vq + 2 * row + W + column, mask)
    tl.store(out + row + column, v * silu(q), mask)


@triton.jit(do_not_specialize=["rows"])
def gate_backward(vq, dout, dvq, rows, R: constexpr, W: constexpr):
    row, column, mask = block(tl.program_id(0), rows, R, W)
    v = load(vq + 2 * row + column, mask)
    q = load(vq + 2 * row + W + column, mask)
    do = load(dout + row + column, mask)
    tl.store(dvq + 2 * row + column, do * silu(q), mask)
    tl.store(dvq + 2 * row + W + column, do * v * silu_slope(q), mask)


def launch_by_rows(
    kernel: triton.JITFunction, like: Tensor, first: Tensor, *args: object, programs: int = 0
) -> None:
    """Launch over the rows of `like`, by default with a program for each block."""
    W = like.shape[-1]
    rows = like.numel() // W
    R = max(1, TILE // pow2(W))
    warps = min(16, R * pow2(W) // 512)  # 16 numbers a thread
    launch(kernel, (programs or triton.cdiv(rows, R),), warps, first, *args, rows, R, W)


class NormContext(Context):
    eps: float
    update_dtype: torch.dtype | None


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: NormContext,
        h: Tensor,
        update: Tensor | None,
        gain: Tensor,
        eps: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        total = torch.empty_like(h)
        out = torch.empty_like(h, dtype=dtype)
        launch_by_rows(norm_forward, h, h, update, gain, total, out, eps)
        ctx.save_for_backward(total, gain)
        ctx.eps = eps
        ctx.update_dtype = None if update is None else update.dtype
        return total, out

    @staticmethod
    def backward(ctx: NormContext, dtotal: Tensor, dout: Tensor) -> tuple[Tensor | None, ...]:
        total, gain = ctx.saved_tensors
        dh = torch.empty_like(total)
        dupdate = torch.empty_like(total, dtype=ctx.update_dtype) if ctx.update_dtype else None
        programs = min(common.PROGRAMS, 1 + total.numel() // TILE)
        dgains = total.new_empty(programs, len(gain), dtype=torch.float32)
        tensors = (total, gain, dtotal.contiguous(), dout.contiguous(), dh, dupdate, dgains)
        launch_by_rows(norm_backward, total, *tensors, ctx.eps, programs=programs)
        return dh, dupdate, dgains.sum(0), None, None


class Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, vq: Tensor) -> Tensor:
        out = vq.new_empty(*vq.shape[:-1], vq.shape[-1] // 2)
        launch_by_rows(gate_forward, out, vq, out)
        ctx.save_for_backward(vq)
        return out

    @staticmethod
    def backward(ctx: Context, dout: Tensor) -> Tensor:
        (vq,) = ctx.saved_tensors
        dvq = torch.empty_like(vq)
        launch_by_rows(gate_backward, dout, vq, dout.contiguous(), dvq)
        return dvq


def add_norm(
    h: Tensor, update: Tensor | None, gain: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """h + update, and its RMSNorm in `dtype`."""
    update = None if update is None else update.contiguous()
    return AddNorm.apply(h.contiguous(), update, gain.contiguous(), eps, dtype)


def gate(vq: Tensor) -> Tensor:
    return Gate.apply(vq.contiguous())
