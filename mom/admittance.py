"""A sheet under one wave, as a shunt admittance between the carried modes: eqs. 5, 11 and 12."""

import numpy as np
from numpy.typing import NDArray

from mom.green import Medium
from mom.modes import Modes, Wave
from mom.sheet import SheetSpec
from mom.static import Terms, frequency_factors
from mom.table import Table

MIN_KT = 1e-9  # over k1: keeps the arithmetic finite at normal incidence
SOLID_METAL_Z = -1e-8j  # a trace of inductance keeps the admittance of solid perfect metal finite


def mode_impedances(medium: Medium, wave: Wave, modes: Modes, k1: float) -> NDArray:
    """z (mode,) of eq. 4: what each mode meets beyond what the cascade accounts for."""
    kt = np.maximum(modes.kt, MIN_KT * k1)
    is_carried = np.arange(len(kt)) < modes.carried
    z_field = medium.field_impedance(kt, modes.tm, wave.k0, is_carried)
    z_field[modes.is_specular] = 0  # the order (0, 0) is carried, and has no wall term
    return z_field + medium.ohmic_impedance(kt, wave.z_surface)


def static_matrix(spec: SheetSpec, table: Table, wave: Wave, factors: Terms) -> NDArray:
    """Z (current, current) as if all harmonics were quasi-static: eq. 7, from eq. 10."""
    # What multiplies each term of rho = div J + i q . J. The table holds J times kappa.
    tilt = np.array([1, *(1j * wave.q[axis] / spec.kappa for axis in spec.tilt_axes)])
    tilt_pairs = np.outer(tilt.conj(), tilt)
    charge_factors = np.multiply.outer(factors.charge, tilt_pairs)  # (kernel, term, term)
    of_charge = np.tensordot(charge_factors, table.charge, axes=3)
    of_current = np.tensordot(factors.current, table.current, axes=1)
    return of_charge + of_current


def static_share(spec: SheetSpec, table: Table, modes: Modes, factors: Terms) -> NDArray:
    """What static_matrix includes for each low mode (mode,), in the place of z or 1 / z."""
    on_charge = (factors.charge @ table.charge_kernels)[modes.harmonic]
    on_current = (factors.current @ table.current_kernels)[modes.harmonic]
    # rho = k . F, so only an unknown along k has charge: a TM current, or z x E of a TE field.
    has_charge = ~modes.tm if spec.unknowns_in_openings else modes.tm
    return on_charge * modes.kt**2 * has_charge + on_current


def sheet_admittance(
    spec: SheetSpec, table: Table, wave: Wave, modes: Modes, z: NDArray
) -> NDArray:
    """Y_sheet (carried mode, carried mode), from the modes' impedances z (mode,) of eq. 4."""
    carried = modes.carried
    exact = z
    if spec.unknowns_in_openings:  # the carried modes come in later, by eq. 12
        exact = np.append(np.zeros(carried), 1 / z[carried:])

    # Z of eq. 5: the static sum over all harmonics, with the low ones replaced by their exact terms
    factors = frequency_factors(spec, wave.k0, wave.z_surface)
    correction = exact - static_share(spec, table, modes, factors)
    f = (modes.direction[..., None] * table.spectra[:, modes.harmonic]).sum(0)  # (mode, current)
    galerkin = static_matrix(spec, table, wave, factors) + f.conj().T @ (correction[:, None] * f)

    f_carried = f[:carried]
    response = f_carried @ np.linalg.solve(galerkin, f_carried.conj().T)
    if spec.unknowns_in_openings:
        return np.linalg.inv(response + np.diag(z[:carried] + SOLID_METAL_Z))  # eq. 12
    return response  # eq. 11
