"""What the tests share: their own cache of solver tables, a smoke run, and ways to run a script."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TWO_LAYERS = """unit = "mm"
freq_ghz = 10
period = 6
copper_thickness = 0.035
cross = { trace = 0.2, gap = 0.2, leg_min = 0.4, leg_max = 4, leg_step = 0.4 }
layer = [{ thickness = 0.05, eps_r = 3 }, { copper = "cross" },
         { thickness = 1.5, eps_r = 4 }, { copper = "cross" }]
"""
# Constants of design/screening.py, for a search that takes seconds
QUICK_SCREENING = {
    "MOST_STACKS": 4,
    "FINALISTS": 1,
    "QUICK_LEGS": 4,
    "FINE_LEGS": 8,
    "FINE_SECONDS": 0.2,
    "QUICK_SECONDS": 0.01,
}


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Most tests keep one core busy, so pytest-xdist runs two files at a time. `-n 0` undoes it."""
    if getattr(config.option, "numprocesses", 0) is None and not hasattr(config, "workerinput"):
        config.option.numprocesses, config.option.dist = 2, "loadfile"
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["METAMAMBA_CACHE"] = os.environ.get("METAMAMBA_TEST_CACHE") or str(
        tmp_path_factory.mktemp("cache")
    )


@pytest.fixture(scope="session")
def run(tmp_path_factory, cache):
    """The folder of a finished smoke run. Tests copy it before they change it."""
    folder = tmp_path_factory.mktemp("runs") / "à la carte"
    assert "the generator's own table" in script("pipeline.py", "--size", "smoke", "--dir", folder)
    return folder


@pytest.fixture
def call(monkeypatch, capsys):
    """Run a script in this process, which spares importing torch, and return what it printed."""

    def call(name, *args, status=0):
        """`status` 3 is a missed target, and None takes that or 0."""
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        try:
            runpy.run_path(str(ROOT / name), run_name="__main__")
            assert not status, "no target was missed"
        except SystemExit as stop:
            if stop.code != 3 or status == 0:
                raise
        return capsys.readouterr().out

    return call


def script(name, *args, cwd=None):
    """Run a script as a user would, and return what it printed."""
    done = subprocess.run(
        [sys.executable, ROOT / name, *map(str, args)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(name, *args, cwd=None):
    """Run a script that must fail with one line, and return the line."""
    done = subprocess.run(
        [sys.executable, ROOT / name, *map(str, args)], capture_output=True, text=True, cwd=cwd
    )
    assert done.returncode != 0, done.stdout
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    return done.stderr


def save_response(path, stack, source, facts=None, *, w, freq_ghz, t):
    from common import responses

    meta = {"source": source, **(facts or {})}
    responses.save(path, responses.Response(stack, w, freq_ghz, t, meta))


def copy_out(folder, *names):
    """Copy files and folders of the project, as a user would into their own."""
    for name in names:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name)
        else:
            shutil.copy(ROOT / name, folder)
