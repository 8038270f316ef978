"""The one definition of distance, for `compare` and for every engine's search.

It is float64 with no fused operations. Each sum keeps 32 partial sums, of the places that are equal
modulo 32, and then folds them in halves. So it has the same bits on every CPU, and padding changes nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer, pointer
from facesieve.native.vector import load, splat, total
from facesieve.standard.features import FLOAT16, FLOAT32, FLOAT64, Packed

COSINE, EUCLIDEAN, NORMALIZED_EUCLIDEAN = range(3)
LANES = 32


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


@routine
def restore(rule: Rule, values: Pointer, kind: int, scale: float, offset: float, out: Pointer) -> float:
    """Make a feature ready for `measure`, in `out`, and return its squared norm as restored."""
    if kind == FLOAT64:
        for i in range(rule.dim):
            out[i] = pointer(values, np.float64)[i] * scale + offset
    elif kind == FLOAT32:
        for i in range(rule.dim):
            out[i] = pointer(values, np.float32)[i] * scale + offset
    elif kind == FLOAT16:
        for i in range(rule.dim):
            out[i] = _half(pointer(values, np.uint16)[i]) * scale + offset
    else:
        for i in range(rule.dim):
            out[i] = pointer(values, np.int8)[i] * scale + offset
    for i in range(rule.dim, rule.width):
        out[i] = 0.0
    square = dot(out, out, rule.width)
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
    return restore(rule, values, features.kind, scale, offset, out)


@inline
def measure(rule: Rule, a: Pointer, a_square: float, b: Pointer, b_square: float) -> float:
    """The cosine of two restored features, or their Euclidean distance: formulas (4) to (6)."""
    if rule.metric == COSINE:
        # One root of the product makes the cosine of a feature with itself exactly 1.
        return max(-1.0, min(1.0, dot(a, b, rule.width) / math.sqrt(a_square * b_square)))
    sums = splat(0.0, LANES)
    for i in range(0, rule.width, LANES):
        difference = load(a + i, LANES) - load(b + i, LANES)
        sums = sums + difference * difference
    return math.sqrt(total(sums))


@inline
def correct(rule: Rule, measured: float) -> float:
    """The distance, with a vendor's S and C: formulas (7) to (9)."""
    return 1.0 - rule.s * measured + rule.c if rule.metric == COSINE else rule.s * measured + rule.c
