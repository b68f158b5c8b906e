"""vae.py and fss/ against eroded bitmaps, a bare slab's closed form, loops, and the solver."""

import os
import re
import sys
from itertools import product

import numpy as np
import pytest
import torch
from conftest import refusal
from scipy import ndimage

import cell
import mom
import vae
from common import files, tables
from common.errors import BadInput
from fss import dataset, shapes, swarm, targets
from fss.board import PAPER, board_of
from fss.losses import kl_divergence
from fss.model import HIDDEN_MATRICES, LATENT, POLES, WIDTH, CircuitVAE, PaperVAE, Posterior
from fss.shapes import Dimensions, Shape
from fss.targets import Band, Curve, Limits
from mom.pattern import pattern

FREQ_GHZ = PAPER.freq_ghz
KA_BAND = board_of(cell.Slab(0.5, 3, 0.001), (14, 42), 0.035, None, None)
GHZ = torch.tensor(FREQ_GHZ).float()
CORNERS_AND_RANDOM_U = [*product((0, 1), repeat=5), *np.random.default_rng(0).random((20, 5))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vae")


@pytest.fixture
def command(folder, monkeypatch, capsys):
    """Run main on ten cells, sparing an import of torch. Gives the status and the output."""

    def run(*args):
        words = ["--dir", folder, "--cells", 10, *args]
        with monkeypatch.context() as patch:
            patch.setenv("METAMAMBA_CACHE", str(folder / "cache"))
            patch.setattr(sys, "argv", ["vae.py", *map(str, words)])
            status = 0
            try:
                vae.main()
            except SystemExit as stop:
                status = stop.code
            assert os.environ["METAMAMBA_CACHE"] == str(folder / "cache")
        return status, capsys.readouterr().out

    return run


def solved_db(path, freq_ghz):
    _, r = mom.solve(cell.load_stack(path), np.zeros((1, 0)), freq_ghz)
    return 20 * np.log10(abs(r[0]))


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize("board", [PAPER, KA_BAND], ids=["paper", "Ka band"])
def test_every_shape_is_one_loop_that_can_be_etched(kind, board):
    for u in CORNERS_AND_RANDOM_U:
        stack = shapes.stack_of(Shape(kind, u, board))
        assert cell.parse_stack(stack.as_dict(), "design") == stack
        (lines, _), mask, mirrors = pattern(stack.layers[0].rects, stack.period)
        assert all(mirrors) and np.array_equal(mask, mask.T)
        assert (ndimage.label(mask)[1], ndimage.label(~mask)[1]) == (1, 2)
        for row in mask:
            edges = lines[1:-1][row[1:] != row[:-1]]
            assert np.diff(edges).min(initial=1) > board.feature_mm - 0.0011


@pytest.mark.parametrize("kind", range(4))
def test_a_shape_is_a_solid_cross_less_its_erosion(kind, monkeypatch):
    grid = np.arange(-7.45, 7.5, 0.1)
    x, y = np.meshgrid(abs(grid), abs(grid))
    sizes = Dimensions(L1=12, L2=2.4, w=0.5)
    arm = (x < 6) & (y < 1.2)
    if "Jerusalem" in shapes.CLASSES[kind]:
        sizes = sizes._replace(A=6, B=1.6)
        arm |= (x > 4.4) & (x < 6) & (y < 3)
    monkeypatch.setattr(shapes, "dimensions", lambda _: sizes)
    solid = arm | arm.T
    outline = solid & ~ndimage.binary_erosion(solid, np.ones((11, 11)))
    copper = outline if "patch" in shapes.CLASSES[kind] else ~outline
    assert np.array_equal(shapes.has_copper(Shape(kind, None), grid), copper)


@torch.no_grad()
def test_the_decoder_is_passive_and_spans_bare_board_to_solid_metal():
    torch.manual_seed(0)
    model = CircuitVAE("classes")
    kind = torch.arange(200) % 4
    u = torch.rand(200, 5)
    model.poles.weight *= 100
    assert model.reflection(kind, model.decode(kind, u), GHZ).abs().max() <= 1 + 1e-6

    model.poles.weight.zero_()
    model.poles.bias[:POLES] = -20
    n = np.sqrt(4.4 * (1 + 0.02j))
    face = (1 - n) / (1 + n)
    trip = np.exp(4j * np.pi * FREQ_GHZ / 299.792458 * n * 1.5)
    bare_board = face * (1 - trip) / (1 - face**2 * trip)
    r = model.reflection(kind, model.decode(kind, u), GHZ).numpy()
    assert abs(r[kind < 2] - bare_board).max() < 1e-5
    assert abs(r[kind >= 2] + 1).max() < 1e-5


def test_muon_is_given_every_matrix_between_hidden_layers():
    weights = CircuitVAE("classes").named_parameters()
    square = [name for name, weight in weights if weight.shape == (WIDTH, WIDTH)]
    assert square == list(HIDDEN_MATRICES)


def test_the_kl_divergence_is_that_of_two_gaussians():
    torch.manual_seed(0)
    mean, log_variance = torch.randn(2, 4, LATENT)
    centres = CircuitVAE("classes").centres
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    prior = torch.distributions.Normal(centres, 1)
    expected = torch.distributions.kl_divergence(posterior, prior).sum(dim=1).mean()
    assert torch.isclose(kl_divergence(Posterior(mean, log_variance), centres), expected)


def test_misses():
    db = torch.tensor([[-12, -0.5], [-9, -0.5], [-12, -3.0]])
    freq_ghz = torch.tensor([5, 9])
    target_db = torch.tensor([-10, -1])
    limits = Limits(freq_ghz, target_db, is_ceiling=torch.tensor([True, False]))
    assert limits.miss_db(db).tolist() == [-0.5, 1, 2]
    assert Curve(freq_ghz, target_db).miss_db(db).tolist() == [1.25, 0.75, 2]


def test_bands_are_checked_at_their_edges_and_every_25_mhz():
    limits = targets.limits_of([Band((9, 10), -10, passes=True), Band((7, 6), -1, passes=False)])
    for points, edges, db in (limits.is_ceiling, [9, 10], -10), (~limits.is_ceiling, [7, 6], -1):
        freq_ghz = limits.freq_ghz[points]
        assert freq_ghz[[0, -1]].tolist() == edges
        assert freq_ghz.diff().abs().max() <= 0.025
        assert (limits.db[points] == db).all()


def test_each_swarm_finds_its_own_minimum_and_the_best_comes_first():
    bottoms = torch.tensor([[[1.0, 2.0]], [[-3.0, 0.5]]])
    depths = torch.tensor([[1.0], [0.0]])

    def bowls(z):
        return ((z - bottoms) ** 2).sum(dim=-1) + depths

    rng = torch.Generator().manual_seed(0)
    found = swarm.minimise(bowls, torch.randn(2, 40, 2, generator=rng), rng)
    assert torch.allclose(found, bottoms[[1, 0], 0], atol=0.01)


@pytest.mark.slow
def test_report(command, folder):
    status, printed = command("--report", "--steps", 1, "--out", folder)
    r = [files.load_arrays(folder / f"{name}_10.npz")[0]["r"] for name in ("data", "test")]
    db = 20 * np.log10(abs(np.concatenate(r)))
    nearest = np.mean([min(abs(test - known).mean() for known in db[:8]) for test in db[8:]])
    assert status == 0 and f"nearest training cell {nearest:.3f}" in printed
    scored = re.findall(r"prior (\w+), seed (\d)", printed)
    assert scored == list(product(("classes", "single"), "012"))
    assert (folder / "latent.png").read_bytes().startswith(b"\x89PNG")
    assert not (folder / "cache").exists()


@pytest.mark.slow
def test_an_interrupted_data_set_is_finished_and_not_begun_again(folder, tmp_path, monkeypatch):
    whole = dataset.training_set(folder, PAPER, 10, {}).r
    files.save_arrays(tmp_path / "data_10.npz", {}, r=whole[:6])
    solved = []
    solve = dataset.solve

    def counted_solve(shape, freq_ghz):
        solved.append(shape)
        return solve(shape, freq_ghz)

    monkeypatch.setattr(dataset, "solve", counted_solve)
    assert np.allclose(dataset.training_set(tmp_path, PAPER, 10, {}).r, whole)
    assert len(solved) == 2


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_curve_is_met_by_the_stack_file(command, folder, recipe):
    r = dataset.training_set(folder, PAPER, 10, {}).r
    ghz = FREQ_GHZ[::3]
    db = 20 * np.log10(abs(r[3, ::3]))
    curve = folder / "curve.csv"
    tables.write(curve, ["freq_ghz", "r_db"], zip(ghz, db, strict=True))
    status, printed = command(
        "--target", curve, "--recipe", recipe, "--steps", 150, "--out", folder / "met"
    )
    error = abs(solved_db(folder / "met/stack.toml", ghz) - db).mean()
    assert status == 0 and error < 0.5
    assert f"target met: by the solver, the mean error is {error:.2f} dB" in printed
    assert (folder / "met/design.png").read_bytes().startswith(b"\x89PNG")


def test_the_papers_decoder_runs_straight_between_its_frequencies():
    model = PaperVAE("single").requires_grad_(False)
    features = torch.randn(1, WIDTH)
    between = np.array([4.5, 4.53, 9.99, 15.5])
    expected = np.interp(between, FREQ_GHZ, model.curve_db(None, features, GHZ)[0])
    found = model.curve_db(None, features, torch.tensor(between).float())[0]
    assert found.numpy() == pytest.approx(expected, abs=1e-3)


def test_a_board_scaled_as_a_whole_scales_its_shapes_and_keeps_its_curves():
    half = board_of(cell.Slab(0.75, 4.4, 0.02), (9, 31), 0.0175, None, None)
    assert board_of(PAPER.slab, PAPER.band_ghz, PAPER.copper_mm, None, None) == PAPER
    large, small = (
        dataset.solve(Shape(0, np.full(5, 0.5), board), board.freq_ghz).r for board in (PAPER, half)
    )
    assert abs(large - small).mean() < 0.005  # the skin depth does not scale


def test_another_board_has_its_own_networks_and_stack_file(command, folder):
    board = "--band-ghz 14 42 --eps-r 3 --tan-delta 0.001 --thickness-mm 0.5 --period-mm 6"
    command(*board.split(), "--stop-ghz", 28, 28, "--steps", 1, "--out", folder / "ka")
    stack = cell.load_stack(folder / "ka/stack.toml")
    assert (stack.period, stack.slabs, stack.freq_ghz) == ((6, 6), [KA_BAND.slab], 28)
    assert len(list(folder.glob("14-42ghz*/*.pt"))) == 1


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--period-mm 20", "grating lobes"),
        ("--min-feature-mm 0.7", "too coarse"),
        ("--band-ghz 12 30", "10 GHz is outside"),
        ("--band-ghz 12 9", "must rise"),
    ],
)
def test_bad_boards(command, folder, options, cause):
    with pytest.raises(BadInput, match=cause):
        command(*options.split(), "--stop-ghz", 10, 10, "--out", folder / "bad")


