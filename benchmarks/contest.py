"""The rules of every comparison on a GPU: who may be timed, and under what name."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import torch
from torch import Tensor

import kernels
from benchmarks.rows import Row
from common import device
from common.errors import BadInput

KERNELS = "kernels"
FALLBACK = "fallback"
PEER = "mamba-ssm"  # begins the name of each of its settings
BEST_PEER = f"{PEER} at its best"
TOLERANCE = 0.03  # of a result's norm: several times what rounding to bfloat16 leaves


def obstacle() -> str:
    """Why the kernels cannot be timed on this machine, or ""."""
    gpu, why_cpu = device.find()
    return why_cpu or kernels.why_fallback(gpu)


def require_kernels() -> None:
    """Any new size or dtype may fail its trial, and the fallback then serves in its place."""
    cause = kernels.trial.obstacle(device.best())
    if cause:
        raise BadInput(f"the fallback has taken over, so no time would be the kernels': {cause}")


def difference(got: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    """The largest relative error of any result, or NaN."""
    pairs = zip(got, wanted, strict=True)
    errors = [(a.float() - b.float()).norm() / b.float().norm() for a, b in pairs]
    return torch.stack(errors).max().item()


def best(rows: Sequence[Row]) -> Row:
    """Of one figure, measured in several ways."""
    choose = max if rows[0].unit.endswith("/s") else min
    return choose(rows, key=lambda row: row.value)


def labelled(row: Row, contender: str) -> Row:
    return row._replace(name=f"{row.name}: {contender}")


def compare[Contender](
    job: str,
    contenders: Mapping[str, Contender],
    results: Callable[[Contender], Sequence[Tensor]],
    measure: Callable[[Contender], Sequence[Row]],
) -> Iterator[Row]:
    """Measure each contender whose `results` are those of the kernels; then the peer's best."""
    wanted = results(contenders[KERNELS])
    of_peer = []
    for name, contender in contenders.items():
        error = difference(results(contender), wanted)
        require_kernels()
        if not error < TOLERANCE:  # NaN too
            wrong = f"{job}: {name} differs from the kernels, and is not timed"
            yield Row(wrong, 100 * error, "%", failed=True)
            continue
        rows = measure(contender)
        require_kernels()
        for row in rows:
            yield labelled(row, name)
        if name.startswith(PEER):
            of_peer.append(rows)
    for same_figure in zip(*of_peer, strict=True):
        yield labelled(best(same_figure), BEST_PEER)
