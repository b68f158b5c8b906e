"""Unfinished training, saved beside its output so that a stopped command goes on from there."""

import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import cast

import torch
from torch import Tensor

from common import checkpoints
from common.errors import BadInput
from common.files import File

SAVE_EVERY_SECONDS = 15


@dataclass
class Progress:
    step: int = 0  # the last one taken
    best_score: float = 0.0  # on the validation set
    stale_epochs: int = 0  # since that score
    rate_cuts: int = 0


class Resume:
    """Training towards the file `out`. Only the same `job`, its command and inputs, takes it up."""

    def __init__(self, out: File, job: Mapping[str, object]) -> None:
        self.path = Path(f"{out}.resume")
        self.job = dict(job)
        self.began = time.monotonic()
        self.saved_at = self.began

    def seconds(self) -> float:
        """The time spent on the job, earlier runs included."""
        return time.monotonic() - self.began

    def save_if_due(self, state: list[Tensor], progress: Progress) -> None:
        """`state` is every tensor that training changes: the weights and the optimisers'."""
        if time.monotonic() - self.saved_at < SAVE_EVERY_SECONDS:
            return
        device = state[0].device
        random = torch.cuda.get_rng_state() if device.type == "cuda" else torch.get_rng_state()
        tensors = {str(n): tensor for n, tensor in enumerate([random, *state])}
        meta = {
            "job": [self.job, device.type],
            "counters": astuple(progress),
            "seconds": self.seconds(),
        }
        checkpoints.save(self.path, "checkpoint", meta, tensors)
        self.saved_at = time.monotonic()

    def load(self, state: list[Tensor]) -> Progress | None:
        """Fill `state` in place, where a CUDA graph sees it. None if this job has saved nothing."""
        try:
            tensors, meta = checkpoints.load(self.path, "checkpoint")
        except BadInput, FileNotFoundError:
            return None
        device = state[0].device
        random, *saved = tensors.values()
        same_shapes = [x.shape for x in saved] == [x.shape for x in state]
        if meta["job"] != [self.job, device.type] or not same_shapes:
            return None
        set_random = torch.cuda.set_rng_state if device.type == "cuda" else torch.set_rng_state
        set_random(random)
        for tensor, value in zip(state, saved, strict=True):
            tensor.copy_(value)
        self.began -= cast(float, meta["seconds"])
        progress = Progress(*cast(list, meta["counters"]))
        print(f"{self.path}: resuming after step {progress.step:,}", flush=True)
        return progress

    def finish(self) -> None:
        """Call this once the output is written."""
        self.path.unlink(missing_ok=True)
