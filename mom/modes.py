"""The Floquet modes under one wave, and which of them are carried from sheet to sheet, eq. 17."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import C_MM_GHZ, Stack
from common.errors import BadInput
from mom.copper import SurfaceImpedance, surface_impedance
from mom.harmonics import EVEN, ODD, Parity, Period, fundamental, low_harmonics
from mom.lines import COUPLING_NEPERS

MAX_MODES = 3_000  # carried ones: a cell costs the cube of their number
MAX_COUPLED_MODES = 20_000  # within a pair of sheets
# Two sheets are a pair if they couple up to this order, and lie so much closer than any others.
PAIR_ORDER = 7
PAIR_GAIN = 2
MIN_ORDER = 4  # of the harmonics that the reduced basis answers to, eq. 13
REFINED_REACH = 1.5  # each step of `refine` multiplies MIN_ORDER and COUPLING_NEPERS by this
# A cross has little in the harmonics finer than its traces and gaps. So in eq. 17 they count as
# further spacing, up to a limit, which spares modes on thin spacers.
SPACING_PER_FEATURE = 1.75
MAX_SPACING_GAIN = 2
SERIES_TOLERANCE = 1e-3  # of thickness / spacing, times the decay on the way to the next sheet
REFINED_SERIES = 10  # each step of `refine` divides it by this
ZERO_COMPONENT = 1e-9  # of a unit vector: rounding


class Wave(NamedTuple):
    """What one frequency and direction of incidence mean for a stack."""

    k0: float
    q: tuple[float, float]  # the incident transverse wave vector
    z_surface: SurfaceImpedance  # the copper's Z_s
    k_carried: float  # eq. 17: harmonics up to this are carried
    k_series: float  # eq. 18: and up to this with the voltage across the copper; none if negative
    k_coupled: float  # up to this they couple the two sheets of a pair, eq. 21
    pairs: tuple[int, ...]  # the upper sheet of each


class Modes(NamedTuple):
    """The TM and TE modes of the low harmonics, lowest first."""

    harmonic: NDArray  # (mode,): an index into the low harmonics, where 0 is the order (0, 0)
    tm: NDArray  # bool (mode,)
    kt: NDArray  # (mode,): |k|, which includes q
    direction: NDArray  # (xy, mode): the unit vector of the tangential E
    carried: int  # the first so many are carried
    series: int  # and the first so many of those are series modes

    @property
    def is_specular(self) -> NDArray:
        return self.harmonic == 0

    def subset(self, index: NDArray | slice) -> Modes:
        """Some of the carried modes."""
        kt = self.kt[index]
        series = int(np.sum(np.arange(len(self.kt))[index] < self.series))
        direction = self.direction[:, index]
        return Modes(self.harmonic[index], self.tm[index], kt, direction, len(kt), series)


def coupling_distance(stack: Stack, spacing: float) -> float:
    """d' of eq. 17."""
    if stack.cross is None or any(sheet.rects for sheet in stack.sheets):
        return spacing
    feature = min(stack.cross.trace, stack.cross.gap)
    return min(MAX_SPACING_GAIN * spacing, math.hypot(spacing, SPACING_PER_FEATURE * feature))


def close_pairs(stack: Stack) -> tuple[tuple[int, ...], float]:
    """The upper sheets of the pairs worth solving as one, and the least spacing that is left."""
    spacings = np.append(stack.spacings, math.inf)
    pairs: list[int] = []
    for n in np.argsort(spacings).tolist():
        order = COUPLING_NEPERS / coupling_distance(stack, spacings[n]) / fundamental(stack.period)
        has_openings = any(sheet.kind == "opening" for sheet in stack.sheets[n : n + 2])
        if order < PAIR_ORDER or has_openings or {n - 1, n + 1} & set(pairs):
            break
        pairs.append(n)
    left = float(np.delete(spacings, pairs).min())
    pairs = [n for n in pairs if PAIR_GAIN * spacings[n] <= left]
    return tuple(sorted(pairs)), float(np.delete(spacings, pairs).min())


def series_reach(stack: Stack, spacing: float, refine: int) -> float:
    """The wavenumber beyond which the next sheet does not feel the copper's height, eq. 18."""
    if len(stack.sheets) < 2:
        return 0.0
    effect = stack.copper_thickness / spacing
    tolerance = SERIES_TOLERANCE / REFINED_SERIES**refine
    return math.log(effect / tolerance) / coupling_distance(stack, spacing)


