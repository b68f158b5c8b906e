"""What eval.py holds the networks against: other surrogates, and other ways to find a table."""

import time
import warnings
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from einops import rearrange
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.gaussian_process import GaussianProcessRegressor, kernels

import mom
import train
from cell import Stack
from circuit.calibration import calibrate
from circuit.features import warp
from circuit.fit import MAX_RESPONSES
from circuit.surrogate import CircuitSurrogate
from common import cells, device, phases
from common.networks import Surrogate
from common.optimisers import muon_and_adamw
from common.phases import TABLE_DEG, Label
from common.responses import Response
from design import search

Predict = Callable[[NDArray], NDArray]  # w (cell, layer) -> t (cell, freq)

# The MLP's settings were tuned as ours were, on the paper's board.
MLP_WIDTH = 256
MLP_RATE = 5e-3
MLP_NEIGHBOURS = 2**17  # of the solved cells, labelled by the semianalytical model
MLP_INPUT_GAIN = 3
SOLVED_MARK = 0.3  # the extra input of a full-wave label; a semianalytical one has 0
SOLVED_WEIGHT = 0.3
MAX_PROCESS_CELLS = 4096  # a Gaussian process is cubic in them
MAX_TUNING_CELLS = 600


class Baseline(NamedTuple):
    name: str
    solves: int  # that it saw
    seconds: float  # that it took to make
    predict: Predict


class Table(NamedTuple):
    name: str
    solves: int
    seconds: float | str
    t: NDArray  # (row,), by the solver


def timed(name: str, solves: int, make: Callable[[], Predict]) -> Baseline:
    start = time.perf_counter()
    predict = make()
    return Baseline(name, solves, round(time.perf_counter() - start, 1), predict)


def warped(stack: Stack, w: NDArray) -> NDArray:
    """Leg lengths in -1..1, on the circuit's scale."""
    shares = torch.tensor((w - stack.legs[0]) / np.ptp(stack.legs))
    return 2 * warp(shares).numpy() - 1


class Perceptron(nn.Module):
    """Three hidden layers."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.middle = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        self.first = nn.Linear(inputs, width)
        self.last = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        h = F.silu(self.first(x))
        for layer in self.middle:
            h = F.silu(layer(h))
        return self.last(h)

    def hidden_matrices(self) -> list[Tensor]:
        return list(self.middle.parameters())


def mlp(data: Response, rough: Predict, seconds: float, rng: Generator) -> Predict:
    """Fits t for about `seconds`: of the solved cells, and of their neighbours by `rough`."""
    stack = data.stack
    net = Perceptron(stack.depth + 1, MLP_WIDTH, 2 * len(data.freq_ghz)).to(device.best())
    near = search.mutate(stack, data.w[rng.integers(len(data.w), size=MLP_NEIGHBOURS)], rng)

    def inputs(w: NDArray, mark: float) -> Tensor:
        x = MLP_INPUT_GAIN * torch.tensor(warped(stack, w)).float()
        return F.pad(x, (0, 1), value=mark).to(device.best())

    def forward(x: Tensor) -> Tensor:
        return torch.view_as_complex(
            rearrange(net(x), "cell (freq part) -> cell freq part", part=2)
        )

    def mean_error(x: Tensor, t: Tensor) -> Tensor:
        return (forward(x) - t).abs().mean()

    solved = (inputs(data.w, SOLVED_MARK), torch.tensor(data.t).to(torch.cfloat).to(device.best()))
    neighbours = (inputs(near, 0), torch.tensor(rough(near)).to(torch.cfloat).to(device.best()))

    def loss() -> Tensor:
        solved_error = mean_error(*train.batch(128, *solved))
        return SOLVED_WEIGHT * solved_error + mean_error(*train.batch(512, *neighbours))

    optimisers = muon_and_adamw(net, net.hidden_matrices(), MLP_RATE)

    def fit(steps: int) -> float:
        start = time.perf_counter()
        train.fit(net, loss, optimisers, steps)
        return time.perf_counter() - start

    fit(10)  # warms up
    short = fit(10)
    long = fit(110)
    step_seconds = max(long - short, long / 10) / 100
    fit(int(seconds / step_seconds) + 1)
    return lambda w: forward(inputs(w, SOLVED_MARK)).detach().cpu().numpy()


def gaussian_process(data: Response, rough: Predict) -> Predict:
    """The semianalytical t times a complex factor, which is learned from w and from that t."""

    def inputs(w: NDArray, rough_t: NDArray) -> NDArray:
        mid_band = rough_t[:, rough_t.shape[1] // 2]
        return np.column_stack([warped(data.stack, w), mid_band.real, mid_band.imag])

    data = data.subset(slice(MAX_PROCESS_CELLS))
    rough_t = rough(data.w)
    x = inputs(data.w, rough_t)
    y = np.ascontiguousarray(np.log(data.t / rough_t)).view(float)
    smooth = kernels.ConstantKernel(0.1) * kernels.Matern(np.ones(x.shape[1]), nu=2.5)
    tuned = GaussianProcessRegressor(smooth + kernels.WhiteKernel(1e-3))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tuned.fit(x[:MAX_TUNING_CELLS], y[:MAX_TUNING_CELLS])
    process = GaussianProcessRegressor(tuned.kernel_, optimizer=None).fit(x, y)

    def predict(w: NDArray) -> NDArray:
        rough_t = rough(w)
        log_factor = np.ascontiguousarray(process.predict(inputs(w, rough_t))).view(complex)
        return rough_t * np.exp(log_factor)

    return predict


class PerceptronCircuit(CircuitSurrogate):
    """The default surrogate, with an MLP over all layers' tokens in the place of its Mamba."""

    def __init__(self, start: CircuitSurrogate) -> None:
        with torch.random.fork_rng(devices=[]):  # these weights are replaced at once
            super().__init__(start.stack, start.freq_ghz, start.sizes)
        self.load_state_dict(start.state_dict())
        self.meta = start.meta
        del self.backbone
        self.perceptron = Perceptron(start.position.numel(), 128, start.position.numel())
        self.to(start.device)

    def mix(self, h: Tensor) -> Tensor:
        return self.perceptron(h.flatten(1)).view(h.shape)

    def hidden_matrices(self) -> list[Tensor]:
        return self.perceptron.hidden_matrices()


