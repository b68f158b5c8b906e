"""The copper that the solver refuses, and that which it solves beyond what has been checked."""

import math

from cell import C_MM_GHZ, Stack
from common.errors import BadInput
from common.files import File
from mom.pattern import narrowest
from mom.stackup import check_room, clear_spacing

# The copper's thickness over the narrowest trace, gap or spacer. docs/solver.md has the evidence.
CHECKED_RATIO = 0.6
CHECKED_RADIANS = 0.1  # of the copper's thickness, in the densest slab: the model drops its square
ROUNDING = 1 + 1e-6


class Unchecked(UserWarning):
    """The stack is solved, but lies outside the range in which the solver was checked."""


def check_copper(stack: Stack, where: File) -> None:
    """Refuse copper that the model does not describe. `where` names the stack."""
    t = stack.copper_thickness
    if t == 0:
        if stack.conductivity:
            value = f"conductivity = {stack.conductivity:g} with no thickness has no finite loss"
            remedy = "give copper_thickness, or conductivity = 0 for a perfect conductor"
            raise BadInput(f"{where}: {value}; {remedy}")
        return
    check_room(stack, where)
    for n in range(len(stack.sheets)):
        feature = narrowest(stack, n)
        if t > feature * ROUNDING:
            cause = f"is more than the narrowest trace or gap of sheet {n + 1}, {feature:g}"
            raise BadInput(f"{where}: copper_thickness = {t:g} {cause}, and cannot be etched")


def caveats(stack: Stack, freq_ghz: float) -> list[str]:
    """The ways in which the copper lies outside the checked range, up to this frequency."""
    t = stack.copper_thickness
    if t == 0:
        return []
    spaces = {"the clear space between two sheets": clear_spacing(stack)}
    features = [narrowest(stack, n) for n in range(len(stack.sheets))]
    spaces["the narrowest trace or gap"] = min(features, default=math.inf)
    checked = f"the solver was checked up to {CHECKED_RATIO}"
    found = [
        f"the copper is {t / width:.2f} as thick as {what}; {checked}"
        for what, width in spaces.items()
        if t / width > CHECKED_RATIO * ROUNDING
    ]
    k0 = 2 * math.pi * freq_ghz / C_MM_GHZ * stack.mm
    eps_max = max([1.0, *(slab.eps_r for slab in stack.slabs)])
    if k0 * math.sqrt(eps_max) * t > CHECKED_RADIANS:
        checked = (
            f"{CHECKED_RADIANS} radians in the densest slab, up to which the solver was checked"
        )
        found.append(f"the copper is thicker than {checked}")
    return found
