"""Lists of cells w (cell, layer): reading, checking, drawing and comparing them."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cell import Stack, stack_of
from common import files, tables
from common.errors import BadInput
from common.files import File

MAX_CELLS = 10_000_000


def leg_names(depth: int) -> list[str]:
    return [f"w{n}" for n in range(1, depth + 1)]


def check(where: File, stack: Stack, w: NDArray) -> NDArray:
    """w as float64, once it is known to fit the stack."""
    if w.ndim != 2 or w.dtype.kind not in "iuf" or not 0 < len(w) <= MAX_CELLS:
        wanted = f"numbers (1 to {MAX_CELLS:,} cells, layers)"
        raise BadInput(f"{where}: w must be {wanted}, not {w.dtype} {w.shape}")
    if w.shape[1] != stack.depth:
        cause = f"cells have {w.shape[1]} layers, and the stack has {stack.depth} crosses"
        raise BadInput(f"{where}: {cause}")
    if stack.cross:
        low = stack.cross.leg_min
        high = stack.cross.leg_max
        slack = 1e-6 * high  # for lengths that were stored in float32
        inside = (w >= low - slack) & (w <= high + slack)
        if not inside.all():
            row, layer = np.argwhere(~inside)[0]
            value = f"cell {row + 1} has w{layer + 1} = {w[row, layer]:g}"
            raise BadInput(f"{where}: {value}, outside {low:g}..{high:g} {stack.unit}")
    return w.astype(np.float64, copy=False)


def read(path: File, stack: Stack) -> NDArray:
    """The cells of an .npz file, or of the columns w1..wN of a CSV file, in the file's order."""
    if Path(path).suffix.lower() == ".npz":
        arrays, meta = files.load_arrays(path, "w")
        # The same cells may be solved on another board, but not in another unit.
        unit = stack_of(path, meta).unit if "stack" in meta else stack.unit
        if unit != stack.unit:
            raise BadInput(f"{path}: lengths are in {unit}, and the stack's in {stack.unit}")
        return check(path, stack, arrays["w"])
    if Path(path).name.lower().endswith("_cst.txt"):
        remedy = "give the .npz file of these cells"
        raise BadInput(f"{path}: is a sweep file, whose lengths have no unit; {remedy}")
    header, rows = tables.read(path, lambda names: "w1" in names, f"the columns w1..w{stack.depth}")
    legs = {name for name in header if re.fullmatch(r"w\d{1,9}", name)}
    found = sorted(legs, key=lambda name: int(name[1:]))
    if found != leg_names(stack.depth):
        cause = f"has the columns {', '.join(found)}, and the stack has {stack.depth} crosses"
        raise BadInput(f"{path}: {cause}")
    return check(path, stack, tables.columns(path, header, rows, found))


def uniform(stack: Stack, count: int, rng: np.random.Generator) -> NDArray:
    """`count` cells drawn at random from the grid of leg lengths."""
    return rng.choice(stack.legs, (count, stack.depth))


def sobol(stack: Stack, count: int, seed: int) -> NDArray:
    """`count` cells spread evenly over the grid of leg lengths."""
    from scipy.stats import qmc  # takes half a second

    points = qmc.Sobol(stack.depth, seed=seed).random_base2(math.ceil(math.log2(count)))
    return stack.legs[(points[:count] * len(stack.legs)).astype(int)]


def keys(w: NDArray) -> NDArray:
    """A 64-bit hash (cell,) of each geometry: sorting these is far quicker than sorting rows."""
    odd_factors = np.random.default_rng(0).integers(2**62, size=w.shape[1]) * 2 + 1
    return np.rint(w * 1e6).astype(np.int64) @ odd_factors


def distinct(w: NDArray) -> NDArray:
    """The index of the first copy of every cell, in order."""
    _, first = np.unique(keys(w), return_index=True)
    return np.sort(first)


def unseen(w: NDArray, seen: NDArray) -> NDArray:
    """Which cells (cell,) are not among `seen`."""
    return ~np.isin(keys(w), keys(seen))


def unsolved(
    stack: Stack, w: NDArray, solved: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Those of the cells w that are not `solved`, or if all are, enough others for `count`."""
    if not unseen(w, solved).any():  # a shallow stack runs out of efficient cells
        w = np.unique(uniform(stack, 4 * count, rng), axis=0)
    return w[unseen(w, solved)]


def held_out(w: NDArray, count: int) -> NDArray:
    """Which of the distinct cells w (cell,) are the `count` of a validation set.

    They go by geometry, so that later rounds and other orders keep much the same cells apart.
    """
    hashes = keys(w)
    return hashes <= np.sort(hashes)[count - 1]
