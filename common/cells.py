"""Lists of cells w (cell, layer): reading, checking, drawing and comparing them."""

import math
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from scipy.stats import qmc

from cell import Stack, difference, same_board, stack_of
from common import files, tables
from common.errors import BadInput
from common.files import File

MAX_CELLS = 10_000_000


def ranges(stack: Stack) -> NDArray:
    """(2, layer): the least and the greatest value of each entry of w."""
    if stack.cross:
        return np.outer([stack.cross.leg_min, stack.cross.leg_max], np.ones(stack.depth))
    return np.reshape([(grid[0], grid[-1]) for grid in stack.grids], (-1, 2)).T


def in_range(stack: Stack, w: NDArray) -> NDArray:
    """Which values (cell, layer) lie within the stack's ranges. NaN does not."""
    low, high = ranges(stack)
    slack = 1e-6 * np.maximum(abs(low), abs(high))  # for values that were stored in float32
    return (w >= low - slack) & (w <= high + slack)


def check(where: File, stack: Stack, w: NDArray, may_be_empty: bool = False) -> NDArray:
    """w as float64, once it is known to fit the stack."""
    fewest = 0 if may_be_empty else 1
    if w.ndim != 2 or w.dtype.kind not in "iuf" or not fewest <= len(w) <= MAX_CELLS:
        wanted = f"numbers (1 to {MAX_CELLS:,} cells, layers)"
        raise BadInput(f"{where}: w must be {wanted}, not {w.dtype} {w.shape}")
    if w.shape[1] != stack.depth:
        cause = f"cells have {w.shape[1]} layers, and the stack has {stack.depth} crosses"
        raise BadInput(f"{where}: {cause}")
    if stack.depth and not in_range(stack, w).all():
        row, layer = np.argwhere(~in_range(stack, w))[0]
        low, high = ranges(stack)[:, layer]
        unit = f" {stack.unit}" if stack.cross else ""
        value = f"cell {row + 1} has {stack.names[layer]} = {w[row, layer]:g}"
        raise BadInput(f"{where}: {value}, outside {low:g}..{high:g}{unit}")
    return w.astype(np.float64, copy=False)


def check_board(path: File, own: Stack, stack: Stack, is_named: bool) -> None:
    """Cells may be solved on a board other than their `own`, if it is named and has their unit."""
    if own.unit != stack.unit:
        remedy = "give --stack for their board"
        raise BadInput(
            f"{path}: lengths are in {own.unit}, and the stack's in {stack.unit}; {remedy}"
        )
    if not is_named and not same_board(own, stack):
        cause = f"is of another board than the default one: it has {difference(own, stack)}"
        raise BadInput(f"{path}: {cause}; give --stack")


def check_table(path: File, stack: Stack, w: NDArray, is_named: bool) -> None:
    """A CSV table of results names no board. Its .npz file does, and its grid of lengths tells."""
    with suppress(FileNotFoundError):
        arrays, meta = files.load_arrays(Path(path).with_suffix(".npz"))
        if "stack" in meta and arrays["w"].shape == w.shape and np.allclose(arrays["w"], w):
            check_board(path, stack_of(path, meta), stack, is_named)
            return
    off_grid = ~np.isclose(w, stack.cells(stack.tokens(w)))
    if not is_named and off_grid.mean() > 0.5:
        cause = f"a length of {w[off_grid][0]:g} is not on the default board's grid in {stack.unit}"
        raise BadInput(f"{path}: is a table of another board, as {cause}; give --stack")


def read(path: File, stack: Stack, is_named: bool = True) -> NDArray:
    """The cells of an .npz file, or of the columns w1..wN of a CSV file, in the file's order.

    Unless the stack `is_named` by the user, a file of another board is refused.
    """
    if Path(path).suffix.lower() == ".npz":
        arrays, meta = files.load_arrays(path, "w")
        if "stack" in meta:
            check_board(path, stack_of(path, meta), stack, is_named)
        return check(path, stack, arrays["w"])
    if Path(path).name.lower().endswith("_cst.txt"):
        remedy = "give the .npz file of these cells"
        raise BadInput(f"{path}: is a sweep file, whose lengths have no unit; {remedy}")
    if stack.parameters:
        names = [name.lower() for name in stack.names]
        header, rows = tables.read(path, set(names).issubset, f"the columns {', '.join(names)}")
        return check(path, stack, tables.columns(path, header, rows, names))
    return read_columns(path, stack, is_named)


def read_columns(path: File, stack: Stack, is_named: bool = True) -> NDArray:
    """The cells in the columns w1..wN of a CSV file."""
    header, rows = tables.read(path, lambda names: "w1" in names, f"the columns w1..w{stack.depth}")
    legs = {name for name in header if re.fullmatch(r"w\d{1,9}", name)}
    found = sorted(legs, key=lambda name: int(name[1:]))
    if found != stack.names:
        cause = f"has the columns {', '.join(found)}, and the stack has {stack.depth} crosses"
        raise BadInput(f"{path}: {cause}")
    w = tables.columns(path, header, rows, found)
    if "t2" in header and "phase_deg" in header:
        check_table(path, stack, w, is_named)
    return check(path, stack, w)


def uniform(stack: Stack, count: int, rng: np.random.Generator) -> NDArray:
    """`count` cells drawn at random from the design space."""
    return stack.cells(rng.integers(list(map(len, stack.grids)), size=(count, stack.depth)))


def sobol(stack: Stack, count: int, seed: int) -> NDArray:
    """`count` cells spread evenly over the design space."""
    points = qmc.Sobol(stack.depth, seed=seed).random_base2(math.ceil(math.log2(count)))
    return stack.cells((points[:count] * list(map(len, stack.grids))).astype(int))


def keys(w: NDArray) -> NDArray:
    """A 64-bit hash (cell,) of each geometry: sorting these is far quicker than sorting rows."""
    odd_factors = np.random.default_rng(0).integers(2**62, size=w.shape[1]) * 2 + 1
    bits = (w.astype(np.float32) + 0).view(np.int32)  # seven digits in any unit, and no -0
    mixed = bits * odd_factors
    return (mixed ^ (mixed >> 32)) @ odd_factors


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
