"""Rows and queries in the card's fixed-point numbers. Every rounding here can only raise a key.

docs/kernels.md has the formats and the proof, and hls/key.h is the other side. Codes count from −127 to 127
in both kinds of build. In a float16 build they have fractions too, and are stored times 256.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import MAX_DIM, Build, Shape
from facesieve.native.jit import inline, kernel
from facesieve.native.memory import Pointer, pointer, scratch
from facesieve.sieve import Axes, Projection, project
from facesieve.sieve.bound import peak
from facesieve.sieve.projection import norm
from facesieve.standard import Features, Space

KEY_MIN, KEY_MAX = -32767, 32767  # KEY_MAX stands for infinity
SCALE, SQUARE, TAIL, ERROR = range(4)  # a row's terms
PER_SQUARE, PER_TAIL, PER_ERROR, STRAY_KEY = range(4)  # a query's factors
STRAY = 0x8000  # in place of the error, for a row that does not fit the terms
TERM_STEPS = 2**16  # a term counts in steps of this share of the reach

_LEVELS = 127
_KEY_STEP = 2**18  # a key counts in steps of this much of the card's sum
_HALF_GAIN = 256
_HALF_RESOLUTION = 2.0**-10  # of a float16 value, once the lane has unpacked it
_ROUNDING = 2.0**-36  # of a squared length: far more than float64 can lose, here or in the true distance

# About the share of a vector's length that its codes miss. Any value gives a bound, and this a tight one.
CODE_ERROR = {"int8": 2.0**-7, "float16": 2.0**-14}


class Extremes(NamedTuple):
    """What queries must know of some rows."""

    tail: float = 0.0  # the largest of that term
    error: float = 0.0
    stray_radius: float = math.inf  # the least of any stray

    def join(self, other: "Extremes") -> "Extremes":
        stray_radius = min(self.stray_radius, other.stray_radius)
        return Extremes(max(self.tail, other.tail), max(self.error, other.error), stray_radius)


class Queries(NamedTuple):
    """Queries as a job carries them. A key k stands for the closeness `k * unit + bias`."""

    codes: np.ndarray  # int8 or int16 (queries, values in a row)
    factors: np.ndarray  # int32 (queries, 4)
    units: np.ndarray
    biases: np.ndarray
    widths: np.ndarray  # how far above a row's closeness a sound card's key can be, unless it is clamped

    def floor_keys(self, which: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """For the queries `which`, the keys below which a row is below their `floors`."""
        keys = np.empty(len(which), np.int32)
        _floor_keys(self.units, self.biases, which, floors, keys)
        return keys

    def bounds(
        self, which: np.ndarray, keys: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The closeness that `keys[i, :counts[i]]` stand for, then NaN; and how loose each list's may be."""
        bounds, widths = np.empty(keys.shape), self.widths[which]
        _bounds(self.units, self.biases, self.factors, which, keys, counts, bounds, widths)
        return bounds, widths


@dataclass(frozen=True)
class Codebook:
    """How one gallery is encoded. Any choice gives exact results, and survey.py makes a quick one."""

    build: Build
    space: Space
    axes: Axes
    width: int | None  # the axes in use, or None for the rows' own coordinates
    reach: float  # the radius that the terms can express. A row beyond it is a stray.
    typical: float  # the radius of most rows, from 1/16 to 1/2 of the reach

    @cached_property
    def shape(self) -> Shape:
        return Shape.holding(self.build, self.width or self.space.dim)

    def encode_rows(self, features: Features) -> tuple[np.ndarray, np.ndarray, Extremes]:
        """Codes as the lanes read them, uint16 terms (rows, 4), and their extremes."""
        codes = self._blank_codes(len(features))
        terms = np.zeros((len(features), 4), np.uint16)
        rows = project(self.space, self.axes, features, self.width)
        extremes = _encode_rows(rows, self.reach, CODE_ERROR[self.build.values], codes, terms)
        return codes, terms, Extremes(*extremes)

    def encode_queries(self, features: Features, extremes: Extremes) -> Queries:
        count = len(features)
        factors = np.empty((count, 4), np.int32)
        encoded = Queries(
            self._blank_codes(count), factors, np.empty(count), np.empty(count), np.empty(count)
        )
        _encode_queries(
            project(self.space, self.axes, features, self.width),
            self.reach,
            self.typical,
            CODE_ERROR[self.build.values],
            self.space.metric != "euclidean",
            extremes,
            encoded,
        )
        return encoded

    def _blank_codes(self, count: int) -> np.ndarray:
        return np.zeros((count, self.shape.values), np.int8 if self.build.values == "int8" else np.int16)


@inline
def _load(projection: Projection, row: int, gain: float, out: Pointer, size: int) -> None:
    """A feature's coordinates times `gain`, padded with zeros to `size`."""
    width = projection.coordinates.shape[1]
    coordinates = pointer(projection.coordinates, np.float64) + row * width
    for i in range(width):
        out[i] = coordinates[i] * gain
    for i in range(width, size):
        out[i] = 0.0


@inline
def _round_to_integers(vector: Pointer, size: int, step: float, codes: Pointer) -> None:
    """Write `vector` as whole numbers of steps, and leave in it what those miss."""
    per_step = 1 / step
    for i in range(size):
        code = np.rint(vector[i] * per_step)
        codes[i] = np.int32(code)
        vector[i] -= code * step


