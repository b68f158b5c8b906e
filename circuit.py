"""The semianalytical circuit with learned corrections: the output stage of the default surrogate.

The circuit's matrix is nearly right, and what it lacks is local: the fields of the caps couple each layer to its
neighbours. So each layer may move the matrix in a few fixed directions, by amounts that are smooth in its own leg
length and its neighbours'. Those amounts are linear in a table of coefficients with a Gaussian prior, which gives
a fit from a hundred solves, and says which cell is worth solving next. docs/method.md has the reasoning.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import layers_sa
from cell import Slab, Stack

# A layer's directions: its load; its coupling to the next layer; that between its two neighbours; that to the
# ports; and the whole board's permittivity and thickness, for solvers whose board is not quite the stack file's.
DIRECTIONS = 6
SINGLE, PAIR = 10, 6  # Chebyshev polynomials in one leg length, and in each of two
LOSS_SHARE = 0.05  # a correction's lossy part against its reactive part
OWN_SHARE = 0.2  # how far layers differ from each other
NOISE = 1e-3  # in t, for a cell of median sensitivity
MOST_ROWS = 1024  # responses in one Gauss-Newton fit, whose cost is cubic in them
EVERY = slice(None)


def prior(stack: Stack) -> Tensor:
    """The standard deviation (direction, feature) of the table's coefficients. Smoother terms may be larger."""
    single = torch.cat([torch.arange(1, SINGLE + 1) ** -1.5, torch.tensor([0.5])])
    pair = torch.outer(*[torch.arange(1, PAIR + 1) ** -2.0] * 2).flatten()
    first, constant = pair * (torch.arange(PAIR**2) < PAIR), 1.0 * (single == 1)
    pair *= max(1, stack.period[0] / stack.spacing / 4)  # the closer the layers, the more their caps couple
    rows = [
        (0.3 * single, 0.12 * pair, 0.12 * pair),
        (0 * single, 0.2 * pair, 0 * pair),
        (0.005 * single, 0.005 * first, 0.005 * first),
        (0.003 * single, 0 * pair, 0 * pair),
        *[(0.004 * constant, 0 * pair, 0 * pair)] * 2,
    ]
    return torch.stack([torch.cat(row) for row in rows])


def polynomials(x: Tensor, count: int) -> Tensor:
    """Chebyshev polynomials (..., count) of x in 0..1."""
    return torch.cos((2 * x - 1).clamp(-1, 1).arccos()[..., None] * torch.arange(count, device=x.device))


def warp(share: Tensor) -> Tensor:
    """Stretch the low end of a leg's range, 0..1: a short leg detunes a cell faster than a long one."""
    return torch.log1p(10 * share) / np.log(11)


def directions(stack: Stack, freq_ghz: float) -> NDArray:
    """The matrices (layer, direction, N + 2, N + 2) that corrections multiply; upper triangles only."""
    M, depth = layers_sa.coupling(stack, freq_ghz), stack.depth
    out = np.zeros((depth, DIRECTIONS, *M.shape), complex)
    for n in range(depth):
        for direction, (i, j) in enumerate([(n, n), (n, n + 1), (n - 1, n + 1)]):
            if i >= 0 and j < depth:
                out[n, direction, i, j] = 1j
        out[n, 3, n, -2:] = M[n, -2:]
    for direction, key in ((4, "eps_r"), (5, "thickness")):
        for sign in (1, -1):
            layers = [
                replace(x, **{key: getattr(x, key) * (1 + sign * 1e-4)}) if isinstance(x, Slab) else x
                for x in stack.layers
            ]
            out[:, direction] += sign * layers_sa.coupling(replace(stack, layers=tuple(layers)), freq_ghz) / 2e-4
    return out


