"""The four classes of cell: the outlines of two crosses, each as a patch and as a slot.

A shape is its class, `kind` (the paper's C), and its dimensions as fractions `u` of their ranges
(the paper's D). Lengths are in mm, about the cell's centre.
"""

from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor

from cell import COPPER_S_PER_M, Rect, Sheet, Stack
from fss.board import PAPER, Board

CLASSES = (
    "Jerusalem cross patch",
    "loaded cross patch",
    "Jerusalem cross slot",
    "loaded cross slot",
)

DIMENSIONS = 5  # u holds the fractions of L1, w, L2, B and A, in that order
CROSS = slice(0, 3)  # those of every cross
BARS = slice(3, 5)  # those of a Jerusalem cross's end bars
NO_BARS = 0.5  # stands in u[BARS] for a loaded cross

MASK_SIDE = 26  # pixels: one quadrant of the paper's 52 x 52 mask S, which the others mirror


class Shape(NamedTuple):
    kind: int  # an index into CLASSES
    u: NDArray  # (DIMENSIONS,), each from 0 to 1
    board: Board = PAPER


class Dimensions(NamedTuple):
    """In mm. A loaded cross has no end bars, and so no A and B."""

    L1: float  # from tip to tip
    L2: float  # the width of an arm
    w: float  # the width of the outline
    A: float | None = None  # the length of an end bar
    B: float | None = None  # the width of an end bar


def is_patch[Kind: (int, NDArray, Tensor)](kind: Kind) -> Kind:
    return kind < 2


def is_loaded_cross[Kind: (int, NDArray, Tensor)](kind: Kind) -> Kind:
    return kind % 2 == 1


def between(low_mm: float, high_mm: float, fraction: float) -> float:
    """The length at a fraction of a range, to the nearest micrometre."""
    return round(low_mm + float(fraction) * (high_mm - low_mm), 3)


def dimensions(shape: Shape) -> Dimensions:
    """Each range depends on the lengths before it, so that every u is a valid shape.

    The upper limits of w, L2 and B, as shares of L1, leave every later range some room.
    """
    u_l1, u_w, u_l2, u_b, u_a = shape.u
    gap = shape.board.feature_mm
    l1 = between(shape.board.shortest_mm, shape.board.longest_mm, u_l1)
    w = between(gap, l1 / 12, u_w)
    narrowest = 2 * w + gap  # two walls of the outline, and the gap between them
    l2 = between(narrowest, 0.3 * l1, u_l2)
    if is_loaded_cross(shape.kind):
        return Dimensions(L1=l1, L2=l2, w=w)
    b = between(narrowest, 0.22 * l1, u_b)
    # A bar stands out from its arm, and stops short of the bars on either side.
    a = between(l2 + 2 * gap, l1 - 2 * b - 2 * gap, u_a)
    return Dimensions(L1=l1, L2=l2, w=w, A=a, B=b)


def describe(shape: Shape) -> str:
    """For example "loaded cross slot, L1 = 10, L2 = 2, w = 0.5 mm"."""
    sizes = dimensions(shape)._asdict()
    lengths = ", ".join(f"{name} = {mm:g}" for name, mm in sizes.items() if mm is not None)
    return f"{CLASSES[shape.kind]}, {lengths} mm"


def outline(sizes: Dimensions) -> tuple[Rect, ...]:
    """The walls, each w wide, that run round a cross. These four are mirrored into the rest:

               +-------+   y = bar
               |       |
    -----------+       |   y = arm
                       |   y = 0
          x = neck    x = tip
    """
    w = sizes.w
    tip = sizes.L1 / 2
    arm = sizes.L2 / 2
    # A loaded cross is drawn with bars that are just the ends of its arms.
    bar = (sizes.A or sizes.L2) / 2
    neck = tip - (sizes.B or w)
    walls = [
        (arm - w, arm - w, neck + w, arm),  # along the arm
        (neck, arm - w, neck + w, bar),  # up the bar's inner side
        (neck, bar - w, tip, bar),  # across the bar's end
        (tip - w, -bar, tip, bar),  # down its outer side
    ]
    walls += [(x0, -y1, x1, -y0) for x0, y0, x1, y1 in walls]  # the arm's lower half
    walls += [(-x1, y0, -x0, y1) for x0, y0, x1, y1 in walls]  # the opposite arm
    walls += [(y0, x0, y1, x1) for x0, y0, x1, y1 in walls]  # the two arms along y
    distinct = np.unique(np.round(walls, 4), axis=0)
    return tuple(tuple(wall) for wall in distinct.tolist())


def sheet_of(shape: Shape) -> Sheet:
    walls = outline(dimensions(shape))
    if is_patch(shape.kind):
        return Sheet("copper", walls)
    return Sheet("opening", walls)


def stack_of(shape: Shape) -> Stack:
    """The shape's sheet on the incident side of the board."""
    board = shape.board
    return Stack(
        unit="mm",
        freq_ghz=board.centre_ghz,
        period=(board.period_mm, board.period_mm),
        copper_thickness=board.copper_mm,
        conductivity=COPPER_S_PER_M,
        cross=None,
        layers=(sheet_of(shape), board.slab),
    )


def has_copper(shape: Shape, grid_mm: NDArray) -> NDArray:
    """Booleans (x, y), at the points grid_mm (point,) along both axes."""
    x0, y0, x1, y1 = rearrange(np.array(sheet_of(shape).rects), "wall edge -> edge wall 1")
    within_x = (x0 <= grid_mm) & (grid_mm < x1)  # (wall, x)
    within_y = (y0 <= grid_mm) & (grid_mm < y1)  # (wall, y)
    on_outline = within_x.T @ within_y  # of booleans: whether any wall holds both x and y
    if is_patch(shape.kind):
        return on_outline
    return ~on_outline


def mask(shape: Shape) -> NDArray:
    """Whether each pixel (MASK_SIDE**2,) of one quadrant is copper at its centre."""
    centres_mm = (np.arange(MASK_SIDE) + 0.5) * shape.board.period_mm / (2 * MASK_SIDE)
    return has_copper(shape, centres_mm).ravel()
