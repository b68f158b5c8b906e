"""Step (i): label cells with the semianalytical model (LAYERS; Marcus et al., arXiv:2603.03837).

    python layers_sa.py --count 524288 --out sa.npz
    python layers_sa.py --cells cells.csv --freq-ghz 18 20 22 --out sa.npz

Each cross stands in as a grid of loaded wires, so a cell costs one small linear solve. The paper's board uses the
authors' loads; for any other, the loads come from fullwave.py. Equations are numbered as in docs/semianalytical.md.
Writes leg lengths w (cell, layer), freq_ghz (freq,) and complex t and r (cell, freq).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike, NDArray

import cell
import store
from cell import Sheet, Slab, Stack

# The authors' fits to CST at 20 GHz, in rising powers of W in mil (MIT licence, copyright 2026 Nissan et al.).
FACE_X = (10.5968, -0.48665, 0.014696, -2.6403e-4, 2.5055e-6, -9.7017e-9)
INNER_X = (6.7997, -0.31603, 0.0099359, -1.9011e-4, 1.9344e-6, -8.2664e-9)
FACE_R = (0.039738, -4.2652e-3, 1.858e-4, -3.4347e-6, 2.9629e-8, -9.4075e-11)
INNER_R = (
    (0.026652, 4.9858e-5, -8.3052e-5, 3.4241e-6, -4.8597e-8, 2.3599e-10),
    (0.072517, -7.2687e-3, 3.4307e-4, -7.7783e-6, 8.3059e-8, -3.2808e-10),
    (0.061682, -5.133e-3, 2.1772e-4, -4.8439e-6, 5.2436e-8, -2.1596e-10),
)
PAPER_LOADS = ((FACE_R, FACE_X), *((r, INNER_X) for r in INNER_R), (FACE_R, FACE_X))
LOAD_POINTS = 24  # single-layer solves per cross, where loads are extracted
CHUNK = 1024  # cells whose matrices fit the processor's cache


def is_paper(stack: Stack) -> bool:
    """Whether the authors' loads hold: their board at 20 GHz, with any part of their leg range."""
    assert cell.PAPER.cross
    return bool(
        stack.cross
        and stack.cross.leg_max <= cell.PAPER.cross.leg_max
        and replace(stack.cross, leg_min=0, leg_max=80, leg_step=1) == cell.PAPER.cross
        and replace(stack, cross=cell.PAPER.cross) == cell.PAPER
    )


@lru_cache(1024)
def coupling(stack: Stack, freq_ghz: float) -> NDArray:
    """The symmetric matrix (N + 2, N + 2) of N unloaded grids and the two ports, eqs. 1 to 4.

    The grids' impedances C are bordered by their coupling to the ports, with the bare board's S-matrix in the corner.
    Lengths are in wavelengths and impedances in eta0 per wavelength.
    """
    if not stack.depth or any(isinstance(x, Sheet) and x.kind != "cross" for x in stack.layers):
        raise store.BadInput("the semianalytical model needs a stack whose only copper is crosses; use fullwave.py")
    assert stack.cross
    k, scale = 2 * np.pi, stack.mm * freq_ghz / cell.C_MM_GHZ
    slabs = [x for x in stack.layers if isinstance(x, Slab)]
    nodes = np.cumsum([isinstance(x, Slab) for x in stack.layers])[[isinstance(x, Sheet) for x in stack.layers]]
    d, trace = stack.period[0] * scale, stack.cross.trace * scale
    thickness = np.array([x.thickness * scale for x in slabs])
    eps = np.array([x.eps_r * (1 + 1j * max(x.tan_delta, 1e-9)) for x in slabs])  # some loss keeps Y regular
    if is_paper(stack):  # the digits that the authors' loads were extracted with
        s = freq_ghz / 20
        d, trace, thickness = 0.2041 * s, 0.0067780224 * s, np.array([0.05429, 0.05429, 0.05429, 0.05086]) * s
        eps = eps * 1.7320508**2 / 3
    if d >= 1:
        raise store.BadInput(f"period = {stack.period[0]:g} lets grating lobes through at {freq_ghz:g} GHz")
    orders = np.arange(max(2, min(round(0.5 * stack.period[0] / stack.spacing), 100)) + 1)

    air = k * np.sqrt(1 - (orders / d) ** 2 + 0j)
    Y = np.zeros((len(orders), len(slabs) + 1, len(slabs) + 1), complex)
    Y[:, 0, 0] += air
    Y[:, -1, -1] += air
    for j in range(len(slabs)):
        beta = k * np.sqrt(eps[j] - (orders / d) ** 2)
        q = np.exp(1j * beta * thickness[j])
        line = np.array([[1 + q**2, -2 * q], [-2 * q, 1 + q**2]]) * beta / (1 - q**2)
        Y[:, j : j + 2, j : j + 2] += line.transpose(2, 0, 1)
    g = np.linalg.inv(Y)

    x, p = k * trace / 4, np.arange(1, 11)
    j0 = 1 - x**2 / 4
    hankel = j0 + 2j / np.pi * ((np.log(x / 2) + np.euler_gamma) * j0 + x**2 / 4)
    sigma = np.sum(1 / np.sqrt(p**2 - d**2) - 1 / p)
    in_air = np.pi / 2 * (hankel - 1) + 1 / (2 * d) - 1j * (np.euler_gamma + np.log(d / 2) + sigma)
    twice = np.where(orders, 2, 1)  # orders p and -p are equal
    C = k / d * np.tensordot(twice, g[:, nodes][:, :, nodes], 1)
    C += np.eye(len(nodes)) * (in_air - k / d * np.sum(twice / (2 * air)))
    fields = 2 * k * g[0][:, [0, -1]]
    border = fields[nodes] / np.sqrt(2 * d)
    return np.block([[C, border], [border.T, fields[[0, -1]] - np.eye(2)]])


