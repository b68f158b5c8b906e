"""How every picture is written, and those of decode.py and eval.py. Responses are complex t."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import store
from cell import phase_deg
from store import File

T2 = "$|T|^2$"


@contextmanager
def figure(path: File, width_inch: float, height_inch: float, dpi: int = 110) -> Iterator[Figure]:
    drawing = Figure((width_inch, height_inch), layout="constrained")
    yield drawing
    with store.atomic(path) as scratch:
        drawing.savefig(scratch, format="png", dpi=dpi)


def table(path: File, tables: dict[str, Any], judge: str, limit_t2: NDArray | None = None) -> None:
    """Tables t (row,) on a polar plot, with the best |T|^2 (row,) that a search found, if there was one."""
    with figure(path, 6, 6.8) as drawing:
        axes: Any = drawing.add_subplot(projection="polar")
        if limit_t2 is not None:
            phases = np.linspace(0, 2 * np.pi, len(limit_t2) + 1)
            axes.plot(phases, np.r_[limit_t2, limit_t2[0]], "k", lw=1, label="limit, by search")
        for (name, t), marker in zip(tables.items(), ("x", ".", "+"), strict=False):
            axes.plot(np.angle(t), np.abs(t) ** 2, marker, label=name)
        centre = max(0, np.floor(10 * min(np.abs(t).min() ** 2 for t in tables.values()) - 1) / 10)
        axes.set(ylim=(centre, 1), title=f"{T2} against phase, by {judge}\n(the centre is {centre:g})")
        drawing.legend(loc="outside lower center", ncols=3)


def spectra(path: File, freq_ghz: NDArray, models: dict[str, NDArray], w: NDArray) -> None:
    """Efficiency and phase of cells t (cell, freq): a colour per cell, a line style per model."""
    with figure(path, 10, 4.4) as drawing:
        power, phase = drawing.subplots(1, 2)
        truth = next(iter(models.values()))
        for (name, t), style in zip(models.items(), ("-", "--", ":"), strict=False):
            power.plot([], [], "k" + style, label=name)
            for n, legs in enumerate(w):
                label = " ".join(f"{x:g}" for x in legs) if style == "-" and len(w) <= 8 else None
                turns = np.unwrap(np.angle(truth[n])) + np.angle(t[n] / truth[n])
                turns -= 2 * np.pi * np.floor(np.unwrap(np.angle(truth[n]))[len(freq_ghz) // 2] / (2 * np.pi))
                power.plot(freq_ghz, np.abs(t[n]) ** 2, f"C{n % 10}{style}", lw=1, label=label)
                phase.plot(freq_ghz, np.degrees(turns), f"C{n % 10}{style}", lw=1)
        power.set(xlabel="GHz", ylabel=T2, ylim=(0, 1))
        phase.set(xlabel="GHz", ylabel="phase, degrees")
        drawing.legend(loc="outside lower center", ncols=4, title="line: the model; colour: the leg lengths")


def agreement(path: File, true: NDArray, models: dict[str, NDArray]) -> None:
    """For each model a polar map of its errors, and parity plots. All t are (cell, freq); maps show the middle."""
    with figure(path, 12, 4 * len(models)) as drawing:
        for row, (name, t) in enumerate(models.items()):
            ends = np.stack([t, true])[..., t.shape[1] // 2]
            polar = drawing.add_subplot(len(models), 3, 3 * row + 1, projection="polar")
            polar.plot(np.unwrap(np.angle(ends), axis=0), np.abs(ends) ** 2, "C3", lw=0.8)
            polar.plot(np.angle(ends[0]), np.abs(ends[0]) ** 2, "C0.", ms=3)
            polar.set(title=f"{name} (dots); lines end at the full wave", ylim=(0, 1))
            phases = phase_deg(true), phase_deg(true) + np.angle(t / true, deg=True)
            for column, what, (x, y) in ((2, T2, np.abs([true, t]) ** 2), (3, "phase, degrees", phases)):
                axes = drawing.add_subplot(len(models), 3, 3 * row + column, xlabel="full wave", ylabel=name)
                axes.set_title(f"{what}: $R^2$ = {1 - np.mean((y - x) ** 2) / x.var():.4f}")
                axes.plot(x.ravel(), y.ravel(), ".", ms=3)
                axes.plot(*[[x.min(), x.max()]] * 2, "k", lw=0.6)


def diversity(path: File, success: NDArray, spread: NDArray, unique: NDArray) -> None:
    """One point per target."""
    with figure(path, 6.5, 4.5) as drawing:
        axes = drawing.add_subplot(xlabel="success rate by the solver", ylabel="diversity, in steps of leg length")
        drawing.colorbar(axes.scatter(success, spread, c=unique), label="unique successes")
