"""Speed and memory on this machine: the scripts, the networks, and on a GPU the kernels.

    python bench.py --dir runs/paper                 needs a finished run of the paper's board
    python bench.py --dir runs/paper --peer .peer    also mamba-ssm, unpacked there (docs/peer.md)

Prints each figure as it comes, and adds it to bench_all.csv in the run's folder, or with --only
to that part's own file. The kernels' part also draws scan.png.
"""

if __name__ == "__main__":
    from common import startup

    startup.begin()

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

import cell
from benchmarks import scripts
from benchmarks.rows import Row, record
from common import cli, responses, runs
from common.errors import BadInput
from common.sizes import SIZES
lazy import decode
lazy import generator
lazy import layers_sa
lazy import surrogate
lazy from benchmarks import backbones, contest, cpu_peer, lenses, mixers, networks, peer
lazy from benchmarks.networks import GeneratorSubject, Subject, SurrogateSubject
lazy from benchmarks.peer import Peer
lazy from circuit import sizes
lazy from circuit.generator import SmoothGenerator
lazy from circuit.surrogate import CircuitSurrogate
lazy from common import cells, device

PARTS = ("scripts", "networks", "lenses", "cpu-peer", "kernels")
EXAMPLES = 2**14  # for the training steps to draw their batches from


def subjects(size: str) -> list[Subject]:
    """Both recipes' networks, untrained, with the functions by which the pipeline runs them."""
    stack = cell.PAPER
    freq_ghz = np.array([stack.freq_ghz])
    w = cells.uniform(stack, EXAMPLES, device.seeded(0))
    t = layers_sa.transmission(stack, w, freq_ghz)

    bi_mamba = surrogate.BiMamba(stack, freq_ghz, SIZES[size].surrogate.backbone)
    ar_mamba = generator.ARMamba(stack, SIZES[size].generator.backbone)
    corrected = CircuitSurrogate(stack, freq_ghz, sizes.SIZES[size].calibration.backbone)
    corrected.circuit.fill(layers_sa.coupling, layers_sa.loads(stack, freq_ghz))
    smooth = SmoothGenerator(stack, sizes.SIZES[size].generator.backbone)
    return [
        SurrogateSubject(bi_mamba, w, t, surrogate.forward_loss),
        GeneratorSubject(ar_mamba, w, t, generator.inverse_loss, decode.sample),
        SurrogateSubject(corrected, w, t, CircuitSurrogate.loss),
        GeneratorSubject(smooth, w, t, generator.inverse_loss, decode.sample),
    ]


def network_rows() -> Iterator[Row]:
    """The solver, and the networks at this machine's default size."""
    with device.failures_in_one_line():
        size = device.default_size()
        device.announce(size)
        yield networks.solver_row(cell.PAPER)
        for subject in subjects(size):
            yield from networks.rows(subject)


def kernel_rows(peer: Peer | None, plot: Path) -> Iterator[Row]:
    """At the paper's size, the kernels beside the fallback and the peer."""
    with device.failures_in_one_line():
        device.announce("full")
        for subject in subjects("full"):
            yield from backbones.rows(subject, peer)
        yield from mixers.mixer_rows(peer)
        yield from mixers.scan_rows(peer, plot)


def prepare_kernel_rows(peer_folder: Path | None, plot: Path, required: bool) -> Iterator[Row]:
    """Check at once all that the kernels' part needs, and return its rows, yet to be measured."""
    obstacle = contest.obstacle()
    if obstacle and not required:
        if peer_folder:
            print(f"the kernels and mamba-ssm will not be timed: {obstacle}", flush=True)
        return iter([])
    loaded = peer.load(peer_folder) if peer_folder else None
    if obstacle:
        raise BadInput(f"the kernels cannot be timed: {obstacle}")
    if loaded:
        print(loaded.description, flush=True)
    return kernel_rows(loaded, plot)


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_run()
    parser.add_argument("--peer", type=Path, help="a folder that holds the mamba_ssm package")
    parser.add_argument("--only", choices=PARTS, help="default: all but lenses")
    args = parser.parse_args()
    runs.check_finished(args.dir)
    responses.load(args.dir / "lut.npz")
    out = args.dir / f"bench_{args.only or 'all'}.csv"
    paths = [out, args.dir / "scan.png"]
    outputs = cli.outputs(paths, [args.dir / "lut.npz"], presumed=paths)

    wanted = [args.only] if args.only else PARTS
    parts = []
    if "scripts" in wanted:
        parts.append(scripts.rows(args.dir.resolve()))
    if "networks" in wanted:
        parts.append(network_rows())
    if args.only == "lenses":
        parts.append(lenses.rows(args.dir))
    if "cpu-peer" in wanted:
        parts.append(cpu_peer.rows())
    if "kernels" in wanted:
        required = args.only == "kernels"
        parts.append(prepare_kernel_rows(args.peer, args.dir / "scan.png", required))
    elif args.peer:
        print(f"mamba-ssm will not be timed: --only {args.only} leaves out the kernels' part")

    print("each part takes some minutes", flush=True)
    with outputs.writing():
        count = record(chain(*parts), out)
    print(f"{out}: {count} figures")


if __name__ == "__main__":
    cli.run(main)
