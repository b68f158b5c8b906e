"""Runs stored in file format 1 open whole, predict as they did, and give their table again.

stored/format_1.zip holds `pipeline.py --size smoke` of both recipes by version 0.1.0, without the
pictures. What those runs wrote is the yardstick.
"""

import zipfile

import numpy as np
import pytest
from conftest import ROOT

import generator
import mom
import surrogate
from common import device, responses

# Each file of predictions, and the surrogate that made it.
PREDICTIONS = {
    "default": {"cells_1": "surrogate", "test_cells": "surrogate_cal"},
    "paper": {"cells_1": "surrogate", "test_cells": "surrogate"},
}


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
        assert np.abs(solved - data[name].t[:, 0]).max() < 1e-9


@pytest.mark.skipif(device.best().type != "cpu", reason="a GPU draws other random numbers")
def test_the_same_seed_gives_the_stored_table(stored, call):
    options = ["--samples", 16, "--polish", 10, "--out", stored / "again.npz"]
    call("decode.py", "--dir", stored, "--table", *options, status=None)
    assert (stored / "again.csv").read_text() == (stored / "lut.csv").read_text()


def test_the_steps_after_a_run_take_it(stored, call):
    assert "Table V" in call("eval.py", "--dir", stored, "--quick")
    rehearse = ["--rehearse", stored / "sa.npz"] if stored.name == "paper" else []
    more = ["--model", stored / "surrogate_cal.pt", "--data", stored / "test.npz", *rehearse]
    assert "162 cells" in call("finetune.py", *more, "--out", stored / "more.pt")
