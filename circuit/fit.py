"""Fit the circuit's table of coefficients to solved cells, by Gauss-Newton steps (eqs. C6 to C8).

The unknowns z are the coefficients in units of their prior: for each part, first those that all
layers share and then each layer's own. A response is one cell's t at one frequency. Each step
solves a system of the size of the data, which is small when solves are expensive.
"""

from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from circuit.circuit import LOSS_SHARE, Circuit
from circuit.features import Direction, features

OWN_SHARE = 0.2  # how far a layer's coefficients may differ from the shared ones
NOISE = 1e-3  # the error in t that no table can explain, for a cell of median sensitivity
NOISE_FLOOR = NOISE / 10
MISS_SHARE = 0.5  # this share of a response's present miss is taken as noise too
PARTS = 2  # of a correction: reactive and lossy
STEPS = 7
MAX_RESPONSES = 1024  # in one fit, whose cost is cubic in them


class Linearisation(NamedTuple):
    t: Tensor  # (cell,)
    sensitivity: Tensor  # (cell,): how fast t moves with the loads
    slope: Tensor  # dt / dz (cell, unknown), for the reactive part and the first term


def linearise(circuit: Circuit, w: Tensor, extra: Tensor | float, freq: Tensor) -> Linearisation:
    """Each of the cells w (cell, layer) at its own frequency index freq (cell,)."""
    with torch.enable_grad():
        amounts = circuit.amounts(w, extra).detach().requires_grad_()
        t = circuit.solve(amounts).gather(1, freq[:, None])[:, 0]
        # t is holomorphic in the amounts, so its real part's gradient holds the whole derivative.
        (gradient,) = torch.autograd.grad(t.real.sum(), amounts)
    # A cell's gradient is zero at all frequencies but its own, so the sum picks that one.
    by_amount = rearrange(gradient.sum(0).conj(), "layer way cell -> cell layer way")
    sensitivity = by_amount[:, :, Direction.LOAD].norm(dim=1)

    way, feature = circuit.spread.nonzero().T  # of each coefficient that the prior allows
    scaled_features = features(circuit.cross, w)[:, :, feature] * circuit.spread[way, feature]
    by_layer = by_amount[:, :, way] * scaled_features  # (cell, layer, coefficient)
    shared = by_layer.sum(1, keepdim=True)
    slope = torch.cat([shared, OWN_SHARE * by_layer], 1).flatten(1)
    return Linearisation(t.detach(), sensitivity, slope)


def coefficients(circuit: Circuit, z: Tensor) -> Tensor:
    """Eq. C6: the unknowns z (unknown, term) -> theta, shaped as the circuit's table."""
    way, feature = circuit.spread.nonzero().T
    layout = "(part group coefficient) term -> group coefficient part term"
    groups = rearrange(z.float(), layout, part=PARTS, coefficient=len(way))
    shared = groups[:1]
    own = groups[1:]
    theta = torch.zeros_like(circuit.table)
    theta[:, way, feature] = (shared + OWN_SHARE * own) * circuit.spread[way, feature, None, None]
    return theta


def choose_responses(t: Tensor) -> tuple[Tensor, Tensor]:
    """The cell and the frequency, each (response,), of those among t (cell, freq) to fit.

    Over a band, a few frequencies of many cells say more than all frequencies of a few.
    """
    shuffled_freqs = torch.rand(t.shape, device=t.device).argsort(1)
    response = torch.arange(min(MAX_RESPONSES, t.numel()), device=t.device)
    cell = response % len(t)
    return cell, shuffled_freqs[cell, response // len(t)]


def real_rows(x: Tensor) -> Tensor:
    """Complex equations as twice as many real ones."""
    return torch.cat([x.real, x.imag])


@torch.no_grad()
def fit(circuit: Circuit, w: Tensor, t: Tensor, extra: Tensor) -> None:
    """Move the table to its most probable value given t (cell, freq), from its present one."""
    cell, freq = choose_responses(t)
    series = circuit.frequency[freq].repeat(2, 1).double()  # F (real row, term)
    prior_mean = circuit.table.clone()
    groups = 1 + circuit.stack.depth  # the shared coefficients, and each layer's own
    unknowns = PARTS * groups * int(circuit.spread.count_nonzero())
    z = series.new_zeros(unknowns, circuit.terms)
    for _ in range(STEPS):
        now = linearise(circuit, w[cell], extra[cell], freq)
        miss = t[cell, freq] - now.t
        both_parts = torch.cat([now.slope, 1j * LOSS_SHARE * now.slope], 1)
        J = real_rows(both_parts).double()

        # Eq. C7. Trusting a response no further than it is missed damps the first steps, and
        # lets no failed run steer the fit.
        unexplained = NOISE * now.sensitivity / now.sensitivity.median()
        noise = torch.hypot(unexplained, MISS_SHARE * miss.abs()).repeat(2) + NOISE_FLOOR

        # Eq. C8. A row of the whole Jacobian is the outer product of a row of J and one of F.
        covariance = (J @ J.T) * (series @ series.T) + torch.diag(noise**2)
        # Adding back the present z's effect gives the miss that z = 0 would have.
        miss_of_prior_mean = real_rows(miss) + (J @ z * series).sum(1)
        cholesky = torch.linalg.cholesky(covariance)
        row_weights = torch.cholesky_solve(miss_of_prior_mean[:, None], cholesky)
        z = J.T @ (row_weights * series)
        circuit.table.copy_(prior_mean + coefficients(circuit, z))
