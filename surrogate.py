"""Step (ii): the Bi-Mamba surrogate, from leg lengths to transmission.

    python surrogate.py build --out surrogate.pt                  the default network, which starts as layers_sa.py
    python surrogate.py train --data sa.npz --out surrogate.pt    the paper's network, trained on a response file
    python surrogate.py predict --model surrogate_cal.pt --cells cells.csv --out predicted.npz

Both read a cell from either end with one backbone. The paper's then regresses phase and |T|^2. The default one
predicts corrections to the semianalytical circuit and solves that, so it never has to learn a resonance.
"""

from argparse import Namespace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import cell
import circuit
import layers_sa
import search
import store
import train
from cell import Stack
from circuit import EVERY
from mamba import Backbone

BACKBONES = {
    "smoke": {"width": 16, "layers": 1, "state": 8, "head_dim": 16, "mlp": 16},
    "small": {"width": 32, "layers": 1, "state": 16, "head_dim": 32, "mlp": 64},
    "full": train.PAPER_BACKBONE,
}
# For the paper's network: batch, learning rate, most steps, schedule. Only the full size has the paper's own values.
PRETRAINING = {
    "smoke": (64, 5e-3, 40, "linear"),
    "small": (256, 5e-3, 8000, "linear"),
    "full": (1024, 1e-3, 50_000, "plateau"),
}


def encode(t: Tensor) -> Tensor:
    """The paper's three values (..., 3): sin and cos of the phase, and |T|^2, each within 0..1."""
    return torch.stack([(t.angle().sin() + 1) / 2, (t.angle().cos() + 1) / 2, t.abs() ** 2], -1)


class Surrogate(nn.Module):
    """w (cell, layer) -> complex t (cell, freq). `source` names the model whose answers it was last taught."""

    recipe: str
    meta: store.Meta  # of the checkpoint that it was loaded from

    def __init__(self, stack: Stack, freq_ghz: NDArray, backbone: dict[str, Any]) -> None:
        super().__init__()
        self.stack, self.freq_ghz, self.arguments, self.source = stack, freq_ghz, backbone, "layers_sa"
        self.design = int(np.abs(freq_ghz - stack.freq_ghz).argmin())  # the design frequency's index
        self.backbone = Backbone(**backbone)

    def description(self) -> store.Meta:
        """What `load` needs to rebuild this network."""
        network = {"kind": "surrogate", "recipe": self.recipe, "backbone": self.arguments, "source": self.source}
        return network | {"stack": self.stack.as_dict(), "freq_ghz": self.freq_ghz.tolist()}

    def both_ways(self, h: Tensor) -> Tensor:
        """(cell, layer, width) -> the same. The two directions share one batch."""
        with train.reduced(h):
            down, up = self.backbone(torch.cat([h, h.flip(1)])).chunk(2)
        return down.float() + up.flip(1)

    def values(self, w: Tensor, band: slice = EVERY) -> Tensor:
        """The prediction as the paper's three values (cell, freq, 3)."""
        return encode(self(w, band))

    def loss(self, w: Tensor, t: Tensor) -> Tensor:
        return F.mse_loss(self.values(w), encode(t))

    @torch.no_grad()
    def predict(self, w: NDArray, band: slice = EVERY) -> NDArray:
        """As forward, for any number of cells, in numpy."""
        size = 32768 if train.DEVICE.type == "cuda" else 2048  # a CPU is quickest on what fits its cache
        parts = torch.as_tensor(w).split(size * 8 // (7 + len(self.freq_ghz[band])))
        return torch.cat([self(part.to(train.DEVICE).float(), band).cpu() for part in parts]).numpy()

    def label(self, w: NDArray) -> NDArray:
        """t (cell,) at the design frequency."""
        return self.predict(w, slice(self.design, self.design + 1))[:, 0]

    def survey(self, count: int, solves: int, rng: Generator) -> tuple[NDArray, NDArray]:
        """Distinct efficient cells (w, t): a fair sample of `count`, and all that a search from there visits.

        The far quicker semianalytical model draws the sample, with its bar low enough to allow for its errors.
        """

        def rough(w: NDArray) -> NDArray:
            return layers_sa.solve(self.stack, w, self.stack.freq_ghz)[0][:, 0]

        start = cell.any_cells(self.stack, min(count, 8192), rng)
        reach = search.envelope(search.evolve(rough, self.stack, start, 6 * start.size, rng)[1])
        w, _ = search.efficient_cells(rough, self.stack, count, 0.72 * np.minimum(reach, 0.9), rng)
        return search.evolve(self.label, self.stack, w, solves, rng, keep=max(200, solves // 50))


class PaperSurrogate(Surrogate):
    recipe = "paper"

    def __init__(self, stack: Stack, freq_ghz: NDArray, backbone: dict[str, Any]) -> None:
        super().__init__(stack, freq_ghz, backbone)
        width, self.span = backbone["width"], (float(stack.legs[0]), float(np.ptp(stack.legs)))
        self.embed, self.pool = nn.Linear(1, width), nn.Linear(stack.depth, 1)
        self.token_norm, self.norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.frequency = nn.Parameter(0.02 * torch.randn(len(freq_ghz), width))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, outputs)) for outputs in (2, 1)
        )

    def values(self, w: Tensor, band: slice = EVERY) -> Tensor:
        h = self.token_norm(self.both_ways(self.embed((w[..., None] - self.span[0]) / self.span[1])))
        h = self.norm(self.pool(h.mT).mT + self.frequency[band])
        return torch.cat([head(h) for head in self.heads], -1)

    def forward(self, w: Tensor, band: slice = EVERY) -> Tensor:
        sin, cos, t2 = self.values(w, band).unbind(-1)
        return torch.polar(t2.clamp(1e-12, 1).sqrt(), torch.atan2(sin - 0.5, cos - 0.5))


