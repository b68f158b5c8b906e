"""The default recipe's choice of cells to solve: where the circuit is least certain (eq. C10)."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from circuit import fit
from circuit.surrogate import CircuitSurrogate
from circuit.survey import share_of_best, survey
from common import cells, phases
from common.networks import Surrogate
from common.phases import Label

MAX_COMPARED = 6000  # candidates, whose covariance takes the square of this
CANDIDATES_PER_CELL = 20
# Candidates are spread evenly over these classes of |T|^2, as shares of the best at their phase.
# The middling ones teach the surrogate where efficiency falls off.
CLASS_EDGES = (0.55, 0.7, 0.8, 0.9)
POOR_WEIGHT = 0.01  # of the class below the first edge
SHARP_QUANTILE = 0.9  # variances saturate here, or the sharpest resonances would take the budget
NUGGET = 1e-5  # the variance that a solve leaves


def candidates(model: Surrogate, rough: Label, count: int, rng: np.random.Generator) -> NDArray:
    """Up to `count` cells, flat in phase and spread from middling to the best."""
    w, t = survey(model, rough, count, 3 * count, rng)
    share = share_of_best(t, phases.SECTORS)
    bins = phases.sector(t) * (len(CLASS_EDGES) + 1) + np.digitize(share, CLASS_EDGES)
    weights = np.where(share > CLASS_EDGES[0], 1, POOR_WEIGHT) / np.bincount(bins)[bins]
    # The earliest arrivals of a race are a weighted draw without replacement.
    arrivals = rng.exponential(size=len(w)) / weights
    return w[np.argsort(arrivals)[:count]]


def prior_covariance(model: CircuitSurrogate, w: NDArray) -> Tensor:
    """Eq. C10: the covariance (cell, cell) of the cells' t at the design frequency."""
    legs = torch.tensor(w).float().to(model.device)
    freq = torch.full((len(w),), model.design, device=model.device)
    slope = torch.view_as_real(fit.linearise(model.circuit, legs, 0.0, freq).slope).flatten(1)
    variance = slope.square().sum(1)
    slope /= (variance + variance.quantile(SHARP_QUANTILE)).sqrt()[:, None]
    return (slope @ slope.T).cpu()


def informative(
    model: CircuitSurrogate, w: NDArray, solved: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """The indices of `count` of the cells w, each drawn by the variance that those before leave.

    This is a Cholesky factorisation of the covariance, whose first pivots are the solved cells.
    """
    covariance = prior_covariance(model, np.concatenate([solved, w]))
    variance = covariance.diagonal().clone()
    factor = torch.zeros(len(solved) + count, len(variance))
    pivots = list(range(len(solved)))
    for n in range(len(factor)):
        if n >= len(solved):
            weights = variance.clamp(min=1e-7).double().numpy() ** 2
            weights[pivots] = 0
            pivots.append(rng.choice(len(weights), p=weights / weights.sum()))
        i = pivots[n]
        remaining = covariance[i] - factor[:n, i] @ factor[:n]
        factor[n] = remaining / (variance[i].clamp(min=0) + NUGGET).sqrt()
        variance -= factor[n] ** 2
    return np.array(pivots[len(solved) :]) - len(solved)


def select_default(
    model: Surrogate, rough: Label, solved: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Up to `count` cells that are not among those `solved`, the most informative first."""
    assert isinstance(model, CircuitSurrogate)
    pool = max(min(MAX_COMPARED, CANDIDATES_PER_CELL * count), 2 * count)
    w = cells.unsolved(model.stack, candidates(model, rough, pool, rng), solved, count, rng)
    # Past what the circuit's fit can take in, any efficient cell is as good as another.
    by_variance = min(count, len(w), fit.MAX_RESPONSES - len(solved))
    if by_variance > 0:
        chosen = informative(model, w[:MAX_COMPARED], solved, by_variance, rng)
        w = np.concatenate([w[chosen], np.delete(w, chosen, axis=0)])
    return w[:count]
