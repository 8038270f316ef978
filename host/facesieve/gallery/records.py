"""Rows' labels as they are stored, and the reading of one field without making objects of the others."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from facesieve.errors import StorageError
from facesieve.gallery import allowance
from facesieve.native.jit import kernel

# A row's span: its marks are text[MARKS:JSON], and `[id,subject,tags]` is text[JSON:END], if it has any.
MARKS, JSON, END, SUM = range(4)
BLANK = b"[null,null,{}]"
_FIELDS = ("ids", "subjects", "tags")
_NEWLINE, _QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE = b'\n"\\,[]'
_BLANK = np.frombuffer(BLANK, np.uint8)
_LINE = 80  # bytes that most records fit in


@dataclass(slots=True)
class Records:
    """A copy of some rows' records, so it outlives their removal."""

    rows: int
    lines: np.ndarray | None = None  # uint8, a line of JSON for each; None if the gallery has no records

    @classmethod
    def copy(cls, text: np.ndarray, spans: np.ndarray, rows: np.ndarray) -> "Records":
        lines = np.empty(_LINE * len(rows), np.uint8)
        size = _copy(text, spans, rows, lines)
        allowance.spend(len(rows), size)
        while size > len(lines):
            lines = np.empty(size, np.uint8)
            size = _copy(text, spans, rows, lines)
        if size < 0:
            raise _damaged()
        return cls(len(rows), lines[:size])

    def field(self, name: str) -> list[Any]:
        """The "ids", "subjects" or "tags". Ids that are integers are not in records."""
        if self.lines is None or not self.rows:
            return [{} for _ in range(self.rows)] if name == "tags" else [None] * self.rows
        text = np.empty(len(self.lines) + 1, np.uint8)
        try:
            values = orjson.loads(text.data[: _list(self.lines, _FIELDS.index(name), text)])
        except orjson.JSONDecodeError:
            raise _damaged() from None
        if len(values) != self.rows:
            raise _damaged()
        return values


def _damaged() -> StorageError:
    return StorageError("the gallery's labels are damaged: `facesieve check` names the rows")


@kernel
def _copy(text: np.ndarray, spans: np.ndarray, rows: np.ndarray, lines: np.ndarray) -> int:
    """Return the bytes that the lines take, and write them if they fit; or −1 for a span outside the text."""
    size = 0
    for row in rows:  # a pass of its own lets the cache misses overlap
        if not (0 <= row < len(spans) and 0 <= spans[row, JSON] <= spans[row, END] <= len(text)):
            return -1
        size += (spans[row, END] - spans[row, JSON] or len(_BLANK)) + 1
    if size > len(lines):
        return size
    at = 0
    for row in rows:
        start, stop = spans[row, JSON], spans[row, END]
        record, line = text[start:stop] if stop > start else _BLANK, lines[at:]
        for i in range(len(record)):
            line[i] = record[i]
        line[len(record)] = _NEWLINE
        at += len(record) + 1
    return size


@kernel
def _list(lines: np.ndarray, wanted: int, text: np.ndarray) -> int:
    """Write field `wanted` of every line as a JSON list, and return its size."""
    text[0], size, field, quoted, escaped = _OPEN, 1, -1, False, False
    for byte in lines:
        if byte == _NEWLINE:
            size -= field == wanted == 2  # the bracket that ends the record
            text[size], size, field = _COMMA, size + 1, -1
        elif field < 0 or (field < 2 and byte == _COMMA and not quoted):
            field += 1
        else:
            quoted ^= byte == _QUOTE and not escaped
            escaped = byte == _BACKSLASH and not escaped
            text[size] = byte
            size += field == wanted
    text[size - 1] = _CLOSE
    return size
