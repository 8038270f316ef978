"""Putting (value, label) pairs in order: selecting, sorting, and a rough selection of keys.

No two pairs have the same label. The loops avoid branching on a value, which no CPU could predict.
"""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, scratch
from facesieve.native.vector import at_least, count_bits, largest, load, maximum

KEY_LANES = 16
_LEAST_DIGIT_BITS = 4
_MOST_DIGIT_BITS = 11
_BINS = 1 << _MOST_DIGIT_BITS
_DEPTH = 64  # of quicksort: the larger side always waits, so each waiting run halves what is left
_SCRAMBLE = 0x5851F42D4C957F2D
_HALVINGS = 32  # the most trials in a cut


@routine
def _partition(values: Pointer, labels: Pointer, start: int, stop: int) -> int:
    """Move a pair to its place among those from `start` to `stop`, with the smaller ones before it."""
    # The choice follows from the data, scrambled, so that no order of rows is a bad one.
    last = stop - 1
    scrambled = (labels[start] ^ labels[last] >> 32) * _SCRAMBLE + stop
    fraction = scrambled >> 33 & 0x7FFFFFFF  # of 2**31
    chosen = start + (fraction * (stop - start) >> 31)
    pivot, pivot_label = values[chosen], labels[chosen]
    values[chosen], labels[chosen] = values[last], labels[last]

    place = start
    for i in range(start, last):
        value, label = values[i], labels[i]
        values[i], labels[i] = values[place], labels[place]
        values[place], labels[place] = value, label
        place += (value < pivot) | ((value == pivot) & (label < pivot_label))
    values[last], labels[last] = values[place], labels[place]
    values[place], labels[place] = pivot, pivot_label
    return place


@inline
def select(values: Pointer, labels: Pointer, count: int, place: int) -> None:
    """Bring to `place` the pair that sorting would, with the smaller ones before it."""
    start = np.int64(0)
    stop = count
    while stop - start > 1:
        found = _partition(values, labels, start, stop)
        if found <= place:
            start = found + 1
        if found >= place:
            stop = found


@inline
def _quicksort(values: Pointer, labels: Pointer, start: int, stop: int) -> None:
    starts = scratch(np.int64, _DEPTH)
    stops = scratch(np.int64, _DEPTH)
    waiting = 0
    while stop - start > 1 or waiting:
        if stop - start <= 1:
            waiting -= 1
            start, stop = starts[waiting], stops[waiting]
            continue
        found = _partition(values, labels, start, stop)
        if found - start > stop - found:
            starts[waiting], stops[waiting] = start, found
            start = found + 1
        else:
            starts[waiting], stops[waiting] = found + 1, stop
            stop = found
        waiting += 1


@inline
def _rank(value: float, least: float, scale: float, top: int) -> int:
    scaled = (value - least) * scale
    return int(scaled) if scaled < top else top


@routine
def sort(values: Pointer, labels: Pointer, count: int, spare_values: Pointer, spare_labels: Pointer) -> None:
    """Sort pairs, smallest first. The spares are as long.

    Two passes of a radix sort order the values roughly, by their rank: their place in their range.
    Quicksort, which takes several times as long, is left with the runs that those cannot tell apart.
    """
    least = np.inf
    most = -np.inf
    for i in range(count):
        least = min(least, values[i])
        most = max(most, values[i])
    bits = _LEAST_DIGIT_BITS
    while bits < _MOST_DIGIT_BITS and 2 << bits < count:
        bits += 1
    bins = 1 << bits
    top = bins * bins - 1
    scale = min(top / (most - least), 1e300)

    # Count each of a rank's two digits, and turn the counts into the place where each bin starts.
    lower = scratch(np.int32, _BINS)
    upper = scratch(np.int32, _BINS)
    for i in range(bins):
        lower[i] = upper[i] = 0
    for i in range(count):
        rank = _rank(values[i], least, scale, top)
        lower[rank & (bins - 1)] += 1
        upper[rank >> bits] += 1
    lower_start = upper_start = 0
    for i in range(bins):
        lower_count, upper_count = lower[i], upper[i]
        lower[i], upper[i] = lower_start, upper_start
        lower_start += lower_count
        upper_start += upper_count

    for i in range(count):
        place = lower + (_rank(values[i], least, scale, top) & (bins - 1))
        spare_values[place[0]], spare_labels[place[0]] = values[i], labels[i]
        place[0] += 1
    for i in range(count):
        place = upper + (_rank(spare_values[i], least, scale, top) >> bits)
        values[place[0]], labels[place[0]] = spare_values[i], spare_labels[i]
        place[0] += 1

    run_start = np.int64(0)
    run_rank = -1
    for i in range(count + 1):
        rank = _rank(values[i], least, scale, top) if i < count else -1
        if rank != run_rank:
            _quicksort(values, labels, run_start, i)
            run_start = np.int64(i)
            run_rank = rank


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
    negated_lows = highs * -1.0
    for i in range(0, count, KEY_LANES):
        highs = maximum(highs, load(keys + i, KEY_LANES))
        negated_lows = maximum(negated_lows, load(keys + i, KEY_LANES) * -1.0)
    low = -np.float64(largest(negated_lows))
    high = np.float64(largest(highs))
    if not high - low < np.inf:
        return -np.inf

    for _ in range(_HALVINGS):
        trial = 0.5 * (low + high)
        reached = -padding * at_least(load(keys, 1), trial)
        for i in range(0, count, KEY_LANES):
            reached += count_bits(at_least(load(keys + i, KEY_LANES), trial))
        if reached < wanted:
            high = trial
        else:
            low = trial
            if reached <= wanted + 1 + wanted // 16:
                break
    keys_type = load(keys, 1) * 0.0
    return largest(keys_type + low)  # rounded as the comparisons saw it
