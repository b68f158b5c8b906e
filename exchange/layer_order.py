"""Test the order of --params against its reverse, and against every exchange of two names.

Efficient cells are often nearly symmetric, and by reciprocity a symmetric stack transmits alike
from both sides. So each order is tried on the cells that it would change most, and may yet be
untestable.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from exchange import fitting

REVERSED = "the layers are in reverse order (reverse --params)"
FAR_WORSE = 3  # an order with this many times the misfit is ruled out without a shift of its own


class Order(NamedTuple):
    layers: list[int]  # w[:, layers] are the cells as they really are
    name: str
    mistake: str


class Trial(NamedTuple):
    order: Order
    misfit: float
    given_misfit: float  # of the user's order, on the same cells
    cell_count: int

    def fits_better(self) -> bool:
        return fitting.clearly_beats(self.misfit, self.given_misfit, self.cell_count)

    def is_ruled_out(self) -> bool:
        return fitting.clearly_beats(self.given_misfit, self.misfit, self.cell_count)


class Sample(NamedTuple):
    """Imported cells, the efficient ones first."""

    w: NDArray  # (cell, layer)
    t: NDArray  # (cell,)
    freq_ghz: float
    fitted_ghz: float  # where our solver agrees best with t
    ours: NDArray  # (cell,), at fitted_ghz


def reversal(depth: int) -> Order:
    return Order(list(range(depth))[::-1], "its reverse", REVERSED)


def exchanges(names: list[str]) -> list[Order]:
    """Every exchange of two layers that is not the reversal."""
    orders = []
    for i, j in combinations(range(len(names)), 2):
        layers = list(range(len(names)))
        layers[i] = j
        layers[j] = i
        name = f"{names[i]} and {names[j]} exchanged"
        if layers != reversal(len(names)).layers:
            orders.append(Order(layers, name, f"the layers fit with {name} (see --params)"))
    return orders


def try_order(stack: Stack, sample: Sample, order: Order, candidates: int) -> Trial:
    """Try an order on those of the sample's first `candidates` cells that it changes most."""
    reordered = mom.solve(stack, sample.w[:candidates, order.layers], [sample.fitted_ghz]).t
    change = np.abs(reordered[:, 0] - sample.ours[:candidates])
    rows = np.argsort(-change)[: fitting.CELLS]
    t = sample.t[rows]
    misfit = fitting.misfits(t, reordered[rows])[0]
    given_misfit = fitting.misfits(t, sample.ours[rows, None])[0]

    is_far_worse = misfit > FAR_WORSE * given_misfit
    if not is_far_worse and change.max() > fitting.NOISE_MISFIT:
        w = sample.w[rows]
        reordered = fitting.solve_shifted(stack, w[:, order.layers], sample.freq_ghz)
        misfit = fitting.misfits(t, reordered).min()
        given_misfit = fitting.misfits(t, fitting.solve_shifted(stack, w, sample.freq_ghz)).min()
    return Trial(order, misfit, given_misfit, len(rows))


def trials(stack: Stack, sample: Sample, names: list[str]) -> list[Trial]:
    """A reversal changes little, so all cells are searched for it. Most exchanges show on any."""
    if len(names) < 2:
        return []
    found = [try_order(stack, sample, reversal(len(names)), len(sample.w))]
    for order in exchanges(names):
        trial = try_order(stack, sample, order, fitting.CELLS)
        if not trial.is_ruled_out() and len(sample.w) > fitting.CELLS:
            trial = try_order(stack, sample, order, len(sample.w))
        found.append(trial)
    return found
