"""The preconditioner: the array solved directly, in a few shapes of current at each site. Eq. A13.

Crosses with long legs bind many sharp modes, and plain iteration would have to find each. Here the
kernel is cut off after a few periods, so the matrix is banded, and its factors hold those modes.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from einops import einsum, rearrange
from numpy.typing import NDArray

from mom import cache
from mom.array import smooth, spectrum
from mom.array.banded import Banded
from mom.array.coupling import Coupling
from mom.array.lattice import FINITE, Images, Lattice
from mom.array.spectrum import SINGLE, single
from mom.array.system import DIRECTIONS, System, link_of

SMOOTH_PORTS = 32  # the strongest of a cross: the others are left out of the smooth kernel
FAINTEST = 1e-14  # of a site's strongest shape, in energy: fainter ones are rounding


class Effort(NamedTuple):
    reach: int  # in periods
    shapes_per_sheet: int


def offsets_within(reach: int) -> NDArray:
    """(offset, xy), in periods."""
    return np.array(list(product(range(-reach, reach + 1), repeat=2)))


def faded(blocks: NDArray, reach: int) -> NDArray:
    """Blocks (offset, port, port) that fall smoothly towards the end of the reach.

    The resistance takes Bohman's window, whose spectrum is positive: any other would give some
    waves gain, and the iteration would stall. The reactance is kept whole for longer.
    """
    offsets = offsets_within(reach)
    x = abs(offsets) / (reach + 2)
    resistive = ((1 - x) * np.cos(np.pi * x) + np.sin(np.pi * x) / np.pi).prod(axis=1)
    reactive = np.cos(np.pi / 2 * np.clip((np.hypot(*offsets.T) - 0.5) / (reach + 1), 0, 1)) ** 2
    return single(
        blocks.real * resistive[:, None, None] + 1j * blocks.imag * reactive[:, None, None]
    )


def smooth_blocks(coupling: Coupling, reach: int) -> NDArray:
    """(offset, sheet x port, sheet x port): the smooth kernel from a site at each offset."""
    key = ("blocks", coupling.stack, coupling.strata.k0, coupling.family.refine, reach)
    return cache.recall_or_compute(key, lambda: blocks_by_spectrum(coupling, reach))


def blocks_by_spectrum(coupling: Coupling, reach: int) -> NDArray:
    period = coupling.stack.period
    sheets = len(coupling.strata.media)
    side = max(period)
    lengths = np.full(2, (2.5 * reach + 6) * side)
    one_site = Lattice(period, np.zeros((1, 2)))
    rest = smooth.sampled(
        coupling, one_site, lengths, smooth.Cut(1.42 * (reach + 1) * side, 3 * side)
    )
    along_x, along_y = rest.waves
    spectra = np.einsum(
        "ckx,pcxy,cly->klpc", along_x, rest.grid.shares[:SMOOTH_PORTS], along_y, optimize=True
    )[rest.within]
    on_one_sheet = einsum(np.eye(sheets, dtype=np.float32), spectra, "s t, k p c -> s p k t c")
    felt = np.array(
        [rest.reaction(one) for one in rearrange(on_one_sheet, "s p k t c -> (s p) k t c")]
    )
    by_k = rearrange(felt, "source k s c -> k (s source) c") @ spectra.conj().swapaxes(1, 2)
    k = [k[n] for k, n in zip(rest.k, rest.within.nonzero(), strict=True)]
    delays = single(np.exp(-1j * (offsets_within(reach) * period) @ k))
    blocks = rearrange(
        np.tensordot(delays, by_k, axes=1), "offset (s source) p -> offset (s p) source", s=sheets
    )
    return faded(blocks, reach)


def shapes_of(system: System, probes: NDArray, count: int) -> NDArray:
    """(unknown, shape): at each site, the strongest real shapes among probes (unknown, probe)."""
    parts = np.ascontiguousarray(probes).view(np.float32)
    gram = np.zeros((len(system.w), parts.shape[1], parts.shape[1]))
    for group in system.groups:
        rows = group.rows(parts).astype(float)
        np.add.at(gram, group.site, rows.swapaxes(1, 2) @ rows)
    energies, mixtures = np.linalg.eigh(gram)
    energies = np.maximum(energies, FAINTEST * energies[:, -1:])
    mixtures = mixtures[..., -count:] / np.sqrt(energies[:, None, -count:])
    shapes = np.empty((system.size, count), np.float32)
    for group in system.groups:
        group.rows(shapes)[:] = group.rows(parts) @ mixtures[group.site]
    return shapes


class Projection(NamedTuple):
    """The crosses' own tables in each site's shapes."""

    amounts: NDArray  # (site, shape, sheet, port of every direction)
    mirrored: NDArray  # (in x or not, in y or not, site, shape, sheet, smooth port)
    own: NDArray  # (site, shape, shape)


def project(system: System, shapes: NDArray) -> Projection:
    sites, sheets, port_count = system.shape
    count = shapes.shape[1]
    smooth_count = min(SMOOTH_PORTS, system.spans[0].stop)
    amounts = np.empty((sites, count, sheets, port_count), np.float32)
    mirrored = np.empty((2, 2, sites, count, sheets, smooth_count), np.float32)
    own = np.zeros((sites, count, count), SINGLE)
    for group in system.groups:
        response = group.response
        rows = group.rows(shapes).mT
        amounts[group.site, :, group.sheet] = rows @ response.amounts
        for x, y in product((0, 1), repeat=2):
            signs = response.parity[0] ** x * response.parity[1] ** y
            mirrored[x, y, group.site, :, group.sheet] = rows @ (
                signs[:, None] * response.amounts[:, :smooth_count]
            )
        np.add.at(own, group.site, rows @ spectrum.real_times(rows, response.own).mT)
    return Projection(amounts, mirrored, own)


def strips_of(lattice: Lattice, reach: int) -> NDArray:
    """(site,): strips across the longer axis, each within reach of only the next on either side."""
    axis = np.ptp(lattice.places, axis=0).argmax()
    slots = lattice.slots[:, axis]
    if lattice.repeat[axis] != FINITE:  # its two ends are neighbours, so fold it in the middle
        slots = np.minimum(slots, slots.max() - slots)
    return np.unique(slots // reach, return_inverse=True)[1]


def matrix_of(system: System, projection: Projection, reach: int) -> Banded:
    """Galerkin's matrix in the shapes, with the smooth kernel cut off. It is factored."""
    lattice = system.lattice
    amounts, mirrored, own = projection
    sites, count, _ = own.shape
    strip = strips_of(lattice, reach)
    matrix = Banded(strip, count)
    copies = single(lattice.copies)  # weighting the rows by them makes it symmetric
    matrix.add(np.arange(sites), np.arange(sites), own * copies[:, None, None])

    def couple(mine: NDArray, kernel: NDArray, theirs: NDArray, images: Images) -> None:
        rows = np.flatnonzero((images.factor != 0) & (strip[images.site] >= strip))
        felt = spectrum.real_times(mine[rows].reshape(-1, len(kernel)), kernel)
        felt = felt.reshape(len(rows), count, len(kernel))
        blocks = felt @ theirs[rows].reshape(felt.shape).mT
        weights = single(images.factor * copies)[rows, None, None]
        matrix.add(rows, images.site[rows], weights * blocks)

    for direction, span, (images, facing) in zip(
        DIRECTIONS, system.spans, system.neighbours, strict=True
    ):
        theirs = [
            amounts[site, ..., system.spans[n]] for site, n in zip(images.site, facing, strict=True)
        ]
        couple(
            amounts[..., span], system.coupling.links[link_of(direction)], np.array(theirs), images
        )
    for offset, block in zip(
        offsets_within(reach), smooth_blocks(system.coupling, reach), strict=True
    ):
        images = lattice.images(lattice.places + offset)
        couple(
            mirrored[0, 0], block, mirrored[*images.is_mirrored.astype(int), images.site], images
        )
    matrix.factor()
    return matrix