@inline
def _round_to_halves(vector: Pointer, size: int, step: float, codes: Pointer) -> None:
    """The same, in the bits of float16 values that the lane unpacks exactly."""
    per_step = 1 / step
    for i in range(size):
        fixed = np.rint(vector[i] * per_step / _HALF_RESOLUTION) * _HALF_RESOLUTION
        bits = (np.float32(fixed).view(np.uint32) + 0x1000) & 0xFFFFE000  # to 11 significant bits
        unsigned = ((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10)  # with float16's exponent bias
        codes[i] = (bits >> 31 << 15 | unsigned) if fixed else 0
        vector[i] -= np.uint32(bits).view(np.float32) * step


@kernel
def _encode_rows(
    rows: Projection, reach: float, code_error: float, codes: np.ndarray, terms: np.ndarray
) -> tuple[float, float, float]:
    """Fills in `codes` and `terms`, which start as zeros. Returns the fields of their `Extremes`."""
    count, size = codes.shape
    vector = scratch(np.float64, MAX_DIM)
    gain = TERM_STEPS / reach  # so that lengths here count in a term's steps
    largest_tail = largest_error = 0.0
    stray_radius = np.inf
    for row in range(count):
        radius = rows.radius[row]
        if math.isnan(radius):  # an erased row has no direction
            continue
        _load(rows, row, gain, vector, size)
        scale = max(1.0, np.ceil(peak(vector, size)))
        square = np.floor((radius * gain) ** 2 / TERM_STEPS)
        tail = np.ceil(rows.tail[row] * gain)
        if not (scale < TERM_STEPS and square < TERM_STEPS and tail < TERM_STEPS):
            terms[row, ERROR] = STRAY
            stray_radius = min(stray_radius, radius)
            continue

        length = norm(vector, size)
        own_codes = pointer(codes, codes.dtype.type) + row * size
        if codes.itemsize == 1:
            _round_to_integers(vector, size, scale / _LEVELS, own_codes)
        else:
            _round_to_halves(vector, size, scale / _LEVELS / _HALF_GAIN, own_codes)
        # Each of at most 1,024 codes misses by at most scale/254, so this stays below STRAY.
        error = np.ceil(math.sqrt(norm(vector, size) ** 2 + (code_error * length) ** 2))
        terms[row, SCALE] = scale
        terms[row, SQUARE] = square
        terms[row, TAIL] = tail
        terms[row, ERROR] = error
        largest_tail = max(largest_tail, tail)
        largest_error = max(largest_error, error)
    return largest_tail, largest_error, stray_radius


@kernel
def _encode_queries(
    queries: Projection,
    reach: float,
    typical: float,
    code_error: float,
    normalised: bool,
    extremes: Extremes,
    out: Queries,
) -> None:
    count, size = out.codes.shape
    vector = scratch(np.float64, MAX_DIM)
    term_step = reach / TERM_STEPS
    for query in range(count):
        radius = queries.radius[query]
        _load(queries, query, 1.0, vector, size)

        # The step sets the key's unit, and so it must leave room for the key of any typical row.
        typical_span = typical * (radius + typical / 2)
        least_step = typical_span / KEY_MAX / _KEY_STEP * _LEVELS / term_step
        step = max(peak(vector, size) / _LEVELS, least_step)
        sum_unit = term_step / _LEVELS * step  # the closeness that 1 in the card's sum is worth
        unit = sum_unit * _KEY_STEP

        length = norm(vector, size)
        own_codes = pointer(out.codes, out.codes.dtype.type) + query * size
        _round_to_integers(vector, size, step if out.codes.itemsize == 1 else step / _HALF_GAIN, own_codes)
        miss = norm(vector, size)
        code_length = length + miss  # at most

        per_square = -np.floor(reach * term_step / 2 / sum_unit)
        per_tail = np.ceil(queries.tail[query] * term_step / sum_unit)
        per_error = np.ceil(math.sqrt(code_length**2 + (miss / code_error) ** 2) * term_step / sum_unit)
        rounding = _ROUNDING * ((reach + radius) ** 2 + normalised)
        gap = extremes.stray_radius - radius  # no stray is nearer than this
        stray_key = np.ceil((radius**2 - gap**2) / 2 / unit) if gap > 0 else KEY_MAX

        out.factors[query, PER_SQUARE] = per_square
        out.factors[query, PER_TAIL] = per_tail
        out.factors[query, PER_ERROR] = per_error
        out.factors[query, STRAY_KEY] = min(max(stray_key, KEY_MIN), KEY_MAX)
        out.units[query] = unit
        out.biases[query] = rounding - radius**2 / 2

        # What Cauchy–Schwarz adds, the truth may also lack. The square, its factor, a float16 dot product
        # and the key each round by at most one of their steps.
        slack = 2 * (extremes.tail * per_tail + extremes.error * per_error)
        steps = -per_square + 2 * TERM_STEPS + _KEY_STEP
        out.widths[query] = (slack + steps) * sum_unit + 2 * rounding


@kernel
def _floor_keys(
    units: np.ndarray, biases: np.ndarray, which: np.ndarray, floors: np.ndarray, keys: np.ndarray
) -> None:
    for i, query in enumerate(which):
        key = np.floor((floors[query] - biases[query]) / units[query])
        keys[i] = min(max(key, KEY_MIN), KEY_MAX)


@kernel
def _bounds(
    units: np.ndarray,
    biases: np.ndarray,
    factors: np.ndarray,
    which: np.ndarray,
    keys: np.ndarray,
    counts: np.ndarray,
    bounds: np.ndarray,
    widths: np.ndarray,
) -> None:
    for i, query in enumerate(which):
        for n in range(counts[i]):
            key = keys[i, n]
            bounds[i, n] = np.inf if key == KEY_MAX else key * units[query] + biases[query]
            if key == KEY_MIN or key == factors[query, STRAY_KEY]:
                widths[i] = np.inf
        bounds[i, counts[i] :] = np.nan
