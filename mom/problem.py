"""A stack under one wave, solved for many cells at once.

Cells have much in common. A sheet's admittance depends on one leg length, and the state behind the
outer two sheets of a side on two. Each is computed once, and remembered between calls.
"""

from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack
from mom import cache, cascade, lines
from mom.cascade import Outgoing, Spacer
from mom.harmonics import Parity
from mom.modes import Modes, Wave, basis_order, check_count, modes_of
from mom.sheet import spec_of
from mom.sheets import Pair, Shared, Shunt, distinct_rows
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


class Side(NamedTuple):
    """The stack from one face up to the middle sheet, which belongs to neither side."""

    name: str
    start: NDArray  # the state before any sheet
    ports: list[Shunt | Pair]  # outermost first
    spacers: list[Spacer]  # the one behind each of those

    @property
    def shared(self) -> int:
        """How many of its two-ports lie within the sheets whose states are shared."""
        sheets = np.cumsum([len(port.sheets) for port in self.ports])
        return int(np.sum(sheets <= SHARED_SHEETS))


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

        # A two-port is a sheet or a pair. The cascade comes from both faces, to the middle one.
        sheet_count = len(stack.sheets)
        members = [
            [n, n + 1] if n in wave.pairs else [n]
            for n in range(sheet_count)
            if n - 1 not in wave.pairs
        ]
        middle = len(members) // 2
        specs = [spec_of(stack, n, excitation.parity, order, refine) for n in range(sheet_count)]
        groups = groups_between_planes(stack, [spec.medium.to_face for spec in specs])
        ports: list[Shunt | Pair] = []
        for place, sheets in enumerate(members):
            from_below = place > middle
            shunts = [
                Shunt(stack, n, specs[n], wave, modes, from_below, disk_cache) for n in sheets
            ]
            if len(sheets) == 1:
                ports.append(shunts[0])
                continue
            around = merged(groups, sheets)
            if from_below:
                shunts.reverse()
                around = [slabs[::-1] for slabs in reversed(around)]
            ports.append(Pair(shunts[0], shunts[1], around, self.key))
        self.middle = ports[middle]

        # What leaves is any grating lobe, and the order (0, 0) even where, at grazing incidence,
        # rounding gives it no real admittance.
        y_air = lines.line(lines.AIR, self.carried.kt, self.carried.tm, wave.k0).y.real
        outgoing = np.flatnonzero((y_air > 0) | self.carried.is_specular)
        self.outgoing = self.carried.subset(outgoing)
        self.y_outgoing = y_air[outgoing]

        incident = np.array(excitation.e) @ self.carried.direction * self.carried.is_specular
        between = merged(groups, [port.sheets[0] for port in ports])
        self.top, self.bottom = two_sides(ports, between, self.carried, wave.k0, incident, outgoing)

    def chunk_size(self, distinct_lengths: int) -> int:
        """How many cells to give to `solve` at a time, so that their states fit in memory."""
        states = max(1, CHUNK_ENTRIES // len(self.carried.kt) ** 2)
        if distinct_lengths**SHARED_SHEETS <= states:
            return MAX_CHUNK_CELLS  # however many cells there are, they have no more states
        return states

    def solve(self, lengths: NDArray) -> Outgoing:
        """What leaves the cells with these lengths (cell, sheet), which are 0 but for crosses."""
        outer = {}  # by side: the states behind its shared sheets
        inner = {}  # and the two-ports of those farther in
        for side in (self.top, self.bottom):
            outer[side.name] = self.states_behind(side, side.shared, lengths)
            inner[side.name] = [port.admittances(lengths) for port in side.ports[side.shared :]]
        y_middle = self.middle.admittances(lengths)

        def states_at_middle(side: Side, cells: slice) -> NDArray:
            states = outer[side.name].of(cells)
            for y_sheet, spacer in zip(inner[side.name], side.spacers[side.shared :], strict=True):
                states = cascade.advance(states, y_sheet.of(cells), spacer)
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

    def states_behind(self, side: Side, depth: int, lengths: NDArray) -> Shared:
        """The states behind a side's first `depth` two-ports, for the lengths (cell, sheet)."""
        if depth == 0:
            return Shared(side.start[None], np.zeros(len(lengths), int))
        sheets = [n for port in side.ports[:depth] for n in port.sheets]
        rows, index = distinct_rows(lengths[:, sheets])
        keys = [("state", self.key, side.name, *row) for row in rows.tolist()]
        states = [cast(NDArray | None, cache.recall(key)) for key in keys]
        missing = [n for n, state in enumerate(states) if state is None]
        if missing:
            wanted = np.zeros((len(missing), lengths.shape[1]))
            wanted[:, sheets] = rows[missing]
            before = self.states_behind(side, depth - 1, wanted)
            y_sheet = side.ports[depth - 1].admittances(wanted)
            after = cascade.advance(before.of(ALL), y_sheet.of(ALL), side.spacers[depth - 1])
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


def merged(groups: list[list[Slab]], planes: list[int]) -> list[list[Slab]]:
    """The same, if only the planes of some sheets count."""
    bounds = [0, *(n + 1 for n in planes), len(groups)]
    return [[slab for group in groups[a:b] for slab in group] for a, b in pairwise(bounds)]


def two_sides(
    ports: list[Shunt | Pair],
    groups: list[list[Slab]],
    modes: Modes,
    k0: float,
    incident: NDArray,
    outgoing: NDArray,
) -> tuple[Side, Side]:
    """The top side, on which the wave is incident, and the bottom."""
    top_cover, *between, bottom_cover = groups
    top_cover = top_cover[::-1]  # from the sheet outwards
    # spacers[n] lies between the two-ports n and n + 1.
    spacers = [cascade.spacer(slabs, modes, k0) for slabs in between]
    middle = len(ports) // 2
    top = Side(
        name="top",
        start=cascade.outermost_state(top_cover, modes, k0, incident, outgoing),
        ports=ports[:middle],
        spacers=spacers[:middle],
    )
    bottom = Side(
        name="bottom",
        start=cascade.outermost_state(bottom_cover, modes, k0, np.zeros_like(incident), outgoing),
        ports=ports[:middle:-1],
        spacers=[spacer.reversed() for spacer in reversed(spacers[middle:])],
    )
    return top, bottom


def slices(count: int, size: int) -> list[slice]:
    """range(count) in pieces of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]
