"""The searches against trying every cell of a coarse grid."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import layers_sa
from cell import PAPER
from common import cells, phases
from design import choice, search

COARSE = replace(PAPER, cross=replace(PAPER.cross, leg_step=5.0))


def label(w):
    return layers_sa.solve(COARSE, w, 20.0)[0][:, 0]


@pytest.fixture(scope="module")
def everything():
    w = np.array(list(product(COARSE.legs, repeat=5)))
    return w, label(w)


def test_evolution_finds_the_envelope_with_a_twentieth_of_the_cells(everything):
    rng, seen = np.random.default_rng(0), []
    start = cells.uniform(COARSE, 8000, rng)
    w, t = search.evolve(lambda w: seen.append(len(w)) or label(w), COARSE, start, 60_000, rng)
    assert (
        sum(seen) <= 68_000 and np.array_equal(t, label(w)) and len(np.unique(w, axis=0)) == len(w)
    )
    assert (phases.envelope(everything[1]) - phases.envelope(t)).mean() < 0.005


def test_evolution_keeps_to_its_limits():
    allowed, rng = (
        [COARSE.legs[(COARSE.legs >= 10) & (COARSE.legs <= 30)]] * 5,
        np.random.default_rng(0),
    )
    w, _ = search.evolve(label, COARSE, np.full((1, 5), 20.0), 2000, rng, allowed=allowed)
    assert w.min() == 10 and w.max() == 30


def test_the_sample_of_efficient_cells_is_fair(everything):
    rng = np.random.default_rng(0)
    w, t = search.efficient_cells(label, COARSE, 20_000, np.full(72, 0.5), rng)
    all_w, all_t = (x[abs(everything[1]) ** 2 >= 0.5] for x in everything)
    weights = 1 / np.bincount(phases.sector(all_t))[phases.sector(all_t)]
    assert abs(t).min() ** 2 >= 0.5 and np.ptp(np.bincount(phases.sector(t))) <= 2
    assert np.allclose(w.mean(0), np.average(all_w, 0, weights), atol=1.5)
    assert np.mean(abs(t) ** 2) == pytest.approx(np.average(abs(all_t) ** 2, 0, weights), abs=0.01)


def test_ranks_tell_close_merits_apart_in_single_precision():
    merit = np.float32([0.9, 0.900001, 0.900002, 0.1])
    assert phases.ranks(np.int16([359] * 4), merit).tolist() == [2, 1, 0, 3]


def test_ranks_and_distinct_against_loops():
    rng = np.random.default_rng(0)
    groups, merit, w = (
        rng.integers(7, size=300),
        rng.normal(size=300),
        rng.integers(3, size=(300, 4)) * 0.02,
    )
    assert phases.ranks(groups, merit).tolist() == [
        sum((groups == g) & (merit > m)) for g, m in zip(groups, merit, strict=False)
    ]
    assert cells.distinct(w).tolist() == sorted(np.unique(w, axis=0, return_index=True)[1])


@pytest.mark.parametrize("count", [3, 40, 20_000])
def test_a_targets_shortlist_is_that_of_the_whole_pool(count):
    rng = np.random.default_rng(count)
    t = phases.polar(rng.random(count), rng.uniform(0, 360, count))
    for phase_deg in rng.uniform(0, 360, 50):
        order = np.argsort(-phases.merit(t, phase_deg))
        meets = (phases.miss_deg(t[order], phase_deg) <= 2.5) & (abs(t[order]) ** 2 >= 0.5)
        wanted = order[meets] if meets.any() else order[:1]
        assert np.array_equal(choice.shortlist(t, phase_deg, 0.5, count), wanted)
