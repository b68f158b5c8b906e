"""Stand-ins for causal-conv1d, the C++ extension behind mamba-ssm's convolution.

Without it, the peer's fused path cannot run and its other path is slow, so the comparison would
flatter us. These take the arguments that the peer passes, and torch.compile fuses each. They
always apply SiLU, and know neither packed sequences nor a first state.

x is (batch, channel, L), with the channels adjacent in memory, and so is every result like it.
weight is (channel, tap), and its last tap multiplies the current token.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kernels import TAPS

MAX_SHAPES = 128  # past torch.compile's own limit of 8, a new shape would run uncompiled


class Gradients(NamedTuple):
    x: Tensor
    weight: Tensor
    bias: Tensor


def delayed(x: Tensor) -> list[Tensor]:
    """What each tap multiplies, as (batch, L, channel)."""
    L = x.shape[2]
    padded = F.pad(x.mT, (0, 0, TAPS - 1, 0))
    return [padded[:, tap : tap + L] for tap in range(TAPS)]


def before_silu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(batch, L, channel), in the weight's precision."""
    total = bias
    for tap, inputs in enumerate(delayed(x)):
        total = total + inputs * weight[:, tap]
    return total


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.silu(before_silu(x, weight, bias)).to(x.dtype).mT


def convolve_back(x: Tensor, weight: Tensor, bias: Tensor, dy: Tensor, dx: Tensor) -> Gradients:
    """Writes x's gradient into dx, which is a slice of the peer's larger gradient."""
    L = x.shape[2]
    a = before_silu(x, weight, bias)
    sigmoid = a.sigmoid()
    silu_slope = sigmoid * (1 + a * (1 - sigmoid))
    da = dy.mT * silu_slope

    # A token reaches its own output by the last tap, and later ones by the earlier taps.
    padded = F.pad(da, (0, 0, 0, TAPS - 1))
    total = da * weight[:, -1]
    for lag in range(1, TAPS):
        total = total + padded[:, lag : lag + L] * weight[:, -1 - lag]
    dx.copy_(total.mT)
    dweight = torch.stack([(da * inputs).sum((0, 1)) for inputs in delayed(x)], 1)
    return Gradients(dx, dweight, da.sum((0, 1)))


def convolve_token(x: Tensor, window: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """One token x (batch, channel), which it also shifts into window (batch, channel, tap)."""
    shifted = torch.cat([window[..., 1:], x[..., None]], 2)
    window.copy_(shifted)
    return F.silu((shifted * weight).sum(2) + bias).to(x.dtype)


def compiled[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """For fixed shapes, which run fastest."""
    fused = torch.compile(function, dynamic=False, fullgraph=True)

    def call(*tensors: Tensor) -> Result:
        if not torch.is_grad_enabled():
            tensors = tuple(tensor.detach() for tensor in tensors)  # one variant for all callers
        # At each call, since a backward pass runs in a thread with settings of its own.
        with torch._dynamo.config.patch(recompile_limit=MAX_SHAPES):
            return fused(*tensors)

    return call


class StandIns:
    """The extension's functions, under their own names."""

    def __init__(self) -> None:
        self.convolve = compiled(convolve)
        self.convolve_back = compiled(convolve_back)
        self.convolve_token = compiled(convolve_token)

    def causal_conv1d_fn(
        self, x: Tensor, weight: Tensor, bias: Tensor, activation: str, seq_idx: None = None
    ) -> Tensor:
        """Of the unfused path, where autograd finds the gradients."""
        return self.convolve(x, weight, bias)

    def causal_conv1d_update(
        self, x: Tensor, conv_state: Tensor, weight: Tensor, bias: Tensor, activation: str
    ) -> Tensor:
        return self.convolve_token(x, conv_state, weight, bias)

    def causal_conv1d_fwd_function(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        seq_idx: None,
        initial_states: None,
        final_states_out: None,
        silu_activation: bool,
    ) -> Tensor:
        """Of the fused path, which calls the next function for the gradients."""
        return self.convolve(x, weight, bias)

    def causal_conv1d_bwd_function(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        dout: Tensor,
        seq_idx: None,
        initial_states: None,
        dfinal_states: None,
        dx: Tensor,
        return_dinitial_states: bool,
        silu_activation: bool,
    ) -> Gradients:
        return self.convolve_back(x, weight, bias, dout, dx)
