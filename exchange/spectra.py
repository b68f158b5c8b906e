"""Merge each cell's curves into one spectrum, and take its t at the wanted frequencies."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.errors import BadInput
from common.headings import Part
from common.responses import MAX_PLAUSIBLE_T, MAX_REPEAT_DIFFERENCE
from exchange import conventions, interpolation
from exchange.conventions import Setup
from exchange.curves import Curve
from exchange.joining import Legs

GHZ_DECIMALS = 7  # so that one frequency written in two units is one sample
BAND_SLACK_GHZ = 1e-6  # the ends of a sweep may be rounded
MAX_LOSSLESS_T = 1.0001  # the digits of an export may round |T| = 1 up to this
MAX_PRINTED_PLACES = 10

# The findings, worded to follow "3 of 100 cells".
FAILED = "failed, and left out"
INCOMPLETE = "with missing values, which were skipped"
DUPLICATED = "duplicated; the last is kept"
ABOVE_ONE = "with |T| above 1, kept"
IMPLAUSIBLE = f"with |T| > {MAX_PLAUSIBLE_T}, left out"


class Spectrum(NamedTuple):
    freq_ghz: NDArray  # (sample,), rising
    values: NDArray  # (sample,), finite
    complete: bool  # no sample had to be skipped
    duplicated: bool  # some frequency came more than once


class Outcome(NamedTuple):
    t: NDArray | None  # complex (freq,), or None for a cell that is left out
    findings: list[str]


class Solved(NamedTuple):
    w: NDArray  # (cell, layer), of the cells that are kept
    t: NDArray  # complex (cell, freq)
    paths: list[Path]  # (cell,), the export that each was read from
    notes: dict[str, list[str]]  # each finding, with the places of the runs that it concerns


def merge_part(where: str, curves: list[Curve], part: Part) -> Spectrum:
    """One part of a cell's transmission, from all its curves. A repeat overrules."""
    pieces = [curve for curve in curves if curve.part == part]
    if not pieces:
        remedy = "export magnitude and phase, or Re and Im"
        raise BadInput(f"{where}: no {part} for this run in any file; {remedy}")
    # Backwards, since np.unique keeps the first of equals.
    freq_ghz = np.concatenate([curve.freq_ghz for curve in pieces])[::-1]
    values = np.concatenate([curve.values for curve in pieces])[::-1]
    finite = np.isfinite(freq_ghz) & np.isfinite(values)
    freq_ghz = freq_ghz[finite].round(GHZ_DECIMALS)
    values = values[finite]

    distinct_ghz, latest, slot = np.unique(freq_ghz, return_index=True, return_inverse=True)
    kept = values[latest]
    if (np.abs(values - kept[slot]) > MAX_REPEAT_DIFFERENCE).any():
        raise BadInput(f"{where}: repeats a cell with other results; is another parameter swept?")
    return Spectrum(distinct_ghz, kept, bool(finite.all()), len(kept) < len(values))


def merge(where: str, curves: list[Curve]) -> Spectrum:
    """A cell's complex transmission as exported, at the frequencies that both its parts have."""
    parts = {curve.part for curve in curves}
    is_polar = ("mag" in parts or "phase" in parts) and not parts.issuperset({"re", "im"})
    if is_polar:
        first = merge_part(where, curves, "mag")
        second = merge_part(where, curves, "phase")
    else:
        first = merge_part(where, curves, "re")
        second = merge_part(where, curves, "im")

    freq_ghz, in_first, in_second = np.intersect1d(
        first.freq_ghz, second.freq_ghz, assume_unique=True, return_indices=True
    )
    if is_polar:
        s21 = first.values[in_first] * second.values[in_second]
    else:
        s21 = first.values[in_first] + 1j * second.values[in_second]
    all_paired = len(first.values) == len(second.values) == len(s21)
    complete = first.complete and second.complete and all_paired
    return Spectrum(freq_ghz, s21, complete, first.duplicated or second.duplicated)


def has_failed(where: str, spectrum: Spectrum, wanted_ghz: NDArray) -> bool:
    """Whether a run is empty, zero, or broke off early. A sweep that is too narrow is refused."""
    if not spectrum.values.any():
        return True
    low = spectrum.freq_ghz[0]
    high = spectrum.freq_ghz[-1]
    outside = (wanted_ghz < low - BAND_SLACK_GHZ) | (wanted_ghz > high + BAND_SLACK_GHZ)
    if outside.any() and spectrum.complete:
        cause = f"has {low:g} to {high:g} GHz, not {wanted_ghz[outside][0]:g}"
        raise BadInput(f"{where}: {cause}; see --freq-ghz")
    return bool(outside.any())


def cell_outcome(where: str, curves: list[Curve], wanted_ghz: NDArray, setup: Setup) -> Outcome:
    spectrum = merge(where, curves)
    if has_failed(where, spectrum, wanted_ghz):
        return Outcome(None, [FAILED])
    # The air goes first: without its delay, the phase turns slowly enough to unwrap.
    t = conventions.to_our_t(spectrum.values, spectrum.freq_ghz, curves[0].label, setup)
    try:
        t = interpolation.interpolate(where, spectrum.freq_ghz, t, wanted_ghz, setup.design_ghz)
    except BadInput:
        if spectrum.complete:
            raise
        return Outcome(None, [FAILED])  # it lacks the very samples that are needed

    findings = []
    if not spectrum.complete:
        findings.append(INCOMPLETE)
    if spectrum.duplicated:
        findings.append(DUPLICATED)
    peak = np.abs(t).max()
    if peak > MAX_PLAUSIBLE_T or np.isnan(peak):
        return Outcome(None, [*findings, IMPLAUSIBLE])
    if peak > MAX_LOSSLESS_T:
        findings.append(ABOVE_ONE)
    return Outcome(t, findings)


def collect(runs: dict[Legs, list[Curve]], wanted_ghz: NDArray, setup: Setup) -> Solved:
    """The transmission of every usable cell at wanted_ghz (freq,), in our conventions."""
    w = []
    t = []
    paths = []
    notes = defaultdict(list)
    for legs, curves in runs.items():
        where = curves[-1].where
        outcome = cell_outcome(where, curves, wanted_ghz, setup)
        for finding in outcome.findings:
            notes[finding].append(where)
        if outcome.t is not None:
            w.append(legs)
            t.append(outcome.t)
            paths.append(curves[-1].path)
    return Solved(np.array(w), np.array(t), paths, dict(notes))


def note_line(finding: str, places: list[str], cell_count: int) -> str:
    line = f"{len(places):,} of {cell_count:,} cells {finding}: "
    line += "; ".join(places[:MAX_PRINTED_PLACES])
    if len(places) > MAX_PRINTED_PLACES:
        line += " ..."
    return line
