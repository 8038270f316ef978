"""The sieve's terms in the card's number formats. Every rounding here can only raise a key.

docs/kernels.md has the formats and the proof.
"""

from typing import NamedTuple

import numpy as np

from facesieve.engines.card.build import Build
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

    @classmethod
    def encode(cls, build: Build, rows: Rows, queries: Features, near_radius: float) -> "Queries":
        """`near_radius` is a radius that a sorter's worth of rows do not exceed. It only affects speed."""
        half = build.values == "float16"
        own_codes = half and rows.space.dtype == np.float16
        narrow, terms = bound_queries(rows.space, rows.centre, queries, 32767 if half else 127, own_codes)
        codes = np.zeros((len(narrow), rows.space.padded), narrow.dtype)
        codes[:, : narrow.shape[1]] = narrow

        # The unit is the query's step times a power of two, so S is the row's scale, shifted.
        steps, biases = terms[:, STEP], terms[:, BIAS]
        span = _HEADROOM * (terms[:, LENGTH] + terms[:, MISS] + near_radius) ** 2
        span += 2 * np.abs(np.where(biases < np.inf, biases, 0))
        base = np.where(steps > 0, steps, 1)
        shifts = np.frexp(span / base)[1] - 31
        units = np.ldexp(base, shifts)

        exact = np.empty((len(codes), 5))
        exact[:, 0] = np.ldexp(np.sign(steps), -shifts)  # the dot product takes this mantissa's place
        exact[:, 1] = np.ldexp(terms[:, CODE_SUM], -shifts)  # an offset may be negative, so this is exact
        exact[:, 2], exact[:, 3], exact[:, 4] = -1 / units, terms[:, LENGTH] / units, terms[:, MISS] / units
        exact[:, 2:] = np.nextafter(exact[:, 2:], np.inf)
        fractions, exponents = np.frexp(exact)
        exponents[:, 0] += _FACTOR_BITS - 1 + half * _HALF_DOT_BITS
        factors = np.empty((len(codes), 5, 2), np.int32)
        factors[..., 0] = np.ceil(fractions * 2.0**_FACTOR_BITS)
        factors[..., 1] = np.where(exact == 0, _NEGLIGIBLE, exponents - _FACTOR_BITS - _FLOAT32_BIAS)
        return cls(codes, factors, units, biases)

    def closeness(self, which: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """What `keys`, (len(which), n), are bounds of. The added 1 covers float64's rounding."""
        bounds = (keys + 1.0) * self.units[which, None] + self.biases[which, None]
        bounds[keys == KEY_MAX] = np.inf
        return bounds

    def floor_keys(self, which: np.ndarray, floors: np.ndarray) -> np.ndarray:
        """Keys below which `closeness` is below `floors`."""
        with np.errstate(over="ignore"):
            keys = np.floor((floors - self.biases[which]) / self.units[which]) - 2
        return np.minimum(np.maximum(keys, KEY_MIN), KEY_MAX).astype(np.int32)
