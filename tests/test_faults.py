"""Runs that are killed, interrupted, short of disk or side by side, against one left alone."""

import multiprocessing
import os
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from conftest import ROOT, TWO_LAYERS
from filelock import FileLock

from common import files, responses

PIPELINE = "pipeline.py --size smoke --stack board.toml --dir ."
STEPS = [
    "surrogate",
    "select",
    "fullwave",
    "finetune",
    "generator",
    "select",
    "fullwave",
    "decode",
    "eval",
]
MISSED = 3  # two layers do not cover 360 degrees
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")

# Children are forked from a process that has imported everything, where the system can.
processes = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
processes.set_forkserver_preload(
    [
        "torch._dynamo",
        "sklearn.cluster",
        "benchmarks.baselines",
        "decode",
        "matplotlib.figure",
        "pytest",
    ]
)


def child(folder, command, prepare):
    os.chdir(folder)
    sys.stdout = folder.with_suffix(".out").open("w", 1, "utf-8")
    sys.stderr = folder.with_suffix(".err").open("w", 1, "utf-8")
    sys.argv = shlex.split(command)
    prepare()
    runpy.run_path(str(ROOT / sys.argv[0]), run_name="__main__")


def start(folder, command=PIPELINE, prepare=tuple):
    folder.mkdir(exist_ok=True)
    (folder / "board.toml").write_text(TWO_LAYERS)
    process = processes.Process(target=child, args=(folder, command, prepare))
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="-1"):  # CUDA does not survive a fork
        process.start()
    return process


def finish(folder, command=PIPELINE, prepare=tuple):
    """The exit status, what was printed, and the errors."""
    process = start(folder, command, prepare)
    process.join()
    return process.exitcode, *(folder.with_suffix(x).read_text("utf-8") for x in (".out", ".err"))


def redone(printed):
    return [
        line.split()[2].removesuffix(".py") for line in printed.splitlines() if line.startswith("$")
    ]


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[a-z]*") if path.is_file()}


