"""Step (iii): choose the cells that are worth a full-wave solve.

    python select.py --surrogate surrogate.pt --count 270 --out cells_1.npz
    python select.py --surrogate surrogate_1.pt --solved fullwave_1.npz --count 810 --out cells_2.npz --sweeps cells_2
    python select.py --surrogate surrogate.pt --generator generator.pt --count 1080 --out cells_1.npz

By default: efficient cells, each where the circuit is least certain given those before it. With --generator, the
paper's rule: the most efficient of each K-means cluster of generated cells, in sectors of 5 degrees.
"""

import sys

if __name__ == "select":
    # Python wanted its own `select` (subprocess needs it) and found this file first. Hand over.
    import importlib
    import os

    path = sys.path[:]
    sys.path[:] = [folder for folder in path if not os.path.exists(os.path.join(folder, "select.py"))]
    del sys.modules["select"]
    try:
        importlib.import_module("select")
    finally:
        sys.path[:] = path
else:
    import numpy as np
    import torch
    from numpy.random import Generator as Rng
    from numpy.typing import NDArray

    import cell
    import circuit
    import export
    import generator
    import search
    import store
    import surrogate
    import train

    def candidates(model: surrogate.Surrogate, count: int, rng: Rng) -> NDArray:
        """Up to `count` cells, flat in phase and evenly spread from middling to the best, where designs will lie."""
        w, t = model.survey(count, 3 * count, rng)
        share = np.abs(t) ** 2 / search.envelope(t)[search.sector(t)]
        bins = search.sector(t) * 8 + np.digitize(share, [0.55, 0.7, 0.8, 0.9])
        weights = np.where(share > 0.55, 1, 0.01) / np.bincount(bins)[bins]
        return w[np.argsort(rng.exponential(size=len(w)) / weights)[:count]]

    def informative(model: surrogate.CircuitSurrogate, w: NDArray, solved: NDArray, count: int, rng: Rng) -> NDArray:
        """`count` of the cells w, each drawn by the variance that the circuit's prior still leaves it.

        This is a pivoted Cholesky factorisation of the cells' covariance, begun with the solved ones.
        """
        cells = torch.tensor(np.concatenate([solved, w])).float().to(train.DEVICE)
        freq = torch.full((len(cells),), model.design, device=train.DEVICE)
        slope = torch.view_as_real(model.circuit.linearise(cells, 0.0, freq)[2]).flatten(1)
        # The sharpest resonances would otherwise take the whole budget.
        slope /= (slope.square().sum(1) + slope.square().sum(1).quantile(0.9)).sqrt()[:, None]
        covariance = (slope @ slope.T).cpu()
        variance, factor = covariance.diagonal().clone(), torch.zeros(len(solved) + count, len(cells))
        chosen = list(range(len(solved)))
        for n in range(len(factor)):
            if n >= len(solved):
                weights = variance.clamp(min=1e-7).double().numpy() ** 2
                weights[chosen] = 0
                chosen.append(rng.choice(len(cells), p=weights / weights.sum()))
            i = chosen[n]
            factor[n] = (covariance[i] - factor[:n, i] @ factor[:n]) / (variance[i].clamp(min=0) + 1e-5).sqrt()
            variance -= factor[n] ** 2
        return np.array(chosen[len(solved) :]) - len(solved)

    def cluster_bests(model: surrogate.Surrogate, proposer: generator.Generator, count: int, rng: Rng) -> NDArray:
        """About `count` cells by the paper's rule, in random order."""
        from sklearn.cluster import KMeans

        t2 = proposer.reach.cpu().numpy()[:, None] * np.linspace(0.88, 1, 4)
        targets = np.sqrt(t2) * np.exp(1j * np.radians(np.arange(360)))[:, None]
        w = proposer.sample(targets.ravel(), max(8, count // 100)).reshape(-1, model.stack.depth)
        w = w[search.distinct(w)]
        t = model.label(w)
        sectors, clusters, each = search.sector(t), np.zeros(len(w), int), -(-count // search.SECTORS)
        for s in np.unique(sectors):
            means = KMeans(min(each, np.sum(sectors == s)), n_init=1, random_state=rng.integers(2**31))
            clusters[sectors == s] = int(s) * each + means.fit_predict(w[sectors == s])
        return rng.permutation(w[search.ranks(clusters, np.abs(t)) == 0])

    def main() -> None:
        parser = store.Parser(__doc__)
        parser.add_argument("--surrogate", required=True, help="the model that predicts which cells are efficient")
        parser.add_argument("--generator", help="select from this generator's cells, by the paper's rule")
        parser.add_argument("--count", type=store.within(1, 200_000, int), default=1080, help="cells to choose (1080)")
        parser.add_argument("--solved", nargs="+", default=[], help="response files of cells not to choose again")
        parser.add_seed()
        parser.add_out(".npz", "the .npz to write, with the predicted responses")
        parser.add_argument("--sweeps", metavar="STEM", help="also write the cells as sweep files for CST and HFSS")
        export.add_options(parser)
        args = parser.parse_args()
        model = surrogate.load(args.surrogate)
        stack, inputs = model.stack, [args.surrogate, args.generator, *args.solved]
        export.check_params(stack, args.params)
        solved = np.concatenate([np.empty((0, stack.depth)), *(cell.load_response(p, stack).w for p in args.solved)])
        rng = train.seeded(args.seed)
        if args.generator:
            w = cluster_bests(model, generator.load(args.generator, stack), max(1080, args.count * 20 // 17), rng)
        elif model.recipe == "paper":
            raise store.BadInput(f"{args.surrogate}: is the paper's network, which selects with --generator")
        else:
            w = candidates(model, max(min(6000, 20 * args.count), 2 * args.count), rng)
        if not search.unseen(w, solved).any():  # a shallow stack runs out of efficient cells
            w = np.unique(cell.any_cells(stack, 4 * args.count, rng), axis=0)
        w = w[search.unseen(w, solved)]
        # Past what the circuit's fit can take in, any efficient cell is as good as another.
        if not args.generator and (first := min(args.count, len(w), circuit.MOST_ROWS - len(solved))) > 0:
            chosen = informative(model, w[:6000], solved, first, rng)
            w = np.concatenate([w[chosen], np.delete(w, chosen, 0)])
        if not len(w := w[: args.count]):
            raise store.BadInput(f"{args.solved[0]}: all cells of this stack are solved already")
        arrays = {"w": w, "freq_ghz": model.freq_ghz, "t": model.predict(w)}
        cell.save_response(args.out, stack, "surrogate", inputs, {"seed": args.seed}, **arrays)
        sweeps = export.write_sweeps(args.sweeps, stack, w, args.params, args.unit) if args.sweeps else []
        print(f"{', '.join(map(str, [args.out, *sweeps]))}: {len(w):,} cells to solve")

    if __name__ == "__main__":
        store.run(main)
