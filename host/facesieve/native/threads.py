"""One pool of threads for all kernels."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Result = TypeVar("Result")


@cache
def cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(1, cores() - 1), "facesieve")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a forked child has none of the threads


def share(work: Callable[[], Result], threads: int) -> list[Result]:
    """Run `work` here and on up to `threads - 1` other threads, and return the result of each run.

    Each run must claim pieces of one job until none is left. So the caller never waits for a thread that
    has not started, and any number of callers can use the pool at once.
    """
    others = []
    try:
        for _ in range(threads - 1):
            others.append(_pool().submit(work))
    except RuntimeError:  # the interpreter is shutting down, or the system is out of threads
        pass
    try:
        results = [work()]
    finally:
        started = [other.result() for other in others if not other.cancel()]
    return results + started
