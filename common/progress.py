"""Progress of long loops: a bar on a terminal, and in a pipe or a log a line now and then."""

import sys
import time
from collections.abc import Collection, Iterator

from tqdm import tqdm

FIRST_ESTIMATE_SECONDS = 3
LONG_SECONDS = 45  # a shorter loop prints no line
LINE_EVERY_SECONDS = 30


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"


class Progress:
    """Counts up to `total` within a with block."""

    def __init__(self, name: str, total: float) -> None:
        self.name = name
        self.total = total
        self.done = 0.0
        self.began = time.monotonic()
        self.next_line = self.began + FIRST_ESTIMATE_SECONDS
        self.bar = tqdm(total=total, desc=name, leave=False, disable=None, delay=1, unit_scale=True)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        self.bar.update(amount)
        now = time.monotonic()
        if not self.bar.disable or now < self.next_line or not 0 < self.done < self.total:
            return
        share = self.done / self.total
        expected = (now - self.began) / share
        if expected > LONG_SECONDS:
            left = duration(expected * (1 - share))
            print(f"{self.name}: {share:.0%}, about {left} to go", file=sys.stderr, flush=True)
            self.next_line = now + LINE_EVERY_SECONDS


def track[Item](items: Collection[Item], name: str) -> Iterator[Item]:
    with Progress(name, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()
