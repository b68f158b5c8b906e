"""Step (iii): solve cells with a periodic method of moments. Equation numbers refer to docs/solver.md.

    python fullwave.py --cells cells.csv --freq-ghz 19 20 21 --out solved.npz
    python fullwave.py --stack examples/slot.toml --theta-deg 45 --pol tm --refine --out solved.npz

Writes w (cell, layer), freq_ghz (freq,) and, each (cell, freq): complex co-polar t and r, cross-polar t_cross and
r_cross, and lobes, the share of the power that leaves in grating lobes. Time goes as exp(-iwt), t runs from face to
face and r is referred to the lit face. Tables are cached in $METAMAMBA_CACHE, or else ~/.cache/metamamba.
"""

import hashlib
import importlib
import math
import os
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import cell
import store
from cell import Rect, Sheet, Slab, Stack
from store import BadInput

ETA0_OHM = 376.730313
AIR = Slab(math.inf, 1.0)
DECAY = 6.6  # nepers: a harmonic that falls by more on its way to the next sheet does not couple to it
MAX_UNKNOWNS, MAX_MODES, MAX_LENGTHS = 20_000, 3_000, 20_000
MEMORY_BYTES, DISK_BYTES = 2**30, 2**31
Table = dict[str, NDArray]
Parity = tuple[int, ...]  # of the charge under x -> -x and y -> -y: +1 even, -1 odd, 0 no symmetry


class Memory(OrderedDict):
    """The most recently used results, up to MEMORY_BYTES."""

    size = 0

    def recall(self, key: Hashable) -> Any:
        if key not in self:
            return None
        self.move_to_end(key)
        return self[key][0]

    def put(self, key: Hashable, value: Any) -> Any:
        size = 1000 + (sum(x.nbytes for x in value.values()) if isinstance(value, dict) else value.nbytes)
        self[key], self.size = (value, size), self.size + size
        while self.size > MEMORY_BYTES:
            self.size -= self.popitem(last=False)[1][1]
        return value


memory = Memory()

# The dielectrics: one transmission line per Floquet mode. Admittances are in units of 1 / eta0.


def medium(slab: Slab, kt: NDArray, tm: Any, k0: Any) -> tuple[NDArray, NDArray]:
    """Decay rate and wave admittance (1) of modes with the transverse wavenumber kt."""
    eps = complex(slab.eps_r, slab.eps_r * slab.tan_delta)
    gamma = -1j * np.sqrt(eps * k0**2 - kt**2)
    gamma = np.where(gamma == 0, 1e-8 * k0, gamma)  # a grazing order is taken just below its onset
    return gamma, np.where(tm, -1j * k0 * eps / gamma, 1j * gamma / k0)


def chain(layers: Sequence[Sheet | Slab], kt: NDArray, tm: Any, k0: Any) -> tuple[Any, ...]:
    """The ABCD matrix (2) of slabs in a row as a, b, c, d and s, where A = a / s and so on: nothing overflows."""
    a, b, c, d, s = np.multiply.outer([1, 0, 0, 1, 1], np.ones_like(kt))
    for slab in (layer for layer in layers if isinstance(layer, Slab)):
        gamma, y = medium(slab, kt, tm, k0)
        odd = -np.expm1(-2 * gamma * slab.thickness) / 2
        even, s = 1 - odd, s * np.exp(-gamma * slab.thickness)
        a, b, c, d = a * even + b * odd * y, a * odd / y + b * even, c * even + d * odd * y, c * odd / y + d * even
    return a, b, c, d, s


def within_reach(layers: Sequence[Sheet | Slab], k: float) -> tuple[Slab, ...]:
    """What harmonics beyond k feel of the slabs to one side of a sheet. The last is endless."""
    slabs = [*(layer for layer in layers if isinstance(layer, Slab)), AIR]
    seen = [slab for n, slab in enumerate(slabs) if 2 * k * sum(x.thickness for x in slabs[:n]) <= 1.25 * DECAY]
    return (*seen[:-1], replace(seen[-1], thickness=math.inf))


