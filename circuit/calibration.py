"""Calibrate the default surrogate: fit the circuit's table, then teach the network the rest."""

import torch
from numpy.typing import NDArray
from torch import Tensor

import train
from circuit import fit
from circuit.sizes import SIZES
from circuit.surrogate import CircuitSurrogate
from common import cells
from common.networks import Examples, Surrogate
from common.optimisers import muon_and_adamw
from common.responses import Response
from common.resume import Resume

MAX_VALIDATION_CELLS = 512  # and otherwise a tenth
EPOCH = 100  # steps
MIN_STEPS = 700  # and one more for each cell: few cells are soon learned


@torch.no_grad()
def fit_table(model: CircuitSurrogate, training: Examples) -> None:
    """On the first cells, which were selected as the most informative."""
    w = training.w[: fit.MAX_RESPONSES]
    t = training.t[: fit.MAX_RESPONSES]
    fit.fit(model.circuit, w, t, model.corrections(w))


def fit_network(
    model: CircuitSurrogate, training: Examples, validation: Examples, resume: Resume | None
) -> None:
    _, batch, rate, most_steps, _ = SIZES[model.meta["size"]].calibration

    def loss() -> Tensor:
        return model.loss(*train.batch(batch, *training))

    def validate() -> float:
        return model.finite(lambda: model.loss(*validation)).item()

    optimisers = muon_and_adamw(model, model.hidden_matrices(), rate)
    steps = min(most_steps, MIN_STEPS + len(training.w))
    train.fit(model, loss, optimisers, steps, "linear", validate, EPOCH, resume)


def calibrate(
    model: Surrogate, data: Response, resume: Resume | None = None, table_only: bool = False
) -> NDArray:
    """Calibrate in place, and return which cells (cell,) were the validation set."""
    assert isinstance(model, CircuitSurrogate)
    held_out = cells.held_out(data.w, min(MAX_VALIDATION_CELLS, len(data.w) // 10))
    training = model.examples(data.w[~held_out], data.t[~held_out])
    fit_table(model, training)
    if not table_only:
        fit_network(model, training, model.examples(data.w[held_out], data.t[held_out]), resume)
    return held_out
