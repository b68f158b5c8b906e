"""What the layers drawn so far do to the wave, by the circuit (eq. C11).

The generator need not learn a cascade then. It sees the reflection that the remaining layers must
cancel, and the phase that they must add.
"""

import torch
from einops import rearrange, repeat
from numpy.typing import NDArray
from torch import Tensor, nn

from circuit.circuit import Circuit
from circuit.features import Direction

FEATURES = 15
TYPICAL_CELLS = 64


class PartialCell(nn.Module):
    """A circuit whose loads depend on no neighbour, so that it can be solved layer by layer."""

    def __init__(self, depth: int, vocabulary: int) -> None:
        super().__init__()
        self.matrix = nn.Buffer(torch.zeros(depth + 2, depth + 2, dtype=torch.cfloat))
        self.loads = nn.Buffer(torch.ones(depth, vocabulary, dtype=torch.cfloat))

    @torch.no_grad()
    def fill(self, circuit: Circuit, freq: int, typical_w: NDArray) -> None:
        """Take a calibrated circuit's mean over some typical cells (cell, layer)."""
        band = slice(freq, freq + 1)
        w = torch.as_tensor(typical_w).to(circuit.table)
        legs = torch.as_tensor(circuit.stack.legs).to(w)
        mean = circuit.amounts(w, 0.0, band)[0].mean(-1)  # (layer, direction)
        mean[:, Direction.LOAD] = 0
        entries = circuit.matrix[freq] + circuit.moves[freq] @ mean.flatten()
        i, j = torch.triu_indices(*self.matrix.shape)
        self.matrix[i, j] = self.matrix[j, i] = entries
        for n, loads in enumerate(self.loads):
            varied = repeat(w, "cell layer -> (leg cell) layer", leg=len(legs)).clone()
            varied[:, n] = legs.repeat_interleave(len(w))
            amounts = circuit.amounts(varied, 0.0, band)[0, n, Direction.LOAD]
            loads[:] = 1j * rearrange(amounts, "(leg cell) -> leg cell", cell=len(w)).mean(1)

    def forward(self, tokens: Tensor, t: Tensor) -> Tensor:
        """The features (cell, n, FEATURES) after each of the first tokens (cell, n), given t."""
        M = self.matrix[:, :, None]
        waves = []
        for loads, token in zip(self.loads, tokens.T, strict=False):  # eliminate its current
            factors = M[0, 1:] / (M[0, 0] + loads[token])
            M = M[1:, 1:] - M[1:, 0, None] * factors
            waves.append(M[-2:, -1])
        through, back = rearrange(waves, "layer wave cell -> wave cell layer")
        through = through * t.sgn().conj()[:, None]
        turn = through.sgn()
        front = back * turn.conj() ** 2  # as the reflection on the lit side, if nothing is lost
        z = torch.stack([through, turn, turn**2, back, back.sgn(), back**2, front], -1)
        return torch.cat([z.real, z.imag, 2 * through.abs()[..., None] - 1], -1)
