"""A command replaces only what it wrote for the same job, and a run is whole or says so."""

import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, TWO_LAYERS, save_response

import cell
import mom
from common import outputs, progress, responses, steps

CELLS = "w1,w2,w3,w4,w5\n14,58,11,55,15\n"
QUICK = "--samples 8 --polish 2"
PIPELINE = "pipeline.py --size smoke --stack board.toml --dir run"


@pytest.fixture
def do(call, tmp_path, monkeypatch):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    Path("board.toml").write_text(TWO_LAYERS)
    return lambda command: call(*command.split(), status=None)


@pytest.fixture
def paper(run, do):
    return Path(shutil.copytree(run, "paper"))


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def kept(folder="."):
    return [path.read_bytes() for path in Path(folder, "replaced").glob("*")]


@pytest.mark.parametrize(
    ("theirs", "command"),
    [
        ("batch1_hfss.csv", "decode.py --dir paper --phase 300 --sweeps batch1"),
        ("batch1_cst.txt", "select.py --surrogate paper/surrogate.pt --out x.npz --sweeps batch1"),
        ("a_hfss.csv", "decode.py --dir paper --targets a_hfss.csv --sweeps a"),
        ("cells.csv", "decode.py --dir paper --phase 300 --out cells.npz"),
        ("cells.png", "decode.py --dir paper --table --out cells.npz"),
        ("cells.npz", "layers_sa.py --count 5 --out cells.npz"),
        ("model.pt", "surrogate.py build --size smoke --out model.pt"),
        ("c.npz", "generator.py --surrogate paper/surrogate.pt --corpus c.npz --out g.pt"),
        ("notes.md", "eval.py --dir paper --quick --out notes.md"),
        ("stack.toml", "vae.py --pass-ghz 9 10 --out ."),
        ("sites.csv", "lens.py --dir paper --diameter-mm 20 --plane-wave --out ."),
        ("cell_0001.s2p", "fullwave.py --cells one.csv --touchstone . --out x.npz"),
    ],
)
def test_a_users_own_file_is_refused_before_any_work(do, paper, theirs, command):
    Path("one.csv").write_text(CELLS)
    Path(theirs).write_text("phase_deg,t2\n300,0.9\n")
    before = everything()
    with pytest.raises(SystemExit, match=f"{theirs}: .*(lost|overwritten).*another output"):
        do(command)
    assert everything() == before


def test_the_cells_of_one_command_are_not_the_next_ones_to_replace(do, paper):
    Path("cells.csv").write_text(CELLS)
    do("fullwave.py --cells cells.csv --out cells.npz")
    with pytest.raises(SystemExit, match="cells.csv: was not written by MetaMamba"):
        do("decode.py --dir paper --phase 300 --out cells.npz")
    with pytest.raises(SystemExit, match="lut.csv: is an input"):
        do("decode.py --dir paper --targets paper/lut.csv --out paper/lut.npz")


def test_a_repeat_keeps_nothing_and_another_job_or_an_edit_keeps_the_old_files(do, paper):
    command = f"decode.py --dir paper --phase 300 {QUICK} --out x.npz --sweeps x"
    do(command)
    do(command)
    assert not Path("replaced").exists()
    with open("x.csv", "a") as file:
        file.write("my notes\n")
    edited = Path("x.csv").read_bytes()
    assert "the earlier x.csv" in do(command)
    assert kept() == [edited]
    earlier = [path.read_bytes() for path in Path().glob("x*")]
    do(command.replace("300", "200"))
    assert sorted(kept()) == sorted([edited, *earlier]) and len(earlier) == 4


def test_a_copy_without_the_ledger_is_still_ours(do, paper):
    (paper / outputs.LEDGER).unlink()
    shutil.rmtree(paper / ".steps")
    table = (paper / "lut.csv").read_bytes()
    do("pipeline.py --dir paper --seed 1")
    assert table in kept(paper)


@pytest.mark.parametrize("change", ["--seed 1", "--stack other/board.toml"])
@pytest.mark.slow
def test_another_run_into_a_folder_keeps_the_table_and_its_sweeps(do, change):
    Path("other").mkdir()
    Path("other/board.toml").write_text(TWO_LAYERS.replace("eps_r = 4", "eps_r = 3.5"))
    do(PIPELINE)
    earlier = {path.name: path.read_bytes() for path in Path("run").glob("[a-z]*.*")}
    do(f"{PIPELINE} {change}")
    for name, contents in earlier.items():
        assert contents in [Path("run", name).read_bytes(), *kept("run")]


@pytest.mark.slow
def test_the_pipeline_leaves_a_full_evaluation(do):
    do(PIPELINE)
    do("eval.py --dir run")
    do(PIPELINE)
    assert "oblique" in Path("run/eval.md").read_text()


