"""The stacks that a specification allows: periods, traces, gaps and stock thicknesses, in mm."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cell import C_MM_GHZ, COPPER_S_PER_M, Cross, Rules, Sheet, Slab, Stack
from design.laminates import Laminate
from design.tolerances import Tolerances
from mom.limits import CHECKED_RATIO

# In wavelengths at the top of the band. From 0.5 on, a cell does badly at an angle.
PERIODS = (0.19, 0.23, 0.28, 0.34, 0.4, 0.46)
WIDTHS = ((0.02, 0.02), (0.035, 0.045), (0.06, 0.08), (0.09, 0.12), (0.12, 0.17))  # of the period
AIR_GAPS = (0.07, 0.1, 0.135, 0.175, 0.22)  # in wavelengths
SOLID_RADIANS = (0.4, 0.55, 0.75, 1.0, 1.3, 1.65)  # of a spacer; the nearest in stock is taken
MOST_CORES = 4  # in one spacer
CARRIER_WAVELENGTHS = 0.02  # the core under each sheet between air gaps
STIFF_MM = 0.5  # but no thinner, if the wavelength allows and it is in stock
STIFF_WAVELENGTHS = 0.06
ETCHES_PER_WIDTH = 3  # at least
ROUND_MM = 0.005
FIRST_POINT = (3, 2, 3)  # period, widths and spacer
AIR = 1.0


class Specification(NamedTuple):
    band_ghz: tuple[float, float]
    laminate: Laminate
    layers: int
    rules: Rules
    copper_mm: float
    tolerances: Tolerances

    @property
    def freq_ghz(self) -> float:
        return round(sum(self.band_ghz) / 2, 9)

    @property
    def wavelength_mm(self) -> float:
        return C_MM_GHZ / self.freq_ghz


class Point(NamedTuple):
    """One stack, by its indices into the lists above."""

    has_air: bool
    period: int
    widths: int
    spacer: int

    def neighbours(self) -> list[Point]:
        counts = (len(PERIODS), len(WIDTHS), len(AIR_GAPS if self.has_air else SOLID_RADIANS))
        moved = np.array(self[1:]) + np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        inside = ((moved >= 0) & (moved < counts)).all(axis=1)
        return [Point(self.has_air, *indices) for indices in moved[inside].tolist()]


def rounded(mm: float) -> float:
    """Up, to a figure that a drawing can state."""
    return round(math.ceil(mm / ROUND_MM - 1e-6) * ROUND_MM, 6)


def nearest_core(laminate: Laminate, mm: float) -> Slab:
    return min(laminate.cores, key=lambda core: abs(math.log(core.thickness / mm)))


def thicker(slab: Slab, by_mm: float) -> Slab:
    return replace(slab, thickness=round(slab.thickness + by_mm, 6))


def solid_layers(spec: Specification, radians: float) -> list[Sheet | Slab]:
    """Each sheet is etched on top of a core, and the last also under the lowest one."""
    laminate = spec.laminate
    wanted_mm = radians * spec.wavelength_mm / (2 * np.pi * laminate.cores[0].eps_r ** 0.5)
    count = min(max(round(wanted_mm / laminate.cores[-1].thickness), 1), MOST_CORES)
    core = nearest_core(laminate, wanted_mm / count)
    plies = math.ceil(2 * spec.copper_mm / laminate.bond.thickness) or 1
    bond = thicker(laminate.bond, (plies - 1) * laminate.bond.thickness)
    layers: list[Sheet | Slab] = []
    for n in range(spec.layers - 1):
        # The stack file measures to the middle of buried copper, which lies in the bond.
        layers += [Sheet(), thicker(core, spec.copper_mm / 2) if n else core]
        layers += [laminate.bond, core] * (count - 1)
        if n < spec.layers - 2:
            layers.append(thicker(bond, -spec.copper_mm / 2))
    return [*layers, Sheet()]


def spaced_layers(spec: Specification, wavelengths: float) -> list[Sheet | Slab]:
    """Each sheet on a core of its own, facing outwards."""
    stiff_mm = min(STIFF_MM, STIFF_WAVELENGTHS * spec.wavelength_mm)
    core = nearest_core(spec.laminate, max(CARRIER_WAVELENGTHS * spec.wavelength_mm, stiff_mm))
    gap_mm = wavelengths * spec.wavelength_mm
    step_mm = 0.5 if gap_mm > 2 else 0.1  # as spacers are sold
    air = Slab(round(max(round(gap_mm / step_mm), 1) * step_mm, 6), AIR)
    layers: list[Sheet | Slab] = []
    for n in range(spec.layers):
        layers += [Sheet(), core, air] if 2 * n < spec.layers else [core, Sheet(), air]
    return layers[:-1]


def stack_at(spec: Specification, point: Point, leg_count: int) -> Stack | None:
    """With about so many leg lengths; None if the rules leave no room for a cross."""
    period = round(PERIODS[point.period] * C_MM_GHZ / spec.band_ghz[1], 2)
    least_mm = max(
        spec.copper_mm / CHECKED_RATIO + spec.tolerances.etch,
        ETCHES_PER_WIDTH * spec.tolerances.etch,
    )
    trace, gap = (
        rounded(max(share * period, rule, least_mm))
        for share, rule in zip(WIDTHS[point.widths], spec.rules, strict=True)
    )
    # The tips of two caps keep the least gap even when the copper is etched wide.
    longest = (
        period
        - gap
        - 2 * trace
        - 2**0.5 * max(spec.rules.min_gap, least_mm)
        - 2 * spec.tolerances.etch
    )
    if longest < trace + max(trace, ROUND_MM * leg_count / 2):
        return None
    step = rounded((longest - trace) / leg_count)
    longest = round(trace + step * int((longest - trace) / step), 6)
    if point.has_air:
        layers = spaced_layers(spec, AIR_GAPS[point.spacer])
    else:
        layers = solid_layers(spec, SOLID_RADIANS[point.spacer])
    cross = Cross(trace, gap, trace, longest, step)
    copper = (spec.copper_mm, COPPER_S_PER_M)
    return Stack(
        "mm", spec.freq_ghz, (period, period), *copper, cross, (*layers,), rules=spec.rules
    )


def as_toml(stack: Stack, heading: list[str]) -> str:
    """The stack's file, under some lines of comment."""
    assert stack.cross
    cross = stack.cross
    rules = stack.house_rules
    lines = [f"# {' '.join(line.split())}" for line in heading]  # no line break leaves its comment
    lines += [
        f'unit = "{stack.unit}"',
        f"freq_ghz = {stack.freq_ghz!r}",
        f"period = {stack.period[0]!r}",
        f"copper_thickness = {stack.copper_thickness!r}",
        "# The gap is between the caps of neighbouring cells. A leg is the whole length of a cap.",
        f"cross = {{ {', '.join(f'{key} = {value!r}' for key, value in vars(cross).items())} }}",
        "# The board house's least trace and gap",
        f"rules = {{ min_trace = {rules.min_trace!r}, min_gap = {rules.min_gap!r} }}",
        "",
        "# From the incident side. A slab counts to the middle of buried copper.",
    ]
    for layer in stack.layers:
        if isinstance(layer, Sheet):
            lines += ["[[layer]]", 'copper = "cross"']
        else:
            lines += ["[[layer]]  # air" if layer.eps_r == AIR else "[[layer]]"]
            lines += [f"{key} = {value!r}" for key, value in vars(layer).items()]
    return "\n".join(lines) + "\n"
