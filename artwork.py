"""A lens's copper for the board house: outlines, narrowest features, Gerber, DXF and a stack-up sheet.

Lengths are in mm about the centre of the board. Every layer is drawn as seen from the lit side.
"""

import re
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import NDArray

import store
from cell import Sheet, Slab, Stack, cross_rects

DIGITS = 6  # Gerber counts nanometres; edges closer than that are one edge
STACKUP = """Board {size[0]:.2f} x {size[1]:.2f} mm, no holes. Narrowest trace {fine[0]:.4f} mm, gap {fine[1]:.4f} mm.
TOP: the lit side, towards the source
{layers}BOTTOM
A dielectric includes its bond film, and runs to the middle of buried copper or the inner face of outer copper.
All files are positive, in mm, at finished size and seen from the top. Do not mirror them.
The copper is a tuned circuit: add no solder mask, legend, plating, nickel finish or copper thieving.
"""


class Board(NamedTuple):
    stack: Stack
    filled: NDArray  # bool (column, row): the places of a centred lattice that hold a cell
    w: NDArray  # (site, layer), in the order of np.argwhere(filled)
    edge: NDArray  # (corner, 2)


def centres(stack: Stack, filled: NDArray) -> NDArray:
    return (np.argwhere(filled) - (np.array(filled.shape) - 1) / 2) * stack.period * stack.mm


def raster(stack: Stack, sheet: Sheet, filled: NDArray, leg: float = 0.0) -> tuple[NDArray, NDArray, NDArray]:
    """A sheet repeated over `filled`, exactly: grid lines x and y on every edge, and copper (x - 1, y - 1) between."""
    rects = np.reshape(cross_rects(stack, leg) if sheet.kind == "cross" else sheet.rects, (-1, 2, 2)) * stack.mm
    lines, inside = [], []
    for ends, count, period in zip(rects.T, filled.shape, np.multiply(stack.period, stack.mm), strict=True):
        edges = np.unique(np.append(ends, [-period / 2, period / 2]).round(DIGITS))
        middle = (edges[1:, None] + edges[:-1, None]) / 2
        inside.append((ends[0] < middle) & (middle < ends[1]))
        offsets = (np.arange(count) - (count - 1) / 2) * period
        lines.append(np.append(offsets[:, None] + edges[:-1], count * period / 2))
    return lines[0], lines[1], np.kron(filled, (inside[0] @ inside[1].T) ^ (sheet.kind == "opening"))


def outlines(x: NDArray, y: NDArray, copper: NDArray) -> list[NDArray]:
    """The corners (corner, 2) of each boundary of a raster: anticlockwise round copper, clockwise round holes.

    The tracing runs from left to right, so a loop comes after every loop that encloses it.
    """
    padded, steps = np.pad(copper, 1), ((1, 0), (0, 1), (-1, 0), (0, -1))
    around = padded[1:, 1:], padded[:-1, 1:], padded[:-1, :-1], padded[1:, :-1]  # a node's pixels: NE, NW, SW, SE
    # An edge leaves a node in heading h with copper on its left and none on its right.
    edges = {(i, j, h) for h in range(4) for i, j in np.argwhere(around[h] & ~around[h - 1]).tolist()}
    loops, seen = [], set()
    for i, j, heading in sorted(edges):
        corners = []
        while (i, j, heading) not in seen:
            seen.add((i, j, heading))
            i, j, before = i + steps[heading][0], j + steps[heading][1], heading
            heading = next(h % 4 for h in (before + 1, before, before - 1) if (i, j, h % 4) in edges)
            corners += [(x[i], y[j])] if heading != before else []
        loops += [np.array(corners)] if corners else []
    return loops


def narrowest(x: NDArray, y: NDArray, solid: NDArray) -> float:
    """The least distance across the True part of a raster: between facing edges, or between facing corners."""
    widths = [np.inf]
    for lines, row in [(x, row) for row in solid.T] + [(y, row) for row in solid]:
        changes = np.flatnonzero(np.diff(row)) + 1
        widths.extend(np.diff(lines[changes])[row[changes[:-1]]])
    for lines, s in ((y, solid), (-y[::-1], solid[:, ::-1])):  # one diagonal, then the other
        nodes, flanked = np.dstack(np.meshgrid(x[1:-1], lines[1:-1], indexing="ij")), s[1:, :-1] & s[:-1, 1:]
        apart = nodes[flanked & ~s[1:, 1:]][:, None] - nodes[flanked & ~s[:-1, :-1]]
        widths.extend(np.linalg.norm(apart[(apart >= 0).all(-1)], axis=-1))
    return min(widths)


def finest(stack: Stack, w: NDArray) -> NDArray:
    """The narrowest trace and the narrowest gap (cell, 2) on any sheet of each cell w (cell, layer), among its like."""
    # A small round board, since the rim cuts through any shape that runs from cell to cell.
    patch = np.hypot(*np.indices((6, 6)) - 2.5) < 2

    def measure(sheet: Sheet, leg: float = 0.0) -> tuple[float, float]:
        x, y, copper = raster(stack, sheet, patch, leg)
        return narrowest(x, y, copper), narrowest(x, y, ~copper)

    legs, index = np.unique(w, return_inverse=True)
    crosses = np.array([measure(Sheet(), leg) for leg in legs])[index.reshape(w.shape)].min(axis=1)
    fixed = [measure(layer) for layer in stack.layers if isinstance(layer, Sheet) and layer.kind != "cross"]
    return np.minimum(crosses, np.reshape(fixed, (-1, 2)).min(axis=0, initial=np.inf))


