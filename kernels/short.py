# mypy: allow-untyped-defs, disable-error-code="assignment, var-annotated"
"""The whole mixer for a few tokens in one kernel, which also decodes. No state is formed:

    y[t] = D x[t] + sum over s <= t of G[t, s] E[t, s] dt[s] x[s]          per head
    G[t, s] = C[t] . B[s],    E[t, s] = product over s < r <= t of exp(dt[r] A)
    out = g rho gain,    g = y silu(z),    rho = 1 / rms(g)                over all heads

Tokens are unrolled into tuples of float32 (head, channel) tiles, so at the paper's size one warp
holds a sequence in registers. Loads come before the first store, which the compiler could not
move them across. Rows of proj are [z | x B C | dt]. A leading d marks a gradient, except in dt.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr

from . import common
from .common import launch, load, pow2, silu, silu_slope
from .context import Context
from .loop import GATED_EPS, Weights

EPS = constexpr(GATED_EPS)
MAX_WARPS = 8


@triton.jit
def tile(first, HEADS: constexpr, H: constexpr, P: constexpr):
    """Heads first .. first + HEADS as a column, their channels, and which of these exist."""
    head = first + tl.arange(0, HEADS)[:, None]
    p = tl.arange(0, pow2(P))[None, :]
    return head, head * P + p, (head < H) & (p < P)


@triton.jit
def pointers(start, COUNT: constexpr, STRIDE: constexpr):
    """A tuple of COUNT evenly spaced pointers."""
    result = ()
    for i in tl.static_range(COUNT):
        result += (start + i * STRIDE,)
    return result


@triton.jit
def convolve(rows, conv, bias, i, mask, H: constexpr, P: constexpr, N: constexpr):
    """Channels i of [x B C]. Per token the input, and the SiLU's slope and value; and the taps."""
    raw = [load(row + H * P + i, mask) for row in rows]
    taps = [load(tap + i, mask) for tap in pointers(conv, 4, H * P + 2 * N)]
    offset = load(bias + i, mask)
    sums = ()
    for t in tl.static_range(len(rows)):
        total = offset
        for s in tl.static_range(t - 3 if t > 3 else 0, t + 1):
            total += taps[s + 3 - t] * raw[s]
        sums += (total,)
    return raw, [silu_slope(a) for a in sums], [silu(a) for a in sums], taps


@triton.jit
def convolve_back(dx, raw, slope, taps, dweights, draws, mask, WIDTH: constexpr):
    """Store the gradient of raw. Returns dweights plus those of the four taps and the bias."""
    dsums = ()
    for t in tl.static_range(len(raw)):
        dsums += (dx[t] * slope[t],)
    for s in tl.static_range(len(raw)):
        draw = taps[3] * dsums[s]
        for t in tl.static_range(s + 1, s + 4 if s + 4 < len(raw) else len(raw)):
            draw += taps[s + 3 - t] * dsums[t]
        tl.store(draws + s * WIDTH, draw, mask)
    updated = ()
    for k in tl.static_range(4):
        dtap = dweights[k]
        for t in tl.static_range(3 - k, len(raw)):
            dtap += dsums[t] * raw[t + k - 3]
        updated += (dtap,)
    dbias = dweights[4]
    for t in tl.static_range(len(raw)):
        dbias += dsums[t]
    return updated + (dbias,)


@triton.jit
def time_steps(rows, dt_bias, A, head, H: constexpr, COLUMN: constexpr):
    """Per token: the input of softplus, dt, and the decay exp(dt A)."""
    bias = load(dt_bias + head, head < H)
    pre = [load(row + COLUMN + head, head < H) + bias for row in rows]
    dt = [tl.maximum(v, 0) + tl.log(1 + tl.exp(-tl.abs(v))) for v in pre]  # cannot overflow
    return pre, dt, [tl.exp(v * A) for v in dt]


@triton.jit
def output_of(t: constexpr, x, G, dt, decay, D):
    """y[t], given G[s] for s <= t."""
    y = (D + G[t] * dt[t]) * x[t]
    E = decay[t]
    for s in tl.static_range(t - 1, -1, -1):
        y += G[s] * E * dt[s] * x[s]
        E *= decay[s]
    return y


