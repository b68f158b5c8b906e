"""The two networks, the circuit and the training loop."""

import runpy
from copy import deepcopy

import numpy as np
import pytest
import torch
from conftest import ROOT

import baselines
import cell
import finetune
import fullwave
import generator
import layers_sa
import rank
import store
import surrogate
import train
from cell import PAPER

AT_20, BAND = np.array([20.0]), np.linspace(18, 22, 9)
GENERATORS = [generator.PaperGenerator, generator.SmoothGenerator]


def size(model):
    return sum(p.numel() for p in model.parameters())


def fresh(freq_ghz=AT_20):
    train.seeded(0)
    model = surrogate.CircuitSurrogate(PAPER, freq_ghz, surrogate.BACKBONES["smoke"])
    model.circuit.fill()
    model.meta = {"size": "smoke"}
    return model.to(train.DEVICE)


@pytest.fixture(scope="module")
def select():
    return runpy.run_path(str(ROOT / "select.py"))


@pytest.fixture(scope="module")
def efficient(select):
    return select["candidates"](fresh(), 1200, np.random.default_rng(0))


def test_full_size_is_the_papers():
    full = train.PAPER_BACKBONE
    assert size(surrogate.PaperSurrogate(PAPER, AT_20, full)) == 5_219_225
    assert size(surrogate.PaperSurrogate(PAPER, np.linspace(18, 22, 41), full)) == 5_229_465
    assert size(generator.PaperGenerator(PAPER, full)) == 4_974_736  # 5.00M with the tied table counted twice
    assert size(surrogate.CircuitSurrogate(PAPER, AT_20, full)) == pytest.approx(5.22e6, rel=0.005)
    assert size(generator.SmoothGenerator(PAPER, full)) == pytest.approx(5.00e6, rel=0.005)


def test_an_uncalibrated_surrogate_is_the_semianalytical_model(efficient):
    model, between = fresh(BAND), np.clip(efficient + 0.37, 0, 80)
    assert abs(model.predict(efficient) - layers_sa.solve(PAPER, efficient, BAND)[0]).max() < 2e-4
    assert abs(model.predict(between) - layers_sa.solve(PAPER, between, BAND)[0]).max() < 2e-3
    assert np.allclose(model.label(efficient), model.predict(efficient)[:, 4], atol=1e-4)


def test_the_circuits_derivative_against_a_finite_difference(efficient):
    circuit, w = fresh().circuit, torch.tensor(efficient[:50]).float().to(train.DEVICE)
    slope = circuit.linearise(w, 0.0, torch.zeros(50).long().to(train.DEVICE))[2]
    d, q = circuit.spread.nonzero().T
    z, ends = 0.01 * torch.randn(len(d)).to(train.DEVICE), []
    for sign in (1, -1):
        circuit.table[:, d, q, 0, 0] = sign * z * circuit.spread[d, q]
        ends.append(circuit(w)[:, 0])
    change = (ends[0] - ends[1]) / 2
    assert (slope[:, : len(d)] @ z.cfloat() - change).norm() < 0.02 * change.norm()


def calibrated(model, w, truth):
    model = deepcopy(model)
    finetune.calibrate(model, cell.Response(PAPER, w, model.freq_ghz, truth(w), {"source": "fullwave"}), None)
    return model


@pytest.mark.parametrize(("freq_ghz", "most"), [(AT_20, (0.55, 0.006)), (BAND, (0.86, 0.008))])
def test_270_solves_halve_the_papers_error(select, efficient, freq_ghz, most):
    def truth(w):
        return fullwave.solve(PAPER, w, freq_ghz)[0]

    model, (test, pool) = fresh(freq_ghz), np.split(efficient, [200])
    chosen = select["informative"](model, pool, pool[:0], 270, np.random.default_rng(0))
    assert len(set(chosen)) == 270
    phase, t2 = finetune.errors(calibrated(model, pool[chosen], truth).predict(test), truth(test))
    assert phase.mean() < most[0] and t2.mean() < most[1]


def test_100_solves_follow_a_board_that_differs_from_its_stack_file(select, efficient):
    def outside(w):
        return fullwave.solve(*rank.perturbed(PAPER, w, -0.2, 1.03), AT_20)[0]

    test, pool = np.split(efficient, [200])
    own = calibrated(fresh(), pool, lambda w: fullwave.solve(PAPER, w, AT_20)[0])
    chosen = pool[select["informative"](own, pool, pool[:0], 100, np.random.default_rng(0))]
    assert finetune.errors(own.predict(test), outside(test))[0].mean() > 5
    phase, t2 = finetune.errors(calibrated(own, chosen, outside).predict(test), outside(test))
    assert phase.mean() < 0.656 and t2.mean() < 0.0067


@pytest.mark.parametrize("network", GENERATORS)
def test_greedy_decoding_follows_the_full_pass(network):
    train.seeded(0)
    model = network(PAPER, surrogate.BACKBONES["small"]).to(train.DEVICE)
    t = 0.9 * np.exp(1j * np.arange(700))
    w = model.sample(t, 3, top_k=1)
    tokens, targets = train.tensors(PAPER.tokens(w[:, 2]), t)
    logits = model(targets, tokens.long())
    assert (logits.max(-1).values - logits.gather(-1, tokens.long()[..., None])[..., 0]).max() < 0.02
    assert (w[:, 0] == w[:, 1]).all()


