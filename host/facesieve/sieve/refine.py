"""Refining: the true distances of the rows that a scan lets through, as few of them as will do."""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.sieve.ledger import (
    POINT,
    SEGMENTS,
    SQUARE,
    TABLE,
    floor_of,
    group_is_ahead,
    keep,
    marks,
    may_be_hit,
)
from facesieve.sieve.order import cut
from facesieve.sieve.planes import FIELDS, START, Columns, columns_at, prefetch_stored, restore_stored
from facesieve.sieve.terms import closeness
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import Rule, correct, measure

_RUN = 64  # rows that are refined between two visits to the shared hits


@inline
def measured(rule: Rule, tally: Pointer, restored: Pointer, square: float) -> float:
    """`measure` for a tally's query and a restored row."""
    return measure(rule, marks(tally) + POINT, marks(tally)[SQUARE], restored, square)


@inline
def holder(tally: Pointer, row: int) -> Columns:
    """The segment that has a row."""
    table, low, high = pointer(tally[TABLE], np.int64), 0, tally[SEGMENTS]
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if table[middle * FIELDS + START] <= row else (low, middle)
    return columns_at(table + low * FIELDS)


@routine
def _refine(rule: Rule, tally: Pointer, keys: Pointer, rows: Pointer, count: int, width: float) -> tuple[int, int]:
    """`settle` for a run of rows, in their order. Each is fetched while those before it are refined."""
    restored, distances = scratch(np.float64, MAX_DIM), scratch(np.float64, _RUN)
    refined, unsound, kept = 0, -1, 0
    for i in range(-2, count):
        if i + 2 < count:
            columns = holder(tally, rows[i + 2])
            prefetch_stored(rule, columns, rows[i + 2] - columns.start)
        if i < 0 or group_is_ahead(rule, tally, rows[i], keys[i]):
            continue
        key, row, columns = keys[i], rows[i], holder(tally, rows[i])
        result = measured(rule, tally, restored, restore_stored(rule, columns, row - columns.start, restored))
        truth = closeness(rule, result)
        unsound = row if truth > key or truth + width < key < np.inf else unsound
        rows[kept], distances[kept] = row, correct(rule, result)
        kept += may_be_hit(tally, row, distances[kept])
        refined += 1
    if kept:
        keep(rule, tally, rows, distances, kept)
    return refined, unsound


@routine
def settle(
    rule: Rule, tally: Pointer, keys: Pointer, bias: float, rows: Pointer, count: int, wanted: int, width: float
) -> tuple[int, int]:
    """Refine those of `rows` whose key, plus `bias`, reaches the floor. It overwrites its input.

    The `wanted` best keys go first and raise the floor, and then ever larger waves of those still above it.
    Within a wave rows keep their order, which for a scan is the order of memory.

    Returns how many rows it refined, and a row whose true closeness was above its key, or more than `width`
    below a finite key, which no sound scan can produce; otherwise -1.
    """
    run_keys, run_rows = scratch(np.float64, _RUN), scratch(np.int64, _RUN)
    refined, unsound, wave = 0, -1, 2 + (wanted >> 2)
    while count:
        least, at, left = cut(keys, count, wanted), 0, 0
        while at < count:
            floor, size = floor_of(tally) - bias, 0
            while at < count and size < _RUN:  # with no branch on a key, since none can be predicted
                key, row = keys[at], rows[at]
                keys[left], rows[left], run_keys[size], run_rows[size] = key, row, key + bias, row
                left += key < least
                size += not ((key < least) | (key < floor))
                at += 1
            done, row = _refine(rule, tally, run_keys, run_rows, size, width)
            refined, unsound = refined + done, max(unsound, row)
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
