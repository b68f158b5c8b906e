"""The VAE of Fig. 5: reflection -> encoder -> z -> generator -> shape -> decoder -> reflection.

The decoder stands in for the solver. The paper's gives the curve itself. The default one gives a
circuit, whose reflection has a closed form: time goes as exp(-iwt), and admittances are relative.
"""

from typing import Literal, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from cell import C_MM_GHZ, Slab
from fss import shapes
from fss.board import FREQUENCIES, PAPER, Board
from fss.dataset import decibels
from fss.shapes import BARS, CLASSES, CROSS, DIMENSIONS, MASK_SIDE, NO_BARS

Prior = Literal["classes", "single"]

LATENT = 16  # dimensions of z, as in the paper
WIDTH = 128  # of every hidden layer
TYPICAL_DB = 5  # of a reflection's loss, and of its spread
POLES = 6  # resonators in the decoder's circuit
# The mean of each class's prior, in every dimension. Neighbours are two standard deviations apart.
CLASS_CENTRES = (-3.0, -1.0, 1.0, 3.0)
# The weights from one hidden layer to the next. `mlp` puts its linear layers at the even places.
HIDDEN_MATRICES = (
    "encoder.2.weight",
    "encoder.4.weight",
    "generator.2.weight",
    "decoder.2.weight",
    "decoder.4.weight",
    "decoder.6.weight",
)


class Posterior(NamedTuple):
    """The Gaussian from which z is drawn."""

    mean: Tensor  # (cell, LATENT)
    log_variance: Tensor


class Generated(NamedTuple):
    logits: Tensor  # (cell, class): the paper's C'
    u: Tensor  # (cell, DIMENSIONS): D'


def mlp(inputs: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    layers = [nn.Linear(inputs, WIDTH), nn.SiLU()]
    for _ in range(hidden_layers - 1):
        layers += [nn.Linear(WIDTH, WIDTH), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, outputs))


def resonators(poles: Tensor, frequency: Tensor) -> Tensor:
    """The admittance (cell, freq) of series RLC branches in parallel, from poles (cell, 3 POLES).

    Each branch gives strength s / (omega^2 + s^2 + damping s), with `frequency` (freq,) in units of
    the band's centre. The exponentials keep R, L and C positive, and so the circuit passive. Their
    offsets start an untrained decoder with weak, sharp resonances from 0.37 to 2.7.
    """
    log_strength, detuning, log_damping = rearrange(
        poles, "cell (part pole) -> part cell pole 1", pole=POLES
    )
    log_omega = torch.linspace(-1, 1, POLES, device=poles.device)[:, None] + detuning / 4
    omega = log_omega.exp()
    strength = (log_strength - 2).exp()
    damping = (log_damping - 3).exp()
    s = -1j * frequency
    branches = strength * s / (omega**2 + s * s + s * damping)
    return branches.sum(dim=1)


def board_admittance(slab: Slab, freq_ghz: Tensor) -> Tensor:
    """(freq,): looking into the board, a transmission line that ends in free space."""
    n = complex(slab.eps_r, slab.eps_r * slab.tan_delta) ** 0.5  # the refractive index
    gamma = -2j * torch.pi * freq_ghz / C_MM_GHZ * n
    tanh = torch.tanh(gamma * slab.thickness)
    return n * (1 + n * tanh) / (n + tanh)


def circuit_reflection(board: Board, kind: Tensor, poles: Tensor, freq_ghz: Tensor) -> Tensor:
    """Complex r (cell, freq) of a sheet of resonators in shunt with the board."""
    y = resonators(poles, freq_ghz / board.centre_ghz)
    # By Babinet's principle, the admittances of a patch and of its slot multiply to 4.
    y_sheet = torch.where(shapes.is_patch(kind)[:, None], 4 * y, 1 / y)
    return 2 / (1 + y_sheet + board_admittance(board.slab, freq_ghz)) - 1