@pytest.mark.slow
def test_sweeps_and_the_evaluation_follow_their_table(do, paper):
    table = f"decode.py --dir paper --table {QUICK} --out paper/lut.npz"
    do(f"{table} --sweeps paper/lut --params A B C D $E --unit mil")
    do(f"{table} --leg-max 60")
    w = responses.load(paper / "lut.npz").w
    assert w.max() <= 60 and np.allclose(np.loadtxt(paper / "lut_cst.txt", skiprows=1), w)
    assert (paper / "lut_hfss.csv").read_text().startswith("*,A,B,C,D,$E\n")
    assert not (paper / "eval.md").exists()
    do(f"{table} --unverified")
    assert not (paper / "lut_cst.txt").exists() and not (paper / "lut.png").exists()


@pytest.mark.parametrize("stopped_in", ["surrogate.py", "generator.py", "decode.py"])
@pytest.mark.slow
def test_an_unfinished_run_is_not_served(do, monkeypatch, stopped_in):
    def stop(script, words, run=steps.run_in_this_process):
        if script == stopped_in:
            raise KeyboardInterrupt
        run(script, words)

    do(PIPELINE)
    Path("board.toml").write_text(TWO_LAYERS.replace("eps_r = 4", "eps_r = 3.5"))
    with monkeypatch.context() as patches, pytest.raises(SystemExit, match="130"):
        patches.setattr(steps, "run_in_this_process", stop)
        do(PIPELINE)
    lens = "lens.py --dir run --diameter-mm 20 --plane-wave --table-only --etch-mil 0 --out lens"
    for command in (
        "decode.py --dir run --phase 0",
        lens,
        "eval.py --dir run",
        "bench.py --dir run",
    ):
        with pytest.raises(SystemExit, match="run: the run is unfinished"):
            do(command)
    Path("run/.left_by_a_killed_lens.part").mkdir()
    do(PIPELINE)
    assert "-cell lens" in do(lens) and not Path("run/UNFINISHED.txt").exists()


def test_a_change_of_any_source_file_redoes_the_steps(tmp_path, monkeypatch):
    copy = shutil.copytree(ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "runs"))
    monkeypatch.setattr(steps, "ROOT", copy)
    digests = {steps.code_digest()}
    names = ["mamba.py", "circuit/fit.py", "mom/mesh.py", "kernels/fallback.py", "common/cells.py"]
    for name in names:
        with open(copy / name, "a") as file:
            file.write("# changed\n")
        digests.add(steps.code_digest())
    assert len(digests) == len(names) + 1


def test_the_users_results_serve_another_grid_of_legs(do):
    stack = cell.load_stack("board.toml")
    w = np.array([(a, b) for a in stack.legs[::2] for b in stack.legs[::2]])
    Path("run").mkdir()
    t = mom.solve(stack, w, 10).t
    save_response("run/outside_1.npz", stack, "outside", w=w, freq_ghz=[10.0], t=t)
    Path("board.toml").write_text(TWO_LAYERS.replace("leg_min = 0.4", "leg_min = 0.8"))
    assert "your 16 cells" in do(f"{PIPELINE} --outside 20")
    assert responses.load("run/lut.npz").w.min() >= 0.8
    assert len(responses.load("run/outside_1.npz").w) == 25
    with pytest.raises(ValueError, match="another stack"):
        responses.load_within("run/outside_1.npz", replace(stack, copper_thickness=0.018))


@pytest.mark.parametrize(
    "command",
    [
        "decode.py --dir paper --phase 0 --sweeps locked/x",
        "decode.py --dir locked --phase 0 --rank worst",
        "eval.py --dir locked --out x.md",
        "fullwave.py --cells paper/lut.csv --touchstone locked/s2p --out x.npz",
        "vae.py --pass-ghz 9 10 --dir locked/vae --out x",
    ],
)
def test_a_read_only_folder_is_noticed_before_the_work(do, paper, monkeypatch, command):
    shutil.copytree(paper, "locked")
    # As chmod would, which does not stop an administrator.
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")
    monkeypatch.setattr("mom.solver.Problem", None)
    with pytest.raises(SystemExit, match="locked.*cannot be written"):
        do(command)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("name", ["pipeline.py", "select.py", "fullwave.py", "ingest.py", "vae.py"])
def test_ctrl_c_during_start_up_is_one_line(tmp_path, name):
    # Short sleeps, as a signal that comes just before one is handled only after it.
    slow_import = "import time\nprint(flush=True)\nfor _ in range(600): time.sleep(0.1)"
    (tmp_path / "numpy.py").write_text(slow_import)
    process = subprocess.Popen(
        [sys.executable, ROOT / name, "--help"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    _, said = process.communicate()
    assert process.returncode == 130 and said.count(b"\n") == 1 and b"interrupted" in said


@pytest.mark.parametrize(("seconds_each", "lines"), [(0.3, 0), (10, 33)])
def test_a_long_loop_in_a_pipe_gives_an_estimate_and_then_progress(
    monkeypatch, capsys, seconds_each, lines
):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    for _ in progress.track(range(100), "job"):
        clock[0] += seconds_each
    said = capsys.readouterr().err.splitlines()
    assert len(said) == lines
    assert not said or said[0] == "job: 1%, about 16 minutes to go"
