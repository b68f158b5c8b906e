"""Compare imported cells with our solver, and refuse them if a mistake shows.

A few efficient cells show mistakes that all runs share (mistakes.py). A wider sample then shows
the order of the layers (layer_order.py), single runs that are not of their cell, and the difference
that is printed.
"""

import numpy as np
from numpy.typing import NDArray

import mom
from common import phases
from common.errors import BadInput
from common.files import File
from common.responses import Response
from exchange import fitting, layer_order, mistakes
from exchange.layer_order import Sample
from exchange.mistakes import Case

EFFICIENT_SHARE = 0.9  # of the least |t| among the best cells
SAMPLE_SECONDS = 0.05  # for one solve of the sample, which is several times the size of a LUT
MAX_SAMPLE = 256
MAX_LENGTHS = 128  # distinct ones in the sample: our solver must tabulate each
# A run is not of its cell if its t is this far from ours, and this many times the median.
STRAY_DIFFERENCE = 0.25
STRAY_RATIO = 5
OWN_SHIFT = 0.005  # what a cell on a sharp resonance may need beyond the common shift
OWN_SHIFTS = np.linspace(1 - OWN_SHIFT, 1 + OWN_SHIFT, 21)
MAX_QUOTED_CELLS = 3


def checked_columns(freq_ghz: NDArray) -> list[int]:
    """The band's ends and middle: whole wavelengths of air at one frequency show at another."""
    rising = np.argsort(freq_ghz)
    return list(dict.fromkeys(rising[[0, len(rising) // 2, -1]].tolist()))


def efficient_rows(t: NDArray) -> NDArray:
    """Efficient cells of t (cell,), whose phase is least noisy, spread over all phases.

    The very best would not do: in a LUT they are near copies of one symmetric cell.
    """
    best = np.argsort(-np.abs(t))[: fitting.CELLS]
    efficient = np.flatnonzero(np.abs(t) >= EFFICIENT_SHARE * np.abs(t[best[-1]]))
    by_phase = efficient[np.argsort(np.angle(t[efficient]))]
    return by_phase[np.linspace(0, len(by_phase) - 1, len(best)).round().astype(int)]


def sample_rows(data: Response, column: int) -> NDArray:
    """The efficient cells of one fit, then as many others as are cheap to solve."""
    rows = efficient_rows(data.t[:, column]).tolist()
    count = min(len(data.w), MAX_SAMPLE, mom.affordable(data.stack, SAMPLE_SECONDS))
    lengths = set(data.w[rows].ravel())
    for row in np.linspace(0, len(data.w) - 1, count).round().astype(int):
        with_row = lengths.union(data.w[row])
        if row not in rows and len(with_row) <= MAX_LENGTHS:
            rows.append(row)
            lengths = with_row
    return np.array(rows)


def difference_line(data: Response, column: int, rows: NDArray) -> str:
    """How the values to be saved differ from our solver's, with no shift allowed for."""
    freq_ghz = data.freq_ghz[column]
    t = data.t[rows, column]
    ours = mom.solve(data.stack, data.w[rows], [freq_ghz]).t[:, 0]
    errors = phases.errors(t, ours)
    phase_deg = np.average(errors.deg, weights=np.abs(ours) + fitting.WEAK_T)
    cells = f"{len(rows):,} cells"
    if len(rows) < len(data.w):
        cells = f"{len(rows):,} of the {len(data.w):,} cells"
    means = f"{phase_deg:.1f} deg and {errors.t2.mean():.3f}"
    worst = f"at worst {errors.t2.max():.3f}"
    return f"at {freq_ghz:g} GHz, {cells} differ from our solver by {means} ({worst}) in |T|^2"


def stray_cells(data: Response, sample: Sample) -> list[str]:
    """The mistake, if some runs are far from our solver while the others are near."""
    difference = np.abs(sample.t - sample.ours)
    limit = max(STRAY_DIFFERENCE, STRAY_RATIO * float(np.median(difference)))
    far = difference > limit
    if not far.any():
        return []
    nearby = mom.solve(data.stack, sample.w[far], sample.fitted_ghz * OWN_SHIFTS).t
    strays = sample.w[far][np.abs(sample.t[far, None] - nearby).min(axis=1) > limit]
    if len(strays) == 0:
        return []
    quoted = "; ".join(" ".join(f"{leg:g}" for leg in w) for w in strays[:MAX_QUOTED_CELLS])
    cause = f"{len(strays)} are far off while the others fit, such as {quoted} {data.stack.unit}"
    return [f"{cause}; check that those runs converged, and which run is which cell"]


def order_mistakes(trials: list[layer_order.Trial]) -> list[str]:
    better = [trial for trial in trials if trial.fits_better()]
    if not better:
        return []
    best = min(better, key=lambda trial: trial.misfit)
    if best.misfit > fitting.MAX_EXPLAINED:
        return [mistakes.UNEXPLAINED]
    return [best.order.mistake]


def order_line(trials: list[layer_order.Trial]) -> str:
    untested = [trial.order.name for trial in trials if not trial.is_ruled_out()]
    if not untested:
        return "the order of --params fits better than its reverse, or any two exchanged"
    rivals = ", or ".join(untested[:MAX_QUOTED_CELLS])
    return f"the order of --params is untestable on these cells, against {rivals}; check it"


def check(path: File, case: Case) -> list[str]:
    """Lines that say how well the data agree with our solver. A mistake is refused by name."""
    data = case.data
    columns = checked_columns(data.freq_ghz)
    lines = []
    trials = []
    for column in columns:
        rows = sample_rows(data, column)
        line = difference_line(data, column, rows)
        found, fitted_ghz = mistakes.diagnose(case, column, rows[: fitting.CELLS])
        w = data.w[rows]
        ours = mom.solve(data.stack, w, [fitted_ghz]).t[:, 0]
        sample = Sample(w, data.t[rows, column], data.freq_ghz[column], fitted_ghz, ours)
        if not found and column == columns[len(columns) // 2]:
            trials = layer_order.trials(data.stack, sample, case.leg_names)
            found = order_mistakes(trials)
        found = found or stray_cells(data, sample)
        if found:
            raise BadInput(f"{path}: {line}: {', and '.join(found)}")
        lines.append(line)
    if trials:
        lines.append(order_line(trials))
    return lines