class CircuitSurrogate(Surrogate):
    """Each layer's token adds to that layer's corrections what the circuit's own table of pairs cannot hold."""

    recipe = "default"

    def __init__(self, stack: Stack, freq_ghz: NDArray, backbone: dict[str, Any]) -> None:
        super().__init__(stack, freq_ghz, backbone)
        width, self.circuit = backbone["width"], circuit.Circuit(stack, freq_ghz)
        self.embed = nn.Linear(circuit.SINGLE + 1, width)
        self.position = nn.Parameter(0.1 * torch.randn(stack.depth, width))
        last = nn.Linear(4 * width, circuit.DIRECTIONS * 2 * self.circuit.sets)
        self.heads = nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), last)
        for p in last.parameters():
            nn.init.zeros_(p)
        self.smooth = nn.Buffer(self.circuit.spread[0, : circuit.SINGLE + 1] / 0.15)
        scale = 0.1 * self.circuit.spread[1].max() * torch.tensor([1, 1, 0.2, 0.2, 0, 0])
        self.scale = nn.Buffer(scale[:, None, None])

    def corrections(self, w: Tensor) -> Tensor:
        h = self.both_ways(self.embed(self.circuit.single(w) * self.smooth) + self.position)
        return self.heads(h).unflatten(-1, (circuit.DIRECTIONS, 2, -1)) * self.scale

    def forward(self, w: Tensor, band: slice = EVERY) -> Tensor:
        return self.circuit(w, self.corrections(w), band)

    def loss(self, w: Tensor, t: Tensor) -> Tensor:
        # The mean of |error|, not of its square: a few sharp resonances should not outweigh all other cells.
        return (torch.view_as_real(self(w) - t).square().sum(-1) + 1e-7).sqrt().mean()


def kept_apart(cells: int) -> int:
    """How many cells at the end of a pre-training set are for validation, in pre-training and rehearsal alike."""
    return max(1, min(4096, cells // 8))


def pretrain(data: cell.Response, size: str, checkpoint: train.Checkpoint | None = None) -> Surrogate:
    """The paper's network, trained from scratch. Each epoch is judged on up to 4,096 cells that are kept apart."""
    model = PaperSurrogate(data.stack, data.freq_ghz, BACKBONES[size]).to(train.DEVICE)
    (w, t), apart = train.tensors(data.w, data.t), kept_apart(len(data.w))
    batch, rate, steps, schedule = PRETRAINING[size]
    steps, model.source = min(steps, 2 * len(w)), data.meta["source"]

    def loss() -> Tensor:
        return model.loss(*train.batch(batch, w[:-apart], t[:-apart]))

    def validate() -> float:
        return model.loss(w[-apart:], t[-apart:]).item()

    optimisers, epoch = [train.adamw(model.parameters(), rate)], max(100, len(w) // batch)
    train.fit(model, loss, optimisers, steps, schedule, validate, epoch, checkpoint)
    return model


def load(path: store.File, expected: Stack | None = None) -> Any:
    weights, meta = store.load_model(path, "surrogate")
    network = PaperSurrogate if meta["recipe"] == "paper" else CircuitSurrogate
    model = network(cell.stack_of(path, meta, expected), np.array(meta["freq_ghz"]), meta["backbone"])
    model.source, model.meta = meta["source"], meta
    return train.restore(model, weights, path)


def build(args: Namespace) -> Surrogate:
    stack = cell.load_stack(args.stack)
    freq_ghz = np.unique([stack.freq_ghz, *(args.freq_ghz or [])])
    cell.check_design(stack, args.stack or "--freq-ghz", freq_ghz)
    model = CircuitSurrogate(stack, freq_ghz, BACKBONES[args.size])
    model.circuit.fill()
    return model


def predict(args: Namespace) -> None:
    model = load(args.model)
    w, freq_ghz = cell.read_cells(args.cells, model.stack), model.freq_ghz
    cell.check_size(len(w), len(freq_ghz))
    inputs, t = [args.model, args.cells], model.predict(w)
    cell.save_response(args.out, model.stack, "surrogate", inputs, w=w, freq_ghz=freq_ghz, t=t)
    print(cell.summary(args.out, freq_ghz, t))


def main() -> None:
    parser = store.Parser(__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    building = commands.add_parser("build", help="the default network, before calibration")
    cell.add_options(building)
    train.add_options(building)
    training = commands.add_parser("train", help="the paper's network")
    training.add_argument("--data", required=True, help="response file to learn from")
    train.add_options(training)
    predicting = commands.add_parser("predict", help="the response of some cells")
    predicting.add_argument("--model", required=True, help="a surrogate's .pt file")
    predicting.add_argument("--cells", required=True, help=".npz, or .csv with columns w1..wN")
    predicting.add_out(".npz")
    args = parser.parse_args()
    if args.command == "predict":
        return predict(args)

    train.seeded(args.seed)
    if args.command == "build":
        model, inputs = build(args), []
    else:
        data, inputs = cell.load_response(args.data), [args.data]
        cell.check_design(data.stack, args.data, data.freq_ghz)
        if len(data.w) < 16 or not np.isclose(data.freq_ghz, data.stack.freq_ghz).any():
            raise store.BadInput(f"{args.data}: needs 16 cells or more, at the stack's {data.stack.freq_ghz:g} GHz too")
        model = pretrain(data, args.size, train.Checkpoint(args.out, store.provenance(inputs)))
    train.save(args.out, model, inputs, **model.description(), seed=args.seed, size=args.size)
    print(f"{args.out}: {sum(p.numel() for p in model.parameters()):,} parameters")


if __name__ == "__main__":
    store.run(main)
