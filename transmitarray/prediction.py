"""What a lens does at one frequency: by the whole solve, by supercells, or as the ideal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from design.tolerances import as_made
from mom.array import finite, waves
from mom.array.finite import Directions
from mom.array.kernel import BOTTOM, TOP
from mom.array.solver import TOLERANCE
from mom.threads import in_threads
from transmitarray import beams, ideal, optics, pattern, spillover, supercells, whole
from transmitarray.feed import FAR_MM
from transmitarray.optics import Condition, Lens, gain_db
from transmitarray.pattern import Cuts

WHOLE = "whole-lens solve"
ESTIMATE = "estimate from supercells"
IDEAL = "ideal of local periodicity"
OBSERVERS_AT_A_TIME = 64


class Prediction(NamedTuple):
    method: str
    gain_dbi: float
    figures: dict[str, float]  # those that only this method has, by their names in lens.json
    cuts: Cuts
    leaving: NDArray  # (site,): the co-polar wave behind each cell; its square is a share of power
    arriving: NDArray  # (site,): likewise, without the lens


def with_other_rims(lens: Lens, condition: Condition, amplitude: complex) -> dict[str, float]:
    """The gain if the wave that misses the cells is absorbed, and if it goes through air."""
    if lens.feed.is_plane_wave:
        return {}
    through_board, through_air = spillover.spillover_of(lens, condition)
    return {
        "gain_in_frame_dbi": gain_db(np.array([amplitude, -through_board])),
        "gain_without_rim_dbi": gain_db(np.array([amplitude, -through_board, through_air])),
    }


def axial_ratio_db(co: complex, cross: complex) -> float:
    """From the two circular components."""
    return gain_db(abs(co) + abs(cross)) - gain_db(abs(co) - abs(cross))


def by_whole_solve(lens: Lens, w: NDArray, condition: Condition, refine: int = 0) -> Prediction:
    freq_ghz = condition.freq_ghz
    mirrors = lens.layout.mirrors_of(w)
    _, legs = as_made(lens.layout.stack, w[lens.layout.is_listed(mirrors)], condition.deviation)
    paths = whole.paths_of(lens, condition, mirrors, refine)
    coupling = paths[0].coupling
    k0 = coupling.strata.k0
    whole.build_tables(coupling, legs)
    threads = whole.threads_for(legs.size)
    solutions = list(
        in_threads(lambda path: path.solver(legs, TOLERANCE).solve(path.incident), paths, threads)
    )
    solved = [
        (path.smooth, solution.amounts) for path, solution in zip(paths, solutions, strict=True)
    ]

    def far_fields(directions: Directions) -> NDArray:
        """(direction, pol, face)"""
        plane_waves = waves.waves_of(coupling.strata, k0 * directions.sines)
        total = plane_waves.through_bare_board(
            beams.source(lens, freq_ghz, condition.jones, directions)
        )
        for smooth, amounts in solved:
            spectrum = waves.scattered(smooth.lattice, smooth.grid, amounts, plane_waves)
            total += spectrum / directions.spectrum_per_far_field(k0)[..., None]
        return total

    everywhere = beams.hemisphere(lens, freq_ghz)
    all_round = far_fields(everywhere)
    polarisations = [condition.jones, beams.crossed(condition.jones)]

    def components(directions: Directions, far_field: NDArray) -> NDArray:
        """(co or cross, direction)"""
        return np.array([beams.component(directions, far_field, jones) for jones in polarisations])

    passing = components(everywhere, all_round[..., BOTTOM])

    def amplitudes(points_mm: NDArray) -> NDArray:
        """(co or cross, point): the roots of the gains at points (point, xyz)."""
        if lens.beam.focus_mm >= FAR_MM:
            directions = finite.towards(points_mm[:, :2].T / FAR_MM)
            return (4 * np.pi) ** 0.5 * components(directions, far_fields(directions)[..., BOTTOM])
        spectrum = (4 * np.pi) ** 0.5 * passing
        chunks = np.array_split(points_mm, len(points_mm) // OBSERVERS_AT_A_TIME + 1)
        return np.hstack(
            [spectrum @ beams.focus_weights(freq_ghz, everywhere, x).T for x in chunks]
        )

    angles_deg = pattern.cut_angles_deg(lens, freq_ghz)
    along = [optics.observer_mm(lens.beam, deg - lens.beam.theta_deg, 0) for deg in angles_deg]
    across = [optics.observer_mm(lens.beam, 0, deg) for deg in angles_deg]
    in_cuts = np.stack([amplitudes(np.array(points)) for points in (along, across)], axis=1)
    co_dbi, cross_dbi = 20 * np.log10(np.maximum(abs(in_cuts), optics.NULL_FIELD))
    cuts = Cuts(angles_deg, *co_dbi, *cross_dbi)

    co, cross = amplitudes(optics.observer_mm(lens.beam, 0, 0)[None])[:, 0]
    power = everywhere.solid_angle @ (abs(all_round) ** 2).sum(axis=1)
    guided = sum(finite.guided_power(coupling.strata, *pair) for pair in solved)
    co_peak, cross_peak = abs(passing).max(axis=1)
    figures = {
        "directivity_dbi": gain_db(co / power[BOTTOM] ** 0.5),
        "cross_pol_db": gain_db(cross_peak / co_peak),
        "passed": power[BOTTOM],
        "reflected": power[TOP],
        "guided": guided,
        "absorbed": 1 - power.sum() - guided,
    }
    if np.iscomplex(condition.jones).any():
        figures["axial_ratio_db"] = axial_ratio_db(co, cross)
    figures |= with_other_rims(lens, condition, co)
    source = beams.source(lens, freq_ghz, condition.jones, everywhere)
    leaving = beams.at_cells(lens, freq_ghz, everywhere, passing[0])
    arriving = beams.at_cells(lens, freq_ghz, everywhere, components(everywhere, source)[0])
    return Prediction(WHOLE, gain_db(co), figures, cuts, leaving, arriving)


def by_supercells(lens: Lens, w: NDArray, condition: Condition) -> Prediction:
    arriving, behind_board, _ = spillover.arriving(lens, condition)
    leaving = arriving * supercells.transmission(lens, w, condition)

    def feeds_own(along_deg: float, across_deg: float) -> complex:
        return spillover.feeds_own(lens, condition, along_deg, across_deg)[0]

    if lens.feed.is_plane_wave:
        cuts = ideal.cuts_of(lens, condition.freq_ghz, leaving)
    else:  # the feed's wave passes the bare board everywhere, and the cells change it
        cuts = ideal.cuts_of(lens, condition.freq_ghz, leaving - behind_board, feeds_own)
    through_board, _ = spillover.spillover_of(lens, condition)
    amplitude = leaving @ optics.radiated(lens, condition.freq_ghz) + through_board
    figures = with_other_rims(lens, condition, amplitude)
    return Prediction(ESTIMATE, gain_db(amplitude), figures, cuts, leaving, arriving)


def as_ideal(lens: Lens, w: NDArray, condition: Condition) -> Prediction:
    arriving = optics.incident(lens, condition.freq_ghz)
    leaving = arriving * ideal.transmission(lens, w, condition)
    cuts = ideal.cuts_of(lens, condition.freq_ghz, leaving)
    return Prediction(IDEAL, ideal.gain_dbi(lens, w, condition), {}, cuts, leaving, arriving)
