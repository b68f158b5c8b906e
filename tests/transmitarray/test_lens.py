"""Predictions against closed forms; Gerber and DXF read back against the solved rectangles."""

import json
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from unittest import mock

import ezdxf
import numpy as np
import pytest
from conftest import ROOT, refusal, script
from gerbonara import ExcellonFile, GerberFile, LayerStack
from matplotlib.path import Path as Polygon
from scipy.special import j1

import cell
import mom
from cell import PAPER, Cross, Rules, Sheet, Slab
from common import files, responses
from design.tolerances import Deviation
from transmitarray import (
    assessment,
    choice,
    clearance,
    copper,
    feed,
    formats,
    ideal,
    optics,
    order,
    prediction,
)
from transmitarray.feed import PLANE_WAVE, Feed
from transmitarray.layout import Aperture, Board, lattice, lay_out
from transmitarray.optics import Beam, Lens

WAVELENGTH = cell.C_MM_GHZ / 20
# Oblong and covered, with an L that shows a mirror, strips that join up, and a slot that leaves
# an island.
ELL = Sheet("copper", ((-1.0, -0.9, -0.6, 0.8), (-1.0, -0.9, 0.4, -0.6), (-1.5, 1.0, 1.5, 1.25)))
RING = Sheet(
    "opening", ((-1, -1, 0.8, -0.7), (-1, 0.6, 0.8, 0.9), (-1, -1, -0.7, 0.9), (0.5, -1, 0.8, 0.9))
)
BOARD = Slab(1.5, 3.0, 0.001)
ODD = cell.Stack("mm", 20.0, (3.0, 2.6), 0.018, 5.8e7, Cross(0.2, 0.2, 0, 1.6, 0.1), ())
ODD = replace(ODD, layers=(BOARD, Sheet(), BOARD, ELL, BOARD, RING, BOARD, Sheet(), BOARD))
SMALL = replace(ODD, layers=(Sheet(), BOARD, Sheet(), BOARD, Sheet()))


def disc(diameter_mm, stack=PAPER):
    return lay_out(stack, Aperture(diameter_mm, diameter_mm, is_round=True))


def predict(lens, t):
    """The ideal's figures and cuts, if the sites transmit t."""
    nominal = optics.Condition(20.0, Deviation(), feed.Y)
    with mock.patch.object(ideal, "transmission", return_value=t):
        found = prediction.as_ideal(lens, None, nominal)
        figures = assessment.beam_figures(lens, None, nominal, found)
    return found._replace(figures={**figures, "gain_dbi": found.gain_dbi})


def perfect(lens):
    """The prediction for lossless cells of exactly the right phase."""
    return predict(lens, np.exp(-1j * np.angle(optics.paths(lens, 20.0))))


def test_uniform_rectangle():
    layout = lay_out(PAPER, Aperture(153, 92))
    figures = perfect(Lens(layout, PLANE_WAVE, Beam())).figures
    x, y = np.array([50, 30]) * PAPER.period[0] * PAPER.mm
    assert len(layout.xy_mm) == 1500
    assert figures["gain_dbi"] == pytest.approx(
        10 * np.log10(4 * np.pi * x * y / WAVELENGTH**2), abs=1e-6
    )
    assert figures["side_lobe_db"] == pytest.approx(-13.26, abs=0.1)
    assert figures["beamwidth_along_deg"] == pytest.approx(
        np.degrees(0.886 * WAVELENGTH / x), rel=0.005
    )
    assert figures["beamwidth_across_deg"] == pytest.approx(
        np.degrees(0.886 * WAVELENGTH / y), rel=0.005
    )


