"""Tests share one cache of solver tables, apart from the user's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    os.environ["METAMAMBA_CACHE"] = os.environ.get("METAMAMBA_TEST_CACHE") or str(tmp_path_factory.mktemp("cache"))


def script(name, *args, cwd=None):
    """Run a script as a user would, and return what it printed."""
    done = subprocess.run([sys.executable, ROOT / name, *map(str, args)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(name, *args, cwd=None):
    """Run a script that must fail with one line, and return the line."""
    done = subprocess.run([sys.executable, ROOT / name, *map(str, args)], capture_output=True, text=True, cwd=cwd)
    assert done.returncode != 0, done.stdout
    assert len(done.stderr.strip().splitlines()) == 1, done.stderr
    return done.stderr
