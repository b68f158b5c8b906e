"""The training loop, its optimisers, and going on after a stop."""

from unittest.mock import patch

import pytest
import torch

import train
from benchmarks.baselines import Perceptron
from common import device, resume
from common.errors import BadInput
from common.optimisers import Muon, adamw, muon_and_adamw, orthogonalise


@pytest.mark.parametrize("optimiser", [Muon, adamw])
def test_fit_solves_least_squares(optimiser):
    device.seeded(0)
    model = torch.nn.Linear(4, 6, False).to(device.best())
    x, true = (t.to(device.best()) for t in (torch.randn(99, 4), torch.randn(6, 4)))
    optimisers = [optimiser([model.weight], 0.1)]
    train.fit(model, lambda: (model(x) - x @ true.T).square().mean(), optimisers, 400)
    assert torch.allclose(model.weight, true, atol=0.03)


@pytest.mark.parametrize("shape", [(3, 20, 8), (3, 8, 20)])
def test_muons_update_is_contiguous_and_near_the_polar_factor(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape)
    update = orthogonalise(matrices)
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert update.is_contiguous()
    assert torch.linalg.matrix_norm(update - u @ vh, 2).max() < 0.35


def test_float16_gradients_neither_vanish_nor_poison_the_weights():
    weights = [torch.nn.Parameter(torch.ones(1)) for _ in range(2)]
    loss = 1e-8 * weights[0].half().float().sum() + 1e6 * weights[1].half().float().sum()
    with patch.object(device, "precision", return_value=torch.float16):
        train.backpropagate(loss, weights)
    assert weights[0].grad.item() == pytest.approx(1e-8, rel=0.01)
    assert weights[1].grad.item() == 0


def test_fit_keeps_the_best_weights_and_stops_on_nan():
    model = torch.nn.Linear(1, 1, False).to(device.best())
    torch.nn.init.zeros_(model.weight)
    optimisers = [adamw(model.parameters(), 0.01)]

    def validate():
        return abs(model.weight.item() - 1)

    train.fit(model, lambda: -model.weight.sum(), optimisers, 300, "linear", validate, 1)
    assert model.weight.item() == pytest.approx(1, abs=0.01)
    with pytest.raises(BadInput, match="loss is nan"):
        train.fit(model, lambda: model.weight.sum() * torch.nan, optimisers, 5)


@pytest.mark.parametrize("schedule", ["linear", "plateau"])
@pytest.mark.slow
def test_interrupted_training_ends_with_the_same_weights(tmp_path, monkeypatch, capsys, schedule):
    monkeypatch.setattr(resume, "SAVE_EVERY_SECONDS", 0)
    saved = tmp_path / "m.pt.resume"

    def trained(job, stop_at=None):
        device.seeded(0)
        model = Perceptron(3, 8, 1).to(device.best())
        x = torch.randn(500, 3).to(device.best())
        # A score that keeps falling for a while, so that no plateau ends the run before the stop.
        bonuses = [-min(n, 8) for n in range(99)]

        def loss(rows):
            return (model(rows)[:, 0] - rows.prod(1)).square().mean()

        def validate():
            epoch = int(next(iter(optimisers[1].state.values()))["step"]) // 40
            if epoch == stop_at:
                raise KeyboardInterrupt
            return loss(x[:50]).item() + 10 * bonuses[epoch]

        progress = resume.Resume(tmp_path / "m.pt", job)
        optimisers = muon_and_adamw(model, model.hidden_matrices(), 0.05)
        train.fit(
            model,
            lambda: loss(*train.batch(8, x)),
            optimisers,
            600,
            schedule,
            validate,
            40,
            progress,
        )
        progress.finish()
        return torch.nn.utils.parameters_to_vector(model.parameters()), capsys.readouterr().out

    whole, _ = trained({"data": 1})
    for data, damaged, resumes in (1, False, True), (2, False, False), (1, True, False):
        with pytest.raises(KeyboardInterrupt):
            trained({"data": 1}, stop_at=6)
        if damaged:
            saved.write_bytes(saved.read_bytes()[:5000])
        weights, printed = trained({"data": data})
        assert torch.equal(weights, whole) and ("resuming after step 200" in printed) == resumes
        assert not list(tmp_path.iterdir())
