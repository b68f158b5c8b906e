"""The dielectrics: one transmission line per Floquet mode, eqs. 1 and 2.

A mode is given by its transverse wavenumber kt (mode,) and by `tm`, which is False for TE. `tm`
and the free-space wavenumber k0 are one value for all modes, or one for each.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab

ETA0_OHM = 376.730313  # the impedance of free space
AIR = Slab(math.inf, eps_r=1.0)
COUPLING_NEPERS = 6.6  # a harmonic that decays by more on its way to a sheet does not couple to it
ECHO_NEPERS = 1.25 * COUPLING_NEPERS  # nor does it feel an interface that costs more there and back
GRAZING_GAMMA = 1e-8  # over k0: an order that grazes exactly is taken just below its onset


class Line(NamedTuple):
    """Each (mode,)."""

    gamma: NDArray  # the decay rate
    y: NDArray  # the wave admittance


class Chain(NamedTuple):
    """An ABCD matrix per mode: A = a / scale, and so on. cosh and sinh themselves can overflow."""

    a: NDArray
    b: NDArray
    c: NDArray
    d: NDArray
    scale: NDArray


def permittivity(slab: Slab) -> complex:
    return complex(slab.eps_r, slab.eps_r * slab.tan_delta)


def line(slab: Slab, kt: NDArray, tm: NDArray | bool, k0: NDArray | float) -> Line:
    """The modes in one medium, eq. 1."""
    eps = permittivity(slab)
    # Loss is Im eps > 0, so the principal root gives the wave that decays or travels away.
    gamma = -1j * np.sqrt(eps * k0**2 - kt**2)
    gamma = np.where(gamma == 0, GRAZING_GAMMA * k0, gamma)
    y_tm = -1j * k0 * eps / gamma
    y_te = 1j * gamma / k0
    return Line(gamma, np.where(tm, y_tm, y_te))


def chain(slabs: Sequence[Slab], kt: NDArray, tm: NDArray | bool, k0: NDArray | float) -> Chain:
    """The ABCD matrix of slabs in a row: the product of eq. 2 for each."""
    one = np.ones_like(kt)
    zero = np.zeros_like(kt)
    total = Chain(a=one, b=zero, c=zero, d=one, scale=one)
    for slab in slabs:
        gamma, y = line(slab, kt, tm, k0)
        # sinh and cosh of gamma d, each times the scale exp(-gamma d)
        sinh = -np.expm1(-2 * gamma * slab.thickness) / 2
        cosh = 1 - sinh
        total = Chain(
            a=total.a * cosh + total.b * sinh * y,
            b=total.a * sinh / y + total.b * cosh,
            c=total.c * cosh + total.d * sinh * y,
            d=total.c * sinh / y + total.d * cosh,
            scale=total.scale * np.exp(-gamma * slab.thickness),
        )
    return total


def input_admittance(
    slabs: Sequence[Slab], kt: NDArray, tm: NDArray | bool, k0: NDArray | float
) -> NDArray:
    """The admittance (mode,) looking into slabs in a row, of which the last is endless."""
    load = line(slabs[-1], kt, tm, k0).y
    if len(slabs) == 1:
        return load
    a, b, c, d, _ = chain(slabs[:-1], kt, tm, k0)
    return (c + d * load) / (a + b * load)


def within_reach(slabs: Sequence[Slab], kt: float) -> tuple[Slab, ...]:
    """What harmonics beyond kt feel of the slabs on one side of a sheet, nearest first.

    The last one is made endless, so sheets that differ only out of reach get equal results.
    """
    felt = []
    depth = 0.0
    for slab in (*slabs, AIR):
        if 2 * kt * depth > ECHO_NEPERS:
            break
        felt.append(slab)
        depth += slab.thickness
    return (*felt[:-1], replace(felt[-1], thickness=math.inf))
