"""Each row's two checksums, of its feature and of its labels, and the kernel that reads only sound rows.

A checksum is never zero, so an erased row fails too. It does not depend on where the row lies.
"""

from hashlib import shake_128

import numpy as np

from facesieve.native.jit import inline, kernel, routine
from facesieve.native.memory import Pointer, pointer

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
def _stir(total: int, word: int) -> int:
    total = (np.uint64(total) ^ np.uint64(word)) * _ODD
    return total ^ total >> _HALF


@routine
def _fold(total: int, data: Pointer, size: int) -> int:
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
def _finish(total: int) -> int:
    return np.uint32(total >> _HALF) | np.uint32(1)


@inline
def _feature_sum(values: np.ndarray, scale: np.ndarray, offset: np.ndarray, row: int) -> int:
    total = _stir(_stir(_ODD, pointer(scale, np.uint32)[row]), pointer(offset, np.uint32)[row])
    size = values.shape[1]
    return _finish(_fold(total, pointer(values, np.uint8) + row * size, size))


@inline
def _in_bounds(labels: np.void, text: np.ndarray, marks: np.ndarray) -> bool:
    in_text = 0 <= labels.text_start <= labels.text_stop <= text.size
    return in_text and 0 <= labels.marks_start <= labels.marks_stop <= marks.size


@inline
def _fold_record(total: int, labels: np.void, text: np.ndarray) -> int:
    return _fold(total, pointer(text, np.uint8) + labels.text_start, labels.text_stop - labels.text_start)


@inline
def _label_sum(id: int, labels: np.void, text: np.ndarray, marks: np.ndarray) -> int:
    total = _stir(_stir(_stir(_ODD, id), labels.subject), labels.group)
    first_mark = pointer(marks, np.uint8) + labels.marks_start * marks.itemsize
    total = _fold(total, first_mark, (labels.marks_stop - labels.marks_start) * marks.itemsize)
    return _finish(_fold_record(total, labels, text))


@kernel
def checksums(
    rows: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
    offset: np.ndarray,
    heads: np.ndarray,
    labels: np.ndarray,
    text: np.ndarray,
    marks: np.ndarray,
    sealing: bool,
    lines: np.ndarray,
) -> int:
    """Verify some rows and copy their records to `lines`, or if `sealing`, set the checksums in their heads.

    `heads` and `labels` have an entry for each of the rows. `rows` are their places in `values` (as bytes),
    `scale` and `offset`, and with no `rows` the features are left out. Sealing gives labels that point out of
    bounds a checksum of zero. Verifying returns DAMAGED, or the bytes that a line for each record takes; if
    `lines` has no room for them, nothing has been verified yet. A gallery with no text has no lines.

    It is one kernel so that a search pays for one call, and a first run for one compilation.
    """
    size = 0
    for i in range(heads.size):  # a pass of its own lets the cache misses overlap
        if sealing:
            heads[i].label_sum = 0
        elif not _in_bounds(labels[i], text, marks):
            return DAMAGED
        elif text.size:
            size += (labels[i].text_stop - labels[i].text_start or _BLANK.size) + 1
    if size > lines.size:
        return size

    for i in range(rows.size):
        found = (
            _feature_sum(values, scale, offset, rows[i]) if 0 <= rows[i] < values.shape[0] else np.uint32(0)
        )
        if sealing:
            heads[i].feature_sum = found
        elif found != heads[i].feature_sum or not found:
            return DAMAGED

    line = pointer(lines, np.uint8)
    for i in range(heads.size):
        own = labels[i]
        if not _in_bounds(own, text, marks):
            continue
        if size:  # copy first, so that an erasure that spoils the copy spoils the checksum too
            line = _copy_line(own, text, line)
        found = _label_sum(heads[i].id, own, text, marks)
        if sealing:
            heads[i].label_sum = found
        elif found != heads[i].label_sum:
            return DAMAGED
    return size


@inline
def _copy_line(labels: np.void, text: np.ndarray, line: Pointer) -> Pointer:
    record = pointer(text, np.uint8) + labels.text_start
    length = labels.text_stop - labels.text_start
    if not length:
        record = pointer(_BLANK, np.uint8)
        length = _BLANK.size
    for i in range(length):
        line[i] = record[i]
    line[length] = _NEWLINE
    return line + (length + 1)


@kernel
def fingerprints(
    heads: np.ndarray, labels: np.ndarray, text: np.ndarray, marks: np.ndarray, out: np.ndarray
) -> None:
    """64 bits for each row that are the same in any gallery: marks and groups, which differ, play no part."""
    for i in range(heads.size):
        total = _stir(_stir(_ODD, heads[i].id), heads[i].feature_sum)
        out[i] = _fold_record(total, labels[i], text) if _in_bounds(labels[i], text, marks) else total
