"""Rows and queries as codes and terms, in each of the sketch's two layers. bound.py defines the terms."""

import math

import numpy as np

from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.native.threads import Threads, claim, collect, share, this_call
from facesieve.sieve.bound import (
    HUGE,
    TINY,
    QueryTerms,
    as_term,
    bound_query,
    error_term,
    peak,
    quantise,
    radius_term,
    row_fits,
    tail_term,
)
from facesieve.sieve.layout import (
    MAX_STOPS,
    STRIP,
    WORD_CODES,
    Columns,
    Shape,
    band_codes,
    from_short,
    short_above,
)
from facesieve.sieve.projection import Rotation, centred, norm, rotated
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import dot, scalars_of
from facesieve.standard.features import Packed

PIECE = 256  # rows that a thread claims
FINE_LEVELS = 127
_FINE_REACH = 512  # a scan may add 128 to every code, and the shift takes that off again
_COARSE_TOP = 15
_COARSE_ZERO = _COARSE_TOP / 2
_COARSE_REACH = 32
# Sixteen levels miss a normal variable least when their step is this many deviations. Where a row has
# a few much larger values, the step grows so that the largest is at most _COARSE_PEAK steps.
_COARSE_STEP = 0.335
_COARSE_PEAK = 12.0


@routine
def _coordinates(
    shape: Shape, features: Packed, rotation: Rotation, row: int, along_axes: int, out: Pointer
) -> tuple[float, float, float]:
    """Put a feature's coordinates in `out`, padded with zeros. Returns its radius, its tail, and the factor
    that normalised it if the coordinates are its own."""
    rule = shape.rule
    if along_axes:
        for i in range(shape.rank, rule.width):
            out[i] = 0.0
        tail = rotated(rule, rotation, row, shape.rank, out)
        return pointer(rotation.radii, np.float64)[row], tail, 1.0
    unit = centred(rule, shape.centre, features, row, out)
    return norm(out, rule.width), 0.0, unit


@inline
def _write_fine(
    shape: Shape, columns: Columns, index: int, features: Packed, rotation: Rotation, row: int
) -> None:
    width = shape.fine_width
    missed = scratch(np.float64, MAX_DIM)
    radius, tail, unit = _coordinates(shape, features, rotation, row, shape.fine_rotated, missed)
    if shape.own_codes:
        scale, offset = scalars_of(features, row)
        scale = as_term(scale * unit)
        offset = as_term(offset * unit)
        values = pointer(features.values, np.int8) + row * width
        centre = shape.centre
        for i in range(width):
            missed[i] += centre[i] - (scale * values[i] + offset)
    else:
        scale = quantise(missed, width, np.int64(FINE_LEVELS), columns.fine_codes + index * width)
        offset = 0.0

    reach = (_FINE_REACH * scale + abs(offset)) * math.sqrt(width)
    fits = row_fits(radius, reach)
    terms = columns.fine_terms[index]
    terms.scale = np.float32(scale if fits else 0.0)
    terms.offset = np.float32(offset if fits else 0.0)
    terms.error = np.float32(error_term(norm(missed, width), reach) if fits else np.inf)
    terms.tail = np.float32(tail_term(tail) if fits else 0.0)
    columns.radius[index] = radius_term(radius)


@kernel
def write_fine(
    shape: np.ndarray, columns: np.ndarray, at: int, features: Packed, rotation: Rotation, threads: Threads
) -> None:
    """Write the fine layer of the rows from index `at` on, and their radii."""
    count = features.values.shape[0]
    job = share(threads, this_call())
    start = claim(job) * PIECE
    while start < count:
        for row in range(start, min(start + PIECE, count)):
            _write_fine(Shape(shape), Columns(columns), at + row, features, rotation, row)
        start = claim(job) * PIECE
    collect(threads, job, np.int64(0))


@inline
def _coarse_scale(shape: Shape, coordinates: Pointer) -> float:
    """The step of a row's codes in a band of weight 1."""
    weighted_steps = 0.0
    weighted_spreads = 0.0
    largest = 0.0
    for band in range(shape.stop_count):
        start = shape.edges[band]
        width = shape.edges[band + 1] - start
        weight = np.float64(shape.weights[band])
        weighted_spreads += dot(coordinates + start, coordinates + start, width)
        weighted_steps += width * weight * weight
        largest = max(largest, peak(coordinates + start, width) / weight)
    scale = max(_COARSE_STEP * math.sqrt(weighted_spreads / weighted_steps), largest / _COARSE_PEAK)
    scale = min(scale, largest / _COARSE_ZERO, 2 * HUGE)
    return np.float64(from_short(short_above(scale))) if scale >= TINY else 0.0