class Film(NamedTuple):
    """All that the table of one sheet depends on, in the stack's unit."""

    rects: tuple[Rect, ...]
    opening: bool
    resistance: float  # per square, over eta0
    period: tuple[float, float]
    thickness: float
    sides: tuple[tuple[Slab, ...], ...]
    parity: Parity  # of the whole problem
    order: int  # the reduced basis answers to harmonics up to this one; those up to twice it are summed exactly
    refine: int

    @property
    def dual(self) -> bool:
        """Whether the unknowns are fields in the openings, not currents on the metal."""
        return self.opening and not self.resistance

    @property
    def k1(self) -> float:
        return 2 * np.pi / max(self.period)

    def admittances(self, kt: NDArray, tm: Any, k0: Any) -> tuple[NDArray, NDArray]:
        """What a harmonic of the current sees in the dielectrics, and in the copper's side walls (3)."""
        total: Any = 0
        for side in self.sides:
            (a, b, c, d, _), (_, load) = chain(side[:-1], kt, tm, k0), medium(side[-1], kt, tm, k0)
            total += (c + d * load) / (a + b * load)
        # The walls change the direct field, not its images in farther interfaces: hence the last factor.
        (gamma, y), (_, other) = (medium(side[0], kt, tm, k0) for side in sorted(self.sides, key=lambda s: s[0].eps_r))
        most = max(10, 1700 * self.thickness / max(self.period))
        return total, y * most * np.tanh(gamma * self.thickness / most) * (total / (y + other)) ** 2

    def static_kernels(self, k: NDArray) -> NDArray:
        """The five real kernels (5, k) of high harmonics (7): two act on charge and three on current."""
        k0 = 1e-6 * k
        c = sum(self.admittances(k, True, k0)) / (-1j * k0)
        l = np.real(sum(self.admittances(k, False, k0)) * -1j * k0)
        skin = 1 / (2 + k * self.thickness)
        if self.dual:
            return np.array([l / k**2, skin * (l / k) ** 2, c.real, c.imag, 0 * k])
        return np.array([(1 / c).real / k**2, (1 / c).imag / k**2, 1 / l, skin, 0 * k + self.resistance])


# One sheet: its grid, its frequency-independent matrices, and their reduction to a few dozen currents.


def pattern(rects: Sequence[Rect], period: tuple[float, float]) -> tuple[list[NDArray], NDArray, list[bool]]:
    """The lines through every edge along x and y, the mask (x, y) of the boxes between, and the mirror symmetries."""
    corners, lines, tolerance = np.reshape(rects, (-1, 2, 2)), [], max(period) / 40_000
    for axis, size in enumerate(period):
        # Clustering distances from the centre merges edges that differ by rounding, and keeps a symmetry exact.
        away = np.unique([0, *abs(corners[..., axis]).ravel(), size / 2])
        away = np.append(away[np.diff(away, prepend=-size) > tolerance][:-1], size / 2)
        lines.append(np.concatenate([-away[:0:-1], away]))
    mask = np.zeros([len(x) - 1 for x in lines], bool)
    for x0, x1, y0, y1 in np.hstack([abs(corners[..., a, None] - lines[a]).argmin(-1) for a in (0, 1)]):
        mask[x0:x1, y0:y1] = True
    return lines, mask, [np.array_equal(mask, np.flip(mask, axis)) for axis in (0, 1)]


def graded(lines: NDArray, edge: NDArray, first: float, growth: float, largest: float) -> NDArray:
    """Grid nodes on `lines` and between them, closing in geometrically on the lines that are an `edge`."""
    nodes, steps = [lines], first * growth ** np.arange(40.0)
    for (a, b), (left, right) in zip(pairwise(lines), pairwise(edge), strict=True):
        near = steps[(steps < 0.65 * (b - a) / max(1, int(left) + int(right))) & (steps < largest)]
        start, stop = a + left * near.max(initial=0), b - right * near.max(initial=0)
        middle = np.linspace(start, stop, math.ceil((stop - start) / largest - 1e-6) + 1)[1:-1]
        nodes += [a + near[: left * len(near)], middle, b - near[: right * len(near)]]
    return np.sort(np.concatenate(nodes))


def mesh(film: Film) -> tuple[list[NDArray], NDArray, list[bool], float]:
    """Nodes along x and y (half of a mirrored axis), the mask of cells with unknowns, the mirrors, and k_max (6)."""
    lines, mask, mirrors = pattern(film.rects, film.period)
    mask = ~mask if film.opening and not film.dual else mask
    size, axes, feature = max(film.period), [], max(film.period) / 4  # feature: the narrowest trace or gap
    for x, rows, mirror in zip(lines, (mask, mask.T), mirrors, strict=True):
        change = rows != np.roll(rows, 1, 0)
        for edges in (x[:-1][column] for column in change.T):
            feature = np.diff(edges, append=edges[:1] + 2 * x[-1]).min(initial=feature)
        edge = np.append(change.any(1), change[0].any())
        keep = (edge | (abs(x) == x[-1]) | (mirror & (x == 0))) & ((x >= 0) | (not mirror))
        axes.append((x[keep], edge[keep]))

    def grid(coarse: int, refine: int) -> tuple[list[NDArray], NDArray, list[bool], float]:
        first = max(feature / 100, min(size / 4000, feature / 10), size / 40_000) * 2.0 ** (coarse - refine)
        largest = size / max(20, 2.5 * film.order, 20 * 1.5**refine)
        nodes = [graded(x, edge, first, 5 ** (0.75**refine), largest) for x, edge in axes]
        boxes = [np.searchsorted(x, (n[1:] + n[:-1]) / 2) - 1 for x, n in zip(lines, nodes, strict=True)]
        return nodes, mask[np.ix_(*boxes)], mirrors, max(1.4 * 1.25**refine / first, 5 / largest)

    # Intricate patterns, such as pixel masks, get wider edge cells.
    return grid(next((n for n in range(3) if grid(n, 0)[1].sum() <= 200 * film.order * 2**n), 3), film.refine)


