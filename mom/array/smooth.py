"""The smooth rest of the kernel, which couples every cross to every other: eqs. A5 and A9.

A repeating array samples it at its harmonics. A finite one is taken as repeating too, but so far
apart that the kernel can be cut off between one copy and the next.
"""

from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray
from scipy import special

from mom.array import spectrum
from mom.array.coupling import Coupling
from mom.array.kernel import Kernel
from mom.array.lattice import FINITE, Lattice
from mom.array.spectrum import ALONG, DIPOLE, SINGLE, Grid, single

FADE_PERIODS = 4  # over which the kernel is cut off
PATH_DEPTH = 3  # over the farthest distance: how far the path passes below the poles
PANEL_POINTS = 8  # of Gauss's rule
PANEL_RADIANS = 6  # of the fastest wave in a panel
NEARLY_ZERO_K = 1e-3  # of k0: stands for k = 0, where TE and TM have no direction


class Cut(NamedTuple):
    """Where a kernel ends."""

    reach: float  # it is whole up to this distance
    fade: float  # and falls to 0 over this


class Smooth(NamedTuple):
    lattice: Lattice
    grid: Grid
    k: list[NDArray]  # along x and y
    waves: list[NDArray]  # along each: (component, k, position)
    turns: NDArray  # (component,): the factors that were taken out to make mirrored waves real
    within: NDArray  # bool (kx, ky): where the kernel has not ended
    scalar: NDArray  # (k within, sheet x scalar, sheet x scalar), times the weights of the sum
    vector: NDArray

    def fields(self, amounts: NDArray) -> NDArray:
        """What the ports feel (site, sheet, port) of their amounts on all sites."""
        along_x, along_y = self.waves
        sheets = amounts.shape[1]
        sources = spectrum.spread(self.lattice, self.grid, amounts)
        half_done = times(along_x, rearrange(sources, "x y s c -> c x (y s)"))
        spectra = times(along_y, rearrange(half_done, "c kx (y s) -> c y (kx s)", s=sheets))
        spectra = rearrange(spectra, "c ky (kx s) -> kx ky s c", s=sheets)
        spectra[self.within] = self.reaction(spectra[self.within] * self.turns) * self.turns.conj()
        spectra[~self.within] = 0
        half_done = times(along_y.conj().mT, rearrange(spectra, "kx ky s c -> c ky (kx s)"))
        fields = times(
            along_x.conj().mT, rearrange(half_done, "c y (kx s) -> c kx (y s)", s=sheets)
        )
        fields = rearrange(fields, "c x (y s) -> x y s c", s=sheets)
        return spectrum.gather(self.lattice, self.grid, fields)

    def reaction(self, spectra: NDArray) -> NDArray:
        """The kernel times spectra (k, sheet, component)."""
        ik = [
            single(1j * k[n])[:, None, None]
            for k, n in zip(self.k, self.within.nonzero(), strict=True)
        ]
        divergence = ik[0] * spectra[..., ALONG[0]] + ik[1] * spectra[..., ALONG[1]]
        scalars = np.stack([divergence[..., 0], spectra[..., DIPOLE], divergence[..., 1]], axis=-1)
        potentials = product(self.scalar, scalars)
        felt = np.empty_like(spectra)
        felt[..., DIPOLE] = potentials[..., 1]
        for axis, along in enumerate(ALONG):
            felt[..., along] = (
                product(self.vector, spectra[..., along]) - ik[axis] * potentials[..., ::2]
            )
        return felt


def times(matrices: NDArray, columns: NDArray) -> NDArray:
    """Real matrices cost half as much as complex ones."""
    if np.iscomplexobj(matrices):
        return matrices @ columns
    return (matrices @ np.ascontiguousarray(columns).view(np.float32)).view(SINGLE)


def product(matrices: NDArray, sources: NDArray) -> NDArray:
    return np.matvec(matrices, sources.reshape(len(sources), -1)).reshape(sources.shape)


def gauss_panels(end: float, rate: float) -> tuple[NDArray, NDArray]:
    """Points from 0 to `end` and their weights, for waves of up to `rate` radians a unit."""
    count = int(end * rate / PANEL_RADIANS) + 1
    unit, weights = leggauss(PANEL_POINTS)
    points = np.add.outer(np.arange(count), (unit + 1) / 2).ravel()
    return points * end / count, np.tile(weights / 2, count) * end / count


