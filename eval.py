"""Judge a run by the full-wave solver, beside the paper's figures and beside simpler methods.

    python eval.py --dir runs/paper            everything: other budgets, baselines and oblique incidence too
    python eval.py --dir runs/paper --quick    only the run's own models

Prints the tables and writes them to eval.md, with envelope.png, errors.png, diversity.png and, for a broadband
run, band.png. The paper's figures are for its own board and CST. No test cell was trained on or chose a checkpoint.
"""

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import baselines
import cell
import finetune
import fullwave
import generator
import layers_sa
import plot
import rank
import search
import store
import surrogate
import train
from rank import TABLE_DEG, miss_deg

# From Nissan et al., arXiv:2603.03877. Tables III, IV, VI and VII: by solves, at 20 GHz and over the band.
PAPER_ERRORS = {
    0: ("21.1 / 0.065", "10.3 / 0.060"),
    270: ("1.1 / 0.0125", "1.72 / 0.0165"),
    540: ("0.87 / 0.0088", "1.26 / 0.0130"),
    1080: ("0.656 / 0.0067", "0.84 / 0.0082"),
}
PAPER_MSE = {"before calibration": "2.3e-4, 1.9e-2", "after": "4.5e-4, 7.3e-5", "full-wave data alone": "1.3e-2, 9e-4"}
PAPER_POLICIES = {  # Table V, by (top-k, top-p)
    (10, 1.0): "0.822, 4.90, 338",
    (20, 1.0): "0.800, 5.60, 383",
    (50, 1.0): "0.788, 5.66, 373",
    (512, 0.9): "0.834, 5.37, 378",
    (512, 0.95): "0.818, 5.47, 366",
}


