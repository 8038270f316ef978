"""The sieve's terms in the card's number formats. Every rounding here can only raise a key.

docs/kernels.md has the formats and the proof.
"""

import math
from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import Build
from facesieve.native.jit import inline, kernel
from facesieve.sieve import Rows, bound_queries
from facesieve.sieve.terms import (
    BIAS,
    CODE_SUM,
    ERROR,
    HALF_FRACTION_BITS,
    LENGTH,
    MISS,
    OFFSET,
    RADIUS,
    SCALE,
    STEP,
)
from facesieve.standard import Features

KEY_MIN, KEY_MAX = -(2**31), 2**31 - 1  # KEY_MAX stands for infinity

_HEADROOM = 256  # keys span this many times the squared distance within which a sorter's worth of rows lie
_FACTOR_BITS = 25
_FLOAT32_BIAS = 127 + 23  # a float32 is its 24-bit mantissa times 2**(exponent - this)
_HALF_DOT_BITS = 25 - HALF_FRACTION_BITS  # a half-precision lane drops the low 25 bits of its sums
_NEGLIGIBLE = -1024  # the exponent of a factor that is zero


def pack_terms(terms: np.ndarray) -> np.ndarray:
    """The sieve's float32 terms, (terms, rows), as the 16 bytes of each row: uint32 (rows, 4)."""
    bits = terms.view(np.uint32)
    exact = np.square(terms[RADIUS], dtype=np.float64) / 2
    square = exact.astype(np.float32)
    packed = np.empty((terms.shape[1], 4), np.uint32)
    packed[:, 0], packed[:, 1] = bits[SCALE], bits[OFFSET]
    packed[:, 2] = square.view(np.uint32) - (square > exact)  # down, since it is subtracted
    packed[:, 3] = (bits[RADIUS] + 0xFFFF) & 0xFFFF0000 | (bits[ERROR] + 0xFFFF) >> 16  # up, to bfloat16
    return packed


class Queries(NamedTuple):
    """Queries as a job carries them. A key k stands for the closeness `k * unit + bias`."""

    codes: np.ndarray  # int8 or int16 (queries, padded d)
    factors: np.ndarray  # int32 (queries, 5, 2): a mantissa and an exponent for each of a row's terms
    units: np.ndarray
    biases: np.ndarray
    widths: np.ndarray  # how far above a row's closeness a sound card's finite key can be

    @classmethod
    def encode(
        cls, build: Build, rows: Rows, queries: Features, near_radius: float, peaks: np.ndarray
    ) -> "Queries":
        """`near_radius` is a radius that a sorter's worth of rows do not exceed. It only affects speed.

        `peaks` is the largest size of each of the rows' four terms. It only affects `widths`.
        """
        half = build.values == "float16"
        own_codes = half and rows.space.dtype == np.float16
        narrow, terms = bound_queries(rows.space, rows.centre, queries, 32767 if half else 127, own_codes)
        codes = np.zeros((len(narrow), rows.space.padded), narrow.dtype)
        codes[:, : narrow.shape[1]] = narrow
        count = len(codes)
        encoded = cls(
            codes, np.empty((count, 5, 2), np.int32), np.empty(count), terms[:, BIAS], np.empty(count)
        )
        _encode(
            terms, half * _HALF_DOT_BITS, near_radius, peaks, encoded.factors, encoded.units, encoded.widths
        )
        return encoded

    def closeness(self, which: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """What `keys`, (len(which), n), are bounds of. The added 1 covers float64's rounding."""
        bounds = np.empty(keys.shape)
        _closeness(self.units, self.biases, which, keys, bounds)
        return bounds

    def floor_keys(self, which: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Keys below which `closeness` is below `floors`."""
        keys = np.empty(len(which), np.int32)
        _floor_keys(self.units, self.biases, which, floors, keys)
        return keys


@kernel
def _closeness(
    units: np.ndarray, biases: np.ndarray, which: np.ndarray, keys: np.ndarray, bounds: np.ndarray
) -> None:
    for i in range(len(which)):
        for n in range(keys.shape[1]):
            key = keys[i, n]
            bounds[i, n] = np.inf if key == KEY_MAX else (key + 1.0) * units[which[i]] + biases[which[i]]


@kernel
def _floor_keys(
    units: np.ndarray, biases: np.ndarray, which: np.ndarray, floors: np.ndarray, keys: np.ndarray
) -> None:
    for i in range(len(which)):
        key = np.floor((floors[i] - biases[which[i]]) / units[which[i]]) - 2
        keys[i] = min(key, KEY_MAX) if key > KEY_MIN else KEY_MIN


@kernel
def _encode(
    terms: np.ndarray,
    dropped_bits: int,
    near_radius: float,
    peaks: np.ndarray,
    factors: np.ndarray,
    units: np.ndarray,
    widths: np.ndarray,
) -> None:
    for i in range(len(terms)):
        step, length, miss, bias = terms[i, STEP], terms[i, LENGTH], terms[i, MISS], terms[i, BIAS]

        # The unit is the query's step times a power of two, so S is the row's scale, shifted.
        span = _HEADROOM * (length + miss + near_radius) ** 2 + (2 * abs(bias) if bias < np.inf else 0.0)
        base = step if step > 0 else 1.0
        shift = math.frexp(span / base)[1] - 31
        units[i] = unit = math.ldexp(base, shift)

        exact = (
            math.ldexp(np.sign(step), -shift),  # the dot product takes this mantissa's place
            math.ldexp(terms[i, CODE_SUM], -shift),  # an offset may be negative, so this is exact
            np.nextafter(-1 / unit, np.inf),
            np.nextafter(length / unit, np.inf),
            np.nextafter(miss / unit, np.inf),
        )
        for n in range(5):
            fraction, exponent = math.frexp(exact[n])
            exponent += 0 if n else _FACTOR_BITS - 1 + dropped_bits
            factors[i, n, 0] = math.ceil(fraction * 2.0**_FACTOR_BITS)
            factors[i, n, 1] = exponent - _FACTOR_BITS - _FLOAT32_BIAS if exact[n] else _NEGLIGIBLE
        widths[i] = _width(terms[i], factors[i], unit, dropped_bits, peaks)


@inline
def _width(
    query: np.ndarray, factors: np.ndarray, unit: float, dropped_bits: int, peaks: np.ndarray
) -> float:
    """The most by which a key can exceed the closeness, or infinity if some row's key may saturate."""
    scale, error, radius = peaks[SCALE], peaks[ERROR], peaks[RADIUS]
    square = (radius + query[LENGTH] + query[MISS]) ** 2  # no row is farther from the query than its root
    if not square < 2.0**30 * unit:
        return np.inf
    for n, term in enumerate((scale, peaks[OFFSET], radius * radius / 2, error, radius)):
        if term and math.frexp(term)[1] + 127 + factors[n, 1] > 0:  # one above its exponent in float32
            return np.inf
    dot_step = math.ldexp(scale * query[STEP], dropped_bits + 1) if dropped_bits else 0.0
    rounding = 2.0**-16 * square + 2.0**-34 + 16 * unit + dot_step
    return 2.1 * (error * query[LENGTH] + radius * query[MISS]) + rounding
