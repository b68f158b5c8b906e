"""Step (ii): the Bi-Mamba surrogate f_S, from leg lengths W to the response S (Fig. 3, eq. 3).

python surrogate.py train --data sa.npz --out surrogate.pt      the paper's network, on D_SA
python surrogate.py read --data cells.csv --params a b c --out data.npz      your own data, for that
python surrogate.py build --out surrogate.pt                    the default recipe's (circuit/)
python surrogate.py predict --model surrogate_cal.pt --cells cells.csv --out predicted.npz
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from argparse import Namespace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from einops import rearrange
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

import cell
import layers_sa
import train
from cell import Stack
from common import cells, checkpoints, cli, device, own_data, responses
from common.errors import BadInput
from common.files import File
from common.meta import BackboneSizes, Origin, Source, SurrogateMeta
from common.networks import ALL_FREQUENCIES, Surrogate
from common.responses import Response
from common.resume import Resume
from common.sizes import SIZES, Training
lazy from circuit import sizes
lazy from circuit.surrogate import CircuitSurrogate

MIN_CELLS = 16
MAX_VALIDATION_CELLS = 4096
MAX_TEST_CELLS = 2000


def encode(t: Tensor) -> Tensor:
    """The paper's S (..., 3) of a complex t: sin and cos of its phase, and |T|^2, each in 0..1."""
    phase = t.angle()
    return torch.stack([(phase.sin() + 1) / 2, (phase.cos() + 1) / 2, t.abs() ** 2], -1)


def decode(S: Tensor) -> Tensor:
    """The complex t nearest to a predicted S (..., 3)."""
    sin, cos, t2 = S.unbind(-1)
    return torch.polar(t2.clamp(1e-12, 1).sqrt(), torch.atan2(sin - 0.5, cos - 0.5))


def head(width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, outputs))


class BiMamba(Surrogate):
    """Tables IX and X, with the norms of the authors' own network. Each layer is one token."""

    recipe = "paper"

    def __init__(self, stack: Stack, freq_ghz: NDArray, sizes: BackboneSizes) -> None:
        super().__init__(stack, freq_ghz, sizes)
        width = sizes["width"]
        self.w_min = nn.Buffer(torch.tensor([x[0] for x in stack.grids]).float(), persistent=False)
        ranges = torch.tensor([np.ptp(x) for x in stack.grids]).float()
        self.w_range = nn.Buffer(ranges, persistent=False)
        self.embed = nn.Linear(1, width)
        self.pool = nn.Linear(stack.depth, 1)
        self.token_norm = nn.RMSNorm(width, 1e-5)
        self.norm = nn.RMSNorm(width, 1e-5)
        self.frequency = nn.Parameter(0.02 * torch.randn(len(freq_ghz), width))  # section III-D
        self.heads = nn.ModuleList([head(width, 2), head(width, 1)])  # the phase, and |T|^2

    def response(self, w: Tensor, band: slice = ALL_FREQUENCIES) -> Tensor:
        """w (cell, layer) -> S (cell, freq, 3)"""
        h = self.embed(((w - self.w_min) / self.w_range)[..., None])
        with self.autocast():
            h = self.backbone.both_ways(h)
        h = self.pool(rearrange(self.token_norm(h), "cell layer width -> cell width layer"))
        h = self.norm(rearrange(h, "cell width 1 -> cell 1 width") + self.frequency[band])
        return torch.cat([head(h) for head in self.heads], -1)

    def forward(self, w: Tensor, band: slice = ALL_FREQUENCIES) -> Tensor:
        return decode(self.response(w, band))


def forward_loss(model: Surrogate, w: Tensor, t: Tensor) -> Tensor:
    """L_fwd of eq. 3, on cells w (cell, layer) with the true t (cell, freq)."""
    S = model.response(w) if isinstance(model, BiMamba) else encode(model(w))
    return F.mse_loss(S, encode(t))


