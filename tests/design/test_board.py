"""Tables for a band, rings of like cells, the stacks that board.py builds, and the command."""

import tomllib
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from conftest import QUICK_SCREENING, refusal

import cell
import mom
from cell import PAPER, Rules
from common import responses
from common.errors import BadInput
from design import band_table, laminates, likeness, screening, stacks
from design.band_table import Case
from design.search import Found
from design.tolerances import Tolerances
from transmitarray import assembly, choice

SPEC = stacks.Specification(
    (9.7, 10.3),
    laminates.find("rogers ro-4003c"),
    4,
    Rules(0.15, 0.2),
    0.035,
    Tolerances(0.0254, 0.01, 0.05),
)
OPTIONS = "--band-ghz 9.7 10.3 --laminate RO4003C --layers 3 --min-trace-mm 0.15 --min-gap-mm 0.15"


@pytest.mark.parametrize("seed", range(3))
def test_the_cheapest_ring_is_the_cheapest_of_all(seed):
    sizes = (3, 4, 2, 3)
    rng = np.random.default_rng(seed)
    costs = [rng.random((sizes[n], sizes[(n + 1) % 4])) for n in range(4)]

    def total(ring):
        return sum(costs[n][ring[n], ring[(n + 1) % 4]] for n in range(4))

    assert total(likeness.cheapest_ring(costs)) == min(map(total, product(*map(range, sizes))))


def test_a_common_shift_is_found_and_costs_nothing():
    rng = np.random.default_rng(0)
    shift = np.where(np.arange(4000) % 3, rng.uniform(0, 2, 4000), 0.8)
    t = np.exp(1j * (rng.uniform(0, 2 * np.pi, (4000, 1)) + np.outer(shift, [0, -1, 1])))
    found = Found(np.zeros((4000, 1)), t)
    table = band_table.Candidates(*found, band_table.best_shifts(found, 36, None)).table(36)
    assert band_table.loss_db(table.t).max() < 0.02


def test_a_table_for_a_band_beats_one_for_its_middle():
    stack = stacks.stack_at(SPEC, stacks.Point(True, 3, 2, 3), 8)
    band = [Case(10.0), Case(9.3), Case(10.7)]
    losses = []
    for cases in (band[:1], band):
        found = band_table.candidates(
            stack, cases, np.zeros((0, 4)), 20_000, 36, np.random.default_rng(0)
        )
        losses.append(
            band_table.loss_db(band_table.labels_of(stack, band, found.table(36).w)).max()
        )
    assert losses[1] < losses[0] - 0.1


@pytest.mark.parametrize("point", [(False, 0, 0, 0), (False, 3, 2, 5), (True, 5, 4, 0)], ids=str)
def test_a_stack_is_of_stock_keeps_the_rules_and_is_its_own_file(point):
    stack = stacks.stack_at(SPEC, stacks.Point(*point), 20)
    text = stacks.as_toml(stack, ["a\nperiod = 1"])
    assert cell.parse_stack(tomllib.loads(text), "it") == stack
    cell.check_design(stack, "it", np.array([10.3]))
    assert choice.keeps_rules(stack, stack.legs[:, None].repeat(4, axis=1)).all()
    assert np.array_equal(stack.etchable_legs, stack.legs) and not mom.caveats(stack, 10.3)
    cores_mm = {round(row.mm, 4) for row in assembly.rows_of(stack) if row.kind == "core"}
    assert cores_mm <= {round(core.thickness, 4) for core in SPEC.laminate.cores}


def test_the_rules_bound_the_legs_as_the_outlines_do():
    stack = replace(PAPER, cross=replace(PAPER.cross, leg_min=1, leg_max=108), rules=Rules(3, 3.5))
    passes = choice.keeps_rules(stack, stack.legs[:, None].repeat(5, axis=1))
    assert np.array_equal(stack.etchable_legs, stack.legs[passes]) and not passes[[0, -1]].any()
    passes = choice.keeps_rules(PAPER, PAPER.legs[:, None].repeat(5, axis=1))
    assert np.array_equal(PAPER.etchable_legs, PAPER.legs[passes]) and passes[0] and not passes[1]
    with pytest.raises(BadInput, match="min_trace = 5 and min_gap = 4 forbid"):
        cell.parse_stack({**PAPER.as_dict(), "rules": {"min_trace": 5, "min_gap": 4}}, "it")


@pytest.mark.slow
def test_the_command_writes_a_table_that_loses_what_it_says(call, tmp_path, monkeypatch):
    for name, value in QUICK_SCREENING.items():
        monkeypatch.setattr(screening, name, value)
    own = tmp_path / "mine.toml"
    bond = "bond = { mil = 4, eps_r = 3, tan_delta = 0 }"
    own.write_text(f"[Mine]\neps_r = 3\ntan_delta = 0.002\ncores_mil = [60, 30]\n{bond}")
    printed = call(
        "board.py", *OPTIONS.split(), "--laminate", own, "--air-gaps", "--out", tmp_path / "b"
    )
    stack = cell.load_stack(tmp_path / "b/stack.toml")
    lut = responses.load(tmp_path / "b/lut.npz", stack)
    t = mom.solve(stack, lut.w, [9.7, 10, 10.3]).t
    loss_db = -20 * np.log10(abs(np.exp(-1j * np.radians(np.arange(0, 360, 5))) @ t) / 72)
    assert f"loses {loss_db[1]:.2f} dB in mid-band, {loss_db.max():.2f} over" in printed
    assert "No stack was found" in printed and "more layers" in printed
    assert choice.load_lut(tmp_path / "b/lut.npz").stack.rules == (0.15, 0.15)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--laminate cardboard", "none of RO4003C"),
        ("--band-ghz 10 9", "must rise"),
        ("--min-trace-mm 5", "leave no room"),
        ("--reflectarray", "reflectarrays are not designed"),
        ("--cell patch", "--cell patch is not designed"),
    ],
)
def test_refusals(tmp_path, options, cause):
    assert cause in refusal("board.py", *OPTIONS.split(), *options.split(), "--out", tmp_path / "b")
    assert not (tmp_path / "b").exists()
