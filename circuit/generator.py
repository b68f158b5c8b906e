"""The default generator, and its training."""

from collections.abc import Callable

import numpy as np
import torch
from einops import einsum
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import train
from cell import Stack
from circuit import corpus
from circuit.features import warp
from circuit.partial import FEATURES, TYPICAL_CELLS, PartialCell
from circuit.sizes import Size
from circuit.surrogate import CircuitSurrogate
from common import cells, phases
from common.meta import BackboneSizes
from common.networks import Generator, Surrogate
from common.optimisers import muon_and_adamw
from common.phases import Label
from common.resume import Resume

Loss = Callable[[Generator, Tensor, Tensor], Tensor]  # as generator.inverse_loss

LOGIT_COSINES = 40
EMBEDDING_COSINES = 10
PHASE_HARMONICS = 6
CONDITION_WIDTH = 96
VALIDATIONS = 60  # in the course of training


class SmoothGenerator(Generator):
    """The target joins every token. Embeddings and logits are cosine series in the leg length, so
    that neighbouring lengths need not be learned apart. A token also tells of the cell so far."""

    recipe = "default"
    headroom = 1.0  # its corpus reaches the limit

    def __init__(self, stack: Stack, sizes: BackboneSizes) -> None:
        super().__init__(stack, sizes)
        width = sizes["width"]
        warped = warp(torch.linspace(0, 1, len(stack.legs)))
        self.orders = nn.Buffer(torch.arange(1.0, LOGIT_COSINES + 1))
        cosines = torch.cos(torch.pi * warped[:, None] * self.orders)
        self.basis = nn.Buffer(cosines)  # (token, order)
        self.condition = nn.Sequential(
            nn.Linear(2 * PHASE_HARMONICS + 3, CONDITION_WIDTH),
            nn.SiLU(),
            nn.Linear(CONDITION_WIDTH, width),
        )
        fed_back = stack.depth - 1  # the last token is never an input
        self.embeddings = nn.Parameter(0.5 * torch.randn(fed_back, EMBEDDING_COSINES, width))
        self.position = nn.Parameter(0.3 * torch.randn(fed_back, width))
        self.partial = PartialCell(stack.depth, len(stack.legs))
        self.outlook = nn.Parameter(torch.randn(fed_back, FEATURES, width))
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

    def embed(self, tokens: Tensor, first: int, t: Tensor, prompt: Tensor) -> Tensor:
        layers = slice(first, tokens.shape[1])
        cosines = self.basis[:, :EMBEDDING_COSINES] * 2 / self.orders[:EMBEDDING_COSINES]
        inputs = torch.cat([cosines[tokens[:, layers]], self.partial(tokens, t)[:, layers]], -1)
        weights = torch.cat([self.embeddings, self.outlook], 1)[layers]
        h = einsum(inputs, weights, "cell layer input, layer input width -> cell layer width")
        return h + self.position[layers] + prompt

    def logits(self, h: Tensor) -> Tensor:
        return self.head(h) @ self.basis.T

    def upgraded(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Earlier files have no partial cell and fewer cosines. What they lack weighs nothing."""
        if "outlook" in weights or not {"head.weight", "head.bias"} <= weights.keys():
            return weights
        added = LOGIT_COSINES - len(weights["head.bias"])
        return {
            **weights,
            **self.partial.state_dict(prefix="partial."),
            "outlook": torch.zeros_like(self.outlook),
            "orders": self.orders,
            "basis": self.basis,
            "head.weight": F.pad(weights["head.weight"], (0, 0, 0, added)),
            "head.bias": F.pad(weights["head.bias"], (0, added)),
        }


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
    assert isinstance(teacher, CircuitSurrogate)
    stack = teacher.stack
    count = size.corpus_cells
    w, t = corpus.labelled_cells(teacher, rough, count, rng)
    examples = corpus.examples(t, count, rng)
    model = SmoothGenerator(stack, size.generator.backbone).to(teacher.device)
    model.set_reach(phases.envelope(t, 360))
    model.partial.fill(teacher.circuit, teacher.design, w[examples.row[:TYPICAL_CELLS]])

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
