"""The array solver and the lens's parts, timed inside one process on the paper's board."""

import pathlib
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

import mom
from benchmarks.rectangles import as_one_cell
from benchmarks.rows import Row
from cell import PAPER
from common import cells, phases
from design.band_table import Case
from design.tolerances import Deviation, Tolerances, as_made
from mom.array import supercell, waves
from mom.array.coupling import Coupling, coupling_of
from mom.array.reception import Path, returned_fields
from mom.array.smooth import smooth_of
from mom.harmonics import EVEN, ODD
from transmitarray import design, optimise, order
from transmitarray.assessment import Demands
from transmitarray.choice import Lut, load_lut
from transmitarray.layout import Aperture, Board, lay_out, period_mm
from transmitarray.optimise import Part, Problem

DEFLECTOR_CELLS = 8
OFFSETS = 3
STEPS = 60
REGISTRATION_MIL = 3


def seconds(job: Callable[[], object]) -> float:
    """Of the second run, when tables exist and modules are imported."""
    job()
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def efficiency(w: NDArray) -> float:
    orders = supercell.scatter(PAPER, w, 1, PAPER.freq_ghz)
    return abs(orders.t[orders.order == 1, 0][0]) ** 2


def deflector_path(coupling: Coupling, count: int) -> Path:
    """From a plane wave along the normal, through a row along y, into order +1."""
    lattice = supercell.row_lattice(coupling.stack, count, 1, (EVEN, ODD), np.zeros(2))
    smooth = smooth_of(coupling, lattice)
    normal = waves.waves_of(coupling.strata, np.zeros((2, 1)))
    incident = waves.drive(lattice, smooth.grid, normal, np.array([[0, 1]]))
    k = np.array([[0], [2 * np.pi / (count * lattice.period[1])]])
    meter = (
        waves.waves_of(coupling.strata, k).y_air ** 0.5 * [1, 0] / (count * np.prod(lattice.period))
    )
    return Path(coupling, smooth, incident, returned_fields(coupling, smooth, k, meter), 0)


def deflectors(lut: Lut, demands: Demands) -> list[NDArray]:
    """Endless rows (cell, layer) along E that send a plane wave into order +1, at several phases.

    They are designed as a lens is, and show what that gains where the slope is steepest.
    """
    stack = lut.stack
    count = DEFLECTOR_CELLS
    cases = design.cases_of(stack.freq_ghz, demands)
    table = design.first_table(lut, cases, Case(stack.freq_ghz, demands.nominal), seed=0)
    parts = []
    for n, (freq_ghz, deviation) in enumerate(cases):
        coupling = coupling_of(as_made(stack, table.w, deviation)[0], freq_ghz, like=stack)
        parts.append(Part(n, deflector_path(coupling, count), deviation, np.arange(count)))
    problem = Problem(stack, stack.etchable_legs, parts, len(parts))
    designs = []
    for offset in np.arange(OFFSETS) / OFFSETS:
        rows = np.rint((np.arange(count) + offset) / count * len(table.w)).astype(int)
        state = optimise.new_state(table.w[rows % len(table.w)])
        for step in range(STEPS):
            state = optimise.step(problem, state, optimise.pace_at(step / STEPS))
        designs.append(state.best_w)
    return designs


def deflector_rows(run: pathlib.Path) -> Iterator[Row]:
    """Eight cells along E at three phases: from the table, and designed with their neighbours."""
    lut = load_lut(run / "lut.npz", PAPER)
    step = phases.SECTORS // DEFLECTOR_CELLS
    plain = [lut.w[offset * step // OFFSETS :: step] for offset in range(OFFSETS)]
    yield Row("supercell of 8 cells", seconds(lambda: efficiency(plain[0])), "s")
    yield Row("deflector from the table, worst of 3 phases", min(map(efficiency, plain)), "")
    designed = deflectors(lut, Demands(None, Tolerances(0, 0, 0), Deviation()))
    yield Row("deflector designed, worst of 3 phases", min(map(efficiency, designed)), "")

    # Neighbouring sheets are moved apart along E, by the most that a board house allows.
    shifts = np.outer((-1) ** np.arange(PAPER.depth), [0, REGISTRATION_MIL / 2])
    for name, pair in (("first", designed[0][:2]), ("last", designed[0][-2:])):
        moved, still = (
            mom.solve(as_one_cell(PAPER, pair, 1, x), [[]], 20).t[0, 0] for x in (shifts, None)
        )
        yield Row(f"registration, its {name} two cells: change of T", abs(moved - still), "")


def rows(run: pathlib.Path) -> Iterator[Row]:
    yield from deflector_rows(run)
    layout = lay_out(PAPER, Aperture(*100 * period_mm(PAPER)))
    board = Board(layout, cells.uniform(PAPER, len(layout.places), np.random.default_rng(0)), 2.0)
    with tempfile.TemporaryDirectory() as folder:
        yield Row(
            "order files of 10,000 cells",
            seconds(lambda: order.write(pathlib.Path(folder), board)),
            "s",
        )
