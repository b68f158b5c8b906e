"""The paper's networks, decoding and metrics, against their definitions."""

import runpy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from conftest import ROOT

import decode
import generator
import surrogate
from cell import PAPER
from circuit.generator import SmoothGenerator
from common import cells, device
from common.errors import BadInput
from common.sizes import PAPER_BACKBONE, SIZES, SMOKE_BACKBONE

AT_20 = np.array([20.0])
GENERATORS = [generator.ARMamba, SmoothGenerator]
TARGETS = 0.9 * np.exp(1j * np.arange(700))


def test_the_full_size_is_the_papers():
    band = np.linspace(18, 22, 41)
    assert surrogate.BiMamba(PAPER, AT_20, PAPER_BACKBONE).parameter_count() == 5_219_225
    assert surrogate.BiMamba(PAPER, band, PAPER_BACKBONE).parameter_count() == 5_229_465
    # 5.00M with the tied embeddings counted twice
    assert generator.ARMamba(PAPER, PAPER_BACKBONE).parameter_count() == 4_974_736


@pytest.mark.parametrize("network", GENERATORS)
def test_greedy_decoding_follows_the_full_pass(network):
    device.seeded(0)
    model = network(PAPER, SIZES["small"].surrogate.backbone).to(device.best())
    w = decode.sample(model, TARGETS, 3, top_k=1)
    tokens, targets = model.examples(PAPER.tokens(w[:, 2]), TARGETS)
    logits = generator.teacher_forced(model, tokens.long(), targets)
    assert (
        logits.max(-1).values - logits.gather(-1, tokens.long()[..., None])[..., 0]
    ).max() < 0.02
    assert (w[:, 0] == w[:, 1]).all()


@pytest.mark.parametrize("network", GENERATORS)
def test_limits_hold_while_sampling(network):
    device.seeded(0)
    allowed = [[0, *range(4, 81)], [*range(11)], [33], [70, 75, 80], [4, 5, 6]]
    model = network(PAPER, SMOKE_BACKBONE).to(device.best())
    (w,) = decode.sample(model, np.array([0.9]), 5000, 512, 1, allowed)
    assert [np.unique(legs).tolist() for legs in w.T] == allowed


@pytest.mark.parametrize(
    ("top_k", "top_p", "expected"),
    [
        (9, 1, [0.1, 0.5, 0.15, 0.25]),
        (2, 1, [0, 2 / 3, 0, 1 / 3]),
        (9, 0.8, [0, 5 / 9, 1 / 6, 5 / 18]),
        (1, 1, [0, 1, 0, 0]),
    ],
)
def test_policies_draw_what_they_should(top_k, top_p, expected):
    device.seeded(0)
    drawn = decode.pick(torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(50_000, -1), top_k, top_p)
    assert np.allclose(np.bincount(drawn[:, 0], minlength=4) / 50_000, expected, atol=0.01)


@pytest.mark.parametrize("kind", ["generator", "surrogate"])
def test_an_overflow_of_float16_gives_the_float32_result_and_nan_gives_none(kind, capsys):
    device.seeded(0)
    if kind == "generator":
        model = generator.ARMamba(PAPER, SMOKE_BACKBONE)
    else:
        model = surrogate.BiMamba(PAPER, AT_20, SMOKE_BACKBONE)

    def answer():
        if kind == "generator":
            return decode.sample(model, TARGETS[:9], 1, top_k=1)
        return model.predict(cells.uniform(PAPER, 9, np.random.default_rng(0)))

    model.backbone.layers[0].w1.weight.data *= 1e4
    in_float32 = answer()
    with patch.object(device, "precision", return_value=torch.float16):
        assert np.array_equal(answer(), in_float32)
    assert capsys.readouterr().err.count("float16 overflowed") == 1
    model.backbone.gain.data[0] = torch.nan
    with pytest.raises(BadInput, match="gives NaN"):
        answer()


def test_the_papers_metrics_against_their_definitions():
    metrics = runpy.run_path(str(ROOT / "eval.py"))
    w = cells.uniform(PAPER, 30, np.random.default_rng(0))
    distances = [abs(a - b).mean() for i, a in enumerate(w) for b in w[:i]]
    assert metrics["diversity"](w) == pytest.approx(np.mean(distances))
    off_deg = np.array([-4.9, 4.9, 5.1, 0])
    t2 = np.array([0.86, 0.99, 0.9, 0.85])
    t = np.sqrt(t2) * np.exp(1j * np.radians(np.arange(0, 360, 5)[:, None] + off_deg))
    succeeded = metrics["successes"](t, np.full(72, 0.9))
    assert (succeeded == [True, True, False, False]).all()
    assert (metrics["success_rate"](succeeded) == 0.5).all()
