"""Integer dot products of queries with a strip of 32 rows. Every CPU runs this same source.

Sums are of the bytes as stored, 128 above the codes; the scan takes that off afterwards.
"""

import numpy as np

from facesieve.engines.cpu.isa import PATH, add_outer, add_products, store_tile, transpose, zero_tile
from facesieve.native.jit import inline, routine, stay_apart
from facesieve.native.memory import LINE, Pointer, prefetch, scratch
from facesieve.native.vector import Vector, load, splat, store, total
from facesieve.sieve.planes import BLOCK

STRIP = 2 * BLOCK
WIDE = PATH.queries
_WIDE_VECTORS = 2 * WIDE


@inline
def _fetch(ahead: Pointer, step: int, pace: int) -> None:
    prefetch(ahead + 2 * step * pace)
    prefetch(ahead + (2 * step + 1) * pace)


@inline
def _high_step(high: Pointer, steps: int, step: int) -> tuple[Vector, Vector]:
    return load(high + step * LINE, LINE), load(high + (steps + step) * LINE, LINE)


@routine
def wide_high_dots(
    high: Pointer, width: int, queries: Pointer, out: Pointer, ahead: Pointer, pace: int
) -> None:
    """Write 32 sums over the high plane for each of WIDE queries, whose codes are woven by fours.

    Meanwhile it prefetches `pace / 64` of a strip at `ahead`, so that memory works while the multipliers do.
    """
    stay_apart()
    tile, steps = zero_tile(_WIDE_VECTORS), width >> 3
    for step in range(steps):
        _fetch(ahead, step, pace)
        first, second = _high_step(high, steps, step)
        tile = add_outer(tile, first & 0xF0, second & 0xF0, queries + step * WIDE)
        tile = add_outer(tile, first << 4, second << 4, queries + (steps + step) * WIDE)
    store_tile(out, tile)


@routine
def narrow_high_dots(
    high: Pointer, width: int, query: Pointer, out: Pointer, ahead: Pointer, pace: int
) -> None:
    """`wide_high_dots` for one query. Each half of a byte has its own sums, so that neither waits."""
    stay_apart()
    upper, lower, steps = zero_tile(2), zero_tile(2), width >> 3
    for step in range(steps):
        _fetch(ahead, step, pace)
        first, second = _high_step(high, steps, step)
        upper = add_outer(upper, first & 0xF0, second & 0xF0, query + step)
        lower = add_outer(lower, first << 4, second << 4, query + (steps + step))
    store_tile(out, (upper[0] + lower[0], upper[1] + lower[1]))


@routine
def joined_dots(
    rows: Pointer, width: int, queries: Pointer, out: Pointer, ahead: tuple[Pointer, Pointer], pace: int
) -> None:
    """`wide_high_dots` for a joined strip. It prefetches one plane and then the other, since memory is
    fastest in a single stream."""
    stay_apart()
    tile, steps = zero_tile(_WIDE_VECTORS), width >> 3
    for plane in ahead:
        for step in range(steps):
            _fetch(plane, step, pace)
            first, second = load(rows + step * 2 * LINE, LINE), load(rows + (step * 2 + 1) * LINE, LINE)
            tile = add_outer(tile, first, second, queries + step * WIDE)
        rows, queries = rows + steps * 2 * LINE, queries + steps * WIDE
    store_tile(out, tile)


@routine
def join(high: Pointer, low: Pointer, width: int, out: Pointer) -> None:
    """Join a strip's two planes into whole bytes: four codes of all 32 rows, then the next four."""
    half, turned = width >> 1, scratch(np.uint8, 1024)
    for block in range(2):
        for start in range(0, half, LINE):
            transpose(low + (block * BLOCK * half + start), half, turned)
            source, target = high + (block * half + start) * BLOCK, out + (start * STRIP + block * LINE)
            for i in range(BLOCK):
                upper, lower = load(source + i * LINE, LINE), load(turned + i * LINE, LINE)
                store(target + i * 2 * LINE, upper & 0xF0 | lower >> 4)
                store(target + (i * 2 * LINE + half * STRIP), upper << 4 | lower & 0x0F)


@inline
def low_dot(low: Pointer, width: int, query: Pointer, ahead: Pointer) -> int:
    """What one row's low plane adds to its sum with a query. It prefetches the row at `ahead`."""
    half, first, second = width >> 1, splat(np.int32(0), 16), splat(np.int32(0), 16)
    for i in range(0, half, LINE):
        prefetch(ahead + i)
        nibbles = load(low + i, LINE)
        first = add_products(first, nibbles >> 4, load(query + i, LINE))
        second = add_products(second, nibbles & 0x0F, load(query + (half + i), LINE))
    return total(first + second)
