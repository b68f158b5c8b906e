"""Read the leg lengths among each curve's parameters, and group the curves by them."""

from collections import defaultdict
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from common import cells
from common.errors import BadInput
from common.files import File
from common.headings import QUANTITY, quantity
from exchange.curves import Curve
from exchange.units import MM_PER_UNIT, PROJECT_UNITS

Legs = tuple[float, ...]  # one cell's w, in the stack's unit

# A length snaps to the grid if the two are equal up to its last printed digit. In grid steps:
SNAP_SLACK = 1e-4  # the allowance for floating-point error
MAX_SNAP = 1 / 40  # the farthest that it moves, since "0.4" may well mean 0.400
LEG_DECIMALS = 9  # so that one length written in two units is one cell
RANGE_TOLERANCE = 1e-3  # relative, in guessing a unit: the ends of the range may be rounded


class Grid(NamedTuple):
    """Stack.legs is worked out on every use; this holds it for thousands of runs."""

    legs: NDArray  # (token,)
    step: float
    mm: float  # per unit of the stack


IN_RANGE_SHARE = 0.75  # of all lengths; in a wrong unit far fewer would be


def last_digit(text: str) -> float:
    """The place value of a quantity's last printed digit: 0.001 for "0.360mm" and "3.60e-1"."""
    found = QUANTITY.fullmatch(text.lower())
    assert found
    return 10.0 ** int(Decimal(found["number"].replace(",", ".")).as_tuple().exponent)


def leg_length(curve: Curve, name: str, default_unit: str, grid: Grid) -> float:
    """One leg in the stack's unit. With a grid of whole mils, 0.356 mm is 14 mil exactly."""
    if name not in curve.params:
        remedy = "see --params, or add the list of cells as one more FILE"
        raise BadInput(f"{curve.where}: has no parameter {name}; {remedy}")
    value, unit = quantity(curve.where, name, curve.params[name], MM_PER_UNIT)
    scale = MM_PER_UNIT[unit or default_unit] / grid.mm
    length = value * scale

    half_last_digit = scale * last_digit(curve.params[name]) / 2
    tolerance = min(half_last_digit + SNAP_SLACK * grid.step, MAX_SNAP * grid.step)
    nearest = float(grid.legs[np.abs(grid.legs - length).argmin()])
    if abs(nearest - length) <= tolerance:
        return nearest
    return round(length, LEG_DECIMALS)


def by_cell(
    curves: list[Curve], stack: Stack, leg_names: list[str], unit: str
) -> dict[Legs, list[Curve]]:
    """The curves of each cell, in the files' order. Lengths that state no unit are in `unit`."""
    assert stack.cross
    grid = Grid(stack.legs, stack.cross.leg_step, stack.mm)
    groups = defaultdict(list)
    known: dict[tuple[str | None, ...], Legs] = {}  # a run's curves repeat its parameters
    for curve in curves:
        written = tuple(map(curve.params.get, leg_names))
        if written not in known:
            known[written] = tuple(leg_length(curve, name, unit, grid) for name in leg_names)
        groups[known[written]].append(curve)
    return dict(groups)


def in_other_unit(w: NDArray, unit: str, other: str) -> NDArray:
    """What cells that were read in `unit` would be, had they been read in `other`."""
    return w * MM_PER_UNIT[other] / MM_PER_UNIT[unit]


def likeliest_unit(stack: Stack, w: NDArray, unit: str) -> str:
    """The largest unit in which cells that were read in `unit` would fit the stack, if any."""
    for other in PROJECT_UNITS:
        lengths = in_other_unit(w, unit, other)
        clipped = lengths.clip(stack.legs[0], stack.legs[-1])
        if np.allclose(lengths, clipped, rtol=RANGE_TOLERANCE):
            return other
    return unit


def stack_that_holds(path: File, stack: Stack, w: NDArray, unit: str) -> Stack:
    """The stack, with its range of legs widened for cells that were chosen on a wider grid.

    If the lengths are not of that kind, refuses them and names a unit in which they would fit.
    """
    assert stack.cross
    cross = stack.cross
    room = min(stack.period) - cross.gap - 2 * cross.trace  # a longer leg would touch the next cap
    if cells.in_range(stack, w).mean() > IN_RANGE_SHARE and w.min() >= 0 and w.max() < room:
        if not cells.in_range(stack, w).all():
            leg_min = min(cross.leg_min, float(w.min()))
            leg_max = max(cross.leg_max, float(w.max()))
            return replace(stack, cross=replace(cross, leg_min=leg_min, leg_max=leg_max))
        return stack
    where = f"{path} read in {unit}"
    likeliest = likeliest_unit(stack, w, unit)
    if likeliest != unit:
        where += f" (--unit {likeliest} fits)"
    cells.check(where, stack, w)
    return stack
