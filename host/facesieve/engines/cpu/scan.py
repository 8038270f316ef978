"""One thread's part of a scan: it claims chunks of rows and sieves them for a batch of queries.

There are three ways to sieve, and the scan moves between them as it sees how much each lets through:

- coarse: the high plane alone, and the low plane of single rows that survive. Half the memory traffic.
- whole: both planes of every row. Better when many rows would survive, as in most large batches.
- dense: no bound at all, every distance. Better when even the whole codes cannot tell rows apart.
"""

import numpy as np

from facesieve.engines.cpu.dense import refine_strip, sweep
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
from facesieve.engines.cpu.survivors import (
    MOST,
    PENDED,
    REFINED,
    RESOLVED,
    SETTLED,
    SURVIVED,
    Work,
    pend,
    thin,
)
from facesieve.native.jit import inline, once, routine
from facesieve.native.memory import LINE, Pointer, fetch_add, pointer, prefetch, scratch
from facesieve.native.vector import at_least, convert, count_bits, load, lowest_bit, splat, store
from facesieve.sieve.ledger import MAX_QUERIES, SEGMENTS, TABLE, K
from facesieve.sieve.planes import FIELDS, Columns, columns_at
from facesieve.sieve.terms import (
    COARSE_ERROR,
    COARSE_MIDDLE,
    CODE_SUM,
    ERROR,
    OFFSET,
    RADIUS,
    SCALE,
    key_less_bias,
)
from facesieve.standard.features import FLOAT16, INT8

STRIPS = 128  # the most in a chunk, which is what a thread claims
SPAN = 8  # strips between choices of how to sieve
LAG = 16  # coarse survivors wait for this many more, so that their low plane has arrived
NARROW = 3 if WIDE > 2 else 1  # batches up to this size go one query at a time
SPARSE = 4  # the most rows of a strip that may be less to read than the strip

_BYTE_BIAS = PATH.bias
_SUMS = STRIP * WIDE


@routine
def _resolve(work: Work, columns: Columns, keep: int) -> None:
    """Give coarse survivors their whole keys, oldest first, until only `keep` still wait."""
    width, capacity, key = work.rule.width, columns.capacity, scratch(np.float32, 1)
    while work.counters[SURVIVED] - work.counters[RESOLVED] > keep:
        entry = work.waiting + 3 * (work.counters[RESOLVED] & (LAG - 1))
        index, query, terms = entry[0], entry[1], columns.terms + entry[0]
        work.counters[RESOLVED] += 1
        low = columns.low + index * (width >> 1)
        dot = entry[2] + low_dot(low, width, work.codes + query * width, low)
        dot += (2 * _BYTE_BIAS - 128) * np.int64(work.terms[6 * query + CODE_SUM])
        keys = key_less_bias(
            convert(splat(np.int32(dot), 1), np.float32),
            load(terms + SCALE * capacity, 1),
            load(terms + OFFSET * capacity, 1),
            load(terms + RADIUS * capacity, 1),
            load(terms + ERROR * capacity, 1),
            work.short_terms + 4 * query,
        )
        passed = at_least(keys, work.bars[query])
        if passed:
            store(key, keys)
            pend(work, query, columns.start + index, passed, key)


