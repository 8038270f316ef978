"""One thread's part of a scan: it claims chunks of rows and sieves them for a batch of queries.

There are three ways to sieve, and the scan moves between them as it sees how much each lets through:

- coarse: the high plane alone, and the low plane of single rows that survive. Half the memory traffic.
- whole: both planes of every row. Better when many rows would survive, as in most large batches.
- dense: no bound at all, every distance. Better when even the whole codes cannot tell rows apart.
"""

from typing import NamedTuple

import numpy as np

from facesieve.engines.cpu.dots import (
    STRIP,
    WIDE,
    join,
    joined_dots,
    low_dot,
    narrow_high_dots,
    wide_high_dots,
)
from facesieve.engines.cpu.isa import PATH
from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import LINE, Pointer, fetch_add, pointer, prefetch, scratch
from facesieve.native.vector import at_least, load, lowest_bit, splat, store, to_float32
from facesieve.sieve.collector import ROOM, Ledger, floor_of, refine, settle
from facesieve.sieve.planes import FIELDS, START, Columns, columns_at, prefetch_stored, restore_stored
from facesieve.sieve.terms import (
    BIAS,
    COARSE_ERROR,
    COARSE_MIDDLE,
    CODE_SUM,
    ERROR,
    OFFSET,
    RADIUS,
    SCALE,
    QueryTerms,
    key_less_bias,
)
from facesieve.standard import MAX_DIM

STRIPS = 128  # in a chunk, which is what a thread claims
CHUNK = STRIPS * STRIP
SPAN = 8  # strips between choices of how to sieve
SPARE = 32  # each query has room for this many survivors, and 8·K more, before they are refined
LAG = 16  # coarse survivors wait for this many more, so that their low plane has arrived

_BYTE_BIAS = PATH.bias
_JOINED, _SUMS = STRIP * MAX_DIM, STRIP * WIDE
_NARROW = 2 if WIDE > 2 else 1  # batches up to this size go one query at a time

# A thread's counters
SURVIVED, RESOLVED, PENDED, SETTLED, REFINED = range(5)


class Work(NamedTuple):
    """One thread's view of a scan."""

    codes: Pointer  # int8 (queries, width)
    terms: Pointer  # float64 (queries, 6)
    short_terms: Pointer  # float32 (queries, 4): the first four again
    woven: Pointer  # the codes again, in the order in which `dots` reads them
    queries: int
    keys: Pointer  # with rows, (queries, room): survivors that are yet to be refined
    rows: Pointer
    pending: Pointer  # how many those are, for each query
    room: int
    waiting: Pointer  # a ring of (index, query, sum) that passed the coarse test
    counters: Pointer


def work_words(queries: int, width: int, room: int) -> int:
    """The size of the int64 array that each thread must give to `scan`."""
    return 5 + 3 * LAG + queries * (3 + 2 * room) + (queries + WIDE) * width // 8


@routine
def _settle(ledger: Ledger, work: Work, query: int) -> None:
    count, at = work.pending[query], query * work.room
    work.counters[REFINED] += settle(ledger, query, work.keys + at, work.rows + at, count, np.inf)[0]
    work.counters[SETTLED] += count
    work.pending[query] = 0


@inline
def _pend(ledger: Ledger, work: Work, query: int, row: int, key: float) -> None:
    at = query * work.room + work.pending[query]
    work.keys[at], work.rows[at] = key + work.terms[6 * query + BIAS], row
    work.pending[query] += 1
    work.counters[PENDED] += 1
    if work.pending[query] == work.room:
        _settle(ledger, work, query)


@inline
def _threshold(ledger: Ledger, work: Work, query: int) -> float:
    """What a key less its bias must reach. Rounding it to float32 cannot lift it over a float32 key."""
    return floor_of(ledger, query) - work.terms[6 * query + BIAS]


@routine
def _resolve(ledger: Ledger, work: Work, columns: Columns, keep: int) -> None:
    """Give coarse survivors their whole keys, oldest first, until only `keep` still wait."""
    width, capacity, key = ledger.rule.width, columns.capacity, scratch(np.float32, 1)
    while work.counters[SURVIVED] - work.counters[RESOLVED] > keep:
        entry = work.waiting + 3 * (work.counters[RESOLVED] & (LAG - 1))
        index, query, terms = entry[0], entry[1], columns.terms + entry[0]
        work.counters[RESOLVED] += 1
        low = columns.low + index * (width >> 1)
        dot = entry[2] + low_dot(low, width, work.codes + query * width, low)
        dot += (2 * _BYTE_BIAS - 128) * np.int64(work.terms[6 * query + CODE_SUM])
        keys = key_less_bias(
            to_float32(splat(np.int32(dot), 1)),
            load(terms + SCALE * capacity, 1),
            load(terms + OFFSET * capacity, 1),
            load(terms + RADIUS * capacity, 1),
            load(terms + ERROR * capacity, 1),
            work.short_terms + 4 * query,
        )
        if at_least(keys, _threshold(ledger, work, query)):
            store(key, keys)
            _pend(ledger, work, query, columns.start + index, key[0])


