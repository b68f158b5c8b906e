"""Step (iii): read cells that CST or HFSS solved, and check them against our own solver. See docs/cst_hfss.md.

    python ingest.py mag.txt phase.txt --params Wk1 Wk2 Wk3 Wk4 Wk5 --unit mm --port-mm 10 10 --out solved.npz

Writes w (cell, layer), freq_ghz (freq,) and complex t (cell, freq), under exp(-iwt) and from face to face.
"""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from glob import glob
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline

import cell
import export
import fullwave
import store
from formats import Curve, quantity, read, with_cells
from store import BadInput


def expand(pattern: Path) -> list[Path]:
    """Windows leaves wildcards to the program."""
    return [pattern] if pattern.exists() else sorted(map(Path, glob(str(pattern)))) or [pattern]


def legs(curve: Curve, stack: cell.Stack, args: Namespace) -> Iterator[float]:
    """A run's leg lengths in the stack's unit. Those that are on the grid up to their last digit snap to it."""
    if quantity(curve.where, {"theta": "0"} | curve.params, "theta", "deg|rad")[0]:
        raise BadInput(f"{curve.where}: theta = {curve.params['theta']}; export the runs at normal incidence")
    grid, step = stack.legs, stack.cross.leg_step if stack.cross else 0
    for value, unit in (quantity(curve.where, curve.params, x, "|".join(export.MM_PER_UNIT)) for x in args.params):
        scale = export.MM_PER_UNIT[unit or args.unit] / stack.mm
        nearest, rounding = grid[abs(grid - value * scale).argmin()], scale / 2 / 10 ** len(str(value).split(".")[-1])
        yield nearest if abs(nearest - value * scale) <= min(rounding + step / 1e4, step / 40) else value * scale


def transmission(curves: list[Curve], args: Namespace, notes: dict[str, list[str]]) -> NDArray | None:
    """t (freq,) of one cell from all its curves, or None for a run that is left out."""
    where, wanted, parts, series = curves[-1].where, args.freq_ghz, {x.part for x in curves}, []
    pair = ("re", "im") if parts >= {"re", "im"} or not parts & {"mag", "phase"} else ("mag", "phase")
    for part in pair:
        if part not in parts:
            raise BadInput(f"{where}: no {part} for this run in any file; export magnitude and phase, or Re and Im")
        freq, values = np.hstack([(x.freq_ghz, x.values) for x in curves if x.part == part])[:, ::-1]
        good = np.isfinite(freq + values)
        distinct, last, index = np.unique(freq[good].real.round(7), return_index=True, return_inverse=True)
        if abs(values[good] - values[good][last][index]).max(initial=0) > 0.05:
            raise BadInput(f"{where}: repeats a cell with other results; is another parameter swept?")
        series.append((distinct, values[good][last], good.all(), len(distinct) < len(index)))
    (freq_a, a, whole_a, _), (freq_b, b, whole_b, repeated) = series
    freq, i, j = np.intersect1d(freq_a, freq_b, assume_unique=True, return_indices=True)
    t, whole = a[i] + 1j * b[j] if "re" in pair else a[i] * b[j], whole_a and whole_b and len(a) == len(b) == len(i)
    outside = wanted[(wanted < freq[0] - 1e-6) | (wanted > freq[-1] + 1e-6)] if t.any() else wanted
    if outside.size and t.any() and whole:
        raise BadInput(f"{where}: has {freq[0]:g} to {freq[-1]:g} GHz, not {outside[0]:g}; see --freq-ghz")
    if outside.size:
        notes["failed, and left out"].append(where)
        return None
    t = t if (curves[0].label == "t") != args.flip_sign else t.conj()
    t = t * np.exp(-2j * np.pi * freq * sum(args.port_mm) / cell.C_MM_GHZ)  # now the phase is slow enough to unwrap
    place = np.interp(wanted, freq, np.arange(len(freq))).round(3)
    if (abs(t[np.ceil(place).astype(int)] - t[place.astype(int)]) > 1).any():
        raise BadInput(f"{where}: the phase turns too fast to interpolate; check --port-mm, or export more frequencies")
    t = np.interp(wanted, freq, abs(t)) * np.exp(1j * np.interp(wanted, freq, np.unwrap(np.angle(t))))
    found = {"with missing values, which were skipped": not whole, "duplicated; the last is kept": repeated}
    found |= {"with |T| above 1, kept": 1.0001 < (peak := abs(t).max()) <= 1.1, "with |T| > 1.1, left out": peak > 1.1}
    for note in filter(found.get, found):
        notes[note].append(where)
    return t if peak <= 1.1 else None


def best_unit(stack: cell.Stack, w: NDArray, unit: str) -> tuple[str, NDArray]:
    """The largest unit in which lengths that were read in `unit` fit the stack, and the lengths that it gives."""
    choices = [(x, w * export.MM_PER_UNIT[x] / export.MM_PER_UNIT[unit]) for x in export.UNITS[::-1]]
    return next((x for x in choices if np.allclose(x[1], x[1].clip(*stack.legs[[0, -1]]), 1e-3)), (unit, w))


