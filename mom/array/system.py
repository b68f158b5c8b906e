"""Galerkin's equations of a whole array, eq. A10, as products with its matrix.

The currents are one flat vector, sorted into groups of crosses with the same leg and sheet.
"""

from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from mom.array import ports
from mom.array.coupling import Coupling, Response
from mom.array.cross import LINKS
from mom.array.lattice import Lattice
from mom.array.ports import Element
from mom.array.smooth import Smooth
from mom.array.spectrum import SINGLE, real_product, single
from mom.static import frequency_factors

# From a site to itself and to its eight neighbours. Each has a link's ports, mirrored.
DIRECTIONS = np.array(list(product((0, 1, -1), repeat=2)))


class Group(NamedTuple):
    response: Response
    site: NDArray  # (cross,)
    sheet: NDArray
    span: slice  # of the flat vector

    def rows(self, currents: NDArray) -> NDArray:
        """(cross, member, ...): a view of its part of the currents (unknown, ...)."""
        return currents[self.span].reshape(len(self.site), -1, *currents.shape[1:])


def link_of(direction: NDArray) -> int:
    return LINKS.index(tuple(abs(direction)))


def direction_spans(coupling: Coupling) -> list[slice]:
    """Where the ports of each direction are, among those of all."""
    counts = coupling.port_counts
    ends = np.cumsum([0, *(counts[link_of(direction)] for direction in DIRECTIONS)])
    return [slice(start, end) for start, end in pairwise(ends.tolist())]


def crosses_of(coupling: Coupling, w: NDArray) -> tuple[list[tuple[int, float]], NDArray]:
    """The different crosses in w (site, sheet), as a sheet and a leg, and the index of each."""
    specs = coupling.specs
    first_alike = np.array([specs.index(spec) for spec in specs])
    codes, which = np.unique(first_alike + 1j * w, return_inverse=True)
    return [(int(code.real), code.imag) for code in codes.tolist()], which


def response_of(coupling: Coupling, sheet: int, element: Element) -> Response:
    spec = coupling.specs[sheet]
    factors = frequency_factors(spec, coupling.strata.k0, coupling.z_surface)
    own = np.tensordot(factors.charge * coupling.charge_scales[sheet], element.charge, axes=1)
    own += np.tensordot(factors.current, element.current, axes=1)
    by_link = np.split(
        element.amounts[int(not spec.medium.is_upright)].T, np.cumsum(coupling.port_counts), axis=1
    )
    amounts = []
    for direction in DIRECTIONS:
        signs = element.parity[direction < 0].prod(axis=0)
        amounts.append(signs[:, None] * by_link[link_of(direction)])
    own = single(own)
    return Response(np.hstack(amounts), own, linalg.inv(own), element.parity)


def responses_of(coupling: Coupling, crosses: list[tuple[int, float]]) -> list[Response]:
    """Of crosses given by their sheet and their leg. The coupling remembers them."""
    specs = coupling.specs
    missing = [key for key in crosses if key not in coupling.responses]
    elements = ports.elements_of(coupling.family, [(specs[n].upright(), leg) for n, leg in missing])
    for (n, leg), element in zip(missing, elements, strict=True):
        coupling.responses[n, leg] = response_of(coupling, n, element)
    return [coupling.responses[key] for key in crosses]


class System:
    """The array of the cells w (site, sheet) on a lattice."""

    def __init__(self, coupling: Coupling, smooth: Smooth, w: NDArray) -> None:
        self.coupling = coupling
        self.smooth = smooth
        self.lattice: Lattice = smooth.lattice
        self.w = w
        self.spans = direction_spans(coupling)
        self.shape = (*w.shape, self.spans[-1].stop)  # of amounts and fields: site, sheet, port

        crosses, which = crosses_of(coupling, w)
        responses = responses_of(coupling, crosses)
        self.groups = []
        self.size = 0
        for n, response in enumerate(responses):
            site, sheet = np.nonzero(which == n)
            span = slice(self.size, self.size + len(site) * len(response.inverse))
            self.groups.append(Group(response, site, sheet, span))
            self.size = span.stop

        # Who stands in each direction, and which of its own directions then faces this site
        self.neighbours = []
        for direction in DIRECTIONS:
            images = self.lattice.images(self.lattice.places + direction)
            facing = np.where(images.is_mirrored.T, direction, -direction)
            number = (facing[:, None] == DIRECTIONS).all(axis=-1).argmax(axis=1)
            self.neighbours.append((images, number))

        # On a mirror, a cross has only the currents of the array's parity.
        self.allowed = np.ones(self.size, np.float32)
        for group in self.groups:
            is_other = group.response.parity != np.array(self.lattice.parity)[:, None]
            group.rows(self.allowed)[self.lattice.on_mirror[group.site] @ is_other] = 0

    def reaction(self, these: NDArray, those: NDArray) -> complex:
        """Between two sets of currents, through the crosses' own matrices, images included."""
        total = 0j
        for group in self.groups:
            by_cross = (group.rows(these) @ group.response.own * group.rows(those)).sum(axis=1)
            total += self.lattice.copies[group.site] @ by_cross
        return total

    def amounts(self, currents: NDArray) -> NDArray:
        """(site, sheet, port): how much of each port the currents make."""
        amounts = np.empty(self.shape, SINGLE)
        for group in self.groups:
            amounts[group.site, group.sheet] = real_product(
                group.rows(currents), group.response.amounts
            )
        return amounts

    def answer(self, fields: NDArray) -> NDArray:
        """The currents of each cross alone, under fields (site, sheet, its first ports)."""
        currents = np.empty(self.size, SINGLE)
        for group in self.groups:
            meters = group.response.amounts[:, : fields.shape[-1]]
            felt = real_product(fields[group.site, group.sheet], meters.T)
            group.rows(currents)[:] = felt @ group.response.inverse
        return currents * self.allowed

    def near_fields(self, amounts: NDArray) -> NDArray:
        """(site, sheet, port): what comes over the links."""
        fields = np.empty_like(amounts)
        sites = len(amounts)
        for direction, span, (images, facing) in zip(
            DIRECTIONS, self.spans, self.neighbours, strict=True
        ):
            theirs = np.empty_like(amounts[..., span])
            for number in np.unique(facing):
                some = facing == number
                theirs[some] = amounts[images.site[some], :, self.spans[number]]
            felt = theirs.reshape(sites, -1) @ self.coupling.links[link_of(direction)].T
            fields[..., span] = (felt * single(images.factor)[:, None]).reshape(theirs.shape)
        return fields

    def fields(self, currents: NDArray) -> NDArray:
        """(site, sheet, port): all that the currents make, but for each cross's own matrix."""
        amounts = self.amounts(currents)
        fields = self.near_fields(amounts)
        within_site = self.spans[0]
        fields[..., within_site] += self.smooth.fields(amounts[..., within_site])
        return fields

    def apply(self, currents: NDArray) -> NDArray:
        """The array's matrix times the currents, divided by the crosses' own matrices."""
        return currents + self.answer(self.fields(currents))
