"""Refining: the true distances of the rows that a scan lets through, and the best of them so far.

This is the only code that decides what a search returns. A scan can only offer it more rows or fewer.
"""

from typing import NamedTuple

import numpy as np

from facesieve.native.jit import frozen, inline, kernel, routine
from facesieve.native.memory import Pointer, acquire, exchange, give_way, pointer, release, scratch
from facesieve.sieve.heap import heapify, pop, sink
from facesieve.sieve.hits import Hits, Stats, merge
from facesieve.sieve.planes import FIELDS, START, Columns, columns_at, prefetch_stored, restore_stored
from facesieve.sieve.rows import Rows
from facesieve.sieve.terms import closeness, floor_for
from facesieve.standard import MAX_DIM, Features
from facesieve.standard.distance import Rule, correct, measure, restore_row
from facesieve.standard.features import Packed

# Each query has a tally of eight words. Threads share it, so they share one threshold too.
LOCK, COUNT, FIRST, ROOM, LAST_LABEL = range(5)  # int64. The query's hits lie at [FIRST, FIRST + ROOM).
LIMIT, FLOOR, SQUARE = range(5, 8)  # float64: the worst distance that can still be a hit, and its floor
TALLY = 8

RANGE_ROOM = 1 << 19  # hits that a range search has room for before it knows how many there are
# Finding a group among the hits is linear, so above this K they are merged afterwards.
_GROUP_SEARCH = 1 << 14
_NO_GROUPS = frozen(np.empty(0, np.int32))


class Ledger(NamedTuple):
    """A collector as kernels take it."""

    rule: Rule
    table: np.ndarray
    groups: np.ndarray
    bounded: bool  # whether a query's full room means that it has its K
    points: np.ndarray  # float64 (queries, width): the restored queries
    tallies: np.ndarray
    distances: np.ndarray  # with labels, a query's hits: once they number K, a heap with the worst on top
    labels: np.ndarray  # row << 32 | group