@pytest.mark.parametrize("focal_mm", [None, 1500])
def test_airy_pattern_in_the_far_field_and_at_a_focus(focal_mm):
    layout = disc(180)
    prediction = perfect(Lens(layout, PLANE_WAVE, Beam(focus_mm=focal_mm or optics.FAR_MM)))
    figures = prediction.figures
    cuts = prediction.cuts
    area = len(layout.xy_mm) * layout.cell_mm2
    near = (abs(cuts.angle_deg) < 20) & (cuts.angle_deg != 0)
    u = 2 * np.pi / WAVELENGTH * np.sqrt(area / np.pi) * np.sin(np.radians(cuts.angle_deg[near]))
    for cut_dbi in (cuts.along_dbi, cuts.across_dbi):
        field = 10 ** ((cut_dbi[near] - figures["gain_dbi"]) / 20)
        assert abs(field - abs(2 * j1(u) / u)).max() < 0.01
    assert figures["side_lobe_db"] == pytest.approx(-17.57, abs=0.3)
    if focal_mm:
        assert figures["focus_gain_db"] == pytest.approx(
            20 * np.log10(area / WAVELENGTH / focal_mm), abs=0.05
        )


@pytest.mark.parametrize(("q", "focal_mm"), [(2, 80), (6, 150)])
def test_spillover_and_taper_of_a_cos_q_feed(q, focal_mm):
    layout = disc(160)
    figures = perfect(Lens(layout, Feed(focal_mm, q), Beam())).figures
    tan = np.sqrt(len(layout.xy_mm) * layout.cell_mm2 / np.pi) / focal_mm
    cos = 1 / np.hypot(1, tan)
    spillover = 1 - cos ** (2 * q + 1)
    assert figures["spillover"] == pytest.approx(spillover, abs=0.001)
    # The aperture field is cos^(q + 3/2) and the element of area sin / cos^3.
    both = 2 * (2 * q + 1) * ((1 - cos ** (q - 0.5)) / (q - 0.5) / tan) ** 2
    assert figures["taper"] == pytest.approx(both / spillover, abs=0.002)
    ideal = (np.pi * 160 / WAVELENGTH) ** 2
    assert 10 ** (figures["gain_dbi"] / 10) == pytest.approx(figures["aperture_efficiency"] * ideal)


def test_default_feed_lights_the_rim_10_db_down():
    q = feed.default_q(Aperture(100, 100, is_round=True), 70)
    cos = 70 / np.hypot(70, 50)
    assert 20 * np.log10(cos**q * cos) == pytest.approx(-10)


def test_a_wedge_of_delay_steers_towards_its_thick_end():
    layout = lay_out(PAPER, Aperture(150, 150))
    along = layout.xy_mm @ [np.cos(np.radians(60)), np.sin(np.radians(60))]
    wedge = np.exp(2j * np.pi / WAVELENGTH * along * np.sin(np.radians(30)))
    cuts = predict(Lens(layout, PLANE_WAVE, Beam(20, 60)), wedge).cuts
    assert cuts.angle_deg[cuts.along_dbi.argmax()] == pytest.approx(30, abs=0.25)
    broadside = 4 * np.pi * len(along) * layout.cell_mm2 / WAVELENGTH**2
    scanned = broadside * np.cos(np.radians(30))
    assert 10 ** (cuts.along_dbi.max() / 10) == pytest.approx(scanned, rel=0.005)


def test_two_bit_cells_lose_the_quantisation_loss():
    layout = disc(200)
    lens = Lens(layout, Feed(100, feed.default_q(layout.aperture, 100)), Beam(17, 25))
    t = 0.9 * 1j ** np.arange(4)
    chosen = choice.choose(np.outer(optics.paths(lens, 20.0), t)).chosen
    figures = predict(lens, t[chosen]).figures
    assert figures["phase"] == pytest.approx(np.sinc(1 / 4) ** 2, abs=0.01)
    assert figures["transmission"] == pytest.approx(0.81)


@pytest.mark.parametrize("seed", range(5))
def test_choice_matches_trying_every_lens(seed):
    terms = np.random.default_rng(seed).normal(size=(6, 4, 2)) @ [1, 1j]
    best = abs(sum(np.ix_(*terms))).max()
    chosen, gain_db = choice.choose(terms)
    assert abs(terms[range(6), chosen].sum()) == pytest.approx(best, rel=1e-3)
    assert gain_db == pytest.approx(20 * np.log10(best), abs=0.01)


