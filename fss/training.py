"""A trained VAE: from its file, or trained and stored if there is none."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import train
from common import checkpoints, device, outputs
from common.meta import Origin, Recipe
from common.optimisers import Muon, adamw
from common.resume import Resume
from fss import dataset, shapes
from fss.board import Board
from fss.dataset import DataSet
from fss.losses import Examples, circuit_loss, paper_loss
from fss.model import HIDDEN_MATRICES, VAE, CircuitVAE, PaperVAE, Prior
from fss.shapes import Shape

BATCH = 64  # solved cells; the default loss adds as many random ones
RATE = 0.004  # Muon's steps are scaled to AdamW's, so one rate serves both


@dataclass(frozen=True)
class Setup:
    """Where the data set and the networks are kept, and how they are made."""

    folder: Path
    board: Board
    recipe: Recipe
    cells: int  # in the data set
    steps: int  # of training
    origin: Origin  # the meta of any file that has to be written

    def training_set(self) -> DataSet:
        return dataset.training_set(self.folder, self.board, self.cells, self.origin)

    def test_set(self) -> DataSet:
        return dataset.test_set(self.folder, self.board, self.cells, self.origin)


def as_examples(data: DataSet) -> Examples:
    cells = zip(data.kind, data.u, strict=True)
    masks = [shapes.mask(Shape(kind, u, data.board)) for kind, u in cells]
    return Examples(
        kind=torch.as_tensor(data.kind).to(device.best()),
        u=torch.as_tensor(data.u).to(device.best(), torch.float),
        r=torch.as_tensor(data.r).to(device.best(), torch.cfloat),
        mask=torch.as_tensor(np.array(masks)).to(device.best(), torch.float),
    )


def fit(model: VAE, data: DataSet, steps: int, resume: Resume) -> None:
    model.to(device.best())
    examples = as_examples(data)
    freq_ghz = torch.tensor(data.board.freq_ghz).float().to(device.best())

    def loss() -> Tensor:
        batch = Examples(*train.batch(BATCH, *examples))
        if isinstance(model, CircuitVAE):
            return circuit_loss(model, batch, freq_ghz)
        return paper_loss(model, batch, freq_ghz)

    matrices = [model.get_parameter(name) for name in HIDDEN_MATRICES]
    others = [weight for name, weight in model.named_parameters() if name not in HIDDEN_MATRICES]
    optimisers = [Muon(matrices, RATE), adamw(others, RATE)]
    train.fit(model, loss, optimisers, steps, resume=resume)


def load_or_train(setup: Setup, prior: Prior, seed: int) -> VAE:
    """The VAE, frozen and on the CPU, where the swarms search it."""
    device.seeded(seed)
    name = f"{prior}_{setup.cells}_{setup.steps}_{seed}.pt"
    network: type[CircuitVAE | PaperVAE] = CircuitVAE
    if setup.recipe == "paper":
        name = f"paper_{name}"
        network = PaperVAE
    model = network(prior, setup.board)
    path = setup.folder / name
    if not path.exists():
        outputs.check_folder(setup.folder)
        data = setup.training_set()
        resume = Resume(path, job={})  # the file's path says all that defines the job
        fit(model, data, setup.steps, resume)
        checkpoints.save(path, "VAE", setup.origin, model.state_dict())
        resume.finish()
    weights, _ = checkpoints.load(path, "VAE")
    checkpoints.restore(model, weights, path)
    return model.cpu().requires_grad_(False)
