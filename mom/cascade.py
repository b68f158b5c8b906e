"""The algebra of sheets in a row, eqs. 19 and 20. Every mode here is a carried one.

The "state" of one side of the stack tells all about what lies beyond a plane. With the modes'
voltages V on that plane, the current Y V + b flows into that side, and the waves H V + c leave the
stack there. A state is the one array [[Y, b], [H, c]], which is quick to gather and to store.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab
from mom import lines
from mom.modes import Modes

# A lossless spacer of half a wavelength has B = 0 and no admittance matrix. Where |B| is below
# SINGULAR_B it gets this impedance in series.
SINGULAR_B = 1e-8
HALF_WAVE_Z = 2e-8j


class Blocks(NamedTuple):
    """The parts of states (cell, mode + outgoing mode, mode + 1)."""

    y: NDArray  # (cell, mode, mode)
    b: NDArray  # (cell, mode, 1)
    h: NDArray  # (cell, outgoing mode, mode)
    c: NDArray  # (cell, outgoing mode, 1)


class Spacer(NamedTuple):
    """The admittance matrix of the slabs between two sheets, each entry (mode,)."""

    y11: NDArray  # at the sheet that the cascade comes from
    y12: NDArray
    y22: NDArray

    def reversed(self) -> Spacer:
        return Spacer(y11=self.y22, y12=self.y12, y22=self.y11)


class Outgoing(NamedTuple):
    """The amplitudes of the tangential E on the two faces, each (cell, outgoing mode)."""

    reflected: NDArray
    transmitted: NDArray


def unpack(states: NDArray) -> Blocks:
    """Views of the parts: writing to them changes the states."""
    modes = states.shape[-1] - 1
    currents = states[:, :modes]
    waves = states[:, modes:]
    return Blocks(
        y=currents[..., :modes],
        b=currents[..., modes:],
        h=waves[..., :modes],
        c=waves[..., modes:],
    )


def outermost_state(
    cover: Sequence[Slab], modes: Modes, k0: float, incident: NDArray, outgoing: NDArray
) -> NDArray:
    """The state that the outermost sheet of one side sees: any slabs, and then air.

    `cover` lists those slabs from the sheet outwards. incident (mode,) is the wave that arrives on
    this side, and `outgoing` holds the indices of the modes that leave.
    """
    y_air = lines.line(lines.AIR, modes.kt, modes.tm, k0).y
    a, b, c, d, scale = lines.chain(cover, modes.kt, modes.tm, k0)
    denominator = a + b * y_air
    y_in = (c + d * y_air) / denominator
    transfer = scale / denominator  # from the voltage on the sheet to that on the face
    reflection = (b * y_air - a) / denominator  # on the face, with the sheet's plane shorted
    source = -2 * y_air * transfer * incident  # the current through that short
    currents = np.column_stack([np.diag(y_in), source])  # [Y, b]
    waves = np.column_stack([np.diag(transfer), reflection * incident])  # [H, c]
    return np.vstack([currents, waves[outgoing]])


def spacer(slabs: Sequence[Slab], modes: Modes, k0: float) -> Spacer:
    a, b, c, d, scale = lines.chain(slabs, modes.kt, modes.tm, k0)
    z_series = np.where(abs(b) < SINGULAR_B, HALF_WAVE_Z, 0)
    a = a + z_series * c
    b = b + z_series * d
    return Spacer(y11=d / b, y12=-scale / b, y22=a / b)


def falls(currents: NDArray, sheet: NDArray) -> NDArray:
    """What falls across a sheet, as a function [W, w] of the voltages V on its near side.

    `currents` is [Y, b] of the state there. The rows are those of the two-port, or any of them.
    """
    modes = currents.shape[1]
    series = sheet.shape[-1] - modes
    fall = -sheet[..., modes:] @ currents[:, :series]
    fall[..., :modes] += sheet[..., :modes]
    return fall


def advance(states: NDArray, sheet: NDArray, behind: Spacer) -> NDArray:
    """Carry states through a sheet's two-ports (cell, port, port) and the next spacer, eq. 19."""
    modes = len(behind.y11)
    series = sheet.shape[-1] - modes
    fall = falls(states[:, :modes], sheet)
    voltage_fall = fall[:, modes:]
    balance = states[:, :modes] + fall[:, :modes]
    balance[:, :series] -= behind.y11[:series, None] * voltage_fall
    x = np.linalg.inv(balance[..., :modes] + np.diag(behind.y11))

    # The voltages on each side of the sheet are [gain, offset] of those behind the spacer.
    near = np.concatenate([x * -behind.y12, x @ -balance[..., modes:]], axis=-1)
    advanced = np.empty_like(states)
    advanced[:, :modes] = near
    advanced[:, :series] -= compose(voltage_fall, near)
    advanced[:, :modes] *= behind.y12[:, None]
    unpack(advanced).y[:] += np.diag(behind.y22)
    advanced[:, modes:] = compose(states[:, modes:], near)
    return advanced


def compose(outer: NDArray, inner: NDArray) -> NDArray:
    """[A, a] of [B, b], which is [A B, A b + a]."""
    result = outer[..., :-1] @ inner
    result[..., -1] += outer[..., -1]
    return result


def meet(top_states: NDArray, sheet: NDArray, bottom_states: NDArray) -> Outgoing:
    """Join the sides at the middle sheet (cell, port, port), whose near side is the top: eq. 20."""
    top = unpack(top_states)
    bottom = unpack(bottom_states)
    modes = top.y.shape[-1]
    series = sheet.shape[-1] - modes
    voltage_fall = falls(top_states[:, :modes], sheet[:, modes:])

    # The series modes' two terms are of low rank, and one product gives both.
    columns = np.concatenate([sheet[:, :modes, modes:], bottom.y[..., :series]], axis=2)
    rows = np.concatenate([top_states[:, :series], voltage_fall], axis=1)
    balance = columns @ rows
    balance -= top_states[:, :modes]
    balance -= bottom_states[:, :modes]
    v = np.linalg.solve(sheet[:, :modes, :modes] - balance[..., :modes], balance[..., modes:])

    reflected = top.h @ v + top.c
    v[:, :series] -= compose(voltage_fall, v)
    transmitted = bottom.h @ v + bottom.c
    return Outgoing(reflected[..., 0], transmitted[..., 0])
