"""A segment's columns as kernels see them, and the two 4-bit planes that hold the codes.

Codes are stored plus 128. Byte i of a row's plane has four bits of code i in its upper half, and four bits
of code i + width/2 in its lower half. The low plane keeps each row together, so one row is cheap to fetch.
The high plane interleaves blocks of 16 rows, four bytes at a time, so one vector load serves 16 rows and
their dot products never have to be summed across lanes.
"""

from typing import NamedTuple

import numpy as np

from facesieve.native.jit import inline, routine
from facesieve.native.memory import LINE, Pointer, pointer, prefetch, scratch
from facesieve.native.vector import Vector, convert, gather, load, store
from facesieve.standard import MAX_DIM
from facesieve.standard.distance import LEAD, Rule, restore
from facesieve.standard.features import INT8

BLOCK = 16


class Columns(NamedTuple):
    """A line of `Rows.table`, with its addresses as pointers."""

    high: Pointer
    low: Pointer
    terms: Pointer  # float32 (5, capacity)
    scalars: Pointer  # float32 (2, capacity): the user's scale and offset
    peaks: Pointer  # the int8 value that a code of 127 stands for
    originals: Pointer
    kind: int
    capacity: int
    start: int
    length: int


KIND, START, FIELDS = Columns._fields.index("kind"), Columns._fields.index("start"), len(Columns._fields)


@inline
def columns_at(line: Pointer) -> Columns:
    return Columns(
        pointer(line[0], np.uint8),
        pointer(line[1], np.uint8),
        pointer(line[2], np.float32),
        pointer(line[3], np.float32),
        pointer(line[4], np.uint8),
        pointer(line[5], np.uint8),
        line[6],
        line[7],
        line[8],
        line[9],
    )


@inline
def _high_words(columns: Columns, width: int, index: int) -> Pointer:
    """The first four high bytes of a row. The others follow at every 16th word."""
    return pointer(columns.high, np.uint32) + ((index & -BLOCK) * (width >> 3) + (index & (BLOCK - 1)))


@inline
def write_codes(columns: Columns, width: int, index: int, codes: Pointer) -> None:
    half = width >> 1
    high, low = scratch(np.uint8, MAX_DIM), columns.low + index * half
    for i in range(half):
        first, second = codes[i] + 128, codes[half + i] + 128
        high[i], low[i] = first & 0xF0 | second >> 4, first << 4 | second & 0x0F
    words = _high_words(columns, width, index)
    for i in range(half >> 2):
        words[i * BLOCK] = pointer(high, np.uint32)[i]


@inline
def _shrink(stored: Vector, factor: int) -> Vector:
    """round(code × factor / 2**14), in the steps that CPUs have for 16-bit numbers."""
    eightfold = convert(convert(stored - 128, np.int16) << 3, np.int32)
    return convert((convert(eightfold * factor >> 16, np.int16) + 1) >> 1, np.int8)


@routine
def read_codes(columns: Columns, width: int, index: int, peak: int, out: Pointer) -> None:
    """A row's int8 values, from its codes. A `peak` of 127 gives the codes themselves."""
    half, high = width >> 1, pointer(_high_words(columns, width, index), np.uint8)
    # A code's rounding moves the product by at most 0.4961, and this factor's by at most 0.0039.
    factor = np.int16((32768 * peak + 127) // 254)
    for i in range(0, half, LINE):
        upper, lower = gather(high + i * BLOCK, LINE), load(columns.low + (index * half + i), LINE)
        store(out + i, _shrink(upper & 0xF0 | lower >> 4, factor))
        store(out + (half + i), _shrink(upper << 4 | lower & 0x0F, factor))


@inline
def _stored_at(rule: Rule, columns: Columns, index: int) -> Pointer:
    """Where the bulk of a row lies."""
    if columns.kind == INT8:
        return columns.low + index * (rule.width >> 1)
    return columns.originals + index * rule.dim * (8 >> columns.kind)


@inline
def restore_stored(rule: Rule, columns: Columns, index: int, out: Pointer, ahead: Pointer) -> float:
    """`restore` for a stored row."""
    values = _stored_at(rule, columns, index)
    if columns.kind == INT8:
        values = scratch(np.uint8, MAX_DIM)
        read_codes(columns, rule.width, index, np.int64(columns.peaks[index]), pointer(values, np.int8))
    scale, offset = np.float64(columns.scalars[index]), np.float64(columns.scalars[columns.capacity + index])
    return restore(rule, values, columns.kind, scale, offset, out, ahead)


@inline
def prefetch_stored(rule: Rule, columns: Columns, index: int) -> Pointer:
    """Start reading the scattered parts of a row, and return where the rest lies."""
    prefetch(columns.scalars + index)
    prefetch(columns.scalars + (columns.capacity + index))
    if columns.kind == INT8:
        prefetch(columns.peaks + index)
        for i in range(rule.width >> 3):
            prefetch(_high_words(columns, rule.width, index) + i * BLOCK)
    return _stored_at(rule, columns, index)


@inline
def prefetch_later(rule: Rule, columns: Columns, index: int) -> Pointer:
    """`prefetch_stored` for rows that are read in order: for what lies a little way past this one."""
    half = rule.width >> 1
    for at in range(index * half, (index + (columns.kind == INT8)) * half, LINE):
        prefetch(columns.high + (at + LEAD))
    return _stored_at(rule, columns, index) + LEAD
