"""From the sources of all sites to their spectrum and back, eq. A9.

Only low wavenumbers are asked for, so each cross's sources first go onto a small square grid in
its cell. The transform is then one matrix along x and one along y.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray

from mom.array import cross, ports
from mom.array.cross import Family
from mom.array.lattice import Lattice
from mom.array.points import JX, JY, MX, MY
from mom.copper import OPPOSED_FACES

# The charge follows from the current, but for its part across the copper.
COMPONENTS = [OPPOSED_FACES, JX, MX, JY, MY]
DIPOLE = 0
ALONG = [slice(1, 3), slice(3, 5)]  # J and M, along x and along y
NODES_PER_ORDER = 2  # of the grid, for each harmonic that it must give
SPARE_NODES = 3
SINGLE = np.complex64


def single(array: NDArray) -> NDArray:
    """In single precision, real or complex. That is enough here, and twice as fast."""
    return array.astype(SINGLE if np.iscomplexobj(array) else np.float32)


class Grid(NamedTuple):
    nodes: list[NDArray]  # along x and y, about a cell's centre
    shares: NDArray  # (port, component, x node, y node), of the ports within a site


@functools.lru_cache(maxsize=8)
def grid_of(family: Family, count: int) -> Grid:
    """With `count` nodes along each axis."""
    xy = cross.points_of(family).xy
    nodes = [reach * leggauss(count)[0] for reach in family.reaches]
    shares = []
    for at_nodes, at_points, period in zip(nodes, xy, family.period, strict=True):
        # The shares that give waves best, and the longest waves best of all
        k_end = 2 * np.pi / period * (count - SPARE_NODES) / NODES_PER_ORDER
        k = np.linspace(-k_end, k_end, 8 * count)[:, None]
        weight = np.exp(-5 * abs(k) / k_end)
        waves = [weight * np.exp(1j * k * x) for x in (at_nodes, at_points)]
        shares.append(np.linalg.lstsq(*waves)[0].real)
    sources = ports.ports_of(family)[0].sources[COMPONENTS]
    on_grid = single(shares[0][:, None] * shares[1])
    return Grid(nodes, np.einsum("xyp,cpr->rcxy", on_grid, sources, optimize=True))


def node_count(family: Family, k_end: float) -> int:
    order = k_end * max(family.period) / (2 * np.pi)
    return math.ceil(NODES_PER_ORDER * order) + SPARE_NODES


def spread(lattice: Lattice, grid: Grid, amounts: NDArray) -> NDArray:
    """Amounts (site, sheet, port) as sources (x, y, sheet, component) on the array's grid."""
    shares = rearrange(grid.shares, "port c x y -> port (x y c)")
    halved = amounts * (0.5 ** lattice.on_mirror.sum(axis=1)).astype(np.float32)[:, None, None]
    by_site = real_product(rearrange(halved, "site s port -> (site s) port"), shares)
    column, row = lattice.slots.T
    count = len(grid.nodes[0])
    sources = np.zeros((column.max() + 1, count, row.max() + 1, count, amounts.shape[1], 5), SINGLE)
    by_node = "(site s) (x y c) -> site x y s c"
    sources[column, :, row] = rearrange(by_site, by_node, site=len(row), x=count, y=count)
    return rearrange(sources, "column x row y s c -> (column x) (row y) s c")


def gather(lattice: Lattice, grid: Grid, fields: NDArray) -> NDArray:
    """Fields (x, y, sheet, component) on the array's grid as the ports feel them."""
    count = len(grid.nodes[0])
    by_cell = rearrange(fields, "(column x) (row y) s c -> column row s x y c", x=count, y=count)
    by_site = rearrange(by_cell[*lattice.slots.T], "site s x y c -> (site s) (x y c)")
    felt = real_product(by_site, rearrange(grid.shares, "port c x y -> (x y c) port"))
    return rearrange(felt, "(site s) port -> site s port", site=len(lattice.places))


def real_product(rows: NDArray, matrix: NDArray) -> NDArray:
    """Complex rows times a real matrix, at half the cost of a complex one."""
    real, imaginary = np.array([rows.real, rows.imag]) @ matrix
    product = np.empty(real.shape, SINGLE)
    product.real = real
    product.imag = imaginary
    return product


def real_times(rows: NDArray, matrix: NDArray) -> NDArray:
    """Real rows times a complex matrix, likewise."""
    return (rows @ np.ascontiguousarray(matrix).view(np.float32)).view(SINGLE)


def positions(lattice: Lattice, grid: Grid, axis: int) -> NDArray:
    """Of the array's grid along one axis."""
    places = lattice.places[:, axis].min() + np.arange(lattice.slots[:, axis].max() + 1)
    return np.add.outer(places * lattice.period[axis], grid.nodes[axis]).ravel()


def waves(lattice: Lattice, grid: Grid, axis: int, k: NDArray) -> NDArray:
    """(component, k, position): exp(-ikx), and that of any mirror image."""
    parity = np.full(len(COMPONENTS), lattice.parity[axis])
    parity[ALONG[axis]] *= -1
    direct = np.exp(-1j * np.outer(k, positions(lattice, grid, axis))).astype(SINGLE)
    return direct + parity[:, None, None].astype(np.float32) * direct.conj()
