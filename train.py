"""The one training loop, and what the two networks share: sizes, devices, precision and checkpoints."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import trange

import store

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIZE = "full" if DEVICE.type == "cuda" else "small"
RANDOM: Any = torch.cuda if DEVICE.type == "cuda" else torch  # draws the batches
PAPER_BACKBONE = {"width": 256, "layers": 6, "state": 64, "head_dim": 64, "mlp": 512}
CHECKPOINT_SECONDS = 15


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


def adamw(parameters: Iterable[nn.Parameter], rate: float, decay: float = 0.01, beta2: float = 0.999) -> Optimizer:
    lr = torch.tensor(rate, device=DEVICE)  # a tensor, so that a schedule reaches a captured graph
    return torch.optim.AdamW(parameters, lr, (0.9, beta2), weight_decay=decay, fused=True, capturable=lr.is_cuda)


class Muon(Optimizer):
    """Momentum whose singular values are all set to one (Jordan et al., 2024).

    Unlike torch.optim.Muon, it batches matrices of one shape and spares a CPU bfloat16.
    """

    def __init__(self, matrices: list[nn.Parameter], rate: float) -> None:
        shapes = sorted({p.shape for p in matrices})
        groups = [{"params": [p for p in matrices if p.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": torch.tensor(rate, device=DEVICE)})
        for group in self.param_groups:
            self.state[group["params"][0]]["momentum"] = torch.zeros_like(torch.stack(group["params"]))

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            gradient = torch.stack([p.grad for p in group["params"]])
            x = gradient.lerp(self.state[group["params"][0]]["momentum"].lerp_(gradient, 0.05), 0.95)
            tall = x.shape[1] > x.shape[2]
            x = (x.mT if tall else x) / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
            x = x.bfloat16() if x.is_cuda else x
            for _ in range(5):  # Newton-Schulz
                gram = x @ x.mT
                x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
            change = (x.mT if tall else x).float() * (-0.2 * math.sqrt(max(x.shape[1:])) * group["lr"])
            torch._foreach_add_(group["params"], change.unbind())


def muon_and_adamw(model: nn.Module, rate: float) -> list[Optimizer]:
    """Muon for the backbone's projections and AdamW for the rest."""
    inner = {name: name.startswith("backbone") and name.endswith(".weight") for name, _ in model.named_parameters()}
    matrices = [p for name, p in model.named_parameters() if inner[name]]
    rest = [p for name, p in model.named_parameters() if not inner[name]]
    return [Muon(matrices, rate), adamw(rest, rate, decay=0.0, beta2=0.99)]


def scale_rates(optimisers: list[Optimizer], fraction: float) -> None:
    for settings in (optimiser.defaults for optimiser in optimisers):
        if "full_lr" not in settings:
            settings["full_lr"] = settings["lr"].item()
        settings["lr"].fill_(fraction * settings["full_lr"])


def stepper(model: nn.Module, loss: Callable[[], Tensor], optimisers: list[Optimizer]) -> Callable[[], Tensor]:
    """A function that takes one training step and returns its loss. On a GPU it replays a CUDA graph."""
    parameters = list(model.parameters())

    def step() -> Tensor:
        for p in parameters:
            p.grad = None
        value = loss()
        value.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        for optimiser in optimisers:
            optimiser.step()
        return value.detach()

    # The first steps move no weight. They make the optimisers' state and compile kernels, which no graph can capture.
    scale_rates(optimisers, 0)
    if DEVICE.type == "cpu":
        step()
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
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


def resume_path(out: store.File) -> Path:
    return Path(f"{out}.resume")


