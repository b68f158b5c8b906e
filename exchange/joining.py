"""Join runs to cells: find the leg lengths of every curve, and group the curves by them."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from common import cells
from common.errors import BadInput
from common.files import File
from exchange.curves import RUN_ID, Contents, Curve, ListedCell, quantity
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


def has_legs(curve: Curve, leg_names: list[str]) -> bool:
    return all(name in curve.params for name in leg_names)


def join_by_number(curves: list[Curve], listed: list[ListedCell], names: list[str]) -> list[Curve]:
    numbered = {row.params[RUN_ID]: row.params for row in listed if RUN_ID in row.params}
    joined = []
    for curve in curves:
        if not has_legs(curve, names):
            row_params = numbered.get(curve.params.get(RUN_ID, ""), {})
            curve = curve._replace(params=row_params | curve.params)
        joined.append(curve)
    return joined


def join_by_order(curves: list[Curve], listed: list[ListedCell], names: list[str]) -> list[Curve]:
    """The nth magnitude and the nth phase are those of the nth cell; likewise Re and Im."""
    runs_per_part = Counter(curve.part for curve in curves if not has_legs(curve, names))
    wrong_counts = set(runs_per_part.values()) - {len(listed)}
    if wrong_counts:
        cause = f"lists {len(listed)} cells for {min(wrong_counts)} runs without parameters"
        raise BadInput(f"{listed[0].where}: {cause}")
    unused_rows = {part: iter(listed) for part in runs_per_part}
    joined = []
    for curve in curves:
        if not has_legs(curve, names):
            row = next(unused_rows[curve.part])
            curve = curve._replace(params=row.params | curve.params)
        joined.append(curve)
    return joined


def with_listed_cells(contents: Contents, leg_names: list[str]) -> list[Curve]:
    """The curves, of which those that state no leg lengths take them from the list of cells."""
    curves, listed = contents
    if not curves:
        remedy = "export the transmission with its phase"
        raise BadInput(f"{listed[0].where}: lists cells, but no S-parameter; {remedy}")
    if not listed:
        return curves
    if any(RUN_ID in row.params for row in listed):
        return join_by_number(curves, listed, leg_names)
    return join_by_order(curves, listed, leg_names)


def check_normal_incidence(curve: Curve) -> None:
    if "theta" not in curve.params:
        return
    written = curve.params["theta"]
    theta, _ = quantity(curve.where, "theta", written, ("deg", "rad"))
    if theta != 0:
        raise BadInput(f"{curve.where}: theta = {written}; export the runs at normal incidence")


def leg_length(curve: Curve, name: str, default_unit: str, grid: Grid) -> float:
    """One leg in the stack's unit. With a grid of whole mils, 0.356 mm is 14 mil exactly."""
    if name not in curve.params:
        remedy = "see --params, or add the list of cells as one more FILE"
        raise BadInput(f"{curve.where}: has no parameter {name}; {remedy}")
    value, unit = quantity(curve.where, name, curve.params[name], MM_PER_UNIT)
    scale = MM_PER_UNIT[unit or default_unit] / grid.mm
    length = value * scale

    decimals = len(str(value).split(".")[-1])
    half_last_digit = scale / 2 / 10**decimals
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
    for curve in curves:
        check_normal_incidence(curve)
        legs = tuple(leg_length(curve, name, unit, grid) for name in leg_names)
        groups[legs].append(curve)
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


def check_range(path: File, stack: Stack, w: NDArray, unit: str) -> None:
    """Refuse cells (cell, layer) that do not fit the stack, naming a unit in which they would."""
    where = f"{path} read in {unit}"
    likeliest = likeliest_unit(stack, w, unit)
    if likeliest != unit:
        where += f" (--unit {likeliest} fits)"
    cells.check(where, stack, w)
