"""The kernels' twin in plain PyTorch, for CPUs and machines without Triton.

Arguments have the usual shapes, (batch, L, channel), but results lie in memory as (channel, L, batch). With few tokens
and narrow heads only the batch is long enough to fill a CPU's vectors, and every split by channel is then contiguous.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import loop
from .loop import GATED_EPS, TAPS, Weights, wide

CHUNK = 64
SHORT = 16  # the longest sequence whose tokens are mixed pair by pair
# On AMD CPUs with AVX-512, oneDNN multiplies matrices twice as fast as the BLAS behind torch.mm.
ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def flip(t: Tensor) -> Tensor:
    return t.transpose(0, -1)


class Product(torch.autograd.Function):
    """a @ b through oneDNN."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, d: Tensor) -> tuple[Tensor, Tensor]:
        (a, b), d = ctx.saved_tensors, d.contiguous()
        return Product.apply(d, b.T), Product.apply(a.T, d)


class Mix(torch.autograd.Function):
    """y[h, p, t, b] = sum over s <= t of M[h, s, t, b] x[h, p, s, b], in place and without the masked half."""

    @staticmethod
    def forward(ctx: Any, M: Tensor, x: Tensor) -> Tensor:
        ctx.save_for_backward(M, x)
        y = M[:, None, 0] * x[:, :, :1]
        for s in range(1, x.shape[2]):
            y[:, :, s:].addcmul_(M[:, None, s, s:], x[:, :, s, None])
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        M, x = ctx.saved_tensors
        dM, dx = torch.zeros_like(M), torch.zeros_like(x)
        for t in range(x.shape[2]):
            dx[:, :, : t + 1].addcmul_(M[:, None, : t + 1, t], dy[:, :, t, None])
            dM[:, : t + 1, t] = (x[:, :, : t + 1] * dy[:, :, t, None]).sum(1)
        return dM, dx


def linear(u: Tensor, weight: Tensor) -> Tensor:
    columns = flip(u).flatten(1).contiguous()
    fast = ONEDNN and u.is_cpu and u.dtype == torch.float32 and u.numel() and not torch.is_autocast_enabled("cpu")
    y = Product.apply(weight, columns) if fast and not torch.compiler.is_compiling() else weight @ columns
    return flip(y.view(len(weight), *flip(u).shape[1:]))


def norm(h: Tensor, gain: Tensor, eps: float) -> Tensor:
    """RMSNorm over the first axis."""
    rho = (wide(h).square().mean(0) + eps).rsqrt()
    return ((h * rho).flatten(1) * gain[:, None]).view(h.shape).to(h.dtype)


def add_norm(h: Tensor, update: Tensor | None, gain: Tensor, eps: float, last: bool = False) -> tuple[Tensor, Tensor]:
    h = flip(h).contiguous() if update is None else flip(h) + flip(update)
    u = flip(norm(h, gain, eps))
    return flip(h), u.contiguous() if last else u


def gate(vq: Tensor) -> Tensor:
    v, q = flip(vq).chunk(2)
    return flip(v * F.silu(q))


def dual(z: Tensor, raw: Tensor, dt: Tensor, w: Weights) -> Tensor:
    """The mixer without a state, on (channel, L, batch). The result has the tokens of z: all, or only the last."""
    (H, P, N), (_, L, batch) = w.sizes(), raw.shape
    t = slice(None) if z.shape[1] == L else slice(-1, None)
    token = torch.arange(L, device=z.device)
    lag = token[:, None] - token
    band = lag == torch.arange(TAPS - 1, -1, -1, device=z.device)[:, None, None]
    conv = (w.conv.T @ band.flatten(1).to(w.conv.dtype)).view(-1, L, L)  # per channel, a banded matrix over the tokens
    x, B, C = F.silu(torch.baddbmm(w.conv_bias[:, None, None], conv, raw)).split([H * P, N, N])
    dt = F.softplus(wide(dt) + w.dt_bias[:, None, None])
    c = (dt * -w.A_log.exp()[:, None, None]).cumsum(1)
    G = (wide(B)[:, :, None] * C[:, None, t]).sum(0)
    # Pairs with s > t are never read; the clamp keeps them finite. The floor avoids slow subnormal numbers.
    M = (c[:, None, t] - c[:, :, None]).clamp(-50, 0).exp() * G * dt[:, :, None]
    M, x = M + w.D[:, None, None, None] * (lag == 0)[:, t, None], wide(x).view(H, P, L, batch)
    y = Mix.apply(M, x) if z.shape[1] == L else (M[:, None, :, 0] * x).sum(2)
    return norm(y.view(z.shape) * F.silu(z), w.gain, GATED_EPS).to(z.dtype)


def mixer(proj: Tensor, w: Weights) -> Tensor:
    if proj.shape[1] > SHORT:
        return loop.mixer(proj.contiguous(), w, scan)
    z, raw, dt = flip(proj).split([len(w.gain), len(w.conv_bias), len(w.D)])
    return flip(dual(z, raw, dt, w))


def mixer_step(u: Tensor, w_in: Tensor, prefix: Tensor, target: Tensor, rows: Tensor, w: Weights) -> Tensor:
    inner, H, late = len(w.gain), len(w.D), rows.view(len(rows), len(w_in), len(u)).transpose(0, 1)
    late[:, -1] = linear(u, w_in).T
    if prefix.shape[1] + len(rows) > SHORT:
        return mixer(torch.cat([prefix[target], flip(late)], 1), w)[:, -1]
    early = flip(prefix)[inner:]
    seen = torch.cat([early.gather(2, target.expand(*early.shape[:2], -1)), late[inner:]], 1)
    return dual(late[:inner, -1:], seen[:-H], seen[-H:], w)[:, 0].T


def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The dual form inside each chunk, and the recurrence from one chunk to the next."""
    S, y = wide(x.new_zeros(len(x), *x.shape[2:], B.shape[-1]) if state is None else state), []
    by_head = (wide(t).transpose(1, 2).split(CHUNK, 2) for t in (x, dt[..., None], B[:, :, None], C[:, :, None]))
    with torch.autocast(x.device.type, enabled=False):
        for xq, dtq, Bq, Cq in zip(*by_head, strict=True):  # (batch, head or 1, token, ...)
            c, xq = (dtq * A[:, None, None]).cumsum(2), xq * dtq
            M = (c - c.mT).clamp(-50, 0).exp() * (Cq @ Bq.mT).tril()
            y.append((M @ xq + c.exp() * (Cq @ S.mT)).transpose(1, 2))
            S = c[:, :, -1:].exp() * S + (xq * (c[:, :, -1:] - c).exp()).mT @ Bq
    return torch.cat(y, 1).to(x.dtype), S
