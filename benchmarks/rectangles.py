"""A row of crosses as one wide cell of plain rectangles: slow, and apart from the array solver."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from cell import Rect, Sheet, Stack, cross_rects


def wrapped(rects: NDArray, period: NDArray) -> tuple[Rect, ...]:
    """Rectangles (rect, 4) that may cross the cell's border, as their pieces within it."""
    half = np.tile(period, 2) / 2
    turns = np.array(list(product((-1, 0, 1), repeat=2)))
    pieces = np.vstack([np.clip(rects + np.tile(turn * period, 2), -half, half) for turn in turns])
    return tuple(map(tuple, pieces[(pieces[:, 2:] - pieces[:, :2] > 1e-9).all(axis=1)].tolist()))


def as_one_cell(stack: Stack, w: NDArray, axis: int, shifts: NDArray | None = None) -> Stack:
    """The cells w (cell, layer) side by side. Each sheet may be moved by shifts (layer, xy)."""
    along = np.eye(2)[axis]
    period = np.array(stack.period) * (1 + along * (len(w) - 1))
    centres = np.outer(np.arange(len(w)) - (len(w) - 1) / 2, along * stack.period)
    sheets = []
    for legs, shift in zip(
        w.T, np.zeros((stack.depth, 2)) if shifts is None else shifts, strict=True
    ):
        crosses = [
            np.add(cross_rects(stack, leg), np.tile(at + shift, 2))
            for leg, at in zip(legs, centres, strict=True)
        ]
        sheets.append(Sheet("copper", wrapped(np.vstack(crosses), period)))
    layers = [sheets.pop(0) if isinstance(layer, Sheet) else layer for layer in stack.layers]
    return replace(stack, period=(period[0], period[1]), cross=None, rules=None, layers=(*layers,))
