"""Run Python inside this folder's .venv, which is made and filled on first use.

python run.py pipeline.py
python run.py -m pytest
"""

import sys

# First, since subprocess imports `select`, and an older Python cannot read our file of that name.
if sys.version_info < (3, 15):  # noqa: UP036
    sys.exit(f"run.py: needs Python 3.15 or newer, not {sys.version.split()[0]}")

import os
import subprocess
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
REQUIREMENTS = ROOT / "requirements.txt"
STAMP = VENV / "installed"  # by which Python, and which requirements
NO_VENV = (
    "run.py: this Python cannot put pip into a virtual environment. On Debian or Ubuntu, install "
    "python3-venv. Or, as on Colab, do without run.py: `python -m pip install -r "
    "requirements.txt`, and then `python pipeline.py`"
)


def wanted() -> bytes:
    return f"{sys.implementation.cache_tag}\n".encode() + REQUIREMENTS.read_bytes()


def install() -> None:
    if not find_spec("ensurepip"):
        sys.exit(NO_VENV)
    print("run.py: installing requirements.txt into .venv; this happens once", file=sys.stderr)
    # Another Python's packages are of no use, and its links would stay.
    settings = VENV / "pyvenv.cfg"
    version = f" = {sys.version_info.major}.{sys.version_info.minor}."
    is_outdated = settings.exists() and version not in settings.read_text("utf-8")
    try:
        venv.create(VENV, clear=is_outdated, symlinks=os.name != "nt", with_pip=True)
    except subprocess.CalledProcessError:  # ensurepip is there, but its wheels are not
        sys.exit(NO_VENV)
    except OSError as error:
        sys.exit(f"run.py: cannot make {VENV}: {error.strerror or error}")
    if subprocess.call([PYTHON, "-m", "pip", "install", "-q", "-r", REQUIREMENTS]):
        sys.exit("run.py: the installation failed; run the same command to try again")
    STAMP.write_bytes(wanted())  # last, so that an interrupted one is done again


def main() -> None:
    if not (PYTHON.exists() and STAMP.exists() and STAMP.read_bytes() == wanted()):
        install()
    if os.name == "nt":  # there, exec would hand the terminal back at once
        sys.exit(subprocess.call([PYTHON, *sys.argv[1:]]))
    os.execv(PYTHON, [str(PYTHON), *sys.argv[1:]])


if __name__ == "__main__":
    main()
