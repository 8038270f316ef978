"""The coarse test, on 4-bit codes along the first axes. Rows that pass are queued for the fine test.

Most rows that pass do so only thanks to the key's allowance for error, and fetching their fine codes is
slow. For a few queries such rows are postponed until the floor has risen, which rules out about half.
"""

import numpy as np

from facesieve.engines.cpu.dots import NARROW, WIDE, narrow_coarse_dots, pace_of, wide_coarse_dots
from facesieve.engines.cpu.fine import enqueue
from facesieve.engines.cpu.survivors import bar_for, thin_if_full
from facesieve.engines.cpu.workspace import Worker
from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, prefetch, scratch
from facesieve.native.vector import at_least, convert, load, lowest_bit, store
from facesieve.sieve.bound import key_less_bias
from facesieve.sieve.layout import MAX_STOPS, STRIP
from facesieve.sieve.rows import Stored, holder

_SUMS = STRIP * WIDE
_SELDOM_NEEDED = 0.75  # the share of what a key allows for error and tail that a hit seldom needs


@inline
def _widen(shorts: Pointer, strip: int, later: int, out: Pointer) -> None:
    """One term of a strip's rows, from the upper halves of float32 numbers."""
    prefetch(shorts + later)
    store(out, convert(load(shorts + strip, STRIP), np.int32) << 16)


@routine
def sieve_coarse(worker: Worker, segment: Stored, stop: int, strip: int, live: int, later: int) -> int:
    """Test the `live` rows of the strip at index `strip` as far as stop number `stop`, while fetching the
    one at `later`. Returns a bit for each row that passed for any query."""
    shape = worker.shape
    columns = segment.sketch
    scales = scratch(np.float32, STRIP)
    errors = scratch(np.float32, STRIP)
    tails = scratch(np.float32, STRIP)
    _widen(columns.coarse_scale, strip, later, scales)
    _widen(columns.coarse_error + stop * columns.capacity, strip, later, errors)
    _widen(columns.coarse_tail + stop * columns.capacity, strip, later, tails)
    prefetch(columns.radius + later)
    prefetch(columns.radius + (later + STRIP // 2))

    group = 1 if worker.queries <= NARROW else WIDE
    sums = scratch(np.float32, _SUMS)
    passing_keys = scratch(np.float32, STRIP)
    any_passed = np.int64(0)
    for first in range(0, worker.queries, group):
        queries = worker.coarse_codes + first * shape.edges[shape.stop_count]
        if worker.queries > NARROW:
            pace = pace_of(first, WIDE, worker.queries)
            wide_coarse_dots(shape, columns, stop + 1, strip, later, pace, queries, sums)
        else:
            pace = pace_of(first, 1, worker.queries)
            narrow_coarse_dots(shape, columns, stop + 1, strip, later, pace, queries, sums)
        for query in range(first, min(first + group, worker.queries)):
            terms = worker.coarse_terms[query * MAX_STOPS + stop]
            keys = key_less_bias(
                load(sums + (query - first) * STRIP, STRIP),
                load(scales, STRIP),
                None,
                load(errors, STRIP),
                load(columns.radius + strip, STRIP),
                load(tails, STRIP),
                terms,
            )
            bar = bar_for(worker, query, terms)
            passed = at_least(keys, bar) & live
            if not passed:
                continue
            urgent = passed
            if worker.postponing:
                allowance = load(errors, STRIP) * terms.length + load(tails, STRIP) * terms.tail
                urgent &= at_least(keys - allowance * _SELDOM_NEEDED, bar)
                store(passing_keys, keys)
                _postpone(worker, query, segment.start + strip, passed ^ urgent, passing_keys)
            enqueue(worker, segment, strip, query, urgent, any_passed)
            any_passed |= passed
    return int(any_passed)


@inline
def _postpone(worker: Worker, query: int, first_row: int, chosen: int, keys: Pointer) -> None:
    while chosen:
        lane = lowest_bit(chosen)
        chosen &= chosen - 1
        entry = worker.postponed[worker.postponed_count]
        entry.row = np.int32(first_row + lane)
        entry.query = np.int32(query)
        entry.key = keys[lane]
        worker.postponed_count += 1


@routine
def resume(worker: Worker) -> None:
    """Queue those of the postponed rows that still reach the bar."""
    for i in range(worker.postponed_count):
        entry = worker.postponed[i]
        query = int(np.int64(entry.query))
        if not entry.key < bar_for(worker, query, worker.coarse_terms[query * MAX_STOPS]):
            segment = holder(worker.best.segments, worker.best.segment_count, np.int64(entry.row))
            enqueue(worker, segment, entry.row - segment.start, query, np.int64(1), np.int64(0))
            thin_if_full(worker)
    worker.postponed_count = 0
