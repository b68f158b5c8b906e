"""The folder of a finished lens: the order, the tables, the figures and the picture."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common import files, outputs, tables
from common.meta import Origin
from common.phases import phase_deg
from transmitarray import optics, order, picture
from transmitarray.assessment import Assessment
from transmitarray.layout import Board
from transmitarray.optics import Lens
from transmitarray.prediction import IDEAL

FILES = ("lens.json", "sites.csv", "pattern.csv", "gain.csv", "corners.csv", "lens.png")
PROGRESS = ".optimised.npz"
CORNER_COLUMNS = ["copper_wider", "eps_r_factor", "thickness_factor", "freq_ghz", "gain_dbi"]


def paths(folder: Path, stack: Stack) -> list[Path]:
    return [folder / name for name in (*FILES, *order.file_names(stack))]


def site_columns(lens: Lens, w: NDArray, judged: Assessment) -> dict[str, NDArray]:
    x_mm, y_mm = lens.layout.xy_mm.T
    t = judged.prediction.leaving / judged.prediction.arriving
    return {
        "x_mm": x_mm,
        "y_mm": y_mm,
        **dict(zip(lens.layout.stack.names, w.T, strict=True)),
        "theta_deg": np.degrees(optics.incidence_rad(lens)),
        "t2": np.abs(t) ** 2,
        "phase_deg": phase_deg(t),
    }


def write_files(folder: Path, lens: Lens, board: Board, judged: Assessment, origin: Origin) -> None:
    predicted = judged.prediction
    order.write(folder, board)
    tables.write_columns(folder / "sites.csv", site_columns(lens, board.w, judged))
    cuts = {name: cut for name, cut in predicted.cuts._asdict().items() if cut is not None}
    tables.write_columns(folder / "pattern.csv", cuts)
    tables.write(folder / "gain.csv", ["freq_ghz", "gain_dbi"], judged.sweep.items())
    corners = [(*deviation, freq_ghz, gain) for deviation, freq_ghz, gain in judged.corners]
    tables.write(folder / "corners.csv", CORNER_COLUMNS, corners)
    figures = {name: np.asarray(value).item() for name, value in judged.figures.items()}
    about = {"method": predicted.method, "pol": lens.pol, "stack": lens.layout.stack.as_dict()}
    files.write_text(
        folder / "lens.json", json.dumps({**origin, **figures, **about}, indent=1) + "\n"
    )
    picture.draw(folder / "lens.png", lens, board, judged)


def write(folder: Path, lens: Lens, board: Board, judged: Assessment, origin: Origin) -> None:
    """Make all files aside and move them in together, so that no failure mixes two lenses."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", suffix=".part", dir=folder) as scratch:
        write_files(Path(scratch), lens, board, judged, origin)
        written = [file.replace(folder / file.name) for file in list(Path(scratch).iterdir())]
    ours = outputs.read_ledger(folder)
    for path in [*folder.glob(order.PACKAGES), folder / "assembly.txt"]:
        if path.name in ours and path not in written:  # of an earlier lens with other boards
            outputs.retire(path)


def show(stack: Stack, judged: Assessment) -> None:
    for name, value in judged.figures.items():
        print(f"{name:22}{round(value, 3):z8.4g}")
    method = judged.prediction.method
    if method == IDEAL:
        print(f"Fixed shapes cannot be solved as a lens. This is the {IDEAL}: expect less gain.")
    else:
        print(
            f"Gain {judged.prediction.gain_dbi:.2f} dBi at {stack.freq_ghz:g} GHz, by the {method}."
        )
    if judged.corners and method != IDEAL:
        (wider, eps_gain, thickness_gain), freq_ghz, gain_dbi = min(
            judged.corners, key=lambda corner: corner[-1]
        )
        slabs = f"eps_r x {eps_gain:.4g}, thickness x {thickness_gain:.4g}"
        board = f"copper {wider:+.3g} {stack.unit}, {slabs}"
        print(f"At the worst corner {gain_dbi:.2f} dBi: {board}, {freq_ghz:g} GHz.")
    for caveat in mom.caveats(stack, stack.freq_ghz):
        print(f"Unchecked: {caveat}.")