def loads(stack: Stack, freq_ghz: NDArray) -> list[list[Any]]:
    """Load impedances [freq][layer], each a complex function of the leg length. Eqs. 5 and 7."""
    if not is_paper(stack) or not np.all((freq_ghz >= 15) & (freq_ghz <= 25)):
        return extract_loads(stack, tuple(freq_ghz))
    return [
        [Polynomial((np.array(r) + 1j * np.array(x) / s**2) * s ** np.arange(6)) for r, x in PAPER_LOADS]
        for s in freq_ghz / 20
    ]


@lru_cache(16)
def extract_loads(stack: Stack, freq_ghz: tuple[float, ...]) -> list[list[Any]]:
    """The loads that reproduce the full-wave transmission of each cross alone in the board."""
    import fullwave

    assert stack.cross
    legs, matrices = stack.legs, [coupling(stack, f) for f in freq_ghz]
    places = (np.linspace(0, 1, LOAD_POINTS) ** 1.3 * (len(legs) - 1)).round().astype(int)
    w = np.unique(np.r_[legs[places], stack.cross.leg_max].round(9))
    fits: list[list[Any]] = [[] for _ in freq_ghz]
    for n, place in enumerate(i for i, x in enumerate(stack.layers) if isinstance(x, Sheet)):
        alone = tuple(x for i, x in enumerate(stack.layers) if i == place or isinstance(x, Slab))
        t = fullwave.solve(replace(stack, layers=alone), w[:, None], np.array(freq_ghz))[0]
        for f, M in enumerate(matrices):
            fits[f].append(through(w, M[n, -2] * M[n, -1] / (M[-1, -2] - t[:, f]) - M[n, n]))
    return fits


def through(w: NDArray, z: NDArray) -> Callable[[NDArray], NDArray]:
    """A passive impedance through the points (w, z). Z has a pole where the caps resonate, so what is interpolated
    is its reflection coefficient, whose angle turns smoothly there and whose size stays below 1."""
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    gamma = (z - 4) / (z + 4)
    angle = make_interp_spline(w, np.unwrap(np.angle(gamma)), min(3, len(w) - 1))
    size = PchipInterpolator(w, np.minimum(np.abs(gamma), 1 - 1e-4)) if len(w) > 1 else lambda _: np.abs(gamma)
    return lambda x: 8 / (1 - size(x) * np.exp(1j * angle(x))) - 4


def eliminate(upper: list[Any]) -> tuple[Any, Any]:
    """t and r of a loaded bordered matrix, by Gaussian elimination of its N currents. Eq. 6.

    upper[i] is row i from the diagonal on, (N + 2 - i, ...), in numpy or torch. Cells lie along the last axes,
    so each step is one long vector operation. No pivoting: every leading block is a radiating stack, so regular.
    """
    while len(upper) > 2:
        first, ratio = upper[0], upper[0][1:] * (1 / upper[0][0])
        upper = [row - ratio[i] * first[i + 1 :] for i, row in enumerate(upper[1:])]
    return upper[0][1], upper[0][0]


def solve(stack: Stack, w: NDArray, freq_ghz: ArrayLike) -> tuple[NDArray, NDArray]:
    """w (cell, layer), freq_ghz (freq,) -> complex t and r (cell, freq)."""
    freq_ghz = np.atleast_1d(freq_ghz).astype(float)
    t, r = np.empty((2, len(freq_ghz), len(w)), complex)
    models = list(zip((coupling(stack, f) for f in freq_ghz), loads(stack, freq_ghz), strict=True))
    tables = [[load(stack.legs) for load in Z] for _, Z in models]
    for start in range(0, len(w), CHUNK):
        some = w[start : start + CHUNK].T
        tokens = stack.tokens(some)
        on_grid = np.array_equal(stack.legs[tokens], some)
        for f, (M, Z) in enumerate(models):
            upper = [np.repeat(M[i, i:, None], some.shape[1], 1) for i in range(len(M))]
            for n in range(stack.depth):
                upper[n][0] += tables[f][n][tokens[n]] if on_grid else Z[n](some[n])
            t[f, start : start + CHUNK], r[f, start : start + CHUNK] = eliminate(upper)
    return t.T, r.T


def main() -> None:
    parser = store.Parser(__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--cells", help=".npz, or .csv with columns w1..wN")
    source.add_argument("--count", type=store.within(1, cell.MAX_CELLS, int), help="this many random cells")
    cell.add_options(parser)
    parser.add_seed()
    parser.add_out(".npz")
    args = parser.parse_args()
    stack = cell.load_stack(args.stack)
    freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    coupling(stack, freq_ghz.max())  # refuses an unsuitable stack before any work
    given = cell.read_cells(args.cells, stack) if args.cells else np.empty(0)
    cell.check_size(args.count or len(given), len(freq_ghz))
    w = given if args.cells else cell.any_cells(stack, args.count, np.random.default_rng(args.seed))
    t, r = solve(stack, w, freq_ghz)
    inputs, facts = [args.cells, args.stack], {"seed": args.seed}
    cell.save_response(args.out, stack, "layers_sa", inputs, facts, w=w, freq_ghz=freq_ghz, t=t, r=r)
    print(cell.summary(args.out, freq_ghz, t))


if __name__ == "__main__":
    store.run(main)
