"""The solver against closed forms, other solvers' results, and itself in other guises."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from cachetools import LRUCache
from conftest import ROOT, refusal, script
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cell
from cell import PAPER, Cross, Sheet, Slab, Stack
from common import files, responses
from common.errors import BadInput
from mom import cache, scatter, solve, table, transmission

NO_LEGS = np.zeros((1, 0))
X = Sheet()
CORE = Slab(0.508, 3.66, 0.0037)
PREPREG = Slab(0.1, 3.52, 0.004)
ELL = ((-3.0, -2.0, 3.5, -1.0), (-3.0, -2.0, -2.0, 2.5))  # no symmetry at all

CELL = np.array([[14, 58, 11, 55, 15]])
# CST at 20 GHz, copper on layer 2 only, W in steps of 3 / 19 mm: read from a plot by the paper's
# authors, to 0.003.
CST_REAL = [-711, -729, -594, -222, 100, 174, 139, 76, 13, -44, -100, -155, -214, -281]
CST_IMAG = [516, 301, 41, -80, 122, 374, 541, 653, 713, 756, 786, 805, 819, 823]
CST = (np.array(CST_REAL) + 1j * np.array(CST_IMAG)) / 1000


def ideal(*layers, period=(10.0, 10.0)):
    return Stack("mm", 10.0, period, 0.0, 0.0, None, layers)


def board(*layers, copper=0.018, trace=0.1):
    return Stack("mm", 28.0, (2.2, 2.2), copper, 5.8e7, Cross(trace, trace, 0.1, 1.4, 0.02), layers)


def power(result):
    return (
        sum(abs(result[name]) ** 2 for name in ("t", "r", "t_cross", "r_cross")) + result["lobes"]
    )


def forget(monkeypatch, memory_bytes=cache.MEMORY_BYTES):
    """Give the solver an empty memory, as a new process has."""
    monkeypatch.setattr(cache, "memory", LRUCache(memory_bytes, getsizeof=cache.size_of))


def copy_solver(folder):
    for name in ("fullwave.py", "cell.py"):
        shutil.copy(ROOT / name, folder)
    for name in ("mom", "common"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))


def python(code, cwd):
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_agrees_with_cst():
    alone = replace(
        PAPER, layers=tuple(x for n, x in enumerate(PAPER.layers) if n == 2 or isinstance(x, Slab))
    )
    alone = replace(alone, cross=replace(PAPER.cross, leg_max=81))  # the last length is 80.8
    t, _ = solve(alone, np.arange(14)[:, None] * 3 / 19 / 0.0254, [20])
    assert abs(t[:, 0] - CST).mean() < 0.006


@pytest.mark.parametrize("pol", ["te", "tm"])
@pytest.mark.parametrize("theta_deg", [0, 35, 80])
def test_bare_slabs_match_fresnel_recursion(theta_deg, pol):
    slabs = Slab(1.3, 4.4, 0.02), Slab(0.2, 10.2), Slab(7.0, 1.1, 0.001)
    eps = np.array([1, *(s.eps_r * (1 + 1j * s.tan_delta) for s in slabs), 1])
    kz = 2 * np.pi * 17 / cell.C_MM_GHZ * np.sqrt(eps - np.sin(np.radians(theta_deg)) ** 2)
    y = kz if pol == "te" else eps / kz
    thicknesses = [0, *(s.thickness for s in slabs)]
    t = 1
    r = 0
    for n in reversed(range(len(thicknesses))):
        rho = (y[n] - y[n + 1]) / (y[n] + y[n + 1])
        delay = np.exp(1j * kz[n] * thicknesses[n])
        t = t * (1 + rho) / (1 + rho * r) * delay
        r = (rho + r) / (1 + rho * r) * delay**2
    assert np.ravel(solve(ideal(*slabs), NO_LEGS, [17], theta_deg, 25, pol)) == pytest.approx(
        [t, r], abs=1e-10
    )


@pytest.mark.parametrize("sheet", [Sheet("opening"), Sheet("copper", ((-5.0, -5.0, 5.0, 5.0),))])
@pytest.mark.parametrize("ohm", [0.0, 100.0])
def test_solid_sheet(sheet, ohm):
    stack = ideal(replace(sheet, sheet_ohm=ohm))
    for theta_deg in (0, 60):
        r = -376.730313 / (376.730313 + 2 * ohm * np.cos(np.radians(theta_deg)))
        assert np.ravel(solve(stack, NO_LEGS, [10], theta_deg, 30)) == pytest.approx(
            [1 + r, r], abs=1e-6
        )


def test_salisbury_screen_absorbs_and_a_half_wave_spacer_reflects():
    stack = ideal(Sheet("opening", (), 376.730313), Slab(cell.C_MM_GHZ / 40, 1.0), Sheet("opening"))
    assert solve(stack, NO_LEGS, [10, 20])[1][0] == pytest.approx([0, -1], abs=1e-6)


def test_babinet():
    screen, _ = solve(ideal(Sheet("copper", ELL)), NO_LEGS, [9, 14], 30, 20, "te")
    complement, _ = solve(ideal(Sheet("opening", ELL)), NO_LEGS, [9, 14], 30, 20, "tm")
    assert screen + complement == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("theta_deg", [0, 40])
def test_lossy_thick_metal_is_the_same_from_its_openings(theta_deg):
    frame = (
        (-5.0, -5.0, 5.0, -0.5),
        (-5.0, 0.5, 5.0, 5.0),
        (-5.0, -0.5, -4.0, 0.5),
        (4.0, -0.5, 5.0, 0.5),
    )

    def scatter_by(sheet):
        stack = replace(ideal(sheet, Slab(1, 2.2)), copper_thickness=0.035, conductivity=5e6)
        return scatter(stack, NO_LEGS, [14], theta_deg)

    a = scatter_by(Sheet("copper", frame))
    b = scatter_by(Sheet("opening", ((-4.0, -0.5, 4.0, 0.5),)))
    assert abs(a["t"]) > 0.5 and a["t"] == pytest.approx(b["t"], abs=0.004)
    assert 1 - power(a) == pytest.approx(1 - power(b), rel=0.13)  # eq. 7 overrates the faces' loss


@pytest.mark.parametrize("seed", range(4))
def test_random_lossless_stacks_keep_power_and_are_reciprocal(seed):
    rng = np.random.default_rng(seed)

    def sheet():
        corner = rng.uniform(-4, 0, (2, 2))
        rects = np.hstack([corner, corner + rng.uniform(1, 4, (2, 2))]).round(1)
        return Sheet(str(rng.choice(["copper", "opening"])), tuple(map(tuple, rects.tolist())))

    layers = (
        sheet(),
        Slab(rng.uniform(3, 5), rng.uniform(1, 3)),
        sheet(),
        Slab(0.3, rng.uniform(1, 6)),
    )
    stack = replace(ideal(*layers, period=(10.0, 8.0)), copper_thickness=0.02 * (seed % 2))
    freq_ghz = [8, 27]
    theta_deg = rng.uniform(30, 60)
    phi_deg = rng.uniform(-30, 30)
    forth = scatter(stack, NO_LEGS, freq_ghz, theta_deg, phi_deg, "te")
    back = scatter(
        replace(stack, layers=layers[::-1]), NO_LEGS, freq_ghz, theta_deg, phi_deg + 180, "tm"
    )
    assert power(forth) == pytest.approx(1, abs=1e-6) and power(back) == pytest.approx(1, abs=1e-6)
    assert forth["lobes"][0, 0] == 0 and forth["lobes"][0, 1] > 0
    assert forth["t_cross"] == pytest.approx(back["t_cross"], abs=1e-6)


def test_shifting_all_sheets_changes_nothing_and_shifting_one_does():
    def t(top, bottom):
        patches = [Sheet("copper", ((dx - 3, dy - 1, dx + 3, dy + 1),)) for dx, dy in (top, bottom)]
        return solve(ideal(patches[0], Slab(2.0, 2.0), patches[1]), NO_LEGS, [14], 30, 0, "tm")[0]

    centred = t((0, 0), (0, 0))
    assert t((1.3, -0.7), (1.3, -0.7)) == pytest.approx(centred, abs=1e-3)
    assert abs(t((0, 0), (1.3, -2.7)) - centred) > 0.02


def test_two_cells_as_one_period_at_oblique_incidence():
    one = ideal(Sheet("copper", ((-2.3, -1.0, 2.3, 1.0),)), Slab(1.0, 3.0), period=(5.0, 5.0))
    two = ideal(
        Sheet("copper", ((-4.8, -1.0, -0.2, 1.0), (0.2, -1.0, 4.8, 1.0))),
        Slab(1.0, 3.0),
        period=(10.0, 5.0),
    )
    a, b = (scatter(stack, NO_LEGS, [12, 24], 50, 25, "tm", refine=1) for stack in (one, two))
    assert all(a[name] == pytest.approx(b[name], abs=2e-3) for name in a)


@pytest.mark.parametrize("phi_deg", [0, 45, 90])
def test_normal_incidence_is_the_limit_of_oblique(phi_deg):
    normal = solve(PAPER, CELL, [20])
    for theta_deg in (0, 1e-6):
        assert np.ravel(solve(PAPER, CELL, [20], theta_deg, phi_deg)) == pytest.approx(
            np.ravel(normal), abs=1e-4
        )


@pytest.mark.parametrize("eps_r", [1.0, 4.0])
def test_an_order_that_grazes_exactly(eps_r):
    patch = Sheet("copper", ((-2.0, -3.0, 2.0, 3.0),))
    onset_ghz = cell.C_MM_GHZ / 8 / eps_r**0.5
    stack = ideal(patch, Slab(3.0, 4.0), patch, period=(8.0, 8.0))
    result = scatter(stack, NO_LEGS, onset_ghz * np.array([1 - 1e-10, 1, 1 + 1e-10]))
    assert power(result) == pytest.approx(1, abs=1e-5)
    assert result["t"][0] == pytest.approx(result["t"][0, 0], abs=1e-3)


def grating_capacitance(period, gap, bottom, top, faces, eps_r, n):
    """What thick strips add to a slab's capacitance per square, over eps0.

    By finite differences on half a period, with n nodes from one edge or interface to the next.
    """
    crowded = (1 - np.cos(np.pi * (1 - np.cos(np.linspace(0, np.pi, n))) / 2)) / 2  # at 0 and 1

    def nodes(lines):
        return np.append(lines[:-1, None] + np.diff(lines)[:, None] * crowded[:-1], lines[-1])

    x = nodes(np.array([0, gap, period]) / 2)
    z = nodes(np.unique([-2 * period, bottom, top, *faces, 2 * period]))
    eps = np.where((z[1:] > faces[0]) & (z[:-1] < faces[1]), eps_r, 1.0)

    def stiffness_and_mass(h, weight):
        d = sparse.diags([-1.0, 1.0], [0, 1], (len(h), len(h) + 1))
        return d.T @ sparse.diags(weight / h) @ d, sparse.diags(abs(d).T @ (weight * h) / 2)

    kx, mx = stiffness_and_mass(np.diff(x), 1)
    kz, mz = stiffness_and_mass(np.diff(z), eps)
    a = (sparse.kron(kx, mz) + sparse.kron(mx, kz)).tocsr()
    in_copper = np.outer(x >= gap / 2, (z >= bottom) & (z <= top))
    v = (in_copper | (x == x[-1])[:, None]).ravel().astype(float)
    free = (v == 0) & np.repeat(x > 0, len(z))
    v[free] = spsolve(a[free][:, free].tocsc(), -(a @ v)[free])
    return v @ a @ v * period / 2 - eps @ np.diff(z)


@pytest.mark.filterwarnings("ignore:the copper is 0.70 as thick")
@pytest.mark.parametrize("copper", [0.018, 0.035, 0.07])
@pytest.mark.parametrize("buried", [False, True])
def test_copper_thickness_against_the_real_cross_section(copper, buried):
    slabs = (Slab(0.5, 3.66),) * (1 + buried)
    bare = replace(ideal(*slabs, period=(2.2, 2.2)), copper_thickness=copper)
    strips = replace(
        bare, layers=(*slabs[1:], Sheet("copper", ((-1.05, -1.1, 1.05, 1.1),)), slabs[0])
    )
    # r + t is free of the magnetic moment that thick strips have too.
    added = sum(solve(strips, NO_LEGS, [0.01], pol="tm")) - sum(solve(bare, NO_LEGS, [0.01]))
    bottom, faces = (-copper / 2, (-0.5, 0.5)) if buried else (-copper, (0, 0.5))
    coarse, fine = (
        grating_capacitance(2.2, 0.1, bottom, bottom + copper, faces, 3.66, n) for n in (21, 41)
    )
    assert added.imag * cell.C_MM_GHZ / (2 * np.pi * 0.01) == pytest.approx(
        fine + (fine - coarse) / 3, rel=0.001
    )


MASK = Slab(0.03, 3.8, 0.02)
BOARDS = {
    "paper": (PAPER, [14, 58, 11, 55, 15]),
    "two layers, thick copper": (board(X, CORE, X, copper=0.07), [0.3, 0.3]),
    "prepreg beside a core": (board(X, CORE, PREPREG, X, PREPREG, CORE, X), [0.3, 1.3, 0.3]),
    "prepreg alone, wide traces": (board(X, PREPREG, X, CORE, X, trace=0.2), [0.6, 1.3, 0.3]),
    "covered": (board(MASK, X, CORE, X, CORE, X, MASK, copper=0.035), [0.1, 1.3, 0.1]),
    "nine layers": (board(*(X, CORE) * 8, X), [0.1] * 9),
    "six layers, cores outside": (
        board(X, CORE, X, PREPREG, X, CORE, X, PREPREG, X, CORE, X),
        [1.3, 0.1, 0.1, 0.1, 0.3, 0.1],
    ),
    "six layers, prepreg outside": (
        board(X, PREPREG, X, CORE, X, PREPREG, X, CORE, X, PREPREG, X),
        [1.3, 0.7, 0.1, 0.1, 0.3, 0.7],
    ),
}


@pytest.mark.filterwarnings("ignore:the copper is 0.70 as thick")
@pytest.mark.parametrize("name", BOARDS)
def test_the_default_is_converged(name):
    stack, w = BOARDS[name]
    default, refined = (solve(stack, [w], [stack.freq_ghz], refine=n)[0] for n in (0, 1))
    assert abs(default) > 0.3 and 0 < abs(default - refined) < 0.015


def test_a_cell_does_not_depend_on_its_batch_or_the_memory(monkeypatch):
    stack = board(*(X, CORE) * 5, X, PREPREG, CORE, X)
    w = np.random.default_rng(0).choice([0.1, 0.3, 1.3], (400, 7))
    t, r = solve(stack, w, [27, 28])
    forget(monkeypatch, memory_bytes=200_000)
    assert np.ravel(solve(stack, w[-1:], [28])) == pytest.approx([t[-1, 1], r[-1, 1]], abs=1e-10)
    assert 0 < cache.memory.currsize <= 200_000
    mirrored = replace(stack, layers=stack.layers[::-1])
    assert solve(mirrored, w[:20, ::-1], [27, 28])[0] == pytest.approx(t[:20], abs=1e-10)
    forget(monkeypatch, memory_bytes=1)  # too small for any result
    assert transmission(stack, w[-1:]) == pytest.approx(t[-1:, 1], abs=1e-10)


def test_the_solver_never_imports_torch():
    code = """
