"""The files for a board house: a package for each physical board, drawings, and the stack-up.

Lengths are in mm about the centre of the board. Every layer is seen from the incident side.
"""

import json
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from cell import MM_PER_UNIT, Sheet, Stack
from common import files
from transmitarray import assembly, clearance, copper, formats
from transmitarray.assembly import Row
from transmitarray.copper import Loops
from transmitarray.layout import SQUARE, Aperture, Board, Layout, period_mm

PACKAGES = "gerber*.zip"
JOB_TYPES = {"copper": "Copper", "film": "Copper", "core": "Dielectric", "bond": "Dielectric"}
BOARD_SHEET = """\
Board {x_mm:.2f} x {y_mm:.2f} mm, {holes}. Narrowest trace {trace_mm:.4f} mm, gap {gap_mm:.4f} mm.
TOP: the incident side, towards the source
{rows}
BOTTOM
Finished thickness {finished_mm:.4f} mm, over any outer copper; the rows add up to it.
"""
NOTES = """\
A dielectric is measured from copper to copper, as pressed. A bond also fills the gaps in copper.
A face with no copper row is etched clear, but for any mark in the margin.
All copper is positive, in mm, at finished size and seen from the top. Do not mirror them.
The copper is a tuned circuit: add no solder mask, plating, nickel finish or copper thieving.
The only legend is the mark in the margin: it is on the incident side, and its arrow points to +y.
"""
ASSEMBLY = """\
Assembly of {count} boards, from the source on. The bars beside an arrow give the board's number.
Turn every mark towards the source, with the arrows the same way.
{rows}
Height over all {height_mm:.3f} mm. A spacer's length is from laminate to laminate, in the margin.
Align the boards on two pins of {pin_mm:g} mm: they fit only one way. Then tighten {screws} M3
screws of nylon, through spacers of nylon. Take the pins out if they are of metal.
"""
CARRIER = (
    "This copper has no laminate in the stack: it needs a carrier film, which was not solved.\n"
)


class Layer(NamedTuple):
    file: str
    function: str  # in Gerber's words
    loops: Loops


def package_names(stack: Stack) -> list[str]:
    count = len(assembly.boards_of(stack))
    return ["gerber.zip"] if count == 1 else [f"gerber_board{n}.zip" for n in range(1, count + 1)]


def file_names(stack: Stack) -> list[str]:
    """All that `write` writes."""
    packages = package_names(stack)
    sheets = ["stackup.txt", "assembly.txt"] if len(packages) > 1 else ["stackup.txt"]
    return [*packages, *sheets, "lens.dxf", "cell.dxf"]


def copper_layers(rows: list[Row], outlines: list[Loops]) -> dict[int, Layer]:
    """Of one board, by the sheets' numbers in the whole stack."""
    sheets = [row.sheet for row in rows if row.sheet]
    layers = {}
    for number, sheet in enumerate(sheets, 1):
        is_underneath = len(sheets) == 1 and len(rows) > 1 and rows[-1].sheet
        if number == 1 and not is_underneath:
            function, suffix = "L1,Top", "gtl"
        elif number == len(sheets):
            function, suffix = f"L{max(number, 2)},Bot", "gbl"
        else:
            function, suffix = f"L{number},Inr", f"g{number - 1}"
        layers[sheet] = Layer(f"lens_L{sheet}.{suffix}", f"Copper,{function}", outlines[sheet - 1])
    return layers


def describe(stack: Stack, row: Row, layers: dict[int, Layer]) -> str:
    material = row.material
    if isinstance(material, Sheet):
        kind = f"FILM of {material.sheet_ohm:g} ohm/square" if material.sheet_ohm else "copper"
        return f"{kind}, {layers[row.sheet].file}"
    laminate = assembly.laminate_of(material)
    name = f", such as {laminate.name}" if laminate and row.kind == "core" else ""
    values = f"eps_r {material.eps_r:g}, tan_delta {material.tan_delta:g} at {stack.freq_ghz:g} GHz"
    return f"dielectric {'core' if row.kind == 'core' else 'bond ply'}, {values}{name}"


def thickness_columns(thickness_mm: float) -> str:
    if not thickness_mm:
        return f"{'modelled as thin':26}"
    return f"{thickness_mm:8.4f} mm {thickness_mm / MM_PER_UNIT['mil']:8.2f} mil  "


def board_sheet(
    board: Board, rows: list[Row], layers: dict[int, Layer], widths: clearance.Widths
) -> str:
    stack = board.layout.stack
    x_mm, y_mm = np.ptp(board.edge, axis=0)
    count = sum(len(holes.xy_mm) for holes in assembly.holes_of(board))
    text = BOARD_SHEET.format(
        x_mm=x_mm,
        y_mm=y_mm,
        holes=f"{count} holes, not plated" if count else "no holes",
        rows="\n".join(
            f"    {thickness_columns(row.mm)}{describe(stack, row, layers)}" for row in rows
        ),
        finished_mm=sum(row.mm for row in rows),
        **widths._asdict(),
    )
    return text if any(row.kind == "core" for row in rows) else text + CARRIER


