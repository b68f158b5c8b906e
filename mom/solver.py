"""From an incident plane wave to what leaves the stack: the solver's entry points."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cell import Sheet, Stack, check_frequencies, check_stack, quantity
from common import cells, responses
from common.errors import BadInput
from common.progress import Progress
from mom.cascade import Outgoing
from mom.harmonics import EVEN, NO_MIRROR, ODD
from mom.limits import Unchecked, caveats, check_copper
from mom.modes import check_count, estimated_count, wave_of
from mom.pattern import pattern
from mom.problem import Excitation, Problem, slices
from mom.threads import one_blas_thread

MAX_LENGTHS = 20_000  # different ones in a call: each needs its own tables
MAX_THETA_DEG = 89.9
ZERO_FIELD = 1e-12  # of the unit incident E: rounding

# The cost model of `affordable`, for one core with the tables in memory.
CELLS_PER_SECOND = 60_000  # up to FAST_MODES and FAST_DEPTH
FAST_MODES = 32
MODES_EXPONENT = 2.8  # beyond that, nearly the cube of a dense solve
FAST_DEPTH = 5  # the middle sheet and two shared ones on each side: one solve a cell
SOLVES_PER_FURTHER_SHEET = 2
PAIR_COST = 4  # with close sheets, every mode is a series mode
SOLVES_PER_STATE = 4
KINDS_OF_SHEET = 2  # on a face, and buried
TABLE_SECONDS = 0.03  # for a board of FAST_TABLE_RATE cells a second or more
FAST_TABLE_RATE = 5000


class Coefficients(NamedTuple):
    """Co-polar, each complex (cell, freq)."""

    t: NDArray  # from the incident face to the far one
    r: NDArray  # on the incident face


class Scattering(TypedDict):
    """Each (cell, freq). The amplitudes are complex, and their squares are shares of the power."""

    t: NDArray
    r: NDArray
    t_cross: NDArray
    r_cross: NDArray
    lobes: NDArray  # the share of the power in all orders but (0, 0)


class Polarisation(NamedTuple):
    e: NDArray  # (xy,): the unit vector of the tangential E
    y: float  # the wave admittance in air


class Incidence(NamedTuple):
    sines: NDArray  # (xy,): q / k0
    co: Polarisation
    cross: Polarisation


def incidence_of(theta_deg: float, phi_deg: float, pol: str) -> Incidence:
    theta = math.radians(theta_deg)
    phi = math.radians(phi_deg)
    along = np.array([math.cos(phi), math.sin(phi)])
    across = np.array([math.sin(phi), -math.cos(phi)])
    # Rounding makes cos(90 degrees) exactly 0, which keeps a mirror. Adding 0.0 turns -0.0 to 0.0.
    sines = np.round(along, 15) * math.sin(theta) + 0.0
    te = Polarisation(across, y=math.cos(theta))
    tm = Polarisation(along, y=1 / math.cos(theta))
    if pol == "te":
        return Incidence(sines, co=te, cross=tm)
    return Incidence(sines, co=tm, cross=te)


def excitations(stack: Stack, incidence: Incidence) -> list[Excitation]:
    """The incident wave in parts. Under a mirror, Ex and Ey are separate and smaller problems."""
    mirrors = incidence.sines == 0  # (xy,): those that the wave and every sheet have
    for sheet in stack.sheets:
        if sheet.rects:  # a cross lists none, and has both mirrors
            mirrors &= pattern(sheet.rects, stack.period).mirrors
    ex, ey = incidence.co.e.tolist()
    if not mirrors.any():
        return [Excitation((NO_MIRROR, NO_MIRROR), (ex, ey))]
    parts = []
    # A field drives charge that is odd along it, and even across it.
    for e, parity in [((ex, 0.0), (ODD, EVEN)), ((0.0, ey), (EVEN, ODD))]:
        if math.hypot(*e) > ZERO_FIELD:
            x_parity, y_parity = np.where(mirrors, parity, NO_MIRROR).tolist()
            parts.append(Excitation((x_parity, y_parity), e))
    return parts


def sheet_lengths(stack: Stack, w: NDArray) -> NDArray:
    """The cells w (cell, cross) as (cell, sheet), with 0 for the sheets that are no cross."""
    is_cross = [sheet.kind == "cross" for sheet in stack.sheets]
    lengths = np.zeros((len(w), len(is_cross)))
    lengths[:, is_cross] = w
    return lengths


def add_waves(
    total: Scattering,
    where: tuple[slice, int],
    waves: Outgoing,
    problem: Problem,
    incidence: Incidence,
) -> None:
    """Add what leaves one problem to the total, at some cells and one frequency.

    Parts of different symmetry are orthogonal, so the power in their lobes adds too.
    """
    _, co, cross = incidence
    is_specular = problem.outgoing.is_specular
    specular_e = (problem.outgoing.direction * is_specular).T  # (outgoing mode, xy)
    to_co = specular_e @ co.e
    to_cross = specular_e @ cross.e * (cross.y / co.y) ** 0.5
    to_lobes = np.where(is_specular, 0, problem.y_outgoing / co.y)
    total["t"][where] += waves.transmitted @ to_co
    total["r"][where] += waves.reflected @ to_co
    total["t_cross"][where] += waves.transmitted @ to_cross
    total["r_cross"][where] += waves.reflected @ to_cross
    total["lobes"][where] += (abs(waves.transmitted) ** 2 + abs(waves.reflected) ** 2) @ to_lobes


def check_wave(theta_deg: float, phi_deg: float, pol: str, refine: int) -> None:
    quantity(float(theta_deg), "the call", "theta_deg", 0, MAX_THETA_DEG)
    quantity(float(phi_deg), "the call", "phi_deg", -360, 360)
    if pol not in ("te", "tm") or refine not in (0, 1, 2):
        raise BadInput(f"the call: pol = {pol!r} must be te or tm, and refine = {refine} 0, 1 or 2")


def scatter(
    stack: Stack,
    w: ArrayLike,
    freq_ghz: ArrayLike,
    theta_deg: float = 0,
    phi_deg: float = 0,
    pol: str = "te",
    refine: int = 0,
    *,
    disk_cache: bool = True,
) -> Scattering:
    """All that leaves the cells w (cell, layer) under a "te" or "tm" plane wave.

    A stack without crosses has one cell, of shape (1, 0). Each step of `refine` takes more
    functions, harmonics and modes. With disk_cache=False no table is read from disk or written to
    it, which suits shapes that never recur. Copper outside the model is refused, and copper outside
    the checked range gives the warning `Unchecked`.
    """
    check_stack(stack)
    w = cells.check("w", stack, np.asarray(w, float), may_be_empty=True)
    freq_ghz = check_frequencies(freq_ghz)
    responses.check_size(len(w), len(freq_ghz))
    check_wave(theta_deg, phi_deg, pol, refine)
    distinct_lengths = len(np.unique(w))
    if distinct_lengths > MAX_LENGTHS:
        limit = f"over the limit of {MAX_LENGTHS:,}; round them"
        raise BadInput(f"{distinct_lengths:,} different leg lengths are {limit}")
    check_copper(stack, "the stack")
    for caveat in caveats(stack, freq_ghz.max()):
        warnings.warn(caveat, Unchecked, stacklevel=1)
    if not stack.sheets:  # the cascade needs a sheet to meet at, so give it an empty one
        stack = replace(stack, layers=(Sheet("copper"), *stack.layers))
    incidence = incidence_of(theta_deg, phi_deg, pol)
    parts = excitations(stack, incidence)

    shape = (len(w), len(freq_ghz))
    total = Scattering(
        t=np.zeros(shape, complex),
        r=np.zeros(shape, complex),
        t_cross=np.zeros(shape, complex),
        r_cross=np.zeros(shape, complex),
        lobes=np.zeros(shape),
    )
    solves = len(w) * len(freq_ghz)
    bar = Progress("full wave", solves)
    with bar, one_blas_thread():
        # The highest frequency goes first: if any is refused, it is that one.
        for f in np.argsort(freq_ghz)[::-1].tolist():
            wave = wave_of(stack, float(freq_ghz[f]), incidence.sines, refine)
            for part in parts:
                problem = Problem(stack, wave, part, refine, disk_cache)
                for chunk in slices(len(w), problem.chunk_size(distinct_lengths)):
                    waves = problem.solve(sheet_lengths(stack, w[chunk]))
                    add_waves(total, (chunk, f), waves, problem, incidence)
                    bar.advance(len(w[chunk]) / len(parts))
    return total


def solve(
    stack: Stack,
    w: ArrayLike,
    freq_ghz: ArrayLike,
    theta_deg: float = 0,
    phi_deg: float = 0,
    pol: str = "te",
    refine: int = 0,
    *,
    disk_cache: bool = True,
) -> Coefficients:
    """Co-polar t and r of the cells w (cell, layer). The arguments are those of `scatter`."""
    result = scatter(stack, w, freq_ghz, theta_deg, phi_deg, pol, refine, disk_cache=disk_cache)
    return Coefficients(result["t"], result["r"])


def transmission(stack: Stack, w: NDArray) -> NDArray:
    """t (cell,) of the cells w (cell, layer) at normal incidence and the stack's frequency."""
    return solve(stack, w, [stack.freq_ghz]).t[:, 0]