class Axis:
    """Pulses and rooftops along one axis, with their mirror images when the charge has a parity."""

    def __init__(self, nodes: NDArray, period: float, parity: int, k_max: float, widths: NDArray) -> None:
        self.parity, step, count = parity, np.diff(nodes), len(nodes) - 1
        starts, ends = np.eye(count + 1, count), np.eye(count + 1, count, -1)  # (node, cell)
        # A current that is even about the mirror flows through it, one that is odd stops there; with none it wraps.
        kept = {-1: slice(None), 1: slice(1, -1), 0: slice(-1)}[parity]
        ends[0, -1] = parity == 0
        self.slope, self.mean = ((ends - starts) / step)[kept], ((ends + starts) / 2)[kept]
        k = 2 * np.pi / period * np.arange(max(k_max * period / (2 * np.pi), 2))
        pulse = np.hstack([step[:, None], np.diff(np.exp(-1j * np.outer(nodes, k[1:])), axis=0) / (-1j * k[1:])])
        roof = np.hstack([self.mean @ pulse[:, :1], self.slope @ pulse[:, 1:] / (1j * k[1:])])
        self.spectra = [(f + sign * f.conj()) / period**0.5 for f, sign in ((pulse, parity), (roof, -parity))]
        # The one-dimensional sums (8), each over the harmonics that its Gaussian has not yet killed.
        self.sums = [np.empty((len(widths), len(f), len(f))) for f in self.spectra]
        for (q, width), (f, sums) in product(enumerate(widths), zip(self.spectra, self.sums, strict=True)):
            live = k[k * width < 5]
            part = (f[:, : len(live)] * np.sqrt(2 - (live == 0)) * np.exp(-((live * width) ** 2) / 2)).view(float)
            sums[q] = part @ part.T

    def spectrum(self, roof: int, m: NDArray) -> NDArray:
        f = self.spectra[roof][:, abs(m)]
        return np.where(m < 0, f.conj(), f)


def assemble(weights: NDArray, x: NDArray, y: NDArray, active: NDArray) -> NDArray:
    """The sum (8) over q of weights[q] kron(x[q], y[q]), for the products of functions that are active (x, y)."""
    ix, iy = np.nonzero(active)
    out, x = np.zeros((len(ix), len(ix))), weights[:, None, None] * x
    for i in np.unique(ix) if weights.any() else ():
        out[ix == i] = (x[:, i].T @ y[:, active[i]].swapaxes(0, 1))[:, ix, iy]
    return out


def harmonics(film: Film) -> tuple[NDArray, NDArray]:
    """Indices and wave vectors, each (2, harmonic), of the harmonics that are summed exactly, lowest first."""
    k_max = 2 * film.order * film.k1 * (1 + 1e-9)
    counts = [int(k_max * size / (2 * np.pi)) for size in film.period]
    spans = [np.arange(0 if p else -n, n + 1) for n, p in zip(counts, film.parity, strict=True)]
    mn = np.reshape(np.meshgrid(*spans), (2, -1))
    k = 2 * np.pi * mn / np.array(film.period)[:, None]
    low = np.argsort(np.hypot(*k), kind="stable")[: np.sum(np.hypot(*k) <= k_max)]
    return mn[:, low], k[:, low]


class Rooftops:
    """The unknowns of one symmetry class of a sheet, along x and then along y, with their static matrices."""

    def __init__(self, film: Film, x: Axis, y: Axis, mask: NDArray, weights: NDArray) -> None:
        active, (mn, k), k1 = [x.mean @ ~mask == 0, ~mask @ y.mean.T == 0], harmonics(film), film.k1

        def to_cells(along_x: NDArray, along_y: NDArray) -> Any:
            both = sparse.kron(along_x.T, sparse.eye(mask.shape[1])), sparse.kron(sparse.eye(len(mask)), along_y.T)
            return sparse.hstack(both, "csr")[mask.ravel()][:, np.append(*active)]

        self.parity, self.div, self.tolerance = (x.parity, y.parity), to_cells(x.slope, y.slope), 1e-3 / 3**film.refine
        # A wave tilted by q adds i q . J to the charge, with the other parity along q. Here q is k1 / 4.
        added = [((-x.parity, y.parity), x.mean, 0 * y.mean), ((x.parity, -y.parity), 0 * x.mean, y.mean)]
        tilted = [(p, to_cells(*means) * k1 / 4) for (p, *means), m in zip(added, film.parity, strict=True) if not m]
        self.charges = [(self.parity, self.div), *tilted]
        self.potential = [assemble(w, x.sums[0], y.sums[0], mask) for w in weights[:2]]
        self.blocks = [[assemble(w, x.sums[1 - a], y.sums[a], active[a]) for a in (0, 1)] for w in weights[2:]]
        f = [x.spectrum(1 - a, mn[0])[i] * y.spectrum(a, mn[1])[j] for a, (i, j) in enumerate(map(np.nonzero, active))]
        self.spectra, self.halves = f, (slice(len(f[0])), slice(len(f[0]), None))
        kt = np.hypot(*k) / (film.order * k1)
        driven = (kt <= 1 + 1e-9) & (mn[1] >= 0) & ((mn[0] >= 0) | (not any(self.parity)))
        self.sources = linalg.block_diag(*(part[:, driven] * np.exp(-3 * kt[driven]) for part in f))
        self.scales = {0: (k1 / 4) ** 2, 2: k1 / 4} if film.resistance else {0: (k1 / 4) ** 2}
        matrix = self.div.T @ (self.div.T @ self.potential[0]).T
        for (n, scale), a in product(self.scales.items(), (0, 1)):
            matrix[self.halves[a], self.halves[a]] += scale * self.blocks[n][a]
        self.lower = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)

    def times(self, n: int, v: NDArray) -> NDArray:
        return np.vstack([block @ v[half] for block, half in zip(self.blocks[n], self.halves, strict=True)])

    def basis(self, *more: NDArray) -> NDArray:
        """(unknown, current): what counts of the Krylov space (9) of the low harmonics and of `more` sources."""
        back = partial(linalg.solve_triangular, self.lower, lower=True, check_finite=False)

        def essential(*parts: NDArray) -> NDArray:
            u = np.hstack(parts)
            power, mix = np.linalg.eigh(u.T @ u)
            return u @ mix[:, power > power.max(initial=0) * self.tolerance**2]

        parts = [essential(*(back(f[:, f.any(0)]) for f in (self.sources.real, self.sources.imag, *more)))]
        for _ in range(2):
            v = back(parts[-1], trans=1)
            parts.append(np.hstack([back(scale * self.times(n, v)) for n, scale in self.scales.items()]))
        return back(essential(*parts), trans=1)


