"""Compile every Triton kernel for sm_80 and sm_90, with no GPU, and print its registers and spills.

    python tests/compile_kernels.py

The real wrappers run on empty tensors with each launch turned into a compilation, so the signatures, dtypes and
warps are those a GPU would get. Fails if a kernel does not compile or outgrows the limits below.
"""

import os
import re
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch

SHARED_BYTES = 99 * 1024  # the least that a program may have on sm_80 and later
SPILLED_BYTES = 256  # per thread


def workloads():
    from kernels import Weights, fused

    def empty(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, requires_grad=True)

    def both_ways(*outputs):
        torch.autograd.backward(outputs, [torch.empty_like(y) for y in outputs])

    def weights(H, P, N):
        return Weights(empty(4, H * P + 2 * N), empty(H * P + 2 * N), empty(H), empty(H), empty(H), empty(H * P))

    def rows(dtype, width, mlp):
        h, update = empty(64, width), empty(64, width, dtype=dtype)
        for add, out in ((None, dtype), (update, dtype), (update, torch.float32)):
            both_ways(*fused.AddNorm.apply(h, add, empty(width), 1e-5, out))
        both_ways(fused.gate(empty(64, 2 * mlp, dtype=dtype)))

    def mixer(dtype, L, H, P, N, train=True):
        out = fused.mixer(empty(32, L, 2 * H * P + 2 * N + H, dtype=dtype), weights(H, P, N))
        if train:
            both_ways(out)

    def decode(dtype, step, H, P, N):
        prefix, target = empty(2, 3, 2 * H * P + 2 * N + H, dtype=dtype), torch.zeros(32, dtype=torch.int64)
        u, w_in, rows = (
            empty(32, 4, dtype=dtype),
            empty(prefix.shape[2], 4),
            prefix.new_empty(step, 32, prefix.shape[2]),
        )
        with torch.no_grad():
            fused.mixer_step(u, w_in, prefix, target, rows, weights(H, P, N))

    def scan(dtype, L, H, P, N):
        x, B = empty(2, L, H, P, dtype=dtype), empty(2, L, N, dtype=dtype)
        both_ways(*fused.scan(x, empty(2, L, H), empty(H), B, B, empty(2, H, P, N)))

    bf16, fp16, fp32, paper, odd = torch.bfloat16, torch.float16, torch.float32, (8, 64, 64), (5, 8, 7)
    return {
        "bf16 norm and gate": lambda: rows(bf16, 256, 512),
        "fp16 norm and gate": lambda: rows(fp16, 256, 512),
        "bf16 length 5": lambda: mixer(bf16, 5, *paper),
        "bf16 length 7": lambda: mixer(bf16, 7, *paper),
        "fp16 length 5": lambda: mixer(fp16, 5, *paper, train=False),
        "fp16 length 3": lambda: mixer(fp16, 3, *paper, train=False),
        "fp16 first step": lambda: decode(fp16, 1, *paper),
        "fp16 fourth step": lambda: decode(fp16, 4, *paper),
        "bf16 length 11": lambda: mixer(bf16, 11, *paper),
        "fp16 length 11": lambda: mixer(fp16, 11, *paper, train=False),
        "bf16 scan of 2048": lambda: scan(bf16, 2048, *paper),
        "fp32 scan of 2048": lambda: scan(fp32, 2048, *paper),
        "fp32 width 20": lambda: (rows(fp32, 20, 33), mixer(fp32, 1, *odd), decode(fp32, 2, *odd)),
        "fp32 odd scan": lambda: (scan(fp32, 77, *odd), scan(fp32, 1, *odd)),
    }


def resources(compiled):
    """Registers and spilled bytes per thread."""
    import triton

    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(compiled.asm["cubin"])
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    return int(re.search(r"REG:(\d+)", text)[1]), int(re.search(r"STACK:(\d+)", text)[1])


def compile_for(arch, jobs):
    """Yields the name of the job, and each kernel that it launches."""
    import triton
    from triton.backends.compiler import GPUTarget

    target, launched, run = GPUTarget("cuda", arch, 32), {}, triton.JITFunction.run
    gpu = SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: arch, get_current_stream=int)
    triton.runtime.driver.set_active(gpu)

    def compile_only(self, *args, warmup, **options):
        args = [a.value if isinstance(a, triton.language.constexpr) else a for a in args]  # as on a GPU: see run_walk
        compiled = run(self, *args, warmup=True, **options)
        launched[compiled.hash] = compiled

    with patch.object(triton.JITFunction, "run", compile_only):
        for name, job in jobs.items():
            job()
            yield from ((name, compiled) for compiled in launched.values())
            launched.clear()


def main():
    if not find_spec("triton"):
        sys.exit("Triton is not installed, so there is nothing to compile with")
    os.environ.pop("TRITON_INTERPRET", None)
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    count, too_large = 0, 0
    print(f"{'':27}{'kernel':16} warps registers spilled shared barriers")
    for arch in (80, 90):
        for name, compiled in compile_for(arch, workloads()):
            (registers, spilled), meta = resources(compiled), compiled.metadata
            barriers = len(re.findall(r"\bbar(?:rier)?\.sync", compiled.asm["ptx"]))
            figures = f"{meta.num_warps:5} {registers:9} {spilled:7} {meta.shared:6} {barriers:8}"
            print(f"sm_{arch} {name:20} {meta.name:16} {figures}", flush=True)
            count, too_large = count + 1, too_large + (spilled > SPILLED_BYTES or meta.shared > SHARED_BYTES)
    if too_large:
        sys.exit(f"{too_large} kernels spill over {SPILLED_BYTES} bytes or share over {SHARED_BYTES}")
    print(f"{count} kernels compiled")


if __name__ == "__main__":
    main()
