"""What the VAE's networks are trained together to minimise: eqs. 4 to 6.

The paper's text gives no weights, so these were tuned.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fss.dataset import decibels
from fss.model import TYPICAL_DB, VAE, CircuitVAE, Posterior

RECONSTRUCTION_WEIGHT = 0.1  # of the class, masks and curves; that of the dimensions is 1
COMPLEX_WEIGHT = 30  # puts an error in r, which is at most 2, on the scale of errors in dB
KL_WEIGHT = 2e-4  # small, since the noise that the prior asks of z blurs the dimensions


class Examples(NamedTuple):
    """Solved cells, on the model's device."""

    kind: Tensor  # (cell,)
    u: Tensor  # (cell, DIMENSIONS)
    r: Tensor  # complex (cell, freq)
    mask: Tensor  # (cell, pixel), 1 for copper


def sample(posterior: Posterior) -> Tensor:
    """z (cell, LATENT), reparameterised so that gradients reach the mean and the variance."""
    deviation = (posterior.log_variance / 2).exp()
    return posterior.mean + deviation * torch.randn_like(posterior.mean)


def kl_divergence(posterior: Posterior, centres: Tensor) -> Tensor:
    """Eq. 6: from each cell's own prior, a Gaussian of unit variance about centres (cell, 1)."""
    mean, log_variance = posterior
    terms = log_variance.exp() + (mean - centres) ** 2 - log_variance - 1
    return terms.sum(dim=1).mean() / 2


def cascade(
    model: VAE, kind: Tensor, u: Tensor, db: Tensor, mask: Tensor, freq_ghz: Tensor
) -> tuple[Tensor, Tensor]:
    """Run curves db (cell, freq) through Fig. 5. Returns eq. 4 without its term in P', and P'.

    Only the first cells need to have a mask.
    """
    posterior = model.encode(db)
    z = sample(posterior)
    generated = model.generate(z)
    features = model.decode(kind, generated.u)  # the true class: argmax has no gradient
    dimensions = F.mse_loss(generated.u, u)
    classes = F.cross_entropy(generated.logits, kind)
    side_mask = F.binary_cross_entropy_with_logits(model.side(z[: len(mask)]), mask)
    decoder_mask = F.binary_cross_entropy_with_logits(model.mask(features[: len(mask)]), mask)
    reconstruction = dimensions + RECONSTRUCTION_WEIGHT * (classes + side_mask + decoder_mask)
    loss = reconstruction + KL_WEIGHT * kl_divergence(posterior, model.centres[kind])
    return loss, model.curve_db(kind, features, freq_ghz)


def paper_loss(model: VAE, solved: Examples, freq_ghz: Tensor) -> Tensor:
    """Eqs. 4 and 5."""
    db = decibels(solved.r)
    loss, round_trip_db = cascade(model, solved.kind, solved.u, db, solved.mask, freq_ghz)
    return loss + F.mse_loss(round_trip_db, db) / TYPICAL_DB**2


def circuit_loss(model: CircuitVAE, solved: Examples, freq_ghz: Tensor) -> Tensor:
    """Of a batch of solved cells, followed by as many random ones that the decoder labels.

    Without the random cells, the networks learn the solved ones by heart. The decoder also learns
    on its own, and from the phase too, which fixes its circuit.
    """
    kind = solved.kind.repeat(2)
    u = torch.cat([solved.u, torch.rand_like(solved.u)])
    r_decoded, r_random = model.reflection(kind, model.decode(kind, u), freq_ghz).chunk(2)
    db = decibels(torch.cat([solved.r, r_random.detach()]))
    loss, round_trip_db = cascade(model, kind, u, db, solved.mask, freq_ghz)
    decoder_db = F.l1_loss(decibels(r_decoded), decibels(solved.r))
    decoder_complex = COMPLEX_WEIGHT * F.l1_loss(r_decoded, solved.r)
    curves = F.l1_loss(round_trip_db, db) + decoder_db + decoder_complex
    return loss + RECONSTRUCTION_WEIGHT * curves
