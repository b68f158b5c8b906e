"""Where the cells of a lens stand. Lengths are in mm about the centre of the board."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from common.errors import BadInput

MAX_SITES = 100_000
MAX_SITES_A_SIDE = 1000
FIT_SLACK = 1e-6  # of a period, so that an aperture of exactly n periods holds n cells
CIRCLE_CORNERS = 720  # a round board's edge then strays from its circle by 1e-5 of the radius
SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])  # anticlockwise

Mirrors = tuple[bool, bool]  # whether x -> -x and y -> -y leave a lens as it is


class Aperture(NamedTuple):
    x_mm: float
    y_mm: float
    is_round: bool = False  # then both sizes are the diameter

    @property
    def size_mm(self) -> NDArray:
        return np.array([self.x_mm, self.y_mm])

    @property
    def area_mm2(self) -> float:
        if self.is_round:
            return self.x_mm * self.y_mm * (np.pi / 4)
        return self.x_mm * self.y_mm

    def edge(self, margin_mm: float) -> NDArray:
        """The corners (corner, 2) of a board that reaches margin_mm beyond the aperture."""
        reach_mm = self.size_mm / 2 + margin_mm
        if not self.is_round:
            return SQUARE * reach_mm
        angles = np.radians(np.linspace(0, 360, CIRCLE_CORNERS, endpoint=False))
        return np.column_stack([np.cos(angles), np.sin(angles)]) * reach_mm


@dataclass(frozen=True)
class Layout:
    """The sites of a lens: the places of a centred lattice that hold a cell."""

    stack: Stack
    aperture: Aperture
    places: NDArray  # (site, 2): x and y in periods, whole or half numbers

    @cached_property
    def xy_mm(self) -> NDArray:
        """The centres (site, 2) of the cells."""
        return self.places * self.stack.period * self.stack.mm

    @property
    def radius_mm(self) -> NDArray:
        """The distance (site,) of each centre from the axis."""
        return np.hypot(*self.xy_mm.T)

    @property
    def cell_mm2(self) -> float:
        return period_mm(self.stack).prod()

    @property
    def cells_mm2(self) -> float:
        """The area of all cells together, which is no more than the aperture's."""
        return len(self.places) * self.cell_mm2

    def is_listed(self, mirrors: Mirrors) -> NDArray:
        """bool (site,): those that are no mirror image of another."""
        return ((self.places >= 0) | ~np.array(mirrors)).all(axis=1)

    def site_at(self, places: NDArray) -> NDArray:
        """The index (place,) of the site at each of the places (place, 2), or -1."""
        number = {place: n for n, place in enumerate(map(tuple, self.places.tolist()))}
        return np.array([number.get(place, -1) for place in map(tuple, places.tolist())])

    def originals(self, mirrors: Mirrors) -> NDArray:
        """(site,): of which of the listed sites each is an image."""
        site = self.site_at(np.where(mirrors, abs(self.places), self.places))
        return (np.cumsum(self.is_listed(mirrors)) - 1)[site]

    def mirrors_of(self, w: NDArray) -> Mirrors:
        """Those of the cells w (site, layer)."""
        images = [self.site_at(self.places * flip) for flip in ((-1, 1), (1, -1))]
        x, y = (bool((image >= 0).all() and (w[image] == w).all()) for image in images)
        return x, y


class Board(NamedTuple):
    """A lens as it is made."""

    layout: Layout
    w: NDArray  # leg lengths (site, layer), in the stack's unit
    margin_mm: float  # bare board round the aperture

    @property
    def edge(self) -> NDArray:
        return self.layout.aperture.edge(self.margin_mm)


def period_mm(stack: Stack) -> NDArray:
    return np.multiply(stack.period, stack.mm)


def describe(stack: Stack, aperture: Aperture) -> str:
    """The aperture and its cells, for refusals."""
    x_mm, y_mm = period_mm(stack)
    size = f"{aperture.x_mm:g} x {aperture.y_mm:g} mm"
    return f"an aperture of {size} in cells of {x_mm:.4g} x {y_mm:.4g} mm"


def lattice(columns: int, rows: int) -> NDArray:
    """The places (site, 2) of a full lattice in periods from its centre, column by column."""
    indices = np.argwhere(np.ones((columns, rows)))
    return indices - (np.array([columns, rows]) - 1) / 2


def lay_out(stack: Stack, aperture: Aperture) -> Layout:
    """The sites whose cells lie wholly inside the aperture."""
    columns, rows = np.floor(aperture.size_mm / period_mm(stack) + FIT_SLACK)
    if columns * rows > MAX_SITES or max(columns, rows) > MAX_SITES_A_SIDE:
        span = f"{describe(stack, aperture)} spans {columns * rows:,.0f} cells"
        raise BadInput(f"{span}, over the limit of {MAX_SITES:,} or {MAX_SITES_A_SIDE:,} a side")
    layout = Layout(stack, aperture, lattice(int(columns), int(rows)))
    if aperture.is_round:
        outer_corners = np.abs(layout.xy_mm) + period_mm(stack) / 2
        inside = np.hypot(*outer_corners.T) <= aperture.x_mm / 2
        layout = Layout(stack, aperture, layout.places[inside])
    if not len(layout.places):
        raise BadInput(f"{describe(stack, aperture)} is too small for a whole cell")
    return layout
