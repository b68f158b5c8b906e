# mypy: allow-untyped-defs
"""The scan for any length. In a chunk of Q tokens that S enters, with c = cumsum(dt A) and f[s] = exp(c[Q] - c[s]):

    y[t] = exp(c[t]) S C[t] + sum over s <= t of (C[t] . B[s]) exp(c[t] - c[s]) dt[s] x[s]
    S   <- exp(c[Q]) S + sum over s of f[s] dt[s] outer(x[s], B[s])

One program walks the chunks for PB channels of one head, with S in float32 registers. The same walk in reverse carries
the gradient of S, after which the chunks' gradients are independent. Exponents are clamped before exp and masked after:
above the diagonal they overflow, and inf * 0 is NaN. Padding loads dt = 0, which leaves S alone.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from .common import launch, load, pow2


@triton.jit
def dot(a, b, like):
    return tl.dot(a.to(like.dtype), b.to(like.dtype), input_precision="ieee")


@triton.jit
def fade(exponent):
    return tl.exp(tl.minimum(exponent, 0))


@triton.jit
def place(PB: constexpr, P: constexpr, N: constexpr):
    """This program's head, its channels and state indices as rows, and its tile of one state."""
    head, block = tl.program_id(1) // triton.cdiv(P, PB), tl.program_id(1) % triton.cdiv(P, PB)
    p, n = block * PB + tl.arange(0, PB), tl.arange(0, pow2(N) if N > 16 else 16)[None, :]
    return head, p[None, :], n, (head * P + p[:, None]) * N + n, (p[:, None] < P) & (n < N)


