"""Plane waves that drive an array, and those that it sends out: eqs. A11 and A12.

A wave is its tangential E on a face of the board, as a TM and a TE amplitude. It varies as
exp(i k . r), with E along k for TM, and a quarter turn to the left of k for TE.
"""

from typing import NamedTuple

import numpy as np
from einops import einsum, rearrange
from numpy.typing import NDArray

from mom import lines
from mom.array import spectrum
from mom.array.kernel import BOTTOM, SHEETS, TOP, Strata
from mom.array.lattice import Lattice
from mom.array.spectrum import ALONG, COMPONENTS, DIPOLE, Grid, single

POLARISATIONS = (True, False)  # whether TM


class Waves(NamedTuple):
    """Some plane waves on the bare board."""

    k: NDArray  # (xy, wave)
    y_air: NDArray  # (wave, pol)
    # The voltage on the top and the bottom face, from a unit current on one of them
    bare: NDArray  # (wave, pol, face, face)
    # The same from a unit of each component's spectrum: (wave, pol, face, sheet, component)
    sent: NDArray

    def through_bare_board(self, incident: NDArray) -> NDArray:
        """(wave, pol, face): what leaves the bare board under waves (wave, pol) from the top."""
        leaving = (2 * self.y_air * incident)[..., None] * self.bare[..., TOP]
        leaving[..., TOP] -= incident
        return leaving


def unit_vectors(k: NDArray) -> NDArray:
    """(wave, pol, xy): the directions of E."""
    azimuth = np.arctan2(k[1], k[0])
    cos = np.cos(azimuth)
    sin = np.sin(azimuth)
    return np.moveaxis(np.array([[cos, sin], [-sin, cos]]), -1, 0)


def mode_sources(strata: Strata, k: NDArray) -> NDArray:
    """(wave, pol, sheet, 2, component): the shunt current and the series voltage of eq. 5."""
    s = -1j * strata.k0
    sources = np.zeros((k.shape[1], 2, len(strata.media), 2, len(COMPONENTS)), complex)
    for axis, along in enumerate(ALONG):
        sources[..., along] = np.multiply.outer(unit_vectors(k)[:, :, None, axis], np.diag([1, s]))
    per_dipole = strata.copper.thickness / 2 / (s * strata.fillings)
    sources[:, 0, :, 1, DIPOLE] = -1j * np.outer(np.hypot(*k), per_dipole)
    return sources


def waves_of(strata: Strata, k: NDArray) -> Waves:
    kt = np.hypot(*k)
    g = np.stack([strata.impedances(kt, tm)[:, [TOP, BOTTOM], 0] for tm in POLARISATIONS], axis=1)
    y_air = np.column_stack([lines.line(lines.AIR, kt, tm, strata.k0).y for tm in POLARISATIONS])
    sent = -np.einsum("wpfsa,wpsac->wpfsc", g[..., SHEETS, :], mode_sources(strata, k))
    return Waves(k, y_air, g[..., [TOP, BOTTOM], 0], sent)


def spectra_of(lattice: Lattice, grid: Grid, amounts: NDArray, k: NDArray) -> NDArray:
    """(wave, sheet, component) of amounts (site, sheet, port). Many waves may share a kx."""
    sources = spectrum.spread(lattice, grid, amounts)
    kx, which = np.unique(k[0], return_inverse=True)
    along_x = spectrum.waves(lattice, grid, 0, kx)
    half_done = along_x @ rearrange(sources, "x y s c -> c x (y s)")
    half_done = rearrange(half_done, "c kx (y s) -> kx c y s", s=amounts.shape[1])
    spectra = np.empty((k.shape[1], amounts.shape[1], len(COMPONENTS)), complex)
    for n, at_kx in enumerate(half_done):
        along_y = spectrum.waves(lattice, grid, 1, k[1, which == n])
        spectra[which == n] = rearrange(along_y @ at_kx, "c wave s -> wave s c")
    return spectra


def scattered(lattice: Lattice, grid: Grid, amounts: NDArray, waves: Waves) -> NDArray:
    """(wave, pol, face): the spectrum of what the currents send out."""
    spectra = spectra_of(lattice, grid, amounts, waves.k)
    return einsum(waves.sent, spectra, "wave pol face s c, wave s c -> wave pol face")


def drive(
    lattice: Lattice, grid: Grid, waves: Waves, incident: NDArray, face: int = TOP
) -> NDArray:
    """(site, sheet, port): what the ports feel of waves (wave, pol) that arrive at one face.

    Under a mirror, that is of their part with the lattice's parity.
    """
    # By reciprocity a component feels a wave as it sends one, but its -i is conjugated.
    felt = einsum(-2 * waves.y_air * incident, waves.sent[:, :, face], "w pol, w pol s c -> w s c")
    felt[..., DIPOLE] *= -1
    kx, which = np.unique(waves.k[0], return_inverse=True)
    half_done = []
    for n in range(len(kx)):
        along_y = spectrum.waves(lattice, grid, 1, waves.k[1, which == n])
        half_done.append(single(rearrange(felt[which == n], "w s c -> c s w")) @ along_y.conj())
    along_x = spectrum.waves(lattice, grid, 0, kx).conj().swapaxes(1, 2)
    fields = along_x @ rearrange(half_done, "kx c s y -> c kx (s y)")
    fields = rearrange(fields, "c x (s y) -> x y s c", s=felt.shape[1])
    return spectrum.gather(lattice, grid, fields) / 2 ** lattice.has_mirror.sum().item()
