"""The fine test, on 8-bit codes: for a whole strip, or for single rows that are queued for it."""

import numpy as np

from facesieve.engines.cpu.dots import NARROW, WIDE, fine_dot, interleave, pace_of, wide_fine_dots
from facesieve.engines.cpu.survivors import bar_for, survive
from facesieve.engines.cpu.workspace import QUEUE, Worker
from facesieve.native.jit import inline, routine
from facesieve.native.memory import LINE, Pointer, pointer, prefetch, scratch
from facesieve.native.vector import at_least, convert, load, lowest_bit, splat, store
from facesieve.sieve.bound import key_less_bias
from facesieve.sieve.layout import STRIP
from facesieve.sieve.rows import Stored

_SUMS = STRIP * WIDE


@inline
def _codes(worker: Worker, segment: Stored, index: int) -> Pointer:
    first = pointer(segment.values, np.int8) if worker.shape.own_codes else segment.sketch.fine_codes
    return first + index * worker.shape.fine_width


@routine
def sieve_fine(worker: Worker, segment: Stored, strip: int, live: int, later: int) -> None:
    """Test the `live` rows of the strip at index `strip`, while fetching the one at `later`."""
    width = worker.shape.fine_width
    columns = segment.sketch
    scales = scratch(np.float32, STRIP)
    offsets = scratch(np.float32, STRIP)
    errors = scratch(np.float32, STRIP)
    tails = scratch(np.float32, STRIP)
    terms = columns.fine_terms[strip]
    for lane in range(STRIP):
        scales[lane] = terms[lane].scale
        offsets[lane] = terms[lane].offset
        errors[lane] = terms[lane].error
        tails[lane] = terms[lane].tail

    codes = _codes(worker, segment, strip)
    later_codes = _codes(worker, segment, later)
    group = 1 if worker.queries <= NARROW else WIDE
    if worker.queries > NARROW:
        interleave(codes, width, worker.interleaved)
    sums = scratch(np.int32, _SUMS)
    passing_keys = scratch(np.float32, STRIP)
    for first in range(0, worker.queries, group):
        queries = worker.fine_codes + first * width
        if worker.queries > NARROW:
            wide_fine_dots(
                worker.interleaved, width, later_codes, pace_of(first, WIDE, worker.queries), queries, sums
            )
        else:
            for lane in range(STRIP):
                sums[lane] = fine_dot(codes + lane * width, width, queries, later_codes + lane * width)
        for query in range(first, min(first + group, worker.queries)):
            keys = key_less_bias(
                convert(load(sums + (query - first) * STRIP, STRIP), np.float32),
                load(scales, STRIP),
                load(offsets, STRIP),
                load(errors, STRIP),
                load(columns.radius + strip, STRIP),
                load(tails, STRIP),
                worker.fine_terms[query],
            )
            passed = at_least(keys, bar_for(worker, query, worker.fine_terms[query])) & live
            if passed:
                store(passing_keys, keys)
                survive(worker, query, segment.start + strip, passed, passing_keys)


@routine
def enqueue(worker: Worker, segment: Stored, strip: int, query: int, chosen: int, fetched: int) -> None:
    """Queue for one query the rows of a strip that have a bit in `chosen`, and start reading those that are
    not among the `fetched`. By the time that a row is picked, its codes should have arrived."""
    width = worker.shape.fine_width
    while chosen:
        lane = lowest_bit(chosen)
        chosen &= chosen - 1
        if worker.queued - worker.picked == QUEUE:
            pick(worker, np.int64(QUEUE // 2))
        entry = worker.queue[worker.queued % QUEUE]
        entry.segment = segment
        entry.index = strip + lane
        entry.query = query
        worker.queued += 1
        if not fetched >> lane & 1:
            prefetch(segment.sketch.fine_terms[strip + lane])
            codes = _codes(worker, segment, strip + lane)
            for i in range(0, width, LINE):
                prefetch(codes + i)


@routine
def pick(worker: Worker, leaving: int) -> None:
    """Test queued rows, oldest first, until only `leaving` are left."""
    width = worker.shape.fine_width
    passing_key = scratch(np.float32, 1)
    while worker.queued - worker.picked > leaving:
        entry = worker.queue[worker.picked % QUEUE]
        worker.picked += 1
        segment = entry.segment
        codes = _codes(worker, segment, entry.index)
        row = segment.sketch.fine_terms[entry.index]
        terms = worker.fine_terms[entry.query]
        key = key_less_bias(
            splat(np.float32(fine_dot(codes, width, worker.fine_codes + entry.query * width, codes)), 1),
            splat(row.scale, 1),
            splat(row.offset, 1),
            splat(row.error, 1),
            load(segment.sketch.radius + entry.index, 1),
            splat(row.tail, 1),
            terms,
        )
        passed = at_least(key, bar_for(worker, entry.query, terms))
        if passed:
            store(passing_key, key)
            survive(worker, entry.query, segment.start + entry.index, passed, passing_key)
