"""The definition: Mamba-2's mixer, one token at a time. Every other path is tested against it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 4  # of the causal depthwise convolution
GATED_EPS = 1e-5  # of the mixer's own norm


class Weights(NamedTuple):
    """The mixer's parameters between its two projections; inner = heads * head_dim."""

    conv: Tensor  # (TAPS, inner + 2 state); the last tap multiplies the current token
    conv_bias: Tensor  # (inner + 2 state,)
    dt_bias: Tensor  # (heads,)
    A_log: Tensor  # (heads,)
    D: Tensor  # (heads,)
    gain: Tensor  # (inner,)

    def sizes(self) -> tuple[int, int, int]:
        """Heads, channels per head and state size."""
        heads, inner = len(self.D), len(self.gain)
        return heads, inner // heads, (len(self.conv_bias) - inner) // 2


def wide(t: Tensor) -> Tensor:
    return t if t.dtype == torch.float64 else t.float()


def scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """S[t] = exp(dt[t] A) S[t-1] + dt[t] outer(x[t], B[t]) and y[t] = S[t] C[t]. Shapes: see kernels.scan."""
    S = x.new_zeros(len(x), *x.shape[2:], B.shape[-1]) if state is None else state
    y = []
    for t in range(x.shape[1]):
        S = (dt[:, t] * A).exp()[..., None, None] * S + torch.einsum("bh,bhp,bn->bhpn", dt[:, t], x[:, t], B[:, t])
        y.append(torch.einsum("bhpn,bn->bhp", S, C[:, t]))
    return torch.stack(y, 1), S


def mixer(proj: Tensor, w: Weights, scan: Callable = scan) -> Tensor:
    """Convolution, scan and gated norm: [z | x B C | dt] (batch, L, 2 inner + 2 state + heads) -> (batch, L, inner)."""
    (H, P, N), L = w.sizes(), proj.shape[1]
    z, raw, dt = wide(proj).split([H * P, H * P + 2 * N, H], -1)
    raw = F.pad(raw, (0, 0, TAPS - 1, 0))
    x, B, C = F.silu(sum((raw[:, k : k + L] * w.conv[k] for k in range(TAPS)), w.conv_bias)).split([H * P, N, N], -1)
    x = x.unflatten(-1, (H, P))
    y, _ = scan(x, F.softplus(dt + w.dt_bias), -wide(w.A_log).exp(), B, C)
    g = (y + w.D[:, None] * x).flatten(2) * F.silu(z)
    return F.rms_norm(g, [H * P], wide(w.gain), GATED_EPS).to(proj.dtype)
