"""Integer dot products of queries with a strip of 32 rows. Every CPU runs this same source.

A batch takes WIDE queries at a time. While a routine multiplies, it fetches a later strip, so that memory
works too. When several groups of queries take turns on one strip, each fetches its share: its `Pace`.
"""

from typing import Any, NamedTuple

import numpy as np

from facesieve.engines.cpu.isa import (
    NIBBLE_STEPS,
    PATH,
    add_nibbles,
    add_outer,
    add_products,
    store_tile,
    transpose,
    weigh_tile,
    zero_tile,
)
from facesieve.native.jit import inline, routine, stay_apart
from facesieve.native.memory import LINE, Pointer, pointer, prefetch
from facesieve.native.vector import load, splat, total
from facesieve.sieve.layout import STRIP, WORD_CODES, Columns, Shape, band_codes

WIDE = PATH.queries
NARROW = 3 if WIDE > 2 else 1  # a batch up to this size goes one query at a time
FINE_ZERO = 128 - PATH.bias  # what these routines add to every fine code
_BLOCK = STRIP // 2  # rows in one vector of sums
_WIDE_VECTORS = 2 * WIDE
_NIBBLE_CODES = NIBBLE_STEPS * WORD_CODES
_NIBBLE_LINES = _NIBBLE_CODES * STRIP // 2 // LINE


class Pace(NamedTuple):
    """A part of a later strip to fetch, in 64ths of the strip."""

    start: int
    share: int


@inline
def pace_of(first_query: int, group: int, queries: int) -> Pace:
    """The part to fetch for the `group` of queries that starts with `first_query`."""
    share = min(LINE, (LINE * group + queries - 1) // queries)
    return Pace(first_query // group * share, share)


def _coarse_dots(vectors: int) -> Any:
    @routine
    def coarse_dots(
        shape: Shape,
        columns: Columns,
        bands: int,
        strip: int,
        later: int,
        pace: Pace,
        queries: Pointer,
        out: Pointer,
    ) -> None:
        """Write 32 sums in float32 for each query: those of the first `bands`, each times its weight."""
        stay_apart()
        stride = shape.edges[shape.stop_count]
        for band in range(bands):
            start = shape.edges[band]
            stop = shape.edges[band + 1]
            codes = band_codes(shape, columns, band, strip)
            lines = (stop - start) * STRIP // 2 // LINE
            ahead = band_codes(shape, columns, band, later) + lines * pace.start
            tile = zero_tile(vectors)
            for axis in range(start, stop, _NIBBLE_CODES):
                for _ in range(_NIBBLE_LINES):
                    prefetch(ahead)
                    ahead = ahead + pace.share
                tile = add_nibbles(tile, codes, queries + axis, stride)
                codes = codes + _NIBBLE_LINES * LINE
            weigh_tile(out, tile, shape.weights[band], band > 0)

    return coarse_dots


narrow_coarse_dots = _coarse_dots(2)
wide_coarse_dots = _coarse_dots(_WIDE_VECTORS)


@inline
def fine_dot(row: Pointer, width: int, query: Pointer, ahead: Pointer) -> int:
    """One row's sum with one query. It fetches the row at `ahead`."""
    sums = splat(np.int32(0), 16)
    for i in range(0, width, LINE):
        prefetch(ahead + i)
        sums = add_products(sums, load(row + i, LINE) ^ -128, load(query + i, LINE))
    return total(sums)


@routine
def interleave(rows: Pointer, width: int, out: Pointer) -> None:
    """A strip's fine codes as `wide_fine_dots` reads them: two blocks of rows, four codes at a time."""
    for block in range(0, STRIP * width, _BLOCK * width):
        for start in range(0, width, LINE):
            transpose(rows + (block + start), width, out + (block + start * _BLOCK))


@routine
def wide_fine_dots(
    interleaved: Pointer, width: int, later: Pointer, pace: Pace, queries: Pointer, out: Pointer
) -> None:
    """Write 32 sums for each of WIDE queries."""
    stay_apart()
    first = pointer(interleaved, np.uint8)
    second = first + _BLOCK * width
    ahead = later + STRIP * width // LINE * pace.start
    tile = zero_tile(_WIDE_VECTORS)
    for code in range(0, width, 4):
        for _ in range(2):
            prefetch(ahead)
            ahead = ahead + pace.share
        place = code * _BLOCK
        tile = add_outer(tile, load(first + place, LINE), load(second + place, LINE), queries + code, width)
    store_tile(out, tile)
