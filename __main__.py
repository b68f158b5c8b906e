"""Once installed, `metamamba STEP ...` is `python STEP.py ...`."""

import runpy
import sys
from pathlib import Path

STEPS = (
    "pipeline",
    "layers_sa",
    "surrogate",
    "generator",
    "select",
    "fullwave",
    "ingest",
    "finetune",
    "decode",
    "eval",
    "board",
    "lens",
    "vae",
    "bench",
)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in STEPS:
        print(f"usage: metamamba STEP [--help], where STEP is one of {', '.join(STEPS)}")
        asked_for_help = sys.argv[1:] in (["-h"], ["--help"])
        sys.exit(0 if asked_for_help else 2)
    folder = Path(__file__).resolve().parent
    sys.path.insert(0, str(folder))
    del sys.argv[0]
    runpy.run_path(str(folder / f"{sys.argv[0]}.py"), run_name="__main__")


if __name__ == "__main__":
    main()
