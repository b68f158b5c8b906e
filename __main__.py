"""Once installed, `metamamba STEP ...` is `python STEP.py ...`."""

import runpy
import sys
from pathlib import Path


def main() -> None:
    folder = Path(__file__).resolve().parent
    steps = sorted(path.stem for path in folder.glob("[a-z]*.py") if "store.run(main)" in path.read_text("utf-8"))
    if len(sys.argv) < 2 or sys.argv[1] not in steps:
        print(f"usage: metamamba STEP [--help], where STEP is one of {', '.join(steps)}")
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    sys.path.insert(0, str(folder))
    del sys.argv[0]
    runpy.run_path(str(folder / f"{sys.argv[0]}.py"), run_name="__main__")


if __name__ == "__main__":
    main()
