"""The real commands at smoke size. What they claim is checked by solving their cells again."""

import runpy
import shutil
from argparse import Namespace

import numpy as np
import pytest
from conftest import ROOT, TWO_LAYERS, refusal, save_response

import cell
import mom
import surrogate
from cell import PAPER
from common import cells, device, files, phases, responses
from design import rankings
from design.tolerances import Deviation, as_made
from exchange import touchstone

# The best |T|^2 within half a degree of 0, 30, ... 330 degrees among all 81^5 cells,
# by an independent implementation.
LIMIT = [
    0.8993,
    0.8781,
    0.8992,
    0.9544,
    0.9767,
    0.9753,
    0.9637,
    0.9837,
    0.9716,
    0.9549,
    0.9330,
    0.9109,
]


def read(path, stack=PAPER):
    rows = np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8", ndmin=1)
    return rows, cells.read(path, stack)


def solved(w, freq_ghz=20.0, stack=PAPER):
    return mom.solve(stack, w, freq_ghz)[0].squeeze()


def test_the_table_holds_the_solvers_figures(run):
    rows, w = read(run / "lut.csv")
    assert rows.dtype.names[:8] == ("target_deg", "w1", "w2", "w3", "w4", "w5", "t2", "phase_deg")
    assert rows["target_deg"].tolist() == list(range(0, 360, 5))
    assert np.allclose(
        np.sqrt(rows["t2"]) * np.exp(1j * np.radians(rows["phase_deg"])), solved(w), atol=1e-6
    )
    assert abs(phases.wrap_deg(rows["phase_deg"] - rows["target_deg"])).max() <= 2.5
    assert np.allclose(np.loadtxt(run / "lut_cst.txt", skiprows=1), w * 0.0254)


def test_the_run_ends_with_what_to_know_of_its_table(run, call):
    printed, (rows, w) = call("pipeline.py", "--size", "smoke", "--dir", run), read(run / "lut.csv")
    assert (
        f"mean {rows['t2'].mean():.4f}, least {rows['t2'].min():.4f}. Leg lengths are in mil"
        in printed
    )
    assert w[w > 0].min() >= 4 and "break the board house" not in printed


@pytest.mark.slow
def test_polish_reaches_the_physical_limit(run, call, tmp_path):
    options = ["--table", "--leg-min", 0, "--out", tmp_path / "lut.npz"]
    assert "break the board house's rules" in call("decode.py", "--dir", run, *options)
    gap = np.array(LIMIT) - read(tmp_path / "lut.csv")[0]["t2"][::6]
    assert gap.mean() < 0.005 and gap.max() < 0.015


def test_many_targets_share_one_search_and_are_all_verified(run, call, tmp_path):
    phase_deg = np.random.default_rng(0).uniform(0, 360, 100)
    np.savetxt(tmp_path / "targets.csv", phase_deg, header="phase_deg")
    options = ["--targets", tmp_path / "targets.csv", "--show", 1, "--samples", 16, "--polish", 100]
    call("decode.py", "--dir", run, *options, "--out", tmp_path / "x.npz", status=None)
    rows, w = read(tmp_path / "x.csv")
    t = solved(w)
    assert phases.miss_deg(t, phase_deg).max() <= 2.5 and np.mean(abs(t) ** 2) > 0.85


def test_one_phase_within_limits(run, call, tmp_path):
    limits = ["--leg-min", 4, "--leg-max", 80, 30, 30, 30, 80]
    call(
        "decode.py",
        "--dir",
        run,
        "--phase",
        -60,
        *limits,
        "--out",
        tmp_path / "x.npz",
        "--sweeps",
        tmp_path / "x",
    )
    w = read(tmp_path / "x.csv")[1]
    assert len(np.unique(w, axis=0)) == 5 and w.min() >= 4 and w[:, 1:4].max() <= 30
    assert phases.miss_deg(solved(w), 300).max() <= 2.5 and abs(solved(w)).min() ** 2 > 0.9
    assert np.allclose(np.loadtxt(tmp_path / "x_cst.txt", skiprows=1), w * 0.0254)


def test_an_impossible_target_gets_the_nearest_cell(run, call):
    printed = call("decode.py", "--dir", run, "--phase", 50, "--t2", 0.97, status=3)
    w = np.array([printed.splitlines()[1].split()[1:6]], float)
    assert "not found" in printed and 0.75 < abs(solved(w)) ** 2 < 0.97


