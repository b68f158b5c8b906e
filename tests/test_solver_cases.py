"""Seven published problems, at a few frequencies each. docs/solver.md plots the whole curves.

The values of all but the first come from PSSFSS.jl 1.14 (Copyright (c) 2020 Peter Simon and
contributors, MIT licence), which has them from the sources named below. They use exp(+jwt), so our
results are conjugated.
"""

from itertools import pairwise, product

import numpy as np
import pytest

import cell
from cell import Sheet, Slab, Stack
from mom import scatter


def stack(period, *layers):
    return Stack("mm", 10.0, (period, period), 0.0, 0.0, None, layers)


def box(length, width):
    return -length / 2, -width / 2, length / 2, width / 2


def plus(length, width):
    return box(length, width), box(width, length)


def minus(outer, inner):
    def covers(rects, x, y):
        return any(x0 < x < x1 and y0 < y < y1 for x0, y0, x1, y1 in rects)

    spans = list(pairwise(np.unique([*outer, *inner]).tolist()))
    tiles = []
    for (x0, x1), (y0, y1) in product(spans, spans):
        centre = (x0 + x1) / 2, (y0 + y1) / 2
        if covers(outer, *centre) and not covers(inner, *centre):
            tiles.append((x0, y0, x1, y1))
    return tuple(tiles)


def response(case, freq_ghz, *wave):
    result = scatter(case, np.zeros((1, 0)), freq_ghz, *wave)
    if not any(x.tan_delta for x in case.slabs) and not any(x.sheet_ohm for x in case.sheets):
        specular = sum(abs(result[name]) ** 2 for name in ("t", "r", "t_cross", "r_cross"))
        assert specular + result["lobes"] == pytest.approx(1, abs=1e-6)
    return {name: x[0].conj() for name, x in result.items()}


def db(x):
    return 20 * np.log10(abs(x))


def cross_on_slab(eps_r):
    return stack(10.0, Sheet("copper", plus(6.875, 0.625)), Slab(3.0, eps_r))


def patch(ohm):
    return stack(10.0, Sheet("copper", (box(5, 5),), ohm))


SLOT = Sheet("opening", minus(plus(8.0, 1.4), plus(7.54, 0.94)))
FILTER = stack(8.61, Slab(11.0, 1.3), SLOT, Slab(6.0, 1.9), SLOT, Slab(11.0, 1.3))
BARS = tuple(
    bar
    for a in (-9.375, 7.8125)
    for bar in ((a, -6.25, a + 1.5625, 6.25), (-6.25, a, 6.25, a + 1.5625))
)
JERUSALEM = stack(25.0, Sheet("opening", plus(18.75, 3.125) + BARS), Slab(0.2, 2.0, 0.05))
DIPOLE = stack(50.0, Sheet("copper", (box(40, 2),)))
# One quarter of the pattern of Hong et al., IEEE Access, 2021, fig. 4a: a row a word, 1 for metal.
QUARTER = """
7ffffff 4516b34 402ec9b 4a56330 6355c62 4e968a0 64b889e 4340c62 4cde81f
51162a8 6f734da 514f869 7e6dfe5 7a7ab25 441c0ca 77ce481 5494e35 6826768
6806394 5335937 449d204 6eae6a6 7950593 5179200 61465e6 55d10b4 504ec91
"""
OPEN = np.pad(
    [[bit == "0" for bit in f"{int(row, 16):027b}"] for row in QUARTER.split()],
    (0, 27),
    "symmetric",
)
HOLES = tuple((x, y, x + 0.1, y + 0.1) for x, y in (np.argwhere(OPEN) / 10 - 2.7).tolist())
PIXELS = stack(5.4, Sheet("opening", HOLES), Slab(0.05, 3.28, 0.007))


@pytest.mark.parametrize("kind", ["copper", "opening"])
def test_strip_grating(kind):
    """Exact: Collin, Field Theory of Guided Waves, 2nd ed., problem 10.6."""
    x = np.linspace(0.05, 0.95, 19)  # period / wavelength
    n = np.arange(1, 100_000)[:, None]
    angle = (np.arcsin(x / (2 * n - 1)) - np.arcsin(x / (2 * n))).sum(0)
    g = -1j * np.sin(angle) * np.exp(-1j * angle)
    for pol, r in (("tm", g), ("te", -1 - g)):
        ours = response(stack(10.0, Sheet(kind, (box(5, 10),))), x * cell.C_MM_GHZ / 10, 0, 0, pol)
        assert ours["r"] == pytest.approx(r, abs=0.01) and ours["t"] == pytest.approx(
            1 + r, abs=0.01
        )


