"""The stand-ins for causal-conv1d against a plain loop, called as mamba-ssm calls them."""

import pytest
import torch
import torch.nn.functional as F

from benchmarks import convolution

CHANNELS = 8
COLUMNS = slice(3, 3 + CHANNELS)  # the peer passes slices of its input projection


@pytest.fixture
def stand_ins(monkeypatch):
    """Traced whole, as for a GPU, but with no code generated: that takes many seconds."""
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **how: compile(f, backend="aot_eager", **how))
    yield convolution.StandIns()
    torch.compiler.reset()


def inputs(L):
    torch.manual_seed(0)
    x = torch.randn(2, L, 16)[..., COLUMNS].mT
    return [t.requires_grad_() for t in (x, torch.randn(CHANNELS, 4), torch.randn(CHANNELS))]


def loop(x, weight, bias):
    outputs = []
    for t in range(x.shape[2]):
        total = bias
        for lag in range(min(t + 1, 4)):
            total = total + weight[:, 3 - lag] * x[:, :, t - lag]
        outputs.append(F.silu(total))
    return torch.stack(outputs, 2)


@pytest.mark.parametrize("L", [1, 7])
def test_both_paths_give_the_loops_outputs_and_gradients(stand_ins, L):
    x, weight, bias = inputs(L)
    wanted = loop(x, weight, bias)
    dy = torch.randn(2, L, CHANNELS).mT
    gradients = torch.autograd.grad(wanted, (x, weight, bias), dy)

    y = stand_ins.causal_conv1d_fn(x, weight, bias=bias, activation="silu", seq_idx=None)
    torch.testing.assert_close(y, wanted)
    torch.testing.assert_close(torch.autograd.grad(y, (x, weight, bias), dy), gradients)
    assert y.mT.is_contiguous()

    dproj = torch.zeros(2, L, 16)
    dx = dproj[..., COLUMNS].mT
    with torch.no_grad():
        y = stand_ins.causal_conv1d_fwd_function(x, weight, bias, None, None, None, True)
        got = stand_ins.causal_conv1d_bwd_function(
            x, weight, bias, dy, None, None, None, dx, False, True
        )
    torch.testing.assert_close(y, wanted)
    torch.testing.assert_close(tuple(got), gradients)
    torch.testing.assert_close(dx, gradients[0])  # the peer counts on its being written in place
    assert dproj.count_nonzero() == dx.numel()


@torch.no_grad()
def test_token_by_token(stand_ins):
    x, weight, bias = inputs(6)
    window = torch.zeros(2, 4, CHANNELS).mT
    y = [stand_ins.causal_conv1d_update(t, window, weight, bias, "silu") for t in x.unbind(2)]
    torch.testing.assert_close(torch.stack(y, 2), loop(x, weight, bias))
    assert torch.equal(window, x[..., -4:])


@torch.no_grad()
def test_more_shapes_than_torch_compiles_by_default(stand_ins):
    weight = torch.randn(CHANNELS, 4)
    for batch in range(1, 11):
        x = torch.randn(batch, 1, CHANNELS).bfloat16().mT
        assert stand_ins.causal_conv1d_fn(x, weight, weight[:, 0], "silu").dtype == torch.bfloat16
