"""The default generator's corpus: mostly efficient cells, at every phase and up to the limit."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from circuit.survey import share_of_best, survey
from common import cells, phases
from common.networks import Surrogate
from common.phases import Label
from design import search
from design.search import Found

MAX_SAMPLE = 200_000
# A cell's shortfall is 1 - |T|^2 / (the best at its phase). Examples are flat over phase and over
# these classes of shortfall, which crowd near the limit.
SHORTFALL_EDGES = (*np.arange(0.01, 0.125, 0.01), 0.16, 0.25, 0.45, 0.7, 0.9)
POOR_SHORTFALL = 0.16
POOR_WEIGHT = 0.2
RARITY_FLOOR = 20  # added to a class's count, so that its few cells are not memorised
EXAMPLES_PER_CELL = 4
# Few cells have exactly a given t. Blurring log t by 1% in |T|^2 and 0.7 degrees lets more of
# them serve a target. The blur fades out towards the limit, which must stay sharp.
BLUR = (0.005, 0.012j)
SHARP_SHORTFALL = 0.05


class Examples(NamedTuple):
    """Draws from a corpus, in which a cell stands as often as it should be seen."""

    row: NDArray  # (example,): which of the corpus's cells
    target: NDArray  # complex (example,)


def labelled_cells(teacher: Surrogate, rough: Label, count: int, rng: np.random.Generator) -> Found:
    """About `count` labels: a fifth for a sample, the rest for a search, and 5% more at random."""
    efficient = survey(teacher, rough, min(count // 5, MAX_SAMPLE), count * 4 // 5, rng)
    plain = cells.uniform(teacher.stack, count // 20, rng)
    return efficient.joined(Found(plain, teacher.label(plain)))


def examples(t: NDArray, count: int, rng: np.random.Generator) -> Examples:
    """Training examples from a corpus of about `count` cells with the responses t (cell,)."""
    shortfall = 1 - share_of_best(t, 360)
    sectors = phases.sector(t)
    bins = sectors * (len(SHORTFALL_EDGES) + 1) + np.digitize(shortfall, SHORTFALL_EDGES)
    weights = np.where(shortfall > POOR_SHORTFALL, POOR_WEIGHT, 1)
    weights = weights / (np.bincount(bins)[bins] + RARITY_FLOOR)
    rows = search.draw(sectors, EXAMPLES_PER_CELL * count, rng, weights)
    fade = np.minimum(shortfall[rows] / SHARP_SHORTFALL, 1)
    blur = fade * (rng.standard_normal((len(rows), 2)) @ BLUR)
    return Examples(rows, t[rows] * np.exp(blur))
