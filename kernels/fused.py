"""A layer's operations on the Triton kernels: which kernel serves each, once it passed its trial.

The functions are those of fallback.py, which documents them and takes over when a trial fails.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from . import chunked, fallback, loop, rowwise, short, trial
from .common import PROGRAMS
from .loop import State, Weights

TRIAL_CHUNKS = 2.5  # of the scan: enough to carry a state on, and to end in padding

linear = F.linear


def shaped(t: Tensor, *shape: int) -> Tensor:
    """A stand-in of this shape that tells a trial t's dtype and device, and if it is trained."""
    return t.new_empty(()).expand(shape).requires_grad_(t.requires_grad)


def trial_batch(t: Tensor) -> int:
    """On a GPU, enough that some programs take a second sequence. The interpreter is slow."""
    return PROGRAMS + 3 if t.is_cuda else 2


def trial_rows(t: Tensor) -> Tensor:
    return shaped(t, trial_batch(t), 9, t.shape[-1])


def add_norm(
    h: Tensor, update: Tensor | None, gain: Tensor, eps: float, last: bool = False
) -> tuple[Tensor, Tensor]:
    """The norm comes in autocast's dtype, for the product that follows, unless it is the last."""
    dtype = h.dtype
    if torch.is_autocast_enabled(h.device.type) and not last:
        dtype = torch.get_autocast_dtype(h.device.type)

    def kernel(h: Tensor, gain: Tensor, update: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return rowwise.add_norm(h, update, gain, eps, dtype)

    def reference(h: Tensor, gain: Tensor, update: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return fallback.add_norm(h, update, gain, eps, last)

    like = [trial_rows(h), gain]
    if update is not None:
        like.append(trial_rows(update))
    if trial.passes(f"{dtype} norm", kernel, reference, like):
        return kernel(h, gain, update)
    return reference(h, gain, update)


def gate(vq: Tensor) -> Tensor:
    if trial.passes("gate", rowwise.gate, fallback.gate, [trial_rows(vq)]):
        return rowwise.gate(vq)
    return fallback.gate(vq)


def scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    state: Tensor | None = None,
    keep_state: bool = True,
) -> tuple[Tensor, Tensor]:
    """Without `keep_state`, the last state, which outweighs a short sequence, may come empty."""

    def on_any_numbers(
        scan: loop.Scan,
        x: Tensor,
        dt: Tensor,
        A: Tensor,
        B: Tensor,
        C: Tensor,
        state: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        y, S = scan(x, 0.1 * dt.abs(), -A.abs(), B, C, state)
        return (y, S) if keep_state else y

    kernel = partial(chunked.scan, keep_state=keep_state)
    Q = chunked.chunk_length(x, B.shape[-1])
    # A sequence of one chunk may have smaller tiles than a longer one.
    L = int(TRIAL_CHUNKS * Q) if x.shape[1] > Q else Q - 1
    x_like, dt_like, B_like, C_like = (shaped(t, 2, L, *t.shape[2:]) for t in (x, dt, B, C))
    like = [x_like, dt_like, A, B_like, C_like]
    if state is not None:
        like.append(shaped(state, 2, *state.shape[1:]))
    name = "scan" if keep_state else "stateless scan"
    if trial.passes(
        name, partial(on_any_numbers, kernel), partial(on_any_numbers, fallback.scan), like
    ):
        return kernel(x, dt, A, B, C, state)
    return fallback.scan(x, dt, A, B, C, state)


def recurrent_mixer(
    proj: Tensor, w: Weights, state: State | None, keep_state: bool = True
) -> tuple[Tensor, State]:
    """Only the scan is Triton here; the convolution and the norm are PyTorch."""
    # Before its norm, y can overflow float16.
    dtype = torch.bfloat16 if proj.dtype == torch.bfloat16 else torch.float32

    def scan_in_dtype(
        x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, S: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return scan(x.to(dtype), dt, A, B, C, S, keep_state)

    return loop.recurrent_mixer(proj, w, state, scan_in_dtype)


def mixer(proj: Tensor, w: Weights) -> Tensor:
    if proj.shape[1] > loop.MAX_FUSED_TOKENS or not short.fits(w):
        out, _ = recurrent_mixer(proj, w, None, keep_state=False)
        return out

    def kernel(proj: Tensor, *weights: Tensor) -> Tensor:
        return short.mixer(proj, Weights(*weights))

    def reference(proj: Tensor, *weights: Tensor) -> Tensor:
        return fallback.mixer(proj, Weights(*weights))

    like = [shaped(proj, trial_batch(proj), *proj.shape[1:]), *w]
    if trial.passes("mixer", kernel, reference, like):
        return kernel(proj, *w)
    return reference(proj, *w)


def empty_rows(prefix: Tensor, steps: int, samples: int) -> Tensor:
    return prefix.new_empty(steps, samples, prefix.shape[2])


def mixer_step(
    u: Tensor, w_in: Tensor, prefix: Tensor, target: Tensor, rows: Tensor, w: Weights
) -> Tensor:
    def kernel(rows: Tensor, prefix: Tensor, *weights: Tensor) -> Tensor:
        reverse = torch.arange(len(prefix), device=rows.device).flip(0)
        return short.last_token(prefix, reverse, rows, Weights(*weights))

    def reference(rows: Tensor, prefix: Tensor, *weights: Tensor) -> Tensor:
        proj = torch.cat([prefix.flip(0), rows.transpose(0, 1)], 1)
        return fallback.mixer(proj, Weights(*weights))[:, -1]

    steps, _, columns = rows.shape
    batch = trial_batch(u)
    like = [shaped(rows, steps, batch, columns), shaped(prefix, batch, *prefix.shape[1:]), *w]
    laid_out = rows.is_contiguous()  # unless the fallback made the cache
    if laid_out and short.fits(w) and trial.passes("decoding", kernel, reference, like):
        torch.mm(u, w_in.to(u.dtype).T, out=rows[-1])
        return short.last_token(prefix, target, rows, w)
    return fallback.mixer_step(u, w_in, prefix, target, rows, w)
