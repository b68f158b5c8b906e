"""How true a table calibrated on a user's solver is, with our solver playing theirs.

python -m benchmarks.outside FOLDER [further options of pipeline.py]
"""

import subprocess
import sys
from pathlib import Path

import numpy as np

import mom
from common import phases, responses, steps
from common.responses import Response
from design.tolerances import Deviation, as_made

SOLVES = 100
ETCH_MM = -0.2 * 0.0254
# Their board, and the mesh noise in each part of their t.
CASES = {
    "the stack file's board": (Deviation(), 0.0),
    "eps_r 3% higher, copper 0.2 mil narrower": (Deviation(ETCH_MM, 1.03), 0.0),
    "the same with noise of 0.005": (Deviation(ETCH_MM, 1.03), 0.005),
}


def main(folder: Path, options: list[str]) -> None:
    pipeline = [sys.executable, str(steps.ROOT / "pipeline.py"), "--dir", str(folder), *options]
    pipeline += ["--outside", str(SOLVES)]
    subprocess.run(pipeline, stdout=subprocess.DEVNULL, check=True)
    stack, sent, *_ = responses.load(folder / "outside_cells_1.npz")
    for name, (deviation, noise) in CASES.items():
        deviation = deviation._replace(wider=deviation.wider / stack.mm)
        t = mom.transmission(*as_made(stack, sent, deviation))
        t += np.random.default_rng(0).normal(0, noise, 2 * len(t)).view(complex)
        answer = Response.at_design_frequency(stack, sent, t, {"source": "outside"})
        responses.save(folder / "outside_1.npz", answer)
        subprocess.run(pipeline, stdout=subprocess.DEVNULL, check=False)  # it may miss a target

        table = responses.load(folder / "lut.npz")
        true = mom.transmission(*as_made(stack, table.w, deviation))
        errors = phases.errors(table.t[:, 0], true)
        worst = f"{errors.deg.max():.2f} / {errors.t2.max():.4f}"
        least = f"least true |T|^2 {np.abs(true).min() ** 2:.3f}"
        print(f"{name}: mean {errors.means()}, worst {worst}, {least}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
