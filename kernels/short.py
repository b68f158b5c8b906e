# mypy: allow-untyped-defs, disable-error-code="assignment, var-annotated"
"""The whole mixer for a few tokens in one kernel, which also decodes. No state is formed; per head,

    y[t] = D x[t] + sum over s <= t of G[t, s] E[t, s] dt[s] x[s],   G[t, s] = C[t] . B[s],
    E[t, s] = product over s < r <= t of exp(dt[r] A),               o = g rho gain,  g = y silu(z),  rho = 1 / rms(g)

Tokens are unrolled into tuples of float32 (head, channel) tiles, so at the paper's size one warp holds a sequence in
registers. Loads come before the first store, which they could not be moved across. Rows of proj are [z | x B C | dt].
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from . import common
from .common import launch, load, pow2, silu
from .loop import GATED_EPS, Weights

EPS = constexpr(GATED_EPS)


@triton.jit
def tile(first, HEADS: constexpr, H: constexpr, P: constexpr):
    """Heads first .. first + HEADS as a column, their channels, and which of these exist."""
    head, p = first + tl.arange(0, HEADS)[:, None], tl.arange(0, pow2(P))[None, :]
    return head, head * P + p, (head < H) & (p < P)


@triton.jit
def token_rows(start, L: constexpr, STRIDE: constexpr):
    rows = ()
    for t in tl.static_range(L):
        rows += (start + t * STRIDE,)
    return rows


@triton.jit
def convolve(rows, conv, bias, i, mask, H: constexpr, P: constexpr, N: constexpr):
    """Channels i of [x B C]: per token the input, and the slope and value of the convolution's SiLU; then the taps."""
    raw, a = [load(row + H * P + i, mask) for row in rows], ()
    taps = [load(tap + i, mask) for tap in token_rows(conv, 4, H * P + 2 * N)]
    b = load(bias + i, mask)
    for t in tl.static_range(len(rows)):
        total = b
        for s in tl.static_range(t - 3 if t > 3 else 0, t + 1):
            total += taps[s + 3 - t] * raw[s]
        a += (total,)
    return raw, [silu(v, SLOPE=True) for v in a], [silu(v) for v in a], taps


@triton.jit
def convolve_back(dx, raw, slope, taps, sums, out, mask, WIDTH: constexpr):
    """Store the gradient of raw, and add those of the four taps and the bias to sums."""
    da, new = (), ()
    for t in tl.static_range(len(raw)):
        da += (dx[t] * slope[t],)
    for s in tl.static_range(len(raw)):
        draw = taps[3] * da[s]
        for t in tl.static_range(s + 1, s + 4 if s + 4 < len(raw) else len(raw)):
            draw += taps[s + 3 - t] * da[t]
        tl.store(out + s * WIDTH, draw, mask)
    for k in tl.static_range(5):
        total = sums[k]
        for t in tl.static_range(3 - k if k < 3 else 0, len(raw)):
            total += da[t] * raw[t + k - 3] if k < 4 else da[t]
        new += (total,)
    return new


@triton.jit
def time_steps(rows, dt_bias, A, head, H: constexpr, COLUMN: constexpr):
    """Per token: the input of softplus, dt, and the decay exp(dt A)."""
    pre = [load(row + COLUMN + head, head < H) + load(dt_bias + head, head < H) for row in rows]
    dt = [tl.maximum(v, 0) + tl.log(1 + tl.exp(-tl.abs(v))) for v in pre]
    return pre, dt, [tl.exp(v * A) for v in dt]


@triton.jit
def dual_row(x, G, dt, decay, D, t: constexpr):
    y, E = (D + G[t] * dt[t]) * x[t], decay[t]
    for s in tl.static_range(t - 1, -1, -1):
        y += G[s] * E * dt[s] * x[s]
        E *= decay[s]
    return y


