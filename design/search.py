"""Searches over cells, for any model of their transmission.

Efficient cells are rare: two in a thousand with five layers, and far fewer with more. So nothing
here samples blindly. Nor does it assume what a stack can reach: a cell is only ever ranked
against others of its phase.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cell import Stack
from common import cells
from common.phases import SECTORS, Label, ranks, sector
from common.progress import track

KEEP = 200  # cells of each group, by default
MAX_ROUNDS = 30
LEADERS = 5  # of each group, by which a search is seen to gain
PATIENCE = 3  # rounds
MIN_ROUND = 128  # labels; fewer are not worth a call of the model
# A mutation's step is a share of the leg's length, drawn evenly on a log scale, since a short leg
# detunes a cell faster than a long one. Even a leg of zero counts as a little long.
STEP_SHARES = (0.02, 0.6)
LEAST_LENGTH = 0.15  # of the range
LEAST_STEP = 0.4  # tokens
MUTATED_SHARE = 0.6  # of the layers
# A walker's step, in tokens, lies between the first and a share of the range.
WALK_LEAST_STEP = 0.7
WALK_MOST_SHARE = 0.25
WALKED_SHARE = 0.4  # of the layers
CLIMBERS = 8192  # walkers suffice on the way up to the floor
STAGES_PER_LAYER = 8  # at most; each halves the share of all cells that the walkers stand for


class Found(NamedTuple):
    w: NDArray  # (cell, layer)
    t: NDArray  # complex (cell,), or (cell, freq)

    def subset(self, rows: NDArray) -> Found:
        return Found(self.w[rows], self.t[rows])

    def joined(self, other: Found) -> Found:
        return Found(np.concatenate([self.w, other.w]), np.concatenate([self.t, other.t]))


class Grades(NamedTuple):
    """Cells compete only within their group."""

    group: NDArray  # (cell,)
    merit: NDArray  # (cell,)

    def places(self) -> NDArray:
        return ranks(self.group, self.merit)


def by_degree(t: NDArray) -> Grades:
    return Grades(sector(t, 360), np.abs(t) ** 2)


def draw(groups: NDArray, count: int, rng: Generator, weights: NDArray) -> NDArray:
    """`count` indices, with repeats: every group equally often, and within one by `weights`."""
    group_totals = np.maximum(np.bincount(groups, weights), 1e-300)
    order = np.argsort(groups, kind="stable")
    running = np.cumsum((weights / group_totals[groups])[order])
    # Evenly spaced marks give each cell its share to within one draw.
    marks = (np.arange(count) + rng.random()) / count * running[-1]
    return rng.permutation(order[np.searchsorted(running, marks)])


def log_uniform(low: float, high: float, shape: tuple[int, ...], rng: Generator) -> NDArray:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def mutate(stack: Stack, w: NDArray, rng: Generator) -> NDArray:
    """A neighbour of each cell, near or far."""
    tokens = stack.tokens(w)
    vocabulary = len(stack.legs)
    share = log_uniform(*STEP_SHARES, (len(w), 1), rng)
    reach = share * (tokens + LEAST_LENGTH * vocabulary) + LEAST_STEP
    steps = rng.standard_normal(w.shape, np.float32) * reach
    steps *= rng.random(w.shape, np.float32) < MUTATED_SHARE
    return stack.legs[np.clip(np.rint(tokens + steps).astype(int), 0, vocabulary - 1)]


def snapped(w: NDArray, allowed: Sequence[NDArray]) -> NDArray:
    """The cells w, with each layer's leg moved to the nearest that is allowed there."""
    w = w.copy()
    for layer, legs in enumerate(allowed):
        w[:, layer] = legs[nearest(legs, w[:, layer])]
    return w


def nearest(legs: NDArray, w: NDArray) -> NDArray:
    """The index into the rising `legs` of each length in w."""
    return np.searchsorted((legs[1:] + legs[:-1]) / 2, w)


