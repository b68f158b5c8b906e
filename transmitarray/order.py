"""The files for a board house: Gerber, DXF and a stack-up sheet.

Lengths are in mm about the centre of the board. Every layer is seen from the incident side.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import NDArray

from cell import MM_PER_UNIT, Sheet, Slab, Stack
from common import files
from transmitarray import clearance, copper
from transmitarray.copper import DIGITS, Loops
from transmitarray.layout import Board

if TYPE_CHECKING:
    import gerber_writer

PROFILE_LINE_MM = 0.1  # the board is cut along the middle of this line
DXF_MM = 4  # the code for millimetres in $INSUNITS
DXF_COLOURS = 7  # the standard ones, numbered from 1
STACKUP = """\
Board {x_mm:.2f} x {y_mm:.2f} mm, no holes. Narrowest trace {trace_mm:.4f} mm, gap {gap_mm:.4f} mm.
TOP: the incident side, towards the source
{layers}
BOTTOM
Finished thickness {finished_mm:.4f} mm, over the outer copper; the rows add up to it.
A dielectric includes its bond film. It is measured from copper to copper,
and also fills the gaps in buried copper.
All files are positive, in mm, at finished size and seen from the top. Do not mirror them.
The copper is a tuned circuit: add no solder mask, legend, plating, nickel finish \
or copper thieving.
"""


class CopperLayer(NamedTuple):
    name: str  # L1 is nearest the source
    side: str  # in Gerber's words: Top, Inr or Bot
    file: str
    loops: Loops


def copper_layers(board: Board) -> list[CopperLayer]:
    outlines = copper.of_board(board)
    layers = []
    for number, loops in enumerate(outlines, 1):
        if number == 1:
            side = "Top"
            suffix = "gtl"
        elif number == len(outlines):
            side = "Bot"
            suffix = "gbl"
        else:
            side = "Inr"
            suffix = f"g{number - 1}"
        layers.append(CopperLayer(f"L{number}", side, f"lens_L{number}.{suffix}", loops))
    return layers


# gerber_writer and ezdxf are imported where used, so that --help and refusals need neither.


def gerber_path(loop: NDArray) -> "gerber_writer.Path":
    import gerber_writer

    corners = loop.round(DIGITS).tolist()
    path = gerber_writer.Path()
    path.moveto(tuple(corners[-1]))
    for x, y in corners:
        path.lineto((x, y))
    return path


def gerber_text(layer: "gerber_writer.DataLayer") -> str:
    # gerber-writer puts the X2 attributes into comments, where not every CAM program looks.
    return re.sub(r"G04 #@! (T[FA]\..*|TD)\*", r"%\1*%", layer.dumps_gerber()) + "\n"


def is_hole(loop: NDArray) -> bool:
    """Whether a loop runs clockwise, which makes its area, the integral of x dy, negative."""
    x, y = loop.T
    return bool(x @ np.diff(y, prepend=y[-1]) < 0)


def copper_gerber(name: str, side: str, loops: Loops) -> str:
    """Dark regions for copper and clear ones for holes, each painted over those before it."""
    import gerber_writer

    layer = gerber_writer.DataLayer(f"Copper,{name},{side}")
    for loop in loops:
        layer.add_region(gerber_path(loop), "Conductor", negative=is_hole(loop))
    return gerber_text(layer)


def profile_gerber(edge: NDArray) -> str:
    import gerber_writer

    layer = gerber_writer.DataLayer("Profile,NP")  # not plated
    layer.add_traces_path(gerber_path(edge), PROFILE_LINE_MM, "Profile")
    return gerber_text(layer)


def write_dxf(path: Path, layers: list[CopperLayer], edge: NDArray) -> None:
    """Closed polylines on the layers L1, L2, ... and OUTLINE."""
    from ezdxf.filemanagement import new

    drawing = new("R2000", units=DXF_MM)
    space = drawing.modelspace()
    outlines = {layer.name: layer.loops for layer in layers}
    outlines["OUTLINE"] = [edge]
    for number, (name, loops) in enumerate(outlines.items()):
        drawing.layers.add(name, color=number % DXF_COLOURS + 1)
        for loop in loops:
            # Adding points one by one is slow. Each has x, y, two line widths and a bulge.
            points = np.zeros((len(loop), 5))
            points[:, :2] = loop.round(DIGITS)
            polyline = space.add_lwpolyline([], close=True, dxfattribs={"layer": name})
            polyline.lwpoints.set(points)
    # ezdxf works out neither the extents nor a view.
    space.reset_extents((*edge.min(axis=0), 0), (*edge.max(axis=0), 0))
    drawing.set_modelspace_vport(height=1.1 * np.ptp(edge))
    with files.atomic(path) as scratch:
        drawing.saveas(scratch)


def thickness_columns(thickness_mm: float) -> str:
    if not thickness_mm:
        return f"{'modelled as thin':26}"
    return f"{thickness_mm:8.4f} mm {thickness_mm / MM_PER_UNIT['mil']:8.2f} mil  "


def finished_thicknesses_mm(stack: Stack) -> list[float]:
    """Of each layer. In the stack file a slab runs to the middle of buried copper."""
    thicknesses = [getattr(layer, "thickness", stack.copper_thickness) for layer in stack.layers]
    for n in range(1, len(stack.layers) - 1):
        if isinstance(stack.layers[n], Sheet):
            thicknesses[n - 1] -= stack.copper_thickness / 2
            thicknesses[n + 1] -= stack.copper_thickness / 2
    return [thickness * stack.mm for thickness in thicknesses]


def slab_row(stack: Stack, slab: Slab, thickness_mm: float) -> str:
    material = f"eps_r {slab.eps_r:g}, tan_delta {slab.tan_delta:g} at {stack.freq_ghz:g} GHz"
    return f"    {thickness_columns(thickness_mm)}dielectric, {material}"


def sheet_row(stack: Stack, sheet: Sheet, file: str) -> str:
    material = f"FILM of {sheet.sheet_ohm:g} ohm/square" if sheet.sheet_ohm else "copper"
    return f"    {thickness_columns(stack.copper_thickness * stack.mm)}{material}, {file}"


def stackup(board: Board, layers: list[CopperLayer]) -> str:
    """The sheet that goes with the order."""
    stack = board.layout.stack
    gerber_files = (layer.file for layer in layers)
    rows = []
    thicknesses_mm = finished_thicknesses_mm(stack)
    for layer, thickness_mm in zip(stack.layers, thicknesses_mm, strict=True):
        if isinstance(layer, Slab):
            rows.append(slab_row(stack, layer, thickness_mm))
        else:
            rows.append(sheet_row(stack, layer, next(gerber_files)))
    x_mm, y_mm = np.ptp(board.edge, axis=0)
    trace_mm, gap_mm = clearance.of_cells(stack, board.w).min(axis=0)
    return STACKUP.format(
        x_mm=x_mm,
        y_mm=y_mm,
        trace_mm=trace_mm,
        gap_mm=gap_mm,
        layers="\n".join(rows),
        finished_mm=sum(thicknesses_mm),
    )


def write(folder: Path, board: Board) -> None:
    """Write stackup.txt, gerber.zip and lens.dxf."""
    layers = copper_layers(board)
    files.write_text(folder / "stackup.txt", stackup(board, layers))
    with (
        files.atomic(folder / "gerber.zip") as scratch,
        ZipFile(scratch, "w", ZIP_DEFLATED) as archive,
    ):
        for layer in layers:
            archive.writestr(layer.file, copper_gerber(layer.name, layer.side, layer.loops))
        archive.writestr("lens_outline.gko", profile_gerber(board.edge))
        archive.write(folder / "stackup.txt", "stackup.txt")
    write_dxf(folder / "lens.dxf", layers, board.edge)
