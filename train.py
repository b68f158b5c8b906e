"""The one training loop, with the paper's schedules. common/sizes.py has Table XIII's values.

Unlike the paper's text, it draws batches with replacement, clips the gradient's norm at 1, and
lets five epochs without gain end the surrogate's training as well as the generator's.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from common import device
from common.errors import BadInput
from common.networks import Network
from common.optimisers import adamw, muon_and_adamw
from common.progress import track
from common.resume import Progress, Resume
from common.sizes import Training

WARM_UP_SHARE = 0.03  # of the steps
LINEAR_SLOPE = 1.4  # the rate holds for the first 29% of the steps, then falls to zero
STALE_EPOCHS_TO_CUT = (2, 4)  # on a plateau
STALE_EPOCHS_TO_STOP = 5
RATE_CUTS_TO_STOP = 3
FLOAT16_LOSS_SCALE = 1024  # lifts the small gradients of a mean loss into float16's range
CHECK_EVERY = 100  # steps; reading the loss waits for the GPU


def batch(size: int, *columns: Tensor) -> list[Tensor]:
    """The same random rows of every column, drawn on the device so that a CUDA graph redraws."""
    rows = torch.randint(len(columns[0]), (size,), device=columns[0].device)
    return [column[rows] for column in columns]


def optimisers_for(model: Network, training: Training) -> list[Optimizer]:
    """The paper's AdamW, or with Muon for the backbone, which learns as much in far fewer steps."""
    if training.as_published:
        return [adamw(model.parameters(), training.rate)]
    return muon_and_adamw(model, model.backbone.projections(), training.rate)


def rate_share(schedule: str, step: int, steps: int, rate_cuts: int) -> float:
    """The share of the full learning rate at a step from 1 to `steps`."""
    if schedule == "plateau":
        return 0.1**rate_cuts
    warm_up = min(1, step / (WARM_UP_SHARE * steps))
    done = (step - 1) / steps
    if schedule == "cosine":
        return math.cos(done * math.pi / 2) ** 2 * warm_up
    return min(1, LINEAR_SLOPE * (1 - done)) * warm_up


def backpropagate(loss: Tensor, parameters: list[nn.Parameter]) -> None:
    if device.precision(loss.device, training=True) != torch.float16:
        loss.backward()
        return
    (FLOAT16_LOSS_SCALE * loss).backward()
    for parameter in parameters:
        if parameter.grad is not None:
            # What overflowed is dropped, which needs no wait for the GPU.
            parameter.grad.nan_to_num_(0, 0, 0).div_(FLOAT16_LOSS_SCALE)


def as_cuda_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """The same step as one launch, where it would be hundreds."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay(_: object = step) -> Tensor:  # holding `step` keeps the graph's inputs alive
        graph.replay()
        return loss

    return replay


def stepper(
    model: nn.Module, loss: Callable[[], Tensor], optimisers: list[Optimizer]
) -> Callable[[], Tensor]:
    """A function that takes one training step and returns its loss."""
    parameters = list(model.parameters())

    def step() -> Tensor:
        model.zero_grad()
        value = loss()
        backpropagate(value, parameters)
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        for optimiser in optimisers:
            optimiser.step()
        return value.detach()

    # The first steps move no weight. They make the optimisers' state, and compile and try the
    # kernels, which no graph can capture.
    rates = [optimiser.defaults["lr"] for optimiser in optimisers]
    full_rates = [rate.clone() for rate in rates]
    torch._foreach_zero_(rates)
    if parameters[0].is_cuda:
        ready = as_cuda_graph(step)
    else:
        step()
        ready = step
    torch._foreach_copy_(rates, full_rates)
    return ready


def optimiser_state(optimisers: list[Optimizer]) -> list[Tensor]:
    states = [state for optimiser in optimisers for state in optimiser.state.values()]
    return [tensor for state in states for tensor in state.values()]


def fit(
    model: nn.Module,
    loss: Callable[[], Tensor],
    optimisers: list[Optimizer],
    steps: int,
    schedule: str = "linear",
    validate: Callable[[], float] | None = None,
    epoch: int = 0,
    resume: Resume | None = None,
) -> None:
    """Minimise `loss`, which draws its own batch.

    With `validate`, called every `epoch` steps, the model ends with the weights that scored least.
    The "plateau" schedule is the paper's: a tenth of the rate after two epochs without gain.
    """
    step = stepper(model, loss, optimisers)
    rates = [optimiser.defaults["lr"] for optimiser in optimisers]
    full_rates = [rate.item() for rate in rates]
    weights = list(model.state_dict().values())
    best_weights = []
    progress = Progress()
    if validate:
        validate = torch.no_grad()(validate)
        best_weights = [weight.clone() for weight in weights]
        progress.best_score = validate()
    state = weights + best_weights + optimiser_state(optimisers)
    if resume:
        progress = resume.load(state) or progress

    for i in track(range(progress.step + 1, steps + 1), f"training the {type(model).__name__}"):
        progress.step = i
        for rate, full_rate in zip(rates, full_rates, strict=True):
            rate.fill_(rate_share(schedule, i, steps, progress.rate_cuts) * full_rate)
        value = step()
        if (i % CHECK_EVERY == 0 or i == steps) and not value.isfinite():
            cause = f"the loss is {value.item()} by step {i}"
            raise BadInput(f"training diverged: {cause}; try another --seed")
        if validate and (i % epoch == 0 or i == steps):
            if record_epoch(progress, validate()):
                torch._foreach_copy_(best_weights, weights)
            if schedule == "plateau" and has_stalled(progress):
                break
        if resume and i % CHECK_EVERY == 0:
            resume.save_if_due(state, progress)

    if validate:
        torch._foreach_copy_(weights, best_weights)
    for rate, full_rate in zip(rates, full_rates, strict=True):
        rate.fill_(full_rate)


def record_epoch(progress: Progress, score: float) -> bool:
    """Count an epoch with this validation score. Returns whether it is the best so far."""
    if score < progress.best_score:
        progress.best_score = score
        progress.stale_epochs = 0
        return True
    progress.stale_epochs += 1
    if progress.stale_epochs in STALE_EPOCHS_TO_CUT:
        progress.rate_cuts += 1
    return False


def has_stalled(progress: Progress) -> bool:
    return progress.stale_epochs == STALE_EPOCHS_TO_STOP or progress.rate_cuts == RATE_CUTS_TO_STOP
