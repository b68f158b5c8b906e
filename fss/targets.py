"""What a design's reflection is to do: follow a curve, or keep within limits over bands.

A target is met when its `miss_db` is at most its `tolerance_db`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from common import tables
from common.errors import BadInput
from common.files import File
from fss.board import PAPER, Board

BAND_STEP = 0.0025  # of the board's centre frequency, between the points that are checked
MAX_ROWS = 25_000  # of a curve; each is a frequency to solve
MIN_DB = -200
MAX_DB = 0.1  # a measured or rounded total reflection may lie a little above 0 dB


@dataclass(frozen=True)
class Curve:
    freq_ghz: Tensor  # (point,), in any order
    db: Tensor  # (point,)
    tolerance_db: float = 0.0
    miss_name: ClassVar[str] = "mean error"

    def miss_db(self, db: Tensor) -> Tensor:
        """Reflections (..., point) -> their mean absolute errors (...)"""
        return (db - self.db).abs().mean(dim=-1)

    def thinned(self, stride: int) -> Curve:
        return Curve(self.freq_ghz[::stride], self.db[::stride], self.tolerance_db)


@dataclass(frozen=True)
class Limits:
    freq_ghz: Tensor  # (point,), in any order
    db: Tensor  # (point,)
    is_ceiling: Tensor  # (point,): true in a pass band; a stop band's limit is a floor
    tolerance_db: ClassVar[float] = 0.0
    miss_name: ClassVar[str] = "worst excess over the limits"

    def miss_db(self, db: Tensor) -> Tensor:
        """Reflections (..., point) -> their worst excesses (...), negative if all limits hold."""
        above = db - self.db
        return torch.where(self.is_ceiling, above, -above).amax(dim=-1)

    def thinned(self, stride: int) -> Limits:
        return Limits(self.freq_ghz[::stride], self.db[::stride], self.is_ceiling[::stride])


Target = Curve | Limits


class Band(NamedTuple):
    edges_ghz: Sequence[float]  # two, in either order
    limit_db: float
    passes: bool  # a pass band reflects at most its limit, and a stop band at least


def check_in_band(where: File, freq_ghz: Sequence[float], board: Board) -> None:
    low, high = board.band_ghz
    for ghz in freq_ghz:
        if not low <= ghz <= high:
            raise BadInput(f"{where}: {ghz:g} GHz is outside --band-ghz {low:g} {high:g}")


def limits_of(bands: Sequence[Band], board: Board = PAPER) -> Limits:
    freq_ghz: list[float] = []
    db = []
    is_ceiling = []
    for band in bands:
        start, end = band.edges_ghz
        check_in_band("--pass-ghz" if band.passes else "--stop-ghz", band.edges_ghz, board)
        points = 2 + int(abs(end - start) / (BAND_STEP * board.centre_ghz))
        freq_ghz.extend(np.linspace(start, end, points))
        db += [band.limit_db] * points
        is_ceiling += [band.passes] * points
    return Limits(
        torch.tensor(freq_ghz).float(), torch.tensor(db).float(), torch.tensor(is_ceiling)
    )


def read_curve(path: File, tolerance_db: float, board: Board = PAPER) -> Curve:
    """From a CSV file with the columns freq_ghz and r_db."""
    names = ["freq_ghz", "r_db"]
    header, rows = tables.read(path, set(names).issubset, "the columns freq_ghz and r_db")
    points = tables.columns(path, header, rows, names)
    if len(points) > MAX_ROWS:
        raise BadInput(f"{path}: {len(points):,} rows are over the limit of {MAX_ROWS:,}")
    check_in_band(path, points[:, 0].tolist(), board)
    for ghz, db in points:
        if not MIN_DB <= db <= MAX_DB:
            raise BadInput(f"{path}: {db:g} dB at {ghz:g} GHz is outside {MIN_DB}..0 dB")
    freq_ghz, r_db = torch.tensor(points).float().T
    return Curve(freq_ghz, r_db, tolerance_db)
