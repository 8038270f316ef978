"""What a sketch holds, and where: the one table of its columns.

A sketch has up to two layers of codes, and the same bound serves both.

- **Fine** codes have 8 bits. A row's lie together, so that one row is cheap to fetch. They are along the
  axes if those are few, and otherwise in the row's own coordinates. An int8 row is its own fine codes.
- **Coarse** codes have 4 bits, and only a large gallery has them. They are along the axes, if there are any.
  Each band has a column, so a scan reads only the bands that it needs. A column interleaves a strip of rows,
  four bytes at a time: one vector load then serves many rows, and no sum has to be taken across lanes.
  Byte i of those four has code i of eight in its upper half, and code i + 4 in its lower half.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline
from facesieve.native.memory import LINE, Pointer
from facesieve.native.records import Bytes, Float32s, Float64s, Int8s, Int64s, Record, UInt16s
from facesieve.sieve.axes import AXIS_STEP, LARGE_ROWS, Axes
from facesieve.standard import Space
from facesieve.standard.distance import Rule

STRIP = 32  # rows that a scan takes at a time
WORD_CODES = 8  # coarse codes in four bytes
MAX_STOPS = 3
_LEAST_WEIGHT = 1 / 16
_FEW_AXES = 2 / 3  # of the dimension: both layers together then take no more than a byte for each value


class Shape(Record):
    """What kernels need to know of every sketch with the same axes."""

    rule: Rule
    centre: Float64s
    rank: int
    fine_width: int
    fine_rotated: int
    own_codes: int  # whether the fine codes are the rows themselves
    stop_count: int  # 0 if there are no coarse codes
    edges: Int64s  # band i has the axes from edges[i] to edges[i + 1]
    weights: Float32s  # a band's step is its row's scale times this, which is at most 1


class FineTerms(Record):
    scale: np.float32
    offset: np.float32
    error: np.float32
    tail: np.float32


class Columns(Record):
    """The addresses of one sketch's columns. A column's parts lie one after another."""

    capacity: int
    fine_codes: Int8s
    fine_terms: FineTerms
    radius: Float32s
    coarse_codes: Bytes  # a part for each band
    coarse_scale: UInt16s  # this and the next two are the upper halves of float32 numbers
    coarse_error: UInt16s  # a part for each stop
    coarse_tail: UInt16s  # a part for each stop
    checksum: Bytes


class Column(NamedTuple):
    name: str  # its field in `Columns`
    dtype: type
    widths: tuple[int, ...]  # for each of its parts, the numbers that a row has there
    lanes: int = 1  # rows that are interleaved


class Layout:
    """The columns of every sketch of one space along one set of axes."""

    def __init__(self, space: Space, axes: Axes) -> None:
        fine_rotated = space.dtype != np.int8 and 0 < axes.rank <= _FEW_AXES * space.dim
        own_codes = space.dtype == np.int8 and space.dim % LINE == 0
        self.own_codes = own_codes
        self.fine_width = _round_up(axes.rank if fine_rotated else space.dim, LINE)
        self.stops: tuple[int, ...] = ()
        if axes.rows >= LARGE_ROWS:
            self.stops = axes.stops or (_round_up(space.dim, AXIS_STEP),)
        bands = [stop - start for start, stop in pairwise((0, *self.stops))]
        one_for_each_stop = (1,) * len(bands)
        self.columns = (
            Column("fine_codes", np.uint32, () if own_codes else (self.fine_width // 4,)),
            Column("fine_terms", np.uint32, (FineTerms.dtype.itemsize // 4,)),
            Column("radius", np.uint32, (1,)),
            Column("coarse_codes", np.uint32, tuple(band // WORD_CODES for band in bands), STRIP),
            Column("coarse_scale", np.uint16, one_for_each_stop[:1]),
            Column("coarse_error", np.uint16, one_for_each_stop),
            Column("coarse_tail", np.uint16, one_for_each_stop),
            Column("checksum", np.uint32, (1,)),
        )
        self.row_bytes = sum(np.dtype(each.dtype).itemsize * sum(each.widths) for each in self.columns)

        self._centre = axes.centre
        self._edges = np.array([0, *self.stops], np.int64)
        self.weights = _weights(bands, axes.tails)
        self.shape = Shape.new(
            rule=space.rule,
            centre=self._centre,
            rank=axes.rank,
            fine_width=self.fine_width,
            fine_rotated=fine_rotated,
            own_codes=own_codes,
            stop_count=len(self.stops),
            edges=self._edges,
            weights=self.weights,
        ).view(np.uint8)


def _round_up(number: int, step: int) -> int:
    return math.ceil(number / step) * step


def _weights(bands: list[int], tails: tuple[float, ...]) -> np.ndarray:
    """Each band's spread, as a share of the largest."""
    if not tails:
        return np.ones(1, np.float32)
    energies = np.maximum(-np.diff([1.0, *tails]), 1e-9)
    spreads = np.sqrt(energies / bands)
    return np.maximum(spreads / spreads.max(), _LEAST_WEIGHT).astype(np.float32)


@inline
def band_codes(shape: Shape, columns: Columns, band: int, strip: int) -> Pointer:
    """The coarse codes of one band, for the strip whose first row is `strip`."""
    start = shape.edges[band]
    width = shape.edges[band + 1] - start
    return columns.coarse_codes + ((start * columns.capacity + width * strip) >> 1)


@inline
def from_short(bits: int) -> np.float32:
    """The float32 whose upper half is `bits`."""
    return np.uint32(bits << 16).view(np.float32)


@inline
def short_above(value: float) -> int:
    """The upper half of a float32 that is not below `value`, which is positive, less one rounding."""
    return (int(np.float32(value).view(np.uint32)) + 0xFFFF) >> 16
