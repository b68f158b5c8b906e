"""Import understands a file or refuses it, and never loses what was imported before."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cell
import ingest
import mom
from cell import PAPER
from common import headings, responses
from common.errors import BadInput
from exchange import interpolation

DATA = Path(__file__).parent / "data"
LEGS = "w1,w2,w3,w4,w5"
CELL = "0.6096,0.4318,0.3556,0.127,0.4064"
PARAMETERS = "w1=0.6096; w2=0.4318; w3=0.3556; w4=0.127; w5=0.4064"
T = 0.949068 - 0.0276j  # of that cell
LUT = np.loadtxt(DATA / "hfss_lut.csv", delimiter=",", skiprows=1)
LUT_W = (LUT[:, :5] / 0.0254).round()
LUT_T = LUT[:, 6] - 1j * LUT[:, 7]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run ingest.py in an empty folder, and return what it saved."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        options = ["--port-mm", "0", "0", "--out", "o.npz"]
        monkeypatch.setattr(sys, "argv", ["ingest.py", *map(str, words), *options])
        ingest.main()
        return responses.load("o.npz")

    return run


def save(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def table(w, t, name="a.csv"):
    lines = [f"{LEGS},freq_ghz,s21_re,s21_im"]
    for legs, x in zip(w * 0.0254, t, strict=True):
        lines.append(",".join(f"{value:.8g}" for value in (*legs, 20, x.real, -x.imag)))
    return save(name, "\n".join(lines))


def cst_block(parameters, t=T):
    heading = '#"Frequency / GHz"\t"S2,1 [Re]"\t"S2,1 [Im]"'
    return f"#Parameters = {{{parameters}}}\n{heading}\n#------\n20\t{t.real}\t{-t.imag}\n"


def assert_is_the_tables(data, count):
    assert len(data.w) == count
    rows = [LUT_W.tolist().index(legs) for legs in data.w.tolist()]
    np.testing.assert_allclose(data.t[:, 0], LUT_T[rows], atol=1e-4)


# Runs and their cells


def run_files(pattern, numbers=range(1, 13), first=1):
    texts = {n: (DATA / f"run_ids/cell_RunID_{n}.s2p").read_text() for n in numbers}
    return sorted(save(pattern.format(n - 1 + first), text) for n, text in texts.items())


@pytest.mark.parametrize("listing", ["sweep_cst.txt", "navigator.csv"])
@pytest.mark.parametrize(
    "pattern",
    ["cell_RunID_{}.s2p", "Run ID {:03}.s2p", "v2_20GHz_{}.s2p", "cell ({}).s2p", "r{}/s21.s2p"],
)
def test_files_join_their_cells_by_run_number(run, pattern, listing):
    assert_is_the_tables(run(*run_files(pattern), DATA / "run_ids" / listing), 12)


def test_runs_may_be_missing_or_follow_earlier_ones(run):
    sweep = DATA / "run_ids/sweep_cst.txt"
    assert_is_the_tables(run(*run_files("a_{}.s2p", [1, 2, 10, 12]), sweep), 4)
    assert_is_the_tables(run(*run_files("b_{}.s2p", first=95), sweep), 12)


@pytest.mark.parametrize("spelling", ["3D Run ID=", "Run ID = ", "run_no=0"])
def test_a_run_number_among_the_parameters(run, spelling):
    listing = save("cells.csv", f"{LEGS},Run\n0,0,0,0,0,1\n{CELL},7\n")
    assert_is_the_tables(run(save("a.txt", cst_block(f"{spelling}7")), listing), 1)


@pytest.mark.parametrize(
    "pattern, numbers, first, cause",
    [
        ("cell_{:c}.s2p", range(1, 13), ord("a"), "order of files is no guide"),
        ("cell_{}.s2p", range(1, 13), 0, "does not say which"),
        ("cell_{}.s2p", [3, 4], 1, "does not say which"),
    ],
)
def test_doubtful_run_numbers_are_refused(run, pattern, numbers, first, cause):
    with pytest.raises(BadInput, match=cause):
        run(*run_files(pattern, numbers, first), DATA / "run_ids/sweep_cst.txt", "--no-check")


# Angles of incidence


@pytest.mark.parametrize(
    "column, value",
    [
        ("theta_scan [deg]", "30"),
        ("$q [deg]", "30"),
        ("q [rad]", "0.5"),
        ("q (°)", "30"),
        ("q []", "30deg"),
        ("AOI", "30"),
        ("scan angle", "30"),
        ("th_inc", "-30"),
        ("phi [deg]", "30"),
        ("theta", ""),
    ],
)
def test_a_column_that_may_be_an_angle_is_refused(run, column, value):
    text = f"{LEGS},{column},freq_ghz,s21_re,s21_im\n{CELL},{{}},20,{T.real},{-T.imag}\n"
    with pytest.raises(BadInput, match="normal incidence"):
        run(save("a.csv", text.format(value)), "--no-check")
    assert_is_the_tables(run(save("a.csv", text.format(0)), "--no-check"), 1)


@pytest.mark.parametrize("more", ["Theta1=5", "q=30 deg", "theta=0; alpha=30", "elevation=a"])
def test_a_parameter_that_may_be_an_angle_is_refused(run, more):
    with pytest.raises(BadInput, match="normal incidence"):
        run(save("a.txt", cst_block(f"{PARAMETERS}; {more}")), "--no-check")


def test_other_parameters_are_no_angles(run):
    more = "theta=0; phi=90; sub_th=0.8; range=30; inc=2mm; alpha=30"
    path = save("a.txt", cst_block(f"{PARAMETERS}; {more}"))
    assert_is_the_tables(run(path, "--unrelated", "Alpha"), 1)


@pytest.mark.slow
def test_oblique_results_are_refused_whatever_the_file_says(run):
    with pytest.raises(BadInput, match="theta_scan = 30deg"):
        run(DATA / "scan_angle.csv")
    nameless = (DATA / "scan_angle.csv").read_text().replace("theta_scan [deg]", "q")
    with pytest.raises(BadInput, match="incidence at about 30 deg"):
        run(save("a.csv", nameless))


# Headings


@pytest.mark.parametrize(
    "heading",
    [
        "pow(mag(s(2,1)),2) []",
        "sqrt(mag(s(2,1))) []",
        "ang_deg(s(2,1))-8 [deg]",
        "ang_deg(s(2,1))-phase [deg]",
        "mag(s(2,1))/2",
        "mag(s(2,1))/mag(s(1,1))",
        "abs(db(s(2,1)))",
        "re(conj(s(2,1)))",
        "db10(s(2,1))",
        "-db(s(2,1))",
        "1-mag(s21)",
        "deriv(ang_deg(s21))",
        "s21_mag_squared",
        "s21_mag2",
        "s21_mag [%]",
        "s21_re_im",
        "s2,1_normalised [magnitude]",
        "szmin(1),zmax(1) [magnitude] smoothed",
    ],
)
def test_a_heading_that_is_partly_understood_is_not_read(heading):
    assert headings.parse(heading)[:2] == (f"'{heading}'", "")


@pytest.mark.parametrize(
    "heading, part",
    [
        ("db20(s(2,1))_1 []", "db"),
        ("cang_deg(s(2,1)) [deg] - w1='1mm' $w2='2 mm'", "deg"),
        ("ang_deg(s(2,1)) [rad]", "rad"),
        ("re(s(2,1)) [] - setup1 : sweep", "re"),
        ("s2,1 (w1=0.5, w2=1) [magnitude in db]", "db"),
        ("s2,1 (mesh pass=2) [real part]", "re"),
        ("s-parameters\\s2,1/abs,linear", "mag"),
        ("|s21| (db)", "db"),
        ("s21 angle (°)", "deg"),
        ("phase_s21_rad", "rad"),
    ],
)
def test_plain_headings_are_read(heading, part):
    assert headings.parse(heading)[:2] == ("s(2:1,1:1)", part)


@pytest.mark.parametrize(
    "name, cause",
    [
        ("expression.csv", r"not understood: 'pow\(mag"),
        ("mixed_columns.csv", "s21_db with s21_deg"),
        ("angle_word.csv", "s21_deg or s21_rad"),
        ("hfss_05.csv", "19.8 and 20.2 GHz are too far apart"),
    ],
)
def test_refusals_give_the_remedy(run, name, cause):
    with pytest.raises(BadInput, match=cause):
        run(DATA / name, "--no-check")


@pytest.mark.parametrize(
    "words",
    [
        "ratio_beside.csv",
        "mesh_pass.txt",
        "named_ports.s4p --curve S31",
        "option_order.s2p",
        "information.ts",
    ],
)
def test_ordinary_files_are_read(run, words):
    name, *options = words.split()
    assert run(DATA / name, *options).t[0, 0] == pytest.approx(T, abs=1e-4)


def test_a_position_that_is_no_transmission_is_refused(run):
    with pytest.raises(BadInput, match="not a co-polar transmission"):
        run(DATA / "named_ports.s4p", "--curve", "S21")


def test_the_last_mesh_pass_counts_wherever_it_stands(run):
    passes = [cst_block(f"{PARAMETERS}; Mesh Pass={n}", T * n / 10) for n in (1, 10, 2)]
    assert_is_the_tables(run(save("a.txt", "".join(passes))), 1)


ROW = f"{CELL},20,0.9,0.1"
REFUSED = {
    "w1 = 'n/a' is not": f"w1 [mm],w2,w3,w4,w5,freq_ghz,s21_re,s21_im\nn/a{ROW[6:]}",
    "neither linear nor dB": f"{LEGS},f_ghz,s21_mag,s21_deg\n{ROW}\n0,0,0,0,0,20,-1,0",
    "'f0 .ghz.' is not a frequency": f"{LEGS},f0 [GHz],s21_re,s21_im\n{ROW}",
    "two columns are named w1": f"w1,{LEGS},freq_ghz,s21_re,s21_im\n1,{ROW}",
    "repeats a cell with er = 3.1": f"$er [],{LEGS},freq_ghz,s21_re,s21_im\n3,{ROW}\n3.1,{ROW}",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_doubtful_tables_are_refused(run, cause):
    with pytest.raises(BadInput, match=cause):
        run(save("a.csv", REFUSED[cause]), "--no-check")


def test_parts_in_two_conventions_are_not_joined(run):
    power = save("a.csv", f"{LEGS},t2\n{CELL},0.9")
    phase = save("b.csv", f"{LEGS},s21_deg\n{CELL},40")
    with pytest.raises(BadInput, match="one kind of curve"):
        run(power, phase, "--no-check")


def test_a_repeat_of_the_magnitude_alone_is_noted(run):
    both = save("a.csv", f"{LEGS},s21_mag,s21_deg\n{CELL},0.9,40")
    again = save("b.csv", f"{LEGS},s21_mag\n{CELL},0.91")
    assert "duplicated; the last is kept" in run(both, again, "--no-check").meta["notes"]


def test_snapping_counts_the_digits_as_written(run):
    path = save("a.csv", f"{LEGS},s21_re,s21_im\n0.33,0.3300,3.300e-1,330um,0.330,0.9,0")
    off_grid = 0.33 / 0.0254
    np.testing.assert_allclose(run(path, "--no-check").w, [[13, off_grid, off_grid, 13, 13]])


@pytest.mark.parametrize("stride", [2, 4, 8])
def test_what_is_interpolated_is_close(stride):
    freq_ghz = np.linspace(19.6, 20.4, 33)
    wanted = 16 + stride // 2
    errors = []
    for t in mom.solve(PAPER, LUT_W, freq_ghz).t:
        try:
            samples = (freq_ghz[::stride], t[::stride])
            got = interpolation.interpolate("", *samples, freq_ghz[[wanted]], design_ghz=20)
            errors.append(abs(got[0] - t[wanted]))
        except BadInput:
            assert stride == 8
    assert max(errors) < 1.2 * interpolation.MAX_ERROR


# The comparison


@pytest.mark.parametrize("order", ["54321", "52341", "14325", "21345", "23451", "31524"])
def test_another_order_of_params_is_caught(run, order):
    with pytest.raises(BadInput, match="--params") as caught:
        run(DATA / "hfss_lut.csv", "--params", *(f"w{n}" for n in order))
    assert "--port-mm" not in str(caught.value)


def test_the_order_is_confirmed_or_said_to_be_untestable(run, capsys):
    run(DATA / "hfss_lut.csv")
    assert "fits better than its reverse" in capsys.readouterr().out
    symmetric = LUT_W[::6, [0, 1, 2, 1, 0]]
    run(table(symmetric, mom.transmission(PAPER, symmetric)))
    assert "untestable on these cells, against its reverse" in capsys.readouterr().out


MISJOINED = {
    "by name": [0, 9, 10, 11, 1, 2, 3, 4, 5, 6, 7, 8],
    "slipped": np.roll(range(12), 1),
    "slipped far": np.roll(range(12), 5),
    "backwards": range(11, -1, -1),
    "two exchanged": [0, 1, 7, 3, 4, 5, 6, 2, 8, 9, 10, 11],
}


@pytest.mark.parametrize("turn", [1, 1j])
@pytest.mark.parametrize("kind", MISJOINED)
def test_no_option_hides_results_of_other_cells(run, kind, turn):
    with pytest.raises(BadInput) as caught:
        run(table(LUT_W[::6], LUT_T[::6][list(MISJOINED[kind])] * turn))
    if turn == 1:
        assert not any(word in str(caught.value) for word in ("--port", "--flip", "--no-check"))


def test_the_printed_difference_covers_weak_cells_too(run, capsys):
    t = LUT_T.copy()
    weakest = abs(t).argmin()
    t[weakest] *= 0.9
    run(table(LUT_W, t))
    ours = mom.transmission(PAPER, LUT_W[[weakest]])[0]
    assert (
        f"at worst {abs(ours) ** 2 - 0.81 * abs(LUT_T[weakest]) ** 2:.3f}"
        in capsys.readouterr().out
    )


# Results accumulate


def test_results_add_up(run, capsys):
    first = run(DATA / "hfss40.csv")
    assert len(run(DATA / "hfss_last5.csv").w) == 40
    assert "35 earlier cells kept, 0 added, 5 replaced" in capsys.readouterr().out
    more = table(LUT_W[:5], LUT_T[:5], "more.csv")
    both = run(more)
    assert "40 earlier cells kept, 5 added, 0 replaced" in capsys.readouterr().out
    assert len(both.w) == 45 and (both.t[:35] == first.t[:35]).all()
    assert len(both.meta["inputs"]) == 3
    assert (run(more).t == both.t).all()
    newer = run(table(first.w[:1], np.array([0.5j])), "--no-check")
    assert len(newer.w) == 45 and newer.t[-1, 0] == pytest.approx(0.5j)


def test_an_export_read_again_takes_back_its_cells(run):
    path = table(LUT_W[:3], LUT_T[:3])
    run(path, "--no-check", "--params", "w5", "w4", "w3", "w2", "w1")
    assert_is_the_tables(run(path), 3)


def test_cells_outside_a_new_grid_stay(run):
    run(DATA / "hfss40.csv", "--stack", DATA / "mine.toml", "--no-check")
    data = run(table(LUT_W[:2], LUT_T[:2]), "--stack", DATA / "mine_legmin4.toml", "--no-check")
    assert len(data.w) == 42 and data.stack == cell.load_stack(DATA / "mine.toml")


ONE_CELL = responses.Response(PAPER, LUT_W[:1], np.array([20.0]), LUT_T[:1, None], {})
OUTSIDE = ONE_CELL._replace(meta={"source": "outside"})
OTHERS = {
    "results of fullwave": ONE_CELL._replace(meta={"source": "fullwave"}),
    "another board, with period": OUTSIDE._replace(stack=replace(PAPER, period=(121, 121))),
    "at 19 GHz, not 20 GHz": OUTSIDE._replace(freq_ghz=np.array([19.0])),
    "not an .npz file": None,
}


@pytest.mark.parametrize("cause", OTHERS)
def test_any_other_output_is_left_alone_before_any_work(run, cause):
    save("o.npz", "notes")
    if OTHERS[cause]:
        responses.save("o.npz", OTHERS[cause])
    before = Path("o.npz").read_bytes()
    with pytest.raises(BadInput, match=f"{cause}.*another --out"):
        run("no such file.csv")
    assert Path("o.npz").read_bytes() == before