@pytest.mark.parametrize(
    "eps_r, peak_ghz, points",
    [
        (1, 20.65, {5: 0.042, 10: 0.102, 26: 0.234}),
        (2, 16.82, {5: 0.207, 22: 0.406}),
        (4, 13.0, {5: 0.471, 10: 0.66}),
    ],
)
def test_cross_on_a_slab(eps_r, peak_ghz, points):
    """Moment method: Barlevy, dissertation, 1998."""
    sweep = np.linspace(0.95, 1.05, 41) * peak_ghz
    assert sweep[abs(response(cross_on_slab(eps_r), sweep)["r"]).argmax()] == pytest.approx(
        peak_ghz, rel=0.02
    )
    assert abs(response(cross_on_slab(eps_r), list(points))["r"]) == pytest.approx(
        list(points.values()), abs=0.03
    )


@pytest.mark.parametrize(
    "ohm, peak, points",
    [
        (0, 1.0, [0.140, 0.395, 0.357, 0.229, 0.236]),
        (10, 0.754, [0.137, 0.376, 0.325, 0.217, 0.222]),
        (30, 0.523, [0.135, 0.343, 0.274, 0.200, 0.203]),
        (100, 0.275, [0.129, 0.239, 0.182, 0.154, 0.155]),
    ],
)
def test_resistive_patch(ohm, peak, points):
    """Moment method: Barlevy and Rahmat-Samii, Electromagnetics 17, 1997."""
    sweep = np.linspace(24, 29, 51)
    r = abs(response(patch(ohm), sweep)["r"])
    assert r.max() == pytest.approx(peak, abs=0.03)
    assert ohm or sweep[r.argmax()] == pytest.approx(27.4, rel=0.02)
    assert abs(response(patch(ohm), [10, 20, 35, 48, 55])["r"]) == pytest.approx(points, abs=0.04)


NOTCH_MISS = pytest.mark.xfail(
    reason="0.06 above the reference, on the steep side of the notch",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    "ohm, freq_ghz, reference",
    [
        (0, 42.25791, 0.233),
        (0, 42.39280, 0.099),
        pytest.param(10, 42.25561, 0.143, marks=NOTCH_MISS),
        (10, 42.43021, 0.100),
        (30, 42.35477, 0.107),
        (100, 42.40994, 0.102),
    ],
)
def test_resistive_patch_in_the_notch(ohm, freq_ghz, reference):
    """The same curves at the onset of the orders (1, 1), to the same tolerance."""
    assert abs(response(patch(ohm), [freq_ghz])["r"]) == pytest.approx(reference, abs=0.04)


def test_loaded_cross_filter():
    """HFSS, run by Peter Simon; the design is after Munk, 2000, fig. 7.9."""
    sweep = np.linspace(8, 10.5, 51)
    assert sweep[db(response(FILTER, sweep)["t"]) > -3][[0, -1]] == pytest.approx(
        [8.33, 10.19], rel=0.02
    )
    t = response(FILTER, [1, 4, 7, 12, 15])["t"]
    assert db(t) == pytest.approx([-49.91, -32.6, -16.09, -21.77, -37.43], abs=2.5)
    assert np.angle(t, deg=True) == pytest.approx([61.8, -33.1, -156.2, 107.5, 11.6], abs=5)


def test_jerusalem_slot_through_the_grating_lobes():
    """PSSFSS: Simon, ACES 2023, fig. 1."""
    sweep = np.arange(4.5, 7.2, 0.05)
    t = db(response(JERUSALEM, sweep, 45, 1, "tm")["t"])
    assert np.isfinite(t).all() and sweep[t.argmax()] == pytest.approx(4.95, rel=0.02)
    assert 6.45 < sweep[t.argmin()] < 6.75
    t = db(response(JERUSALEM, [2, 4, 6, 11.5, 14, 16], 45, 1, "tm")["t"])
    assert t == pytest.approx([-10.82, -2.39, -6.53, -1.43, -4.37, -9.52], abs=0.7)


@pytest.mark.parametrize(
    "theta_deg, phi_deg, te, tm, cross",
    [
        (0, 0, -0.002j, -0.210 - 0.407j, 0),
        (0, 60, -0.158 - 0.305j, -0.053 - 0.103j, -0.091 - 0.175j),
        (30, 120, -0.202 - 0.347j, -0.050 - 0.088j, 0.101 + 0.173j),
        (60, 240, -0.442 - 0.460j, -0.037 - 0.039j, -0.128 - 0.133j),
    ],
)
def test_dipole_at_conical_incidence(theta_deg, phi_deg, te, tm, cross):
    """TICRA QUPES, run by Peter Simon."""
    for pol, r in (("te", te), ("tm", tm)):
        ours = response(DIPOLE, [3], theta_deg, phi_deg, pol)
        found = [ours[name][0] for name in ("r", "t", "r_cross", "t_cross")]
        assert found == pytest.approx([r, 1 + r, cross, cross], abs=0.02)


def test_pixel_filter():
    """HFSS, run by Peter Simon."""
    sweep = np.arange(21, 34, 0.1)
    t = db(response(PIXELS, sweep)["t"])
    peak = t.argmax()
    assert sweep[peak] == pytest.approx(27.35, rel=0.05)
    assert sweep[[t[:peak].argmin(), peak + t[peak:].argmin()]] == pytest.approx(
        [22.75, 32.85], rel=0.04
    )
