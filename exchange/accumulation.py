"""Add new results of the user's solver to those that the output file already holds."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import cell
from cell import Stack
from common import cells, files, responses
from common.errors import BadInput
from common.meta import ResponseMeta
from common.responses import Response

SAME_FREQUENCY = 1e-6  # relative
REMEDY = "it is left as it is. Give another --out, or move that file away"


class Results(NamedTuple):
    data: Response
    exports: NDArray  # (cell,), the hash of the file that each was read from; "" if unknown


def digests(paths: list[Path]) -> NDArray:
    of_path = {path: files.digest(path) for path in set(paths)}
    return np.array([of_path[path] for path in paths])


def listing(freq_ghz: NDArray) -> str:
    if len(freq_ghz) > 3:
        return f"{len(freq_ghz)} frequencies from {freq_ghz.min():g} to {freq_ghz.max():g} GHz"
    return " ".join(f"{f:g}" for f in freq_ghz) + " GHz"


def earlier_results(path: Path, stack: Stack, freq_ghz: NDArray) -> Results | None:
    """What `path` holds, in the order of freq_ghz. Refused unless new results can join it."""
    if not path.exists():
        return None
    try:
        data = responses.load(path)
    except BadInput as error:
        raise BadInput(f"{error}; {REMEDY}") from error
    if data.meta["source"] != "outside":
        cause = f"holds results of {data.meta['source']}, not of your solver"
        raise BadInput(f"{path}: {cause}; {REMEDY}")
    if not cell.same_board(data.stack, stack):
        difference = cell.difference(cell.on_grid_of(data.stack, stack), stack)
        raise BadInput(f"{path}: holds results for another board, with {difference}; {REMEDY}")
    same = np.isclose(freq_ghz[:, None], data.freq_ghz, rtol=SAME_FREQUENCY)  # (wanted, held)
    if not same.any(axis=0).all() or not same.any(axis=1).all():
        cause = f"holds results at {listing(data.freq_ghz)}, not {listing(freq_ghz)}"
        raise BadInput(f"{path}: {cause} (see --freq-ghz); {REMEDY}")

    arrays, _ = files.load_arrays(path, "w")
    exports = arrays.get("exports", np.full(len(data.w), ""))
    if exports.shape != (len(data.w),):  # cells were taken out by hand
        exports = np.full(len(data.w), "")
    return Results(data._replace(freq_ghz=freq_ghz, t=data.t[:, same.argmax(axis=1)]), exports)


def covering(stack: Stack, earlier: Stack, w: NDArray) -> Stack:
    """`stack`, with its range of legs widened to that of `earlier` where the cells w need it."""
    assert stack.cross and earlier.cross
    cross = stack.cross
    if w.min() < cross.leg_min:
        cross = replace(cross, leg_min=min(cross.leg_min, earlier.cross.leg_min))
    if w.max() > cross.leg_max:
        cross = replace(cross, leg_max=max(cross.leg_max, earlier.cross.leg_max))
    return replace(stack, cross=cross)


def combined_meta(earlier: ResponseMeta, new: ResponseMeta) -> ResponseMeta:
    notes = dict(earlier.get("notes", {}))
    for finding, places in new.get("notes", {}).items():
        notes[finding] = list(dict.fromkeys(notes.get(finding, []) + places))
    inputs = earlier.get("inputs", {}) | new.get("inputs", {})
    return {**new, "inputs": inputs, "notes": notes}


def combine(earlier: Results, new: Results) -> tuple[Results, str]:
    """Both sets of cells, of which a repeated one has its new result; and a line that counts them.

    An export that is read again, say with --params put right, takes back what it gave before.
    """
    repeated = ~cells.unseen(earlier.data.w, new.data.w)
    withdrawn = np.isin(earlier.exports, new.exports) & ~repeated
    kept = ~repeated & ~withdrawn
    added = cells.unseen(new.data.w, earlier.data.w).sum()
    tally = f"{kept.sum():,} earlier cells kept, {added:,} added, {repeated.sum():,} replaced"
    if withdrawn.any():
        tally += f", and {withdrawn.sum():,} dropped, which the same export no longer gives"

    w = np.concatenate([earlier.data.w[kept], new.data.w])
    t = np.concatenate([earlier.data.t[kept], new.data.t])
    stack = covering(new.data.stack, earlier.data.stack, w)
    data = Response(stack, w, new.data.freq_ghz, t, combined_meta(earlier.data.meta, new.data.meta))
    return Results(data, np.concatenate([earlier.exports[kept], new.exports])), tally


def save(path: Path, results: Results) -> None:
    responses.save(path, results.data, exports=results.exports)
