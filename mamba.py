"""The Mamba-2 backbone of both networks (Table XII). It needs only the kernels/ folder beside it.

Each layer is  h += Mixer(RMSNorm(h)),  then  h += MLP(RMSNorm(h)).  The mixer, with the recurrence
of eq. 2, is in kernels/loop.py. Table XII omits the MLP, which the paper's parameter counts need.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

if TYPE_CHECKING or not __package__:
    import kernels
else:  # copied into a package, where kernels/ hides no other package of that name
    from . import kernels

CPU_BATCH = 512  # sequences whose activations stay in a CPU's cache


class Stream(NamedTuple):
    """The residual stream is h + update. The sum is left to the next norm, which fuses it."""

    h: Tensor
    update: Tensor | None = None


class Matrices(NamedTuple):
    """A layer's projections, in the precision of this pass."""

    w_in: Tensor
    w_out: Tensor
    w1: Tensor
    w2: Tensor


class Rows(NamedTuple):
    """A layer's input projections so far. For a few tokens they are far smaller than its state."""

    prefix: Tensor  # (prefix, token, column)
    target: Tensor  # (sample,): the prefix that each sample continues
    room: Tensor  # (step, sample, column), for the tokens after the prefix
    used: int  # steps


@dataclass
class Cache:
    """What each layer remembers while decoding."""

    samples: int
    pasts: list[Rows | kernels.State]


class Layer(nn.Module):
    """`ops` is the Triton kernels or their PyTorch fallback, as kernels.backend chooses."""

    def __init__(self, width: int, state: int, head_dim: int, mlp: int, eps: float) -> None:
        super().__init__()
        inner = 2 * width
        heads = inner // head_dim
        channels = inner + 2 * state  # x, B and C, which are convolved
        bound = kernels.TAPS**-0.5  # as nn.Conv1d starts
        self.eps = eps
        self.mixer_gain = nn.Parameter(torch.ones(width))
        self.w_in = nn.Linear(width, inner + channels + heads, bias=False)
        self.conv = nn.Parameter(torch.empty(kernels.TAPS, channels).uniform_(-bound, bound))
        self.conv_bias = nn.Parameter(torch.empty(channels).uniform_(-bound, bound))
        dt = torch.empty(heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())  # the inverse of softplus
        self.A_log = nn.Parameter(torch.empty(heads).uniform_(1, 16).log())
        self.D = nn.Parameter(torch.ones(heads))
        self.gain = nn.Parameter(torch.ones(inner))
        self.w_out = nn.Linear(inner, width, bias=False)
        self.mlp_gain = nn.Parameter(torch.ones(width))
        self.w1 = nn.Linear(width, 2 * mlp, bias=False)
        self.w2 = nn.Linear(mlp, width, bias=False)

    def mixer_weights(self) -> kernels.Weights:
        return kernels.Weights(
            self.conv, self.conv_bias, self.dt_bias, self.A_log, self.D, self.gain
        )

    def forward(self, stream: Stream, W: Matrices, ops: ModuleType) -> Stream:
        """Whole sequences, (batch, L, width)."""
        h, u = ops.add_norm(stream.h, stream.update, self.mixer_gain, self.eps)
        y = ops.mixer(ops.linear(u, W.w_in), self.mixer_weights())
        return self.finish(h, y, W, ops)

    def prefill(
        self, stream: Stream, target: Tensor, steps: int, W: Matrices, ops: ModuleType
    ) -> tuple[Stream, Rows | kernels.State]:
        """As forward, and also the past of each sample: rows if `steps` more fit, else a state."""
        h, u = ops.add_norm(stream.h, stream.update, self.mixer_gain, self.eps)
        proj = ops.linear(u, W.w_in)
        past: Rows | kernels.State
        if 0 < steps <= kernels.MAX_CACHED_TOKENS - proj.shape[1]:
            y = ops.mixer(proj, self.mixer_weights())
            past = Rows(proj, target, ops.empty_rows(proj, steps, len(target)), used=0)
        else:
            y, state = ops.recurrent_mixer(proj, self.mixer_weights(), None)
            past = kernels.State(state.window[target], state.S[target])
        return self.finish(h, y, W, ops), past

    def step(
        self, stream: Stream, past: Rows | kernels.State, W: Matrices, ops: ModuleType
    ) -> tuple[Stream, Rows | kernels.State]:
        """One more token of each sample, (sample, width), and the past that includes it."""
        weights = self.mixer_weights()
        if isinstance(past, Rows) and past.used == len(past.room):  # full: go on with the state
            seen = torch.cat([past.prefix[past.target], past.room.transpose(0, 1)], 1)
            _, past = ops.recurrent_mixer(seen, weights, None)
        h, u = ops.add_norm(stream.h, stream.update, self.mixer_gain, self.eps)
        if isinstance(past, Rows):
            past = past._replace(used=past.used + 1)
            y = ops.mixer_step(u, W.w_in, past.prefix, past.target, past.room[: past.used], weights)
        else:
            y, past = ops.recurrent_mixer(ops.linear(u, W.w_in)[:, None], weights, past)
            y = y[:, 0]
        return self.finish(h, y, W, ops), past

    def finish(self, h: Tensor, y: Tensor, W: Matrices, ops: ModuleType) -> Stream:
        """Add the mixer's output y to the stream, and apply the gated MLP."""
        h, u = ops.add_norm(h, ops.linear(y, W.w_out), self.mlp_gain, self.eps)
        return Stream(h, ops.linear(ops.gate(ops.linear(u, W.w1)), W.w2))


