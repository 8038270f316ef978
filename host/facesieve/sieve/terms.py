"""The bound: terms for each row and each query that turn an integer dot product into a key.

A feature's *point* is its restored vector, normalised unless the metric is Euclidean. With the centre m,
a row is y = point − m and a query is w = point − m. Every metric then ranks by

    closeness = −‖y − w‖² / 2 = y·w − ‖y‖²/2 − ‖w‖²/2.

A row has codes c, with y = scale·c + offset − κ·m + e. Float rows are centred and then quantised (κ = 0).
Rows of int8 are only stretched, since their codes must also store them (κ = 1). A query has codes p, with
w = step·p + f. Then y·w = y·(step·p) + y·f, and Cauchy–Schwarz bounds the two products with e and f:

    key = scale·step·(c·p) + offset·total + error·length + radius·miss − radius²/2 + bias  ≥  closeness

    of the row:    scale, offset,  error ≥ ‖e‖,  radius ≈ ‖y‖
    of the query:  step,  total = step·Σp,  length ≥ ‖step·p‖,  miss ≥ ‖f‖,  bias ≥ −‖w‖²/2 − κ·step·(m·p)

This is the standard's S·dot + C, with S = scale·step. The coarse error takes the place of the error when
c is known only from the high plane.

Rounding. Each of the first five summands is at most `reach·length`, `error·length`, `radius·miss` or
`radius²/2` in size, where `reach` bounds ‖scale·c + offset‖ for any codes. The terms give each away by
SLACK of that size: error and miss are raised, and radius is lowered. That covers 16 float32 roundings,
where storing the terms and evaluating the key takes at most 9, and leaves room for float64's part in the
terms and in the true distance: under 2**-40 of the same sizes, or of 1 for normalised points. Terms stay
between TINY and HUGE, so float32 cannot overflow, and what underflows is less than the bias gives away.
"""

import math
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.vector import Vector, largest, load, maximum, multiply_add, splat
from facesieve.standard import MAX_DIM, Features, Space
from facesieve.standard.distance import COSINE, EUCLIDEAN, LANES, Rule, dot, restore, restore_row, scalars_of
from facesieve.standard.features import FLOAT16, INT8, Packed

SCALE, OFFSET, RADIUS, ERROR, COARSE_ERROR = range(5)  # a row's terms
STEP, TOTAL, LENGTH, MISS, BIAS, CODE_SUM = range(6)  # a query's terms, and Σp

SLACK = 2.0**-20
TINY, HUGE = 2.0**-60, 2.0**50  # a smaller scale becomes zero; a larger row or query always survives
COARSE_MIDDLE = 8  # a code known only by its high four bits is taken to have these low four
HALF_FRACTION_BITS = 10  # that a scan of float16 codes keeps


class QueryTerms(NamedTuple):
    codes: np.ndarray  # int8, or int16 for more than 127 levels, (queries, width)
    terms: np.ndarray  # float64 (queries, 6)


def bound_queries(
    space: Space, centre: np.ndarray, queries: Features, levels: int = 127, own_codes: bool = False
) -> QueryTerms:
    """Codes within ±`levels`, and terms. `own_codes` sets κ = 1, as it always is for an int8 gallery."""
    codes = np.empty((len(queries), space.width), np.int8 if levels < 128 else np.int16)
    terms = np.empty((len(queries), 6))
    own_codes = own_codes or space.dtype.itemsize == 1
    _bound_queries(space.rule, centre, queries.packed(), levels, own_codes, codes, terms)
    return QueryTerms(codes, terms)


