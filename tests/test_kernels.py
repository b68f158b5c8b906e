"""The fallback and the Triton kernels against the loop in float64: outputs and every gradient.

With a GPU the kernels run on it. Without, they run in Triton's interpreter, which must be switched
on before Triton is first imported. So each check is sent to a second process.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import kernels
from kernels import Weights, fallback, loop, trial
from mamba import Backbone

GPU = torch.cuda.is_available() and kernels.backend(torch.zeros(1, device="cuda")) is not fallback
fp32, fp16, bf16 = torch.float32, torch.float16, torch.bfloat16
TOLERANCE = {
    fp32: 2e-5,
    fp16: 4e-3,
    bf16: 3e-2,
}  # of the largest value; about four roundings in 16 bits
needs_gpu = pytest.mark.skipif(not GPU, reason="too large or not supported in Triton's interpreter")


def start_interpreter():
    os.environ["TRITON_INTERPRET"] = "1"
    np.seterr(over="ignore")  # exp may overflow on its way to a sigmoid of 0


def on_triton(check, *args):
    from kernels import common, fused

    device = "cuda" if GPU else "cpu"
    assert kernels.backend(torch.zeros(1, device=device)) is fused
    torch.manual_seed(0)
    # Two programs make even a small batch go round the loops that sum parameter gradients.
    # And with no trial, a wrong kernel cannot hide behind the fallback.
    with (
        patch.object(common, "PROGRAMS", common.PROGRAMS if GPU else 2),
        patch.object(trial, "passes", lambda *_: True),
    ):
        check(fused, device, *args)


@pytest.fixture(scope="module")
def triton():
    if not find_spec("triton"):
        pytest.skip("Triton is not installed")
    if GPU:
        yield on_triton
        return
    with ProcessPoolExecutor(1, get_context("spawn"), start_interpreter) as pool:
        yield lambda *job: pool.submit(on_triton, *job).result()


@pytest.fixture(params=["fallback", "triton"])
def run(request):
    torch.manual_seed(0)
    return (
        request.getfixturevalue("triton")
        if request.param == "triton"
        else lambda f, *args: f(fallback, "cpu", *args)
    )


def assert_close(got, want, tolerance, name=""):
    assert got.shape == want.shape, name
    error, size = (got.to(want) - want).abs().max().item(), want.abs().max().item()
    assert error <= tolerance * max(size, 1e-2), f"{name}: error {error:.2g} in {size:.2g}"


def scattered(t):
    """The same values, with no stride that a kernel could assume and NaN between them."""
    return torch.stack([t, torch.full_like(t, torch.nan)], -1)[..., 0]


def compare(function, definition, inputs, device, tolerance, layout=torch.clone):
    ours = [layout(t.to(device)).requires_grad_() for t in inputs]
    exact = [t.to(device, torch.float64).requires_grad_() for t in inputs]
    got, want = ([y] if torch.is_tensor(y) else y for y in (function(*ours), definition(*exact)))
    seeds = [layout(torch.randn_like(y)) for y in got]
    got_grads = torch.autograd.grad(got, ours, seeds)
    want_grads = torch.autograd.grad(want, exact, [d.double() for d in seeds])
    for kind, pairs in (("output", (got, want)), ("gradient", (got_grads, want_grads))):
        for i, (a, b) in enumerate(zip(*pairs, strict=True)):
            assert_close(a, b, tolerance, f"{kind} {i}")


def mixer_inputs(batch, L, H, P, N, dtype=fp32, scale=1):
    conv, proj = H * P + 2 * N, scale * torch.randn(batch, L, 2 * H * P + 2 * N + H)
    weights = (
        torch.randn(4, conv) / 2,
        torch.randn(conv),
        torch.randn(H) - 1,
        torch.randn(H),
        torch.randn(H),
    )
    return proj.to(dtype), *weights, torch.randn(H * P)


def scan_inputs(batch, L, H, P, N, dtype=fp32, scale=1):
    x, B, C = (scale * torch.randn(batch, L, *shape).to(dtype) for shape in ((H, P), (N,), (N,)))
    dt, A = F.softplus(scale * torch.randn(batch, L, H) - 3), -torch.logspace(-1, 1, H)
    return x, dt, A, B, C, torch.randn(batch, H, P, N)


def check_mixer(ops, device, sizes, dtype=fp32, scale=1, layout=torch.clone):
    ours, definition = (lambda proj, *w, f=f: f(proj, Weights(*w)) for f in (ops.mixer, loop.mixer))
    compare(
        ours,
        definition,
        mixer_inputs(*sizes, dtype, scale),
        device,
        TOLERANCE[dtype] * scale**2,
        layout,
    )


def check_scan(ops, device, sizes, dtype=fp32, scale=1, layout=torch.clone, arguments=6):
    inputs = scan_inputs(*sizes, dtype, scale)[:arguments]
    compare(ops.scan, loop.scan, inputs, device, TOLERANCE[dtype] * scale**2, layout)


def test_the_loop_is_the_published_mixer():
    """Conv1d, then the dual form written out, against the recurrence."""
    torch.manual_seed(0)
    proj, *w = (t.double() for t in mixer_inputs(2, 6, 3, 4, 5))
    w, (z, raw, dt) = Weights(*w), proj.split([12, 22, 3], -1)
    conv = F.conv1d(raw.mT, w.conv.T[:, None], w.conv_bias, padding=3, groups=22)[..., :6].mT
    (x, B, C), dt = F.silu(conv).split([12, 5, 5], -1), F.softplus(dt + w.dt_bias)
    x, c = x.view(2, 6, 3, 4), (-w.A_log.exp() * dt).cumsum(1)
    y = torch.einsum(
        "bts,btsh,bsh,bshp->bthp", (C @ B.mT).tril(), (c[:, :, None] - c[:, None]).exp(), dt, x
    )
    g = (y + w.D[:, None] * x).flatten(2) * z * z.sigmoid()
    assert_close(
        loop.mixer(proj, w), g / (g.square().mean(-1, keepdim=True) + 1e-5).sqrt() * w.gain, 1e-12
    )


# (batch, L, heads, head_dim, state): the paper's two; width 20;
# the longest fused; then through the chunked scan
MIXERS = [
    (1, 5, 8, 64, 64),
    (1, 7, 2, 64, 64),
    (3, 5, 5, 8, 7),
    (1, 1, 1, 1, 1),
    (1, 8, 3, 6, 3),
    (2, 11, 2, 5, 3),
]


@pytest.mark.parametrize("sizes", [*MIXERS, (1, 40, 2, 4, 3)], ids=str)
def test_mixer(run, sizes):
    run(check_mixer, sizes)


@pytest.mark.parametrize(
    "L", [1, 2, 16, 17, 64, 65]
)  # float32 chunks hold 16 tokens in Triton and 64 in the fallback
def test_scan_with_padding(run, L):
    run(check_scan, (2, L, 2, 5, 3))


@pytest.mark.parametrize("sizes", [(1, 20, 2, 70, 17), (1, 3, 1, 4, 130)], ids=str)
def test_scan_of_heads_and_states_larger_than_a_tile(run, sizes):
    run(check_scan, sizes)


def test_scan_from_no_state(run):
    run(check_scan, (1, 40, 2, 16, 16), fp32, 1, torch.clone, 5)


@pytest.mark.parametrize("dtype", [fp16, pytest.param(bf16, marks=needs_gpu)], ids=str)
@pytest.mark.parametrize("L, N", [(64, 16), (65, 16), (130, 16), (70, 100)])
def test_scan_in_reduced_precision(run, dtype, L, N):
    run(check_scan, (1, L, 2, 16, N), dtype)


@pytest.mark.parametrize("dtype", [fp16, bf16], ids=str)
def test_mixer_in_reduced_precision(triton, dtype):
    triton(check_mixer, (2, 5, 2, 8, 4), dtype)


@pytest.mark.parametrize("check, L", [(check_mixer, 5), (check_scan, 40)])
def test_large_inputs_give_no_nan(run, check, L):
    run(check, (2, L, 2, 4, 3), fp32, 30)


@pytest.mark.parametrize("check, L", [(check_mixer, 3), (check_scan, 20)])
def test_any_strides(run, check, L):
    run(check, (2, L, 2, 4, 3), fp32, 1, scattered)


def check_rows(ops, device, rows, width):
    def add_norm(h, update, gain):
        return h + update, F.rms_norm(h + update, [width], gain, 1e-4)

    h, vq = torch.randn(2, rows, 3, width), torch.randn(rows, 3, 2 * width)
    compare(
        lambda *a: ops.add_norm(*a, 1e-4),
        add_norm,
        (*h, torch.randn(width)),
        device,
        1e-5,
        scattered,
    )
    compare(
        ops.gate,
        lambda vq: vq[..., :width] * F.silu(vq[..., width:]),
        [vq],
        device,
        1e-5,
        scattered,
    )


@pytest.mark.parametrize("rows, width", [(1, 20), (15, 256), (1, 2100)])
def test_norm_and_gate(run, rows, width):
    run(check_rows, rows, width)


def pair_of_backbones(device, *sizes):
    ours, exact = Backbone(*sizes).to(device), Backbone(*sizes).to(device, torch.float64)
    exact.load_state_dict(ours.state_dict())
    exact.twin = True
    return ours, exact


def check_training(ops, device, dtype, sizes, shape):
    (ours, exact), h = pair_of_backbones(device, *sizes), torch.randn(shape, device=device)
    with torch.autocast(device, dtype, enabled=dtype != fp32):
        y = ours(h)
    want, seed = exact(h.double()), torch.randn_like(y)
    assert y.dtype == fp32
    assert_close(y, want, TOLERANCE[dtype])
    torch.autograd.backward([y, want], [seed, seed.double()])
    for (name, a), b in zip(ours.named_parameters(), exact.parameters(), strict=True):
        assert_close(a.grad, b.grad, 3 * TOLERANCE[dtype], name)


@pytest.mark.parametrize("dtype", [fp32, fp16, bf16], ids=str)
def test_backbone_trains_under_autocast(triton, dtype):
    triton(check_training, dtype, (20, 2, 7, 10, 33), (2, 2, 20))


def check_decoding(ops, device, dtype, past, steps, promised):
    (ours, exact), target = (
        pair_of_backbones(device, 20, 1, 7, 10, 33),
        torch.tensor([1, 0, 1], device=device),
    )
    prefix, tokens = (
        torch.randn(2, past, 20, device=device),
        torch.randn(3, steps, 20, device=device),
    )
    want = exact(torch.cat([prefix[target], tokens], 1).double())
    with torch.autocast(device, dtype, enabled=dtype != fp32):
        last, cache = ours.prefill(prefix, target, promised)
        got = torch.stack(
            [last[target], *(ours.step(token, cache) for token in tokens.unbind(1))], 1
        )
    assert_close(got, want[:, past - 1 :], TOLERANCE[dtype])


# By rows; by rows and then by the state; by the state alone.
DECODINGS = [(fp32, 1, 2, 2), (fp16, 3, 4, 4), (fp16, 2, 3, 1), (fp32, 11, 2, 2), (fp32, 2, 2, 0)]


@pytest.mark.parametrize("case", DECODINGS, ids=str)
def test_decoding_equals_the_full_pass(triton, case):
    triton(check_decoding, *case)


@needs_gpu
@pytest.mark.parametrize("L", [5, 7, 11])
def test_the_papers_backbone_in_bfloat16(triton, L):
    triton(check_training, bf16, (256, 6, 64, 64, 512), (600, L, 256))


def check_huge_batch(ops, device, L):
    """Offsets pass 2**31 and the batch 65,535; the last sequences must be as in a small batch."""
    few, *w = (t.to(device) for t in mixer_inputs(4, L, 8, 64, 64, bf16))
    many = few.repeat(2**31 // few.numel() + 2, 1, 1).requires_grad_()
    y, small = ops.mixer(many, Weights(*w)), ops.mixer(few.requires_grad_(), Weights(*w))
    torch.autograd.backward([y, small], [y.detach(), small.detach()])
    assert torch.equal(y[-4:], small) and torch.equal(many.grad[-4:], few.grad)


@needs_gpu
def test_huge_batches(triton):
    triton(check_training, fp32, (20, 1, 7, 10, 33), (100_000, 5, 20))
    triton(check_scan, (100_000, 9, 2, 4, 3))
    if torch.cuda.mem_get_info()[0] > 20 * 2**30:
        triton(check_huge_batch, 5)


@needs_gpu
def test_a_captured_step_repeats_bit_for_bit():
    model, h = Backbone(256, 2, 64, 64, 512).cuda(), torch.randn(600, 5, 256, device="cuda")

    def gradients():
        with torch.autocast("cuda", bf16, cache_enabled=False):
            loss = model(h).sin().mean()
        return torch.cat([d.flatten() for d in torch.autograd.grad(loss, list(model.parameters()))])

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        eager = gradients()
    with torch.cuda.graph(graph, stream=side):
        captured = gradients()
    graph.replay()
    assert torch.equal(captured, eager)


def test_scan_names_a_wrong_shape():
    x, dt, A, B, C, _ = scan_inputs(2, 3, 2, 4, 5)
    with pytest.raises(ValueError, match=r"\(2, 3, 5\).* not .*\(1, 3, 5\)"):
        kernels.scan(x, dt, A, B, C[:1])


def test_the_fallback_serves_cpus():
    assert kernels.backend(torch.zeros(1)) is fallback


# The trial that comes before a kernel's first use.

PASSES = trial.passes


@contextmanager
def fresh_trials():
    """Yields what the kernels say meanwhile."""
    with (
        patch.object(trial, "passes", PASSES),
        patch.object(trial, "passed", set()),
        patch.object(trial, "obstacles", {}),
        patch.object(trial.log, "warning") as warning,
    ):
        yield warning


def train_and_decode(ops, device, dtype=fp32):
    check_training(ops, device, dtype, (20, 1, 7, 10, 33), (2, 2, 20))
    check_decoding(ops, device, dtype, 1, 3, 2)
    compare(kernels.scan, loop.scan, scan_inputs(1, 20, 1, 4, 3), device, TOLERANCE[fp32])


def check_sound_kernels_pass(ops, device, dtype):
    with fresh_trials() as warning, patch.object(trial, "mismatch", wraps=trial.mismatch) as trials:
        train_and_decode(ops, device, dtype)
        first_time = trials.call_count
        train_and_decode(ops, device, dtype)
        assert not warning.called and kernels.why_fallback(torch.device(device)) == ""
        assert first_time > 5 and trials.call_count <= first_time + 1  # why_fallback tries one


@pytest.mark.parametrize("dtype", [fp32, fp16], ids=str)
def test_sound_kernels_pass_their_trial_once(triton, dtype):
    triton(check_sound_kernels_pass, dtype)


def check_trial_is_invisible(ops, device):
    model = Backbone(8, 1, 4, 16, 8).to(device)
    h = torch.randn(1, 2, 8, device=device, requires_grad=True)
    random_state = torch.get_rng_state()
    with fresh_trials() as warning:
        with torch.inference_mode():
            model(h)
        assert all(weight.grad is None for weight in model.parameters())
        checkpoint(model, h, use_reentrant=False).sum().backward()
    assert not warning.called and torch.equal(random_state, torch.get_rng_state())


def test_a_trial_leaves_no_trace_even_in_inference_mode_or_checkpointing(triton):
    triton(check_trial_is_invisible)


def check_faulty_kernel(ops, device, module, name, argument, factor):
    """Spoil one output of one kernel, after each launch. With no argument, fail to launch."""
    module = import_module(f"kernels.{module}")
    launch = module.launch

    def faulty(kernel, grid, warps, *args):
        if argument is None:
            raise RuntimeError("Failed to find C compiler.\nPlease specify via CC")
        launch(kernel, grid, warps, *args)
        output = args[kernel.arg_names.index(argument)] if kernel is getattr(module, name) else None
        is_decoding = name == "forward" and len(args) > 2 and args[1] is not None
        if output is not None and (name != "forward" or is_decoding == (factor < 0)):
            output.mul_(abs(factor))

    with fresh_trials() as warning, patch.object(module, "launch", faulty):
        train_and_decode(ops, device)  # is right all the same
        cause = kernels.why_fallback(torch.device(device))
        assert kernels.backend(torch.zeros(1, device=device)) is fallback
    assert warning.call_count == 1 and "\n" not in cause
    assert ("differs from the fallback" if argument else "C compiler") in cause


@pytest.mark.parametrize(
    "fault",
    [
        ("rowwise", "norm_forward", "out", 1.01),
        ("rowwise", "norm_backward", "dgains", 1.01),
        ("rowwise", "gate_backward", "dvq", float("nan")),
        ("short", "forward", "out", 1.01),
        ("short", "forward", "out", -1.01),  # only when it decodes
        ("short", "backward_heads", "dGs", 1.1),
        ("chunked", "walk", "last", 1.01),
        ("chunked", "chunk_backward", "dAs", 1.1),
        ("rowwise", "norm_forward", None, 1),
    ],
    ids=str,
)
def test_a_faulty_kernel_is_named_and_the_fallback_serves(triton, fault):
    triton(check_faulty_kernel, *fault)


def check_forced_fallback(ops, device):
    with patch.dict(os.environ, METAMAMBA_FALLBACK="1"):
        assert kernels.backend(torch.zeros(1, device=device)) is fallback
        assert "METAMAMBA_FALLBACK" in kernels.why_fallback(torch.device(device))


def test_an_environment_variable_forces_the_fallback(triton):
    triton(check_forced_fallback)


def check_transforms(ops, device):
    model = Backbone(8, 1, 4, 16, 8).to(device)
    h = torch.randn(3, 2, 2, 8, device=device)
    want = model(h.flatten(0, 1).requires_grad_()).view_as(h)
    assert_close(torch.vmap(model)(h), want, 1e-4)
    assert_close(torch.export.export(model, (h[0],)).module()(h[1]), want[1], 1e-4)
    first = h[0].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(model(first).sin().sum(), first)
    assert_close(torch.func.grad(lambda x: model(x).sin().sum())(h[0]), gradient, 1e-4)


def test_vmap_grad_and_export(run):
    run(check_transforms)
