"""Speed and memory on this machine: the scripts from a cold process, the networks, and on a GPU the kernels' peers.

    python bench.py --dir runs/paper                   needs a finished run of the paper's board
    python bench.py --dir runs/paper --peer .peer      also mamba-ssm, unpacked in that folder (docs/kernels.md)

Prints each figure as it comes, and writes them to bench_all.csv in the run's folder; on a GPU also scan.png.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

import store

Row = tuple[str, float, str]
PREDICT = "surrogate.py predict --model RUN/surrogate_cal.pt"
RAW = "decode.py --dir RUN --table --raw"
# In order: the solver's cache starts empty where a name says "cold", and later jobs read the files of earlier ones.
JOBS = {
    "--help of fullwave.py": "fullwave.py --help",
    "--help of decode.py": "decode.py --help",
    "semianalytical, 524,288 cells": "layers_sa.py --count 524288 --out half.npz",
    "semianalytical, 5,242,880 cells": "layers_sa.py --count 5242880 --out five.npz",
    "semianalytical, 65,536 cells x 41 frequencies": "layers_sa.py --count 65536 --freq-ghz BAND41 --out x.npz",
    "full wave, cold, 1 cell x 101 frequencies": "fullwave.py --cells one.csv --freq-ghz BAND101 --out x.npz",
    "full wave, cold, all tables, 41 frequencies": "fullwave.py --cells all.csv --freq-ghz BAND41 --out x.npz",
    "full wave, cold, all tables": "fullwave.py --cells all.csv --out x.npz",
    "full wave, 524,288 cells": "fullwave.py --cells half.npz --out x.npz",
    "full wave, 5,242,880 cells": "fullwave.py --cells five.npz --out x.npz",
    "surrogate, 524,288 cells": f"{PREDICT} --cells half.npz --out x.npz",
    "surrogate, 5,242,880 cells": f"{PREDICT} --cells five.npz --out x.npz",
    **{
        f"{command.split('.')[0]}, {count:,} cells": command.format(count)
        for count in (1080, 10800)
        for command in (
            "select.py --surrogate RUN/surrogate.pt --count {} --out cells.npz",
            "fullwave.py --cells cells.npz --out solved.npz",
            "finetune.py --model RUN/surrogate.pt --data solved.npz --out x.pt",
        )
    },
    "decode one phase": "decode.py --dir RUN --phase 300",
    "36,864 raw designs": f"{RAW} --out x.npz",
    "368,640 raw designs": f"{RAW} --samples 5120 --out x.npz",
    "lens, 32 x 32 cells, first at these angles": "lens.py --dir RUN --size-mm 98 98 --focal-mm 78 --out lens",
    "lens, 100 x 100 cells": "lens.py --dir RUN --size-mm 306 306 --focal-mm 245 --out lens",
}


def script_rows(run: Path, scratch: Path) -> Iterator[Row]:
    header, cache = ["w1", "w2", "w3", "w4", "w5"], scratch / "cache"
    store.write_table(scratch / "one.csv", header, [[14, 58, 11, 55, 15]])
    store.write_table(scratch / "all.csv", header, [[w] * 5 for w in range(81)])
    bands = {f"BAND{n}": [f"{f:g}" for f in np.linspace(18, 22, n)] for n in (41, 101)}
    for n, (name, command) in enumerate(JOBS.items()):
        script, *words = (
            x.replace("RUN", str(run)) for word in command.split() for x in bands.get(word, [word])
        )
        cache, start = scratch / f"cache{n}" if "cold" in name else cache, time.perf_counter()
        line: list[Any] = [sys.executable, Path(__file__).resolve().with_name(script), *words]
        child = subprocess.Popen(
            line,
            cwd=scratch,
            env=os.environ | {"METAMAMBA_CACHE": str(cache)},
            stdout=subprocess.DEVNULL,
        )
        status, usage = (
            os.wait4(child.pid, 0)[1:] if sys.platform == "linux" else (child.wait(), None)
        )
        if status:
            raise store.BadInput(f"{command} failed")
        yield name, time.perf_counter() - start, "s"
        if usage:
            yield f"{name}: peak memory", usage.ru_maxrss / 1024, "MiB"


def network_rows(run: Path) -> Iterator[Row]:
    """Both recipes' networks at this machine's default size, through the functions that the scripts call."""
    import cell
    import fullwave
    import generator
    import surrogate
    import train

    def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
        for _ in range(2):  # the first round compiles and warms up
            start = time.perf_counter()
            last = [work() for _ in range(repeats)][-1]
            float(last.sum().real)  # waits for the GPU
        return (time.perf_counter() - start) / repeats

    gpu, stack, freq_ghz = train.SIZE == "full", cell.PAPER, np.array([20.0])
    w = cell.any_cells(stack, 2**21 if gpu else 2**15, train.seeded(0))
    yield (
        "full wave, tables in memory",
        len(w) / seconds(lambda: fullwave.solve(stack, w, freq_ghz)[0]),
        "cells/s",
    )
    cells, t = train.tensors(w[:1024], fullwave.solve(stack, w[:1024], freq_ghz)[0])
    surrogates = (
        surrogate.PaperSurrogate(stack, freq_ghz, surrogate.BACKBONES[train.SIZE]),
        surrogate.load(run),
    )
    for model, network in zip(
        surrogates, (generator.PaperGenerator, generator.SmoothGenerator), strict=True
    ):
        proposer, name = (
            network(stack, generator.BACKBONES[train.SIZE]).to(train.DEVICE),
            f"{model.recipe} recipe",
        )
        losses = (
            partial(model.to(train.DEVICE).loss, cells, t),
            partial(proposer.loss, cells.long(), t[:, 0]),
        )
        for kind, net, loss in zip(
            ("surrogate", "generator"), (model, proposer), losses, strict=True
        ):
            paper = net.recipe == "paper"
            optimisers = (
                [train.adamw(net.parameters(), 1e-4)] if paper else train.muon_and_adamw(net, 1e-4)
            )
            step = train.stepper(net, loss, optimisers)
            yield f"{name}, {kind} step of 1,024", 1000 * seconds(step, 100 if gpu else 10), "ms"
        yield f"{name}, surrogate", len(w) / seconds(partial(model.predict, w)), "cells/s"
        yield (
            f"{name}, generator",
            len(w) / seconds(partial(proposer.sample, np.ones(64), len(w) // 64)),
            "designs/s",
        )


def kernel_rows(peer: str | None, plot: Path) -> Iterator[Row]:
    import torch

    import kernels

    if torch.cuda.is_available() and kernels.backend(torch.zeros(1).cuda()) is not kernels.twin:
        import bench_gpu

        yield from (row for job in bench_gpu.SHAPES for row in bench_gpu.backbone_rows(peer, job))
        yield from bench_gpu.scan_rows(peer, str(plot))


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument(
        "--dir", type=Path, default=Path("runs/paper"), help="the run's folder (runs/paper)"
    )
    parser.add_argument("--peer", help="a folder that holds the mamba_ssm package")
    parser.add_argument(
        "--only", choices=("scripts", "networks", "kernels"), help="default: all three"
    )
    args, rows = parser.parse_args(), []
    store.load(args.dir / "lut.npz")
    with tempfile.TemporaryDirectory() as scratch:
        parts = {
            "scripts": script_rows(args.dir.resolve(), Path(scratch)),
            "networks": network_rows(args.dir / "surrogate_cal.pt"),
            "kernels": kernel_rows(args.peer, args.dir / "scan.png"),
        }
        for row in parts[args.only] if args.only else chain(*parts.values()):
            print(f"{row[0]:64}{row[1]:14,.2f} {row[2]}", flush=True)
            rows.append(row)
    store.write_table(
        out := args.dir / f"bench_{args.only or 'all'}.csv", ["name", "value", "unit"], rows
    )
    print(f"{out}: {len(rows)} figures")


if __name__ == "__main__":
    store.run(main)
