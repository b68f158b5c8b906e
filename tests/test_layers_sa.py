"""The semianalytical model against the authors' solver, a plain solve, and the full wave."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from conftest import ROOT, copy_out, refusal

import cell
import layers_sa
import mom
from cell import PAPER, Cross, Sheet, Slab, Stack
from common import responses

# w1..w5, GHz, |T|^2, degrees: output of the LAYERS solver in
# nati223/MetaMamba (Nissan et al., MIT licence).
AUTHORS = [
    (14, 58, 11, 55, 15, 20, 0.912194196453, 187.989784020),
    (22, 17, 15, 20, 24, 20, 0.832107390336, 58.982217442),
    (0, 0, 0, 0, 0, 20, 0.799510310974, 216.134741549),
    (80, 80, 80, 80, 80, 20, 0.016969643632, 307.829832116),
    (80, 6, 63, 69, 0, 20, 0.819890975642, 68.707252189),
    (4.27, 31.33, 8.77, 55.61, 2.47, 20, 0.31463043811, 65.510924872),
    (14, 58, 11, 55, 15, 18, 0.3598762254, 42.971734011),
    (14, 58, 11, 55, 15, 22, 0.00380904854508, 1.449778399),
    (0, 65, 4, 44, 9, 19.1, 0.453581667133, 49.413157605),
]
CORE = Slab(0.508, 3.66, 0.0037)
# The longest legs of a buried cross resonate here, so the load has a pole inside the range.
BURIED = Stack(
    "mm", 28.0, (2.2, 2.2), 0.018, 5.8e7, Cross(0.1, 0.1, 0.1, 1.7, 0.02), (CORE, Sheet(), CORE)
)


@pytest.mark.parametrize("row", AUTHORS)
def test_agrees_with_the_authors_solver(row):
    t = layers_sa.solve(PAPER, np.array([row[:5]], float), row[5])[0]
    assert abs(t[0, 0] - np.sqrt(row[6]) * np.exp(1j * np.radians(row[7]))) < 1e-6


def test_elimination_equals_a_pivoted_solve_and_gains_no_power():
    w = np.random.default_rng(0).uniform(0, 80, (5000, 5))
    t, r = layers_sa.solve(PAPER, w, 20.0)
    M, loads = layers_sa.coupling(PAPER, 20.0), layers_sa.loads(PAPER, np.array([20.0]))[0]
    Z = np.stack([load(w[:, n]) for n, load in enumerate(loads)], 1)
    S = M[5:, 5:] - M[5:, :5] @ np.linalg.solve(
        M[:5, :5] + Z[..., None] * np.eye(5), M[None, :5, 5:]
    )
    assert np.allclose(t[:, 0], S[:, 1, 0], atol=1e-10) and np.allclose(
        r[:, 0], S[:, 0, 0], atol=1e-10
    )
    assert (abs(t) ** 2 + abs(r) ** 2).max() < 1


def test_extracted_loads_follow_the_solver_through_their_pole():
    w = BURIED.legs[3::7, None]
    for ours, true in zip(
        layers_sa.solve(BURIED, w, [27, 28]), mom.solve(BURIED, w, [27, 28]), strict=True
    ):
        assert abs(ours - true).max() < 0.005


def test_other_stacks_are_passive_and_reciprocal():
    stack = replace(
        BURIED, layers=(CORE, Sheet(), CORE, Sheet(), CORE, Slab(0.3, 2.2), Sheet(), CORE)
    )
    w = np.random.default_rng(1).uniform(0.1, 1.7, (50_000, 3))
    t, r = layers_sa.solve(stack, w, 28.0)
    assert (abs(t) ** 2 + abs(r) ** 2).max() < 1
    assert np.allclose(
        t,
        layers_sa.solve(replace(stack, layers=stack.layers[::-1]), w[:, ::-1], 28.0)[0],
        atol=1e-6,
    )


def test_the_authors_loads_are_for_their_board_alone():
    assert layers_sa.is_paper(cell.load_stack(ROOT / "examples/paper.toml"))
    assert not layers_sa.is_paper(replace(PAPER, copper_thickness=1.4))
    assert not layers_sa.is_paper(replace(PAPER, cross=replace(PAPER.cross, leg_max=90.0)))


def test_command_copied_out(tmp_path):
    copy_out(tmp_path, "layers_sa.py", "cell.py", "common")
    (tmp_path / "cells.csv").write_text("w1,w2,w3,w4,w5\n14,58,11,55,15\n")
    subprocess.run(
        [sys.executable, "layers_sa.py", "--cells", "cells.csv", "--out", "x.npz"],
        cwd=tmp_path,
        check=True,
    )
    assert abs(responses.load(tmp_path / "x.npz").t[0, 0]) ** 2 == pytest.approx(
        AUTHORS[0][6], abs=1e-6
    )


def test_grating_lobes_are_refused(tmp_path):
    assert "grating lobes" in refusal(
        "layers_sa.py", "--count", 8, "--freq-ghz", 100, "--out", tmp_path / "x.npz"
    )
