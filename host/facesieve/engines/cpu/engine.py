"""The CPU engine: it cuts a search into batches, and repeats one that lacked room or guessed wrong."""

import math
from numbers import Integral

import numpy as np

from facesieve.engines.cpu import teams
from facesieve.engines.cpu.isa import PATH
from facesieve.errors import InputError
from facesieve.native.jit import frozen
from facesieve.native.memory import WORDS
from facesieve.native.threads import cores, crew
from facesieve.sieve import Hits, Rows, Stats
from facesieve.sieve.ledger import RANGE_ROOM, Ledger
from facesieve.standard import Features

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
        plan = teams.plan(len(rows), rows.space.width, count, k or 0, max_distance < math.inf, self.threads)

        def in_batches(size: int) -> Hits:
            batches = (queries[start : start + size] for start in range(0, count, size))
            return Hits.concatenate([self.search(rows, x, k, max_distance, mask, groups) for x in batches])

        if count > plan.teams * plan.queries:
            return in_batches(plan.teams * plan.queries)
        ledger, counts = Ledger.new(rows, queries, k, max_distance, groups), np.empty(count, np.int64)
        allowed, threads = _NO_MASK if mask is None else frozen(mask), crew(plan.teams * plan.threads)
        memory = np.empty(WORDS + plan.teams * (plan.shared + plan.threads * plan.own), np.int64)
        guessing, passes, refined = True, 0, 0
        while True:
            found, more, held = teams.search(
                ledger, rows.centre, allowed, plan, guessing, memory, counts, threads
            )
            passes, refined = passes + plan.teams, refined + more
            if held and found >= 0:
                return ledger.hits(counts, found, Stats("cpu", passes, refined), k, groups)
            if not held:
                guessing = False
            elif groups is None or count == 1:
                ledger = ledger.with_rooms(counts)
            else:  # most of these hits will be dropped for a better one of their group: hold few at a time
                return in_batches(max(1, count * RANGE_ROOM // (2 * max(RANGE_ROOM, int(counts.sum())))))

    def forget(self, rows: Rows, removed: np.ndarray) -> None:
        """This engine keeps no copy of any row."""

    def close(self) -> None:
        """This engine holds nothing."""
