"""The VAE of Fig. 5: reflection -> encoder -> z -> generator -> shape -> decoder -> reflection.

The decoder stands in for the solver. Unlike the paper's, it gives the elements of a circuit,
whose reflection has a closed form. Time goes as exp(-iwt); admittances are in units of 1 / eta0.
"""

from typing import Literal, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from cell import C_MM_GHZ
from fss import shapes
from fss.dataset import FREQ_GHZ, decibels
from fss.shapes import BARS, BOARD, CENTRE_GHZ, CLASSES, CROSS, DIMENSIONS, MASK_SIDE, NO_BARS

Prior = Literal["classes", "single"]

LATENT = 16  # dimensions of z, as in the paper
WIDTH = 128  # of every hidden layer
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


class Decoded(NamedTuple):
    r: Tensor  # complex (cell, freq): P'
    features: Tensor  # (cell, WIDTH), from which the circuit and the mask S'' are read


def mlp(inputs: int, outputs: int, hidden_layers: int) -> nn.Sequential:
    layers = [nn.Linear(inputs, WIDTH), nn.SiLU()]
    for _ in range(hidden_layers - 1):
        layers += [nn.Linear(WIDTH, WIDTH), nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(WIDTH, outputs))


def resonators(poles: Tensor, freq_ghz: Tensor) -> Tensor:
    """The admittance (cell, freq) of series RLC branches in parallel, from poles (cell, 3 POLES).

    Each branch gives strength s / (omega^2 + s^2 + damping s), with frequencies in units of
    CENTRE_GHZ. The exponentials keep R, L and C positive, and so the circuit passive. Their
    offsets start an untrained decoder with weak, sharp resonances from 3.7 to 27 GHz.
    """
    log_strength, detuning, log_damping = rearrange(
        poles, "cell (part pole) -> part cell pole 1", pole=POLES
    )
    log_omega = torch.linspace(-1, 1, POLES, device=poles.device)[:, None] + detuning / 4
    omega = log_omega.exp()
    strength = (log_strength - 2).exp()
    damping = (log_damping - 3).exp()
    s = -1j / CENTRE_GHZ * freq_ghz
    branches = strength * s / (omega**2 + s * s + s * damping)
    return branches.sum(dim=1)


def board_admittance(freq_ghz: Tensor) -> Tensor:
    """(freq,): looking into the board, a transmission line that ends in free space."""
    n = complex(BOARD.eps_r, BOARD.eps_r * BOARD.tan_delta) ** 0.5  # the refractive index
    gamma = -2j * torch.pi * freq_ghz / C_MM_GHZ * n
    tanh = torch.tanh(gamma * BOARD.thickness)
    return n * (1 + n * tanh) / (n + tanh)


def circuit_reflection(kind: Tensor, poles: Tensor, freq_ghz: Tensor) -> Tensor:
    """Complex r (cell, freq) of a sheet of resonators in shunt with the board."""
    y = resonators(poles, freq_ghz)
    # By Babinet's principle, the admittances of a patch and of its slot multiply to 4.
    y_sheet = torch.where(shapes.is_patch(kind)[:, None], 4 * y, 1 / y)
    return 2 / (1 + y_sheet + board_admittance(freq_ghz)) - 1


class VAE(nn.Module):
    def __init__(self, prior: Prior) -> None:
        super().__init__()
        shape_size = len(CLASSES) + DIMENSIONS
        self.encoder = mlp(2 * len(FREQ_GHZ), 2 * LATENT, hidden_layers=3)
        self.generator = mlp(LATENT, shape_size, hidden_layers=2)
        self.side = mlp(LATENT, MASK_SIDE**2, hidden_layers=1)  # the side generator, z -> S'
        self.decoder = mlp(shape_size, WIDTH, hidden_layers=3)
        self.poles = nn.Linear(WIDTH, 3 * POLES)  # the decoder's two heads
        self.mask = nn.Linear(WIDTH, MASK_SIDE**2)
        centres = torch.tensor(CLASS_CENTRES)
        if prior == "single":
            centres = torch.zeros(len(CLASSES))
        self.centres = nn.Buffer(centres[:, None])  # (class, 1): the priors' means

    def encode(self, db: Tensor) -> Posterior:
        """From the reflection in dB (cell, freq), at FREQ_GHZ."""
        # Decibels show the nulls and magnitudes the peaks. Both are scaled to lie about zero.
        magnitude = 10 ** (db / 20)
        inputs = torch.cat([db / 5 + 1, 4 * magnitude - 3], dim=-1)
        mean, log_variance = self.encoder(inputs).chunk(2, dim=-1)
        return Posterior(mean, log_variance)

    def generate(self, z: Tensor) -> Generated:
        logits, unbounded = self.generator(z).split([len(CLASSES), DIMENSIONS], dim=-1)
        return Generated(logits, unbounded.sigmoid())

    def decode(self, kind: Tensor, u: Tensor, freq_ghz: Tensor) -> Decoded:
        """From shapes, kind (cell,) and u (cell, DIMENSIONS), at any frequencies (freq,)."""
        bars = torch.where(shapes.is_loaded_cross(kind)[:, None], NO_BARS, u[:, BARS])
        fractions = torch.cat([u[:, CROSS], bars], dim=-1)
        centred = 4 * fractions - 2  # to a variance of about 1
        features = self.decoder(torch.cat([F.one_hot(kind, len(CLASSES)), centred], dim=-1))
        r = circuit_reflection(kind, self.poles(features), freq_ghz)
        return Decoded(r, features)

    def predict_db(self, z: Tensor, freq_ghz: Tensor) -> Tensor:
        """The reflection (cell, freq) of the shapes that z (cell, LATENT) stands for."""
        logits, u = self.generate(z)
        return decibels(self.decode(logits.argmax(dim=-1), u, freq_ghz).r)
