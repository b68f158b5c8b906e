"""The spectral Green's function: the impedance that a mode of a sheet's current meets.

The dielectrics and the copper come together here, eqs. 4 to 6. Nothing depends on a pattern or a
lattice, so any transverse wavenumbers will do.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Slab, Stack
from mom import lines
from mom.copper import Copper
from mom.pattern import narrowest
from mom.stackup import stackup_of

MAX_OPENING_RATIO = 0.2  # of the thickness to the narrowest feature, up to which eq. 7 serves
WALL_TERMS = 3  # of the series along the walls, eq. 3. Each step of `refine` adds one.


class Medium(NamedTuple):
    """What a sheet is made of and lies in. Each side lists its slabs from the copper outwards."""

    above: tuple[Slab, ...]
    below: tuple[Slab, ...]
    filling: Slab  # of the gaps in the copper, as thick as that
    copper: Copper
    resistance: float  # R, per square
    unknowns_in_openings: bool  # z x E there, rather than currents on the metal

    def turned_over(self) -> Medium:
        return self._replace(above=self.below, below=self.above)

    @property
    def is_upright(self) -> bool:
        """True of a medium or of its mirror image, so that the two can share their tables."""

        def rank(side: tuple[Slab, ...]) -> list[tuple[float, float, float]]:
            return [(slab.eps_r, slab.tan_delta, slab.thickness) for slab in side]

        return rank(self.above) <= rank(self.below)

    @property
    def to_face(self) -> Slab:
        """The line from the sheet's plane to either face.

        The field in an opening is the same on both faces, so there they are the plane itself.
        """
        if self.unknowns_in_openings:
            return replace(self.filling, thickness=0.0)
        return replace(self.filling, thickness=self.filling.thickness / 2)

    def plane_impedance(self, kt: NDArray, tm: NDArray | bool, k0: NDArray | float) -> NDArray:
        """G (mode, 2, 2) of eq. 6, for a shunt current and a series voltage on the plane."""
        up = lines.input_admittance((self.to_face, *self.above), kt, tm, k0)
        down = lines.input_admittance((self.to_face, *self.below), kt, tm, k0)
        skew = (up - down) / 2
        g = np.array([[np.ones_like(skew), skew], [skew, -up * down]]) / (up + down)
        return np.moveaxis(g, -1, 0)

    def profile_impedance(self, kt: NDArray, tm: bool, k0: NDArray) -> NDArray:
        """z (mode, profile, profile) of eq. 4. It holds for k0 far below kt."""
        y = lines.line(self.filling, kt, tm, k0).y
        y_above = lines.input_admittance(self.above, kt, tm, k0)
        y_below = lines.input_admittance(self.below, kt, tm, k0)
        # The reflections at the two faces, and the waves that bounce between them
        upper = (y - y_above) / (y + y_above)
        lower = (y - y_below) / (y + y_below)
        crossing = np.exp(-kt * self.copper.thickness)
        both = upper * lower * crossing
        echoes = np.array([[upper, both], [both, lower]]) / (1 - both * crossing)
        reach = np.array(self.copper.decay_from_faces(kt))  # (face, mode, profile)
        reflected = np.einsum("amp,abm,bmq->mpq", reach, echoes, reach)
        return (self.copper.decay_between(kt) + reflected) / (2 * y[:, None, None])


def plane_impedances(
    groups: list[list[Slab]], kt: NDArray, tm: NDArray | bool, k0: float
) -> NDArray:
    """(k, plane, 2, plane, 2): eq. 6 between any two planes of a board in air.

    `groups` are the slabs between each two planes, and the first and last planes are its faces.
    """
    air = lines.line(lines.AIR, kt, tm, k0).y
    chains = [lines.chain(slabs, kt, tm, k0) for slabs in groups]
    up = [air]
    for a, b, c, d, _ in chains:
        up.append((c + a * up[-1]) / (d + b * up[-1]))
    down = [air]
    passed: list[NDArray] = []  # the share of each plane's voltage that reaches the next
    for a, b, c, d, scale in reversed(chains):
        passed.insert(0, scale / (a + b * down[0]))
        down.insert(0, (c + d * down[0]) / (a + b * down[0]))

    one = np.ones_like(air)
    g = np.zeros((len(kt), len(up), 2, len(up), 2), complex)
    for source in range(len(up)):
        voltage = np.column_stack([one, up[source]]) / (up[source] + down[source])[:, None]
        for plane in range(source, len(up)):
            if plane > source:
                voltage = voltage * passed[plane - 1][:, None]
            felt = np.column_stack([one, -down[plane]])
            g[:, plane, :, source] = felt[:, :, None] * voltage[:, None]
        g[:, source, :, source] /= 2  # on its own plane, the mean of both sides
    return g + g.transpose(0, 3, 4, 1, 2)


def unknowns_in_openings(stack: Stack, n: int, refine: int) -> bool:
    """Whether stack.sheets[n] is solved for the field in its openings, which is far cheaper.

    A resistive sheet has a tangential E everywhere, so its unknowns are always currents. So are
    those of copper that is thick beside its openings, or refined: eq. 7 does not converge in z.
    """
    sheet = stack.sheets[n]
    if sheet.kind != "opening" or sheet.sheet_ohm:
        return False
    thickest = 0 if refine else MAX_OPENING_RATIO * narrowest(stack, n)
    return stack.copper_thickness <= thickest


def medium_of(stack: Stack, n: int, kt: float, refine: int) -> Medium:
    """The medium of stack.sheets[n], as harmonics beyond kt feel it with no other copper there."""
    sheet = stack.sheets[n]
    stackup = stackup_of(stack)
    in_openings = unknowns_in_openings(stack, n, refine)
    wall_terms = WALL_TERMS + refine
    if stack.copper_thickness == 0 or in_openings:
        wall_terms = 0
    return Medium(
        above=lines.within_reach(stackup.side(n, upwards=True), kt),
        below=lines.within_reach(stackup.side(n, upwards=False), kt),
        filling=stackup.fillings[n],
        copper=Copper(stack.copper_thickness, wall_terms),
        resistance=sheet.sheet_ohm / lines.ETA0_OHM,
        unknowns_in_openings=in_openings,
    )
