"""Judge a run by the full-wave solver: the paper's Tables II to VII and its eqs. 8 to 10.

    python eval.py --dir runs/paper            with other budgets, baselines and oblique incidence
    python eval.py --dir runs/paper --quick    only the run's own models, with top-k 20
    python eval.py --dir runs/paper --envelope the limit as the paper finds it, too (Fig. 8)

Prints the tables and writes them to eval.md, with envelope.png, errors.png, diversity.png and,
for a broadband run, band.png. No test cell was trained or validated on. The columns of seconds
stand for Table VIII. A run on your own data has no solver, and is judged by its test cells.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import decode
import finetune
import generator
import layers_sa
import surrogate
from common import cells, cli, device, files, phases, plots, responses, runs
from common.errors import BadInput
from common.networks import Generator, Surrogate
from common.phases import TABLE_DEG, Label
from common.progress import track
from common.responses import Response
from common.sizes import SIZES, UNTRAINED
from common.tables import markdown
lazy import mom  # a run on a user's own data does without these
lazy from benchmarks import baselines, limit, oblique
lazy from benchmarks.baselines import Baseline, Predict, Table
lazy from benchmarks.limit import Yardsticks
lazy from design.search import Found

# Eq. 8.
SUCCESS_DEG = 5
SUCCESS_SHARE = 0.95
TARGET_SHARE = 0.95  # of the envelope; the paper says only that its targets lie within that

# The paper's own figures (Nissan et al., arXiv:2603.03877). Errors are by the number of solves.
TABLE_II = {
    "before calibration": "2.3e-4, 1.9e-2",
    "after": "4.5e-4, 7.3e-5",
    "full-wave data alone": "1.3e-2, 9e-4",
}
TABLES_III_IV = {
    0: "21.1 / 0.065",
    270: "1.1 / 0.0125",
    540: "0.87 / 0.0088",
    1080: "0.656 / 0.0067",
}
TABLES_VI_VII = {
    0: "10.3 / 0.060",
    270: "1.72 / 0.0165",
    540: "1.26 / 0.0130",
    1080: "0.84 / 0.0082",
}
TABLE_V = {  # by top-k and top-p
    (10, 1.0): "0.822, 4.90, 338",
    (20, 1.0): "0.800, 5.60, 383",
    (50, 1.0): "0.788, 5.66, 373",
    (decode.ALL_TOKENS, 0.9): "0.834, 5.37, 378",
    (decode.ALL_TOKENS, 0.95): "0.818, 5.47, 366",
}
PAPER_L_REC = 3.9e-3
PAPER_ENVELOPE = (0.8385, 0.72)  # its least |T|^2, and its share of phases above 0.9
# The targets with which the paper finds that envelope.
ENVELOPE_T2 = np.linspace(0.81, 1, 20)
ENVELOPE_DEG = np.arange(0, 360, 2)
PICTURES = ("envelope.png", "errors.png", "diversity.png", "band.png")


def successes(t: NDArray, target_t2: NDArray) -> NDArray:
    """The terms of eq. 8, for samples t (target, sample) aimed at TABLE_DEG and target_t2."""
    in_phase = phases.miss_deg(t, TABLE_DEG[:, None]) <= SUCCESS_DEG
    return in_phase & (np.abs(t) ** 2 >= SUCCESS_SHARE * target_t2[:, None])


def success_rate(succeeded: NDArray) -> NDArray:
    """SR (target,) of eq. 9."""
    return succeeded.mean(axis=1)


def diversity(tokens: NDArray) -> float:
    """Eq. 10: the mean distance per layer over all pairs of the cells (cell, layer)."""
    n = len(tokens)
    # In sorted order, value i is the larger of i pairs and the smaller of n - 1 - i.
    sum_of_distances = (2 * np.arange(n) - (n - 1)) @ np.sort(tokens, axis=0)
    return 2 * sum_of_distances.mean() / max(1, n * (n - 1))


@dataclass(frozen=True)
class Run:
    folder: Path
    start: Surrogate  # before calibration
    model: Surrogate
    proposer: Generator
    data: Response  # that calibrated the model
    test: Response
    lut: Response
    lut_arrays: dict[str, NDArray]
    sa_path: Path | None  # what the paper's recipe rehearses
    learned_share: float  # of a budget; the paper's counts its test cells

    @property
    def budget(self) -> int:
        return round(len(self.data.w) / self.learned_share)

    @property
    def effort(self) -> int:
        return SIZES[self.model.meta["size"]].eval_effort

    def rough(self, w: NDArray) -> NDArray:
        """The semianalytical t (cell, freq)."""
        return layers_sa.transmission(self.model.stack, w, self.model.freq_ghz)


def load_run(folder: Path, model: Surrogate) -> Run:
    """`model` is the folder's calibrated surrogate."""
    stack = model.stack
    if model.meta["source"] != "fullwave" or "data" not in model.meta:
        cause = "was not calibrated on fullwave.py, so that solver cannot judge it"
        raise BadInput(f"{folder}: {cause}")
    seen = {folder / Path(path).name: digest for path, digest in model.meta["data"].items()}
    for path, digest in seen.items():
        if files.digest(path) != digest:
            raise BadInput(f"{path}: has changed since the surrogate was calibrated on it")
    data = responses.gather(list(seen), stack, model.freq_ghz)
    test = responses.gather([folder / "test.npz"], stack, model.freq_ghz)
    if not cells.unseen(test.w, data.w).all():
        raise BadInput(f"{folder / 'test.npz'}: holds cells that the surrogate was calibrated on")
    is_paper = model.recipe == "paper"
    lut_arrays, _ = files.load_arrays(folder / "lut.npz", "own_t", "pool_w", "pool_t")
    return Run(
        folder=folder,
        start=surrogate.load(folder / "surrogate.pt", stack),
        model=model,
        proposer=generator.load(folder / "generator_cal.pt", stack),
        data=data,
        test=test,
        lut=responses.load(folder / "lut.npz", stack),
        lut_arrays=lut_arrays,
        sa_path=folder / "sa.npz" if is_paper else None,
        learned_share=responses.TRAINING_SHARE if is_paper else 1,
    )


