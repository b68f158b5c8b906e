"""The text of Gerber, Excellon and DXF files. Lengths are in mm."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from ezdxf.filemanagement import new

from common import files
from transmitarray.assembly import Holes
from transmitarray.copper import DIGITS, Loops

PROFILE_LINE_MM = 0.1  # the board is cut along the middle of this line
DXF_MM = 4  # the code for millimetres in $INSUNITS
DXF_COLOURS = 7  # the standard ones, numbered from 1
# Attributes stand in comments, the form that the standard gives for older readers.
GERBER_HEADER = """\
G04 #@! TF.GenerationSoftware,MetaMamba,lens.py*
G04 #@! TF.FileFunction,{function}*
G04 #@! TF.FilePolarity,{polarity}*
G04 #@! TF.SameCoordinates,Original*
%FSLAX46Y46*%
%MOMM*%
%LPD*%
G01*
%ADD10C,{line_mm}*%
D10*
"""
POLYLINE = (
    "0\nLWPOLYLINE\n5\n{:X}\n330\n{}\n100\nAcDbEntity\n8\n{}\n100\nAcDbPolyline\n90\n{}\n70\n1\n"
)


def texts(values: NDArray, form: str) -> NDArray:
    """Each value in this form. A lens has few different ones, and each is formatted once."""
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([form.format(value) for value in distinct.tolist()], object)[which]


def joined(corners: NDArray, counts: NDArray, forms: tuple[str, str], starts: NDArray) -> str:
    """Loops of `counts` corners (corner, 2) in a row: each one's start, then x and y in turn."""
    parts = np.column_stack([texts(corners[:, axis], form) for axis, form in enumerate(forms)])
    return "".join(np.insert(parts.ravel(), 2 * (counts.cumsum() - counts), starts).tolist())


def nanometres(mm: NDArray) -> NDArray:
    return np.rint(mm * 10**DIGITS).astype(np.int64)


def polarity_of(function: str) -> str:
    """A mask's file shows where there is none."""
    return "Negative" if function.startswith("Soldermask") else "Positive"


def gerber_header(function: str) -> str:
    return GERBER_HEADER.format(
        function=function, polarity=polarity_of(function), line_mm=PROFILE_LINE_MM
    )


def gerber_regions(function: str, loops: Loops) -> str:
    """Dark regions for loops that run anticlockwise, and clear ones, each over those before it."""
    text = gerber_header(function)
    if not loops:
        return text + "M02*\n"
    counts = np.array([len(loop) for loop in loops])
    corners = nanometres(np.concatenate(loops))
    first = counts.cumsum() - counts
    last = corners[counts.cumsum() - 1]
    x, y = corners.T.astype(float)
    y_before = np.roll(y, 1)
    y_before[first] = last[:, 1]
    is_hole = np.add.reduceat(x * (y - y_before), first) < 0  # the area is the integral of x dy
    changes = np.diff(is_hole, prepend=False)
    polarity = np.where(changes, np.where(is_hole, "%LPC*%\n", "%LPD*%\n"), "").astype(object)
    starts = polarity + texts(last[:, 0], "G36*\nX{}") + texts(last[:, 1], "Y{}D02*\n")
    starts[1:] = "G37*\n" + starts[1:]
    return text + joined(corners, counts, ("X{}", "Y{}D01*\n"), starts) + "G37*\nM02*\n"


def gerber_profile(edge: NDArray) -> str:
    moves = [f"X{x}Y{y}D01*\n" for x, y in nanometres(edge).tolist()]
    header = gerber_header("Profile,NP")  # not plated
    return "".join([header, moves[-1].replace("D01", "D02"), *moves, "M02*\n"])


def excellon(holes: list[Holes], copper_layers: int) -> str:
    lines = ["M48", f"; #@! TF.FileFunction,NonPlated,1,{max(copper_layers, 2)},NPTH", "METRIC"]
    lines += [f"T{tool:02}C{diameter_mm:.3f}" for tool, (diameter_mm, _) in enumerate(holes, 1)]
    lines += ["%", "G05"]
    for tool, (_, xy_mm) in enumerate(holes, 1):
        lines += [f"T{tool:02}", *(f"X{x:z.3f}Y{y:z.3f}" for x, y in xy_mm)]
    return "\n".join([*lines, "M30", ""])


def write_dxf(path: Path, outlines: dict[str, Loops], edge: NDArray, holes: list[Holes]) -> None:
    """Closed polylines on the named layers and on OUTLINE, and any holes as circles on HOLES."""
    drawing = new("R2000", units=DXF_MM)
    space = drawing.modelspace()
    outlines = {**outlines, "OUTLINE": [edge]}
    for number, name in enumerate([*outlines, *(["HOLES"] if holes else [])]):
        drawing.layers.add(name, color=number % DXF_COLOURS + 1)
    for diameter_mm, xy_mm in holes:
        for centre in xy_mm:
            space.add_circle(centre, diameter_mm / 2, dxfattribs={"layer": "HOLES"})
    # ezdxf works out neither the extents nor a view.
    space.reset_extents((*edge.min(axis=0), 0), (*edge.max(axis=0), 0))
    drawing.set_modelspace_vport(height=1.1 * np.ptp(edge))

    # ezdxf takes ten times as long over the polylines, so they go in as text, on reserved handles.
    handle = int(drawing.entitydb.next_handle(), 16)
    entities = []
    for name, loops in outlines.items():
        if loops:
            counts = np.array([len(loop) for loop in loops])
            starts = [
                POLYLINE.format(handle + n, space.layout_key, name, count)
                for n, count in enumerate(counts.tolist())
            ]
            corners = np.concatenate(loops).round(DIGITS)
            entities.append(
                joined(
                    corners, counts, ("10\n{:z.6f}\n", "20\n{:z.6f}\n"), np.array(starts, object)
                )
            )
            handle += len(loops)
    drawing.entitydb.handles.reset(f"{handle:X}")
    frame = io.StringIO()
    drawing.write(frame)
    before, section, after = frame.getvalue().partition("\nENTITIES\n")
    files.write_text(path, "".join([before, section, *entities, after]))
