"""A finite array on an endless board: beams in and out, and guided waves. Eqs. A12 and A14.

A far field f (direction, pol) is the theta and phi components of E r exp(-i k0 r), with r from the
centre of a face. The integral of |f|^2 over all directions is its power.
"""

from typing import NamedTuple

import numpy as np
from einops import einsum
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray
from scipy import optimize

from cell import Slab
from mom import lines
from mom.array import waves
from mom.array.kernel import SHEETS, Strata
from mom.array.smooth import Smooth, extent_of
from mom.array.spectrum import DIPOLE

NODES_PER_RADIAN = 0.85  # of the rule over directions, for each radian of the longest path
SPARE_NODES = 16
POLE_SEARCH_POINTS = 4000
POLE_STEP = 1e-5  # of a pole's distance from k0: where its residue is taken
LEAST_COS_THETA = 1e-6


class Directions(NamedTuple):
    """Away from the board or towards it, on either side."""

    sines: NDArray  # (xy, direction): k / k0
    solid_angle: NDArray  # (direction,): the weights of an integral over them

    @property
    def cos_theta(self) -> NDArray:
        return np.sqrt(np.maximum(1 - (self.sines**2).sum(axis=0), LEAST_COS_THETA**2))

    def spectrum_per_far_field(self, k0: float) -> NDArray:
        """(direction, pol): the spectrum of the tangential E for a unit far field, eq. A12."""
        return 2j * np.pi / k0 / self.cos_theta[:, None] ** [0, 1]

    def wave_per_spectrum(self, k0: float) -> NDArray:
        """(direction, 1): the plane waves that add up to a field of unit spectrum."""
        return (k0**2 * self.cos_theta * self.solid_angle / (4 * np.pi**2))[:, None]


def towards(sines: NDArray) -> Directions:
    """Directions that are no rule for an integral."""
    return Directions(sines, np.ones(sines.shape[1]))


def hemisphere(radians: float) -> Directions:
    """A rule for fields whose paths differ by up to `radians`.

    It is Gauss's in two angles, chosen so that many directions share each kx.
    """
    unit, weights = leggauss(2 * round((NODES_PER_RADIAN * radians + SPARE_NODES) / 2))
    angles = np.pi / 2 * unit
    weights = np.pi / 2 * weights
    along_x = np.repeat(np.sin(angles), len(angles))
    along_y = np.outer(np.cos(angles), np.sin(angles)).ravel()
    solid_angle = np.outer(weights * np.cos(angles), weights).ravel()
    return Directions(np.array([along_x, along_y]), solid_angle)


def guided_wavenumbers(strata: Strata, tm: bool) -> list[float]:
    """Of the surface waves of a lossless bare board."""
    slabs = [slab for group in strata.groups for slab in group]
    k0 = strata.k0
    k_end = k0 * max(slab.eps_r for slab in slabs) ** 0.5
    if k_end <= k0:
        return []

    def mismatch(kt: NDArray) -> NDArray:
        """The admittances upwards and downwards from the top face, over a common denominator."""
        y = lines.line(lines.AIR, kt, tm, k0).y
        a, b, c, d, scale = lines.chain(slabs, kt, tm, k0)
        return ((c + d * y + y * (a + b * y)) * np.exp(-1j * np.angle(scale))).imag

    # Evenly spaced in the rate of decay into the air, since a thin board's poles lie close to k0
    decay = np.linspace(0, (k_end**2 - k0**2) ** 0.5, POLE_SEARCH_POINTS)[1:-1]
    kt = np.hypot(k0, decay)
    crossings = np.flatnonzero(np.diff(np.sign(mismatch(kt))))
    return [
        optimize.brentq(lambda k: mismatch(np.array([k]))[0], kt[n], kt[n + 1], xtol=1e-15 * k0)
        for n in crossings
    ]


def guided_power(strata: Strata, smooth: Smooth, amounts: NDArray) -> float:
    """What the currents would launch into surface waves on a board without loss, eq. A14."""
    lossless = [[Slab(slab.thickness, slab.eps_r) for slab in group] for group in strata.groups]
    strata = strata._replace(groups=lossless)
    _, longest = extent_of(smooth.lattice)
    power = 0.0
    for pol, tm in enumerate(waves.POLARISATIONS):
        for kt in guided_wavenumbers(strata, tm):
            step = POLE_STEP * (kt - strata.k0)
            above, below = strata.impedances(kt + np.array([step, -step]), tm)
            residue = step / 2 * (above - below)[SHEETS, :, SHEETS]
            azimuth = np.linspace(0, 2 * np.pi, int(kt * longest) + SPARE_NODES, endpoint=False)
            k = kt * np.array([np.cos(azimuth), np.sin(azimuth)])
            spectra = waves.spectra_of(smooth.lattice, smooth.grid, amounts, k)
            per_unit = waves.mode_sources(strata, k)[:, pol]
            sources = einsum(per_unit, spectra, "w s a c, w s c -> w s a")
            spectra[..., DIPOLE] *= -1  # testing conjugates its -i
            tests = einsum(per_unit, spectra.conj(), "w s a c, w s c -> w s a")
            reaction = np.einsum("wsa,satb,wtb", tests, residue, sources) / len(azimuth)
            power += (0.5j * kt * reaction).real
    return power