def stop_at(name, how):
    """Stop this process when the file `name` is half written."""

    def hook(event, args):
        if event == "os.rename" and Path(args[1]).name == name:
            os.truncate(args[0], os.path.getsize(args[0]) // 2)
            os.kill(os.getpid(), 9) if how == "kill" else signal.raise_signal(signal.SIGINT)

    # In a shell's background, SIGINT is inherited as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(hook)


def limit(kind, size):
    import resource

    resource.setrlimit(getattr(resource, kind), (size, size))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    status, printed, errors = finish(folder := tmp_path_factory.mktemp("faults") / "whole")
    assert status == MISSED and redone(printed) == STEPS, errors
    return folder


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


@pytest.mark.slow
def test_killed_at_twenty_moments(whole, tmp_path):
    files = [
        path
        for path in whole.rglob("*.*")
        if path.is_file() and path.name not in ("board.toml", ".metamamba")
    ]
    moments, folder, finished = (
        sorted(files, key=lambda path: path.stat().st_mtime_ns)[:20],
        tmp_path / "killed",
        0,
    )
    assert len(moments) == 20
    for moment in moments:
        status, printed, _ = finish(folder, prepare=partial(stop_at, moment.name, "kill"))
        assert abs(status) == 9 and printed.count("unchanged:") == finished
        finished = len(list(folder.glob(".steps/[a-z]*.json")))
        assert not (folder / moment.relative_to(whole)).exists()
        for path in folder.glob("[a-z]*.npz"):
            assert np.array_equal(responses.load(path).t, responses.load(whole / path.name).t)
    assert finish(folder)[0] == MISSED and not list(folder.rglob("*.part"))
    assert (folder / "lut.csv").read_text() == (whole / "lut.csv").read_text()


def test_ctrl_c(whole, copy):
    (copy / "lut.npz").unlink()
    assert finish(copy, prepare=partial(stop_at, "lut.npz", "interrupt"))[::2] == (
        130,
        "decode.py: interrupted; to go on, run the same command again\n",
    )
    assert not list(copy.glob("*.part")) and not (copy / "lut.npz").exists()
    assert redone(finish(copy)[1]) == ["decode"] and visible(copy) == visible(whole)


@posix
@pytest.mark.parametrize(
    ("command", "size"),
    [
        ("surrogate.py build --size smoke --out surrogate.pt", 30_000),
        ("layers_sa.py --count 100 --out test.npz", 1000),
        ("eval.py --dir . --quick", 1000),
        ("decode.py --dir . --table --samples 8 --polish 0 --out lut.npz --sweeps lut", 500),
    ],
)
def test_a_full_disk_is_one_line_and_spoils_nothing(whole, copy, command, size):
    status, _, errors = finish(copy, command, partial(quiet_and_full, size))
    assert status == 1 and errors.endswith("File too large\n") and errors.count("\n") == 1
    assert visible(copy) == visible(whole) and not list(copy.glob("*.part"))


def quiet_and_full(size):
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    limit("RLIMIT_FSIZE", size)


@posix
@pytest.mark.slow
def test_a_full_disk_does_not_mix_two_lenses(copy):
    lens = "lens.py --dir . --plane-wave --table-only --quick --out lens --diameter-mm "
    assert finish(copy, lens + "20")[0] == 0
    before = visible(copy / "lens")
    assert finish(copy, lens + "30", partial(quiet_and_full, 100_000))[0] == 1
    assert visible(copy / "lens") == before and len(list((copy / "lens").glob("[a-z]*"))) == 10


def own_cache(folder):
    os.environ["METAMAMBA_CACHE"] = str(folder)


@pytest.mark.slow
def test_two_runs_share_a_cache_that_is_then_damaged(whole, tmp_path):
    prepare = partial(own_cache, tmp_path / "cache")
    for process in [start(tmp_path / name, prepare=prepare) for name in "ab"]:
        process.join()
    tables = sorted((tmp_path / "cache").rglob("*.npz"))
    for n, path in enumerate(tables):
        data = path.read_bytes()
        path.write_bytes(
            [b"", data[:-99], data[:999] + bytes(8) + data[1007:], b"w1,w2\n1,2"][n % 4]
        )
    assert len(tables) == 20 and finish(tmp_path / "c", prepare=prepare)[0] == MISSED
    assert {(tmp_path / name / "lut.csv").read_text() for name in "abc"} == {
        (whole / "lut.csv").read_text()
    }
    assert all(files.load_arrays(path, "charge") for path in tables)


def test_two_runs_do_not_share_a_folder(copy):
    with FileLock(copy / ".steps" / "lock"):
        status, printed, errors = finish(copy, PIPELINE + " --seed 1")
    assert (status, printed) == (1, "") and "another pipeline is running" in errors


@pytest.mark.parametrize(
    ("options", "damaged", "steps"),
    [
        ("", "", []),
        ("--stack commented.toml", "", []),
        ("--stack other.toml", "", STEPS),
        ("--seed 1", "", STEPS),
        ("--budget 22", "", STEPS[1:]),
        ("--unit mil", "", ["decode", "eval"]),
        ("", "fullwave_1.npz lut.csv", ["fullwave", "decode"]),
        ("", "lut_cst.txt errors.png .steps/test.npz.json", ["fullwave", "decode", "eval"]),
    ],
)
def test_exactly_the_steps_that_depend_on_a_change_are_redone(whole, copy, options, damaged, steps):
    (copy / "commented.toml").write_text("# The same board\n" + TWO_LAYERS)
    (copy / "other.toml").write_text(TWO_LAYERS.replace("freq_ghz = 10", "freq_ghz = 11"))
    for name in damaged.split():
        (copy / name).write_bytes(b"\xfftruncated")
    status, printed, errors = finish(copy, f"{PIPELINE} --stack '{whole / 'board.toml'}' {options}")
    assert status == MISSED and redone(printed) == steps, errors
    assert options or (copy / "lut.csv").read_text() == (whole / "lut.csv").read_text()


MANY = " ".join(str(8 + n / 1000) for n in range(3000))
SQUARES = [[n / 1000, 0, n / 1000 + 0.0005, 1] for n in range(2000)]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on memory")
@pytest.mark.parametrize(
    ("command", "change", "cause"),
    [
        ("layers_sa.py --count 1000000000000 --out x.npz", (), "outside 1..10,000,000"),
        (
            f"layers_sa.py --count 10000000 --freq-ghz {MANY} --out x.npz",
            (),
            "limit of 25,000,000 responses",
        ),
        (
            "layers_sa.py --count 9 --stack b.toml --out x.npz",
            ("step = 0.4", "step = 1e-6"),
            "100,000 lengths",
        ),
        (
            "fullwave.py --cells lut.csv --stack b.toml --out x.npz",
            ("1.5,", "0.02,"),
            "Floquet modes",
        ),
        (
            "fullwave.py --cells lut.csv --stack b.toml --freq-ghz 9999 --out x.npz",
            (),
            "Floquet modes",
        ),
        (
            "fullwave.py --stack b.toml --out x.npz",
            ('"cross"', str(SQUARES)),
            "500 different coordinates",
        ),
        ("fullwave.py --cells huge.npz --out x.npz", (), "huge.npz: truncated, too large"),
        ("pipeline.py --budget 1000000000", (), "outside 20..200,000"),
        ("pipeline.py --stack b.toml", ("step = 0.4", "step = 0.001"), "9 to 512 lengths"),
        ("lens.py --dir . --diameter-mm 1000000 --plane-wave --out x", (), "limit of 100,000"),
        ("lens.py --dir . --size-mm 300000 6 --plane-wave --out x", (), "1,000 a side"),
    ],
    ids=range(11),
)
def test_absurd_sizes_are_refused_within_4_gib(copy, command, change, cause):
    (copy / "b.toml").write_text(TWO_LAYERS.replace(*change) if change else TWO_LAYERS)
    with zipfile.ZipFile(copy / "huge.npz", "w") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 5)}
        )
    script, *words = command.split()
    capped = [
        "sh",
        "-c",
        'ulimit -v 4194304; exec "$@"',
        "sh",
        sys.executable,
        ROOT / script,
        *words,
    ]
    done = subprocess.run(
        capped, cwd=copy, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode and cause in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"surrogate.py build --freq-ghz {MANY} --out x.pt", "limit of 201"),
        ("decode.py --dir . --table --samples 1000000 --out x.npz", "limit of 10,000,000"),
    ],
    ids=range(2),
)
def test_absurd_sizes_for_the_networks(copy, command, cause):
    status, _, errors = finish(copy, command)
    assert status == 1 and cause in errors
