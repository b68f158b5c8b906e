"""The backbone on a CPU, against a plain restatement around the defining loop."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, copy_out
from torch.profiler import profile

from kernels import Weights, loop
from mamba import Backbone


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
    model = Backbone(rescale=True)
    assert sum(weight.numel() for weight in model.parameters()) == 6 * 825_496 + 256
    for layer in model.layers:
        assert layer.A_log.exp().min() >= 1 and layer.A_log.exp().max() <= 16
        assert F.softplus(layer.dt_bias).min() >= 0.001 and F.softplus(layer.dt_bias).max() <= 0.1
        for linear, fan_in in (
            (layer.w_in, 256),
            (layer.w_out, 512 * 6),
            (layer.w1, 256),
            (layer.w2, 512 * 6),
        ):
            assert linear.weight.abs().max().item() == pytest.approx(fan_in**-0.5, rel=1e-3)


@pytest.mark.parametrize("batch, L", [(1, 1), (1, 5), (3, 1), (37, 5), (2, 16), (2, 17), (2, 130)])
def test_outputs_and_gradients(model, batch, L):
    h, seed = torch.randn(batch, L, 20, requires_grad=True), torch.randn(batch, L, 20)
    got, want = (
        [y, *torch.autograd.grad(y, [h, *model.parameters()], seed)]
        for y in (model(h), definition(model, h))
    )
    for a, b in zip(got, want, strict=True):
        assert (a - b).abs().max() <= 1e-4 * b.abs().max() + 1e-6


@pytest.mark.parametrize(
    "past, steps, promised", [(1, 8, 8), (3, 4, 4), (14, 5, 5), (1, 20, 0), (2, 9, 3), (130, 3, 0)]
)
def test_stepping_equals_the_full_pass_twice_running(model, past, steps, promised):
    prefix, tokens, target = (
        torch.randn(3, past, 20),
        torch.randn(5, steps, 20),
        torch.tensor([2, 0, 0, 1, 2]),
    )
    want = model(torch.cat([prefix[target], tokens], 1))[:, past - 1 :]
    for _ in range(2):
        last, cache = model.prefill(prefix, target, promised)
        got = torch.stack(
            [last[target], *(model.step(token, cache) for token in tokens.unbind(1))], 1
        )
        torch.testing.assert_close(got, want, atol=1e-4, rtol=0)


def test_a_step_costs_the_same_after_2048_tokens_as_after_32(model):
    def work(past):
        """Every operation of one step, with the shapes of its arguments."""
        _, cache = model.prefill(torch.randn(2, past, 20))
        with profile(record_shapes=True) as profiler:
            model.step(torch.randn(2, 20), cache)
        return [(event.name, event.input_shapes) for event in profiler.events()]

    assert work(32) == work(2048) != []


def test_autocast_converts_all_matrices_by_one_call_each_way(model):
    with profile(record_shapes=True) as profiler, torch.autocast("cpu", cache_enabled=False):
        model(torch.randn(3, 5, 20)).sum().backward()
    shapes = [list(matrix.shape) for matrix in model.projections()]
    events = [(event.name, event.input_shapes[:1]) for event in profiler.events()]
    assert [name for name, _ in events].count("aten::_foreach_copy_") == 2
    assert not any(("aten::_to_copy", [shape]) in events for shape in shapes)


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
    with pytest.raises(ValueError, match=r"\(2, 20\).*cache's 1 samples"):
        model.step(torch.randn(2, 20), cache)


SCAN = """
import torch
x = torch.ones(1, 3, 1, 1, requires_grad=True)
ones = torch.ones(1, 3, 1)
y, state = kernels.scan(x, ones, torch.zeros(1), ones, ones)
y.sum().backward()
assert y.flatten().tolist() == [1, 2, 3] and x.grad.flatten().tolist() == [3, 2, 1]
assert state.item() == 3
"""
WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None
import torch, kernels, mamba
mamba.Backbone(20, 1, 7, 10, 33)(torch.randn(2, 5, 20)).sum().backward()
"""
# The mixer of transformers is an independent implementation, so it is a yardstick as well.
BESIDE_TRANSFORMERS = """
from ssm.mamba import Backbone
import torch
from transformers import Mamba2Config, Mamba2Model
from ssm import kernels

sizes = dict(hidden_size=16, num_heads=4, head_dim=8, state_size=8, n_groups=1, chunk_size=8)
theirs = Mamba2Model(Mamba2Config(**sizes, num_hidden_layers=1, vocab_size=4)).layers[0].mixer
ours = Backbone(16, 1, 8, 8, 16).layers[0]
theirs.load_state_dict({
    "in_proj.weight": ours.w_in.weight, "out_proj.weight": ours.w_out.weight,
    "conv1d.weight": ours.conv.T[:, None], "conv1d.bias": ours.conv_bias,
    "dt_bias": ours.dt_bias, "A_log": ours.A_log, "D": ours.D, "norm.weight": ours.gain,
})
u = torch.randn(2, 20, 16)
y = ours.w_out(kernels.backend(u).mixer(ours.w_in(u), ours.mixer_weights()))
torch.testing.assert_close(y, theirs(u), atol=1e-4, rtol=0)
"""


def python(code, folder, **env):
    env = os.environ | {"PYTHONPATH": "", **env}
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_the_kernels_copied_out_under_another_name(tmp_path):
    shutil.copytree(ROOT / "kernels", tmp_path / "my_scan")
    said = python("import my_scan as kernels" + SCAN, tmp_path, TRITON_INTERPRET="1")
    assert "fallback" not in said or not find_spec("triton")


def test_the_backbone_copied_out_says_once_that_triton_is_missing(tmp_path):
    copy_out(tmp_path, "kernels", "mamba.py")
    said = python(WITHOUT_TRITON + SCAN, tmp_path, TRITON_INTERPRET="1")  # asks for Triton
    assert said.count("\n") == 1 and "fallback" in said and "Triton cannot be imported" in said


def test_the_backbone_copied_into_a_project_that_imports_transformers(tmp_path):
    if not find_spec("transformers"):
        pytest.skip("transformers is not installed")
    (tmp_path / "ssm").mkdir()
    copy_out(tmp_path / "ssm", "kernels", "mamba.py")
    python(BESIDE_TRANSFORMERS, tmp_path, CUDA_VISIBLE_DEVICES="-1")
