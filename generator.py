"""Steps (ii) and (iv): let the surrogate label a corpus, and train the autoregressive Mamba generator on it.

    python generator.py --surrogate surrogate_cal.pt --corpus corpus_cal.npz --out generator_cal.pt

The generator learns p(w | t) one layer at a time, from the lit side. It follows the surrogate's recipe: the paper's
corpus is uniform over all cells; the default one holds mostly efficient cells, at every phase and up to the limit.
"""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator as Rng
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import cell
import circuit
import search
import store
import surrogate
import train
from cell import Stack
from mamba import Backbone

BACKBONES = {**surrogate.BACKBONES, "small": {"width": 64, "layers": 2, "state": 16, "head_dim": 32, "mlp": 96}}
CORPUS = {"smoke": 4096, "small": 500_000, "full": 2**21}  # cells labelled
TRAINING = {"smoke": (64, 1e-2, 60), "small": (256, 1.5e-2, 6000), "full": (1024, 2e-3, 30_000)}  # batch, rate, steps


class Generator(nn.Module):
    """A subclass says how the target t and the tokens enter the backbone, and how logits leave it."""

    recipe: str
    meta: store.Meta
    prompt: Any
    embed: Any
    logits: Any

    def __init__(self, stack: Stack, backbone: dict[str, Any]) -> None:
        super().__init__()
        self.stack = stack
        self.backbone = Backbone(**backbone, eps=1e-4, rescale=True)
        self.reach = nn.Buffer(torch.ones(360))  # the corpus's best |T|^2 in each degree of phase

    def forward(self, t: Tensor, tokens: Tensor) -> Tensor:
        """Teacher forcing: complex t (cell,), tokens (cell, layer) -> logits (cell, layer, token)."""
        prompt = self.prompt(t)
        h = torch.cat([prompt, self.embed(tokens[:, :-1], 0, prompt)], 1)
        with train.reduced(h):
            h = self.backbone(h)
        return self.logits(h[:, -tokens.shape[1] :].float())

    def loss(self, tokens: Tensor, t: Tensor) -> Tensor:
        return F.cross_entropy(self(t, tokens).flatten(0, 1), tokens.flatten())

    @torch.no_grad()
    def sample(
        self, t: NDArray, samples: int, top_k: int = 20, top_p: float = 1.0, limits: NDArray | None = None
    ) -> NDArray:
        """`samples` cells for each target t (target,), as w (target, sample, layer). top_k = 1 is greedy.

        `limits` (layer, 2) holds the least and greatest leg length that each layer may draw.
        """
        legs, device, drawn = self.stack.legs, self.reach.device, []
        low, high = np.tile(legs[[0, -1]], (self.stack.depth, 1)).T if limits is None else limits.T
        banned = torch.tensor((legs < low[:, None]) | (legs > high[:, None]), device=device)
        targets = torch.as_tensor(t).to(torch.cfloat).to(device)
        for rows in torch.arange(len(t) * samples, device=device).split(2**16 if targets.is_cuda else 2**11):
            used, target = (rows // samples).unique_consecutive(return_inverse=True)
            prompt = self.prompt(targets[used])
            with train.reduced(prompt):
                h, cache = self.backbone.prefill(prompt, target, self.stack.depth - 1)
            h, prompt, tokens = h[target], prompt[target], []
            for layer in range(self.stack.depth):
                tokens.append(pick(self.logits(h.float()).masked_fill(banned[layer], -torch.inf), top_k, top_p))
                if layer < self.stack.depth - 1:
                    h = self.embed(tokens[-1], layer, prompt)[:, 0]
                    with train.reduced(h):
                        h = self.backbone.step(h, cache)
            drawn.append(torch.cat(tokens, 1).cpu())
        return legs[torch.cat(drawn).numpy()].reshape(len(t), samples, -1)


def pick(logits: Tensor, top_k: int, top_p: float) -> Tensor:
    """One token (sample, 1) from the top_k likeliest, and from the fewest of those that hold top_p of them."""
    logits, tokens = logits.topk(min(top_k, logits.shape[1]))
    p = logits.softmax(1)
    running = (p * (p.cumsum(1) - p < top_p)).cumsum(1)
    return tokens.gather(1, (running < torch.rand_like(p[:, :1]) * running[:, -1:]).sum(1, keepdim=True))


class PaperGenerator(Generator):
    """Three tokens of prompt, and one table of embeddings that is also the output layer."""

    recipe = "paper"

    def __init__(self, stack: Stack, backbone: dict[str, Any]) -> None:
        super().__init__(stack, backbone)
        self.condition, self.norm = nn.Linear(1, backbone["width"]), nn.RMSNorm(backbone["width"], 1e-4)
        self.table = nn.Parameter(0.02 * torch.randn(len(stack.legs), backbone["width"]))
        nn.init.zeros_(self.condition.bias)

    def prompt(self, t: Tensor) -> Tensor:
        return self.norm(self.condition(surrogate.encode(t)[..., None]))

    def embed(self, tokens: Tensor, layer: int, prompt: Tensor) -> Tensor:
        return self.norm(F.embedding(tokens, self.table))

    def logits(self, h: Tensor) -> Tensor:
        return h @ self.table.T


class SmoothGenerator(Generator):
    """The target joins every token, and embeddings and logits are smooth in the leg length, so that neighbouring
    lengths need not be learned apart. |T|^2 enters as its shortfall from the best at that phase."""

    recipe = "default"

    def __init__(self, stack: Stack, backbone: dict[str, Any]) -> None:
        super().__init__(stack, backbone)
        width, warped = backbone["width"], circuit.warp(torch.linspace(0, 1, len(stack.legs)))
        self.orders = nn.Buffer(torch.arange(1.0, 25))
        self.basis = nn.Buffer(torch.cos(torch.pi * warped[:, None] * self.orders))  # (token, 24)
        self.condition = nn.Sequential(nn.Linear(15, 96), nn.SiLU(), nn.Linear(96, width))
        self.embeddings = nn.Parameter(0.5 * torch.randn(stack.depth - 1, 10, width))
        self.position = nn.Parameter(0.3 * torch.randn(stack.depth - 1, width))
        self.head = nn.Linear(width, 24)
        self.head.weight.data *= 0.1

    def prompt(self, t: Tensor) -> Tensor:
        turns, t2 = t.angle()[:, None] * self.orders[:6], t.abs()[:, None] ** 2
        short = (1 - t2 / self.reach[turns[:, :1].rad2deg().round().long() % 360]).clamp(min=0)
        waves = [2 * wave(turns) / self.orders[:6] for wave in (torch.sin, torch.cos)]
        return self.condition(torch.cat([*waves, 3 * short.sqrt() - 1, (short + 0.01).log() + 3, t2], 1))[:, None]

    def embed(self, tokens: Tensor, layer: int, prompt: Tensor) -> Tensor:
        """tokens (cell, n) of the n layers from `layer` on -> (cell, n, width)"""
        layers = slice(layer, layer + tokens.shape[1])
        smooth = (self.basis[:, :10] * 2 / self.orders[:10])[tokens]
        return torch.einsum("bnk,nkd->bnd", smooth, self.embeddings[layers]) + self.position[layers] + prompt

    def logits(self, h: Tensor) -> Tensor:
        return self.head(h) @ self.basis.T


def build_corpus(teacher: surrogate.Surrogate, count: int, rng: Rng) -> tuple[NDArray, ...]:
    """Distinct cells w and t; and the w and t to train on, among which a cell stands as often as it should be seen."""
    if teacher.recipe == "paper":
        w = cell.sobol_cells(teacher.stack, count, int(rng.integers(2**31)))
        return (w, teacher.label(w)) * 2
    w, t = teacher.survey(min(count // 5, 200_000), count * 4 // 5, rng)
    plain = cell.any_cells(teacher.stack, count // 20, rng)
    w, t = np.concatenate([w, plain]), np.concatenate([t, teacher.label(plain)])
    short = 1 - np.abs(t) ** 2 / search.envelope(t, 360)[search.sector(t, 360)]
    # Flat over phase and shortfall, with the bins crowded near the limit. The 20 keeps the rarest from being memorised.
    bins = search.sector(t) * 32 + np.digitize(short, [*np.arange(0.01, 0.125, 0.01), 0.16, 0.25, 0.45, 0.7, 0.9])
    weights = np.where(short > 0.16, 0.2, 1) / (np.bincount(bins)[bins] + 20)
    rows = search.draw(search.sector(t), 4 * count, rng, weights)
    # Few cells have exactly a given t. Blurring it by 0.7 degrees and 1%, except at the limit, lets more of them serve.
    blur = np.minimum(20 * short[rows], 1) * (rng.standard_normal((len(rows), 2)) @ [0.005, 0.012j])
    return w, t, w[rows], t[rows] * np.exp(blur)


def reconstruction(model: Generator, teacher: surrogate.Surrogate, t: NDArray) -> float:
    """The paper's L_rec: how far the surrogate's response to the greedy design lies from the target t (cell,)."""
    reached = teacher.label(model.sample(t, 1, top_k=1)[:, 0])
    return (surrogate.encode(torch.tensor(reached)) - surrogate.encode(torch.tensor(t))).abs().mean().item()


def teach(
    model: Generator, teacher: surrogate.Surrogate, w: NDArray, t: NDArray, size: str, checkpoint: train.Checkpoint
) -> None:
    """Train by teacher forcing. The paper's recipe chooses its epoch by L_rec on the first 1,024 cells."""
    tokens, targets = train.tensors(model.stack.tokens(w), t)
    tokens, paper = tokens.long(), model.recipe == "paper"
    batch, rate, steps, schedule = surrogate.PRETRAINING[size] if paper else (*TRAINING[size], "linear")

    def loss() -> Tensor:
        return model.loss(*train.batch(batch, tokens[1024:], targets[1024:]))

    optimisers = [train.adamw(model.parameters(), rate)] if paper else train.muon_and_adamw(model, rate)
    validate = partial(reconstruction, model, teacher, t[:1024]) if paper else None
    train.fit(model, loss, optimisers, steps, schedule, validate, len(w) // batch, checkpoint)


def load(path: store.File, expected: Stack | None = None) -> Any:
    weights, meta = store.load_model(path, "generator")
    network = PaperGenerator if meta["recipe"] == "paper" else SmoothGenerator
    model = network(cell.stack_of(path, meta, expected), meta["backbone"])
    model.meta = meta
    return train.restore(model, weights, path)


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("--surrogate", required=True, help="the model that labels the corpus")
    parser.add_out(".npz", "also write the corpus to this .npz", required=False, option="--corpus")
    train.add_options(parser)
    args = parser.parse_args()
    teacher, rng, inputs = surrogate.load(args.surrogate), train.seeded(args.seed), [args.surrogate]
    stack, checkpoint = teacher.stack, train.Checkpoint(args.out, store.provenance(inputs))

    w, t, seen_w, seen_t = build_corpus(teacher, CORPUS[args.size], rng)
    if args.corpus:
        arrays = {"w": w, "freq_ghz": np.array([stack.freq_ghz]), "t": t[:, None]}
        cell.save_response(args.corpus, stack, "surrogate", inputs, {"seed": args.seed}, **arrays)

    model = (PaperGenerator if teacher.recipe == "paper" else SmoothGenerator)(stack, BACKBONES[args.size])
    best = search.envelope(t, 360)
    model.reach[:] = torch.tensor(np.max([np.roll(best, shift) for shift in (-1, 0, 1)], 0)).clamp(min=0.01)
    teach(model.to(train.DEVICE), teacher, seen_w, seen_t, args.size, checkpoint)
    network = {"kind": "generator", "recipe": model.recipe, "backbone": BACKBONES[args.size], "stack": stack.as_dict()}
    train.save(args.out, model, inputs, **network, seed=args.seed, seconds=checkpoint.seconds())
    print(f"{args.out}: {sum(p.numel() for p in model.parameters()):,} parameters, trained on {len(w):,} cells")


if __name__ == "__main__":
    store.run(main)
