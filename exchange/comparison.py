"""Compare imported cells with our solver, to catch a wrong sign, port distance, order or unit.

A real board may differ from its stack file by tens of degrees, so the size of the difference proves
nothing. But another permittivity or etched copper acts much like a shift in frequency, and a
mistake does not. So every combination of the usual mistakes is undone in turn, each at the shift
that suits it best. The data pass if they are best explained by no mistake at all.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

import mom
from cell import Stack
from common import phases
from common.errors import BadInput
from common.files import File
from common.responses import Response
from exchange import joining
from exchange.conventions import Setup, k0_per_mm

CELLS = 16  # the most efficient ones: a weak cell's phase is mostly noise
MAX_SHIFT = 0.05  # of the frequency, either way
SOLVED_SHIFTS = 11  # odd, so that the middle one is no shift
TRIED_SHIFTS = 201  # on a spline through the solved ones
MIN_OFFSET_DEG = 10  # a smaller offset of the phase may be the board's own
WEAK_T = 0.02  # keeps the relative misfit of opaque cells finite
MAX_MISFIT = 0.35  # beyond it, an explanation explains nothing
# A mistake is named only if undoing it cuts the misfit by this factor. The misfit is first raised
# by a floor, so that no gain counts which lies within the noise, or which few cells give by chance.
GAIN_PER_MISTAKE = 1.7
NOISE_MISFIT = 0.005
CHANCE_MISFIT = 0.5  # on one cell; it falls with the square of their number

REVERSED = "the layers are in reverse order (reverse --params)"
OTHER_SIGN = "the phase has the other sign (toggle --flip-sign)"
UNEXPLAINED = "no usual mistake fits; check --stack, --params, --renormalised"


class Guess(NamedTuple):
    """The cells or their t as they really are, if the user made these mistakes."""

    mistakes: list[str]
    values: NDArray


class Explanation(NamedTuple):
    mistakes: list[str]
    misfit: float  # what remains once they are undone


def cell_guesses(w: NDArray, unit: str, likeliest_unit: str) -> list[Guess]:
    """Guesses at w (cell, layer); the first is that it is right."""
    guesses = [Guess([], w), Guess([REVERSED], w[:, ::-1])]
    if likeliest_unit != unit:
        mistake = f"the lengths are in {likeliest_unit} (--unit {likeliest_unit})"
        lengths = joining.in_other_unit(w, unit, likeliest_unit)
        guesses.append(Guess([mistake], lengths.round(6)))  # back on the grid, which solves fast
    return guesses


def sign_guesses(t: NDArray, freq_ghz: float, air_mm: float) -> list[Guess]:
    """Guesses at t (cell,). Under the wrong sign, the air's delay was doubled, not removed."""
    air_delay_rad = k0_per_mm(freq_ghz) * air_mm
    return [Guess([], t), Guess([OTHER_SIGN], t.conj() * np.exp(-2j * air_delay_rad))]


def solve_shifted(stack: Stack, w: NDArray, freq_ghz: float) -> NDArray:
    """Our t (cell, shift) around freq_ghz, which is that of the middle shift."""
    solved_at = np.linspace(1 - MAX_SHIFT, 1 + MAX_SHIFT, SOLVED_SHIFTS)
    tried_at = np.linspace(1 - MAX_SHIFT, 1 + MAX_SHIFT, TRIED_SHIFTS)
    t, _ = mom.solve(stack, w, freq_ghz * solved_at)
    return CubicSpline(solved_at, t, axis=1)(tried_at)


def misfits(theirs: NDArray, ours: NDArray) -> NDArray:
    """The mean difference (shift,) of theirs (cell,) from ours (cell, shift), relative to |t|."""
    difference = np.abs(theirs[:, None] - ours).mean(axis=0)
    return difference / (np.abs(theirs).mean() + WEAK_T)


def fit_offset(theirs: NDArray, ours: NDArray) -> tuple[float, float]:
    """The common phase in radians that theirs have beyond ours; and the misfit left."""
    offsets_rad = np.angle((theirs[:, None] * ours.conj()).sum(axis=0))  # least squares (shift,)
    remaining = misfits(theirs, ours * np.exp(1j * offsets_rad))
    best = remaining.argmin()
    return offsets_rad[best], remaining[best]


def offset_mistake(offset_rad: float, freq_ghz: float, air_mm: float) -> str:
    k0 = k0_per_mm(freq_ghz)
    return (
        f"the phase is offset by {np.degrees(offset_rad):.0f} deg (the port distances, --port-mm,"
        f" should add up to {air_mm + offset_rad / k0:.2f},"
        f" give or take wavelengths of {2 * np.pi / k0:.2f})"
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


def likeliest_mistakes(found: list[Explanation], cell_count: int) -> list[str]:
    floor = NOISE_MISFIT + CHANCE_MISFIT / cell_count**2

    def cost(explanation: Explanation) -> float:
        return (explanation.misfit + floor) * GAIN_PER_MISTAKE ** len(explanation.mistakes)

    best = min(found, key=cost)
    if best.misfit < MAX_MISFIT:
        return best.mistakes
    return [UNEXPLAINED]


def checked_columns(freq_ghz: NDArray) -> list[int]:
    """The band's ends and middle: whole wavelengths of air at one frequency show at another."""
    return sorted({int(freq_ghz.argmin()), len(freq_ghz) // 2, int(freq_ghz.argmax())})


def check(path: File, data: Response, column: int, setup: Setup) -> str:
    """Say how well data.t[:, column] agrees with our solver, or refuse it and name the mistakes."""
    freq_ghz = data.freq_ghz[column]
    rows = np.argsort(-np.abs(data.t[:, column]))[:CELLS]
    t = data.t[rows, column]

    likeliest_unit = joining.likeliest_unit(data.stack, data.w, setup.unit)
    ours = []
    for mistakes, w in cell_guesses(data.w[rows], setup.unit, likeliest_unit):
        ours.append(Guess(mistakes, solve_shifted(data.stack, w, freq_ghz)))
    theirs = sign_guesses(t, freq_ghz, setup.air_mm)
    mistakes = likeliest_mistakes(explanations(ours, theirs, freq_ghz, setup.air_mm), len(t))

    unshifted = ours[0].values[:, TRIED_SHIFTS // 2]
    errors = phases.errors(t, unshifted)
    difference = f"{errors.deg.mean():.1f} deg and {errors.t2.mean():.3f} in |T|^2"
    verdict = f"at {freq_ghz:g} GHz, {len(t)} cells differ from our solver by {difference}"
    if mistakes:
        remedy = "--no-check takes the data as they are"
        raise BadInput(f"{path}: {verdict}: {', and '.join(mistakes)}. {remedy}")
    return verdict
