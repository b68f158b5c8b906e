"""The installed command, away from the checkout, with no Triton and no compiler."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT

import cell

PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )


def install(package, folder):
    """The package's command, which runs in the folder, sees no GPU and can find no other program."""
    site = folder / "site é"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)
    (site / "triton.py").write_text("raise ImportError('no Triton here')")
    env = os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": "-1", "PATH": "", "CC": "none", "CXX": "none"}
    return lambda *words: subprocess.run([next(site.glob("bin/metamamba*")), *words], cwd=folder, env=env, check=True)


def test_a_wheel_makes_a_table_and_reads_the_checkouts_models(source, run, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
    metamamba = install(next(tmp_path.glob("*.whl")), folder := tmp_path / "mes résultats")
    metamamba("pipeline", "--size", "smoke")
    table = (folder / "runs/paper_smoke/lut.csv").read_text()
    assert table.count("\n") == 73
    assert table == (run / "lut.csv").read_text() or torch.cuda.is_available()

    # Where there is a GPU, it trained this model and predicted these cells.
    cells = run / "test_cells.npz"
    metamamba("surrogate", "predict", "--model", run / "surrogate_cal.pt", "--cells", cells, "--out", "x.npz")
    assert abs(cell.load_response(folder / "x.npz").t - cell.load_response(cells).t).max() < 0.005


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_the_same_scripts(source, tmp_path):
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        subprocess.run(["git", *words.split()], cwd=source, check=True)
    install(f"git+{source.as_uri()}", tmp_path)("layers_sa", "--count", "3", "--out", "x.npz")
    installed = tmp_path / "site é/metamamba"
    for path in (*ROOT.glob("*.py"), *ROOT.glob("kernels/*.py")):
        assert (installed / path.relative_to(ROOT)).read_text("utf-8") == path.read_text("utf-8")
