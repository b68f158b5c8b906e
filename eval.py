"""Judge a run by the full-wave solver, beside the paper's figures and beside simpler methods.

    python eval.py --dir runs/paper            everything: other budgets, baselines and oblique incidence too
    python eval.py --dir runs/paper --quick    only the run's own models

Prints the tables and writes them to eval.md, with envelope.png, errors.png, diversity.png and, for a broadband
run, band.png. No test cell was trained or validated on.
"""

import time
from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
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
from cell import Response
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


class Run:
    """The files of a finished run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = model = surrogate.load(folder / "surrogate_cal.pt")
        if model.source != "fullwave" or "data" not in model.meta:
            raise store.BadInput(f"{folder}: was not calibrated on fullwave.py, so that solver cannot judge it")
        seen = {folder / Path(path).name: digest for path, digest in model.meta["data"].items()}
        if changed := [path for path, digest in seen.items() if store.digest(path) != digest]:
            raise store.BadInput(f"{changed[0]}: has changed since the surrogate was calibrated on it")
        self.data = finetune.gather(model, list(seen))  # the cells that calibrated the model
        self.test = finetune.gather(model, [folder / "test.npz"])
        if not search.unseen(self.test.w, self.data.w).all():
            raise store.BadInput(f"{folder / 'test.npz'}: holds cells that the surrogate was calibrated on")
        self.start = surrogate.load(folder / "surrogate.pt", model.stack)  # before calibration
        self.proposer = generator.load(folder / "generator_cal.pt", model.stack)
        self.lut = cell.load_response(folder / "lut.npz", model.stack)
        self.lut_arrays = store.load(folder / "lut.npz", "own_t")[0]
        # The paper's recipe rehearses semianalytical cells, and its budget counts its 15% of test cells.
        self.sa = finetune.gather(model, [folder / "sa.npz"]) if model.recipe == "paper" else None
        self.budget = round(len(self.data.w) / 0.85) if self.sa else len(self.data.w)
        self.effort = 1 if model.meta["size"] == "smoke" else 32

    def solve(self, w: NDArray) -> NDArray:
        return fullwave.solve(self.model.stack, w, self.model.stack.freq_ghz)[0][:, 0]


def markdown(title: str, header: str, rows: Iterable[Iterable[Any]]) -> str:
    cells = [header.split("|"), *([f"{x:.3g}" if isinstance(x, float) else str(x) for x in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return f"## {title}\n\n" + "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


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


def physical_limit(run: Run, guide: search.Label, rng: Generator) -> NDArray:
    """t (cell,) of the best cells that a long search finds, all solved."""
    w = np.concatenate([run.lut_arrays["pool_w"], cell.any_cells(run.model.stack, 512 * run.effort, rng)])
    w, t = search.evolve(guide, run.model.stack, w, 16384 * run.effort, rng)
    return np.concatenate([run.solve(w[search.ranks(*search.by_degree(t)) < 3]), run.lut_arrays["pool_t"]])


def surrogate_errors(run: Run, fair: NDArray, caveat: str, quick: bool, rng: Generator) -> str:
    """On the held-out selected cells, and on the `fair` sample of all efficient ones."""
    stack, freq_ghz, data = run.model.stack, run.model.freq_ghz, run.data
    fair_t = fullwave.solve(stack, fair, freq_ghz)[0]

    def rivals() -> Iterator[tuple]:
        yield "semianalytical", 0, lambda w: layers_sa.solve(stack, w, freq_ghz)[0]
        if quick:
            return
        for budget in (b for b in (270, 540, 1080) if b < len(data.w)):
            smaller, count = deepcopy(run.start), round(0.85 * budget) if run.sa else budget
            finetune.calibrate(smaller, data._replace(w=data.w[:count], t=data.t[:count]), run.sa)
            yield "Bi-Mamba", budget, smaller.predict
        yield from baselines.surrogates(run.start, data, run.model.meta["seconds"], rng)

    rows, ours = [], ("Bi-Mamba, this run", run.budget, run.model.predict, run.model.meta["seconds"])
    for name, solves, predict, seconds in (ours, *timed(rivals())):
        selected, efficient = predict(run.test.w), predict(fair)
        means = finetune.mean_errors(selected, run.test.t), finetune.mean_errors(efficient, fair_t)
        worst = "{:.2f} / {:.3f}".format(*map(np.max, finetune.errors(selected, run.test.t)))
        paper = PAPER_ERRORS.get(solves, ("", ""))[len(freq_ghz) > 1] if name.startswith("Bi") or not solves else ""
        rows.append([name, solves, seconds, *means, worst, paper])
    title = f"Mean error in degrees / t2 on {len(run.test.w)} and {len(fair):,} cells (Tables III, IV, VI, VII){caveat}"
    return markdown(title, "|solves|seconds|held-out selected|all efficient|worst selected|paper, selected", rows)


def mean_squares(run: Run, uniform: NDArray, quick: bool) -> str:
    sa_t = layers_sa.solve(run.model.stack, uniform, run.model.freq_ghz)[0]
    sets = train.tensors(uniform, sa_t), train.tensors(run.test.w, run.test.t)
    networks = [run.start, run.model, *([] if quick else [surrogate.pretrain(run.data, run.model.meta["size"])])]
    with torch.no_grad():
        mse = [[surrogate.Surrogate.loss(network, *cells).item() for cells in sets] for network in networks]
    rows = [[name, *values, paper] for (name, paper), values in zip(PAPER_MSE.items(), mse, strict=False)]
    caveat = "" if run.sa else "; before calibration this surrogate is the semianalytical model, by construction"
    return markdown(f"Test MSE (Table II){caveat}", "|semianalytical|full wave|paper", rows)


def policies(run: Run, t2: NDArray, samples: int) -> str:
    """Raw samples aimed at TABLE_DEG and t2 (target,), under each of the paper's decoding policies."""
    rows = []
    for (top_k, top_p), paper in PAPER_POLICIES.items():
        w = run.proposer.sample(np.sqrt(t2) * np.exp(1j * np.radians(TABLE_DEG)), samples, top_k, top_p)
        flat = w.reshape(-1, w.shape[2])
        believed, true = (successes(label(flat).reshape(len(w), -1), t2) for label in (run.model.label, run.solve))
        good = [cells[met] for cells, met in zip(w, true, strict=True)]
        spread = np.array([diversity(run.model.stack.tokens(cells)) for cells in good])
        unique = np.array([len(search.distinct(cells)) for cells in good])
        if top_k == 20:
            plot.diversity(run.folder / "diversity.png", true.mean(1), spread, unique)
        name = f"top-k {top_k}" if top_p == 1 else f"top-p {top_p}"
        rows.append([name, believed.mean(), true.mean(), np.median(spread), np.median(unique), paper])
    header = "|success by surrogate|by solver|diversity|unique|paper: success, diversity, unique"
    return markdown(f"{samples} raw samples at 0.95 of the limit (Table V)", header, rows)


