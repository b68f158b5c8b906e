"""What eval.py holds the networks against: other surrogates, and other ways to find a table of cells."""

import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn

import cell
import circuit
import finetune
import layers_sa
import search
import surrogate
import train
from cell import Response
from rank import TABLE_DEG, merit

Predict = Callable[[NDArray], NDArray]  # w (cell, layer) -> t (cell, freq)


def warped(stack: cell.Stack, w: NDArray) -> NDArray:
    return 2 * circuit.warp(torch.tensor((w - stack.legs[0]) / np.ptp(stack.legs))).numpy() - 1


def perceptron(inputs: int, width: int, outputs: int) -> nn.Module:
    """Three hidden layers. The middle ones go by the name that train.muon_and_adamw looks for."""
    hidden = nn.Sequential(*(x for _ in range(2) for x in (nn.SiLU(), nn.Linear(width, width, bias=False))), nn.SiLU())
    parts = OrderedDict(first=nn.Linear(inputs, width), backbone=hidden, last=nn.Linear(width, outputs))
    return nn.Sequential(parts).to(train.DEVICE)


def mlp(data: Response, seconds: float, rng: Generator) -> Predict:
    """Fits Re t and Im t for about `seconds`, of the solved cells and of their semianalytical neighbours.
    One more input says which of the two models a label is from."""
    stack, net = data.stack, perceptron(data.stack.depth + 1, 256, 2 * len(data.freq_ghz))
    near = search.mutate(stack, data.w[rng.integers(len(data.w), size=2**17)], rng)
    solved = train.tensors(warped(stack, data.w), data.t)
    rough = train.tensors(warped(stack, near), layers_sa.solve(stack, near, data.freq_ghz)[0])

    def forward(x: Tensor, fidelity: float) -> Tensor:
        return torch.view_as_complex(net(nn.functional.pad(3 * x, (0, 1), value=fidelity)).unflatten(1, (-1, 2)))

    def loss() -> Tensor:
        (x, t), (x_rough, t_rough) = train.batch(128, *solved), train.batch(512, *rough)
        return 0.3 * (forward(x, 0.3) - t).abs().mean() + (forward(x_rough, 0.0) - t_rough).abs().mean()

    optimisers, took = train.muon_and_adamw(net, 5e-3), []
    for steps in (10, 10, 110):  # the first warms up, and the difference of the others is the time of 100 steps
        start = time.perf_counter()
        train.fit(net, loss, optimisers, steps)
        took.append(time.perf_counter() - start)
    train.fit(net, loss, optimisers, int(100 * seconds / max(took[2] - took[1], took[2] / 10)) + 1)
    return lambda w: forward(train.tensors(warped(stack, w), w)[0], 0.3).detach().cpu().numpy()


def gaussian_process(data: Response) -> Predict:
    """The semianalytical t times a complex factor, which a Gaussian process learns from w and that t."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    def inputs(w: NDArray) -> tuple[NDArray, NDArray]:
        t = layers_sa.solve(data.stack, w, data.freq_ghz)[0]
        return np.c_[warped(data.stack, w), t[:, t.shape[1] // 2, None].view(float)], t

    x, rough = inputs(data.w[:4096])
    y = np.ascontiguousarray(np.log(data.t[:4096] / rough)).view(float)
    kernel = kernels.ConstantKernel(0.1) * kernels.Matern(np.ones(x.shape[1]), nu=2.5) + kernels.WhiteKernel(1e-3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kernel = GaussianProcessRegressor(kernel).fit(x[:600], y[:600]).kernel_  # tuning is cubic in the cells
    process = GaussianProcessRegressor(kernel, optimizer=None).fit(x, y)

    def predict(w: NDArray) -> NDArray:
        x, rough = inputs(w)
        return rough * np.exp(np.ascontiguousarray(process.predict(x)).view(complex))

    return predict


def surrogates(start: Any, data: Response, seconds: float, rng: Generator) -> Iterator[tuple[str, int, Predict]]:
    """Each rival's name, the solves that it saw, and its prediction. `start` is the uncalibrated surrogate."""
    with torch.random.fork_rng():  # its steps go by the clock, and must not move the draws of later tables
        predict = mlp(data, seconds, rng)
    yield "MLP, same data and time", len(data.w), predict
    yield "semianalytical + Gaussian process", min(4096, len(data.w)), gaussian_process(data)
    if start.recipe == "default":
        finetune.calibrate(model := deepcopy(start), data, None, table_only=True)
        yield "our circuit without its Mamba", min(circuit.MOST_ROWS, len(data.w)), model.predict
        size, other = start.position.numel(), deepcopy(start)
        other.backbone = perceptron(size, 128, size)
        other.both_ways = lambda h: other.backbone(h.flatten(1)).view(h.shape)
        finetune.calibrate(other, data, None)
        yield "our circuit with an MLP for its Mamba", len(data.w), other.predict


def tables(
    model: surrogate.Surrogate, corpus: Response, solve: search.Label, seen: int, solves: int, rng: Generator
) -> Iterator[tuple[str, int, NDArray]]:
    """Each rival's name, the solves that it saw, and its table w (72, layer)."""

    def best(w: NDArray, t: NDArray) -> NDArray:
        return w[[merit(t, phase).argmax() for phase in TABLE_DEG.tolist()]]

    def evolved(label: search.Label, count: int) -> NDArray:
        start = cell.any_cells(model.stack, count // 8, rng)
        return best(*search.evolve(label, model.stack, start, count - len(start), rng))

    yield "look-up in the generator's corpus", seen, best(corpus.w, corpus.t[:, 0])
    yield "evolution on the surrogate", seen, evolved(model.label, solves)
    yield "evolution on the solver, same solves", seen, evolved(solve, seen)
    yield "evolution on the solver", solves, evolved(solve, solves)
