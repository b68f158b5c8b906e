"""The folder of a finished lens: the order, the tables, the figures and the picture."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from common import files, tables
from common.meta import Origin
from common.phases import phase_deg
from transmitarray import optics, order, picture
from transmitarray.design import Design
from transmitarray.layout import Board

FILES = (
    "lens.json",
    "gerber.zip",
    "lens.dxf",
    "stackup.txt",
    "sites.csv",
    "pattern.csv",
    "gain.csv",
    "lens.png",
)


def write_columns(path: Path, columns: dict[str, NDArray]) -> None:
    rows = np.column_stack(list(columns.values()))
    tables.write(path, list(columns), rows.tolist())


def site_columns(design: Design) -> dict[str, NDArray]:
    layout = design.lens.layout
    x_mm, y_mm = layout.xy_mm.T
    legs = dict(zip(layout.stack.names, design.w.T, strict=True))
    return {
        "x_mm": x_mm,
        "y_mm": y_mm,
        **legs,
        "theta_deg": np.degrees(optics.incidence_rad(design.lens)),
        "t2": np.abs(design.prediction.t) ** 2,
        "phase_deg": phase_deg(design.prediction.t),
    }


def write_files(folder: Path, design: Design, margin_mm: float, origin: Origin) -> None:
    board = Board(design.lens.layout, design.w, margin_mm)
    prediction = design.prediction
    order.write(folder, board)
    write_columns(folder / "sites.csv", site_columns(design))
    write_columns(folder / "pattern.csv", prediction.cuts._asdict())
    band = {"freq_ghz": prediction.freq_ghz, "gain_dbi": prediction.gain_dbi}
    write_columns(folder / "gain.csv", band)
    record = {**origin, **design.figures()}
    files.write_text(folder / "lens.json", json.dumps(record, indent=1) + "\n")
    picture.draw(folder / "lens.png", board, prediction)


def write(folder: Path, design: Design, margin_mm: float, origin: Origin) -> None:
    """Make all files aside and move them in together, so that no failure mixes two lenses."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", suffix=".part", dir=folder) as scratch:
        write_files(Path(scratch), design, margin_mm, origin)
        for file in list(Path(scratch).iterdir()):
            file.replace(folder / file.name)
