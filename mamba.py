"""The Mamba-2 backbone of both models. It needs only the kernels/ folder beside it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

import kernels


@dataclass
class Cache:
    """Rows of each layer's input projection. For a few tokens they are far smaller than the recurrent state."""

    prefix: list[Tensor]  # per layer (targets, P, columns)
    target: Tensor  # (samples,) index of each sample's prefix
    rows: list[Tensor]  # per layer (steps, samples, columns), for mixer_step to fill in its own order
    used: int = 0


class Layer(nn.Module):
    """The parameters of h += Mixer(RMSNorm(h)); h += MLP(RMSNorm(h))."""

    def __init__(self, width: int, state: int, head_dim: int, mlp: int) -> None:
        super().__init__()
        inner, heads = 2 * width, 2 * width // head_dim
        self.mixer_gain = nn.Parameter(torch.ones(width))
        self.w_in = nn.Linear(width, 2 * inner + 2 * state + heads, bias=False)
        bound = kernels.TAPS**-0.5  # as nn.Conv1d starts
        self.conv = nn.Parameter(torch.empty(kernels.TAPS, inner + 2 * state).uniform_(-bound, bound))
        self.conv_bias = nn.Parameter(torch.empty(inner + 2 * state).uniform_(-bound, bound))
        dt = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())  # the inverse of softplus
        self.A_log = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        self.D = nn.Parameter(torch.ones(heads))
        self.gain = nn.Parameter(torch.ones(inner))
        self.w_out = nn.Linear(inner, width, bias=False)
        self.mlp_gain = nn.Parameter(torch.ones(width))
        self.w1 = nn.Linear(width, 2 * mlp, bias=False)
        self.w2 = nn.Linear(mlp, width, bias=False)


class Backbone(nn.Module):
    """Mamba-2 layers, each with a gated MLP, then an RMSNorm. The paper's is Backbone(256, 6, 64, 64, 512)."""

    def __init__(
        self, width: int, layers: int, state: int, head_dim: int, mlp: int, eps: float = 1e-5, rescale: bool = False
    ) -> None:
        super().__init__()
        if 2 * width % head_dim:
            raise ValueError(f"head_dim {head_dim} must divide twice the width, {2 * width}")
        self.layers: Any = nn.ModuleList(Layer(width, state, head_dim, mlp) for _ in range(layers))
        self.gain = nn.Parameter(torch.ones(width))
        self.eps = eps
        self.twin = False  # set it to run plain PyTorch where the Triton kernels would serve
        for name, weight in self.named_parameters():
            if rescale and name.endswith(("w_out.weight", "w2.weight")):
                weight.data /= math.sqrt(layers)

    def forward(self, h: Tensor) -> Tensor:
        """(batch, L, width) -> the same"""
        if h.is_cpu and len(h) > 1024 and not torch.is_grad_enabled():  # pieces that stay in the CPU's cache
            return torch.cat([self.forward(piece) for piece in h.split(512)])
        return self.run(h, lambda ops, i, u, w_in, w: ops.mixer(ops.linear(u, w_in), w))

    @torch.no_grad()
    def prefill(self, h: Tensor, target: Tensor, steps: int) -> tuple[Tensor, Cache]:
        """Read each prefix once, and make room for `steps` more tokens of each sample.

        h (targets, P, width), int64 target (samples,) -> the last position's output (targets, width), cache
        """
        # Indexing checks the range without waiting for the GPU; the kernel would read wherever it is told to.
        cache = Cache([], torch.arange(len(h), device=h.device)[target], [])

        def mix(ops: Any, i: int, u: Tensor, w_in: Tensor, w: kernels.Weights) -> Tensor:
            cache.prefix.append(ops.linear(u, w_in))
            cache.rows.append(cache.prefix[i].new_empty(steps, len(target), len(w_in)))
            return ops.mixer(cache.prefix[i], w)

        return self.run(h, mix)[:, -1], cache

    @torch.no_grad()
    def step(self, h: Tensor, cache: Cache) -> Tensor:
        """The next token of each sample: (samples, width) -> the same. Updates the cache in place."""
        steps, samples, _ = cache.rows[0].shape
        if cache.used == steps or len(h) != samples:
            raise ValueError(f"step {cache.used + 1} of {len(h)} samples: the cache holds {steps} of {samples}")
        cache.used += 1

        def mix(ops: Any, i: int, u: Tensor, w_in: Tensor, w: kernels.Weights) -> Tensor:
            return ops.mixer_step(u, w_in, cache.prefix[i], cache.target, cache.rows[i][: cache.used], w)

        return self.run(h, mix)

    def run(self, h: Tensor, mix: Callable[..., Tensor]) -> Tensor:
        """Each residual sum is left to the next norm, which does both in one pass."""
        if h.shape[-1] != len(self.gain):
            raise ValueError(f"an input of shape {tuple(h.shape)} does not end in the width, {len(self.gain)}")
        h, update = h.to(self.gain.dtype), None
        ops = kernels.twin if self.twin else kernels.backend(h)
        for i, layer in enumerate(self.layers):
            h, u = ops.add_norm(h, update, layer.mixer_gain, self.eps)
            w = kernels.Weights(layer.conv, layer.conv_bias, layer.dt_bias, layer.A_log, layer.D, layer.gain)
            update = ops.linear(mix(ops, i, u, layer.w_in.weight, w), layer.w_out.weight)
            h, u = ops.add_norm(h, update, layer.mlp_gain, self.eps)
            update = ops.linear(ops.gate(ops.linear(u, layer.w1.weight)), layer.w2.weight)
        return ops.add_norm(h, update, self.gain, self.eps, last=True)[1]
