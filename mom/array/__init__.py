"""Arrays of unlike crosses: supercells and finite lenses. Equations refer to docs/arrays.md.

The files, in reading order. Each imports only from those above it, and from mom/.

One cross, for all frequencies:
    points      any cross as sources on fixed points, eq. A1
    cross       the few currents that it ever carries, eq. A6
    ports       the patterns of sources that other crosses feel, eqs. A7 and A8
The board at one frequency:
    kernel      the Green's function between all sheets, eqs. A2 and A3
    coupling    its near part as a matrix for each link, and its smooth rest, eqs. A4 and A8
The array:
    lattice     the sites, their mirror images and their repeats
    spectrum    from the sites' sources to their spectrum, eq. A9
    smooth      the rest of the kernel, between every two crosses, eqs. A5 and A9
    system      Galerkin's equations, eq. A10
    gmres       the iteration
    banded      a direct solver for a matrix in strips
    coarse      the preconditioner, eq. A13
    solver      currents that have converged, or an error
What goes in and comes out:
    waves       plane waves, eq. A11
    supercell   the power in each order of a repeating row
    finite      beams, far fields and guided waves, eqs. A12 and A14
    reception   what a receiver gets, and how that changes with every leg, eq. A15
"""
