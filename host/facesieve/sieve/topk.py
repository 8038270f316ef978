"""The hits of a batch of queries while they are being found, for any engine.

A scan in a kernel takes `TopK.batch`, and itself calls `begin`, `settle` and `finish` for each query.
A scan that runs elsewhere hands its best keys to `TopK.offer`.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import frozen, inline, kernel
from facesieve.native.memory import LINE, aligned, pointer
from facesieve.sieve.bound import floor_for
from facesieve.sieve.candidates import ROW_SHIFT, SLOTS_EACH, Candidates, drop_losers, index_groups
from facesieve.sieve.hits import Hits, Stats
from facesieve.sieve.order import KEY_LANES, sort
from facesieve.sieve.refine import settle
from facesieve.sieve.rows import Rows, Stored
from facesieve.standard import Features
from facesieve.standard.distance import Rule, restore_row
from facesieve.standard.features import Packed

MAX_QUERIES = 256  # of one scan
RANGE_ROOM = 1 << 19  # hits that one scan has room for, before a range search knows their number
_SPARE_ROOM = 8  # beyond one and a half times K
_GROUP_SAMPLE = 16  # rows looked at for each group wanted, before all of them are
_CANDIDATES_BYTES = Candidates.dtype.itemsize
_NO_GROUPS = frozen(np.empty(0, np.int32))
_NO_SLOTS = np.empty(0, np.int32)


class Batch(NamedTuple):
    """A top-K's settings and memory, as kernels take them."""

    rule: Rule
    segments: np.ndarray
    queries: Packed
    k: int  # 0 if every row in range is kept
    max_distance: float
    groups: np.ndarray
    states: np.ndarray  # bytes: a `Candidates` for each query, and then each one's restored point
    firsts: np.ndarray  # (queries + 1,): query i has room for candidates from firsts[i] to firsts[i + 1]
    candidates: np.ndarray  # int64 (2, firsts[-1]): their distances, and their labels
    slots: np.ndarray
    rows: np.ndarray  # with distances, the hits: K for each query, or as many as its room
    distances: np.ndarray


