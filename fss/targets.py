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
from fss.dataset import MAX_GHZ, MIN_GHZ

BAND_STEP_GHZ = 0.025  # at most, between the points at which a band is checked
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

    def thinned(self, stride: int) -> "Curve":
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

    def thinned(self, stride: int) -> "Limits":
        return Limits(self.freq_ghz[::stride], self.db[::stride], self.is_ceiling[::stride])


Target = Curve | Limits


class Band(NamedTuple):
    edges_ghz: Sequence[float]  # two, in either order
    limit_db: float
    passes: bool  # a pass band reflects at most its limit, and a stop band at least


def limits_of(bands: Sequence[Band]) -> Limits:
    freq_ghz: list[float] = []
    db = []
    is_ceiling = []
    for band in bands:
        start, end = band.edges_ghz
        points = 2 + int(abs(end - start) / BAND_STEP_GHZ)
        freq_ghz.extend(np.linspace(start, end, points))
        db += [band.limit_db] * points
        is_ceiling += [band.passes] * points
    return Limits(
        torch.tensor(freq_ghz).float(), torch.tensor(db).float(), torch.tensor(is_ceiling)
    )


def read_curve(path: File, tolerance_db: float) -> Curve:
    """From a CSV file with the columns freq_ghz and r_db."""
    names = ["freq_ghz", "r_db"]
    header, rows = tables.read(path, set(names).issubset, "the columns freq_ghz and r_db")
    points = tables.columns(path, header, rows, names)
    if len(points) > MAX_ROWS:
        raise BadInput(f"{path}: {len(points):,} rows are over the limit of {MAX_ROWS:,}")
    for ghz, db in points:
        if not (MIN_GHZ <= ghz <= MAX_GHZ and MIN_DB <= db <= MAX_DB):
            ranges = f"{MIN_DB}..0 dB or {MIN_GHZ}..{MAX_GHZ} GHz"
            raise BadInput(f"{path}: {db:g} dB at {ghz:g} GHz is outside {ranges}")
    freq_ghz, r_db = torch.tensor(points).float().T
    return Curve(freq_ghz, r_db, tolerance_db)
