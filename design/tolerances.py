"""A board that is not quite its stack file."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack


class Deviation(NamedTuple):
    wider: float = 0.0  # all copper, in the stack's unit
    eps_gain: float = 1.0
    thickness_gain: float = 1.0  # of every slab


def as_made(stack: Stack, w: NDArray, deviation: Deviation) -> tuple[Stack, NDArray]:
    """The board, and the cells w (cell, layer) on it."""
    assert stack.cross
    wider = float(deviation.wider)
    cross = replace(
        stack.cross,
        trace=stack.cross.trace + wider,
        gap=stack.cross.gap - wider,
        leg_min=0.0,
        leg_max=stack.cross.leg_max + max(wider, 0),
    )
    layers = list(stack.layers)
    for n, layer in enumerate(layers):
        if isinstance(layer, Slab):
            thickness = layer.thickness * float(deviation.thickness_gain)
            eps_r = max(1.0, layer.eps_r * float(deviation.eps_gain))
            # Air stays air.
            layers[n] = Slab(thickness, eps_r if layer.eps_r > 1 else 1.0, layer.tan_delta)
    # A cap's end moves out by wider / 2, and so does the side of the next cap.
    room = min(stack.period) - cross.gap - 2 * cross.trace
    cross = replace(cross, leg_max=min(cross.leg_max, room * (1 - 1e-3)))
    legs = np.where(w > 0, np.clip(w + wider, 0, cross.leg_max), 0)  # a missing cap stays missing
    return replace(stack, cross=cross, layers=tuple(layers)), legs