def cell_tables(run: Run, best_t: NDArray, quick: bool, most: int, rng: Generator) -> str:
    """The run's tables and their rivals, against the best cells known. `most` caps a rival's solves."""
    tables = [("generator's own", run.budget, run.lut_arrays["own_t"], run.proposer.meta["seconds"])]
    tables += [("polished", run.budget + run.lut.meta["solves"], run.lut.t[:, 0], "")]
    if not quick:
        corpus = cell.load_response(run.folder / "corpus_cal.npz", run.model.stack)
        others = timed(baselines.tables(run.model, corpus, run.solve, run.budget, min(most, 16384 * run.effort), rng))
        tables += [(name, solves, run.solve(w), seconds) for name, solves, w, seconds in others]
    rows, limit = [], search.envelope(best_t)  # the best cell anywhere within each row's tolerance
    for name, solves, t, seconds in tables:
        t2, near = np.abs(t) ** 2, miss_deg(t, TABLE_DEG) <= rank.TOLERANCE_DEG
        gap = limit - t2 * near
        rows.append([name, solves, seconds, near.sum(), gap.mean(), gap.max(), t2.min(), np.mean(t2 > 0.9)])
    rows.append(["limit, by search", "", "", "", "", "", limit.min(), np.mean(limit > 0.9)])
    rows.append(["the paper's envelope", 1080, "", "", "", "", 0.8385, 0.72])
    plot.table(run.folder / "envelope.png", {row[0]: row[2] for row in tables[:2]}, "the full-wave solver", limit)
    header = "|solves|seconds|rows within 2.5 deg|mean gap to limit|worst gap|least t2|share above 0.9"
    return markdown("Tables of 72 cells, by the solver", header, rows)