def cells_per_second(stack: Stack, freq_ghz: float, theta_deg: float = 0, refine: int = 0) -> float:
    """Roughly, on one core with the tables in memory. Refuses a stack that needs too many modes."""
    incidence = incidence_of(theta_deg, 0, "te")
    wave = wave_of(stack, freq_ghz, incidence.sines, refine)
    parity = excitations(stack, incidence)[0].parity
    check_count(stack, wave, parity)
    modes = estimated_count(stack.period, wave.k_carried, parity)
    cost_per_solve = max(1, modes / FAST_MODES) ** MODES_EXPONENT
    solves_per_cell = 1 + SOLVES_PER_FURTHER_SHEET * max(0, stack.depth - FAST_DEPTH)
    if wave.pairs:
        solves_per_cell *= PAIR_COST
    return CELLS_PER_SECOND / cost_per_solve / solves_per_cell


def affordable(stack: Stack, seconds: float) -> int:
    """Roughly how many cells a core solves in that time: counted, not timed, so runs repeat."""
    return int(seconds * cells_per_second(stack, stack.freq_ghz))


def estimated_seconds(
    stack: Stack, w: NDArray, freq_ghz: NDArray, theta_deg: float = 0, refine: int = 0
) -> float:
    """Roughly how long a core takes over the cells w (cell, layer), if no table is cached."""
    rate = cells_per_second(stack, freq_ghz.max(), theta_deg, refine)
    # Each distinct length of a sheet needs a table, and each distinct outer pair of a side a state.
    tables = min(KINDS_OF_SHEET * len(np.unique(w)), w.size)
    table_seconds = TABLE_SECONDS * max(1, FAST_TABLE_RATE / rate) ** 0.5 * 4**refine
    states = 2 * min(len(w), len(np.unique(w)) ** 2)
    return (len(w) + SOLVES_PER_STATE * states) * len(freq_ghz) / rate + tables * table_seconds
