"""The bound: terms for each row and each query that turn an integer dot product into a key.

projection.py shows that closeness ≤ a·p + tail·tail′ − ‖y‖²/2 − ‖w‖²/2, where a and p are the coordinates
of a row and a query. Both are quantised. The row has codes c and the query has codes q, with

    a = scale·(c − zero) + offset + e,        p = step·q + f.

Then a·p = a·(step·q) + a·f, and Cauchy–Schwarz bounds the two products with e and f:

    key = scale·(step·(c·q) + shift) + offset·total + error·length + radius·miss + tail·tail′
          − radius²/2 + bias                                                           ≥  closeness

    of the row:    scale, offset, tail,  error ≥ ‖e‖,  radius ≈ ‖y‖
    of the query:  step, tail′,  total = step·Σq,  shift = −zero·total,  length ≥ ‖step·q‖,  miss ≥ ‖f‖,
                   bias ≥ −‖w‖²/2

This is the standard's S·dot + C, with S = scale·step. It holds for codes of any width, along any number of
axes, and with a weight on each band's codes. An int8 row can serve as its own codes. Those stand for the
point and not for y, so the query's bias then takes off step·(m·q), for the centre m. Only such rows have
an offset.

Rounding. Each summand but the bias is at most `reach·length`, `error·length`, `radius·miss`, `tail·tail′`
or `radius²/2` in size, where `reach` bounds ‖scale·c‖ + ‖offset‖ for any codes. The terms give each away by
SLACK of that size: error, miss and tail are raised, and radius is lowered. That covers 32 float32 roundings,
where storing the terms and evaluating the key takes at most 20, and leaves room for float64's part in the
terms and in the true distance: under 2⁻⁴⁰ of the same sizes, or of 1 for normalised points. Terms stay
between TINY and HUGE, so float32 cannot overflow, and what underflows is less than the bias gives away.
"""

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import Pointer
from facesieve.native.records import Record
from facesieve.native.vector import Vector, largest, load, maximum, multiply_add, splat
from facesieve.sieve.projection import norm
from facesieve.standard.distance import COSINE, EUCLIDEAN, LANES, Rule

SLACK = 2.0**-19
TINY = 2.0**-60  # a smaller scale becomes zero
HUGE = 2.0**50  # a larger row or query always survives
_ROTATED_SLACK = 2.0**-7  # rounding can make ‖a‖ this much longer than ‖y‖, with the most axes


class QueryTerms(Record):
    step: np.float32
    shift: np.float32
    total: np.float32
    length: np.float32
    miss: np.float32
    tail: np.float32
    bias: float


@inline
def key_less_bias(
    sums: Vector,
    scale: Vector,
    offset: Vector,
    error: Vector,
    radius: Vector,
    tail: Vector,
    query: QueryTerms,
) -> Vector:
    """The keys of some rows for one query, all in float32. `sums` are c·q."""
    key = multiply_add(error, query.length, radius * radius * -0.5)
    key = multiply_add(radius, query.miss, key)
    key = multiply_add(tail, query.tail, key)
    if offset is not None:
        key = multiply_add(offset, query.total, key)
    return multiply_add(multiply_add(sums, query.step, query.shift), scale, key)


@inline
def overshoot(error: float, radius: float, tail: float, query: QueryTerms) -> float:
    """About the most by which a row's key exceeds its closeness. It is for guesses, and has no proof."""
    rounding = 4 * SLACK * (radius * radius + query.length * query.length) + 2.0**-35
    return float(2 * (error * query.length + radius * query.miss + tail * query.tail) + rounding)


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
def peak(vector: Pointer, width: int) -> float:
    peaks = splat(0.0, LANES)
    for i in range(0, width, LANES):
        values = load(vector + i, LANES)
        peaks = maximum(peaks, maximum(values, values * -1.0))
    return largest(peaks)


@inline
def as_term(value: float) -> float:
    """`value` as a term holds it."""
    return np.float64(np.float32(value)) if abs(value) >= TINY else 0.0


@routine
def quantise(vector: Pointer, width: int, levels: int, codes: Pointer) -> float:
    """Round `vector` to codes within ±`levels`, leave in it what they miss, and return their step."""
    step = as_term(min(peak(vector, width), 2 * HUGE) / levels)
    per_step = 1.0 / step if step else 0.0
    limit = np.float64(levels)
    for i in range(width):
        code = np.rint(max(-limit, min(limit, vector[i] * per_step)))
        codes[i] = np.int32(code)
        vector[i] -= step * code
    return step


@inline
def row_fits(radius: float, reach: float) -> bool:
    """Whether a row's terms fit. One that does not has an infinite error and other terms of zero."""
    return radius <= HUGE and reach <= HUGE


@inline
def radius_term(radius: float) -> float:
    return as_term(radius * (1 - 2 * SLACK)) if radius <= HUGE else 0.0


@inline
def error_term(missed: float, reach: float) -> float:
    return missed * (1 + SLACK) + SLACK * reach + TINY


@inline
def tail_term(tail: float) -> float:
    return tail * (1 + SLACK) + TINY


@routine
def bound_query(
    rule: Rule,
    codes: Pointer,
    missed: Pointer,
    width: int,
    step: float,
    radius: float,
    tail: float,
    terms: QueryTerms,
) -> None:
    """Fill in all of a query's terms but the shift, from the first `width` of what `quantise` gave."""
    code_sum = code_squares = np.int32(0)
    for i in range(width):
        code = np.int32(codes[i])
        code_sum = np.int32(code_sum + code)
        code_squares = np.int32(code_squares + code * code)
    miss = norm(missed, width)
    bias = -0.5 * radius * radius * (1 - 2 * SLACK)
    bias += 2.0**-90 if rule.metric == EUCLIDEAN else 2.0**-36
    if not radius <= HUGE:
        step = miss = tail = 0.0
        bias = np.inf
    terms.step = np.float32(step)
    terms.total = np.float32(step * code_sum)
    terms.length = np.float32(step * np.sqrt(np.float64(code_squares)) * (1 + SLACK) + TINY)
    terms.miss = np.float32(miss * (1 + _ROTATED_SLACK) + TINY)
    terms.tail = np.float32(tail_term(tail))
    terms.bias = bias
