"""Predictions against closed forms; Gerber and DXF read back and compared with the solved rectangles."""

import json
import zipfile
from argparse import Namespace
from dataclasses import replace

import ezdxf
import numpy as np
import pytest
from conftest import refusal, script
from gerbonara import GerberFile, LayerStack
from matplotlib.path import Path as Polygon
from scipy.special import j1

import artwork
import cell
import fullwave
import lens
import store
from cell import PAPER, Cross, Sheet, Slab

WAVELENGTH = cell.C_MM_GHZ / 20
# Oblong and covered, with an L that shows a mirror, strips that join up, and a slot that leaves an island.
ELL = Sheet("copper", ((-1.0, -0.9, -0.6, 0.8), (-1.0, -0.9, 0.4, -0.6), (-1.5, 1.0, 1.5, 1.25)))
RING = Sheet("opening", ((-1, -1, 0.8, -0.7), (-1, 0.6, 0.8, 0.9), (-1, -1, -0.7, 0.9), (0.5, -1, 0.8, 0.9)))
BOARD = Slab(1.5, 3.0, 0.001)
ODD = cell.Stack("mm", 20.0, (3.0, 2.6), 0.018, 5.8e7, Cross(0.2, 0.2, 0, 1.6, 0.1), ())
ODD = replace(ODD, layers=(BOARD, Sheet(), BOARD, ELL, BOARD, RING, BOARD, Sheet(), BOARD))
SMALL = replace(ODD, layers=(Sheet(), BOARD, Sheet(), BOARD, Sheet()))


def lay_out(stack=PAPER, **options):
    defaults = dict(diameter_mm=None, size_mm=None, focal_mm=None, q=None, plane_wave=False, beam_deg=(0, 0))
    return lens.lay_out(Namespace(**defaults | options, margin_mm=2.0), stack)


def perfect(**options):
    """The prediction for lossless cells of exactly the right phase."""
    design = lay_out(**options)[0]
    return design, *lens.predict(design, 20.0, np.exp(-1j * np.angle(design.incident(20.0) * design.radiated(20.0))))


def test_uniform_rectangle():
    design, figures, _ = perfect(size_mm=(153, 92), plane_wave=True)
    x, y = np.array([50, 30]) * PAPER.period[0] * PAPER.mm
    assert len(design.xy) == 1500
    assert figures["gain_dbi"] == pytest.approx(10 * np.log10(4 * np.pi * x * y / WAVELENGTH**2), abs=1e-6)
    assert figures["directivity_dbi"] == pytest.approx(figures["gain_dbi"])
    assert figures["side_lobe_db"] == pytest.approx(-13.26, abs=0.1)
    assert figures["beamwidth_along_deg"] == pytest.approx(np.degrees(0.886 * WAVELENGTH / x), rel=0.005)
    assert figures["beamwidth_across_deg"] == pytest.approx(np.degrees(0.886 * WAVELENGTH / y), rel=0.005)


@pytest.mark.parametrize("focal_mm", [None, 1500])
def test_airy_pattern_in_the_far_field_and_at_a_focus(focal_mm):
    design, figures, cuts = perfect(diameter_mm=180, plane_wave=True, focal_mm=focal_mm)
    area = len(design.xy) * design.cell_mm2
    near = cuts[(abs(cuts[:, 0]) < 20) & (cuts[:, 0] != 0)]
    u = 2 * np.pi / WAVELENGTH * np.sqrt(area / np.pi) * np.sin(np.radians(near[:, :1]))
    assert abs(10 ** ((near[:, 1:] - figures["gain_dbi"]) / 20) - abs(2 * j1(u) / u)).max() < 0.01
    assert figures["side_lobe_db"] == pytest.approx(-17.57, abs=0.3)
    if focal_mm:
        assert figures["focus_gain_db"] == pytest.approx(20 * np.log10(area / WAVELENGTH / focal_mm), abs=0.05)


@pytest.mark.parametrize(("q", "focal_mm"), [(2, 80), (6, 150)])
def test_spillover_and_taper_of_a_cos_q_feed(q, focal_mm):
    design, figures, _ = perfect(diameter_mm=160, focal_mm=focal_mm, q=q)
    tan = np.sqrt(len(design.xy) * design.cell_mm2 / np.pi) / focal_mm
    cos = 1 / np.hypot(1, tan)
    spillover = 1 - cos ** (2 * q + 1)
    assert figures["spillover"] == pytest.approx(spillover, abs=0.001)
    # The aperture field is cos^(q + 3/2) and the element of area sin / cos^3.
    both = 2 * (2 * q + 1) * ((1 - cos ** (q - 0.5)) / (q - 0.5) / tan) ** 2
    assert figures["taper"] == pytest.approx(both / spillover, abs=0.002)
    ideal = (np.pi * 160 / WAVELENGTH) ** 2
    assert 10 ** (figures["gain_dbi"] / 10) == pytest.approx(figures["aperture_efficiency"] * ideal)


