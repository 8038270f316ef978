"""The one definition of distance, for `compare` and for every engine's search.

It is float64 with no fused operations. Each sum keeps 32 partial sums, of the places that are equal
modulo 32, and then folds them in halves. So it has the same bits on every CPU, and padding changes nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import LINE, Pointer, pointer, prefetch, scratch
from facesieve.native.vector import Vector, convert, load, splat, store, total
from facesieve.standard.features import FLOAT16, FLOAT64, INT8, MAX_DIM, Packed

COSINE, EUCLIDEAN, NORMALIZED_EUCLIDEAN = range(3)
LANES = 32
_LAST_BYTES = 8 * LANES
LEAD = 8192  # bytes by which memory is read ahead of a run of rows


class Rule(NamedTuple):
    """A `Space` as kernels take it."""

    metric: int
    s: float
    c: float
    dim: int
    width: int  # dim rounded up to a multiple of 128: the length of every vector inside a kernel


@inline
def dot(a: Pointer, b: Pointer, width: int) -> float:
    sums = splat(0.0, LANES)
    for i in range(0, width, LANES):
        sums = sums + load(a + i, LANES) * load(b + i, LANES)
    return total(sums)


@inline
def _half(bits: int) -> np.float32:
    """The value of a float16's bits; Numba has no such type. Infinity and NaN come out as infinity."""
    magnitude = np.uint32(bits & 0x7FFF)
    value = np.uint32((magnitude << 13) + (112 << 23)).view(np.float32)
    value = np.float32(np.int32(magnitude)) * np.float32(2.0**-24) if magnitude < 0x400 else value
    value = np.float32(np.inf) if magnitude >= 0x7C00 else value
    return -value if bits & 0x8000 else value


@inline
def _widened(values: Pointer, kind: int, at: int) -> Vector:
    if kind == FLOAT64:
        return load(pointer(values, np.float64) + at, LANES)
    if kind == INT8:
        return convert(load(pointer(values, np.int8) + at, LANES), np.float64)
    return convert(load(pointer(values, np.float32) + at, LANES), np.float64)


@routine
def restore(
    rule: Rule, values: Pointer, kind: int, scale: float, offset: float, out: Pointer, ahead: Pointer
) -> float:
    """Make a feature ready for `measure`, in `out`, and return its squared norm as restored.

    Meanwhile it prefetches a feature of the same kind at `ahead`.
    """
    whole, size, sums = rule.dim & -LANES, 8 >> kind, splat(0.0, LANES)
    if kind == FLOAT16:
        singles = scratch(np.float32, MAX_DIM)
        for i in range(rule.dim):
            singles[i] = _half(pointer(values, np.uint16)[i])
        values = pointer(singles, np.uint8)
    for i in range(0, whole, LANES):
        prefetch(ahead + i * size)
        if size > 2:
            prefetch(ahead + (i * size + LINE))
        if size > 4:
            prefetch(ahead + (i * size + 2 * LINE))
            prefetch(ahead + (i * size + 3 * LINE))
        restored = _widened(values, kind, i) * scale + offset
        store(out + i, restored)
        sums = sums + restored * restored
    if whole < rule.dim:
        last, size = scratch(np.uint8, _LAST_BYTES), 4 if kind == FLOAT16 else size
        store(last, splat(0.0, LANES))
        for i in range((rule.dim - whole) * size):
            last[i] = values[whole * size + i]
        store(out + whole, _widened(last, kind, np.int64(0)) * scale + offset)
    if whole < rule.width:
        for i in range(rule.dim, rule.width):
            out[i] = 0.0
        sums = sums + load(out + whole, LANES) * load(out + whole, LANES)
    square = total(sums)
    if rule.metric == NORMALIZED_EUCLIDEAN:
        unit = 1.0 / math.sqrt(square)
        for i in range(rule.dim):
            out[i] *= unit
    return square


@inline
def scalars_of(features: Packed, row: int) -> tuple[float, float]:
    scale = np.float64(features.scale[row]) if features.scale.size else 1.0
    return scale, np.float64(features.offset[row]) if features.offset.size else 0.0


@inline
def restore_row(rule: Rule, features: Packed, row: int, out: Pointer) -> float:
    scale, offset = scalars_of(features, row)
    values = pointer(features.values, np.uint8) + row * features.values.shape[1]
    return restore(rule, values, features.kind, scale, offset, out, values + LEAD)


@inline
def _summand(rule: Rule, a: Vector, b: Vector) -> Vector:
    return a * b if rule.metric == COSINE else (a - b) * (a - b)


@inline
def sums_with(rule: Rule, a: Pointer, b: Pointer, c: Pointer) -> tuple[float, float]:
    """The sum in formulas (4) to (6) for restored features a and b, and for a and c.

    Two at once read less memory. A caller that uses only one pays for only one.
    """
    with_b = with_c = splat(0.0, LANES)
    for i in range(0, rule.width, LANES):
        values = load(a + i, LANES)
        with_b = with_b + _summand(rule, values, load(b + i, LANES))
        with_c = with_c + _summand(rule, values, load(c + i, LANES))
    return total(with_b), total(with_c)


@inline
def measure_from(rule: Rule, summed: float, a_square: float, b_square: float) -> float:
    # One root of the product makes the cosine of a feature with itself exactly 1.
    root = math.sqrt(a_square * b_square if rule.metric == COSINE else summed)
    if rule.metric != COSINE:
        return root
    # A zero or damaged row has no cosine. It must stay NaN, which `min` and `max` would turn into a match.
    cosine = summed / root
    if not abs(cosine) < math.inf:
        return math.nan
    return max(-1.0, min(1.0, cosine))


@inline
def measure(rule: Rule, a: Pointer, a_square: float, b: Pointer, b_square: float) -> float:
    """The cosine of two restored features, or their Euclidean distance: formulas (4) to (6)."""
    return measure_from(rule, sums_with(rule, a, b, b)[0], a_square, b_square)


@inline
def correct(rule: Rule, measured: float) -> float:
    """The distance, with a vendor's S and C: formulas (7) to (9)."""
    return 1.0 - rule.s * measured + rule.c if rule.metric == COSINE else rule.s * measured + rule.c
