"""What decode.py says of its designs: a row for each, why any misses its target, and the files and picture."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cell
import export
import rank
import store
from rank import TOLERANCE_DEG, Designs, Judge, miss_deg


def misses(designs: Designs, best_t2: float) -> list[str]:
    """Why each design misses its target, or "". With no |T|^2 asked for, poor is below 0.8 of the stack's best."""

    def cause(t: complex, off_deg: float, least_t2: float) -> str:
        if off_deg > TOLERANCE_DEG:
            return f"missed: the best cell near this phase is {off_deg:.1f} deg off"
        return f"missed: |T|^2 is below {least_t2:.3g}" if abs(t) ** 2 < least_t2 else ""

    least_t2 = np.nan_to_num(designs.target_t2, nan=max(0.5, 0.8 * best_t2))
    return list(map(cause, designs.t, miss_deg(designs.t, designs.target_deg), least_t2))


def columns(judge: Judge, designs: Designs, causes: list[str]) -> dict[str, Any]:
    """The columns (design,) of the printout and of the .csv file."""
    legs = dict(zip(cell.leg_names(designs.w.shape[1]), designs.w.T, strict=True))
    table = {
        "target_deg": designs.target_deg,
        **legs,
        "t2": abs(designs.t) ** 2,
        "phase_deg": cell.phase_deg(designs.t),
    }
    table |= rank.figures(judge, judge.solve, designs.w)
    notes = [f"{cause}; predicted by {judge.name}".lstrip("; ") for cause in causes] if judge.outside else causes
    return table | {"note": notes} if any(notes) else table


def draw(path: Path, judge: Judge, designs: Designs, own_t: NDArray | None) -> list[Path]:
    """Write the picture that goes with the request, if there is one."""
    if not judge.over_band and own_t is None:
        return []
    import plot

    if judge.over_band:
        plot.spectra(path, judge.band_ghz, {judge.name: judge.solve(designs.w)}, designs.w)
    else:
        plot.table(path, {"generator's own": own_t, "final": designs.t}, judge.name)
    return [path]


def verdict(stack: cell.Stack, designs: Designs, table: dict[str, Any], causes: list[str]) -> list[str]:
    """What to know before ordering these cells."""
    assert stack.cross
    lines = [f"|T|^2: mean {table['t2'].mean():.4f}, least {table['t2'].min():.4f}. Leg lengths are in {stack.unit}."]
    lines += [f"{x}: median {np.median(table[x]):.3g}, most {table[x].max():.3g}" for x in table if "spread" in x]
    if slivers := ((designs.w > 0) & (designs.w < stack.cross.trace)).any(1).sum():
        remedy = f"lens.py replaces those, and decode.py --leg-min {stack.cross.trace:g} avoids them"
        lines.append(f"A leg is shorter than the trace in {slivers} of these cells: {remedy}.")
    if missed_deg := sorted(set(designs.target_deg[np.array(causes) != ""])):
        lines.append(f"cannot be met, so the nearest cell is given: {', '.join(f'{x:g}' for x in missed_deg)} deg")
    return lines


def deliver(args: Namespace, judge: Judge, designs: Designs, best_t2: float, more: dict[str, NDArray]) -> None:
    """Print the designs and write what was asked for. `more` are the further arrays of a table's file."""
    # A table for a band gives up efficiency on purpose, so it is not held to the stack's best.
    stack, causes = judge.model.stack, misses(designs, 0 if args.rank == "relative" else best_t2)
    table = columns(judge, designs, causes)
    rows, said = list(zip(*table.values(), strict=True)), verdict(stack, designs, table, causes)
    if args.table:
        t2, near = abs(more["own_t"]) ** 2, np.sum(miss_deg(more["own_t"], designs.target_deg) <= TOLERANCE_DEG)
        print(
            f"the generator's own table, unpolished: mean {t2.mean():.4f}, least {t2.min():.4f}, {near} rows in phase"
        )
    else:
        for row in (list(table), *rows):
            print(*(f"{x:>10}" if isinstance(x, str) else f"{x:10.5g}" for x in row))
    print(*said, sep="\n")

    written = export.write_sweeps(args.sweeps, stack, designs.w, args.params, args.unit) if args.sweeps else []
    if args.out:
        arrays = {"w": designs.w, "freq_ghz": [stack.freq_ghz], "t": designs.t[:, None], **more}
        facts = {"seed": args.seed, "solves": judge.solves, "verdict": said}
        source = "surrogate" if judge.outside else "fullwave"
        cell.save_response(args.out, stack, source, args.inputs, facts, **arrays, target_deg=designs.target_deg)
        store.write_table(args.out.with_suffix(".csv"), list(table), rows)
        written += [args.out, args.out.with_suffix(".csv")]
    written += draw((args.out or args.dir / "spectra").with_suffix(".png"), judge, designs, more.get("own_t"))
    print(f"{', '.join(map(str, written)) or 'no file written'}: judged by {judge.name}")
