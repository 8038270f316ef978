"""The hits of a batch of queries while they are being found.

This and `refine` are the only code that decides what a search returns. A scan can only offer them more
rows or fewer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from facesieve.native.jit import frozen, inline, routine
from facesieve.native.memory import WORDS, Pointer, acquire, aligned, exchange, pointer, release
from facesieve.native.threads import wait_for
from facesieve.sieve.hits import Hits, Stats, merge
from facesieve.sieve.order import select, sort
from facesieve.sieve.rows import Rows
from facesieve.sieve.terms import floor_for
from facesieve.standard import Features
from facesieve.standard.distance import Rule, restore_row
from facesieve.standard.features import Packed

# Each query has a tally, which threads share, so they share one threshold too. Its first cache line changes:
FREE, COUNT, CHANGED, LAST_LABEL = range(4)  # FREE is its lock
LIMIT, FLOOR = range(4, 6)  # float64: the worst distance that can still be a hit, and its floor
# Its second does not. K is 0 if every row in range is kept. The last four are addresses.
SQUARE, K, ROOM, SEGMENTS, TABLE, GROUPS, DISTANCES, LABELS = range(WORDS, 2 * WORDS)
POINT = 2 * WORDS  # and then comes the restored query

MAX_QUERIES = 256  # of one scan
RANGE_ROOM = 1 << 19  # hits that one scan has room for, before a range search knows their number
# Finding a group among the hits is linear, so above this K they are merged afterwards.
_GROUP_SEARCH = 1 << 14
_NO_GROUPS = frozen(np.empty(0, np.int32))


class Ledger(NamedTuple):
    """The memory of a batch's search, as kernels take it. They `begin` each query, and `finish` it."""

    rule: Rule
    table: np.ndarray
    queries: Packed
    k: int
    max_distance: float
    groups: np.ndarray
    tallies: np.ndarray
    firsts: np.ndarray  # (queries + 1,): query i has room for candidates from firsts[i] to firsts[i + 1]
    candidates: np.ndarray  # int64 (2, firsts[-1]): their distances, and their labels, row << 32 | group
    rows: np.ndarray  # with distances, the hits: K for each query, or as many as its room
    distances: np.ndarray

    @classmethod
    def new(
        cls, rows: Rows, queries: Features, k: int | None, max_distance: float, groups: np.ndarray | None
    ) -> Ledger:
        """The arguments are those of `Engine.search`."""
        count, size, rule, kept = len(queries), len(rows), rows.space.rule, _NO_GROUPS
        if groups is not None:
            if not (k and k <= _GROUP_SEARCH):
                k = int(groups.max(initial=0) + len(groups) - np.count_nonzero(groups))  # at most
            k, kept = (k, frozen(groups)) if k <= _GROUP_SEARCH else (None, kept)
        k = min(k, size) if k else 0
        # Candidates beyond K are dropped only when the room is full, which takes less time than a heap would.
        room = max(1, min(size, k + k // 2 + 8 if k else RANGE_ROOM // min(max(1, count), MAX_QUERIES)))
        return cls(
            rule,
            rows.table,
            queries.packed(),
            k,
            max(float(max_distance), -1e300),
            kept,
            np.empty(count * (POINT + rule.width) + WORDS, np.int64),
            np.arange(0, (count + 1) * room, room),
            np.empty((2, count * room), np.int64),
            np.empty(count * (k or room), np.int64),
            np.empty(count * (k or room)),
        )

    def with_rooms(self, rooms: np.ndarray) -> Ledger:
        """The same, if it has no K, with empty rooms of these sizes."""
        firsts = np.concatenate([[0], rooms.cumsum()])
        candidates, rows = np.empty((2, firsts[-1]), np.int64), np.empty(firsts[-1], np.int64)
        return self._replace(firsts=firsts, candidates=candidates, rows=rows, distances=np.empty(len(rows)))

    def hits(
        self, counts: np.ndarray, found: int, stats: Stats, k: int | None, groups: np.ndarray | None
    ) -> Hits:
        """The answer, from what `close_gaps` gave."""
        rows, distances = self.rows, self.distances
        if found < len(rows):
            rows, distances = rows[:found].copy(), distances[:found].copy()
        hits = Hits(rows, distances, counts, stats)
        return hits if self.k or groups is None else merge([hits], k, groups)


@inline
def tally_after(rule: Rule, tally: Pointer, queries: int) -> Pointer:
    return tally + queries * (POINT + rule.width)


@inline
def tally_of(ledger: Ledger, query: int) -> Pointer:
    return tally_after(ledger.rule, pointer(aligned(ledger.tallies), np.int64), query)


@inline
def marks(tally: Pointer) -> Pointer:
    """A tally's floats."""
    return pointer(tally, np.float64)


@inline
def floor_of(tally: Pointer) -> float:
    """A key below which a row cannot be a hit. It only rises."""
    return acquire(marks(tally) + FLOOR)


@inline
def _found(tally: Pointer) -> tuple[Pointer, Pointer]:
    return pointer(tally[DISTANCES], np.float64), pointer(tally[LABELS], np.int64)


@inline
def move_in(ledger: Ledger, query: int) -> None:
    """Point a query's tally at its room."""
    tally, first = tally_of(ledger, query), ledger.firsts[query]
    tally[DISTANCES] = ledger.candidates.ctypes.data + 8 * first
    tally[LABELS] = tally[DISTANCES] + 8 * ledger.firsts[-1]
    tally[ROOM] = ledger.firsts[query + 1] - first


@inline
def begin(ledger: Ledger, query: int) -> None:
    tally = tally_of(ledger, query)
    tally[FREE], tally[COUNT], tally[CHANGED] = 1, 0, 0
    tally[LAST_LABEL], tally[K] = 2**63 - 1, ledger.k
    tally[SEGMENTS], tally[TABLE] = ledger.table.shape[0], ledger.table.ctypes.data
    tally[GROUPS] = np.int64(ledger.groups.ctypes.data) if ledger.groups.size else 0
    marks(tally)[LIMIT], marks(tally)[FLOOR] = (
        ledger.max_distance,
        floor_for(ledger.rule, ledger.max_distance),
    )
    marks(tally)[SQUARE] = restore_row(ledger.rule, ledger.queries, query, marks(tally) + POINT)
    move_in(ledger, query)


@inline
def _lock(tally: Pointer) -> None:
    while not exchange(tally + FREE, 0):
        wait_for(tally + FREE, np.int64(1))


@inline
def _group_of(tally: Pointer, row: int) -> int:
    return pointer(tally[GROUPS], np.int32)[row] if tally[GROUPS] else 0


@inline
def _place_of(group: int, labels: Pointer, count: int) -> int:
    place = -1
    for i in range(count if group else 0):
        place = i if labels[i] & 0xFFFFFFFF == group else place
    return place


@inline
def worst_hit(tally: Pointer) -> tuple[float, int]:
    """A distance and a row such that any later pair is no hit."""
    # No lock: the label is read after the limit and written before it, so it is never the older one.
    return acquire(marks(tally) + LIMIT), acquire(tally + LAST_LABEL) >> 32


@routine
def _drop_losers(rule: Rule, tally: Pointer) -> None:
    (distances, labels), k = _found(tally), tally[K]
    if tally[CHANGED] and 0 < k <= tally[COUNT]:
        select(distances, labels, tally[COUNT], k - 1)
        tally[COUNT], tally[CHANGED] = k, 0
        release(tally + LAST_LABEL, labels[k - 1])
        release(marks(tally) + LIMIT, distances[k - 1])
        release(marks(tally) + FLOOR, floor_for(rule, distances[k - 1]))


@inline
def raise_floor(rule: Rule, tally: Pointer) -> None:
    """Bring the floor up to date with the rows that have been kept."""
    _lock(tally)
    _drop_losers(rule, tally)
    release(tally + FREE, 1)


@inline
def keep(rule: Rule, tally: Pointer, rows: Pointer, their_distances: Pointer, size: int) -> None:
    """Take in rows no later than `worst_hit`. With no K, COUNT goes on counting once the room is full."""
    distances, labels = _found(tally)
    _lock(tally)
    for i in range(size):
        if tally[COUNT] == tally[ROOM]:
            _drop_losers(rule, tally)
        distance, group, count = their_distances[i], _group_of(tally, rows[i]), tally[COUNT]
        label, rival = rows[i] << 32 | group, _place_of(group, labels, count)
        if rival < 0:
            if count < tally[ROOM]:
                distances[count], labels[count] = distance, label
            tally[COUNT] = count + 1
        elif (distance, label) < (distances[rival], labels[rival]):
            distances[rival], labels[rival] = distance, label
        tally[CHANGED] = 1
    release(tally + FREE, 1)


@inline
def group_is_ahead(rule: Rule, tally: Pointer, row: int, key: float) -> bool:
    """Whether a hit of this row's group already beats the row's key."""
    group, (distances, labels) = _group_of(tally, row), _found(tally)
    if not group:
        return False
    _lock(tally)
    place = _place_of(group, labels, tally[COUNT])
    ahead = place >= 0 and key < floor_for(rule, distances[place])
    release(tally + FREE, 1)
    return ahead


@inline
def _first_hit(ledger: Ledger, query: int) -> int:
    return query * ledger.k if ledger.k else ledger.firsts[query]


@inline
def finish(ledger: Ledger, query: int) -> None:
    """Turn a query's candidates into its hits."""
    tally, first = tally_of(ledger, query), _first_hit(ledger, query)
    (distances, labels), count = _found(tally), tally[COUNT] if tally[COUNT] <= tally[ROOM] else 0
    hit_rows, hit_distances = (
        pointer(ledger.rows, np.int64) + first,
        pointer(ledger.distances, np.float64) + first,
    )
    if 0 < ledger.k < count:
        _drop_losers(ledger.rule, tally)
        count = ledger.k
    sort(distances, labels, count, hit_distances, hit_rows)
    for i in range(count):
        hit_rows[i], hit_distances[i] = labels[i] >> 32, distances[i]


@inline
def close_gaps(ledger: Ledger, counts: np.ndarray) -> int:
    """Fill in `counts`, bring all hits together, and return their number: -1 if some found no room."""
    found = 0
    for query in range(counts.size):
        tally, first = tally_of(ledger, query), _first_hit(ledger, query)
        counts[query] = count = tally[COUNT]
        if found < 0 or count > tally[ROOM]:
            found = -1
            continue
        for i in range(count if found < first else 0):
            ledger.rows[found + i], ledger.distances[found + i] = (
                ledger.rows[first + i],
                ledger.distances[first + i],
            )
        found += count
    return found
