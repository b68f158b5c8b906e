"""The spectral Green's function: the impedance that a mode of a sheet's current meets, eq. 4.

The dielectrics and the copper come together here. Nothing depends on a pattern or a lattice, so
any transverse wavenumbers will do.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack
from mom import lines
from mom.copper import Copper, copper_of


class Admittances(NamedTuple):
    """What a mode of the current sees, each (mode,)."""

    dielectric: NDArray  # Y: upwards plus downwards
    wall: NDArray  # Y_w of eq. 3

    @property
    def total(self) -> NDArray:
        return self.dielectric + self.wall


class Medium(NamedTuple):
    """What a sheet is made of and lies in. Each side lists its slabs from the sheet outwards."""

    filling_side: tuple[Slab, ...]  # its first slab also fills the gaps in the copper
    opposite_side: tuple[Slab, ...]
    copper: Copper
    resistance: float  # R of eq. 4, per square

    def admittances(self, kt: NDArray, tm: NDArray | bool, k0: NDArray | float) -> Admittances:
        dielectric = lines.input_admittance(self.filling_side, kt, tm, k0)
        dielectric = dielectric + lines.input_admittance(self.opposite_side, kt, tm, k0)
        filling = lines.line(self.filling_side[0], kt, tm, k0)
        opposite = lines.line(self.opposite_side[0], kt, tm, k0)
        return Admittances(dielectric, self.copper.wall_admittance(filling, opposite, dielectric))

    def field_impedance(self, kt: NDArray, tm: NDArray, k0: float, carried: NDArray) -> NDArray:
        """1 / (Y + Y_w) - [1 / Y] of eq. 4, with the bracket for the `carried` modes. kt > 0."""
        eps_max = max(slab.eps_r for slab in self.filling_side + self.opposite_side)
        # The wall term must stay a reactance, so modes near or past their onset take it at a lower
        # frequency, where they still decay in every slab. Such modes are all carried.
        k0_evanescent = np.minimum(k0, kt / (2 * eps_max) ** 0.5)
        y = self.admittances(kt, tm, k0_evanescent)
        return 1 / y.total - carried / y.dielectric

    def ohmic_impedance(self, kt: NDArray, z_surface: complex) -> NDArray:
        """Z_s / (2 + |k| t) + R of eq. 4."""
        return z_surface * self.copper.loss_factor(kt) + self.resistance


def medium_of(stack: Stack, n: int, kt: float) -> Medium:
    """The medium of stack.sheets[n], as harmonics beyond kt feel it with no other copper there."""
    count_above = sum(len(group) for group in lines.slab_groups(stack)[: n + 1])
    slabs = stack.slabs
    above = lines.within_reach(slabs[:count_above][::-1], kt)
    below = lines.within_reach(slabs[count_above:], kt)
    filling_side, opposite_side = sorted([above, below], key=filling_rank)
    resistance = stack.sheets[n].sheet_ohm / lines.ETA0_OHM
    return Medium(filling_side, opposite_side, copper_of(stack), resistance)


def filling_rank(side: tuple[Slab, ...]) -> tuple[float, list[tuple[float, float, float]]]:
    """The neighbour of lower permittivity fills the gaps.

    A tie is broken by the slabs alone, so that a sheet keeps its table when it is turned over.
    """
    return side[0].eps_r, [(slab.thickness, slab.eps_r, slab.tan_delta) for slab in side]
