"""A layer's operations in plain PyTorch, for CPUs and wherever the Triton kernels cannot serve.

Arguments have the usual shapes, (batch, L, channel), but results lie in memory as (channel, L,
batch). With few tokens and narrow heads only the batch is long enough to fill a CPU's vectors,
and every split by channel is then contiguous. Long sequences keep the usual layout.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from . import loop
from .context import Context
from .fallback_scan import decay_of, is_transformed, scan
from .loop import GATED_EPS, TAPS, State, Weights, wide

SHORT = 16  # the longest sequence whose tokens are mixed pair by pair
BLOCK = 512  # tokens of long sequences at a time, whose activations stay in a CPU's cache


def flip(t: Tensor) -> Tensor:
    """(batch, ..., channel) <-> (channel, ..., batch)"""
    return t.transpose(0, -1)


def is_long(t: Tensor) -> bool:
    return t.dim() == 3 and t.shape[1] > SHORT


class OneDnnProduct(torch.autograd.Function):
    """a @ b. On AMD CPUs with AVX-512, oneDNN is twice as fast as the BLAS behind torch.mm."""

    @staticmethod
    def serves(t: Tensor) -> bool:
        if is_transformed() or not t.is_cpu or t.dtype != torch.float32 or t.numel() == 0:
            return False
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        has_onednn = hasattr(torch.ops.mkldnn, "_linear_pointwise")
        return has_avx512 and has_onednn and not torch.is_autocast_enabled("cpu")

    @staticmethod
    def forward(ctx: Context, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        dy = dy.contiguous()
        return OneDnnProduct.apply(dy, b.T), OneDnnProduct.apply(a.T, dy)


def linear(u: Tensor, weight: Tensor) -> Tensor:
    if is_long(u):
        rows = u.flatten(0, 1)
        y = OneDnnProduct.apply(rows, weight.T) if OneDnnProduct.serves(u) else rows @ weight.T
        return y.unflatten(0, u.shape[:2])
    columns = flip(u).flatten(1).contiguous()  # (channel, token)
    y = OneDnnProduct.apply(weight, columns) if OneDnnProduct.serves(u) else weight @ columns
    return flip(y.view(len(weight), *flip(u).shape[1:]))


def norm(h: Tensor, gain: Tensor, eps: float) -> Tensor:
    """RMSNorm over the first axis."""
    rho = torch.rsqrt(wide(h).square().mean(0) + eps)
    scaled = (h * rho).flatten(1) * gain[:, None]
    return scaled.view(h.shape).to(h.dtype)


def add_norm(
    h: Tensor, update: Tensor | None, gain: Tensor, eps: float, last: bool = False
) -> tuple[Tensor, Tensor]:
    """h + update, and its RMSNorm. The `last` of a network is returned in the usual layout."""
    if is_long(h):
        h = h if update is None else h + update
        return h, F.rms_norm(wide(h), gain.shape, wide(gain), eps).to(h.dtype)
    h = flip(h).contiguous() if update is None else flip(h) + flip(update)
    u = flip(norm(h, gain, eps))
    return flip(h), u.contiguous() if last else u


def gate(vq: Tensor) -> Tensor:
    """[v | q] -> v silu(q)"""
    v, q = flip(vq).chunk(2)
    return flip(v * F.silu(q))


class CausalMix(torch.autograd.Function):
    """y[h, p, t, b] = sum over s <= t of M[h, s, t, b] x[h, p, s, b], skipping all s > t."""

    @staticmethod
    def forward(ctx: Context, M: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(M, x)
        y = M[:, None, 0] * x[:, :, :1]
        for s in range(1, x.shape[2]):
            y[:, :, s:].addcmul_(M[:, None, s, s:], x[:, :, s, None])
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor]:
        M, x = ctx.saved_tensors
        dM = torch.zeros_like(M)
        dx = torch.zeros_like(x)
        for t in range(x.shape[2]):
            past = slice(t + 1)
            dx[:, :, past].addcmul_(M[:, None, past, t], dy[:, :, t, None])
            dM[:, past, t] = (x[:, :, past] * dy[:, :, t, None]).sum(1)
        return dM, dx


def dual_mixer(z: Tensor, raw: Tensor, dt: Tensor, w: Weights) -> Tensor:
    """The mixer as a sum over pairs of tokens, with no state. All are (channel, token, batch).

    z holds the tokens whose output is wanted: all L of them, or only the last.
    """
    H, P, N = w.sizes()
    _, L, batch = raw.shape
    wanted = slice(L - z.shape[1], None)
    token = torch.arange(L, device=z.device)
    lag = token[:, None] - token

    # The convolution of each channel is a banded matrix over the tokens.
    tap_lags = torch.arange(TAPS - 1, -1, -1, device=z.device)
    bands = (lag == tap_lags[:, None, None]).flatten(1).to(w.conv.dtype)  # (tap, t s)
    conv = (w.conv.T @ bands).view(-1, L, L)
    x, B, C = F.silu(torch.baddbmm(w.conv_bias[:, None, None], conv, raw)).split([H * P, N, N])

    # M[head, s, t] is what token s gives token t. Pairs with s > t are finite but never read.
    dt = F.softplus(wide(dt) + w.dt_bias[:, None, None])
    log_decay = (dt * -w.A_log.exp()[:, None, None]).cumsum(1)
    decay = decay_of(log_decay[:, None, wanted] - log_decay[:, :, None])
    overlap = (wide(B)[:, :, None] * C[:, None, wanted]).sum(0)
    skip = w.D[:, None, None, None] * (lag == 0)[:, wanted, None]
    M = decay * overlap * dt[:, :, None] + skip

    x = wide(x).view(H, P, L, batch)
    y = CausalMix.apply(M, x) if z.shape[1] == L else (M[:, None, :, 0] * x).sum(2)
    return norm(y.view(z.shape) * F.silu(z), w.gain, GATED_EPS).to(z.dtype)


class Convolution(torch.autograd.Function):
    """As loop.convolve, but in place: autograd would fill a tensor of zeros for every tap."""

    @staticmethod
    def forward(ctx: Context, raw: Tensor, conv: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(raw, conv)
        first, *later = raw.unfold(1, TAPS, 1).unbind(-1)
        y = torch.addcmul(bias, first, conv[0])
        for shifted, tap in zip(later, conv[1:], strict=True):
            y.addcmul_(shifted, tap)
        return y

    @staticmethod
    def backward(ctx: Context, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        raw, conv = ctx.saved_tensors
        L = dy.shape[1]
        draw = torch.zeros_like(raw)
        for k in range(TAPS):
            draw[:, k : k + L].addcmul_(dy, conv[k])
        dconv = torch.stack([(dy * raw[:, k : k + L]).sum((0, 1)) for k in range(TAPS)])
        return draw, dconv, dy.sum((0, 1))


def long_mixer(proj: Tensor, w: Weights) -> Tensor:
    """Block by block: of several sequences if they are short, and of parts of one if it is long."""
    batch, L, _ = proj.shape
    if batch > 1 and batch * L > BLOCK:
        return torch.cat([long_mixer(some, w) for some in proj.split(max(1, BLOCK // L))])
    if L <= BLOCK:
        return loop.recurrent_mixer(proj, w, None, scan, Convolution.apply)[0]
    state = None
    parts = []
    for tokens in proj.split(BLOCK, 1):
        y, state = loop.recurrent_mixer(tokens, w, state, scan, Convolution.apply)
        parts.append(y)
    return torch.cat(parts, 1)


def mixer(proj: Tensor, w: Weights) -> Tensor:
    """As loop.mixer."""
    if is_transformed() or (is_long(proj) and not proj.is_cpu):
        return loop.mixer(proj.contiguous(), w, scan)
    if is_long(proj):
        return long_mixer(proj, w)
    z, raw, dt = flip(proj).split([len(w.gain), len(w.conv_bias), len(w.D)])
    return flip(dual_mixer(z, raw, dt, w))


def recurrent_mixer(proj: Tensor, w: Weights, state: State | None) -> tuple[Tensor, State]:
    """As loop.recurrent_mixer."""
    return loop.recurrent_mixer(proj.contiguous(), w, state, scan)


def empty_rows(prefix: Tensor, steps: int, samples: int) -> Tensor:
    """Room (step, sample, column) for the rows that mixer_step will add to a prefix."""
    return prefix.new_empty(steps, prefix.shape[2], samples).mT


def mixer_step(
    u: Tensor, w_in: Tensor, prefix: Tensor, target: Tensor, rows: Tensor, w: Weights
) -> Tensor:
    """Project u (sample, width) into the last of `rows`, and return that token's (sample, inner).

    Sample i has seen the rows prefix[target[i]] (token, column) and then rows[:, i].
    """
    inner = len(w.gain)
    H = len(w.D)
    rows[-1] = linear(u, w_in)
    late = rows.permute(2, 0, 1)  # (column, step, sample)
    early = flip(prefix)[inner:]  # no earlier z is needed
    early = early.gather(2, target.expand(*early.shape[:2], -1))
    seen = torch.cat([early, late[inner:]], 1)
    return dual_mixer(late[:inner, -1:], seen[:-H], seen[-H:], w)[:, 0].T
