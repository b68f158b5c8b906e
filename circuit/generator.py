"""The default generator, and its training."""

from collections.abc import Callable

import numpy as np
import torch
from einops import einsum
from numpy.typing import NDArray
from torch import Tensor, nn

import train
from cell import Stack
from circuit import corpus
from circuit.features import warp
from circuit.sizes import Size
from common import cells, phases
from common.meta import BackboneSizes
from common.networks import Generator, Surrogate
from common.optimisers import muon_and_adamw
from common.phases import Label
from common.resume import Resume

Loss = Callable[[Generator, Tensor, Tensor], Tensor]  # as generator.inverse_loss

LOGIT_COSINES = 24
EMBEDDING_COSINES = 10
PHASE_HARMONICS = 6
CONDITION_WIDTH = 96
VALIDATIONS = 60  # in the course of training


class SmoothGenerator(Generator):
    """The target joins every token. Embeddings and logits are cosine series in the leg length, so
    that neighbouring lengths need not be learned apart."""

    recipe = "default"
    headroom = 1.0  # its corpus reaches the limit

    def __init__(self, stack: Stack, sizes: BackboneSizes) -> None:
        super().__init__(stack, sizes)
        width = sizes["width"]
        warped = warp(torch.linspace(0, 1, len(stack.legs)))
        self.orders = nn.Buffer(torch.arange(1.0, LOGIT_COSINES + 1))
        self.basis = nn.Buffer(
            torch.cos(torch.pi * warped[:, None] * self.orders)
        )  # (token, order)
        self.condition = nn.Sequential(
            nn.Linear(2 * PHASE_HARMONICS + 3, CONDITION_WIDTH),
            nn.SiLU(),
            nn.Linear(CONDITION_WIDTH, width),
        )
        fed_back = stack.depth - 1  # the last token is never an input
        self.embeddings = nn.Parameter(0.5 * torch.randn(fed_back, EMBEDDING_COSINES, width))
        self.position = nn.Parameter(0.3 * torch.randn(fed_back, width))
        self.head = nn.Linear(width, LOGIT_COSINES)
        self.head.weight.data *= 0.1  # so that all lengths start nearly equally likely

    def prompt(self, t: Tensor) -> Tensor:
        """One token: the phase's harmonics, and how far |T|^2 falls short of the best there."""
        phase = t.angle()[:, None]
        t2 = t.abs()[:, None] ** 2
        orders = self.orders[:PHASE_HARMONICS]
        degree = phase.rad2deg().round().long() % 360
        shortfall = (1 - t2 / self.reach[degree]).clamp(min=0)
        inputs = [
            2 * torch.sin(phase * orders) / orders,
            2 * torch.cos(phase * orders) / orders,
            # Two magnifiers of small shortfalls, shifted and scaled to about -1..1.
            3 * shortfall.sqrt() - 1,
            (shortfall + 0.01).log() + 3,
            t2,
        ]
        return self.condition(torch.cat(inputs, 1))[:, None]

    def embed(self, tokens: Tensor, layer: int, prompt: Tensor) -> Tensor:
        layers = slice(layer, layer + tokens.shape[1])
        cosines = self.basis[:, :EMBEDDING_COSINES] * 2 / self.orders[:EMBEDDING_COSINES]
        series = "cell layer order, layer order width -> cell layer width"
        h = einsum(cosines[tokens], self.embeddings[layers], series)
        return h + self.position[layers] + prompt

    def logits(self, h: Tensor) -> Tensor:
        return self.head(h) @ self.basis.T


def held_out_examples(w: NDArray, rows: NDArray, count: int) -> NDArray:
    """Which of the examples w[rows] are of about `count` cells that training must never see."""
    if count == 0:
        return np.zeros(len(rows), bool)
    drawn = w[np.unique(rows)]
    drawn = drawn[cells.distinct(drawn)]
    apart = drawn[cells.held_out(drawn, min(count, len(drawn) // 10))]
    return ~cells.unseen(w, apart)[rows]


def train_default(
    teacher: Surrogate,
    rough: Label,
    inverse_loss: Loss,
    size: Size,
    rng: np.random.Generator,
    resume: Resume | None = None,
) -> tuple[Generator, NDArray, NDArray]:
    """A new generator, and its corpus w and t. `rough` is the semianalytical model."""
    stack = teacher.stack
    count = size.corpus_cells
    w, t = corpus.labelled_cells(teacher, rough, count, rng)
    examples = corpus.examples(t, count, rng)
    model = SmoothGenerator(stack, size.generator.backbone).to(teacher.device)
    model.set_reach(phases.envelope(t, 360))

    def on_device(which: NDArray) -> tuple[Tensor, Tensor]:
        tokens = torch.as_tensor(stack.tokens(w)[examples.row[which]])
        targets = torch.as_tensor(examples.target[which]).to(torch.cfloat)
        return tokens.to(model.device), targets.to(model.device)

    validation_cells = size.generator_validation_cells
    held_out = held_out_examples(w, examples.row, validation_cells)
    training = on_device(~held_out)
    validation = on_device(np.flatnonzero(held_out)[:validation_cells])
    _, batch, rate, steps, _ = size.generator

    def loss() -> Tensor:
        return inverse_loss(model, *train.batch(batch, *training))

    @torch.no_grad()
    def validate() -> float:
        return model.finite(lambda: inverse_loss(model, *validation)).item()

    optimisers = muon_and_adamw(model, model.backbone.projections(), rate)
    if not held_out.any():
        train.fit(model, loss, optimisers, steps, resume=resume)
        for parameter in model.head.parameters():
            parameter.data *= size.sharpening
        return model, w, t
    epoch = max(1, steps // VALIDATIONS)
    train.fit(model, loss, optimisers, steps, "linear", validate, epoch, resume)
    with torch.no_grad():
        seen = inverse_loss(model, *(column[:validation_cells] for column in training)).item()
    print(
        f"cross-entropy per layer: {seen:.3f} on training cells, {validate():.3f} on held-out ones"
    )
    return model, w, t