def recalibrated(run: Run, budget: int) -> Predict:
    """The surrogate as it would be with only the first solves."""
    model = deepcopy(run.start)
    first = run.data.subset(slice(round(budget * run.learned_share)))
    finetune.load_calibration(model, run.sa_path)(model, first, None)
    return model.predict


def surrogates(run: Run, quick: bool, rng: np.random.Generator) -> Iterator[tuple[Baseline, str]]:
    """The models to compare, each with the paper's errors if it has a counterpart there."""
    paper = TABLES_III_IV if len(run.model.freq_ghz) == 1 else TABLES_VI_VII
    seconds = run.model.meta["seconds"]
    ours = Baseline("Bi-Mamba, this run", run.budget, seconds, run.model.predict)
    yield ours, paper.get(run.budget, "")
    yield Baseline("semianalytical", 0, 0.0, run.rough), paper[0]
    if quick:
        return
    for budget in paper:
        if 0 < budget < len(run.data.w):
            smaller = baselines.timed("Bi-Mamba", budget, partial(recalibrated, run, budget))
            yield smaller, paper[budget]
    for other in baselines.surrogates(run.start, run.data, run.rough, seconds, rng):
        yield other, ""


def surrogate_errors(
    run: Run, efficient_w: NDArray, caveat: str, quick: bool, rng: np.random.Generator
) -> str:
    """Tables III, IV, VI and VII: on the paper's kind of test cells, and on all efficient ones."""
    efficient_t, _ = mom.solve(run.model.stack, efficient_w, run.model.freq_ghz)
    rows = []
    for (name, solves, seconds, predict), paper in surrogates(run, quick, rng):
        selected = phases.errors(predict(run.test.w), run.test.t)
        efficient = phases.errors(predict(efficient_w), efficient_t)
        worst = f"{selected.deg.max():.2f} / {selected.t2.max():.3f}"
        rows.append([name, solves, seconds, selected.means(), efficient.means(), worst, paper])
    counts = f"{len(run.test.w)} and {len(efficient_w):,} cells"
    title = f"Mean error in degrees / t2 on {counts} (Tables III, IV, VI, VII){caveat}"
    header = ["", "solves", "seconds", "held-out selected", "all efficient", "worst selected"]
    return markdown(title, [*header, "paper, selected"], rows)


