"""The transmission of a circuit's matrix (eq. C2), with its gradient in closed form (eq. C3)."""

import math

import torch
from torch import Tensor

from kernels.context import Context


class Transmission(torch.autograd.Function):
    """The upper triangle (entry, ...) of a symmetric matrix M, row by row -> t (...).

    M has a row for each of N currents, and then one for each port. Cells lie along the last axes,
    so each operation is a long vector. There is no pivoting: every leading block is a radiating
    stack, and so is not singular.
    """

    @staticmethod
    def forward(ctx: Context, entries: Tensor) -> Tensor:
        size = math.isqrt(2 * len(entries))
        rows = list(entries.split(list(range(size, 0, -1))))  # each from the diagonal on
        all_factors = []
        while len(rows) > 2:  # eliminate the first current
            pivot_row = rows.pop(0)
            factors = pivot_row[1:] * pivot_row[0].reciprocal()
            for i, row in enumerate(rows):
                rows[i] = torch.addcmul(row, factors[i], pivot_row[i + 1 :], value=-1)
            all_factors.append(factors)
        ctx.save_for_backward(*all_factors)
        _, t = rows[0]
        return t

    @staticmethod
    def backward(ctx: Context, dt: Tensor) -> Tensor:
        # Back substitution gives v (N + 2, port, ...): the currents that each port drives, above
        # the port's own unit wave.
        N = len(ctx.saved_tensors)
        v = dt.new_zeros(N + 2, 2, *dt.shape)
        v[N:].diagonal().fill_(1)
        for n in reversed(range(N)):
            factors = ctx.saved_tensors[n]
            v[n].sub_((factors[:, None] * v[n + 1 :]).sum(0))

        # t = v_top^T M v_bottom is stationary in v. PyTorch wants the conjugate derivative.
        v_top, v_bottom = v.conj_physical().unbind(1)
        dM = (dt * v_top)[:, None] * v_bottom
        # An entry off the diagonal stands in M twice.
        both_places = dM + dM.transpose(0, 1)
        both_places.diagonal().mul_(0.5)
        i, j = torch.triu_indices(N + 2, N + 2, device=dt.device)
        return both_places[i, j]


def transmission(entries: Tensor) -> Tensor:
    return Transmission.apply(entries)
