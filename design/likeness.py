"""A table whose neighbouring rows look alike, so that they still work side by side.

Many different cells meet each phase. A cap faces its neighbour's across a narrow gap, so a jump
from one family of cells to another is a defect in a lens. This finds the closed ring of rows with
the best merit less its total change of legs, by dynamic programming.
"""

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from design.band_table import Candidates
from design.search import Found

ROWS = 36
CHOICES = 100  # cells for each row
MERIT_SPAN = 0.1  # below a row's best, within which they are taken
CHANGE_COST = 0.002  # in mean field, for each factor e by which a leg changes round the ring
CAP_WIDTHS = 2  # a cap acts as if it were longer by so many traces


def varied(merit: NDArray, shape: NDArray) -> NDArray:
    """The indices of up to CHOICES good cells that are far apart, by their shapes (cell, layer)."""
    good = np.flatnonzero(merit >= merit.max() - MERIT_SPAN)
    appeal = np.exp((merit[good] - merit.max()) / MERIT_SPAN)
    chosen = [appeal.argmax()]
    distance = np.full(len(good), np.inf)
    for _ in range(min(CHOICES, len(good)) - 1):
        distance = np.minimum(distance, abs(shape[good] - shape[good[chosen[-1]]]).sum(axis=1))
        chosen.append((appeal * distance).argmax())
    return good[chosen]


def cheapest_ring(step_costs: list[NDArray]) -> list[int]:
    """The choice in each row, given the costs (choice, next row's choice) of all steps round."""
    total = np.where(np.eye(len(step_costs[0])), 0, np.inf)  # (first choice, present choice)
    came_from = []
    for costs in step_costs:
        through = total[:, :, None] + costs
        came_from.append(through.argmin(axis=1))
        total = through.min(axis=1)
    first = int(total.diagonal().argmin())
    ring = [first]
    for earlier in reversed(came_from):
        ring.append(earlier[first, ring[-1]])
    return ring[:0:-1]


def like_table(stack: Stack, found: Candidates) -> Found:
    """ROWS cells in order of phase, with their t (row, case)."""
    assert stack.cross
    shape = np.log(found.w + CAP_WIDTHS * stack.cross.trace)
    merits = found.merits(ROWS)
    choices = [varied(merit, shape) for merit in merits]
    step_costs = []
    for row, these in enumerate(choices):
        those = choices[(row + 1) % ROWS]
        change = abs(shape[these, None] - shape[those]).sum(axis=-1)
        step_costs.append(CHANGE_COST * change - merits[row, these, None] / ROWS)
    chosen = [these[n] for these, n in zip(choices, cheapest_ring(step_costs), strict=True)]
    return Found(found.w[chosen], found.t[chosen])