@triton.jit
def forward(proj, prefix, target, out, rhos, Gs, conv, bias, dt_bias, A_log, D, gain,
            PAST: constexpr, L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program a sequence. With a prefix it decodes: PAST rows of prefix[target], then proj (step, sample)."""
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    FIRST: constexpr = 0 if prefix is None else L - 1
    seq = tl.program_id(0).to(tl.int64)
    if prefix is None:
        rows = token_rows(proj + seq * L * WIDTH, L, WIDTH)
    else:
        rows = token_rows(prefix + tl.load(target + seq) * PAST * WIDTH, PAST, WIDTH)
        for t in tl.static_range(L - PAST):
            rows += (proj + (t * tl.num_programs(0).to(tl.int64) + seq) * WIDTH,)
    head, i, mask = tile(0, pow2(H), H, P)
    n = tl.arange(0, pow2(N))
    B = convolve(rows, conv, bias, H * P + n, n < N, H, P, N)[2]
    C = convolve(rows, conv, bias, H * P + N + n, n < N, H, P, N)[2]
    x = convolve(rows, conv, bias, i, mask, H, P, N)[2]
    _, dt, decay = time_steps(rows, dt_bias, -tl.exp(load(A_log + head, head < H)), head, H, WIDTH - H)
    z, skip, scale = [tl.load(row + i, mask, 0.0) for row in rows], load(D + head, head < H), load(gain + i, mask)
    for t in tl.static_range(FIRST, L):
        G = [tl.sum(C[t] * b) for b in B[: t + 1]]
        g = dual_row(x, G, dt, decay, skip, t) * silu(z[t].to(tl.float32))
        rho = tl.rsqrt(tl.sum(tl.sum(g * g, 1)) / (H * P) + EPS)
        tl.store(out + (seq * (L - FIRST) + t - FIRST) * H * P + i, g * rho * scale, mask)
        if rhos is not None:
            tl.store(rhos + seq * L + t, rho)
            for s in tl.static_range(t + 1):
                tl.store(Gs + (seq * L + t) * L + s, G[s])


@triton.jit
def backward_norm(out, dout, means, INNER: constexpr):
    """mean(do o) of each token: all that a head needs to know of the others."""
    row, i = tl.program_id(0).to(tl.int64), tl.arange(0, pow2(INNER))
    products = load(out + row * INNER + i, i < INNER) * load(dout + row * INNER + i, i < INNER)
    tl.store(means + row, tl.sum(products) / INNER)


@triton.jit
def backward_heads(proj, dproj, dout, rhos, Gs, means, dGs, partial, conv, bias, dt_bias, A_log, D, gain, batch,
                   HEADS: constexpr, L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program takes HEADS heads of its share of the sequences: the gradients of z, x and dt, and dG per head."""
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    head, i, mask = tile(tl.program_id(1) * HEADS, HEADS, H, P)
    A, skip, scale = -tl.exp(load(A_log + head, head < H)), load(D + head, head < H), load(gain + i, mask)
    dgain, dbias, dA, dD = tl.zeros_like(scale), tl.zeros_like(A), tl.zeros_like(A), tl.zeros_like(A)
    sums = (dgain, dgain, dgain, dgain, dgain)
    seq = tl.program_id(0).to(tl.int64)
    while seq < batch:
        rows, drow = token_rows(proj + seq * L * WIDTH, L, WIDTH), dproj + seq * L * WIDTH
        raw, slope, x, taps = convolve(rows, conv, bias, i, mask, H, P, N)
        pre, dt, decay = time_steps(rows, dt_bias, A, head, H, WIDTH - H)
        z = [load(row + i, mask) for row in rows]
        do = [load(row + i, mask) for row in token_rows(dout + seq * L * H * P, L, H * P)]
        rho = [tl.load(p) for p in token_rows(rhos + seq * L, L, 1)]
        mean = [tl.load(p) for p in token_rows(means + seq * L, L, 1)]
        G, dy, dx, pairs = (), (), (), ()
        for t in tl.static_range(L):
            G += ([tl.load(p) for p in token_rows(Gs + (seq * L + t) * L, t + 1, 1)],)
        for t in tl.static_range(L):
            y = dual_row(x, G[t], dt, decay, skip, t)
            normed = y * silu(z[t]) * rho[t]
            dgain += do[t] * normed
            dg = rho[t] * (do[t] * scale - normed * mean[t])
            dy += (dg * silu(z[t]),)
            tl.store(drow + t * WIDTH + i, dg * y * silu(z[t], SLOPE=True), mask)
        for s in tl.static_range(L):
            dxs, ddt, E, column = skip * dy[s], tl.zeros_like(A), tl.zeros_like(A) + 1, ()
            for t in tl.static_range(s, L):
                K = tl.sum(dy[t] * x[s], 1, keep_dims=True)
                if t == s:
                    dD += K
                else:
                    E *= decay[t]
                dxs += G[t][s] * E * dt[s] * dy[t]
                ddt += K * E * G[t][s]
                column += (K * E * G[t][s] * dt[s],)
                tl.store(dGs + ((seq * L + t) * L + s) * H + head, K * E * dt[s], head < H)
            dlog = tl.zeros_like(A)  # gradient of log decay[s], which lies between the tokens of each pair r < s <= t
            for r in tl.static_range(s):
                for t in tl.static_range(s, L):
                    dlog += pairs[r][t - r]
            dpre = (ddt + A * dlog) * tl.sigmoid(pre[s])
            tl.store(drow + s * WIDTH + WIDTH - H + head, dpre, head < H)
            dx, pairs, dbias, dA = dx + (dxs,), pairs + (column,), dbias + dpre, dA + dlog * dt[s]
        sums = convolve_back(dx, raw, slope, taps, sums, drow + H * P + i, mask, WIDTH)
        seq += tl.num_programs(0)
    rest = store_sums(partial, sums, i, mask, H, P, N)
    tl.store(rest + head, dbias, head < H)
    tl.store(rest + H + head, dA * A, head < H)
    tl.store(rest + 2 * H + head, dD, head < H)
    tl.store(rest + 3 * H + i, dgain, mask)


@triton.jit
def store_sums(partial, sums, i, mask, H: constexpr, P: constexpr, N: constexpr):
    """This program's row of partial lists the gradients in the order of Weights. Returns where dt_bias starts."""
    CONV: constexpr = H * P + 2 * N
    row = partial + tl.program_id(0) * (5 * CONV + 3 * H + H * P)
    for k in tl.static_range(5):
        tl.store(row + k * CONV + i, sums[k], mask)
    return row + 5 * CONV


@triton.jit
def backward_shared(proj, dproj, dGs, partial, conv, bias, batch,
                    L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """The gradients of B and C, which all heads share."""
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    head, b, zero = tl.arange(0, pow2(H)), H * P + tl.arange(0, pow2(N)), tl.zeros([pow2(N)], tl.float32)
    mask, sums_B, sums_C = b < H * P + N, (zero, zero, zero, zero, zero), (zero, zero, zero, zero, zero)
    seq = tl.program_id(0).to(tl.int64)
    while seq < batch:
        rows, drow = token_rows(proj + seq * L * WIDTH, L, WIDTH), dproj + seq * L * WIDTH + H * P
        raw_B, slope_B, B, taps_B = convolve(rows, conv, bias, b, mask, H, P, N)
        raw_C, slope_C, C, taps_C = convolve(rows, conv, bias, b + N, mask, H, P, N)
        dG, dB, dC = (), (), ()
        for t in tl.static_range(L):
            dG += ([tl.sum(load(p + head, head < H)) for p in token_rows(dGs + (seq * L + t) * L * H, t + 1, H)],)
        for s in tl.static_range(L):
            dBs, dCs = dG[s][s] * C[s], dG[s][s] * B[s]
            for t in tl.static_range(s + 1, L):
                dBs += dG[t][s] * C[t]
            for r in tl.static_range(s):
                dCs += dG[s][r] * B[r]
            dB, dC = dB + (dBs,), dC + (dCs,)
        sums_B = convolve_back(dB, raw_B, slope_B, taps_B, sums_B, drow + b, mask, WIDTH)
        sums_C = convolve_back(dC, raw_C, slope_C, taps_C, sums_C, drow + b + N, mask, WIDTH)
        seq += tl.num_programs(0)
    store_sums(partial, sums_B, b, mask, H, P, N)
    store_sums(partial, sums_C, b + N, mask, H, P, N)


def warps(w: Weights) -> int:
    H, P, N = w.sizes()
    return max(1, pow2(H) * pow2(P) // 512, pow2(N) // 128)


class Mixer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, proj: Tensor, *weights: Tensor) -> Tensor:
        w, (batch, L, _) = Weights(*weights), proj.shape
        out = proj.new_empty(batch, L, len(w.gain))
        rho, G = (proj.new_empty(batch, n, dtype=torch.float32) for n in (L, L * L))
        launch(forward, (batch,), warps(w), proj, None, None, out, rho, G, *w, 0, L, *w.sizes())
        ctx.save_for_backward(proj, out, rho, G, *w)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, ...]:
        proj, out, rho, G, *weights = ctx.saved_tensors
        w, dout, (batch, L, _) = Weights(*weights), dout.contiguous(), proj.shape
        (H, P, N), programs, counts = w.sizes(), min(batch, common.PROGRAMS), [t.numel() for t in w]
        dproj, means, dG = torch.empty_like(proj), torch.empty_like(rho), G.new_empty(batch, L, L, H)
        partial = G.new_empty(programs, sum(counts))
        channels = 128 if L <= 5 else 64  # what one warp holds without spilling
        heads = min(pow2(H), max(1, channels // pow2(P)))
        launch(backward_norm, (batch * L,), warps(w), out, dout, means, H * P)
        args = proj, dproj, dout, rho, G, means, dG, partial, *w, batch, heads, L, H, P, N
        launch(backward_heads, (programs, triton.cdiv(H, heads)), max(1, pow2(P) // channels), *args)
        args = proj, dproj, dG, partial, w.conv, w.conv_bias, batch, L, H, P, N
        launch(backward_shared, (programs,), max(1, pow2(N) // 64), *args)
        return dproj, *(d.view_as(t) for d, t in zip(partial.sum(0).split(counts), w, strict=True))
