"""Figures of merit beyond efficiency: over a band, and under errors of fabrication."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import cell
import mom
from cell import Stack
from common.errors import BadInput
from design.tolerances import Deviation, as_made, tolerances_of
from design.verifier import Verifier

Spectra = Callable[[NDArray, NDArray], NDArray]  # w (cell, layer), freq_ghz -> t (cell, freq)
Columns = dict[str, NDArray]  # each (cell,)

# The column that a ranking goes by, and +1 if more of it is better.
GOES_BY = {
    "bandwidth": ("bw_ghz", 1),
    "worst": ("worst_t2", 1),
    "delay": ("ripple_ps", -1),
    "robust": ("spread_deg", -1),
}
# The default half width of the band, as a share of the design frequency, and its points.
BANDS = {"bandwidth": (0.1, 41), "worst": (0.025, 11), "delay": (0.025, 11)}
ETCH_MIL = 0.5
EPS_PERCENT = 1.0
EDGE_DB = 1.0  # of the bandwidth


class Ranking(NamedTuple):
    name: str  # "efficiency", or a key of GOES_BY
    band_ghz: NDArray  # (freq,), which includes the design frequency
    centre: int  # the index of that
    etch: float = 0.0  # +- on copper widths, in the stack's unit
    eps_share: float = 0.0  # +- on eps_r

    @property
    def over_band(self) -> bool:
        return self.name in BANDS


def checked_ranking(
    verifier: Verifier,
    name: str,
    edges_ghz: list[float] | None,
    etch_mil: float | None,
    eps_percent: float | None,
) -> Ranking:
    """The ranking that decode.py's options ask for, once it is known to suit the run."""
    stack = verifier.stack
    if edges_ghz and name not in BANDS:
        raise BadInput(f"--band-ghz needs a --rank over the band: {', '.join(BANDS)}")
    if name != "robust" and (etch_mil is not None or eps_percent is not None):
        raise BadInput("--etch-mil and --eps-percent need --rank robust")
    etch_mil = ETCH_MIL if etch_mil is None else etch_mil
    eps_percent = EPS_PERCENT if eps_percent is None else eps_percent
    half, points = BANDS.get(name, BANDS["worst"])
    low, high = edges_ghz or (stack.freq_ghz * (1 - half), stack.freq_ghz * (1 + half))
    if not low <= stack.freq_ghz <= high or low == high:
        needs = f"lie around the design's {stack.freq_ghz:g} GHz"
        raise BadInput(f"--band-ghz {low:g} {high:g} must {needs}")
    band_ghz = np.unique(np.round([*np.linspace(low, high, points), stack.freq_ghz], 9))
    if name in BANDS:
        cell.check_design(stack, "--band-ghz", band_ghz)
        if verifier.matched and not verifier.surrogate_covers(band_ghz):
            needs = f"{low:g} to {high:g} GHz in steps of 2%"
            raise BadInput(f"your solver's results do not cover {needs}")
    etch = tolerances_of(stack, etch_mil, 0, 0).etch if name == "robust" else 0.0
    centre = int(np.abs(band_ghz - stack.freq_ghz).argmin())
    return Ranking(name, band_ghz, centre, etch, eps_percent / 100)


def fabrication_figures(stack: Stack, w: NDArray, etch: float, eps_share: float) -> Columns:
    """More copper and more permittivity both lower every resonance, so two boards are the worst."""
    nominal = mom.transmission(stack, w)
    boards = [as_made(stack, w, Deviation(sign * etch, 1 + sign * eps_share)) for sign in (-1, 1)]
    t = np.array([mom.transmission(board, legs) for board, legs in boards])  # (board, cell)
    shift_deg = np.abs(np.angle(t / nominal, deg=True))
    change_t2 = np.abs(np.abs(t) ** 2 - np.abs(nominal) ** 2)
    return {"spread_deg": shift_deg.max(axis=0), "spread_t2": change_t2.max(axis=0)}


def width_to_edge_ghz(margin_db: NDArray, freq_ghz: NDArray) -> NDArray:
    """How far (cell,) from the first frequency the margin (cell, freq) first falls to zero."""
    margin_db = np.minimum.accumulate(margin_db, axis=1)
    fall_db = np.maximum(-np.diff(margin_db), 1e-12)
    share_before_edge = np.clip(margin_db[:, :-1] / fall_db, 0, 1)  # of each step
    return share_before_edge @ np.abs(np.diff(freq_ghz))


def band_figures(t: NDArray, freq_ghz: NDArray, centre: int) -> Columns:
    """Of the spectra t (cell, freq), whose design frequency has the index `centre`."""
    margin_db = 20 * np.log10(np.abs(t / t[:, centre, None])) + EDGE_DB
    above_ghz = width_to_edge_ghz(margin_db[:, centre:], freq_ghz[centre:])
    below_ghz = width_to_edge_ghz(margin_db[:, centre::-1], freq_ghz[centre::-1])
    cycles = np.unwrap(np.angle(t)) / (2 * np.pi)
    delay_ps = 1000 * np.diff(cycles) / np.diff(freq_ghz)
    return {
        "bw_ghz": above_ghz + below_ghz,
        "worst_t2": np.abs(t).min(axis=1) ** 2,
        "ripple_ps": np.ptp(delay_ps, axis=1),
    }


def figures(ranking: Ranking, stack: Stack, spectra: Spectra, w: NDArray) -> Columns:
    """The columns that go with a ranking, for the cells w."""
    if ranking.over_band:
        return band_figures(spectra(w, ranking.band_ghz), ranking.band_ghz, ranking.centre)
    if ranking.name == "robust":
        return fabrication_figures(stack, w, ranking.etch, ranking.eps_share)
    return {}
