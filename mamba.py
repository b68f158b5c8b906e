"""The Mamba-2 backbone of both models. It needs only the kernels/ folder beside it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import kernels


@dataclass
class Cache:
    """Rows of each layer's input projection. For a few tokens they are far smaller than the recurrent state."""

    prefix: list[Tensor]  # per layer (targets, P, columns)
    target: Tensor  # (samples,) index of each sample's prefix
    rows: list[Tensor]  # per layer (steps, samples, columns)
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

    def weights(self) -> kernels.Weights:
        return kernels.Weights(self.conv, self.conv_bias, self.dt_bias, self.A_log, self.D, self.gain)


class Backbone(nn.Module):
    """Mamba-2 layers, each with a gated MLP, then an RMSNorm. The paper's is Backbone(256, 6, 64, 64, 512)."""

    def __init__(
        self, width: int, layers: int, state: int, head_dim: int, mlp: int, eps: float = 1e-5, rescale: bool = False
    ) -> None:
        super().__init__()
        if 2 * width % head_dim:
            raise ValueError(f"head_dim {head_dim} must divide twice the width, {2 * width}")
        self.layers = nn.ModuleList(Layer(width, state, head_dim, mlp) for _ in range(layers))
        self.gain = nn.Parameter(torch.ones(width))
        self.eps = eps
        for name, weight in self.named_parameters():
            if rescale and name.endswith(("w_out.weight", "w2.weight")):
                weight.data /= math.sqrt(layers)

    def forward(self, h: Tensor) -> Tensor:
        """(batch, L, width) -> the same"""
        return self.run(h, lambda i, layer, u: kernels.mixer(layer.w_in(u), layer.weights()))

    @torch.no_grad()
    def prefill(self, h: Tensor, target: Tensor, steps: int) -> tuple[Tensor, Cache]:
        """Read each prefix once, and make room for `steps` more tokens of each sample.

        h (targets, P, width), int64 target (samples,) -> the last position's output (targets, width), cache
        """
        cache = Cache([], target, [])

        def mix(i, layer, u):  # type: ignore
            proj = layer.w_in(u)
            cache.prefix.append(proj)
            cache.rows.append(proj.new_empty(steps, len(target), proj.shape[-1]))
            return kernels.mixer(proj, layer.weights())

        return self.run(h, mix)[:, -1], cache

    @torch.no_grad()
    def step(self, h: Tensor, cache: Cache) -> Tensor:
        """The next token of each sample: (samples, width) -> the same. Updates the cache in place."""
        cache.used += 1

        def mix(i, layer, u):  # type: ignore
            cache.rows[i][cache.used - 1] = layer.w_in(u)
            return kernels.mixer_step(cache.prefix[i], cache.target, cache.rows[i][: cache.used], layer.weights())

        return self.run(h, mix)

    def run(self, h, mix):  # type: ignore
        update = None
        for i, layer in enumerate(self.layers):
            h, u = kernels.add_norm(h, update, layer.mixer_gain, self.eps)
            h, u = kernels.add_norm(h, layer.w_out(mix(i, layer, u)), layer.mlp_gain, self.eps)
            update = layer.w2(kernels.gate(layer.w1(u)))
        return kernels.add_norm(h, update, self.gain, self.eps)[1]
