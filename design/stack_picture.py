"""The picture of a chosen stack: a cell from above, the stack-up, and what its table loses."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib.axes import Axes

from cell import Slab, Stack, cross_rects
from common import figures
from design.band_table import Case, labels_of, loss_db
from design.stacks import AIR, Specification
from design.tolerances import Deviation

COPPER_COLOUR = "#b05a1e"
SWEEP_POINTS = 9
SWEEP_MARGIN = 0.02  # of the frequency, beyond each end of the band
MOST_LOSS_DB = 3
BOARD_SHARE = 0.45  # of the stack-up's panel; the labels stand beside it


def draw_cell(axes: Axes, stack: Stack) -> None:
    assert stack.cross
    for leg, opacity in ((stack.cross.leg_max, 0.3), (stack.cross.leg_max / 2, 1)):
        for x0, y0, x1, y1 in cross_rects(stack, leg):
            axes.fill([x0, x1, x1, x0], [y0, y0, y1, y1], color=COPPER_COLOUR, alpha=opacity, lw=0)
    half = stack.period[0] / 2
    title = f"A cell, with legs of {stack.cross.leg_max / 2:.3g} mm and the longest"
    axes.set(title=title, xlabel="x (mm)", ylabel="y (mm)", aspect="equal")
    axes.set(xlim=(-half, half), ylim=(-half, half))


def draw_stackup(axes: Axes, stack: Stack) -> None:
    depth = 0.0
    total = sum(slab.thickness for slab in stack.slabs)
    for layer in stack.layers:
        if not isinstance(layer, Slab):
            axes.axhline(depth, xmax=BOARD_SHARE, color=COPPER_COLOUR, linewidth=2.5, dashes=(6, 1))
            continue
        if layer.eps_r != AIR:
            bottom = depth + layer.thickness
            axes.axhspan(depth, bottom, xmax=BOARD_SHARE, color="C2", alpha=0.25, lw=0)
        if layer.thickness > total / 40:
            material = "air" if layer.eps_r == AIR else f"eps_r {layer.eps_r:g}"
            label = f"{layer.thickness:.3g} mm, {material}"
            beside = BOARD_SHARE + 0.03
            axes.text(beside, depth + layer.thickness / 2, label, va="center", size=8)
        depth += layer.thickness
    axes.set(title="Stack-up", ylabel="Depth from the incident face (mm)", xlim=(0, 1), xticks=[])
    axes.set_ylim(1.03 * total, -0.03 * total)


def draw_losses(axes: Axes, spec: Specification, stack: Stack, w: NDArray) -> None:
    low, high = spec.band_ghz
    freq_ghz = np.linspace(low * (1 - SWEEP_MARGIN), high * (1 + SWEEP_MARGIN), SWEEP_POINTS)
    for board in dict.fromkeys([Deviation(), *spec.tolerances.likely_ends(Deviation())]):
        t = labels_of(stack, [Case(f, board) for f in freq_ghz.tolist()], w)
        label = f"copper {board.wider:+.3f} mm, eps_r x {board.eps_gain:.3f}"
        axes.plot(freq_ghz, loss_db(t), label="nominal" if board == Deviation() else label)
    axes.axvspan(low, high, color="k", alpha=0.07)
    axes.set(title="The table, by local periodicity", xlabel="Frequency (GHz)")
    axes.set(ylabel="Loss of the mean in-phase field (dB)", ylim=(0, MOST_LOSS_DB))
    axes.legend(fontsize="small")


def draw(path: Path, spec: Specification, stack: Stack, w: NDArray) -> None:
    with figures.figure(path, width_inch=13, height_inch=4.4) as figure:
        low, high = spec.band_ghz
        figure.suptitle(f"The stack for {low:g} to {high:g} GHz, with {stack.depth} copper layers")
        panels = figure.subplots(1, 3, width_ratios=(4, 3, 5))
        draw_cell(panels[0], stack)
        draw_stackup(panels[1], stack)
        draw_losses(panels[2], spec, stack, w)
