"""One mixer layer on the CPU, forward and backward, beside that of the transformers package."""

import importlib.util
import sys
import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

import mamba
from benchmarks.rows import Row
from common.sizes import PAPER_BACKBONE
from kernels import fallback

LENGTHS = (5, 16, 64, 256, 1024, 8192)
TOKENS = 2048  # in a batch, unless one sequence has more
MAX_BATCH = 256
CHUNKS = (8, 16, 32, 64, 128)  # the peer is timed at its best
REPEATS = 5


def ours() -> Callable[[Tensor], Tensor]:
    (layer,) = mamba.Backbone(**PAPER_BACKBONE).each_layer()[:1]

    def mixer(u: Tensor) -> Tensor:
        y = fallback.mixer(fallback.linear(u, layer.w_in.weight), layer.mixer_weights())
        return fallback.linear(y, layer.w_out.weight)

    return mixer


def projections() -> Callable[[Tensor], Tensor]:
    """The layer's two matrix products alone: a floor under any mixer's time."""
    (layer,) = mamba.Backbone(**PAPER_BACKBONE).each_layer()[:1]

    def products(u: Tensor) -> Tensor:
        z = fallback.linear(u, layer.w_in.weight)[..., : layer.w_out.in_features]
        return fallback.linear(z, layer.w_out.weight)

    return products


def theirs(chunk: int) -> nn.Module:
    # transformers would take our folder kernels/ for the package of that name.
    own = sys.modules["kernels"]
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        from transformers.models.mamba2.modeling_mamba2 import Mamba2Config, Mamba2Mixer
    finally:
        sys.modules["kernels"] = own

    sizes = PAPER_BACKBONE
    config = Mamba2Config(
        hidden_size=sizes["width"],
        state_size=sizes["state"],
        head_dim=sizes["head_dim"],
        num_heads=2 * sizes["width"] // sizes["head_dim"],
        n_groups=1,
        chunk_size=chunk,
    )
    return Mamba2Mixer(config, layer_idx=0)


def milliseconds(mixer: Callable[[Tensor], Tensor], length: int) -> float:
    """The best of some runs, after one that warms up."""
    u = torch.randn(
        min(MAX_BATCH, max(1, TOKENS // length)),
        length,
        PAPER_BACKBONE["width"],
        requires_grad=True,
    )
    times = []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        mixer(u).square().sum().backward()
        times.append(1000 * (time.perf_counter() - began))
    return min(times[1:])


def best_milliseconds(length: int) -> float:
    """The peer's time falls with the chunk size, and then rises."""
    best = float("inf")
    for chunk in sorted({min(chunk, length) for chunk in CHUNKS}):
        taken = milliseconds(theirs(chunk), length)
        if taken > best:
            break
        best = taken
    return best


def rows() -> Iterator[Row]:
    has_peer = importlib.util.find_spec("transformers") is not None
    if not has_peer:
        print("transformers is not installed, so our mixer is timed alone", flush=True)
    yield Row(f"mixer's projections, {TOKENS} tokens", milliseconds(projections(), TOKENS), "ms")
    for length in LENGTHS:
        name = f"mixer on the CPU, length {length}, forward and backward"
        yield Row(name, milliseconds(ours(), length), "ms")
        if has_peer:
            yield Row(f"{name}: transformers", best_milliseconds(length), "ms")