def test_narrowest_trace_and_gap():
    legs = [[0] * 5, [9, 1, 9, 9, 9], [3] * 5, [4] * 5, [5] * 5, [80] * 5, [106.448] * 5]
    # The last gap is from cap tip to cap tip.
    expected = [[4, 12], [1, 4], [3, 4], [4, 4], [4, 4], [4, 4], [4, 2**0.5]]
    assert clearance.of_cells(PAPER, np.array(legs)) / PAPER.mm == pytest.approx(
        np.array(expected), abs=1e-3
    )


@pytest.mark.parametrize(
    ("kind", "rects", "expected"),
    [
        ("copper", [(-1, -1, 0, 0), (0.03, 0.04, 1, 1)], (0.2, 0.05)),
        ("copper", [(-1, 0.04, 0, 1), (0.03, -1, 1, 0)], (0.2, 0.05)),
        ("copper", [(-1, -1, 0, 0), (0, 0, 1, 1)], (0, 0)),
        ("opening", [(-1, -1, 0, 0), (0, 0, 1, 1)], (0, 0)),
        ("copper", [(-1, -1, 1, 0), (-1, 0, 0, 0.01)], (0.2, 0.2)),  # a step is not narrow
        ("copper", [], (0.2, 0.2)),
        ("copper", [(-1.48, -1, 1.47, 1)], (0.2, 0.05)),  # to the next cell
        ("opening", [(-1.42, -0.05, 1.35, 0.05)], (0.08, 0.1)),  # a web of 0.23, cut at the rim
        ("opening", [], (0.2, 0.2)),
    ],
)
def test_narrowest_on_fixed_sheets(kind, rects, expected):
    stack = replace(ODD, layers=(Sheet(), BOARD, Sheet(kind, tuple(rects))))
    assert clearance.of_cells(stack, np.array([[1.0]]))[0] == pytest.approx(expected, abs=1e-5)


def gerber_loops(text):
    """(corners, dark) of each region, in the file's order."""
    return [(np.array(x.outline), x.polarity_dark) for x in GerberFile.from_string(text).objects]


def dxf_loops(path):
    """The header's tags and {layer: [corners]}, straight from the group codes."""
    lines = [line.strip() for line in path.read_text().splitlines()]
    tags = list(zip(lines[::2], lines[1::2], strict=True))
    layers = {}
    starts = [n for n, tag in enumerate(tags) if tag[0] == "0"]
    for entity in (
        tags[a:b] for a, b in zip(starts, starts[1:], strict=False) if tags[a][1] == "LWPOLYLINE"
    ):
        assert dict(entity)["70"] == "1", "not closed"
        corners = np.array(
            [float(value) for code, value in entity if code in ("10", "20")]
        ).reshape(-1, 2)
        layers.setdefault(dict(entity)["8"], []).append(corners)
    return {a[1]: b[1] for a, b in zip(tags, tags[1:], strict=False) if a[0] == "9"}, layers


def inside(corners, points):
    return Polygon(np.vstack([corners, corners[:1]]), closed=True).contains_points(points)


def check_artwork(folder, stack, xy, w):
    """Compare both formats with the solved rectangles, all round every corner and at random."""
    archive = zipfile.ZipFile(folder / "gerber.zip")
    header, dxf = dxf_loops(folder / "lens.dxf")
    assert (header["$INSUNITS"], header["$MEASUREMENT"]) == ("4", "1")
    sheets = stack.sheets
    legs = iter(w.T)
    assert list(dxf) == [f"L{n + 1}" for n in range(len(sheets))] + ["OUTLINE"]
    for n, sheet in enumerate(sheets, 1):
        shapes = (
            [cell.cross_rects(stack, x) for x in next(legs)]
            if sheet.kind == "cross"
            else [sheet.rects] * len(xy)
        )
        rects = np.vstack(
            [
                np.array(shape) * stack.mm + np.tile(at, 2)
                for shape, at in zip(shapes, xy, strict=True)
            ]
        )
        corners = rects[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 1, 2)
        points = (corners + 1e-5 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])).reshape(-1, 2)
        points = np.vstack(
            [points, np.random.default_rng(n).uniform(-1.3, 1.3, (4000, 2)) * abs(corners).max()]
        )
        solved = (
            ((rects[:, :2] < points[:, None]) & (points[:, None] < rects[:, 2:])).all(-1).any(-1)
        )
        if sheet.kind == "opening":
            solved = ~solved & (
                abs(points[:, None] - xy) < np.array(stack.period) * stack.mm / 2
            ).all(-1).any(-1)

        (name,) = [name for name in archive.namelist() if f"_L{n}." in name]
        text = archive.read(name).decode()
        image = np.zeros(len(points), bool)
        side = "Top" if n == 1 else "Bot" if n == len(sheets) else "Inr"
        assert f"G04 #@! TF.FileFunction,Copper,L{n},{side}*" in text and "%MOMM*%" in text
        assert text.count("G36*") == text.count("G37*")
        for loop, dark in gerber_loops(text):
            image[inside(loop, points)] = dark
        assert np.array_equal(image, solved)
        assert np.array_equal(sum(inside(loop, points) for loop in dxf[f"L{n}"]) % 2, solved)
        assert all(inside(dxf["OUTLINE"][0], loop).all() for loop in dxf[f"L{n}"])
    return dxf


