"""Every layout is written from a closed form, as by its solver, and must come back unchanged."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import script
from skrf.io import Touchstone
from skrf.network import s2a

import ingest
import mom
from cell import PAPER, Sheet, Slab
from common import responses
from common.errors import BadInput
from exchange import read_touchstone, sweeps, touchstone

NAMES = ["Wk1", "Wk2", "Wk3", "Wk4", "Wk5"]
FREQ = np.linspace(18, 22, 41)
CO, CROSS, REFLECTED = "SZmin(1),Zmax(1)", "SZmin(2),Zmax(1)", "SZmax(1),Zmax(1)"
HFSS = "S(FloquetPort2:1,FloquetPort1:1)"
PARTS = {
    "mag": np.abs,
    "db": lambda s: 20 * np.log10(abs(s)),
    "deg": lambda s: np.angle(s, deg=True),
    "rad": np.angle,
    "re": np.real,
    "im": np.imag,
}


def truth(w, freq):
    """A made-up t (cell, freq) under exp(-iwt), whose phase wraps inside the band."""
    return (0.3 + w[:, :1] / 160 + (freq - 20) / 50) * np.exp(
        1j * (w @ [1, 2, 3, 4, 5] / 7)[:, None] + 1.7j * freq
    )


def at_ports(t, freq, path_mm):
    """What a solver reports under exp(+jwt), with this much air between its ports and the faces."""
    return t.conj() * np.exp(-2j * np.pi * freq * path_mm / 299.792458)


def rows(*columns, separator="\t"):
    return "".join(
        separator.join(f"{x:.12g}" for x in row) + "\n" for row in zip(*columns, strict=True)
    )


def settings(legs):
    return "; ".join(f"{name}={x * 0.0254:.6g}" for name, x in zip(NAMES, legs, strict=True))


def cst(w, freq, s, tags, order=1, labels=(CROSS, CO, REFLECTED), unit=("GHz", 1)):
    text = ""
    for n in range(len(w))[::order]:
        for label in labels:
            heading = f'#"Frequency / {unit[0]}"' + "".join(
                f'\t"{label} ({n + 1}) [{tag}]"' for tag in tags.values()
            )
            text += f"#Parameters = {{Mesh Pass=3; p=3.06; theta=0; {settings(w[n])}}}\n"
            text += f"{heading}\n#{'-' * 40}\n"
            text += rows(
                freq * unit[1], *(PARTS[part](s[n] * (1 if label == CO else 0.1j)) for part in tags)
            )
    return text


def cst_old(w, freq, s, parts):
    titles = {"db": "abs,dB", "deg": "arg,degrees"}
    return "".join(
        f"\r\n   Frequency / GHz      {CO}/{titles[part]}\r\n{'-' * 70}\r\n"
        + rows(freq, PARTS[part](row), separator="        ").replace("\n", "\r\n")
        for row in s
        for part in parts
    )


def cell_list(w):
    return "Wk1  Wk2  Wk3  Wk4  Wk5\n" + rows(*(w * 0.0254).T, separator="  ")


def navigator(w):
    runs = rows(range(1, len(w) + 1), *w.T * 0.0254, separator=",")
    return f'" 3D Run ID",{",".join(NAMES)}\n{runs}"0",""'


def hfss_long(w, freq, s, functions):
    header = [
        *(f"${x} [um]" for x in NAMES),
        "Phase [deg]",
        "Freq [MHz]",
        "mag(S(FloquetPort1:1,FloquetPort1:1)) []",
    ]
    text = ",".join(f'"{x}"' for x in header + list(functions.values())) + "\n"
    for legs, row in zip(w, s, strict=True):
        fixed = np.outer([*legs * 25.4, 0], np.ones(len(freq)))
        text += rows(
            *fixed, freq * 1e3, freq / 99, *(PARTS[part](row) for part in functions), separator=","
        )
    return text


def hfss_wide(w, freq, s, part):
    def variation(a, b, c, d, e):
        return (
            f"Wk1='{a * 0.0254:g}mm' Wk2='{b:g}mil' Wk3='{c * 25.4:g}um' "
            f"Wk4='{d * 2.54e-5:g}meter' $Wk5='{e:g}mil'"
        )

    header = ",".join(
        ['"Freq [GHz]"', *(f"\"{part}({HFSS}) [] - $er='3' {variation(*legs)}\"" for legs in w)]
    )
    return header + "\n" + rows(freq, *PARTS[part](s), separator=",")


def touchstone_text(head, freq, s, parts, ports=2, place=1):
    values = np.full((ports**2, len(freq)), 0.05 + 0.02j)
    values[place] = s
    return head + rows(freq, *(PARTS[part](x) for x in values for part in parts), separator=" ")


def cst_touchstone(w, freq, s):
    ports = [("Zmax", 1), ("Zmax", 2), ("Zmin", 1), ("Zmin", 2)]
    head = "".join(
        f'! Touchstone port {n} = CST MWS port {p} ("") mode {m}\n'
        for n, (p, m) in enumerate(ports, 1)
    )
    return {
        f"{n}.s4p": touchstone_text(
            f"! Parameters = {{{settings(x)}}}\n{head}# GHz S DB R 0\n",
            freq,
            y,
            ("db", "deg"),
            4,
            8,
        )
        for n, (x, y) in enumerate(zip(w, s, strict=True))
    }


def hfss_touchstone(w, freq, s, second="FloquetPort2:1"):
    tail = "!Data is not renormalized\n  # GHZ S MA\n"
    tail += f"! Port[1] = FloquetPort1:1\n! Port[2] = {second}\n"
    heads = [
        "! Variables:\n"
        + "".join(f"!  {a} = {b * 25.4:g}um\n" for a, b in zip(NAMES, x, strict=True))
        for x in w
    ]
    return {
        f"{n}.S2P": touchstone_text(heads[n] + tail, freq, s[n], ("mag", "deg"))
        for n in range(len(w))
    }


def plain(w, freq, s):
    columns = (
        *np.repeat(w * 0.0254, len(freq), 0).T,
        np.tile(freq, len(w)),
        abs(s).ravel(),
        PARTS["deg"](s).ravel(),
    )
    return (
        ";".join(NAMES)
        + ";Frequency (GHz);S21_mag;S21_deg\n"
        + rows(*columns, separator=";").replace(".", ",")
    )


POLAR = {"mag": "Magnitude", "deg": "Phase in Degrees"}
LAYOUTS = {
    "cst, one file": lambda *x: {"a.txt": cst(*x, POLAR, unit=("THz", 1e-3))},
    "cst, two files": lambda *x: {
        "a.txt": cst(*x, {"db": "Magnitude"}),
        "b.txt": cst(*x, {"deg": "Phase"}, order=-1),
    },
    "cst, re and im": lambda *x: {
        "a.txt": cst(*x, {"re": "Real Part"}) + cst(*x, {"im": "Imaginary Part"})
    },
    "cst, decimal commas": lambda *x: {
        "a.txt": cst(*x, {"db": "Magnitude / dB", "deg": "Phase"}).replace(".", ",")
    },
    "cst, older": lambda *x: {
        "a.txt": cst_old(*x, ["db"]),
        "b.txt": cst_old(*x, ["deg"]),
        "c.txt": cell_list(x[0]),
    },
    "cst, navigator": lambda w, *x: {
        "a.txt": re.sub("#Parameters.*\n", "", cst(w, *x, POLAR, order=-1)),
        "b.csv": navigator(w),
    },
    "cst, the authors' pair": lambda w, *x: {
        "a.txt": re.sub(r'\t"[^\t]*Phase.*|Wk', "", cst(w, *x, POLAR, labels=[CO])),
        "b.txt": cell_list(w),
    },
    "hfss, long": lambda *x: {
        "a.csv": hfss_long(*x, {"db": f"dB({HFSS}) []", "deg": f"ang_deg({HFSS}) [deg]"})
    },
    "hfss, radians": lambda *x: {
        "a.csv": hfss_long(*x, {"mag": f"mag({HFSS}) []", "rad": f"ang_rad({HFSS}) [rad]"})
    },
    "hfss, wide": lambda *x: {"a.csv": hfss_wide(*x, "re"), "b.csv": hfss_wide(*x, "im")},
    "touchstone, cst": cst_touchstone,
    "touchstone, hfss": hfss_touchstone,
    "touchstone, sibling": lambda w, freq, s: {
        **{
            f"{n}.s2p": touchstone_text("# GHz S RI R 50\n", freq, row, ("re", "im"))
            for n, row in enumerate(s)
        },
        **{f"{n}-parameter.txt": settings(legs).replace("; ", "\n") for n, legs in enumerate(w)},
    },
    "plain": lambda *x: {"a.csv": plain(*x)},
}
W = np.array([[14.0, 58, 11, 55, 15], [22, 17, 15, 20, 24], [0, 80, 3, 9, 41]])
S = at_ports(truth(W, FREQ), FREQ, 0)


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Save {name: text}, run ingest.py on it and return the response."""
    monkeypatch.chdir(tmp_path)

    def run(files, options="--port-mm 0 0 --no-check", names=NAMES):
        for name, text in files.items():
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        paths = [name for name in files if not name.endswith("-parameter.txt")]
        monkeypatch.setattr(
            sys,
            "argv",
            ["ingest.py", *paths, "--params", *names, "--out", "x.npz", *options.split()],
        )
        ingest.main()
        return responses.load("x.npz")

    return run


