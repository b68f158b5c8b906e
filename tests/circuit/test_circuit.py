"""The default recipe's circuit, its fit, its selection and its generator's corpus."""

from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch

import layers_sa
import mom
from cell import PAPER
from circuit import fit, selection
from circuit.calibration import calibrate
from circuit.elimination import transmission
from circuit.generator import SmoothGenerator, held_out_examples
from circuit.partial import PartialCell
from circuit.surrogate import CircuitSurrogate
from common import cells, device, phases
from common.responses import Response
from common.sizes import PAPER_BACKBONE, SMOKE_BACKBONE
from design.tolerances import Deviation, as_made

AT_20 = np.array([20.0])
BAND = np.linspace(18, 22, 9)


def fresh(freq_ghz=AT_20):
    device.seeded(0)
    model = CircuitSurrogate(PAPER, freq_ghz, SMOKE_BACKBONE)
    model.circuit.fill(layers_sa.coupling, layers_sa.loads(PAPER, freq_ghz))
    model.meta = {"size": "smoke"}
    return model.to(device.best())


@pytest.fixture(scope="module")
def efficient():
    rough = partial(layers_sa.transmission, PAPER)
    return selection.candidates(fresh(), rough, 1200, np.random.default_rng(0))


def test_the_full_size_is_the_papers():
    surrogate = CircuitSurrogate(PAPER, AT_20, PAPER_BACKBONE)
    assert surrogate.parameter_count() == pytest.approx(5.22e6, rel=0.005)
    assert SmoothGenerator(PAPER, PAPER_BACKBONE).parameter_count() == pytest.approx(5e6, rel=0.005)


@pytest.mark.parametrize("N", [1, 2, 5, 9])
def test_elimination_against_a_pivoted_solve_and_finite_differences(N):
    torch.manual_seed(0)
    i, j = torch.triu_indices(N + 2, N + 2)
    entries = torch.randn(len(i), 2, 3, dtype=torch.cdouble) + 4 * (i == j)[:, None, None]
    M = entries.new_zeros(2, 3, N + 2, N + 2)
    M[..., i, j] = M[..., j, i] = entries.permute(1, 2, 0)
    S = M[..., N:, N:] - M[..., N:, :N] @ torch.linalg.solve(M[..., :N, :N], M[..., :N, N:])
    torch.testing.assert_close(transmission(entries), S[..., 1, 0])
    assert torch.autograd.gradcheck(transmission, entries.requires_grad_(), fast_mode=N > 2)


def test_an_uncalibrated_surrogate_is_the_semianalytical_model(efficient):
    model = fresh(BAND)
    between = np.clip(efficient + 0.37, 0, 80)
    assert abs(model.predict(efficient) - layers_sa.solve(PAPER, efficient, BAND)[0]).max() < 2e-4
    assert abs(model.predict(between) - layers_sa.solve(PAPER, between, BAND)[0]).max() < 2e-3
    assert np.allclose(model.label(efficient), model.predict(efficient)[:, 4], atol=1e-4)


def test_a_partial_cell_is_the_semianalytical_model_without_its_last_layers(efficient):
    w = efficient[:50]
    partial_cell = PartialCell(PAPER.depth, len(PAPER.legs))
    partial_cell.fill(fresh().circuit.cpu(), 0, w)
    target = np.exp(1j * np.arange(len(w)))
    features = partial_cell(torch.tensor(PAPER.tokens(w)), torch.tensor(target).cfloat()).numpy()
    through = features[..., 0] + 1j * features[..., 7]
    M = layers_sa.coupling(PAPER, 20.0)
    (loads,) = layers_sa.loads(PAPER, AT_20)
    for legs, turn, by_layer in zip(w, target, through, strict=True):
        Z = np.diag([load(legs[[n]])[0] for n, load in enumerate(loads)])
        for n, got in enumerate(by_layer, 1):
            currents = np.linalg.solve(M[:n, :n] + Z[:n, :n], M[:n, -1])
            assert got * turn == pytest.approx(M[-2, -1] - M[:n, -2] @ currents, abs=2e-4)
    assert through[:, -1] * target == pytest.approx(layers_sa.transmission(PAPER, w), abs=2e-4)


def test_the_circuits_derivative_against_a_finite_difference(efficient):
    circuit = fresh().circuit
    w = torch.tensor(efficient[:50]).float().to(device.best())
    slope = fit.linearise(circuit, w, 0.0, torch.zeros(50).long().to(w.device)).slope
    way, feature = circuit.spread.nonzero().T
    z = 0.01 * torch.randn(len(way)).to(w.device)
    ends = []
    for sign in (1, -1):
        circuit.table[:, way, feature, 0, 0] = sign * z * circuit.spread[way, feature]
        ends.append(circuit(w)[:, 0])
    change = (ends[0] - ends[1]) / 2
    assert (slope[:, : len(way)] @ z.cfloat() - change).norm() < 0.02 * change.norm()


def calibrated(model, w, truth):
    model = deepcopy(model)
    calibrate(model, Response(PAPER, w, model.freq_ghz, truth(w), {"source": "fullwave"}))
    return model


@pytest.mark.parametrize(("freq_ghz", "most"), [(AT_20, (0.55, 0.006)), (BAND, (0.86, 0.008))])
def test_270_solves_halve_the_papers_error(efficient, freq_ghz, most):
    def truth(w):
        return mom.solve(PAPER, w, freq_ghz).t

    model = fresh(freq_ghz)
    test, pool = np.split(efficient, [200])
    chosen = selection.informative(model, pool, pool[:0], 270, np.random.default_rng(0))
    assert len(set(chosen)) == 270
    deg, t2 = phases.errors(calibrated(model, pool[chosen], truth).predict(test), truth(test))
    assert deg.mean() < most[0] and t2.mean() < most[1]


@pytest.mark.slow
def test_100_solves_follow_a_board_that_differs_from_its_stack_file(efficient):
    def outside(w):
        return mom.solve(*as_made(PAPER, w, Deviation(-0.2, 1.03)), AT_20).t

    test, pool = np.split(efficient, [200])
    own = calibrated(fresh(), pool, lambda w: mom.solve(PAPER, w, AT_20).t)
    chosen = pool[selection.informative(own, pool, pool[:0], 100, np.random.default_rng(0))]
    assert phases.errors(own.predict(test), outside(test)).deg.mean() > 5
    deg, t2 = phases.errors(calibrated(own, chosen, outside).predict(test), outside(test))
    assert deg.mean() < 0.656 and t2.mean() < 0.0067


def test_no_held_out_cell_is_trained_on_under_another_row():
    rng = np.random.default_rng(0)
    w = np.tile(cells.uniform(PAPER, 1000, rng), (2, 1))  # every cell stands twice
    rows = rng.integers(len(w), size=8000)
    held_out = held_out_examples(w, rows, 50)
    validation, training = ({tuple(x) for x in w[rows[part]]} for part in (held_out, ~held_out))
    assert len(validation) == 50 and not validation & training
