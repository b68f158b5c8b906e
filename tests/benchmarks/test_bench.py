"""bench.py on a CPU: its refusals, its files and its rules. No test asserts a time."""

import csv
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ROOT

import bench
import cell
import kernels
import mom
from benchmarks import backbones, contest, cpu_peer, mixers, networks, peer, scripts, shapes
from benchmarks.rows import Row, record
from common import device, responses
from common.errors import BadInput
from common.responses import Response

LABEL = "layers_sa.py --count 9 --freq-ghz BAND41 --out x.npz"
CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As much of a run as bench.py asks for, on a machine with no GPU and with little to time."""
    w = np.full((1, 5), 10.0)
    lut = Response.at_design_frequency(cell.PAPER, w, np.ones(1, complex), {"source": "fullwave"})
    responses.save(tmp_path / "lut.npz", lut)
    monkeypatch.setattr(device, "find", lambda: device.Found(CPU, device.NO_GPU))
    monkeypatch.setattr(device, "default_size", lambda: "smoke")
    monkeypatch.setattr(scripts, "JOBS", {"labels": LABEL})
    monkeypatch.setattr(networks, "BATCH", 8)
    monkeypatch.setitem(networks.EFFORT, "cpu", networks.Effort(cells=128, steps=1))
    monkeypatch.setattr(mom, "solve", lambda stack, w, freq_ghz: None)  # its tables take seconds
    return tmp_path


@pytest.fixture
def kernels_serve(monkeypatch):
    """The kernels seem to serve, though it is the fallback that runs."""
    monkeypatch.setattr(device, "find", lambda: device.Found(CPU))
    monkeypatch.setattr(kernels, "backend", lambda like: kernels.fallback)
    monkeypatch.setattr(kernels.trial, "obstacle", lambda device: "")


def figures(path):
    with open(path, encoding="utf-8") as file:
        return {row["name"]: float(row["value"]) for row in csv.DictReader(file)}


def fake_peer(folder, source):
    (folder / "mamba_ssm").mkdir()
    (folder / "mamba_ssm" / "__init__.py").write_text(source)


def test_help_and_the_scripts_need_no_torch(folder):
    code = (
        "import sys, bench; sys.modules['torch'] = None;"
        f"bench.scripts.JOBS = {{'labels': '{LABEL}'}}; bench.main()"
    )
    for words in (["--help"], ["--dir", folder, "--only", "scripts", "--peer", "nowhere"]):
        subprocess.run([sys.executable, "-c", code, *words], cwd=ROOT, check=True)
    assert "labels" in figures(folder / "bench_scripts.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="only there is memory measured")
def test_a_jobs_memory_is_its_own(folder):
    held = np.ones(400 * 2**20, np.uint8)
    _, memory = scripts.rows(folder)
    assert 0 < memory.value < held.nbytes / 2**20


def test_a_cpu_runs_the_other_parts_and_says_so(folder, call, monkeypatch):
    monkeypatch.setattr(cpu_peer, "LENGTHS", (20,))
    monkeypatch.setattr(cpu_peer, "TOKENS", 40)
    printed = call("bench.py", "--dir", folder, "--peer", folder / "nowhere").splitlines()
    assert printed[0] == "the kernels and mamba-ssm will not be timed: no GPU"
    found = figures(folder / "bench_all.csv")
    assert printed[-1] == f"{folder / 'bench_all.csv'}: {len(found)} figures"
    assert all(0 < value < np.inf for value in found.values())
    assert "mixer on the CPU, length 20, forward and backward" in found
    assert [name for name in found if not name.startswith(("labels", "mixer"))] == [
        "full wave, tables in memory",
        "paper recipe, surrogate, AdamW step of 8 cells",
        "paper recipe, surrogate, predicting",
        "paper recipe, generator, AdamW step of 8 cells",
        "paper recipe, generator, sampling",
        "default recipe, surrogate, Muon and AdamW step of 8 cells",
        "default recipe, surrogate, predicting",
        "default recipe, generator, Muon and AdamW step of 8 cells",
        "default recipe, generator, sampling",
    ]


@pytest.mark.slow
def test_only_kernels_needs_a_gpu(folder, call):
    with pytest.raises(SystemExit, match="^bench.py: the kernels cannot be timed: no GPU$"):
        call("bench.py", "--dir", folder, "--only", "kernels")


@pytest.mark.parametrize(
    ("source", "needs", "cause"),
    [
        (None, (), "holds no mamba_ssm package"),
        ("", ("numpy", "absent_a", "absent_b"), "pip install absent_a absent_b$"),
        ("raise RuntimeError('too old\\nat length')", (), r"cannot be imported \(too old\)"),
    ],
)
def test_a_bad_peer_is_refused_before_any_work(
    folder, kernels_serve, call, monkeypatch, source, needs, cause
):
    monkeypatch.setattr(peer, "NEEDS", needs)
    monkeypatch.delitem(sys.modules, "mamba_ssm", raising=False)
    if source is not None:
        fake_peer(folder, source)
    with pytest.raises(SystemExit, match=cause) as stop:
        call("bench.py", "--dir", folder, "--peer", folder)
    assert "\n" not in stop.value.code
    assert not list(folder.glob("*.csv"))
    assert str(folder) not in sys.path


def test_a_failure_keeps_the_figures_so_far(folder, call, monkeypatch):
    monkeypatch.setattr(scripts, "JOBS", {"labels": LABEL, "broken": "layers_sa.py --nonsense"})
    with pytest.raises(SystemExit, match="layers_sa.py --nonsense failed"):
        call("bench.py", "--dir", folder)
    assert {name.partition(":")[0] for name in figures(folder / "bench_all.csv")} == {"labels"}


def test_the_peer_counts_at_its_best_of_what_agrees(kernels_serve, tmp_path):
    outputs_and_times = {
        "kernels": (1.0, 1),
        "mamba-ssm, slow": (1.01, 5),
        "mamba-ssm, wrong": (1.1, 2),
        "mamba-ssm, NaN": (np.nan, 2),
        "mamba-ssm, quick": (0.99, 4),
    }

    def results(contender):
        output, _ = contender
        return [torch.ones(3), torch.full((3,), output)]

    def measure(contender):
        _, time = contender
        return [Row("time", time, "ms"), Row("rate", 1 / time, "cells/s")]

    with pytest.raises(BadInput, match="2 of 10 rows failed.*wrong differs from the kernels"):
        record(contest.compare("job", outputs_and_times, results, measure), tmp_path / "x.csv")
    found = figures(tmp_path / "x.csv")
    assert found["time: mamba-ssm at its best"] == 4
    assert found["rate: mamba-ssm at its best"] == 0.25


def test_the_fallbacks_time_is_never_called_the_kernels(kernels_serve, monkeypatch):
    def measure(contender):
        monkeypatch.setattr(kernels.trial, "obstacle", lambda device: "a trial failed")
        return [Row("time", 1, "ms")]

    rows = contest.compare("job", {"kernels": None}, lambda _: [torch.ones(1)], measure)
    with pytest.raises(BadInput, match="the fallback has taken over.*a trial failed"):
        next(rows)


def test_the_kernels_part_at_smoke_size(folder, kernels_serve, monkeypatch):
    tiny = [shapes.Shape(2, L, heads=2, head_dim=8, state=4) for L in (5, 16)]
    for name in ("MIXERS", "SCANS", "SCANS_BY_LENGTH"):
        monkeypatch.setattr(shapes, name, tiny)
    monkeypatch.setattr(backbones, "CELLS", 128)
    monkeypatch.setattr(backbones, "STEPS", 1)
    monkeypatch.setattr(mixers, "microseconds", lambda work: 1e6 * networks.seconds(work))
    monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "no GPU")

    rows = [row for subject in bench.subjects("smoke") for row in backbones.rows(subject, None)]
    assert [row.name.rpartition(": ")[2] for row in rows] == ["kernels", "fallback"] * 8
    rows += mixers.mixer_rows(None)
    rows += mixers.scan_rows(None, folder / "scan.png")
    assert len({row.name for row in rows}) == 16 + 6 + 4
    assert all(row.value > 0 and not row.failed for row in rows)
    assert (folder / "scan.png").exists()


def test_every_weight_has_a_place_in_the_peer():
    ours = bench.subjects("smoke")[0].model.backbone
    theirs = peer.peer_weights(ours)
    assert len(theirs) == len(ours.state_dict())
    assert torch.equal(theirs["layers.0.mixer.conv1d.weight"][:, 0].T, ours.layers[0].conv)


def test_the_fallback_contender_asks_for_no_kernel(folder, monkeypatch):
    monkeypatch.delattr(kernels, "backend")
    for subject in bench.subjects("smoke"):
        build = backbones.contenders(subject, None)["fallback"]
        assert all(y.isfinite().all() for y in backbones.inference_results(build))
