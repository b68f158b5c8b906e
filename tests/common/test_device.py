"""What users with other GPUs meet. The GPU here is a mock, or tensors that hold no data."""

import warnings
import weakref
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import decode
import generator
import kernels
import mamba
import surrogate
from cell import PAPER, Sheet, Slab
from circuit.generator import SmoothGenerator
from circuit.surrogate import CircuitSurrogate
from common import device
from common.errors import BadInput
from common.networks import Network
from common.sizes import PAPER_BACKBONE, SMOKE_BACKBONE
from kernels import trial

GPU = torch.device("cuda", 0)
fp32, fp16, bf16 = torch.float32, torch.float16, torch.bfloat16


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    monkeypatch.setattr(device, "find", device.find.__wrapped__)
    monkeypatch.setattr(device, "default_size", device.default_size.__wrapped__)


def line():
    said = device.describe(device.default_size())
    assert "\n" not in said
    return said


def test_an_old_driver_gives_the_cpu_and_a_sentence(monkeypatch):
    def is_available():
        text = (
            "CUDA initialization: The NVIDIA driver on your system is too old. Please update\n..."
        )
        warnings.warn(text, stacklevel=1)
        return False

    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert device.best().type == "cpu"
    assert all(words in line() for words in ("CPU", "too old", "pytorch.org", "size small"))


def test_a_card_that_is_available_but_has_no_kernel_image_gives_the_cpu(monkeypatch):
    failure = RuntimeError("CUDA error: no kernel image is available\nCUDA kernel errors might...")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=failure))
    assert device.best().type == "cpu"
    assert "no kernel image" in line() and "size small" in line()


@pytest.mark.parametrize(
    ("bytes_per_s", "why_fallback", "expected"),
    [
        (3e12, "", "Triton kernels; size full"),
        (3.3e11, "", "Triton kernels; size small (full would take longer"),
        (3e12, "no compiler", "PyTorch fallback (no compiler); size small"),
    ],
)
def test_only_a_fast_card_on_the_kernels_gets_the_full_size(
    monkeypatch, bytes_per_s, why_fallback, expected
):
    monkeypatch.setattr(device, "find", lambda: device.Found(GPU))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Card")
    monkeypatch.setattr(device, "copy_bytes_per_s", lambda _: bytes_per_s)
    monkeypatch.setattr(kernels, "why_fallback", lambda _: why_fallback)
    assert line().startswith(f"device: Card; {expected}")


@pytest.mark.parametrize(
    ("capability", "dtypes"),
    [((6, 1), [fp32, fp32]), ((7, 5), [fp16, fp16]), ((8, 6), [bf16, fp16])],
)
def test_each_generation_of_card_gets_a_precision_that_it_has(monkeypatch, capability, dtypes):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert [device.precision(GPU, training) for training in (True, False)] == dtypes
    assert ("sm_80" in trial.obstacle(GPU)) == (capability < (8, 0))


@pytest.mark.parametrize("failure", [torch.OutOfMemoryError, torch.AcceleratorError])
def test_a_failing_gpu_is_one_line_with_a_remedy(failure):
    with pytest.raises(BadInput, match="^the GPU .*use the CPU$"), device.failures_in_one_line():
        raise failure("CUDA error\nand much more")


class PeakMemory(TorchDispatchMode):
    """Counts the bytes of all tensors that are made under it and alive at once."""

    def __init__(self):
        super().__init__()
        self.alive = weakref.WeakSet()
        self.peak = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.alive.update(x.untyped_storage() for x in tree_leaves(result) if torch.is_tensor(x))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.alive))
        return result


@pytest.fixture(params=product(["kernels", "fallback"], [fp16, fp32]), ids=str)
def dataless_gpu(request, monkeypatch):
    """Fake tensors allocate as real ones do, under autocast too, and compute nothing."""
    path, dtype = request.param
    monkeypatch.setattr(device, "precision", lambda *_, **__: dtype)
    monkeypatch.setattr(mamba, "CPU_BATCH", 10**9)
    monkeypatch.setattr(kernels.fallback.OneDnnProduct, "serves", lambda _: False)
    monkeypatch.setattr(trial, "obstacle", lambda _: "" if path == "kernels" else "forced")
    if path == "kernels":
        if not find_spec("triton"):
            pytest.skip("Triton is not installed")
        for module in ("short", "rowwise", "chunked"):
            monkeypatch.setattr(f"kernels.{module}.launch", lambda *_: None)
        monkeypatch.setattr(trial, "passes", lambda *_: True)


def deep(layers):
    return replace(PAPER, layers=(Sheet(), Slab(32, 3)) * layers)


def as_on_a_gpu():
    return patch.object(Network, "device", GPU)


def peak_bytes(work):
    with FakeTensorMode(allow_non_fake_inputs=True), PeakMemory() as memory, torch.no_grad():
        work()
    print(f"{memory.peak / 2**30:.2f}")
    return memory.peak


MOST_BYTES = 2.75 * 2**30  # of 4 GiB, beside CUDA's own and what its allocator leaves unused
# Memory peaks within one layer, so a surrogate needs no more to show it.
TWO_LAYERS = {**PAPER_BACKBONE, "layers": 2}


@pytest.mark.parametrize("network", [surrogate.BiMamba, CircuitSurrogate])
@pytest.mark.parametrize(("layers", "freqs"), [(5, 1), (9, 1), (2, 201)])
def test_predicting_at_full_size_fits_in_4_gib(dataless_gpu, network, layers, freqs):
    model = network(deep(layers), np.linspace(20, 22, freqs), TWO_LAYERS)
    with as_on_a_gpu():
        count = model.cells_at_once(freqs)
    assert 2**24 < peak_bytes(lambda: model(torch.empty(count, layers))) < MOST_BYTES


@pytest.mark.parametrize(("layers", "per_target"), [(2, 1), (2, 512), (5, 1), (5, 512), (9, 512)])
def test_sampling_at_full_size_fits_in_4_gib(dataless_gpu, layers, per_target):
    model = generator.ARMamba(deep(layers), PAPER_BACKBONE)  # it has the longer prompt
    with as_on_a_gpu():
        samples = model.samples_at_once(per_target)

    def one_part():
        t = torch.empty(samples // per_target + 1, dtype=torch.cfloat)
        target = torch.empty(samples, dtype=torch.long)
        generator.generate_tokens(model, t, target, lambda x, _: decode.pick(x, 512, 0.9))

    assert 2**24 < peak_bytes(one_part) < MOST_BYTES


def test_one_decoding_cache_is_alive_at_a_time():
    model = SmoothGenerator(PAPER, SMOKE_BACKBONE)
    peaks = []
    for parts in (1, 3):
        with PeakMemory() as memory:
            decode.sample(model, np.ones(parts), model.samples_at_once(1))
        peaks.append(memory.peak)
    assert peaks[1] < 1.1 * peaks[0]
