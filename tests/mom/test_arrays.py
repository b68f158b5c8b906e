"""The array solver against the periodic one, the rectangle solver, and the laws of physics."""

from dataclasses import replace

import numpy as np
import pytest

import mom
from benchmarks.rectangles import as_one_cell
from cell import PAPER, Cross, Sheet, Slab, Stack
from common import files
from common.errors import BadInput
from mom import green
from mom.array import banded, gmres, kernel, solver, supercell

X = Sheet()
CORE = Slab(1.2, 3.0, 0.001)
SOLID = Stack(
    "mm", 20.0, (4.0, 4.0), 0.035, 5.8e7, Cross(0.4, 0.4, 0, 2.4, 0.4), (X, CORE, X, CORE, X)
)
CARRIER = Slab(0.5, 3.55, 0.003)
SPACED = replace(SOLID, layers=(X, CARRIER, Slab(2.0, 1.0), CARRIER, X))
CLOSE = replace(SOLID, layers=(X, Slab(0.25, 3.5, 0.004), X), period=(4.0, 3.8))
LOSSLESS = replace(SOLID, conductivity=0.0, layers=(X, Slab(1.2, 3.0), X, Slab(1.2, 3.0), X))
ROW = [[0.4, 0.8, 0.4], [2.4, 0.4, 2.4], [0.8, 2.4, 0], [0.4, 0.4, 0.8], [0, 0.8, 2.4]]
# Of the paper's board: pairs whose neighbours matter most, and a deflector. Its power in order +1
# is from the rectangle solver, which takes a minute over it.
PAIRS = [
    [[22, 17, 13, 16, 25], [80, 0, 74, 0, 80]],
    [[12, 80, 10, 80, 14], [0, 0, 5, 0, 0]],
]
DEFLECTOR = [
    [24, 15, 12, 16, 25],
    [80, 5, 79, 47, 0],
    [0, 74, 0, 68, 3],
    [9, 80, 5, 80, 8],
    [0, 0, 5, 0, 0],
    [4, 1, 14, 0, 5],
    [12, 1, 15, 3, 12],
    [23, 14, 13, 0, 19],
]
DEFLECTED = {0: 0.8998, 1: 0.5143}


def order(orders, number, part="t"):
    return getattr(orders, part)[orders.order == number, 0][0]


@pytest.mark.parametrize(
    "stack",
    [SOLID, SPACED, pytest.param(CLOSE, marks=pytest.mark.slow)],
    ids=["solid", "air", "close and oblong"],
)
@pytest.mark.parametrize("wave", [(0, 0, "te"), (40, 90, "tm"), (35, 25, "te")], ids=str)
def test_identical_cells_are_the_periodic_solvers(stack, wave):
    w = np.array([[0.8, 2.4, 0.4][: stack.depth]])
    expected = mom.scatter(stack, w, 20, *wave)
    orders = supercell.scatter(stack, w.repeat(2, axis=0), 1, 20, *wave)
    # The error acts as a shift of frequency. Only the air-spaced cell at an angle is that sharp.
    detuned = abs(mom.solve(stack, w, 20 * 1.0005, *wave).t - expected["t"])[0, 0]
    for part in ("t", "r"):
        assert abs(order(orders, 0, part) - expected[part][0, 0]) < max(0.01, detuned)
        crossed = abs(order(orders, 0, f"{part}_cross")) - abs(expected[f"{part}_cross"][0, 0])
        assert abs(crossed) < max(0.005, detuned)
    if detuned < 0.01:
        assert abs(np.angle(order(orders, 0) / expected["t"][0, 0], deg=True)) < 1


@pytest.mark.parametrize(("axis", "wave"), [(0, (0, 0)), (1, (0, 0)), (1, (30, 40))], ids=str)
def test_a_long_row_that_repeats_is_its_short_one(monkeypatch, axis, wave):
    short = supercell.scatter(SOLID, ROW, axis, 20, *wave)
    monkeypatch.setattr(solver, "PROBE_STEPS", 8)  # so that it takes the preconditioner
    long = supercell.scatter(SOLID, ROW * 5, axis, 20, *wave)
    for number in (-1, 0):
        assert order(long, 5 * number) == pytest.approx(order(short, number), abs=0.002)


@pytest.mark.parametrize("stack", [SOLID, SPACED], ids=["solid", "air"])
@pytest.mark.parametrize("axis", [0, 1])
def test_unlike_cells_are_the_rectangle_solvers(stack, axis):
    w = np.array(ROW)[:2, : stack.depth]
    expected = mom.solve(as_one_cell(stack, w, axis), [[]], 20).t[0, 0]
    assert abs(order(supercell.scatter(stack, w, axis, 20), 0) - expected) < 0.01