def mean_squares(run: Run, uniform_w: NDArray, quick: bool) -> str:
    """Table II: L_fwd on semianalytical and on full-wave test cells."""
    sa_test = run.model.examples(uniform_w, run.rough(uniform_w))
    fw_test = run.model.examples(run.test.w, run.test.t)
    networks = [run.start, run.model]
    size = run.model.meta["size"]
    if run.sa_path and not quick:  # only the paper's recipe has a pre-training to leave out
        networks.append(surrogate.pretrain(run.data, surrogate.training_for(run.data, size)))
    rows = []
    with torch.no_grad():
        for network, (name, paper) in zip(networks, TABLE_II.items(), strict=False):
            on_sa = surrogate.forward_loss(network, *sa_test).item()
            on_fw = surrogate.forward_loss(network, *fw_test).item()
            rows.append([name, on_sa, on_fw, paper])
    title = "Test MSE (Table II)"
    if not run.sa_path:
        title += "; before calibration this surrogate is the semianalytical model, by construction"
    return markdown(title, ["", "semianalytical", "full wave", "paper"], rows)


def policies(run: Run, solve: Label, target_t2: NDArray, samples: int, quick: bool) -> str:
    """Table V and Fig. 9: raw samples aimed at TABLE_DEG and target_t2, under each policy.

    Diversity and the unique designs count the solver's successes; the paper's, its surrogate's.
    """
    stack = run.model.stack
    rows = []
    for (top_k, top_p), paper in TABLE_V.items():
        if quick and top_k != decode.TOP_K:
            continue
        w = decode.sample(run.proposer, phases.polar(target_t2, TABLE_DEG), samples, top_k, top_p)
        flat = np.concatenate(w)
        believed = successes(run.model.label(flat).reshape(-1, samples), target_t2)
        true = successes(solve(flat).reshape(-1, samples), target_t2)
        good = [drawn[succeeded] for drawn, succeeded in zip(w, true, strict=True)]
        spread = np.array([diversity(stack.tokens(found)) for found in good])
        unique = np.array([len(cells.distinct(found)) for found in good])
        if top_k == decode.TOP_K:
            path = run.folder / "diversity.png"
            plots.diversity(path, success_rate(true), spread, unique, samples, len(stack.legs))
        name = f"top-k {top_k}" if top_p == 1 else f"top-p {top_p}"
        rates = [success_rate(believed).mean(), success_rate(true).mean()]
        rows.append([name, *rates, np.median(spread), np.median(unique), paper])
    header = ["", "success by surrogate", "by solver", "diversity", "unique"]
    title = f"{samples} raw samples at {TARGET_SHARE} of the limit (Table V)"
    return markdown(title, [*header, "paper: success, diversity, unique"], rows)


def reconstruction(run: Run, efficient_w: NDArray, uniform_w: NDArray) -> str:
    """L_rec of eq. 6."""
    row = []
    for w in (efficient_w, uniform_w):
        row.append(generator.reconstruction_loss(run.proposer, run.model, run.model.label(w)))
    title = "Mean miss of greedy designs in sin, cos and t2, by the surrogate (L_rec)"
    return markdown(title, ["efficient cells", "any cells", "paper"], [[*row, PAPER_L_REC]])


def look_up_tables(run: Run, best: Yardsticks, quick: bool, rng: np.random.Generator) -> str:
    """The run's tables and the baselines', against the envelope of Fig. 8."""
    own_t = run.lut_arrays["own_t"]
    own = Table("generator's own", run.budget, run.proposer.meta["seconds"], own_t)
    polished = Table("polished", run.budget + run.lut.meta["solves"], "", run.lut.t[:, 0])
    tables = [own, polished]
    if not quick:
        corpus = responses.load(run.folder / "corpus_cal.npz", run.model.stack)
        labels = min(best.solves, limit.SEARCH_LABELS * run.effort)
        tables += baselines.tables(run.model, corpus, run.budget, labels, rng)

    limit_t2 = phases.envelope(best.best_t)  # the best cell anywhere within a row's tolerance
    rows: list[list[object]] = []
    for name, solves, seconds, t in tables:
        t2 = np.abs(t) ** 2
        in_phase = phases.miss_deg(t, TABLE_DEG) <= phases.TOLERANCE_DEG
        gap = limit_t2 - np.where(in_phase, t2, 0)
        figures = [in_phase.sum(), gap.mean(), gap.max(), t2.min(), np.mean(t2 > 0.9)]
        rows.append([name, solves, seconds, *figures])
    rows.append(["limit, by search", "", "", "", "", "", limit_t2.min(), np.mean(limit_t2 > 0.9)])
    rows.append(["the paper's envelope", 1080, "", "", "", "", *PAPER_ENVELOPE])
    drawn = {own.name: own.t, polished.name: polished.t}
    plots.envelope(run.folder / "envelope.png", drawn, "the full-wave solver", limit_t2)
    header = ["", "solves", "seconds", "rows within 2.5 deg", "mean gap to limit", "worst gap"]
    header += ["least t2", "share above 0.9"]
    return markdown("Tables of 72 cells, by the solver", header, rows)


