"""One sheet, described by all that its table depends on."""

from typing import NamedTuple

from cell import Rect, Stack
from mom.copper import surface_impedance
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

KAPPA = 1 / 4  # times k1


class SheetSpec(NamedTuple):
    """The only input of table.build, and the key of its caches. It has no frequency or angle."""

    rects: tuple[Rect, ...]
    rects_are_openings: bool
    period: Period
    medium: Medium
    parity: Parity  # of the whole problem: the sheet alone may have more mirrors
    order: int  # the reduced basis answers to harmonics up to order * k1
    refine: int
    z_surface: float  # |Z_s| at k0 = kappa: the basis must know how far it rounds off the edges

    @property
    def unknowns_in_openings(self) -> bool:
        return self.medium.unknowns_in_openings

    @property
    def k1(self) -> float:
        return fundamental(self.period)

    @property
    def kappa(self) -> float:
        """A typical k0 or q, which makes terms in different powers of those comparable in size."""
        return KAPPA * self.k1

    @property
    def tilt_axes(self) -> list[int]:
        """The axes (0 for x, 1 for y) along which the incident wave may be tilted."""
        return [axis for axis in (0, 1) if self.parity[axis] == NO_MIRROR]

    def upright(self) -> SheetSpec:
        """The sheet either way up has one table, which is built for this spec."""
        if self.medium.is_upright:
            return self
        return self._replace(medium=self.medium.turned_over())

    def harmonics(self) -> Harmonics:
        return low_harmonics(self.period, self.parity, self.order)


def spec_of(stack: Stack, n: int, parity: Parity, order: int, refine: int) -> SheetSpec:
    """The spec of stack.sheets[n]. That of a cross has no rects yet: they depend on the cell."""
    sheet = stack.sheets[n]
    return SheetSpec(
        rects=sheet.rects,
        rects_are_openings=sheet.kind == "opening",
        period=stack.period,
        medium=medium_of(stack, n, exact_limit(stack.period, order), refine),
        parity=parity,
        order=order,
        refine=refine,
        z_surface=abs(surface_impedance(stack, KAPPA * fundamental(stack.period)).even),
    )
