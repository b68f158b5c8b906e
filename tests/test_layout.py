"""Imports go one way, and the core works when it is copied out alone."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

import numpy as np
from conftest import ROOT, TWO_LAYERS, copy_out

STEPS = ["layers_sa", "surrogate", "generator", "select", "finetune", "decode", "eval", "pipeline"]
COMMANDS = {*STEPS, "fullwave", "ingest", "lens", "vae", "bench"}
BASE = {"common", "cell", "mamba", "train", "kernels"}
FOLDERS = {marker.parent.name for marker in ROOT.glob("*/__init__.py")}
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for folder in [".", *FOLDERS]
    for path in (ROOT / folder).glob("[a-z]*.py")
}


def imports(path):
    """The project's modules that a file imports by absolute name, wherever in it."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names & {*SOURCES, *FOLDERS}


def level(module):
    top = module.partition(".")[0]
    return 2 if top in COMMANDS else 0 if top in BASE else 1


def test_imports_go_one_way_with_no_cycle():
    graph = {module: imports(path) for module, path in SOURCES.items()}
    TopologicalSorter(graph).prepare()
    for module, imported in graph.items():
        assert all(level(other) <= level(module) for other in imported), module
        if module not in COMMANDS | {"common.cli"}:
            assert "common.cli" not in imported, module
            assert "argparse" not in SOURCES[module].read_text("utf-8"), module


def test_importing_reads_no_device():
    modules = [module for module in SOURCES if module != "select" and "kernels." not in module]
    code = f"import torch; torch.cuda.is_available = None; import {', '.join(modules)}"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


# The user's two simulators are a chain of resonators, without and with a detuning.
OWN_DATA = """
import runpy, sys
import numpy as np
import cell
from common import cells, responses

stack = cell.load_stack("board.toml")

def simulate(path, w, detuning):
    t = np.prod(1 / (1 - 1j * (w - 2 + detuning) / 3), axis=1)
    meta = {"source": "outside"}
    responses.save(path, responses.Response.at_design_frequency(stack, w, t, meta))

def step(command):
    sys.argv = command.split()
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        assert stop.code == 3, stop.code  # the chain does not cover 360 degrees

simulate("coarse.npz", cells.uniform(stack, 500, np.random.default_rng(0)), 0)
step("surrogate.py train --data coarse.npz --size smoke --out surrogate.pt")
step("generator.py --surrogate surrogate.pt --size smoke --out generator.pt")
step("select.py --surrogate surrogate.pt --generator generator.pt --count 30 --out cells.npz")
simulate("fine.npz", cells.read("cells.npz", stack), 0.1)
data = "--data fine.npz --rehearse coarse.npz"
step(f"finetune.py --model surrogate.pt {data} --out surrogate_cal.pt")
step("generator.py --surrogate surrogate_cal.pt --size smoke --out generator_cal.pt")
step("decode.py --dir . --table --samples 16 --unverified --out lut.npz")
step("surrogate.py predict --model surrogate_cal.pt --cells lut.csv --out predicted.npz")
"""


def test_the_core_alone_on_a_users_own_data(tmp_path):
    scripts = [f"{name}.py" for name in (*STEPS, "mamba", "train", "cell")]
    copy_out(tmp_path, *scripts, "common", "kernels")
    (tmp_path / "board.toml").write_text(TWO_LAYERS)
    subprocess.run([sys.executable, "-c", OWN_DATA], cwd=tmp_path, check=True)
    t2 = np.loadtxt(tmp_path / "lut.csv", delimiter=",", skiprows=1, usecols=3)
    assert len(t2) == 72
    assert np.allclose(t2, np.abs(np.load(tmp_path / "predicted.npz")["t"][:, 0]) ** 2, atol=1e-3)