def generators_envelope(run: Run, solve: Label) -> str:
    """Fig. 8 as the paper finds it: the surrogate's best of the samples for a grid of targets."""
    samples = 16 * run.effort
    best_w = []
    for t2 in track(ENVELOPE_T2, "envelope"):
        w = np.concatenate(decode.sample(run.proposer, phases.polar(t2, ENVELOPE_DEG), samples))
        best_w.append(bests_by_phase(run.model, w))
    w = bests_by_phase(run.model, np.concatenate(best_w))
    rows: list[list[object]] = []
    for judge, label in (("by the surrogate", run.model.label), ("those cells, solved", solve)):
        t = label(w)
        t2 = np.abs(t) ** 2
        weakest_deg = phases.phase_deg(t[t2.argmin()]).round()
        rows.append([judge, len(w), t2.min(), np.mean(t2 > 0.9), weakest_deg])
    rows.append(["the paper's", len(ENVELOPE_DEG), *PAPER_ENVELOPE, 69])
    title = f"The envelope through the generator, from {samples} samples a target (Fig. 8)"
    return markdown(title, ["", "phases", "least t2", "share above 0.9", "least at deg"], rows)


def bests_by_phase(model: Surrogate, w: NDArray) -> NDArray:
    """Of the cells w, the most efficient near each of ENVELOPE_DEG."""
    w = w[cells.distinct(w)]
    t = model.label(w)
    return w[phases.ranks(phases.sector(t, len(ENVELOPE_DEG)), np.abs(t)) == 0]


def plot_errors(run: Run) -> None:
    """Figs. 6 and 7, or over a band Fig. 11, and Fig. 10 for three cells."""
    test = run.test
    models = {"semianalytical": run.rough(test.w), "calibrated": run.model.predict(test.w)}
    plots.agreement(run.folder / "errors.png", test.t, models)
    if len(test.freq_ghz) > 1:
        curves = {name: t[:3] for name, t in {"full wave": test.t, **models}.items()}
        plots.spectra(run.folder / "band.png", test.freq_ghz, curves, test.w[:3])