@triton.jit
def walk(x, dts, As, Bs, Cs, first, y, states, last, L, chunks,
         BACK: constexpr, Q: constexpr, PB: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """states receives S as it enters each chunk. Going BACK, x is the gradient of y and S that of the state."""
    seq, q = tl.program_id(0).to(tl.int64), tl.arange(0, Q)
    head, p, n, cell, in_cell = place(PB, P, N)
    A = tl.load(As + head)
    S = tl.zeros(cell.shape, tl.float32) if first is None else load(first + seq * H * P * N + cell, in_cell)
    for i in range(chunks):
        chunk = chunks - 1 - i if BACK else i
        row, live = seq * L + chunk * Q + q, chunk * Q + q < L
        at_x, in_x = (row[:, None] * H + head) * P + p, live[:, None] & (p < P)
        at_B, in_B = row[:, None] * N + n, live[:, None] & (n < N)
        X, C, dt = tl.load(x + at_x, in_x, 0.0), tl.load(Cs + at_B, in_B, 0.0), load(dts + row * H + head, live)
        c, total = tl.cumsum(dt * A, 0), tl.sum(dt * A)
        if states is not None:
            tl.store(states + (seq * chunks + chunk) * H * P * N + cell, S, in_cell)
        if BACK:
            S = tl.exp(total) * S + dot(tl.trans(X * tl.exp(c)[:, None]), C, X)
        else:
            B = tl.load(Bs + at_B, in_B, 0.0)
            E = tl.where(q[:, None] >= q[None, :], fade(c[:, None] - c[None, :]), 0)
            Y = dot(dot(C, tl.trans(B), X) * E * dt[None, :], X, X) + tl.exp(c)[:, None] * dot(C, tl.trans(S), X)
            tl.store(y + at_x, Y, in_x)
            S = tl.exp(total) * S + dot(tl.trans(X * (fade(total - c) * dt)[:, None]), B, X)
    if last is not None:
        tl.store(last + seq * H * P * N + cell, S, in_cell)


@triton.jit
def backward(x, dts, As, Bs, Cs, dy, states, dstates, dx, ddts, dAs, dBC, L,
             Q: constexpr, PB: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program a chunk and PB channels. It writes its own share of ddt, dA, dB and dC, to be summed afterwards."""
    index, part, q = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, Q)
    PARTS: constexpr = H * triton.cdiv(P, PB)
    head, p, n, cell, in_cell = place(PB, P, N)
    token = index % tl.cdiv(L, Q) * Q + q
    row, live = index // tl.cdiv(L, Q) * L + token, token < L
    at_x, in_x = (row[:, None] * H + head) * P + p, live[:, None] & (p < P)
    at_B, in_B = row[:, None] * N + n, live[:, None] & (n < N)
    X, dY = tl.load(x + at_x, in_x, 0.0), tl.load(dy + at_x, in_x, 0.0)
    B, C = tl.load(Bs + at_B, in_B, 0.0), tl.load(Cs + at_B, in_B, 0.0)
    A, dt = tl.load(As + head), load(dts + row * H + head, live)
    c, total = tl.cumsum(dt * A, 0), tl.sum(dt * A)
    # Pairs are indexed [s, t] and reduced at once: the order of these lines decides whether the tiles fit in registers.
    E = tl.where(q[:, None] <= q[None, :], fade(c[None, :] - c[:, None]), 0)
    G, KE = dot(B, tl.trans(C), X), dot(X, tl.trans(dY), X) * E
    GE, dG = (G * E).to(X.dtype), (KE * dt[:, None]).to(X.dtype)
    pairs = tl.where(q[:, None] < q[None, :], G * KE * dt[:, None], 0)
    ddt, change = tl.sum(G * KE, 1), tl.sum(pairs, 1) - tl.sum(pairs, 0)
    dS, f = tl.load(dstates + index * H * P * N + cell, in_cell, 0.0), fade(total - c)[:, None]
    tl.store(dx + at_x, (f * dot(B, tl.trans(dS), X) + dot(GE, dY, X)) * dt[:, None], in_x)
    V, at_dB = f * dot(X, dS, X), (row[:, None] * PARTS + part) * 2 * N + n
    VB = tl.sum(V * B, 1)
    tl.store(dBC + at_dB, V * dt[:, None] + dot(dG, C, X), in_B)
    S = tl.load(states + index * H * P * N + cell, in_cell, 0.0)
    U = tl.exp(c)[:, None] * dot(dY, S, X)
    UC = tl.sum(U * C, 1)
    tl.store(dBC + at_dB + N, U + dot(tl.trans(dG), B, X), in_B)
    # The gradient of dt[r] A gathers every path that crosses token r: those at r = 0, then what each token changes.
    change += VB * dt - UC
    dlog = tl.sum(UC) + tl.exp(total) * tl.sum(tl.sum(dS.to(tl.float32) * S, 1)) + tl.cumsum(change, 0) - change
    tl.store(ddts + row * PARTS + part, ddt + VB + A * dlog, live)
    tl.store(dAs + index * PARTS + part, tl.sum(dlog * dt))


def tiles(x: Tensor, widest: int) -> tuple[int, int, int]:
    """Tokens in a chunk, channels in a program, and programs in a sequence. tl.dot needs 16; more spill in float32."""
    _, L, H, P = x.shape
    Q, PB = min(max(16, pow2(L)), 16 if x.dtype == torch.float32 else 64), min(max(16, pow2(P)), widest)
    return Q, PB, H * triton.cdiv(P, PB)


def run_walk(inputs: tuple[Tensor, ...], first: Tensor | None, y: Tensor | None, keep: bool, end: bool) -> tuple:
    x, N = inputs[0], inputs[-1].shape[-1]
    (batch, L, H, P), (Q, PB, parts) = x.shape, tiles(x, 64 // x.element_size())
    chunks = triton.cdiv(L, Q)
    states = x.new_empty(batch, chunks, H, P, N) if keep else None
    last = x.new_empty(batch, H, P, N, dtype=torch.float32) if end else None
    count = chunks if x.is_cuda else constexpr(chunks)  # Triton 3.6's interpreter cannot loop up to a variable
    launch(walk, (batch, parts), 4, *inputs, first, y, states, last, L, count, y is None, Q, PB, H, P, N)
    return states, last


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor | None, end: bool, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        y = torch.empty_like(inputs[0])
        states, last = run_walk(inputs, first, y, any(ctx.needs_input_grad), end)
        ctx.save_for_backward(states, *inputs)
        return y, last

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dlast: Tensor | None) -> tuple[Tensor | None, ...]:
        (states, x, dt, A, B, C), dy = ctx.saved_tensors, dy.contiguous()
        dlast = None if dlast is None else dlast.contiguous()
        dstates, dfirst = run_walk((dy, dt, A, B, C), dlast, None, True, ctx.needs_input_grad[0])
        (batch, chunks, H, P, N), L, (Q, PB, parts) = states.shape, x.shape[1], tiles(x, 64)
        ddt, dA = dt.new_empty(batch, L, H, parts // H), dt.new_empty(batch * chunks, H, parts // H)
        dx, dBC = torch.empty_like(x), x.new_empty(batch, L, parts, 2, N)
        args = x, dt, A, B, C, dy, states, dstates, dx, ddt, dA, dBC, L, Q, PB, H, P, N
        launch(backward, (batch * chunks, parts), 4, *args)
        return dfirst, None, dx, ddt.sum(3), dA.sum((0, 2)), *dBC.sum(2).unbind(2)


def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Any = None, end: bool = True) -> tuple:
    """As kernels.scan. Without `end` the last state, which outweighs a short sequence, need not be returned."""
    if (N := B.shape[-1]) > 128:  # too large for one tile; the state's columns are independent
        cuts = [slice(n, n + 128) for n in range(0, N, 128)]
        parts = [scan(x, dt, A, B[..., n], C[..., n], None if state is None else state[..., n]) for n in cuts]
        return torch.stack([y for y, _ in parts]).sum(0, dtype=x.dtype), torch.cat([S for _, S in parts], -1)
    inputs = (t.contiguous() for t in (x, dt.float(), A.float(), B.to(x.dtype), C.to(x.dtype)))
    return Scan.apply(None if state is None else state.contiguous(), end, *inputs)
