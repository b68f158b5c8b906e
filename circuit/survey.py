"""Efficient cells at every phase, from which the default recipe selects and builds its corpus."""

import numpy as np
from numpy.typing import NDArray

from common import cells, phases
from common.networks import Surrogate
from common.phases import Label
from design import search
from design.search import Found

SCOUTS = 8192  # random cells that start a short search for what the stack can reach
SCOUT_LABELS = 6  # for each of them and each layer
# The sample's floor: a share of that reach, capped. It allows for the rough model's errors.
FLOOR_SHARE = 0.72
MAX_REACH = 0.9
LABELS_PER_KEPT = 50  # a longer search keeps more cells at each degree, and so explores wider


def survey(
    model: Surrogate, rough: Label, count: int, labels: int, rng: np.random.Generator
) -> Found:
    """An unbiased sample of `count` efficient cells, and all that a search from there visits.

    The far quicker semianalytical model, `rough`, draws the sample. The search then spends
    `labels` predictions of the surrogate.
    """
    stack = model.stack
    scouts = cells.uniform(stack, min(count, SCOUTS), rng)
    reach = phases.envelope(search.evolve(rough, stack, scouts, SCOUT_LABELS * scouts.size, rng).t)
    floor_t2 = FLOOR_SHARE * np.minimum(reach, MAX_REACH)
    sample = search.efficient_cells(rough, stack, count, floor_t2, rng)
    keep = max(search.KEEP, labels // LABELS_PER_KEPT)
    return search.evolve(model.label, stack, sample.w, labels, rng, keep=keep)


def share_of_best(t: NDArray, sectors: int) -> NDArray:
    """Each cell's |T|^2 (cell,) over the best in its sector of phase."""
    return np.abs(t) ** 2 / phases.envelope(t, sectors)[phases.sector(t, sectors)]
