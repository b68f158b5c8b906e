"""A board that is not quite its stack file."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import MM_PER_UNIT, Slab, Stack
from common.errors import BadInput

LIKELY_SHARE = 0.15  # of a laminate's tolerances, that a design allows for


class Deviation(NamedTuple):
    wider: float = 0.0  # all copper, in the stack's unit
    eps_gain: float = 1.0
    thickness_gain: float = 1.0  # of every slab


def as_made(stack: Stack, w: NDArray, deviation: Deviation) -> tuple[Stack, NDArray]:
    """The board, and the cells w (cell, layer) on it."""
    assert stack.cross
    if deviation == Deviation():
        return stack, w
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
    return replace(stack, cross=cross, rules=None, layers=tuple(layers)), legs


class Tolerances(NamedTuple):
    """How far a board may be off, either way."""

    etch: float  # on copper widths, in the stack's unit
    eps_share: float
    thickness_share: float

    def corner(self, nominal: Deviation, etch: float, eps: float, thickness: float) -> Deviation:
        """The board that is off by these shares of the tolerances, each from -1 to 1."""
        return Deviation(
            wider=nominal.wider + etch * self.etch,
            eps_gain=nominal.eps_gain * (1 + eps * self.eps_share),
            thickness_gain=nominal.thickness_gain * (1 + thickness * self.thickness_share),
        )

    def corners(self, nominal: Deviation) -> list[Deviation]:
        """All eight, or fewer if a tolerance is 0."""
        return list(
            dict.fromkeys(self.corner(nominal, *signs) for signs in product((-1, 1), repeat=3))
        )

    def likely_ends(self, nominal: Deviation) -> list[Deviation]:
        """The boards to design for. All three errors move a resonance alike, so two will do.

        Etching is often at its limit. Laminates mostly lie well within theirs.
        """
        ends = (
            self.corner(nominal, sign, sign * LIKELY_SHARE, sign * LIKELY_SHARE) for sign in (-1, 1)
        )
        return list(dict.fromkeys(ends))


def tolerances_of(
    stack: Stack, etch_mil: float, eps_percent: float, thickness_percent: float
) -> Tolerances:
    assert stack.cross
    etch = etch_mil * MM_PER_UNIT["mil"] / stack.mm
    if etch >= min(stack.cross.trace, stack.cross.gap):
        raise BadInput(f"--etch-mil {etch_mil:g} would remove the trace or close the gap")
    return Tolerances(etch, eps_percent / 100, thickness_percent / 100)