def oblique(lut: Response) -> str:
    rows = []
    for theta, pol in product((15, 30, 45), ("te", "tm")):
        t = fullwave.solve(lut.stack, lut.w, lut.freq_ghz, theta, 0, pol)[0]
        field, t2 = rank.coherent(t)[0], np.abs(t) ** 2
        off = miss_deg(t / field, TABLE_DEG[:, None])
        rows.append([theta, pol, t2.mean(), t2.min(), np.sqrt(np.mean(off**2)), off.max(), abs(field) ** 2])
    header = "theta|pol|mean t2|least t2|relative phase error, rms|worst|lens efficiency"
    return markdown("The table at oblique incidence", header, rows)


def plot_errors(run: Run) -> None:
    test, rough = run.test, layers_sa.solve(run.test.stack, run.test.w, run.test.freq_ghz)[0]
    models = {"semianalytical": rough, "calibrated": run.model.predict(test.w)}
    plot.agreement(run.folder / "errors.png", test.t, models)
    if len(test.freq_ghz) > 1:
        curves = {name: t[:3] for name, t in {"full wave": test.t, **models}.items()}
        plot.spectra(run.folder / "band.png", test.freq_ghz, curves, test.w[:3])


def evidence(run: Run, quick: bool, rng: Generator) -> Iterator[str]:
    """Each table in turn, as Markdown."""
    model, most = run.model, fullwave.affordable(run.model.stack, 30)
    # Where the solver is slow, the surrogate steers the two searches; all that they find is still solved.
    slow = most <= 30_000 * run.effort
    guide, caveat = (model.label, "; the second set was found by the surrogate") if slow else (run.solve, "")
    best_t = physical_limit(run, guide, rng)
    floor_t2 = np.minimum(0.78, 0.9 * search.envelope(best_t))
    fair = search.efficient_cells(guide, model.stack, 64 * run.effort, floor_t2, rng)[0]
    fair = fair[search.unseen(fair, run.data.w)][: max(64, most // len(model.freq_ghz))]
    if not len(fair):
        fair, caveat = run.test.w, "; all efficient cells were trained on, so the second set repeats the first"
    uniform = cell.any_cells(model.stack, 256 * run.effort, rng)

    yield "Figures marked paper, and the tables' numbers, are the paper's: for its own board, against CST.\n"
    yield surrogate_errors(run, fair, caveat, quick, rng)
    yield mean_squares(run, uniform, quick)
    yield policies(run, 0.95 * search.envelope(best_t, 360)[TABLE_DEG], int(np.clip(most // 360, 2, 16 * run.effort)))
    losses = [generator.reconstruction(run.proposer, model, model.label(w)) for w in (fair, uniform)]
    yield markdown(
        "Mean miss of greedy designs in sin, cos and t2, by the surrogate (L_rec)",
        "efficient cells|any cells|paper",
        [[*losses, 3.9e-3]],
    )
    yield cell_tables(run, best_t, quick, most, rng)
    if not quick:
        yield oblique(run.lut)


def main() -> None:
    parser = store.Parser(__doc__)
    parser.add_argument("--dir", type=Path, default=Path("runs/paper"), help="the run's folder (runs/paper)")
    parser.add_argument("--quick", action="store_true", help="leave out baselines, other budgets and oblique incidence")
    parser.add_seed()
    parser.add_out(".md", "default: eval.md in the run's folder", required=False)
    args = parser.parse_args()
    run, tables = Run(args.dir), []
    for table in evidence(run, args.quick, train.seeded(args.seed + 1000)):  # not the stream that chose the cells
        print(table, flush=True)
        tables.append(table)
    plot_errors(run)
    store.write_text(out := args.out or args.dir / "eval.md", "\n".join(tables))
    print(f"{out}: these tables, with the figures in {args.dir.resolve()}")


if __name__ == "__main__":
    store.run(main)
