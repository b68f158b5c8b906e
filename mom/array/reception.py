"""What a receiver behind an array gets, and how that changes with every leg: eq. A15."""

from typing import NamedTuple

import numpy as np
from einops import einsum
from numpy.typing import NDArray

from mom.array import waves
from mom.array.coupling import Coupling
from mom.array.kernel import BOTTOM
from mom.array.smooth import Smooth
from mom.array.solver import Solution, Solver
from mom.array.spectrum import real_product
from mom.array.system import System, crosses_of, responses_of


class Path(NamedTuple):
    """From a source through any cells on a lattice to a receiver, at one frequency."""

    coupling: Coupling
    smooth: Smooth
    incident: NDArray  # (site, sheet, port): the source's field in the bare board
    returned: NDArray  # the same of the wave that the receiver would send
    direct: complex  # what the receiver gets through the bare board

    def solver(self, w: NDArray, tolerance: float) -> Solver:
        return Solver(System(self.coupling, self.smooth, w), tolerance)

    def amplitude(self, forward: Solution) -> complex:
        by_site = einsum(self.returned, forward.amounts, "site s port, site s port -> site")
        return self.direct + complex(self.smooth.lattice.copies @ by_site)


class Changes(NamedTuple):
    amplitude: complex
    by_leg: NDArray  # (alternative, site, sheet): what it gains if one leg alone is changed


def returned_fields(coupling: Coupling, smooth: Smooth, k: NDArray, meter: NDArray) -> NDArray:
    """Path.returned of a receiver that sums meter (wave, pol) times the transmitted spectrum."""
    backwards = waves.waves_of(coupling.strata, -k)
    # Along the normal the unit vectors do not turn round with k.
    turned = einsum(waves.unit_vectors(k), waves.unit_vectors(-k), "w pol xy, w pol xy -> w pol")
    return waves.drive(
        smooth.lattice, smooth.grid, backwards, -turned * meter / (2 * backwards.y_air), BOTTOM
    )


def own_shares(coupling: Coupling, w: NDArray, forward: Solution, backward: Solution) -> NDArray:
    """(site, sheet): each cross's share in the amplitude with the leg w, in unchanged fields."""
    crosses, which = crosses_of(coupling, w)
    shares = np.zeros(w.shape, complex)
    for n, response in enumerate(responses_of(coupling, crosses)):
        some = which == n
        driven = real_product(forward.fields[some], response.amounts.T) @ response.inverse
        felt = real_product(backward.fields[some], response.amounts.T)
        shares[some] = einsum(driven, felt, "cross member, cross member -> cross")
    return shares


def changes(path: Path, w: NDArray, alternatives: NDArray, tolerance: float) -> Changes:
    """The amplitude of the cells w (site, sheet), and to first order that of other legs.

    Two solves price every leg of the alternatives (alternative, site, sheet).
    """
    solver = path.solver(w, tolerance)
    forward = solver.solve(path.incident)
    backward = solver.solve(path.returned)
    present, *others = (
        own_shares(path.coupling, legs, forward, backward) for legs in (w, *alternatives)
    )
    copies = path.smooth.lattice.copies[:, None]
    # With the backward currents as weights, the forward solve's residual is made up for.
    missed = solver.system.reaction(backward.currents, forward.residual)
    return Changes(path.amplitude(forward) + missed, (np.array(others) - present) * copies)
