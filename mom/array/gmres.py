"""The generalised minimal residual method, preconditioned from the right."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

Operator = Callable[[NDArray], NDArray]
SECOND_PASS = 0.1  # a vector that shrinks below this share is orthogonalised once more
TINY = 1e-30


class Outcome(NamedTuple):
    x: NDArray
    basis: NDArray  # (step, unknown): of the Krylov space
    hessenberg: NDArray  # (step + 1, step): the operator in that basis

    def slow_vectors(self) -> NDArray:
        """(unknown, step): the Krylov space, weighted to the vectors that the operator shrinks."""
        _, gains, mixtures = np.linalg.svd(self.hessenberg, full_matrices=False)
        return self.basis.T @ (mixtures.conj().T / gains).astype(self.basis.dtype)


def gmres(
    apply: Operator, precondition: Operator, b: NDArray, residual: float, steps: int
) -> Outcome:
    """Solve apply(x) = b until the residual is that short, or for that many steps. b is not 0."""
    length = float(np.linalg.norm(b))
    basis = np.empty((steps + 1, len(b)), b.dtype)  # only the rows in use take memory
    basis[0] = b / length
    hessenberg = np.zeros((steps + 1, steps), complex)
    left_null = np.ones(steps + 1, complex)  # of its columns so far: it grows as the residual falls
    for n in range(1, steps + 1):
        vector = apply(precondition(basis[n - 1]))
        before = np.linalg.norm(vector)
        for _ in range(2):
            shares = (basis[:n] @ vector.conj()).conj()
            vector -= shares @ basis[:n]
            hessenberg[:n, n - 1] += shares
            rest = max(float(np.linalg.norm(vector)), TINY)
            if rest > SECOND_PASS * before:
                break
        hessenberg[n, n - 1] = rest
        basis[n] = vector / rest
        left_null[n] = -left_null[:n] @ hessenberg[:n, n - 1] / rest
        if length <= residual * np.linalg.norm(left_null[: n + 1]):
            break
    hessenberg = hessenberg[: n + 1, :n]
    mixture = linalg.lstsq(hessenberg, length * np.eye(1, n + 1)[0], lapack_driver="gelsy")[0]
    return Outcome(precondition(mixture.astype(b.dtype) @ basis[:n]), basis[:n], hessenberg)
