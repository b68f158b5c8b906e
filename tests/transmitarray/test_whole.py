"""Whole lenses: their laws and limits, the estimate, the slopes, and the design."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tomli_w
from conftest import refusal

import mom
from cell import Cross, Sheet, Slab, Stack
from common import responses
from common.errors import BadInput
from design.tolerances import Deviation, as_made
from mom.array import reception, solver
from transmitarray import assessment, beams, choice, design, feed, optimise, prediction, whole
from transmitarray.feed import PLANE_WAVE, Feed, X, Y
from transmitarray.layout import Aperture, Layout, lay_out
from transmitarray.optics import Beam, Condition, Lens

S = Sheet()
CORE = Slab(1.2, 3.0, 0.001)
STACK = Stack(
    "mm", 20.0, (4.0, 4.0), 0.035, 5.8e7, Cross(0.4, 0.4, 0, 2.4, 0.4), (S, CORE, S, CORE, S)
)
LOSSLESS = replace(STACK, conductivity=0.0, layers=(S, Slab(1.2, 3.0), S, Slab(1.2, 3.0), S))
NOMINAL = Condition(20.0, Deviation(), Y)
COS_4_DB = {deg: 80 * np.log10(np.cos(np.radians(deg))) for deg in range(0, 90, 5)}
HORN = "theta_deg,e_plane_db,h_plane_db\n" + "".join(
    f"{deg},{db:.4f},{db:.4f}\n" for deg, db in COS_4_DB.items()
)


def disc(diameter_mm, stack=STACK):
    return lay_out(stack, Aperture(diameter_mm, diameter_mm, is_round=True))


def random_cells(layout, mirrors=(False, False), seed=0):
    w = np.random.default_rng(seed).choice([0.4, 0.8, 2.4], (layout.is_listed(mirrors).sum(), 3))
    return w[layout.originals(mirrors)]


@pytest.mark.parametrize(
    ("source", "beam", "pol"),
    [
        (Feed(20, 3), Beam(), "y"),
        (PLANE_WAVE, Beam(20, 40), "rhcp"),
        (PLANE_WAVE, Beam(focus_mm=30), "x"),
    ],
)
def test_all_power_is_passed_reflected_or_guided_without_loss(source, beam, pol):
    layout = disc(26, LOSSLESS)
    condition = NOMINAL._replace(jones=feed.POLARISATIONS[pol][0])
    lens = Lens(layout, source, beam, pol)
    w = random_cells(layout)
    found = prediction.by_whole_solve(lens, w, condition)
    assert abs(found.figures["absorbed"]) < 0.006 and found.figures["guided"] > 0.01
    # By reciprocity the receiver's own wave gives the gain too.
    assert whole.gain_dbi(lens, w, condition) == pytest.approx(found.gain_dbi, abs=0.1)


@pytest.mark.parametrize("diameter_mm", [22, 26], ids=["odd", "even"])
def test_mirrors_change_nothing(diameter_mm, monkeypatch):
    layout = disc(diameter_mm)
    lens = Lens(layout, Feed(20, 3), Beam(15, 30))
    w = random_cells(layout, (True, True))
    assert layout.mirrors_of(w) == (True, True)
    folded = prediction.by_whole_solve(lens, w, NOMINAL)
    monkeypatch.setattr(Layout, "mirrors_of", lambda *_: (False, False))
    plain = prediction.by_whole_solve(lens, w, NOMINAL)
    assert folded.gain_dbi == pytest.approx(plain.gain_dbi, abs=0.05)
    assert folded.leaving == pytest.approx(plain.leaving, abs=0.002)


def test_a_lens_is_reciprocal():
    layout = disc(26)
    w = random_cells(layout)
    (path,) = whole.paths_of(Lens(layout, Feed(20, 3), Beam(25, 70)), NOMINAL, (False, False))
    back = path._replace(incident=path.returned, returned=path.incident)
    there, again = (x.amplitude(x.solver(w, 1e-4).solve(x.incident)) for x in (path, back))
    assert there == pytest.approx(again, rel=1e-3) and abs(there - path.direct) > 0.1


@pytest.mark.slow
def test_a_large_patch_of_one_cell_tends_to_the_periodic_answer():
    cell = np.array([[0.8, 0.4, 0.8]])
    expected = mom.transmission(STACK, cell)[0]
    errors = []
    for size_mm in (24, 128):
        layout = lay_out(STACK, Aperture(size_mm, size_mm))
        w = cell.repeat(len(layout.places), axis=0)
        found = prediction.by_whole_solve(Lens(layout, PLANE_WAVE, Beam()), w, NOMINAL)
        errors.append(abs(found.leaving.sum() / found.arriving.sum() - expected))
    assert errors[1] < min(0.03, errors[0] / 2)


def test_a_board_of_next_to_nothing_gives_the_feeds_own_pattern():
    air = replace(
        STACK, freq_ghz=2.0, copper_thickness=0.0, conductivity=0.0, layers=(S, Slab(1.2, 1.0))
    )
    lens = Lens(disc(14, air), Feed(200, 2), Beam())
    found = prediction.by_whole_solve(
        lens, np.zeros((len(lens.layout.places), 1)), NOMINAL._replace(freq_ghz=2.0)
    )
    within = abs(found.cuts.angle_deg) < 70
    expected_dbi = 10 * np.log10(10 * np.cos(np.radians(found.cuts.angle_deg[within])) ** 4)
    for cut_dbi in (found.cuts.along_dbi, found.cuts.across_dbi):
        assert cut_dbi[within] == pytest.approx(expected_dbi, abs=0.01)
    assert found.figures["passed"] == pytest.approx(1, abs=1e-3)


def test_a_board_that_is_a_little_off_needs_no_tables_of_its_own():
    layout = disc(22)
    w = random_cells(layout, (True, True))
    deviation = Deviation(0, 1.03, 1.05)
    made = Layout(as_made(STACK, w, deviation)[0], layout.aperture, layout.places)
    shared, nominal = (
        whole.gain_dbi(Lens(layout, Feed(20, 3), Beam()), w, NOMINAL._replace(deviation=x))
        for x in (deviation, Deviation())
    )
    own = whole.gain_dbi(Lens(made, Feed(20, 3), Beam()), w, NOMINAL)
    assert abs(shared - own) < abs(nominal - own) / 5


def test_slopes_against_solving_each_change():
    stack = replace(STACK, cross=replace(STACK.cross, leg_step=0.01))
    layout = disc(22, stack)
    (path,) = whole.paths_of(Lens(layout, Feed(20, 3), Beam()), NOMINAL, (True, True))
    w = random_cells(layout, (True, True))[layout.is_listed((True, True))].clip(max=0.8)
    found = reception.changes(path, w, w[None] + 0.01, 1e-4)
    for site, sheet in ((0, 0), (1, 1), (4, 2)):
        longer = w.copy()
        longer[site, sheet] += 0.01
        change = path.amplitude(path.solver(longer, 1e-5).solve(path.incident)) - found.amplitude
        assert found.by_leg[0, site, sheet] == pytest.approx(change, rel=0.1)


def test_the_preconditioner_changes_only_the_number_of_steps(monkeypatch):
    layout = disc(44)
    w = random_cells(layout)
    (path,) = whole.paths_of(Lens(layout, Feed(30, 3), Beam()), NOMINAL, (False, False))
    results = []
    for probe_steps in (12, 400):
        monkeypatch.setattr(solver, "PROBE_STEPS", probe_steps)
        one = path.solver(w, 1e-3)
        results.append((path.amplitude(one.solve(path.incident)), one.steps, one.coarse))
    (fast, few, coarse), (slow, many, none) = results
    assert fast == pytest.approx(slow, abs=0.01) and few < 0.7 * many and coarse and not none


def test_circular_polarisation_of_a_square_lens_is_its_linear_one():
    layout = disc(26)
    w = np.where(layout.radius_mm[:, None] < 6, 0.8, 0.4) * np.ones(3)
    lens = Lens(layout, Feed(20, 3), Beam())
    x, y, left = (
        prediction.by_whole_solve(lens, w, NOMINAL._replace(jones=jones))
        for jones in (X, Y, *feed.POLARISATIONS["lhcp"])
    )
    assert [x.gain_dbi, left.gain_dbi] == pytest.approx([y.gain_dbi] * 2, abs=0.02)
    assert left.figures["axial_ratio_db"] < 0.05
    assert prediction.axial_ratio_db(3, 1j) == pytest.approx(20 * np.log10(2))
    assert np.vdot(beams.crossed((0.6, 0.8j)), (0.6, 0.8j)) == 0


def test_a_shallow_steered_design_starts_no_worse_than_the_table(run, tmp_path):
    lut = choice.load_lut(run / "lut.npz")
    lens = Lens(disc(44), Feed(32, 5), Beam(25, 0))
    demands = assessment.Demands(None, None, Deviation())
    started = design.with_neighbours(lens, lut, demands, optimise.Budget(0, tmp_path / "x", []), 0)
    # The mounting moves so small a lens's gain by tenths of a dB, so take the one designed for.
    parts = design.whole_parts(lens, [NOMINAL], (False, False))
    problem = optimise.Problem(STACK, STACK.legs, parts, threads=1)
    own_db, started_db = (
        optimise.evaluate(problem, STACK.tokens(x.w).astype(int))[0].item()
        for x in (design.from_table(lens, lut, demands), started)
    )
    assert (started.w == 0).any() and started_db > own_db


def test_quick_solves_whole_what_no_table_made():
    lens = Lens(disc(44), Feed(30, 3), Beam())
    own_cells = np.random.default_rng(0).choice(STACK.legs, (len(lens.layout.places), 3))
    assert assessment.method_for(lens, own_cells, is_quick=True) == prediction.WHOLE
    assert assessment.method_for(lens, random_cells(lens.layout), True) == prediction.ESTIMATE


def test_a_horn_of_cos_q_is_that_feed_however_it_is_saved(tmp_path):
    cos_theta = np.cos(np.radians(np.arange(0, 70, 3.3)))
    header, *rows = HORN.splitlines()
    both_halves = [f"-{row}" for row in rows[:0:-1]] + rows
    saved = [
        HORN,
        "\ufeffMy horn\n\n" + HORN.replace(",", ";").replace(".", ",").upper(),
        "\n".join([header, *both_halves]),
    ]
    for text in saved:
        (tmp_path / "horn.csv").write_text(text, "utf-8")
        horn = Feed(1, 0, feed.read_horn(tmp_path / "horn.csv"))
        assert horn.planes(cos_theta) == pytest.approx(Feed(1, 4).planes(cos_theta), abs=0.003)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,0,0\n10,-1,-1\n20,-3,-3", "only 3 dB below its peak"),
        ("0,0,0\n10,-1,-1\n10,-3,-3\n30,-20,-20", "stands twice"),
        ("10,0,0\n20,-1,-1\n30,-20,-20", "must run from 0"),
        ("0,0,-4\n20,-5,-5\n40,-20,-20", "the planes differ"),
        ("-20,0,0\n0,-3,-3\n20,-9,-9\n40,-20,-20", "must face the lens"),
    ],
)
def test_a_doubtful_horn_is_refused(tmp_path, rows, cause):
    (tmp_path / "horn.csv").write_text(f"theta_deg,e_plane_db,h_plane_db\n{rows}\n")
    with pytest.raises(BadInput, match=cause):
        feed.read_horn(tmp_path / "horn.csv")


def test_the_sweep_goes_on_to_both_edges_of_a_parabola():
    def gains(cases):
        return [-(((freq_ghz - 20.3) / 1.5) ** 2) for freq_ghz, _ in cases]

    sweep = assessment.swept(gains, {20.0: -0.04}, Deviation(), 20.0)
    edges = assessment.band_edges(sweep)
    assert [edges["low_1db_ghz"], edges["high_1db_ghz"]] == pytest.approx([18.8, 21.8], abs=0.05)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    w = STACK.legs[np.indices((7, 7, 7)).reshape(3, -1).T]
    responses.save(
        folder / "lut.npz",
        responses.Response.at_design_frequency(
            STACK, w, mom.transmission(STACK, w), {"source": "fullwave"}
        ),
    )
    (folder / "stack.toml").write_text(tomli_w.dumps(STACK.as_dict()))
    return folder


def figures(folder):
    return json.loads((folder / "lens.json").read_text())


@pytest.mark.slow
def test_the_design_gains_resumes_and_is_what_its_layout_does(run, call, tmp_path, monkeypatch):
    optics = ["--focal-mm", 30, "--q", 4]
    lens = ["lens.py", "--dir", run, "--diameter-mm", 44, *optics, "--eps-percent", 0]
    call(*lens, "--table-only", "--out", tmp_path / "table")
    monkeypatch.setattr(optimise, "STEPS", 3)
    call(*lens, "--out", tmp_path / "lens")
    early = figures(tmp_path / "lens")
    monkeypatch.setattr(optimise, "STEPS", 8)
    printed = call(*lens, "--out", tmp_path / "lens")
    late = figures(tmp_path / "lens")
    assert "going on after step 3" in printed and "At the worst corner" in printed
    assert late["steps"] == 8 and late["optimised_by_db"] >= early["optimised_by_db"] >= 0
    assert late["gain_dbi"] > figures(tmp_path / "table")["gain_dbi"] + 0.1
    assert late["worst_corner_dbi"] < late["gain_dbi"] and late["method"] == "whole-lens solve"
    assert 0.9 < late["passed"] + late["reflected"] + late["guided"] < 1

    sites = ["lens.py", "--sites", tmp_path / "lens/sites.csv", *optics]
    call(*sites, "--out", tmp_path / "again")
    assert figures(tmp_path / "again")["gain_dbi"] == pytest.approx(late["gain_dbi"], abs=1e-3)


@pytest.mark.parametrize("effort", ["--table-only", "--minutes=0"])
@pytest.mark.slow
def test_the_estimate_is_near_the_whole_solve(run, call, tmp_path, effort):
    optics = ["--focal-mm", 45, "--q", 5]
    nominal = ["--etch-mil", 0, "--eps-percent", 0, "--thickness-percent", 0]
    call("lens.py", "--dir", run, "--diameter-mm", 60, *optics, *nominal, effort, "--out", tmp_path)
    quick = ["--sites", tmp_path / "sites.csv", "--quick", "--out", tmp_path / "quick"]
    assert "estimate from supercells" in call("lens.py", *optics, *quick)
    assert figures(tmp_path / "quick")["gain_dbi"] == pytest.approx(
        figures(tmp_path)["gain_dbi"], abs=0.3
    )


@pytest.mark.slow
def test_a_band_and_a_lens_too_large_to_solve_whole(run, call, tmp_path, monkeypatch):
    monkeypatch.setattr(optimise, "STEPS", 4)
    monkeypatch.setattr(whole, "MAX_CROSSES", 10)
    lens = ["lens.py", "--dir", run, "--diameter-mm", 44, "--focal-mm", 30, "--etch-mil", 0]
    call(*lens, "--band-ghz", 19.5, 20.5, "--pol", "dual", "--out", tmp_path)
    found = figures(tmp_path)
    assert found["method"].startswith("estimate") and found["optimised_by_db"] >= 0
    sweep = dict(np.loadtxt(tmp_path / "gain.csv", delimiter=",", skiprows=1))
    in_band = [gain for freq_ghz, gain in sweep.items() if 19.5 <= freq_ghz <= 20.5]
    assert found["least_in_band_dbi"] == pytest.approx(min(in_band)) and "passed" not in found


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            "0,0,0.4,0.4,0.4\n3,0,0.4,0.4,0.4",
            "site 2 at x_mm = 3, y_mm = 0 is off the stack's lattice",
        ),
        ("0,0,0.4,0.4,0.4\n0,0,0.8,0.4,0.4", "two sites stand at"),
        ("0,0,0.4,0.4,9", "w3 = 9, outside"),
        ("4000000,0,0.4,0.4,0.4", "over the limit"),
    ],
)
def test_a_faulty_layout_is_refused(run, tmp_path, rows, cause):
    (tmp_path / "a.csv").write_text(f"x_mm,y_mm,w1,w2,w3\n{rows}\n")
    options = ["--stack", run / "stack.toml", "--focal-mm", 30, "--out", tmp_path / "lens"]
    assert cause in refusal("lens.py", "--sites", tmp_path / "a.csv", *options)
    assert not (tmp_path / "lens").exists()


def test_a_table_of_one_phase_and_a_grating_lobe_are_refused(run, tmp_path):
    responses.save(tmp_path / "lut.npz", responses.load(run / "lut.npz").subset([57]))
    options = ["--dir", tmp_path, "--diameter-mm", 150, "--focal-mm", 100, "--out", tmp_path / "x"]
    assert "lack phases" in refusal("lens.py", *options)
    wide = replace(STACK, period=(12.0, 12.0))
    table = responses.load(run / "lut.npz")._replace(stack=wide)
    responses.save(tmp_path / "lut.npz", table)
    assert "grating lobe" in refusal("lens.py", *options, "--beam-deg", 40, 25)
