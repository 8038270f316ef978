"""Rows' records, `[id, subject, tags]` as JSON, and the reading of one field without parsing the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from facesieve.gallery.storage.checksums import BLANK
from facesieve.native.jit import kernel

_FIELDS = ("ids", "subjects", "tags")
_NEWLINE, _QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE = b'\n"\\,[]'


def encode(ids: Sequence[Any], subjects: Sequence[Any], tags: Sequence[bytes]) -> list[bytes]:
    """An id that is an integer is given as None. A row with nothing to record has an empty record."""
    fields = zip(map(orjson.dumps, ids), map(orjson.dumps, subjects), tags, strict=True)
    records = [b"[%b,%b,%b]" % each for each in fields]
    return [b"" if record == BLANK else record for record in records]


@dataclass(slots=True)
class Records:
    """A verified copy of some rows' labels, so it outlives their removal."""

    numbers: np.ndarray | None  # int64: the ids, unless they are strings
    rows: int
    lines: np.ndarray  # uint8: a line of JSON for each row, or nothing if the gallery has no records

    def ids(self) -> np.ndarray:
        """int64, or objects for strings."""
        return np.array(self.field("ids"), object) if self.numbers is None else self.numbers

    def field(self, name: str) -> list[Any]:
        """The "ids", "subjects" or "tags"."""
        if name == "ids" and self.numbers is not None:
            return self.numbers.tolist()
        if not len(self.lines):
            return [{} for _ in range(self.rows)] if name == "tags" else [None] * self.rows
        text = np.empty(len(self.lines) + 1, np.uint8)
        size = _list_field(self.lines, _FIELDS.index(name), text)
        return orjson.loads(text.data[:size])


@kernel
def _list_field(lines: np.ndarray, wanted: int, text: np.ndarray) -> int:
    """Write field `wanted` of every line as a JSON list, and return its size."""
    last_field = len(_FIELDS) - 1  # the only one that can have commas outside quotes
    text[0] = _OPEN
    size = 1
    field = -1  # before a line's opening bracket
    quoted = escaped = False
    for i in range(lines.size):
        byte = lines[i]
        if byte == _NEWLINE:
            if wanted == last_field:
                size -= 1  # the bracket that ends the record
            text[size] = _COMMA
            size += 1
            field = -1
        elif field < 0 or (field < last_field and byte == _COMMA and not quoted):
            field += 1
        else:
            quoted ^= byte == _QUOTE and not escaped
            escaped = byte == _BACKSLASH and not escaped
            text[size] = byte
            size += field == wanted
    text[size - 1] = _CLOSE
    return size
