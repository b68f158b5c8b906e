"""The full-wave solver: a periodic method of moments. Equation numbers refer to docs/solver.md.

The files, in reading order. Each imports only from those above it.

The media, at any wavenumber and whatever the pattern:
    lines       the dielectrics as transmission lines, eqs. 1 and 2
    copper      the copper's thickness and loss, eq. 3
    green       the impedance that one mode of a sheet's current meets, eq. 4
One sheet, for all frequencies and angles:
    harmonics   Floquet harmonics and mirror symmetry
    sheet       all that a sheet's table depends on
    static      the quasi-static kernels and their Gaussians, eqs. 7 and 8
    mesh        the grid, eq. 6
    rooftops    the unknowns and their static matrices, eq. 8
    basis       the few currents that are ever excited, eq. 9
    table       the matrices in that basis, eq. 10
    cache       results kept in memory, and tables kept on disk
The stack under one wave:
    modes       the Floquet modes, and which are carried from sheet to sheet, eq. 13
    admittance  a sheet as a shunt admittance, eqs. 5, 11 and 12
    cascade     the algebra of sheets in a row, eqs. 14 and 15
    problem     many cells at once, sharing what they have in common
    solver      from an incident wave to t and r

Time goes as exp(-iwt). Lengths are in the stack's unit and wavenumbers in radians per that unit.
Impedances are in units of eta0, and admittances of 1 / eta0.
"""

from mom.lines import ETA0_OHM
from mom.solver import (
    Coefficients,
    Scattering,
    affordable,
    cells_per_second,
    estimated_seconds,
    scatter,
    solve,
    transmission,
)

__all__ = [
    "ETA0_OHM",
    "Coefficients",
    "Scattering",
    "affordable",
    "cells_per_second",
    "estimated_seconds",
    "scatter",
    "solve",
    "transmission",
]
