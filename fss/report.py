"""Mean absolute errors in dB on the test cells, over the data set's frequencies."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from common.progress import track
from fss import dataset, swarm
from fss.dataset import DataSet, decibels
from fss.model import VAE
from fss.targets import Curve

DESIGNED_CELLS = 40  # of the test cells: each takes a search and a solve


class Score(NamedTuple):
    reconstruction_db: float  # the paper's measure (Fig. 7), which no solver checks
    solved_design_db: float  # of the swarms' first choice for a test curve, by the solver
    z: Tensor  # (cell, LATENT): the encoder's means


def nearest_cell_db(training: DataSet, test: DataSet) -> float:
    """The baseline: answer each test curve with the training cell that comes closest to it."""
    test_db = decibels(test.r)
    training_db = decibels(training.r)
    summed_errors = torch.cdist(test_db, training_db, p=1)  # (test cell, training cell)
    return summed_errors.amin(dim=1).mean().item() / test_db.shape[1]


def score(model: VAE, test: DataSet) -> Score:
    freq_ghz = torch.tensor(test.board.freq_ghz).float()
    test_db = decibels(test.r)
    z = model.encode(test_db).mean
    reconstructed_db = model.predict_db(z, freq_ghz)

    designed_r = []
    for db in track(list(test_db[:DESIGNED_CELLS]), "test cells"):
        first_choice = swarm.search(model, Curve(freq_ghz, db))[0]
        designed_r.append(dataset.solve(first_choice, test.board.freq_ghz).r)
    designed_db = decibels(np.array(designed_r))

    return Score(
        reconstruction_db=F.l1_loss(reconstructed_db, test_db).item(),
        solved_design_db=F.l1_loss(designed_db, test_db[:DESIGNED_CELLS]).item(),
        z=z,
    )
