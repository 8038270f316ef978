"""The CPU engine: it cuts a search into batches and shares them, or their rows, among threads."""

import math
from numbers import Integral

import numpy as np

from facesieve.engines.cpu.dots import WIDE
from facesieve.engines.cpu.isa import PATH
from facesieve.engines.cpu.scan import CHUNK, SPARE, scan, work_words
from facesieve.errors import InputError
from facesieve.native.jit import frozen
from facesieve.native.threads import cores, share
from facesieve.sieve import Collector, Hits, Rows, bound_queries
from facesieve.sieve.collector import RANGE_ROOM
from facesieve.standard import Features

MAX_BATCH = 256  # queries in one scan
_THREAD_WORK = 1 << 22  # bytes of codes, at one query, that are worth waking a thread for
_CACHED = 1 << 23  # bytes of codes that threads can each read again at no cost
_REFINE_ROWS = 400  # rows that are sieved in the time that each of the K hits takes to refine
_MEMORY = 1 << 24  # bytes that all threads may spend on queries, and as many again on unrefined survivors
_NO_MASK = frozen(np.empty(0, np.bool_))


class CpuEngine:
    """Searches with up to `threads` threads; by default, one for each core that the process may use."""

    path = PATH.name  # the vector instructions in use

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise InputError(f"threads must be a whole number, at least 1, not {threads!r}")
        self.threads = cores() if threads is None else int(threads)

    def __repr__(self) -> str:
        return f"CpuEngine(threads={self.threads})"

    def search(
        self,
        rows: Rows,
        queries: Features,
        k: int | None,
        max_distance: float,
        mask: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> Hits:
        count = len(queries)
        if not (count and len(rows)):
            return Hits.empty(count, "cpu")
        if k is None and max_distance == math.inf and groups is None:  # the number of hits is known after all
            k = len(rows) if mask is None else max(1, int(np.count_nonzero(mask)))
        step, across, down, room = _plan(len(rows), rows.space.width, count, k or 0, self.threads)
        allowed = _NO_MASK if mask is None else frozen(mask)

        def answer(batch: Features) -> Hits:
            collector = Collector(rows, batch, k, max_distance, groups)
            _scan(collector, rows, batch, allowed, room, down)
            if not collector.overflowed():
                return collector.hits("cpu", 1)
            if groups is not None and len(batch) > 1:
                # Most of these hits will be dropped for a better one of their group: hold few at a time.
                few = max(1, len(batch) * RANGE_ROOM // (2 * max(RANGE_ROOM, collector.ledger.labels.size)))
                return Hits.concatenate([answer(batch[at : at + few]) for at in range(0, len(batch), few)])
            _scan(collector, rows, batch, allowed, room, down)
            return collector.hits("cpu", 2)

        if count <= step:
            return answer(queries)
        starts = iter(range(0, count, step))
        done = share(lambda: [(start, answer(queries[start : start + step])) for start in starts], across)
        return Hits.concatenate([hits for _, hits in sorted(pair for part in done for pair in part)])

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """This engine keeps no copy of any row."""

    def close(self) -> None:
        """This engine holds nothing."""


def _plan(rows: int, width: int, count: int, k: int, threads: int) -> tuple[int, int, int, int]:
    """(queries in a batch, threads that share the batches, threads that share a batch's rows, room for a
    query's unrefined survivors), for `count` queries. `k` is 0 for a range search."""
    size = rows * width
    threads = max(1, min(threads, size * (count + 7) // 8 // _THREAD_WORK + count // 32))
    # Threads share the rows, unless reading them all costs little beside refining: then the queries.
    cheap = size <= _CACHED or rows < _REFINE_ROWS * k
    across = min(threads, math.ceil(count / WIDE)) if cheap else 1
    survivors = min(8 * k, rows)  # a query should have room for these, to refine few of them
    most = max(WIDE, min(MAX_BATCH, _MEMORY // (threads * max(10 * width, 16 * survivors))))
    step = math.ceil(count / across / math.ceil(count / across / most) / WIDE) * WIDE
    down = min(threads // across, math.ceil(rows / CHUNK))
    if 10 * rows < _REFINE_ROWS * k:  # threads would only queue for the same hits' lock
        down = 1
    return step, across, down, SPARE + min(survivors, _MEMORY // (16 * threads * min(step, count)))


def _scan(
    collector: Collector, rows: Rows, queries: Features, mask: np.ndarray, room: int, threads: int
) -> None:
    terms = bound_queries(rows.space, rows.centre, queries, PATH.levels)
    words, claimed = work_words(len(queries), rows.space.width, room), np.zeros(1, np.int64)
    refined = share(
        lambda: scan(collector.ledger, terms, mask, claimed, room, np.empty(words, np.int64)), threads
    )
    collector.refined += sum(refined)
