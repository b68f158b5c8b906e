"""The scan in plain PyTorch: pairs of tokens inside each chunk, and a recurrence between chunks.

All chunks are one batch, so only that recurrence is a loop. With u = dt x, and l the sum of dt A
since the chunk began, where the state was S:

    y_t = sum over s <= t of exp(l_t - l_s) (C_t . B_s) u_s  +  exp(l_t) S C_t
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .context import Context
from .loop import wide

CHUNK = 64  # tokens
MIN_EXPONENT = -50  # a smaller decay would be subnormal in float32, and those are slow


def decay_of(exponent: Tensor) -> Tensor:
    """On AMD CPUs, exp2 is several times as fast as exp."""
    return (exponent.clamp(MIN_EXPONENT, 0) * math.log2(math.e)).exp2()


class Decays(NamedTuple):
    between: Tensor  # (batch, chunk, head, t, s); 1 where s > t
    from_start: Tensor  # (batch, chunk, t, head, 1)
    to_end: Tensor  # (batch, chunk, s, head, 1)


def decays_of(dt: Tensor, A: Tensor) -> Decays:
    log_decay = (dt * A).cumsum(2)
    by_head = log_decay.mT.contiguous()[..., None]
    whole_chunk = log_decay[:, :, -1:]
    return Decays(
        between=decay_of(by_head - by_head.mT),
        from_start=decay_of(log_decay)[..., None],
        to_end=decay_of(whole_chunk - log_decay)[..., None],
    )


def carried(first: Tensor, kept: list[Tensor], added: list[Tensor]) -> Tensor:
    """The states (batch, chunk + 1, H, P, N) of S' = kept S + added, from the first to the last."""
    states = [first]
    for share, addition in zip(kept, added, strict=True):
        states.append(torch.addcmul(addition, share, states[-1]))
    return torch.stack(states, 1)


def outer_sum(by_head: Tensor, shared: Tensor) -> list[Tensor]:
    """Each chunk's sum (batch, H, P, N) over its tokens of (H, P) times (N,)."""
    products = by_head.flatten(3).mT @ shared
    return list(products.unflatten(2, by_head.shape[3:]).unbind(1))


def forward(
    x: Tensor, dt: Tensor, B: Tensor, C: Tensor, first: Tensor, decays: Decays
) -> tuple[Tensor, Tensor]:
    """Inputs are (batch, chunk, token, ...). Returns y like x, and the states around the chunks."""
    u = x * dt[..., None]
    kept = decays.from_start[:, :, -1, :, None].unbind(1)
    S = carried(first, list(kept), outer_sum(u * decays.to_end, B))
    overlap = (C @ B.mT).tril()[:, :, None]
    within = (decays.between * overlap) @ u.transpose(2, 3)
    from_before = (C @ S[:, :-1].flatten(2, 3).mT).view(x.shape)
    return decays.from_start * from_before + within.transpose(2, 3), S


class Scan(torch.autograd.Function):
    """`forward`, with its gradient in closed form: autograd would keep four times as much."""

    @staticmethod
    def forward(
        ctx: Context, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, first: Tensor
    ) -> tuple[Tensor, Tensor]:
        decays = decays_of(dt, A)
        y, S = forward(x, dt, B, C, first, decays)
        ctx.save_for_backward(x, dt, A, B, C, y, S, *decays)
        return y, S[:, -1].clone()

    @staticmethod
    def backward(ctx: Context, dy: Tensor, dlast: Tensor) -> tuple[Tensor, ...]:
        x, dt, A, B, C, y, S, between, from_start, to_end = ctx.saved_tensors
        with torch.autocast(x.device.type, enabled=False):
            # The states' gradients obey the same recurrence, from the last chunk to the first.
            dy_at_start = dy * from_start
            kept = from_start[:, :, -1, :, None].unbind(1)
            dS = carried(dlast, list(kept)[::-1], outer_sum(dy_at_start, C)[::-1]).flip(1)
            dS_after = dS[:, 1:].flatten(2, 3)

            u = x * dt[..., None]
            dy_by_head = dy.transpose(2, 3).contiguous()
            doverlap = (dy_by_head @ u.permute(0, 1, 3, 4, 2)).mul_(between).sum(2).tril()
            dC = doverlap @ B + dy_at_start.flatten(3) @ S[:, :-1].flatten(2, 3)
            dB = doverlap.mT @ C + u.mul_(to_end).flatten(3) @ dS_after
            overlap = (C @ B.mT).tril()[:, :, None]
            du = (B @ dS_after.mT).view(x.shape).mul_(to_end)
            du += ((between * overlap).mT @ dy_by_head).transpose(2, 3)

            # l_t scales y_t, and the state if it is a chunk's last. It scales u_t the other way.
            ddt = (du * x).sum(-1)
            dl = (dy * y).sum(-1) - ddt * dt
            dl[:, :, -1] += (dS[:, 1:] * S[:, 1:]).sum((-1, -2))
            dstep = dl.flip(2).cumsum(2).flip(2)  # of dt A
            dA = (dstep * dt).sum((0, 1, 2))
            ddt = ddt + dstep * A
            dx = du.mul_(dt[..., None])
            dfirst = dS[:, 0]
            return dx, ddt, dA, dB, dC, dfirst


def is_transformed() -> bool:
    """Whether vmap, func.grad, export or compile is watching; they need plain operations."""
    return torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()


def in_chunks(t: Tensor) -> Tensor:
    """(batch, L, ...) -> (batch, chunk, token, ...). Added tokens have dt = 0, and do nothing."""
    length = min(CHUNK, t.shape[1])
    missing = -t.shape[1] % length
    if missing:
        t = F.pad(t, (0, 0) * (t.dim() - 2) + (0, missing))
    return wide(t).unflatten(1, (-1, length))


def scan(
    x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, state: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As loop.scan."""
    batch, L, H, P = x.shape
    dtype = x.dtype
    x, dt, B, C = map(in_chunks, (x, dt, B, C))
    first = x.new_zeros(batch, H, P, B.shape[-1]) if state is None else wide(state)
    with torch.autocast(x.device.type, enabled=False):
        if is_transformed():
            y, S = forward(x, dt, B, C, first, decays_of(dt, A))
            last = S[:, -1]
        else:
            y, last = Scan.apply(x, dt, wide(A), B, C, first)
    return y.flatten(1, 2)[:, :L].to(dtype), last
