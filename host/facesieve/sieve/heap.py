"""A binary heap of (value, label) pairs in two arrays, with the largest on top."""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer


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
def pop(values: Pointer, labels: Pointer, count: int) -> None:
    """Move the top pair to the last of `count` places, and leave a heap in the others."""
    value, label, last = values[0], labels[0], count - 1
    sink(values, labels, last, np.int64(0), values[last], labels[last])
    values[last], labels[last] = value, label
