"""The coarse test, on 4-bit codes along the first axes. Rows that pass are queued for the fine test."""

import numpy as np

from facesieve.engines.cpu.dots import NARROW, WIDE, narrow_coarse_dots, pace_of, wide_coarse_dots
from facesieve.engines.cpu.fine import enqueue
from facesieve.engines.cpu.survivors import bar_for
from facesieve.engines.cpu.workspace import Worker
from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, prefetch, scratch
from facesieve.native.vector import at_least, convert, load, store
from facesieve.sieve.bound import key_less_bias
from facesieve.sieve.layout import MAX_STOPS, STRIP
from facesieve.sieve.rows import Stored

_SUMS = STRIP * WIDE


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
            passed = at_least(keys, bar_for(worker, query, terms)) & live
            if passed:
                enqueue(worker, segment, strip, query, passed, any_passed)
                any_passed |= passed
    return any_passed