def cross_check(stack: cell.Stack, w: NDArray, freq_ghz: float, t: NDArray, args: Namespace) -> str:
    """How well t (cell,) agrees with our solver. Stops if some mistakes explain it much better than none does."""
    (unit, scaled), rows, readings = best_unit(stack, w, args.unit), np.argsort(-abs(t))[:16], []
    cells = {"": w[rows], "the layers are in reverse order (reverse --params)": w[rows, ::-1]}
    cells |= {f"the lengths are in {unit} (--unit {unit})": scaled[rows].round(6)} if unit != args.unit else {}
    t, k0, path_mm = t[rows, None], 2 * np.pi * freq_ghz / cell.C_MM_GHZ, sum(args.port_mm)
    signs = {"": t, "the phase has the other sign (toggle --flip-sign)": t.conj() * np.exp(-2j * k0 * path_mm)}
    # An honest board (another eps_r, etched copper) responds much as the stack file's does at a nearby frequency.
    scales = np.linspace(0.95, 1.05, 201)
    solved = {x: fullwave.solve(stack, cells[x], freq_ghz * scales[::20])[0] for x in cells}
    for geometry, sign, free in product(cells, signs, (0, 1)):
        ours = CubicSpline(scales[::20], solved[geometry], axis=1)(scales)
        turns = free * np.angle((signs[sign] * ours.conj()).sum(0))
        misfit = abs(signs[sign] - ours * np.exp(1j * turns)).mean(0) / (abs(t).mean() + 0.02)
        turn, error = turns[misfit.argmin()], misfit.min()
        port = f"the phase is offset by {np.degrees(turn):.0f} deg (the port distances, --port-mm, should add up to "
        port += f"{path_mm + turn / k0:.2f}, give or take wavelengths of {2 * np.pi / k0:.2f})"
        mistakes = [x for x in (geometry, sign, port * free) if x]
        if not free or abs(turn) > np.radians(10):  # each mistake must earn its place, the more so on few cells
            readings.append(((error + 0.005 + 0.5 / len(t) ** 2) * 1.7 ** len(mistakes), error, mistakes))
    t, ours, (_, error, mistakes) = t[:, 0], solved[""][:, 5], min(readings)
    phase_deg, t2 = abs(np.angle(t * ours.conj(), deg=True)).mean(), abs(abs(t) ** 2 - abs(ours) ** 2).mean()
    verdict = f"at {freq_ghz:g} GHz, {len(t)} cells differ from our solver by {phase_deg:.1f} deg and {t2:.3f} in |T|^2"
    if mistakes := mistakes if error < 0.35 else ["no usual mistake fits; check --stack, --params, --renormalised"]:
        raise BadInput(f"{args.files[0]}: {verdict}: {', and '.join(mistakes)}. --no-check takes the data as they are")
    return verdict


@np.errstate(all="ignore")  # what is not finite gets reported
def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="CST ASCII, HFSS CSV, Touchstone, a table")
    export.add_options(parser)
    parser.add_argument(
        "--port-mm", type=store.within(-1e4, 1e4), nargs=2, metavar="D", help="from each face to its port"
    )
    cell.add_options(parser)
    parser.add_argument("--curve", help="like 'SZmin(2),Zmax(2)' or S31 (default: the first co-polar transmission)")
    parser.add_argument("--flip-sign", action="store_true", help="the phase has the sign opposite to its layout's")
    parser.add_argument("--renormalised", action="store_true", help="Touchstone data were renormalised, say to 50 ohm")
    parser.add_argument("--no-check", action="store_true", help="skip the comparison with our solver")
    parser.add_out(".npz")
    args = parser.parse_args()
    stack, runs, notes = cell.load_stack(args.stack), defaultdict(list), defaultdict[str, list[str]](list)
    args.params = [name.lower().lstrip("$") for name in export.check_params(stack, args.params)]
    args.files = [match for pattern in args.files for match in expand(pattern)]
    args.freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    curves = list(with_cells([x for path in args.files for x in read(path, stack.freq_ghz, args)], set(args.params)))
    if not (ours := all(curve.label == "t" for curve in curves)) and not args.port_mm:
        raise BadInput(f"{args.files[0]}: needs --port-mm D1 D2, the air between each face and its port (0 0 if none)")
    args.unit, args.port_mm = args.unit or (stack.unit if ours else "mm"), args.port_mm or [0, 0]
    for curve in curves:
        runs[tuple(round(x, 9) for x in legs(curve, stack, args))].append(curve)
    solved = {w: t for w in runs if (t := transmission(runs[w], args, notes)) is not None}
    for note, places in notes.items():
        print(f"{len(places):,} of {len(runs):,} cells {note}: {'; '.join(places[:10])}{' ...' * (len(places) > 10)}")
    if not solved:
        raise BadInput(f"{args.files[0]}: every cell is left out: {'; '.join(notes)}")
    w, t = np.array(list(solved)), np.array(list(solved.values()))
    unit = best_unit(stack, w, args.unit)[0]
    cell.check_cells(f"{args.files[0]} read in {args.unit}" + f" (--unit {unit} fits)" * (unit != args.unit), stack, w)
    for f in [] if args.no_check else sorted({args.freq_ghz.argmin(), len(t.T) // 2, args.freq_ghz.argmax()}):
        print(cross_check(stack, w, args.freq_ghz[f], t[:, f], args))
    cell.save_response(args.out, stack, "outside", args.files, {"notes": notes}, w=w, freq_ghz=args.freq_ghz, t=t)
    print(f"{args.out}: {len(w):,} cells x {len(t.T)} frequencies, from {curves[0].label}")


if __name__ == "__main__":
    store.run(main)
