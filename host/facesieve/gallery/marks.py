"""Marks: tags as entries of 16 bytes, so that a filter reads no JSON.

A mark is a hash of the tag's key, the kind of its value, and a 64-bit code. Codes of numbers and times are in
the order of their values, so a range of values is exactly a range of codes. Text has a hash for its code.

Text is marked by what it says, since a CSV file or a command line has nothing else: "true" is 1, as True is,
"2024-01-31" is a time, and "18" has a second mark as a number.
"""

import re
import struct
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache, partial
from hashlib import blake2b
from typing import Any

import numpy as np
import orjson

from facesieve.gallery.labels import Scalar, clean_name
from facesieve.gallery.tags import check_tags

MARK = np.dtype([("key", "<u8"), ("value", "<i8")])
KIND_BITS = 7  # of a mark's key. No kind is 0, so an erased mark matches nothing.
TEXT, INTEGER, FLOAT, TIME, SPELT_INTEGER, SPELT_FLOAT = range(1, 7)
DAY = 86_400_000_000  # times are in microseconds since 1970, in UTC

EncodedTags = tuple[bytes, bytes]  # a row's marks, and its tags as JSON
NO_TAGS = (b"", b"{}")

_MARK_BYTES = struct.Struct("<Qq")
_BOOLEANS = {"false": 0, "true": 1}
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
# An exponent needs a point or a sign before it, or hexadecimal codes such as 12e3 would be numbers.
_FLOAT = re.compile(r"[+-]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-][0-9]+)")
_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)"
    r"([T ](?P<clock>\d\d:\d\d(:\d\d)?)(\.(?P<fraction>\d+))? ?(?P<zone>Z|[+-][\d:]+)?)?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_UNCONVERTED = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


def encode_tags(given: Sequence[Any], salt: bytes, first: int = 0) -> list[EncodedTags]:
    """Check each row's tags, a dict or None, and encode them. Errors count rows from `first`."""
    key_hashes = lru_cache(None)(partial(key_hash, salt))

    @lru_cache(None, typed=True)
    def marks_of(key: str, value: Scalar) -> bytes:
        return b"".join(
            [_MARK_BYTES.pack(key_hashes(key) | kind, code) for kind, code in _codes(value, salt)]
        )

    def encode(tags: Any, row: int) -> EncodedTags:
        checked = check_tags(tags, f"the tags of row {row}")
        present = {key: value for key, value in checked.items() if value is not None}
        marks = [marks_of(key, each) for key, value in present.items() for each in _each(value)]
        return b"".join(marks), orjson.dumps(present)

    encoded = []
    known: dict[bytes | int, EncodedTags] = {id(None): NO_TAGS}  # most rows repeat another's tags
    for row, tags in enumerate(given, first):
        identity = _identity(tags)
        if identity not in known:
            known[identity] = encode(tags, row)
        encoded.append(known[identity])
    return encoded


def key_hash(salt: bytes, key: str) -> int:
    """A mark's key, less its kind. The salt is secret, so no one can aim for a collision."""
    digest = blake2b(clean_name(key).encode(), digest_size=8, key=salt, person=b"key").digest()
    return int.from_bytes(digest, "little") & ~KIND_BITS


def text_code(salt: bytes, text: str) -> int:
    digest = blake2b(text.encode(), digest_size=8, key=salt).digest()
    return int.from_bytes(digest, "little", signed=True)


def float_code(value: float) -> int:
    """Neighbouring floats have neighbouring codes, and both zeros have 0."""
    (magnitude,) = struct.unpack("<q", struct.pack("<d", abs(value)))
    return -magnitude if value < 0 else magnitude


def spelt_boolean(text: str) -> int | None:
    return _BOOLEANS.get(text.lower())


def spelt_number(text: str) -> int | float | None:
    if _INTEGER.fullmatch(text):
        return int(text) if abs(int(text)) < 2**63 else None
    return float(text) if _FLOAT.fullmatch(text) and abs(float(text)) < np.inf else None


def spelt_time(text: str) -> tuple[int, int] | None:
    """The first and last microsecond of a date or a time in ISO 8601. With no zone it is taken for UTC."""
    if not (found := _TIME.fullmatch(text)):
        return None
    # Python 3.10 reads neither Z, nor a zone with no minutes, nor most lengths of fraction.
    zone = (found["zone"] or "Z").replace("Z", "+00").replace(":", "").ljust(5, "0")
    try:
        time = datetime.fromisoformat(f"{found['day']}T{found['clock'] or '00:00'}{zone[:3]}:{zone[3:]}")
    except ValueError:
        return None
    microseconds = int((found["fraction"] or "").ljust(6, "0")[:6])
    start = (time - _EPOCH) // timedelta(microseconds=1) + microseconds
    return start, start if found["clock"] else start + DAY - 1


def _codes(value: Scalar, salt: bytes) -> list[tuple[int, int]]:
    """The kind and code of each of a value's marks."""
    if isinstance(value, float):
        return [(FLOAT, float_code(value))]
    if isinstance(value, int):
        return [(INTEGER, int(value))]
    text = clean_name(value)
    if (truth := spelt_boolean(text)) is not None:
        return [(INTEGER, truth)]
    if time := spelt_time(text):
        return [(TIME, time[0])]
    codes, number = [(TEXT, text_code(salt, text))], spelt_number(text)
    if isinstance(number, int):
        codes.append((SPELT_INTEGER, number))
    elif number is not None:
        codes.append((SPELT_FLOAT, float_code(number)))
    return codes


def _identity(tags: Any) -> bytes | int:
    """Something that only equal tags share."""
    try:
        text = orjson.dumps(tags, option=_UNCONVERTED)
    except TypeError:
        return id(tags)
    return id(tags) if b"null" in text else text  # infinity, which is an error, is null as well


def _each(value: Scalar | list[Scalar]) -> list[Scalar]:
    return value if isinstance(value, list) else [value]