def test_raw_samples_and_prediction(run, call, tmp_path):
    (tmp_path / "targets.csv").write_text(
        "\ufeffMy targets\r\nPhase_Deg;T2\r\n300;0,9\r\n\r\n10;0,8\r\n", "utf-8"
    )
    raw = ["--dir", run, "--targets", tmp_path / "targets.csv", "--samples", 50, "--raw", "--out"]
    call("decode.py", *raw, tmp_path / "a.npz")
    call("decode.py", *raw, tmp_path / "b.npz")
    model = run / "surrogate_cal.pt"
    call(
        "surrogate.py",
        "predict",
        "--model",
        model,
        "--cells",
        tmp_path / "a.npz",
        "--out",
        tmp_path / "c.npz",
    )
    a, b, c = (responses.load(tmp_path / f"{name}.npz") for name in "abc")
    assert a.w.shape == (100, 5) and np.array_equal(a.w, b.w) and np.allclose(a.t, c.t, atol=1e-3)
    assert abs(c.t[:, 0] - solved(a.w)).mean() < 0.02


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("decode.py --dir . --table --leg-min 40", "lut.npz exists"),
        ("decode.py --dir . --phase 0 --leg-min 0.2 --unit mm", "only for --sweeps"),
        ("decode.py --dir . --table --raw", "--raw needs --out"),
        ("eval.py --dir . --out lut.csv", "must end in .md"),
        ("ingest.py mine.csv --out mine.csv", "must end in .npz"),
        ("fullwave.py --cells test.npz --out ./test.npz", "named twice"),
        ("layers_sa.py --cells=test.npz --out=test.npz", "named twice"),
        ("layers_sa.py --cells f=20.npz --out f=20.npz", "named twice"),
        ("select.py --surrogate surrogate.pt --solved test.npz --out test.npz", "named twice"),
        ("finetune.py --model surrogate.pt --data test.npz --out surrogate.pt", "named twice"),
        (
            "generator.py --surrogate surrogate.pt --corpus mine.csv/c.npz --out g.pt",
            "cannot be written as a file",
        ),
        ("surrogate.py build --out .", "must end in .pt"),
        (
            "lens.py --dir . --diameter-mm 30 --plane-wave --out mine.csv",
            "cannot be written as a folder",
        ),
        ("vae.py --report --out mine.csv", "cannot be written as a folder"),
    ],
)
def test_an_unfit_output_is_refused_before_any_work(
    run, call, tmp_path, monkeypatch, capsys, command, cause
):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text("w1,w2,w3,w4,w5\n1,2,3,4,5\n")
    before = {path: path.read_bytes() for path in tmp_path.glob("[a-z]*")}
    with pytest.raises(SystemExit, match="2"):
        call(*command.split())
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.glob("[a-z]*")} == before


def test_the_unverified_table_is_the_surrogates_best_sample(run, call, tmp_path):
    common = ["--dir", run, "--table", "--samples", 16, "--leg-min", 0, "--out"]
    call("decode.py", *common, tmp_path / "x.npz", "--unverified", status=None)
    call("decode.py", *common, tmp_path / "y.npz", "--polish", 0, status=None)
    rows, w = read(tmp_path / "x.csv")
    assert np.array_equal(w, files.load_arrays(tmp_path / "y.npz")[0]["own_w"])
    predicted = surrogate.load(run / "surrogate_cal.pt").label(w)
    assert np.allclose(rows["t2"], abs(predicted) ** 2, atol=1e-3)
    assert all("not verified" in note for note in rows["note"])


def test_unverified_designs_differ_and_say_what_they_miss(run, call, tmp_path):
    options = ["--phase", 50, "--t2", 0.97, "--top-k", 2, "--unverified"]
    call("decode.py", "--dir", run, *options, "--out", tmp_path / "x.npz", status=3)
    rows, w = read(tmp_path / "x.csv")
    assert len(np.unique(w, axis=0)) == 5 and all("missed" in note for note in rows["note"])


