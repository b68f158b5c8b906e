"""Inputs that could give a wrong number with exit status 0 give the right one, or a refusal."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import TWO_LAYERS, save_response

import cell
import layers_sa
import mom
import surrogate
from cell import PAPER, Sheet, Slab
from common import files, phases, responses
from common.errors import BadInput
from design.matching import MatchedSolver
from design.tolerances import Deviation, as_made

CELL = [14, 58, 11, 55, 15]
# A period of half a wavelength: its resonances are sharp, and the semianalytical model is poor.
CORE = "{ thickness = 1.524, eps_r = 3, tan_delta = 0.001 }"
HALF_WAVE = f"""unit = "mm"
freq_ghz = 20
period = 7.4
copper_thickness = 0.018
cross = {{ trace = 0.2, gap = 0.2, leg_min = 0.2, leg_max = 6.2, leg_step = 0.3 }}
layer = [{f'{{ copper = "cross" }}, {CORE}, ' * 3}{{ copper = "cross" }}]
"""


@pytest.fixture
def do(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command: call(*command.split(), status=None)


@pytest.mark.parametrize("solve", [mom.solve, layers_sa.solve], ids=["full wave", "semianalytical"])
@pytest.mark.parametrize(
    ("stack", "w", "freq_ghz", "cause"),
    [
        (PAPER, [[*CELL[:4], np.nan]], 20, "w5 = nan"),
        (PAPER, [[-5, *CELL[1:]]], 20, "w1 = -5"),
        (PAPER, [[500, *CELL[1:]]], 20, "w1 = 500"),
        (PAPER, [[*CELL, 3]], 20, "6 layers"),
        (PAPER, CELL, 20, "w must be"),
        (PAPER, [CELL], -20, "freq_ghz = -20"),
        (PAPER, [CELL], [20, np.nan], "freq_ghz = nan"),
        (PAPER, [CELL], [], "empty"),
        (
            replace(PAPER, layers=(Sheet(), Slab(-30, 3), Sheet())),
            [CELL[:2]],
            20,
            "thickness = -30",
        ),
        (replace(PAPER, layers=(Sheet(), Sheet())), [CELL[:2]], 20, "overlaps"),
        (replace(PAPER, unit="inch"), [CELL], 20, "unit"),
    ],
    ids=range(11),
)
def test_python_callers_get_the_command_lines_checks(solve, stack, w, freq_ghz, cause):
    with pytest.raises(BadInput, match=cause):
        solve(stack, w, freq_ghz)


@pytest.mark.parametrize(
    "wave", [{"phi_deg": np.nan}, {"theta_deg": 90}, {"refine": -1}, {"pol": "x"}]
)
def test_so_does_the_wave(wave):
    with pytest.raises(BadInput, match=next(iter(wave))):
        mom.solve(PAPER, [CELL], 20, **wave)


def test_and_the_surrogate(run):
    with pytest.raises(BadInput, match="w1 = 500"):
        surrogate.load(run / "surrogate_cal.pt").predict(np.array([[500, *CELL[1:]]]))


@pytest.mark.parametrize("solve", [mom.solve, layers_sa.solve], ids=["full wave", "semianalytical"])
def test_a_response_does_not_depend_on_the_other_cells_and_frequencies(solve):
    alone, _ = solve(PAPER, [[22, 17, 15, 20, 24]], 20)
    among, _ = solve(PAPER, [[1.5, 2, 3, 4, 5], [22, 17, 15, 20, 24]], [26, 20, 12])
    assert among[1, 1] == pytest.approx(alone[0, 0], abs=1e-9)


@pytest.mark.slow
def test_a_targets_designs_do_not_depend_on_the_other_targets(do, run):
    shutil.copytree(run, "run")
    Path("targets.csv").write_text("phase_deg\n10\n300\n")
    do("decode.py --dir run --targets targets.csv --polish 20 --out both.npz")
    do("decode.py --dir run --phase 300 --polish 20 --out one.npz")
    both, _ = files.load_arrays("both.npz")
    assert np.array_equal(both["w"][both["target_deg"] == 300], responses.load("one.npz").w)


@pytest.mark.parametrize("script", ["fullwave.py", "layers_sa.py"])
def test_a_table_of_another_board_needs_its_stack(do, script):
    mm = replace(PAPER.cross, leg_min=0.1, leg_max=1.4, leg_step=0.02)
    boards = {"mm": replace(PAPER, unit="mm", cross=mm), "mil": replace(PAPER, freq_ghz=21)}
    for name, w in ("mm", [0.1, 0.52, 1, 1.24, 0.3]), ("mil", CELL):
        save_response(f"{name}.npz", boards[name], "fullwave", w=[w], freq_ghz=[20], t=[[1j]])
        Path(f"{name}.csv").write_text(f"w1,w2,w3,w4,w5,t2,phase_deg\n{str(w)[1:-1]},1,90\n")
    shutil.copy("mm.csv", "alone.csv")
    for name in ("mm.csv", "mm.npz", "mil.csv", "mil.npz", "alone.csv"):
        with pytest.raises(SystemExit, match=f"{name}: .*give --stack"):
            do(f"{script} --cells {name} --out x.npz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--band-ghz 19 21", "--band-ghz needs a --rank"),
        ("--rank robust --band-ghz 19 21", "--band-ghz needs a --rank"),
        ("--etch-mil 1", "need --rank robust"),
        ("--rank worst --eps-percent 0", "need --rank robust"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(call, run, options, cause):
    with pytest.raises(SystemExit, match=cause):
        call("decode.py", "--dir", run, "--phase", 0, *options.split())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            '{ copper = "cross" }]',
            '{ copper = "cross" }, { thickness = 1, eps_r = 3 }, { opening = [] }]',
            "reflectarrays",
        ),
        ("thickness = 1.5", "thickness = 0.05", "Floquet modes"),
    ],
)
def test_a_board_beyond_the_pipeline_is_refused_before_its_first_step(do, old, new, cause):
    Path("board.toml").write_text(TWO_LAYERS.replace(old, new).replace("period = 6", "period = 12"))
    with pytest.raises(SystemExit, match=cause):
        do("pipeline.py --stack board.toml")
    assert not Path("runs").exists()


def test_smoke_runs_say_that_their_networks_are_untrained(run):
    assert "untrained" in (run / "eval.md").read_text()
    assert "untrained" in responses.load(run / "lut.npz").meta["verdict"][-1]


@pytest.mark.slow
def test_a_table_on_the_users_solver_does_what_it_says(do):
    """Our solver plays the user's: on the stack file's board, and on another with ports off."""
    Path("board.toml").write_text(HALF_WAVE)
    stack = cell.load_stack("board.toml")
    command = "pipeline.py --size smoke --stack board.toml --dir run --outside 100"
    with pytest.raises(SystemExit, match="0"):
        do(command)
    sent = responses.load("run/outside_cells_1.npz").w
    for deviation, offset in (Deviation(), 1), (Deviation(-0.01, 1.03), np.exp(0.1j)):
        t = offset * mom.solve(*as_made(stack, sent, deviation), 20).t
        save_response("run/outside_1.npz", stack, "outside", w=sent, freq_ghz=[20.0], t=t)
        assert "Trust these rows" in do(command)
        table = responses.load("run/lut.npz")
        true = offset * mom.solve(*as_made(stack, table.w, deviation), 20).t
        errors = phases.errors(table.t, true)
        assert errors.deg.max() < 2.5 and errors.t2.max() < 0.02 and np.abs(table.t).max() <= 1

    # With mesh noise the match is never exact, and a long search looks for where it is worst.
    noise = np.random.default_rng(0).normal(0, 0.005, (len(t), 2)).view(complex)
    save_response("run/outside_1.npz", stack, "outside", w=sent, freq_ghz=[20.0], t=t + noise)
    do("decode.py --dir run --table --samples 16 --out long.npz")
    table = responses.load("long.npz")
    errors = phases.errors(table.t, offset * mom.solve(*as_made(stack, table.w, deviation), 20).t)
    assert errors.deg.max() < 2.5 and errors.t2.mean() < 0.01


@pytest.mark.slow
def test_a_difference_that_no_board_explains_is_learned_and_its_error_is_told(run):
    layers = list(PAPER.layers)
    layers[1] = replace(layers[1], eps_r=3.15, tan_delta=0.004)
    theirs = replace(PAPER, layers=tuple(layers))
    data = responses.load(run / "fullwave_1.npz")
    model = surrogate.load(run / "surrogate_cal.pt")
    matched = MatchedSolver(model, data._replace(t=mom.solve(theirs, data.w, 20).t))
    test = responses.load(run / "test.npz").w
    true = mom.solve(theirs, test, 20).t
    error_deg = phases.errors(matched.spectra(test, model.freq_ghz), true).deg.mean()
    assert (
        error_deg < 0.3 * phases.errors(matched.board.solve(test, model.freq_ghz), true).deg.mean()
    )
    assert 0.5 < matched.errors.deg.mean() / error_deg < 4