@inline
def _wait(ledger: Ledger, work: Work, columns: Columns, query: int, index: int, coarse_sum: int) -> None:
    if work.counters[SURVIVED] - work.counters[RESOLVED] == LAG:
        _resolve(ledger, work, columns, np.int64(LAG // 2))
    entry, half = work.waiting + 3 * (work.counters[SURVIVED] & (LAG - 1)), ledger.rule.width >> 1
    entry[0], entry[1], entry[2] = index, query, coarse_sum
    work.counters[SURVIVED] += 1
    prefetch(columns.terms + (ERROR * columns.capacity + index))
    for at in range(index * half, (index + 1) * half, LINE):
        prefetch(columns.low + at)


@inline
def _sieve(
    ledger: Ledger, work: Work, columns: Columns, coarse: bool, index: int, live: int, later: int
) -> None:
    """Sieve the `live` rows of the strip at `index`, while fetching the strip at `later`."""
    width, half, capacity = ledger.rule.width, ledger.rule.width >> 1, columns.capacity
    sums, found, joined = scratch(np.int32, _SUMS), scratch(np.float32, STRIP), scratch(np.uint8, _JOINED)
    rows, error = columns.high + index * half, COARSE_ERROR if coarse else ERROR
    for term in (SCALE, OFFSET, RADIUS, error):
        prefetch(columns.terms + (term * capacity + later))
        prefetch(columns.terms + (term * capacity + later + STRIP // 2))
    group = 1 if work.queries <= _NARROW else WIDE
    joining = not coarse and work.queries > _NARROW  # it pays only when many queries share the work
    if joining:
        join(rows, columns.low + index * half, width, joined)

    pace = (LINE * group + work.queries - 1) // work.queries if work.queries > group else LINE
    high, low, terms = columns.high + later * half, columns.low + later * half, columns.terms + index
    # What a sum has over the dot product of the codes, as a multiple of Σp.
    surplus = 128 - _BYTE_BIAS - (COARSE_MIDDLE if coarse else 0 if joining else _BYTE_BIAS)
    for first in range(0, work.queries, group):
        queries = work.woven + first * (width >> 2)
        if joining:
            joined_dots(joined, width, queries, sums, (high, low), pace)
        elif group > 1:
            wide_high_dots(rows, width, queries, sums, high, pace)
        else:
            narrow_high_dots(rows, width, queries, sums, high, pace)
            for i in range(0 if coarse else STRIP):
                row, ahead = columns.low + (index + i) * half, columns.low + (later + i) * half
                sums[i] += low_dot(row, width, work.codes + first * width, ahead)
        high, low = high + (width >> 2) * pace, low + (width >> 2) * pace
        for query in range(first, min(first + group, work.queries)):
            own = sums + (query - first) * STRIP
            excess = surplus * np.int64(work.terms[6 * query + CODE_SUM])
            keys = key_less_bias(
                to_float32(load(own, STRIP) - excess),
                load(terms + SCALE * capacity, STRIP),
                load(terms + OFFSET * capacity, STRIP),
                load(terms + RADIUS * capacity, STRIP),
                load(terms + error * capacity, STRIP),
                work.short_terms + 4 * query,
            )
            passed = at_least(keys, _threshold(ledger, work, query)) & live
            if passed:
                store(found, keys)
            while passed:
                lane = lowest_bit(passed)
                passed &= passed - 1
                if coarse:
                    _wait(ledger, work, columns, query, index + lane, own[lane])
                else:
                    _pend(ledger, work, query, columns.start + index + lane, found[lane])


@routine
def _dense(ledger: Ledger, work: Work, columns: Columns, index: int, live: int) -> None:
    """Refine a strip's `live` rows for every query, as many rows at a time as fit the first cache."""
    rule, restored = ledger.rule, scratch(np.float64, MAX_DIM)
    squares, rows = scratch(np.float64, STRIP), scratch(np.int64, STRIP)
    lead = 1 + 1024 // rule.width
    while live:
        count = 0
        while live and (count + 1) * rule.width <= MAX_DIM:
            at = index + lowest_bit(live)
            live &= live - 1
            prefetch_stored(rule, columns, min(at + lead, columns.capacity - 1))
            squares[count] = restore_stored(rule, columns, at, restored + count * rule.width)
            rows[count] = columns.start + at
            count += 1
        for query in range(work.queries):
            for i in range(count):
                refine(ledger, query, rows[i], restored + i * rule.width, squares[i])
        work.counters[REFINED] += count * work.queries


@inline
def _dense_pays(refines: float, rows: int, queries: int) -> bool:
    """Whether so many refines cost more than all the distances. Restoring a row costs about four."""
    return 5 * refines > rows * (3.5 + queries)


@inline
def _live_strips(mask: np.ndarray, columns: Columns, start: int, indices: Pointer, lives: Pointer) -> int:
    """List the strips of the chunk at `start` that have rows to search, with a bit for each such row."""
    count = 0
    for index in range(start, min(start + CHUNK, columns.length), STRIP):
        size, flags = min(STRIP, columns.length - index), pointer(mask, np.uint8) + (columns.start + index)
        live = (1 << size) - 1
        if mask.size and size == STRIP:
            live = at_least(load(flags, STRIP), 1)
        elif mask.size:
            for i in range(size):
                live ^= int(flags[i] == 0) << i
        indices[count], lives[count] = index, live
        count += live != 0
    return count


@inline
def _start(ledger: Ledger, queries: QueryTerms, room: int, memory: np.ndarray) -> Work:
    count, words = queries.codes.shape[0], ledger.rule.width >> 2
    counters = pointer(memory, np.int64)
    waiting = counters + 5
    pending = waiting + 3 * LAG
    short_terms = pending + count
    keys = short_terms + 2 * count
    rows = keys + count * room
    work = Work(
        pointer(queries.codes, np.int8),
        pointer(queries.terms, np.float64),
        pointer(short_terms, np.float32),
        pointer(rows + count * room, np.int32),
        count,
        pointer(keys, np.float64),
        rows,
        pending,
        room,
        waiting,
        counters,
    )
    for i in range(5):
        work.counters[i] = 0
    group = 1 if count <= _NARROW else WIDE
    for query in range(count):
        work.pending[query] = 0
        for term in range(4):
            work.short_terms[4 * query + term] = work.terms[6 * query + term]
        woven = work.woven + (query // group * group * words + query % group)
        for i in range(words):
            woven[i * group] = pointer(work.codes, np.int32)[query * words + i]
    return work


@kernel
def scan(
    ledger: Ledger, queries: QueryTerms, mask: np.ndarray, claimed: np.ndarray, room: int, memory: np.ndarray
) -> int:
    """Sieve chunks until none is left, and return how many distances that took. `claimed[0]` counts the
    chunks that all threads have taken. An empty `mask` allows every row."""
    work = _start(ledger, queries, room, memory)
    counters, width = work.counters, ledger.rule.width
    indices, lives = scratch(np.int64, STRIPS), scratch(np.int64, STRIPS)
    lead = max(1, 512 // width)  # strips: about 8 KB of the high plane

    # A way that let too much through is rested for some spans, more each time it fails again.
    # The coarse test starts at rest, until the floor has had some 30·K rows a query in which to rise.
    whole_spans, whole_rest, dense_spans, dense_rest = 1 + work.queries * (room - SPARE) // 64, 1, 0, 1
    length = ledger.table[-1, START] + ledger.table[-1, START + 1]
    if ledger.bounded and _dense_pays(2.0 * ledger.tallies[0, ROOM] * work.queries, length, work.queries):
        dense_spans = length  # K is so large a share of the rows that sieving them gains nothing
    refined_share, chunks_before = 0.0, 0
    chunk = fetch_add(pointer(claimed, np.int64), 1)
    for segment in range(ledger.table.shape[0]):
        columns = columns_at(pointer(ledger.table, np.int64) + segment * FIELDS)
        chunks = (columns.length + CHUNK - 1) // CHUNK
        while chunk < chunks_before + chunks:
            strips = _live_strips(mask, columns, (chunk - chunks_before) * CHUNK, indices, lives)
            for first in range(0, strips, SPAN):
                last = min(first + SPAN, strips)
                if dense_spans:
                    dense_spans -= 1
                    for i in range(first, last):
                        _dense(ledger, work, columns, indices[i], lives[i])
                    continue
                survived, pended = counters[SURVIVED], counters[PENDED]
                settled, refined = counters[SETTLED], counters[REFINED]
                for i in range(first, last):
                    later = indices[min(i + lead, strips - 1)]
                    _sieve(ledger, work, columns, whole_spans == 0, indices[i], lives[i], later)
                rows = (last - first) * STRIP
                if whole_spans:
                    whole_spans -= 1
                elif counters[SURVIVED] - survived > 0.35 * rows:
                    whole_spans, whole_rest = whole_rest, min(2 * whole_rest, 128)
                else:
                    whole_rest = 1
                if counters[SETTLED] > settled:
                    refined_share = (counters[REFINED] - refined) / (counters[SETTLED] - settled)
                if _dense_pays(refined_share * (counters[PENDED] - pended), rows, work.queries):
                    dense_spans, dense_rest = dense_rest, min(8 * dense_rest, 256)
                else:
                    dense_rest = 1
            _resolve(ledger, work, columns, np.int64(0))
            if whole_spans < 4:  # the coarse test gains most from a fresh floor
                for query in range(work.queries):
                    if 16 * work.pending[query] >= room:
                        _settle(ledger, work, query)
            chunk = fetch_add(pointer(claimed, np.int64), 1)
        chunks_before += chunks
    for query in range(work.queries):
        _settle(ledger, work, query)
    return counters[REFINED]
