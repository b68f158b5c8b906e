"""The whole networks inside one process: training steps and inference, as the pipeline runs them.

The paper's networks and losses live in the scripts, so bench.py builds them and passes them in.
"""

import gc
import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim import Optimizer

import mom
import train
from benchmarks.rows import Row
from cell import Stack
from common import cells, device
from common.networks import Generator, Network, Surrogate
from common.optimisers import adamw, muon_and_adamw

BATCH = 1024  # the paper's, at every size
RATE = 1e-4  # any rate takes the same time, and a small one needs no warm-up
TARGETS = 64  # that share a generator's samples


class Effort(NamedTuple):
    """How much work to time: enough for about a second, or a few."""

    cells: int
    steps: int


EFFORT = {"cpu": Effort(cells=2**15, steps=10), "cuda": Effort(cells=2**21, steps=100)}


@dataclass
class SurrogateSubject:
    model: Surrogate  # on the CPU; only copies of it are run
    w: NDArray  # (cell, layer), to train on
    t: NDArray  # (cell, 1)
    loss: Callable[..., Tensor]  # of the model, w and t

    kind = "surrogate"

    def examples(self, model: Network) -> tuple[Tensor, Tensor]:
        return model.examples(self.w, self.t)

    def inference_row(self, model: Network, count: int) -> Row:
        assert isinstance(model, Surrogate)
        w = cells.uniform(model.stack, count, np.random.default_rng(0))
        rate = count / seconds(lambda: model.predict(w))
        return Row(f"{title(self)}, predicting", rate, "cells/s")


@dataclass
class GeneratorSubject:
    model: Generator  # on the CPU; only copies of it are run
    w: NDArray  # (cell, layer), to train on
    t: NDArray  # (cell, 1)
    loss: Callable[..., Tensor]  # of the model, tokens and targets
    sample: Callable[[Generator, NDArray, int], NDArray]  # as decode.sample

    kind = "generator"

    def examples(self, model: Network) -> tuple[Tensor, Tensor]:
        tokens = torch.as_tensor(model.stack.tokens(self.w))
        targets = torch.as_tensor(self.t[:, 0]).to(torch.cfloat)
        return tokens.to(model.device), targets.to(model.device)

    def inference_row(self, model: Network, count: int) -> Row:
        assert isinstance(model, Generator)
        targets = self.t[:TARGETS, 0]
        rate = count / seconds(lambda: self.sample(model, targets, count // TARGETS))
        return Row(f"{title(self)}, sampling", rate, "designs/s")


Subject = SurrogateSubject | GeneratorSubject


def title(subject: Subject) -> str:
    return f"{subject.model.recipe} recipe, {subject.kind}"


def fresh_copy(subject: Subject) -> Network:
    return deepcopy(subject.model).to(device.best())


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The wall time of one call, after a first round that compiles and warms up."""

    def one_round() -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if device.best().type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / repeats

    one_round()
    return one_round()


def optimisers_of(model: Network) -> list[Optimizer]:
    if model.recipe == "paper":
        return [adamw(model.parameters(), RATE)]
    return muon_and_adamw(model, model.backbone.projections(), RATE)


def step_rows(subject: Subject, model: Network, steps: int) -> list[Row]:
    """A step draws its batch, finds and clips the gradient, and updates. This changes `model`."""
    examples = subject.examples(model)
    on_gpu = model.device.type == "cuda"
    if on_gpu:
        gc.collect()  # an earlier network, freed in the midst of this one, would lower its peak
        torch.cuda.reset_peak_memory_stats()
        weight_bytes = sum(parameter.nbytes for parameter in model.parameters())
        other_bytes = torch.cuda.memory_allocated() - weight_bytes

    def loss() -> Tensor:
        return subject.loss(model, *train.batch(BATCH, *examples))

    optimisers = optimisers_of(model)
    step = train.stepper(model, loss, optimisers)
    by = " and ".join(type(optimiser).__name__ for optimiser in optimisers)
    name = f"{title(subject)}, {by} step of {BATCH:,} cells"
    found = [Row(name, 1000 * seconds(step, steps), "ms")]
    if on_gpu:
        peak_mib = (torch.cuda.max_memory_allocated() - other_bytes) / 2**20
        found.append(Row(f"{name}, peak memory", peak_mib, "MiB"))
    return found


def rows(subject: Subject) -> Iterator[Row]:
    effort = EFFORT[device.best().type]
    yield from step_rows(subject, fresh_copy(subject), effort.steps)
    yield subject.inference_row(fresh_copy(subject), effort.cells)


def solver_row(stack: Stack) -> Row:
    """What a surrogate stands in for."""
    w = cells.uniform(stack, EFFORT[device.best().type].cells, np.random.default_rng(0))
    rate = len(w) / seconds(lambda: mom.solve(stack, w, [stack.freq_ghz]))
    return Row("full wave, tables in memory", rate, "cells/s")
