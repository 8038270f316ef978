"""Each row's two checksums, of its feature and of its labels, and the kernel that reads only sound rows.

A checksum is never zero, so an erased row fails too. It does not depend on where the row lies.
"""

from hashlib import shake_128
from typing import Any, NamedTuple

import numpy as np

from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import Pointer, pointer

Word = np.uint64

BLANK = b"[null,null,{}]"  # the record of a row that has none
DAMAGED = -1

_BLOCK = 256  # words
_KEYS = np.frombuffer(shake_128(b"facesieve").digest(8 * _BLOCK), "<u8")
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_BYTE = np.uint64(8)
_BLANK = np.frombuffer(BLANK, np.uint8)
_NEWLINE = ord("\n")


@inline
def _stir(total: Word, word: Word) -> Word:
    total = (np.uint64(total) ^ np.uint64(word)) * _ODD
    return total ^ total >> _HALF


@routine
def _fold(total: Word, data: Pointer, size: int) -> Word:
    """Stir `size` bytes into a total. A block is summed first, as vectors can do at memory's speed."""
    words = pointer(data, np.uint64)
    count = size >> 3
    start = 0
    while start < count:
        block = np.uint64(0)
        for i in range(min(_BLOCK, count - start)):
            word = words[start + i]
            keyed = word ^ _KEYS[i]
            block += word + (keyed & _LOW) * (keyed >> _HALF)
        total = _stir(total, block)
        start += _BLOCK
    rest = np.uint64(size)
    for i in range(8 * count, size):
        rest = rest << _BYTE | data[i]
    return _stir(total, rest)


@inline
def _finish(total: Word) -> np.uint32:
    return np.uint32(total >> _HALF) | np.uint32(1)


@inline
def _feature_sum(values: np.ndarray, scale: np.ndarray, offset: np.ndarray, row: int) -> np.uint32:
    if not 0 <= row < values.shape[0]:
        return np.uint32(0)
    total = _stir(_stir(_ODD, pointer(scale, np.uint32)[row]), pointer(offset, np.uint32)[row])
    size = values.shape[1]
    return _finish(_fold(total, pointer(values, np.uint8) + row * size, size))


class _Span(NamedTuple):
    """Some bytes. Labels may be zeroed while they are being read, so a span is taken just once."""

    data: Pointer
    size: int  # negative if the labels point out of bounds


@inline
def _span(column: np.ndarray, start: int, stop: int) -> _Span:
    size = (stop - start) * column.itemsize if 0 <= start <= stop <= column.size else -1
    return _Span(pointer(column, np.uint8) + start * column.itemsize, size)


@inline
def _label_sum(id: int, labels: Any, record: _Span, marks: _Span) -> np.uint32:
    if record.size < 0 or marks.size < 0:
        return np.uint32(0)
    total = _stir(_stir(_stir(_ODD, id), labels.subject), labels.group)
    total = _fold(total, marks.data, marks.size)
    return _finish(_fold(total, record.data, record.size))


@kernel
def checksums(
    rows: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
    offset: np.ndarray,
    places: np.ndarray,
    heads: np.ndarray,
    labels: np.ndarray,
    text: np.ndarray,
    marks: np.ndarray,
    out: np.ndarray,
    lines: np.ndarray,
) -> int:
    """Work out some rows' checksums, and copy their ids and records. Return DAMAGED if a stored one differs.

    Row i lies at `rows[i]` in `values` (as bytes), `scale` and `offset`, and at `places[i]` in `heads` and
    `labels`. With no `rows` the features are left out. `out[i]` gets the head that the row should have, with
    a checksum of zero for whatever is out of bounds. If the gallery has text, `lines` gets a line of JSON for
    each row, as far as they fit, and the bytes that they all need are returned.

    It is one kernel so that a search pays for one call, and a first run for one compilation.
    """
    sound = True
    size = 0
    for i in range(places.size):
        if not 0 <= places[i] < min(heads.size, labels.size):
            return DAMAGED
        head = heads[places[i]]
        own = labels[places[i]]
        record = _span(text, own.text_start, own.text_stop)
        if text.size:  # copied first, so that an erasure that spoils the copy spoils the checksum too
            size = _copy_line(record, lines, size)
        out[i].id = head.id
        out[i].label_sum = _label_sum(out[i].id, own, record, _span(marks, own.marks_start, own.marks_stop))
        out[i].feature_sum = _feature_sum(values, scale, offset, rows[i]) if rows.size else head.feature_sum
        sound &= out[i].label_sum == head.label_sum != 0 and out[i].feature_sum == head.feature_sum
    return size if sound else DAMAGED


@inline
def _copy_line(record: _Span, lines: np.ndarray, at: int) -> int:
    """Write a line from `at` on, if it fits, and return where it ends."""
    source = record if record.size > 0 else _Span(pointer(_BLANK, np.uint8), _BLANK.size)
    end = at + source.size + 1
    if end <= lines.size:
        line = pointer(lines, np.uint8) + at
        for i in range(source.size):
            line[i] = source.data[i]
        line[source.size] = _NEWLINE
    return end


@kernel
def fingerprints(heads: np.ndarray, labels: np.ndarray, text: np.ndarray, out: np.ndarray) -> None:
    """64 bits for each row that are the same in any gallery: marks and groups, which differ, play no part."""
    for i in range(heads.size):
        record = _span(text, labels[i].text_start, labels[i].text_stop)
        total = _stir(_stir(_ODD, heads[i].id), heads[i].feature_sum)
        out[i] = _fold(total, record.data, max(0, record.size))
