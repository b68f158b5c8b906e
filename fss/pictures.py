"""The pictures of a design and of the latent space."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from common.figures import figure
from common.files import File
from fss import dataset, shapes
from fss.dataset import decibels
from fss.design import Design
from fss.model import Prior
from fss.shapes import CLASSES

SWEEP_POINTS = 221
CELL_PIXELS = 600  # along a side: eight across the narrowest trace
COPPER_SHADE = 1.8  # the top of the colour scale, on which copper, at 1, is a middle orange
SCALE_DB = (-50, 2)
HISTOGRAM_BINS = 40


def draw_design(path: File, design: Design) -> None:
    """The cell's copper, and its solved response over the target."""
    board = design.shape.board
    grid_mm = np.linspace(-board.period_mm / 2, board.period_mm / 2, CELL_PIXELS)
    copper = shapes.has_copper(design.shape, grid_mm)
    sweep_ghz = np.linspace(*board.band_ghz, SWEEP_POINTS)
    t, r = dataset.solve(design.shape, sweep_ghz)
    with figure(path, 10, 4.4) as drawing:
        drawing.suptitle(design.summary())
        cell = drawing.add_subplot(
            1, 3, 1, aspect=1, title="Copper", xlabel="x (mm)", ylabel="y (mm)"
        )
        cell.pcolormesh(grid_mm, grid_mm, copper.T, cmap="Oranges", vmax=COPPER_SHADE)
        response = drawing.add_subplot(1, 3, (2, 3), title="By the full-wave solver")
        response.set(xlabel="Frequency (GHz)", ylabel="Magnitude (dB)", ylim=SCALE_DB)
        response.plot(design.target.freq_ghz, design.target.db, "k.", label="target reflection")
        response.plot(sweep_ghz, decibels(t), label="transmission")
        response.plot(sweep_ghz, decibels(r), label="reflection")
        response.legend()


def draw_latent(path: File, z_by_prior: Mapping[Prior, NDArray], kind: NDArray) -> None:
    """Histograms of z (cell, LATENT), a panel per dimension, as in Figs. 13 and 14.

    The priors stand side by side, and the classes, kind (cell,), are stacked.
    """
    reach = max(np.abs(z).max() for z in z_by_prior.values())
    edges = np.linspace(-reach, reach, HISTOGRAM_BINS + 1).tolist()
    with figure(path, 12, 6) as drawing:
        drawing.suptitle("Where each class of cells lies in the latent space")
        columns = drawing.add_gridspec(1, len(z_by_prior))
        for column, (prior, z) in enumerate(z_by_prior.items()):
            half = drawing.add_subfigure(columns[column])
            half.suptitle(f"Prior: {prior}")
            half.supylabel("Cells", size="medium")
            panels = half.subplots(4, 4, sharex=True, subplot_kw={"yticks": []})
            for dimension, axes in enumerate(panels.flat):
                by_class = [z[kind == k, dimension] for k in range(len(CLASSES))]
                axes.hist(by_class, edges, stacked=True, histtype="stepfilled")
                axes.set_xlabel(f"$z_{{{dimension + 1}}}$")
            swatches = panels[0, 0].patches[::-1]  # a stack is drawn from its top down
            half.legend(swatches, CLASSES, loc="outside lower center", ncols=2)
