"""The definition: Mamba-2's mixer, one token at a time. Every other path is tested against it.

H heads have P channels each and a state of N numbers a channel; inner = H P. A row of the input
projection is [z | x B C | dt], with inner, inner + 2 N and H columns.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

TAPS = 4  # of the causal depthwise convolution
GATED_EPS = 1e-5  # of the mixer's own norm
MAX_FUSED_TOKENS = 8  # in one kernel; with more, its backward pass spills registers
MAX_CACHED_TOKENS = 12  # the most rows that a decoding step rereads in place of a state
Scan = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]


class Weights(NamedTuple):
    """The mixer's parameters between its two projections."""

    conv: Tensor  # (TAPS, inner + 2 N); the last tap multiplies the current token
    conv_bias: Tensor  # (inner + 2 N,)
    dt_bias: Tensor  # (H,)
    A_log: Tensor  # (H,)
    D: Tensor  # (H,)
    gain: Tensor  # (inner,)

    def sizes(self) -> tuple[int, int, int]:
        """H, P and N."""
        H = len(self.D)
        inner = len(self.gain)
        return H, inner // H, (len(self.conv_bias) - inner) // 2


class State(NamedTuple):
    """All that a mixer needs to know of the tokens so far."""

    window: Tensor  # (batch, TAPS - 1, inner + 2 N): the last inputs of the convolution
    S: Tensor  # (batch, H, P, N)


def wide(t: Tensor) -> Tensor:
    """t in at least float32."""
    return t if t.dtype == torch.float64 else t.float()


def scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The recurrence, which is eq. 2 of the paper. Shapes: see kernels.scan."""
    batch, L, H, P = x.shape
    S = x.new_zeros(batch, H, P, B.shape[-1]) if state is None else state
    y = []
    for t in range(L):
        decay = torch.exp(dt[:, t] * A)[..., None, None]
        S = decay * S + torch.einsum("bh,bhp,bn->bhpn", dt[:, t], x[:, t], B[:, t])
        y.append(torch.einsum("bhpn,bn->bhp", S, C[:, t]))
    return torch.stack(y, 1), S


def convolve(raw: Tensor, conv: Tensor, bias: Tensor) -> Tensor:
    """Each channel of raw (batch, TAPS - 1 + L, channel) with its own taps, for L tokens."""
    L = raw.shape[1] - (TAPS - 1)
    convolved = bias
    for k in range(TAPS):
        convolved = convolved + raw[:, k : k + L] * conv[k]
    return convolved


def recurrent_mixer(
    proj: Tensor,
    w: Weights,
    state: State | None = None,
    scan: Scan = scan,
    convolve: Callable[[Tensor, Tensor, Tensor], Tensor] = convolve,
) -> tuple[Tensor, State]:
    """Convolution, scan and gated norm: proj (batch, L, column) -> (batch, L, inner), state."""
    H, P, N = w.sizes()
    L = proj.shape[1]
    z, raw, dt = wide(proj).split([H * P, H * P + 2 * N, H], -1)

    raw = torch.cat([state.window, raw], 1) if state else F.pad(raw, (0, 0, TAPS - 1, 0))
    x, B, C = F.silu(convolve(raw, w.conv, w.conv_bias)).split([H * P, N, N], -1)

    x = x.unflatten(-1, (H, P))
    dt = F.softplus(dt + w.dt_bias)
    A = -wide(w.A_log).exp()
    y, S = scan(x, dt, A, B, C, state.S if state else None)

    gated = (y + w.D[:, None] * x).flatten(2) * F.silu(z)
    out = F.rms_norm(gated, [H * P], wide(w.gain), GATED_EPS)
    return out.to(proj.dtype), State(raw[:, L:], S)


def mixer(proj: Tensor, w: Weights, scan: Scan = scan) -> Tensor:
    """The same for whole sequences, which need no state."""
    out, _ = recurrent_mixer(proj, w, None, scan)
    return out