def in_space(coupling: Coupling, distances: NDArray) -> Kernel:
    """The smooth kernel at some distances: its Hankel transform, on a path below its poles."""
    k0 = coupling.strata.k0
    farthest = max(distances.max(), 4 * np.pi / k0)
    along, weights = gauss_panels(coupling.k_smooth, 1.5 * farthest)
    # The path dips under the branch point and the poles, and is back where they have ended.
    k_back = min(coupling.k_smooth, 1.5 * coupling.k_dielectric + 0.5 * k0)
    angle = np.pi * np.minimum(along / k_back, 1)
    depth = PATH_DEPTH / farthest
    k = along - 1j * depth * np.sin(angle) ** 2
    dk = weights * (1 - 1j * depth * np.sin(2 * angle) * np.pi / k_back)
    bessel = special.j0(np.outer(distances, along)).astype(complex)
    dips = along < k_back
    bessel[:, dips] = special.jv(0, np.outer(distances, k[dips]))
    return coupling.smooth(k).mixed(bessel * k * dk / (2 * np.pi))


def cut_off(coupling: Coupling, cut: Cut, k: NDArray) -> Kernel:
    """At the wavenumbers k, the smooth kernel that ends."""
    reach, fade = cut
    distances, weights = gauss_panels(reach + fade, coupling.k_smooth)
    window = np.cos(np.pi / 2 * np.clip((distances - reach) / fade, 0, 1)) ** 2
    transform = special.j0(np.outer(k, distances)) * (2 * np.pi * distances * weights * window)
    kernel = Kernel(*(part.astype(SINGLE) for part in in_space(coupling, distances)))
    return kernel.mixed(transform.astype(np.float32))


def extent_of(lattice: Lattice) -> tuple[NDArray, float]:
    """The whole array's size (xy,), and a bound on its longest distance."""
    places = lattice.places
    centre = np.where(lattice.has_mirror, 0, (places.max(axis=0) + places.min(axis=0)) / 2)
    corners = (abs(places - centre) + 0.5) * lattice.period
    return 2 * corners.max(axis=0), 2 * np.hypot(*corners.T).max()


def smooth_of(coupling: Coupling, lattice: Lattice) -> Smooth:
    if lattice.repeat != (FINITE, FINITE):
        return sampled(coupling, lattice, np.multiply(lattice.repeat, lattice.period), cut=None)
    size, reach = extent_of(lattice)
    cut = Cut(reach, FADE_PERIODS * max(lattice.period))
    return sampled(coupling, lattice, size + sum(cut), cut)


def sampled(coupling: Coupling, lattice: Lattice, lengths: NDArray, cut: Cut | None) -> Smooth:
    """The kernel at the harmonics of a box with these lengths (xy,)."""
    k = []
    weights = []
    for length, q, has_mirror in zip(lengths, lattice.q, lattice.has_mirror, strict=True):
        highest = int((coupling.k_smooth + abs(q)) * length / (2 * np.pi))
        m = np.arange(0 if has_mirror else -highest, highest + 1)
        k.append(q + 2 * np.pi * m / length)
        weights.append(np.where(has_mirror & (m == 0), 0.5, 1) / length)
    kt = np.hypot(k[0][:, None], k[1])
    within = kt <= coupling.k_smooth
    distinct, which = np.unique(kt[within], return_inverse=True)
    if cut:
        kernel = cut_off(coupling, cut, distinct)
    else:
        kernel = coupling.smooth(np.maximum(distinct, NEARLY_ZERO_K * coupling.strata.k0))
    weight = single(np.outer(*weights)[within])[:, None, None]
    scalar, vector = (
        weight * rearrange(single(part), "k s p t q -> k (s p) (t q)")[which] for part in kernel
    )
    grid = spectrum.grid_of(
        coupling.family, spectrum.node_count(coupling.family, coupling.k_smooth)
    )
    waves = [spectrum.waves(lattice, grid, axis, k[axis]) for axis in (0, 1)]
    turns = np.ones(len(spectrum.COMPONENTS), SINGLE)
    for axis in np.flatnonzero(lattice.has_mirror).tolist():
        turns *= np.where(waves[axis].real.any(axis=(1, 2)), 1, 1j)
        waves[axis] = waves[axis].real + waves[axis].imag
    return Smooth(lattice, grid, k, waves, turns, within, scalar, vector)
