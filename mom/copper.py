"""How current and charge vary through the copper's thickness: the profiles of eq. 3.

A profile is a share of the whole on each "level". The first and last levels are the two faces,
and those between are bands of the side walls. Heights z run downwards from the copper's mid-plane.
This file knows nothing of the pattern or the grid.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from cell import Stack
from mom.lines import ETA0_OHM

# The profiles, in order. Only the first two add up to anything; all later ones are on the walls.
FACES = 0  # half on each face
WALL = 1
OPPOSED_FACES = 2  # half on the lower face, and minus half on the upper one
NET_PROFILES = 2

WALL_BANDS = 24  # they crowd towards the faces, and the outermost is 1/20,000 of the thickness
CORNER_EXPONENT = -1 / 3  # of the distance from a right-angled edge: Meixner's condition


class Copper(NamedTuple):
    """It is part of the key of every cached table."""

    thickness: float
    wall_terms: int  # of the series along the walls. With none, FACES is the only profile.

    @property
    def on_wall(self) -> NDArray:
        """bool (profile,)"""
        if self.wall_terms == 0:
            return np.array([False])
        return np.array([False, True, False] + [True] * (self.wall_terms - 1))

    @property
    def is_odd(self) -> NDArray:
        """bool (profile,): whether it changes sign about the mid-plane."""
        profile = np.arange(len(self.on_wall))
        return (profile == OPPOSED_FACES) | ((profile > OPPOSED_FACES) & (profile % 2 == 1))

    def levels(self) -> tuple[NDArray, NDArray]:
        """The top and the bottom of each level (level,), over the thickness."""
        evenly = np.linspace(-1, 1, WALL_BANDS + 1)
        bounds = np.sin(np.pi / 2 * np.sin(np.pi / 2 * evenly)) / 2
        return np.append(-0.5, bounds), np.append(bounds, 0.5)

    def profiles(self) -> NDArray:
        """(profile, level), eq. 3."""
        top, bottom = self.levels()
        faces = np.zeros(len(top))
        faces[[0, -1]] = 0.5
        if self.wall_terms == 0:
            return faces[None]
        u = top + bottom  # from -1 to 1
        height = bottom - top  # 0 on the faces
        from_corners = np.where(height > 0, 1 - u**2, 1)
        wall = height * from_corners**CORNER_EXPONENT
        wall /= wall.sum()
        # The further terms crowd into the corners, where they also serve the edges of the faces.
        crowded = wall / np.sqrt(from_corners)
        crowded /= crowded.sum()
        further = [crowded * special.eval_chebyt(n, u) for n in range(1, self.wall_terms)]
        further = [profile - profile.sum() * wall for profile in further]
        return np.array([faces, wall, faces * u, *further])

    def decay_between(self, k: NDArray) -> NDArray:
        """(k, profile, profile): the mean of exp(-k |z - z'|) over two profiles."""
        top, bottom = self.levels()
        kt = k[:, None] * self.thickness
        across = kt * (bottom - top)  # (k, level)
        clear = np.maximum(top[:, None] - bottom, top - bottom[:, None]).clip(min=0)
        mean = special.exprel(-across)  # of the decay from a level's nearer end
        over_clear = np.exp(-kt[:, None] * clear)  # (k, level, level)
        decay = mean[:, :, None] * over_clear * mean[:, None, :]
        same = np.arange(len(top))
        decay[:, same, same] = special.hyp1f1(1, 3, -across)  # 2 (x - 1 + exp(-x)) / x^2
        profiles = self.profiles()
        return profiles @ decay @ profiles.T

    def decay_from_faces(self, k: NDArray) -> tuple[NDArray, NDArray]:
        """The mean of exp(-k distance) from the upper face and the lower, each (k, profile)."""
        top, bottom = self.levels()
        kt = k[:, None] * self.thickness
        mean = special.exprel(-kt * (bottom - top))
        profiles = self.profiles()
        upper = mean * np.exp(-kt * (top + 0.5))
        lower = mean * np.exp(-kt * (0.5 - bottom))
        return upper @ profiles.T, lower @ profiles.T

    def moments(self, k: NDArray) -> NDArray:
        """(2, k, profile): the means of cosh(k z) and of sinh(k z) / k, eq. 5. k > 0."""
        upper, lower = self.decay_from_faces(k)
        half_growth = np.exp(k[:, None] * self.thickness / 2) / 2
        even = half_growth * (lower + upper) * ~self.is_odd
        odd = half_growth * (lower - upper) / k[:, None] * self.is_odd
        return np.array([even, odd])

    def enclosed_flux(self) -> NDArray:
        """(profile, profile): the integral over z of the product of two odd profiles' running sums.

        It is the inductance of a current that comes back through the thickness, enclosing its H.
        """
        top, bottom = self.levels()
        profiles = self.profiles() * self.is_odd[:, None]
        height = self.thickness * (bottom - top)
        halfway = profiles.cumsum(axis=1) - profiles / 2  # the running sum in each level's middle
        return (halfway * height) @ halfway.T + (profiles * height) @ profiles.T / 12

    def squared_density(self) -> NDArray:
        """(profile, profile): what multiplies Z_s. Walls integrate over their height, faces add."""
        top, bottom = self.levels()
        extent = self.thickness * (bottom - top)
        extent[extent == 0] = 1
        profiles = self.profiles()
        return profiles / extent @ profiles.T


class SurfaceImpedance(NamedTuple):
    """Z_s for currents that are even and odd about the mid-plane."""

    even: complex
    odd: complex


def surface_impedance(stack: Stack, k0: float) -> SurfaceImpedance:
    """It is 0 for a perfect conductor. Copper thinner than its skin depth tends to its DC value."""
    if stack.conductivity == 0:
        return SurfaceImpedance(0j, 0j)
    sigma = stack.conductivity * stack.mm / 1000 * ETA0_OHM  # per unit of length, times eta0
    gamma = (1 - 1j) * (k0 * sigma / 2) ** 0.5  # 1 / Re gamma is the skin depth
    z_thick = gamma / sigma
    saturation = complex(np.tanh(gamma * stack.copper_thickness / 2))
    return SurfaceImpedance(even=z_thick / saturation, odd=z_thick * saturation)