def assert_holds(got, w, t, tolerance=1e-7):
    assert sorted(got.w.tolist()) == sorted(
        w.tolist()
    )  # exactly, so rounded millimetres have snapped to the grid
    np.testing.assert_allclose(
        got.t[[got.w.tolist().index(x) for x in w.tolist()]], t, atol=tolerance
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_comes_back(read, layout, seed):
    rng = np.random.default_rng(seed)
    w, ports = rng.integers(0, 81, (rng.integers(1, 6), 5)).astype(float), rng.uniform(0, 45, 2)
    wanted = np.array(
        [18, *rng.uniform(18, 22, 40), 22]
    )  # mostly between samples, some across a wrap
    files = LAYOUTS[layout](w, FREQ, at_ports(truth(w, FREQ), FREQ, ports.sum()))
    got = read(
        files, f"--no-check --port-mm {ports[0]} {ports[1]} --freq-ghz {' '.join(map(str, wanted))}"
    )
    assert_holds(got, w, truth(w, wanted))
    assert got.meta["source"] == "outside" and got.stack == PAPER


@pytest.mark.parametrize(
    "names, freq",
    [
        (["efficiency", "phaseDeg"], np.array([20.0])),
        (["T_square", "T_pha"], np.array([20.0])),
        ([f"{part}_{f:.1f}" for part in ("T2", "pha") for f in FREQ], FREQ),
    ],
)
def test_the_authors_tables_are_in_our_conventions(read, names, freq):
    t = truth(W, freq)
    text = (
        ",".join(NAMES + names)
        + "\n"
        + rows(*W.T, *abs(t.T) ** 2, *np.angle(t.T, deg=True), separator=",")
    )
    assert_holds(read({"a.csv": text}, f"--no-check --freq-ghz {' '.join(map(str, freq))}"), W, t)


def test_only_rounding_snaps(read):
    text = "w1,w2,w3,w4,w5,t_re,t_im,phase note\n0.356,0.3556,0.3559,0.36,2.032,0.6,0.1,none\n"
    got = read({"a.csv": text}, "--no-check --unit mm", PAPER.names)
    np.testing.assert_allclose(got.w, [[14, 14, 0.3559 / 0.0254, 0.36 / 0.0254, 80]], rtol=1e-9)


def test_a_columns_unit_may_hold_the_parameters_name(read):
    text = "h [mil],i [mil],k [mil],l [mil],m [mil],t_re,t_im\n1,2,1,2,1,0.6,0.1\n"
    got = read({"a.csv": text}, "--no-check --unit mm", list("hiklm"))
    assert got.w.tolist() == [[1, 2, 1, 2, 1]]


def test_curve_chooses_another_mode(read):
    got = read({"a.txt": cst(W, FREQ, S, POLAR)}, f"--port-mm 0 0 --no-check --curve {CROSS}")
    assert_holds(got, W, truth(W, np.array([20])) * -0.1j)


def test_renormalised_data_are_converted_back(read):
    z = (
        120 - 300j
    )  # a series impedance between the ports, whose S-parameters are known in any reference
    s11, s21 = z / (z + 100), 100 / (z + 100)
    row = rows([20], *([part(x)] for x in (s11, s21, s21, s11) for part in (np.real, np.imag)))
    files = {"a.s2p": f"! Parameters = {{{settings(W[0])}}}\n# GHz S RI R 50\n{row}"}
    assert_holds(
        read(files, "--port-mm 0 0 --no-check --renormalised"),
        W[:1],
        [[np.conj(1 / (1 + z / 753.460626))]],
    )


def test_no_run_is_dropped_silently(read, capsys):
    w = np.vstack([W, W[:1], np.full((4, 5), [[1], [2], [3], [4]])])
    s = at_ports(truth(w, FREQ), FREQ, 0)
    s[1, 3], s[4], s[5], s[6], s[7] = np.nan, np.nan, 0, 1.02, 3
    got, printed = read({"a.txt": cst(w, FREQ, s, POLAR, labels=[CO])}), capsys.readouterr().out
    assert_holds(got, w[[0, 1, 2, 6]], [*truth(W, np.array([20])), [1.02]])
    for note, blocks in {
        "failed": "56",
        "missing": "2",
        "duplicate": "4",
        "|T| above": "7",
        "> 1.1": "8",
    }.items():
        (line,) = (line for line in printed.splitlines() if note in line)
        assert "".join(re.findall(r"a.txt, block (\d)", line)) == blocks
    assert sum(map(len, got.meta["notes"].values())) == 6


GOOD = cst(W, FREQ, S, POLAR, labels=[CO])
TWO_PORT = hfss_touchstone(W, FREQ, S)["0.S2P"]
REFUSALS = {
    "no phase for this run": {"a.txt": cst(W, FREQ, S, {"mag": "Magnitude"})},
    "a.txt, block 8: no phase": {
        "a.txt": cst(W, FREQ, S, {"mag": "Magnitude"}),
        "b.txt": cst(W[:2], FREQ, S, {"deg": "Phase"}),
    },
    "tot. efficiency .* not an S-parameter": {"a.txt": GOOD.replace(CO, "Tot. Efficiency [1]")},
    r"mag\(v1\).* not an S-parameter": {
        "a.csv": '"Freq [MHz]","mag(V1) [V]","ang_deg(V1) [deg]"\n10,19,-10\n'
    },
    "no mag for": {
        "a.csv": hfss_long(W, FREQ, S, {"mag": f"mag({HFSS})^2", "deg": f"arg({HFSS})"})
    },
    "holds only .* export the co-polar": {
        "a.txt": cst(W, FREQ, S, POLAR, labels=[CROSS, REFLECTED])
    },
    "holds only s.floquetport1:1": hfss_touchstone(W, FREQ, S, second="FloquetPort1:2"),
    "more ports .* --curve": {
        "a.s4p": touchstone_text("# GHz S RI R 0\n", FREQ, S[0], ("re", "im"), 4)
    },
    "never step back": {"a.s2p": TWO_PORT + TWO_PORT},
    "needs a line like": {"a.s2p": TWO_PORT.replace("# GHZ S MA", "")},
    "block 2: this run has .* but not": {"a.txt": GOOD.replace(f"{CO} (2)", f"{CROSS} (2)")},
    "truncated": {"a.s2p": TWO_PORT[:-40]},
    "has 18 to 18.9 GHz, not 20": {"a.txt": cst(W, FREQ[:10], S[:, :10], POLAR)},
    "turns too fast": {"a.txt": cst(W[:1], np.array([19, 21]), np.array([[0.9, -0.9j]]), POLAR)},
    "repeats a cell with other results": {"a.txt": GOOD, "b.txt": cst(W, FREQ, -S, POLAR)},
    "theta = 30": {"a.txt": GOOD.replace("theta=0", "theta=30")},
    "no parameter wk3": {"a.txt": GOOD.replace("Wk3", "L3")},
    "wk1 = 'p/2' is not a number": {"a.txt": GOOD.replace("Wk1=0.3556", "Wk1=p/2")},
    "wk1 = '3ghz' is not a number, bare or in mm": {
        "a.txt": GOOD.replace("Wk1=0.3556", "Wk1=3GHz")
    },
    "--unit mil fits.* w1 = 551": {"a.txt": cst(W / 0.0254, FREQ, S, POLAR)},
    "'3d run id' is not a frequency": {"a.txt": GOOD.replace("Frequency / GHz", "3D Run ID")},
    "'freq' is not a frequency with its unit": {
        "a.csv": plain(W, FREQ, S).replace("Frequency (GHz)", "freq")
    },
    "block 1: .*columns changed": {"a.txt": GOOD.replace("\n18.1\t", "\n", 1)},
    "line 3: .* = 'n/a' is not a number": {"a.csv": plain(W, FREQ, S).replace(";18,1;", ";n/a;")},
    "lists 2 cells for 3 runs": {
        "a.txt": cst_old(W, FREQ, S, ["db", "deg"]),
        "b.txt": cell_list(W[:2]),
    },
    "lists cells, but no S-parameter": {"a.csv": "*,a,b\n1,0.4mm,16um\n"},
    "surrogate's predictions": {
        "a.csv": ",".join(NAMES) + ",T_square_1,sin_phi_1,cos_phi_1\n1,2,3,4,5,1,1,0.5\n"
    },
    "every cell is left out": {"a.txt": cst(W, FREQ, S * 100, POLAR)},
    "no rows": {"a.csv": "Freq [GHz],re(S21)\n"},
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_cause(read, cause):
    with pytest.raises(BadInput, match=cause):
        read(REFUSALS[cause])
    assert not Path("x.npz").exists()


def test_port_distances_have_no_default(read):
    with pytest.raises(BadInput, match="needs --port-mm"):
        read({"a.txt": GOOD}, "--no-check")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_files_give_a_result_or_a_refusal(read, layout):
    rng, outcomes = np.random.default_rng(0), set()
    files = LAYOUTS[layout](W[:2], FREQ[19:22], S[:2, 19:22])
    junk = [*b'" , ; \n \t # ! = ( - . e 9e999 nan \xff [ 0'.split(b" "), b" ", b""]
    for _ in range(40):
        name = rng.choice(list(files))
        data = files[name].encode()
        for start in rng.integers(len(data), size=rng.integers(1, 4)):
            data = (
                data[:start]
                + junk[rng.integers(len(junk))]
                + data[start + rng.choice([0, 1, 5, 60, 10**6]) :]
            )
        try:
            outcomes.add(bool(np.isfinite(read(files | {name: data}).t).all()))
        except BadInput as error:
            outcomes.add("\n" not in str(error))
    assert outcomes == {True}


# The cross-check, on efficient cells, which are the most sensitive to the board.

EFFICIENT = np.array(
    [
        [14.0, 58, 11, 55, 15],
        [22, 17, 15, 20, 24],
        [15, 75, 11, 15, 26],
        [6, 5, 17, 8, 5],
        [13, 6, 10, 17, 30],
        [24, 18, 13, 2, 20],
        [9, 12, 18, 14, 4],
    ]
)
ETCHED = replace(
    PAPER,
    cross=replace(PAPER.cross, trace=3.8, gap=4.2),
    layers=tuple(replace(x, eps_r=3.09) if isinstance(x, Slab) else x for x in PAPER.layers),
)


def solved(board=PAPER, w=EFFICIENT, freq=(20.0,), path_mm=0.0, sign=np.asarray):
    freq = np.array(freq)
    t = mom.solve(board, w - 0.2 * (board is ETCHED), freq)[0]
    return {"a.txt": cst(EFFICIENT, freq, sign(at_ports(t, freq, path_mm)), POLAR)}


def test_an_honest_board_passes(read, capsys):
    read(solved(ETCHED, path_mm=7), "--port-mm 3 4")
    assert (
        float(re.search(r"7 cells differ from our solver by (\S+) deg", capsys.readouterr().out)[1])
        > 8
    )
    read(solved(), "--port-mm 0 0")
    assert "by 0.0 deg and 0.000" in capsys.readouterr().out


@pytest.mark.parametrize("board", [PAPER, ETCHED], ids=["nominal", "etched"])
@pytest.mark.slow
def test_sign_and_port_mistakes_are_named(read, board):
    with pytest.raises(
        BadInput, match=r"\^2: the phase has the other sign \(toggle --flip-sign\)$"
    ):
        read(solved(board, path_mm=7, sign=np.conj), "--port-mm 3 4")
    read(solved(board, path_mm=7, sign=np.conj), "--port-mm 3 4 --flip-sign")
    for given, path_mm in ((0, 2), (10, 5), (0, 7)):
        with pytest.raises(BadInput, match=r"\^2: the phase is offset") as caught:
            read(solved(board, path_mm=path_mm), f"--port-mm {given} 0")
        assert float(re.search(r"add up to (\S+),", str(caught.value))[1]) == pytest.approx(
            path_mm, abs=0.4
        )
    with pytest.raises(BadInput, match="other sign.*, and the phase is offset"):
        read(solved(board, path_mm=4, sign=np.conj), "--port-mm 0 0")


@pytest.mark.slow
def test_other_mistakes_are_named(read):
    with pytest.raises(BadInput, match=r"\^2: the layers are in reverse order"):
        read(solved(w=EFFICIENT[:, ::-1]), "--port-mm 0 0")
    with pytest.raises(BadInput, match=r"\^2: the lengths are in mm"):
        read(solved(), "--port-mm 0 0 --unit mil")
    with pytest.raises(BadInput, match="no usual mistake"):
        read(solved(w=EFFICIENT[[3, 0, 5, 1, 6, 2, 4]]), "--port-mm 0 0")
    with pytest.raises(BadInput, match="fit other cells of the list"):
        read(solved(w=EFFICIENT[::-1]), "--port-mm 0 0")
    with pytest.raises(
        BadInput, match="at 19 GHz.*offset"
    ):  # six wavelengths of air do not show at 20 GHz
        read(solved(freq=(19, 20, 21), path_mm=89.938), "--port-mm 0 0 --freq-ghz 19 20 21")
    assert not Path("x.npz").exists()


# Out


def test_sweep_files(tmp_path):
    stem = tmp_path / "round.1"
    sweeps.write(stem, PAPER, np.array([[10, 0, 80, 1, 2]]), ["$a", *"bcde"], "um")
    lengths = ["254.000000", "0.000000", "2032.000000", "25.400000", "50.800000"]
    assert Path(f"{stem}_cst.txt").read_text().split() == [*"abcde", *lengths]
    assert Path(f"{stem}_hfss.csv").read_text() == f"*,$a,b,c,d,e\n1,{'um,'.join(lengths)}um\n"


@pytest.mark.parametrize("names", ["a b c d", "a b c d A", "a b c d =1+1", "a b c d e,f"])
def test_bad_names_are_refused(names):
    with pytest.raises(BadInput, match="--params"):
        sweeps.leg_parameters(PAPER, names.split())


@pytest.mark.parametrize("which", [0, 1], ids=["cst", "hfss"])
def test_our_sweep_files_name_runs_without_parameters(read, which):
    listing = sweeps.write("sweep", PAPER, W, NAMES, None)[which]
    got = read({"a.txt": cst_old(W, FREQ, S, ["db", "deg"]), str(listing): listing.read_text()})
    assert_holds(got, W, truth(W, np.array([20])))


def test_touchstone_of_two_slabs_is_the_closed_form(tmp_path):
    stack = replace(PAPER, layers=(Sheet("copper"), Slab(50, 9), Slab(70, 1)))
    touchstone.write(tmp_path, stack, np.zeros((1, 0)), [20])
    k0 = 2 * np.pi * 20 / 299.792458 * 0.0254
    slab, air = np.exp(-3j * k0 * 50), np.exp(-1j * k0 * 70)
    r, t = -0.5 * (1 - slab**2) / (1 - slab**2 / 4), 0.75 * slab / (1 - slab**2 / 4)
    np.testing.assert_allclose(
        Touchstone(tmp_path / "cell_0001.s2p").s[0], [[r, t * air], [t * air, r * air**2]], 1e-7
    )


@pytest.mark.parametrize("pol", ["te", "tm"])
def test_touchstone_states_the_modes_impedance(tmp_path, pol):
    """At any angle, a tool that takes the file to impedances must find a film's resistance."""
    film = replace(PAPER, copper_thickness=0, conductivity=0, layers=(Sheet("opening", (), 100.0),))
    touchstone.write(tmp_path, film, np.zeros((1, 0)), [20], theta_deg=40, pol=pol)
    file = Touchstone(tmp_path / "cell_0001.s2p")
    np.testing.assert_allclose(s2a(file.s, file.z0)[0], [[1, 0], [1 / 100, 1]], atol=1e-4)


@pytest.mark.parametrize("order", ["12_21", "21_12"])
@pytest.mark.parametrize("half", ["Lower", "Upper"])
def test_touchstone_2_with_half_a_matrix(order, half):
    head = "[Version] 2.0\n# GHz S RI R 377\n! w1 = 3\n[Number of Ports] 2\n"
    head += f"[Two-Port Data Order] {order}\n"
    rest = f"[Number of Frequencies] 1\n[Matrix Format] {half}\n"
    rest += "[Network Data]\n20 0.1 0 0.77 0.11 0.2 0\n[End]\n"
    curves = [
        x for x in read_touchstone.read(Path("a.ts"), head + rest, False) if x.label == "s(2:1,1:1)"
    ]
    assert [(x.values[0], x.params["w1"]) for x in curves] == [(0.77, "3"), (0.11, "3")]


def test_touchstone_round_trip(tmp_path):
    w, freq, folder = EFFICIENT[:2], np.array([19.5, 20]), tmp_path / "out"
    t = mom.solve(PAPER, w, freq)[0]
    responses.save(
        tmp_path / "in.npz", responses.Response(PAPER, w, freq, t, {"source": "fullwave"})
    )
    script(
        "fullwave.py",
        "--cells",
        "in.npz",
        "--freq-ghz",
        *freq,
        "--touchstone",
        folder,
        "--out",
        "x.npz",
        cwd=tmp_path,
    )
    script(
        "ingest.py",
        folder / "*.s2p",
        "--port-mm",
        0,
        0,
        "--freq-ghz",
        *freq,
        "--out",
        tmp_path / "back.npz",
    )
    assert_holds(responses.load(tmp_path / "back.npz"), w, t)
    with pytest.raises(BadInput, match="cell_0002.s2p: is left from other cells"):
        touchstone.write(folder, PAPER, w[:1], freq)
