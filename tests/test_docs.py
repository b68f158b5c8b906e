"""Every command and code sample of the docs as written, at smoke size and on coarser grids."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import QUICK_SCREENING, ROOT

import bench
import cell
import fullwave
import mom
from benchmarks import scripts
from common import device
from design import screening
from transmitarray import assessment

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COARSE = replace(cell.PAPER, cross=replace(cell.PAPER.cross, leg_step=10.0))
STAND_INS = {
    "examples/FILE": "examples/paper.toml",
    "FILE": "examples/paper.toml",
    "RUN": "runs/paper",
    " S ": " 0 ",
    "-mm 150 100": "-mm 13 10",
    "-mm 150": "-mm 13",
    "-mm 240": "-mm 50",
}
SMALLER = {
    "pipeline.py": "--budget 30",
    "decode.py": "--samples 16 --polish 2",
    "select.py": "--count 50",
    "eval.py": "--quick",
    "lens.py": "--table-only --etch-mil 0 --eps-percent 0 --thickness-percent 0",
    "vae.py": "--cells 10 --steps 1",
}
CELLS = np.array([[10, 60, 10, 50, 10], [20, 0, 30, 0, 20]])


def commands(page):
    text = page.read_text("utf-8")
    found = re.findall(r"python (?:run\.py )?((?!run\.py)[a-z_]+\.py[^`#\n]*)", text)
    for old, new in STAND_INS.items():
        found = [command.replace(old, new) for command in found]
    return list(dict.fromkeys(command.strip() for command in found))


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the files that the docs take for granted."""
    folder = tmp_path_factory.mktemp("docs")
    (folder / "examples").mkdir()
    for path in ROOT.glob("examples/*.toml"):
        cross = cell.load_stack(path).cross
        step = f"leg_step = {(cross.leg_max - cross.leg_min) / 8}" if cross else ""
        (folder / "examples" / path.name).write_text(
            re.sub(r"leg_step = [\d.]+", step, path.read_text())
        )
    for path in ROOT.glob("examples/*.csv"):
        shutil.copy(path, folder / "examples")
    np.savetxt(folder / "cells.csv", CELLS, "%d", ",", header="w1,w2,w3,w4,w5")
    (folder / "targets.csv").write_text("phase_deg,t2\n300,0.9\n10,0.8\n")
    s21 = (
        mom.solve(cell.PAPER, CELLS, 20)[0][:, 0] * np.exp(2j * np.pi * 20 * 20 / cell.C_MM_GHZ)
    ).conj()
    for name, part, values in (
        ("mag", "Magnitude", abs(s21)),
        ("phase", "Phase", np.angle(s21, deg=True)),
    ):
        legs = ["; ".join(f"Wk{n}={x * 0.0254:g}" for n, x in enumerate(w, 1)) for w in CELLS]
        block = (
            '#Parameters = {{{}}}\n#"Frequency / GHz"\t"SZmin(1),Zmax(1) [{}]"\n#--------\n20\t{}\n'
        )
        (folder / f"{name}.txt").write_text(
            "".join(map(block.format, legs, [part] * 2, values, strict=True))
        )
    return folder


@pytest.fixture
def type_in(desk, call, monkeypatch, capsys):
    """Run a command, and check that it wrote what its last line says."""
    monkeypatch.chdir(desk)
    monkeypatch.setattr(device, "default_size", lambda: "smoke")
    monkeypatch.setattr(
        cell, "load_stack", lambda path, load=cell.load_stack: load(path) if path else COARSE
    )
    monkeypatch.setattr(
        scripts, "JOBS", {"labels": "layers_sa.py --count 9 --freq-ghz BAND41 --out x.npz"}
    )
    for name, value in QUICK_SCREENING.items():
        monkeypatch.setattr(screening, name, value)
    monkeypatch.setattr(assessment, "SWEEP_REACH", 0.02)

    def type_in(command):
        script, *words = shlex.split(command)
        try:
            if script == "bench.py":
                monkeypatch.setattr(
                    sys,
                    "argv",
                    [script, *words, *["--only", "scripts"] * ("networks" not in words)],
                )
                bench.main()
                printed = capsys.readouterr().out
            else:
                smaller = "" if {"--data", "--sites"} & set(words) else SMALLER.get(script, "")
                printed = call(script, *words, *smaller.split(), status=None)
        except (
            SystemExit
        ) as stop:  # the pipeline waits for CST, or an untrained VAE misses its target
            assert (script, stop.code) in (("pipeline.py", 0), ("vae.py", 0), ("vae.py", 3)), (
                command
            )
            printed = capsys.readouterr().out
        if "--outside" in words:
            assert "ingest.py" in printed and list(desk.glob("runs/*/outside_cells_1_cst.txt"))
            return
        written = printed.splitlines()[-1].split(": ")[0].split(", ")
        assert written == ["no file written"] or all(Path(name).exists() for name in written), (
            command
        )

    if not Path("runs/paper").exists():
        type_in("pipeline.py")
    return type_in


@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page)], ids=lambda page: page.name
)
@pytest.mark.slow
def test_commands(page, type_in):
    for command in commands(page):
        type_in(command)


def test_code_samples(tmp_path):
    scan, backbone, solver = (
        sample
        for page in PAGES
        for sample in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    )
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    check = "assert x.grad.shape == x.shape and x.grad.isfinite().all() and x.grad.any()"
    subprocess.run([sys.executable, "-c", scan + check], cwd=tmp_path, check=True)
    assert scan.count("\n") <= 10

    exec(backbone, given := {})
    assert torch.allclose(given["next_y"], given["y"][:, 3], atol=1e-4)
    assert torch.allclose(given["branched_y"], given["y"][given["target"], 3], atol=1e-4)

    # As version 0.1.0 documented it.
    model = given["Backbone"](width=256, layers=6, state=64, head_dim=64, mlp=512)
    model.twin = True
    h, target = given["h"], given["target"]
    _, cache = model.prefill(h[:, :3], target, steps=1)
    assert torch.allclose(model.step(h[target, 3], cache), model(h)[target, 3], atol=1e-4)

    exec(
        solver,
        given := {
            "fullwave": fullwave,
            "cell": cell,
            "stack": COARSE,
            "w": CELLS[:1],
            "freq_ghz": [20],
        },
    )
    assert given["t"].shape == (1, 1) and set(given["everything"]) == {
        "t",
        "r",
        "t_cross",
        "r_cross",
        "lobes",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        assert (target := page.parent / name if name else page).exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_the_readme_maps_every_file():
    readme = PAGES[0].read_text("utf-8")
    assert [
        path.name for path in [*ROOT.glob("[a-z]*.py"), *PAGES[1:]] if path.name not in readme
    ] == []
