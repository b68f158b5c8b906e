"""Where the copper lies in a stack, and what it leaves of the slabs.

A stack gives its sheets no height: each is a plane between two slabs. Copper beside air or foam
stands on the other slab's face, and any other is centred on its plane. Either way it takes its
room from its neighbours, and they fill its gaps.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from cell import Sheet, Slab, Stack
from common.errors import BadInput
from common.files import File
from mom.lines import permittivity

FOAM_EPS_R = 1.5  # below this a slab is air or foam: no resin that could bury copper is so low
NO_AIR = Slab(0.0, eps_r=1.0)
ROUNDING = 1e-9  # of the copper's thickness


class Stackup(NamedTuple):
    """The stack as built. groups[n] lies above sheet n, and groups[n + 1] below it.

    Each group runs from copper face to copper face. The first and the last end in air, of negative
    thickness if copper stands out: it leads back to the stack's face, where t and r are taken.
    """

    groups: list[list[Slab]]
    fillings: list[Slab]  # for each sheet: what fills its gaps, as thick as the copper

    def side(self, n: int, upwards: bool) -> list[Slab]:
        """The slabs beyond one face of sheet n, nearest first, with no other copper there."""
        slabs = list(self.groups[0])
        for m, filling in enumerate(self.fillings):
            if m == n:
                position = len(slabs)
            slabs += [filling, *self.groups[m + 1]]
        beyond = slabs[:position][::-1] if upwards else slabs[position + 1 :]
        return [slab for slab in beyond if slab.thickness > 0]


def slab_groups(stack: Stack) -> list[list[Slab]]:
    """The slabs before the first sheet, between each two sheets, and after the last."""
    groups: list[list[Slab]] = [[]]
    for layer in stack.layers:
        if isinstance(layer, Slab):
            groups[-1].append(layer)
        else:
            groups.append([])
    return groups


def share_above(above: Slab, below: Slab) -> float:
    """How much of the copper's thickness lies above its plane."""
    open_above = above.eps_r < FOAM_EPS_R
    open_below = below.eps_r < FOAM_EPS_R
    if open_above == open_below:
        return 0.5
    return 1.0 if open_above else 0.0


def filling_of(above: Slab, below: Slab, share: float, thickness: float) -> Slab:
    """The two media that the copper lies in, as one. The field in a gap runs along both."""
    eps = share * permittivity(above) + (1 - share) * permittivity(below)
    return Slab(thickness, eps_r=eps.real, tan_delta=eps.imag / eps.real)


def thinned(slab: Slab, by: float) -> Slab:
    return replace(slab, thickness=slab.thickness - by)


def stackup_of(stack: Stack) -> Stackup:
    t = stack.copper_thickness
    groups = slab_groups(stack)
    groups[0].insert(0, NO_AIR)
    groups[-1].append(NO_AIR)
    fillings = []
    for above, below in zip(groups[:-1], groups[1:], strict=True):
        share = share_above(above[-1], below[0])
        fillings.append(filling_of(above[-1], below[0], share, t))
        above[-1] = thinned(above[-1], share * t)
        below[0] = thinned(below[0], (1 - share) * t)
    return Stackup(groups, fillings)


def clear_spacing(stack: Stack) -> float:
    """The least distance between the facing sides of two sheets."""
    spacers = stackup_of(stack).groups[1:-1]
    return min((sum(slab.thickness for slab in slabs) for slabs in spacers), default=math.inf)


def check_room(stack: Stack, where: File) -> None:
    """Refuse copper that is too thick for the slabs beside it."""
    t = stack.copper_thickness
    copper = f"copper_thickness = {t:g}"
    built = [slab for group in stackup_of(stack).groups for slab in group][1:-1]  # without the air
    numbers = [n for n, layer in enumerate(stack.layers, start=1) if not isinstance(layer, Sheet)]
    for n, given, left in zip(numbers, stack.slabs, built, strict=True):
        if left.thickness < -ROUNDING * t:
            taken = f"{copper} takes {given.thickness - left.thickness:g} of it"
            rule = "slabs count to the mid-plane of buried copper"
            value = f"thickness = {given.thickness:g}"
            raise BadInput(f"{where}, layer {n}: {value}, but {taken}; {rule}")
    if clear_spacing(stack) <= ROUNDING * t:
        raise BadInput(f"{where}: {copper} makes two sheets touch")
