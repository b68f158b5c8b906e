"""Find the mistakes that best explain how imported cells differ from our solver.

Every combination of the usual mistakes is undone in turn, each at the shift in frequency that suits
it best. An option is named only if it leaves a close fit, and nothing else explains the data.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import C_MM_GHZ, Stack
from common.responses import Response
from exchange import fitting, joining, layer_order
from exchange.conventions import Setup, k0_per_mm
from exchange.fitting import misfits, solve_shifted

MIN_OFFSET_DEG = 10  # a smaller offset of the phase may be the board's own
MAX_MISFIT = 0.35  # beyond it, the data are not of this board
# Oblique incidence takes seconds to try, so only a misfit above these earns it.
SUSPICIOUS_MISFIT = 0.05  # a board 3% off in eps_r, and etched, stays below
CLOSE_MISFIT = 0.012  # if some variable has the size of an angle, or a mistake is about to be named
USUAL_ANGLES_DEG = (20.0, 30.0, 45.0, 60.0)
MAX_SLIP = 36  # rows, either way: all round a LUT

OTHER_SIGN = "the phase has the other sign (toggle --flip-sign)"
OTHER_CELLS = "the results fit other cells of the list; check which run is which cell"
UNEXPLAINED = (
    "no usual mistake fits; check the stack file, the port distances, the sign of the phase and the"
    " order of --params, that each run is with its own cell, and that no data were renormalised"
)


class Case(NamedTuple):
    """Imported cells, and what is known of how they were read."""

    data: Response
    leg_names: list[str]
    setup: Setup
    angles_deg: list[float]  # the values of variables that could be angles, by their size alone


class Diagnosis(NamedTuple):
    mistakes: list[str]
    fitted_ghz: float  # where our solver agrees best with the data as they are


class Guess(NamedTuple):
    """The cells or their t as they really are, if the user made these mistakes."""

    mistakes: list[str]
    values: NDArray


class Explanation(NamedTuple):
    mistakes: list[str]
    misfit: float  # what remains once they are undone


def cell_guesses(w: NDArray, unit: str, likeliest_unit: str) -> list[Guess]:
    """Guesses at w (cell, layer); the first is that it is right."""
    guesses = [Guess([], w), Guess([layer_order.REVERSED], w[:, ::-1])]
    if likeliest_unit != unit:
        mistake = f"the lengths are in {likeliest_unit} (--unit {likeliest_unit})"
        lengths = joining.in_other_unit(w, unit, likeliest_unit)
        guesses.append(Guess([mistake], lengths.round(6)))  # back on the grid, which solves fast
    return guesses


def sign_guesses(t: NDArray, freq_ghz: float, air_mm: float) -> list[Guess]:
    """Guesses at t (cell,). Under the wrong sign, the air's delay was doubled, not removed."""
    air_delay_rad = k0_per_mm(freq_ghz) * air_mm
    return [Guess([], t), Guess([OTHER_SIGN], t.conj() * np.exp(-2j * air_delay_rad))]


def row_guesses(t: NDArray, rows: NDArray) -> list[Guess]:
    """Guesses at t[rows], had the runs slipped along the list of cells, or run against it.

    In a table sorted by phase, the first looks like a port distance, and the second like a sign.
    """
    slips = {slip % len(t) for slip in range(-MAX_SLIP, MAX_SLIP + 1)} - {0}
    other_rows = [(rows + slip) % len(t) for slip in slips] + [len(t) - 1 - rows]
    return [Guess([OTHER_CELLS], t[others]) for others in other_rows]


