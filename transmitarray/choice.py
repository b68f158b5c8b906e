"""Which cells of a look-up table (LUT) can be etched, and which of them goes to each site."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import common.cells
import mom
from cell import Stack, check_geometry
from common import files, responses
from common.errors import BadInput
from transmitarray import clearance
from transmitarray.clearance import Widths
from transmitarray.optics import gain_db

MAX_LUT_CELLS = 720  # every one is solved at each angle and frequency, and tried at each site
SLACK_MM = 1e-5  # outlines are rounded to nanometres, and a width at the limit must still pass
OFFSETS_DEG = np.arange(0, 360, 5)  # the phases of the beam that are tried


class Cells(NamedTuple):
    w: NDArray  # (cell, layer)
    t: NDArray  # complex (cell,), at normal incidence and the design frequency


class Lut(NamedTuple):
    path: Path
    stack: Stack
    freq_ghz: float
    cells: Cells
    pool: Cells  # the LUT's own cells, and then any spare ones that its file holds


class Etchable(NamedTuple):
    cells: Cells
    replaced: int  # how many of the LUT's cells were too fine


class Choice(NamedTuple):
    chosen: NDArray  # (site,): the index of the cell at each site
    gain_db: float


def load_lut(path: Path, expected: Stack | None = None) -> Lut:
    """A response file of crosses at one frequency, with its spare cells pool_w and pool_t."""
    table = responses.load(path, expected)
    stack, w, freq_ghz, t, _ = table
    check_geometry(stack, path)
    if not stack.depth or len(freq_ghz) != 1 or len(w) > MAX_LUT_CELLS:
        wanted = f"a table has up to {MAX_LUT_CELLS} cells of crosses at one frequency"
        raise BadInput(f"{path}: t is {t.shape}; {wanted}")
    arrays, _ = files.load_arrays(path)
    spare_w = common.cells.check(path, stack, arrays.get("pool_w", w))
    spare_t = arrays.get("pool_t", t[:, 0])
    if ("pool_w" in arrays) != ("pool_t" in arrays) or spare_t.shape != (len(spare_w),):
        raise BadInput(f"{path}: pool_w and pool_t must both be there, with one t for each cell")
    pool = Cells(np.concatenate([w, spare_w]), np.append(t, spare_t))
    if table.is_outdated:
        pool = Cells(pool.w, mom.solve(stack, pool.w, freq_ghz).t[:, 0])
    return Lut(path, stack, freq_ghz[0], Cells(w, pool.t[: len(w)]), pool)


def etchable(lut: Lut, limits: Widths) -> Etchable:
    """The LUT, with each cell that is finer than the limits replaced from the pool."""
    pool = lut.pool
    widths_mm = clearance.of_cells(lut.stack, pool.w)
    passes = np.all(widths_mm >= np.array(limits) - SLACK_MM, axis=1)
    if not passes.any():
        trace_mm, gap_mm = widths_mm.max(axis=0)
        asked = f"--min-trace-mm {limits.trace_mm:g} and --min-gap-mm {limits.gap_mm:g}"
        coarsest = "the coarsest, with fixed shapes cut at a rim,"
        found = f"{coarsest} have {trace_mm:.4f} and {gap_mm:.4f}"
        raise BadInput(f"{lut.path}: no cell keeps to {asked}; {found}")

    rows = np.arange(len(lut.cells.w))  # of the pool
    failing = rows[~passes[rows]]
    for row in failing:
        in_phase = np.real(pool.t * pool.t[row].conj())
        rows[row] = np.where(passes, in_phase, -np.inf).argmax()
    rows = np.unique(rows)
    return Etchable(Cells(pool.w[rows], pool.t[rows]), replaced=len(failing))


def choose(terms: NDArray) -> Choice:
    """The cells of the highest gain, given what each would add at each site (site, cell).

    Once the phase of the beam is fixed, the sites are independent: each takes the cell that adds
    most in that phase. The phase is free, so the best of many is kept.
    """
    sites = np.arange(len(terms))
    choices = []
    for offset in np.exp(1j * np.radians(OFFSETS_DEG)):
        chosen = np.real(terms * offset).argmax(axis=1)
        choices.append(Choice(chosen, gain_db(terms[sites, chosen])))
    return max(choices, key=lambda choice: choice.gain_db)
