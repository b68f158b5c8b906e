"""Each Mamba learns, with no circuit or search between it and the judge, on three layers."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch

import decode
import finetune
import generator
import layers_sa
import surrogate
from cell import PAPER
from circuit import sizes
from circuit.generator import train_default
from circuit.surrogate import CircuitSurrogate
from common import cells, device, phases
from common.responses import Response
from common.sizes import SMOKE_BACKBONE, Training, narrow

STACK = replace(PAPER, cross=replace(PAPER.cross, leg_step=4.0), layers=PAPER.layers[:5])
AT_20 = np.array([20.0])
PLAN = Training(narrow(32, layers=1), batch=128, rate=1e-2, steps=1000)
rough = partial(layers_sa.transmission, STACK)


def labelled(count, seed, turn_deg=0):
    """Semianalytical cells. A turn of their phases stands in for another solver."""
    w = cells.uniform(STACK, count, np.random.default_rng(seed))
    w = w[cells.distinct(w)]
    t = rough(w) * np.exp(1j * np.radians(turn_deg))
    return Response(STACK, w, AT_20, t[:, None], {})


@pytest.fixture(scope="module")
def sa():
    return labelled(12_000, seed=0)


@pytest.fixture(scope="module")
def pretrained(sa):
    device.seeded(0)
    model = surrogate.pretrain(sa, PLAN)
    model.meta = {"size": "small", "rate": PLAN.rate}
    return model


def unseen_cells(sa, turn_deg=0):
    test = labelled(3000, seed=1, turn_deg=turn_deg)
    return test.subset(cells.unseen(test.w, sa.w))


def mse(model, data):
    with torch.no_grad():
        return surrogate.forward_loss(model, *model.examples(data.w, data.t)).item()


def success_rate(model, judge, targets):
    """Eq. 9, of 16 raw samples for each target."""
    t = judge(np.concatenate(decode.sample(model, targets, 16))).reshape(-1, 16)
    in_phase = phases.miss_deg(t, phases.phase_deg(targets)[:, None]) <= 5
    return np.mean(in_phase & (np.abs(t) ** 2 >= 0.95 * np.abs(targets[:, None]) ** 2))


@pytest.mark.slow
def test_the_surrogate_learns_by_regression(sa, pretrained):
    test = unseen_cells(sa)
    variance = surrogate.encode(torch.tensor(test.t)).var(0).mean().item()
    assert mse(pretrained, test) < 0.06 * variance


@pytest.mark.slow
def test_the_surrogate_follows_another_solver_and_rehearsal_keeps_the_first(sa, pretrained):
    def calibrated():
        device.seeded(0)
        model = deepcopy(pretrained)
        finetune.rehearse(sa, model, labelled(600, seed=2, turn_deg=20), None)
        return model

    other = unseen_cells(sa, turn_deg=20)
    rehearsed = calibrated()
    assert mse(rehearsed, other) < 0.5 * mse(pretrained, other)
    with patch.object(finetune, "LAMBDA_SA", 0), patch.object(finetune, "FW_VALIDATION_WEIGHT", 1):
        forgetful = calibrated()
    assert mse(rehearsed, unseen_cells(sa)) < 0.85 * mse(forgetful, unseen_cells(sa))


@pytest.mark.slow
def test_the_papers_generator_learns_to_meet_its_targets(pretrained):
    model, _, t = generator.train_paper(pretrained, PLAN, 8192, device.seeded(0))
    held_out = t[: generator.VALIDATION_CELLS]
    targets = held_out[np.abs(held_out) ** 2 > 0.7]
    untrained = generator.ARMamba(STACK, PLAN.backbone).to(device.best())
    assert success_rate(untrained, pretrained.label, targets) < 0.02
    assert success_rate(model, pretrained.label, targets) > 0.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_the_default_generator_learns_to_meet_its_targets(dtype):
    """float16 is how cards before sm_80 train."""
    rng = device.seeded(0)
    size = replace(sizes.SMALL, generator=PLAN._replace(rate=1.5e-2, steps=600), corpus_cells=8192)
    teacher = CircuitSurrogate(STACK, AT_20, SMOKE_BACKBONE)
    teacher.circuit.fill(layers_sa.coupling, layers_sa.loads(STACK, AT_20))
    with patch.object(device, "precision", return_value=dtype):
        teacher.to(device.best())
        model, _, t = train_default(teacher, rough, generator.inverse_loss, size, rng)
    best_t2 = phases.envelope(t, 360)[phases.TABLE_DEG]
    targets = phases.polar(0.95 * best_t2, phases.TABLE_DEG)[best_t2 > 0.5]
    assert success_rate(model, rough, targets) > 0.4


@pytest.mark.slow
def test_the_readmes_figures(call, tmp_path):
    call("pipeline.py", "--size", "small", "--dir", tmp_path)
    lines = (tmp_path / "eval.md").read_text().splitlines()
    rows = {row[1].strip(): row[2:] for row in (line.split("|") for line in lines) if row[1:]}
    assert float(rows["top-k 20"][1]) > 0.97  # success by the solver
    assert float(rows["polished"][5]) > 0.87  # the least |T|^2
    assert float(rows["Bi-Mamba, this run"][2].split("/")[0]) < 0.05  # degrees
