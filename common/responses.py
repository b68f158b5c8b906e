"""Response files: cells with their transmission, from any model or solver.

Time goes as exp(-iwt), so delay is positive phase. t runs from the incident face to the far one.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cell import MAX_FREQ_GHZ, Stack, difference, on_grid_of, same_board, stack_of
from common import cells, files
from common.errors import BadInput
from common.files import File
from common.meta import SOLVER, ResponseMeta
from common.phases import phase_deg

CONVENTIONS = "exp(-iwt); t from face to face; r at the incident face"
MAX_RESPONSES = 25_000_000  # cells x frequencies in one file
MAX_T = 2  # a passive cell has |t| <= 1, and no solver's error explains this much
MAX_PLAUSIBLE_T = 1.1  # mesh error can lift a nearly lossless cell a little above 1
MAX_REPEAT_DIFFERENCE = 0.05  # between two solves of one cell; a new mesh changes less
MAX_PRINTED = 24  # responses
TRAINING_SHARE = 0.85  # of the paper's solves: 70% to train and 15% to validate; the rest test


class Response(NamedTuple):
    stack: Stack
    w: NDArray  # (cell, layer)
    freq_ghz: NDArray  # (freq,)
    t: NDArray  # complex (cell, freq)
    meta: ResponseMeta

    @staticmethod
    def at_design_frequency(stack: Stack, w: NDArray, t: NDArray, meta: ResponseMeta) -> Response:
        """Of t (cell,) at the stack's own frequency."""
        return Response(stack, w, np.array([stack.freq_ghz]), t[:, None], meta)

    @property
    def is_outdated(self) -> bool:
        """Whether an earlier version of our solver computed t."""
        return self.meta["source"] == "fullwave" and self.meta.get("solver", 1) < SOLVER

    def subset(self, rows: NDArray | slice) -> Response:
        return self._replace(w=self.w[rows], t=self.t[rows])


def check_size(cell_count: int, freq_count: int) -> None:
    if cell_count * freq_count > MAX_RESPONSES:
        asked = f"{cell_count:,} cells x {freq_count:,} frequencies"
        raise BadInput(f"{asked} is over the limit of {MAX_RESPONSES:,} responses")


def save(path: File, data: Response, **more: ArrayLike) -> None:
    """Write a response file, with any `more` arrays. Its meta must name the source."""
    meta = {**data.meta, "stack": data.stack.as_dict(), "conventions": CONVENTIONS}
    if data.meta["source"] == "fullwave":
        meta.setdefault("solver", SOLVER)
    files.save_arrays(path, meta, w=data.w, freq_ghz=data.freq_ghz, t=data.t, **more)


def load(path: File, expected: Stack | None = None) -> Response:
    """A response file at normal incidence, which must be of the `expected` stack if given."""
    arrays, meta = files.load_arrays(path, "w", "freq_ghz", "t")
    stack = stack_of(path, meta, expected)
    w = cells.check(path, stack, arrays["w"])
    freq_ghz = arrays["freq_ghz"]
    t = arrays["t"]
    if t.shape != (len(w), freq_ghz.size) or t.dtype.kind != "c":
        wanted = f"complex ({len(w)} cells, {freq_ghz.size} frequencies)"
        raise BadInput(f"{path}: t is {t.dtype} {t.shape}, not {wanted}")
    is_list = freq_ghz.ndim == 1 and freq_ghz.size > 0 and freq_ghz.dtype.kind in "iuf"
    if not is_list or freq_ghz.min() <= 0 or freq_ghz.max() > MAX_FREQ_GHZ:
        wanted = f"a list of numbers from 0.001 to {MAX_FREQ_GHZ:,}"
        raise BadInput(f"{path}: freq_ghz = {freq_ghz.ravel()[:3]} must be {wanted}")
    if "source" not in meta:
        remedy = "read other solvers' results with ingest.py"
        raise BadInput(f"{path}: does not say which solver made it; {remedy}")
    if meta.get("theta_deg"):
        cause = "this step needs normal incidence"
        raise BadInput(f"{path}: has theta_deg = {meta['theta_deg']}, and {cause}")
    peaks = np.abs(t).max(axis=1)
    if peaks.max() > MAX_T:
        value = f"cell {peaks.argmax() + 1} has |t| = {peaks.max():.3g}"
        raise BadInput(f"{path}: {value}, and no cell has gain")
    data = Response(stack, w, freq_ghz, t, cast(ResponseMeta, meta))
    if data.is_outdated:
        judge = f"version {meta.get('solver', 1)} of the solver, and this is version {SOLVER}"
        warnings.warn(f"{path}: was solved by {judge}; its command solves it again", stacklevel=1)
    return data


def load_within(path: File, stack: Stack) -> Response:
    """A response file of this board on any grid of legs, less the cells outside this range."""
    data = load(path)
    if not same_board(data.stack, stack):
        cause = difference(on_grid_of(data.stack, stack), stack)
        raise BadInput(f"{path}: belongs to another stack: it has {cause}")
    return data.subset(np.flatnonzero(cells.in_range(stack, data.w).all(axis=1)))._replace(
        stack=stack
    )


def gather(paths: Sequence[File], stack: Stack, freq_ghz: NDArray) -> Response:
    """The distinct cells of one solver's files, in order, at freq_ghz. A repeat overrules."""
    parts = [load_within(path, stack) for path in paths]
    first_source = parts[0].meta["source"]
    t = []
    for path, part in zip(paths, parts, strict=True):
        source = part.meta["source"]
        if source != first_source:
            raise BadInput(f"{path}: is from {source}, and {paths[0]} from {first_source}")
        if part.is_outdated != parts[0].is_outdated:
            raise BadInput(f"{path}: is from another version of the solver than {paths[0]}")
        if source == "surrogate":
            raise BadInput(f"{path}: holds a surrogate's predictions; solve its cells first")
        same = np.isclose(freq_ghz[:, None], part.freq_ghz, rtol=1e-6)  # (wanted, held)
        lacking = freq_ghz[~same.any(axis=1)]
        if len(lacking):
            raise BadInput(f"{path}: lacks {lacking[0]:g} GHz, which the model covers")
        t.append(part.t[:, same.argmax(axis=1)])
    w = np.concatenate([part.w for part in parts])
    last_copies = np.sort(len(w) - 1 - cells.distinct(w[::-1]))
    return Response(stack, w, freq_ghz, np.concatenate(t), parts[0].meta).subset(last_copies)


def summary(path: File, data: Response) -> str:
    """What to print of a file just written: its responses if they are few, and its size."""
    lines = []
    if data.t.size <= MAX_PRINTED:
        for (n, f), t in np.ndenumerate(data.t):
            response = f"|T|^2 = {abs(t) ** 2:.4f}, phase {phase_deg(t):.2f} deg"
            at = "" if data.stack.parameters else f", {data.freq_ghz[f]:g} GHz"
            lines.append(f"cell {n + 1}{at}: {response}")
    shape = f"{len(data.w):,} x {len(data.freq_ghz)} (cell, freq)"
    lines.append(f"{path}: t of {shape}, best |T|^2 = {abs(data.t).max() ** 2:.3f}")
    return "\n".join(lines)