class Checkpoint:
    """Unfinished training towards the file `out`. Only the same `job`, its inputs and options, takes it up."""

    def __init__(self, out: store.File, job: store.Meta) -> None:
        self.path, self.job, self.began = resume_path(out), job, time.monotonic()

    def seconds(self) -> float:
        """The time spent on the job, earlier runs included."""
        return time.monotonic() - self.began

    def write(self, state: list[Tensor], counters: list[Any]) -> None:
        meta = {"kind": "checkpoint", "job": [self.job, DEVICE.type], "counters": counters, "seconds": self.seconds()}
        store.save_model(self.path, meta, {str(n): x for n, x in enumerate([RANDOM.get_rng_state(), *state])})

    def read(self, state: list[Tensor], counters: list[Any]) -> list[Any]:
        """Fill `state` in place, where a captured graph sees it, and return the saved counters; or else these."""
        with suppress(store.BadInput, FileNotFoundError):
            numbered, meta = store.load_model(self.path, "checkpoint")
            random, *saved = (x.to(DEVICE) for x in numbered.values())
            if meta["job"] == [self.job, DEVICE.type] and [x.shape for x in saved] == [x.shape for x in state]:
                RANDOM.set_rng_state(random.cpu())
                torch._foreach_copy_(state, saved)
                self.began, counters = self.began - meta["seconds"], meta["counters"]
                print(f"{self.path}: resuming after step {counters[0]:,}", flush=True)
        return counters


def fit(
    model: nn.Module,
    loss: Callable[[], Tensor],
    optimisers: list[Optimizer],
    steps: int,
    schedule: str = "linear",
    validate: Callable[[], float] | None = None,
    epoch: int = 0,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Minimise `loss`, which draws its own batch. With `validate`, called every `epoch` steps, keep the best weights.

    The schedule is "linear" or "cosine" after a warm-up, or the paper's "plateau": a tenth of the rate after two
    epochs without gain, and an end after five such epochs or below a hundredth of the rate.
    """
    step, judge = stepper(model, loss, optimisers), torch.no_grad()(validate) if validate else None
    weights, saved_at = list(model.state_dict().values()), time.monotonic()
    kept = deepcopy(weights) if judge else []
    state = weights + kept + [x for optimiser in optimisers for s in optimiser.state.values() for x in s.values()]
    counters: list[Any] = [0, judge() if judge else 0, 0, 0]
    first, best, stale, cuts = checkpoint.read(state, counters) if checkpoint else counters
    for i in (bar := trange(first + 1, steps + 1, desc=type(model).__name__, leave=False, disable=None)):
        done = (i - 1) / steps
        decay = {"linear": min(1, 1.4 * (1 - done)), "cosine": math.cos(done * math.pi / 2) ** 2, "plateau": 0.1**cuts}
        scale_rates(optimisers, decay[schedule] * (1 if schedule == "plateau" else min(1, i / (0.03 * steps))))
        value = step()
        if i % 100 == 0 or i == steps:  # reading the loss waits for the GPU
            if not value.isfinite():
                raise store.BadInput(f"training diverged: the loss is {value.item()} by step {i}; try another --seed")
            bar.set_postfix(loss=f"{value.item():.3g}", refresh=False)
        if judge and (i % epoch == 0 or i == steps):
            if (score := judge()) < best:
                best, stale = score, 0
                torch._foreach_copy_(kept, weights)
            else:
                stale += 1
                cuts += stale in (2, 4)
            if schedule == "plateau" and (stale == 5 or cuts == 3):
                break
        if checkpoint and i % 100 == 0 and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            checkpoint.write(state, [i, best, stale, cuts])
            saved_at = time.monotonic()
    if judge:
        torch._foreach_copy_(weights, kept)


def save(path: store.File, model: nn.Module, inputs: Iterable[store.File | None], **facts: Any) -> None:
    """Write a finished model, with the `facts` that rebuild it, and drop the checkpoint that led there."""
    store.save_model(path, store.provenance(inputs, **facts), model.state_dict())
    resume_path(path).unlink(missing_ok=True)


def restore(model: Any, weights: dict[str, Tensor], path: store.File) -> Any:
    """The model on the device, holding the weights of a file."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise store.BadInput(f"{path}: its weights do not fit the network that it describes") from error
    return model.to(DEVICE)


def tensors(w: NDArray, t: NDArray) -> tuple[Tensor, Tensor]:
    return torch.as_tensor(w).float().to(DEVICE), torch.as_tensor(t).to(torch.cfloat).to(DEVICE)


def add_options(parser: store.Parser) -> None:
    parser.add_argument("--size", choices=("smoke", "small", "full"), default=SIZE, help="default: full on a GPU")
    parser.add_seed()
    parser.add_out(".pt")


def seeded(seed: int) -> np.random.Generator:
    torch.manual_seed(seed)
    return np.random.default_rng(seed)
