"""Putting (value, label) pairs in order: a heap with the largest on top, a sort, and a rough selection."""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.vector import at_least, count_bits, largest, load, maximum

KEY_LANES = 16
_DIGIT_BITS = 11
_BINS = 2 << _DIGIT_BITS


@inline
def _above(value: float, label: int, other_value: float, other_label: int) -> bool:
    return (value > other_value) | ((value == other_value) & (label > other_label))


@routine
def sink(values: Pointer, labels: Pointer, count: int, at: int, value: float, label: int) -> None:
    """Put a pair in place of the one at `at`, which was no smaller, or had heaps beneath it."""
    while 2 * at + 1 < count:
        child = 2 * at + 1
        last = min(child + 1, count - 1)
        child += _above(values[last], labels[last], values[child], labels[child])
        if not _above(values[child], labels[child], value, label):
            break
        values[at], labels[at] = values[child], labels[child]
        at = child
    values[at], labels[at] = value, label


@inline
def heapify(values: Pointer, labels: Pointer, count: int) -> None:
    for at in range((count >> 1) - 1, -1, -1):
        sink(values, labels, count, at, values[at], labels[at])


@inline
def _rank(value: float, least: float, scale: float, top: int) -> int:
    scaled = (value - least) * scale
    return int(scaled) if scaled < top else top


@routine
def sort(values: Pointer, labels: Pointer, count: int, spare: Pointer) -> None:
    """Sort pairs, smallest first. `spare` has 2·`count` words.

    Two passes of a radix sort order the values roughly, by their place in their range. Heapsort, which
    takes ten times as long, is left with the runs that those cannot tell apart.
    """
    least, most, bits = np.inf, -np.inf, 4
    for i in range(count):
        least, most = min(least, values[i]), max(most, values[i])
    while bits < _DIGIT_BITS and 2 << bits < count:
        bits += 1
    digit, top = (1 << bits) - 1, (1 << 2 * bits) - 1
    scale = min(top / (most - least), 1e300)

    lower = scratch(np.int32, _BINS)
    upper, spare_values, spare_labels = lower + (1 << bits), pointer(spare, np.float64), spare + count
    for i in range(2 << bits):
        lower[i] = 0
    for i in range(count):
        rank = _rank(values[i], least, scale, top)
        lower[rank & digit] += 1
        upper[rank >> bits] += 1
    below_lower = below_upper = 0
    for i in range(1 << bits):
        lower[i], below_lower = below_lower, below_lower + lower[i]
        upper[i], below_upper = below_upper, below_upper + upper[i]
    for i in range(count):
        bin = lower + (_rank(values[i], least, scale, top) & digit)
        spare_values[bin[0]], spare_labels[bin[0]] = values[i], labels[i]
        bin[0] += 1
    for i in range(count):
        bin = upper + (_rank(spare_values[i], least, scale, top) >> bits)
        values[bin[0]], labels[bin[0]] = spare_values[i], spare_labels[i]
        bin[0] += 1

    start, shared = 0, -1
    for stop in range(count + 1):
        rank = _rank(values[stop], least, scale, top) if stop < count else -1
        if rank != shared:
            run_values, run_labels = values + start, labels + start
            heapify(run_values, run_labels, stop - start)
            for last in range(stop - start - 1, 0, -1):
                value, label = run_values[0], run_labels[0]
                sink(run_values, run_labels, last, np.int64(0), run_values[last], run_labels[last])
                run_values[last], run_labels[last] = value, label
            start, shared = stop, rank


@routine
def cut(keys: Pointer, count: int, wanted: int) -> float:
    """A key that about `wanted` of the keys reach, and never fewer: minus infinity unless all are finite.

    It writes to the keys' room as far as the next multiple of KEY_LANES.
    """
    if count <= wanted:
        return -np.inf
    padding = -count % KEY_LANES
    for i in range(count, count + padding):
        keys[i] = keys[0]
    highs = load(keys, KEY_LANES)
    lows = highs * -1.0
    for i in range(0, count, KEY_LANES):
        highs, lows = maximum(highs, load(keys + i, KEY_LANES)), maximum(lows, load(keys + i, KEY_LANES) * -1.0)
    low, high = -np.float64(largest(lows)), np.float64(largest(highs))
    if not high - low < np.inf:
        return -np.inf
    for _ in range(32):
        trial = 0.5 * (low + high)
        reached = -padding * at_least(load(keys, 1), trial)
        for i in range(0, count, KEY_LANES):
            reached += count_bits(at_least(load(keys + i, KEY_LANES), trial))
        low, high = trial if reached >= wanted else low, trial if reached < wanted else high
        if 0 <= reached - wanted <= 1 + (wanted >> 4):
            break
    return largest(load(keys, 1) * 0.0 + low)  # rounded as the comparisons saw it
