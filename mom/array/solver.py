"""The currents of an array under given fields. They have converged, or there is an error."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack, check_stack
from common import cells
from common.errors import BadInput
from mom.array.coarse import Coarse, Effort
from mom.array.gmres import gmres
from mom.array.lattice import FINITE
from mom.array.system import System
from mom.limits import check_copper

TOLERANCE = 3e-3  # of the residual: the gain of a lens then stands to 0.01 dB
PROBE_STEPS = 26  # without the preconditioner, which takes its shapes from them
STEPS = 150  # before a restart
SHORT_ROW = 20  # cells: such a supercell has few modes, and needs no preconditioner
SHORT_ROW_STEPS = 600
# The rounds of a solve. The first of each effort makes its preconditioner.
EFFORTS = [Effort(reach=1, shapes_per_sheet=8)] * 3 + [Effort(reach=2, shapes_per_sheet=10)] * 4


class Unconverged(BadInput):
    """No answer is better than one that only looks settled."""


class Solution(NamedTuple):
    currents: NDArray  # (unknown,)
    fields: NDArray  # (site, sheet, port): all that each cross answers to
    amounts: NDArray  # (site, sheet, port within a site): what radiates
    residual: NDArray  # (unknown,): what the currents lack of their answer to those fields


def is_solvable(stack: Stack) -> bool:
    return all(sheet.kind == "cross" for sheet in stack.sheets) and stack.depth > 0


def check_array(stack: Stack, w: NDArray) -> None:
    """Refuse what the array solver cannot take."""
    check_stack(stack)
    if not is_solvable(stack):
        raise BadInput('the stack: an array of unlike cells needs all copper to be "cross"')
    cells.check("w", stack, w)
    check_copper(stack, "the stack")


class Solver:
    """It keeps its preconditioner from one set of fields to the next."""

    def __init__(self, system: System, tolerance: float = TOLERANCE) -> None:
        self.system = system
        self.tolerance = tolerance
        self.coarse: Coarse | None = None
        self.effort: Effort | None = None
        self.steps = 0

    def improve(self, residual: NDArray, enough: float, effort: Effort) -> NDArray:
        """Currents that take away most of a residual."""
        apply = self.system.apply
        is_supercell = self.system.lattice.repeat != (FINITE, FINITE)
        if is_supercell and len(self.system.w) <= SHORT_ROW:
            outcome = gmres(apply, np.asarray, residual, enough, SHORT_ROW_STEPS)
        elif self.coarse and self.effort == effort:
            outcome = gmres(apply, self.coarse.correct, residual, enough, STEPS)
        else:
            self.coarse = None  # its memory is needed
            outcome = gmres(apply, np.asarray, residual, enough, PROBE_STEPS)
            if len(outcome.basis) == PROBE_STEPS:
                self.coarse = Coarse(self.system, outcome.slow_vectors(), effort)
                self.effort = effort
        self.steps += len(outcome.basis)
        return outcome.x

    def solve(self, incident: NDArray) -> Solution:
        """Under the fields (site, sheet, port within a site) of the bare board."""
        system = self.system
        within_site = system.spans[0]
        residual = system.answer(incident)
        length = float(np.linalg.norm(residual))
        currents = np.zeros_like(residual)
        if length == 0:
            return Solution(
                currents, np.zeros(system.shape, residual.dtype), 0 * incident, currents
            )
        for effort in EFFORTS:
            # The recurrence's residual drifts a little from the true one.
            currents += self.improve(residual, 0.95 * self.tolerance * length, effort)
            fields = -system.fields(currents)
            fields[..., within_site] += incident
            residual = system.answer(fields) - currents
            share = float(np.linalg.norm(residual)) / length
            if share <= self.tolerance:
                return Solution(
                    currents, fields, system.amounts(currents)[..., within_site], residual
                )
        left = f"its residual is {share:.2g} after {self.steps} steps, not {self.tolerance:g}"
        raise Unconverged(f"the solve of the array has not converged: {left}")
