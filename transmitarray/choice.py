"""A look-up table (LUT): reading it, keeping it to the rules, and giving each site its cell."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import common.cells
from cell import Rules, Stack, check_geometry
from common import files, responses
from common.errors import BadInput
from common.phases import Label
from design.tolerances import Deviation
from transmitarray import clearance
from transmitarray.optics import gain_db
lazy from design.matching import fitted_board

MAX_LUT_CELLS = 720  # every one is tried at each site
SLACK_MM = 1e-5  # outlines are rounded to nanometres, and a width at the limit must still pass
OFFSETS_DEG = np.arange(0, 360, 5)  # the phases of the beam that are tried


class Lut(NamedTuple):
    """Its cells are solved again wherever they are used, so it keeps no t."""

    path: Path
    stack: Stack  # at the table's frequency
    w: NDArray  # (cell, layer)
    pool_w: NDArray  # any spare cells that its file holds
    nominal: Deviation  # the board as the user's solver has it, if the table was made on that

    def with_rules(self, rules: Rules) -> Lut:
        return self._replace(stack=replace(self.stack, rules=rules))


class Etchable(NamedTuple):
    w: NDArray
    replaced: int  # how many of the LUT's cells were too fine


class Choice(NamedTuple):
    chosen: NDArray  # (site,): the index of the cell at each site
    gain_db: float


def load_lut(path: Path, expected: Stack | None = None) -> Lut:
    """A response file of crosses at one frequency, with any spare cells pool_w."""
    table = responses.load(path, expected)
    stack, w, freq_ghz, t, meta = table
    check_geometry(stack, path)
    if not stack.depth or len(freq_ghz) != 1 or len(w) > MAX_LUT_CELLS:
        wanted = f"a table has up to {MAX_LUT_CELLS} cells of crosses at one frequency"
        raise BadInput(f"{path}: t is {t.shape}; {wanted}")
    arrays, _ = files.load_arrays(path)
    pool_w = common.cells.check(path, stack, arrays.get("pool_w", w))
    nominal = Deviation()
    is_matched = meta["source"] == "surrogate" and "solves" in meta
    if is_matched or meta["source"] == "outside":
        nominal = Deviation(*map(float, fitted_board(table, design=0).deviation))
    return Lut(path, replace(stack, freq_ghz=float(freq_ghz[0])), w, pool_w, nominal)


def keeps_rules(stack: Stack, w: NDArray) -> NDArray:
    """bool (cell,)"""
    limits_mm = np.array(stack.house_rules) * stack.mm
    return np.all(clearance.of_cells(stack, w) >= limits_mm - SLACK_MM, axis=1)


def check_rules(lut: Lut) -> None:
    stack = lut.stack
    w = np.vstack([lut.w, lut.pool_w])
    if not keeps_rules(stack, w).any():
        trace_mm, gap_mm = clearance.of_cells(stack, w).max(axis=0)
        asked = "a trace of {:g} and a gap of {:g} mm".format(
            *np.array(stack.house_rules) * stack.mm
        )
        found = (
            f"the coarsest, with fixed shapes cut at a rim, have {trace_mm:.4f} and {gap_mm:.4f}"
        )
        raise BadInput(f"{lut.path}: no cell keeps to {asked}; {found}")


def etchable(lut: Lut, label: Label) -> Etchable:
    """The LUT, with each cell that is finer than the rules replaced from the pool."""
    passes = keeps_rules(lut.stack, lut.w)
    if passes.all():
        return Etchable(lut.w, 0)
    spare = np.vstack([lut.w, lut.pool_w])
    spare = spare[keeps_rules(lut.stack, spare)]
    in_phase = np.real(np.outer(label(lut.w[~passes]).conj(), label(spare)))
    w = np.vstack([lut.w[passes], spare[in_phase.argmax(axis=1)]])
    return Etchable(w[common.cells.distinct(w)], int(np.sum(~passes)))


def choose(terms: NDArray, beyond: complex = 0) -> Choice:
    """The cells of the highest gain, given what each would add at each site (site, cell).

    Once the phase of the beam is fixed, the sites are independent: each takes the cell that adds
    most in that phase. The phase is free, so the best of many is kept. `beyond` is added to all.
    """
    sites = np.arange(len(terms))
    choices = []
    for offset in np.exp(1j * np.radians(OFFSETS_DEG)):
        chosen = np.real(terms * offset).argmax(axis=1)
        choices.append(Choice(chosen, gain_db(np.append(terms[sites, chosen], beyond))))
    return max(choices, key=lambda choice: choice.gain_db)
