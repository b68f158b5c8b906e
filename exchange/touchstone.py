"""Write our solver's S-parameters as a two-port Touchstone file per cell.

Below two comments that state the conventions, cell_0001.s2p reads:

    ! Parameters = {w1=14mil; w2=58mil; theta=0.0; phi=0.0; pol=te; refine=0}
    # GHz S RI R 376.730313
    20 0.1 0.2 0.7 -0.6 0.7 -0.6 0.2 0.1

A row is the frequency, then Re and Im of S11, S21, S12 and S22. scikit-rf's writer needs a
Network for every file, which slows a folder of thousands by a third or more.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mom
from cell import Stack
from common import files
from common.errors import BadInput
from common.files import File

MAX_FILES = 9999  # with four digits each, the names sort in the cells' order
CONVENTIONS = (
    "! MetaMamba unit cell: the co-polar specular Floquet mode, not renormalized."
    " Time goes as exp(+jwt).\n"
    "! Reference planes on the two faces of the stack; port 1 is the incident side.\n"
)


def cell_paths(folder: File, count: int) -> list[Path]:
    """The files of `count` cells, once the folder is known to hold no other cell's."""
    if count > MAX_FILES:
        cause = f"{count:,} cells are over the limit of {MAX_FILES:,} Touchstone files"
        raise BadInput(f"{folder}: {cause}")
    paths = [Path(folder, f"cell_{n:04}.s2p") for n in range(1, count + 1)]
    stale = set(Path(folder).glob("cell_*.s2p")) - set(paths)
    if stale:
        cause = "is left from other cells, and would be mixed with these"
        raise BadInput(f"{min(stale)}: {cause}; use another folder")
    return paths


def mode_impedance_ohm(theta_deg: float, pol: str) -> float:
    """The wave impedance of the specular Floquet mode in air."""
    cos_theta = np.cos(np.radians(theta_deg))
    if pol == "tm":
        return mom.ETA0_OHM * cos_theta
    return mom.ETA0_OHM / cos_theta


def data_rows(freq_ghz: NDArray, s: NDArray) -> str:
    """freq_ghz (freq,) and complex s (freq, 4) as lines of text."""
    re_and_im = s.view(float)  # (freq, 8)
    lines = []
    for row in np.column_stack([freq_ghz, re_and_im]).tolist():
        lines.append(" ".join(f"{x:.10g}" for x in row) + "\n")
    return "".join(lines)


def write(
    folder: File,
    stack: Stack,
    w: NDArray,
    freq_ghz: ArrayLike,
    theta_deg: float = 0.0,
    phi_deg: float = 0.0,
    pol: str = "te",
    refine: int = 0,
) -> None:
    """Solve the cells w (cell, layer) from both sides, and write a file for each."""
    paths = cell_paths(folder, len(w))
    rising_ghz = np.unique(freq_ghz)  # the format demands that order
    flipped = replace(stack, layers=stack.layers[::-1])
    s21, s11 = mom.solve(stack, w, rising_ghz, theta_deg, phi_deg, pol, refine)
    s12, s22 = mom.solve(flipped, w[:, ::-1], rising_ghz, theta_deg, phi_deg, pol, refine)
    s = np.stack([s11, s21, s12, s22], axis=-1)  # (cell, freq, 4)
    s = s.conj()  # from our exp(-iwt) to the exp(+jwt) of circuit tools

    wave = f"theta={theta_deg}; phi={phi_deg}; pol={pol}; refine={refine}"
    option_line = f"# GHz S RI R {mode_impedance_ohm(theta_deg, pol):.6f}\n"
    for path, legs, cell_s in zip(paths, w, s, strict=True):
        lengths = "".join(f"w{n}={leg:.9g}{stack.unit}; " for n, leg in enumerate(legs, 1))
        parameters = "! Parameters = {" + lengths + wave + "}\n"
        header = CONVENTIONS + parameters + option_line
        files.write_text(path, header + data_rows(rising_ghz, cell_s))
