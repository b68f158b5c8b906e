"""Runs stored in file format 1 open whole, predict as they did, and are solved again.

stored/format_1.zip holds `pipeline.py --size smoke` of both recipes by version 0.1.0, without the
pictures. What those runs wrote is the yardstick.
"""

import shutil
import zipfile

import numpy as np
import pytest
import torch
from conftest import ROOT

import generator
import mom
import surrogate
from common import device, responses
from common.errors import BadInput
from transmitarray.choice import load_lut

# Each file of predictions, and the surrogate that made it.
PREDICTIONS = {
    "default": {"cells_1": "surrogate", "test_cells": "surrogate_cal"},
    "paper": {"cells_1": "surrogate", "test_cells": "surrogate"},
}
# By version 0.1.0: the log probability that each generator gives each leg of one cell.
TOKENS, TARGET = [3, 70, 41, 18, 55], 0.6 + 0.7j
LOG_PROBABILITIES = {
    "default": [-4.5523, -4.5097, -6.0361, -5.029, -5.5331],
    "paper": [-4.3289, -4.3466, -4.3815, -4.2508, -4.4699],
}

pytestmark = pytest.mark.filterwarnings("ignore:.*was solved by version 1")


@pytest.fixture(params=PREDICTIONS)
def stored(request, tmp_path):
    with zipfile.ZipFile(ROOT / "tests/stored/format_1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path / request.param


def test_every_file_opens_and_the_models_answer_as_they_did(stored):
    data = {path.stem: responses.load(path) for path in stored.glob("*.npz")}
    surrogates = {path.stem: surrogate.load(path) for path in stored.glob("surrogate*.pt")}
    assert all(generator.load(path).recipe == stored.name for path in stored.glob("generator*.pt"))
    tolerance = 2e-4 if device.best().type == "cpu" else 5e-3  # a GPU predicts in float16
    for name, model in {**PREDICTIONS[stored.name], "corpus_cal": "surrogate_cal"}.items():
        assert (
            np.abs(surrogates[model].predict(data[name].w) - data[name].t).mean() < tolerance / 20
        )
    for name in ("fullwave_1", "test", "lut"):
        solved = mom.transmission(data[name].stack, data[name].w)
        assert np.abs(solved - data[name].t[:, 0]).mean() < 0.03  # by version 1 of the solver


@torch.no_grad()
def test_a_stored_generator_draws_as_it_did(stored):
    model = generator.load(stored / "generator_cal.pt").cpu()
    logits = generator.teacher_forced(model, torch.tensor([TOKENS]), torch.tensor([TARGET]))
    chosen = logits[0].log_softmax(1)[range(len(TOKENS)), TOKENS]
    assert chosen.tolist() == pytest.approx(LOG_PROBABILITIES[stored.name], abs=2e-4)


@pytest.mark.slow
def test_a_table_says_which_solver_judged_it_and_the_pipeline_solves_it_again(stored, call):
    with pytest.warns(UserWarning, match="lut.npz: was solved by version 1 of the solver"):
        old = responses.load(stored / "lut.npz")
    assert np.array_equal(load_lut(stored / "lut.npz").w, old.w)
    shutil.copy(stored / "test.npz", stored / "old.npz")
    options = ["--dir", stored, "--size", "smoke", "--recipe", stored.name]
    assert "solver, version 2" in call("pipeline.py", *options, status=None)
    for name in ("fullwave_1", "test", "lut"):
        new = responses.load(stored / f"{name}.npz")
        assert new.meta["solver"] == 2
        assert new.t[:, 0] == pytest.approx(mom.transmission(new.stack, new.w))
    with pytest.raises(BadInput, match="another version of the solver"):
        responses.gather([stored / "test.npz", stored / "old.npz"], old.stack, old.freq_ghz)


def test_the_steps_after_a_run_take_it(stored, call):
    options = ["--samples", 16, "--polish", 10, "--out", stored / "again.npz"]
    assert "72 designs" in call("decode.py", "--dir", stored, "--table", *options, status=None)
    assert "Table V" in call("eval.py", "--dir", stored, "--quick")
    rehearse = ["--rehearse", stored / "sa.npz"] if stored.name == "paper" else []
    more = ["--model", stored / "surrogate_cal.pt", "--data", stored / "test.npz", *rehearse]
    assert "162 cells" in call("finetune.py", *more, "--out", stored / "more.pt")
