"""Thick copper against 3-D finite elements on seven boards, and what is refused.

finite_elements.csv is from NGSolve 6.2: edge elements of degree 3 on a quarter cell, graded to the
copper's edges, with the copper as drawn under a surface impedance. Such a mesh has too much
capacitance. On STRIPS, where a far finer one is affordable, that equals 0.03% in frequency.
"""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import refusal

import cell
from cell import PAPER, Sheet, Slab
from common import phases
from common.errors import BadInput
from mom import solve
from mom.limits import Unchecked

HERE = Path(__file__).parent
ROWS = list(csv.DictReader((HERE / "finite_elements.csv").read_text().splitlines()))
BOARDS = list(dict.fromkeys(row["board"] for row in ROWS))
STRIP = Sheet("copper", ((-3.5, -3.425, 3.5, 3.425),))
STRIPS = cell.Stack(
    "mm", 10.0, (7.0, 7.0), 0.035, 5.8e7, None, (STRIP, Slab(8.8, 3.38, 0.0027), STRIP)
)
MESH_SHIFT = 3e-4
MEAN_MISSES = {"paper_coarse_mesh": 0.0165, "paper": 0.0104, "air_35um": 0.023}
WORST_MISSES = {"air_35um": 1.7}  # degrees
CELL = [[14, 58, 11, 55, 15]]


def reference(board):
    stack = PAPER if "paper" in board else cell.load_stack(HERE / "boards" / f"{board}.toml")
    rows = [row for row in ROWS if row["board"] == board]
    w = np.array([row["w"].split() for row in rows], float)
    t2, phase_deg = np.array([[row["t2"], row["phase_deg"]] for row in rows], float).T
    return stack, w, phases.polar(t2, phase_deg)


def solved(stack, w, refine=0):
    return solve(stack, w, stack.freq_ghz, refine=refine).t[:, 0]


def boards(misses):
    for board in BOARDS:
        miss = pytest.mark.xfail(board in misses, reason=f"{misses.get(board)}", strict=True)
        yield pytest.param(board, marks=miss)


@pytest.mark.parametrize("board", list(boards(WORST_MISSES)))
def test_no_phase_is_far_off(board):
    stack, w, t = reference(board)
    assert phases.errors(solved(stack, w), t).deg.max() < 1.5


@pytest.mark.parametrize("board", list(boards(MEAN_MISSES)))
def test_the_mean_error(board):
    stack, w, t = reference(board)
    assert np.abs(solved(stack, w) - t).mean() < 0.010


def test_strips_agree_with_converged_finite_elements():
    """Those are of degree 4, with elements of 0.0005 gaps at an edge. The usual ones have 0.012."""
    t = solve(STRIPS, [[]], [10, 10 * (1 + MESH_SHIFT)]).t[0]
    converged_and_usual = phases.polar(np.array([0.06904, 0.06909]), np.array([270.961, 271.042]))
    assert phases.errors(t, converged_and_usual).deg.max() < 0.01
    assert abs(t[0] - converged_and_usual[0]) < 3e-4


@pytest.mark.parametrize("board", BOARDS)
def test_every_board_agrees_but_for_the_meshs_shift(board):
    stack, w, t = reference(board)
    shifted = solve(stack, w, stack.freq_ghz * (1 + MESH_SHIFT)).t[:, 0]
    assert np.abs(shifted - t).mean() < 0.010 and phases.errors(shifted, t).deg.max() < 1


@pytest.mark.parametrize("board", ["heavy_70um", "wide_18um"])
def test_what_refining_moves_is_the_error_of_the_default(board):
    stack, w, _ = reference(board)
    default, refined, finest = (solved(stack, w, refine) for refine in range(3))
    error = np.abs(default - finest).mean()
    assert np.abs(refined - finest).mean() < error
    assert 0.5 < np.abs(default - refined).mean() / error < 2


def test_solid_copper_reflects_from_its_own_face():
    """It stands on the slab, and so in front of the plane that r is referred to."""
    solid = Sheet("copper", ((-5.0, -5.0, 5.0, 5.0),))
    stack = cell.Stack("mm", 10.0, (10.0, 10.0), 0.07, 0.0, None, (solid, Slab(1, 3)))
    t, r = solve(stack, [[]], 10)
    assert r == pytest.approx(-np.exp(-4j * np.pi * 10 / cell.C_MM_GHZ * 0.07), abs=1e-4)
    assert abs(t) < 1e-4


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"copper_thickness": 5}, "more than the narrowest trace or gap"),
        ({"copper_thickness": 0}, "conductivity = 5.8e.07 with no thickness"),
        ({"layers": (Slab(9, 3), Sheet(), Slab(0.2, 3), Slab(9, 3))}, "layer 3: thickness = 0.2"),
    ],
)
def test_copper_outside_the_model_is_refused(change, cause):
    stack = replace(PAPER, **change)
    with pytest.raises(BadInput, match=cause):
        solve(stack, np.full((1, stack.depth), 20), 20)


@pytest.mark.slow
def test_the_refusal_names_the_file(tmp_path):
    path = tmp_path / "thick.toml"
    path.write_text((HERE / "boards/heavy_70um.toml").read_text().replace("0.07", "0.14"))
    line = refusal("pipeline.py", "--stack", path, "--dir", tmp_path / "run")
    assert "thick.toml: copper_thickness = 0.14" in line


def test_copper_beyond_the_checked_range_says_so():
    with pytest.warns(Unchecked, match="0.75 as thick as the narrowest trace or gap"):
        solve(replace(PAPER, copper_thickness=3), CELL, 20)
