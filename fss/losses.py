"""What the VAE's networks are trained together to minimise: eqs. 4 to 6.

The paper's text gives no weights, so these were tuned.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fss.dataset import decibels
from fss.model import VAE, Posterior

RECONSTRUCTION_WEIGHT = 0.1  # of the class, masks and curves; that of the dimensions is 1
COMPLEX_WEIGHT = 30  # puts an error in r, which is at most 2, on the scale of errors in dB
KL_WEIGHT = 2e-4  # small, since the noise that the prior asks of z blurs the dimensions


class Examples(NamedTuple):
    """Solved cells, on the model's device."""

    kind: Tensor  # (cell,)
    u: Tensor  # (cell, DIMENSIONS)
    r: Tensor  # complex (cell, freq)
    mask: Tensor  # (cell, pixel), 1 for copper


class Losses(NamedTuple):
    dimensions: Tensor  # the generator's D'
    kind: Tensor  # the generator's C'
    side_mask: Tensor  # the side generator's S'
    decoder_mask: Tensor  # the decoder's S''
    round_trip_db: Tensor  # P', through the encoder, the generator and the decoder
    decoder_db: Tensor  # the decoder alone against the solver
    decoder_complex: Tensor  # the same with its phase, which fixes the circuit
    kl: Tensor

    def total(self) -> Tensor:
        """Eq. 4."""
        masks = self.side_mask + self.decoder_mask
        curves = self.round_trip_db + self.decoder_db + COMPLEX_WEIGHT * self.decoder_complex
        reconstruction = self.dimensions + RECONSTRUCTION_WEIGHT * (self.kind + masks + curves)
        return reconstruction + KL_WEIGHT * self.kl


def sample(posterior: Posterior) -> Tensor:
    """z (cell, LATENT), reparameterised so that gradients reach the mean and the variance."""
    deviation = (posterior.log_variance / 2).exp()
    return posterior.mean + deviation * torch.randn_like(posterior.mean)


def kl_divergence(posterior: Posterior, centres: Tensor) -> Tensor:
    """Eq. 6: from each cell's own prior, a Gaussian of unit variance about centres (cell, 1)."""
    mean, log_variance = posterior
    terms = log_variance.exp() + (mean - centres) ** 2 - log_variance - 1
    return terms.sum(dim=1).mean() / 2


def losses(model: VAE, solved: Examples, freq_ghz: Tensor) -> Losses:
    """Of a batch of solved cells, followed by as many random ones that the decoder labels.

    Without the random cells, the networks learn the solved ones by heart.
    """
    count = len(solved.r)
    kind = solved.kind.repeat(2)
    u = torch.cat([solved.u, torch.rand_like(solved.u)])
    r_decoded, r_random = model.decode(kind, u, freq_ghz).r.chunk(2)
    db = decibels(torch.cat([solved.r, r_random.detach()]))

    posterior = model.encode(db)
    z = sample(posterior)
    generated = model.generate(z)
    round_trip = model.decode(kind, generated.u, freq_ghz)  # the true class: argmax has no gradient
    side_mask = model.side(z[:count])
    decoder_mask = model.mask(round_trip.features[:count])

    return Losses(
        dimensions=F.mse_loss(generated.u, u),
        kind=F.cross_entropy(generated.logits, kind),
        side_mask=F.binary_cross_entropy_with_logits(side_mask, solved.mask),
        decoder_mask=F.binary_cross_entropy_with_logits(decoder_mask, solved.mask),
        round_trip_db=F.l1_loss(decibels(round_trip.r), db),
        decoder_db=F.l1_loss(decibels(r_decoded), db[:count]),
        decoder_complex=F.l1_loss(r_decoded, solved.r),
        kl=kl_divergence(posterior, model.centres[kind]),
    )
