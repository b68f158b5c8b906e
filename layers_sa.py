"""Step (i): label cells with the semianalytical (SA) model, LAYERS, to make the data set D_SA.

    python layers_sa.py --count 524288 --out sa.npz
    python layers_sa.py --cells cells.csv --freq-ghz 18 20 22 --out sa.npz

Each cross stands in as a grid of loaded wires, so a cell costs one small linear solve. The model
is that of the paper's Part I (Marcus et al., arXiv:2603.03837); eqs. S1 to S7 are written out in
docs/semianalytical.md. Writes w (cell, layer), freq_ghz (freq,) and complex t and r (cell, freq).
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import ArrayLike, NDArray
lazy from scipy.interpolate import PchipInterpolator, make_interp_spline

import cell
from cell import Sheet, Slab, Stack
from common import cells, cli, responses
from common.errors import BadInput
from common.responses import Response
lazy import mom  # the paper's own board needs no solver

# Lengths are in wavelengths, and impedances in eta0 per wavelength.
K = 2 * np.pi
Load = Callable[[NDArray], NDArray]  # leg lengths -> complex impedances

# The authors' fits to CST at 20 GHz, in rising powers of W in mil (MIT licence, copyright 2026
# Nissan et al.): resistance R and reactance X of a cross on a face, and of the three inside.
FACE_R = (0.039738, -4.2652e-3, 1.858e-4, -3.4347e-6, 2.9629e-8, -9.4075e-11)
FACE_X = (10.5968, -0.48665, 0.014696, -2.6403e-4, 2.5055e-6, -9.7017e-9)
INNER_R = (
    (0.026652, 4.9858e-5, -8.3052e-5, 3.4241e-6, -4.8597e-8, 2.3599e-10),
    (0.072517, -7.2687e-3, 3.4307e-4, -7.7783e-6, 8.3059e-8, -3.2808e-10),
    (0.061682, -5.133e-3, 2.1772e-4, -4.8439e-6, 5.2436e-8, -2.1596e-10),
)
INNER_X = (6.7997, -0.31603, 0.0099359, -1.9011e-4, 1.9344e-6, -8.2664e-9)
PAPER_FITS = ((FACE_R, FACE_X), *((r, INNER_X) for r in INNER_R), (FACE_R, FACE_X))
FITTED_GHZ = (15, 25)  # where those fits scale with frequency

LOAD_POINTS = 24  # solves of each cross alone, on other boards
LOAD_CROWDING = 1.3  # crowds them towards short legs, where a load changes fastest
REFERENCE_LOAD = 4  # a typical |Z|, against which a load becomes a reflection coefficient
CHUNK = 1024  # cells whose matrices fit the processor's cache


class Board(NamedTuple):
    """A stack in wavelengths. Node j is the interface above slab j."""

    period: float
    trace: float
    thickness: NDArray  # (slab,)
    eps: NDArray  # complex (slab,)


def is_paper(stack: Stack) -> bool:
    """Whether the authors' fits hold: their board, with any part of their range of legs."""
    paper = cell.PAPER.cross
    assert paper
    if not stack.cross or stack.cross.leg_max > paper.leg_max:
        return False
    same_shape = stack.cross.trace == paper.trace and stack.cross.gap == paper.gap
    return same_shape and replace(stack, cross=paper) == cell.PAPER


def in_wavelengths(stack: Stack, freq_ghz: float) -> Board:
    assert stack.cross
    least_loss = 1e-9  # keeps a half-wave slab's admittance finite
    eps = np.array([x.eps_r * (1 + 1j * max(x.tan_delta, least_loss)) for x in stack.slabs])
    if is_paper(stack):
        # The authors' loads were fitted with these digits. Their slabs are 32, 32, 32 and 30 mil.
        s = freq_ghz / 20
        thickness = np.array([0.05429, 0.05429, 0.05429, 0.05086]) * s
        return Board(0.2041 * s, 0.0067780224 * s, thickness, eps * 1.7320508**2 / 3)
    scale = stack.mm * freq_ghz / cell.C_MM_GHZ
    thickness = np.array([slab.thickness * scale for slab in stack.slabs])
    return Board(stack.period[0] * scale, stack.cross.trace * scale, thickness, eps)


def green(board: Board, orders: NDArray, kz_air: NDArray) -> NDArray:
    """g (order, node, node): the field at one interface of a current on another. Eq. S1."""
    nodes = len(board.thickness) + 1
    Y = np.zeros((len(orders), nodes, nodes), complex)
    Y[:, 0, 0] += kz_air
    Y[:, -1, -1] += kz_air
    for j, (thickness, eps) in enumerate(zip(board.thickness, board.eps, strict=True)):
        kz = K * np.sqrt(eps - (orders / board.period) ** 2)
        q = np.exp(1j * kz * thickness)
        line = np.array([[1 + q**2, -2 * q], [-2 * q, 1 + q**2]]) * kz / (1 - q**2)
        Y[:, j : j + 2, j : j + 2] += np.moveaxis(line, -1, 0)
    return np.linalg.inv(Y)


