"""A direct solver for a symmetric matrix whose sites are coupled only from strip to strip."""

from itertools import pairwise

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from scipy import linalg

from mom.array.spectrum import SINGLE


def inverse_of(matrix: NDArray) -> NDArray:
    """In single precision. A poor inverse is no fault here, so this does not warn of one."""
    factors, pivots, _ = linalg.lapack.cgetrf(matrix.T, overwrite_a=True)
    return linalg.lapack.cgetri(factors, pivots, lwork=64 * len(matrix), overwrite_lu=True)[0].T


class Banded:
    """Add its blocks, factor it, and then solve."""

    def __init__(self, strip: NDArray, size: int) -> None:
        """strip (site,) numbers the strips from 0, and each site has `size` unknowns."""
        self.strip = strip
        self.members = [np.flatnonzero(strip == n) for n in range(strip.max() + 1)]
        self.place = np.zeros(len(strip), int)
        for sites in self.members:
            self.place[sites] = np.arange(len(sites))
        counts = [len(sites) for sites in self.members]
        self.own = [np.zeros((n, size, n, size), SINGLE) for n in counts]
        self.to_next = [np.zeros((n, size, m, size), SINGLE) for n, m in pairwise(counts)]

    def add(self, rows: NDArray, columns: NDArray, blocks: NDArray) -> None:
        """Add blocks (pair, size, size), one to a row. The matrix is symmetric, so half will do."""
        for step, matrices in enumerate([self.own, self.to_next]):
            is_kept = self.strip[columns] == self.strip[rows] + step
            for n, matrix in enumerate(matrices):
                some = is_kept & (self.strip[rows] == n)
                matrix[self.place[rows[some]], :, self.place[columns[some]]] += blocks[some]

    def factor(self) -> None:
        self.inverses: list[NDArray] = []
        self.passed: list[NDArray] = []  # each inverse times the coupling to the next strip
        schur = np.zeros((), SINGLE)
        while self.own:
            own = rearrange(self.own.pop(0), "a i b j -> (a i) (b j)")
            self.inverses.append(inverse_of(own - schur))
            if self.to_next:
                coupling = rearrange(self.to_next.pop(0), "a i b j -> (a i) (b j)")
                self.passed.append(self.inverses[-1] @ coupling)
                schur = coupling.T @ self.passed[-1]

    def solve(self, b: NDArray) -> NDArray:
        """b and the answer are (site, size)."""
        parts = [b[sites].ravel() for sites in self.members]
        for n, passed in enumerate(self.passed):
            parts[n + 1] -= parts[n] @ passed
        parts = [inverse @ part for inverse, part in zip(self.inverses, parts, strict=True)]
        for n in reversed(range(len(self.passed))):
            parts[n] -= self.passed[n] @ parts[n + 1]
        x = np.empty_like(b)
        for sites, part in zip(self.members, parts, strict=True):
            x[sites] = part.reshape(len(sites), -1)
        return x
