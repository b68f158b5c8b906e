"""Our solver, matched to the results of the user's. docs/cst_hfss.md has the reasoning.

A search on a surrogate climbs on its errors. So designs are judged by our solver instead, on the
board that fits the user's results best, plus whatever smooth difference remains between the two.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
lazy from scipy.interpolate import CubicSpline

import mom
from cell import Stack
from circuit import fit
from circuit.surrogate import CircuitSurrogate
from common import cells, phases
from common.networks import Surrogate
from common.progress import track
from common.responses import Response
from design.tolerances import Deviation, as_made

BOARD_CELLS = 64  # are plenty for four numbers
# The unknowns: the relative changes of eps_r and of the slabs' thickness, the copper's widening as
# a share of its finest feature, and the phase in radians of any air left before the ports.
PROBES = np.array([0.01, 0.01, 0.05, 0.01])  # the steps that find the slopes
MOST = np.array([0.2, 0.2, 0.5, np.pi])
BOARD_STEPS = 8  # at most; each builds the solver's tables anew
SETTLED = 2e-4  # a step that would move t by less is not taken
SETTLED_SHARE = 0.1  # nor one that would remove less than this share of the misfit
OUTLIER_MEDIANS = 3  # a cell that misses by more than so many medians counts less and less
FOLDS = 5  # of the cross-validation
DETUNING = 1e-3  # the relative step in frequency that shows how sharp a cell is
LOST = 0.05  # a circuit that misses our own t by this much says nothing of the difference
CAUTION = 2  # a search takes |t| as smaller by this many times its doubt


class Board(NamedTuple):
    """The stack file's board, as the user's solver seems to have it."""

    stack: Stack
    deviation: Deviation
    offset_rad: float  # at the design frequency

    def solve(self, w: NDArray, freq_ghz: NDArray) -> NDArray:
        """t (cell, freq)"""
        t, _ = mom.solve(*as_made(self.stack, w, self.deviation), freq_ghz)
        return t * np.exp(1j * self.offset_rad * freq_ghz / self.stack.freq_ghz)


def fitted_board(data: Response, design: int) -> Board:
    """The board on which our solver is nearest to the data at their frequency index `design`."""
    stack = data.stack
    assert stack.cross
    finest = min(stack.cross.trace, stack.cross.gap)
    some = data.subset(np.argsort(cells.keys(data.w))[:BOARD_CELLS])

    def board(x: NDArray) -> Board:
        eps_change, thickness_change, widening, offset_rad = x
        deviation = Deviation(widening * finest, 1 + eps_change, 1 + thickness_change)
        return Board(stack, deviation, offset_rad)

    def miss_at(x: NDArray) -> NDArray:
        """Real and imaginary parts in turn, (2 cell,)."""
        miss = some.t[:, design] - board(x).solve(some.w, data.freq_ghz[[design]])[:, 0]
        return miss.view(float)

    def slopes_at(x: NDArray, miss: NDArray) -> NDArray:
        """dt / dx (2 cell, unknown)"""
        return np.column_stack([miss - miss_at(x + probe) for probe in np.diag(PROBES)]) / PROBES

    x = np.zeros(len(PROBES))
    miss = miss_at(x)
    if np.abs(miss).max() < SETTLED:
        return board(x)
    slopes = slopes_at(x, miss)
    # A sharp resonance follows the slopes only for a tiny step, so it counts less.
    sharpness = np.linalg.norm(slopes * PROBES, axis=1).reshape(-1, 2).max(axis=1)
    weights = 1 / np.hypot(sharpness, np.median(sharpness)).repeat(2) ** 2

    def misfit(miss: NDArray) -> float:
        return np.average(np.abs(miss), weights=weights)

    for _ in track(range(BOARD_STEPS), "matching the board"):
        sizes = np.abs(miss.view(complex)).repeat(2)
        trust = weights / np.hypot(sizes, OUTLIER_MEDIANS * np.median(sizes) + SETTLED)
        step = np.linalg.lstsq(slopes * trust[:, None], miss * trust)[0]
        step = np.clip(x + step, -MOST, MOST).round(5) - x  # so that a repeat finds the tables
        if misfit(slopes @ step) < max(SETTLED, SETTLED_SHARE * misfit(miss)):
            break
        new_miss = miss_at(x + step)
        is_better = misfit(new_miss) < misfit(miss)
        if is_better and np.abs(step / PROBES).max() > 1:  # beyond where the slopes were found
            slopes = slopes_at(x + step, new_miss)
        elif is_better:
            # Broyden's update, in units of the probes, spares new ones.
            scaled = step / PROBES
            slopes += np.outer(miss - new_miss - slopes @ step, scaled / PROBES) / (scaled @ scaled)
        else:
            break
        x = x + step
        miss = new_miss
    return board(x)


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
        self.board = fitted_board(data, model.design)
        data = data.subset(slice(fit.MAX_RESPONSES))
        ours = self.board.solve(data.w, model.freq_ghz)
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
        # What is still unexplained acts like a detuning, so sharp cells are in more doubt.
        self.doubt_per_sharpness = np.mean(
            np.abs(miss) / self.sharpness(data.w, ours[:, model.design])
        )
        true = data.t[:, model.design]
        self.errors = phases.errors(true - miss, true)  # on cells that the difference had not seen

    def trust_lines(self) -> list[str]:
        wider, eps_gain, thickness_gain = self.board.deviation
        slabs = f"eps_r x {eps_gain:.4f}, thickness x {thickness_gain:.4f}"
        copper = f"copper {wider:+.3g} {self.stack.unit}"
        offset = f"all phases {np.degrees(self.board.offset_rad):+.2f} deg"
        deg, t2 = self.errors
        return [
            f"Ours matches your solver with {slabs}, {copper} and {offset}.",
            f"Trust these rows as far as your {len(deg)} cells are then predicted: to "
            f"{deg.mean():.2f} deg and {t2.mean():.4f} in |T|^2 on average, "
            f"{deg.max():.2f} and {t2.max():.4f} at worst.",
        ]

    def sharpness(self, w: NDArray, t: NDArray) -> NDArray:
        """How far (cell,) a small detuning moves the cells' t on the board."""
        detuned = self.board.solve(w, np.array([self.stack.freq_ghz * (1 - DETUNING)]))[:, 0]
        return np.abs(detuned - t) + 1e-9

    def cautious(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency, made weaker where it is in doubt.

        A search would otherwise end on the cells whose errors happen to flatter them.
        """
        t = self.board.solve(w, np.array([self.stack.freq_ghz]))[:, 0]
        doubt = np.zeros(len(w))
        if self.errors.t2.max() > SETTLED:
            doubt += self.doubt_per_sharpness * self.sharpness(w, t)
        if self.share:
            ours = self.difference.ours.label(w)
            difference = self.share * (self.difference.theirs.label(w) - ours)
            doubt += np.abs(difference) * np.minimum(np.abs(ours - t) / LOST, 1)
            t = t + difference
        return t / np.maximum(np.abs(t), 1) / (1 + CAUTION * doubt)

    def spectra(self, w: NDArray, freq_ghz: NDArray) -> NDArray:
        """t (cell, freq), at the design frequency alone or within the surrogate's band."""
        t = self.board.solve(w, freq_ghz)
        if self.share and len(freq_ghz) == 1:
            t += self.share * self.difference.at(w, slice(self.model.design, self.model.design + 1))
        elif self.share:
            known = self.difference.at(w, slice(None))
            t += self.share * CubicSpline(self.model.freq_ghz, known, axis=1)(freq_ghz)
        return t / np.maximum(np.abs(t), 1)  # no cell has gain
