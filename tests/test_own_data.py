"""The paper's method on a user's own tables, judged by the closed form that made them."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, copy_out

from common import own_data, phases, responses, tables
from common.errors import BadInput

NAMES = ["Gap", "L"]
CORE = ["layers_sa", "surrogate", "generator", "select", "finetune", "decode", "eval", "pipeline"]


def simulate(w, detuning=0.0):
    """An all-pass with a loss. Gap is in metres and on a grid; L is continuous and may be < 0."""
    gap, length = w.T
    return (1 - 3e5 * gap) * np.exp(1j * (length + 1e6 * gap + detuning))


def drawn(count, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.integers(1, 8, count) * 1e-7, rng.uniform(-3.3, 3.3, count)])


def write(path, w, t):
    tables.write(path, [*NAMES, "t_re", "t_im"], np.column_stack([w, t.real, t.imag]))


def table(folder):
    rows = list(csv.DictReader((folder / "lut.csv").read_text().splitlines()))
    assert list(rows[0]) == ["target_deg", *NAMES, "t2", "phase_deg", "note"]
    assert len(rows) == 72 and all("predicted" in row["note"] for row in rows)
    return np.array([[float(row[name]) for name in NAMES] for row in rows])


@pytest.mark.slow
def test_the_core_alone_makes_a_table_near_the_best(tmp_path, call):
    copy_out(tmp_path, *[f"{x}.py" for x in (*CORE, "mamba", "train", "cell")], "common", "kernels")
    write(tmp_path / "mine.csv", drawn(1500), simulate(drawn(1500)))
    command = "pipeline.py --data mine.csv --params Gap L --size smoke --steps 400 --width 32"
    done = subprocess.run([sys.executable, *command.split()], cwd=tmp_path, capture_output=True)
    assert done.returncode in (0, 3) and b"held-out cells" in done.stdout, done.stderr

    run = next((tmp_path / "runs").iterdir())
    w = table(run)
    assert np.isin(np.round(w[:, 0] * 1e7, 5), range(1, 8)).all()
    field = np.real(simulate(w) * np.exp(-1j * np.radians(phases.TABLE_DEG)))
    assert field.mean() > 0.97 - 0.02
    limited = ["--leg-min", 3e-7, -9, "--out", run / "one.npz"]
    assert "Gap" in call("decode.py", "--dir", run, "--phase", 200, *limited, status=None)
    assert responses.load(run / "one.npz").w[:, 0].min() > 2.9e-7
    for refused in ("lens.py --diameter-mm 50 --plane-wave", "decode.py --phase 0 --rank robust"):
        out = tmp_path / ("x.npz" if "decode" in refused else "lens")
        with pytest.raises(SystemExit, match="no crosses"):
            call(*refused.split(), "--dir", run, "--out", out)


@pytest.mark.slow
def test_two_fidelities(tmp_path, call, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("coarse.csv", drawn(600), simulate(drawn(600)))
    command = "pipeline.py --data fine.csv --coarse coarse.csv --params Gap L --dir run"
    command += " --size smoke --steps 150 --budget 150"
    with pytest.raises(SystemExit, match="0"):
        call(*command.split())
    w = np.loadtxt("run/to_solve.csv", delimiter=",", skiprows=1)
    write("fine.csv", w, simulate(w, detuning=0.2))
    printed = call(*command.split(), status=None)
    assert "unchanged: surrogate.py train" in printed
    table(Path("run"))
    rows = [line.split("|") for line in Path("run/eval.md").read_text().splitlines()]
    error_deg = {row[1].strip(): row[2].split("/")[0] for row in rows if len(row) == 6}
    assert float(error_deg["this run"]) < float(error_deg["coarse data alone"])


W = drawn(30)
T = simulate(W)
S = T.conj()
FORMS = {
    "ours": {"t2": abs(T) ** 2, "phase_deg": np.angle(T, deg=True)},
    "dB": {"S21_db": 20 * np.log10(abs(S)), "S21_deg": np.angle(S, deg=True)},
    "radians": {"s21_mag": abs(S), "s21_rad": np.angle(S), "s11_mag": 0 * abs(S)},
    "HFSS": {"Freq [GHz]": 0 * abs(S) + 5, "re(S(2,1)) []": S.real, "im(S(2,1)) []": S.imag},
    "by column": {"t_re_5": T.real, "t_im_5": T.imag, "t_re_6": T.imag, "t_im_6": T.real},
}


def assert_read(path):
    data = own_data.read(path, NAMES, freq_ghz=5)
    assert len(data.w) == len(W) and data.t[:, 0] == pytest.approx(simulate(data.w), abs=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_transmission(tmp_path, form):
    tables.write_columns(tmp_path / "a.csv", {"l [mm]": W[:, 1], "GAP": W[:, 0], **FORMS[form]})
    assert_read(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "arrays", [{"Gap": W[:, 0], "L": W[:, 1], "t": T}, {"w": W, "s21": S[:, None], "freq_ghz": [5]}]
)
def test_arrays(tmp_path, arrays):
    np.savez(tmp_path / "a.npz", **arrays)
    assert_read(tmp_path / "a.npz")


@pytest.mark.parametrize(
    "text, cause",
    [
        ("gap,l,t2\n1,2,0.5\n", "no transmission with its phase"),
        ("gap,l,t2,phase_deg\n1,2,50,0\n2,3,50,0\n", "no cell has gain"),
        ("gap,l,t2,phase_deg\n1,2,0.5,0\n1,2,0.5,90\n", "is a parameter missing"),
        ("gap,l,t2,phase_deg\n1,2,0.5,0\n1,3,0.5,0\n", "Gap is always 1"),
        ("gap,l,t2,phase_deg\n1,x,0.5,0\n", "line 2: l = 'x'"),
        ("gap,l,f_ghz,t2,phase_deg\n1,2,5,1,0\n2,3,6,1,0\n", "--freq-ghz"),
        ("gap,l,s21_mag,s21_phase\n1,2,1,0.5\n", "degrees or in radians"),
        ("gap,l,s21_mag,s21_deg\n1,2,-3,50\n", "s21_db"),
        ("gap,t2,phase_deg\n1,1,0\n", "the columns Gap, L"),
        ("gap,l,t2,phase_deg\n", "no row"),
        ("gap;l;t2;phase_deg\n900;2;1;0\n1,000;3;1;0\n", "thousands separator"),
    ],
    ids=range(11),
)
def test_bad_tables(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(BadInput, match=f"a.csv.*{cause}"):
        own_data.read(tmp_path / "a.csv", NAMES)


@pytest.mark.parametrize("names", [["a"], ["a", "A"], ["a", "t2"], ["a", "=b"]])
def test_bad_names(names):
    with pytest.raises(BadInput, match="--params"):
        own_data.read(ROOT / "examples/resonators.csv", names)


def test_failed_runs_are_left_out_and_counted(tmp_path):
    (tmp_path / "a.csv").write_text("gap,l,t2,phase_deg\n1,2,1,0\n2,3,,\n3,4,1,9\n")
    with pytest.warns(UserWarning, match="1 rows lack values"):
        assert len(own_data.read(tmp_path / "a.csv", NAMES).w) == 2