class Backbone(nn.Module):
    """Mamba-2 layers and a last RMSNorm. The default sizes are the paper's.

    `rescale` starts the projections into the residual stream smaller, as GPT-2 does.
    """

    def __init__(
        self,
        width: int = 256,
        layers: int = 6,
        state: int = 64,
        head_dim: int = 64,
        mlp: int = 512,
        eps: float = 1e-5,
        rescale: bool = False,
    ) -> None:
        super().__init__()
        if 2 * width % head_dim:
            raise ValueError(f"head_dim {head_dim} must divide twice the width, {2 * width}")
        self.layers = nn.ModuleList(Layer(width, state, head_dim, mlp, eps) for _ in range(layers))
        self.gain = nn.Parameter(torch.ones(width))
        self.eps = eps
        self.twin = False  # True runs the kernels' twin, the PyTorch fallback, on any device
        if rescale:
            for layer in self.each_layer():
                layer.w_out.weight.data /= math.sqrt(layers)
                layer.w2.weight.data /= math.sqrt(layers)

    def forward(self, h: Tensor) -> Tensor:
        """(batch, L, width) -> the same"""
        if h.is_cpu and len(h) > 2 * CPU_BATCH and not torch.is_grad_enabled():
            return torch.cat([self.forward(piece) for piece in h.split(CPU_BATCH)])
        stream, ops = self.enter(h)
        for layer, W in self.layers_with_matrices():
            stream = layer(stream, W, ops)
        return self.leave(stream, ops)

    def both_ways(self, h: Tensor) -> Tensor:
        """The Bi-Mamba: the sum of a pass from each end, with one set of weights in one batch."""
        onward, back = self(torch.cat([h, h.flip(1)])).chunk(2)
        return onward + back.flip(1)

    @torch.no_grad()
    def prefill(
        self, h: Tensor, target: Tensor | None = None, steps: int = 0
    ) -> tuple[Tensor, Cache]:
        """Read the prefixes h (prefix, L, width). Returns the last outputs (prefix, width).

        Sample i goes on from prefix target[i]; by default there is one sample for each prefix.
        If only a few `steps` will follow, say how many, and the cache will be far smaller.
        """
        prefixes = torch.arange(len(h), device=h.device)
        # Indexing checks the range, where the kernel would read wherever it is told to.
        target = prefixes if target is None else prefixes[target]
        cache = Cache(len(target), [])
        stream, ops = self.enter(h)
        for layer, W in self.layers_with_matrices():
            stream, past = layer.prefill(stream, target, steps, W, ops)
            cache.pasts.append(past)
        return self.leave(stream, ops)[:, -1], cache

    @torch.no_grad()
    def step(self, h: Tensor, cache: Cache) -> Tensor:
        """The next token of each sample: (sample, width) -> the same. Updates the cache."""
        if h.shape[:-1] != (cache.samples,):
            wanted = f"one token for each of the cache's {cache.samples} samples"
            raise ValueError(f"an input of shape {tuple(h.shape)} is not {wanted}")
        stream, ops = self.enter(h)
        for n, (layer, W) in enumerate(self.layers_with_matrices()):
            stream, cache.pasts[n] = layer.step(stream, cache.pasts[n], W, ops)
        return self.leave(stream, ops)

    def each_layer(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def projections(self) -> list[Tensor]:
        """The matrices of all layers, each layer's in the order of Matrices."""
        layers = self.each_layer()
        return [getattr(layer, name).weight for layer in layers for name in Matrices._fields]

    def layers_with_matrices(self) -> list[tuple[Layer, Matrices]]:
        cast = iter(kernels.cast_for_autocast(self.projections()))
        return [(x, Matrices(*(next(cast) for _ in Matrices._fields))) for x in self.each_layer()]

    def enter(self, h: Tensor) -> tuple[Stream, ModuleType]:
        width = len(self.gain)
        if h.shape[-1] != width:
            raise ValueError(f"an input of shape {tuple(h.shape)} does not end in width, {width}")
        h = h.to(self.gain.dtype)
        return Stream(h), kernels.fallback if self.twin else kernels.backend(h)

    def leave(self, stream: Stream, ops: ModuleType) -> Tensor:
        _, out = ops.add_norm(stream.h, stream.update, self.gain, self.eps, last=True)
        return out
