"""A lens too large to solve whole, through supercells cut from its own rows and columns.

A window is a run of sites along x or y. It is solved between mirrors, under the fields that the
feed and the beam have along it, so it has the lens's own neighbours, slopes and angles. What the
windows along x change against local periodicity, and what those along y change, are added.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from design.tolerances import as_made
from mom.array import reception, waves
from mom.array.coupling import Coupling
from mom.array.kernel import BOTTOM
from mom.array.lattice import Lattice
from mom.array.reception import Path
from mom.array.smooth import smooth_of
from mom.threads import in_threads
from transmitarray import ideal, optics, spillover, whole
from transmitarray.feed import Jones
from transmitarray.layout import Layout, Mirrors
from transmitarray.optics import Condition, Lens

LONGEST = 18  # sites in a window
SHORTEST = 4
MOST_WINDOWS = 60  # along each axis; of more, so many are sampled
STEEPEST = 0.95  # sin(theta) of the waves that make up a window's fields
TOLERANCE = 3e-3
# Rows and columns miss what the corners of a zone's staircase scatter. This factor on the field is
# fitted to whole solves of three lenses on the paper's board, which were about 0.3 dB lower.
STAIRCASE = 0.98


class Window(NamedTuple):
    axis: int
    sites: NDArray  # towards +x or +y
    weight: float  # how many windows it stands for


class Fields(NamedTuple):
    """A site adds incident * t * radiated to the root of the gain. Each is (site,)."""

    incident: NDArray
    radiated: NDArray


def fields_of(lens: Lens, condition: Condition) -> Fields:
    return Fields(spillover.arriving(lens, condition)[0], optics.radiated(lens, condition.freq_ghz))


def runs_along(layout: Layout, is_listed: NDArray, axis: int) -> Iterator[NDArray]:
    """All unbroken runs of sites, in pieces of at most LONGEST."""
    sites = np.flatnonzero(is_listed)
    sites = sites[np.lexsort(layout.places[sites].T[[axis, 1 - axis]])]
    is_next = (np.diff(layout.places[sites], axis=0) == np.eye(2)[axis]).all(axis=1)
    for run in np.split(sites, np.flatnonzero(~is_next) + 1):
        if len(run) >= SHORTEST:
            yield from np.array_split(run, -(-len(run) // LONGEST))


def windows_of(lens: Lens, mirrors: Mirrors, most: int = MOST_WINDOWS) -> list[Window]:
    """Along each axis all, or `most` that are drawn evenly by their share in the gain."""
    layout = lens.layout
    shares = abs(optics.paths(lens, layout.stack.freq_ghz))
    windows = []
    for axis in (0, 1):
        runs = list(runs_along(layout, layout.is_listed(mirrors), axis))
        weights = np.ones(len(runs))
        if len(runs) > most:
            sizes = np.array([shares[run].sum() for run in runs])
            marks = (np.arange(most) + 0.5) / most * sizes.sum()
            weights = (
                np.bincount(np.searchsorted(sizes.cumsum(), marks), minlength=len(runs)) / sizes
            )
            weights *= sizes.sum() / most
        windows += [
            Window(axis, run, weight) for run, weight in zip(runs, weights, strict=True) if weight
        ]
    return windows


def cosines(coupling: Coupling, window: Window) -> tuple[NDArray, NDArray]:
    """The waves that fit between a window's mirrors: k (xy, wave), and cos(k . r) (wave, site)."""
    count = len(window.sites)
    k = np.pi * np.arange(count) / (count * coupling.stack.period[window.axis])
    k = k[k < STEEPEST * coupling.strata.k0]
    at_sites = np.cos(np.pi * np.outer(np.arange(len(k)), np.arange(count) + 0.5) / count)
    return np.outer(np.eye(2)[window.axis], k), at_sites


def path_of(
    coupling: Coupling, window: Window, fields: Fields, linear: Jones
) -> tuple[Path, NDArray]:
    """A window's path, and what each of its sites would add (site,) if its t were 1."""
    count = len(window.sites)
    along = np.eye(2, dtype=int)[window.axis]
    x_repeat, y_repeat = np.maximum(2 * count * along, 1).tolist()
    places = np.outer(np.arange(count) + 0.5, along)
    lattice = Lattice(coupling.stack.period, places, whole.PARITIES[linear], (x_repeat, y_repeat))
    smooth = smooth_of(coupling, lattice)

    k, at_sites = cosines(coupling, window)
    squares = (at_sites**2).sum(axis=1)
    incident, radiated = (at_sites @ field[window.sites] / squares for field in fields)
    plane_waves = waves.waves_of(coupling.strata, k)
    polarised = waves.unit_vectors(k) @ np.real(linear)
    root_y = plane_waves.y_air**0.5  # the fields are roots of power
    amplitudes = incident[:, None] * polarised / root_y
    meter = radiated[:, None] * polarised * root_y
    per_spectrum = meter / (2 * np.prod(lattice.period))
    path = Path(
        coupling,
        smooth,
        incident=waves.drive(lattice, smooth.grid, plane_waves, amplitudes),
        returned=reception.returned_fields(coupling, smooth, k, per_spectrum),
        direct=squares
        @ np.sum(meter * plane_waves.through_bare_board(amplitudes)[..., BOTTOM], axis=1),
    )
    return path, (incident @ at_sites) * (radiated @ at_sites)


def transmission(lens: Lens, w: NDArray, condition: Condition) -> NDArray:
    """t (site,) of the cells w (site, layer): local periodicity's, as the windows correct it."""
    layout = lens.layout
    beam_mirrors = lens.beam.mirrors
    x_mirror, y_mirror = np.logical_and(layout.mirrors_of(w), beam_mirrors).tolist()
    mirrors = (x_mirror, y_mirror)
    fields = fields_of(lens, condition)
    coupling = whole.coupling_for(lens, condition)
    _, legs = as_made(layout.stack, w, condition.deviation)
    whole.build_tables(coupling, legs)
    periodic = ideal.transmission(lens, w, condition)

    def solve(linear: Jones, window: Window) -> tuple[complex, complex]:
        """Its amplitude by full wave, and by local periodicity."""
        path, by_site = path_of(coupling, window, fields, linear)
        solution = path.solver(legs[window.sites], TOLERANCE).solve(path.incident)
        return path.amplitude(solution), by_site @ periodic[window.sites]

    # A window's change is spread over the whole lens, as one factor for each axis. So the noise of
    # single windows makes no false side lobes.
    windows = windows_of(lens, mirrors)
    factor = 1 + 0j
    for linear, share in zip(whole.PARITIES, condition.jones, strict=True):
        for axis in (0, 1):
            some = [window for window in windows if window.axis == axis]
            if share and some:
                solved = np.array(list(in_threads(partial(solve, linear), some)))
                full_wave, as_periodic = [window.weight for window in some] @ solved
                factor += abs(share) ** 2 * (full_wave / as_periodic - 1)
    t = periodic * factor * STAIRCASE
    return t / np.maximum(abs(t), 1)