def build_table(film: Film) -> Table:
    """The sheet in its reduced basis: `charge` and `current` matrices (10), the basis's `spectrum` on the low
    harmonics (2, harmonic, current), and the static kernels that the matrices `include` for those harmonics."""
    (nodes, mask, mirrors, k_max), (mn, k_low), k1 = mesh(film), harmonics(film), film.k1
    if 2 * mask.sum() > MAX_UNKNOWNS:
        raise BadInput(f"a sheet needs about {2 * mask.sum():,} unknowns, over the limit of {MAX_UNKNOWNS:,}")
    widths, k = 2 / k1 / 1.55 ** np.arange(math.log(10 * k_max / k1, 1.55)), np.geomspace(k1 / 20, 1.5 * k_max, 200)
    soft = np.hypot(k, k1 * np.exp(-((k / k1) ** 2)))  # k itself for high harmonics, yet no pole at 0
    gaussians = np.exp(-(np.outer(k, widths) ** 2)) * soft[:, None]
    weights = np.linalg.lstsq(gaussians, (film.static_kernels(soft) * soft).T)[0].T
    sign = -1 if film.dual else 1  # the unknown in an opening is z x E
    choices = [[sign * p] if p else [1, -1] if mirror else [0] for p, mirror in zip(film.parity, mirrors, strict=True)]
    axes = [[Axis(nodes[a], film.period[a], p, k_max, widths) for p in choices[a]] for a in (0, 1)]
    classes = {(x.parity, y.parity): Rooftops(film, x, y, mask, weights) for x, y in product(*axes)}
    pairs, terms = [(c, c.basis()) for c in classes.values()], 1 + film.parity.count(0)

    def charges(parity: Parity) -> NDArray:
        return np.hstack([c.charges[n][1] @ v * (c.charges[n][0] == parity) for n in range(terms) for c, v in pairs])

    if terms > 1:  # under a tilted wave, each class's potentials drive (weak) currents in the others
        phi = {parity: c.potential[0] @ charges(parity) for parity, c in classes.items()}
        pairs = [(c, c.basis(*(op.T @ phi[parity] / 10 for parity, op in c.charges))) for c in classes.values()]
    charge = np.sum([[rho.T @ x @ rho for x in c.potential] for c, _ in pairs for rho in [charges(c.parity)]], 0)
    spectrum = np.concatenate([[c.spectra[a].T @ v[c.halves[a]] for a in (0, 1)] for c, v in pairs], -1)
    spectrum *= np.sqrt(1 + (mn > 0))[np.flatnonzero(film.parity)].prod(0)[:, None]  # a mirror pairs the harmonics
    return {
        "charge": charge.reshape(2, *(terms, spectrum.shape[-1]) * 2).swapaxes(2, 3).copy(),
        "current": np.array([linalg.block_diag(*(v.T @ c.times(n, v) for c, v in pairs)) for n in range(3)]),
        "spectrum": np.array([spectrum[1], -spectrum[0]]) if film.dual else spectrum,
        "include": weights @ np.exp(-(np.outer(widths, np.hypot(*k_low)) ** 2)),
    }


