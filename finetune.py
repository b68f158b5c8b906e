"""Step (iv): calibrate the surrogate on full-wave results D_FW, rehearsing D_SA (eq. 7).

    python finetune.py --model surrogate.pt --data fullwave_1.npz --rehearse sa.npz --out cal.pt
    python finetune.py --model surrogate.pt --data fullwave_1.npz fullwave_2.npz --out cal.pt

The results are from fullwave.py, or from your solver through ingest.py. The second form is for
the default recipe (circuit/calibration.py). Prints the error on the validation set.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

import math
from collections.abc import Callable
from functools import partial

from numpy.typing import NDArray
from torch import Tensor

import surrogate
import train
from common import cells, checkpoints, cli, device, phases, responses
from common.errors import BadInput
from common.files import File, digest
from common.networks import Surrogate
from common.optimisers import adamw
from common.responses import Response
from common.resume import Resume
from common.sizes import SIZES
from surrogate import forward_loss
lazy from circuit.calibration import calibrate

MIN_CELLS = 10
# Table XIV. The paper takes a step on 1,024 SA cells after every two full-wave steps. Here each
# step has both terms of eq. 7, so rehearsal sees as many cells and weighs twice as much.
FW_BATCH = 128
SA_BATCH = 512
LAMBDA_FW = 1.0
LAMBDA_SA = 0.2
FW_VALIDATION_WEIGHT = 0.7
BACKBONE_RATE_SHARE = 0.1  # of the rate in pre-training
HEAD_RATE_SHARE = 0.5
HEAD_DECAY = 1e-4
VALIDATION_SHARE = 15 / 85  # of the solves that are not test cells

# Changes a surrogate in place, and returns which cells (cell,) were its validation set.
Calibrate = Callable[[Surrogate, Response, Resume | None], NDArray]


def rehearse(sa: Response, model: Surrogate, fw: Response, resume: Resume | None) -> NDArray:
    """Minimise L_cal of eq. 7, and keep the epoch that does best on both validation sets."""
    held_out = cells.held_out(fw.w, round(len(fw.w) * VALIDATION_SHARE))
    fw_training = model.examples(fw.w[~held_out], fw.t[~held_out])
    fw_validation = model.examples(fw.w[held_out], fw.t[held_out])
    sa_training, sa_validation = (model.examples(part.w, part.t) for part in surrogate.split(sa))

    def loss() -> Tensor:
        fw_loss = forward_loss(model, *train.batch(FW_BATCH, *fw_training))
        sa_loss = forward_loss(model, *train.batch(SA_BATCH, *sa_training))
        return LAMBDA_FW * fw_loss + LAMBDA_SA * sa_loss

    def validate() -> float:
        fw_loss = model.finite(lambda: forward_loss(model, *fw_validation)).item()
        sa_loss = model.finite(lambda: forward_loss(model, *sa_validation)).item()
        return FW_VALIDATION_WEIGHT * fw_loss + (1 - FW_VALIDATION_WEIGHT) * sa_loss

    size = SIZES[model.meta["size"]]
    rate = model.meta.get("rate", size.surrogate.rate)
    heads = list(model.get_submodule("heads").parameters())
    body = [parameter for parameter in model.parameters() if parameter not in set(heads)]
    optimisers = [
        adamw(body, BACKBONE_RATE_SHARE * rate),
        adamw(heads, HEAD_RATE_SHARE * rate, HEAD_DECAY),
    ]
    epoch = math.ceil(len(fw_training.w) / FW_BATCH)
    steps = epoch * size.calibration_epochs
    train.fit(model, loss, optimisers, steps, "cosine", validate, epoch, resume)
    return held_out


def load_calibration(model: Surrogate, sa_path: File | None, table_only: bool = False) -> Calibrate:
    """The calibration of this surrogate's recipe. The paper's rehearses the file `sa_path`."""
    if sa_path:
        return partial(rehearse, responses.gather([sa_path], model.stack, model.freq_ghz))
    return partial(calibrate, table_only=table_only)


@device.failures_in_one_line()
def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--model", required=True, help="surrogate to start from")
    parser.add_argument("--data", required=True, nargs="+", help="response files of one solver")
    parser.add_argument("--rehearse", help="the file that the paper's network was trained on")
    table_only = "fit the default recipe's circuit alone: enough to select again"
    parser.add_argument("--table-only", action="store_true", help=table_only)
    parser.add_seed()
    parser.add_out(".pt")
    args = parser.parse_args()
    model = surrogate.load(args.model)
    if (model.recipe == "paper") != bool(args.rehearse):
        rule = "--rehearse goes with the paper's, and only that"
        raise BadInput(f"{args.model}: is the {model.recipe} network; {rule}")
    data = responses.gather(args.data, model.stack, model.freq_ghz)
    if len(data.w) < MIN_CELLS:
        cause = f"{len(data.w)} different cells are too few; calibration needs {MIN_CELLS}"
        raise BadInput(f"{args.data[0]}: {cause}")
    calibrate = load_calibration(model, args.rehearse, args.table_only)

    size = model.meta["size"]
    inputs = [args.model, args.rehearse, *args.data]
    outputs = cli.outputs([args.out], inputs, args.seed)
    device.announce(size)
    device.seeded(args.seed)
    t_before = model.predict(data.w)
    resume = Resume(args.out, cli.origin(inputs))
    held_out = calibrate(model, data, resume)

    meta = surrogate.describe(model, outputs.origin, size, data.meta["source"])
    meta["data"] = model.meta.get("data", {}) | {path: digest(path) for path in args.data}
    meta["seconds"] = resume.seconds()
    with outputs.writing():
        checkpoints.save(args.out, "surrogate", meta, model.state_dict())
    resume.finish()
    validation = data.subset(held_out)
    before = phases.errors(t_before[held_out], validation.t).means()
    after = phases.errors(model.predict(validation.w), validation.t).means()
    change = f"on the {held_out.sum()} held out, degrees / |T|^2 {before} became {after}"
    print(f"{args.out}: {len(data.w):,} cells; {change}")


if __name__ == "__main__":
    cli.run(main)