def test_default_feed_lights_the_rim_10_db_down():
    design = lay_out(diameter_mm=100, focal_mm=70)[0]
    cos = 70 / np.hypot(70, 50)
    assert 20 * np.log10(cos**design.q * cos) == pytest.approx(-10)


def test_a_wedge_of_delay_steers_towards_its_thick_end():
    design = lay_out(size_mm=(150, 150), plane_wave=True, beam_deg=(20, 60))[0]
    along = design.xy @ [np.cos(np.radians(60)), np.sin(np.radians(60))]
    _, cuts = lens.predict(design, 20.0, np.exp(2j * np.pi / WAVELENGTH * along * np.sin(np.radians(30))))
    assert cuts[cuts[:, 1].argmax(), 0] == pytest.approx(30, abs=0.25)
    broadside = 4 * np.pi * len(along) * design.cell_mm2 / WAVELENGTH**2
    assert 10 ** (cuts[:, 1].max() / 10) == pytest.approx(broadside * np.cos(np.radians(30)), rel=0.005)


def test_two_bit_cells_lose_the_quantisation_loss():
    design = lay_out(diameter_mm=200, focal_mm=100, beam_deg=(17, 25))[0]
    paths, t = design.incident(20.0) * design.radiated(20.0), 0.9 * 1j ** np.arange(4)
    figures, _ = lens.predict(design, 20.0, t[lens.choose(np.outer(paths, t))[1]])
    assert figures["phase"] == pytest.approx(np.sinc(1 / 4) ** 2, abs=0.01)
    assert figures["transmission"] == pytest.approx(0.81)


@pytest.mark.parametrize("seed", range(5))
def test_choice_matches_trying_every_lens(seed):
    terms = np.random.default_rng(seed).normal(size=(6, 4, 2)) @ [1, 1j]
    best = abs(sum(np.ix_(*terms))).max()
    gain_db, choice = lens.choose(terms)
    assert abs(terms[range(6), choice].sum()) == pytest.approx(best, rel=1e-3)
    assert gain_db == pytest.approx(20 * np.log10(best), abs=0.01)


def test_narrowest_trace_and_gap():
    legs = [[0] * 5, [9, 1, 9, 9, 9], [3] * 5, [4] * 5, [5] * 5, [80] * 5, [106.448] * 5]
    expected = [[4, 12], [1, 4], [3, 4], [4, 4], [4, 4], [4, 4], [4, 2**0.5]]  # the last: from cap tip to cap tip
    assert artwork.finest(PAPER, np.array(legs)) / PAPER.mm == pytest.approx(np.array(expected), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "rects", "expected"),
    [
        ("copper", [(-1, -1, 0, 0), (0.03, 0.04, 1, 1)], (0.2, 0.05)),
        ("copper", [(-1, 0.04, 0, 1), (0.03, -1, 1, 0)], (0.2, 0.05)),
        ("copper", [(-1, -1, 0, 0), (0, 0, 1, 1)], (0, 0)),
        ("copper", [(-1.48, -1, 1.47, 1)], (0.2, 0.05)),  # to the next cell
        ("opening", [(-1.42, -0.05, 1.35, 0.05)], (0.08, 0.1)),  # a web of 0.23, cut at the rim
        ("opening", [], (0.2, 0.2)),
    ],
)
def test_narrowest_on_fixed_sheets(kind, rects, expected):
    stack = replace(ODD, layers=(Sheet(), BOARD, Sheet(kind, tuple(rects))))
    assert artwork.finest(stack, np.array([[1.0]]))[0] == pytest.approx(expected, abs=1e-5)


def gerber_loops(text):
    """(corners, dark) of each region, in the file's order."""
    return [(np.array(x.outline), x.polarity_dark) for x in GerberFile.from_string(text).objects]


def dxf_loops(path):
    """The header's tags and {layer: [corners]}, straight from the group codes."""
    lines = [line.strip() for line in path.read_text().splitlines()]
    tags, layers = list(zip(lines[::2], lines[1::2], strict=True)), {}
    starts = [n for n, tag in enumerate(tags) if tag[0] == "0"]
    for entity in (tags[a:b] for a, b in zip(starts, starts[1:], strict=False) if tags[a][1] == "LWPOLYLINE"):
        assert dict(entity)["70"] == "1", "not closed"
        corners = np.array([float(value) for code, value in entity if code in ("10", "20")]).reshape(-1, 2)
        layers.setdefault(dict(entity)["8"], []).append(corners)
    return {a[1]: b[1] for a, b in zip(tags, tags[1:], strict=False) if a[0] == "9"}, layers