def table_of(film: Film) -> Table:
    """The sheet's table from memory, from disk, or newly built. The key on disk covers this file's code too."""
    if table := memory.recall(film):
        return table
    name = hashlib.sha256(repr((store.digest(__file__), film)).encode()).hexdigest()[:32]
    path = Path(os.environ.get("METAMAMBA_CACHE") or Path.home() / ".cache" / "metamamba", "sheets", f"{name}.npz")
    with suppress(BadInput, OSError):  # missing or damaged: the zip's checksums tell
        return memory.put(film, store.load(path, "charge", "current", "spectrum", "include")[0])
    table = build_table(film)
    with suppress(OSError):  # a cache that is read-only, full or being pruned by another process only costs time
        store.save(path, {}, **table)
        # At one new table in 128, going by its hash, drop the oldest tables.
        files = sorted(path.parent.glob("*.npz") if name < "02" else (), key=os.path.getmtime, reverse=True)
        for old in compress(files, np.cumsum([file.stat().st_size for file in files]) > DISK_BYTES):
            old.unlink()
    return memory.put(film, table)


# The stack under one wave.


class Wave(NamedTuple):
    k0: float
    q: tuple[float, float]  # the incident transverse wave vector
    skin: complex  # the copper's surface impedance over eta0
    cut: float  # harmonics up to this wavenumber are carried from sheet to sheet


