"""Which solved cells serve a target best: at the design frequency, over a band, or under fabrication errors."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import cell
import fullwave
import search
import store
from cell import Slab, Stack
from surrogate import Surrogate

TABLE_DEG = np.arange(0, 360, 5)  # the targets of a table's rows
TOLERANCE_DEG = 2.5
# What each ranking goes by: a column of `figures`, and whether more of it is better.
RANKS = {"bandwidth": ("bw_ghz", 1), "worst": ("worst_t2", 1), "delay": ("ripple_ps", -1), "robust": ("spread_deg", -1)}


class Designs(NamedTuple):
    w: NDArray  # (design, layer)
    t: NDArray  # (design,) at the design frequency
    target_deg: NDArray
    target_t2: NDArray  # NaN asks for as much as there is


def add_options(parser: store.Parser) -> None:
    rankings = "the widest 1 dB band; the best worst |T|^2; the flattest group delay; the least detuned by fabrication"
    parser.add_argument(
        "--rank",
        choices=("efficiency", *RANKS, "relative"),
        default="efficiency",
        help=f"the best |T|^2; {rankings}; a table whose cells keep their relative phases over the band",
    )
    parser.add_argument("--band-ghz", type=cell.FREQ_GHZ, nargs=2, metavar="GHZ", help="+-2.5%%; bandwidth: +-10%%")
    parser.add_argument("--etch-mil", type=store.within(0, 100), default=0.5, help="+- on copper widths (0.5)")
    parser.add_argument("--eps-percent", type=store.within(0, 50), default=1.0, help="+- on eps_r (1)")


def miss_deg(t: NDArray, phase_deg: NDArray | float) -> NDArray:
    return np.abs(cell.wrap_deg(np.angle(t, deg=True) - phase_deg))


def merit(t: NDArray, phase_deg: NDArray | float) -> NDArray:
    """The power that a cell adds in phase with its target. Only a far stronger cell may lie outside the tolerance."""
    off = miss_deg(t, phase_deg)
    field = np.abs(t) * np.cos(np.radians(off))
    return field * np.abs(field) + 0.25 * (off <= TOLERANCE_DEG - 0.01)


def perturbed(stack: Stack, w: NDArray, wider: float, eps_gain: float) -> tuple[Stack, NDArray]:
    """The board and cells as made, with all copper `wider` (in the stack's unit) and eps_r times `eps_gain`."""
    assert stack.cross
    cross = replace(stack.cross, trace=stack.cross.trace + wider, gap=stack.cross.gap - wider)
    layers = tuple(replace(x, eps_r=x.eps_r * eps_gain) if isinstance(x, Slab) else x for x in stack.layers)
    return replace(stack, cross=cross, layers=layers), np.maximum(w + wider * (w > 0), 0)


class Judge:
    """The truth for a run: our solver, unless the surrogate was calibrated on the user's own."""

    def __init__(self, model: Surrogate, args: Namespace) -> None:
        stack, self.model, self.outside = model.stack, model, model.source == "outside"
        self.name = "the surrogate calibrated on your solver" if self.outside else "the full-wave solver"
        self.ranking, self.over_band = args.rank, args.rank not in ("efficiency", "robust")
        half = 0.1 if args.rank == "bandwidth" else 0.025
        low, high = args.band_ghz or (stack.freq_ghz * (1 - half), stack.freq_ghz * (1 + half))
        if not low <= stack.freq_ghz <= high or low == high:
            raise store.BadInput(f"--band-ghz {low:g} {high:g} must lie around the design's {stack.freq_ghz:g} GHz")
        spans = model.freq_ghz[0] <= low + 1e-9 and model.freq_ghz[-1] >= high - 1e-9
        self.covered, self.solves = spans and np.diff(model.freq_ghz).max() <= 0.02 * stack.freq_ghz, 0
        points = np.linspace(low, high, 41 if args.rank == "bandwidth" else 5 if args.rank == "relative" else 11)
        self.band_ghz = np.unique(np.round([*points, stack.freq_ghz], 9))
        self.centre = int(np.abs(self.band_ghz - stack.freq_ghz).argmin())
        if self.over_band:
            cell.check_design(stack, "--band-ghz", self.band_ghz)
            if self.outside and not self.covered:
                raise store.BadInput(f"your solver's results do not cover {low:g} to {high:g} GHz in steps of 2%")
        assert stack.cross
        self.etch, self.eps_share = args.etch_mil * cell.MM_PER_UNIT["mil"] / stack.mm, args.eps_percent / 100
        if args.rank == "robust" and self.etch >= min(stack.cross.trace, stack.cross.gap):
            raise store.BadInput(f"--etch-mil {args.etch_mil:g} would remove the trace or close the gap")

    def label(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency."""
        stack, self.solves = self.model.stack, self.solves + len(w) * (not self.outside)
        return self.model.label(w) if self.outside else fullwave.solve(stack, w, stack.freq_ghz)[0][:, 0]

    def solve(self, w: NDArray) -> NDArray:
        """t (cell, freq) over the band."""
        return self.estimate(w) if self.outside else fullwave.solve(self.model.stack, w, self.band_ghz)[0]

    def estimate(self, w: NDArray) -> NDArray:
        """The same from a broadband surrogate, if the run has one."""
        if not self.covered:
            return self.solve(w)
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.model.freq_ghz, self.model.predict(w), axis=1)(self.band_ghz)


def figures(judge: Judge, spectra: Callable[[NDArray], NDArray], w: NDArray) -> dict[str, NDArray]:
    """The columns (cell,) that go with the chosen ranking."""
    if judge.ranking == "efficiency":
        return {}
    if judge.ranking == "robust":
        # More copper and more permittivity both lower every resonance, so the two extremes are the worst boards.
        stack = judge.model.stack
        boards = [perturbed(stack, w, s * judge.etch, 1 + s * judge.eps_share) for s in (0, -1, 1)]
        t = np.concatenate([fullwave.solve(*board, stack.freq_ghz)[0] for board in boards], 1)
        turn, t2 = np.abs(np.angle(t / t[:, :1], deg=True)), np.abs(t) ** 2
        return {"spread_deg": turn.max(1), "spread_t2": np.abs(t2 - t2[:, :1]).max(1)}
    t, freq = spectra(w), judge.band_ghz
    delay_ps = np.diff(np.unwrap(np.angle(t))) / np.diff(freq) * 1000 / (2 * np.pi)
    above_db, bandwidth = 20 * np.log10(np.abs(t / t[:, judge.centre, None])) + 1, np.zeros(len(w))
    for side in (slice(judge.centre, None), slice(judge.centre, None, -1)):
        db = np.minimum.accumulate(above_db[:, side], 1)
        inside = np.clip(db[:, :-1] / np.maximum(-np.diff(db), 1e-12), 0, 1)  # each step's share before the edge
        bandwidth += inside @ np.abs(np.diff(freq[side]))
    return {"bw_ghz": bandwidth, "worst_t2": np.abs(t).min(1) ** 2, "ripple_ps": np.ptp(delay_ps, axis=1)}


def shortlist(t: NDArray, phase_deg: float, least_t2: float, count: int) -> NDArray:
    """Up to `count` of the cells that meet a target, spread from the best to the worst; or else the nearest cell."""
    order = np.argsort(-merit(t, phase_deg))
    least_t2 = 0.95 * np.abs(t[order[0]]) ** 2 if np.isnan(least_t2) else least_t2
    good = order[(miss_deg(t[order], phase_deg) <= TOLERANCE_DEG) & (np.abs(t[order]) ** 2 >= least_t2)]
    return good[np.unique(np.linspace(0, len(good) - 1, count).astype(int))] if len(good) else order[:1]


def best(judge: Judge, w: NDArray, t: NDArray, phases_deg: NDArray, t2: NDArray, each: int) -> Designs:
    """Of the judged cells w and t, up to `each` for every target (target,), the best first."""
    count = len(w) if judge.ranking == "efficiency" else 128 if len(phases_deg) == 1 else 32
    lists = [shortlist(t, phase, least, count) for phase, least in zip(phases_deg, t2, strict=True)]
    rows, target = np.concatenate(lists), np.repeat(np.arange(len(lists)), [len(x) for x in lists])
    if judge.ranking == "efficiency":
        score = merit(t[rows], phases_deg[target])
    else:
        column, sign = RANKS[judge.ranking]
        score = sign * figures(judge, judge.estimate, w[rows])[column]
    places = search.ranks(target, score)
    order = np.lexsort((places, target))
    order = order[places[order] < each]
    return Designs(w[rows[order]], t[rows[order]], phases_deg[target[order]], t2[target[order]])


def coherent(t: NDArray) -> NDArray:
    """The mean field (freq,) of a table t (row, freq), each row turned back by its target: what a lens radiates."""
    return (t * np.exp(-1j * np.radians(TABLE_DEG))[:, None]).mean(0)


def band_table(judge: Judge, w: NDArray, t: NDArray, t2: NDArray, evolve: Callable[..., tuple], polish: int) -> Designs:
    """The table whose rows best follow one common phase curve over the band."""

    def grade(curve: NDArray, t: NDArray) -> tuple[NDArray, NDArray]:
        rows = search.sector(t[:, judge.centre], len(TABLE_DEG))
        field = t * np.exp(-1j * (np.radians(TABLE_DEG[rows, None]) + curve))
        # The real part adds to the beam. The rest goes into side lobes, so it weighs more.
        return rows, (field.real - field.imag**2).min(1)

    def choose(curve: NDArray, t: NDArray) -> NDArray:
        rows, score = grade(curve, t)
        others = merit(t[:, judge.centre], TABLE_DEG[:, None]) - 10  # for a row that no cell falls in
        return np.where(rows == np.arange(len(TABLE_DEG))[:, None], score, others).argmax(1)

    def retune(curve: NDArray, t: NDArray) -> NDArray:
        """The common curve is free: the best of this one and others with less and more delay."""
        return max(curve * np.linspace(0.6, 1.4, 17)[:, None], key=lambda c: grade(c, t[choose(c, t)])[1].mean())

    single = judge.solve(w[merit(t, TABLE_DEG[:, None]).argmax(1)])
    spectra, curve = judge.estimate(w), np.unwrap(np.angle(coherent(single)))
    curve -= curve[judge.centre]
    curve = retune(curve, spectra)
    w, spectra = evolve(judge.estimate, w=w, t=spectra, solves=polish * len(TABLE_DEG), grade=partial(grade, curve))
    w = w[choose(retune(curve, spectra), spectra)]
    for name, table in (("single-frequency table", single), ("table for the band", spectra := judge.solve(w))):
        field = coherent(table)
        off = miss_deg(table / field, TABLE_DEG[:, None])
        print(
            f"{name}, at its worst over {judge.band_ghz[0]:g} to {judge.band_ghz[-1]:g} GHz:",
            f"relative phase off by {np.sqrt((off**2).mean(0)).max():.1f} deg rms and {off.max():.1f} at most,",
            f"least |T|^2 {np.abs(table).min() ** 2:.3f}, lens efficiency {np.abs(field).min() ** 2:.3f}",
        )
    return Designs(w, spectra[:, judge.centre], TABLE_DEG, t2)
