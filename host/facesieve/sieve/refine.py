"""Refining: the true distances of the rows that a scan lets through, as few of them as will do."""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.sieve.ledger import (
    GROUPS,
    POINT,
    SEGMENTS,
    SQUARE,
    TABLE,
    floor_of,
    group_is_ahead,
    keep,
    marks,
    raise_floor,
    worst_hit,
)
from facesieve.sieve.order import cut
from facesieve.sieve.planes import FIELDS, START, Columns, columns_at, prefetch_stored, restore_stored
from facesieve.sieve.terms import closeness
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import Rule, correct, measure_from, sums_with

RUN = 64  # rows that are refined between two visits to the shared hits


@routine
def judge(rule: Rule, tally: Pointer, rows: Pointer, sums: Pointer, squares: Pointer, count: int) -> None:
    """Keep the hits among at most RUN rows, given each one's `sums_with` the query and its squared norm.

    It leaves each row's `measure` in `sums`. Roots and quotients take far less time here, side by side.
    """
    hits, distances, kept = scratch(np.int64, RUN), scratch(np.float64, RUN), np.int64(0)
    square, (limit, last_row), near = marks(tally)[SQUARE], worst_hit(tally), False
    for i in range(count):
        sums[i] = measured = measure_from(rule, sums[i], square, squares[i])
        near |= correct(rule, measured) <= limit
    for i in range(count if near else 0):
        distance = correct(rule, sums[i])
        hits[kept], distances[kept] = rows[i], distance
        kept += (distance < limit) | ((distance == limit) & (rows[i] <= last_row))
    if kept:
        keep(rule, tally, hits, distances, kept)


@inline
def holder(tally: Pointer, row: int) -> Columns:
    """The segment that has a row."""
    table, low, high = pointer(tally[TABLE], np.int64), 0, tally[SEGMENTS]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if table[middle * FIELDS + START] <= row else (low, middle)
    return columns_at(table + low * FIELDS)


@inline
def _refine(
    rule: Rule, tally: Pointer, keys: Pointer, rows: Pointer, count: int, width: float
) -> tuple[int, int]:
    """`settle` for a run of rows, in their order. Each is fetched while those before it are refined."""
    restored, sums, squares = scratch(np.float64, MAX_DIM), scratch(np.float64, RUN), scratch(np.float64, RUN)
    judged, refined, unsound = 0, 0, -1
    for i in range(count):
        ahead = pointer(restored, np.uint8)
        if i + 2 < count:
            columns = holder(tally, rows[i + 2])
            ahead = prefetch_stored(rule, columns, rows[i + 2] - columns.start)
        if not group_is_ahead(rule, tally, rows[i], keys[i]):
            columns = holder(tally, rows[i])
            squares[refined] = restore_stored(rule, columns, rows[i] - columns.start, restored, ahead)
            sums[refined] = sums_with(rule, marks(tally) + POINT, restored, restored)[0]
            keys[refined], rows[refined] = keys[i], rows[i]
            refined += 1
        if judged < refined and (i == count - 1 or tally[GROUPS]):  # a hit may rule out the rest of its group
            judge(rule, tally, rows + judged, sums + judged, squares + judged, refined - judged)
            judged = refined
    for i in range(refined):
        truth = closeness(rule, sums[i])
        unsound = rows[i] if (truth > keys[i]) | (truth + width < keys[i] < np.inf) else unsound
    return refined, unsound


@routine
def settle(
    rule: Rule,
    tally: Pointer,
    keys: Pointer,
    bias: float,
    rows: Pointer,
    count: int,
    wanted: int,
    width: float,
) -> tuple[int, int]:
    """Refine those of `rows` whose key, plus `bias`, reaches the floor. It overwrites its input.

    The `wanted` best keys go first and raise the floor, and then ever larger waves of those still above it.
    Within a wave rows keep their order, which for a scan is the order of memory.

    Returns how many rows it refined, and a row whose true closeness was above its key, or more than `width`
    below a finite key, which no sound scan can produce; otherwise -1.
    """
    run_keys, run_rows = scratch(np.float64, RUN), scratch(np.int64, RUN)
    refined, unsound, wave = 0, -1, 2 + (wanted >> 2)
    while count:
        least, at, left = cut(keys, count, wanted), 0, 0
        while at < count:
            floor, size = floor_of(tally) - bias, 0
            while at < count and size < RUN:  # with no branch on a key, since none can be predicted
                key, row = keys[at], rows[at]
                keys[left], rows[left], run_keys[size], run_rows[size] = key, row, key + bias, row
                left += key < least
                size += not ((key < least) | (key < floor))
                at += 1
            done, row = _refine(rule, tally, run_keys, run_rows, size, width)
            refined, unsound = refined + done, max(unsound, row)
        raise_floor(rule, tally)
        count, wanted, wave = reaching(keys, rows, left, floor_of(tally) - bias), wave, 2 * wave
    return refined, unsound


@inline
def reaching(keys: Pointer, rows: Pointer, count: int, floor: float) -> int:
    """Drop the rows whose keys are below `floor`, and return how many are left."""
    left = 0
    for i in range(count):
        key = keys[i]
        keys[left], rows[left] = key, rows[i]
        left += not key < floor
    return left