def bound_halves(space: Space, centre: np.ndarray, features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Codes in float16, (rows, padded d), and their first four terms, (4, rows).

    Rows of float16 or int8 are their own codes (κ = 1), times a power of two. The error allows for a scan
    that cuts each code to HALF_FRACTION_BITS, toward zero.
    """
    codes, terms = (
        np.zeros((len(features), space.padded), np.float32),
        np.empty((len(features), 4), np.float32),
    )
    _bound_halves(space.rule, centre, features.packed(), codes, terms)
    return codes.astype(np.float16), terms.T


@inline
def key_less_bias(
    dots: Vector, scale: Vector, offset: Vector, radius: Vector, error: Vector, query: Pointer
) -> Vector:
    """The keys of some rows for one query, all in float32."""
    key = multiply_add(error, query[LENGTH], radius * radius * -0.5)
    key = multiply_add(radius, query[MISS], multiply_add(offset, query[TOTAL], key))
    return multiply_add(dots * scale, query[STEP], key)


@inline
def overshoot(radius: float, error: float, query: Pointer) -> float:
    """About the most by which a row's key exceeds its closeness. It is for guesses, and has no proof."""
    rounding = 4 * SLACK * (radius * radius + query[LENGTH] * query[LENGTH]) + 2.0**-35
    return 2 * (error * query[LENGTH] + radius * query[MISS]) + rounding


@inline
def closeness(rule: Rule, measured: float) -> float:
    return measured - 1.0 if rule.metric == COSINE else -0.5 * measured * measured


@inline
def floor_for(rule: Rule, distance: float) -> float:
    """A closeness below which a row's distance, however its correction rounds, is above `distance`."""
    rounding = 2.0**-48
    if rule.metric == COSINE:
        slack = rounding * (abs(distance) + abs(rule.c) + rule.s + 1.0)
        return min(1.0, (1.0 + rule.c - distance - slack) / rule.s - 1.0)
    measured = (distance - rule.c + rounding * (abs(distance) + abs(rule.c))) / rule.s
    return 1.0 if measured < 0 else -0.5 * measured * measured


@inline
def _norm(vector: Pointer, width: int) -> float:
    return math.sqrt(dot(vector, vector, width))


@inline
def _peak(vector: Pointer, width: int) -> float:
    peaks = splat(0.0, LANES)
    for i in range(0, width, LANES):
        values = load(vector + i, LANES)
        peaks = maximum(peaks, maximum(values, values * -1.0))
    return largest(peaks)


@inline
def _term(value: float) -> float:
    """`value` as float32 holds it."""
    return np.float64(np.float32(value)) if abs(value) >= TINY else 0.0


@routine
def _centred(rule: Rule, centre: Pointer, features: Packed, row: int, out: Pointer) -> float:
    """Put a feature's point less the centre in `out`, and return the factor that normalised it."""
    square = restore_row(rule, features, row, out)
    unit = 1.0 if rule.metric == EUCLIDEAN else 1.0 / math.sqrt(square)
    factor = unit if rule.metric == COSINE else 1.0  # restore_row has done the other metric's
    for i in range(rule.dim):
        out[i] = out[i] * factor - centre[i]
    return unit


@routine
def _quantise(vector: Pointer, width: int, levels: int, codes: Pointer) -> float:
    """Round `vector` to multiples of a float32 step, and return the step."""
    step = _term(min(_peak(vector, width), 2 * HUGE) / levels)
    per_step = 1.0 / step if step else 0.0
    for i in range(width):
        codes[i] = np.rint(max(-levels, min(levels, vector[i] * per_step)))
    return step


@inline
def _fill_terms(
    rule: Rule,
    y: Pointer,
    radius: float,
    codes: Pointer,
    limit: int,
    scale: float,
    offset: float,
    terms: Pointer,
) -> float:
    """Set four terms of a row whose codes, within ±`limit`, stand for `y`, and leave e in `y`.

    Returns what the error gives away for rounding, or infinity for a row that must always survive.
    """
    reach = (limit * scale + abs(offset)) * math.sqrt(rule.dim)
    if not (radius <= HUGE and reach <= HUGE):
        terms[SCALE] = terms[OFFSET] = terms[RADIUS] = 0.0
        terms[ERROR] = np.inf
        return np.inf
    for i in range(rule.dim):
        y[i] -= scale * codes[i] + offset
    slack = SLACK * reach + TINY
    terms[SCALE], terms[OFFSET], terms[RADIUS] = scale, offset, _term(radius * (1 - 2 * SLACK))
    terms[ERROR] = _norm(y, rule.width) * (1 + SLACK) + slack
    return slack


@inline
def bound_row(rule: Rule, centre: Pointer, features: Packed, row: int, codes: Pointer, terms: Pointer) -> int:
    """Fill in a row's codes and five terms, and return the int8 value that a code of 127 stands for."""
    y, exact = scratch(np.float64, MAX_DIM), scratch(np.float64, MAX_DIM)
    unit = _centred(rule, centre, features, row, y)
    radius = _norm(y, rule.width)
    if features.kind == INT8:
        # Values that stop short of 127 would waste the high plane, so they are stretched to reach it.
        # Different values stay different codes, and so the codes alone give the values back.
        values = pointer(features.values, np.int8) + row * rule.dim
        for i in range(rule.dim):
            exact[i] = values[i]
            y[i] += centre[i]
        for i in range(rule.dim, rule.width):
            exact[i] = 0.0
        peak = int(min(127.0, max(1.0, _peak(exact, rule.width))))
        gain = 127 / peak
        for i in range(rule.width):
            exact[i] = np.rint(exact[i] * gain)
        scale, offset = scalars_of(features, row)
        scale, offset = _term(scale * unit / gain), _term(offset * unit)
    else:
        peak, scale, offset = 127, _quantise(y, rule.width, np.int64(127), exact), 0.0
    for i in range(rule.width):
        codes[i] = np.int32(exact[i])
    slack = _fill_terms(rule, y, radius, exact, 128, scale, offset, terms)
    for i in range(rule.dim):
        y[i] += scale * ((codes[i] & 15) - COARSE_MIDDLE)
    terms[COARSE_ERROR] = _norm(y, rule.width) * (1 + SLACK) + slack if slack < np.inf else np.inf
    return peak


@kernel
def _bound_halves(
    rule: Rule, centre: np.ndarray, features: Packed, codes: np.ndarray, terms: np.ndarray
) -> None:
    y, exact, m = scratch(np.float64, MAX_DIM), scratch(np.float64, MAX_DIM), pointer(centre, np.float64)
    raw = Rule(EUCLIDEAN, 1.0, 0.0, rule.dim, rule.width)
    for row in range(codes.shape[0]):
        unit = _centred(rule, m, features, row, y)
        radius, scale, offset = _norm(y, rule.width), 1.0, 0.0
        if features.kind in (FLOAT16, INT8):
            values = pointer(features.values, np.uint8) + row * features.values.shape[1]
            restore(raw, values, features.kind, 1.0, 0.0, exact, values)
            scale, offset = scalars_of(features, row)
            scale, offset = scale * unit, offset * unit
            for i in range(rule.dim):
                y[i] += m[i]
        else:
            for i in range(rule.width):
                exact[i] = y[i]
        # A power of two takes the largest value to at least 2**14, and changes no float16's digits.
        power = max(-1000, math.frexp(_peak(exact, rule.width))[1])
        gain = math.ldexp(1.0, max(0, 15 - power) if features.kind == FLOAT16 else 15 - power)
        for i in range(rule.dim):
            bits = np.float32(exact[i] * gain).view(np.uint32)
            half = np.uint32((bits + 0x1000) & 0xFFFFE000).view(np.float32)  # 11 significant bits
            exact[i] = np.trunc(half * 2.0**HALF_FRACTION_BITS) * 2.0**-HALF_FRACTION_BITS
            codes[row, i] = half
        out = pointer(terms, np.float32) + 4 * row
        if _fill_terms(rule, y, radius, exact, 2**16, _term(scale / gain), _term(offset), out) == np.inf:
            for i in range(rule.dim):
                codes[row, i] = 0.0


@routine
def bound_query(
    rule: Rule,
    centre: Pointer,
    queries: Packed,
    query: int,
    levels: int,
    own_codes: bool,
    codes: Pointer,
    terms: Pointer,
) -> None:
    """`bound_queries` for one of them."""
    w, p = scratch(np.float64, MAX_DIM), scratch(np.float64, MAX_DIM)
    _centred(rule, centre, queries, query, w)
    radius = _norm(w, rule.width)
    step = _quantise(w, rule.width, levels, p)
    code_sum = 0
    for i in range(rule.width):
        codes[i] = np.int32(p[i])
        code_sum += int(p[i])
        w[i] -= step * p[i]
    length, miss = step * _norm(p, rule.width), _norm(w, rule.width)
    bias = -0.5 * radius * radius * (1 - 2 * SLACK) + (2.0**-90 if rule.metric == EUCLIDEAN else 2.0**-36)
    if own_codes:
        bias -= step * dot(centre, p, rule.width)
    if radius > HUGE:
        step, length, miss, bias = 0.0, 0.0, 0.0, np.inf
    terms[STEP], terms[TOTAL], terms[BIAS], terms[CODE_SUM] = step, step * code_sum, bias, code_sum
    terms[LENGTH], terms[MISS] = length * (1 + SLACK) + TINY, miss * (1 + 4 * SLACK) + TINY


@kernel
def _bound_queries(
    rule: Rule,
    centre: np.ndarray,
    queries: Packed,
    levels: int,
    own_codes: bool,
    codes: np.ndarray,
    terms: np.ndarray,
) -> None:
    for query in range(codes.shape[0]):
        its_codes, its_terms = pointer(codes[query], codes.dtype.type), pointer(terms[query], np.float64)
        bound_query(
            rule, pointer(centre, np.float64), queries, query, levels, own_codes, its_codes, its_terms
        )
