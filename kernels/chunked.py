# mypy: allow-untyped-defs
"""The scan in Triton, for any length. In a chunk of Q tokens that the state S enters,

    y[t] = exp(c[t]) S C[t] + sum over s <= t of (C[t] . B[s]) E[t, s] dt[s] x[s]
    S   <- exp(c[Q]) S + sum over s of f[s] dt[s] outer(x[s], B[s])

with c = cumsum(dt A), E[t, s] = exp(c[t] - c[s]) and f[s] = exp(c[Q] - c[s]).

One program walks the chunks for PB channels of one head, with S in float32 registers. The same
walk in reverse carries the gradient of S, after which the chunks' gradients are independent.
Exponents are clamped before exp and masked after: above the diagonal they overflow, and inf * 0
is NaN. Padding loads dt = 0, which leaves S alone. A leading d marks a gradient, except in dt.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from .common import launch, load, pow2
from .context import Context

MIN_TILE = 16  # tl.dot needs this much along each axis
MAX_STATE = 128  # columns of S in one tile
WARPS = 4


@triton.jit
def dot(a, b, like):
    """a @ b in the precision of `like`, summed in float32."""
    return tl.dot(a.to(like.dtype), b.to(like.dtype), input_precision="ieee")


@triton.jit
def decay(exponent):
    return tl.exp(tl.minimum(exponent, 0))


@triton.jit
def my_tile(PB: constexpr, P: constexpr, N: constexpr):
    """This program's head, channels p and state columns n, and its tile of S with its mask."""
    head = tl.program_id(1) // triton.cdiv(P, PB)
    p = tl.program_id(1) % triton.cdiv(P, PB) * PB + tl.arange(0, PB)
    n = tl.arange(0, pow2(N) if N > 16 else 16)[None, :]
    at_S = (head * P + p[:, None]) * N + n
    in_S = (p[:, None] < P) & (n < N)
    return head, p[None, :], n, at_S, in_S


