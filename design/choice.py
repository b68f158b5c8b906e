"""From each target's ranked samples to its best verified designs."""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common import phases
from common.designs import Designs, Targets
from common.progress import track
from design import rankings
from design.polish import Polish, verify
from design.rankings import Ranking
from design.search import Found
from design.verifier import Verifier

VERIFIED = 64  # of each target's samples, when only efficiency counts
GOOD_SHARE = 0.95  # of the best |T|^2, where a target names none
# How many of a target's good cells a ranking compares, since each may cost a whole spectrum.
COMPARED_ALONE = 128
COMPARED_IN_TABLE = 32


class Table(NamedTuple):
    designs: Designs
    own: Found  # the surrogate's pick for each row, verified but not polished
    pool: Found  # all verified cells


def worth_verifying(ranked: NDArray, ranking: Ranking) -> NDArray:
    """Those of ranked (target, sample, layer) that go to the solver."""
    return ranked[:, :VERIFIED] if ranking.name == "efficiency" else ranked


def contenders(t: NDArray, phase_deg: float) -> NDArray:
    """The few rows that can matter to a target: those near it, and the one that adds most."""
    turned = t * phases.polar(1, -np.array(phase_deg))
    is_near = abs(turned.imag) <= np.tan(np.radians(2 * phases.TOLERANCE_DEG)) * turned.real
    is_near[turned.real.argmax()] = True
    return np.flatnonzero(is_near)


def shortlist(t: NDArray, phase_deg: float, least_t2: float, count: int) -> NDArray:
    """Up to `count` cells that meet a target, spread from best to worst; or else the nearest."""
    rows = contenders(t, phase_deg)
    order = rows[np.argsort(-phases.merit(t[rows], phase_deg))]
    t2 = np.abs(t[order]) ** 2
    if np.isnan(least_t2):
        least_t2 = GOOD_SHARE * t2[0]
    in_phase = phases.miss_deg(t[order], phase_deg) <= phases.TOLERANCE_DEG
    good = order[in_phase & (t2 >= least_t2)]
    if not len(good):
        return order[:1]
    return good[np.unique(np.linspace(0, len(good) - 1, count).astype(int))]


def best(verifier: Verifier, pool: Found, targets: Targets, ranking: Ranking, each: int) -> Designs:
    """Of verified cells, up to `each` for every target, the best first."""
    count = COMPARED_ALONE if len(targets.t2) == 1 else COMPARED_IN_TABLE
    if ranking.name == "efficiency":
        count = len(pool.w)
    lists = [
        shortlist(pool.t, phase_deg, t2, count) for phase_deg, t2 in zip(*targets, strict=True)
    ]
    listed = pool.subset(np.concatenate(lists))
    target = np.repeat(np.arange(len(lists)), [len(rows) for rows in lists])  # of each listed cell
    if ranking.name == "efficiency":
        score = phases.merit(listed.t, targets.phase_deg[target])
    else:
        column, sign = rankings.GOES_BY[ranking.name]
        figures = rankings.figures(ranking, verifier.stack, verifier.quick_spectra, listed.w)
        score = sign * figures[column]
    places = phases.ranks(target, score)
    order = np.lexsort((places, target))
    chosen = order[places[order] < each]
    w, t = listed.subset(chosen)
    return Designs(w, verifier.to_report(w, t), targets.subset(target[chosen]))


def table(
    verifier: Verifier, ranked: NDArray, targets: Targets, ranking: Ranking, polish: Polish
) -> Table:
    """One design for each row. The rows search together: a cell may serve the next one better."""
    pool = verify(verifier, worth_verifying(ranked, ranking), targets.phase_deg, polish)
    designs = best(verifier, pool, targets, ranking, each=1)
    own_w = ranked[:, 0]
    own = Found(own_w, verifier.to_report(own_w, verifier.label(own_w)))
    # The pool keeps its labels, so that a lens takes no doubtful cell from it.
    return Table(designs, own, pool)


def one_by_one(
    verifier: Verifier,
    ranked_for: Callable[[Targets], NDArray],
    targets: Targets,
    ranking: Ranking,
    polish: Polish,
    each: int,
) -> Designs:
    """Up to `each` designs for every target, from samples (1, sample, layer) of its own.

    Each starts from the same random state, so its designs do not depend on the other targets.
    But more targets than a table has rows share one table's search, which covers every phase.
    """
    if len(targets.t2) > phases.SECTORS:
        least_t2 = np.fmin.reduce(targets.t2)
        everywhere = Targets(phases.TABLE_DEG.astype(float), np.full(phases.SECTORS, least_t2))
        w = worth_verifying(ranked_for(everywhere), ranking)
        return best(
            verifier, verify(verifier, w, everywhere.phase_deg, polish), targets, ranking, each
        )
    parts = []
    rows = []
    for n in track(range(len(targets.t2)), "targets"):
        target = targets.subset([n])
        w = worth_verifying(ranked_for(target), ranking)
        pool = verify(verifier, w, target.phase_deg, deepcopy(polish))
        parts.append(best(verifier, pool, target, ranking, each))
        rows += [n] * len(parts[-1].w)
    w = np.concatenate([part.w for part in parts])
    t = np.concatenate([part.t for part in parts])
    return Designs(w, t, targets.subset(rows))
