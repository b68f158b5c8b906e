"""The physical boards of a lens: their cores and bond plies, their spacers, holes and marks.

Air or foam parts a stack into boards. Lengths are in mm.
"""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from cell import Sheet, Slab, Stack
from common.errors import BadInput
from design import laminates
from mom.stackup import FOAM_EPS_R, stackup_of
from transmitarray.layout import Board

MAX_PLY_MM = 0.25  # a thinner slab beside a thicker one is taken for bond plies
FILM_MM = (0.025, 0.13)  # the pressed bond that may make up a slab with a core from stock
USUAL_FILM_MM = 0.05
PLAIN_MARGIN_MM = 2.0
SPACER_MARGIN_MM = 12.0
LEAST_SPACER_MARGIN_MM = 7.0  # holds a washer of an M3 screw
SPACER_HOLE_MM = 3.2
SPACER_PITCH_MM = 70  # at most, along the rim
PIN_HOLE_MM = 2.0
# Between the spacer holes, in their pitch. They are uneven, so that a board fits only one way.
PIN_PLACES = (0.5, 2.3)
MARK_MM = 4.0  # at most
LEAST_MARK_MM = 0.8


class Row(NamedTuple):
    """Of a stack-up."""

    kind: str  # "copper", "film", "core", "bond" or "spacer"
    mm: float
    material: Sheet | Slab
    sheet: int = 0  # of copper or film: its number from the incident side


class Holes(NamedTuple):
    diameter_mm: float
    xy_mm: NDArray  # (hole, 2)


def laminate_of(slab: Slab) -> laminates.Laminate | None:
    """The one in stock with this slab's eps_r and loss, if any."""
    for laminate in laminates.read():
        if replace(laminate.cores[0], thickness=slab.thickness) == slab:
            return laminate
    return None


def with_film(core: Row) -> list[Row]:
    """A slab that must also hold the bond to the board below it."""
    stock = [
        slab.thickness
        for laminate in laminates.read()
        for slab in laminate.cores
        if slab.eps_r == getattr(core.material, "eps_r", 0)
    ]
    films_mm = [core.mm - mm for mm in stock if FILM_MM[0] <= core.mm - mm <= FILM_MM[1]]
    film_mm = min(films_mm, default=min(USUAL_FILM_MM, core.mm / 2))
    return [core._replace(mm=core.mm - film_mm), Row("bond", film_mm, core.material)]


def in_cores_and_bonds(rows: list[Row]) -> list[Row]:
    """One board's rows, whose slabs are all "core" so far. A bond must lie between two cores."""
    thickest_mm = max((row.mm for row in rows if row.kind == "core"), default=0)
    built: list[Row] = []
    last_slab = None
    for row in reversed(rows):
        if row.kind != "core":
            built.insert(0, row)
            continue
        if row.mm <= min(MAX_PLY_MM, thickest_mm / 2):
            built.insert(0, row._replace(kind="bond"))
        else:
            built[:0] = with_film(row) if last_slab == "core" else [row]
        last_slab = built[0].kind
    return built


def rows_of(stack: Stack) -> list[Row]:
    """From the incident side. A slab is measured from copper to copper, as the solver has it."""
    slabs = iter([slab for group in stackup_of(stack).groups for slab in group][1:-1])
    rows = []
    sheets = 0
    for layer in stack.layers:
        if isinstance(layer, Sheet):
            sheets += 1
            rows.append(
                Row(
                    "film" if layer.sheet_ohm else "copper",
                    stack.copper_thickness * stack.mm,
                    layer,
                    sheets,
                )
            )
        else:
            kind = "spacer" if layer.eps_r < FOAM_EPS_R else "core"
            rows.append(Row(kind, next(slabs).thickness * stack.mm, layer))
    runs = groupby(rows, key=lambda row: row.kind == "spacer")
    return [
        row
        for is_spacer, run in runs
        for row in (run if is_spacer else in_cores_and_bonds(list(run)))
    ]


def boards_of(stack: Stack) -> list[list[Row]]:
    runs = groupby(rows_of(stack), key=lambda row: row.kind == "spacer")
    return [list(run) for is_spacer, run in runs if not is_spacer]


def margin_for(stack: Stack, asked_mm: float | None) -> float:
    """The bare board round the aperture."""
    if len(boards_of(stack)) == 1:
        return PLAIN_MARGIN_MM if asked_mm is None else asked_mm
    if asked_mm is not None and asked_mm < LEAST_SPACER_MARGIN_MM:
        raise BadInput(
            f"--margin-mm {asked_mm:g} is too narrow: spacers need {LEAST_SPACER_MARGIN_MM:g}"
        )
    return asked_mm or SPACER_MARGIN_MM


def holes_of(board: Board) -> list[Holes]:
    """For spacers and for registration pins, in the middle of the margin. One board has none."""
    if len(boards_of(board.layout.stack)) == 1:
        return []
    rim = shapely.LinearRing(board.layout.aperture.edge(board.margin_mm / 2))
    count = 4 * int(rim.length / SPACER_PITCH_MM / 4 + 1)

    def along_rim(places: NDArray) -> NDArray:
        return shapely.get_coordinates(
            shapely.line_interpolate_point(rim, places / count, normalized=True)
        )

    spacers = along_rim(np.arange(count) + 0.25 * board.layout.aperture.is_round)
    return [
        Holes(SPACER_HOLE_MM, spacers),
        Holes(PIN_HOLE_MM, along_rim(np.array(PIN_PLACES) + 0.25 * board.layout.aperture.is_round)),
    ]


def mark_of(board: Board, number: int) -> list[NDArray]:
    """Loops for the legend, in the margin at +y: an arrow to +y, and `number` bars."""
    size_mm = min(MARK_MM, 0.6 * board.margin_mm)
    if size_mm < LEAST_MARK_MM:
        return []
    arrow = np.array([[-0.4, -0.5], [0.4, -0.5], [0, 0.5]])
    bar = np.array([[0, -0.5], [0.15, -0.5], [0.15, 0], [0, 0]])
    loops = [arrow, *(bar + [0.3 + 0.3 * n, 0] for n in range(1, number + 1))]
    centre_mm = [0, board.layout.aperture.y_mm / 2 + board.margin_mm / 2]
    return [size_mm * loop + centre_mm for loop in loops]
