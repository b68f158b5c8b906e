"""A sheet under one wave, as a two-port between the carried modes: eqs. 6, 15 and 16.

The two-port is one square matrix. It takes the voltages of all carried modes on the near side of
the sheet's plane, and the currents that arrive there in the series modes. It gives how much each
of those currents and voltages falls on the way to the far side.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mom import lines
from mom.green import Medium
from mom.modes import Modes, Wave
from mom.pattern import pattern
from mom.sheet import SheetSpec
from mom.static import frequency_factors
from mom.table import Table

SOLID_METAL_Z = -1e-7j  # a trace of inductance keeps the admittance of solid perfect metal finite
# Eq. 5 takes V and I as the means of the two sides. This refers them to the near side.
TO_NEAR_SIDE = np.array([[0, 0.5], [-0.5, 0]])


class Sources(NamedTuple):
    """Each (mode, i or v, member): the shunt currents and series voltages of eq. 5."""

    made: NDArray
    tests: NDArray


def mode_impedances(medium: Medium, wave: Wave, modes: Modes) -> NDArray:
    """G (mode, 2, 2) of eq. 6, less what the cascade accounts for. The near side is above."""
    g = np.zeros((len(modes.kt), 2, 2), complex)
    g[: modes.series] = TO_NEAR_SIDE
    # Without thickness there are no series modes, and only the uncarried ones need any G.
    first = modes.series if medium.copper.thickness else modes.carried
    g[first:] = medium.plane_impedance(modes.kt[first:], modes.tm[first:], wave.k0)
    g[: modes.carried, 0, 0] = 0
    return g


def tilt_of(spec: SheetSpec, wave: Wave) -> NDArray:
    """What multiplies each term of rho = div J + i q . J. The table holds J times kappa."""
    return np.array([1, *(1j * wave.q[axis] / spec.kappa for axis in spec.tilt_axes)])


def static_matrix(spec: SheetSpec, table: Table, wave: Wave) -> NDArray:
    """The part of Z (member, member) that is quasi-static: eq. 9, from eq. 14."""
    factors = frequency_factors(spec, wave.k0, wave.z_surface)
    tilt = tilt_of(spec, wave)
    charge_factors = np.multiply.outer(factors.charge, np.outer(tilt.conj(), tilt))
    of_charge = np.tensordot(charge_factors, table.charge, axes=3)
    of_current = np.tensordot(factors.current, table.current, axes=1)
    return of_charge + of_current


def along_modes(spectra: NDArray, modes: Modes) -> NDArray:
    """(mode, member): the component of spectra (xy, harmonic, member) in each mode."""
    return (modes.direction[..., None] * spectra[:, modes.harmonic]).sum(axis=0)


def sources_of(spec: SheetSpec, table: Table, wave: Wave, modes: Modes) -> Sources:
    # Eq. 5. A table that was built the other way up has its odd moments reversed.
    s = -1j * wave.k0
    sign = 1 if spec.medium.is_upright else -1
    per_loop = sign * s
    per_dipole = (
        sign * (modes.kt * modes.tm / (s * lines.permittivity(spec.medium.filling)))[:, None]
    )
    loops = along_modes(table.loops, modes)
    dipoles = np.tensordot(tilt_of(spec, wave), table.dipoles, axes=1)[modes.harmonic]
    i = along_modes(table.spectra, modes)
    v = per_loop * loops + per_dipole * dipoles
    # Testing conjugates the spectra, but not the factors that the medium gives them.
    v_test = per_loop * loops.conj() + per_dipole * dipoles.conj()
    return Sources(made=np.stack([i, v], axis=1), tests=np.stack([i.conj(), v_test], axis=1))


def fields_of(sources: Sources, g: NDArray) -> NDArray:
    """(mode, 2, member), through the modes' impedances g (mode, 2, 2)."""
    return g[..., :1] * sources.made[:, None, 0] + g[..., 1:] * sources.made[:, None, 1]


def reaction(sources: Sources, g: NDArray) -> NDArray:
    """(member, member)"""
    return np.tensordot(sources.tests, fields_of(sources, g), axes=([0, 1], [0, 1]))


def on_ports(sources: Sources, carried: int, series: int) -> tuple[NDArray, NDArray]:
    """The sources (port, member) and the tests (member, port) as the cascade has them."""
    made = np.vstack([sources.made[:carried, 0], sources.made[:series, 1]])
    tests = np.vstack([sources.tests[:carried, 0], -sources.tests[:series, 1]])
    return made, tests.T


def metal_two_port(spec: SheetSpec, table: Table, wave: Wave, modes: Modes, g: NDArray) -> NDArray:
    """Eq. 15."""
    sources = sources_of(spec, table, wave, modes)
    galerkin = static_matrix(spec, table, wave) + reaction(sources, g)
    made, tests = on_ports(sources, modes.carried, modes.series)
    return made @ np.linalg.solve(galerkin, tests)


def open_share(spec: SheetSpec) -> float:
    """Of the period's area."""
    (x_lines, y_lines), mask, _ = pattern(spec.rects, spec.period)
    return float(np.diff(x_lines) @ mask @ np.diff(y_lines) / np.prod(spec.period))


def opening_two_port(
    spec: SheetSpec, table: Table, wave: Wave, modes: Modes, g: NDArray
) -> NDArray:
    """Eq. 16."""
    carried = modes.carried
    z = g[:, 0, 0] + wave.z_surface.even / 2
    f = along_modes(table.spectra, modes)
    f_carried = f[:carried]
    f_rest = f[carried:]
    galerkin = static_matrix(spec, table, wave) + f_rest.conj().T @ (f_rest / z[carried:, None])
    response = f_carried @ np.linalg.solve(galerkin, f_carried.conj().T)
    shunt = np.linalg.inv(response + np.diag(z[:carried] + SOLID_METAL_Z))
    if modes.series == 0:
        return shunt

    # Half of the openings' series impedance lies on either side of the shunt.
    series = slice(modes.series)
    gamma, y = lines.line(spec.medium.filling, modes.kt[series], modes.tm[series], wave.k0)
    z_series = open_share(spec) * spec.medium.copper.thickness * gamma / y
    to_middle = np.hstack([np.eye(carried), np.eye(carried, modes.series) * -z_series / 2])
    return to_middle.T @ shunt @ to_middle + np.diag(np.append(np.zeros(carried), z_series))


def two_port(spec: SheetSpec, table: Table, wave: Wave, modes: Modes, g: NDArray) -> NDArray:
    """The sheet's matrix, from the table of spec.upright() and from the modes' impedances."""
    if spec.unknowns_in_openings:
        return opening_two_port(spec, table, wave, modes, g)
    return metal_two_port(spec, table, wave, modes, g)