def copper(board: Board) -> list[list[NDArray]]:
    """The merged outlines of each sheet, from the lit side."""
    stack, legs, layers = board.stack, iter(board.w.T), []
    # A cross touches no neighbour, so each leg length is traced once. Fixed shapes may run from cell to cell.
    crosses = {leg: outlines(*raster(stack, Sheet(), np.ones((1, 1), bool), leg))[0] for leg in np.unique(board.w)}
    for sheet in (layer for layer in stack.layers if isinstance(layer, Sheet)):
        if sheet.kind == "cross":
            layers.append([crosses[leg] + xy for leg, xy in zip(next(legs), centres(stack, board.filled), strict=True)])
        else:
            layers.append(outlines(*raster(stack, sheet, board.filled)))
    return layers


def gerber(function: str, loops: list[NDArray]) -> str:
    """One Gerber X2 file: a thin line for the profile; for copper, dark regions with clear ones for the holes."""
    import gerber_writer

    layer = gerber_writer.DataLayer(function)
    for loop in loops:
        path, (x, y) = gerber_writer.Path(), loop.round(DIGITS).T.tolist()
        path.moveto((x[-1], y[-1]))
        for corner in zip(x, y, strict=True):
            path.lineto(corner)
        if function.startswith("Profile"):
            layer.add_traces_path(path, 0.1, "Profile")
        else:
            layer.add_region(path, "Conductor", negative=bool(np.dot(x, np.diff(y, prepend=y[-1])) < 0))
    # gerber-writer puts the X2 attributes into comments, where not every CAM program looks for them.
    return re.sub(r"G04 #@! (T[FA]\..*|TD)\*", r"%\1*%", layer.dumps_gerber()) + "\n"


def write_dxf(path: Path, layers: dict[str, list[NDArray]]) -> None:
    from ezdxf.filemanagement import new

    drawing = new("R2000", units=4)  # mm, in $INSUNITS and $MEASUREMENT
    for number, (name, loops) in enumerate(layers.items()):
        drawing.layers.add(name, color=number % 7 + 1)
        for loop in loops:
            polyline = drawing.modelspace().add_lwpolyline([], close=True, dxfattribs={"layer": name})
            polyline.lwpoints.set(np.hstack([loop.round(DIGITS), np.zeros((len(loop), 3))]))  # adding points is slow
    edge = layers["OUTLINE"][0]  # ezdxf works out neither the extents nor a view
    drawing.modelspace().reset_extents((*edge.min(0), 0), (*edge.max(0), 0))
    drawing.set_modelspace_vport(1.1 * np.ptp(edge))
    with store.atomic(path) as scratch:
        drawing.saveas(scratch)


def stackup(board: Board, files: list[str]) -> str:
    """The sheet that goes with the order. `files` are the copper layers' Gerber files, from the lit side."""
    stack, names, rows = board.stack, iter(files), ""
    for layer in stack.layers:
        mm = (layer.thickness if isinstance(layer, Slab) else stack.copper_thickness) * stack.mm
        rows += f"    {mm:8.4f} mm {mm / 0.0254:8.2f} mil  " if mm else f"    {'modelled as thin':26}"
        if isinstance(layer, Slab):
            rows += f"dielectric, eps_r {layer.eps_r:g}, tan_delta {layer.tan_delta:g} at {stack.freq_ghz:g} GHz\n"
        else:
            rows += f"{f'FILM of {layer.sheet_ohm:g} ohm/square' if layer.sheet_ohm else 'copper'}, {next(names)}\n"
    return STACKUP.format(size=np.ptp(board.edge, axis=0), fine=finest(stack, board.w).min(axis=0), layers=rows)


def write(folder: Path, board: Board) -> None:
    """Write gerber.zip, stackup.txt and lens.dxf."""
    layers = {f"L{n}": loops for n, loops in enumerate(copper(board), 1)}
    places = [("Top", "gtl"), *(("Inr", f"g{n}") for n in range(1, len(layers) - 1)), ("Bot", "gbl")]
    files = [f"lens_{name}.{suffix}" for name, (_, suffix) in zip(layers, places, strict=False)]
    store.write_text(folder / "stackup.txt", stackup(board, files))
    with store.atomic(folder / "gerber.zip") as scratch, ZipFile(scratch, "w", ZIP_DEFLATED) as archive:
        for n, (name, loops) in enumerate(layers.items()):
            archive.writestr(files[n], gerber(f"Copper,{name},{places[n][0]}", loops))
        archive.writestr("lens_outline.gko", gerber("Profile,NP", [board.edge]))
        archive.write(folder / "stackup.txt", "stackup.txt")
    write_dxf(folder / "lens.dxf", layers | {"OUTLINE": [board.edge]})
