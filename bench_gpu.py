"""bench.py's GPU rows: the kernels, their twin and mamba-ssm, checked against each other and timed in CUDA graphs."""

import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton.testing import do_bench, do_bench_cudagraph

import kernels
from mamba import Backbone
from plot import figure
from train import DEVICE, PAPER_BACKBONE, adamw, reduced, stepper

SHAPES = {
    "surrogate": (2048, 5),
    "generator": (1024, 7),
    "inference": (16384, 5),
    "decoding": (16384, 7),
}  # batch, L
LENGTHS, TOKENS = (5, 16, 64, 256, 1024, 2048, 8192), 16384  # a scan's batch is TOKENS // L
PEER_ORDER = "mixer_gain dt_bias A_log D w_in.weight conv conv_bias gain w_out.weight mlp_gain w1.weight w2.weight"


def peer_module(folder: str, name: str) -> Any:
    sys.modules.setdefault("selective_scan_cuda", type(sys)("unused"))  # only Mamba-1 calls it
    sys.path.append(str(folder))
    return import_module(f"mamba_ssm.{name}")


def conv(x: Tensor, w: Tensor, bias: Tensor, **_: Any) -> Tensor:
    """Compiled, this and conv_step stand in for the peer's C++ extension; without them it falls back on slow code."""
    rows = F.pad(x.mT, (0, 0, 3, 0))
    return (
        F.silu(sum((rows[:, k : k + x.shape[2]] * w[:, k] for k in range(4)), bias)).to(x.dtype).mT
    )


def conv_step(x: Tensor, window: Tensor, w: Tensor, bias: Tensor, _: str) -> Tensor:
    return F.silu(
        (window.copy_(torch.cat([window[..., 1:], x[..., None]], 2)) * w).sum(2) + bias
    ).to(x.dtype)


def peer_backbone(folder: str, ours: Backbone) -> Any:
    mamba2, params = (
        peer_module(folder, "modules.mamba2"),
        peer_module(folder, "utils.generation").InferenceParams,
    )
    mamba2.causal_conv1d_fn, mamba2.causal_conv1d_update = (
        torch.compile(f, dynamic=False) for f in (conv, conv_step)
    )
    ssm = dict(layer="Mamba2", d_state=64, chunk_size=32, use_mem_eff_path=False)
    build = peer_module(folder, "models.mixer_seq_simple").MixerModel
    peer = build(256, 6, 512, 1, ssm, rms_norm=True, fused_add_norm=True, residual_in_fp32=True)
    weights = [
        layer.get_parameter(name) for layer in ours.layers for name in PEER_ORDER.split()
    ] + [ours.gain]
    for theirs, weight in zip(
        [*peer.layers.parameters(), peer.norm_f.weight], weights, strict=True
    ):
        theirs.data.copy_(weight.data.T[:, None] if theirs.ndim == 3 else weight.data)

    def prefill(
        h: Tensor, target: Tensor, steps: int
    ) -> tuple[Tensor, Any]:  # like ours, it reads each prefix once
        last = peer(h, cache := params(h.shape[1] + steps, len(target)))[:, -1]
        states = {
            i: [s.half()[target] for s in pair] for i, pair in cache.key_value_memory_dict.items()
        }
        return last, params(
            cache.max_seqlen, len(target), seqlen_offset=h.shape[1], key_value_memory_dict=states
        )

    peer.embedding, peer.prefill, peer.step = (
        torch.nn.Identity(),
        prefill,
        lambda h, c: peer(h[:, None], c)[:, 0],
    )
    return peer


def agree(name: str, got: Sequence[Tensor], want: Sequence[Tensor]) -> None:
    for a, b in zip(got, want, strict=True):
        if not (error := ((a.float() - b).norm() / b.float().norm()).item()) < 0.03:
            raise RuntimeError(
                f"{name} differs from the kernels by {error:.1%}, so its time would mean nothing"
            )


def apply(model: Any, h: Tensor, job: str) -> Tensor:
    with torch.set_grad_enabled(h.requires_grad), reduced(h):
        if job != "decoding":
            return model(h)
        _, cache = model.prefill(
            h[::128, :3], torch.arange(len(h), device=h.device) // 128, 4
        )  # 128 samples a target
        return [model.step(token, cache) for token in h[:, 3:].unbind(1)][-1]


def with_gradients(function: Any, seed: Tensor, *inputs: Tensor) -> list[Tensor]:
    y = function(*inputs)
    return [y.detach(), *(torch.autograd.grad(y, inputs, seed) if y.requires_grad else ())]