class Problem:
    """A stack, one wave, and one class of symmetry. `field` is the incident tangential E."""

    def __init__(self, stack: Stack, wave: Wave, parity: Parity, field: NDArray, refine: int) -> None:
        self.stack, self.wave, self.key = stack, wave, repr((stack, wave, parity, field.tolist(), refine))
        places = [n for n, layer in enumerate(stack.layers) if isinstance(layer, Sheet)]
        self.sheets: list[Any] = [stack.layers[n] for n in places]
        k0, k1, layers = wave.k0, 2 * np.pi / max(stack.period), stack.layers

        def film(n: int, sheet: Sheet, k: float) -> Film:
            sides = sorted((within_reach(part, k) for part in (layers[:n][::-1], layers[n:])), key=repr)
            shape = sheet.rects, sheet.kind == "opening", sheet.sheet_ohm / ETA0_OHM, stack.period
            return Film(*shape, stack.copper_thickness, tuple(sides), parity, order, refine)

        if (modes := mode_count(stack, wave, parity)) > MAX_MODES:
            cause = f"sheets are too close, or the wavelength of {2 * np.pi / k0:.3g} {stack.unit} too short"
            raise BadInput(f"the period needs {modes:,.0f} Floquet modes, over the limit of {MAX_MODES:,}: {cause}")
        order = max(round(4 * 1.5**refine), round(wave.cut / k1))
        self.films = [film(n, sheet, 2 * order * k1) for n, sheet in zip(places, self.sheets, strict=True)]
        mn, k = harmonics(self.films[0])
        kx, ky = k + np.array(wave.q)[:, None]
        along = np.array([np.cos(np.arctan2(ky, kx)), np.sin(np.arctan2(ky, kx))])
        directions = np.stack([along, [-along[1], along[0]]], -1)  # (xy, harmonic, TM or TE)
        # On an axis of the spectrum, a mirror forbids one of the two components.
        odd = np.array([[parity[0] == 1, parity[1] == -1], [parity[0] == -1, parity[1] == 1]]) @ (mn == 0)
        self.harmonic, te = np.nonzero(((abs(directions) > 1e-9) & ~odd[..., None]).any(0))
        self.direction, self.tm, self.kt = directions[:, self.harmonic, te], te == 0, np.hypot(kx, ky)[self.harmonic]
        self.size = size = int(np.sum(np.hypot(*k)[self.harmonic] <= wave.cut))
        self.series = [self.series_impedance(film(n, s, wave.cut)) for n, s in zip(places, self.sheets, strict=True)]

        kt, tm = self.kt[:size], self.tm[:size]
        air = medium(AIR, kt, tm, k0)[1]
        out = np.flatnonzero((air.real > 0) | (self.harmonic[:size] == 0))
        self.specular = self.direction[:, out] * (self.harmonic[out] == 0)
        self.lobe_admittance = air.real[out] * (self.harmonic[out] > 0)
        incident = field @ self.direction[:, :size] * (self.harmonic[:size] == 0)
        # By side (0 top, 1 bottom): the state (14) before any sheet, and the admittances of the gap after sheet n.
        self.starts, self.gaps = [], {}
        for outer, arriving in ((layers[: places[0]][::-1], incident), (layers[places[-1] :], 0 * incident)):
            a, b, c, d, s = chain(outer, kt, tm, k0)
            rows = np.vstack([np.diag(c + d * air), np.diag(s)[out]])
            last = np.append(-2 * air * s * arriving, ((b * air - a) * arriving)[out])
            self.starts.append(np.column_stack([rows, last]) / np.append(a + b * air, (a + b * air)[out])[:, None])
        for n, (top, bottom) in enumerate(pairwise(places)):
            a, b, c, d, s = chain(layers[top:bottom], kt, tm, k0)
            tiny = 2e-8j * (abs(b) < 1e-8)  # in series: a lossless half-wave gap has no admittance matrix
            a, b = a + tiny * c, b + tiny * d
            self.gaps[0, n], self.gaps[1, n + 1] = np.array([d, -s, a]) / b, np.array([a, -s, d]) / b

    def series_impedance(self, film: Film) -> tuple[Hashable, NDArray]:
        """The impedance (4) that each low mode presents to a sheet beyond what the cascade accounts for, and a key."""
        kt, eps = np.maximum(self.kt, 1e-9 * film.k1), max(slab.eps_r for side in film.sides for slab in side)
        # The wall term is a reactance, so orders near or past their onset take it at a lower frequency.
        bare, wall = film.admittances(kt, self.tm, np.minimum(self.wave.k0, kt / (2 * eps) ** 0.5))
        z = (1 / (bare + wall) - (np.arange(len(kt)) < self.size) / bare) * (self.harmonic > 0)
        return repr((film.sides, self.wave)), z + self.wave.skin / (2 + kt * film.thickness) + film.resistance

    def admittance(self, n: int, w: float) -> NDArray:
        """Sheet n as a shunt admittance (mode, mode), by (11) or (12)."""
        film, (key, z), size, (k0, q, skin, _) = self.films[n], self.series[n], self.size, self.wave
        if self.sheets[n].kind == "cross":
            film = film._replace(rects=cell.cross_rects(self.stack, w))
        if (known := memory.recall((film, key))) is not None:
            return known
        table, s = table_of(film), -1j * k0
        factors = np.array([1 / s, -skin / s**2, s, 1j * s, 0] if film.dual else [1 / s, 1j / s, s, skin, 1])
        tilt = np.array([1, *(4j * q[a] / film.k1 for a in (0, 1) if not film.parity[a])])
        matrix = np.tensordot(np.multiply.outer(factors[:2], np.outer(tilt.conj(), tilt)), table["charge"], 3)
        matrix += np.tensordot(factors[2:], table["current"], 1)
        static = factors[:, None] * table["include"][:, self.harmonic]
        included = static[:2].sum(0) * self.kt**2 * (self.tm != film.dual) + static[2:].sum(0)
        exact = np.append(np.zeros(size), 1 / z[size:]) if film.dual else z
        f = (self.direction[..., None] * table["spectrum"][:, self.harmonic]).sum(0)
        matrix += f.conj().T @ ((exact - included)[:, None] * f)
        y = f[:size] @ np.linalg.solve(matrix, f[:size].conj().T)
        # 1e-8 keeps the admittance of solid perfect metal finite.
        return memory.put((film, key), np.linalg.inv(y + np.diag(z[:size] - 1e-8j)) if film.dual else y)

    def admittances(self, n: int, w: NDArray) -> tuple[NDArray, NDArray]:
        """The admittances of sheet n for the distinct lengths in w (cell,), and each cell's index into them."""
        lengths, index = np.unique(w, return_inverse=True)
        bar = tqdm(lengths.tolist(), f"sheet {n + 1}", leave=False, disable=None, delay=1)
        return np.array([self.admittance(n, length) for length in bar]), index

    def end(self, side: int, sheets: Sequence[int], w: NDArray) -> tuple[NDArray, NDArray]:
        """The distinct states behind the outermost sheets (at most two) of one side, and each cell's index."""
        if not sheets:
            return self.starts[side][None], np.zeros(len(w), int)
        pairs, index = np.unique(w[:, sheets[0]] + 1j * w[:, sheets[-1]], return_inverse=True)
        keys = [(self.key, side, len(sheets), pair) for pair in pairs.tolist()]
        states = [memory.recall(key) for key in keys]
        if new := [i for i, state in enumerate(states) if state is None]:
            rows = np.zeros((len(new), w.shape[1]))
            rows[:, sheets[0]], rows[:, sheets[-1]] = pairs[new].real, pairs[new].imag
            (before, i), (y, j) = self.end(side, sheets[:-1], rows), self.admittances(sheets[-1], rows[:, sheets[-1]])
            for n, state in zip(new, eliminate(np, before[i], y[j], self.gaps[side, sheets[-1]]), strict=True):
                states[n] = memory.put(keys[n], state.copy())
        return np.array(states), index

    def cascade(self, w: NDArray, xp: Any, device: str) -> NDArray:
        """The amplitudes (reflected or transmitted, cell, mode) that leave the cells w (cell, sheet), by (15)."""
        size, middle, move = self.size, len(self.sheets) // 2, partial(xp.asarray, device=device)
        orders = range(middle), range(len(self.sheets) - 1, middle, -1)
        ends = [list(map(move, self.end(side, order[:2], w))) for side, order in enumerate(orders)]
        inner = {n: list(map(move, self.admittances(n, w[:, n]))) for n in (*orders[0][2:], *orders[1][2:], middle)}
        step = max(1, 2 ** (23 if device == "cuda" else 17) // size**2)

        def batch(start: int) -> Any:
            states = [distinct[index[start : start + step]] for distinct, index in ends]
            y = {n: distinct[index[start : start + step]] for n, (distinct, index) in inner.items()}
            for side, n in [(0, n) for n in orders[0][2:]] + [(1, n) for n in orders[1][2:]]:
                states[side] = eliminate(xp, states[side], y[n], move(self.gaps[side, n]))
            both = states[0][:, :size] + states[1][:, :size]
            v = xp.linalg.solve(y[middle] + both[..., :size], -both[..., size:])
            return xp.stack([(x[:, size:, :size] * v.mT).sum(-1) + x[:, size:, size] for x in states])

        # BLAS gives a small matrix to one core, so batches go side by side.
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1) if device == "cpu" else 1) as pool:
            results = list((pool.map if len(w) > step else map)(batch, range(0, len(w), step)))
        return np.asarray(xp.asarray(xp.concatenate(results, axis=1), device="cpu"))


