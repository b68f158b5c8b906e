"""Run Python inside this folder's .venv, which is made and filled on first use.

python run.py pipeline.py
python run.py -m pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is what an older Python meets first)
        sys.exit(f"run.py: needs Python 3.11 or newer, not {sys.version.split()[0]}")
    root = Path(__file__).resolve().parent
    python = root / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    stamp, wanted = root / ".venv" / "installed", (root / "requirements.txt").read_bytes()
    if not python.exists() or not stamp.exists() or stamp.read_bytes() != wanted:
        print("run.py: installing requirements.txt into .venv; this happens once", file=sys.stderr)
        venv.create(root / ".venv", with_pip=True)
        if subprocess.call([python, "-m", "pip", "install", "-q", "-r", root / "requirements.txt"]):
            sys.exit("run.py: the installation failed; run the same command to try again")
        stamp.write_bytes(wanted)  # last, so that an interrupted installation is done again
    if os.name == "nt":  # there, exec would hand the terminal back at once
        sys.exit(subprocess.call([python, *sys.argv[1:]]))
    os.execv(python, [str(python), *sys.argv[1:]])


if __name__ == "__main__":
    main()