def test_impossible_bands_are_reported(command, folder):
    bands = ["--pass-ghz", 10, 10, "--stop-ghz", 10, 10]
    status, printed = command(*bands, "--steps", 1, "--out", folder / "missed")
    (db,) = solved_db(folder / "missed/stack.toml", [10])
    assert status == 3 and "NOT met" in printed
    assert f"is {max(db + 10, -1 - db):.2f} dB" in printed
    assert "NOT met" in (folder / "missed/stack.toml").read_text()


def test_a_spreadsheet_curve(tmp_path):
    text = "\ufeffRadome\r\nR_dB;note;Freq_GHz\r\n\u22123,5;x;10\r\n\r\n0;;4,5\r\n"
    (tmp_path / "a.csv").write_bytes(text.encode())
    curve = targets.read_curve(tmp_path / "a.csv", 0.5)
    assert isinstance(curve, Curve)
    assert curve.freq_ghz.tolist() == [10, 4.5]
    assert curve.db.tolist() == [-3.5, 0]


@pytest.mark.parametrize(
    "text, cause",
    [
        ("freq_ghz,r_db\n10,-3\n16,-2\n", "16 GHz is outside --band-ghz 4.5 15.5"),
        ("freq_ghz,r_db\n10,0.7\n", "0.7 dB at 10 GHz"),
        ("freq_ghz,r_db\n10,nan\n", "line 2"),
        ("f,s11\n10,-3\n", "freq_ghz and r_db"),
        ("freq_ghz,r_db\n" + "10,-3\n" * 25_001, "limit"),
    ],
    ids=range(5),
)
def test_bad_curves(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(BadInput, match=f"a.csv.*{cause}"):
        targets.read_curve(tmp_path / "a.csv", 0.5)


def test_a_bad_target_is_refused_before_any_work(tmp_path):
    assert "none.csv" in refusal("vae.py", "--target", "none.csv", "--out", "x", cwd=tmp_path)
    assert not list(tmp_path.iterdir())