def hits_wanted(
    rows: Rows, k: int | None, max_distance: float, mask: np.ndarray | None, groups: np.ndarray | None
) -> int | None:
    """A K with the same answer as `k`, which is no more than can be found, so that the floor can rise."""
    if k is None and max_distance < math.inf:
        return None
    if groups is None:
        return k or max(1, len(rows) if mask is None else int(np.count_nonzero(mask)))
    if k is not None:
        step = max(1, len(rows) // (_GROUP_SAMPLE * k))
        some = groups[::step] if mask is None else groups[::step][mask[::step]]
        if np.count_nonzero(some == 0) + len(np.unique(some[some > 0])) >= k:
            return k
    return max(1, min(k or len(rows), _count_groups(groups if mask is None else groups[mask])))


def _count_groups(groups: np.ndarray) -> int:
    """A row of group 0 counts by itself."""
    present = np.zeros(int(groups.max(initial=0)) + 1, bool)
    present[groups] = True
    return int(np.count_nonzero(present[1:]) + len(groups) - np.count_nonzero(groups))


class TopK:
    """The arguments are those of `Engine.search`."""

    def __init__(
        self, rows: Rows, queries: Features, k: int | None, max_distance: float, groups: np.ndarray | None
    ) -> None:
        self._rows = rows  # the batch holds only addresses in them
        self.refined = 0
        count, rule = len(queries), rows.space.rule
        k = min(k, len(rows)) if k else 0
        room = k + k // 2 + _SPARE_ROOM if k else RANGE_ROOM // min(max(1, count), MAX_QUERIES)
        room = max(1, min(room, len(rows)))
        self.batch = Batch(
            rule,
            rows.table,
            queries.packed(),
            k,
            max(float(max_distance), -1e300),
            _NO_GROUPS if groups is None else frozen(groups),
            np.empty(count * (_CANDIDATES_BYTES + 8 * rule.width) + LINE, np.uint8),
            np.arange(0, (count + 1) * room, room),
            np.empty((2, count * room), np.int64),
            _NO_SLOTS if groups is None else np.zeros(SLOTS_EACH * count * room, np.int32),
            np.empty(count * (k or room), np.int64),
            np.empty(count * (k or room)),
        )

    def make_room(self, counts: np.ndarray) -> None:
        """For a search with no K: take empty rooms for so many rows in range."""
        groups = self.batch.groups
        if len(groups):
            counts = np.minimum(counts, _count_groups(groups))
        firsts = np.concatenate([[0], np.maximum(counts, 1).cumsum()])
        self.batch = self.batch._replace(
            firsts=firsts,
            candidates=np.empty((2, firsts[-1]), np.int64),
            slots=np.zeros(SLOTS_EACH * firsts[-1], np.int32) if len(groups) else _NO_SLOTS,
            rows=np.empty(firsts[-1], np.int64),
            distances=np.empty(firsts[-1]),
        )

    def answer(self, counts: np.ndarray, found: int, stats: Stats) -> Hits:
        """The hits, from what `close_gaps` gave."""
        rows, distances = self.batch.rows, self.batch.distances
        if found < len(rows):
            rows, distances = rows[:found].copy(), distances[:found].copy()
        return Hits(rows, distances, counts, stats)

    @property
    def floors(self) -> np.ndarray:
        """For each query, a key below which a row cannot be a hit. It only rises."""
        return self._begun["floor"].copy()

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
        needed = self._begun["count"].copy()
        needed[first : first + len(counts)] += counts
        if not self.batch.k and (needed > self._begun["room"]).any():
            old = self.batch
            self.make_room(np.maximum(2 * needed, self._begun["room"]))
            _move_all(old, self.batch)

        padded = np.empty((len(keys), keys.shape[1] + KEY_LANES))
        padded[:, :-KEY_LANES] = keys
        rows = np.array(rows, np.int64, order="C")
        widths = np.full(len(counts), np.inf) if widths is None else np.array(widths, np.float64)
        refined, unsound = _offer(self.batch, first, padded, rows, np.array(counts, np.int64), widths)
        self.refined += refined
        return int(unsound)

    def hits(self, engine: str, passes: int) -> Hits:
        """The answer to what was offered. Nothing can be offered afterwards."""
        counts = np.empty(len(self._begun), np.int64)
        found = _finish_all(self.batch, counts)
        return self.answer(counts, found, Stats(engine, passes, self.refined))

    @cached_property
    def _begun(self) -> np.ndarray:
        """Each query's `Candidates`, once they are ready for offers."""
        _begin_all(self.batch)
        states = self.batch.states
        return np.frombuffer(states, Candidates.dtype, len(self.batch.firsts) - 1, -states.ctypes.data % LINE)


@inline
def candidates_of(batch: Batch, query: int) -> Candidates:
    return Candidates(aligned(batch.states))[query]


@inline
def _move_in(batch: Batch, query: int) -> None:
    """Point a query's candidates at their room."""
    best = candidates_of(batch, query)
    firsts = pointer(batch.firsts, np.int64)
    first = firsts[query]
    best.room = firsts[query + 1] - first
    best.distances = pointer(batch.candidates, np.float64) + first
    best.labels = pointer(batch.candidates, np.int64) + (batch.candidates.shape[1] + first)
    best.slots = pointer(batch.slots, np.int32) + SLOTS_EACH * first


@inline
def begin(batch: Batch, query: int) -> None:
    best = candidates_of(batch, query)
    best.unlocked = 1
    best.count = 0
    best.changed = 0
    best.limit = batch.max_distance
    best.last_label = 2**63 - 1
    best.floor = floor_for(batch.rule, batch.max_distance)
    best.k = batch.k
    best.rule = batch.rule
    points = pointer(candidates_of(batch, batch.firsts.size - 1), np.float64)
    best.point = points + query * batch.rule.width
    best.square = restore_row(batch.rule, batch.queries, query, best.point)
    best.segments = Stored(batch.segments)
    best.segment_count = batch.segments.shape[0]
    best.grouped = batch.groups.size
    best.groups = pointer(batch.groups, np.int32)
    _move_in(batch, query)


@inline
def _first_hit(batch: Batch, query: int) -> int:
    return query * batch.k if batch.k else pointer(batch.firsts, np.int64)[query]


@inline
def finish(batch: Batch, query: int) -> None:
    """Turn a query's candidates into its hits, unless they overflowed their room."""
    best = candidates_of(batch, query)
    if best.count > best.room:
        return
    if best.count > best.k:
        drop_losers(best)
    first = _first_hit(batch, query)
    rows = pointer(batch.rows, np.int64) + first
    distances = pointer(batch.distances, np.float64) + first
    sort(best.distances, best.labels, best.count, distances, rows)
    for i in range(best.count):
        rows[i] = best.labels[i] >> ROW_SHIFT
        distances[i] = best.distances[i]


@inline
def close_gaps(batch: Batch, counts: np.ndarray) -> int:
    """Fill in `counts`, bring all hits together, and return their number: -1 if some found no room."""
    rows = pointer(batch.rows, np.int64)
    distances = pointer(batch.distances, np.float64)
    found = 0
    overflowed = False
    for query in range(counts.size):
        best = candidates_of(batch, query)
        first = _first_hit(batch, query)
        counts[query] = best.count
        overflowed |= best.count > best.room
        if found < first and not overflowed:
            for i in range(best.count):
                rows[found + i] = rows[first + i]
                distances[found + i] = distances[first + i]
        found += best.count
    return -1 if overflowed else found


@kernel
def _begin_all(batch: Batch) -> None:
    for query in range(batch.firsts.size - 1):
        begin(batch, query)


@kernel
def _move_all(old: Batch, new: Batch) -> None:
    for query in range(old.firsts.size - 1):
        best = candidates_of(old, query)
        distances = best.distances
        labels = best.labels
        _move_in(new, query)
        for i in range(best.count):
            best.distances[i] = distances[i]
            best.labels[i] = labels[i]
        index_groups(best)


@kernel
def _offer(
    batch: Batch, first: int, keys: np.ndarray, rows: np.ndarray, counts: np.ndarray, widths: np.ndarray
) -> tuple[int, int]:
    refined = 0
    unsound = -1
    for i in range(counts.size):
        own_keys = pointer(keys, np.float64) + i * keys.shape[1]
        own_rows = pointer(rows, np.int64) + i * rows.shape[1]
        wanted = batch.k if batch.k else counts[i]
        done, row = settle(
            candidates_of(batch, first + i), own_keys, 0.0, own_rows, counts[i], wanted, widths[i]
        )
        refined += done
        unsound = max(unsound, row)
    return refined, unsound


@kernel
def _finish_all(batch: Batch, counts: np.ndarray) -> int:
    for query in range(counts.size):
        finish(batch, query)
    return close_gaps(batch, counts)
