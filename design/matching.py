"""Our solver, matched to the results of the user's. docs/cst_hfss.md has the reasoning.

A search on a surrogate climbs on its errors. So designs are judged by our solver instead, on the
board that fits the user's results best, plus whatever smooth difference remains between the two.
"""

from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray

import mom
from cell import Stack
from circuit import fit
from circuit.surrogate import CircuitSurrogate
from common import cells, phases
from common.networks import Surrogate
from common.progress import track
from common.responses import Response
from design.tolerances import Deviation, as_made

BOARD_CELLS = 64  # are plenty for three numbers
# For eps_r, the slabs' thickness, and the copper's width as a share of the finest feature:
PROBES = np.array([0.01, 0.01, 0.05])  # the steps that find the slopes
MOST = np.array([0.2, 0.2, 0.5])
BOARD_STEPS = 8  # at most; each builds the solver's tables anew
SETTLED = 2e-4  # a step that would move t by less is not taken
OUTLIER_MEDIANS = 3  # a cell that misses by more than so many medians counts less and less
FOLDS = 5  # of the cross-validation


def fitted_board(data: Response, design: int) -> Deviation:
    """The board on which our solver is nearest to the data at their frequency index `design`."""
    stack = data.stack
    assert stack.cross
    finest = min(stack.cross.trace, stack.cross.gap)
    some = data.subset(np.argsort(cells.keys(data.w))[:BOARD_CELLS])

    def deviation(x: NDArray) -> Deviation:
        return Deviation(wider=x[2] * finest, eps_gain=1 + x[0], thickness_gain=1 + x[1])

    def miss_at(x: NDArray) -> NDArray:
        """Real and imaginary parts, (2 cell,)."""
        return (some.t[:, design] - mom.transmission(*as_made(stack, some.w, deviation(x)))).view(
            float
        )

    x = np.zeros(3)
    miss = miss_at(x)
    if np.abs(miss).max() < SETTLED:
        return deviation(x)
    slopes = np.column_stack([miss - miss_at(x + probe) for probe in np.diag(PROBES)]) / PROBES
    for _ in track(range(BOARD_STEPS), "matching the board"):
        sizes = np.abs(miss.view(complex)).repeat(2)
        weights = 1 / np.hypot(sizes, OUTLIER_MEDIANS * np.median(sizes) + SETTLED)
        step = np.linalg.lstsq(slopes * weights[:, None], miss * weights)[0]
        step = np.clip(x + step, -MOST, MOST).round(5) - x  # so that a repeat finds the tables
        if np.median(np.abs(slopes @ step)) < SETTLED:
            break
        new_miss = miss_at(x + step)
        # Broyden's update, in units of the probes, spares three boards at every step.
        scaled = step / PROBES
        slopes += np.outer(miss - new_miss - slopes @ step, scaled / PROBES) / (scaled @ scaled)
        if np.abs(new_miss).mean() < np.abs(miss).mean():
            x = x + step
            miss = new_miss
    return deviation(x)


def refitted(model: CircuitSurrogate, w: NDArray, t: NDArray) -> CircuitSurrogate:
    """A copy whose circuit is fitted to the cells w with t (cell, freq)."""
    model = deepcopy(model)
    examples = model.examples(w[: fit.MAX_RESPONSES], t[: fit.MAX_RESPONSES])
    gpus = [model.device] if model.device.type == "cuda" else []
    with torch.random.fork_rng(gpus), torch.no_grad():
        torch.manual_seed(0)  # every fit of these cells takes the same frequencies
        fit.fit(model.circuit, examples.w, examples.t, model.corrections(examples.w))
    return model


class Difference:
    """Two circuits, fitted alike to two solvers' answers for one set of cells: errors cancel."""

    def __init__(self, model: CircuitSurrogate, w: NDArray, theirs: NDArray, ours: NDArray) -> None:
        self.theirs = refitted(model, w, theirs)
        self.ours = refitted(model, w, ours)

    def at(self, w: NDArray, band: slice) -> NDArray:
        return self.theirs.predict(w, band) - self.ours.predict(w, band)


def cross_validated(model: CircuitSurrogate, data: Response, ours: NDArray) -> NDArray:
    """The difference (cell,) at the design frequency, each cell's as learned from the others."""
    design = slice(model.design, model.design + 1)
    fold = np.argsort(np.argsort(cells.keys(data.w))) % FOLDS
    predicted = np.zeros(len(data.w), complex)
    for n in track(range(FOLDS), "cross-validation"):
        seen = fold != n
        difference = Difference(model, data.w[seen], data.t[seen], ours[seen])
        predicted[~seen] = difference.at(data.w[~seen], design)[:, 0]
    return predicted


class MatchedSolver:
    """`data` are the user's results at the surrogate's frequencies, and within its legs' range."""

    def __init__(self, model: Surrogate, data: Response) -> None:
        self.model = model
        self.stack: Stack = model.stack
        self.deviation = fitted_board(data, model.design)
        data = data.subset(slice(fit.MAX_RESPONSES))
        ours = self.on_board(data.w, model.freq_ghz)
        miss = (data.t - ours)[:, model.design]
        # The difference counts as far as it predicts unseen cells; mesh noise predicts nothing.
        self.share = 0.0
        if isinstance(model, CircuitSurrogate) and np.abs(miss).max() > SETTLED:
            predicted = cross_validated(model, data, ours)
            shares = np.linspace(0, 1, 11)
            left = [np.abs(miss - share * predicted).mean() for share in shares]
            self.share = shares[np.argmin(left)]
            miss = miss - self.share * predicted
            self.difference = Difference(model, data.w, data.t, ours)
        true = data.t[:, model.design]
        self.errors = phases.errors(true - miss, true)  # on cells that the difference had not seen

    def trust_lines(self) -> list[str]:
        wider, eps_gain, thickness_gain = self.deviation
        board = f"eps_r x {eps_gain:.4f}, thickness x {thickness_gain:.4f}"
        deg, t2 = self.errors
        return [
            f"Ours matches your solver with {board} and copper {wider:+.3g} {self.stack.unit}.",
            f"Trust these rows as far as your {len(deg)} cells are then predicted: to "
            f"{deg.mean():.2f} deg and {t2.mean():.4f} in |T|^2 on average, "
            f"{deg.max():.2f} and {t2.max():.4f} at worst.",
        ]

    def on_board(self, w: NDArray, freq_ghz: NDArray) -> NDArray:
        return mom.solve(*as_made(self.stack, w, self.deviation), freq_ghz).t

    def spectra(self, w: NDArray, freq_ghz: NDArray) -> NDArray:
        """t (cell, freq), at the design frequency alone or within the surrogate's band."""
        t = self.on_board(w, freq_ghz)
        if self.share and len(freq_ghz) == 1:
            t += self.share * self.difference.at(w, slice(self.model.design, self.model.design + 1))
        elif self.share:
            from scipy.interpolate import CubicSpline  # slow to import

            known = self.difference.at(w, slice(None))
            t += self.share * CubicSpline(self.model.freq_ghz, known, axis=1)(freq_ghz)
        return t / np.maximum(np.abs(t), 1)  # no cell has gain