def surrogates(
    start: Surrogate, data: Response, rough: Predict, seconds: float, rng: Generator
) -> Iterator[Baseline]:
    """Other models of `data`. `start` is the surrogate before its `seconds` of calibration."""
    count = len(data.w)
    gpus = [start.device] if start.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):  # its steps go by the clock, and must not move later draws
        by_mlp = timed("MLP, same data and time", count, partial(mlp, data, rough, seconds, rng))
    yield by_mlp
    name = "semianalytical + Gaussian process"
    yield timed(name, min(MAX_PROCESS_CELLS, count), partial(gaussian_process, data, rough))
    if not isinstance(start, CircuitSurrogate):
        return

    def calibrated(model: Surrogate, table_only: bool) -> Predict:
        calibrate(model, data, table_only=table_only)
        return model.predict

    name = "our circuit without its Mamba"
    yield timed(name, min(MAX_RESPONSES, count), partial(calibrated, deepcopy(start), True))
    name = "our circuit with an MLP for its Mamba"
    yield timed(name, count, partial(calibrated, PerceptronCircuit(start), False))


def tables(
    model: Surrogate, corpus: Response, seen: int, labels: int, rng: Generator
) -> Iterator[Table]:
    """Tables made without the generator. `model` has `seen` solves, and a search gets `labels`."""
    stack = model.stack
    solve = partial(mom.transmission, stack)

    def best_rows(w: NDArray, t: NDArray) -> NDArray:
        return w[[phases.merit(t, phase_deg).argmax() for phase_deg in TABLE_DEG.tolist()]]

    def evolved(label: Label, count: int) -> NDArray:
        starts = cells.uniform(stack, count // 8, rng)
        return best_rows(*search.evolve(label, stack, starts, count - len(starts), rng))

    methods = [
        ("look-up in the generator's corpus", seen, partial(best_rows, corpus.w, corpus.t[:, 0])),
        ("evolution on the surrogate", seen, partial(evolved, model.label, labels)),
        ("evolution on the solver, same solves", seen, partial(evolved, solve, seen)),
        ("evolution on the solver", labels, partial(evolved, solve, labels)),
    ]
    for name, solves, make in methods:
        start = time.perf_counter()
        w = make()
        yield Table(name, solves, round(time.perf_counter() - start, 1), solve(w))
