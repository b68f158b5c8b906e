"""eval.py's yardsticks: the best cells that a stack has, and a sample of all efficient ones."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from common import cells, phases
from common.networks import Surrogate
from design import search
from design.search import Found

SOLVER_SECONDS = 30  # for any one of eval.py's tables
# For each unit of effort:
SEARCH_STARTS = 512
SEARCH_LABELS = 16384
SAMPLE_CELLS = 64
SOLVES_TO_GUIDE = 30_000  # if fewer are affordable, the surrogate guides the searches
SOLVED_PER_DEGREE = 3
# A cell is efficient above the first |T|^2, or on a poorer stack above a share of the limit.
EFFICIENT_T2 = 0.78
EFFICIENT_SHARE = 0.9


class Yardsticks(NamedTuple):
    best_t: NDArray  # (cell,), by the solver, of the best cells at every phase
    efficient_w: NDArray  # (cell, layer), flat in phase
    by_surrogate: bool  # whether it guided the searches
    solves: int  # how many a table may spend


def measure(model: Surrogate, pool: Found, effort: int, rng: np.random.Generator) -> Yardsticks:
    """Search on from the solved cells `pool`, and then sample the efficient cells."""
    stack = model.stack
    solve = partial(mom.transmission, stack)
    solves = mom.affordable(stack, SOLVER_SECONDS)
    by_surrogate = solves <= SOLVES_TO_GUIDE * effort
    guide = model.label if by_surrogate else solve

    starts = np.concatenate([pool.w, cells.uniform(stack, SEARCH_STARTS * effort, rng)])
    found = search.evolve(guide, stack, starts, SEARCH_LABELS * effort, rng)
    best_w = found.w[search.by_degree(found.t).places() < SOLVED_PER_DEGREE]
    best_t = np.concatenate([solve(best_w), pool.t])

    floor_t2 = np.minimum(EFFICIENT_T2, EFFICIENT_SHARE * phases.envelope(best_t))
    efficient = search.efficient_cells(guide, stack, SAMPLE_CELLS * effort, floor_t2, rng)
    return Yardsticks(best_t, efficient.w, by_surrogate, solves)
