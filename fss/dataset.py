"""Cells of the four classes and their solved reflection, the paper's P."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import mom
from common import files, outputs
from common.meta import Origin
from common.progress import track
from fss import shapes
from fss.shapes import BARS, CLASSES, DIMENSIONS, NO_BARS, Shape

MIN_GHZ = 4.5
MAX_GHZ = 15.5
FREQ_GHZ = np.linspace(MIN_GHZ, MAX_GHZ, 56)  # the paper's count, here 0.2 GHz apart
SAVE_EVERY = 100  # cells; an interrupted run goes on from the last save


class Spectrum(NamedTuple):
    t: NDArray  # complex (freq,)
    r: NDArray


@dataclass(frozen=True)
class DataSet:
    kind: NDArray  # (cell,)
    u: NDArray  # (cell, DIMENSIONS)
    r: NDArray  # complex (cell, freq), at FREQ_GHZ

    def subset(self, cells: slice) -> "DataSet":
        return DataSet(self.kind[cells], self.u[cells], self.r[cells])

    def training_set(self) -> "DataSet":
        return self.subset(slice(training_count(len(self.r))))

    def test_set(self) -> "DataSet":
        return self.subset(slice(training_count(len(self.r)), None))


def solve(shape: Shape, freq_ghz: NDArray = FREQ_GHZ) -> Spectrum:
    """By the full-wave solver, at normal incidence."""
    no_legs = np.zeros((1, 0))  # one cell, whose copper is all given in the stack
    # These shapes never recur, so their tables would only crowd the user's cache.
    t, r = mom.solve(shapes.stack_of(shape), no_legs, freq_ghz, disk_cache=False)
    return Spectrum(t[0], r[0])


def decibels(amplitude: NDArray | Tensor) -> Tensor:
    return 20 * torch.as_tensor(amplitude).abs().log10().float()


def training_count(cells: int) -> int:
    """The first four fifths train, as in the paper, with as many of each class. The rest test."""
    return cells // 5 * 4


def draw_shapes(cells: int) -> tuple[NDArray, NDArray]:
    """kind (cell,) and u (cell, DIMENSIONS), the same at every call.

    The training cells are Halton points, each in all four classes. The test cells are random.
    """
    from scipy.stats import qmc  # slow to import, and a trained network needs no data set

    kind = np.arange(cells) % len(CLASSES)
    u = np.random.default_rng(0).random((cells, DIMENSIONS))
    training = training_count(cells)
    points = qmc.Halton(DIMENSIONS, seed=0).random(training // len(CLASSES))
    u[:training] = points.repeat(len(CLASSES), axis=0)
    u[shapes.is_loaded_cross(kind), BARS] = NO_BARS
    return kind, u


def load_or_solve(folder: Path, cells: int, origin: Origin) -> DataSet:
    """The data set in `folder`. Whichever cells its file lacks are solved and added first."""
    kind, u = draw_shapes(cells)
    path = folder / f"data_{cells}.npz"
    r = []
    if path.exists():
        arrays, _ = files.load_arrays(path, "r")
        r = list(arrays["r"])
    if len(r) < cells:
        outputs.check_folder(folder)
    for n in track(range(len(r), cells), "data set"):
        r.append(solve(Shape(kind[n], u[n])).r)
        done = len(r)
        if done % SAVE_EVERY == 0 or done == cells:
            files.save_arrays(path, origin, kind=kind[:done], u=u[:done], r=r)
    return DataSet(kind, u, np.array(r))
