"""Real copper as corrections to an infinitely thin sheet: side walls (eq. 3) and loss (eq. 4).

This is the whole model of the copper. It knows nothing of the pattern or the grid.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from mom.lines import ETA0_OHM, Line

# N of eq. 3 is empirical. Its floor was fitted to two finite-element cells of the paper's board,
# and its growth with thickness / period to the capacitance of one gap's real cross-section.
MIN_WALL_N = 10
WALL_N_GROWTH = 1700


class Copper(NamedTuple):
    """The model's parameters. They are part of the key of every cached table."""

    thickness: float
    wall_n: float  # N of eq. 3

    def wall_admittance(self, filling: Line, opposite: Line, y_dielectric: NDArray) -> NDArray:
        """Y_w (mode,) of eq. 3: the copper as several thin sheets, tied together.

        `filling` is the adjacent medium that also fills the gaps in the copper, and `opposite` the
        other one. y_dielectric is Y, the admittance of all the slabs on both sides.
        """
        saturation = np.tanh(filling.gamma * self.thickness / self.wall_n)
        direct = filling.y * self.wall_n * saturation
        # The walls change the direct field, but not its images in farther interfaces.
        y_adjacent = filling.y + opposite.y
        return direct * (y_dielectric / y_adjacent) ** 2

    def loss_factor(self, kt: NDArray) -> NDArray:
        """What multiplies Z_s (mode,) in eq. 4.

        Current runs on both faces, hence the 2. Where it varies within the copper's thickness, as
        at an edge, it spreads over the side walls too.
        """
        return 1 / (2 + kt * self.thickness)


def copper_of(stack: Stack) -> Copper:
    wall_n = max(MIN_WALL_N, WALL_N_GROWTH * stack.copper_thickness / max(stack.period))
    return Copper(stack.copper_thickness, wall_n)


def surface_impedance(stack: Stack, k0: float) -> complex:
    """Z_s of eq. 4, which is 0 for a perfect conductor."""
    if stack.conductivity == 0:
        return 0j
    sigma = stack.conductivity * stack.mm / 1000 * ETA0_OHM  # per unit of length, times eta0
    gamma = (1 - 1j) * (k0 * sigma / 2) ** 0.5  # 1 / Re gamma is the skin depth
    z_thick = gamma / sigma
    if stack.copper_thickness == 0:
        return complex(z_thick)
    # Copper thinner than its skin depth tends to its DC resistance.
    return complex(z_thick / np.tanh(gamma * stack.copper_thickness / 2))
