"""The semianalytical circuit with learned corrections (eqs. C1 and C5).

The circuit's matrix is nearly right, and what it lacks is local: the fields of the caps couple
each layer to its neighbours. So each layer may move the matrix in a few fixed directions, by
amounts that are smooth in its own leg length and its neighbours'.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from einops import einsum, rearrange
from numpy.polynomial.chebyshev import chebvander
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from cell import Slab, Stack
from circuit.elimination import transmission
from circuit.features import Direction, features, prior_spread, share_of_range
from common.networks import ALL_FREQUENCIES

Coupling = Callable[[Stack, float], NDArray]  # as layers_sa.coupling
Loads = Sequence[Sequence[Callable[[NDArray], NDArray]]]  # as layers_sa.loads gives them

LOSS_SHARE = 0.05  # how large a correction's lossy part may be, against its reactive part
MAX_TERMS = 4  # in a correction's series over frequency
LOAD_POINTS_PER_STEP = 4  # of the leg grid, between which a load is interpolated


def board_slope(coupling: Coupling, stack: Stack, freq_ghz: float, quantity: str) -> NDArray:
    """The change of the matrix with the logarithm of all slabs' "eps_r" or "thickness"."""

    def scaled(factor: float) -> NDArray:
        layers = list(stack.layers)
        for n, layer in enumerate(layers):
            if isinstance(layer, Slab):
                layers[n] = replace(layer, **{quantity: getattr(layer, quantity) * factor})
        return coupling(replace(stack, layers=tuple(layers)), freq_ghz)

    step = 1e-4
    return (scaled(1 + step) - scaled(1 - step)) / (2 * step)


def directions(coupling: Coupling, stack: Stack, freq_ghz: float) -> NDArray:
    """The matrices D (layer, direction, N + 2, N + 2) of eq. C1. Only the upper triangle counts."""
    M = coupling(stack, freq_ghz)
    D = np.zeros((stack.depth, len(Direction), *M.shape), complex)
    for n in range(stack.depth):
        D[n, Direction.LOAD, n, n] = 1j  # so that a real amount is a reactance
        if n + 1 < stack.depth:
            D[n, Direction.NEXT, n, n + 1] = 1j
        if 0 < n < stack.depth - 1:
            D[n, Direction.ACROSS, n - 1, n + 1] = 1j
        D[n, Direction.PORTS, n, -2:] = M[n, -2:]
    D[:, Direction.PERMITTIVITY] = board_slope(coupling, stack, freq_ghz, "eps_r")
    D[:, Direction.THICKNESS] = board_slope(coupling, stack, freq_ghz, "thickness")
    return D


def frequency_series(freq_ghz: NDArray, terms: int) -> Tensor:
    """The first F (freq, term) of eq. C5: polynomials that shrink with the relative bandwidth."""
    middle = (freq_ghz.max() + freq_ghz.min()) / 2
    half_band = np.ptp(freq_ghz) / 2
    polynomials = chebvander((freq_ghz - middle) / (half_band or 1), terms - 1)
    return torch.tensor(polynomials * (2 * half_band / middle) ** np.arange(terms)).float()


class Circuit(nn.Module):
    """A correction is real (cell, layer, direction, part, term). Its parts are reactive and lossy.

    The buffers hold all of the semianalytical model, so a stored circuit needs no solver.
    """

    def __init__(self, stack: Stack, freq_ghz: NDArray) -> None:
        super().__init__()
        assert stack.cross
        self.stack = stack
        self.cross = stack.cross
        self.freq_ghz = freq_ghz
        self.terms = min(MAX_TERMS, len(freq_ghz))
        freqs = len(freq_ghz)

        # A symmetric matrix is stored as the entries of its upper triangle, row by row.
        entries = (stack.depth + 2) * (stack.depth + 3) // 2
        points = LOAD_POINTS_PER_STEP * (len(stack.legs) - 1) + 1
        amounts = stack.depth * len(Direction)
        self.matrix = nn.Buffer(torch.zeros(freqs, entries, dtype=torch.cfloat))  # M0
        self.moves = nn.Buffer(torch.zeros(freqs, entries, amounts, dtype=torch.cfloat))  # D
        self.loads = nn.Buffer(torch.zeros(freqs, stack.depth, points, dtype=torch.cfloat))  # Z
        self.spread = nn.Buffer(prior_spread(stack))  # sigma (direction, feature)
        # The coefficients theta (layer, direction, feature, part, term), which fit.py sets.
        self.table = nn.Buffer(torch.zeros(stack.depth, *self.spread.shape, 2, self.terms))
        self.frequency = nn.Parameter(frequency_series(freq_ghz, self.terms))

    def fill(self, coupling: Coupling, loads: Loads) -> None:
        """Take the matrices and the loads [freq][layer] from the semianalytical model."""
        rows, columns = np.triu_indices(self.stack.depth + 2)
        w = np.linspace(self.cross.leg_min, self.cross.leg_max, self.loads.shape[2])
        for f, freq_ghz in enumerate(self.freq_ghz):
            self.matrix[f] = torch.tensor(coupling(self.stack, freq_ghz)[rows, columns])
            D = torch.tensor(directions(coupling, self.stack, freq_ghz)[..., rows, columns])
            self.moves[f] = rearrange(D, "layer direction entry -> entry (layer direction)")
            self.loads[f] = torch.tensor(np.array([load(w) for load in loads[f]]))

    def load_at(self, w: Tensor, band: slice) -> Tensor:
        """Z (freq, layer, cell) of the cells w (cell, layer), by linear interpolation."""
        loads = self.loads[band]
        intervals = loads.shape[2] - 1
        place = share_of_range(self.cross, w).T * intervals
        below = place.long().clamp(0, intervals - 1).expand(len(loads), -1, -1)
        low = loads.gather(2, below)
        high = loads.gather(2, below + 1)
        return low + (high - low) * (place - below)

    def amounts(self, w: Tensor, extra: Tensor | float, band: slice = ALL_FREQUENCIES) -> Tensor:
        """Eq. C5: complex a (freq, layer, direction, cell). `extra` is the network's correction."""
        correction = extra + einsum(
            features(self.cross, w),
            self.table,
            "cell layer feature, layer way feature part term -> cell layer way part term",
        )
        reactive, lossy = einsum(
            correction,
            self.frequency[band],
            "cell layer way part term, freq term -> part freq layer way cell",
        )
        # The load itself goes in by the first direction, whose matrix holds a factor i.
        load = -1j * rearrange(self.load_at(w, band), "freq layer cell -> freq layer 1 cell")
        load = F.pad(load, (0, 0, 0, len(Direction) - 1))
        return torch.complex(reactive, LOSS_SHARE * lossy) + load

    def solve(self, amounts: Tensor, band: slice = ALL_FREQUENCIES) -> Tensor:
        """Eqs. C1 and C2: the amounts -> t (cell, freq)."""
        amounts = rearrange(amounts, "freq layer way cell -> freq (layer way) cell")
        M = torch.baddbmm(self.matrix[band, :, None], self.moves[band], amounts)
        return transmission(rearrange(M, "freq entry cell -> entry freq cell")).T

    def forward(
        self, w: Tensor, extra: Tensor | float = 0.0, band: slice = ALL_FREQUENCIES
    ) -> Tensor:
        return self.solve(self.amounts(w, extra, band), band)