@inline
def _wait(work: Work, columns: Columns, query: int, index: int, coarse_sum: int) -> None:
    if work.counters[SURVIVED] - work.counters[RESOLVED] == LAG:
        _resolve(work, columns, np.int64(LAG // 2))
    entry, half = work.waiting + 3 * (work.counters[SURVIVED] & (LAG - 1)), work.rule.width >> 1
    entry[0], entry[1], entry[2] = index, query, coarse_sum
    work.counters[SURVIVED] += 1
    prefetch(columns.terms + (ERROR * columns.capacity + index))
    for at in range(index * half, (index + 1) * half, LINE):
        prefetch(columns.low + at)


@inline
def _sieve(work: Work, columns: Columns, coarse: bool, index: int, live: int, later: int) -> None:
    """Sieve the `live` rows of the strip at `index`, while fetching the strip at `later`."""
    width, half, capacity = work.rule.width, work.rule.width >> 1, columns.capacity
    sums, found, joined = scratch(np.int32, _SUMS), scratch(np.float32, STRIP), work.joined
    rows, error = columns.high + index * half, COARSE_ERROR if coarse else ERROR
    for term in (SCALE, OFFSET, RADIUS, error):
        prefetch(columns.terms + (term * capacity + later))
        prefetch(columns.terms + (term * capacity + later + STRIP // 2))
    group = 1 if work.queries <= NARROW else WIDE
    joining = not coarse and work.queries > NARROW  # it pays only when many queries share the work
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
                convert(load(own, STRIP) - excess, np.float32),
                load(terms + SCALE * capacity, STRIP),
                load(terms + OFFSET * capacity, STRIP),
                load(terms + RADIUS * capacity, STRIP),
                load(terms + error * capacity, STRIP),
                work.short_terms + 4 * query,
            )
            passed = at_least(keys, work.bars[query]) & live
            if passed and not coarse:
                store(found, keys)
                pend(work, query, columns.start + index, passed, found)
            while passed and coarse:
                lane = lowest_bit(passed)
                passed &= passed - 1
                _wait(work, columns, query, index + lane, own[lane])


@inline
def _dense_pays(refines: float, rows: int, queries: int) -> bool:
    """Whether so many refines cost more than all the distances. Restoring a row costs about four."""
    return 5 * refines > rows * (3.5 + queries)


@inline
def _live_strips(
    work: Work, mask: np.ndarray, columns: Columns, start: int, stop: int, indices: Pointer, lives: Pointer
) -> int:
    """List the strips from row `start` to `stop` that are worth sieving, with a bit for each row to search.

    Where a mask leaves so few rows that they are less to read than their strip, they all survive at once.
    """
    count, unbounded = 0, scratch(np.float32, STRIP)
    store(unbounded, splat(np.float32(np.inf), STRIP))
    few = (1 if columns.kind == INT8 else SPARSE >> (FLOAT16 - columns.kind)) // work.queries
    few = min(few, (work.room - work.full) // STRIPS)  # the plan may be for a larger team
    for index in range(start, stop, STRIP):
        size, flags = min(STRIP, stop - index), pointer(mask, np.uint8) + (columns.start + index)
        live = (1 << size) - 1
        if mask.size and size == STRIP:
            live = at_least(load(flags, STRIP), 1)
            if live and count_bits(live) <= few:
                for query in range(work.queries):
                    pend(work, query, columns.start + index, live, unbounded)
                continue
        elif mask.size:
            for i in range(size):
                live ^= int(flags[i] == 0) << i
        indices[count], lives[count] = index, live
        count += live != 0
    return count


@once
def scan(work: Work, mask: np.ndarray, length: int, expected: int, chunk_rows: int, claimed: Pointer) -> int:
    """Sieve and refine chunks of the `length` rows until none is left, and return how many rows they had.

    `claimed[0]` counts the chunks that all threads have taken. An empty `mask` allows every row.
    A query is `expected` to have so many hits.
    """
    counters, k = work.counters, work.tallies[K]
    indices, lives = scratch(np.int64, STRIPS), scratch(np.int64, STRIPS)
    wishes = scratch(np.int64, MAX_QUERIES)
    lead = max(1, 512 // work.rule.width)  # strips: about 8 KB of the high plane

    # A way that let too much through is rested for some spans, more each time it fails again.
    # The coarse test starts at rest, until the bar has had some 30·K rows a query in which to rise.
    whole_spans, whole_rest, dense_spans, dense_rest = 1 + work.queries * expected // 8, 1, 0, 1
    whole_spans += 2 * work.queries if work.queries > NARROW else 0  # joined rows cost a batch little more
    if _dense_pays(1.2 * expected * work.queries, length, work.queries):
        dense_spans = length  # K is so large a share of the rows that sieving them gains nothing
    coarse_limit = 0.35 * (work.queries if work.queries <= NARROW else 1)  # survivors a row
    refined_share, chunks_before, seen = 0.0, 0, 0
    chunk = fetch_add(claimed, 1)
    for segment in range(work.tallies[SEGMENTS]):
        columns = columns_at(pointer(work.tallies[TABLE], np.int64) + segment * FIELDS)
        chunks = (columns.length + chunk_rows - 1) // chunk_rows
        while chunk < chunks_before + chunks:
            start = (chunk - chunks_before) * chunk_rows
            stop = min(start + chunk_rows, columns.length)
            strips = _live_strips(work, mask, columns, start, stop, indices, lives)
            # The coarse test needs a fresh bar. In a long scan true hits cost little, and help other threads.
            long = seen > 2048 * k
            most = work.full if whole_spans >= 4 else min(work.full, k >> 1 if long else 2 * k + 4)
            thin(work, most, work.guessing and not (long and whole_spans < 4), k)
            for first in range(0, strips, SPAN):
                last = min(first + SPAN, strips)
                if dense_spans:
                    dense_spans -= 1
                    for i in range(first, last):
                        for query in range(work.queries):
                            wishes[query] = lives[i]
                        refine_strip(work, columns, indices[i], wishes)
                    continue
                survived, pended = counters[SURVIVED], counters[PENDED]
                settled, refined = counters[SETTLED], counters[REFINED]
                for i in range(first, last):
                    later = indices[min(i + lead, strips - 1)]
                    _sieve(work, columns, whole_spans == 0, indices[i], lives[i], later)
                    if counters[MOST] > work.full:
                        thin(work, work.full, work.guessing, k)
                rows = (last - first) * STRIP
                if whole_spans:
                    whole_spans -= 1
                elif counters[SURVIVED] - survived > coarse_limit * rows:
                    whole_spans, whole_rest = whole_rest, min(2 * whole_rest, 128)
                else:
                    whole_rest = 1
                if counters[SETTLED] > settled:
                    refined_share = (counters[REFINED] - refined) / (counters[SETTLED] - settled)
                if _dense_pays(refined_share * (counters[PENDED] - pended), rows, work.queries):
                    dense_spans, dense_rest = dense_rest, min(8 * dense_rest, 256)
                else:
                    dense_rest = 1
            _resolve(work, columns, np.int64(0))
            seen += stop - start
            chunk = fetch_add(claimed, 1)
        chunks_before += chunks
    share = (k * seen + length - 1) // length  # other threads bring the rest of the K
    crowded = counters[PENDED] - counters[SETTLED] > seen and 3 * expected * work.queries > 2 * length
    if work.guessing and crowded:  # most rows are wanted, and many by several queries
        sweep(work, share)
    thin(work, np.int64(0), np.bool_(False), share)
    return seen
