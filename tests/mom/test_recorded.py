"""The solver still gives the numbers in recorded.csv.

They are a record, not a truth. A change that is meant to move them writes them anew with

    python -m tests.mom.test_recorded
"""

import csv
from dataclasses import replace
from pathlib import Path

import pytest

from cell import PAPER, Cross, Sheet, Slab, Stack
from mom import scatter

RECORD = Path(__file__).with_name("recorded.csv")

X = Sheet()
CORE = Slab(0.508, 3.66, 0.0037)
PREPREG = Slab(0.1, 3.52, 0.004)
MASK = Slab(0.03, 3.8, 0.02)
LAMINATE = Slab(1.0, 3.0, 0.002)
ELL = ((-3.0, -2.0, 3.5, -1.0), (-3.0, -2.0, -2.0, 2.5))  # no mirror
TEE = ((-3.0, 1.0, 3.0, 2.0), (-0.5, -3.0, 0.5, 1.0))  # one mirror
PATCH = ((-2.5, -2.5, 2.5, 2.5),)
SLOT = ((-4.0, -0.5, 4.0, 0.5),)
PAPER_CELL = [14, 58, 11, 55, 15]


def board(*layers, copper=0.018):
    return Stack("mm", 28.0, (2.2, 2.2), copper, 5.8e7, Cross(0.1, 0.1, 0.1, 1.4, 0.02), layers)


def screen(freq_ghz, *layers, period=(10.0, 10.0)):
    return Stack("mm", freq_ghz, period, 0.035, 5.8e7, None, layers)


def ideal(stack):
    return replace(stack, copper_thickness=0.0, conductivity=0.0)


# The stack, its one cell, and the options of scatter.
CASES = {
    "paper": (PAPER, PAPER_CELL, {}),
    "paper refined": (PAPER, PAPER_CELL, {"refine": 1}),
    "paper TE": (PAPER, PAPER_CELL, {"theta_deg": 30}),
    "paper TM": (PAPER, PAPER_CELL, {"theta_deg": 45, "phi_deg": 90, "pol": "tm"}),
    "paper conical": (PAPER, PAPER_CELL, {"theta_deg": 40, "phi_deg": 25, "pol": "tm"}),
    "thick copper": (board(X, CORE, X, copper=0.07), [0.3, 0.3], {}),
    "covered": (board(MASK, X, CORE, PREPREG, X, MASK, copper=0.035), [0.1, 1.3], {}),
    "eight layers": (board(*(X, CORE) * 7, X), [0.1, 0.3, 0.1, 0.1, 0.3, 0.3, 0.1, 0.1], {}),
    "slot": (screen(14, Sheet("opening", SLOT), LAMINATE), [], {"theta_deg": 35, "phi_deg": 20}),
    "resistive patch": (ideal(screen(27, Sheet("copper", PATCH, 30.0))), [], {"phi_deg": 30}),
    "resistive opening": (
        screen(12, Sheet("opening", TEE, 10.0), LAMINATE),
        [],
        {"theta_deg": 20, "pol": "tm"},
    ),
    "no symmetry": (
        screen(12, Sheet("copper", ELL), Slab(3.0, 2.2), Sheet("opening", TEE), period=(10.0, 8.0)),
        [],
        {},
    ),
    "grating lobes": (
        screen(27, Sheet("copper", ELL), LAMINATE),
        [],
        {"theta_deg": 50, "phi_deg": 20, "pol": "tm"},
    ),
}


def solve_case(case):
    stack, w, options = CASES[case]
    result = scatter(stack, [w], [stack.freq_ghz], **options)
    return {name: values[0, 0] for name, values in result.items()}


@pytest.mark.filterwarnings("ignore:the copper is 0.70 as thick")
@pytest.mark.parametrize("case", CASES)
def test_the_record_holds(case):
    rows = {row.pop("case"): row for row in csv.DictReader(RECORD.read_text().splitlines())}
    recorded = {name: complex(text) for name, text in rows[case].items()}
    assert solve_case(case) == pytest.approx(recorded, abs=1e-8)


if __name__ == "__main__":
    lines = ["case,t,r,t_cross,r_cross,lobes"]
    for case in CASES:
        lines.append(",".join([case, *(f"{x:z.11f}" for x in solve_case(case).values())]))
    RECORD.write_text("\n".join(lines) + "\n")
