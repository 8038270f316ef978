"""Refining row by row, so that a row is restored once for all the queries that want it."""

import numpy as np

from facesieve.engines.cpu.dots import STRIP
from facesieve.engines.cpu.survivors import REFINED, Work, likely_bar, tally
from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.vector import lowest_bit
from facesieve.sieve.ledger import MAX_QUERIES, POINT, SEGMENTS, TABLE, marks, raise_floor
from facesieve.sieve.planes import FIELDS, Columns, columns_at, prefetch_later, restore_stored
from facesieve.sieve.refine import judge
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import sums_with

_SUMS = STRIP * MAX_QUERIES


@routine
def refine_strip(work: Work, columns: Columns, index: int, wishes: Pointer) -> None:
    """Refine for each query the rows of the strip at `index` that have a bit in `wishes[query]`."""
    rule, restored, places = work.rule, scratch(np.float64, MAX_DIM), scratch(np.int64, STRIP)
    squares, sums, left = scratch(np.float64, STRIP), scratch(np.float64, _SUMS), 0
    for query in range(work.queries):
        left |= wishes[query]
    while left:
        group, place = left, 0
        while left and place + rule.width <= MAX_DIM:  # as many rows at a time as fit the first cache
            lane, left = lowest_bit(left), left & (left - 1)
            ahead = prefetch_later(rule, columns, index + lane)
            squares[lane] = restore_stored(rule, columns, index + lane, restored + place, ahead)
            places[lane], place = place, place + rule.width
        for query in range(work.queries):
            lanes, point = wishes[query] & group & ~left, marks(tally(work, query)) + POINT
            while lanes:
                first, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                one, own = restored + places[first], sums + query * STRIP
                if lanes:
                    second, lanes = lowest_bit(lanes), lanes & (lanes - 1)
                    own[first], own[second] = sums_with(rule, point, one, restored + places[second])
                else:
                    own[first] = sums_with(rule, point, one, one)[0]

    rows, own_squares = scratch(np.int64, STRIP), scratch(np.float64, STRIP)
    for query in range(work.queries):
        lanes, own, count = wishes[query], sums + query * STRIP, np.int64(0)
        while lanes:
            lane, lanes = lowest_bit(lanes), lanes & (lanes - 1)
            rows[count], own[count], own_squares[count] = (
                columns.start + index + lane,
                own[lane],
                squares[lane],
            )
            count += 1
        if count:
            judge(rule, tally(work, query), rows, own, own_squares, count)
        work.counters[REFINED] += count


@inline
def sweep(work: Work, wanted: int) -> None:
    """Refine, in one pass over the rows, the survivors that are likely to be needed for `wanted` hits each.

    The others stay, and so do any that are not in order of their rows.
    """
    bars, wishes = scratch(np.float32, MAX_QUERIES), scratch(np.int64, MAX_QUERIES)
    read, left = scratch(np.int64, MAX_QUERIES), scratch(np.int64, MAX_QUERIES)
    for query in range(work.queries):
        bars[query], read[query], left[query] = likely_bar(work, query, wanted, 0.4), 0, 0
    for segment in range(work.tallies[SEGMENTS]):
        columns = columns_at(pointer(work.tallies[TABLE], np.int64) + segment * FIELDS)
        for index in range(0, columns.length, STRIP):
            start, stop = columns.start + index, columns.start + min(index + STRIP, columns.length)
            for query in range(work.queries):
                keys, rows = work.keys + query * work.room, work.rows + query * work.room
                at, kept, wish = read[query], left[query], 0
                while at < work.pending[query] and rows[at] < stop:
                    key, row = keys[at], rows[at]
                    stays = (key < bars[query]) | (row < start)
                    keys[kept], rows[kept] = key, row
                    at, kept, wish = at + 1, kept + stays, wish | (1 - stays) << ((row - start) & (STRIP - 1))
                read[query], left[query], wishes[query] = at, kept, wish
            refine_strip(work, columns, index, wishes)
    for query in range(work.queries):
        work.pending[query] = left[query]
        raise_floor(work.rule, tally(work, query))
