"""The one training loop, and what the two networks share: sizes, devices, precision and checkpoints."""

import math
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import trange

import store

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZE = "full" if DEVICE.type == "cuda" else "small"
PAPER_BACKBONE = {"width": 256, "layers": 6, "state": 64, "head_dim": 64, "mlp": 512}
Update = Callable[[Tensor], None]  # applies the gradients, at this fraction of the full learning rate


def reduced(h: Tensor) -> AbstractContextManager:
    """Precision for a backbone on a GPU: bf16's range to train, fp16's finer steps (less phase noise) to infer."""
    dtype = torch.bfloat16 if torch.is_grad_enabled() else torch.float16
    if not h.is_cuda or not torch.cuda.is_bf16_supported(including_emulation=False):
        return nullcontext()
    return torch.autocast("cuda", dtype, cache_enabled=False)


def batch(size: int, *columns: Tensor) -> list[Tensor]:
    """The same random rows of every column, drawn on the device so that a CUDA graph can replay the draw."""
    rows = torch.randint(len(columns[0]), (size,), device=columns[0].device)
    return [column[rows] for column in columns]


def adamw(parameters: Iterable[nn.Parameter], rate: float, decay: float = 0.01, beta2: float = 0.999) -> Update:
    # The rate lives in a tensor, so that a schedule reaches a captured graph.
    lr = torch.tensor(rate, device=DEVICE)
    optimiser = torch.optim.AdamW(parameters, lr, (0.9, beta2), weight_decay=decay, fused=True, capturable=lr.is_cuda)

    def update(fraction: Tensor) -> None:
        lr.copy_(rate * fraction)
        optimiser.step()

    return update


def muon(matrices: list[nn.Parameter], rate: float) -> Update:
    """Momentum whose singular values are all set to one (Jordan et al., 2024). Equal shapes share each product."""
    groups = [[p for p in matrices if p.shape == shape] for shape in sorted({p.shape for p in matrices})]
    momenta = [torch.zeros(len(group), *group[0].shape, device=DEVICE) for group in groups]

    @torch.no_grad()
    def update(fraction: Tensor) -> None:
        for group, momentum in zip(groups, momenta, strict=True):
            gradient = torch.stack([p.grad for p in group])  # type: ignore[misc]
            x = gradient.lerp(momentum.lerp_(gradient, 0.05), 0.95)
            tall = x.shape[1] > x.shape[2]
            x = (x.mT if tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            x = x.bfloat16() if x.is_cuda else x
            for _ in range(5):  # Newton-Schulz
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
            step = (x.mT if tall else x).float() * (-0.2 * rate * math.sqrt(max(x.shape[1:])) * fraction)
            torch._foreach_add_(group, step.unbind())  # type: ignore[arg-type]

    return update


def muon_and_adamw(model: nn.Module, rate: float) -> list[Update]:
    """Muon for the backbone's projections and AdamW for the rest."""
    inner = {name: name.startswith("backbone") and name.endswith(".weight") for name, _ in model.named_parameters()}
    matrices = [p for name, p in model.named_parameters() if inner[name]]
    rest = [p for name, p in model.named_parameters() if not inner[name]]
    return [muon(matrices, rate), adamw(rest, rate, decay=0.0, beta2=0.99)]


def stepper(
    model: nn.Module, loss: Callable[[], Tensor], updates: list[Update], fraction: Tensor
) -> Callable[[], Tensor]:
    """A function that takes one training step and returns its loss. On a GPU it replays a CUDA graph."""
    parameters = list(model.parameters())

    def step() -> Tensor:
        for p in parameters:
            p.grad = None
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        for update in updates:
            update(fraction)
        return value.detach()

    if not fraction.is_cuda:
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # compiling and allocating cannot be captured, so do them first
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        value = step()

    def replay(_: Any = step) -> Tensor:  # holding `step` keeps alive the tensors that the graph reads
        graph.replay()
        return value

    return replay


def fit(
    model: nn.Module,
    loss: Callable[[], Tensor],
    updates: list[Update],
    steps: int,
    schedule: str = "linear",
    validate: Callable[[], float] | None = None,
    epoch: int = 0,
) -> None:
    """Minimise `loss`, which draws its own batch. With `validate`, called every `epoch` steps, keep the best weights.

    The schedule is "linear" or "cosine" after a warm-up, or the paper's "plateau": a tenth of the rate after two
    epochs without gain, and an end after five such epochs or below a hundredth of the rate.
    """
    fraction = torch.zeros((), device=DEVICE)
    step = stepper(model, loss, updates, fraction)
    judge, stale, cuts = torch.no_grad()(validate) if validate else None, 0, 0
    best, kept = (judge(), deepcopy(model.state_dict())) if judge else (math.inf, None)
    for i in (bar := trange(1, steps + 1, desc=type(model).__name__, leave=False, disable=None)):
        done = (i - 1) / steps
        decay = {"linear": min(1, 1.4 * (1 - done)), "cosine": math.cos(done * math.pi / 2) ** 2, "plateau": 0.1**cuts}
        fraction.fill_(decay[schedule] * (1 if schedule == "plateau" else min(1, i / (0.03 * steps))))
        value = step()
        if i % 100 == 0 or i == steps:  # reading the loss waits for the GPU
            if not value.isfinite():
                raise store.BadInput(f"training diverged: the loss is {value.item()} by step {i}; try another --seed")
            bar.set_postfix(loss=f"{value.item():.3g}", refresh=False)
        if judge and (i % epoch == 0 or i == steps):
            stale = 0 if (score := judge()) < best else stale + 1
            if not stale:
                best, kept = score, deepcopy(model.state_dict())
            cuts += stale in (2, 4)
            if schedule == "plateau" and (stale == 5 or cuts == 3):
                break
    if kept:
        model.load_state_dict(kept)


def save(path: store.File, model: Any, inputs: Iterable[store.File | None], **facts: Any) -> None:
    """Write a checkpoint that names its stack and carries the arguments that rebuild its model."""
    described = {"stack": model.stack.as_dict(), "recipe": model.recipe, "backbone": model.arguments}
    store.save_model(path, store.provenance(inputs, **described, **facts), model.state_dict())


def restore(model: Any, weights: dict[str, Tensor], path: store.File) -> Any:
    """The model on the device, holding a checkpoint's weights."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise store.BadInput(f"{path}: its weights do not fit the network that it describes") from error
    return model.to(DEVICE)


def tensors(w: NDArray, t: NDArray) -> tuple[Tensor, Tensor]:
    return torch.as_tensor(w).float().to(DEVICE), torch.as_tensor(t).to(torch.cfloat).to(DEVICE)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--size", choices=("smoke", "small", "full"), default=SIZE, help="default: full on a GPU")
    parser.add_argument("--seed", type=store.SEED, default=0)
    parser.add_argument("--out", required=True, help="file to write")


def seeded(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)