def eliminate(xp: Any, state: Any, y: Any, gap: Any) -> Any:
    """Carry states (cell, mode + outgoing mode, mode + 1) through a sheet and the gap behind it (14)."""
    (near, mutual, far), size = gap, y.shape[-1]
    inverse = xp.linalg.inv(state[:, :size, :size] + y + xp.diag(near))
    v = xp.concatenate([inverse * -mutual, inverse @ -state[:, :size, size:]], axis=2)
    after = xp.concatenate([mutual[:, None] * v, state[:, size:, :size] @ v], axis=1)
    after[:, :size, :size] += xp.diag(far)
    after[:, size:, size] += state[:, size:, size]
    return after


def wave_of(stack: Stack, freq_ghz: float, sines: NDArray, refine: int) -> Wave:
    k0, skin = 2 * np.pi * freq_ghz / cell.C_MM_GHZ * stack.mm, 0j
    if siemens := stack.conductivity * stack.mm / 1000 * ETA0_OHM:  # per unit of length, times eta0
        decay = (1 - 1j) * (k0 * siemens / 2) ** 0.5  # thinner than its skin depth, copper tends to its DC resistance
        skin = decay / siemens / (np.tanh(decay * stack.copper_thickness / 2) if stack.copper_thickness else 1)
    spacing = stack.spacing
    if stack.cross and not any(getattr(layer, "rects", ()) for layer in stack.layers):
        # A cross has little in the harmonics finer than its traces and gaps, which spares modes on thin spacers (13).
        spacing = min(2 * spacing, math.hypot(spacing, 1.75 * min(stack.cross.trace, stack.cross.gap)))
    k = k0 * max(getattr(layer, "eps_r", 1.0) for layer in stack.layers) ** 0.5
    cut = max(math.hypot(DECAY * 1.5**refine / spacing, k), 2 * k + k0 * math.hypot(*sines))
    return Wave(k0, (float(k0 * sines[0]), float(k0 * sines[1])), complex(skin), float(cut))


def mode_count(stack: Stack, wave: Wave, parity: Parity) -> float:
    return np.pi / 2 * np.prod((1 + wave.cut * np.array(stack.period) / np.pi) / (1 + np.abs(parity)))


def affordable(stack: Stack, seconds: float) -> int:
    """Roughly how many cells a CPU core solves in that time. It is counted, not timed, so that runs repeat exactly."""
    modes = mode_count(stack, wave_of(stack, stack.freq_ghz, np.zeros(2), 0), (1, -1))
    return int(seconds * 60_000 / max(1, modes / 32) ** 2.8 / (1 + 2 * max(0, stack.depth - 5)))


