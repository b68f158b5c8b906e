"""The design of a lens: a table of like neighbours, a cell for each site, and optimisation."""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common.errors import BadInput
from design import band_table, likeness
from design.band_table import Case
from design.search import Found
from mom.array.solver import is_solvable
from transmitarray import choice, ideal, optics, optimise, spillover, supercells, whole
from transmitarray.assessment import Demands
from transmitarray.choice import Lut
from transmitarray.feed import POLARISATIONS
from transmitarray.layout import Mirrors
from transmitarray.optics import Condition, Lens, gain_db
from transmitarray.optimise import Budget, Part, Problem

MAX_OPTIMISED_CROSSES = 5000  # that are no mirror image; a larger lens has its table optimised
WINDOWS = 8  # along each axis, in which that is done
SEARCH_SECONDS = 8  # of a core, for the table's cells
RIMLESS_SHARE = 1 / 3
MAX_TABLE_LOSS_DB = 4.5  # against perfect cells; a table of two phases loses 3.9


class Design(NamedTuple):
    w: NDArray  # (site, layer)
    figures: dict[str, float]  # of the way there


def can_optimise(stack: Stack) -> bool:
    return is_solvable(stack) and len(stack.etchable_legs) > 1


def check_table(lens: Lens, lut: Lut, condition: Condition) -> None:
    """Refuse a table whose cells lack the phases that this lens needs, or pass too little."""
    paths = optics.paths(lens, condition.freq_ghz)
    t = ideal.transmission(lens, lut.w, condition)
    loss_db = gain_db(abs(paths)) - choice.choose(np.outer(paths, t)).gain_db
    if loss_db > MAX_TABLE_LOSS_DB:
        cause = f"its {len(t)} cells lose {loss_db:.1f} dB in this lens, over {MAX_TABLE_LOSS_DB}"
        raise BadInput(
            f"{lut.path}: {cause}; they lack phases or pass too little, and board.py finds a stack"
        )


def cases_of(design_ghz: float, demands: Demands) -> list[Case]:
    """The frequencies and boards that the lens is designed for."""
    freq_ghz = band_table.band_points(demands.band_ghz) if demands.band_ghz else [design_ghz]
    boards = (
        demands.tolerances.likely_ends(demands.nominal) if demands.tolerances else [demands.nominal]
    )
    return [Case(*pair) for pair in product(freq_ghz, boards)]


def conditions_of(lens: Lens, cases: list[Case]) -> list[Condition]:
    return [Condition(*case, jones) for case in cases for jones in POLARISATIONS[lens.pol]]


def first_table(lut: Lut, cases: list[Case], middle: Case, seed: int) -> Found:
    """Like neighbours that keep their phases in all cases, with their t in the `middle` one."""
    stack = lut.stack
    rng = np.random.default_rng(seed)
    seeds = np.vstack([lut.w, rng.permutation(lut.pool_w)])
    solves = mom.affordable(stack, SEARCH_SECONDS)
    all_cases = list(dict.fromkeys([middle, *cases]))
    found = band_table.candidates(stack, all_cases, seeds, solves, likeness.ROWS, rng)
    w, t = likeness.like_table(stack, found)
    return Found(w, t[:, 0])


def symmetric(lens: Lens, chosen: NDArray) -> NDArray:
    """The choices (site,), with each mirror image taking its original's."""
    mirrors = lens.beam.mirrors
    return chosen[lens.layout.is_listed(mirrors)][lens.layout.originals(mirrors)]


def rim_correction(lens: Lens, condition: Condition) -> complex:
    """A real board ends, and the solver's does not. The design aims between the two."""
    through_board, through_air = spillover.spillover_of(lens, condition)
    return RIMLESS_SHARE * (through_air - through_board)


def rows_for(lens: Lens, t: NDArray, condition: Condition) -> NDArray:
    """Each site's row (site,) of a table with t (row,)."""
    incident, radiated = supercells.fields_of(lens, condition)
    beyond = spillover.spillover_of(lens, condition).through_board + rim_correction(lens, condition)
    chosen = choice.choose(np.outer(incident * radiated, t), beyond).chosen
    return symmetric(lens, chosen)


def whole_parts(lens: Lens, conditions: list[Condition], mirrors: Mirrors) -> list[Part]:
    rows = np.arange(lens.layout.is_listed(mirrors).sum())
    parts = []
    for case, condition in enumerate(conditions):
        first, *others = whole.paths_of(lens, condition, mirrors)
        first = first._replace(direct=first.direct + rim_correction(lens, condition))
        parts += [Part(case, path, condition.deviation, rows) for path in (first, *others)]
    return parts


def window_parts(
    lens: Lens, conditions: list[Condition], mirrors: Mirrors, rows: NDArray
) -> list[Part]:
    parts = []
    for case, condition in enumerate(conditions):
        coupling = whole.coupling_for(lens, condition)
        incident, radiated = supercells.fields_of(lens, condition)
        for window in supercells.windows_of(lens, mirrors, WINDOWS):
            for linear, share in zip(whole.PARITIES, condition.jones, strict=True):
                if share:
                    # The windows along either axis stand for the listed sites, and so for the lens.
                    weight = abs(share) ** 2 * window.weight * 2 ** (sum(mirrors) - 1)
                    fields = supercells.Fields(weight * incident, radiated)
                    path, _ = supercells.path_of(coupling, window, fields, linear)
                    parts.append(Part(case, path, condition.deviation, rows[window.sites]))
    return parts


def from_table(lens: Lens, lut: Lut, demands: Demands) -> Design:
    """The table's own cells, each where it adds most by local periodicity."""
    condition = Condition(lens.layout.stack.freq_ghz, demands.nominal, POLARISATIONS[lens.pol][0])
    check_table(lens, lut, condition)
    label = partial(ideal.transmission, lens, condition=condition)
    w, replaced = choice.etchable(lut, label)
    chosen = choice.choose(np.outer(optics.paths(lens, condition.freq_ghz), label(w))).chosen
    return Design(w[symmetric(lens, chosen)], {"cells_replaced": replaced})


def with_neighbours(lens: Lens, lut: Lut, demands: Demands, budget: Budget, seed: int) -> Design:
    """Cells chosen for their likeness, and then optimised by full wave."""
    layout = lens.layout
    stack = layout.stack
    mirrors = lens.beam.mirrors
    middle_ghz = float(np.mean(demands.band_ghz or stack.freq_ghz))
    middle = Condition(middle_ghz, demands.nominal, POLARISATIONS[lens.pol][0])
    check_table(lens, lut, middle._replace(freq_ghz=stack.freq_ghz))
    cases = cases_of(stack.freq_ghz, demands)
    table = first_table(lut, cases, Case(middle_ghz, demands.nominal), seed)
    rows = rows_for(lens, table.t, middle)

    is_listed = layout.is_listed(mirrors)
    crosses = is_listed.sum() * stack.depth
    conditions = conditions_of(lens, cases)
    if crosses <= MAX_OPTIMISED_CROSSES and whole.fits(lens, mirrors):
        start = table.w[rows[is_listed]]
        rows = layout.originals(mirrors)
        parts = partial(whole_parts, lens, conditions, mirrors)
        threads = whole.threads_for(crosses)
    else:
        start = table.w
        parts = partial(window_parts, lens, conditions, mirrors, rows)
        threads = whole.threads_for(0)
    state = optimise.run(
        lambda: Problem(stack, stack.etchable_legs, parts(), threads), start, budget
    )
    figures = {"steps": state.steps, "optimised_by_db": state.best_db - state.first_db}
    return Design(state.best_w[rows], figures if state.steps else {})