def backbone_rows(folder: str | None, job: str) -> Iterator[tuple[str, float, str]]:
    """The paper's backbone on one job of SHAPES. A surrogate's cell is two sequences; a step clips and runs AdamW."""
    torch.manual_seed(0)
    ours = Backbone(**PAPER_BACKBONE).to(DEVICE)  # type: ignore[arg-type]
    h, seed = (torch.randn(*SHAPES[job], 256, device=DEVICE) for _ in range(2))
    want = with_gradients(
        partial(apply, ours, job=job), seed, h.requires_grad_(job in ("surrogate", "generator"))
    )
    for name in ["kernels", "twin, compiled"] + ["mamba-ssm"] * bool(folder):
        model = (
            peer_backbone(folder, ours).to(DEVICE)
            if folder and name == "mamba-ssm"
            else deepcopy(ours)
        )
        model.twin = name == "twin, compiled"
        work = partial(torch.compile(apply, dynamic=False) if model.twin else apply, model, job=job)
        agree(name, with_gradients(work, seed, h), want)
        if not h.requires_grad:
            yield (
                f"{job}: {name}",
                1e3 * len(h) / do_bench_cudagraph(partial(work, h), rep=200),
                "sequences/s",
            )
            continue
        loss = partial(lambda work: F.mse_loss(work(h), seed), work)
        h.grad = None  # the last rival's would count as held
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated() - sum(p.nbytes for p in model.parameters())
        step = stepper(model, loss, [adamw(model.parameters(), 1e-4)])
        yield (
            f"{job} step, peak memory: {name}",
            (torch.cuda.max_memory_allocated() - held) / 2**20,
            "MiB",
        )
        yield f"{job} step: {name}", do_bench(step, rep=500), "ms"
        del step


def scan_times(folder: str | None, L: int, H: int, P: int, N: int) -> dict[str, float]:
    """Microseconds, forward and backward in bf16. The peer counts at its fastest chunk size."""
    torch.manual_seed(0)
    x, seed, B, C = (
        torch.randn(TOKENS // L, L, *s, device=DEVICE).bfloat16()
        for s in ((H, P), (H, P), [N], [N])
    )
    dt, A = 0.1 * torch.rand(x.shape[:3], device=DEVICE), -torch.linspace(1, 16, H, device=DEVICE)
    inputs = [t.requires_grad_() for t in (x, dt, A, B, C)]
    rivals: list[Any] = [
        ("kernels", lambda *a: kernels.scan(*a)[0]),
        ("twin", lambda *a: kernels.twin.scan(*a)[0]),
    ]
    for size in [q for q in (32, 64, 128, 256) if q <= max(L, 32)] if folder else ():
        peer = partial(
            peer_module(str(folder), "ops.triton.ssd_combined").mamba_chunk_scan_combined,
            chunk_size=size,
        )
        rivals.append(
            (
                "mamba-ssm",
                lambda x, dt, A, B, C, peer=peer: peer(x, dt, A, B[:, :, None], C[:, :, None]),
            )
        )
    times: dict[str, float] = {}
    for name, scan in rivals:
        agree(
            name, with_gradients(scan, seed, *inputs), with_gradients(rivals[0][1], seed, *inputs)
        )
        time = 1e3 * do_bench_cudagraph(partial(with_gradients, scan, seed, *inputs))
        times[name] = min(time, times.get(name, time))
    return times


def scan_rows(folder: str | None, plot: str) -> Iterator[tuple[str, float, str]]:
    """The scan at every length of LENGTHS, which it also plots, and at two other widths."""
    cases = [(L, 8, 64, 64) for L in LENGTHS] + [(2048, 4, 32, 16), (2048, 24, 64, 128)]
    times = [scan_times(folder, *case) for case in cases]
    for (L, H, P, N), found in zip(cases, times, strict=True):
        yield from (
            (f"scan {TOKENS // L} x {L}, {H} heads of {P}, state {N}: {k}", t, "us")
            for k, t in found.items()
        )
    with figure(plot, 6.4, 4.8, dpi=150) as drawing:
        axes = drawing.add_subplot(xlabel="length", ylabel="forward + backward (µs)")
        for name in times[0]:
            axes.loglog(LENGTHS, [found[name] for found in times[: len(LENGTHS)]], "o-", label=name)
        axes.legend(title=f"Scan of {TOKENS:,} tokens, {torch.cuda.get_device_name()}")
