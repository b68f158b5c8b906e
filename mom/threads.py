"""Many small jobs on all cores. BLAS gives a small matrix to one core, so they go side by side."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController

MAX_THREADS = 8
WORKER = "mom"


@functools.cache
def thread_pools() -> ThreadpoolController:
    """Finding the libraries takes longer than solving a cell, so it is done once."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """On small matrices, numpy's and scipy's own threads only hinder each other."""
    return thread_pools().limit(limits=1, user_api="blas")


def thread_count() -> int:
    """The cores that this process may use, or fewer if OMP_NUM_THREADS says so."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    limit = int(asked) if asked.isdecimal() else MAX_THREADS
    return max(1, min(cores, limit))


def in_threads[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], most: int = MAX_THREADS
) -> Iterator[Result]:
    """work(job) of each job, in order. Within such a job, further ones run one after the other."""
    if len(jobs) <= 1 or threading.current_thread().name.startswith(WORKER):
        yield from map(work, jobs)
        return
    pool = ThreadPoolExecutor(min(thread_count(), most), WORKER)
    try:
        with one_blas_thread():
            yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)
