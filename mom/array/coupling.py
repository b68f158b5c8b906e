"""How crosses couple at one frequency: a matrix for each link, and a smooth rest. Eqs. A4, A8."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from einops import rearrange
from numpy.typing import NDArray

from cell import C_MM_GHZ, Stack
from mom import static
from mom.array import cross, kernel, ports
from mom.array.cross import LINKS, Family
from mom.array.kernel import Kernel, Strata
from mom.array.points import DIV_M
from mom.array.ports import Ports
from mom.copper import FACES, OPPOSED_FACES, SurfaceImpedance, surface_impedance
from mom.green import Medium
from mom.sheet import SheetSpec

SMOOTH_ORDER = 1.8  # the smooth rest ends at this harmonic, or farther in a dense slab
REFINED_ORDER = 1.25
CLEAR_OF_POLES = 1.5  # times the wavenumber in the densest slab
FIT_POINTS = 80
FIT_REACH = 3  # the fit runs to this, over the narrowest Gaussian's width
SMOOTH_SCALARS = [FACES, OPPOSED_FACES, DIV_M]  # at a distance all net charges are alike


class Response(NamedTuple):
    """One cross alone, at one frequency."""

    amounts: NDArray  # (member, port of every direction)
    own: NDArray  # (member, member): its own matrix
    inverse: NDArray
    parity: NDArray  # (xy, member)


class Coupling(NamedTuple):
    stack: Stack
    specs: list[SheetSpec]  # whose tables each sheet uses
    charge_scales: list[float]  # and the factor on their charge's kernel
    family: Family
    strata: Strata
    z_surface: SurfaceImpedance
    widths: NDArray  # (gaussian,)
    near: Kernel  # the weights of those Gaussians
    k_dielectric: float  # the wavenumber in the densest slab
    k_smooth: float  # beyond this they are the whole kernel
    links: list[NDArray]  # each (sheet x port, sheet x port)
    responses: dict[tuple[int, float], Response]  # those met so far, by sheet and leg

    @property
    def port_counts(self) -> list[int]:
        """Of a cross, on each link."""
        return [len(matrix) // len(self.strata.media) for matrix in self.links]

    def smooth(self, k: NDArray) -> Kernel:
        """What the Gaussians leave of the kernel, at the wavenumbers k."""
        gaussians = self.near.mixed(static.gaussians(k, self.widths))
        scalar, vector = kernel.exact(self.strata, k).plus(gaussians, -1)
        return Kernel(scalar[:, :, SMOOTH_SCALARS][..., SMOOTH_SCALARS], vector)


def charge_scale(spec: SheetSpec, medium: Medium) -> float:
    """What turns a table's charge kernel into that of a medium of nearly the same eps_r."""
    tabled, wanted = (side.above[0].eps_r + side.below[0].eps_r for side in (spec.medium, medium))
    return tabled / wanted


def static_weights(
    specs: list[SheetSpec], scales: list[float], family: Family, strata: Strata
) -> Kernel:
    """The Gaussians that are in each cross's own matrices."""
    weights = []
    for spec, scale in zip(specs, scales, strict=True):
        upright = cross.kernels_of(family, spec.upright())[0].weights
        signs = np.where(spec.medium.copper.is_odd & (not spec.medium.is_upright), -1, 1)
        weights.append(upright * np.outer(signs, signs))
        weights[-1][[static.A0, static.A1]] *= scale
    return kernel.within_sheets(strata, weights)


def corrections(family: Family, strata: Strata, own: Kernel, k_start: float) -> Kernel:
    """The weights to add for the other sheets and for the frequency, by a fit from k_start on."""
    widths = cross.kernels_of(family, family.kinds[0])[0].widths
    in_use = widths >= cross.NARROWEST * family.spacing
    k = np.geomspace(k_start, FIT_REACH / widths[in_use].min(), FIT_POINTS)
    gaussians = static.gaussians(k, widths)
    missing = kernel.exact(strata, k).plus(own.mixed(gaussians), -1)
    fit = np.zeros((len(widths), len(k)))
    fit[in_use] = np.linalg.pinv(gaussians[:, in_use])
    return missing.mixed(fit)


def link_matrix(link: Ports, weights: Kernel) -> NDArray:
    matrix = np.zeros((), np.complex64)
    for by_gaussian, reactions in zip(weights, (link.scalar, link.vector), strict=True):
        by_pair = rearrange(by_gaussian[: len(reactions)], "j s p t q -> (s t) (j p q)")
        by_port = rearrange(reactions, "j p q a b -> (j p q) (a b)")
        real, imaginary = np.array([by_pair.real, by_pair.imag], np.float32) @ by_port
        matrix = matrix + real + 1j * imaginary
    sheets = weights.scalar.shape[1]
    return rearrange(matrix, "(s t) (a b) -> (s a) (t b)", s=sheets, a=link.sources.shape[-1])


@functools.lru_cache(maxsize=2)
def coupling_of(
    stack: Stack, freq_ghz: float, refine: int = 0, like: Stack | None = None
) -> Coupling:
    """A board whose slabs are within a few percent of those of `like` uses that one's tables."""
    k0 = 2 * np.pi * freq_ghz / C_MM_GHZ * stack.mm
    tabled = replace(stack, layers=(like or stack).layers)
    family = cross.family_of(tabled, refine)
    specs = cross.sheet_specs(tabled, refine)
    strata = kernel.strata_of(stack, k0, refine)
    k_dielectric = k0 * max([1.0, *(slab.eps_r for slab in stack.slabs)]) ** 0.5
    k_static = SMOOTH_ORDER * REFINED_ORDER**refine * 2 * np.pi / min(stack.period)
    k_smooth = math.hypot(k_static, CLEAR_OF_POLES * k_dielectric)
    # A fit that began later would give the widest Gaussians huge weights, and magnify every error.
    k_fitted = max(cross.FIT_FROM * strata.k1, CLEAR_OF_POLES * k_dielectric)
    scales = list(map(charge_scale, specs, strata.media, strict=True))
    own = static_weights(specs, scales, family, strata)
    added = corrections(family, strata, own, k_fitted)
    near = own.plus(added)
    links = [
        link_matrix(of_link, near if any(link) else added)
        for link, of_link in zip(LINKS, ports.ports_of(family), strict=True)
    ]
    widths = cross.kernels_of(family, family.kinds[0])[0].widths
    z_surface = surface_impedance(stack, k0)
    return Coupling(
        stack,
        specs,
        scales,
        family,
        strata,
        z_surface,
        widths,
        near,
        k_dielectric,
        k_smooth,
        links,
        {},
    )
