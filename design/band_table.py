"""A table whose rows keep their relative phases over several cases: frequencies, or tolerances.

A shift that is common to all cells harms no lens. So each case has a free shift, and a cell's merit
is the least field that it adds in phase with its row, over the cases.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common import cells, phases
from design import search
from design.search import Found, Grades
from design.tolerances import Deviation, as_made

Labels = Callable[[NDArray], NDArray]  # w (cell, layer) -> t (cell, case)

SHIFT_FACTORS = np.linspace(0.4, 1.6, 13)  # on the cells' mean shifts, tried together
SHIFT_STEPS_RAD = np.radians([0, -12, -6, -3, 3, 6, 12])  # and then added to one case at a time
CONTENDERS = 3000  # cells that the shifts are tried on
STAGES = 3  # of the search, between which the shifts are chosen anew
KEEP = 60  # cells of each row
PLAIN_SHARE = 0.3  # of the solves, for finding efficient cells in the first case alone
BAND_STEP = 0.07  # of the frequency, at most, between those that are designed for
MAX_BAND_RATIO = 1.5  # of a band's highest frequency to its lowest
NOMINAL = Deviation()


class Case(NamedTuple):
    freq_ghz: float
    deviation: Deviation = NOMINAL


class Candidates(NamedTuple):
    w: NDArray  # (cell, layer)
    t: NDArray  # (cell, case)
    shifts_rad: NDArray  # (case,)

    def merits(self, rows: int) -> NDArray:
        """(row, cell), for rows evenly spaced in phase."""
        targets = np.exp(-2j * np.pi * np.arange(rows) / rows)
        shifted = self.t * np.exp(-1j * self.shifts_rad)
        by_case = [np.outer(targets, t).real for t in shifted.T]
        return np.min(by_case, axis=0)

    def table(self, rows: int = phases.SECTORS) -> Found:
        best = self.merits(rows).argmax(axis=1)
        return Found(self.w[best], self.t[best])


def band_points(band_ghz: tuple[float, float], step: float = BAND_STEP) -> list[float]:
    """Its ends, and enough between them that no step is over this share of the frequency."""
    low, high = band_ghz
    steps = math.ceil(math.log(high / low) / step - 1e-9)
    return np.linspace(low, high, steps + 1).round(9).tolist()


def mean_field(t: NDArray) -> NDArray:
    """What a lens of the table t (row, ...) radiates (...): each row less its target phase."""
    return np.tensordot(np.exp(-2j * np.pi * np.arange(len(t)) / len(t)), t, axes=1) / len(t)


def loss_db(t: NDArray) -> NDArray:
    """Of that field."""
    return -20 * np.log10(np.maximum(abs(mean_field(t)), 1e-10))


def labels_of(stack: Stack, cases: Sequence[Case], w: NDArray) -> NDArray:
    """t (cell, case) by the full-wave solver."""
    return np.hstack(
        [mom.solve(*as_made(stack, w, deviation), [freq_ghz]).t for freq_ghz, deviation in cases]
    )


def by_row(shifts_rad: NDArray, rows: int, t: NDArray) -> Grades:
    """Each of the cells t (cell, case) competes for the row nearest to its mean phase."""
    shifted = t * np.exp(-1j * shifts_rad)
    row = phases.sector(shifted.sum(axis=1), rows)
    in_phase = (shifted * np.exp(-2j * np.pi * row / rows)[:, None]).real
    return Grades(row, in_phase.min(axis=1))


def best_shifts(found: Found, rows: int, shifts_rad: NDArray | None) -> NDArray:
    """The shifts (case,) that the cells follow best, from these or from the cells' own."""
    least_field = abs(found.t).min(axis=1)
    places = phases.ranks(phases.sector(found.t[:, 0], rows), least_field)
    grades = (
        places
        if shifts_rad is None
        else np.minimum(places, by_row(shifts_rad, rows, found.t).places())
    )
    w, t = found.subset(np.argsort(grades, kind="stable")[:CONTENDERS])

    def merit(shifts_rad: NDArray) -> float:
        return Candidates(w, t, shifts_rad).merits(rows).max(axis=1).mean()

    if shifts_rad is None:
        mean_rad = np.angle(t[:, 0].conj() @ t)
        shifts_rad = max((factor * mean_rad for factor in SHIFT_FACTORS), key=merit)
    for case in np.tile(np.eye(t.shape[1])[1:], (2, 1)):
        shifts_rad = max((shifts_rad + step * case for step in SHIFT_STEPS_RAD), key=merit)
    return shifts_rad


def candidates(
    stack: Stack,
    cases: Sequence[Case],
    seeds: NDArray,
    solves: int,
    rows: int,
    rng: np.random.Generator,
) -> Candidates:
    """Good cells for every row, from the cells `seeds` and about so many solves."""
    labels = partial(labels_of, stack, cases)
    allowed = [stack.etchable_legs] * stack.depth
    plain = int(PLAIN_SHARE * solves)
    w = np.vstack([seeds[: plain // 4], cells.uniform(stack, plain // 4, rng)])
    w = search.snapped(w, allowed)

    def first_case(w: NDArray) -> NDArray:
        return labels_of(stack, cases[:1], w)[:, 0]

    found = search.evolve(first_case, stack, w, plain // 2, rng, allowed=allowed)
    each = (solves - plain) // len(cases) // (STAGES + 1)
    w = found.w[np.argsort(search.by_degree(found.t).places(), kind="stable")[: max(each, rows)]]
    found = Found(w, labels(w))
    shifts_rad = best_shifts(found, rows, None)
    for _ in range(STAGES):
        grade = partial(by_row, shifts_rad, rows)
        climbed = search.evolve(labels, stack, found.w, each, rng, grade, KEEP, allowed, found.t)
        both = climbed.joined(found)
        found = both.subset(cells.distinct(both.w))
        shifts_rad = best_shifts(found, rows, shifts_rad)
    return Candidates(*found, shifts_rad)