@pytest.mark.parametrize("stack", [PAPER, ODD], ids=["paper", "odd"])
def test_artwork_is_the_solved_copper(stack, tmp_path):
    layout = disc(16, stack)
    w = np.random.default_rng(0).choice(stack.legs, (len(layout.places), stack.depth))
    w[:3, 0] = 0, stack.cross.trace / 2, stack.cross.trace
    order.write(tmp_path, Board(layout, w, margin_mm=2.0))
    dxf = check_artwork(tmp_path, stack, layout.xy_mm, w)
    assert len(dxf["L1"]) == len(w) and [len(loop) for loop in dxf["L1"][:4]] == [12, 28, 12, 28]
    assert np.hypot(*dxf["OUTLINE"][0].T) == pytest.approx(10, abs=1e-5)
    header = ezdxf.readfile(tmp_path / "lens.dxf").header
    assert [*header["$EXTMIN"], *header["$EXTMAX"]] == pytest.approx([-10, -10, 0, 10, 10, 0])
    board = LayerStack.open(tmp_path / "gerber.zip")
    assert len(board.copper_layers) == len(dxf) - 1
    assert np.array(board.outline.bounding_box()) == pytest.approx(
        np.array([[-10.05] * 2, [10.05] * 2])
    )
    rows = (
        (tmp_path / "stackup.txt").read_text().split("source\n")[1].split("BOTTOM")[0].splitlines()
    )
    is_copper = np.array(["dielectric" not in row for row in rows])
    assert is_copper.sum() == len(stack.sheets) and is_copper[0] == (stack is PAPER)
    # Buried copper takes its room from the slabs, and outer copper stands on the faces.
    outer = sum(isinstance(layer, Sheet) for layer in (stack.layers[0], stack.layers[-1]))
    finished_mm = (
        sum(x.thickness for x in stack.slabs) + outer * stack.copper_thickness
    ) * stack.mm
    listed_mm = np.array([float(row.split()[0]) for row in rows])
    assert listed_mm[is_copper] == pytest.approx(stack.copper_thickness * stack.mm, abs=1e-4)
    assert listed_mm.sum() == pytest.approx(finished_mm, abs=5e-4)
    assert f"Finished thickness {finished_mm:.4f} mm" in (tmp_path / "stackup.txt").read_text()
    if stack is PAPER:  # the paper's own cores, and a film between each two
        assert [row.split()[2] for row in rows if "core" in row] == ["30.00"] * 4
        assert sum("bond" in row for row in rows) == 3
    assert not ezdxf.readfile(tmp_path / "lens.dxf").audit().has_errors
    _, one_cell = dxf_loops(tmp_path / "cell.dxf")
    assert list(one_cell) == list(dxf) and len(one_cell["L1"]) == 1
    if stack is ODD:  # one strip a row beside the Ls; one plane, with a hole and an island a cell
        strips = len(np.unique(layout.places[:, 1]))
        assert (len(dxf["L2"]), len(dxf["L3"])) == (len(w) + strips, 1 + 2 * len(w))


