"""Files for other tools: cells as sweeps for CST and HFSS, and their S-parameters as Touchstone."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import cell
import store
from cell import Stack
from store import BadInput, File

MM_PER_UNIT = cell.MM_PER_UNIT | {"nm": 1e-6, "um": 1e-3, "cm": 10.0, "m": 1e3, "meter": 1e3, "in": 25.4}
UNITS = ["um", "mil", "mm", "cm", "in"]
TOUCHSTONE = """! MetaMamba unit cell: the co-polar specular Floquet mode, not renormalized. Time goes as exp(+jwt).
! Reference planes on the two faces of the stack; port 1 is the lit side.
! Parameters = {%s}\n# GHz S RI R %.6f\n"""


def add_options(parser: store.Parser) -> None:
    parser.add_argument("--params", nargs="+", help="your model's names for the legs, from the lit side (w1 w2 ...)")
    parser.add_argument("--unit", type=str.lower, choices=UNITS, help="of lengths in CST's and HFSS's files (mm)")


def check_params(stack: Stack, params: list[str] | None) -> list[str]:
    """The names of the legs, once they are known to suit the stack and both solvers."""
    names = params or cell.leg_names(stack.depth)
    if not len({name.lower().lstrip("$") for name in names}) == len(names) == stack.depth > 0:
        raise BadInput(f"--params {' '.join(names)}: needs one name each for the stack's {stack.depth} crosses")
    if bad := [name for name in names if not re.fullmatch(r"\$?[A-Za-z_]\w*", name)]:
        raise BadInput(f"--params: {bad[0]!r} is not a name of letters, digits and _")
    return names


def sweep_paths(stem: File) -> list[Path]:
    return [Path(f"{stem}_cst.txt"), Path(f"{stem}_hfss.csv")]


def write_sweeps(stem: File, stack: Stack, w: NDArray, params: list[str] | None, unit: str | None) -> list[Path]:
    """Write the cells w (cell, layer) as a CST sweep file and an HFSS table, and return their paths."""
    names, unit = check_params(stack, params), unit or "mm"
    cst, hfss = sweep_paths(stem)
    rows = [[f"{x:.6f}" for x in row] for row in w * stack.mm / MM_PER_UNIT[unit]]
    store.write_text(cst, "".join("\t".join(row) + "\n" for row in [[x.lstrip("$") for x in names], *rows]))
    store.write_table(hfss, ["*", *names], ([n, *(x + unit for x in row)] for n, row in enumerate(rows, 1)))
    return [cst, hfss]


def write_touchstone(folder: File, stack: Stack, w: NDArray, freq_ghz: ArrayLike, **wave: Any) -> None:
    """Solve the cells from both sides and write a two-port file for each. `wave` are options of fullwave.solve."""
    from fullwave import ETA0_OHM, solve

    if len(w) > 9999:
        raise BadInput(f"{folder}: {len(w):,} cells are over the limit of 9,999 Touchstone files")
    paths, freq_ghz = [Path(folder, f"cell_{n + 1:04}.s2p") for n in range(len(w))], np.unique(freq_ghz)
    if stale := sorted(set(Path(folder).glob("cell_*.s2p")) - set(paths)):
        raise BadInput(f"{stale[0]}: is left from other cells, and would be mixed with these; use another folder")
    t, r = solve(stack, w, freq_ghz, **wave)
    t_back, r_back = solve(replace(stack, layers=stack.layers[::-1]), w[:, ::-1], freq_ghz, **wave)
    cos = np.cos(np.radians(wave.get("theta_deg", 0)))
    mode_ohm = ETA0_OHM * (cos if wave.get("pol") == "tm" else 1 / cos)
    for path, legs, s in zip(paths, w, np.stack([r, t, t_back, r_back], -1).conj(), strict=True):
        params = [f"w{n}={x:.9g}{stack.unit}" for n, x in enumerate(legs, 1)] + [f"{k}={x}" for k, x in wave.items()]
        rows = (" ".join(f"{x:.10g}" for x in (f, *row)) + "\n" for f, row in zip(freq_ghz, s.view(float), strict=True))
        store.write_text(path, TOUCHSTONE % ("; ".join(params).replace("_deg", ""), mode_ohm) + "".join(rows))
