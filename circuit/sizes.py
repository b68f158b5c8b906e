"""What --size sets in the default recipe, beside common/sizes.py."""

from dataclasses import dataclass, replace

from common.sizes import PAPER_BACKBONE, SMOKE_BACKBONE, Training, narrow


@dataclass(frozen=True)
class Size:
    calibration: Training
    generator: Training
    corpus_cells: int
    budget: int  # the most full-wave solves to calibrate on, by default
    cpu_seconds: float  # roughly, to train both networks on two cores
    # The full generator sees a cell some 60 times, and has the parameters to memorise it. The
    # smaller ones have fewer parameters than their corpus has cells.
    generator_validation_cells: int = 0
    # A briefly trained generator hedges. Its logits are multiplied by this once it is trained.
    sharpening: float = 1.0


SMALL = Size(
    calibration=Training(narrow(32, layers=1), batch=192, rate=6e-3, steps=1000),
    generator=Training({**narrow(32, layers=2), "state": 8}, batch=384, rate=4e-2, steps=1400),
    corpus_cells=300_000,
    budget=8192,
    cpu_seconds=50,
    sharpening=1.35,
)
SIZES = {
    "smoke": Size(
        calibration=Training(SMOKE_BACKBONE, batch=32, rate=5e-3, steps=20),
        generator=Training(SMOKE_BACKBONE, batch=64, rate=1e-2, steps=60),
        corpus_cells=4096,
        budget=100,
        cpu_seconds=5,
    ),
    "small": SMALL,
    "medium": replace(
        SMALL,
        calibration=SMALL.calibration._replace(batch=128, rate=5e-3, steps=8000),
        generator=Training(
            {**narrow(64, layers=2), "mlp": 96}, batch=256, rate=1.5e-2, steps=24_000
        ),
        corpus_cells=500_000,
        budget=32_768,
        cpu_seconds=600,
        sharpening=1.0,
    ),
    "full": Size(
        calibration=Training(PAPER_BACKBONE, batch=1024, rate=1e-3, steps=6000),
        generator=Training(PAPER_BACKBONE, batch=1024, rate=2e-3, steps=30_000),
        corpus_cells=2**21,
        budget=65_536,
        cpu_seconds=70_000,
        generator_validation_cells=8192,
    ),
}