def wave_of(stack: Stack, freq_ghz: float, sines: NDArray, refine: int) -> Wave:
    """`sines` (xy,) is q / k0."""
    k0 = 2 * np.pi * freq_ghz / C_MM_GHZ * stack.mm
    q = (float(k0 * sines[0]), float(k0 * sines[1]))
    eps_max = max([1.0, *(slab.eps_r for slab in stack.slabs)])
    k_dielectric = k0 * eps_max**0.5
    nearly_propagates = 2 * k_dielectric + k0 * math.hypot(*sines)

    def reach(spacing: float) -> float:
        decay_rate = COUPLING_NEPERS * REFINED_REACH**refine / coupling_distance(stack, spacing)
        return float(max(math.hypot(decay_rate, k_dielectric), nearly_propagates))

    pairs, spacing = close_pairs(stack)
    k_carried = reach(spacing)
    k_series = -1.0
    if pairs:
        k_series = k_carried
    elif stack.copper_thickness:
        propagates = 2**0.5 * k_dielectric + k0 * math.hypot(*sines)
        k_series = min(k_carried, max(propagates, series_reach(stack, spacing, refine)))
    k_coupled = reach(min(stack.spacings, default=math.inf))
    return Wave(k0, q, surface_impedance(stack, k0), k_carried, k_series, k_coupled, pairs)


def estimated_count(period: Period, k_end: float, parity: Parity) -> float:
    """About how many modes there are up to k_end, without listing what may be far too many."""
    per_axis = 1 + k_end * np.array(period) / np.pi
    per_axis /= 1 + np.abs(parity)  # a mirror halves them
    # Two modes for each harmonic, in the disc that fills pi / 4 of that rectangle.
    return float(np.pi / 2 * per_axis.prod())


def check_count(stack: Stack, wave: Wave, parity: Parity) -> None:
    for k_end, limit in ((wave.k_carried, MAX_MODES), (wave.k_coupled, MAX_COUPLED_MODES)):
        count = estimated_count(stack.period, k_end, parity)
        if count > limit:
            need = f"the period needs {count:,.0f} Floquet modes, over the limit of {limit:,}"
            wavelength = f"the wavelength of {2 * np.pi / wave.k0:.3g} {stack.unit}"
            raise BadInput(f"{need}: sheets are too close, or {wavelength} too short")


def basis_order(period: Period, wave: Wave, refine: int) -> int:
    """The order up to which harmonics drive the reduced basis. It follows the closest sheets."""
    least = round(MIN_ORDER * REFINED_REACH**refine)
    return max(least, round(wave.k_coupled / fundamental(period)))


def allowed_components(mn: NDArray, parity: Parity) -> NDArray:
    """bool (xy, harmonic): whether the mirrors let a harmonic have an Ex, and an Ey.

    A component that is odd along an axis has nothing in the harmonics that are constant along it.
    """
    m, n = mn
    x_parity, y_parity = parity
    no_ex = ((x_parity == EVEN) & (m == 0)) | ((y_parity == ODD) & (n == 0))
    no_ey = ((x_parity == ODD) & (m == 0)) | ((y_parity == EVEN) & (n == 0))
    return ~np.array([no_ex, no_ey])


def modes_of(period: Period, wave: Wave, parity: Parity, order: int) -> Modes:
    harmonics = low_harmonics(period, parity, order)
    kx, ky = harmonics.k + np.array(wave.q)[:, None]
    azimuth = np.arctan2(ky, kx)
    e_tm = [np.cos(azimuth), np.sin(azimuth)]
    e_te = [-np.sin(azimuth), np.cos(azimuth)]
    directions = np.stack([e_tm, e_te], axis=-1)  # (xy, harmonic, TM or TE)

    has_component = abs(directions) > ZERO_COMPONENT
    allowed = allowed_components(harmonics.mn, parity)
    exists = (has_component & allowed[..., None]).any(axis=0)  # (harmonic, TM or TE)
    harmonic, kind = np.nonzero(exists)
    kt_untilted = harmonics.kt[harmonic]
    return Modes(
        harmonic=harmonic,
        tm=kind == 0,
        kt=np.hypot(kx, ky)[harmonic],
        direction=directions[:, harmonic, kind],
        carried=int(np.sum(kt_untilted <= wave.k_carried)),
        series=int(np.sum(kt_untilted <= wave.k_series)),
    )
