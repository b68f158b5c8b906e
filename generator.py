"""Steps (ii) and (iv): train the AR-Mamba generator on cells that the surrogate labels (Fig. 4).

    python generator.py --surrogate surrogate_cal.pt --corpus corpus_cal.npz --out generator_cal.pt

The generator is p(W | S*) of eq. 4, one layer at a time from the incident side. Its corpus is
D_Aug in step (ii) and D_AugFT in step (iv). It follows the surrogate's recipe: this file has the
paper's corpus and network, and circuit/generator.py those of the default recipe.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import cell
import layers_sa
import surrogate
import train
from cell import Stack
from common import cells, checkpoints, cli, device, phases, responses
from common.files import File
from common.meta import BackboneSizes, NetworkMeta
from common.networks import Generator, Surrogate
from common.progress import track
from common.responses import Response
from common.resume import Resume
from common.sizes import SIZES, Training
lazy from circuit import sizes
lazy from circuit.generator import SmoothGenerator, train_default

VALIDATION_CELLS = 1024
# Below the full size, batches are drawn evenly over these bins of the response, and more from the
# efficient ones. A bin counts as holding at least a share of the corpus, or it would be memorised.
EFFICIENCY_BINS = 10
PHASE_BINS = 24
RAREST_SHARE = 1e-4
Pick = Callable[[Tensor, int], Tensor]  # logits (sample, vocabulary), layer -> tokens (sample, 1)


class ARMamba(Generator):
    """Tables IX and XI. S* is three tokens.

    As in the authors' own network, inputs are normed and the embeddings are also the output layer.
    """

    recipe = "paper"
    headroom = 1.1  # a uniform corpus stops short of the physical limit

    def __init__(self, stack: Stack, sizes: BackboneSizes) -> None:
        super().__init__(stack, sizes)
        width = sizes["width"]
        self.condition = nn.Linear(1, width)
        nn.init.zeros_(self.condition.bias)
        self.norm = nn.RMSNorm(width, 1e-4)
        self.table = nn.Parameter(0.02 * torch.randn(self.vocabulary, width))

    def prompt(self, t: Tensor) -> Tensor:
        return self.norm(self.condition(surrogate.encode(t)[..., None]))

    def embed(self, tokens: Tensor, first: int, t: Tensor, prompt: Tensor) -> Tensor:
        return self.norm(F.embedding(tokens[:, first:], self.table))

    def logits(self, h: Tensor) -> Tensor:
        return h @ self.table.T


def teacher_forced(model: Generator, tokens: Tensor, t: Tensor) -> Tensor:
    """The logits (cell, layer, vocabulary) of each W_n, given the true W_<n and t (cell,)."""
    prompt = model.prompt(t)
    h = torch.cat([prompt, model.embed(tokens[:, :-1], 0, t, prompt)], 1)
    with model.autocast():
        h = model.backbone(h)
    return model.logits(h[:, -model.stack.depth :])


def inverse_loss(model: Generator, tokens: Tensor, t: Tensor) -> Tensor:
    """L_inv of eq. 5, per layer."""
    logits = rearrange(teacher_forced(model, tokens, t), "cell layer token -> (cell layer) token")
    return F.cross_entropy(logits, tokens.flatten())


def generate_tokens(model: Generator, t: Tensor, target: Tensor, pick: Pick) -> Tensor:
    """Eq. 4: the tokens (sample, layer) of a cell for each t[target], or NaN if a logit was."""
    depth = model.stack.depth
    prompt = model.prompt(t)
    with model.autocast():
        h, cache = model.backbone.prefill(prompt, target, steps=depth - 1)
    h = h[target]
    prompt = prompt[target]
    tokens = []
    logit_sum = h.new_zeros(())
    for layer in range(depth):
        logits = model.logits(h)
        logit_sum += logits.sum()
        in_grid = logits.nan_to_num().masked_fill(model.past_grid[layer], -torch.inf)
        tokens.append(pick(in_grid, layer))
        if layer < depth - 1:
            h = model.embed(torch.cat(tokens, 1), layer, t[target], prompt)[:, 0]
            with model.autocast():
                h = model.backbone.step(h, cache)
    return torch.where(logit_sum.isfinite(), torch.cat(tokens, 1), torch.nan)


@torch.no_grad()
def generate(model: Generator, t: NDArray, samples: int, pick: Pick) -> NDArray:
    """`samples` cells for each of the targets t (target,), as w (target, sample, layer)."""
    targets = torch.as_tensor(t).to(model.device, torch.cfloat)
    target_of_sample = torch.arange(len(t) * samples, device=model.device) // samples

    def in_parts() -> Tensor:
        parts = []
        for part in track(target_of_sample.split(model.samples_at_once(samples)), "sampling"):
            used, target = part.unique_consecutive(return_inverse=True)
            parts.append(generate_tokens(model, targets[used], target, pick).cpu())
        return torch.cat(parts)

    w = model.stack.cells(model.finite(in_parts).short().numpy())
    return rearrange(w, "(target sample) layer -> target sample layer", sample=samples)


def greedy(logits: Tensor, layer: int) -> Tensor:
    return logits.argmax(1, keepdim=True)


def reconstruction_loss(model: Generator, teacher: Surrogate, t: NDArray) -> float:
    """L_rec of eq. 6: how far each greedy design lies from its t (cell,), by the surrogate."""
    reached = teacher.label(generate(model, t, 1, greedy)[:, 0])
    error = surrogate.encode(torch.tensor(reached)) - surrogate.encode(torch.tensor(t))
    return error.abs().mean().item()


def balanced_rows(t: NDArray, rng: np.random.Generator) -> NDArray:
    """Rows (row,) of a corpus with responses t (cell,), in which rare responses come more often.

    One uniform cell in 500 is efficient. The draw looks only at S, so p(W | S) stays as it is.
    """
    level = np.minimum(np.abs(t) ** 2 * EFFICIENCY_BINS, EFFICIENCY_BINS - 1).astype(int)
    bins = level * PHASE_BINS + phases.sector(t, PHASE_BINS)
    weights = (1 + level) / np.maximum(np.bincount(bins)[bins], RAREST_SHARE * len(t))
    return rng.choice(len(t), len(t), p=weights / weights.sum())


def train_paper(
    teacher: Surrogate,
    plan: Training,
    corpus_cells: int,
    rng: np.random.Generator,
    resume: Resume | None = None,
) -> tuple[Generator, NDArray, NDArray]:
    """A new AR-Mamba, and its corpus w and t: Sobol cells, labelled by the surrogate."""
    stack = teacher.stack
    count = min(corpus_cells, VALIDATION_CELLS + plan.batch * plan.steps)  # no more would be seen
    w = cells.sobol(stack, count, int(rng.integers(2**31)))
    t = teacher.label(w)
    model = ARMamba(stack, plan.backbone).to(teacher.device)
    model.set_reach(phases.envelope(t, 360))

    rows = np.arange(VALIDATION_CELLS, count)
    if not plan.as_published:
        rows = rows[balanced_rows(t[rows], rng)]
    tokens = torch.as_tensor(stack.tokens(w[rows]), device=model.device)
    targets = torch.as_tensor(t[rows], device=model.device)

    def loss() -> Tensor:
        return inverse_loss(model, *train.batch(plan.batch, tokens, targets))

    def validate() -> float:  # for the rate's cuts too, where the paper goes by L_inv
        return reconstruction_loss(model, teacher, t[:VALIDATION_CELLS])

    optimisers = train.optimisers_for(model, plan)
    if plan.as_published:
        epoch = count // plan.batch
        train.fit(model, loss, optimisers, plan.steps, plan.schedule, validate, epoch, resume)
    else:
        train.fit(model, loss, optimisers, plan.steps, plan.schedule, resume=resume)
    return model, w, t


def load(path: File, expected: Stack | None = None) -> Generator:
    weights, stored = checkpoints.load(path, "generator", NetworkMeta.__required_keys__)
    meta = cast(NetworkMeta, stored)
    network: type[Generator] = ARMamba
    if meta["recipe"] != "paper":
        network = SmoothGenerator
    model = network(cell.stack_of(path, meta, expected), meta["backbone"])
    model.meta = meta
    checkpoints.restore(model, model.upgraded(weights), path)
    return model


@device.failures_in_one_line()
def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--surrogate", required=True, help="the model that labels the corpus")
    parser.add_out(".npz", "also write the corpus to this .npz", required=False, option="--corpus")
    parser.add_size()
    parser.add_training()
    parser.add_seed()
    parser.add_out(".pt")
    args = parser.parse_args()
    teacher = surrogate.load(args.surrogate)
    stack = teacher.stack
    outputs = cli.outputs([args.out, args.corpus], [args.surrogate], args.seed)
    size = args.size or device.default_size()
    device.announce(size)
    rng = device.seeded(args.seed)
    resume = Resume(args.out, cli.origin([args.surrogate]))

    if teacher.recipe == "paper":
        plan = SIZES[size].generator.changed(args.steps, args.width, args.rate)
        model, w, t = train_paper(teacher, plan, SIZES[size].corpus_cells, rng, resume)
    else:
        usual = sizes.SIZES[size]
        chosen = replace(
            usual, generator=usual.generator.changed(args.steps, args.width, args.rate)
        )
        rough = partial(layers_sa.transmission, stack)
        model, w, t = train_default(teacher, rough, inverse_loss, chosen, rng, resume)

    origin = outputs.origin
    corpus = Response.at_design_frequency(stack, w, t, {**origin, "source": "surrogate"})
    meta: NetworkMeta = {
        **origin,
        "recipe": model.recipe,
        "backbone": model.sizes,
        "stack": stack.as_dict(),
        "seconds": resume.seconds(),
    }
    with outputs.writing():
        if args.corpus:
            responses.save(args.corpus, corpus)
        checkpoints.save(args.out, "generator", meta, model.state_dict())
    resume.finish()
    print(f"{args.out}: {model.parameter_count():,} parameters, trained on {len(w):,} cells")


if __name__ == "__main__":
    cli.run(main)
