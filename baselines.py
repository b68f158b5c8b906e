"""What eval.py holds the networks against: other surrogates, and other ways to find a table of cells."""

import time
import warnings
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
from rank import merit

Predict = Callable[[NDArray], NDArray]  # w (cell, layer) -> t (cell, freq)


def warped(stack: cell.Stack, w: NDArray) -> Tensor:
    return 2 * circuit.warp(torch.tensor((w - stack.legs[0]) / np.ptp(stack.legs))).float() - 1


def mlp(data: Response, seconds: float) -> Predict:
    """Three hidden layers of 256 that fit Re t and Im t, for about `seconds`, with the same optimiser as ours."""
    hidden = nn.Sequential(*(x for _ in range(2) for x in (nn.SiLU(), nn.Linear(256, 256, bias=False))), nn.SiLU())
    net = nn.Sequential()
    for name, part in (("first", nn.Linear(data.stack.depth, 256)), ("backbone", hidden)):
        net.add_module(name, part)
    net.append(nn.Linear(256, 2 * len(data.freq_ghz))).to(train.DEVICE)
    x, t = train.tensors(warped(data.stack, data.w).numpy(), data.t)

    def forward(x: Tensor) -> Tensor:
        return torch.view_as_complex(net(3 * x).unflatten(1, (-1, 2)))

    def loss() -> Tensor:
        some, wanted = train.batch(512, x, t)
        return (forward(some) - wanted).abs().mean()

    updates, start = train.muon_and_adamw(net, 5e-3), time.perf_counter()
    train.fit(net, loss, updates, 50)
    train.fit(net, loss, updates, max(50, int(50 * seconds / (time.perf_counter() - start))))
    return lambda w: forward(warped(data.stack, w).to(train.DEVICE)).detach().cpu().numpy()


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


def surrogates(start: Any, data: Response, seconds: float) -> Iterator[tuple[str, int, Predict]]:
    """Each rival's name, the solves that it saw, and its prediction. `start` is the uncalibrated surrogate."""
    yield "MLP, same data and time", len(data.w), mlp(data, seconds)
    yield "semianalytical + Gaussian process", min(4096, len(data.w)), gaussian_process(data)
    if start.recipe == "default":
        finetune.calibrate(model := deepcopy(start), data, None, table_only=True)
        yield "our circuit without its Mamba", min(circuit.MOST_ROWS, len(data.w)), model.predict


def tables(
    model: surrogate.Surrogate, corpus: Response, solve: search.Label, seen: int, solves: int, rng: Generator
) -> Iterator[tuple[str, int, NDArray]]:
    """Each rival's name, the solves that it saw, and its table w (72, layer)."""

    def best(w: NDArray, t: NDArray) -> NDArray:
        return w[[merit(t, phase).argmax() for phase in range(0, 360, 5)]]

    def evolved(label: search.Label, count: int) -> NDArray:
        start = search.any_cells(model.stack, count // 8, rng)
        return best(*search.evolve(label, model.stack, start, count - len(start), rng))

    yield "look-up in the generator's corpus", seen, best(corpus.w, corpus.t[:, 0])
    yield "evolution on the surrogate", seen, evolved(model.label, solves)
    yield "evolution on the solver, same solves", seen, evolved(solve, seen)
    yield "evolution on the solver", solves, evolved(solve, solves)
