"""Improve cells with their neighbours, by the array solver's slopes.

There is one objective: the least gain over some cases, each a frequency, a corner of the
tolerances and a polarisation. A case is the sum of some paths. Every site of a path takes its legs
from one row of the design, so the same steps serve a whole lens and a table in supercells.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from common import files
from common.errors import BadInput
from common.progress import Progress
from design.search import nearest
from design.tolerances import Deviation, as_made
from mom.array import reception
from mom.threads import in_threads
from transmitarray import whole

STEPS = 16  # unless a time is asked for
MOST_MINUTES = 7  # likewise
TOLERANCE = 0.08  # of the solves: the two together give the gain to about 0.01 dB
SOFTNESS_DB = 0.3  # cases this near the least count nearly as much
RATE = 0.025  # the longest step, as a share of a leg
SHORT_LEG = 0.27  # of the longest: added to a leg for that
LEAST_STEP = 0.5  # of the grid's
SLOPE_MEMORY = 0.7
SCALE_MEMORY = 0.9
FLOOR = 0.3  # of a row's typical slope: a leg that matters less than this moves more slowly


class Part(NamedTuple):
    case: int
    path: reception.Path
    deviation: Deviation
    rows: NDArray  # (site,): the row of the design that each site takes


class Problem(NamedTuple):
    stack: Stack
    legs: NDArray  # those that may be used, rising
    parts: list[Part]
    threads: int


class Budget(NamedTuple):
    minutes: float | None
    file: Path  # where the state is kept after each step
    job: list[str]  # only the same one takes it up

    def spent(self, state: State) -> float:
        """The share of it, if the next step takes as long as the others."""
        seconds = state.seconds * (1 + 1 / max(state.steps, 1))
        if self.minutes is None:
            return max(state.steps / STEPS, seconds / (60 * MOST_MINUTES))
        return seconds / (60 * self.minutes) if self.minutes else 1


class State(NamedTuple):
    """All that a later run needs to go on. The arrays are (row, layer)."""

    w: NDArray  # before rounding to the grid
    slope: NDArray  # running means of the objective's slope, and of its size
    scale: NDArray
    best_w: NDArray
    best_db: float
    first_db: float
    steps: int
    seconds: float


def new_state(w: NDArray) -> State:
    return State(w, np.zeros(w.shape), np.zeros(w.shape), w, -np.inf, -np.inf, 0, 0.0)


def saved_or_new(w: NDArray, budget: Budget) -> State:
    with suppress(BadInput, OSError):
        arrays, meta = files.load_arrays(budget.file, *State._fields)
        if meta.get("job") == budget.job and arrays["w"].shape == w.shape:
            print(f"{budget.file}: going on after step {arrays['steps']}", flush=True)
            return State._make(arrays[name][()] for name in State._fields)
    return new_state(w)


def evaluate(problem: Problem, token: NDArray) -> tuple[NDArray, NDArray]:
    """The gain in dB (case,) of the legs token (row, layer), and its slopes (case, row, layer)."""
    legs = problem.legs
    w, shorter, longer = legs[np.clip([token, token - 1, token + 1], 0, len(legs) - 1)]

    def legs_of(part: Part) -> NDArray:
        return as_made(problem.stack, np.array([w, shorter, longer])[:, part.rows], part.deviation)[
            1
        ]

    def solve(part: Part) -> reception.Changes:
        made = legs_of(part)
        return reception.changes(part.path, made[0], made[1:], TOLERANCE)

    for part in problem.parts:
        whole.build_tables(part.path.coupling, legs_of(part))
    cases = problem.parts[-1].case + 1
    amplitudes = np.zeros(cases, complex)
    slopes = np.zeros((cases, *w.shape), complex)
    for part, found in zip(
        problem.parts, in_threads(solve, problem.parts, problem.threads), strict=True
    ):
        amplitudes[part.case] += found.amplitude
        np.add.at(slopes[part.case], part.rows, found.by_leg[1] - found.by_leg[0])
    relative = slopes / amplitudes[:, None, None] / np.maximum(longer - shorter, 1e-12)
    return 20 * np.log10(abs(amplitudes)), 20 / np.log(10) * relative.real


def step(problem: Problem, state: State, pace: float) -> State:
    """Solve the design as it stands, keep it if it is the best, and move on at a pace up to 1."""
    legs = problem.legs
    token = nearest(legs, state.w)
    gains_db, slopes = evaluate(problem, token)
    weights = np.exp((gains_db.min() - gains_db) / SOFTNESS_DB)
    weights /= weights.sum()
    if state.steps == 0:
        state = state._replace(first_db=gains_db.min())
    if gains_db.min() > state.best_db:
        state = state._replace(best_w=legs[token], best_db=gains_db.min())

    # Adam's step, which is longer for a longer leg
    steps = state.steps + 1
    present = np.tensordot(weights, slopes, axes=1)
    slope = SLOPE_MEMORY * state.slope + (1 - SLOPE_MEMORY) * present
    scale = SCALE_MEMORY * state.scale + (1 - SCALE_MEMORY) * present**2
    typical = np.sqrt(scale / (1 - SCALE_MEMORY**steps))
    typical += FLOOR * typical.mean(axis=1, keepdims=True) + 1e-30
    longest = np.maximum(
        RATE * (state.w + SHORT_LEG * legs[-1]), LEAST_STEP * np.ptp(legs) / len(legs)
    )
    move = pace * longest * slope / (1 - SLOPE_MEMORY**steps) / typical
    w = np.clip(state.w + move, legs[0], legs[-1])
    return state._replace(w=w, slope=slope, scale=scale, steps=steps)


def pace_at(spent: float) -> float:
    """Steps shrink over the second half of the budget."""
    return min(1, 2 * (1 - spent))


def run(set_up: Callable[[], Problem], w: NDArray, budget: Budget) -> State:
    """Improve the legs w (row, layer). The best that was solved is kept, and so no worse than w."""
    state = saved_or_new(w, budget)
    if budget.spent(state) >= 1:
        return state
    problem = set_up()
    for part in problem.parts:  # once for a stack, and not counted as time spent
        legs = np.outer(problem.legs, np.ones(problem.stack.depth))
        whole.build_tables(part.path.coupling, as_made(problem.stack, legs, part.deviation)[1])
    with Progress("optimising", 1) as progress:
        while budget.spent(state) < 1:
            began = time.monotonic()
            state = step(problem, state, pace_at(budget.spent(state)))
            state = state._replace(seconds=state.seconds + time.monotonic() - began)
            files.save_arrays(budget.file, {"job": budget.job}, **state._asdict())
            progress.advance(min(1, budget.spent(state)) - progress.done)
    return state
