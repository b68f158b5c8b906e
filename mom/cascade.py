"""The algebra of sheets in a row, eqs. 14 and 15. Every mode here is a carried one.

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

    def reversed(self) -> "Spacer":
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


def advance(states: NDArray, y_sheet: NDArray, behind: Spacer) -> NDArray:
    """Carry states through a sheet (cell, mode, mode) and the spacer behind it, eq. 14."""
    y, b, h, c = unpack(states)
    x = np.linalg.inv(y + y_sheet + np.diag(behind.y11))
    # The voltages on the sheet are gain V' + offset, where V' are those behind the spacer.
    gain = x * -behind.y12
    offset = x @ -b
    y12 = behind.y12[:, None]

    advanced = np.empty_like(states)
    new = unpack(advanced)
    new.y[:] = y12 * gain + np.diag(behind.y22)
    new.b[:] = y12 * offset
    new.h[:] = h @ gain
    new.c[:] = c + h @ offset
    return advanced


def meet(top_states: NDArray, y_sheet: NDArray, bottom_states: NDArray) -> Outgoing:
    """Join the two sides at the middle sheet (cell, mode, mode), eq. 15."""
    top = unpack(top_states)
    bottom = unpack(bottom_states)
    y_total = top.y + bottom.y
    y_total += y_sheet
    v = np.linalg.solve(y_total, -(top.b + bottom.b))
    reflected = top.h @ v + top.c
    transmitted = bottom.h @ v + bottom.c
    return Outgoing(reflected[..., 0], transmitted[..., 0])