def sections(run: Run, quick: bool, envelope: bool, rng: np.random.Generator) -> Iterator[str]:
    """Each table in turn, as Markdown."""
    solve = partial(mom.transmission, run.model.stack)
    pool = Found(run.lut_arrays["pool_w"], run.lut_arrays["pool_t"])
    best = limit.measure(run.model.stack, pool, run.effort / (4 if quick else 1), rng)
    caveat = ""
    efficient_w = best.efficient_w[cells.unseen(best.efficient_w, run.data.w)]
    efficient_w = efficient_w[: max(limit.SAMPLE_CELLS, best.solves // len(run.model.freq_ghz))]
    if not len(efficient_w):
        efficient_w = run.test.w
        caveat = "; all efficient cells were trained on, so the second set repeats the first"
    uniform_w = cells.uniform(run.model.stack, 256 * run.effort, rng)
    target_t2 = TARGET_SHARE * phases.envelope(best.best_t, 360)[TABLE_DEG]
    samples = np.clip(best.solves // (len(TABLE_V) * len(TABLE_DEG)), 2, 16 * run.effort)

    if run.model.meta["size"] == "smoke":
        yield f"{UNTRAINED}\n"
    yield "Figures marked paper, and the tables' numbers, are the paper's: its board, by CST.\n"
    yield surrogate_errors(run, efficient_w, caveat, quick, rng)
    yield mean_squares(run, uniform_w, quick)
    yield policies(run, solve, target_t2, int(samples), quick)
    yield reconstruction(run, efficient_w, uniform_w)
    yield look_up_tables(run, best, quick, rng)
    if envelope:
        yield generators_envelope(run, solve)
    if not quick:
        yield oblique.section(run.lut)
    plot_errors(run)


def own_data_sections(folder: Path, model: Surrogate) -> Iterator[str]:
    """With no solver at hand: the surrogate by its test cells, and the generator by that."""
    stack = model.stack
    test = responses.load(folder / "test.npz", stack)
    models = {"this run": model}
    if "data" in model.meta:
        models = {"coarse data alone": surrogate.load(folder / "surrogate.pt", stack), **models}
    predicted = {name: network.predict(test.w) for name, network in models.items()}
    is_strong = np.abs(test.t[:, 0]) >= np.median(np.abs(test.t))
    rows: list[list[object]] = []
    for name, t in predicted.items():
        strong = phases.errors(t[is_strong], test.t[is_strong])
        rows.append([name, phases.errors(t, test.t).means(), strong.means(), abs(t - test.t).max()])
    header = ["", "all", "the more efficient half", "worst error in t"]
    if model.meta["size"] == "smoke":
        yield f"{UNTRAINED}\n"
    yield markdown(f"Mean error in degrees / t2 on {len(test.w):,} held-out cells", header, rows)
    plots.agreement(folder / "errors.png", test.t, predicted, truth="your data")

    proposer = generator.load(folder / "generator_cal.pt", stack)
    target_t2 = TARGET_SHARE * proposer.reach.cpu().numpy()[TABLE_DEG]
    samples = 4 * SIZES[model.meta["size"]].eval_effort
    w = decode.sample(proposer, phases.polar(target_t2, TABLE_DEG), samples)
    succeeded = successes(model.label(np.concatenate(w)).reshape(-1, samples), target_t2)
    title = f"Raw samples at {TARGET_SHARE} of the best, by the surrogate"
    yield markdown(title, ["success"], [[success_rate(succeeded).mean()]])

    table_t = responses.load(folder / "lut.npz", stack).t[:, 0]
    data_t = np.append(responses.load(folder / "data.npz", stack).t, test.t)
    turns = phases.polar(np.ones(1), -TABLE_DEG)
    looked_up = np.array([data_t[np.real(data_t * turn).argmax()] for turn in turns])
    drawn = {"this run, predicted": table_t, "the best rows of your data": looked_up}
    rows = [[name, np.real(t * turns).mean()] for name, t in drawn.items()]
    yield markdown("Tables of 72 cells", ["", "mean in-phase field"], rows)
    plots.envelope(folder / "envelope.png", drawn, "the surrogate and your data")


@device.failures_in_one_line()
def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_run()
    quick = "search less; leave out baselines, other budgets and policies, and oblique incidence"
    parser.add_argument("--quick", action="store_true", help=quick)
    parser.add_argument("--envelope", action="store_true", help="also sample Fig. 8; takes minutes")
    parser.add_seed()
    parser.add_out(".md", "default: eval.md in the run's folder", required=False)
    args = parser.parse_args()
    runs.check_finished(args.dir)
    model = surrogate.load(args.dir / "surrogate_cal.pt")
    rng = device.seeded(args.seed + 1000)  # not the stream that chose the cells
    if model.stack.parameters and not args.envelope:
        all_sections = own_data_sections(args.dir, model)
    else:
        all_sections = sections(load_run(args.dir, model), args.quick, args.envelope, rng)
    out = args.out or args.dir / "eval.md"
    pictures = [args.dir / name for name in PICTURES]
    inputs = [args.dir / name for name in runs.EVALUATED]
    outputs = cli.outputs([out, *pictures], inputs, presumed=[args.dir / "eval.md", *pictures])
    device.announce()
    text = []
    with outputs.writing():
        for section in all_sections:
            print(section, flush=True)
            text.append(section)
        files.write_text(out, "\n".join(text))
    print(f"{out}: these tables, with the figures in {args.dir.resolve()}")


if __name__ == "__main__":
    cli.run(main)
