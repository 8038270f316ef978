"""Refining row by row, so that a row is restored once for all the queries that want it."""

import numpy as np

from facesieve.engines.cpu.survivors import likely_key
from facesieve.engines.cpu.workspace import Worker
from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.native.vector import lowest_bit
from facesieve.sieve.candidates import Candidates, raise_floor
from facesieve.sieve.layout import STRIP
from facesieve.sieve.refine import judge
from facesieve.sieve.rows import Stored, restore_stored
from facesieve.sieve.topk import MAX_QUERIES
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import LEAD, Rule, sums_with

_SUMS = STRIP * MAX_QUERIES
_SWEEP_CAUTION = 0.4  # a survivor that a sweep leaves out is still refined later, if it must be


@inline
def _sum_in_pairs(
    rule: Rule, point: Pointer, restored: Pointer, places: Pointer, lanes: int, sums: Pointer
) -> None:
    """One query's sum with the restored row of each of `lanes`. Two rows at a time read it half as often."""
    while lanes:
        first = lowest_bit(lanes)
        lanes &= lanes - 1
        row = restored + places[first]
        if lanes:
            second = lowest_bit(lanes)
            lanes &= lanes - 1
            sums[first], sums[second] = sums_with(rule, point, row, restored + places[second])
        else:
            sums[first] = sums_with(rule, point, row, row)[0]


@inline
def _judge_lanes(best: Candidates, first_row: int, lanes: int, sums: Pointer, squares: Pointer) -> int:
    """Offer one query the rows of `lanes`, and return their number. It packs their `sums` together."""
    rows = scratch(np.int64, STRIP)
    own_squares = scratch(np.float64, STRIP)
    count = np.int64(0)
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        rows[count] = first_row + lane
        sums[count] = sums[lane]
        own_squares[count] = squares[lane]
        count += 1
    if count:
        judge(best, rows, sums, own_squares, count)
    return int(count)


@routine
def refine_strip(worker: Worker, segment: Stored, strip: int, wanted: Pointer) -> None:
    """Refine for each query the rows of the strip at index `strip` that have a bit in `wanted[query]`."""
    rule = worker.shape.rule
    restored = scratch(np.float64, MAX_DIM)
    places = scratch(np.int64, STRIP)
    squares = scratch(np.float64, STRIP)
    sums = scratch(np.float64, _SUMS)
    left = 0
    for query in range(worker.queries):
        left |= wanted[query]

    while left:  # as many rows at a time as fit the first cache
        in_cache = 0
        place = 0
        while left and place + rule.width <= MAX_DIM:
            lane = lowest_bit(left)
            left &= left - 1
            in_cache |= 1 << lane
            ahead = segment.values + ((strip + lane) * segment.row_bytes + LEAD)
            squares[lane] = restore_stored(rule, segment, strip + lane, restored + place, ahead)
            places[lane] = place
            place += rule.width
        for query in range(worker.queries):
            point = worker.best[query].point
            _sum_in_pairs(rule, point, restored, places, wanted[query] & in_cache, sums + query * STRIP)

    first_row = segment.start + strip
    for query in range(worker.queries):
        own_sums = sums + query * STRIP
        worker.refined += _judge_lanes(worker.best[query], first_row, wanted[query], own_sums, squares)


@inline
def sweep(worker: Worker, hits: int) -> None:
    """Refine, in one pass over the rows, the survivors that are likely to be needed for so many hits each.

    The others stay, and so do any that are not in order of their rows.
    """
    least_keys = scratch(np.float64, MAX_QUERIES)
    wanted = scratch(np.int64, MAX_QUERIES)
    read = scratch(np.int64, MAX_QUERIES)
    kept = scratch(np.int64, MAX_QUERIES)
    for query in range(worker.queries):
        least_keys[query] = likely_key(worker, query, hits, _SWEEP_CAUTION)
        read[query] = kept[query] = 0

    for number in range(worker.best.segment_count):
        segment = worker.best.segments[number]
        for strip in range(0, segment.length, STRIP):
            start = segment.start + strip
            stop = segment.start + min(strip + STRIP, segment.length)
            for query in range(worker.queries):
                survivors = worker.survivors[query]
                keys, rows, count = survivors.keys, survivors.rows, survivors.count
                source = read[query]
                target = kept[query]
                lanes = 0
                while source < count and rows[source] < stop:
                    key, row = keys[source], rows[source]
                    keys[target], rows[target] = key, row
                    stays = (key < least_keys[query]) | (row < start)
                    source += 1
                    target += stays
                    lanes |= (1 - stays) << (row - start) % STRIP
                read[query] = source
                kept[query] = target
                wanted[query] = lanes
            refine_strip(worker, segment, strip, wanted)

    for query in range(worker.queries):
        worker.survivors[query].count = kept[query]
        raise_floor(worker.best[query])
