"""The installed command, away from the checkout, with no Triton and no compiler."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT

PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )


def metamamba(package, folder, *words):
    """Install the package, and run its command in a folder, where no other program can be found."""
    site = folder / "site é"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)
    (site / "triton.py").write_text("raise ImportError('no Triton here')")
    env = os.environ | {"PYTHONPATH": str(site), "CUDA_VISIBLE_DEVICES": "", "PATH": "", "CC": "none", "CXX": "none"}
    subprocess.run([next(site.glob("bin/metamamba*")), *words], cwd=folder, env=env, check=True)


def test_a_wheel_makes_the_checkouts_table(source, run, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
    metamamba(next(tmp_path.glob("*.whl")), folder := tmp_path / "mes résultats", "pipeline", "--size", "smoke")
    table = (folder / "runs/paper_smoke/lut.csv").read_text()
    assert table.count("\n") == 73
    assert table == (run / "lut.csv").read_text() or torch.cuda.is_available()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_git_url_installs_the_same_scripts(source, tmp_path):
    for words in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        subprocess.run(["git", *words.split()], cwd=source, check=True)
    metamamba(f"git+{source.as_uri()}", tmp_path, "layers_sa", "--count", "3", "--out", "x.npz")
    installed = tmp_path / "site é/metamamba"
    for path in (*ROOT.glob("*.py"), *ROOT.glob("kernels/*.py")):
        assert (installed / path.relative_to(ROOT)).read_text("utf-8") == path.read_text("utf-8")
