"""The choice of a stack, by what a lens of its best table would lose.

A climb over the stacks scores each by a quick table, for the band and the tolerances. The best
few are then tried at an angle and with unlike neighbours, and the winner gets a fine table.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import C_MM_GHZ, Stack
from common.errors import BadInput
from common.progress import Progress, track
from design import band_table, likeness, stacks
from design.band_table import Candidates, Case, labels_of, loss_db
from design.stacks import FIRST_POINT, PERIODS, Point, Specification
from mom.array import supercell
from mom.threads import in_threads

QUICK_LEGS = 14
FINE_LEGS = 48
QUICK_SECONDS = 1.2  # of a core, for a stack's quick table
FINE_SECONDS = 30
FEWEST_SOLVES = 2000
MOST_STACKS = 20  # in each climb
SLOWEST_RATE = 1000  # cells a second: sheets so close together are not worth a search
FINALISTS = 3
ANGLE_DEG = 30
ANGLE_ROWS = 12
DEFLECTOR_OFFSETS = 3
# The rim of a lens has the angle and the steep slope, and its centre has neither.
RIM_SHARE = 1 / 3
GOOD_DB = 1.0  # a table that loses more does not meet the specification


class Screened(NamedTuple):
    point: Point
    stack: Stack
    found: Candidates
    loss_db: float  # of its table, in the worst case


class Losses(NamedTuple):
    """In dB of the mean in-phase field. Each is beyond those before it; the last two are apart."""

    cells: float  # in the middle of the band: reflection, heat and missing phases
    band: float
    tolerances: float
    angle: float  # at ANGLE_DEG, the worse of TE and TM
    coupling: float  # in deflectors to about that angle, the mean of both planes

    @property
    def table_db(self) -> float:
        return self.cells + self.band + self.tolerances

    @property
    def lens_db(self) -> float:
        return self.table_db + RIM_SHARE * (self.angle + self.coupling)


class Finalist(NamedTuple):
    screened: Screened
    losses: Losses


def cases_of(spec: Specification) -> list[Case]:
    """More copper acts as a higher frequency, so each end of the band has its own worst board."""
    boards = spec.tolerances.likely_ends(band_table.NOMINAL)
    freq_ghz = band_table.band_points(spec.band_ghz)
    return [Case(f, boards[0] if f < spec.freq_ghz else boards[-1]) for f in freq_ghz]


def screen(spec: Specification, seed: int, job: tuple[Point, Stack]) -> Screened:
    point, stack = job
    solves = max(mom.affordable(stack, QUICK_SECONDS), FEWEST_SOLVES)
    rng = np.random.default_rng(seed)
    no_seeds = np.zeros((0, stack.depth))
    found = band_table.candidates(stack, cases_of(spec), no_seeds, solves, likeness.ROWS, rng)
    return Screened(point, stack, found, loss_db(found.table(likeness.ROWS).t).max())


def workable(spec: Specification, point: Point) -> Stack | None:
    stack = stacks.stack_at(spec, point, QUICK_LEGS)
    try:
        is_quick = stack and mom.cells_per_second(stack, spec.band_ghz[1]) >= SLOWEST_RATE
    except BadInput:  # too many modes even to count
        return None
    return stack if is_quick else None


def first_point(spec: Specification, has_air: bool) -> Point | None:
    """The workable one nearest to FIRST_POINT."""
    points = [Point(has_air, *FIRST_POINT)]
    for point in points:  # breadth first: the list grows
        if workable(spec, point):
            return point
        points += [other for other in point.neighbours() if other not in points]
    return None


def climb(spec: Specification, has_air: bool, seed: int, most: int) -> list[Screened]:
    """From a stack that is usually good, always on to the untried neighbours of the best."""
    start = first_point(spec, has_air)
    waiting = [start, *start.neighbours()] if start else []
    tried: dict[Stack, Screened] = {}
    with Progress("stacks with air gaps" if has_air else "solid stacks", most) as progress:
        while waiting and len(tried) < most:
            new = {
                stack: point
                for point in waiting[::-1]
                if (stack := workable(spec, point)) and stack not in tried
            }
            jobs = [(point, stack) for stack, point in reversed(new.items())][: most - len(tried)]
            for screened in in_threads(partial(screen, spec, seed), jobs):
                tried[screened.stack] = screened
                progress.advance()
            best = min(tried.values(), key=lambda screened: screened.loss_db)
            waiting = best.point.neighbours() if jobs else []
    return list(tried.values())


def table_losses(spec: Specification, stack: Stack, w: NDArray) -> tuple[float, float, float]:
    """Losses.cells, band and tolerances of the table w (row, layer)."""
    hardest = cases_of(spec)
    groups = [[Case(spec.freq_ghz)], [Case(case.freq_ghz) for case in hardest], hardest]
    worst_db = np.maximum.accumulate(
        [loss_db(labels_of(stack, cases, w)).max() for cases in groups]
    )
    cells, band, tolerances = np.diff(worst_db, prepend=0).tolist()
    return cells, band, tolerances


def rim_losses(screened: Screened) -> tuple[float, float]:
    """Losses.angle and coupling, by the array solver, for a table of like neighbours."""
    stack = screened.stack
    w = likeness.like_table(stack, screened.found).w
    some = w[:: len(w) // ANGLE_ROWS]

    def specular(cell: NDArray, pol: str) -> complex:
        orders = supercell.scatter(stack, cell[None], 0, stack.freq_ghz, ANGLE_DEG, pol=pol)
        return orders.t[orders.order == 0, 0][0]

    tilted = np.array([[specular(cell, pol) for pol in ("te", "tm")] for cell in some])
    angle_db = loss_db(tilted).max() - loss_db(mom.transmission(stack, some))

    count = round(C_MM_GHZ / stack.freq_ghz / stack.period[0] / np.sin(np.radians(ANGLE_DEG)))
    by_full_wave = []
    as_periodic = []
    for offset in np.arange(DEFLECTOR_OFFSETS) / DEFLECTOR_OFFSETS:
        row = w[np.rint((np.arange(count) + offset) / count * len(w)).astype(int) % len(w)]
        as_periodic.append(abs(band_table.mean_field(mom.transmission(stack, row))))
        for axis in (0, 1):
            orders = supercell.scatter(stack, row, axis, stack.freq_ghz)
            by_full_wave.append(abs(orders.t[orders.order == 1, 0][0]))
    coupling_db = 20 * np.log10(np.mean(as_periodic) / np.mean(by_full_wave))
    return max(float(angle_db), 0), max(float(coupling_db), 0)


def finalist(spec: Specification, screened: Screened) -> Finalist:
    w = screened.found.table(likeness.ROWS).w
    return Finalist(screened, Losses(*table_losses(spec, screened.stack, w), *rim_losses(screened)))


def best_few(spec: Specification, allows_air: bool, seed: int) -> list[Finalist]:
    """The best first."""
    constructions = [False, True] if allows_air else [False]
    most = MOST_STACKS // len(constructions)
    screened = [one for has_air in constructions for one in climb(spec, has_air, seed, most)]
    if not screened:
        widest = f"{PERIODS[-1]} wavelengths at {spec.band_ghz[1]:g} GHz"
        cause = f"leave no room for a cross in {widest}, or the cores are far too thin"
        raise BadInput(
            f"a trace of {spec.rules.min_trace:g} and a gap of {spec.rules.min_gap:g} mm {cause}"
        )
    screened.sort(key=lambda one: one.loss_db)
    finalists = [finalist(spec, one) for one in track(screened[:FINALISTS], "supercells")]
    return sorted(finalists, key=lambda one: one.losses.lens_db)


def fine_table(spec: Specification, best: Screened, seed: int) -> tuple[Stack, Candidates]:
    """The winner on a fine grid of legs. The first case is the nominal board in mid-band."""
    stack = stacks.stack_at(spec, best.point, FINE_LEGS) or best.stack
    cases = list(dict.fromkeys([Case(spec.freq_ghz), *cases_of(spec)]))
    by_merit = np.argsort(
        band_table.by_row(best.found.shifts_rad, likeness.ROWS, best.found.t).places()
    )
    seeds = stack.cells(stack.tokens(best.found.w[by_merit]))
    solves = max(mom.affordable(stack, FINE_SECONDS), FEWEST_SOLVES)
    rng = np.random.default_rng(seed)
    return stack, band_table.candidates(stack, cases, seeds, solves, likeness.ROWS, rng)


def advice(spec: Specification, losses: Losses, allows_air: bool) -> list[str]:
    """What would help most, if the table loses too much."""
    if losses.table_db <= GOOD_DB:
        return []
    more = "more layers" if allows_air else "more layers, or --air-gaps"
    remedies = [
        (losses.cells, "the cells lose", f"{more}, or a laminate of less loss"),
        (losses.band, "the band costs", f"{more}, or a narrower band"),
        (losses.tolerances, "the tolerances cost", "closer etching, or a laminate of closer eps_r"),
    ]
    lines = [f"No stack was found that loses under {GOOD_DB:g} dB. This is the best, in which"]
    for db, cause, remedy in sorted(remedies, reverse=True):
        if db >= losses.table_db / 4:
            lines.append(f"  {cause} {db:.2f} dB: try {remedy}")
    return lines
