"""Cells of the four classes and their solved reflection, the paper's P."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from scipy.stats import qmc

import mom
from common import files, outputs
from common.meta import Origin
from common.progress import track
from fss import shapes
from fss.board import Board
from fss.shapes import BARS, CLASSES, DIMENSIONS, NO_BARS, Shape
from mom.threads import in_threads

TEST_SEED = 2024  # no setting of the networks was chosen on these cells
SAVE_EVERY = 100  # cells; an interrupted run goes on from the last save


class Spectrum(NamedTuple):
    t: NDArray  # complex (freq,)
    r: NDArray


class DataSet(NamedTuple):
    board: Board
    kind: NDArray  # (cell,)
    u: NDArray  # (cell, DIMENSIONS)
    r: NDArray  # complex (cell, freq), at the board's frequencies


def solve(shape: Shape, freq_ghz: NDArray) -> Spectrum:
    """By the full-wave solver, at normal incidence."""
    no_legs = np.zeros((1, 0))  # one cell, whose copper is all given in the stack
    # These shapes never recur, so their tables would only crowd the user's cache.
    t, r = mom.solve(shapes.stack_of(shape), no_legs, freq_ghz, disk_cache=False)
    return Spectrum(t[0], r[0])


def decibels(amplitude: NDArray | Tensor) -> Tensor:
    return 20 * torch.as_tensor(amplitude).abs().log10().float()


def training_count(cells: int) -> int:
    """Four fifths of the cells train, as in the paper, with as many of each class."""
    return cells // 5 * 4


def training_set(folder: Path, board: Board, cells: int, origin: Origin) -> DataSet:
    """Halton points, each in all four classes."""
    points = qmc.Halton(DIMENSIONS, seed=0).random(training_count(cells) // len(CLASSES))
    u = points.repeat(len(CLASSES), axis=0)
    return load_or_solve(folder / f"data_{cells}.npz", board, u, origin)


def test_set(folder: Path, board: Board, cells: int, origin: Origin) -> DataSet:
    """The other fifth, at random."""
    u = np.random.default_rng(TEST_SEED).random((cells - training_count(cells), DIMENSIONS))
    return load_or_solve(folder / f"test_{cells}.npz", board, u, origin)


def load_or_solve(path: Path, board: Board, u: NDArray, origin: Origin) -> DataSet:
    """The cells u (cell, DIMENSIONS), of each class in turn. Those that `path` lacks are solved."""
    cells = len(u)
    kind = np.arange(cells) % len(CLASSES)
    u[shapes.is_loaded_cross(kind), BARS] = NO_BARS
    r = []
    if path.exists():
        arrays, _ = files.load_arrays(path, "r")
        r = list(arrays["r"][:cells])
    if len(r) < cells:
        outputs.check_folder(path.parent)
    missing = [Shape(int(kind[n]), u[n], board) for n in range(len(r), cells)]
    spectra = in_threads(partial(solve, freq_ghz=board.freq_ghz), missing)
    for _, spectrum in zip(track(missing, "data set"), spectra, strict=True):
        r.append(spectrum.r)
        done = len(r)
        if done % SAVE_EVERY == 0 or done == cells:
            files.save_arrays(path, origin, kind=kind[:done], u=u[:done], r=r)
    return DataSet(board, kind, u, np.array(r))
