"""AdamW and Muon. Their rates are tensors, so that a schedule reaches into a CUDA graph."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from common import device

MOMENTUM = 0.95
# Jordan et al.'s quintic, whose five rounds take every singular value to about 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
UPDATE_RMS = 0.2  # as AdamW's typically is, so that both take the same rate


def adamw(
    parameters: Iterable[Tensor], rate: float, decay: float = 0.01, beta2: float = 0.999
) -> Optimizer:
    parameters = list(parameters)
    lr = torch.tensor(rate, device=parameters[0].device)
    betas = (0.9, beta2)
    return AdamW(parameters, lr, betas, weight_decay=decay, fused=True, capturable=lr.is_cuda)


def orthogonalise(matrices: Tensor) -> Tensor:
    """(batch, rows, columns) -> the same, with all singular values near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    norms = matrices.norm(dim=(1, 2), keepdim=True)
    x = (matrices.mT if tall else matrices) / (norms + 1e-12)
    if device.precision(x.device, training=True) == torch.bfloat16:
        x = x.bfloat16()
    a, b, c = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    # Contiguous, or foreach would add each matrix by a launch of its own.
    return torch.empty_like(matrices).copy_(x.mT if tall else x)


class Muon(Optimizer):
    """Momentum whose singular values are all set to one (Jordan et al., 2024).

    Unlike torch.optim.Muon, it batches matrices of one shape, and uses bfloat16 only where fast.
    """

    def __init__(self, matrices: Sequence[Tensor], rate: float) -> None:
        shapes = sorted({matrix.shape for matrix in matrices})
        groups = [{"params": [x for x in matrices if x.shape == shape]} for shape in shapes]
        super().__init__(groups, {"lr": torch.tensor(rate, device=matrices[0].device)})
        for group in self.param_groups:
            weights = group["params"]
            self.state[weights[0]]["momentum"] = torch.zeros_like(torch.stack(weights))

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradient = torch.stack([weight.grad for weight in weights])
            momentum = self.state[weights[0]]["momentum"].lerp_(gradient, 1 - MOMENTUM)
            update = orthogonalise(gradient.lerp(momentum, MOMENTUM))  # Nesterov's look ahead
            update *= -UPDATE_RMS * math.sqrt(max(update.shape[1:])) * group["lr"]
            torch._foreach_add_(weights, update.unbind())


def muon_and_adamw(model: nn.Module, matrices: Sequence[Tensor], rate: float) -> list[Optimizer]:
    """Muon for the model's hidden `matrices`, and AdamW for its other parameters."""
    hidden = set(matrices)
    others = [parameter for parameter in model.parameters() if parameter not in hidden]
    return [Muon(matrices, rate), adamw(others, rate, decay=0.0, beta2=0.99)]
