"""The installed command, away from the checkout, with no Triton and no compiler."""

import os
import runpy
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from conftest import ROOT

import cell
import mom
from common import responses

PIP = [sys.executable, "-m", "pip", "-q"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(
        ROOT,
        tmp_path / "source",
        ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"),
    )


def install(package, folder):
    """The package's command, which runs in the folder and finds no GPU and no other program."""
    site = folder / "site é"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)
    (site / "triton.py").write_text("raise ImportError('no Triton here')")
    env = os.environ | {
        "PYTHONPATH": str(site),
        "CUDA_VISIBLE_DEVICES": "-1",
        "PATH": "",
        "CC": "none",
        "CXX": "none",
    }
    return lambda *words: subprocess.run(
        [next(site.glob("bin/metamamba*")), *words], cwd=folder, env=env, check=True
    )


@pytest.mark.slow
def test_a_wheel_makes_a_table_and_reads_the_checkouts_models(source, run, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source], check=True)
    metamamba = install(next(tmp_path.glob("*.whl")), folder := tmp_path / "mes résultats")
    metamamba("pipeline", "--size", "smoke")
    table = (folder / "runs/paper_smoke/lut.csv").read_text()
    assert table.count("\n") == 73
    assert table == (run / "lut.csv").read_text() or torch.cuda.is_available()

    # Where there is a GPU, it trained this model and predicted these cells.
    cells = run / "test_cells.npz"
    metamamba(
        "surrogate",
        "predict",
        "--model",
        run / "surrogate_cal.pt",
        "--cells",
        cells,
        "--out",
        "x.npz",
    )
    assert abs(responses.load(folder / "x.npz").t - responses.load(cells).t).max() < 0.005


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_a_git_url_installs_the_same_scripts(source, tmp_path):
    for words in (
        "init -q",
        "add -A",
        "-c user.name=test -c user.email=test@localhost commit -qm all",
    ):
        subprocess.run(["git", *words.split()], cwd=source, check=True)
    install(f"git+{source.as_uri()}", tmp_path)("layers_sa", "--count", "3", "--out", "x.npz")
    installed = tmp_path / "site é/metamamba"
    folders = [ROOT, *(marker.parent for marker in ROOT.glob("*/__init__.py"))]
    for path in (path for folder in folders for path in folder.glob("*.py")):
        assert (installed / path.relative_to(ROOT)).read_text("utf-8") == path.read_text("utf-8")


IMPORTS = """
import sys
import cell as own_cell, common as own_common, kernels as own_kernels
from metamamba import cell, fullwave
t, r = fullwave.solve(cell.PAPER, [[14, 58, 11, 55, 15]], [20.0])
assert "torch" not in sys.modules and "mom" not in sys.modules
import torch
from metamamba.kernels import scan
from metamamba.mamba import Backbone
assert Backbone(8, 1, 4, 8, 8)(torch.ones(1, 3, 8)).isfinite().all()
assert own_cell.MINE and own_common.MINE and own_kernels.MINE
print(t[0, 0])
"""


def test_an_installed_copy_is_imported_beside_a_users_modules_of_the_same_names(source, tmp_path):
    install(source, project := tmp_path / "project")
    for name in ("cell", "common", "kernels"):
        (project / f"{name}.py").write_text("MINE = True")
    env = os.environ | {"PYTHONPATH": str(project / "site é")}
    printed = subprocess.check_output([sys.executable, "-c", IMPORTS], cwd=project, env=env)
    t, _ = mom.solve(cell.PAPER, [[14, 58, 11, 55, 15]], [20.0])
    assert complex(printed.decode()) == pytest.approx(t[0, 0], abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("is_older", [False, True])
def test_a_users_environment_is_kept_unless_it_is_of_another_python(tmp_path, is_older):
    shutil.copy(ROOT / "run.py", tmp_path)
    (tmp_path / "requirements.txt").write_text("")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (added := tmp_path / ".venv/added").touch()
    if is_older:
        (tmp_path / ".venv/pyvenv.cfg").write_text("version = 3.11.7")
    command = [sys.executable, tmp_path / "run.py", "-c", "import sys; print(sys.version)"]
    assert subprocess.check_output(command, text=True).strip() == sys.version
    assert added.exists() != is_older


@pytest.mark.parametrize("lacking", ["the module", "its wheels"])
def test_a_python_without_ensurepip_gets_the_remedy(tmp_path, monkeypatch, lacking):
    shutil.copy(ROOT / "run.py", tmp_path)
    (tmp_path / "requirements.txt").write_text("")
    if lacking == "the module":
        monkeypatch.setitem(sys.modules, "ensurepip", None)
    else:
        monkeypatch.setattr(
            "venv.create", Mock(side_effect=subprocess.CalledProcessError(1, "pip"))
        )
    with pytest.raises(SystemExit, match="python3-venv.*pip install -r requirements.txt"):
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
