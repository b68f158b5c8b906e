"""The kernels' twin in plain PyTorch, for CPUs and machines without Triton."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .loop import GATED_EPS, TAPS, Weights


def mixer(proj: Tensor, w: Weights) -> Tensor:
    H, P, N = w.sizes()
    L = proj.shape[1]
    z, raw, dt = proj.to(w.D.dtype).split([H * P, H * P + 2 * N, H], -1)
    raw = F.pad(raw, (0, 0, TAPS - 1, 0))
    x, B, C = F.silu(sum((raw[:, k : k + L] * w.conv[k] for k in range(TAPS)), w.conv_bias)).split([H * P, N, N], -1)
    x = x.unflatten(-1, (H, P)).transpose(1, 2)
    dt = F.softplus(dt + w.dt_bias).mT
    c = (dt * -w.A_log.exp()[:, None]).cumsum(-1)
    M = (c[..., None] - c[..., None, :]).clamp(max=0).exp() * (C @ B.mT).tril()[:, None] * dt[..., None, :]
    y = (M @ x + w.D[:, None, None] * x).transpose(1, 2).flatten(2)
    return F.rms_norm(y * F.silu(z), [H * P], w.gain, GATED_EPS)


def mixer_step(prefix: Tensor, target: Tensor, rows: Tensor, w: Weights) -> Tensor:
    return mixer(torch.cat([prefix[target], rows.transpose(0, 1)], 1), w)[:, -1]


def add_norm(h: Tensor, update: Tensor | None, gain: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    h = h if update is None else h + update
    return h, F.rms_norm(h, gain.shape, gain, eps)


def gate(vq: Tensor) -> Tensor:
    v, q = vq.chunk(2, -1)
    return v * F.silu(q)
