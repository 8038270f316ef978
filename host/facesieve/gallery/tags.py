"""Tags: what users may give, and the plain JSON values that are stored."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery.labels import (
    Scalar,
    Tags,
    clean_name,
    is_column,
    is_missing,
    is_single,
    is_unicode,
    listed,
    per_row,
)

PHOTO_TAGS = ("sha256", "box", "photo", "modified", "turns")  # they lead back to the face in its photo


def tag_rows(given: Any, count: int) -> Sequence[Any] | None:
    """The tags of each of `count` rows, from a dict of values or columns, a table, or a list of dicts."""
    if hasattr(given, "column_names"):  # Arrow
        given = {key: given[key] for key in given.column_names}
    elif hasattr(given, "columns"):  # pandas or Polars
        given = {key: given[key] for key in given.columns}
    if not isinstance(given, Mapping):
        return per_row(given, count, "tags")

    columns = {key: _column(key, value, count) for key, value in given.items() if is_column(value)}
    shared = {key: _shared(key, value, count) for key, value in given.items() if key not in columns}
    if not columns:
        return [shared] * count
    cells = (columns[key] if key in columns else [shared[key]] * count for key in given)
    return [dict(zip(given, row, strict=True)) for row in zip(*cells, strict=True)]


def check_tags(given: Any, place: str) -> dict[str, Any]:
    """One row's tags in JSON's types. A missing value becomes None."""
    if not isinstance(given, dict | Mapping):
        raise InputError(f"{place} must be a dict, not {type(given).__name__}")
    tags = {}
    for key, value in given.items():
        if not isinstance(key, str) or not is_unicode(key):
            raise InputError(f"in {place}, the key {key!r} is not a valid string")
        try:
            tags[str.__str__(key)] = _cell(value)
        except InputError as error:
            raise InputError(f"in {place}, the value of {key!r} {error}") from None
    return tags


def updated_tags(old: Tags, given: Any, merge: bool) -> Tags:
    """What `Gallery.update` leaves a row with."""
    new = {} if given is None else check_tags(given, "the tags")
    is_photo = "sha256" in old and "box" in old
    kept = {key: value for key, value in old.items() if merge or (is_photo and key in PHOTO_TAGS)}
    return {key: value for key, value in merged_tags(kept, new).items() if value is not None}


def merged_tags(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`old | new`, where keys that a filter cannot tell apart are one key."""
    replaced = set(map(clean_name, new))
    kept = {key: value for key, value in old.items() if key in new or clean_name(key) not in replaced}
    return {**kept, **new}


def scalar(value: Any) -> Scalar:
    """One value of a tag as it is stored. An error's message lacks its subject, which the caller knows."""
    if isinstance(value, str):
        if not is_unicode(value):
            raise InputError(f"is not valid Unicode: {value!r}")
        return str.__str__(value)  # the text itself, also of a numpy string or an enum
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | Integral) and not isinstance(value, np.timedelta64):
        if abs(int(value)) >= 2**63:
            raise InputError("does not fit a 64-bit integer: give it as a string")
        return int(value)
    if isinstance(value, float | np.floating):
        if not math.isfinite(value):
            raise InputError(f"must be finite, not {value}")
        return float(value)
    if isinstance(value, np.datetime64) and not is_missing(value):
        is_day = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "D")
        value = value.astype("datetime64[D]" if is_day else "datetime64[us]")
        if not isinstance(value.item(), date):
            raise InputError(f"is {value}, outside the years 1 to 9999")
        return value.item().isoformat()
    if isinstance(value, date) and not is_missing(value):
        return value.isoformat()
    if isinstance(value, UUID):
        return str(value)
    shown = value if is_missing(value) else type(value).__name__
    raise InputError(f"must be a string, a number, a boolean or a date, not {shown}")


def _cell(value: Any) -> Scalar | list[Scalar] | None:
    if type(value) in (str, int, bool):  # the usual cases, by the shortest way
        return scalar(value)
    if is_missing(value):
        return None
    return scalar(value) if is_single(value) else [scalar(each) for each in listed(value, "the list")]


def _column(key: Any, given: Any, count: int) -> Sequence[Any]:
    cells = listed(given, f"the column of tags {key!r}")
    if len(cells) != count:
        raise InputError(f"there are {count} rows, but the column of tags {key!r} has {len(cells)}")
    # `tolist` would turn times into integers.
    return cells.tolist() if isinstance(cells, np.ndarray) and cells.dtype.kind not in "mM" else cells


def _shared(key: Any, value: Any, count: int) -> Any:
    """A value that every row gets. Were it meant as a column, each row would get all the others' rights."""
    if is_single(value) or isinstance(value, set | frozenset):
        return value
    values = list(value) if isinstance(value, Iterator) else value
    if count > 1 and len(listed(values, "tags")) == count:
        raise InputError(
            f"the tag {key!r} has {count} values for {count} rows, which could be one for each row or all of "
            "them for every row",
            python=f"write tags={{{key!r}: np.array(values)}} for the first, "
            f"and tags=[{{{key!r}: values}}] * {count} for the second",
            http="give tags as a list with an object for each row",
        )
    return values
