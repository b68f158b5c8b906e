"""Take a cell's t between its samples, linearly in magnitude and phase, or refuse to.

Between samples at f0 and f1, a straight line misses a curve y by about |y''| (f - f0) (f1 - f) / 2.
The samples on either side give y''. Two samples alone give none, and so bound nothing.
"""

import numpy as np
from numpy.typing import NDArray

from common.errors import BadInput

INDEX_DECIMALS = 3  # a frequency within a thousandth of a step from a sample is that sample
MAX_STEP = 1.0  # of t between samples. At |t| = 1 it is 60 degrees
MAX_ERROR = 0.005  # of t, as estimated. At |t| = 1 it is 0.3 degrees, or 0.01 in |T|^2
# The distance between the two samples, over the frequency. Below the design frequency that one
# counts instead, since a cell has no sharper resonances there.
MAX_GAP = 0.025  # in a wider one, a whole resonance can hide from its neighbours
MAX_LONE_GAP = 0.001  # if there are no other samples


def curvature(freq_ghz: NDArray, y: NDArray, below: NDArray) -> NDArray:
    """|y''| / 2 in the gaps above the samples `below` (freq,): the larger of those at its ends."""
    slopes = np.diff(y) / np.diff(freq_ghz)
    inner = np.abs(np.diff(slopes)) / (freq_ghz[2:] - freq_ghz[:-2])
    at_samples = np.concatenate([inner[:1], inner, inner[-1:]])
    return np.maximum(at_samples[below], at_samples[below + 1])


def is_bounded(
    freq_ghz: NDArray, t: NDArray, wanted_ghz: NDArray, below: NDArray, design_ghz: float
) -> NDArray:
    """Whether the error is small at wanted_ghz (freq,), each just above its sample `below`."""
    above = below + 1
    gap = (freq_ghz[above] - freq_ghz[below]) / np.maximum(wanted_ghz, design_ghz)
    if len(t) < 3:
        return gap <= MAX_LONE_GAP
    magnitude = np.abs(t)
    radial = curvature(freq_ghz, magnitude, below)
    turning = curvature(freq_ghz, np.unwrap(np.angle(t)), below)
    bend = np.hypot(radial, turning * np.maximum(magnitude[below], magnitude[above]))
    error = bend * (wanted_ghz - freq_ghz[below]) * (freq_ghz[above] - wanted_ghz)
    return (gap.round(6) <= MAX_GAP) & (error <= MAX_ERROR)


def check_gaps(
    where: str, freq_ghz: NDArray, t: NDArray, wanted_ghz: NDArray, design_ghz: float
) -> None:
    """Refuse wanted_ghz (freq,), which lie between samples, unless the samples bound the error."""
    below = np.searchsorted(freq_ghz, wanted_ghz) - 1
    if (np.abs(t[below + 1] - t[below]) > MAX_STEP).any():
        remedy = "check --port-mm, or export more frequencies"
        raise BadInput(f"{where}: the phase turns too fast to interpolate; {remedy}")
    bounded = is_bounded(freq_ghz, t, wanted_ghz, below, design_ghz)
    if not bounded.all():
        first = bounded.argmin()
        samples = f"{freq_ghz[below[first]]:g} and {freq_ghz[below[first] + 1]:g} GHz"
        cause = f"the samples at {samples} are too far apart to give t within {MAX_ERROR:g}"
        remedy = f"export {wanted_ghz[first]:g} GHz itself, or a finer sweep"
        raise BadInput(f"{where}: {cause}; {remedy}")


def interpolate(
    where: str, freq_ghz: NDArray, t: NDArray, wanted_ghz: NDArray, design_ghz: float
) -> NDArray:
    """t (sample,) at wanted_ghz (freq,), which lie within the rising freq_ghz (sample,)."""
    index = np.interp(wanted_ghz, freq_ghz, np.arange(len(t))).round(INDEX_DECIMALS)
    between = index % 1 != 0
    if between.any():
        check_gaps(where, freq_ghz, t, wanted_ghz[between], design_ghz)
    magnitude = np.interp(wanted_ghz, freq_ghz, np.abs(t))
    phase_rad = np.interp(wanted_ghz, freq_ghz, np.unwrap(np.angle(t)))
    return magnitude * np.exp(1j * phase_rad)
