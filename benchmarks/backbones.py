"""A whole network on each backbone in turn: the kernels, the fallback and mamba-ssm."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks import networks
from benchmarks.contest import FALLBACK, KERNELS, PEER, compare
from benchmarks.networks import Subject
from benchmarks.peer import PATHS, Peer, PeerBackbone
from benchmarks.rows import Row
from common.networks import Generator, Network

Build = Callable[[], Network]  # a new copy, always with the same weights

CELLS = 2**18  # for inference: ten of a surrogate's passes, and a second of the slowest contender
STEPS = 50


def on_fallback(subject: Subject) -> Network:
    model = networks.fresh_copy(subject)
    model.backbone.twin = True
    return model


def on_peer(subject: Subject, peer: Peer, fused: bool) -> Network:
    model = networks.fresh_copy(subject)
    theirs = PeerBackbone(peer, subject.model.backbone, fused)
    model.add_module("backbone", theirs.to(model.device))
    return model


def contenders(subject: Subject, peer: Peer | None) -> dict[str, Build]:
    builds: dict[str, Build] = {
        KERNELS: partial(networks.fresh_copy, subject),
        FALLBACK: partial(on_fallback, subject),
    }
    if peer:
        for path, fused in PATHS.items():
            builds[f"{PEER}, {path}"] = partial(on_peer, subject, peer, fused)
    return builds


def random_input(model: Network, seed: int) -> Tensor:
    """(sequence, token, width): what the backbone gets in a training step, but for the values."""
    sequences = 2 * networks.BATCH  # a surrogate reads each cell from both ends
    tokens = model.stack.depth
    if isinstance(model, Generator):
        sequences = networks.BATCH
        prompt = model.prompt(torch.ones(1, dtype=torch.cfloat, device=model.device))
        tokens += prompt.shape[1] - 1  # the last layer is never an input
    rng = torch.Generator().manual_seed(seed)
    return torch.randn(sequences, tokens, model.sizes["width"], generator=rng).to(model.device)


def training_results(build: Build) -> list[Tensor]:
    """The backbone's output and its input's gradient. An untrained head would hide an error."""
    model = build()
    h = random_input(model, seed=0).requires_grad_()
    with model.autocast():
        y = model.backbone(h)
    y.backward(random_input(model, seed=1))
    assert h.grad is not None
    return [y.detach(), h.grad]


@torch.no_grad()
def inference_results(build: Build) -> list[Tensor]:
    """The backbone's output; for a generator token by token, after prefixes that samples share."""
    model = build()
    h = random_input(model, seed=0)
    with model.autocast():
        if not isinstance(model, Generator):
            return [model.backbone(h)]
        steps = model.stack.depth - 1
        prefixes = h[: networks.TARGETS, :-steps]
        target = torch.arange(len(h), device=h.device) % len(prefixes)
        last, cache = model.backbone.prefill(prefixes, target, steps)
        outputs = [last]
        for token in h[:, -steps:].unbind(1):
            outputs.append(model.backbone.step(token, cache))
        return outputs


def rows(subject: Subject, peer: Peer | None) -> Iterator[Row]:
    def time_step(build: Build) -> list[Row]:
        return networks.step_rows(subject, build(), STEPS)

    def time_inference(build: Build) -> list[Row]:
        return [subject.inference_row(build(), CELLS)]

    title = networks.title(subject)
    builds = contenders(subject, peer)
    yield from compare(f"{title}, training", builds, training_results, time_step)
    yield from compare(f"{title}, inference", builds, inference_results, time_inference)
