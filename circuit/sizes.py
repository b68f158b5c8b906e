"""What --size sets in the default recipe, beside common/sizes.py."""

from common.sizes import Training

CALIBRATION = {
    "smoke": Training(batch=32, rate=5e-3, steps=20),
    "small": Training(batch=128, rate=5e-3, steps=2000),
    "full": Training(batch=1024, rate=1e-3, steps=6000),
}
GENERATOR = {
    "smoke": Training(batch=64, rate=1e-2, steps=60),
    "small": Training(batch=256, rate=1.5e-2, steps=6000),
    "full": Training(batch=1024, rate=2e-3, steps=30_000),
}
# The full generator sees a cell some 60 times, and has the parameters to memorise it. The small
# one has fewer parameters than its corpus has cells.
GENERATOR_VALIDATION_CELLS = {"smoke": 0, "small": 0, "full": 8192}
