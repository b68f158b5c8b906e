"""The kernels' twin in plain PyTorch, for CPUs and machines without Triton.

Arguments have the usual shapes, (batch, L, channel), but results lie in memory as (channel, L, batch). With few tokens
and narrow heads only the batch is long enough to fill a CPU's vectors, and every split by channel is then contiguous.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import loop
from .loop import GATED_EPS, TAPS, Weights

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


def linear(u: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    columns = flip(u).flatten(1).contiguous()
    fast = ONEDNN and u.is_cpu and u.dtype == torch.float32 and u.numel() and not torch.is_autocast_enabled("cpu")
    y = Product.apply(weight, columns) if fast and not torch.compiler.is_compiling() else weight @ columns
    y = flip(y.view(len(weight), *flip(u).shape[1:]))
    return y if out is None else out.copy_(y)


def norm(h: Tensor, gain: Tensor, eps: float) -> Tensor:
    """RMSNorm over the first axis."""
    flat = h.flatten(1)
    return (flat * (flat.float().square().mean(0) + eps).rsqrt().to(h.dtype) * gain[:, None]).view(h.shape)


def add_norm(h: Tensor, update: Tensor | None, gain: Tensor, eps: float, last: bool = False) -> tuple[Tensor, Tensor]:
    h = flip(h).contiguous() if update is None else flip(h) + flip(update)
    u = flip(norm(h, gain, eps))
    return flip(h), u.contiguous() if last else u


def gate(vq: Tensor) -> Tensor:
    v, q = flip(vq).chunk(2)
    return flip(v * F.silu(q))


def dual(z: Tensor, raw: Tensor, dt: Tensor, w: Weights) -> Tensor:
    """The mixer without a state, on (channel, L, batch). z holds every token, or only the last and so does the result."""
    (H, P, N), (_, L, batch) = w.sizes(), raw.shape
    t = slice(None) if z.shape[1] == L else slice(-1, None)
    token = torch.arange(L, device=z.device)
    lag = token[:, None] - token
    band = lag == torch.arange(TAPS - 1, -1, -1, device=z.device)[:, None, None]
    conv = (w.conv.T @ band.flatten(1).to(w.conv.dtype)).view(-1, L, L)  # per channel, a banded matrix over the tokens
    x, B, C = F.silu(torch.baddbmm(w.conv_bias[:, None, None], conv, raw)).split([H * P, N, N])
    dt = F.softplus(dt + w.dt_bias[:, None, None])
    c = (dt * -w.A_log.exp()[:, None, None]).cumsum(1)
    G = (B[:, :, None] * C[:, None, t]).sum(0, dtype=dt.dtype)
    # Pairs with s > t are never read; the clamp keeps them finite. The floor avoids slow subnormal numbers.
    M = (c[:, None, t] - c[:, :, None]).clamp(-50, 0).exp() * G * dt[:, :, None]
    M, x = M + w.D[:, None, None, None] * (lag == 0)[:, t, None], x.view(H, P, L, batch).to(M.dtype)
    y = Mix.apply(M, x) if z.shape[1] == L else (M[:, None, :, 0] * x).sum(2)
    return norm(y.view(z.shape) * F.silu(z), w.gain, GATED_EPS).to(z.dtype)


def mixer(proj: Tensor, w: Weights) -> Tensor:
    H, P, N = w.sizes()
    if proj.shape[1] > SHORT:
        return loop.mixer(proj.contiguous(), w, scan)
    z, raw, dt = flip(proj).split([H * P, H * P + 2 * N, H])
    return flip(dual(z, raw, dt, w))


def mixer_step(prefix: Tensor, target: Tensor, rows: Tensor, w: Weights) -> Tensor:
    if prefix.shape[1] + len(rows) > SHORT:
        return mixer(torch.cat([prefix[target], rows.transpose(0, 1)], 1), w)[:, -1]
    inner, H = len(w.gain), len(w.D)
    early, late = flip(prefix)[inner:], rows.permute(2, 0, 1)
    seen = torch.cat([early.gather(2, target.expand(*early.shape[:2], -1)), late[inner:]], 1)
    return dual(late[:inner, -1:], seen[:-H], seen[-H:], w)[:, 0].T


def new_rows(prefix: Tensor, steps: int, samples: int) -> Tensor:
    return prefix.new_empty(prefix.shape[-1], steps, samples).permute(1, 2, 0)


def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The dual form inside each chunk, and the recurrence from one chunk to the next."""
    exact, y = torch.promote_types(x.dtype, torch.float32), []
    S = x.new_zeros(len(x), *x.shape[2:], B.shape[-1], dtype=exact) if state is None else state.to(exact)
    by_head = (t.to(exact).transpose(1, 2).split(CHUNK, 2) for t in (x, dt[..., None], B[:, :, None], C[:, :, None]))
    with torch.autocast(x.device.type, enabled=False):
        for xq, dtq, Bq, Cq in zip(*by_head, strict=True):  # (batch, head or 1, token, ...)
            c, xq = (dtq * A.to(exact)[:, None, None]).cumsum(2), xq * dtq
            M = (c - c.mT).clamp(-50, 0).exp() * (Cq @ Bq.mT).tril()
            y.append((M @ xq + c.exp() * (Cq @ S.mT)).transpose(1, 2))
            S = c[:, :, -1:].exp() * S + (xq * (c[:, :, -1:] - c).exp()).mT @ Bq
    return torch.cat(y, 1).to(x.dtype), S
