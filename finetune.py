"""Step (iv): calibrate the surrogate on full-wave results, ours or those that ingest.py read from your solver.

    python finetune.py --model surrogate.pt --data fullwave_1.npz fullwave_2.npz --out surrogate_cal.pt
    python finetune.py --model surrogate.pt --data fullwave_1.npz --rehearse sa.npz --out surrogate_cal.pt

The first form is for the default network, the second for the paper's. Some cells are kept apart to choose the
best weights, and the error on them is printed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import cell
import circuit
import search
import store
import surrogate
import train
from store import BadInput
from surrogate import Surrogate

TRAINING = {"smoke": (32, 5e-3, 20), "small": (128, 5e-3, 2000), "full": (1024, 1e-3, 6000)}  # batch, rate, most steps
Cells = tuple[Tensor, Tensor]  # w (cell, layer) and complex t (cell, freq)


def gather(model: Surrogate, paths: Sequence[store.File]) -> cell.Response:
    """The distinct cells of several response files, in order, at the model's frequencies. A repeat overrules."""
    files, t = [cell.load_response(path, model.stack) for path in paths], []
    for path, data in zip(paths, files, strict=True):
        if data.meta["source"] != files[0].meta["source"]:
            raise BadInput(f"{path}: is from {data.meta['source']}, and {paths[0]} from {files[0].meta['source']}")
        if data.meta["source"] == "surrogate":
            raise BadInput(f"{path}: holds a surrogate's predictions; solve its cells first")
        same = np.isclose(model.freq_ghz[:, None], data.freq_ghz, rtol=1e-6)
        if not same.any(1).all():
            raise BadInput(f"{path}: lacks {model.freq_ghz[same.any(1).argmin()]:g} GHz, which the model covers")
        t.append(data.t[:, same.argmax(1)])
    w = np.concatenate([data.w for data in files])
    rows = (len(w) - 1 - search.distinct(w[::-1]))[::-1]
    return cell.Response(model.stack, w[rows], model.freq_ghz, np.concatenate(t)[rows], files[0].meta)


def errors(predicted: NDArray, true: NDArray) -> tuple[NDArray, NDArray]:
    """Absolute errors in degrees and in |T|^2."""
    return np.abs(np.angle(predicted * true.conj(), deg=True)), np.abs(np.abs(predicted) ** 2 - np.abs(true) ** 2)


def mean_errors(predicted: NDArray, true: NDArray) -> str:
    return "{:.3f} / {:.4f}".format(*map(np.mean, errors(predicted, true)))


def calibrate(
    model: Surrogate,
    data: cell.Response,
    sa: cell.Response | None,
    table_only: bool = False,
    checkpoint: train.Checkpoint | None = None,
) -> NDArray:
    """Calibrate in place, and return which cells (cell,) were kept apart."""
    count = round(len(data.w) * 15 / 85) if sa else min(512, len(data.w) // 10)
    # Chosen by geometry, so that later rounds and other orders of the files keep much the same cells apart.
    keys = search.keys(data.w)
    kept_apart = keys <= np.sort(keys)[count - 1]
    learn, apart = (train.tensors(data.w[rows], data.t[rows]) for rows in (~kept_apart, kept_apart))
    if sa:
        rehearse(model, learn, apart, sa, checkpoint)
    else:
        fit_table(model, *learn)
        if not table_only:
            fit_network(model, learn, apart, checkpoint)
    model.source = data.meta["source"]
    return kept_apart


@torch.no_grad()
def fit_table(model: Any, w: Tensor, t: Tensor) -> None:
    """Fit the circuit's table to the first cells, which were selected as the most informative."""
    w, t = w[: circuit.MOST_ROWS], t[: circuit.MOST_ROWS]
    model.circuit.fit(w, t, model.corrections(w))


def fit_network(model: Surrogate, learn: Cells, apart: Cells, checkpoint: train.Checkpoint | None) -> None:
    """Teach the Bi-Mamba what the table has left unexplained."""
    batch, rate, steps = TRAINING[model.meta["size"]]

    def loss() -> Tensor:
        return model.loss(*train.batch(batch, *learn))

    optimisers, steps = train.muon_and_adamw(model, rate), min(steps, 700 + len(learn[0]))
    train.fit(model, loss, optimisers, steps, "linear", lambda: model.loss(*apart).item(), 100, checkpoint)


def rehearse(
    model: Surrogate, learn: Cells, apart: Cells, sa: cell.Response, checkpoint: train.Checkpoint | None
) -> None:
    """The paper's eq. 7: 100 epochs of full-wave batches of 128, with 1,024 rehearsed cells for every two."""
    (w, t), size = train.tensors(sa.w, sa.t), model.meta["size"]
    kept, gain = surrogate.kept_apart(len(w)), surrogate.PRETRAINING[size][1] / 1e-3
    heads = [p for name, p in model.named_parameters() if name.startswith("heads")]
    rest = [p for name, p in model.named_parameters() if not name.startswith("heads")]

    def loss() -> Tensor:
        return model.loss(*train.batch(128, *learn)) + 0.2 * model.loss(*train.batch(512, w[:-kept], t[:-kept]))

    def validate() -> float:
        return (0.7 * model.loss(*apart) + 0.3 * model.loss(w[-kept:], t[-kept:])).item()

    optimisers = [train.adamw(rest, 1e-4 * gain), train.adamw(heads, 5e-4 * gain, 1e-4)]
    epoch, epochs = math.ceil(len(learn[0]) / 128), 2 if size == "smoke" else 100
    train.fit(model, loss, optimisers, epoch * epochs, "cosine", validate, epoch, checkpoint)


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("--model", required=True, help="surrogate to start from")
    parser.add_argument("--data", required=True, nargs="+", help="response files of one solver")
    parser.add_argument("--rehearse", help="the response file that the paper's network was trained on")
    parser.add_argument("--table-only", action="store_true", help="fit the circuit alone: enough to select again")
    parser.add_seed()
    parser.add_out(".pt")
    args = parser.parse_args()
    model, inputs = surrogate.load(args.model), [args.model, args.rehearse, *args.data]
    if (model.recipe == "paper") != bool(args.rehearse):
        raise BadInput(f"{args.model}: is the {model.recipe} network; --rehearse goes with the paper's, and only that")
    data = gather(model, args.data)
    if len(data.w) < 10:
        raise BadInput(f"{args.data[0]}: {len(data.w)} different cells are too few; calibration needs 10")
    sa = gather(model, [args.rehearse]) if args.rehearse else None

    train.seeded(args.seed)
    before, checkpoint = model.predict(data.w), train.Checkpoint(args.out, store.provenance(inputs))
    apart = calibrate(model, data, sa, args.table_only, checkpoint)
    seen = model.meta.get("data", {}) | {path: store.digest(path) for path in args.data}  # for eval.py
    facts = {"seed": args.seed, "size": model.meta["size"], "data": seen, "seconds": checkpoint.seconds()}
    train.save(args.out, model, inputs, **model.description(), **facts)
    was, now = (mean_errors(t, data.t[apart]) for t in (before[apart], model.predict(data.w[apart])))
    print(f"{args.out}: {len(data.w):,} cells; on the {apart.sum()} kept apart, degrees / |T|^2 {was} became {now}")


if __name__ == "__main__":
    store.run(main)