import sys, numpy as np, cell, fullwave
t, r = fullwave.solve(cell.PAPER, np.full((100_001, 5), 14), [20, 21])
assert t.size > 200_000 and np.allclose(t, t[0])
assert "torch" not in sys.modules
"""
    python(code, cwd=ROOT)


@pytest.mark.parametrize(
    "w, options, message",
    [
        ([[14, 58]], {}, "the stack has 5 crosses"),
        (CELL, {"pol": "x"}, "te or tm"),
        (CELL, {"theta_deg": 90}, "theta_deg = 90"),
        (np.linspace(0, 80, 25_000).reshape(-1, 5), {}, "25,000 different leg lengths"),
    ],
)
def test_refusals(w, options, message):
    with pytest.raises(BadInput, match=message):
        solve(PAPER, w, [20], **options)


def test_response_is_continuous_where_the_cap_meets_the_arm():
    stack = board(X, CORE)
    stack = replace(stack, cross=replace(stack.cross, leg_min=0))
    t, _ = solve(stack, 0.1 + np.array([[-1e-3], [-2e-4], [-1e-9], [0], [2e-4], [1e-3]]), [28])
    assert abs(np.diff(t[:, 0])).max() < 0.003


def test_disk_cache_is_reused_repaired_and_keyed(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMAMBA_CACHE", str(tmp_path))
    built = []
    build = table.build
    monkeypatch.setattr(table, "build", lambda spec: built.append(spec) or build(spec))

    def fresh(stack, freq_ghz=28):
        forget(monkeypatch)
        return solve(stack, [[0.3]], [freq_ghz])[0]

    t = fresh(board(X, CORE))
    assert fresh(board(X, CORE)) == t and fresh(board(X, CORE), 27) != t and len(built) == 1
    (path,) = tmp_path.rglob("*.npz")
    whole = path.read_bytes()
    for damaged in (whole[:999], whole[:999] + bytes(8) + whole[1007:]):
        path.write_bytes(damaged)
        assert fresh(board(X, CORE)) == pytest.approx(t, abs=1e-12)
    for other in (
        board(X, CORE, copper=0.02),
        board(X, CORE, trace=0.11),
        board(X, replace(CORE, tan_delta=0.01)),
    ):
        assert fresh(other) != t
    assert len(built) == 6


def test_disk_cache_can_be_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMAMBA_CACHE", str(tmp_path))
    forget(monkeypatch)
    t, _ = solve(board(X, CORE), [[0.3]], [28], disk_cache=False)
    scatter(board(X, CORE), [[0.5]], [28], disk_cache=False)
    assert list(tmp_path.iterdir()) == []
    forget(monkeypatch)
    assert solve(board(X, CORE), [[0.3]], [28]).t == pytest.approx(t, abs=1e-12)
    assert len(list(tmp_path.rglob("*.npz"))) == 1


def test_disk_cache_drops_its_oldest_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMAMBA_CACHE", str(tmp_path))
    forget(monkeypatch)
    solve(board(X, CORE), [[0.3]], [28])
    (oldest,) = tmp_path.rglob("*.npz")
    monkeypatch.setattr(cache, "DISK_BYTES", 1.5 * oldest.stat().st_size)
    monkeypatch.setattr(cache, "PRUNE_EVERY", 1)
    os.utime(oldest, (0, 0))
    solve(board(X, CORE), [[0.32]], [28])
    (kept,) = tmp_path.rglob("*.npz")
    assert kept != oldest


def test_disk_cache_is_shared_between_runs_until_the_source_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("METAMAMBA_CACHE", str(tmp_path / "cache"))
    copy_solver(tmp_path)

    def tables_after_a_run():
        python("import cell, mom; mom.solve(cell.PAPER, [[14] * 5], [20])", cwd=tmp_path)
        return len(list(tmp_path.rglob("*.npz")))

    first = tables_after_a_run()
    assert tables_after_a_run() == first > 0
    with open(tmp_path / "mom" / "copper.py", "a") as source:
        source.write("WALL_BANDS += 0\n")
    assert tables_after_a_run() == 2 * first


def test_command_works_alone_in_an_empty_folder(tmp_path):
    copy_solver(tmp_path)
    (tmp_path / "cells.csv").write_text("w1,w2,w3,w4,w5\n14,58,11,55,15\n")
    said = script(
        tmp_path / "fullwave.py", "--cells", "cells.csv", "--refine", "--out", "x.npz", cwd=tmp_path
    )
    assert "refining moved t by 0.0" in said
    assert responses.load(tmp_path / "x.npz").t == pytest.approx(
        solve(PAPER, CELL, [20], refine=1)[0]
    )


def test_command_reports_corners_and_lobes_and_refuses(tmp_path):
    stack = tmp_path / "stack.toml"
    out = tmp_path / "x.npz"
    layer = "[[layer]]\nopening = [[-2, -2, 0, 0], [0, 0, 3, 2]]\n"
    stack.write_text('unit = "mm"\nfreq_ghz = 25\nperiod = 10\n' + layer)
    said = script("fullwave.py", "--stack", stack, "--theta-deg", 40, "--pol", "tm", "--out", out)
    assert "solved as joined" in said and "grating lobes carry" in said
    assert "--cells is missing" in refusal("fullwave.py", "--out", out)
    assert "Floquet modes, over the limit" in refusal(
        "fullwave.py", "--stack", stack, "--freq-ghz", 9, 9e3, "--out", out
    )
    assert power(files.load_arrays(out)[0]) == pytest.approx(1, abs=1e-6)
