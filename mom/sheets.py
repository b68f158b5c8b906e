"""A sheet, or a pair of close ones, under one wave: its two-port for any leg lengths."""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack, cross_rects
from common.progress import track
from mom import cache, pairs, table
from mom.admittance import mode_impedances, sources_of, static_matrix, two_port
from mom.green import medium_of
from mom.modes import Modes, Wave
from mom.sheet import SheetSpec
from mom.table import Table
from mom.threads import in_threads


class Shared(NamedTuple):
    """A matrix for each cell, with the repeated ones stored once."""

    distinct: NDArray
    which: NDArray  # (cell,): an index into `distinct`

    def of(self, cells: slice) -> NDArray:
        return self.distinct.take(self.which[cells], axis=0)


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


class Shunt:
    """The sheet stack.sheets[n] under one wave: its admittance for any leg length."""

    def __init__(
        self,
        stack: Stack,
        n: int,
        spec: SheetSpec,
        wave: Wave,
        modes: Modes,
        from_below: bool,
        disk_cache: bool,
    ) -> None:
        self.sheets = [n]
        self.stack = stack
        self.spec = spec
        self.wave = wave
        self.modes = modes
        self.disk_cache = disk_cache
        self.label = f"sheet {n + 1}"
        self.is_cross = stack.sheets[n].kind == "cross"
        # The low harmonics reach farther into the slabs than the table's quasi-static ones.
        medium = medium_of(stack, n, wave.k_carried, spec.refine)
        if from_below:  # as the cascade comes
            medium = medium.turned_over()
            self.spec = spec._replace(medium=spec.medium.turned_over())
        self.medium = medium
        self.key = cache.alias((self.spec, medium, wave))

    @functools.cached_property
    def g(self) -> NDArray:
        return mode_impedances(self.medium, self.wave, self.modes)

    def with_length(self, length: float) -> SheetSpec:
        """Only a cross depends on it."""
        return (
            self.spec._replace(rects=cross_rects(self.stack, length))
            if self.is_cross
            else self.spec
        )

    def prepare(self, lengths: NDArray) -> None:
        """Build the tables of these lengths on all cores."""
        if self.disk_cache:
            specs = [self.with_length(length).upright() for length in lengths.tolist()]
            cache.all_stored(Table, specs, table.build, self.label)

    def admittance(self, length: float) -> NDArray:
        """Y_sheet (carried mode, carried mode)."""

        def compute() -> NDArray:
            spec = self.with_length(length)
            return two_port(
                spec, cache.table_of(spec.upright(), self.disk_cache), self.wave, self.modes, self.g
            )

        return cache.recall_or_compute(("admittance", self.key, length), compute)

    def admittances(self, lengths: NDArray) -> Shared:
        """Y_sheet of each cell, from its lengths (cell, sheet of the stack)."""
        distinct, index = np.unique(lengths[:, self.sheets[0]], return_inverse=True)
        is_new = [
            cache.recall(("admittance", self.key, length)) is None for length in distinct.tolist()
        ]
        if any(is_new):
            self.prepare(distinct[is_new])
        return Shared(np.array([self.admittance(length) for length in distinct.tolist()]), index)


class Pair:
    """Two close sheets under one wave, the nearer first: their two-port for any leg lengths."""

    def __init__(self, near: Shunt, far: Shunt, groups: list[list[Slab]], key: Hashable) -> None:
        """`groups` are as pairs.impedances_of takes them."""
        self.halves = (near, far)
        self.sheets = near.sheets + far.sheets
        self.groups = groups
        self.key = key

    @functools.cached_property
    def g(self) -> pairs.Impedances:
        near = self.halves[0]
        return pairs.impedances_of(self.groups, near.wave.k0, near.modes)

    def half(self, sheet: Shunt, length: float) -> pairs.Half:
        def compute() -> pairs.Half:
            spec = sheet.with_length(length)
            built = cache.table_of(spec.upright(), sheet.disk_cache)
            sources = sources_of(spec, built, sheet.wave, sheet.modes)
            return pairs.half_of(
                static_matrix(spec, built, sheet.wave), sources, self.g, sheet is self.halves[1]
            )

        return cache.recall_or_compute(("half", self.key, *sheet.sheets, length), compute)

    def admittance(self, lengths: list[float]) -> NDArray:
        def compute() -> NDArray:
            return pairs.two_port(*map(self.half, self.halves, lengths, strict=True))

        return cache.recall_or_compute(("admittance", self.key, *self.sheets, *lengths), compute)

    def admittances(self, lengths: NDArray) -> Shared:
        """The two-port of each cell, from its lengths (cell, sheet of the stack)."""
        distinct, index = distinct_rows(lengths[:, self.sheets])
        rows = distinct.tolist()
        is_new = [
            cache.recall(("admittance", self.key, *self.sheets, *row)) is None for row in rows
        ]
        if not any(is_new):
            return Shared(np.array([self.admittance(row) for row in rows]), index)
        for sheet, column in zip(self.halves, distinct[is_new].T, strict=True):
            sheet.prepare(np.unique(column))
        solved = zip(track(rows, "close sheets"), in_threads(self.admittance, rows), strict=True)
        return Shared(np.array([two_port for _, two_port in solved]), index)
