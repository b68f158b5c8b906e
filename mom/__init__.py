"""The full-wave solver: a periodic method of moments. Equation numbers refer to docs/solver.md.

The files, in reading order. Each imports only from those above it.

The geometry, and the media at any wavenumber:
    harmonics   Floquet harmonics and mirror symmetry
    pattern     a sheet's rectangles as one shape
    lines       the dielectrics as transmission lines, eqs. 1 and 2
    stackup     where the copper lies, and what it leaves of the slabs
    copper      how current and charge vary through its thickness, eq. 3
    green       the impedance that one mode of a sheet's current meets, eqs. 4 and 6
One sheet, for all frequencies and angles:
    sheet       all that a sheet's table depends on
    static      the quasi-static kernels and their Gaussians, eqs. 7, 9 and 10
    mesh        the boxes, and how many functions each gets, eq. 8
    axis        the functions along x or y, and their sums over all harmonics, eqs. 8 and 11
    space       their products on the copper's surface, and the matrix of a kernel, eq. 10
    rooftops    the unknowns and their static matrices, eq. 12
    basis       the few currents that are ever excited, eq. 13
    table       the matrices in that basis, eqs. 5 and 14
    threads     small jobs on all cores
    cache       results kept in memory, and tables kept on disk
The stack under one wave:
    modes       the Floquet modes, and which are carried from sheet to sheet, eqs. 17 and 18
    admittance  a sheet as a two-port, eqs. 15 and 16
    pairs       two close sheets as one, eq. 21
    sheets      those two-ports for any leg lengths
    cascade     the algebra of sheets in a row, eqs. 19 and 20
    problem     many cells at once, sharing what they have in common
    limits      the copper that is refused, or solved with a warning
    solver      from an incident wave to t and r
The folder array/ builds supercells and whole lenses on these.

Time goes as exp(-iwt). Lengths are in the stack's unit and wavenumbers in radians per that unit.
Impedances are in units of eta0, and admittances of 1 / eta0.
"""

from mom.limits import caveats, check_copper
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
    "caveats",
    "cells_per_second",
    "check_copper",
    "estimated_seconds",
    "scatter",
    "solve",
    "transmission",
]
