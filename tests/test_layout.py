"""Imports go one way. test_own_data.py runs the core when it is copied out alone."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter

from conftest import ROOT

STEPS = ["layers_sa", "surrogate", "generator", "select", "finetune", "decode", "eval", "pipeline"]
COMMANDS = {*STEPS, "fullwave", "ingest", "board", "lens", "vae", "bench"}
BASE = {"common", "cell", "mamba", "train", "kernels"}
FOLDERS = {marker.parent.name for marker in ROOT.glob("*/__init__.py")} | {"mom/array"}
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
