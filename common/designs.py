"""What is asked of decode.py, and what it answers."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cell import Stack
from common import outputs, phases, tables
from common.errors import BadInput
from common.files import File

# With no |T|^2 asked for, a design is poor below the first, or below a share of the stack's best.
POOR_T2 = 0.5
POOR_SHARE = 0.8


class Targets(NamedTuple):
    """The paper's S*."""

    phase_deg: NDArray  # (target,)
    t2: NDArray  # (target,): the least |T|^2 that will do; NaN asks for as much as there is

    def subset(self, rows: NDArray | list[int]) -> Targets:
        return Targets(self.phase_deg[rows], self.t2[rows])


class Designs(NamedTuple):
    w: NDArray  # (design, layer)
    t: NDArray  # (design,), at the design frequency
    targets: Targets  # one for each design

    def columns(self, stack: Stack) -> dict[str, NDArray]:
        """Those of a look-up table (LUT), each (design,)."""
        legs = dict(zip(stack.names, self.w.T, strict=True))
        response = {"t2": np.abs(self.t) ** 2, "phase_deg": phases.phase_deg(self.t)}
        return {"target_deg": self.targets.phase_deg, **legs, **response}

    def efficiency(self) -> str:
        t2 = np.abs(self.t) ** 2
        return f"|T|^2: mean {t2.mean():.4f}, least {t2.min():.4f}."

    def not_found(self, causes: list[str]) -> list[str]:
        """A line that lists the missed targets, if there are any."""
        missed_deg = np.unique(self.targets.phase_deg[np.flatnonzero(list(map(bool, causes)))])
        listed = ", ".join(f"{phase:g}" for phase in missed_deg)
        return [f"not found, so the nearest cell is given: {listed} deg"] if listed else []

    def causes_of_misses(self, best_t2: float) -> list[str]:
        """Why each misses its target, or "". `best_t2` is the most that the stack reaches."""
        least_t2 = np.nan_to_num(self.targets.t2, nan=max(POOR_T2, POOR_SHARE * best_t2))
        off_deg = phases.miss_deg(self.t, self.targets.phase_deg)
        causes = []
        for t, off, least in zip(self.t, off_deg, least_t2, strict=True):
            if off > phases.TOLERANCE_DEG:
                causes.append(f"missed: the best cell near this phase is {off:.1f} deg off")
            elif abs(t) ** 2 < least:
                causes.append(f"missed: |T|^2 is below {least:.3g}")
            else:
                causes.append("")
        return causes


def read_targets(path: File, t2: float) -> Targets:
    """A CSV file with the column phase_deg, and with a column t2 unless `t2` is for all rows."""
    wanted = "the columns phase_deg and t2"
    header, rows = tables.read(path, lambda names: "phase_deg" in names, wanted)
    if "t2" not in header:
        names = [name for name in header if name]
        if len(names) > 1:
            raise BadInput(f"{path}: has the columns {', '.join(names)}, but no t2")
        (phase_deg,) = tables.columns(path, header, rows, ["phase_deg"]).T
        return Targets(phase_deg % 360, np.full(len(phase_deg), t2))
    if not np.isnan(t2):
        raise BadInput(f"{path}: has its own column t2, so leave out --t2 {t2:g}")
    phase_deg, own_t2 = tables.columns(path, header, rows, ["phase_deg", "t2"]).T
    for row, value in enumerate(own_t2, 1):
        if not 0 <= value <= 1:
            raise BadInput(f"{path}: target {row} has t2 = {value:g}, outside 0..1")
    return Targets(phase_deg % 360, own_t2)


def allowed_legs(
    stack: Stack, grids: list[NDArray], leg_min: list[float], leg_max: list[float]
) -> list[NDArray]:
    """What each layer's grid keeps within the bounds, which are one for all or one per layer."""
    for option, values in (("--leg-min", leg_min), ("--leg-max", leg_max)):
        if len(values) not in (1, stack.depth):
            remedy = f"give one, or one for each of the {stack.depth} layers"
            raise BadInput(f"{option} has {len(values)} values; {remedy}")
    lows = np.broadcast_to(leg_min, stack.depth)
    highs = np.broadcast_to(leg_max, stack.depth)
    allowed = []
    for name, legs, low, high in zip(stack.names, grids, lows, highs, strict=True):
        slack = 1e-9 * np.ptp(legs)
        allowed.append(legs[(legs >= low - slack) & (legs <= high + slack)])
        if not len(allowed[-1]):
            given = f"--leg-min {low:g} and --leg-max {high:g}"
            raise BadInput(f"{given} leave {name} no value of {legs[0]:g}..{legs[-1]:g}")
    return allowed


def retire_derived(table: Path, run: Path, rewritten: list[Path]) -> None:
    """Put aside what we made from an earlier `table` file, and have not just `rewritten`."""
    ours = outputs.read_ledger(table.parent)
    names = [f"{table.stem}{end}" for end in (".csv", ".png", "_cst.txt", "_hfss.csv")]
    derived = [table.with_name(name) for name in names if name in ours]
    if table.resolve() == (run / "lut.npz").resolve():
        derived += [run / "eval.md", run / "envelope.png"]
    current = {path.resolve() for path in rewritten}
    for path in derived:
        if path.resolve() not in current:
            outputs.retire(path)