def grid_in_air(board: Board) -> complex:
    """The impedance of one unloaded wire grid in air. Eq. S2."""
    d = board.period
    x = K * board.trace / 4  # a flat trace acts as a wire whose radius is a quarter of its width
    bessel = 1 - x**2 / 4
    hankel = bessel + 2j / np.pi * ((np.log(x / 2) + np.euler_gamma) * bessel + x**2 / 4)
    p = np.arange(1, 11)  # the authors' truncation, which their loads absorb
    evanescent = np.sum(1 / np.sqrt(p**2 - d**2) - 1 / p)
    other_wires = 1 / (2 * d) - 1j * (np.euler_gamma + np.log(d / 2) + evanescent)
    return np.pi / 2 * (hankel - 1) + other_wires


@lru_cache(1024)
def coupling(stack: Stack, freq_ghz: float) -> NDArray:
    """The symmetric matrix [[C, U], [U^T, S0]] of N unloaded grids and two ports. Eqs. S3, S4."""
    if not stack.depth or len(stack.sheets) > stack.depth:
        needs = "a stack whose only copper is crosses"
        raise BadInput(f"the semianalytical model needs {needs}; use fullwave.py")
    board = in_wavelengths(stack, freq_ghz)
    d = board.period
    if d >= 1:
        cause = f"lets grating lobes through at {freq_ghz:g} GHz"
        raise BadInput(f"period = {stack.period[0]:g} {cause}")
    slabs_above = np.cumsum([isinstance(layer, Slab) for layer in stack.layers])
    grids = slabs_above[[isinstance(layer, Sheet) for layer in stack.layers]]  # their nodes
    faces = [0, -1]

    highest_order = np.clip(
        np.round(0.5 * stack.period[0] / stack.spacings.min(initial=np.inf)), 2, 100
    )
    orders = np.arange(highest_order + 1)
    copies = np.where(orders == 0, 1, 2)  # the orders p and -p are equal
    kz_air = K * np.sqrt(1 - (orders / d) ** 2 + 0j)
    g = green(board, orders, kz_air)

    in_board = K / d * np.tensordot(copies, g[:, grids][:, :, grids], 1)
    same_orders_in_air = K / d * np.sum(copies / (2 * kz_air))
    C = in_board + np.eye(len(grids)) * (grid_in_air(board) - same_orders_in_air)
    fields = 2 * K * g[0][:, faces]  # at every node, of a plane wave from either side
    U = fields[grids] / np.sqrt(2 * d)
    S0 = fields[faces] - np.eye(2)
    return np.block([[C, U], [U.T, S0]])


def has_fitted_loads(stack: Stack, freq_ghz: NDArray) -> NDArray:
    """Where (freq,) the authors' loads hold."""
    low, high = FITTED_GHZ
    return is_paper(stack) & (freq_ghz >= low) & (freq_ghz <= high)


def fitted_loads(freq_ghz: float) -> list[Load]:
    """The authors' load Z(W) of each layer. Eq. S5."""
    s = freq_ghz / 20
    powers = np.arange(len(FACE_R))
    return [Polynomial((np.array(R) + 1j * np.array(X) / s**2) * s**powers) for R, X in PAPER_FITS]


def loads(stack: Stack, freq_ghz: NDArray) -> list[list[Load]]:
    """The load of every cross, [freq][layer]. Each frequency is chosen for on its own."""
    fitted = has_fitted_loads(stack, freq_ghz)
    extracted = iter([] if fitted.all() else extracted_loads(stack, tuple(freq_ghz[~fitted])))
    return [
        fitted_loads(freq) if is_fitted else next(extracted)
        for freq, is_fitted in zip(freq_ghz, fitted, strict=True)
    ]


def smooth_loads(stack: Stack, freq_ghz: NDArray) -> list[list[Load]]:
    """The same from one source over the whole band, for a model that is smooth in frequency."""
    if has_fitted_loads(stack, freq_ghz).all():
        return loads(stack, freq_ghz)
    return extracted_loads(stack, tuple(freq_ghz))


@lru_cache(16)
def extracted_loads(stack: Stack, freq_ghz: tuple[float, ...]) -> list[list[Load]]:
    """The loads that give each cross, alone in the board, its full-wave transmission. Eq. S7."""
    assert stack.cross
    shares = np.linspace(0, 1, LOAD_POINTS) ** LOAD_CROWDING
    tokens = (shares * (len(stack.legs) - 1)).round().astype(int)
    w = np.unique(np.append(stack.legs[tokens], stack.cross.leg_max).round(9))
    matrices = [coupling(stack, freq) for freq in freq_ghz]
    places = [i for i, layer in enumerate(stack.layers) if isinstance(layer, Sheet)]
    found: list[list[Load]] = [[] for _ in freq_ghz]
    for n, place in enumerate(places):
        alone = tuple(x for i, x in enumerate(stack.layers) if i == place or isinstance(x, Slab))
        t, _ = mom.solve(replace(stack, layers=alone), w[:, None], np.array(freq_ghz))
        for f, M in enumerate(matrices):
            t_bare = M[-1, -2]
            Z = M[n, -2] * M[n, -1] / (t_bare - t[:, f]) - M[n, n]
            found[f].append(passive_load(w, Z))
    return found


