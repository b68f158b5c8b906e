"""Where the sites of an array stand, and who stands beside whom.

An array may repeat along an axis, and may be its own mirror image. Only the sites that are no
image of another are listed, and have unknowns.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom.harmonics import NO_MIRROR, Parity, Period

FINITE = 0


class Images(NamedTuple):
    """The listed sites whose images stand at some places."""

    site: NDArray  # (place,)
    is_mirrored: NDArray  # bool (xy, place)
    factor: NDArray  # complex (place,): on the mirrored currents; 0 where the place is empty


class Lattice(NamedTuple):
    period: Period
    places: NDArray  # (site, xy), in periods; not negative along a mirrored axis
    parity: Parity = (NO_MIRROR, NO_MIRROR)  # of the charge
    repeat: tuple[int, int] = (FINITE, FINITE)  # in periods
    q: tuple[float, float] = (0.0, 0.0)  # a repeat of length L comes with exp(i q L)

    @property
    def has_mirror(self) -> NDArray:
        """bool (xy,)"""
        return np.array(self.parity) != NO_MIRROR

    @property
    def on_mirror(self) -> NDArray:
        """bool (site, xy): whether a site is its own image."""
        at_end = (2 * self.places == self.repeat) | (self.places == 0)
        return at_end & self.has_mirror

    @property
    def copies(self) -> NDArray:
        """(site,): how many sites each stands for."""
        return np.where(self.has_mirror & ~self.on_mirror, 2, 1).prod(axis=1)

    @property
    def slots(self) -> NDArray:
        """(site, xy): the column and the row of each site, from 0."""
        return np.rint(self.places - self.places.min(axis=0)).astype(int)

    def images(self, places: NDArray) -> Images:
        """Of the places (place, xy)."""
        first = self.places.min(axis=0)
        repeat = np.array(self.repeat)
        start = np.where(self.has_mirror, -repeat / 2, first) - 0.25
        turns = np.floor((places - start) / np.maximum(repeat, 1)) * (repeat != FINITE)
        within = places - turns * repeat
        is_mirrored = self.has_mirror & (within < 0)
        index = np.rint(np.where(is_mirrored, -within, within) - first).astype(int)

        listed = self.slots
        number = np.full(listed.max(axis=0) + 2, -1)  # its last column and row stay empty
        number[*listed.T] = np.arange(len(listed))
        site = number[*index.clip(-1, listed.max(axis=0) + 1).T]
        delay = np.exp(1j * (turns * repeat * self.period) @ self.q)
        sign = np.where(is_mirrored, self.parity, 1).prod(axis=1)
        return Images(site, is_mirrored.T, delay * sign * (site >= 0))
