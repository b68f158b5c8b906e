"""What the steps ask of a surrogate and of a generator, whichever recipe made them."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cell import Stack
from common import cells, device
from common.errors import BadInput
from common.meta import BackboneSizes, NetworkMeta, Recipe, SurrogateMeta
from common.progress import track
from mamba import Backbone

ALL_FREQUENCIES = slice(None)
CPU_CELLS = 2048  # at a time: a CPU is quickest on what fits its cache
GPU_CACHE_BYTES = 1.5 * 2**30  # for decoding
MAX_PROMPT_TOKENS = 3


class Examples(NamedTuple):
    """Cells and their responses, on a network's device."""

    w: Tensor  # (cell, layer)
    t: Tensor  # complex (cell, freq)


class Network(nn.Module):
    recipe: Recipe

    def __init__(self, stack: Stack, sizes: BackboneSizes, backbone: Backbone) -> None:
        super().__init__()
        self.stack = stack  # the paper's networks use only its grids
        self.sizes = sizes
        self.backbone = backbone
        self.overflowed = False

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def examples(self, w: NDArray, t: NDArray) -> Examples:
        w_tensor = torch.as_tensor(w).float()
        t_tensor = torch.as_tensor(t).to(torch.cfloat)
        return Examples(w_tensor.to(self.device), t_tensor.to(self.device))

    def precision(self) -> torch.dtype:
        if self.overflowed:
            return torch.float32
        return device.precision(self.device, training=torch.is_grad_enabled())

    def autocast(self) -> AbstractContextManager:
        """16-bit products where the device has them."""
        if self.precision() == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.precision(), cache_enabled=False)

    def finite(self, compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` returns. If float16 overflowed in it, this network turns to float32."""
        result = compute()
        if result.isfinite().all():
            return result
        name = type(self).__name__
        if self.precision() == torch.float32:
            raise BadInput(f"the {name} gives NaN; train it again with another --seed")
        print(f"float16 overflowed in the {name}; going on in float32", file=sys.stderr)
        self.overflowed = True
        return self.finite(compute)


class Surrogate(Network):
    """forward(w (cell, layer), band) -> complex t (cell, freq), at a slice of its frequencies."""

    meta: SurrogateMeta  # of the file that it was loaded from

    def __init__(self, stack: Stack, freq_ghz: NDArray, sizes: BackboneSizes) -> None:
        super().__init__(stack, sizes, Backbone(**sizes))
        self.freq_ghz = freq_ghz
        self.design = int(np.abs(freq_ghz - stack.freq_ghz).argmin())  # an index into freq_ghz

    def cells_at_once(self, freqs: int) -> int:
        count = CPU_CELLS
        if self.device.type != "cpu":
            tokens = device.tokens_at_once(self.device, self.precision(), self.stack.depth)
            count = tokens // (2 * self.stack.depth)
        return count * 8 // (7 + freqs)  # a frequency takes an eighth of a cell's memory, at most

    @torch.no_grad()
    def predict(self, w: NDArray, band: slice = ALL_FREQUENCIES) -> NDArray:
        """As forward, for any number of cells, in numpy."""
        w = cells.check("w", self.stack, np.asarray(w), may_be_empty=True)

        def in_parts() -> Tensor:
            parts = torch.as_tensor(w).split(self.cells_at_once(len(self.freq_ghz[band])))
            on_device = (part.to(self.device).float() for part in track(parts, "predicting"))
            return torch.cat([self(part, band).cpu() for part in on_device])

        return self.finite(in_parts).numpy()

    def label(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency."""
        return self.predict(w, slice(self.design, self.design + 1))[:, 0]


class Generator(Network):
    """A causal backbone. A subclass says how a target and tokens enter it, and logits leave it."""

    meta: NetworkMeta  # of the file that it was loaded from
    headroom: float  # how far above its corpus's best |T|^2 it pays to aim

    def __init__(self, stack: Stack, sizes: BackboneSizes) -> None:
        super().__init__(stack, sizes, Backbone(**sizes, eps=1e-4, rescale=True))
        self.reach = nn.Buffer(torch.ones(360))  # the corpus's best |T|^2 at each degree of phase
        lengths = torch.tensor([len(grid) for grid in stack.grids])
        self.vocabulary = max(map(len, stack.grids))
        past_grid = torch.arange(self.vocabulary) >= lengths[:, None]
        self.past_grid = nn.Buffer(past_grid, persistent=False)  # (layer, token)

    def samples_at_once(self, per_target: int) -> int:
        if self.device.type == "cpu":
            return CPU_CELLS
        dtype = self.precision()
        row_bytes = dtype.itemsize * sum(x.w_in.out_features for x in self.backbone.each_layer())
        rows = self.stack.depth - 1 + MAX_PROMPT_TOKENS / per_target  # in a sample's cache
        by_cache = int(GPU_CACHE_BYTES / (rows * row_bytes))
        # A pass beside the cache gets a third of what it could have alone.
        tokens = device.tokens_at_once(self.device, dtype, MAX_PROMPT_TOKENS) // 3
        return min(by_cache, int(tokens / max(1, MAX_PROMPT_TOKENS / per_target)))

    def set_reach(self, envelope: NDArray) -> None:
        """From a corpus's envelope (360,). The neighbours fill in for a degree with few cells."""
        best = np.max([np.roll(envelope, shift) for shift in (-1, 0, 1)], axis=0)
        self.reach[:] = torch.tensor(best).clamp(min=0.01)

    def prompt(self, t: Tensor) -> Tensor:
        """Complex targets (cell,) -> the first tokens (cell, token, width)"""
        raise NotImplementedError

    def embed(self, tokens: Tensor, first: int, t: Tensor, prompt: Tensor) -> Tensor:
        """All tokens so far (cell, n) -> those from layer `first` on (cell, layer, width)"""
        raise NotImplementedError

    def logits(self, h: Tensor) -> Tensor:
        """(..., width) -> (..., vocabulary)"""
        raise NotImplementedError

    def upgraded(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A stored file's weights, of any version, as this network has them."""
        return weights