@triton.jit
def forward(proj, prefix, target, out, rhos, Gs, conv, bias, dt_bias, A_log, D, gain,
            PAST: constexpr, L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program a sequence. With a prefix it decodes, and writes only the last token.

    The rows are then PAST of prefix[target], followed by those of proj (step, sample, column).
    """
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    FIRST: constexpr = 0 if prefix is None else L - 1
    sequence = tl.program_id(0).to(tl.int64)
    if prefix is None:
        rows = pointers(proj + sequence * L * WIDTH, L, WIDTH)
    else:
        rows = pointers(prefix + tl.load(target + sequence) * PAST * WIDTH, PAST, WIDTH)
        for t in tl.static_range(L - PAST):
            rows += (proj + (t * tl.num_programs(0).to(tl.int64) + sequence) * WIDTH,)
    head, i, mask = tile(0, pow2(H), H, P)
    n = tl.arange(0, pow2(N))
    B = convolve(rows, conv, bias, H * P + n, n < N, H, P, N)[2]
    C = convolve(rows, conv, bias, H * P + N + n, n < N, H, P, N)[2]
    x = convolve(rows, conv, bias, i, mask, H, P, N)[2]
    A = -tl.exp(load(A_log + head, head < H))
    _, dt, decay = time_steps(rows, dt_bias, A, head, H, WIDTH - H)
    z = [tl.load(row + i, mask, 0.0) for row in rows]
    skip = load(D + head, head < H)
    scale = load(gain + i, mask)
    for t in tl.static_range(FIRST, L):
        G = [tl.sum(C[t] * b) for b in B[: t + 1]]
        g = output_of(t, x, G, dt, decay, skip) * silu(z[t].to(tl.float32))
        rho = tl.rsqrt(tl.sum(tl.sum(g * g, 1)) / (H * P) + EPS)
        tl.store(out + (sequence * (L - FIRST) + t - FIRST) * H * P + i, g * rho * scale, mask)
        if rhos is not None:
            tl.store(rhos + sequence * L + t, rho)
            for s in tl.static_range(t + 1):
                tl.store(Gs + (sequence * L + t) * L + s, G[s])


@triton.jit
def backward_norm(out, dout, means, INNER: constexpr):
    """mean(dout out) of each token: all that a head needs to know of the others."""
    row = tl.program_id(0).to(tl.int64)
    i = tl.arange(0, pow2(INNER))
    products = load(out + row * INNER + i, i < INNER) * load(dout + row * INNER + i, i < INNER)
    tl.store(means + row, tl.sum(products) / INNER)


@triton.jit
def store_conv_gradients(partial, dweights, i, mask, H: constexpr, P: constexpr, N: constexpr):
    """A program's row of `partial` follows the order of Weights. Returns where dt_bias starts."""
    CONV: constexpr = H * P + 2 * N
    row = partial + tl.program_id(0) * (5 * CONV + 3 * H + H * P)
    for k in tl.static_range(5):
        tl.store(row + k * CONV + i, dweights[k], mask)
    return row + 5 * CONV


@triton.jit(do_not_specialize=["batch"])
def backward_heads(proj, dproj, dout, rhos, Gs, means, dGs, partial,
                   conv, bias, dt_bias, A_log, D, gain, batch, HEADS: constexpr,
                   L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """One program takes HEADS heads of its share of the sequences: dz, dx, ddt and their dG."""
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    head, i, mask = tile(tl.program_id(1) * HEADS, HEADS, H, P)
    A = -tl.exp(load(A_log + head, head < H))
    skip = load(D + head, head < H)
    scale = load(gain + i, mask)
    dgain = tl.zeros_like(scale)
    dconv = (dgain, dgain, dgain, dgain, dgain)
    ddt_bias = tl.zeros_like(A)
    dA = tl.zeros_like(A)
    dD = tl.zeros_like(A)
    sequence = tl.program_id(0).to(tl.int64)
    while sequence < batch:
        rows = pointers(proj + sequence * L * WIDTH, L, WIDTH)
        drow = dproj + sequence * L * WIDTH
        raw, slope, x, taps = convolve(rows, conv, bias, i, mask, H, P, N)
        pre, dt, decay = time_steps(rows, dt_bias, A, head, H, WIDTH - H)
        z = [load(row + i, mask) for row in rows]
        do = [load(row + i, mask) for row in pointers(dout + sequence * L * H * P, L, H * P)]
        rho = [tl.load(p) for p in pointers(rhos + sequence * L, L, 1)]
        mean = [tl.load(p) for p in pointers(means + sequence * L, L, 1)]
        G = ()
        for t in tl.static_range(L):
            G += ([tl.load(p) for p in pointers(Gs + (sequence * L + t) * L, t + 1, 1)],)

        # Back through the gated norm.
        dy = ()
        for t in tl.static_range(L):
            y = output_of(t, x, G[t], dt, decay, skip)
            normed = y * silu(z[t]) * rho[t]
            dgain += do[t] * normed
            dg = rho[t] * (do[t] * scale - normed * mean[t])
            dy += (dg * silu(z[t]),)
            tl.store(drow + t * WIDTH + i, dg * y * silu_slope(z[t]), mask)

        # Back through the scan. paths[s][t - s] is the gradient of log E[t, s].
        dx = ()
        paths = ()
        for s in tl.static_range(L):
            dx_s = skip * dy[s]
            ddt = tl.zeros_like(A)
            E = tl.zeros_like(A) + 1
            paths_s = ()
            for t in tl.static_range(s, L):
                K = tl.sum(dy[t] * x[s], 1, keep_dims=True)
                if t == s:
                    dD += K
                else:
                    E *= decay[t]
                dx_s += G[t][s] * E * dt[s] * dy[t]
                ddt += K * E * G[t][s]
                paths_s += (K * E * G[t][s] * dt[s],)
                tl.store(dGs + ((sequence * L + t) * L + s) * H + head, K * E * dt[s], head < H)
            dlog = tl.zeros_like(A)  # of log decay[s], which lies on each path r < s <= t
            for r in tl.static_range(s):
                for t in tl.static_range(s, L):
                    dlog += paths[r][t - r]
            dpre = (ddt + A * dlog) * tl.sigmoid(pre[s])
            tl.store(drow + s * WIDTH + WIDTH - H + head, dpre, head < H)
            dx += (dx_s,)
            paths += (paths_s,)
            ddt_bias += dpre
            dA += dlog * dt[s]
        dconv = convolve_back(dx, raw, slope, taps, dconv, drow + H * P + i, mask, WIDTH)
        sequence += tl.num_programs(0)
    rest = store_conv_gradients(partial, dconv, i, mask, H, P, N)
    tl.store(rest + head, ddt_bias, head < H)
    tl.store(rest + H + head, dA * A, head < H)
    tl.store(rest + 2 * H + head, dD, head < H)
    tl.store(rest + 3 * H + i, dgain, mask)


@triton.jit(do_not_specialize=["batch"])
def backward_shared(proj, dproj, dGs, partial, conv, bias, batch,
                    L: constexpr, H: constexpr, P: constexpr, N: constexpr):  # fmt: skip
    """The gradients of B and C, which all heads share."""
    WIDTH: constexpr = 2 * H * P + 2 * N + H
    head = tl.arange(0, pow2(H))
    b = H * P + tl.arange(0, pow2(N))  # B's channels; those of C follow
    mask = b < H * P + N
    zero = tl.zeros([pow2(N)], tl.float32)
    dconv_B = (zero, zero, zero, zero, zero)
    dconv_C = (zero, zero, zero, zero, zero)
    sequence = tl.program_id(0).to(tl.int64)
    while sequence < batch:
        rows = pointers(proj + sequence * L * WIDTH, L, WIDTH)
        drow = dproj + sequence * L * WIDTH + H * P
        raw_B, slope_B, B, taps_B = convolve(rows, conv, bias, b, mask, H, P, N)
        raw_C, slope_C, C, taps_C = convolve(rows, conv, bias, b + N, mask, H, P, N)
        dG = ()
        for t in tl.static_range(L):
            by_head = pointers(dGs + (sequence * L + t) * L * H, t + 1, H)
            dG += ([tl.sum(load(p + head, head < H)) for p in by_head],)
        dB = ()
        dC = ()
        for s in tl.static_range(L):
            dB_s = dG[s][s] * C[s]
            dC_s = dG[s][s] * B[s]
            for t in tl.static_range(s + 1, L):
                dB_s += dG[t][s] * C[t]
            for r in tl.static_range(s):
                dC_s += dG[s][r] * B[r]
            dB += (dB_s,)
            dC += (dC_s,)
        dconv_B = convolve_back(dB, raw_B, slope_B, taps_B, dconv_B, drow + b, mask, WIDTH)
        dconv_C = convolve_back(dC, raw_C, slope_C, taps_C, dconv_C, drow + b + N, mask, WIDTH)
        sequence += tl.num_programs(0)
    store_conv_gradients(partial, dconv_B, b, mask, H, P, N)
    store_conv_gradients(partial, dconv_C, b + N, mask, H, P, N)


def warps(w: Weights) -> int:
    """For a whole sequence: one warp holds 512 channels, and a state of 128."""
    H, P, N = w.sizes()
    return max(1, pow2(H) * pow2(P) // 512, pow2(N) // 128)


def fits(w: Weights) -> bool:
    return warps(w) <= MAX_WARPS


class Mixer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Context, proj: Tensor, *weights: Tensor) -> Tensor:
        w = Weights(*weights)
        batch, L, _ = proj.shape
        out = proj.new_empty(batch, L, len(w.gain))
        rho = proj.new_empty(batch, L, dtype=torch.float32)
        G = rho.new_empty(batch, L, L)
        launch(forward, (batch,), warps(w), proj, None, None, out, rho, G, *w, 0, L, *w.sizes())
        ctx.save_for_backward(proj, out, rho, G, *w)
        return out

    @staticmethod
    def backward(ctx: Context, dout: Tensor) -> tuple[Tensor, ...]:
        proj, out, rho, G, *weights = ctx.saved_tensors
        w = Weights(*weights)
        batch, L, _ = proj.shape
        H, P, N = w.sizes()
        dout = dout.contiguous()
        means = torch.empty_like(rho)
        launch(backward_norm, (batch * L,), warps(w), out, dout, means, H * P)

        programs = min(batch, common.PROGRAMS)
        counts = [weight.numel() for weight in w]
        partial = G.new_empty(programs, sum(counts))
        dproj = torch.empty_like(proj)
        dG = G.new_empty(batch, L, L, H)
        channels = 128 if L <= 5 else 64  # what one warp holds without spilling
        heads = min(pow2(H), max(1, channels // pow2(P)))
        grid = (programs, triton.cdiv(H, heads))
        head_warps = max(1, pow2(P) // channels)
        tensors = (proj, dproj, dout, rho, G, means, dG, partial, *w)
        launch(backward_heads, grid, head_warps, *tensors, batch, heads, L, H, P, N)

        shared = (proj, dproj, dG, partial, w.conv, w.conv_bias)
        launch(backward_shared, (programs,), max(1, pow2(N) // 64), *shared, batch, L, H, P, N)
        dweights = partial.sum(0).split(counts)
        return dproj, *(d.view_as(weight) for d, weight in zip(dweights, w, strict=True))


def mixer(proj: Tensor, w: Weights) -> Tensor:
    """As loop.mixer."""
    return Mixer.apply(proj.contiguous(), *(weight.contiguous() for weight in w))


def last_token(prefix: Tensor, target: Tensor, rows: Tensor, w: Weights) -> Tensor:
    """The mixer's last output (sample, inner) after prefix[target] and rows (step, sample, ...)."""
    steps, samples, _ = rows.shape
    past = prefix.shape[1]
    out = rows.new_empty(samples, len(w.gain))
    tensors = (rows, prefix.contiguous(), target.contiguous(), out, None, None)
    weights = (weight.contiguous() for weight in w)
    launch(forward, (samples,), warps(w), *tensors, *weights, past, past + steps, *w.sizes())
    return out
