"""A given layout: the file sites.csv, with the columns x_mm, y_mm and w1..wN."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cell import PAPER, Stack, stack_of
from common import cells, files, tables
from common.errors import BadInput
from transmitarray.layout import MAX_SITES, MAX_SITES_A_SIDE, Aperture, Layout, period_mm

OFF_LATTICE = 0.01  # of a period: enough for positions that were rounded to 0.01 mm


def stack_beside(path: Path) -> Stack:
    """The stack of the lens that a sites.csv was written for, or else the paper's."""
    record = path.with_name("lens.json")
    with suppress(FileNotFoundError, json.JSONDecodeError):
        meta = json.loads(files.read_text(record))
        if path.name == "sites.csv" and isinstance(meta, dict) and "stack" in meta:
            return stack_of(record, meta)
    return PAPER


def places_of(path: Path, stack: Stack, xy_mm: NDArray) -> NDArray:
    """The places (site, 2) in periods, once they are known to lie on one centred lattice."""
    in_periods = xy_mm / period_mm(stack)
    start = np.rint(2 * in_periods[0]) / 2 % 1
    places = np.rint(in_periods - start) + start
    strays = np.flatnonzero((abs(in_periods - places) > OFF_LATTICE).any(axis=1))
    if len(strays):
        site = "site {} at x_mm = {:g}, y_mm = {:g}".format(strays[0] + 1, *xy_mm[strays[0]])
        lattice = "{:.6g} x {:.6g} mm".format(*period_mm(stack))
        raise BadInput(f"{path}: {site} is off the stack's lattice of {lattice}; is --stack right?")
    spans = 2 * abs(places).max(axis=0) + 1
    if spans.prod() > MAX_SITES or spans.max() > MAX_SITES_A_SIDE:
        limit = f"over the limit of {MAX_SITES:,} or {MAX_SITES_A_SIDE:,} a side"
        raise BadInput(f"{path}: about the axis, its sites span {spans.prod():,.0f} cells, {limit}")
    _, first, counts = np.unique(places, axis=0, return_index=True, return_counts=True)
    if counts.max() > 1:
        x_mm, y_mm = xy_mm[first[counts.argmax()]]
        raise BadInput(f"{path}: two sites stand at x_mm = {x_mm:g}, y_mm = {y_mm:g}")
    return places


def aperture_round(stack: Stack, places: NDArray) -> Aperture:
    """The smaller of the circle and the rectangle about the axis that hold all cells."""
    corners_mm = (abs(places) + 0.5) * period_mm(stack)
    diameter_mm = 2 * np.hypot(*corners_mm.T).max()
    shapes = [
        Aperture(*2 * corners_mm.max(axis=0)),
        Aperture(diameter_mm, diameter_mm, is_round=True),
    ]
    return min(shapes, key=lambda aperture: aperture.area_mm2)


def read(path: Path, stack: Stack) -> tuple[Layout, NDArray]:
    """The sites, and their cells w (site, layer)."""
    wanted = ["x_mm", "y_mm"]
    header, rows = tables.read(path, set(wanted).issubset, "the columns x_mm, y_mm and w1..wN")
    places = places_of(path, stack, tables.columns(path, header, rows, wanted))
    return Layout(stack, aperture_round(stack, places), places), cells.read_columns(path, stack)