@triton.jit(do_not_specialize=["L", "chunks"])
def walk(xs, dts, As, Bs, Cs, first, ys, states, last, L, chunks, BACK: constexpr,
         Q: constexpr, PB: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """`states` receives S as it enters each chunk. Going BACK, x is dy and S is dS."""
    sequence = tl.program_id(0).to(tl.int64)
    q = tl.arange(0, Q)
    head, p, n, at_S, in_S = my_tile(PB, P, N)
    A = tl.load(As + head)
    S = tl.zeros(at_S.shape, tl.float32)
    if first is not None:
        S = load(first + sequence * H * P * N + at_S, in_S)
    for i in range(chunks):
        chunk = chunks - 1 - i if BACK else i
        row = sequence * L + chunk * Q + q
        live = chunk * Q + q < L
        at_x = (row[:, None] * H + head) * P + p
        in_x = live[:, None] & (p < P)
        at_B = row[:, None] * N + n
        in_B = live[:, None] & (n < N)
        x = tl.load(xs + at_x, in_x, 0.0)
        C = tl.load(Cs + at_B, in_B, 0.0)
        dt = load(dts + row * H + head, live)
        c = tl.cumsum(dt * A, 0)
        c_end = tl.sum(dt * A)
        if states is not None:
            tl.store(states + (sequence * chunks + chunk) * H * P * N + at_S, S, in_S)
        if BACK:
            S = tl.exp(c_end) * S + dot(tl.trans(x * tl.exp(c)[:, None]), C, x)
        else:
            B = tl.load(Bs + at_B, in_B, 0.0)
            E = tl.where(q[:, None] >= q[None, :], decay(c[:, None] - c[None, :]), 0)
            within = dot(dot(C, tl.trans(B), x) * E * dt[None, :], x, x)
            carried = tl.exp(c)[:, None] * dot(C, tl.trans(S), x)
            tl.store(ys + at_x, within + carried, in_x)
            f = decay(c_end - c)
            S = tl.exp(c_end) * S + dot(tl.trans(x * (f * dt)[:, None]), B, x)
    if last is not None:
        tl.store(last + sequence * H * P * N + at_S, S, in_S)


@triton.jit(do_not_specialize=["L"])
def chunk_backward(xs, dts, As, Bs, Cs, dys, states, dstates, dxs, ddts, dAs, dBCs, L, Q: constexpr,
                   PB: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program a chunk and PB channels. Its shares of ddt, dA, dB and dC are summed later."""
    PARTS: constexpr = H * triton.cdiv(P, PB)
    index = tl.program_id(0).to(tl.int64)  # of the chunk, through all sequences
    part = tl.program_id(1)
    q = tl.arange(0, Q)
    head, p, n, at_S, in_S = my_tile(PB, P, N)
    token = index % tl.cdiv(L, Q) * Q + q
    row = index // tl.cdiv(L, Q) * L + token
    live = token < L
    at_x = (row[:, None] * H + head) * P + p
    in_x = live[:, None] & (p < P)
    at_B = row[:, None] * N + n
    in_B = live[:, None] & (n < N)
    x = tl.load(xs + at_x, in_x, 0.0)
    dy = tl.load(dys + at_x, in_x, 0.0)
    B = tl.load(Bs + at_B, in_B, 0.0)
    C = tl.load(Cs + at_B, in_B, 0.0)
    A = tl.load(As + head)
    dt = load(dts + row * H + head, live)
    c = tl.cumsum(dt * A, 0)
    c_end = tl.sum(dt * A)

    # Pairs of tokens, indexed [s, t], with G = B . C and K = x . dy. Each is reduced at once:
    # the order of these lines decides whether the tiles fit in registers.
    E = tl.where(q[:, None] <= q[None, :], decay(c[None, :] - c[:, None]), 0)
    G = dot(B, tl.trans(C), x)
    KE = dot(x, tl.trans(dy), x) * E
    GE = (G * E).to(x.dtype)
    dG = (KE * dt[:, None]).to(x.dtype)
    pairs = tl.where(q[:, None] < q[None, :], G * KE * dt[:, None], 0)
    ddt = tl.sum(G * KE, 1)
    opened = tl.sum(pairs, 1) - tl.sum(pairs, 0)  # paths that start at a token, less that end

    # Paths from a token into the state that leaves the chunk.
    dS = tl.load(dstates + index * H * P * N + at_S, in_S, 0.0)
    f = decay(c_end - c)[:, None]
    dx = f * dot(B, tl.trans(dS), x) + dot(GE, dy, x)
    tl.store(dxs + at_x, dx * dt[:, None], in_x)
    V = f * dot(x, dS, x)
    at_dB = (row[:, None] * PARTS + part) * 2 * N + n
    leaving = tl.sum(V * B, 1)
    tl.store(dBCs + at_dB, V * dt[:, None] + dot(dG, C, x), in_B)

    # Paths from the state that enters the chunk to a token.
    S = tl.load(states + index * H * P * N + at_S, in_S, 0.0)
    U = tl.exp(c)[:, None] * dot(dy, S, x)
    arriving = tl.sum(U * C, 1)
    tl.store(dBCs + at_dB + N, U + dot(tl.trans(dG), B, x), in_B)

    # The gradient of dt[r] A gathers every path that crosses token r: those that are open at
    # the chunk's start, and what each earlier token has opened.
    opened += leaving * dt - arriving
    passing = tl.exp(c_end) * tl.sum(tl.sum(dS.to(tl.float32) * S, 1))
    dlog = tl.sum(arriving) + passing + tl.cumsum(opened, 0) - opened
    tl.store(ddts + row * PARTS + part, ddt + leaving + A * dlog, live)
    tl.store(dAs + index * PARTS + part, tl.sum(dlog * dt))


class Inputs(NamedTuple):
    x: Tensor
    dt: Tensor
    A: Tensor
    B: Tensor
    C: Tensor


def chunk_length(x: Tensor, N: int) -> int:
    """Q: the most tokens whose tiles fit in registers."""
    longest = 64 if N <= 64 else 32
    if x.dtype == torch.float32:
        longest = MIN_TILE
    return min(max(MIN_TILE, pow2(x.shape[1])), longest)


def channel_block(x: Tensor, widest: int) -> int:
    """PB."""
    return min(max(MIN_TILE, pow2(x.shape[3])), widest)


def run_walk(
    inputs: Inputs, first: Tensor | None, y: Tensor | None, keep_all: bool, keep_last: bool
) -> tuple[Tensor, Tensor]:
    """Walk forward into y, or back if there is none. Returns all states and the last, or empty."""
    x = inputs.x
    batch, L, H, P = x.shape
    N = inputs.B.shape[-1]
    Q = chunk_length(x, N)
    PB = channel_block(x, 64 // x.element_size())
    chunks = triton.cdiv(L, Q)
    states = x.new_empty(batch if keep_all else 0, chunks, H, P, N)
    last = x.new_empty(batch if keep_last else 0, H, P, N, dtype=torch.float32)
    outputs = (y, states if keep_all else None, last if keep_last else None)
    grid = (batch, H * triton.cdiv(P, PB))
    launch(walk, grid, WARPS, *inputs, first, *outputs, L, chunks, y is None, Q, PB, H, P, N)
    return states, last


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Context, first: Tensor | None, keep_last: bool, *inputs: Tensor
    ) -> tuple[Tensor, Tensor]:
        y = torch.empty_like(inputs[0])
        states, last = run_walk(Inputs(*inputs), first, y, any(ctx.needs_input_grad), keep_last)
        ctx.save_for_backward(states, *inputs)
        return y, last

    @staticmethod
    def backward(ctx: Context, dy: Tensor, dlast: Tensor) -> tuple[Tensor | None, ...]:
        states, x, dt, A, B, C = ctx.saved_tensors
        dy = dy.contiguous()
        dS = dlast.contiguous() if dlast.numel() else None
        wants_first = ctx.needs_input_grad[0]
        dstates, dfirst = run_walk(Inputs(dy, dt, A, B, C), dS, None, True, wants_first)

        batch, chunks, H, P, N = states.shape
        L = x.shape[1]
        PB = channel_block(x, 64)
        blocks = triton.cdiv(P, PB)
        dx = torch.empty_like(x)
        ddt = dt.new_empty(batch, L, H, blocks)
        dA = dt.new_empty(batch * chunks, H, blocks)
        dBC = x.new_empty(batch, L, H * blocks, 2, N)
        tensors = (x, dt, A, B, C, dy, states, dstates, dx, ddt, dA, dBC)
        grid = (batch * chunks, H * blocks)
        launch(chunk_backward, grid, WARPS, *tensors, L, chunk_length(x, N), PB, H, P, N)
        dB, dC = dBC.sum(2).unbind(2)
        return dfirst if wants_first else None, None, dx, ddt.sum(3), dA.sum((0, 2)), dB, dC


def scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    state: Tensor | None = None,
    keep_state: bool = True,
) -> tuple[Tensor, Tensor]:
    """As kernels.scan. Without `keep_state`, the last state comes empty."""
    N = B.shape[-1]
    if N <= MAX_STATE:
        inputs = (x, dt.float(), A.float(), B.to(x.dtype), C.to(x.dtype))
        first = None if state is None else state.contiguous()
        return Scan.apply(first, keep_state, *(t.contiguous() for t in inputs))
    # The state's columns are independent, so a wide one is scanned a tile at a time.
    ys = []
    states = []
    for start in range(0, N, MAX_STATE):
        n = slice(start, start + MAX_STATE)
        first = None if state is None else state[..., n]
        y, S = scan(x, dt, A, B[..., n], C[..., n], first, keep_state)
        ys.append(y)
        states.append(S)
    return torch.stack(ys).sum(0, dtype=x.dtype), torch.cat(states, -1)