def split(data: Response) -> tuple[Response, Response]:
    """The training and the validation set of D_SA, in pre-training and in rehearsal alike."""
    count = np.clip(len(data.w) // 8, 1, MAX_VALIDATION_CELLS)
    return data.subset(slice(-count)), data.subset(slice(-count, None))


def pretrain(data: Response, plan: Training, resume: Resume | None = None) -> BiMamba:
    """A new Bi-Mamba, trained on `data` by eq. 3."""
    model = BiMamba(data.stack, data.freq_ghz, plan.backbone).to(device.best())
    training, validation = (model.examples(part.w, part.t) for part in split(data))

    def loss() -> Tensor:
        return forward_loss(model, *train.batch(plan.batch, *training))

    def validate() -> float:
        return model.finite(lambda: forward_loss(model, *validation)).item()

    epoch = max(100, len(data.w) // plan.batch)
    optimisers = train.optimisers_for(model, plan)
    train.fit(model, loss, optimisers, plan.steps, plan.schedule, validate, epoch, resume)
    return model


def training_for(data: Response, size: str) -> Training:
    """What the size sets, but that a small data set is learned sooner."""
    plan = SIZES[size].surrogate
    return plan._replace(steps=min(plan.steps, 2 * len(data.w)))


def describe(model: Surrogate, origin: Origin, size: str, source: Source) -> SurrogateMeta:
    """The meta of a surrogate that last learned from `source`."""
    return {
        **origin,
        "recipe": model.recipe,
        "backbone": model.sizes,
        "stack": model.stack.as_dict(),
        "freq_ghz": model.freq_ghz.tolist(),
        "size": size,
        "source": source,
    }


def load(path: File, expected: Stack | None = None) -> Surrogate:
    weights, stored = checkpoints.load(path, "surrogate", SurrogateMeta.__required_keys__)
    meta = cast(SurrogateMeta, stored)
    network: type[Surrogate] = BiMamba
    if meta["recipe"] != "paper":
        network = CircuitSurrogate
    stack = cell.stack_of(path, meta, expected)
    model = network(stack, np.array(meta["freq_ghz"]), meta["backbone"])
    model.meta = meta
    checkpoints.restore(model, weights, path)
    return model


def train_command(args: Namespace) -> None:
    data = responses.load(args.data)
    design_ghz = data.stack.freq_ghz
    cell.check_design(data.stack, args.data, data.freq_ghz)
    if len(data.w) < MIN_CELLS or not np.isclose(data.freq_ghz, design_ghz).any():
        needs = f"{MIN_CELLS} cells or more, at the stack's {design_ghz:g} GHz too"
        raise BadInput(f"{args.data}: needs {needs}")
    outputs = cli.outputs([args.out], [args.data], args.seed)
    size = args.size or device.default_size()
    device.announce(size)
    device.seeded(args.seed)
    resume = Resume(args.out, cli.origin([args.data]))
    plan = training_for(data, size).changed(args.steps, args.width, args.rate)
    model = pretrain(data, plan, resume)
    meta = describe(model, outputs.origin, size, data.meta["source"])
    meta["rate"] = plan.rate
    with outputs.writing():
        checkpoints.save(args.out, "surrogate", meta, model.state_dict())
    resume.finish()
    _, validation = split(data)
    with torch.no_grad():
        mse = forward_loss(model, *model.examples(validation.w, validation.t)).item()
    print(f"{args.out}: {model.parameter_count():,} parameters, validation MSE {mse:.2e}")


def read_command(args: Namespace) -> None:
    space = responses.load(args.like).stack if args.like else None
    data = own_data.read(args.data, args.params, args.freq_ghz, space)
    test_count = 0
    if args.test:
        test_count = min(MAX_TEST_CELLS, round((1 - responses.TRAINING_SHARE) * len(data.w)))
    if len(data.w) - test_count < MIN_CELLS:
        raise BadInput(f"{args.data}: {len(data.w)} different cells are too few; give 20 or more")
    outputs = cli.outputs([args.out, args.test], [args.data, args.like])
    data = data._replace(meta={**outputs.origin, **data.meta})
    with outputs.writing():
        responses.save(args.out, data.subset(slice(test_count, None)))
        if args.test:
            responses.save(args.test, data.subset(slice(test_count)))
    for name, grid in zip(data.stack.names, data.stack.grids, strict=True):
        print(f"{name}: {len(grid)} values from {grid[0]:g} to {grid[-1]:g}")
    print(f"{args.out}: {len(data.w) - test_count:,} cells, and {test_count:,} held out to test")


def build_command(args: Namespace) -> None:
    stack = cell.load_stack(args.stack)
    freq_ghz = np.unique([stack.freq_ghz, *(args.freq_ghz or [])])
    cell.check_design(stack, args.stack or "--freq-ghz", freq_ghz)
    outputs = cli.outputs([args.out], [args.stack], args.seed)
    size = args.size or device.default_size()
    device.announce(size)
    device.seeded(args.seed)
    model = CircuitSurrogate(stack, freq_ghz, sizes.SIZES[size].calibration.backbone)
    model.circuit.fill(layers_sa.coupling, layers_sa.smooth_loads(stack, freq_ghz))
    meta = describe(model, outputs.origin, size, "layers_sa")
    with outputs.writing():
        checkpoints.save(args.out, "surrogate", meta, model.state_dict())
    print(f"{args.out}: {model.parameter_count():,} parameters")


def predict_command(args: Namespace) -> None:
    model = load(args.model)
    w = cells.read(args.cells, model.stack)
    responses.check_size(len(w), len(model.freq_ghz))
    outputs = cli.outputs([args.out], [args.model, args.cells])
    device.announce()
    t = model.predict(w)
    data = Response(model.stack, w, model.freq_ghz, t, {**outputs.origin, "source": "surrogate"})
    with outputs.writing():
        responses.save(args.out, data)
    print(responses.summary(args.out, data))


@device.failures_in_one_line()
def main() -> None:
    parser = cli.Parser(__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train", help="the paper's network")
    training.add_argument("--data", required=True, help="response file to learn from")
    training.add_training()
    reading = commands.add_parser("read", help="your own table of cells, as a response file")
    reading.add_argument("--data", type=Path, required=True, help="CSV or .npz")
    reading.add_argument("--params", nargs="+", required=True, help="the parameters' columns")
    reading.add_argument("--freq-ghz", type=cli.FREQ_GHZ, help="if the table has several")
    reading.add_argument("--like", help="keep the design space of this response file")
    reading.add_out(".npz", "hold some cells out, in this .npz", required=False, option="--test")
    reading.add_out(".npz")
    building = commands.add_parser("build", help="the default recipe's, before calibration")
    building.add_stack()
    for command in (training, building):
        command.add_size()
        command.add_seed()
        command.add_out(".pt")
    predicting = commands.add_parser("predict", help="the response of some cells")
    predicting.add_argument("--model", required=True, help="a surrogate's .pt file")
    predicting.add_argument("--cells", required=True, help=".npz, or .csv with columns w1..wN")
    predicting.add_out(".npz")
    args = parser.parse_args()
    run = {
        "train": train_command,
        "read": read_command,
        "build": build_command,
        "predict": predict_command,
    }
    run[args.command](args)


if __name__ == "__main__":
    cli.run(main)
