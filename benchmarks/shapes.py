"""The sizes at which bench.py times the mixer and the scan on a GPU. Needs neither torch nor one.

Each runs forward and backward in bfloat16, with dt, A and the mixer's weights in float32. A scan
starts from no state, and only its y has a gradient.
"""

from typing import NamedTuple


class Shape(NamedTuple):
    """The defaults are the paper's sizes."""

    batch: int
    length: int
    heads: int = 8
    head_dim: int = 64
    state: int = 64

    def __str__(self) -> str:
        width = f"{self.heads} heads of {self.head_dim}, state {self.state}"
        return f"{self.batch} x {self.length}, {width}"


# At a cell's lengths the networks use one kernel for the whole mixer, and never the scan alone.
# These are the batches of a training step of 1,024 cells.
MIXERS = [
    Shape(2048, 5),  # a surrogate reads each cell from both ends
    Shape(1024, 7),  # the paper's generator: three tokens of the target, and four layers
]

SCAN_TOKENS = 16384  # in every batch, so that the times of all lengths compare
SCANS_BY_LENGTH = [Shape(SCAN_TOKENS // L, L) for L in (16, 64, 256, 1024, 2048, 8192)]
SCANS = [
    *SCANS_BY_LENGTH,
    Shape(8, 2048, heads=4, head_dim=32, state=16),
    Shape(8, 2048, heads=24, head_dim=64, state=128),  # as in mamba2-130m
]
