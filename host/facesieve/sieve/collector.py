"""A search's ledger for a scan that runs elsewhere, and hands its best keys to Python."""

import numpy as np

from facesieve.native.jit import kernel
from facesieve.native.memory import LINE, WORDS, pointer
from facesieve.sieve.hits import Hits, Stats
from facesieve.sieve.ledger import COUNT, FLOOR, Ledger, begin, close_gaps, finish, move_in, tally_of
from facesieve.sieve.order import KEY_LANES
from facesieve.sieve.refine import settle
from facesieve.sieve.rows import Rows
from facesieve.standard import Features


class Collector:
    """Gathers the hits of one batch of queries. The arguments are those of `Engine.search`."""

    def __init__(
        self, rows: Rows, queries: Features, k: int | None, max_distance: float, groups: np.ndarray | None
    ) -> None:
        self._rows = rows  # the ledger holds only addresses in them
        self._k, self._groups, self.refined = k, groups, 0
        self._ledger = ledger = Ledger.new(rows, queries, k, max_distance, groups)
        skip = -ledger.tallies.ctypes.data % LINE // 8
        self._tallies = ledger.tallies[skip : len(ledger.tallies) + skip - WORDS].reshape(len(queries), -1)
        _begin(ledger)

    @property
    def floors(self) -> np.ndarray:
        """For each query, a key below which a row cannot be a hit. It only rises."""
        return self._tallies[:, FLOOR].view(np.float64).copy()

    def offer(
        self,
        keys: np.ndarray,
        rows: np.ndarray,
        counts: np.ndarray,
        first: int = 0,
        widths: np.ndarray | None = None,
    ) -> int:
        """Refine `rows[i, :counts[i]]` for query `first + i`, best keys first, down to the floor.

        A row may be offered to a query only once. Returns a row whose true closeness was above its key, or
        more than `widths[i]` below a finite key, which no sound scan can produce; otherwise -1.
        """
        padded = np.empty((len(keys), keys.shape[1] + KEY_LANES))
        padded[:, :-KEY_LANES] = keys
        rows, counts, old = np.array(rows, np.int64, order="C"), np.array(counts, np.int64), self._ledger
        if not old.k:
            needed, rooms = self._tallies[:, COUNT].copy(), np.diff(old.firsts)
            needed[first : first + len(counts)] += counts
            if (needed > rooms).any():
                self._ledger = old.with_rooms(np.maximum(2 * needed, rooms))
                _move(old, self._ledger)
        widths = np.full(len(counts), np.inf) if widths is None else np.array(widths, np.float64)
        refined, unsound = _offer(self._ledger, first, padded, rows, counts, widths)
        self.refined += refined
        return int(unsound)

    def hits(self, engine: str, passes: int) -> Hits:
        """The answer. The collector cannot be used afterwards."""
        counts = np.empty(len(self._tallies), np.int64)
        found = _finish(self._ledger, counts)
        return self._ledger.hits(counts, found, Stats(engine, passes, self.refined), self._k, self._groups)


@kernel
def _begin(ledger: Ledger) -> None:
    for query in range(ledger.firsts.size - 1):
        begin(ledger, query)


@kernel
def _move(old: Ledger, new: Ledger) -> None:
    for query in range(old.firsts.size - 1):
        source, target = old.firsts[query], new.firsts[query]
        for i in range(tally_of(old, query)[COUNT]):
            for part in range(2):
                new.candidates[part, target + i] = old.candidates[part, source + i]
        move_in(new, query)


@kernel
def _offer(
    ledger: Ledger, first: int, keys: np.ndarray, rows: np.ndarray, counts: np.ndarray, widths: np.ndarray
) -> tuple[int, int]:
    refined, unsound = 0, -1
    for i in range(counts.size):
        tally, wanted = tally_of(ledger, first + i), ledger.k if ledger.k else counts[i]
        its_keys, its_rows = pointer(keys[i], np.float64), pointer(rows[i], np.int64)
        done, row = settle(ledger.rule, tally, its_keys, 0.0, its_rows, counts[i], wanted, widths[i])
        refined, unsound = refined + done, max(unsound, row)
    return refined, unsound


@kernel
def _finish(ledger: Ledger, counts: np.ndarray) -> int:
    for query in range(counts.size):
        finish(ledger, query)
    return close_gaps(ledger, counts)
