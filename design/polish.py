"""Verify the surrogate's best samples with the solver, and improve them by local search."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from common import cells, phases
from design import search
from design.search import Found, Grades
from design.verifier import Verifier

KEEP = 256  # cells for each target
MIN_TARGETS = 3  # a lone target has no neighbours to borrow good cells from, so it searches longer
LEAST_GAIN = 2e-5  # in |T|^2, for which the search goes on
# However slow the solver, it gets about this long: more for more targets.
SECONDS = 3
SECONDS_PER_TARGET = 0.5


class Polish(NamedTuple):
    labels: int  # at most, for each target and layer
    allowed: list[NDArray]  # each layer's leg lengths
    rng: np.random.Generator


def by_nearest_target(targets_deg: NDArray, t: NDArray) -> Grades:
    """Each cell competes for the nearest of the evenly spaced targets."""
    from_first = t * np.exp(-1j * np.radians(targets_deg[0]))
    nearest = phases.sector(from_first, len(targets_deg))
    return Grades(nearest, phases.merit(t, targets_deg[nearest]))


def verify(verifier: Verifier, ranked: NDArray, targets_deg: NDArray, polish: Polish) -> Found:
    """The best of ranked (target, sample, layer) and their offspring, with the verifier's t."""
    stack = verifier.stack
    targets = len(targets_deg)
    affordable = mom.affordable(stack, SECONDS + SECONDS_PER_TARGET * targets)
    w = np.concatenate(ranked[:, : 1 + affordable // targets])
    w = w[cells.distinct(w)]
    verified = Found(w, verifier.label(w))
    labels = min(affordable, polish.labels * stack.depth * max(MIN_TARGETS, targets))
    grade = partial(by_nearest_target, targets_deg)
    polished = search.evolve(
        verifier.label,
        stack,
        w,
        labels,
        polish.rng,
        grade,
        KEEP,
        polish.allowed,
        verified.t,
        LEAST_GAIN,
    )
    both = polished.joined(verified)
    return both.subset(cells.distinct(both.w))