def assembly_sheet(board: Board) -> str:
    stack = board.layout.stack
    rows = assembly.rows_of(stack)
    packages = iter(package_names(stack))
    lines = []
    for before, row in zip([None, *rows], rows, strict=False):
        material = row.material
        if row.kind == "spacer" and not isinstance(material, Sheet):
            kind = "air, on spacers" if material.eps_r == 1 else f"foam of eps_r {material.eps_r:g}"
            lines.append(f"    {material.thickness * stack.mm:8.3f} mm of {kind}")
        elif before is None or before.kind == "spacer":
            lines.append(f"    the board of {next(packages)}")
    spacers, pins = assembly.holes_of(board)
    return ASSEMBLY.format(
        count=len(package_names(stack)),
        rows="\n".join(lines),
        height_mm=sum(row.mm for row in rows),
        pin_mm=pins.diameter_mm,
        screws=len(spacers.xy_mm),
    )


def job_file(
    board: Board,
    rows: list[Row],
    layers: dict[int, Layer],
    functions: dict[str, str],
    widths: clearance.Widths,
) -> str:
    """The Gerber job file, from which an order form fills itself in."""
    stackup = []
    for row in rows:
        entry = {
            "Type": JOB_TYPES[row.kind],
            "Thickness": round(row.mm, 4),
            "Notes": describe(board.layout.stack, row, layers),
        }
        if not isinstance(row.material, Sheet):
            entry |= {
                "DielectricConstant": row.material.eps_r,
                "LossTangent": row.material.tan_delta,
            }
        stackup.append(entry)
    x_mm, y_mm = np.ptp(board.edge, axis=0).round(3).tolist()
    job = {
        "Header": {"GenerationSoftware": {"Vendor": "MetaMamba", "Application": "lens.py"}},
        "GeneralSpecs": {
            "Size": {"X": x_mm, "Y": y_mm},
            "LayerNumber": max(len(layers), 2),
            "BoardThickness": round(sum(row.mm for row in rows), 4),
        },
        "DesignRules": [
            {
                "Layers": "Outer",
                "MinLineWidth": round(widths.trace_mm, 4),
                "RegionToRegion": round(widths.gap_mm, 4),
            }
        ],
        "FilesAttributes": [
            {"Path": file, "FileFunction": function, "FilePolarity": formats.polarity_of(function)}
            for file, function in functions.items()
        ],
        "MaterialStackup": stackup,
    }
    return json.dumps(job, indent=1) + "\n"


def write_package(
    path: Path,
    board: Board,
    number: int,
    rows: list[Row],
    outlines: list[Loops],
    widths: clearance.Widths,
) -> str:
    """Write the archive of one board, and return its stack-up."""
    layers = copper_layers(rows, outlines)
    drawn = list(layers.values())
    mark = assembly.mark_of(board, number)
    if len(layers) == 1:  # order forms want both faces, and readers no empty file
        side, suffix = ("L2,Bot", "gbl") if drawn[0].file.endswith("gtl") else ("L1,Top", "gtl")
        drawn.append(Layer(f"lens_bare.{suffix}", f"Copper,{side}", mark))
    if mark:
        drawn.append(Layer("lens_mark.gto", "Legend,Top", mark))
    # With no mask file, a house covers the whole board. These open the mask everywhere.
    drawn.append(Layer("lens_no_mask.gts", "Soldermask,Top", [board.edge]))
    drawn.append(Layer("lens_no_mask.gbs", "Soldermask,Bot", [board.edge]))
    contents = {layer.file: formats.gerber_regions(layer.function, layer.loops) for layer in drawn}
    functions = {layer.file: layer.function for layer in drawn}
    contents["lens_outline.gko"] = formats.gerber_profile(board.edge)
    functions["lens_outline.gko"] = "Profile,NP"
    holes = assembly.holes_of(board)
    if holes:
        contents["lens_NPTH.drl"] = formats.excellon(holes, len(layers))
    sheet = board_sheet(board, rows, layers, widths)
    contents["lens.gbrjob"] = job_file(board, rows, layers, functions, widths)
    contents["README.md"] = sheet + NOTES  # order forms take a .txt file for a drill file
    with (
        files.atomic(path) as scratch,
        ZipFile(scratch, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, text in contents.items():
            archive.writestr(name, text)
    return sheet


def by_layer(outlines: list[Loops]) -> dict[str, Loops]:
    return {f"L{n}": loops for n, loops in enumerate(outlines, 1)}


def write_cell(path: Path, stack: Stack, w: np.ndarray) -> None:
    """One cell w (layer,) as a DXF file, with its period as the outline."""
    size_mm = period_mm(stack)
    one_site = Layout(stack, Aperture(*size_mm), np.zeros((1, 2)))
    outlines = copper.of_board(Board(one_site, w[None], margin_mm=0))
    formats.write_dxf(path, by_layer(outlines), SQUARE * size_mm / 2, holes=[])


def write(folder: Path, board: Board) -> None:
    """Write the files of `file_names`."""
    stack = board.layout.stack
    outlines = copper.of_board(board)
    widths = clearance.Widths(*clearance.of_cells(stack, board.w).min(axis=0).tolist())
    names = package_names(stack)
    sheets = []
    for number, (name, rows) in enumerate(zip(names, assembly.boards_of(stack), strict=True), 1):
        sheet = write_package(folder / name, board, number, rows, outlines, widths)
        sheets.append(sheet if len(names) == 1 else f"{name}\n{sheet}\n")
    files.write_text(folder / "stackup.txt", "".join([*sheets, NOTES]))
    if len(names) > 1:
        files.write_text(folder / "assembly.txt", assembly_sheet(board))
    formats.write_dxf(folder / "lens.dxf", by_layer(outlines), board.edge, assembly.holes_of(board))
    write_cell(folder / "cell.dxf", stack, board.w[board.layout.radius_mm.argmin()])
