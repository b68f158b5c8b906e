"""The mixer and the scan alone, forward and backward, at the sizes of shapes.py."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
lazy from triton.testing import do_bench_cudagraph  # only a GPU needs Triton

import kernels
from benchmarks import shapes
from benchmarks.contest import BEST_PEER, FALLBACK, KERNELS, PEER, compare
from benchmarks.peer import PATHS, Peer, PeerBackbone
from benchmarks.rows import Row
from benchmarks.shapes import Shape
from common import device
from common.figures import figure
from common.files import File
from kernels import fallback
from mamba import Backbone

DTYPE = torch.bfloat16  # of training
PEER_CHUNKS = (32, 64, 128, 256)  # the last is its default


class Operation(NamedTuple):
    function: Callable[..., Tensor]  # of the inputs
    inputs: Sequence[Tensor]
    weights: Sequence[Tensor] = ()  # their gradients are timed too, but lie in its own layout

    def results(self, dy: Tensor) -> list[Tensor]:
        """The output y, and the gradients of the inputs."""
        y = self.function(*self.inputs)
        gradients = torch.autograd.grad(y, [*self.inputs, *self.weights], dy)
        return [y.detach(), *gradients[: len(self.inputs)]]


def microseconds(work: Callable[[], object]) -> float:
    """In a CUDA graph, as in training; outside one, Python would take longer than the GPU."""
    return 1000 * do_bench_cudagraph(work)


def random(*shape: int) -> Tensor:
    return torch.randn(shape, device=device.best(), dtype=DTYPE)


def timed(job: str, operations: Mapping[str, Operation], dy: Tensor) -> Iterator[Row]:
    def measure(operation: Operation) -> list[Row]:
        return [Row(job, microseconds(partial(operation.results, dy)), "us")]

    return compare(job, operations, lambda operation: operation.results(dy), measure)


def mixer_operations(shape: Shape, peer: Peer | None) -> dict[str, Operation]:
    """Convolution, scan and gated norm, on one input and one layer's weights."""
    width = shape.heads * shape.head_dim // 2
    backbone = Backbone(width, layers=1, state=shape.state, head_dim=shape.head_dim)
    (layer,) = backbone.to(device.best()).each_layer()
    weights = layer.mixer_weights()
    proj = random(shape.batch, shape.length, layer.w_in.out_features)
    batch_last = fallback.flip(fallback.flip(proj).contiguous())  # as the fallback's own would lie
    autocast = torch.autocast(proj.device.type, DTYPE, cache_enabled=False)

    def ours(mixer: Callable[[Tensor, kernels.Weights], Tensor], proj: Tensor) -> Operation:
        function = autocast(lambda proj: mixer(proj, weights))
        return Operation(function, [proj.detach().requires_grad_()], weights)

    operations = {
        KERNELS: ours(kernels.backend(proj).mixer, proj),
        FALLBACK: ours(fallback.mixer, batch_last),
        f"{FALLBACK}, compiled": ours(torch.compile(fallback.mixer, dynamic=False), proj),
    }
    if peer:
        for path, fused in PATHS.items():
            mixer = PeerBackbone(peer, backbone, fused).to(proj.device).bare_mixer()
            inputs = [proj.detach().requires_grad_()]
            theirs = Operation(autocast(mixer.forward), inputs, list(mixer.parameters()))
            operations[f"{PEER}, {path}"] = theirs
    return operations


def mixer_rows(peer: Peer | None) -> Iterator[Row]:
    for shape in shapes.MIXERS:
        torch.manual_seed(0)
        dy = random(shape.batch, shape.length, shape.heads * shape.head_dim)
        yield from timed(f"mixer {shape}, forward and backward", mixer_operations(shape, peer), dy)


def scan_operations(shape: Shape, peer: Peer | None) -> dict[str, Operation]:
    batch, L, H, P, N = shape
    x = random(batch, L, H, P)
    # The ranges in which a layer starts.
    dt = 0.1 * torch.rand(batch, L, H, device=x.device)
    A = -torch.linspace(1, 16, H, device=x.device)
    B = random(batch, L, N)
    C = random(batch, L, N)
    inputs = [tensor.requires_grad_() for tensor in (x, dt, A, B, C)]

    def output_of(scan: Callable[..., tuple[Tensor, Tensor]], *inputs: Tensor) -> Tensor:
        y, _ = scan(*inputs)
        return y

    operations = {
        KERNELS: Operation(partial(output_of, kernels.scan), inputs),
        FALLBACK: Operation(partial(output_of, fallback.scan), inputs),
    }
    if peer:
        longest = max(L, min(PEER_CHUNKS))  # a longer chunk would only add padding
        for chunk in PEER_CHUNKS:
            if chunk <= longest:
                theirs = Operation(partial(peer.scan, chunk=chunk), inputs)
                operations[f"{PEER}, chunks of {chunk}"] = theirs
    return operations


def scan_job(shape: Shape) -> str:
    return f"scan {shape}, forward and backward"


def scan_rows(peer: Peer | None, plot: File) -> Iterator[Row]:
    times_us = {}
    for shape in shapes.SCANS:
        torch.manual_seed(0)
        dy = random(shape.batch, shape.length, shape.heads, shape.head_dim)
        for row in timed(scan_job(shape), scan_operations(shape, peer), dy):
            times_us[row.name] = row.value
            yield row
    draw_scans(plot, times_us, torch.cuda.get_device_name())


def draw_scans(path: File, times_us: Mapping[str, float], gpu: str) -> None:
    """Time against length. `times_us` goes by the names of the rows."""
    with figure(path, 6.4, 4.8, dpi=150) as drawing:
        axes = drawing.add_subplot(xlabel="length", ylabel="forward + backward (µs)")
        for contender in (KERNELS, FALLBACK, BEST_PEER):
            curve = {}
            for shape in shapes.SCANS_BY_LENGTH:
                name = f"{scan_job(shape)}: {contender}"
                if name in times_us:
                    curve[shape.length] = times_us[name]
            if curve:
                axes.loglog(list(curve), list(curve.values()), "o-", label=contender)
        axes.legend(title=f"Scan of {shapes.SCAN_TOKENS:,} tokens, {gpu}")
