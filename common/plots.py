"""The pictures of decode.py and eval.py, after the paper's Figs. 6 to 11."""

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from common.figures import T2, figure
from common.files import File
from common.phases import phase_deg

MAX_NAMED_CELLS = 8  # in a legend
PHASE = "Phase (degrees)"
FREQUENCY = "Frequency (GHz)"
# Scales are fixed, so that the pictures of two runs compare.
CLOSE_UP_T2 = 0.8
DIVERSITY_SHARE = 0.4  # of the grid of legs; random cells differ by a third of it


def envelope(
    path: File, tables: dict[str, NDArray], judge: str, limit_t2: NDArray | None = None
) -> None:
    """Tables t (row,) against phase, with the best |T|^2 (row,) that a search found, if given."""
    with figure(path, 8, 6) as drawing:
        drawing.suptitle(f"Transmitted power of the table's cells, by {judge}")
        close_up, whole = drawing.subplots(2, sharex=True, height_ratios=(2, 1))
        for axes, least_t2 in ((close_up, CLOSE_UP_T2), (whole, 0)):
            if limit_t2 is not None:
                limit_deg = np.linspace(0, 360, len(limit_t2), endpoint=False)
                axes.plot(limit_deg, limit_t2, "k", lw=1, label="limit, by search")
            for (name, t), marker in zip(tables.items(), "x.+", strict=False):
                axes.plot(phase_deg(t), np.abs(t) ** 2, marker, label=name, clip_on=axes != whole)
            axes.set(ylabel=T2, ylim=(least_t2, 1))
            axes.grid(alpha=0.3)
        whole.set(xlabel=PHASE, xlim=(0, 360), xticks=range(0, 361, 45))
        whole.legend(loc="lower center", ncols=3)


def spectra(path: File, freq_ghz: NDArray, models: dict[str, NDArray], w: NDArray) -> None:
    """The cells w by each model's t (cell, freq): a colour per cell, a line style per model."""
    # All models follow the first one's unwrapped phase, which is within 0..360 at mid band.
    first = next(iter(models.values()))
    first_deg = np.degrees(np.unwrap(np.angle(first)))
    first_deg -= 360 * np.floor(first_deg[:, [len(freq_ghz) // 2]] / 360)
    with figure(path, 10, 4.4) as drawing:
        drawing.suptitle("Transmission over the band")
        power, phase = drawing.subplots(1, 2)
        for (name, t), style in zip(models.items(), ("-", "--", ":"), strict=False):
            power.plot([], [], "k" + style, label=name)
            unwrapped_deg = first_deg + np.angle(t / first, deg=True)
            for n, legs in enumerate(w):
                (line,) = power.plot(freq_ghz, np.abs(t[n]) ** 2, f"C{n % 10}{style}", lw=1)
                phase.plot(freq_ghz, unwrapped_deg[n], f"C{n % 10}{style}", lw=1)
                if t is first and len(w) <= MAX_NAMED_CELLS:
                    line.set_label(" ".join(f"{leg:g}" for leg in legs))
        power.set(xlabel=FREQUENCY, ylabel=T2, ylim=(0, 1))
        phase.set(xlabel=FREQUENCY, ylabel=PHASE)
        key = "line: the model; colour: the leg lengths"
        drawing.legend(loc="outside lower center", ncols=4, title=key)


def parity(axes: Axes, quantity: str, most: float, true: NDArray, predicted: NDArray) -> None:
    # Not the paper's squared correlation, which a constant bias would leave at 1.
    r_squared = 1 - np.mean((predicted - true) ** 2) / true.var()
    axes.set_title(f"{quantity}: $R^2$ = {r_squared:.4f}")
    axes.plot(true.ravel(), predicted.ravel(), ".", ms=3)
    axes.plot([0, most], [0, most], "k", lw=0.6)
    scale = (-0.05 * most, 1.05 * most)
    axes.set(xlim=scale, ylim=scale)


def agreement(
    path: File, true: NDArray, models: dict[str, NDArray], truth: str = "full wave"
) -> None:
    """A row for each model's t (cell, freq): a map of its errors at mid band, and parity plots."""
    middle = true.shape[1] // 2
    with figure(path, 12, 4 * len(models)) as drawing:
        drawing.suptitle(f"Held-out cells: each model against {truth}")
        grid = drawing.add_gridspec(len(models), 3)
        for row, (name, t) in enumerate(models.items()):
            ends = np.stack([t[:, middle], true[:, middle]])
            polar = drawing.add_subplot(grid[row, 0], projection="polar")
            polar.plot(np.unwrap(np.angle(ends), axis=0), np.abs(ends) ** 2, "C3", lw=0.8)
            polar.plot(np.angle(ends[0]), np.abs(ends[0]) ** 2, "C0.", ms=3)
            polar.set(title=f"dots: {name}; lines end at: {truth}", ylim=(0, 1), yticks=(0.5, 1))
            polar.set_xlabel(f"Angle: phase; radius: {T2}")
            power = drawing.add_subplot(grid[row, 1], xlabel=truth, ylabel=name)
            parity(power, T2, 1, np.abs(true) ** 2, np.abs(t) ** 2)
            phase = drawing.add_subplot(grid[row, 2], xlabel=truth, ylabel=name)
            nearest_deg = phase_deg(true) + np.angle(t / true, deg=True)
            parity(phase, PHASE, 360, phase_deg(true), nearest_deg)


def diversity(
    path: File, success: NDArray, spread: NDArray, unique: NDArray, samples: int, lengths: int
) -> None:
    """One point for each target, of so many samples on a grid of so many leg lengths."""
    with figure(path, 6.5, 4.5) as drawing:
        axes = drawing.add_subplot(title=f"{samples} raw samples of each target, top-k 20")
        axes.set(xlabel="Success rate by the solver", xlim=(0, 1))
        axes.set(ylabel="Diversity (steps of leg length)", ylim=(0, DIVERSITY_SHARE * lengths))
        points = axes.scatter(success, spread, c=unique, vmin=0, vmax=samples, clip_on=False)
        drawing.colorbar(points, label="Unique successes")