def inside(corners, points):
    return Polygon(np.vstack([corners, corners[:1]]), closed=True).contains_points(points)


def check_artwork(folder, stack, xy, w):
    """Compare both formats with the solved rectangles just inside and outside every corner, and at random points."""
    archive, (header, dxf) = zipfile.ZipFile(folder / "gerber.zip"), dxf_loops(folder / "lens.dxf")
    assert (header["$INSUNITS"], header["$MEASUREMENT"]) == ("4", "1")
    sheets, legs = [layer for layer in stack.layers if isinstance(layer, Sheet)], iter(w.T)
    assert list(dxf) == [f"L{n + 1}" for n in range(len(sheets))] + ["OUTLINE"]
    for n, sheet in enumerate(sheets, 1):
        shapes = [cell.cross_rects(stack, x) for x in next(legs)] if sheet.kind == "cross" else [sheet.rects] * len(xy)
        rects = np.vstack([np.array(shape) * stack.mm + np.tile(at, 2) for shape, at in zip(shapes, xy, strict=True)])
        corners = rects[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 1, 2)
        points = (corners + 1e-5 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])).reshape(-1, 2)
        points = np.vstack([points, np.random.default_rng(n).uniform(-1.3, 1.3, (4000, 2)) * abs(corners).max()])
        solved = ((rects[:, :2] < points[:, None]) & (points[:, None] < rects[:, 2:])).all(-1).any(-1)
        if sheet.kind == "opening":
            solved = ~solved & (abs(points[:, None] - xy) < np.array(stack.period) * stack.mm / 2).all(-1).any(-1)

        (name,) = [name for name in archive.namelist() if f"_L{n}." in name]
        text, image = archive.read(name).decode(), np.zeros(len(points), bool)
        side = "Top" if n == 1 else "Bot" if n == len(sheets) else "Inr"
        assert f"%TF.FileFunction,Copper,L{n},{side}*%" in text and "%MOMM*%" in text
        assert text.count("G36*") == text.count("G37*")
        for loop, dark in gerber_loops(text):
            image[inside(loop, points)] = dark
        assert np.array_equal(image, solved)
        assert np.array_equal(sum(inside(loop, points) for loop in dxf[f"L{n}"]) % 2, solved)
        assert all(inside(dxf["OUTLINE"][0], loop).all() for loop in dxf[f"L{n}"])
    return dxf


@pytest.mark.parametrize("stack", [PAPER, ODD], ids=["paper", "odd"])
def test_artwork_is_the_solved_copper(stack, tmp_path):
    design, filled, edge = lay_out(stack, diameter_mm=16, focal_mm=20)
    w = np.random.default_rng(0).choice(stack.legs, (filled.sum(), stack.depth))
    w[:3, 0] = 0, stack.cross.trace / 2, stack.cross.trace
    artwork.write(tmp_path, artwork.Board(stack, filled, w, edge))
    dxf = check_artwork(tmp_path, stack, design.xy, w)
    assert len(dxf["L1"]) == len(w) and [len(loop) for loop in dxf["L1"][:4]] == [12, 28, 12, 28]
    assert np.hypot(*dxf["OUTLINE"][0].T) == pytest.approx(10, abs=1e-5)
    header = ezdxf.readfile(tmp_path / "lens.dxf").header
    assert [*header["$EXTMIN"], *header["$EXTMAX"]] == pytest.approx([-10, -10, 0, 10, 10, 0])
    board = LayerStack.open(tmp_path / "gerber.zip")
    assert len(board.copper_layers) == len(dxf) - 1
    assert np.array(board.outline.bounding_box()) == pytest.approx(np.array([[-10.05] * 2, [10.05] * 2]))
    rows = (tmp_path / "stackup.txt").read_text().split("source\n")[1].split("BOTTOM")[0].splitlines()
    assert ["dielectric" in row for row in rows] == [isinstance(layer, Slab) for layer in stack.layers]
    expected = [getattr(layer, "thickness", stack.copper_thickness) * stack.mm for layer in stack.layers]
    assert [float(row.split()[0]) for row in rows] == pytest.approx(expected, abs=1e-4)
    if stack is ODD:  # one strip a row beside the Ls; one plane, with a hole and an island a cell
        assert (len(dxf["L2"]), len(dxf["L3"])) == (len(w) + filled.any(axis=0).sum(), 1 + 2 * len(w))


