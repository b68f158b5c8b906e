"""A design: the solver's choice among the swarms' shapes, its verdict and its stack file."""

from dataclasses import dataclass
from pathlib import Path

import tomli_w

from common import files
from common.files import File
from fss import dataset, shapes, swarm
from fss.model import VAE
from fss.shapes import Shape
from fss.targets import Target

SEARCH_POINTS = 120  # of a target, at most: enough to choose by. The verdict takes every point.


@dataclass(frozen=True)
class Design:
    shape: Shape
    target: Target
    miss_db: float  # by the solver

    def meets_target(self) -> bool:
        return self.miss_db <= self.target.tolerance_db

    def summary(self) -> str:
        """Two lines: the shape and the verdict."""
        outcome = "met" if self.meets_target() else "NOT met"
        miss = f"the {self.target.miss_name} is {self.miss_db:.2f} dB"
        return f"{shapes.describe(self.shape)}\ntarget {outcome}: by the solver, {miss}"


def solved_miss_db(shape: Shape, target: Target) -> float:
    r = dataset.solve(shape, target.freq_ghz.numpy()).r
    return target.miss_db(dataset.decibels(r)).item()


def design_for(model: VAE, target: Target) -> Design:
    """The closest design found, whether or not it meets the target."""
    coarse = target.thinned(stride=1 + len(target.freq_ghz) // SEARCH_POINTS)
    candidates = swarm.search(model, coarse)
    best = min(candidates, key=lambda shape: solved_miss_db(shape, coarse))
    return Design(best, target, solved_miss_db(best, target))


def write_stack(path: File, design: Design) -> None:
    """An ordinary stack file, with the design's summary as a comment at its top."""
    comment = "".join(f"# {line}\n" for line in design.summary().splitlines())
    stack = shapes.stack_of(design.shape)
    files.write_text(path, comment + tomli_w.dumps(stack.as_dict()))


def is_design(path: Path) -> bool:
    """Whether a stack file is one of write_stack's, by the verdict in its comment."""
    return path.is_file() and b"met: by the solver" in path.read_bytes()[:500]
