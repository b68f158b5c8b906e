"""The ports of a link: the few patterns of sources that are felt across it, eqs. A7 and A8.

They are the same for every leg length. A cross is then known to the others only by how much of
each port its currents make, and a link is one matrix between ports.
"""

import functools
from typing import NamedTuple

import numpy as np
from einops import einsum, rearrange
from numpy.typing import NDArray

from mom import cache
from mom.array import cross
from mom.array.cross import LINKS, PARITIES, Family
from mom.array.points import CHANNELS, DIV_M, MX, MY, SCALARS
from mom.copper import OPPOSED_FACES
from mom.sheet import SheetSpec
from mom.threads import in_threads

SAMPLE_LEGS = (0.15, 0.5, 1)  # of the longest
SAMPLES_PER_POINT = 0.25  # random mixtures of their currents, for each parity
STRENGTH_POWER = 0.5  # weakly driven currents count for less, but must be served too
TOLERANCE = 0.009  # of a port's amplitude, where the strongest current has about 1
SMOOTH_WEIGHT = 20
REFINED_TOLERANCE = 3
# The sign of each channel when a sheet is turned over
TURNED = np.where(np.isin(np.arange(CHANNELS), [OPPOSED_FACES, DIV_M, MX, MY]), -1, 1)


class Ports(NamedTuple):
    """Those of one link, strongest first. They face +x and +y."""

    sources: NDArray  # (channel, point, port)
    meters: NDArray  # (channel, point, port): their product with any sources gives the amounts
    # The reactions with the ports at the link's far end, through each Gaussian:
    scalar: NDArray  # (gaussian, SCALARS, SCALARS, port, port)
    vector: NDArray  # (gaussian, J or M, J or M, port, port)


class Element(NamedTuple):
    """A cross as the array knows it."""

    charge: NDArray
    current: NDArray
    parity: NDArray  # (xy, member)
    amounts: NDArray  # (upright or turned, port of every link, member)


def samples_of(family: Family) -> NDArray:
    """(channel, point, sample): typical sources, of any leg on any sheet."""
    rng = np.random.default_rng(0)
    point_count = cross.points_of(family).xy.shape[1]
    count = round(SAMPLES_PER_POINT * point_count)
    samples = np.zeros((CHANNELS, point_count, len(PARITIES), count))
    cross.incoming_fields(family)  # once, before the threads ask for it
    jobs = [(kind, share * family.longest) for kind in family.kinds for share in SAMPLE_LEGS]
    for sample in in_threads(lambda job: cross.build(family, *job), jobs):
        weights = (sample.strength / sample.strength.max()) ** STRENGTH_POWER
        for n, parity in enumerate(PARITIES):
            members = np.all(sample.parity == np.array(parity)[:, None], axis=0)
            mixture = rng.normal(size=(members.sum(), count)) * weights[members, None]
            mixed = sample.sources[..., members] @ mixture
            mixed[..., ::2] *= TURNED[:, None, None]
            samples[:, :, n] += mixed
    return rearrange(samples, "c p parity sample -> c p (parity sample)")


def reactions(family: Family, link: tuple[int, int], sources: NDArray) -> list[NDArray]:
    """Ports.scalar and Ports.vector. The far end's ports are these, mirrored to face them."""
    mirror = np.where(link, -1, 1)
    apart = cross.squared_distances(family, link)
    scalars = rearrange(sources[:SCALARS], "c p port -> p (c port)")
    vectors = rearrange(sources[SCALARS:], "(xy c) p port -> xy p (c port)", xy=2)
    scalar = []
    vector = []
    for width in cross.link_widths(family):
        gaussian = cross.gaussian(apart, width)
        scalar.append(scalars.T @ gaussian @ scalars)
        vector.append(
            sum(sign * v.T @ gaussian @ v for sign, v in zip(mirror, vectors, strict=True))
        )
    by_channel = "j (c1 port1) (c2 port2) -> j c1 c2 port1 port2"
    count = sources.shape[-1]
    return [
        rearrange(np.array(part), by_channel, port1=count, port2=count) for part in (scalar, vector)
    ]


def energy_metric(family: Family, link: tuple[int, int]) -> NDArray:
    """(point, point): how much a source matters on a link. It is |K| of the link's kernel K."""
    values, vectors = np.linalg.eigh(cross.link_kernel(family, link))
    metric = (vectors * abs(values)) @ vectors.T
    if not any(link):  # these ports also carry the smooth rest, which has poles
        widest = cross.link_widths(family)[0]
        metric += (
            SMOOTH_WEIGHT * widest * cross.gaussian(cross.squared_distances(family, link), widest)
        )
    return metric


def ports_of_link(family: Family, link: tuple[int, int], samples: NDArray) -> Ports:
    channels = cross.channel_metric(family, link)
    felt = np.tensordot(channels.T @ channels, energy_metric(family, link) @ samples, axes=1)
    energies, mixtures = np.linalg.eigh(np.tensordot(samples, felt, axes=([0, 1], [0, 1])))
    tolerance = TOLERANCE / REFINED_TOLERANCE**family.refine
    kept = np.flatnonzero(energies > tolerance**2 * samples.shape[-1])[::-1]
    mixtures = mixtures[:, kept] / np.sqrt(energies[kept])
    sources = samples @ mixtures
    arrays = [sources, felt @ mixtures, *reactions(family, link, sources)]
    return Ports(*(array.astype(np.float32) for array in arrays))


def ports_of(family: Family) -> list[Ports]:
    """Of each link."""
    samples = functools.cache(lambda: samples_of(family))  # only if a link is not in the cache

    def build(key: tuple[Family, tuple[int, int]]) -> Ports:
        return ports_of_link(*key, samples())

    return [cache.stored(Ports, (family, link), build) for link in LINKS]


def elements_of(family: Family, crosses: list[tuple[SheetSpec, float]]) -> list[Element]:
    """Of crosses given by their kind of sheet and their leg."""
    meters = [ports.meters for ports in ports_of(family)]

    def build(key: tuple[Family, SheetSpec, float]) -> Element:
        built = cross.build(*key)
        sources = built.sources.astype(np.float32)
        by_channel = np.concatenate([link.swapaxes(1, 2) @ sources for link in meters], axis=1)
        amounts = einsum(np.array([TURNED**2, TURNED]), by_channel, "side c, c p m -> side p m")
        return Element(
            *(x.astype(np.float32) for x in (built.charge, built.current, built.parity, amounts))
        )

    return cache.all_stored(Element, [(family, *key) for key in crosses], build, "crosses")