class VAE(nn.Module):
    """A subclass says how the decoder's features become a curve."""

    def __init__(self, prior: Prior, board: Board) -> None:
        super().__init__()
        self.board = board
        shape_size = len(CLASSES) + DIMENSIONS
        self.encoder = mlp(2 * FREQUENCIES, 2 * LATENT, hidden_layers=3)
        self.generator = mlp(LATENT, shape_size, hidden_layers=2)
        self.side = mlp(LATENT, MASK_SIDE**2, hidden_layers=1)  # the side generator, z -> S'
        self.decoder = mlp(shape_size, WIDTH, hidden_layers=3)
        self.mask = nn.Linear(WIDTH, MASK_SIDE**2)  # the decoder's S''
        centres = torch.tensor(CLASS_CENTRES)
        if prior == "single":
            centres = torch.zeros(len(CLASSES))
        self.centres = nn.Buffer(centres[:, None])  # (class, 1): the priors' means

    def encode(self, db: Tensor) -> Posterior:
        """From the reflection in dB (cell, freq), at the board's frequencies."""
        # Decibels show the nulls and magnitudes the peaks. Both are scaled to lie about zero.
        magnitude = 10 ** (db / 20)
        inputs = torch.cat([db / TYPICAL_DB + 1, 4 * magnitude - 3], dim=-1)
        mean, log_variance = self.encoder(inputs).chunk(2, dim=-1)
        return Posterior(mean, log_variance)

    def generate(self, z: Tensor) -> Generated:
        logits, unbounded = self.generator(z).split([len(CLASSES), DIMENSIONS], dim=-1)
        return Generated(logits, unbounded.sigmoid())

    def decode(self, kind: Tensor, u: Tensor) -> Tensor:
        """The decoder's features (cell, WIDTH) of shapes, kind (cell,) and u (cell, DIMENSIONS)."""
        bars = torch.where(shapes.is_loaded_cross(kind)[:, None], NO_BARS, u[:, BARS])
        fractions = torch.cat([u[:, CROSS], bars], dim=-1)
        centred = 4 * fractions - 2  # to a variance of about 1
        return self.decoder(torch.cat([F.one_hot(kind, len(CLASSES)), centred], dim=-1))

    def curve_db(self, kind: Tensor, features: Tensor, freq_ghz: Tensor) -> Tensor:
        """P' (cell, freq), at any frequencies (freq,) in the band."""
        raise NotImplementedError

    def predict_db(self, z: Tensor, freq_ghz: Tensor) -> Tensor:
        """The reflection (cell, freq) of the shapes that z (cell, LATENT) stands for."""
        logits, u = self.generate(z)
        kind = logits.argmax(dim=-1)
        return self.curve_db(kind, self.decode(kind, u), freq_ghz)


class PaperVAE(VAE):
    def __init__(self, prior: Prior, board: Board = PAPER) -> None:
        super().__init__(prior, board)
        self.curve = nn.Linear(WIDTH, FREQUENCIES)

    def curve_db(self, kind: Tensor, features: Tensor, freq_ghz: Tensor) -> Tensor:
        """Between the data set's frequencies it runs straight."""
        low_ghz, high_ghz = self.board.band_ghz
        place = (freq_ghz - low_ghz) / (high_ghz - low_ghz) * (FREQUENCIES - 1)
        distance = place - torch.arange(FREQUENCIES, device=place.device)[:, None]
        return TYPICAL_DB * (self.curve(features) - 1) @ (1 - distance.abs()).relu()


class CircuitVAE(VAE):
    def __init__(self, prior: Prior, board: Board = PAPER) -> None:
        super().__init__(prior, board)
        self.poles = nn.Linear(WIDTH, 3 * POLES)

    def reflection(self, kind: Tensor, features: Tensor, freq_ghz: Tensor) -> Tensor:
        """Complex r (cell, freq)."""
        return circuit_reflection(self.board, kind, self.poles(features), freq_ghz)

    def curve_db(self, kind: Tensor, features: Tensor, freq_ghz: Tensor) -> Tensor:
        return decibels(self.reflection(kind, features, freq_ghz))