class Circuit(nn.Module):
    """Corrections are real (cell, layer, direction, 2, set): reactive and lossy part, in up to four sets,
    which each frequency's embedding weighs."""

    def __init__(self, stack: Stack, freq_ghz: NDArray) -> None:
        super().__init__()
        assert stack.cross
        self.stack, self.cross, self.freq_ghz, self.sets = stack, stack.cross, freq_ghz, min(4, len(freq_ghz))
        freqs, depth, entries = len(freq_ghz), stack.depth, (stack.depth + 2) * (stack.depth + 3) // 2
        points = 4 * len(stack.legs) - 3  # of the loads, evenly over the range of legs
        self.matrix = nn.Buffer(torch.zeros(freqs, entries, dtype=torch.cfloat))  # the upper triangle, row by row
        self.moves = nn.Buffer(torch.zeros(freqs, entries, depth * DIRECTIONS, dtype=torch.cfloat))
        self.loads = nn.Buffer(torch.zeros(freqs, depth, points, dtype=torch.cfloat))
        self.spread = nn.Buffer(prior(stack))  # (direction, feature)
        self.table = nn.Buffer(torch.zeros(depth, *self.spread.shape, 2, self.sets))
        middle, half = (freq_ghz.max() + freq_ghz.min()) / 2, np.ptp(freq_ghz) / 2
        smooth = chebyshev.chebvander((freq_ghz - middle) / (half or 1), self.sets - 1)
        self.frequency = nn.Parameter(torch.tensor(smooth * (2 * half / middle) ** np.arange(self.sets)).float())

    def fill(self) -> None:
        """Take the circuit from layers_sa. Checkpoints carry it, so loading one needs no solver."""
        i, j = np.triu_indices(self.stack.depth + 2)
        w = np.linspace(self.cross.leg_min, self.cross.leg_max, self.loads.shape[2])
        for f, (freq, loads) in enumerate(zip(self.freq_ghz, layers_sa.loads(self.stack, self.freq_ghz), strict=True)):
            self.matrix[f] = torch.tensor(layers_sa.coupling(self.stack, freq)[i, j])
            self.moves[f] = torch.tensor(directions(self.stack, freq)[..., i, j]).flatten(0, 1).T
            self.loads[f] = torch.tensor(np.array([load(w) for load in loads]))

    def share(self, w: Tensor) -> Tensor:
        return (w - self.cross.leg_min) / (self.cross.leg_max - self.cross.leg_min)

    def single(self, w: Tensor) -> Tensor:
        """Features (cell, layer, SINGLE + 1) of each leg alone."""
        stub = F.relu(1 - w / self.cross.trace)  # a cap narrower than its arm is another shape
        return torch.cat([polynomials(warp(self.share(w)), SINGLE), stub[..., None]], -1)

    def features(self, w: Tensor) -> Tensor:
        """(cell, layer, feature): of each leg alone, with the next, and with the previous."""
        single = self.single(w)
        padded = F.pad(single[..., :PAIR], (0, 0, 1, 1))
        pairs = [(single[..., :PAIR, None] * x[..., None, :]).flatten(2) for x in (padded[:, 2:], padded[:, :-2])]
        return torch.cat([single, *pairs], -1)

    def amounts(self, w: Tensor, extra: Tensor | float, band: slice = EVERY) -> Tensor:
        """The table's corrections plus `extra`, and the loads: complex (freq, layer, direction, cell)."""
        sets = torch.einsum("bnq,ndqps->bndps", self.features(w), self.table) + extra
        parts = torch.einsum("bndps,fs->pfndb", sets, self.frequency[band])
        place = self.share(w).T * (self.loads.shape[2] - 1)
        below = place.long().clamp(0, self.loads.shape[2] - 2).expand(len(parts[0]), -1, -1)
        low, high = (self.loads[band].gather(2, point) for point in (below, below + 1))
        loads = -1j * (low + (high - low) * (place - below))[:, :, None]
        return torch.complex(parts[0], LOSS_SHARE * parts[1]) + F.pad(loads, (0, 0, 0, DIRECTIONS - 1))

    def solve(self, amounts: Tensor, band: slice = EVERY) -> Tensor:
        """-> t (cell, freq)"""
        entries = torch.baddbmm(self.matrix[band, :, None], self.moves[band], amounts.flatten(1, 2)).transpose(0, 1)
        return layers_sa.eliminate(list(entries.split(list(range(self.stack.depth + 2, 0, -1)))))[0].T

    def forward(self, w: Tensor, extra: Tensor | float = 0.0, band: slice = EVERY) -> Tensor:
        return self.solve(self.amounts(w, extra, band), band)

    def linearise(self, w: Tensor, extra: Tensor | float, freq: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each cell's t (cell,) at its own frequency index, its sensitivity to the loads (cell,), and dt / dz
        (cell, coefficient), where z are the table's coefficients in units of the prior, shared ones first."""
        with torch.enable_grad():
            amounts = self.amounts(w, extra).detach().requires_grad_()
            t = self.solve(amounts).gather(1, freq[:, None])[:, 0]
            # t is holomorphic in the amounts, so the gradient of its real part holds the whole derivative.
            slope = torch.autograd.grad(t.real.sum(), amounts)[0].sum(0).conj().permute(2, 0, 1)
        d, q = self.spread.nonzero().T
        each = slope[:, :, d] * (self.features(w)[:, :, q] * self.spread[d, q])
        jacobian = torch.cat([each.sum(1, keepdim=True), OWN_SHARE * each], 1).flatten(1)
        return t.detach(), slope[:, :, 0].norm(dim=1), jacobian

    @torch.no_grad()
    def fit(self, w: Tensor, t: Tensor, extra: Tensor) -> None:
        """Move the table to its most probable value given t (cell, freq), with the present table as the prior mean."""
        # Over a band, a few frequencies of many cells say more than all frequencies of a few.
        shuffled = torch.rand(t.shape, device=t.device).argsort(1)
        rows = torch.arange(min(MOST_ROWS, t.numel()), device=t.device)
        cells, freq = rows % len(t), shuffled[rows % len(t), rows // len(t)]
        w, t, extra, weights = w[cells], t[cells, freq], extra[cells], self.frequency[freq].repeat(2, 1).double()
        start, (d, q) = self.table.clone(), self.spread.nonzero().T
        z = weights.new_zeros(2 * (1 + self.stack.depth) * len(d), self.sets)
        for _ in range(7):
            now, sensitivity, slope = self.linearise(w, extra, freq)
            slope = torch.cat([slope, 1j * LOSS_SHARE * slope], 1)
            J, miss = torch.cat([slope.real, slope.imag]).double(), t - now
            # Trusting a cell no further than it is missed damps the first steps, and lets no bad run steer the fit.
            noise = torch.hypot(NOISE * sensitivity / sensitivity.median(), 0.5 * miss.abs()).repeat(2) + NOISE / 10
            gram = (J @ J.T) * (weights @ weights.T) + torch.diag(noise**2)
            target = torch.cat([miss.real, miss.imag]) + (J @ z * weights).sum(1)
            z = J.T @ (torch.cholesky_solve(target[:, None], torch.linalg.cholesky(gram)) * weights)
            parts = z.view(2, -1, len(d), self.sets).permute(1, 2, 0, 3).float()
            self.table[:, d, q] = start[:, d, q] + (parts[:1] + OWN_SHARE * parts[1:]) * self.spread[d, q, None, None]
