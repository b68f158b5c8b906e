"""A stack under one wave, solved for many cells at once.

Cells have much in common. A sheet's admittance depends on one leg length, and the state behind the
outer two sheets of a side on two. Each is computed once, and remembered between calls.
"""

import functools
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack, cross_rects
from common.progress import track
from mom import cache, cascade, lines
from mom.admittance import mode_impedances, two_port
from mom.cascade import Outgoing, Spacer
from mom.green import medium_of
from mom.harmonics import Parity
from mom.modes import Modes, Wave, basis_order, check_count, modes_of
from mom.sheet import SheetSpec, spec_of
from mom.stackup import stackup_of
from mom.threads import in_threads

SHARED_SHEETS = 2  # on each side: 81 leg lengths make 6,561 pairs, but too many triples to keep
BATCH_ENTRIES = 2**15  # of the matrices in one batch: 0.5 MB, which a core keeps in its cache
CHUNK_ENTRIES = 2**23  # of the distinct states in one chunk: 134 MB
MAX_CHUNK_CELLS = 2**18
ALL = slice(None)


class Excitation(NamedTuple):
    """The part of the incident wave that has one symmetry."""

    parity: Parity
    e: tuple[float, float]  # the tangential E


class Shared(NamedTuple):
    """A matrix for each cell, with the repeated ones stored once."""

    distinct: NDArray
    which: NDArray  # (cell,): an index into `distinct`

    def of(self, cells: slice) -> NDArray:
        return self.distinct.take(self.which[cells], axis=0)


class Side(NamedTuple):
    """The stack from one face up to the middle sheet, which belongs to neither side."""

    name: str
    start: NDArray  # the state before any sheet
    sheets: list[int]  # outermost first
    spacers: list[Spacer]  # the one behind each of those


