"""The default surrogate: a Bi-Mamba that corrects the circuit, and so never learns a resonance."""

import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor, nn

from cell import Stack
from circuit.circuit import Circuit
from circuit.features import OWN, Direction, own_features
from common.meta import BackboneSizes
from common.networks import ALL_FREQUENCIES, Surrogate

INPUT_SPREAD = 0.15  # features enter as large as their prior over this, so smooth ones lead
# One unit of the network's output, by direction, in the prior's spread of the coupling to the next
# layer. It learns only what the table left, and nothing of the whole board.
OUTPUT_UNIT = 0.1
OUTPUT_SHARES = (1, 1, 0.2, 0.2, 0, 0)
SMOOTHING = 1e-7  # rounds the tip of |error|, where it has no gradient


class CircuitSurrogate(Surrogate):
    """Each layer's token adds to that layer's corrections what a table of pairs cannot hold."""

    recipe = "default"

    def __init__(self, stack: Stack, freq_ghz: NDArray, sizes: BackboneSizes) -> None:
        super().__init__(stack, freq_ghz, sizes)
        width = sizes["width"]
        self.circuit = Circuit(stack, freq_ghz)
        self.embed = nn.Linear(OWN, width)
        self.position = nn.Parameter(0.1 * torch.randn(stack.depth, width))
        last = nn.Linear(4 * width, len(Direction) * 2 * self.circuit.terms)
        nn.init.zeros_(last.weight)  # so that it starts as the semianalytical model
        nn.init.zeros_(last.bias)
        self.heads = nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), last)
        spread = self.circuit.spread
        self.smooth = nn.Buffer(spread[Direction.LOAD, :OWN] / INPUT_SPREAD)
        scale = OUTPUT_UNIT * spread[Direction.NEXT].max() * torch.tensor(OUTPUT_SHARES)
        self.scale = nn.Buffer(scale[:, None, None])

    def mix(self, h: Tensor) -> Tensor:
        """Let the layers' tokens (cell, layer, width) learn of each other."""
        return self.backbone.both_ways(h)

    def hidden_matrices(self) -> list[Tensor]:
        """Those of `mix`, which Muon trains."""
        return self.backbone.projections()

    def corrections(self, w: Tensor) -> Tensor:
        """The g of eq. C5: w (cell, layer) -> (cell, layer, direction, part, term)."""
        h = self.embed(own_features(self.circuit.cross, w) * self.smooth) + self.position
        with self.autocast():  # corrections are small, so 16 bits are enough for the heads too
            outputs = self.heads(self.mix(h))
        layout = "cell layer (way part term) -> cell layer way part term"
        return rearrange(outputs, layout, way=len(Direction), part=2) * self.scale

    def forward(self, w: Tensor, band: slice = ALL_FREQUENCIES) -> Tensor:
        return self.circuit(w, self.corrections(w), band)

    def loss(self, w: Tensor, t: Tensor) -> Tensor:
        """Eq. C9: the mean of |error|. Its square would let a few resonances outweigh all else."""
        squared_error = torch.view_as_real(self(w) - t).square().sum(-1)
        return (squared_error + SMOOTHING).sqrt().mean()
