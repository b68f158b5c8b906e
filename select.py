"""Step (iii): choose the cells that are worth a full-wave solve, for the data set D_FW (Fig. 5).

    python select.py --surrogate surrogate.pt --generator generator.pt --count 918 --out cells.npz
    python select.py --surrogate surrogate.pt --count 270 --out cells_1.npz
    python select.py --surrogate surrogate_1.pt --solved fullwave_1.npz --count 810 --out more.npz

With --generator, by the paper's rule: the most efficient cell of each K-means cluster, in sectors
of 5 degrees. Without, by the default recipe's (circuit/selection.py): where it is least certain.
"""

import sys

if __name__ == "__main__":
    from common import startup

    startup.begin()

if __name__ == "select":
    # Python wanted its own `select`, which subprocess needs, and found this file. Hand over.
    import importlib
    import os

    folders = sys.path[:]
    sys.path[:] = [x for x in folders if not os.path.exists(os.path.join(x, "select.py"))]
    del sys.modules["select"]
    try:
        importlib.import_module("select")
    finally:
        sys.path[:] = folders
else:
    import math
    from collections.abc import Callable
    from functools import partial

    import numpy as np
    from numpy.typing import NDArray
    lazy from sklearn.cluster import KMeans

    import decode
    import generator
    import layers_sa
    import surrogate
    from cell import check_geometry
    from common import cells, cli, device, phases, responses, tables
    from common.errors import BadInput
    from common.meta import ResponseMeta
    from common.networks import Generator, Surrogate
    from common.responses import Response
    lazy from circuit.selection import select_default
    lazy from exchange import sweeps

PAPER_CLUSTERS = 1080  # K = 15 in each sector: 918 cells to calibrate on, and 162 to test
LOWEST_AIM = 0.88  # the generator is asked for |T|^2 from this share of its best up to the best


def candidates(proposer: Generator, clusters: int) -> NDArray:
    """Fig. 5a: distinct efficient cells at every degree of phase, some 14 for each cluster."""
    t2 = proposer.reach.cpu().numpy()[:, None] * np.linspace(LOWEST_AIM, 1, 4)
    targets = phases.polar(t2, np.arange(360)[:, None]).ravel()
    w = decode.sample(proposer, targets, clusters // 100).reshape(-1, proposer.stack.depth)
    return w[cells.distinct(w)]


def cluster_bests(shares: NDArray, t: NDArray, clusters: int, rng: np.random.Generator) -> NDArray:
    """Fig. 5b and c: which cells (cell,) are the most efficient of their cluster.

    `shares` (cell, layer) are the cells' values as shares of their ranges.
    """
    K = math.ceil(clusters / phases.SECTORS)
    sectors = phases.sector(t)
    # A briefly trained generator has misses, and the weak cells would form clusters of their own.
    kept = np.maximum(K, np.bincount(sectors) / 2)
    is_efficient = phases.ranks(sectors, np.abs(t)) < kept[sectors]
    cluster = np.full(len(t), -1)
    for sector in np.unique(sectors).tolist():
        members = is_efficient & (sectors == sector)
        k_means = KMeans(min(K, members.sum()), n_init=1, random_state=rng.integers(2**31))
        cluster[members] = sector * K + k_means.fit_predict(shares[members])
    return is_efficient & (phases.ranks(cluster, np.abs(t)) == 0)


def select_paper(
    model: Surrogate, proposer: Generator, solved: NDArray, count: int, rng: np.random.Generator
) -> NDArray:
    """Up to `count` cluster bests that are not among the cells `solved`, in random order."""
    # Enough for the test set too, which is drawn from the same clusters.
    clusters = max(PAPER_CLUSTERS, int(count / responses.TRAINING_SHARE + 1e-9))
    w = candidates(proposer, clusters)
    shares = w / np.ptp(cells.ranges(model.stack), axis=0)
    w = rng.permutation(w[cluster_bests(shares, model.label(w), clusters, rng)])
    return cells.unsolved(model.stack, w, solved, count, rng)[:count]


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_argument("--surrogate", required=True, help="predicts which cells are efficient")
    parser.add_argument("--generator", help="select from its cells, by the paper's rule")
    count = cli.within(int, 1, 200_000)
    parser.add_argument("--count", type=count, default=1080, help="cells to choose (1080)")
    parser.add_argument(
        "--solved", nargs="+", default=[], help="files of cells not to choose again"
    )
    parser.add_seed()
    parser.add_out(".npz", "the .npz to write, with the predicted responses")
    parser.add_sweeps()
    args = parser.parse_args()
    model = surrogate.load(args.surrogate)
    stack = model.stack
    written = [args.out]
    if stack.parameters:
        written.append(args.out.with_suffix(".csv"))
    if args.sweeps or args.params:
        check_geometry(stack, args.surrogate)
        sweeps.leg_parameters(stack, args.params)
        written += sweeps.paths(args.sweeps) if args.sweeps else []
    solved = np.empty((0, stack.depth))
    for path in args.solved:
        solved = np.concatenate([solved, responses.load_within(path, stack).w])
    inputs = [args.surrogate, args.generator, *args.solved]
    outputs = cli.outputs(written, inputs, args.seed)

    rng = device.seeded(args.seed)
    select: Callable[[NDArray, int, np.random.Generator], NDArray]
    if args.generator:
        select = partial(select_paper, model, generator.load(args.generator, stack))
    elif model.recipe == "paper":
        raise BadInput(f"{args.surrogate}: is the paper's network, which selects with --generator")
    else:
        select = partial(select_default, model, partial(layers_sa.transmission, stack))
    device.announce()
    w = select(solved, args.count, rng)
    if not len(w):
        raise BadInput(f"{args.solved[0]}: all cells of this stack are solved already")

    t = model.predict(w)
    with outputs.writing():
        if args.sweeps:
            sweeps.write(args.sweeps, stack, w, args.params, args.unit)
        if stack.parameters:
            tables.write(written[1], stack.names, w)
        meta: ResponseMeta = {**outputs.origin, "source": "surrogate"}
        responses.save(args.out, Response(stack, w, model.freq_ghz, t, meta))
    print(f"{', '.join(map(str, written))}: {len(w):,} cells to solve")


if __name__ == "__main__":
    cli.run(device.failures_in_one_line()(main))