def distinct_rows(lengths: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct rows of an array of few columns, and each row's index among them.

    This is np.unique(axis=0), but far quicker, because it sorts one integer for each row.
    """
    codes = np.zeros(len(lengths), np.int64)
    for column in lengths.T:
        values = np.unique(column)
        codes = codes * len(values) + np.searchsorted(values, column)
    _, first, index = np.unique(codes, return_index=True, return_inverse=True)
    return lengths[first], index


def middle_sheet(sheet_count: int) -> int:
    return sheet_count // 2


class Shunt:
    """The sheet stack.sheets[n] under one wave: its admittance for any leg length."""

    def __init__(
        self, stack: Stack, n: int, spec: SheetSpec, wave: Wave, modes: Modes, disk_cache: bool
    ) -> None:
        self.stack = stack
        self.spec = spec
        self.wave = wave
        self.modes = modes
        self.disk_cache = disk_cache
        self.label = f"sheet {n + 1}"
        self.is_cross = stack.sheets[n].kind == "cross"
        # The low harmonics reach farther into the slabs than the table's quasi-static ones.
        medium = medium_of(stack, n, wave.k_carried, spec.refine)
        if n > middle_sheet(len(stack.sheets)):  # the cascade comes from below
            medium = medium.turned_over()
            self.spec = spec._replace(medium=spec.medium.turned_over())
        self.medium = medium
        self.key = cache.alias((self.spec, medium, wave))

    @functools.cached_property
    def g(self) -> NDArray:
        return mode_impedances(self.medium, self.wave, self.modes)

    def admittance(self, length: float) -> NDArray:
        """Y_sheet (carried mode, carried mode). Only a cross depends on the length."""
        rects = cross_rects(self.stack, length) if self.is_cross else self.spec.rects

        def compute() -> NDArray:
            spec = self.spec._replace(rects=rects)
            table = cache.table_of(spec.upright(), self.disk_cache)
            return two_port(spec, table, self.wave, self.modes, self.g)

        return cache.recall_or_compute(("admittance", self.key, rects), compute)

    def admittances(self, lengths: NDArray) -> Shared:
        """Y_sheet of each cell, from its length (cell,)."""
        distinct, index = np.unique(lengths, return_inverse=True)
        progress = track(distinct.tolist(), self.label)
        return Shared(np.array([self.admittance(length) for length in progress]), index)


class Problem:
    """A stack with at least one sheet, under one wave of one symmetry."""

    def __init__(
        self, stack: Stack, wave: Wave, excitation: Excitation, refine: int, disk_cache: bool
    ) -> None:
        check_count(stack, wave, excitation.parity)
        self.key = cache.alias((stack, wave, excitation, refine))
        order = basis_order(stack.period, wave, refine)
        modes = modes_of(stack.period, wave, excitation.parity, order)
        self.carried = modes.subset(slice(modes.carried))  # the first so many

        self.sheets = []
        for n in range(len(stack.sheets)):
            spec = spec_of(stack, n, excitation.parity, order, refine)
            self.sheets.append(Shunt(stack, n, spec, wave, modes, disk_cache))

        # What leaves is any grating lobe, and the order (0, 0) even where, at grazing incidence,
        # rounding gives it no real admittance.
        y_air = lines.line(lines.AIR, self.carried.kt, self.carried.tm, wave.k0).y.real
        outgoing = np.flatnonzero((y_air > 0) | self.carried.is_specular)
        self.outgoing = self.carried.subset(outgoing)
        self.y_outgoing = y_air[outgoing]

        incident = np.array(excitation.e) @ self.carried.direction * self.carried.is_specular
        to_faces = [sheet.spec.medium.to_face for sheet in self.sheets]
        groups = groups_between_planes(stack, to_faces)
        self.top, self.bottom = two_sides(groups, self.carried, wave.k0, incident, outgoing)

    def chunk_size(self, distinct_lengths: int) -> int:
        """How many cells to give to `solve` at a time, so that their states fit in memory."""
        states = max(1, CHUNK_ENTRIES // len(self.carried.kt) ** 2)
        if distinct_lengths**SHARED_SHEETS <= states:
            return MAX_CHUNK_CELLS  # however many cells there are, they have no more states
        return states

    def solve(self, lengths: NDArray) -> Outgoing:
        """What leaves the cells with these lengths (cell, sheet), which are 0 but for crosses."""
        outer = {}  # by side: the states behind its shared sheets
        y_sheets = {}  # by sheet: the admittances of those farther in
        for side in (self.top, self.bottom):
            outer[side.name] = self.states_behind(side, lengths[:, side.sheets[:SHARED_SHEETS]])
            for n in side.sheets[SHARED_SHEETS:]:
                y_sheets[n] = self.sheets[n].admittances(lengths[:, n])
        middle = len(self.top.sheets)
        y_middle = self.sheets[middle].admittances(lengths[:, middle])

        def states_at_middle(side: Side, cells: slice) -> NDArray:
            states = outer[side.name].of(cells)
            for depth in range(SHARED_SHEETS, len(side.sheets)):
                y_sheet = y_sheets[side.sheets[depth]].of(cells)
                states = cascade.advance(states, y_sheet, side.spacers[depth])
            return states

        def solve_batch(cells: slice) -> Outgoing:
            top = states_at_middle(self.top, cells)
            bottom = states_at_middle(self.bottom, cells)
            return cascade.meet(top, y_middle.of(cells), bottom)

        batches = slices(len(lengths), max(1, BATCH_ENTRIES // len(self.carried.kt) ** 2))
        results = list(in_threads(solve_batch, batches))
        return Outgoing(
            reflected=np.concatenate([result.reflected for result in results]),
            transmitted=np.concatenate([result.transmitted for result in results]),
        )

    def states_behind(self, side: Side, lengths: NDArray) -> Shared:
        """The states behind a side's first few sheets, given their lengths (cell, those sheets)."""
        cell_count, sheet_count = lengths.shape
        if sheet_count == 0:
            return Shared(side.start[None], np.zeros(cell_count, int))
        rows, index = distinct_rows(lengths)
        keys = [("state", self.key, side.name, *row) for row in rows.tolist()]
        states = [cast(NDArray | None, cache.recall(key)) for key in keys]
        missing = [n for n, state in enumerate(states) if state is None]
        if missing:
            last = sheet_count - 1
            before = self.states_behind(side, rows[missing, :last])
            y_sheet = self.sheets[side.sheets[last]].admittances(rows[missing, last])
            after = cascade.advance(before.of(ALL), y_sheet.of(ALL), side.spacers[last])
            for n, state in zip(missing, after, strict=True):
                states[n] = state.copy()  # a view would keep all of `after` in memory
                cache.remember(keys[n], states[n])
        return Shared(np.array(states), index)


def groups_between_planes(stack: Stack, to_faces: list[Slab]) -> list[list[Slab]]:
    """The slabs before the first sheet's plane, between each two, and after the last."""
    groups = stackup_of(stack).groups
    for n, to_face in enumerate(to_faces):
        groups[n].append(to_face)
        groups[n + 1].insert(0, to_face)
    return [[slab for slab in group if slab.thickness] for group in groups]


def two_sides(
    groups: list[list[Slab]], modes: Modes, k0: float, incident: NDArray, outgoing: NDArray
) -> tuple[Side, Side]:
    """The top side, on which the wave is incident, and the bottom."""
    top_cover, *between, bottom_cover = groups
    top_cover = top_cover[::-1]  # from the sheet outwards
    # spacers[n] lies between the sheets n and n + 1.
    spacers = [cascade.spacer(slabs, modes, k0) for slabs in between]
    sheet_count = len(groups) - 1
    middle = middle_sheet(sheet_count)
    top = Side(
        name="top",
        start=cascade.outermost_state(top_cover, modes, k0, incident, outgoing),
        sheets=list(range(middle)),
        spacers=spacers[:middle],
    )
    bottom = Side(
        name="bottom",
        start=cascade.outermost_state(bottom_cover, modes, k0, np.zeros_like(incident), outgoing),
        sheets=list(reversed(range(middle + 1, sheet_count))),
        spacers=[spacer.reversed() for spacer in reversed(spacers[middle:])],
    )
    return top, bottom


def slices(count: int, size: int) -> list[slice]:
    """range(count) in pieces of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]