@pytest.mark.filterwarnings("error::SyntaxWarning", "error::UserWarning")
def test_air_gaps_make_a_package_for_each_board(tmp_path):
    air = Slab(5.0, 1.0)
    stack = replace(
        SMALL, layers=(Sheet(), BOARD, air, Sheet(), BOARD, Sheet(), air, BOARD, Sheet())
    )
    layout = disc(30, stack)
    order.write(tmp_path, Board(layout, np.full((len(layout.places), 4), 1.0), margin_mm=12.0))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(order.file_names(stack))
    for number, copper_files in enumerate([["L1.gtl"], ["L2.gtl", "L3.gbl"], ["L4.gbl"]], 1):
        archive = zipfile.ZipFile(tmp_path / f"gerber_board{number}.zip")
        archive.extractall(folder := tmp_path / str(number))
        assert [name[5:] for name in archive.namelist() if "_L" in name] == copper_files
        assert not list(folder.glob("*.txt")) and len(LayerStack.open(folder).copper_layers) == 2
        job = json.loads((folder / "lens.gbrjob").read_text())
        assert job["GeneralSpecs"]["BoardThickness"] == pytest.approx(
            1.5 + 0.018 * len(copper_files)
        )
        assert all((folder / entry["Path"]).exists() for entry in job["FilesAttributes"])
        assert len(GerberFile.open(folder / "lens_mark.gto").objects) == 1 + number
        holes = np.array(
            [
                (x.x, x.y, x.tool.diameter)
                for x in ExcellonFile.open(folder / "lens_NPTH.drl").objects
            ]
        )
        assert np.hypot(*holes[:, :2].T) == pytest.approx(21, abs=0.01)
        # No turn and no flip puts the pins' holes on themselves.
        pins = holes[holes[:, 2] == 2, :2] @ [1, 1j]
        spacers = holes[holes[:, 2] > 2, :2] @ [1, 1j]
        swapped = spacers.conj() * pins.prod() / 21**2
        assert len(pins) == 2 and abs(swapped[:, None] - spacers).min() > 1
        if shutil.which("gerbv"):
            drawn = [path for path in folder.iterdir() if path.suffix not in (".md", ".gbrjob")]
            command = ["gerbv", "-x", "png", "-o", tmp_path / "x.png", *drawn]
            assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    assert (tmp_path / "assembly.txt").read_text().count("5.000 mm of air") == 2


