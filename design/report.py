"""What is said and written of verified designs: their rows, why any misses, and a picture."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import mom
from cell import Stack
from common import phases, plots, responses, tables
from common.designs import Designs
from common.meta import Origin, ResponseMeta
from common.phases import TOLERANCE_DEG
from common.responses import Response
from common.sizes import UNTRAINED
from design import rankings
from design.choice import Table
from design.rankings import Columns, Ranking
from design.verifier import Verifier


class Report(NamedTuple):
    designs: Designs
    columns: Columns  # of the printout and of the .csv file
    verdict: list[str]  # what to know before ordering these cells
    misses: int  # designs that do not meet their target


def verdict(stack: Stack, designs: Designs, columns: Columns, causes: list[str]) -> list[str]:
    assert stack.cross
    lines = [f"{designs.efficiency()} Leg lengths are in {stack.unit}."]
    for name, values in columns.items():
        if name.startswith("spread"):
            lines.append(f"{name}: median {np.median(values):.3g}, most {values.max():.3g}")
    allowed = stack.etchable_legs
    too_fine = (~np.isin(stack.legs[stack.tokens(designs.w)], allowed)).any(axis=1).sum()
    if too_fine:
        least, most = allowed[allowed > 0][[0, -1]]
        rules = f"the board house's rules, which allow legs of {least:g} to {most:g}"
        lines.append(f"{too_fine} of these cells break {rules}.")
    return lines + designs.not_found(causes)


def assess(verifier: Verifier, designs: Designs, ranking: Ranking, best_t2: float) -> Report:
    """`best_t2` is the most that the stack reaches at any phase."""
    causes = designs.causes_of_misses(best_t2)
    columns = designs.columns(verifier.stack)
    columns |= rankings.figures(ranking, verifier.stack, verifier.spectra, designs.w)
    notes = causes
    if verifier.matched:
        notes = [f"{cause}; predicted by {verifier.name}".removeprefix("; ") for cause in causes]
    if any(notes):
        columns["note"] = np.array(notes)
    lines = verdict(verifier.stack, designs, columns, causes)
    lines.append(f"Judged by {verifier.name}.")
    lines += [f"Unchecked: {x}." for x in mom.caveats(verifier.stack, verifier.stack.freq_ghz)]
    if verifier.matched:
        lines += verifier.matched.trust_lines()
    if verifier.model.meta["size"] == "smoke":
        lines.append(UNTRAINED)
    return Report(designs, columns, lines, sum(map(bool, causes)))


def show(report: Report, table: Table | None) -> None:
    """Print the rows, or for a whole table how its unpolished one did; then the verdict."""
    if table:
        t2 = np.abs(table.own.t) ** 2
        in_phase = phases.miss_deg(table.own.t, table.designs.targets.phase_deg) <= TOLERANCE_DEG
        figures = f"mean {t2.mean():.4f}, least {t2.min():.4f}, {in_phase.sum()} rows in phase"
        print(f"the generator's own table, unpolished: {figures}")
    else:
        tables.show(report.columns)
    print(*report.verdict, sep="\n")


def write(
    out: Path, report: Report, table: Table | None, verifier: Verifier, origin: Origin
) -> None:
    """Write the designs as the response file `out`, and as a .csv file beside it."""
    meta: ResponseMeta = {
        **origin,
        "source": "surrogate" if verifier.matched else "fullwave",
        "solves": verifier.solves,
        "verdict": report.verdict,
        "misses": report.misses,
    }
    designs = report.designs
    more: dict[str, NDArray] = {"target_deg": designs.targets.phase_deg}
    if table:
        more |= {"pool_w": table.pool.w, "pool_t": table.pool.t}
        more |= {"own_w": table.own.w, "own_t": table.own.t}
    tables.write_columns(out.with_suffix(".csv"), report.columns)
    data = Response.at_design_frequency(verifier.stack, designs.w, designs.t, meta)
    responses.save(out, data, **more)


def draw(
    path: Path, designs: Designs, table: Table | None, verifier: Verifier, ranking: Ranking
) -> None:
    """The designs' spectra if they were ranked over a band, and otherwise the table's envelope."""
    if ranking.over_band:
        spectra = {verifier.name: verifier.spectra(designs.w, ranking.band_ghz)}
        plots.spectra(path, ranking.band_ghz, spectra, designs.w)
    elif table:
        plots.envelope(path, {"generator's own": table.own.t, "final": designs.t}, verifier.name)
