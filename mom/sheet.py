"""One sheet, described by all that its table depends on."""

from typing import NamedTuple

from cell import Rect, Stack
from mom.green import Medium, medium_of
from mom.harmonics import (
    NO_MIRROR,
    Harmonics,
    Parity,
    Period,
    exact_limit,
    fundamental,
    low_harmonics,
)


class SheetSpec(NamedTuple):
    """The only input of table.build, and the key of its caches. It has no frequency or angle."""

    rects: tuple[Rect, ...]
    rects_are_openings: bool
    period: Period
    medium: Medium
    parity: Parity  # of the whole problem: the sheet alone may have more mirrors
    order: int  # the reduced basis answers to harmonics up to order * k1
    refine: int

    @property
    def unknowns_in_openings(self) -> bool:
        """Whether the unknowns are z x E in the openings, rather than currents on the metal.

        A resistive sheet has a tangential E everywhere, so its unknowns are always currents.
        """
        return self.rects_are_openings and self.medium.resistance == 0

    @property
    def k1(self) -> float:
        return fundamental(self.period)

    @property
    def kappa(self) -> float:
        """A typical k0 or q, which makes terms in different powers of those comparable in size."""
        return self.k1 / 4

    @property
    def tilt_axes(self) -> list[int]:
        """The axes (0 for x, 1 for y) along which the incident wave may be tilted."""
        return [axis for axis in (0, 1) if self.parity[axis] == NO_MIRROR]

    def harmonics(self) -> Harmonics:
        return low_harmonics(self.period, self.parity, self.order)


def spec_of(stack: Stack, n: int, parity: Parity, order: int, refine: int) -> SheetSpec:
    """The spec of stack.sheets[n]. That of a cross has no rects yet: they depend on the cell."""
    sheet = stack.sheets[n]
    return SheetSpec(
        rects=sheet.rects,
        rects_are_openings=sheet.kind == "opening",
        period=stack.period,
        medium=medium_of(stack, n, exact_limit(stack.period, order)),
        parity=parity,
        order=order,
        refine=refine,
    )
