# mypy: allow-untyped-defs
"""A layer's operations on Triton, and the two that work row by row: add + RMSNorm and the MLP's gate."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from . import common, loop, short
from .chunked import scan
from .common import launch, load, pow2, silu
from .loop import Weights

TILE = 2048  # elements


@triton.jit
def block(index, rows, R: constexpr, W: constexpr):
    """R rows of W. Four elements a thread give every dtype the same layout, so none passes through shared memory."""
    row, i = index.to(tl.int64) * R + tl.arange(0, R)[:, None], tl.arange(0, pow2(W))[None, :]
    return row * W, tl.max_contiguous(i, [1, 4]), (row < rows) & (i < W)


@triton.jit
def norm_forward(h, update, gain, total, out, EPS: constexpr, rows, R: constexpr, W: constexpr):
    row, i, mask = block(tl.program_id(0), rows, R, W)
    v, scale = load(h + row + i, mask), load(gain + 0 * row + i, mask)
    if update is not None:
        v += load(update + row + i, mask)
    tl.store(total + row + i, v, mask)
    tl.store(out + row + i, v * tl.rsqrt(tl.sum(v * v, 1, keep_dims=True) / W + EPS) * scale, mask)


@triton.jit
def norm_backward(total, gain, dtotal, dout, dh, dupdate, partial, EPS: constexpr, rows, R: constexpr, W: constexpr):
    index, columns, dgain = tl.program_id(0), tl.arange(0, pow2(W)), tl.zeros([R, pow2(W)], tl.float32)
    while index < tl.cdiv(rows, R):
        row, i, mask = block(index, rows, R, W)
        v, do, dv = load(total + row + i, mask), load(dout + row + i, mask), load(dtotal + row + i, mask)
        rho = tl.rsqrt(tl.sum(v * v, 1, keep_dims=True) / W + EPS)
        n, dn = tl.where(mask, v * rho, 0), do * load(gain + 0 * row + i, mask)
        dv += rho * (dn - n * tl.sum(dn * n, 1, keep_dims=True) / W)
        dgain += do * n
        tl.store(dh + row + i, dv, mask)
        if dupdate is not None:
            tl.store(dupdate + row + i, dv, mask)
        index += tl.num_programs(0)
    tl.store(partial + tl.program_id(0) * W + columns, tl.sum(dgain, 0), columns < W)


@triton.jit
def gate_kernel(vq, dout, result, rows, R: constexpr, W: constexpr):
    row, i, mask = block(tl.program_id(0), rows, R, W)
    v, q = load(vq + 2 * row + i, mask), load(vq + 2 * row + W + i, mask)
    if dout is None:
        tl.store(result + row + i, v * silu(q), mask)
    else:
        do = load(dout + row + i, mask)
        tl.store(result + 2 * row + i, do * silu(q), mask)
        tl.store(result + 2 * row + W + i, do * v * silu(q, SLOPE=True), mask)


def by_rows(kernel: Any, like: Tensor, *args: Any, programs: int | None = None) -> None:
    W = like.shape[-1]
    rows, R = like.numel() // W, max(1, TILE // pow2(W))
    launch(kernel, (programs or triton.cdiv(rows, R),), min(16, R * pow2(W) // 512), *args, rows, R, W)


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, h: Tensor, update: Any, gain: Tensor, eps: float, dtype: torch.dtype) -> tuple[Tensor, ...]:
        total, out = torch.empty_like(h), torch.empty_like(h, dtype=dtype)
        by_rows(norm_forward, h, h, update, gain, total, out, eps)
        ctx.save_for_backward(total, gain)
        ctx.eps, ctx.update_dtype = eps, None if update is None else update.dtype
        return total, out

    @staticmethod
    def backward(ctx: Any, dtotal: Tensor, dout: Tensor) -> tuple[Tensor | None, ...]:
        h, gain = ctx.saved_tensors
        dh, dupdate = torch.empty_like(h), ctx.update_dtype and torch.empty_like(h, dtype=ctx.update_dtype)
        partial = h.new_empty(min(common.PROGRAMS, 1 + h.numel() // TILE), len(gain), dtype=torch.float32)
        args = h, gain, dtotal.contiguous(), dout.contiguous(), dh, dupdate, partial, ctx.eps
        by_rows(norm_backward, h, *args, programs=len(partial))
        return dh, dupdate, partial.sum(0), None, None


class Gate(torch.autograd.Function):
    """[v | q] -> v silu(q)"""

    @staticmethod
    def forward(ctx: Any, vq: Tensor) -> Tensor:
        vq, out = vq.contiguous(), vq.new_empty(*vq.shape[:-1], vq.shape[-1] // 2)
        by_rows(gate_kernel, out, vq, None, out)
        ctx.save_for_backward(vq)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> Tensor:
        dvq = torch.empty_like(vq := ctx.saved_tensors[0])
        by_rows(gate_kernel, dout, vq, dout.contiguous(), dvq)
        return dvq


def add_norm(h: Tensor, update: Tensor | None, gain: Tensor, eps: float, last: bool = False) -> tuple[Tensor, Tensor]:
    """h + update, and its RMSNorm: in autocast's dtype for the product that follows, or like h if it is the last."""
    cast = torch.is_autocast_enabled(h.device.type) and not last
    dtype = torch.get_autocast_dtype(h.device.type) if cast else h.dtype
    return AddNorm.apply(h.contiguous(), None if update is None else update.contiguous(), gain.contiguous(), eps, dtype)


def mixer(proj: Tensor, w: Weights) -> Tensor:
    """As loop.mixer."""
    if proj.shape[1] <= 8 and short.warps(w) <= 8:
        return short.Mixer.apply(proj.contiguous(), *(t.contiguous() for t in w))
    dtype = torch.bfloat16 if proj.dtype == torch.bfloat16 else torch.float32  # y before its norm can overflow float16
    return loop.mixer(proj, w, lambda x, dt, A, B, C: scan(x.to(dtype), dt, A, B, C, end=False))


def mixer_step(u: Tensor, w_in: Tensor, prefix: Tensor, target: Tensor, rows: Tensor, w: Weights) -> Tensor:
    """Project u into the last of the cached rows (step, sample, column), and mix it with them and prefix[target]."""
    torch.mm(u, w_in.to(u.dtype).T, out=rows[-1])
    past, L, out = prefix.shape[1], prefix.shape[1] + len(rows), u.new_empty(len(u), len(w.gain))
    if L > 12 or short.warps(w) > 8:
        return mixer(torch.cat([prefix[target], rows.transpose(0, 1)], 1), w)[:, -1]
    args = prefix.contiguous(), target.contiguous(), out, None, None, *(t.contiguous() for t in w)
    launch(short.forward, (len(u),), short.warps(w), rows, *args, past, L, *w.sizes())
    return out


gate, linear = Gate.apply, F.linear