@pytest.mark.parametrize("seed", range(10))
def test_outlines_paint_any_raster_again(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.random((12, 12)) < 0.3 + seed / 20
    lines = np.cumsum(rng.uniform(0.1, 1, 13))
    i, j = np.nonzero(pixels)
    rects = np.column_stack([lines[i], lines[j], lines[i + 1], lines[j + 1]])
    loops = copper.outermost_first(copper.outline(copper.union(rects)))
    middle = (lines[1:] + lines[:-1]) / 2
    points = np.dstack(np.meshgrid(middle, middle, indexing="ij")).reshape(-1, 2)
    image = np.zeros(144, bool)
    for loop, dark in gerber_loops(formats.gerber_regions("Copper,L1,Top", loops)):
        image[inside(loop, points)] = dark
    assert np.array_equal(image, pixels.ravel())


@pytest.mark.parametrize("period", [120.448, 100.0025, 1 / 3])
def test_a_plane_has_no_cracks_where_the_period_is_no_whole_number_of_nanometres(period):
    stack = replace(PAPER, period=(period, period))
    (loop,) = copper.fixed_sheet(stack, Sheet("opening"), lattice(30, 31))
    assert len(loop) == 4
    assert np.ptp(loop, axis=0) == pytest.approx(np.array([30, 31]) * period * stack.mm, abs=1e-6)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A table of which two cells have a leg of half the trace, and a pool."""
    folder = tmp_path_factory.mktemp("run")
    pool_w = np.array([0.1, 0.6, 1.4])[np.indices((3, 3, 3)).reshape(3, -1).T]
    pool_t = mom.transmission(SMALL, pool_w)
    rows = [0, 4, 13, 14, 16, 22, 26]
    meta = {"source": "fullwave"}
    table = responses.Response(SMALL, pool_w[rows], np.array([20.0]), pool_t[rows, None], meta)
    responses.save(folder / "lut.npz", table, pool_w=pool_w, pool_t=pool_t)
    return folder


def test_failing_cells_are_replaced_from_the_pool(run):
    table = responses.load(run / "lut.npz")
    arrays, _ = files.load_arrays(run / "lut.npz")
    lut = choice.load_lut(run / "lut.npz")

    def label(w):
        return mom.transmission(SMALL, w)

    w, replaced = choice.etchable(lut.with_rules(Rules(0.2, 0.2)), label)
    good = arrays["pool_t"][arrays["pool_w"].min(axis=1) >= 0.2]
    stand_ins = {
        max(good, key=lambda x: abs(x) * np.cos(np.angle(x / old))) for old in table.t[:2, 0]
    }
    assert replaced == 2 and w.min() >= 0.2
    assert set(label(w).round(9)) == set(np.round([*stand_ins, *table.t[2:, 0]], 9))
    w, replaced = choice.etchable(lut.with_rules(Rules(0.1, 0.2)), label)
    assert replaced == 0 and np.array_equal(w, table.w)


def test_fixed_shapes_are_drawn_and_get_no_figure_but_the_ideals(tmp_path):
    stack = replace(ODD, layers=(Sheet(), BOARD, Sheet("copper", ((-0.3, -0.3, 0.3, 0.3),))))
    w = np.array([[0.2], [0.6]])
    meta = {"source": "fullwave"}
    table = responses.Response.at_design_frequency(stack, w, mom.transmission(stack, w), meta)
    responses.save(tmp_path / "lut.npz", table)
    options = ["--diameter-mm", 12, "--focal-mm", 18, "--q", 2, "--out", tmp_path]
    assert "expect less gain" in script("lens.py", "--dir", tmp_path, *options)
    sites = np.genfromtxt(tmp_path / "sites.csv", delimiter=",", names=True)
    xy = np.column_stack([sites["x_mm"], sites["y_mm"]])
    check_artwork(tmp_path, stack, xy, sites["w1"][:, None])

    figures = json.loads((tmp_path / "lens.json").read_text())
    r = np.hypot(np.hypot(*xy.T), 18)
    field = np.sqrt(10 / (4 * np.pi * r**2) * (18 / r) ** 5 * sites["t2"])
    total = field @ np.exp(2j * np.pi * (r / WAVELENGTH + sites["phase_deg"] / 360)) * 3.0 * 2.6
    expected_dbi = 10 * np.log10(4 * np.pi * abs(total / WAVELENGTH) ** 2)
    assert figures["ideal_gain_dbi"] == pytest.approx(expected_dbi, abs=1e-4)
    assert "gain_dbi" not in figures and (tmp_path / "lens.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--diameter-mm 2 --focal-mm 50", "too small for a whole cell"),
        ("--diameter-mm 5000 --focal-mm 5000", "over the limit"),
        ("--diameter-mm 50 --focal-mm -5", "--focal-mm: -5 is outside"),
        ("--diameter-mm 50 --focal-mm 3", "degrees off the axis"),
        ("--diameter-mm 5 --focal-mm 1", "too small a spot"),
        ("--diameter-mm 50", "needs --focal-mm"),
        ("--diameter-mm 50 --plane-wave --beam-deg 90 0", "theta = 90"),
        ("--diameter-mm 50 --focal-mm 50 --min-gap-mm 0.3", "no cell keeps to"),
        ("--diameter-mm 50 --focal-mm 50 --stack other.toml", "another stack"),
        ("--diameter-mm 50 --focal-mm 50 --dir nowhere", "lut.npz"),
    ],
)
def test_refusals(run, tmp_path, options, cause):
    (tmp_path / "other.toml").write_text(
        'unit = "mm"\nfreq_ghz = 28\nperiod = 2\n[[layer]]\nopening = []\n'
    )
    assert cause in refusal(
        "lens.py", "--dir", run, "--out", "lens", *options.split(), cwd=tmp_path
    )
    assert not (tmp_path / "lens").exists()


def imported_by(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()


def test_the_command_needs_no_torch():
    assert "torch" not in imported_by("lens")


def test_the_artwork_needs_no_prediction():
    models = {"mom.array", "transmitarray.optics", "transmitarray.prediction"}
    assert not models.intersection(imported_by("transmitarray.order"))