def passive_load(w: NDArray, Z: NDArray) -> Load:
    """A passive impedance through the points (w, Z).

    Z has a pole where the caps resonate. So what is interpolated is its reflection coefficient,
    whose angle turns smoothly there and whose size stays below 1.
    """
    if len(w) == 1:
        return Polynomial(Z)
    gamma = (Z - REFERENCE_LOAD) / (Z + REFERENCE_LOAD)
    angle = make_interp_spline(w, np.unwrap(np.angle(gamma)), min(3, len(w) - 1))
    size = PchipInterpolator(w, np.minimum(np.abs(gamma), 1 - 1e-4))

    def load(w: NDArray) -> NDArray:
        return 2 * REFERENCE_LOAD / (1 - size(w) * np.exp(1j * angle(w))) - REFERENCE_LOAD

    return load


def scatter(M: NDArray, Z: list[NDArray]) -> tuple[NDArray, NDArray]:
    """t and r (cell,) of the matrix M with the loads Z [layer] (cell,). Eq. S6.

    Gaussian elimination of the N currents, on the upper triangle. Cells lie along the last axis,
    so each operation is a long vector. Every leading block is a radiating stack: none is singular.
    """
    rows = [np.repeat(M[i, i:, None], len(Z[0]), axis=1) for i in range(len(M))]
    for row, load in zip(rows, Z, strict=False):
        row[0] += load
    while len(rows) > 2:
        pivot_row = rows[0]
        factors = pivot_row[1:] * (1 / pivot_row[0])
        rows = [row - factors[i] * pivot_row[i + 1 :] for i, row in enumerate(rows[1:])]
    r, t = rows[0]
    return t, r


def solve(stack: Stack, w: NDArray, freq_ghz: ArrayLike) -> tuple[NDArray, NDArray]:
    """w (cell, layer), freq_ghz (freq,) -> complex t and r (cell, freq)."""
    cell.check_stack(stack)
    w = cells.check("w", stack, np.asarray(w, float), may_be_empty=True)
    freq_ghz = cell.check_frequencies(freq_ghz)
    responses.check_size(len(w), len(freq_ghz))
    matrices = [coupling(stack, freq) for freq in freq_ghz]
    functions = loads(stack, freq_ghz)
    grid = stack.legs
    on_grid = [[load(grid) for load in layers] for layers in functions]
    t = np.empty((len(freq_ghz), len(w)), complex)
    r = np.empty_like(t)
    for start in range(0, len(w), CHUNK):
        chunk = slice(start, start + CHUNK)
        legs = w[chunk].T
        tokens = stack.tokens(w[chunk]).T
        is_on_grid = np.array_equal(grid[tokens], legs)
        for f, M in enumerate(matrices):
            if is_on_grid:  # looking a load up is quicker than computing it
                Z = [values[token] for values, token in zip(on_grid[f], tokens, strict=True)]
            else:
                Z = [load(leg) for load, leg in zip(functions[f], legs, strict=True)]
            t[f, chunk], r[f, chunk] = scatter(M, Z)
    return t.T, r.T


def transmission(stack: Stack, w: NDArray, freq_ghz: ArrayLike | None = None) -> NDArray:
    """t (cell, freq) alone, or without frequencies t (cell,) at the stack's."""
    if freq_ghz is None:
        return transmission(stack, w, stack.freq_ghz)[:, 0]
    t, _ = solve(stack, w, freq_ghz)
    return t


def main() -> None:
    parser = cli.Parser(__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--cells", help=".npz, or .csv with columns w1..wN")
    count = cli.within(int, 1, cells.MAX_CELLS)
    source.add_argument("--count", type=count, help="this many random cells")
    parser.add_stack()
    parser.add_seed()
    parser.add_out(".npz")
    args = parser.parse_args()
    stack = cell.load_stack(args.stack)
    freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    coupling(stack, freq_ghz.max())  # refuses an unsuitable stack before any work
    if args.cells:
        w = cells.read(args.cells, stack, is_named=bool(args.stack))
        responses.check_size(len(w), len(freq_ghz))
    else:
        responses.check_size(args.count, len(freq_ghz))
        w = cells.uniform(stack, args.count, np.random.default_rng(args.seed))
    outputs = cli.outputs([args.out], [args.cells, args.stack], args.seed)

    t, r = solve(stack, w, freq_ghz)
    data = Response(stack, w, freq_ghz, t, {**outputs.origin, "source": "layers_sa"})
    with outputs.writing():
        responses.save(args.out, data, r=r)
    print(responses.summary(args.out, data))


if __name__ == "__main__":
    cli.run(main)
