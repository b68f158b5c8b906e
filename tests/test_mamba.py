"""The backbone on a CPU, against a plain restatement around the defining loop."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

from kernels import Weights, loop
from mamba import Backbone

ROOT = Path(__file__).parents[1]


@pytest.fixture
def model():
    torch.manual_seed(0)
    model = Backbone(20, 2, 7, 10, 33, eps=1e-4)
    for weight in model.parameters():  # gains of 1 and small time steps would hide mistakes
        if weight.ndim == 1:
            weight.data.normal_(0.5, 0.5)
    return model


def definition(model, h):
    for layer in model.layers:
        w = Weights(layer.conv, layer.conv_bias, layer.dt_bias, layer.A_log, layer.D, layer.gain)
        h = h + layer.w_out(loop.mixer(layer.w_in(F.rms_norm(h, [20], layer.mixer_gain, 1e-4)), w))
        v, q = layer.w1(F.rms_norm(h, [20], layer.mlp_gain, 1e-4)).chunk(2, -1)
        h = h + layer.w2(v * F.silu(q))
    return F.rms_norm(h, [20], model.gain, 1e-4)


def test_the_papers_size_and_initial_values():
    torch.manual_seed(0)
    model = Backbone(256, 6, 64, 64, 512, rescale=True)
    assert sum(weight.numel() for weight in model.parameters()) == 6 * 825_496 + 256
    for layer in model.layers:
        assert layer.A_log.exp().min() >= 1 and layer.A_log.exp().max() <= 16
        assert F.softplus(layer.dt_bias).min() >= 0.001 and F.softplus(layer.dt_bias).max() <= 0.1
        for linear, fan_in in ((layer.w_in, 256), (layer.w_out, 512 * 6), (layer.w1, 256), (layer.w2, 512 * 6)):
            assert linear.weight.abs().max().item() == pytest.approx(fan_in**-0.5, rel=1e-3)


@pytest.mark.parametrize("batch, L", [(1, 1), (1, 5), (3, 1), (37, 5), (2, 16), (2, 17), (2, 130)])
def test_outputs_and_gradients(model, batch, L):
    h, seed = torch.randn(batch, L, 20, requires_grad=True), torch.randn(batch, L, 20)
    got, want = ([y, *torch.autograd.grad(y, [h, *model.parameters()], seed)] for y in (model(h), definition(model, h)))
    for a, b in zip(got, want, strict=True):
        assert (a - b).abs().max() <= 1e-4 * b.abs().max() + 1e-6


@pytest.mark.parametrize("past, steps", [(1, 8), (3, 4), (14, 5)])
def test_stepping_equals_the_full_pass_twice_running(model, past, steps):
    prefix, tokens, target = torch.randn(3, past, 20), torch.randn(5, steps, 20), torch.tensor([2, 0, 0, 1, 2])
    want = model(torch.cat([prefix[target], tokens], 1))[:, past - 1 :]
    for _ in range(2):
        last, cache = model.prefill(prefix, target, steps)
        got = torch.stack([last[target], *(model.step(token, cache) for token in tokens.unbind(1))], 1)
        torch.testing.assert_close(got, want, atol=1e-4, rtol=0)


@pytest.mark.parametrize("batch", [0, 100_000])
@torch.no_grad()
def test_extreme_batches(model, batch):
    h = torch.randn(batch, 5, 20)
    torch.testing.assert_close(model(h)[::9999], model(h[::9999]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("L", [5, 20])
def test_reduced_precision_stays_close_and_finite(model, dtype, L):
    h = 30 * torch.randn(8, L, 20)
    with torch.autocast("cpu", dtype):
        y = model(h)
    torch.testing.assert_close(y, model(h), atol=0.02, rtol=0)
    y.sin().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_misuse_is_refused(model):
    with pytest.raises(ValueError, match="head_dim 16"):
        Backbone(20, 1, 4, 16, 8)
    with pytest.raises(ValueError, match="width, 20"):
        model(torch.randn(1, 5, 21))
    with pytest.raises(IndexError):
        model.prefill(torch.randn(2, 3, 20), torch.tensor([2]), 1)
    _, cache = model.prefill(torch.randn(2, 3, 20), torch.tensor([1]), 1)
    with pytest.raises(ValueError, match="of 2 samples"):
        model.step(torch.randn(2, 20), cache)
    model.step(torch.randn(1, 20), cache)
    with pytest.raises(ValueError, match="step 2"):
        model.step(torch.randn(1, 20), cache)


SCAN = """
import torch, kernels
x = torch.ones(1, 3, 1, 1, requires_grad=True)
y, state = kernels.scan(x, torch.ones(1, 3, 1), torch.zeros(1), torch.ones(1, 3, 1), torch.ones(1, 3, 1))
y.sum().backward()
assert y.flatten().tolist() == [1, 2, 3] and x.grad.flatten().tolist() == [3, 2, 1] and state.item() == 3
"""
WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None
import torch, mamba
mamba.Backbone(20, 1, 7, 10, 33)(torch.randn(2, 5, 20)).sum().backward()
"""


@pytest.mark.parametrize("files, code", [([], SCAN), (["mamba.py"], WITHOUT_TRITON + SCAN)], ids=["kernels", "mamba"])
def test_copied_out_alone(tmp_path, files, code):
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    for name in files:
        shutil.copy(ROOT / name, tmp_path)
    env = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": ""}  # asks for Triton, as a GPU would
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)
