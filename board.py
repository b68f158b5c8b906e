"""From a band, a laminate and a board house's rules to a stack, and a table of cells for it.

    python board.py --band-ghz 19.6 20.4 --laminate RO3003 --layers 5 \\
        --min-trace-mm 0.15 --min-gap-mm 0.15 --out board

Searches periods, traces, gaps and stock thicknesses by full wave, in about two minutes.
Writes stack.toml, lut.npz, lut.csv and board.png, so that lens.py takes the folder as its --dir.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from argparse import SUPPRESS, Namespace

import numpy as np

import mom
from cell import MM_PER_UNIT, Rules, Stack
from common import cli, files, phases, responses, tables
from common.designs import Designs, Targets
from common.meta import ResponseMeta
from design import laminates, screening, stack_picture, stacks
from design.band_table import MAX_BAND_RATIO
from design.screening import Finalist, Losses
from design.stacks import Specification
from design.tolerances import Tolerances

FILES = ("lut.npz", "lut.csv", "stack.toml", "board.png")
POOL_CELLS = 20_000


def arguments() -> Namespace:
    parser = cli.Parser(__doc__)
    add = parser.add_argument
    width = cli.within(float, 0.001, 100)
    add("--band-ghz", type=cli.within(float, 0.5, 300), nargs=2, required=True, metavar="GHZ")
    names = ", ".join(laminate.name for laminate in laminates.read())
    add("--laminate", required=True, help=f"{names}, or a .toml file like design/laminates.toml")
    add("--layers", type=cli.within(int, 2, 9), required=True, help="of copper")
    add("--min-trace-mm", type=width, required=True, help="the board house's narrowest copper")
    add("--min-gap-mm", type=width, required=True, help="and its narrowest gap")
    add("--air-gaps", action="store_true", help="also try separate boards on spacers")
    add("--copper-um", type=cli.within(float, 5, 105), default=35.0, help="its thickness (35)")
    add("--etch-mil", type=cli.within(float, 0, 10), default=1.0, help="+- on copper widths (1)")
    add("--eps-percent", type=cli.within(float, 0, 10), help="+- on eps_r (the laminate's)")
    add("--thickness-percent", type=cli.within(float, 0, 20), default=5.0, help="+- on slabs (5)")
    add("--reflectarray", action="store_true", help=SUPPRESS)
    add("--cell", type=str.lower, default="cross", help=SUPPRESS)
    parser.add_seed()
    parser.add_out_folder()
    args = parser.parse_args()
    if args.reflectarray:
        parser.error("reflectarrays are not designed: a lens passes its wave")
    if args.cell != "cross":
        parser.error(f"--cell {args.cell} is not designed: every cell is of Jerusalem crosses")
    low, high = args.band_ghz
    if not low < high <= MAX_BAND_RATIO * low:
        parser.error(f"--band-ghz {low:g} {high:g} must rise, by at most {MAX_BAND_RATIO} times")
    return args


def specification(args: Namespace) -> Specification:
    laminate = laminates.find(args.laminate)
    eps_percent = laminate.eps_percent if args.eps_percent is None else args.eps_percent
    etch_mm = args.etch_mil * MM_PER_UNIT["mil"]
    return Specification(
        band_ghz=(args.band_ghz[0], args.band_ghz[1]),
        laminate=laminate,
        layers=args.layers,
        rules=Rules(args.min_trace_mm, args.min_gap_mm),
        copper_mm=args.copper_um / 1000,
        tolerances=Tolerances(etch_mm, eps_percent / 100, args.thickness_percent / 100),
    )


def sizes(stack: Stack) -> dict[str, float]:
    assert stack.cross
    return {
        "period": stack.period[0],
        "trace": stack.cross.trace,
        "gap": stack.cross.gap,
        "air gap": max(slab.thickness * (slab.eps_r == stacks.AIR) for slab in stack.slabs),
        "height": round(sum(slab.thickness for slab in stack.slabs), 2),
    }


def show(finalists: list[Finalist]) -> None:
    rim = f"angle and coupling at {screening.ANGLE_DEG} deg"
    print(f"The best stacks in mm, and what a quick table loses in dB; {rim}:")
    rows = []
    for screened, losses in finalists:
        in_db = {**losses._asdict(), "lens": losses.lens_db}
        rows.append(sizes(screened.stack) | {name: round(db, 2) for name, db in in_db.items()})
    tables.show({name: [row[name] for row in rows] for name in rows[0]})


def verdict(spec: Specification, losses: Losses, allows_air: bool) -> list[str]:
    in_band = (
        f"{losses.cells + losses.band:.2f} over {spec.band_ghz[0]:g} to {spec.band_ghz[1]:g} GHz"
    )
    table = f"The table loses {losses.cells:.2f} dB in mid-band, {in_band},"
    return [
        f"{table} and {losses.table_db:.2f} with the tolerances too.",
        *screening.advice(spec, losses, allows_air),
    ]


def main() -> None:
    args = arguments()
    spec = specification(args)
    own_laminate = args.laminate if args.laminate.lower().endswith(".toml") else None
    outputs = cli.outputs([args.out / name for name in FILES], [own_laminate], args.seed)
    finalists = screening.best_few(spec, args.air_gaps, args.seed)
    show(finalists)

    best, rough_losses = finalists[0]
    stack, found = screening.fine_table(spec, best, args.seed)
    w, t = found.table()
    losses = Losses(
        *screening.table_losses(spec, stack, w), rough_losses.angle, rough_losses.coupling
    )
    lines = verdict(spec, losses, args.air_gaps)
    lines += [f"Unchecked: {caveat}." for caveat in mom.caveats(stack, spec.band_ghz[1])]
    print(*lines, sep="\n")

    heading = [
        f"{spec.layers} layers on {spec.laminate.name}, by board.py.",
        *lines,
    ]
    meta: ResponseMeta = {**outputs.origin, "source": "fullwave", "verdict": lines}
    table = Designs(w, t[:, 0], Targets(phases.TABLE_DEG, np.full(len(w), np.nan)))
    pool = np.argsort(-found.merits(phases.SECTORS).max(axis=0))[:POOL_CELLS]
    with outputs.writing():
        stack_picture.draw(args.out / "board.png", spec, stack, w)
        files.write_text(args.out / "stack.toml", stacks.as_toml(stack, heading))
        tables.write_columns(args.out / "lut.csv", table.columns(stack))
        data = responses.Response.at_design_frequency(stack, w, table.t, meta)
        responses.save(
            args.out / "lut.npz",
            data,
            target_deg=phases.TABLE_DEG,
            pool_w=found.w[pool],
            pool_t=found.t[pool, 0],
        )
    print(f"{args.out}: {', '.join(FILES)}; give this folder to lens.py as --dir")


if __name__ == "__main__":
    cli.run(main)
