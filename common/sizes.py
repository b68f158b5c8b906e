"""What --size sets. "full" is the paper (Tables IX to XIV); circuit/sizes.py has its own recipe."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from common.meta import BackboneSizes


class Training(NamedTuple):
    """A network and how it is trained."""

    backbone: BackboneSizes
    batch: int
    rate: float
    steps: int  # at most
    as_published: bool = False  # AdamW on uniform batches until a plateau; else Muon, linear decay

    @property
    def schedule(self) -> Literal["plateau", "linear"]:
        return "plateau" if self.as_published else "linear"

    def changed(self, steps: int | None, width: int | None, rate: float | None) -> Training:
        """With whichever of these the user gave."""
        backbone = self.backbone
        if width:
            backbone = {**backbone, "width": width, "mlp": 2 * width, "head_dim": 32}
        return self._replace(backbone=backbone, steps=steps or self.steps, rate=rate or self.rate)


@dataclass(frozen=True)
class Size:
    surrogate: Training
    generator: Training
    short_steps: int  # of the first generator, and of both networks on a user's own data
    sa_cells: int  # labelled in step (i)
    corpus_cells: int  # labelled by the surrogate, for the generator
    calibration_epochs: int
    decoding: str  # options of the pipeline's decode.py
    eval_effort: int  # multiplies eval.py's samples
    cpu_seconds: float  # roughly, for the whole recipe on two cores


def narrow(width: int, layers: int) -> BackboneSizes:
    return BackboneSizes(width=width, layers=layers, state=16, head_dim=32, mlp=2 * width)


UNTRAINED = "At --size smoke the networks are untrained: their own figures mean nothing."
PAPER_BACKBONE = BackboneSizes(width=256, layers=6, state=64, head_dim=64, mlp=512)
SMOKE_BACKBONE = BackboneSizes(width=16, layers=1, state=8, head_dim=16, mlp=16)
SMOKE_TRAINING = Training(SMOKE_BACKBONE, batch=64, rate=5e-3, steps=40)
PAPER_TRAINING = Training(PAPER_BACKBONE, batch=1024, rate=1e-3, steps=50_000, as_published=True)
SMALL = Size(
    surrogate=Training(narrow(48, layers=3), batch=256, rate=6e-3, steps=10_500),
    generator=Training(narrow(64, layers=2), batch=256, rate=1e-2, steps=2000),
    short_steps=2000,
    sa_cells=2**19,
    corpus_cells=2**21,
    calibration_epochs=100,
    decoding="",
    eval_effort=32,
    cpu_seconds=880,
)
SIZES = {
    "smoke": Size(
        surrogate=SMOKE_TRAINING,
        generator=SMOKE_TRAINING,
        short_steps=40,
        sa_cells=2048,
        corpus_cells=4096,
        calibration_epochs=2,
        decoding="--samples 16 --polish 10",
        eval_effort=1,
        cpu_seconds=10,
    ),
    "small": SMALL,
    "medium": replace(
        SMALL,
        surrogate=Training(narrow(64, layers=3), batch=256, rate=4e-3, steps=28_000),
        generator=SMALL.generator._replace(steps=6000),
        cpu_seconds=2900,
    ),
    "full": replace(
        SMALL,
        surrogate=PAPER_TRAINING,
        generator=PAPER_TRAINING,
        short_steps=PAPER_TRAINING.steps,
        cpu_seconds=200_000,
    ),
}