@pytest.mark.parametrize("network", GENERATORS)
def test_limits_hold_while_sampling(network):
    limits = np.array([[4, 80], [0, 10], [33, 33], [70, 80], [4, 6]])
    w = network(PAPER, surrogate.BACKBONES["smoke"]).to(train.DEVICE).sample(np.array([0.9]), 5000, 512, 1, limits)[0]
    assert np.array_equal(np.stack([w.min(0), w.max(0)], 1), limits)


@pytest.mark.parametrize(
    ("top_k", "top_p", "expected"),
    [
        (9, 1, [0.1, 0.5, 0.15, 0.25]),
        (2, 1, [0, 2 / 3, 0, 1 / 3]),
        (9, 0.8, [0, 5 / 9, 1 / 6, 5 / 18]),
        (1, 1, [0, 1, 0, 0]),
    ],
)
def test_policies_draw_what_they_should(top_k, top_p, expected):
    train.seeded(0)
    drawn = generator.pick(torch.tensor([0.1, 0.5, 0.15, 0.25]).log().expand(50_000, -1), top_k, top_p)
    assert np.allclose(np.bincount(drawn[:, 0], minlength=4) / 50_000, expected, atol=0.01)


@pytest.mark.parametrize("optimiser", [train.Muon, train.adamw])
def test_fit_solves_least_squares(optimiser):
    train.seeded(0)
    model, x, true = (m.to(train.DEVICE) for m in (torch.nn.Linear(4, 6, False), torch.randn(99, 4), torch.randn(6, 4)))
    train.fit(model, lambda: (model(x) - x @ true.T).square().mean(), [optimiser([model.weight], 0.1)], 400)
    assert torch.allclose(model.weight, true, atol=0.03)


def test_fit_keeps_the_best_weights_and_stops_on_nan():
    model = torch.nn.Linear(1, 1, False).to(train.DEVICE)
    torch.nn.init.zeros_(model.weight)
    optimisers = [train.adamw(model.parameters(), 0.01)]
    train.fit(model, lambda: -model.weight.sum(), optimisers, 300, "linear", lambda: abs(model.weight.item() - 1), 1)
    assert model.weight.item() == pytest.approx(1, abs=0.01)
    with pytest.raises(store.BadInput, match="loss is nan"):
        train.fit(model, lambda: model.weight.sum() * torch.nan, optimisers, 5)


@pytest.mark.parametrize("schedule", ["linear", "plateau"])
def test_interrupted_training_ends_with_the_same_weights(tmp_path, monkeypatch, capsys, schedule):
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)

    def trained(job, stop_at=None):
        train.seeded(0)
        model, x, epochs = baselines.perceptron(3, 8, 1), torch.randn(500, 3).to(train.DEVICE), []

        def loss(rows):
            return (model(rows)[:, 0] - rows.prod(1)).square().mean()

        def validate():
            epochs.append(1)
            if len(epochs) == stop_at:
                raise KeyboardInterrupt
            return loss(x[:50]).item()

        checkpoint, optimisers = train.Checkpoint(tmp_path / "m.pt", job), train.muon_and_adamw(model, 0.05)
        train.fit(model, lambda: loss(*train.batch(8, x)), optimisers, 400, schedule, validate, 40, checkpoint)
        train.save(tmp_path / "m.pt", model, [])
        return torch.nn.utils.parameters_to_vector(model.parameters()), capsys.readouterr().out

    whole = trained({"data": 1})[0]
    for job, damaged, resumes in ({"data": 1}, False, True), ({"data": 2}, False, False), ({"data": 1}, True, False):
        with pytest.raises(KeyboardInterrupt):
            trained({"data": 1}, stop_at=7)
        if damaged:
            (tmp_path / "m.pt.resume").write_bytes((tmp_path / "m.pt.resume").read_bytes()[:5000])
        weights, printed = trained(job)
        assert torch.equal(weights, whole) and ("resuming after step 200" in printed) == resumes
        assert [path.name for path in tmp_path.iterdir()] == ["m.pt"]


def test_the_papers_metrics_against_their_definitions():
    metrics, rng = runpy.run_path(str(ROOT / "eval.py")), np.random.default_rng(0)
    w = cell.any_cells(PAPER, 30, rng)
    assert metrics["diversity"](w) == pytest.approx(
        np.mean([abs(a - b).mean() for i, a in enumerate(w) for b in w[:i]])
    )
    off, t2 = np.array([-4.9, 4.9, 5.1, 0]), np.array([0.86, 0.99, 0.9, 0.85])
    t = np.sqrt(t2) * np.exp(1j * np.radians(np.arange(0, 360, 5)[:, None] + off))
    assert (metrics["successes"](t, np.full(72, 0.9)) == [True, True, False, False]).all()