def oblique_guesses(
    stack: Stack, w: NDArray, t: NDArray, normal: NDArray, freq_ghz: float, angles_deg: list[float]
) -> list[Guess]:
    """Our t (cell, shift) at the angle that suits t (cell,) best, in each polarisation.

    To choose the angle, its change of t is added to our `normal` t (cell, shift) at every shift.
    """
    wavelength = C_MM_GHZ / (freq_ghz * fitting.SHIFTS[-1]) / stack.mm
    max_sine = wavelength / max(stack.period) - 1  # beyond it there are grating lobes
    angles_deg = [theta for theta in angles_deg if np.sin(np.radians(theta)) < max_sine]
    if not angles_deg:
        return []
    unshifted = normal[:, [len(fitting.SHIFTS) // 2]]
    guesses = []
    for pol in ("te", "tm"):
        misfit_at = {}
        for angle in angles_deg:
            change = mom.solve(stack, w, [freq_ghz], angle, pol=pol).t - unshifted
            misfit_at[angle] = misfits(t, normal + change).min()
        theta_deg = min(misfit_at, key=misfit_at.__getitem__)
        mistake = f"the results fit incidence at about {theta_deg:g} deg; solve at normal incidence"
        guesses.append(Guess([mistake], solve_shifted(stack, w, freq_ghz, theta_deg, pol)))
    return guesses


def fit_offset(theirs: NDArray, ours: NDArray) -> tuple[float, float]:
    """The common phase in radians that theirs have beyond ours; and the misfit left."""
    offsets_rad = np.angle((theirs[:, None] * ours.conj()).sum(axis=0))  # least squares (shift,)
    remaining = misfits(theirs, ours * np.exp(1j * offsets_rad))
    best = remaining.argmin()
    return offsets_rad[best], remaining[best]


def offset_mistake(offset_rad: float, freq_ghz: float, air_mm: float) -> str:
    k0 = k0_per_mm(freq_ghz)
    wavelength_mm = 2 * np.pi / k0
    fitting_mm = air_mm + offset_rad / k0
    if fitting_mm * k0 < -np.radians(MIN_OFFSET_DEG):  # no port lies inside the stack
        fitting_mm %= wavelength_mm
    return (
        f"the phase is offset by {np.degrees(offset_rad):.0f} deg, as if the port distances were to"
        f" add up to {fitting_mm:.2f}, give or take wavelengths of {wavelength_mm:.2f}"
        " (measure them in the model for --port-mm, and check the polarity of its modes)"
    )


def explanations(
    ours: list[Guess], theirs: list[Guess], freq_ghz: float, air_mm: float
) -> list[Explanation]:
    """Every guess at our t (cell, shift) with every one at theirs (cell,), offset or not."""
    found = []
    for our_t, their_t in product(ours, theirs):
        mistakes = our_t.mistakes + their_t.mistakes
        found.append(Explanation(mistakes, misfits(their_t.values, our_t.values).min()))
        offset_rad, misfit = fit_offset(their_t.values, our_t.values)
        if abs(offset_rad) > np.radians(MIN_OFFSET_DEG):
            offset = offset_mistake(offset_rad, freq_ghz, air_mm)
            found.append(Explanation([*mistakes, offset], misfit))
    return found


def likeliest(found: list[Explanation], cell_count: int) -> Explanation:
    def cost(explanation: Explanation) -> float:
        gain_needed = fitting.CLEAR_GAIN ** len(explanation.mistakes)
        return (explanation.misfit + fitting.floor(cell_count)) * gain_needed

    return min(found, key=cost)


def verdict(curable: list[Explanation], incurable: list[Explanation], cell_count: int) -> list[str]:
    """The mistakes to name. An option could hide an `incurable` one, so it must fit far better."""
    best = likeliest(curable + incurable, cell_count)
    if not best.mistakes and best.misfit < MAX_MISFIT:
        return []
    if best.misfit > fitting.MAX_EXPLAINED:
        return [UNEXPLAINED]
    rival = likeliest(incurable, cell_count)
    if best in incurable or fitting.clearly_beats(best.misfit, rival.misfit, cell_count):
        return best.mistakes
    return [UNEXPLAINED]


def diagnose(case: Case, column: int, rows: NDArray) -> Diagnosis:
    """What is wrong with case.data.t[rows, column], if anything."""
    data, leg_names, setup, angles_deg = case
    stack = data.stack
    freq_ghz = data.freq_ghz[column]
    w = data.w[rows]
    t = data.t[rows, column]

    ours = []
    likeliest_unit = joining.likeliest_unit(stack, data.w, setup.unit)
    for mistakes, lengths in cell_guesses(w, setup.unit, likeliest_unit):
        ours.append(Guess(mistakes, solve_shifted(stack, lengths, freq_ghz)))
    as_given = misfits(t, ours[0].values)
    theirs = sign_guesses(t, freq_ghz, setup.air_mm)
    curable = explanations(ours, theirs, freq_ghz, setup.air_mm)
    incurable = []
    for mistakes, values in row_guesses(data.t[:, column], rows):
        incurable.append(Explanation(mistakes, misfits(values, ours[0].values).min()))

    best = likeliest(curable + incurable, len(t))
    has_grounds = bool(angles_deg or best.mistakes)
    if best.misfit > (CLOSE_MISFIT if has_grounds else SUSPICIOUS_MISFIT):
        angles_deg = sorted({*angles_deg, *USUAL_ANGLES_DEG})
        for mistakes, values in oblique_guesses(stack, w, t, ours[0].values, freq_ghz, angles_deg):
            incurable.append(Explanation(mistakes, misfits(t, values).min()))
    if verdict(curable, incurable, len(t)):
        for order in layer_order.exchanges(leg_names):
            values = solve_shifted(stack, w[:, order.layers], freq_ghz)
            curable.append(Explanation([order.mistake], misfits(t, values).min()))

    fitted_ghz = freq_ghz * fitting.SHIFTS[as_given.argmin()]
    return Diagnosis(verdict(curable, incurable, len(t)), fitted_ghz)