class Collector:
    """Gathers the hits of one batch of queries. The arguments are those of `Engine.search`."""

    def __init__(
        self, rows: Rows, queries: Features, k: int | None, max_distance: float, groups: np.ndarray | None
    ) -> None:
        count = len(queries)
        self._rows, self._k, self._groups = rows, k, groups
        if groups is not None and not (k and k <= _GROUP_SEARCH):
            owners = int(groups.max(initial=0) + len(groups) - np.count_nonzero(groups))  # at most
            k = owners if owners <= _GROUP_SEARCH else k
        bounded = k is not None and (groups is None or k <= _GROUP_SEARCH)
        self.room = max(1, min(len(rows), k if k and bounded else RANGE_ROOM // max(1, count)))
        self.refined = 0
        self.ledger = Ledger(
            rows.space.rule,
            rows.table,
            frozen(groups) if groups is not None and bounded else _NO_GROUPS,
            bounded,
            np.empty((count, rows.space.width)),
            np.empty((count, TALLY), np.int64),
            np.empty(count * self.room),
            np.empty(count * self.room, np.int64),
        )
        _begin(self.ledger, queries.packed(), self.room, max(float(max_distance), -1e300))

    @property
    def floors(self) -> np.ndarray:
        """For each query, a key below which a row cannot be a hit. It only rises."""
        return self.ledger.tallies[:, FLOOR].view(np.float64).copy()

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
        keys, rows = np.array(keys, np.float64, order="C"), np.array(rows, np.int64, order="C")
        counts = np.array(counts, np.int64)
        if not self.ledger.bounded:
            needed = self.ledger.tallies[:, COUNT].copy()
            needed[first : first + len(counts)] += counts
            if (needed > self.ledger.tallies[:, ROOM]).any():
                self._enlarge(np.maximum(2 * needed, self.ledger.tallies[:, ROOM]))
        widths = np.full(len(counts), np.inf) if widths is None else np.array(widths, np.float64)
        refined, unsound = _offer(self.ledger, first, keys, rows, counts, widths)
        self.refined += refined
        return int(unsound)

    def overflowed(self) -> bool:
        """Whether a scan found more hits than there was room for. If so, there now is: scan again."""
        tallies = self.ledger.tallies
        if self.ledger.bounded or (tallies[:, COUNT] <= tallies[:, ROOM]).all():
            return False
        needed = tallies[:, COUNT].copy()
        tallies[:, COUNT] = 0
        self._enlarge(needed)
        return True

    def hits(self, engine: str, passes: int) -> Hits:
        """The answer. The collector cannot be used afterwards."""
        ledger, counts = self.ledger, np.empty(len(self.ledger.tallies), np.int64)
        rows, distances = ledger.labels, ledger.distances
        if (found := _finish(ledger, counts)) < len(rows):
            rows, distances = rows[:found].copy(), distances[:found].copy()
        hits = Hits(rows, distances, counts, Stats(engine, passes, self.refined))
        return hits if ledger.bounded or self._groups is None else merge([hits], self._k, self._groups)

    def _enlarge(self, rooms: np.ndarray) -> None:
        old, firsts = self.ledger, np.cumsum(rooms) - rooms
        self.ledger = new = old._replace(
            distances=np.empty(rooms.sum()), labels=np.empty(rooms.sum(), np.int64)
        )
        for target, source, count in zip(firsts, old.tallies[:, FIRST], old.tallies[:, COUNT], strict=True):
            new.distances[target : target + count] = old.distances[source : source + count]
            new.labels[target : target + count] = old.labels[source : source + count]
        new.tallies[:, FIRST], new.tallies[:, ROOM] = firsts, rooms


@inline
def _tally(ledger: Ledger, query: int) -> tuple[Pointer, Pointer]:
    """A query's tally, as integers and as floats."""
    words = pointer(ledger.tallies, np.int64) + TALLY * query
    return words, pointer(words, np.float64)


@inline
def _found(ledger: Ledger, words: Pointer) -> tuple[Pointer, Pointer]:
    first = words[FIRST]
    return pointer(ledger.distances, np.float64) + first, pointer(ledger.labels, np.int64) + first


@inline
def _lock(words: Pointer) -> None:
    tries = 0
    while acquire(words + LOCK) or exchange(words + LOCK, 1):
        tries += 1
        if tries > 4000:  # the holder must have lost its core
            give_way()


@inline
def _place_of(group: int, labels: Pointer, count: int) -> int:
    place = -1
    for i in range(count):
        place = i if labels[i] & 0xFFFFFFFF == group else place
    return place


@inline
def floor_of(ledger: Ledger, query: int) -> float:
    return acquire(_tally(ledger, query)[1] + FLOOR)


@routine
def _keep(ledger: Ledger, query: int, distance: float, label: int) -> None:
    words, marks = _tally(ledger, query)
    distances, labels = _found(ledger, words)
    group, room = label & 0xFFFFFFFF, words[ROOM]
    _lock(words)
    count = words[COUNT]
    full = ledger.bounded and count == room
    rival = _place_of(group, labels, count) if group else -1
    if rival < 0 and not full:
        if count < room:
            distances[count], labels[count] = distance, label
        words[COUNT] = count + 1
        full = ledger.bounded and count + 1 == room
        if full:
            heapify(distances, labels, room)
    else:
        rival = max(rival, 0)
        if (distance, label) < (distances[rival], labels[rival]):
            sink(distances, labels, count if full else 0, rival, distance, label)
    if full:
        release(words + LAST_LABEL, labels[0])
        release(marks + LIMIT, distances[0])
        release(marks + FLOOR, floor_for(ledger.rule, distances[0]))
    release(words + LOCK, 0)


@inline
def refine(ledger: Ledger, query: int, row: int, restored: Pointer, square: float) -> float:
    """Compute a restored row's distance, keep the row if it is a hit so far, and return its closeness."""
    rule, (words, marks) = ledger.rule, _tally(ledger, query)
    point = pointer(ledger.points, np.float64) + query * rule.width
    measured = measure(rule, point, marks[SQUARE], restored, square)
    distance, limit = correct(rule, measured), acquire(marks + LIMIT)
    # No lock yet: the label is read after the limit and written before it, so it is never the older one.
    if distance < limit or (distance == limit and row << 32 <= acquire(words + LAST_LABEL)):
        _keep(ledger, query, distance, row << 32 | (ledger.groups[row] if ledger.groups.size else 0))
    return closeness(rule, measured)


@inline
def _group_is_ahead(ledger: Ledger, query: int, row: int, key: float) -> bool:
    """Whether a hit of this row's group already beats the row's key."""
    if not (ledger.groups.size and ledger.groups[row]):
        return False
    words, _ = _tally(ledger, query)
    distances, labels = _found(ledger, words)
    _lock(words)
    place = _place_of(ledger.groups[row], labels, words[COUNT])
    ahead = place >= 0 and key < floor_for(ledger.rule, distances[place])
    release(words + LOCK, 0)
    return ahead


@inline
def _holder(ledger: Ledger, row: int) -> Columns:
    table, low, high = pointer(ledger.table, np.int64), 0, ledger.table.shape[0]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if table[middle * FIELDS + START] <= row else (low, middle)
    return columns_at(table + low * FIELDS)


@inline
def _cut(keys: Pointer, count: int, wanted: int) -> float:
    """A key that about `wanted` of the keys reach, and never fewer."""
    low, high, trials, at = -np.inf, np.inf, 0, 0
    for _ in range(count if count > wanted else 0):
        at += (5 * count >> 3) | 1  # long strides, since the keys may be in order
        at -= count if at >= count else 0
        if low < keys[at] < high:
            trial, reached = keys[at], 0
            for i in range(count):
                reached += keys[i] >= trial
            low, high, trials = (
                trial if reached >= wanted else low,
                trial if reached < wanted else high,
                trials + 1,
            )
            if trials == 32 or wanted <= reached <= wanted + (wanted >> 3):
                break
    return low


@routine
def settle(
    ledger: Ledger, query: int, keys: Pointer, rows: Pointer, count: int, width: float
) -> tuple[int, int]:
    """`Collector.offer` for one query: (rows refined, an unsound row or -1). It overwrites its input.

    The best K keys go first and raise the floor, and then ever larger waves of those still above it. Within
    a wave rows keep their order, which for a scan is the order of memory.
    """
    restored, refined, unsound = scratch(np.float64, MAX_DIM), 0, -1
    wanted = _tally(ledger, query)[0][ROOM] if ledger.bounded else count
    wave = 2 + (wanted >> 2)
    while count:
        cut, left, key, row = _cut(keys, count, wanted), 0, 0.0, -1
        for i in range(count + 1):
            if i < count and keys[i] < cut:
                keys[left], rows[left] = keys[i], rows[i]
                left += 1
                continue
            if i < count:  # this row is fetched while the one before it is refined
                columns = _holder(ledger, rows[i])
                prefetch_stored(ledger.rule, columns, rows[i] - columns.start)
            if row >= 0 and not (key < floor_of(ledger, query) or _group_is_ahead(ledger, query, row, key)):
                columns = _holder(ledger, row)
                square = restore_stored(ledger.rule, columns, row - columns.start, restored)
                truth = refine(ledger, query, row, restored, square)
                unsound = row if truth > key or truth + width < key < np.inf else unsound
                refined += 1
            if i < count:
                key, row = keys[i], rows[i]
        floor, count = floor_of(ledger, query), 0
        for i in range(left):
            keys[count], rows[count] = keys[i], rows[i]
            count += keys[i] >= floor
        wanted, wave = wave, 2 * wave
    return refined, unsound


@kernel
def _begin(ledger: Ledger, queries: Packed, room: int, max_distance: float) -> None:
    for query in range(ledger.points.shape[0]):
        words, marks = _tally(ledger, query)
        words[LOCK], words[COUNT], words[FIRST], words[ROOM], words[LAST_LABEL] = (
            0,
            0,
            query * room,
            room,
            2**63 - 1,
        )
        marks[LIMIT], marks[FLOOR] = max_distance, floor_for(ledger.rule, max_distance)
        point = pointer(ledger.points, np.float64) + query * ledger.rule.width
        marks[SQUARE] = restore_row(ledger.rule, queries, query, point)


@kernel
def _offer(
    ledger: Ledger, first: int, keys: np.ndarray, rows: np.ndarray, counts: np.ndarray, widths: np.ndarray
) -> tuple[int, int]:
    refined, unsound = 0, -1
    for i in range(counts.size):
        at = i * keys.shape[1]
        its_keys, its_rows = pointer(keys, np.float64) + at, pointer(rows, np.int64) + at
        done, row = settle(ledger, first + i, its_keys, its_rows, counts[i], widths[i])
        refined, unsound = refined + done, max(unsound, row)
    return refined, unsound


@kernel
def _finish(ledger: Ledger, counts: np.ndarray) -> int:
    """Sort each query's hits, close the gaps between queries, and turn labels into rows."""
    found = 0
    for query in range(counts.size):
        words, _ = _tally(ledger, query)
        distances, labels = _found(ledger, words)
        counts[query] = count = words[COUNT]
        heapify(distances, labels, count)
        for left in range(count, 1, -1):
            pop(distances, labels, left)
        for i in range(count):
            ledger.distances[found + i], ledger.labels[found + i] = distances[i], labels[i] >> 32
        found += count
    return found
