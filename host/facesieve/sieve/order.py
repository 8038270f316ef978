"""Putting (value, label) pairs in order: selecting, sorting, and a rough selection of keys.

No two pairs have the same label. The loops avoid branching on a value, which no CPU could predict.
"""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.native.vector import at_least, count_bits, largest, load, maximum

KEY_LANES = 16
_DIGIT_BITS = 11
_BINS = 2 << _DIGIT_BITS


@routine
def _partition(values: Pointer, labels: Pointer, start: int, stop: int) -> int:
    """Move a pair to its place among those from `start` to `stop`, with the smaller ones before it."""
    # The choice follows from the data, scrambled, so that no order of rows is a bad one.
    scrambled = (labels[start] ^ labels[stop - 1] >> 32) * 0x5851F42D4C957F2D + stop
    chosen, place = start + ((scrambled >> 33 & 0x7FFFFFFF) * (stop - start) >> 31), start
    pivot, pivot_label = values[chosen], labels[chosen]
    values[chosen], labels[chosen] = values[stop - 1], labels[stop - 1]
    for i in range(start, stop - 1):
        value, label = values[i], labels[i]
        values[i], labels[i] = values[place], labels[place]
        values[place], labels[place] = value, label
        place += (value < pivot) | ((value == pivot) & (label < pivot_label))
    values[stop - 1], labels[stop - 1] = values[place], labels[place]
    values[place], labels[place] = pivot, pivot_label
    return place


@routine
def select(values: Pointer, labels: Pointer, count: int, place: int) -> None:
    """Bring to `place` the pair that sorting would, with the smaller ones before it."""
    start, stop = np.int64(0), count
    while stop - start > 1:
        found = _partition(values, labels, start, stop)
        start, stop = found + 1 if found <= place else start, found if found >= place else stop


@inline
def _quicksort(values: Pointer, labels: Pointer, start: int, stop: int) -> None:
    waiting, depth = scratch(np.int64, 128), 0  # the larger side waits, so 64 of them are enough
    while depth >= 0:
        if stop - start > 1:
            found = _partition(values, labels, start, stop)
            if found - start > stop - found:
                waiting[2 * depth], waiting[2 * depth + 1], start = start, found, found + 1
            else:
                waiting[2 * depth], waiting[2 * depth + 1], stop = found + 1, stop, found
            depth += 1
        else:
            depth -= 1
            start, stop = waiting[2 * max(depth, 0)], waiting[2 * max(depth, 0) + 1]


@inline
def _rank(value: float, least: float, scale: float, top: int) -> int:
    scaled = (value - least) * scale
    return int(scaled) if scaled < top else top


@routine
def sort(values: Pointer, labels: Pointer, count: int, spare_values: Pointer, spare_labels: Pointer) -> None:
    """Sort pairs, smallest first. The spares are as long.

    Two passes of a radix sort order the values roughly, by their place in their range. Quicksort, which
    takes several times as long, is left with the runs that those cannot tell apart.
    """
    least, most, bits = np.inf, -np.inf, 4
    for i in range(count):
        least, most = min(least, values[i]), max(most, values[i])
    while bits < _DIGIT_BITS and 2 << bits < count:
        bits += 1
    digit, top = (1 << bits) - 1, (1 << 2 * bits) - 1
    scale = min(top / (most - least), 1e300)

    lower = scratch(np.int32, _BINS)
    upper = lower + (1 << bits)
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

    start, shared = np.int64(0), -1
    for stop in range(count + 1):
        rank = _rank(values[stop], least, scale, top) if stop < count else -1
        if rank != shared:
            if stop - start > 1:
                _quicksort(values, labels, start, stop)
            start, shared = np.int64(stop), rank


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
        highs, lows = (
            maximum(highs, load(keys + i, KEY_LANES)),
            maximum(lows, load(keys + i, KEY_LANES) * -1.0),
        )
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