@inline
def _write_band(shape: Shape, columns: Columns, index: int, band: int, step: float, missed: Pointer) -> None:
    """Write one band's codes of a row, and leave in `missed` what they miss."""
    width = shape.edges[band + 1] - shape.edges[band]
    codes = scratch(np.uint8, MAX_DIM)
    per_step = 1.0 / step if step else 0.0
    for i in range(width):
        code = np.rint(max(0.0, min(_COARSE_TOP, missed[i] * per_step + _COARSE_ZERO)))
        codes[i] = np.int32(code)
        missed[i] -= step * (code - _COARSE_ZERO)
    lane = index % STRIP
    fours = pointer(codes, np.uint32)
    words = pointer(band_codes(shape, columns, band, index - lane), np.uint32) + lane
    for i in range(width // WORD_CODES):
        words[i * STRIP] = fours[2 * i] << 4 | fours[2 * i + 1]


@inline
def _write_coarse(
    shape: Shape, columns: Columns, index: int, features: Packed, rotation: Rotation, row: int
) -> None:
    missed = scratch(np.float64, MAX_DIM)
    tails = scratch(np.float64, MAX_STOPS)
    radius, tail, _ = _coordinates(shape, features, rotation, row, shape.rank, missed)
    _tails(shape, missed, tail, tails)
    scale = _coarse_scale(shape, missed)
    reach = _COARSE_REACH * scale * math.sqrt(shape.edges[shape.stop_count])
    fits = row_fits(radius, reach)

    columns.coarse_scale[index] = short_above(scale) if fits else 0
    missed_square = 0.0
    for band in range(shape.stop_count):
        start = shape.edges[band]
        _write_band(shape, columns, index, band, scale * shape.weights[band], missed + start)
        missed_square += dot(missed + start, missed + start, shape.edges[band + 1] - start)
        error = error_term(math.sqrt(missed_square), reach) if fits else np.inf
        place = band * columns.capacity + index
        columns.coarse_error[place] = short_above(error)
        columns.coarse_tail[place] = short_above(tail_term(tails[band])) if fits else 0


@routine
def _tails(shape: Shape, coordinates: Pointer, last_tail: float, out: Pointer) -> None:
    """The tail at each stop."""
    square = last_tail * last_tail
    for band in range(shape.stop_count - 1, -1, -1):
        out[band] = math.sqrt(square)
        start = shape.edges[band]
        square += dot(coordinates + start, coordinates + start, shape.edges[band + 1] - start)


@kernel
def write_coarse(
    shape: np.ndarray, columns: np.ndarray, at: int, features: Packed, rotation: Rotation, threads: Threads
) -> None:
    """Write the coarse layer of the rows from index `at` on."""
    count = features.values.shape[0]
    job = share(threads, this_call())
    start = claim(job) * PIECE
    while start < count:
        for row in range(start, min(start + PIECE, count)):
            _write_coarse(Shape(shape), Columns(columns), at + row, features, rotation, row)
        start = claim(job) * PIECE
    collect(threads, job, np.int64(0))


@routine
def fine_query(
    shape: Shape,
    queries: Packed,
    rotation: Rotation,
    query: int,
    levels: int,
    zero: int,
    codes: Pointer,
    terms: QueryTerms,
) -> None:
    """A query's fine codes, within ±`levels`, and its terms for a scan that adds `zero` to rows' codes."""
    width = shape.fine_width
    missed = scratch(np.float64, MAX_DIM)
    radius, tail, _ = _coordinates(shape, queries, rotation, query, shape.fine_rotated, missed)
    step = quantise(missed, width, levels, codes)
    bound_query(shape.rule, codes, missed, width, step, radius, tail, terms)
    terms.shift = np.float32(-zero * np.float64(terms.total))
    if shape.own_codes:
        for i in range(width):
            missed[i] = codes[i]
        terms.bias -= terms.step * dot(shape.centre, missed, width)


@kernel
def coarse_queries(
    shape_bytes: np.ndarray, queries: Packed, rotation: Rotation, codes: np.ndarray, terms: np.ndarray
) -> None:
    """Each query's coarse codes, and its terms at each of MAX_STOPS stops."""
    shape = Shape(shape_bytes)
    width = shape.edges[shape.stop_count]
    missed = scratch(np.float64, MAX_DIM)
    tails = scratch(np.float64, MAX_STOPS)
    for query in range(queries.values.shape[0]):
        own_codes = pointer(codes, np.int8) + query * width
        radius, tail, _ = _coordinates(shape, queries, rotation, query, shape.rank, missed)
        _tails(shape, missed, tail, tails)
        step = quantise(missed, width, np.int64(FINE_LEVELS), own_codes)
        weighted_sum = 0.0
        for band in range(shape.stop_count):
            own_terms = QueryTerms(terms)[query * MAX_STOPS + band]
            stop = shape.edges[band + 1]
            bound_query(shape.rule, own_codes, missed, stop, step, radius, tails[band], own_terms)
            band_sum = 0
            for i in range(shape.edges[band], stop):
                band_sum += own_codes[i]
            weighted_sum += np.float64(shape.weights[band]) * band_sum
            own_terms.shift = np.float32(-_COARSE_ZERO * own_terms.step * weighted_sum)