def test_a_run_keeps_its_size_and_another_size_gets_another_folder(run, tmp_path, monkeypatch):
    place = runpy.run_path(str(ROOT / "pipeline.py"))["folder_and_size"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(device, "default_size", lambda: "full")

    def placed(size=None, dir=None):
        unused = dict.fromkeys(["stack", "band_ghz", "outside", "data"])
        args = Namespace(dir=dir, size=size, recipe="default", **unused)
        folder, size = place(args)
        return folder.name, size

    assert placed() == placed("full") == ("paper", "full")
    assert placed("small") == ("paper_small", "small")
    shutil.copytree(run, "runs/paper")
    assert placed() == ("paper", "smoke")
    assert placed("full") == ("paper_full", "full")
    assert placed(dir=run) == (run.name, "smoke")


def test_robust_designs_move_less(run, call, tmp_path):
    common, spreads = (
        ["--dir", run, "--phase", 190, "--t2", 0.8, "--show", 1, "--out", tmp_path / "x.npz"],
        [],
    )
    for ranking in ("efficiency", "robust"):
        call("decode.py", *common, "--rank", ranking)
        rows, w = read(tmp_path / "x.csv")
        boards = [
            as_made(PAPER, w, Deviation(etch, eps)) for etch in (-0.5, 0.5) for eps in (0.99, 1.01)
        ]
        spreads.append(
            max(
                abs(np.angle(solved(cells, 20, board) / solved(w), deg=True))
                for board, cells in boards
            )
        )
    assert rows["spread_deg"][0] == pytest.approx(spreads[1], abs=1e-4) and spreads[1] < spreads[0]


def test_ranking_by_the_worst_efficiency_over_a_band(run, call, tmp_path):
    call(
        "decode.py",
        "--dir",
        run,
        "--phase",
        200,
        "--rank",
        "worst",
        "--band-ghz",
        19,
        21,
        "--out",
        tmp_path / "x.npz",
    )
    rows, w = read(tmp_path / "x.csv")
    assert np.allclose(rows["worst_t2"], abs(solved(w, np.linspace(19, 21, 11))).min(1) ** 2)
    assert (np.diff(rows["worst_t2"]) <= 0).all() and (tmp_path / "x.png").stat().st_size


def test_band_figures_of_a_single_resonance():
    band_ghz = np.linspace(18, 22, 81)
    x = (band_ghz - 20) / 1.5
    found = rankings.band_figures(1 / (1 - 1j * x[None]), band_ghz, centre=40)
    assert found["bw_ghz"][0] == pytest.approx(3 * np.sqrt(10**0.1 - 1), rel=0.002)
    assert found["ripple_ps"][0] == pytest.approx(
        1000 / (3 * np.pi) * (1 - 1 / (1 + x[-1] ** 2)), rel=0.02
    )


@pytest.mark.slow
def test_full_evaluation_has_every_baseline(call, tmp_path):
    (tmp_path / "board.toml").write_text(TWO_LAYERS)
    call(
        "pipeline.py",
        "--size",
        "smoke",
        "--stack",
        tmp_path / "board.toml",
        "--dir",
        run := tmp_path / "run",
        status=3,
    )
    call("eval.py", "--dir", run, "--out", tmp_path / "eval.md")
    rows = {
        x.split("|")[1].strip(): x.split("|")[2:]
        for x in (tmp_path / "eval.md").read_text().splitlines()
        if "|" in x
    }
    test, model = responses.load(run / "test.npz"), surrogate.load(run / "surrogate_cal.pt")
    error = abs(np.angle(model.predict(test.w) / test.t, deg=True)).mean()
    assert float(rows["Bi-Mamba, this run"][2].split("/")[0]) == pytest.approx(error, abs=1e-3)
    assert {
        "MLP, same data and time",
        "semianalytical + Gaussian process",
        "evolution on the solver",
    } <= set(rows)
    assert not {tuple(w) for w in test.w} & {
        tuple(w) for w in responses.load(run / "fullwave_1.npz").w
    }


@pytest.mark.slow
def test_an_outside_solver_is_the_truth(tmp_path, call, capsys):
    (stack_file := tmp_path / "board.toml").write_text(TWO_LAYERS)
    stack, folder = cell.load_stack(stack_file), tmp_path / "run"
    command = [
        "pipeline.py",
        "--size",
        "smoke",
        "--stack",
        stack_file,
        "--dir",
        folder,
        "--outside",
        20,
    ]
    with pytest.raises(SystemExit, match="0"):
        call(*command)
    assert "ingest.py" in capsys.readouterr().out and not (folder / "lut.csv").exists()

    # The user's solver: ours, on a board whose permittivity is 3% higher.
    board, w = as_made(
        stack, np.loadtxt(folder / "outside_cells_1_cst.txt", skiprows=1), Deviation(0, 1.03)
    )
    touchstone.write(tmp_path / "s2p", board, w, [10.0])
    files = sorted((tmp_path / "s2p").iterdir())
    call(
        "ingest.py",
        *files,
        "--stack",
        stack_file,
        "--port-mm",
        0,
        0,
        "--out",
        folder / "outside_1.npz",
    )
    assert "not found" in call(*command, status=3)  # two layers do not cover 360 degrees
    rows, w = read(folder / "lut.csv", stack)
    listed = np.sqrt(rows["t2"]) * np.exp(1j * np.radians(rows["phase_deg"]))
    assert (
        abs(listed - solved(w, 10, board)).mean() < 0.2 * abs(listed - solved(w, 10, stack)).mean()
    )
    for row in rows:
        poor = row["t2"] < 0.5 or abs(phases.wrap_deg(row["phase_deg"] - row["target_deg"])) > 2.5
        assert "your solver" in row["note"] and ("missed" in row["note"] or not poor)


@pytest.mark.slow
def test_too_few_outside_results_are_not_taken_for_a_round(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wait_for, path = (
        runpy.run_path(str(ROOT / "pipeline.py"))["wait_for"],
        tmp_path / "outside_1.npz",
    )
    save_response(
        path, PAPER, "outside", w=np.ones((20, 5)), freq_ghz=[20.0], t=np.ones((20, 1), complex)
    )
    wait_for(path, tmp_path, 22, [])
    with pytest.raises(SystemExit):
        wait_for(path, tmp_path, 60, [])
    assert "20 of the 60 cells" in capsys.readouterr().out


@pytest.mark.slow
def test_the_papers_recipe_over_a_band(tmp_path, call):
    command = "pipeline.py --size smoke --recipe paper --band-ghz 19 21 --dir"
    call(*command.split(), tmp_path, status=None)
    rows, w = read(tmp_path / "lut.csv")
    assert np.allclose(rows["t2"], abs(solved(w)) ** 2, atol=1e-6)
    assert surrogate.load(tmp_path / "surrogate_cal.pt").predict(w).shape == (72, 41)
    assert (
        len(responses.load(tmp_path / "fullwave_1.npz").w) == 85
        and (tmp_path / "band.png").exists()
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("surrogate.py predict --model gone.pt --cells cells.csv", "gone.pt: No such file"),
        ("surrogate.py predict --model half.pt --cells cells.csv", "half.pt: truncated"),
        ("surrogate.py predict --model generator_cal.pt --cells cells.csv", "holds a generator"),
        (
            "surrogate.py predict --model surrogate.pt --cells cells.csv",
            "w2 = 81, outside 0..80 mil",
        ),
        ("surrogate.py predict --model surrogate.pt --cells four.csv", "has 5 crosses"),
        ("fullwave.py --cells lut_cst.txt", "lengths have no unit"),
        (
            "finetune.py --model surrogate.pt --data other.npz",
            "other.npz: belongs to another stack",
        ),
        ("finetune.py --model surrogate.pt --data fullwave_1.npz cells_1.npz", "is from surrogate"),
        ("finetune.py --model surrogate.pt --data cells_1.npz", "solve its cells first"),
        ("finetune.py --model surrogate.pt --data oblique.npz", "theta_deg = 30"),
        ("decode.py --dir . --phase 0 --leg-min 50 --leg-max 40", "leave w1 no value"),
        ("decode.py --dir . --phase 0 --leg-min 1 2", "--leg-min has 2 values"),
        ("decode.py --dir . --phase 0 --rank worst --band-ghz 25 30", "must lie around"),
        ("decode.py --dir . --targets percent.csv", "t2 = 90, outside 0..1"),
    ],
)
def test_bad_input_gets_one_line_and_overwrites_nothing(
    run, call, tmp_path, monkeypatch, command, cause
):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "half.pt").write_bytes((run / "surrogate.pt").read_bytes()[:9000])
    texts = {
        "cells": "w1,w2,w3,w4,w5\n1,81,1,1,1",
        "four": "w1,w2,w3,w4\n1,1,1,1",
        "percent": "phase_deg,t2\n0,90",
    }
    for name, text in texts.items():
        (tmp_path / f"{name}.csv").write_text(text)
    arrays = {"w": np.ones((1, 5)), "freq_ghz": [20.0], "t": [[1j]]}
    save_response("other.npz", as_made(PAPER, 0, Deviation(0, 1.1))[0], "fullwave", **arrays)
    save_response("oblique.npz", PAPER, "fullwave", facts={"theta_deg": 30}, **arrays)
    out = "surrogate_cal.pt" if command.startswith("finetune") else "lut.npz"
    with pytest.raises(SystemExit) as stop:
        call(*command.split(), "--out", out)
    assert cause in stop.value.code and "\n" not in stop.value.code
    assert (tmp_path / out).read_bytes() == (run / out).read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("period = 6", "period = 31", "period = 31 lets grating lobes"),
        (', { copper = "cross" }]', "]", "2 to 9 layers"),
    ],
)
def test_a_stack_that_cannot_be_designed_for_is_refused(tmp_path, old, new, cause):
    (tmp_path / "board.toml").write_text(TWO_LAYERS.replace(old, new))
    assert cause in refusal("pipeline.py", "--stack", "board.toml", cwd=tmp_path)
    assert not (tmp_path / "runs").exists()