# The matrices are small, and on them numpy's and scipy's own threads only get in each other's way.
@threadpool_limits.wrap(limits=1, user_api="blas")
def scatter(
    stack: Stack, w: Any, freq_ghz: Any, theta_deg: float = 0, phi_deg: float = 0, pol: str = "te", refine: int = 0
) -> Table:
    """All that leaves the cells w (cell, layer), each (cell, freq): the power-normalised t, r, t_cross and r_cross,
    and `lobes`, the share of the power in all other orders. A stack without crosses has one cell, of shape (1, 0)."""
    w, freqs = np.asarray(w, float), np.ravel(freq_ghz).astype(float).tolist()
    if w.shape[1:] != (stack.depth,) or pol not in ("te", "tm") or not 0 <= theta_deg < 90:
        raise BadInput(f"need w (cell, {stack.depth}), te or tm, theta in [0, 90), not {w.shape}, {pol}, {theta_deg}")
    if (distinct := len(np.unique(w))) > MAX_LENGTHS:
        raise BadInput(f"{distinct:,} different leg lengths are over the limit of {MAX_LENGTHS:,}; round them")
    if not any(isinstance(layer, Sheet) for layer in stack.layers):
        stack = replace(stack, layers=(Sheet("copper"), *stack.layers))
    sheets = [layer for layer in stack.layers if isinstance(layer, Sheet)]
    cos, sin, theta = math.cos(math.radians(phi_deg)), math.sin(math.radians(phi_deg)), math.radians(theta_deg)
    sines = np.round([cos, sin], 15) * math.sin(theta) + 0.0
    te, tm = (np.array([sin, -cos]), math.cos(theta)), (np.array([cos, sin]), 1 / math.cos(theta))  # E, admittance
    (co, y_co), (cross, y_cross) = (te, tm) if pol == "te" else (tm, te)
    mirrors = np.all([sines == 0, *(pattern(sheet.rects, stack.period)[2] for sheet in sheets)], 0)
    # Under a mirror, E along x and E along y are separate, smaller problems.
    parts = [(mirrors * p, co * axis) for p, axis in (((-1, 1), (1, 0)), ((1, -1), (0, 1))) if abs(co @ axis) > 1e-12]
    xp, device = np, "cpu"
    if len(w) * len(freqs) > 200_000:  # enough work to be worth the import's second
        torch = importlib.import_module("torch")
        xp, device = (torch, "cuda") if torch.cuda.is_available() else (xp, device)
    result = {name: np.zeros((len(w), len(freqs)), complex) for name in ("t", "r", "t_cross", "r_cross")}
    result["lobes"] = np.zeros((len(w), len(freqs)))
    with tqdm(total=len(w) * len(freqs), desc="full wave", leave=False, disable=None, delay=2, unit_scale=True) as bar:
        # Highest frequency first: if any is refused, it is that one.
        for f, (parity, field) in product(np.argsort(freqs)[::-1], parts if mirrors.any() else [(mirrors * 0, co)]):
            problem = Problem(stack, wave_of(stack, freqs[f], sines, refine), tuple(parity.tolist()), field, refine)
            step = max(1, 2**23 // problem.size**2)  # cells at a time: more if they share their outer pairs of sheets
            step = 2**18 if distinct**2 <= step else step
            for rows in (slice(start, start + step) for start in range(0, len(w), step)):
                lengths = np.zeros((len(w[rows]), len(sheets)))
                lengths[:, [sheet.kind == "cross" for sheet in sheets]] = w[rows]
                leaving = problem.cascade(lengths, xp, device)
                e, power = leaving[::-1] @ problem.specular.T, (abs(leaving) ** 2 @ problem.lobe_admittance).sum(0)
                found = *e @ co, *e @ cross * (y_cross / y_co) ** 0.5, power / y_co
                for total, part in zip(result.values(), found, strict=True):
                    total[rows, f] += part
                bar.update(len(lengths) * (field @ field))
    return result


def solve(
    stack: Stack, w: Any, freq_ghz: Any, theta_deg: float = 0, phi_deg: float = 0, pol: str = "te", refine: int = 0
) -> tuple[NDArray, NDArray]:
    """Co-polar t and r, each complex (cell, freq), of the cells w (cell, layer)."""
    result = scatter(stack, w, freq_ghz, theta_deg, phi_deg, pol, refine)
    return result["t"], result["r"]


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("--cells", help=".npz, or CSV with the columns w1..wN; none when the stack has no cross")
    cell.add_options(parser)
    parser.add_argument("--theta-deg", type=store.within(0, 89.9), default=0.0, help="from the normal")
    parser.add_argument("--phi-deg", type=store.within(-360, 360), default=0.0, help="plane of incidence, from x")
    parser.add_argument("--pol", type=str.lower, choices=("te", "tm"), default="te", help="at phi = 0, te is E along y")
    parser.add_argument("--refine", type=int, choices=(1, 2), nargs="?", const=1, help="finer grid; says what moved")
    parser.add_out(".npz")
    parser.add_argument("--touchstone", metavar="FOLDER", help="also write one .s2p file per cell")
    args = parser.parse_args()
    stack = cell.load_stack(args.stack)
    if stack.depth and not args.cells:
        raise BadInput(f"--cells is missing, and the stack has {stack.depth} crosses")
    w = cell.read_cells(args.cells, stack) if args.cells else np.zeros((1, 0))
    freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    wave = {"theta_deg": args.theta_deg, "phi_deg": args.phi_deg, "pol": args.pol, "refine": args.refine or 0}
    cell.check_size(len(w), len(freq_ghz))
    for n, sheet in ((n, layer) for n, layer in enumerate(stack.layers, 1) if isinstance(layer, Sheet)):
        mask = np.pad(pattern(sheet.rects, stack.period)[1], (0, 1), "wrap").astype(int)
        if corners := np.sum(abs(np.diff(np.diff(mask), axis=0)) == 2):
            joined = "joined" if sheet.kind == "opening" and not sheet.sheet_ohm else "apart"
            print(f"layer {n}: copper meets only at a corner in {corners} places, and is solved as {joined} there")
    if args.touchstone:
        from export import write_touchstone

        write_touchstone(args.touchstone, stack, w, freq_ghz, **wave)
    result = scatter(stack, w, freq_ghz, **wave)
    cell.save_response(args.out, stack, "fullwave", [args.cells, args.stack], wave, w=w, freq_ghz=freq_ghz, **result)
    t = result["t"]
    if args.refine:
        before = solve(stack, w, freq_ghz, **wave | {"refine": args.refine - 1})[0]
        moved, turn = abs(t - before), np.degrees(abs(np.angle(t * before.conj())))[abs(t) > 0.5].max(initial=0)
        print(f"refining moved t by {moved.mean():.4f}, at most {moved.max():.4f}; {turn:.2f} degrees where |t| > 0.5")
    if result["lobes"].any():
        print(f"grating lobes carry up to {result['lobes'].max():.1%} of the power")
    print(cell.summary(args.out, freq_ghz, t))


if __name__ == "__main__":
    store.run(main)