def markdown(title: str, header: str, rows: Iterable[Iterable[Any]]) -> str:
    """Print a table, and return it."""
    cells = [header.split("|"), *([f"{x:.3g}" if isinstance(x, float) else str(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    text = f"## {title}\n\n" + "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)
    print(text, flush=True)
    return text


def timed(rivals: Iterator[tuple]) -> Iterator[tuple]:
    """Each item of a lazy sequence, with the seconds that it took to make."""
    start = time.perf_counter()
    for item in rivals:
        yield *item, round(time.perf_counter() - start, 1)
        start = time.perf_counter()


def successes(t: NDArray, t2: NDArray) -> NDArray:
    """The paper's eq. 8, for samples t (target, sample) aimed at TABLE_DEG and t2 (target,)."""
    return (miss_deg(t, TABLE_DEG[:, None]) <= 5) & (np.abs(t) ** 2 >= 0.95 * t2[:, None])


def diversity(tokens: NDArray) -> float:
    """The paper's eq. 10: the mean distance per layer over all pairs of tokens (cell, layer), from their order."""
    n = len(tokens)
    return 2 * ((2 * np.arange(n) - n + 1) @ np.sort(tokens, 0)).mean() / max(1, n * (n - 1))


def sample_rows(proposer: Any, model: Any, solve: search.Label, t2: NDArray, samples: int, png: Path) -> Iterator[list]:
    for (top_k, top_p), paper in PAPER_POLICIES.items():
        w = proposer.sample(np.sqrt(t2) * np.exp(1j * np.radians(TABLE_DEG)), samples, top_k, top_p)
        flat = w.reshape(-1, w.shape[2])
        believed, true = (successes(label(flat).reshape(len(w), -1), t2) for label in (model.label, solve))
        good = [cells[rows] for cells, rows in zip(w, true, strict=True)]
        spread = np.array([diversity(model.stack.tokens(cells)) for cells in good])
        unique = np.array([len(search.distinct(cells)) for cells in good])
        if top_k == 20:
            plot.diversity(png, true.mean(1), spread, unique)
        name = f"top-k {top_k}" if top_p == 1 else f"top-p {top_p}"
        yield [name, believed.mean(), true.mean(), np.median(spread), np.median(unique), paper]


def angle_rows(lut: cell.Response) -> Iterator[list]:
    for theta, pol in ((theta, pol) for theta in (15, 30, 45) for pol in ("te", "tm")):
        t = fullwave.solve(lut.stack, lut.w, lut.freq_ghz, theta, 0, pol)[0]
        field, t2 = rank.coherent(t, TABLE_DEG)[0], np.abs(t) ** 2
        off = miss_deg(t / field, TABLE_DEG[:, None])
        yield [theta, pol, t2.mean(), t2.min(), np.sqrt(np.mean(off**2)), off.max(), abs(field) ** 2]


def main() -> None:
    parser = store.parser(__doc__)
    parser.add_argument("--dir", type=Path, default=Path("runs/paper"), help="the run's folder (runs/paper)")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=store.SEED, default=0)
    parser.add_argument("--out", type=Path, help="default: eval.md in the run's folder")
    args = parser.parse_args()
    folder, rng = args.dir, train.seeded(args.seed + 1000)  # not the stream that chose the training cells
    model = surrogate.load(folder / "surrogate_cal.pt")
    stack, freq_ghz, size = model.stack, model.freq_ghz, model.meta["size"]
    if model.source != "fullwave":
        raise store.BadInput(f"{folder}: was not calibrated on fullwave.py, so that solver cannot judge it")
    start, proposer = surrogate.load(folder / "surrogate.pt", stack), generator.load(folder / "generator_cal.pt", stack)
    seen = {folder / Path(path).name: digest for path, digest in model.meta["data"].items()}
    for path in (path for path, digest in seen.items() if store.digest(path) != digest):
        raise store.BadInput(f"{path}: has changed since the surrogate was calibrated on it")
    data = finetune.gather(model, list(seen))
    test, lut = finetune.gather(model, [folder / "test.npz"]), cell.load_response(folder / "lut.npz", stack)
    sa = finetune.gather(model, [folder / "sa.npz"]) if model.recipe == "paper" else None
    arrays, effort = store.load(folder / "lut.npz", "pool_w", "pool_t", "own_t")[0], 1 if size == "smoke" else 32

    def solve(w: NDArray) -> NDArray:
        return fullwave.solve(stack, w, stack.freq_ghz)[0][:, 0]

    # Where the solver is slow, the surrogate steers the two searches; all that they find is still solved.
    most = fullwave.affordable(stack, 30)
    guide, samples = solve if most > 30_000 * effort else model.label, int(np.clip(most // 360, 2, 16 * effort))
    cells = np.concatenate([arrays["pool_w"], cell.any_cells(stack, 512 * effort, rng)])
    cells, found = search.evolve(guide, stack, cells, 16384 * effort, rng)
    found = np.concatenate([solve(cells[search.ranks(*search.by_degree(found)) < 3]), arrays["pool_t"]])
    limit, floor = search.envelope(found, 360), np.minimum(0.78, 0.9 * search.envelope(found))
    fair = search.efficient_cells(guide, stack, 64 * effort, floor, rng)[0]
    caveat = "" if guide is solve else "; the second set was found by the surrogate"
    fair = fair[search.unseen(fair, data.w)]
    if not len(fair):
        fair, caveat = test.w, "; all efficient cells were trained on, so the second set repeats the first"
    fair = fair[: max(64, most // len(freq_ghz))]
    sets = [(test.w, test.t), (fair, fullwave.solve(stack, fair, freq_ghz)[0])]
    if not search.unseen(test.w, data.w).all():
        raise store.BadInput(f"{folder / 'test.npz'}: holds cells that the surrogate was calibrated on")

    def rivals() -> Iterator[tuple]:
        yield "semianalytical", 0, lambda w: layers_sa.solve(stack, w, freq_ghz)[0]
        for budget in (b for b in (270, 540, 1080) if b < len(data.w) and not args.quick):
            count = round(0.85 * budget) if sa else budget  # the paper counts its test cells
            finetune.calibrate(smaller := deepcopy(start), data._replace(w=data.w[:count], t=data.t[:count]), sa)
            yield "Bi-Mamba", budget, smaller.predict
        yield from [] if args.quick else baselines.surrogates(start, data, model.meta["seconds"], rng)

    def error_row(name: str, solves: int, predict: Any, seconds: float) -> list:
        errors = [finetune.errors(predict(w), t) for w, t in sets]
        means = [f"{phase.mean():.3f} / {t2.mean():.4f}" for phase, t2 in errors]
        paper = PAPER_ERRORS.get(solves, ("", ""))[len(freq_ghz) > 1] if name.startswith("Bi") or not solves else ""
        return [name, solves, seconds, *means, f"{errors[0][0].max():.2f} / {errors[0][1].max():.3f}", paper]

    budget = round(len(data.w) / 0.85) if sa else len(data.w)
    rows = [error_row("Bi-Mamba, this run", budget, model.predict, model.meta["seconds"])]
    rows += [error_row(*row) for row in timed(rivals())]
    header = "|solves|seconds|held-out selected|all efficient|worst selected|paper, selected"
    title = f"Mean error in degrees / t2 on {len(test.w)} and {len(fair):,} cells (Tables III, IV, VI, VII)"
    report = [markdown(title + caveat, header, rows)]

    uniform = cell.any_cells(stack, 256 * effort, rng)
    pairs = [train.tensors(uniform, layers_sa.solve(stack, uniform, freq_ghz)[0]), train.tensors(*sets[0])]
    networks = [start, model, *([] if args.quick else [surrogate.pretrain(data, size)])]
    with torch.no_grad():
        mse = [[surrogate.Surrogate.loss(network, *pair).item() for pair in pairs] for network in networks]
    rows = [[name, *values, paper] for (name, paper), values in zip(PAPER_MSE.items(), mse, strict=False)]
    caveat = "" if sa else "; before calibration this surrogate is the semianalytical model, by construction"
    report.append(markdown(f"Test MSE (Table II){caveat}", "|semianalytical|full wave|paper", rows))

    header = "|success by surrogate|by solver|diversity|unique|paper, by its surrogate"
    policies = sample_rows(proposer, model, solve, 0.95 * limit[TABLE_DEG], samples, folder / "diversity.png")
    report.append(markdown(f"{samples} raw samples at 0.95 of the limit (Table V)", header, policies))
    losses = [generator.reconstruction(proposer, model, model.label(w)) for w in (fair, uniform)]
    report.append(markdown("Greedy L_rec", "efficient cells|any cells|paper", [[*losses, 3.9e-3]]))

    tables = [("generator's own", budget, arrays["own_t"], proposer.meta["seconds"])]
    tables += [("polished", budget + lut.meta["solves"], lut.t[:, 0], "")]
    if not args.quick:
        corpus = cell.load_response(folder / "corpus_cal.npz", stack)
        others = timed(baselines.tables(model, corpus, solve, budget, min(most, 16384 * effort), rng))
        tables += [(name, solves, solve(w), seconds) for name, solves, w, seconds in others]
    rows = []
    for name, solves, t, seconds in tables:
        t2, near = np.abs(t) ** 2, miss_deg(t, TABLE_DEG) <= rank.TOLERANCE_DEG
        gap = search.envelope(found) - t2 * near  # to the best cell anywhere within the tolerance
        rows.append([name, solves, seconds, near.sum(), gap.mean(), gap.max(), t2.min(), np.mean(t2 > 0.9)])
    rows.append(["limit, by search", "", "", "", "", "", limit.min(), np.mean(limit > 0.9)])
    rows.append(["the paper's envelope", 1080, "", "", "", "", 0.8385, 0.72])
    header = "|solves|seconds|rows within 2.5 deg|mean gap to limit|worst gap|least t2|share above 0.9"
    report.append(markdown("Tables of 72 cells, by the solver", header, rows))
    if not args.quick:
        header = "theta|pol|mean t2|least t2|relative phase error, rms|worst|lens efficiency"
        report.append(markdown("The table at oblique incidence", header, angle_rows(lut)))

    plot.table(folder / "envelope.png", {row[0]: row[2] for row in tables[:2]}, "the full-wave solver", limit)
    models = {"semianalytical": layers_sa.solve(stack, test.w, freq_ghz)[0], "calibrated": model.predict(test.w)}
    plot.agreement(folder / "errors.png", test.t, models)
    if len(freq_ghz) > 1:
        curves = {name: t[:3] for name, t in {"full wave": test.t, **models}.items()}
        plot.spectra(folder / "band.png", freq_ghz, curves, test.w[:3])
    store.write_text(out := args.out or folder / "eval.md", "\n".join(report))
    print(f"{out}: these tables, with the figures in {folder.resolve()}")


if __name__ == "__main__":
    store.run(main)
