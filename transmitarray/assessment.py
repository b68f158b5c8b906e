"""A finished lens judged: at its frequency, over a sweep, and at the corners of its tolerances."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import cells
from common.progress import track
from design.band_table import band_points
from design.tolerances import Deviation, Tolerances
from mom.array.solver import is_solvable
from mom.threads import in_threads
from transmitarray import ideal, optics, pattern, prediction, whole
from transmitarray.feed import FAR_MM, POLARISATIONS
from transmitarray.optics import Condition, Lens
from transmitarray.prediction import ESTIMATE, IDEAL, WHOLE, Prediction

MAX_SWEPT_CROSSES = 5000  # that are no mirror image; above it sweep and corners follow the ideal's
MOST_DISTINCT = 0.8  # of those sites have cells of their own, if they came from a table
SWEEP_STEP = 0.0125  # of the frequency, at first
SWEEP_GROWTH = 1.25  # of the step
SWEEP_REACH = 0.4  # of the frequency
EDGE_DB = 1.0
BAND_STEP = 0.02  # of the frequency, at most, between the points of a band

Gains = Callable[[list[tuple[float, Deviation]]], list[float]]


class Demands(NamedTuple):
    """What a lens must stand up to."""

    band_ghz: tuple[float, float] | None
    tolerances: Tolerances | None  # None asks for no corners, and without a band for no sweep
    nominal: Deviation  # the board that a calibration found


class Assessment(NamedTuple):
    prediction: Prediction
    figures: dict[str, float]  # all that is printed, by its name in lens.json
    sweep: dict[float, float]  # the gain in dBi by frequency, rising
    corners: list[tuple[Deviation, float, float]]  # a board, a frequency and its gain


def method_for(lens: Lens, w: NDArray, is_quick: bool) -> str:
    if not is_solvable(lens.layout.stack):
        return IDEAL
    mirrors = lens.layout.mirrors_of(w)
    # Cells that were optimised one by one gain in ways that rows and columns do not show.
    from_table = len(cells.distinct(w)) <= MOST_DISTINCT * lens.layout.is_listed(mirrors).sum()
    return WHOLE if whole.fits(lens, mirrors) and not (is_quick and from_table) else ESTIMATE


def gains_of(
    lens: Lens, w: NDArray, predicted: Prediction, design: Condition
) -> tuple[Gains, bool]:
    """The least gain over the polarisations, and whether it comes from whole solves."""
    crosses = lens.layout.is_listed(lens.layout.mirrors_of(w)).sum() * w.shape[1]
    is_solved = predicted.method == WHOLE and crosses <= MAX_SWEPT_CROSSES
    offset_db = predicted.gain_dbi - ideal.gain_dbi(lens, w, design)

    def least_gain(case: tuple[float, Deviation]) -> float:
        conditions = [Condition(*case, jones) for jones in POLARISATIONS[lens.pol]]
        if is_solved:
            return min(whole.gain_dbi(lens, w, condition) for condition in conditions)
        return min(ideal.gain_dbi(lens, w, condition) for condition in conditions) + offset_db

    def gains(cases: list[tuple[float, Deviation]]) -> list[float]:
        if is_solved:
            for freq_ghz, deviation in {case[1].wider: case for case in cases}.values():
                whole.prepare(lens, w, design._replace(freq_ghz=freq_ghz, deviation=deviation))
        solved = in_threads(least_gain, cases, whole.threads_for(crosses))
        return [gain for _, gain in zip(track(cases, "gains"), solved, strict=True)]

    return gains, is_solved


def swept(
    gains: Gains, known: dict[float, float], nominal: Deviation, design_ghz: float
) -> dict[float, float]:
    """More frequencies on either side, until the gain there is 1 dB below the highest."""
    sweep = dict(known)
    step = SWEEP_STEP * design_ghz
    while True:
        edge_dbi = max(sweep.values()) - EDGE_DB
        ends = [(min(sweep), -step), (max(sweep), step)]
        further = [round(end + move, 9) for end, move in ends if sweep[end] > edge_dbi]
        further = [
            freq_ghz for freq_ghz in further if abs(freq_ghz / design_ghz - 1) <= SWEEP_REACH
        ]
        if not further:
            return dict(sorted(sweep.items()))
        sweep |= dict(
            zip(further, gains([(freq_ghz, nominal) for freq_ghz in further]), strict=True)
        )
        step *= SWEEP_GROWTH


def band_edges(sweep: dict[float, float]) -> dict[str, float]:
    """Where the gain first falls 1 dB below its highest, if the sweep gets there."""
    freq_ghz, gain_dbi = np.array(list(sweep.items())).T
    peak = gain_dbi.argmax()
    edges = {}
    for name, outwards in (
        ("low_1db_ghz", slice(peak, None, -1)),
        ("high_1db_ghz", slice(peak, None)),
    ):
        drop_db = np.maximum.accumulate(gain_dbi[peak] - gain_dbi[outwards])
        if drop_db[-1] >= EDGE_DB:
            beyond = np.argmax(drop_db >= EDGE_DB)
            last_step = slice(beyond - 1, beyond + 1)
            edges[name] = np.interp(EDGE_DB, drop_db[last_step], freq_ghz[outwards][last_step])
    if len(edges) == 2:
        edges["bandwidth_1db_ghz"] = edges["high_1db_ghz"] - edges["low_1db_ghz"]
    return edges


def beam_figures(
    lens: Lens, w: NDArray, design: Condition, predicted: Prediction
) -> dict[str, float]:
    cuts = predicted.cuts
    ideal_dbi = ideal.gain_dbi(lens, w, design)
    factors = ideal.efficiencies(lens, design.freq_ghz, ideal.transmission(lens, w, design))
    figures = predicted.figures | {
        "beamwidth_along_deg": pattern.beamwidth_deg(cuts.angle_deg, cuts.along_dbi),
        "beamwidth_across_deg": pattern.beamwidth_deg(cuts.angle_deg, cuts.across_dbi),
        "side_lobe_db": pattern.side_lobe_db(cuts),
    }
    if lens.beam.focus_mm < FAR_MM:
        # Per unit of power, the density is gain / sphere at the focus and 1 / cells in the wave.
        spread = lens.layout.cells_mm2 / (4 * np.pi * lens.beam.focus_mm**2)
        figures["focus_gain_db"] = predicted.gain_dbi + 10 * np.log10(spread)
    coupling = 10 ** ((predicted.gain_dbi - ideal_dbi) / 10)
    figures["ideal_gain_dbi"] = ideal_dbi
    figures["aperture_efficiency"] = math.prod(factors) * coupling
    figures |= {**factors._asdict(), "coupling": coupling}
    if lens.feed.horn is None:
        figures["q"] = lens.feed.q
    return figures | {"rim_deg": np.degrees(optics.incidence_rad(lens).max())}


def assess(lens: Lens, w: NDArray, demands: Demands, is_quick: bool, refine: int = 0) -> Assessment:
    """Of the cells w (site, layer). With two polarisations, the figures are the weaker one's."""
    design_ghz = lens.layout.stack.freq_ghz
    method = method_for(lens, w, is_quick)
    found = []
    for jones in POLARISATIONS[lens.pol]:
        condition = Condition(design_ghz, demands.nominal, jones)
        if method == WHOLE:
            found.append((prediction.by_whole_solve(lens, w, condition, refine), condition))
        elif method == ESTIMATE:
            found.append((prediction.by_supercells(lens, w, condition), condition))
        else:
            found.append((prediction.as_ideal(lens, w, condition), condition))
    predicted, design = min(found, key=lambda pair: pair[0].gain_dbi)

    gains, is_solved = gains_of(lens, w, predicted, design)
    figures = {"gain_dbi": predicted.gain_dbi}
    sweep = {design_ghz: predicted.gain_dbi}
    hardest_ghz = [design_ghz]
    if demands.band_ghz:
        in_band = band_points(demands.band_ghz, BAND_STEP)
        others = [freq_ghz for freq_ghz in in_band if freq_ghz not in sweep]
        sweep |= dict(
            zip(others, gains([(freq_ghz, demands.nominal) for freq_ghz in others]), strict=True)
        )
        figures["least_in_band_dbi"] = min(sweep[freq_ghz] for freq_ghz in in_band)
        hardest_ghz = list(demands.band_ghz)
    corners = []
    if demands.tolerances and any(demands.tolerances):
        cases = [
            (f, board) for board in demands.tolerances.corners(demands.nominal) for f in hardest_ghz
        ]
        corners = [(board, f, gain) for (f, board), gain in zip(cases, gains(cases), strict=True)]
        figures["worst_corner_dbi"] = min(gain for *_, gain in corners)
    if demands.band_ghz or demands.tolerances:
        sweep = swept(gains, sweep, demands.nominal, design_ghz)
        figures |= band_edges(sweep)
    figures |= beam_figures(lens, w, design, predicted)
    if method == IDEAL:  # no figure may pass for the board's
        figures = {
            name: figures[name]
            for name in ("ideal_gain_dbi", *ideal.Efficiencies._fields, "q", "rim_deg")
            if name in figures
        }
    elif not is_solved and len(sweep) > 1:
        predicted = predicted._replace(method=f"{method}; sweep and corners follow the {IDEAL}")
    return Assessment(predicted, figures, sweep, corners)