def evolve(
    label: Label,
    stack: Stack,
    w: NDArray,
    labels: int,
    rng: Generator,
    grade: Callable[[NDArray], Grades] = by_degree,
    keep: int = KEEP,
    allowed: Sequence[NDArray] = (),
    t: NDArray | None = None,
    least_gain: float = 0.0,
) -> Found:
    """Improve the cells w in every group at once, with at most `labels` further ones.

    Keeps the best `keep` of each group and mutates them: the one in place r about as often as
    1 / r, down to the best hundredth. So a large `keep` explores, and a small one climbs.
    `allowed` holds each layer's leg lengths. Give `t` if the labels of w are known. It ends early
    once the leaders' mean merit has risen by less than `least_gain` for some rounds.
    """
    rows = cells.distinct(w)
    found = Found(w[rows], label(w[rows]) if t is None else t[rows])
    rounds = min(MAX_ROUNDS, labels // MIN_ROUND)
    leaders_merits = []
    for _ in track(range(rounds), "search"):
        grades = grade(found.t)
        places = grades.places()
        leaders_merits.append(grades.merit[places < LEADERS].mean())
        if len(leaders_merits) > PATIENCE and np.ptp(leaders_merits[-PATIENCE - 1 :]) < least_gain:
            break
        kept = places < keep
        found = found.subset(kept)
        parents = draw(grades.group[kept], labels // rounds, rng, 1 / (places[kept] + keep / 100))
        children = mutate(stack, found.w[parents], rng)
        children = snapped(children, allowed)
        everyone = np.concatenate([found.w, children])
        new = everyone[cells.distinct(everyone)[len(found.w) :]]
        if len(new):
            found = found.joined(Found(new, label(new)))
    return found


def walk(label: Label, stack: Stack, walkers: Found, bar_t2: NDArray, rng: Generator) -> Found:
    """One step of each walker, unless it would end below bar_t2 (sector,). Here w holds tokens.

    Steps are symmetric and wrap round, so the walkers stay uniform over the cells above the bar.
    """
    tokens = walkers.w
    vocabulary = len(stack.legs)
    reach = log_uniform(WALK_LEAST_STEP, WALK_MOST_SHARE * vocabulary + 1, tokens.shape, rng)
    steps = np.rint(rng.standard_normal(tokens.shape) * reach).astype(int)
    steps *= rng.random(tokens.shape) < WALKED_SHARE
    moved = (tokens + steps) % vocabulary
    t = label(stack.legs[moved])
    stays = np.abs(t) ** 2 < bar_t2[sector(t)]
    return Found(np.where(stays[:, None], tokens, moved), np.where(stays, walkers.t, t))


def efficient_cells(
    label: Label, stack: Stack, count: int, floor_t2: NDArray, rng: Generator
) -> Found:
    """An unbiased sample of the cells above floor_t2 (sector,), flat in phase. Some may repeat.

    Nested sampling: walkers start anywhere. Each stage raises every sector's bar to the median of
    its walkers, copies those above it, and lets all walk.
    """
    climbers = min(count, CLIMBERS)
    tokens = rng.integers(len(stack.legs), size=(climbers, stack.depth))
    walkers = Found(tokens, label(stack.legs[tokens]))
    bar_t2 = np.zeros(SECTORS)
    stages_at_floor = 0
    stages = STAGES_PER_LAYER * stack.depth
    for stage in track(range(stages), "sample"):
        sectors = sector(walkers.t)
        t2 = np.abs(walkers.t) ** 2
        for s in np.unique(sectors):
            bar_t2[s] = min(np.median(t2[sectors == s]), floor_t2[s])
        above_bar = t2 >= bar_t2[sectors]
        if np.all(bar_t2[sectors] >= floor_t2[sectors]) or stage >= stages - 2:
            stages_at_floor += 1
        wanted = count if stages_at_floor else climbers
        walkers = walkers.subset(draw(sectors, wanted, rng, above_bar.astype(float)))
        for _ in range(stack.depth + 1):
            walkers = walk(label, stack, walkers, bar_t2, rng)
        if stages_at_floor == 2:  # the second spreads out the copies of the first
            break
    passing = walkers.subset(np.abs(walkers.t) ** 2 >= floor_t2[sector(walkers.t)])
    if len(passing.w):
        walkers = passing.subset(draw(sector(passing.t), count, rng, np.ones(len(passing.w))))
    return Found(stack.legs[walkers.w], walkers.t)
