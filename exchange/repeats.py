"""Tell why a cell came more than once: a finer mesh, a second solve, or another swept variable."""

import math
from collections.abc import Collection

from common.errors import BadInput
from common.headings import MESH_PASS, QUANTITY, RUN_ID, number_of, quantity
from exchange.curves import Curve

ROUNDING = 1e-3  # relative: two files may print one value to different digits


def mesh_pass(curve: Curve) -> float:
    number, _ = quantity(curve.where, MESH_PASS, curve.params[MESH_PASS], units=())
    return number


def last_passes(curves: list[Curve]) -> list[Curve]:
    """One cell's curves without each run's earlier passes of an adaptive mesh."""
    last: dict[str | None, float] = {}
    for curve in curves:
        if MESH_PASS in curve.params:
            run = curve.params.get(RUN_ID)
            last[run] = max(last.get(run, 0), mesh_pass(curve))
    kept = []
    for curve in curves:
        if MESH_PASS not in curve.params or mesh_pass(curve) == last[curve.params.get(RUN_ID)]:
            kept.append(curve)
    return kept


def differ(text: str, other: str) -> bool:
    """Whether two values of a variable are plainly unequal: numbers, and in the same unit."""
    first = QUANTITY.fullmatch(text)
    second = QUANTITY.fullmatch(other)
    if not first or not second or first["unit"] != second["unit"]:
        return False
    return not math.isclose(number_of(first), number_of(second), rel_tol=ROUNDING)


def check_one_model(curves: list[Curve], accounted_for: Collection[str]) -> None:
    """Refuse a cell that was solved at two values of a variable, however alike the results."""
    first = curves[0].params
    for curve in curves[1:]:
        for name, text in sorted(curve.params.items() - first.items()):
            is_variable = name not in accounted_for and name not in (RUN_ID, MESH_PASS, "freq")
            if is_variable and differ(text, first.get(name, "")):
                cause = f"repeats a cell with {name} = {text}, not {first[name]}"
                remedy = f"export one value, or if it changes nothing, add --unrelated {name!r}"
                raise BadInput(f"{curve.where}: {cause}; {remedy}")


def final_curves(curves: list[Curve], accounted_for: Collection[str]) -> list[Curve]:
    """Those of one cell's curves that count. Variables `accounted_for` may differ among them."""
    curves = last_passes(curves)
    check_one_model(curves, accounted_for)
    return curves
