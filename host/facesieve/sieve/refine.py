"""Refining: the true distances of the rows that a scan lets through, as few of them as will do."""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer, prefetch, scratch
from facesieve.sieve.bound import closeness
from facesieve.sieve.candidates import Candidates, floor_of, group_is_ahead, keep, raise_floor, worst_hit
from facesieve.sieve.order import cut
from facesieve.sieve.rows import holder, restore_stored
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import correct, measure_from, sums_with

RUN = 64  # rows that are refined between two visits to the shared candidates
_FETCH_AHEAD = 2  # rows


@routine
def judge(best: Candidates, rows: Pointer, sums: Pointer, squares: Pointer, count: int) -> None:
    """Keep the hits among at most RUN rows, given each one's `sums_with` the query and its squared norm.

    It leaves each row's `measure` in `sums`. Roots and quotients take far less time here, side by side.
    """
    rule = best.rule
    square = best.square
    limit, last_row = worst_hit(best)
    any_near = False
    for i in range(count):
        sums[i] = measure_from(rule, sums[i], square, squares[i])
        any_near |= correct(rule, sums[i]) <= limit
    if not any_near:
        return

    hits = scratch(np.int64, RUN)
    distances = scratch(np.float64, RUN)
    kept = np.int64(0)
    for i in range(count):
        distance = correct(rule, sums[i])
        hits[kept] = rows[i]
        distances[kept] = distance
        kept += (distance < limit) | ((distance == limit) & (rows[i] <= last_row))
    keep(best, hits, distances, kept)


@inline
def _fetch(best: Candidates, row: int) -> Pointer:
    """Start reading a row's scalars, and return where its values lie."""
    segment = holder(best.segments, best.segment_count, row)
    index = row - segment.start
    prefetch(segment.scale + index)
    prefetch(segment.offset + index)
    return segment.values + index * segment.row_bytes


@inline
def _refine(best: Candidates, keys: Pointer, rows: Pointer, count: int, width: float) -> tuple[int, int]:
    """`settle` for a run of rows, in their order. Each is fetched while those before it are refined."""
    rule = best.rule
    restored = scratch(np.float64, MAX_DIM)
    sums = scratch(np.float64, RUN)
    squares = scratch(np.float64, RUN)
    refined = 0
    judged = 0
    for i in range(count):
        ahead = pointer(restored, np.uint8)
        if i + _FETCH_AHEAD < count:
            ahead = _fetch(best, rows[i + _FETCH_AHEAD])
        if not group_is_ahead(best, rows[i], keys[i]):
            segment = holder(best.segments, best.segment_count, rows[i])
            squares[refined] = restore_stored(rule, segment, rows[i] - segment.start, restored, ahead)
            sums[refined] = sums_with(rule, best.point, restored, restored)[0]
            keys[refined] = keys[i]
            rows[refined] = rows[i]
            refined += 1
        if judged < refined and (i == count - 1 or best.grouped):  # a hit may rule out the rest of its group
            judge(best, rows + judged, sums + judged, squares + judged, refined - judged)
            judged = refined

    unsound = -1
    for i in range(refined):
        truth = closeness(rule, sums[i])
        if truth > keys[i] or truth + width < keys[i] < np.inf:
            unsound = rows[i]
    return refined, unsound


@routine
def settle(
    best: Candidates, keys: Pointer, bias: float, rows: Pointer, count: int, wanted: int, width: float
) -> tuple[int, int]:
    """Refine those of `rows` whose key, plus `bias`, reaches the floor. It overwrites its input.

    The `wanted` best keys go first and raise the floor, and then ever larger waves of those still above it.
    Within a wave rows keep their order, which for a scan is the order of memory.

    Returns how many rows it refined, and a row whose true closeness was above its key, or more than `width`
    below a finite key, which no sound scan can produce; otherwise -1.
    """
    run_keys = scratch(np.float64, RUN)
    run_rows = scratch(np.int64, RUN)
    refined = 0
    unsound = -1
    next_wave = 2 + wanted // 4
    while count:
        least = cut(keys, count, wanted)
        read = 0
        waiting = 0
        while read < count:
            floor = floor_of(best) - bias
            size = 0
            # Each row is written to both lists, and counted in at most one: no CPU could predict a branch.
            while read < count and size < RUN:
                key = keys[read]
                row = rows[read]
                keys[waiting] = key
                rows[waiting] = row
                run_keys[size] = key + bias
                run_rows[size] = row
                waiting += key < least
                size += not ((key < least) | (key < floor))
                read += 1
            done, row = _refine(best, run_keys, run_rows, size, width)
            refined += done
            unsound = max(unsound, row)
        raise_floor(best)
        count = reaching(keys, rows, waiting, floor_of(best) - bias)
        wanted = next_wave
        next_wave *= 2
    return refined, unsound


@inline
def reaching(keys: Pointer, rows: Pointer, count: int, floor: float) -> int:
    """Drop the rows whose keys are below `floor`, and return how many are left."""
    left = 0
    for i in range(count):
        key = keys[i]
        keys[left] = key
        rows[left] = rows[i]
        left += not key < floor
    return left
