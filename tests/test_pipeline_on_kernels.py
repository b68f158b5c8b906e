"""The main job with both networks on the Triton kernels, held against the same job on the fallback.

Without a GPU the kernels run in Triton's interpreter, one sequence at a time. So the board has two
layers of ten lengths, and the networks take a few steps on a few cells.
"""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from conftest import ROOT, TWO_LAYERS

import mom
from common import checkpoints, files, responses

DRIVER = """
import json, runpy, sys
from collections import Counter
from dataclasses import replace
from os.path import basename
from traceback import walk_stack
import numpy as np, torch
import kernels, train
from circuit import sizes
from common import device, steps
from common.sizes import SIZES, SMOKE_BACKBONE, Training

SIZES["smoke"] = replace(SIZES["smoke"], decoding="--samples 8 --polish 10")
sizes.SIZES["smoke"] = replace(
    sizes.SIZES["smoke"],
    calibration=Training(SMOKE_BACKBONE, batch=4, rate=2e-2, steps=4),
    generator=Training(SMOKE_BACKBONE, batch=8, rate=1e-2, steps=6),
    corpus_cells=200,
    generator_validation_cells=4,  # as at the full size
)
train.record_epoch = lambda *_: True  # keep the last weights, which a few steps may not better
device.precision = lambda *_, **__: torch.float32  # so that both runs draw the same samples
np.seterr(over="ignore")  # the interpreter's exp may overflow on its way to a sigmoid of 0
calls = Counter()  # by step and function, outside the kernels' trials

def counted(name, function):
    def wrapper(*args, **options):
        in_trial = any(frame.f_code.co_name == "mismatch" for frame, _ in walk_stack(None))
        calls[f"{basename(sys.argv[0])} {name or args[0].__name__}"] += not in_trial
        return function(*args, **options)
    return wrapper

for name in ("add_norm", "gate", "mixer", "mixer_step"):
    setattr(kernels.fallback, name, counted("fallback", getattr(kernels.fallback, name)))
from kernels import rowwise, short
for module in (rowwise, short):
    module.launch = counted(None, module.launch)

def up_to_the_table(command, *more, run=steps.run, **options):
    if "test" not in command and not command.startswith("eval.py"):
        run(command, *more, **options)

steps.run = up_to_the_table
root, *sys.argv = sys.argv[1:]
try:
    runpy.run_path(f"{root}/pipeline.py", run_name="__main__")
except SystemExit as stop:
    assert stop.code == 3, stop.code  # two layers do not cover 360 degrees
print(json.dumps(+calls))
"""
FORWARD = {"norm_forward", "forward", "gate_forward"}
BACKWARD = {"norm_backward", "gate_backward", "backward_norm", "backward_heads", "backward_shared"}


def pipeline(folder, **env):
    """What it printed, and the kernels or "fallback" that served each step."""
    words = ["pipeline.py", "--size", "smoke", "--stack", "board.toml", "--dir", folder.name]
    command = [sys.executable, "-c", DRIVER, ROOT, *words]
    env = os.environ | {"PYTHONPATH": str(ROOT), **env}
    done = subprocess.run(command, cwd=folder.parent, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "fallback" not in done.stderr, done.stderr
    served = {}
    for call in json.loads(done.stdout.splitlines()[-1]):
        step, name = call.split()
        served.setdefault(step, set()).add(name)
    return done.stdout, served


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
@pytest.mark.slow
def test_the_kernels_make_the_fallbacks_table(tmp_path):
    (tmp_path / "board.toml").write_text(TWO_LAYERS)
    ours = tmp_path / "kernels_run"
    plain = tmp_path / "fallback_run"
    on_gpu = torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    printed, served = pipeline(ours, TRITON_INTERPRET="0" if on_gpu else "1")
    assert "; Triton kernels; size smoke" in printed and "on held-out ones" in printed
    assert served["select.py"] == served["decode.py"] == FORWARD
    assert served["finetune.py"] == served["generator.py"] == FORWARD | BACKWARD
    printed, served = pipeline(plain, METAMAMBA_FALLBACK="1")
    assert "PyTorch fallback (METAMAMBA_FALLBACK is set)" in printed
    assert set().union(*served.values()) == {"fallback"}

    untrained, _ = checkpoints.load(ours / "surrogate.pt", "surrogate")
    for kind in ("surrogate", "generator"):
        got, want = (checkpoints.load(run / f"{kind}_cal.pt", kind)[0] for run in (ours, plain))
        torch.testing.assert_close(got, want, atol=1e-3, rtol=0)
        name = "backbone.layers.0.w_in.weight"
        assert kind == "generator" or (got[name] - untrained[name]).abs().max() > 1e-2

    got, want = (files.load_arrays(run / "lut.npz")[0] for run in (ours, plain))
    for name in ("own_w", "pool_w", "w"):  # the networks' own picks, and the polished table
        assert np.array_equal(got[name], want[name])
    table = responses.load(ours / "lut.npz")
    assert np.allclose(table.t[:, 0], mom.transmission(table.stack, table.w))
