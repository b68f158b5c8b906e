"""vae.py against eroded bitmaps, a bare slab's closed form, loops, and the solver run on the files that it writes."""

import os
import re
import sys
from argparse import Namespace
from itertools import product

import numpy as np
import pytest
import torch
from conftest import refusal
from scipy import ndimage

import cell
import fullwave
import store
import vae

GHZ = torch.tensor(vae.FREQ_GHZ).float()
SHAPES = [*product((0, 1), repeat=5), *np.random.default_rng(0).random((20, 5))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vae")


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Run the script's main on ten cells, sparing an import of torch each time. Gives the status and the output."""

    def run(*args):
        monkeypatch.setenv("METAMAMBA_CACHE", str(folder / "cache"))
        monkeypatch.setattr(sys, "argv", ["vae.py", *map(str, ("--dir", folder, "--cells", 10, *args))])
        try:
            vae.main()
        except SystemExit as stop:
            return stop.code, capsys.readouterr().out
        return 0, capsys.readouterr().out

    return run


def solved_db(path, freq_ghz):
    return 20 * np.log10(abs(fullwave.solve(cell.load_stack(path), np.zeros((1, 0)), freq_ghz)[1][0]))


def target_of(path):
    return vae.read_target(Namespace(target=path, pass_ghz=[], stop_ghz=[]))


@pytest.mark.parametrize("kind", range(4))
def test_every_shape_is_one_loop_that_can_be_etched(kind):
    for u in SHAPES:
        stack = vae.stack_for(kind, u)
        assert cell.parse_stack(stack.as_dict(), "design") == stack
        (lines, _), mask, mirrors = fullwave.pattern(stack.layers[0].rects, stack.period)
        assert all(mirrors) and np.array_equal(mask, mask.T)
        assert (ndimage.label(mask)[1], ndimage.label(~mask)[1]) == (1, 2)
        for row in mask:
            assert np.diff(lines[1:-1][row[1:] != row[:-1]]).min(initial=1) > 0.199


@pytest.mark.parametrize("kind", range(4))
def test_a_shape_is_a_solid_cross_less_its_erosion(kind, monkeypatch):
    sizes = {"L1": 12, "L2": 2.4, "w": 0.5} | ({} if kind % 2 else {"A": 6, "B": 1.6})
    monkeypatch.setattr(vae, "dimensions", lambda *_: sizes)
    grid = np.arange(-7.45, 7.5, 0.1)
    x, y = np.meshgrid(abs(grid), abs(grid))
    arm = (x < 6) & ((y < 1.2) | (kind % 2 == 0) & (x > 4.4) & (y < 3))
    outline = (arm | arm.T) & ~ndimage.binary_erosion(arm | arm.T, np.ones((11, 11)))
    assert np.array_equal(vae.metal(vae.stack_for(kind, None).layers[0], grid), outline if kind < 2 else ~outline)


@torch.no_grad()
def test_the_decoder_is_passive_and_spans_bare_board_to_solid_metal():
    torch.manual_seed(0)
    model, kind, u = vae.VAE("classes"), torch.arange(200) % 4, torch.rand(200, 5)
    model.poles.weight *= 100
    assert model.decode(kind, u, GHZ)[0].abs().max() <= 1 + 1e-6
    model.poles.weight.zero_()
    model.poles.bias[: vae.POLES] = -20
    n = np.sqrt(4.4 * (1 + 0.02j))
    face, trip = (1 - n) / (1 + n), np.exp(4j * np.pi * vae.FREQ_GHZ / 299.792458 * n * 1.5)
    r = model.decode(kind, u, GHZ)[0].numpy()
    assert abs(r[kind < 2] - face * (1 - trip) / (1 - face**2 * trip)).max() < 1e-5
    assert abs(r[kind >= 2] + 1).max() < 1e-5


def test_misses():
    db = torch.tensor([[-12, -0.5], [-9, -0.5], [-12, -3.0]])
    assert vae.miss_db(db, torch.tensor([[5, 9], [-10, -1], [1, -1]])).tolist() == [-0.5, 1, 2]
    assert vae.miss_db(db, torch.tensor([[5, 9], [-10, -1], [0, 0]])).tolist() == [1.25, 0.75, 2]


def test_report(command, folder):
    status, printed = command("--report", "--steps", 1, "--out", folder)
    db = 20 * np.log10(abs(store.load(folder / "data_10.npz")[0]["r"]))
    nearest = np.mean([min(abs(test - known).mean() for known in db[:8]) for test in db[8:]])
    assert status == 0 and f"nearest training cell {nearest:.3f}" in printed
    assert re.findall(r"prior (\w+), seed (\d)", printed) == list(product(("classes", "single"), "012"))
    assert (folder / "latent.png").read_bytes().startswith(b"\x89PNG")
    assert not (folder / "cache").exists() and not os.path.exists(os.environ["METAMAMBA_CACHE"])


def test_an_interrupted_data_set_is_finished_and_not_begun_again(folder, tmp_path, monkeypatch):
    whole, solved, solve = vae.data_set(Namespace(dir=folder, cells=10))[2], [], vae.solve
    store.save(tmp_path / "data_10.npz", {}, r=whole[:8])
    monkeypatch.setattr(vae, "solve", lambda stack: solved.append(stack) or solve(stack))
    assert np.allclose(vae.data_set(Namespace(dir=tmp_path, cells=10))[2], whole) and len(solved) == 2


def test_a_curve_is_met_by_the_stack_file(command, folder):
    kind, _, r = vae.data_set(Namespace(dir=folder, cells=10))
    ghz, db = vae.FREQ_GHZ[::3], 20 * np.log10(abs(r[3, ::3]))
    store.write_table(folder / "curve.csv", ["freq_ghz", "r_db"], zip(ghz, db, strict=True))
    status, printed = command("--target", folder / "curve.csv", "--steps", 120, "--out", folder / "met")
    error = abs(solved_db(folder / "met/stack.toml", ghz) - db).mean()
    assert status == 0 and error < 0.5 and f"target met: by the solver, the mean error is {error:.2f} dB" in printed
    assert (folder / "met/design.png").read_bytes().startswith(b"\x89PNG")


def test_impossible_bands_are_reported(command, folder):
    status, printed = command("--pass-ghz", 10, 10, "--stop-ghz", 10, 10, "--steps", 1, "--out", folder / "missed")
    (db,) = solved_db(folder / "missed/stack.toml", [10])
    assert status == 3 and "NOT met" in printed and f"is {max(db + 10, -1 - db):.2f} dB" in printed
    assert "NOT met" in (folder / "missed/stack.toml").read_text()


def test_a_spreadsheet_curve(tmp_path):
    (tmp_path / "a.csv").write_bytes("\ufeffRadome\r\nR_dB;note;Freq_GHz\r\n\u22123,5;x;10\r\n\r\n0;;4,5\r\n".encode())
    assert target_of(tmp_path / "a.csv").tolist() == [[10, 4.5], [-3.5, 0], [0, 0]]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("freq_ghz,r_db\n10,-3\n16,-2\n", "-2 dB at 16 GHz"),
        ("freq_ghz,r_db\n10,0.7\n", "0.7 dB at 10 GHz"),
        ("freq_ghz,r_db\n10,nan\n", "line 2"),
        ("f,s11\n10,-3\n", "freq_ghz and r_db"),
        ("freq_ghz,r_db\n" + "10,-3\n" * 25_001, "limit"),
    ],
    ids=range(5),
)
def test_bad_curves(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(store.BadInput, match=f"a.csv.*{cause}"):
        target_of(tmp_path / "a.csv")


def test_a_bad_target_is_refused_before_any_work(tmp_path):
    assert "none.csv" in refusal("vae.py", "--target", "none.csv", "--out", "x", cwd=tmp_path)
    assert not list(tmp_path.iterdir())
