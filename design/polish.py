"""Verify the surrogate's best samples with the solver, and improve them by local search."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common import cells, phases
from common.phases import Label
from design import search
from design.search import Found, Grades
from design.verifier import Verifier

KEEP = 256  # cells for each target
MIN_TARGETS = 3  # a lone target has no neighbours to borrow good cells from, so it searches longer
# The solver gets about this long: more for more targets.
SECONDS = 3
SECONDS_PER_TARGET = 0.5
MIN_SOLVED = 4  # cells of each target, however slow the solver


class Polish(NamedTuple):
    labels: int  # for each target and layer
    limits: NDArray  # (layer, 2): the least and greatest leg length
    rng: np.random.Generator

    def climb(
        self,
        label: Label,
        stack: Stack,
        grade: Callable[[NDArray], Grades],
        labels: int,
        w: NDArray,
        t: NDArray | None = None,
    ) -> Found:
        return search.evolve(label, stack, w, labels, self.rng, grade, KEEP, self.limits, t)


def by_nearest_target(targets_deg: NDArray, t: NDArray) -> Grades:
    """Each cell competes for the nearest of the evenly spaced targets."""
    from_first = t * np.exp(-1j * np.radians(targets_deg[0]))
    nearest = phases.sector(from_first, len(targets_deg))
    return Grades(nearest, phases.merit(t, targets_deg[nearest]))


def verify(verifier: Verifier, w: NDArray, targets_deg: NDArray, polish: Polish) -> Found:
    """The distinct cells among w (cell, layer) and their offspring, with the verifier's t."""
    stack = verifier.stack
    targets = len(targets_deg)
    grade = partial(by_nearest_target, targets_deg)
    w = w[cells.distinct(w)]
    labels = polish.labels * stack.depth * max(MIN_TARGETS, targets)
    affordable = mom.affordable(stack, SECONDS + SECONDS_PER_TARGET * targets)
    if labels > affordable:
        # The surrogate does the long climb. The solver spends a quarter of its time on the
        # results, and the rest on the last steps.
        climbed = polish.climb(verifier.model.label, stack, grade, labels, w)
        each = max(MIN_SOLVED, affordable // 4 // targets)
        w = climbed.w[grade(climbed.t).places() < each]
        labels = affordable * 3 // 4
    verified = Found(w, verifier.label(w))
    polished = polish.climb(verifier.label, stack, grade, labels, verified.w, verified.t)
    both = polished.joined(verified)
    return both.subset(cells.distinct(both.w))
