"""Compile the Triton kernels for sm_80, sm_86 and sm_90 with no GPU, and print what each needs.

    python tests/compile_kernels.py

The pipeline's real networks and the benchmark's shapes run on tensors without data, with each
launch turned into a compilation. So the signatures, dtypes and warps are those that a GPU would
get. Fails if a kernel does not compile, or outgrows the limits below.
"""

import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np
import torch

import generator
import kernels
import mamba
import surrogate
from benchmarks import shapes
from cell import PAPER, Sheet, Slab
from circuit import sizes as circuit_sizes
from circuit.generator import SmoothGenerator
from circuit.surrogate import CircuitSurrogate
from common import device
from common.sizes import SIZES

ARCHITECTURES = (80, 86, 90)
SHARED_BYTES = 99 * 1024  # the most that a program may have on sm_86
SPILLED_BYTES = 256  # per thread
bf16, fp16, fp32 = torch.bfloat16, torch.float16, torch.float32


def empty(*shape, dtype=fp32):
    return torch.empty(shape, dtype=dtype, requires_grad=True)


def backward(*outputs):
    torch.autograd.backward(outputs, [torch.empty_like(y) for y in outputs])


def networks(size, depth):
    """Train, predict and sample with both recipes."""
    stack = replace(PAPER, layers=(Sheet(), Slab(32, 3)) * depth)
    sizes = SIZES[size]
    w = torch.zeros(32, depth)
    t = torch.ones(32, dtype=torch.cfloat)
    model = CircuitSurrogate(
        stack, np.array([20.0]), {**circuit_sizes.SIZES[size].calibration.backbone, "layers": 1}
    )
    backward(model(w))
    with torch.no_grad():
        model(w)
    backward(
        surrogate.BiMamba(
            stack, np.array([20.0]), {**sizes.surrogate.backbone, "layers": 1}
        ).response(w)
    )
    for network, own in (generator.ARMamba, sizes), (SmoothGenerator, circuit_sizes.SIZES[size]):
        model = network(stack, {**own.generator.backbone, "layers": 1})
        backward(generator.inverse_loss(model, w.long(), t))
        with torch.no_grad():
            generator.inverse_loss(model, w.long(), t)
            generator.generate_tokens(model, t, torch.arange(32), generator.greedy)


def mixer(dtype, L, H, P, N):
    channels = H * P + 2 * N
    weights = [empty(4, channels), empty(channels), empty(H), empty(H), empty(H), empty(H * P)]
    proj = empty(32, L, H * P + channels + H, dtype=dtype)
    backward(kernels.backend(proj).mixer(proj, kernels.Weights(*weights)))


def scan(dtype, L, H, P, N, with_state=False):
    x = empty(2, L, H, P, dtype=dtype)
    B = empty(2, L, N, dtype=dtype)
    state = empty(2, H, P, N) if with_state else None
    backward(*kernels.scan(x, empty(2, L, H), empty(H), B, B, state))


def plain_backbone():
    """As a copy is used elsewhere: float32, awkward sizes, and decoding by rows and by state."""
    model = mamba.Backbone(20, 1, 7, 8, 33)
    backward(model(empty(2, 1, 20)))
    _, cache = model.prefill(empty(2, 3, 20), steps=1)
    for _ in range(2):
        model.step(empty(2, 20), cache)


def jobs():
    for size in SIZES:
        yield f"{size}, 5 layers", partial(networks, size, 5)
    yield "small, 9 layers", partial(networks, "small", 9)
    for shape in shapes.SCANS:
        yield f"scan {shape[1:]}", partial(scan, bf16, *shape[1:])
    for shape in shapes.MIXERS:
        yield f"mixer {shape[1:]}", partial(mixer, bf16, *shape[1:])
    yield "float32 scan", partial(scan, fp32, 2048, 8, 64, 64, with_state=True)
    yield "awkward scan", partial(scan, fp32, 77, 5, 8, 7, with_state=True)
    yield "awkward backbone", plain_backbone


def resources(compiled):
    """Registers and spilled bytes per thread."""
    import triton

    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin]
        text = subprocess.check_output(command, text=True)
    return int(re.search(r"REG:(\d+)", text)[1]), int(re.search(r"STACK:(\d+)", text)[1])


def compile_for(arch):
    """A line for each kernel, with whether it keeps to the limits."""
    import triton
    from triton.backends.compiler import GPUTarget

    gpu = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
        get_current_device=lambda: arch,
        get_current_stream=int,
    )
    triton.runtime.driver.set_active(gpu)
    run = triton.JITFunction.run
    lines = {}

    def compile_only(self, *args, warmup, **options):
        # As on a GPU: see run_walk.
        args = [x.value if isinstance(x, triton.language.constexpr) else x for x in args]
        compiled = run(self, *args, warmup=True, **options)
        if compiled.hash not in lines:
            registers, spilled = resources(compiled)
            meta = compiled.metadata
            figures = f"{meta.num_warps:5} {registers:9} {spilled:7} {meta.shared:6}"
            fits = spilled <= SPILLED_BYTES and meta.shared <= SHARED_BYTES
            lines[compiled.hash] = (f"sm_{arch} {name:26} {meta.name:16} {figures}", fits)

    with (
        patch.object(triton.JITFunction, "run", compile_only),
        patch.object(kernels.trial, "obstacle", lambda _: ""),
        patch.object(kernels.trial, "passes", lambda *_: True),
        patch.object(device, "precision", lambda _, training: bf16 if training else fp16),
    ):
        for name, job in jobs():  # noqa: B007 (compile_only reads the name)
            job()
    return list(lines.values())


def main():
    if not find_spec("triton"):
        sys.exit("Triton is not installed, so there is nothing to compile with")
    os.environ.pop("TRITON_INTERPRET", None)
    import triton

    with ProcessPoolExecutor(len(ARCHITECTURES), get_context("spawn")) as pool:
        results = [result for found in pool.map(compile_for, ARCHITECTURES) for result in found]
    print(f"{'':33}{'kernel':16} warps registers spilled shared")
    for line, fits in results:
        print(line if fits else f"{line}  over the limit")
    if not all(fits for _, fits in results):
        sys.exit(f"kernels spill over {SPILLED_BYTES} bytes or share over {SHARED_BYTES}")
    print(f"{len(results)} kernels compiled with Triton {triton.__version__}")


if __name__ == "__main__":
    main()
