"""A table whose rows keep their relative phases over a band. A common drift harms no lens."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from common import phases
from common.phases import TABLE_DEG
from design.polish import Polish
from design.rankings import Ranking
from design.search import Found, Grades
from design.verifier import Verifier

DELAY_FACTORS = np.linspace(0.6, 1.4, 17)  # the common curves that are tried, against the present
OUT_OF_ROW_PENALTY = 10  # more than any difference of merit


def mean_field(t: NDArray) -> NDArray:
    """What a lens of the table t (row, freq) radiates (freq,): each row less its target phase."""
    return (t * np.exp(-1j * np.radians(TABLE_DEG))[:, None]).mean(axis=0)


def relative_error_deg(t: NDArray) -> NDArray:
    """How far (row, freq) the rows of a table lie from their targets, less the common drift."""
    return phases.miss_deg(t / mean_field(t), TABLE_DEG[:, None])


def along_curve(curve: NDArray, centre: int, t: NDArray) -> Grades:
    """Cells t (cell, freq) by row, at their worst frequency against the phase curve (freq,)."""
    row = phases.sector(t[:, centre])
    field = t * np.exp(-1j * (np.radians(TABLE_DEG[row, None]) + curve))
    # The real part adds to the beam. The rest goes into side lobes, so it costs extra.
    return Grades(row, (field.real - field.imag**2).min(axis=1))


def best_rows(curve: NDArray, centre: int, t: NDArray) -> NDArray:
    """The index (row,) of each row's best cell, or of the nearest if none falls in that row."""
    grades = along_curve(curve, centre, t)
    in_row = grades.group == np.arange(len(TABLE_DEG))[:, None]
    as_stand_in = phases.merit(t[:, centre], TABLE_DEG[:, None]) - OUT_OF_ROW_PENALTY
    return np.where(in_row, grades.merit, as_stand_in).argmax(axis=1)


def retuned(curve: NDArray, centre: int, t: NDArray) -> NDArray:
    """Of this curve and others with less and more delay, the one that the cells follow best."""

    def mean_merit(curve: NDArray) -> float:
        return along_curve(curve, centre, t[best_rows(curve, centre, t)]).merit.mean()

    return max((curve * factor for factor in DELAY_FACTORS), key=mean_merit)


def summary(name: str, t: NDArray, band_ghz: NDArray) -> str:
    error_deg = relative_error_deg(t)
    rms_deg = np.sqrt(np.mean(error_deg**2, axis=0))
    return (
        f"{name}, at its worst over {band_ghz[0]:g} to {band_ghz[-1]:g} GHz: "
        f"relative phase off by {rms_deg.max():.1f} deg rms and {error_deg.max():.1f} at most, "
        f"least |T|^2 {np.abs(t).min() ** 2:.3f}, "
        f"lens efficiency {np.abs(mean_field(t)).min() ** 2:.3f}"
    )


def band_table(verifier: Verifier, pool: Found, ranking: Ranking, polish: Polish) -> Found:
    """From verified cells, the table that best follows one phase curve. Prints what that gained."""
    band_ghz = ranking.band_ghz
    centre = ranking.centre
    single_w = pool.w[phases.merit(pool.t, TABLE_DEG[:, None]).argmax(axis=1)]
    single_t = verifier.spectra(single_w, band_ghz)
    curve = np.unwrap(np.angle(mean_field(single_t)))
    curve -= curve[centre]

    quick_spectra = partial(verifier.quick_spectra, band_ghz=band_ghz)
    pool_t = quick_spectra(pool.w)
    curve = retuned(curve, centre, pool_t)
    grade = partial(along_curve, curve, centre)
    labels = polish.labels * len(TABLE_DEG)
    climbed = polish.climb(quick_spectra, verifier.stack, grade, labels, pool.w, pool_t)
    w = climbed.w[best_rows(retuned(curve, centre, climbed.t), centre, climbed.t)]

    t = verifier.spectra(w, band_ghz)
    print(summary("single-frequency table", single_t, band_ghz))
    print(summary("table for the band", t, band_ghz))
    return Found(w, t[:, centre])