@pytest.mark.parametrize("seed", range(10))
def test_outlines_paint_any_raster_again(seed):
    rng = np.random.default_rng(seed)
    copper, lines = rng.random((12, 12)) < 0.3 + seed / 20, np.cumsum(rng.uniform(0.1, 1, 13))
    middle = (lines[1:] + lines[:-1]) / 2
    points, image = np.dstack(np.meshgrid(middle, middle, indexing="ij")).reshape(-1, 2), np.zeros(144, bool)
    for loop, dark in gerber_loops(artwork.gerber("Copper,L1,Top", artwork.outlines(lines, lines, copper))):
        image[inside(loop, points)] = dark
    assert np.array_equal(image, copper.ravel())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A table of which two cells have a leg of half the trace, and a pool."""
    folder = tmp_path_factory.mktemp("run")
    pool_w = np.array([0.1, 0.6, 1.4])[np.indices((3, 3, 3)).reshape(3, -1).T]
    pool_t = fullwave.solve(SMALL, pool_w, [20.0])[0][:, 0]
    rows = [0, 4, 13, 14, 16, 22, 26]
    table = dict(w=pool_w[rows], freq_ghz=np.array([20.0]), t=pool_t[rows, None])
    cell.save_response(folder / "lut.npz", SMALL, "fullwave", **table, pool_w=pool_w, pool_t=pool_t)
    return folder


def test_failing_cells_are_replaced_from_the_pool(run):
    table, (arrays, _) = cell.load_response(run / "lut.npz"), store.load(run / "lut.npz")
    w, t, replaced = lens.buildable(run / "lut.npz", table, np.array([0.2, 0.2]))
    good = arrays["pool_t"][arrays["pool_w"].min(axis=1) >= 0.2]
    stand_ins = {max(good, key=lambda x: abs(x) * np.cos(np.angle(x / old))) for old in table.t[:2, 0]}
    assert replaced == 2 and w.min() >= 0.2 and set(t) == stand_ins | set(table.t[2:, 0])
    w, _, replaced = lens.buildable(run / "lut.npz", table, np.array([0.1, 0.2]))
    assert replaced == 0 and np.array_equal(w, table.w)


def test_oblique_response_follows_the_solver_from_the_tables_value():
    design, w = lay_out(SMALL, size_mm=(33, 29), focal_mm=25)[0], np.array([[0.6, 0.6, 0.6], [1.4, 0.6, 1.4]])
    calibration = 0.9 * np.exp(0.3j)
    t = calibration * fullwave.solve(SMALL, w, [20.0])[0][:, 0]
    weights, solved = lens.oblique(design, SMALL, w, t, np.array([20.0, 20.5]))
    for x, y, phi, pol in ((0, 0, 0, "te"), (12, 0, 0, "te"), (0, 13, 90, "tm")):
        site = np.hypot(*(design.xy - (x, y)).T).argmin()
        direct = fullwave.solve(SMALL, w, [20.0, 20.5], np.degrees(np.arctan2(x + y, 25)), phi, pol)[0]
        assert abs(np.tensordot(weights[site], solved, 1) - calibration * direct).max() < 0.01
        assert x + y == 0 or abs(calibration * direct[:, 0] - t).max() > 0.05


def test_command_writes_the_lens_that_it_reports(run, tmp_path):
    printed = script("lens.py", "--dir", run, "--diameter-mm", 22, "--focal-mm", 18, "--q", 2, "--out", tmp_path)
    sites = np.genfromtxt(tmp_path / "sites.csv", delimiter=",", names=True)
    xy, w = (np.column_stack([sites[name] for name in names]) for names in (("x_mm", "y_mm"), ("w1", "w2", "w3")))
    assert f"{len(w)}-cell" in printed and w.min() >= 0.2
    check_artwork(tmp_path, SMALL, xy, w)

    figures, r = json.loads((tmp_path / "lens.json").read_text()), np.hypot(np.hypot(*xy.T), 18)
    field = np.sqrt(10 / (4 * np.pi * r**2) * (18 / r) ** 5 * sites["t2"])
    total = (field * np.exp(2j * np.pi * (r / WAVELENGTH + sites["phase_deg"] / 360))).sum() * 3.0 * 2.6
    assert figures["gain_dbi"] == pytest.approx(10 * np.log10(4 * np.pi * abs(total / WAVELENGTH) ** 2), abs=1e-4)
    assert figures["cells_replaced"] == 2
    band = dict(np.loadtxt(tmp_path / "gain.csv", delimiter=",", skiprows=1))
    assert band[20.0] == pytest.approx(figures["gain_dbi"], abs=1e-4)
    assert (tmp_path / "lens.png").read_bytes()[1:4] == b"PNG"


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
    (tmp_path / "other.toml").write_text('unit = "mm"\nfreq_ghz = 28\nperiod = 2\n[[layer]]\nopening = []\n')
    assert cause in refusal("lens.py", "--dir", run, "--out", "lens", *options.split(), cwd=tmp_path)
    assert not (tmp_path / "lens").exists()