class Coarse:
    def __init__(self, system: System, probes: NDArray, effort: Effort) -> None:
        self.system = system
        count = min(effort.shapes_per_sheet * system.w.shape[1], 2 * probes.shape[1])
        self.shapes = shapes_of(system, probes, count)
        projection = project(system, self.shapes)
        self.own_inverse = np.linalg.inv(projection.own)
        self.copies = single(system.lattice.copies)[:, None]
        self.matrix = matrix_of(system, projection, effort.reach)

    def correct(self, currents: NDArray) -> NDArray:
        """Currents that answer a field with each cross alone, corrected for the coupling."""
        groups = self.system.groups
        felt = np.zeros(self.own_inverse.shape[:2], SINGLE)
        for group in groups:
            fields = group.rows(currents) @ group.response.own
            parts = fields.view(np.float32).reshape(*fields.shape, 2)
            np.add.at(
                felt,
                group.site,
                (group.rows(self.shapes).swapaxes(1, 2) @ parts).view(SINGLE)[..., 0],
            )
        change = self.matrix.solve(felt * self.copies) - np.matvec(self.own_inverse, felt)
        parts = change.view(np.float32).reshape(*change.shape, 2)
        corrected = currents.copy()
        for group in groups:
            group.rows(corrected)[:] += (group.rows(self.shapes) @ parts[group.site]).view(SINGLE)[
                ..., 0
            ]
        return corrected
