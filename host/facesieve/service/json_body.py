"""JSON that costs little to refuse.

Parsing makes a Python object of every value, and holds up every other thread meanwhile. So the numbers of
features are cut out of the text and read a few rows at a time, and the rest may hold only so many values.
"""

import re
import secrets
import struct
from typing import Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.standard.features import MAX_DIM

# In valid JSON this can only be a key and the start of its value: within a string, quotes are escaped.
_FEATURES = re.compile(rb'"(?:features|values|a|b)"\s*:\s*(?=\[\s*\[?\s*[-\d])')
_MARK = secrets.token_hex(8)  # stands for an array that was cut out; no client can guess it
_STEP = 1 << 18  # bytes
_LONGEST_ROW = 64 * MAX_DIM  # bytes
_OBJECT_BYTES = 100  # about what Python takes for one value


class _Irregular(Exception):
    """What was cut out is not one feature or a list of them."""


def loads(text: bytes, fields: tuple[str, ...], most_values: int) -> tuple[Any, int]:
    """What `orjson.loads` gives, and about the memory that it takes.

    Numbers under one of `fields`, or under its "values", may come as a float64 array. The rest has at most
    `most_values` values.
    """
    try:
        outline, arrays = _cut(text, len(fields))
        message, size = _plain(outline, most_values)
        _put_back(message, fields, arrays)
        return message, size + sum(each.nbytes for each in arrays)
    except (_Irregular, orjson.JSONDecodeError):  # the plain way gives the right place for an error
        return _plain(text, most_values)


def _plain(text: bytes, most_values: int) -> tuple[Any, int]:
    values = 0
    for start in range(0, len(text), _STEP):
        values += sum(text.count(sign, start, start + _STEP) for sign in (b",", b"[", b"{"))
        if values > most_values:
            raise InputError(
                f"the body has over {most_values:,} values (--max-batch), besides well-formed features"
            )
    return orjson.loads(text), len(text) + values * _OBJECT_BYTES


def _cut(text: bytes, most: int) -> tuple[bytes, list[np.ndarray]]:
    """The text with marks in place of its first arrays of features, and those arrays."""
    pieces: list[bytes] = []
    arrays: list[np.ndarray] = []
    done = 0
    while len(arrays) < most and (key := _FEATURES.search(text, done, done + _STEP)):
        start = key.end()
        ends = [place for sign in (b'"', b"}") if (place := text.find(sign, start)) >= 0]
        stop = text.rfind(b"]", start, min(ends, default=start)) + 1
        if not stop:
            raise _Irregular
        pieces += [text[done:start], f'"{_MARK}{len(arrays)}"'.encode()]
        arrays.append(_array(text, start, stop))
        done = stop
    return b"".join([*pieces, text[done:]]), arrays


def _array(text: bytes, start: int, stop: int) -> np.ndarray:
    if text.find(b"u", start, stop) >= 0 or text.find(b"l", start, stop) >= 0:  # true, false or null
        raise _Irregular
    if text.find(b"[", start + 1, stop) < 0:
        if stop - start > _LONGEST_ROW:
            raise _Irregular
        return _rows(text[start:stop])[0]

    blocks = []
    first, last = start + 1, stop - 1
    while last - first > _STEP + _LONGEST_ROW:
        cut = text.find(b"]", first + _STEP, first + _STEP + _LONGEST_ROW) + 1
        comma = text.find(b",", cut, last)
        if not cut or comma < 0 or text[cut:comma].strip(b" \t\r\n"):
            raise _Irregular
        blocks.append(_rows(text[first:cut]))
        first = comma + 1
    blocks.append(_rows(text[first:last]))
    if len({block.shape[1] for block in blocks}) > 1:
        raise _Irregular
    return np.concatenate(blocks) if len(blocks) > 1 else blocks[0]


def _rows(text: bytes) -> np.ndarray:
    """Lists of numbers, all of one length, with commas between them."""
    rows = orjson.loads(b"[%b]" % text)
    try:
        pack = struct.Struct(f"{len(rows[0])}d").pack  # quicker than numpy, and takes nothing but numbers
        return np.frombuffer(b"".join([pack(*row) for row in rows])).reshape(len(rows), -1)
    except (struct.error, TypeError, IndexError, ValueError):
        raise _Irregular from None


def _put_back(message: Any, fields: tuple[str, ...], arrays: list[np.ndarray]) -> None:
    marks = {f"{_MARK}{number}": array for number, array in enumerate(arrays)}
    for field in fields if isinstance(message, dict) else ():
        holder, key = (message[field], "values") if isinstance(message.get(field), dict) else (message, field)
        if isinstance(holder.get(key), str) and holder[key] in marks:
            holder[key] = marks.pop(holder[key])
    if marks:  # one was a tag of the same name
        raise _Irregular
