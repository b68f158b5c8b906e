"""Run a command quietly, and print its seconds and, on Linux, its peak memory in MiB.

    python benchmarks/stopwatch.py COMMAND ...

Linux counts a parent's memory into the peak of each child. So this small process stands between
a job and bench.py, which may have imported torch.
"""

import subprocess
import sys
import time

MISSED_STATUS = 3  # of a command that did all its work, but found no design for some target


def main(command: list[str]) -> None:
    start = time.perf_counter()
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode not in (0, MISSED_STATUS):
        sys.exit(1)
    print(time.perf_counter() - start)
    if sys.platform == "linux":
        import resource  # Windows has none

        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:  # bench.py gets it too, and says so
        sys.exit(130)
