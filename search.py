"""Searches over cells, for any model of their transmission.

Efficient cells are rare (two in a thousand with five layers, far fewer with more), so nothing here samples blindly,
and nothing assumes what a stack can reach: cells are only ever ranked against others of the same phase.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import trange

from cell import Stack, phase_deg

Label = Callable[[NDArray], NDArray]  # w (cell, layer) -> complex t (cell,)
Grade = Callable[[NDArray], tuple[NDArray, NDArray]]  # t -> each cell's group, and its merit within that
SECTORS = 72


def sector(t: NDArray, count: int = SECTORS) -> NDArray:
    """Which of `count` equal sectors of phase each t lies in. The first is centred on 0 degrees."""
    return np.rint(phase_deg(t) * count / 360).astype(np.int16) % count


def envelope(t: NDArray, count: int = SECTORS) -> NDArray:
    """The best |T|^2 in each sector (count,); 0 where there is no cell."""
    best = np.zeros(count)
    np.maximum.at(best, sector(t, count), np.abs(t).astype(float) ** 2)
    return best


def ranks(groups: NDArray, merit: NDArray) -> NDArray:
    """Each cell's place within its group; 0 is the best."""
    order = np.argsort(groups * (np.ptp(merit) + np.float64(1)) - merit)  # float32 would blur close merits
    places = np.empty(len(order), int)
    places[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return places


def draw(groups: NDArray, count: int, rng: Generator, weights: NDArray | None = None) -> NDArray:
    """`count` indices, with repeats, so that every group is equally likely; within a group, by `weights`."""
    weights = np.ones(len(groups)) if weights is None else weights
    order = np.argsort(groups, kind="stable")
    running = np.cumsum((weights / np.maximum(np.bincount(groups, weights), 1e-300)[groups])[order])
    return rng.permutation(order[np.searchsorted(running, (np.arange(count) + rng.random()) / count * running[-1])])


def keys(w: NDArray) -> NDArray:
    """A 64-bit hash (cell,) of each cell's geometry: sorting these is far quicker than sorting rows."""
    mixers = np.random.default_rng(0).integers(2**62, size=w.shape[1]) * 2 + 1
    return np.rint(w * 1e6).astype(np.int64) @ mixers


def distinct(w: NDArray) -> NDArray:
    """The index of the first copy of every cell, in order."""
    return np.sort(np.unique(keys(w), return_index=True)[1])


def unseen(w: NDArray, seen: NDArray) -> NDArray:
    """Which cells (cell,) are not among `seen`."""
    return ~np.isin(keys(w), keys(seen))


def mutate(stack: Stack, w: NDArray, rng: Generator) -> NDArray:
    """A neighbour of each cell, near or far, with about half its layers changed."""
    tokens, vocabulary = stack.tokens(w), len(stack.legs)
    # A short leg detunes a cell faster than a long one, so steps grow with the length.
    reach = np.exp(rng.uniform(np.log(0.02), np.log(0.6), (len(w), 1))) * (tokens + 0.15 * vocabulary) + 0.4
    steps = rng.standard_normal(w.shape, np.float32) * reach * (rng.random(w.shape, np.float32) < 0.6)
    return stack.legs[np.clip(np.rint(tokens + steps).astype(int), 0, vocabulary - 1)]


def by_degree(t: NDArray) -> tuple[NDArray, NDArray]:
    return sector(t, 360), np.abs(t) ** 2


def evolve(
    label: Label,
    stack: Stack,
    w: NDArray,
    solves: int,
    rng: Generator,
    grade: Grade = by_degree,
    keep: int = 200,
    limits: NDArray | None = None,
    t: NDArray | None = None,
) -> tuple[NDArray, NDArray]:
    """Improve the cells w in every group at once, with at most `solves` further labels. Returns w and t.

    Keeps the best `keep` of each group, and mutates them: those of rank r about as often as 1 / r, down to
    the best hundredth. So a large `keep` explores, and a small one climbs.
    `limits` (layer, 2) holds the least and greatest leg length of each layer. Give `t` if the labels of w are known.
    """
    rows, rounds = distinct(w), min(30, solves // 128)
    w, t = w[rows], label(w[rows]) if t is None else t[rows]
    for _ in trange(rounds, desc="search", leave=False, disable=None, delay=1):
        groups, merit = grade(t)
        places = ranks(groups, merit)
        w, t, groups, places = (x[places < keep] for x in (w, t, groups, places))
        children = mutate(stack, w[draw(groups, solves // rounds, rng, 1 / (places + keep / 100))], rng)
        both = np.concatenate([w, children if limits is None else np.clip(children, *limits.T)])
        children = both[distinct(both)[len(w) :]]
        if len(children):
            w, t = np.concatenate([w, children]), np.concatenate([t, label(children)])
    return w, t


def efficient_cells(
    label: Label, stack: Stack, count: int, floor_t2: NDArray, rng: Generator
) -> tuple[NDArray, NDArray]:
    """A fair sample (w, t) of all cells above floor_t2 (sector,), equally many at every phase. Some may repeat.

    Nested sampling: walkers start anywhere; each stage raises every sector's bar to the median of its walkers,
    copies those above it, and lets all take symmetric steps that stay above it, which keeps them uniform.
    """
    vocabulary, bar = len(stack.legs), np.zeros(SECTORS)
    tokens = rng.integers(vocabulary, size=(count, stack.depth))
    t, settled = label(stack.legs[tokens]), 0
    for _ in trange(8 * stack.depth, desc="sample", leave=False, disable=None, delay=1):
        sectors, t2 = sector(t), np.abs(t) ** 2
        for s in np.unique(sectors):
            bar[s] = min(np.median(t2[sectors == s]), floor_t2[s])
        alive = draw(sectors, count, rng, 1.0 * (t2 >= bar[sectors]))
        tokens, t = tokens[alive], t[alive]
        for _ in range(stack.depth + 1):
            reach = np.exp(rng.uniform(np.log(0.7), np.log(0.25 * vocabulary + 1), tokens.shape))
            steps = np.rint(rng.standard_normal(tokens.shape) * reach) * (rng.random(tokens.shape) < 0.4)
            moved = (tokens + steps.astype(int)) % vocabulary
            t_moved = label(stack.legs[moved])
            stay = np.abs(t_moved) ** 2 < bar[sector(t_moved)]
            tokens, t = np.where(stay[:, None], tokens, moved), np.where(stay, t, t_moved)
        settled += bool(np.all(bar[sectors] >= floor_t2[sectors]))
        if settled == 2:
            break
    above = np.abs(t) ** 2 >= floor_t2[sector(t)]
    chosen = np.flatnonzero(above)[draw(sector(t[above]), count, rng)] if above.any() else np.arange(count)
    return stack.legs[tokens[chosen]], t[chosen]
