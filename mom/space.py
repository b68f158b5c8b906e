"""Functions on the copper's surface: a function of x, times one of y, times a profile in z."""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom.axis import Functions

CHUNK_ENTRIES = 2**17  # of a Kronecker product at a time: 1 MB, which a core keeps in its cache


class Space(NamedTuple):
    """The products that are in use, sorted by profile."""

    x: Functions
    y: Functions
    profile: NDArray  # (function,)
    ix: NDArray  # (function,): an index into x
    iy: NDArray
    spectra: NDArray  # (function, harmonic): without the profile, on the low harmonics

    @property
    def size(self) -> int:
        return len(self.profile)

    @property
    def flat(self) -> NDArray:
        """(function,): the index among all products of x and y."""
        return self.ix * len(self.y.is_wall) + self.iy

    def blocks(self) -> list[tuple[int, slice]]:
        """Each profile that is in use, with its functions."""
        ends = np.bincount(self.profile).cumsum().tolist()
        spans = enumerate(pairwise([0, *ends]))
        return [(p, slice(start, end)) for p, (start, end) in spans if end > start]

    def numbering(self, profiles: int) -> NDArray:
        """(profile, x function, y function): the number of each function, or -1 if it is unused."""
        index = np.full((profiles, len(self.x.is_wall), len(self.y.is_wall)), -1)
        index[self.profile, self.ix, self.iy] = np.arange(self.size)
        return index

    def weighted_spectra(self, moments: NDArray) -> NDArray:
        """(function, harmonic), each times its profile's moment (harmonic, profile)."""
        return self.spectra * moments.T[self.profile]

    def spectra_by_profile(self, amounts: NDArray, profiles: int) -> NDArray:
        """(harmonic, profile, column) of the sums that amounts (function, column) describe."""
        spectra = np.zeros((profiles, amounts.shape[1], self.spectra.shape[1]), complex)
        for p, rows in self.blocks():
            spectra[p] = (amounts[rows].T @ self.spectra[rows].view(float)).view(complex)
        return np.moveaxis(spectra, -1, 0)


def space_of(x: Functions, y: Functions, active: NDArray) -> Space:
    """`active` is bool (profile, x function, y function)."""
    profile, ix, iy = np.nonzero(active)
    return Space(x, y, profile, ix, iy, x.spectra[ix] * y.spectra[iy])


def assemble(space: Space, weights: NDArray) -> NDArray:
    """The matrix of a kernel by eq. 10, from its weights (gaussian, profile, profile)."""
    matrix = np.zeros((space.size, space.size))
    if not weights.any():
        return matrix
    y_sums = np.ascontiguousarray(space.y.sums.swapaxes(1, 2))
    products = len(space.x.sums) * len(y_sums)
    chunk = max(1, CHUNK_ENTRIES // products)
    blocks = space.blocks()
    for p, rows in blocks:
        for q, columns in blocks:
            if q > p:
                break
            x_sums = space.x.sums * weights[:, p, q]
            wanted = space.flat[columns]
            for start in range(rows.start, rows.stop, chunk):
                some = slice(start, min(start + chunk, rows.stop))
                with_all = x_sums[space.ix[some]] @ y_sums[space.iy[some]]  # (row, x, y)
                matrix[some, columns] = with_all.reshape(-1, products).take(wanted, axis=1)
            if q < p:
                matrix[columns, rows] = matrix[rows, columns].T
    return matrix


def separable(space: Space, x: NDArray, y: NDArray, z: NDArray) -> NDArray:
    """The matrix that is the product of three: among functions of x, of y, and among profiles."""
    matrix = x[space.ix].take(space.ix, axis=1)
    matrix *= y[space.iy].take(space.iy, axis=1)
    for (p, rows), (q, columns) in product(space.blocks(), repeat=2):
        matrix[rows, columns] *= z[p, q]
    return matrix
