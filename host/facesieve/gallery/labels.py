"""Ids, subjects and tags: what users may give, and the record that holds one row's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from hashlib import blake2b
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import orjson

from facesieve.errors import InputError

Name = int | str
Tags = dict[str, Name | list[Name]]
EncodedTags = tuple[bytes, bytes]  # a mark for each (key, value), and the JSON text

NO_ID = -(2**63)
NO_TAGS = (b"", b"{}")
BLANK = b"[null,null,{}]"
_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


class Chunk(NamedTuple):
    """Some rows. The fields are the arguments of `Gallery.add`."""

    features: Any
    ids: Any = None
    subjects: Any = None
    tags: Any = None


def listed(given: Any, what: str) -> Sequence[Any]:
    """`given` as something to slice. A lone name or dict is a list of one."""
    if is_single(given):
        return [given]
    if hasattr(given, "__array__"):
        given = np.asarray(given)
        if given.ndim > 1:
            raise InputError(f"{what} must be a flat list, not shape {given.shape}")
        return given.reshape(-1)
    return given if isinstance(given, list | tuple | range) else list(given)


def is_single(given: Any) -> bool:
    return isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)


def per_row(given: Any, count: int, what: str) -> Any:
    """One item for each of `count` rows, or None for None. A single subject or dict serves them all."""
    if given is None:
        return None
    if isinstance(given, set | frozenset):
        raise InputError(f"{what} must be in the order of the rows, which a set is not")
    if isinstance(given, Mapping):  # an iterator would give its values to the first row alone
        given = {key: list(value) if isinstance(value, Iterator) else value for key, value in given.items()}
    items = [given] * count if what != "ids" and is_single(given) else listed(given, what)
    if len(items) != count:
        raise InputError(f"there are {count} rows but {len(items)} {what}")
    return items


def names(
    given: Sequence[Any], what: str, kind: str | None, first: int = 0, optional: bool = False
) -> tuple[list[Any], str | None]:
    """Checked ids or subjects, and their `kind`: "int", "str", or None while there has been none."""
    values = given.tolist() if isinstance(given, np.ndarray) else list(given)
    present = [value for value in values if value is not None] if optional else values
    types = set(map(type, present))
    if types == {int} and kind != "str" and min(present) > NO_ID and max(present) < 2**63:
        return values, "int"
    if types == {str} and kind != "int" and all(present) and _is_unicode("".join(present)):
        return values, "str"
    for row, value in enumerate(values):
        if value is None and optional:
            continue
        place = f"the {what} of row {first + row}"
        values[row] = value = _name(value, place)
        if value == "":
            raise InputError(f"{place} is empty" + ("; use None for a row with none" if optional else ""))
        kind = kind or type(value).__name__
        if type(value).__name__ != kind:
            others = "integers" if kind == "int" else "strings"
            raise InputError(f"{place} is {value!r}, but the gallery's {what}s are {others}")
    return values, kind


def id_array(ids: Any) -> np.ndarray:
    strings = getattr(ids, "dtype", None) == np.dtype(object) or (len(ids) and isinstance(ids[0], str))
    return np.asarray(ids, object if strings else np.int64)


def encode_tags(given: Sequence[Any], salt: bytes, first: int = 0) -> list[EncodedTags]:
    encoded: list[EncodedTags] = []
    known: dict[bytes | int, EncodedTags] = {}  # by their JSON, since most rows repeat another's
    mark = cache(partial(_mark, salt))
    for row, tags in enumerate(given, first):
        try:
            same: bytes | int = orjson.dumps(tags, option=_PLAIN)
        except TypeError:
            same = id(tags)
        if same not in known:
            checked = {} if tags is None else _tags(tags, f"the tags of row {row}")
            marks = b"".join([mark(key, value) for key, values in checked.items() for value in _each(values)])
            known[same] = marks, orjson.dumps(checked)
        encoded.append(known[same])
    return encoded


def wanted_marks(where: Any, salt: bytes) -> tuple[bytes, ...]:
    """For each key of a filter, the marks of which a row must have one."""
    checked = _tags(where, "where").items()
    return tuple(b"".join(_mark(salt, key, value) for value in _each(values)) for key, values in checked)


def encode(ids: Sequence[Any], subjects: Sequence[Any], tags: Sequence[EncodedTags]) -> list[bytes]:
    """Each row's marks, then the JSON `[id, subject, tags]`. A row with none of the three has no record."""
    parts = zip(map(orjson.dumps, ids), map(orjson.dumps, subjects), tags, strict=True)
    records = [b"%b[%b,%b,%b]" % (marks, id, subject, text) for id, subject, (marks, text) in parts]
    return [b"" if record == BLANK else record for record in records]


def _mark(salt: bytes, key: str, value: Name) -> bytes:
    """Eight bytes that stand for a tag in filters. The salt is secret, so no one can aim for a collision."""
    text = f"{len(key)}:{key}{'s' if type(value) is str else 'i'}{value}"
    return blake2b(text.encode(), digest_size=8, key=salt).digest()


def _each(values: Name | list[Name]) -> list[Name]:
    return values if isinstance(values, list) else [values]


def _tags(given: Any, place: str) -> Tags:
    if not isinstance(given, dict | Mapping):
        raise InputError(f"{place} must be a dict, not {type(given).__name__}")
    tags: Tags = {}
    for key, value in given.items():
        if not isinstance(key, str) or not _is_unicode(key):
            raise InputError(f"in {place}, the key {key!r} is not a valid string")
        at = f"in {place}, the value of {key!r}"
        single = type(value) in (str, int) or is_single(value)
        tags[str(key)] = _name(value, at) if single else [_name(each, at) for each in listed(value, at)]
    return tags


def _name(value: Any, place: str) -> Name:
    if isinstance(value, str):
        if not _is_unicode(value):
            raise InputError(f"{place} is not valid Unicode: {value!r}")
        return str.__str__(value)  # the text itself, also of a numpy string or an enum
    if isinstance(value, bool) or not isinstance(value, int | Integral):
        shown = repr(value) if isinstance(value, float | bool | None) else type(value).__name__
        raise InputError(f"{place} must be a string or an integer, not {shown}")
    if value == NO_ID:
        raise InputError(f"{place} is the padding of a search's arrays: matches[i].ids has only real hits")
    if not NO_ID < int(value) < 2**63:
        raise InputError(f"{place} does not fit a 64-bit integer: give it as a string")
    return int(value)


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
