"""The whole lens by full wave, under one condition: a frequency, and a board as it may be made."""

import numpy as np
from numpy.typing import NDArray

from design.tolerances import as_made
from mom.array import reception, waves
from mom.array.coupling import Coupling, coupling_of
from mom.array.kernel import BOTTOM
from mom.array.lattice import Lattice
from mom.array.reception import Path
from mom.array.smooth import smooth_of
from mom.array.system import crosses_of, responses_of
from mom.harmonics import EVEN, NO_MIRROR, ODD
from transmitarray import beams, optics
from transmitarray.feed import X, Y
from transmitarray.layout import Mirrors
from transmitarray.optics import Condition, Lens

MAX_CROSSES = 10_000  # that are no mirror image of another
MAX_RADIANS = 400  # of the longest path: the number of plane waves goes as its square
CROSSES_AT_A_TIME = 10_000  # in all solves that run side by side
GAIN_TOLERANCE = 0.015  # of the solves of a sweep or a corner, whose gain alone is wanted
# A field drives charge that is odd along it, and even across it.
PARITIES = {X: (ODD, EVEN), Y: (EVEN, ODD)}


def fits(lens: Lens, mirrors: Mirrors) -> bool:
    """Whether the lens can be solved whole."""
    stack = lens.layout.stack
    crosses = lens.layout.is_listed(mirrors).sum() * stack.depth
    radians = optics.wavenumber(stack.freq_ghz) * beams.longest_path_mm(lens)
    return crosses <= MAX_CROSSES and radians <= MAX_RADIANS


def threads_for(crosses: int) -> int:
    """How many solves of so many crosses may run side by side."""
    return max(1, CROSSES_AT_A_TIME // max(crosses, 1))


def build_tables(coupling: Coupling, legs: NDArray) -> None:
    """Of the legs (..., sheet). That takes all cores, so it comes before solves side by side."""
    responses_of(coupling, crosses_of(coupling, legs)[0])


def prepare(lens: Lens, w: NDArray, condition: Condition) -> None:
    build_tables(
        coupling_for(lens, condition), as_made(lens.layout.stack, w, condition.deviation)[1]
    )


def coupling_for(lens: Lens, condition: Condition, refine: int = 0) -> Coupling:
    stack = lens.layout.stack
    made, _ = as_made(stack, np.zeros(0), condition.deviation)
    return coupling_of(made, condition.freq_ghz, refine, like=stack)


def paths_of(lens: Lens, condition: Condition, mirrors: Mirrors, refine: int = 0) -> list[Path]:
    """One for each of Ex and Ey in the source. Their amplitudes add up to the co-polar one."""
    layout = lens.layout
    coupling = coupling_for(lens, condition, refine)
    k0 = coupling.strata.k0
    everywhere = beams.hemisphere(lens, condition.freq_ghz)
    incoming = waves.waves_of(coupling.strata, k0 * everywhere.sines)
    to_waves = everywhere.spectrum_per_far_field(k0) * everywhere.wave_per_spectrum(k0)
    towards, meter = beams.receiver(lens, condition.freq_ghz, condition.jones)
    outgoing = waves.waves_of(coupling.strata, k0 * towards.sines)

    paths = []
    for (linear, parity), share in zip(PARITIES.items(), condition.jones, strict=True):
        if share == 0:
            continue
        x_parity, y_parity = np.where(mirrors, parity, NO_MIRROR).tolist()
        places = layout.places[layout.is_listed(mirrors)]
        smooth = smooth_of(coupling, Lattice(layout.stack.period, places, (x_parity, y_parity)))
        amplitudes = share * beams.source(lens, condition.freq_ghz, linear, everywhere) * to_waves
        incident = waves.drive(smooth.lattice, smooth.grid, incoming, amplitudes)
        per_spectrum = meter / towards.spectrum_per_far_field(k0)
        returned = reception.returned_fields(coupling, smooth, k0 * towards.sines, per_spectrum)
        bare = outgoing.through_bare_board(beams.source(lens, condition.freq_ghz, linear, towards))
        paths.append(
            Path(coupling, smooth, incident, returned, share * np.sum(meter * bare[..., BOTTOM]))
        )
    return paths


def gain_dbi(lens: Lens, w: NDArray, condition: Condition) -> float:
    """Of the cells w (site, layer), in the beam."""
    mirrors = lens.layout.mirrors_of(w)
    _, legs = as_made(lens.layout.stack, w[lens.layout.is_listed(mirrors)], condition.deviation)
    paths = paths_of(lens, condition, mirrors)
    amplitudes = [
        path.amplitude(path.solver(legs, GAIN_TOLERANCE).solve(path.incident)) for path in paths
    ]
    return optics.gain_db(np.array(amplitudes))
