"""eval.py's yardsticks: the best cells that a stack has, and a sample of all efficient ones."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common import cells, phases
from design import search
from design.search import Found

SOLVER_SECONDS = 30  # for any one of eval.py's tables
# For each unit of effort:
SEARCH_STARTS = 512
SEARCH_LABELS = 16384
SAMPLE_CELLS = 64
SOLVES = 25_000  # that those take together, roughly
# A cell is efficient above the first |T|^2, or on a poorer stack above a share of the limit.
EFFICIENT_T2 = 0.78
EFFICIENT_SHARE = 0.9


class Yardsticks(NamedTuple):
    best_t: NDArray  # (cell,), by the solver, of the best cells at every phase
    efficient_w: NDArray  # (cell, layer), flat in phase
    solves: int  # how many a table may spend


def measure(stack: Stack, pool: Found, effort: float, rng: np.random.Generator) -> Yardsticks:
    """Search on from the solved cells `pool`, and then sample the efficient cells."""
    solve = partial(mom.transmission, stack)
    solves = mom.affordable(stack, SOLVER_SECONDS)
    effort = min(effort, solves / SOLVES)

    random_w = cells.uniform(stack, math.ceil(SEARCH_STARTS * effort), rng)
    w, t = pool.joined(Found(random_w, solve(random_w)))
    found = search.evolve(solve, stack, w, int(SEARCH_LABELS * effort), rng, t=t)
    floor_t2 = np.minimum(EFFICIENT_T2, EFFICIENT_SHARE * phases.envelope(found.t))
    efficient = search.efficient_cells(
        solve, stack, math.ceil(SAMPLE_CELLS * effort), floor_t2, rng
    )
    return Yardsticks(found.t, efficient.w, solves)
