"""Close sheets coupled between their currents, against the cascade that carries all their modes."""

from dataclasses import replace

import numpy as np
import pytest

import mom
from cell import Cross, Sheet, Slab, Stack
from mom import cache, modes

X = Sheet()
CORE = Slab(0.6, 3.66, 0.004)
PLY = Slab(0.12, 3.5, 0.004)
BOARD = Stack("mm", 28.0, (1.8, 1.8), 0.018, 5.8e7, Cross(0.1, 0.1, 0.1, 1.3, 0.6), ())
LAYERS = {
    "alone": ((X, PLY, X), (0,)),
    "outside": ((X, PLY, X, CORE, X, PLY, X), (0, 2)),
    "inside and below": ((X, CORE, X, PLY, X, CORE, X, PLY, X), (1, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_pairs_are_the_cascade(name, monkeypatch):
    layers, pairs = LAYERS[name]
    stack = replace(BOARD, layers=layers)
    w = np.random.default_rng(0).choice(stack.legs[:2], (4, stack.depth))
    # With its default modes, the cascade is itself 0.008 off on the last board.
    wave = {"alone": (30, 0, "tm"), "outside": (), "inside and below": (0, 0, "te", 1)}[name]
    assert modes.close_pairs(stack)[0] == pairs
    paired = mom.solve(stack, w, 28, *wave)
    monkeypatch.setattr(modes, "PAIR_ORDER", np.inf)
    cache.memory.clear()
    assert modes.close_pairs(stack)[0] == ()
    assert np.array(paired) == pytest.approx(np.array(mom.solve(stack, w, 28, *wave)), abs=2e-3)


def test_a_pair_keeps_power_and_reciprocity():
    ply = Slab(0.12, 3.5)
    stack = replace(BOARD, conductivity=0.0, layers=(X, ply, X, Slab(0.6, 3.66), X, ply, X))
    w = np.random.default_rng(1).choice(stack.legs[:2], (4, 4))
    t, r = mom.solve(stack, w, 28)
    assert abs(t) ** 2 + abs(r) ** 2 == pytest.approx(1, abs=1e-4)
    assert mom.solve(stack, np.fliplr(w), 28).t == pytest.approx(t, abs=1e-4)


def test_sheets_that_are_all_close_are_not_paired():
    assert modes.close_pairs(replace(BOARD, layers=(X, PLY, X, PLY, X, PLY, X)))[0] == ()
