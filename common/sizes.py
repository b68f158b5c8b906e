"""What --size sets. "full" is the paper (Tables IX to XIV); circuit/sizes.py has its own recipe."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from common.meta import BackboneSizes


class Training(NamedTuple):
    batch: int
    rate: float
    steps: int  # at most
    schedule: Literal["linear", "cosine", "plateau"] = "linear"


@dataclass(frozen=True)
class Size:
    surrogate: BackboneSizes
    generator: BackboneSizes
    sa_cells: int  # labelled in step (i)
    corpus_cells: int  # labelled by the surrogate, for the generator
    training: Training  # of both of the paper's networks
    calibration_epochs: int
    budget: int  # the most full-wave solves to calibrate on, by default
    decoding: str  # options of the pipeline's decode.py
    eval_effort: int  # multiplies eval.py's samples
    cpu_seconds: float  # roughly, to train a surrogate and a generator on two cores


UNTRAINED = "At --size smoke the networks are untrained: their own figures mean nothing."
PAPER_BACKBONE = BackboneSizes(width=256, layers=6, state=64, head_dim=64, mlp=512)
SMOKE_BACKBONE = BackboneSizes(width=16, layers=1, state=8, head_dim=16, mlp=16)
SIZES = {
    "smoke": Size(
        surrogate=SMOKE_BACKBONE,
        generator=SMOKE_BACKBONE,
        sa_cells=2048,
        corpus_cells=4096,
        training=Training(batch=64, rate=5e-3, steps=40),
        calibration_epochs=2,
        budget=100,
        decoding="--samples 16 --polish 10",
        eval_effort=1,
        cpu_seconds=5,
    ),
    "small": Size(
        surrogate=BackboneSizes(width=32, layers=1, state=16, head_dim=32, mlp=64),
        generator=BackboneSizes(width=64, layers=2, state=16, head_dim=32, mlp=96),
        sa_cells=2**19,
        corpus_cells=500_000,
        training=Training(batch=256, rate=5e-3, steps=8000),
        calibration_epochs=100,
        budget=8192,
        decoding="",
        eval_effort=32,
        cpu_seconds=170,
    ),
    "full": Size(
        surrogate=PAPER_BACKBONE,
        generator=PAPER_BACKBONE,
        sa_cells=2**19,
        corpus_cells=2**21,
        training=Training(batch=1024, rate=1e-3, steps=50_000, schedule="plateau"),
        calibration_epochs=100,
        budget=65536,
        decoding="",
        eval_effort=32,
        cpu_seconds=70_000,
    ),
}
