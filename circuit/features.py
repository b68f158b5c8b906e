"""The functions of the leg lengths that corrections are made of (eq. C4), and their prior (C6)."""

from enum import IntEnum

import numpy as np
import torch
from einops import einsum, rearrange
from torch import Tensor
from torch.nn import functional as F

from cell import Cross, Stack


class Direction(IntEnum):
    """The ways in which a layer may change the circuit's matrix. In shapes, this axis is `way`."""

    LOAD = 0
    NEXT = 1  # its coupling to the next layer
    ACROSS = 2  # the coupling between its two neighbours
    PORTS = 3  # its coupling to the ports
    # Of the whole board, for a solver whose board is not quite the stack file's.
    PERMITTIVITY = 4
    THICKNESS = 5


SINGLE = 10  # Chebyshev polynomials in one leg length
OWN = SINGLE + 1  # and the stub feature, for legs shorter than the trace
PAIR = 6  # polynomials in each leg length of two neighbours
WARP = 10  # the shortest legs count 11 times as much as the longest

# The prior's standard deviations, for the smoothest term of each kind. They are the sizes of the
# corrections that full-wave results called for, in the units of docs/semianalytical.md.
LOAD_SPREAD = 0.3
LOAD_PAIR_SPREAD = 0.12
NEXT_SPREAD = 0.2
ACROSS_SPREAD = 0.005
PORTS_SPREAD = 0.003
BOARD_SPREAD = 0.004  # relative, from each layer
# A polynomial of degree k has (k + 1) to the minus these powers of that.
SINGLE_FALL = 1.5
PAIR_FALL = 2.0
STUB_SHARE = 0.5  # the stub feature's spread, against the constant term's
FAR_SPACING = 0.25  # in periods; closer caps couple in inverse proportion


def share_of_range(cross: Cross, w: Tensor) -> Tensor:
    return (w - cross.leg_min) / (cross.leg_max - cross.leg_min)


def warp(share: Tensor) -> Tensor:
    """Stretch the low end of 0..1: a short leg detunes a cell faster than a long one."""
    return torch.log1p(WARP * share) / np.log(WARP + 1)


def chebyshev(x: Tensor, count: int) -> Tensor:
    """The first polynomials (..., count) of x in 0..1."""
    angle = (2 * x - 1).clamp(-1, 1).arccos()
    return torch.cos(angle[..., None] * torch.arange(count, device=x.device))


def own_features(cross: Cross, w: Tensor) -> Tensor:
    """w (cell, layer) -> (cell, layer, OWN), of each leg alone."""
    polynomials = chebyshev(warp(share_of_range(cross, w)), SINGLE)
    # Below w = trace the cap is a stub, narrower than its arm. So the load has a kink there.
    stub = F.relu(1 - w / cross.trace)
    return torch.cat([polynomials, stub[..., None]], -1)


def features(cross: Cross, w: Tensor) -> Tensor:
    """w (cell, layer) -> (cell, layer, feature): a leg alone, with the next, with the previous."""
    own = own_features(cross, w)
    low = own[..., :PAIR]
    padded = F.pad(low, (0, 0, 1, 1))  # the outer layers lack a neighbour
    parts = [own]
    for neighbour in (padded[:, 2:], padded[:, :-2]):
        products = einsum(low, neighbour, "cell layer i, cell layer j -> cell layer i j")
        parts.append(rearrange(products, "cell layer i j -> cell layer (i j)"))
    return torch.cat(parts, -1)


def prior_spread(stack: Stack) -> Tensor:
    """sigma (direction, feature): how large each coefficient may be. Zero leaves it out."""
    single = torch.arange(1, SINGLE + 1) ** -SINGLE_FALL
    single = torch.cat([single, torch.tensor([STUB_SHARE])])
    falling = torch.arange(1, PAIR + 1) ** -PAIR_FALL
    pair = torch.outer(falling, falling).flatten()
    neighbour_alone = pair * (torch.arange(PAIR**2) < PAIR)  # constant in the layer's own leg
    pair = pair * max(1, FAR_SPACING * stack.period[0] / stack.spacings.min(initial=np.inf))

    spread = torch.zeros(len(Direction), OWN + 2 * PAIR**2)
    own, with_next, with_previous = spread.split([OWN, PAIR**2, PAIR**2], dim=1)  # views
    own[Direction.LOAD] = LOAD_SPREAD * single
    with_next[Direction.LOAD] = LOAD_PAIR_SPREAD * pair
    with_previous[Direction.LOAD] = LOAD_PAIR_SPREAD * pair
    with_next[Direction.NEXT] = NEXT_SPREAD * pair
    own[Direction.ACROSS] = ACROSS_SPREAD * single
    with_next[Direction.ACROSS] = ACROSS_SPREAD * neighbour_alone
    with_previous[Direction.ACROSS] = ACROSS_SPREAD * neighbour_alone
    own[Direction.PORTS] = PORTS_SPREAD * single
    own[Direction.PERMITTIVITY, 0] = BOARD_SPREAD
    own[Direction.THICKNESS, 0] = BOARD_SPREAD
    return spread
