"""Step (iii): read cells that CST or HFSS solved, and check them against our own solver.

    python ingest.py mag.txt phase.txt --params Wk1 Wk2 Wk3 Wk4 Wk5 --port-mm 10 10 --out solved.npz

Writes w (cell, layer), freq_ghz (freq,) and complex t (cell, freq), under exp(-iwt) and from face
to face. If --out holds earlier results for the same board and frequencies, these are added to them.
exchange/conventions.py has the conversion, and docs/cst_hfss.md is the guide.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from glob import glob
from pathlib import Path

import numpy as np

import cell
from common import cli, responses
from common.errors import BadInput
from common.headings import OUR_T
from common.meta import ResponseMeta
from exchange import (
    accumulation,
    comparison,
    incidence,
    joining,
    numbering,
    repeats,
    results,
    spectra,
    sweeps,
)
from exchange.conventions import Setup
from exchange.mistakes import Case
from exchange.units import DEFAULT_LENGTH_UNIT

DISTANCE_MM = cli.within(float, -1e4, 1e4)


def make_parser() -> cli.Parser:
    parser = cli.Parser(__doc__)
    formats = "CST ASCII, HFSS CSV, Touchstone, a table"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=formats)
    parser.add_sweep_names()
    ports = "from each face to its port"
    parser.add_argument("--port-mm", type=DISTANCE_MM, nargs=2, metavar="D", help=ports)
    parser.add_stack()
    curve = "like 'SZmin(2),Zmax(2)' or S31 (default: the first co-polar transmission)"
    parser.add_argument("--curve", help=curve)
    flip_sign = "the phase has the sign opposite to its layout's"
    parser.add_argument("--flip-sign", action="store_true", help=flip_sign)
    renormalised = "Touchstone data were renormalised, say to 50 ohm"
    parser.add_argument("--renormalised", action="store_true", help=renormalised)
    unrelated = "variables that are no angle of incidence, and do not change the cell"
    parser.add_argument("--unrelated", nargs="+", default=[], metavar="NAME", help=unrelated)
    no_check = "skip the comparison with our solver"
    parser.add_argument("--no-check", action="store_true", help=no_check)
    parser.add_out(".npz")
    return parser


def expand(pattern: Path) -> list[Path]:
    """Windows leaves wildcards to the program. What matches nothing is kept, to be refused."""
    if pattern.exists():
        return [pattern]
    return sorted(map(Path, glob(str(pattern)))) or [pattern]


@np.errstate(all="ignore")  # what is not finite gets reported
def main() -> None:
    args = make_parser().parse_args()
    stack = cell.load_stack(args.stack)
    leg_names = [sweeps.plain_name(name) for name in sweeps.leg_parameters(stack, args.params)]
    paths = [path for pattern in args.files for path in expand(pattern)]
    freq_ghz = np.array(args.freq_ghz or [stack.freq_ghz])
    earlier = accumulation.earlier_results(args.out, stack, freq_ghz)
    outputs = cli.outputs([args.out], paths, presumed=[args.out])  # its results are added to

    options = results.Options(leg_names, stack.freq_ghz, args.curve, args.renormalised)
    curves = numbering.with_listed_cells(results.read(paths, options), leg_names)
    accounted_for = {*leg_names, *map(sweeps.plain_name, args.unrelated)}
    incidence.check_normal(curves, stack, accounted_for)

    air_mm = sum(args.port_mm or [])
    if all(curve.label == OUR_T for curve in curves):  # from face to face already
        setup = Setup(args.unit or stack.unit, air_mm, args.flip_sign, stack.freq_ghz)
    elif args.port_mm:
        setup = Setup(args.unit or DEFAULT_LENGTH_UNIT, air_mm, args.flip_sign, stack.freq_ghz)
    else:
        meaning = "the air between each face and its port (0 0 if none)"
        raise BadInput(f"{paths[0]}: needs --port-mm D1 D2, {meaning}")

    runs = joining.by_cell(curves, stack, leg_names, setup.unit)
    runs = {legs: repeats.final_curves(run, accounted_for) for legs, run in runs.items()}
    w, t, exports, notes = spectra.collect(runs, freq_ghz, setup)
    for finding, places in notes.items():
        print(spectra.note_line(finding, places, len(runs)))
    if len(w) == 0:
        raise BadInput(f"{paths[0]}: every cell is left out: {'; '.join(notes)}")
    stack = joining.stack_that_holds(paths[0], stack, w, setup.unit)

    meta: ResponseMeta = {**outputs.origin, "source": "outside", "notes": notes}
    data = responses.Response(stack, w, freq_ghz, t, meta)
    if not args.no_check:
        case = Case(data, leg_names, setup, incidence.possible_angles(curves, accounted_for))
        print("\n".join(comparison.check(paths[0], case)))

    solved = accumulation.Results(data, accumulation.digests(exports))
    if earlier:
        solved, tally = accumulation.combine(earlier, solved)
        print(tally)
    with outputs.writing():
        accumulation.save(args.out, solved)
    size = f"{len(solved.data.w):,} cells x {len(freq_ghz)} frequencies"
    print(f"{args.out}: {size}, from {curves[0].label}")


if __name__ == "__main__":
    cli.run(main)