@pytest.mark.slow
def test_the_papers_board():
    for pair in np.array(PAIRS, float):
        for cell in pair:
            found = order(supercell.scatter(PAPER, [cell], 0, 20), 0)
            assert abs(np.angle(found / mom.transmission(PAPER, cell[None])[0], deg=True)) < 1
        for axis in (0, 1):
            expected = mom.solve(as_one_cell(PAPER, pair, axis), [[]], 20).t[0, 0]
            found = order(supercell.scatter(PAPER, pair, axis, 20), 0)
            assert abs(found) ** 2 == pytest.approx(abs(expected) ** 2, abs=0.03)
    for axis, power in DEFLECTED.items():
        found = order(supercell.scatter(PAPER, DEFLECTOR, axis, 20), 1)
        assert abs(found) ** 2 == pytest.approx(power, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_no_power_is_lost_without_loss(seed):
    rng = np.random.default_rng(seed)
    wave = (rng.uniform(0, 50), rng.uniform(0, 360), ["te", "tm"][seed % 2])
    orders = supercell.scatter(LOSSLESS, rng.permutation(ROW), seed % 2, 20, *wave)
    assert len(orders.order) >= 3
    assert sum((abs(part) ** 2).sum() for part in orders[1:5]) == pytest.approx(1, abs=1e-3)


def test_reciprocity():
    """Order +1, sent back through the row turned over, leaves along the normal as strongly."""
    there = order(supercell.scatter(SOLID, ROW, 0, 20), 1)
    theta_deg = np.degrees(np.arcsin(299.792458 / 20 / 20))
    back = order(supercell.scatter(SOLID, np.fliplr(ROW), 0, 20, theta_deg, 180), 1)
    assert abs(there) > 0.05 and back == pytest.approx(there, abs=1e-3)


def test_the_kernel_within_a_sheet_is_the_periodic_solvers():
    strata = kernel.strata_of(SPACED, 0.42, 0)
    kt = np.array([0.1, 0.6, 3.0])
    for tm in (True, False):
        expected = green.medium_of(SPACED, 1, 0, 0).plane_impedance(kt, tm, 0.42)
        assert strata.impedances(kt, tm)[:, 2, :, 2] == pytest.approx(expected)


def test_gmres_and_the_banded_solver_against_a_dense_one():
    rng = np.random.default_rng(0)
    strip = np.array([0, 0, 1, 2, 2, 1])
    dense = (rng.normal(size=(18, 18, 2)) @ [1, 1j]).astype(np.complex64)
    dense = (dense + dense.T) * np.kron(abs(strip[:, None] - strip) < 2, np.ones((3, 3), bool))
    b = dense[0] + 1
    expected = np.linalg.solve(dense, b)
    matrix = banded.Banded(strip, 3)
    for column in range(6):
        matrix.add(np.arange(6), np.full(6, column), dense.reshape(6, 3, 6, 3)[:, :, column])
    matrix.factor()
    assert matrix.solve(b.reshape(6, 3)).ravel() == pytest.approx(expected, abs=1e-3)
    assert gmres.gmres(dense.dot, np.asarray, b, 1e-5, 18).x == pytest.approx(expected, abs=1e-3)


def test_an_unconverged_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "SHORT_ROW_STEPS", 1)
    with pytest.raises(solver.Unconverged, match="has not converged"):
        supercell.scatter(SOLID, ROW, 1, 20)


def test_fixed_shapes_are_refused():
    with pytest.raises(BadInput, match='all copper to be "cross"'):
        supercell.scatter(replace(SOLID, layers=(X, CORE, Sheet("opening"))), [[0.4]], 0, 20)


def test_the_command_sends_a_growing_delay_into_order_plus_one(call, tmp_path):
    import tomli_w

    (tmp_path / "stack.toml").write_text(tomli_w.dumps(SOLID.as_dict()))
    pool = SOLID.legs[np.indices((4, 4, 4)).reshape(3, -1).T]
    t = mom.transmission(SOLID, pool)
    w = pool[np.outer(1j ** -np.arange(4), t).real.argmax(axis=1)]  # delays of 0, 90, 180 and 270
    np.savetxt(tmp_path / "row.csv", w, delimiter=",", header="w1,w2,w3")
    options = ["--stack", tmp_path / "stack.toml", "--cells", tmp_path / "row.csv"]
    printed = call("fullwave.py", *options, "--supercell", "X", "--out", tmp_path / "x.npz")
    arrays, _ = files.load_arrays(tmp_path / "x.npz")
    assert arrays["order"].tolist() == [-1, 0, 1] and "order +1" in printed
    behind, _, ahead = abs(arrays["t_order"][:, 0])
    assert ahead**2 > 2 * behind**2 and arrays["r_order"].shape == (3, 1)
