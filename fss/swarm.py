"""Particle swarms search the latent space for shapes that, by the decoder, meet a target."""

from collections.abc import Callable

import numpy as np
import torch
from einops import rearrange, repeat
from torch import Tensor

from fss.model import LATENT, VAE
from fss.shapes import Shape
from fss.targets import Curve, Target

# In each swarm. Bands get more particles, since they often want rare, extreme shapes.
CURVE_PARTICLES = 160
BAND_PARTICLES = 480
MAX_SPREAD = 4  # of the particles about their start, in standard deviations of a prior
STEPS = 50
# The usual constriction coefficients, under which a swarm settles without a limit on its speed.
INERTIA = 0.73
MAX_PULL = 1.5


def starting_points(model: VAE, target: Target) -> Tensor:
    """z (swarm, LATENT): the four priors' centres, and the encoder's reading of the target."""
    ascending = target.freq_ghz.argsort()
    db = np.interp(model.board.freq_ghz, target.freq_ghz[ascending], target.db[ascending])
    reading = model.encode(torch.tensor(db).float()).mean
    centres = repeat(model.centres, "kind 1 -> kind latent", latent=LATENT)
    return torch.vstack([centres, reading])


def scatter(starts: Tensor, particles: int, rng: torch.Generator) -> Tensor:
    """z (swarm, particle, LATENT), with each particle spread wider than the one before."""
    spread = torch.linspace(0, MAX_SPREAD, particles)
    noise = torch.randn(len(starts), particles, LATENT, generator=rng)
    return starts[:, None] + spread[:, None] * noise


def minimise(cost: Callable[[Tensor], Tensor], z: Tensor, rng: torch.Generator) -> Tensor:
    """The best point (swarm, LATENT) that each swarm finds, with the best of all first.

    The particles start at z (swarm, particle, LATENT), and `cost` maps that to (swarm, particle).
    Each is pulled towards its own best point so far, and towards its swarm's: the leader.
    """
    swarms, particles, _ = z.shape
    velocity = torch.zeros_like(z)
    own_best = z
    own_cost = torch.full((swarms, particles), torch.inf)
    for _ in range(STEPS):
        cost_here = cost(z)
        improved = cost_here < own_cost
        own_best = torch.where(improved[..., None], z, own_best)
        own_cost = torch.where(improved, cost_here, own_cost)
        leaders = own_best[range(swarms), own_cost.argmin(dim=1)]

        own_pull, leader_pull = MAX_PULL * torch.rand(2, *z.shape, generator=rng)
        to_own_best = own_best - z
        to_leader = leaders[:, None] - z
        velocity = INERTIA * velocity + own_pull * to_own_best + leader_pull * to_leader
        z = z + velocity
    leader_cost = own_cost.amin(dim=1)
    return leaders[leader_cost.argsort()]


def search(model: VAE, target: Target) -> list[Shape]:
    """One shape from each of five swarms, with the decoder's choice first."""

    def miss_db(z: Tensor) -> Tensor:
        cells = rearrange(z, "swarm particle latent -> (swarm particle) latent")
        misses = target.miss_db(model.predict_db(cells, target.freq_ghz))
        return rearrange(misses, "(swarm particle) -> swarm particle", swarm=len(z))

    rng = torch.Generator().manual_seed(0)  # one network and one target always give one design
    particles = CURVE_PARTICLES if isinstance(target, Curve) else BAND_PARTICLES
    z = scatter(starting_points(model, target), particles, rng)
    logits, u = model.generate(minimise(miss_db, z, rng))
    kinds = logits.argmax(dim=1).tolist()
    found = zip(kinds, u.numpy(), strict=True)
    return [Shape(kind, fractions, model.board) for kind, fractions in found]
