"""Ids and subjects: what users may give, and the one rule for how a name is typed."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from facesieve.errors import InputError

Name = int | str
Scalar = str | int | float | bool
Tags = dict[str, Scalar | list[Scalar]]

NO_ID = -(2**63)

# Soft hyphens, zero-width spaces, byte-order marks and marks of direction, which pasted text carries unseen.
# The zero-width joiner and non-joiner are not here, because Persian and Indic names are spelt with them.
_INVISIBLE = dict.fromkeys(
    [0x00AD, 0x061C, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, *range(0x2066, 0x206A), 0xFEFF]
)


class Chunk(NamedTuple):
    """Some rows. The fields are the arguments of `Gallery.add`."""

    features: Any
    ids: Any = None
    subjects: Any = None
    tags: Any = None


def clean_name(text: str) -> str:
    """The one spelling of all the ways to type a name that look the same. Case and accents still count."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def is_single(given: Any) -> bool:
    return isinstance(given, str | bytes | Mapping) or not (isinstance(given, Iterable) or is_column(given))


def is_column(given: Any) -> bool:
    """Whether `given` is an array, a tensor, or a column of pandas, Polars or Arrow."""
    return hasattr(given, "__array__") and hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0


def is_missing(value: Any) -> bool:
    """Whether `value` is one of the ways in which Python, numpy and pandas leave a cell empty."""
    if isinstance(value, float | np.floating | np.datetime64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def listed(given: Any, what: str) -> Sequence[Any]:
    """`given` as something to slice. A lone name or dict is a list of one."""
    if is_single(given):
        return [given]
    if not hasattr(given, "__array__"):
        return given if isinstance(given, list | tuple | range) else list(given)
    if getattr(given, "ndim", 1) > 1:
        raise InputError(f"{what} must be a flat list, not shape {tuple(given.shape)}")
    if isinstance(given, np.ndarray):
        return given.reshape(-1)  # type: ignore[return-value]
    # By way of numpy, integers with a gap among them would become floats, and large ones would be rounded.
    for method in ("to_pylist", "to_list"):
        if hasattr(given, method):
            return getattr(given, method)()
    return np.asarray(given).reshape(-1)  # type: ignore[return-value]


def per_row(given: Any, count: int, what: str) -> Any:
    """One item for each of `count` rows, or None for None. A single subject or dict serves them all."""
    if given is None:
        return None
    if isinstance(given, set | frozenset):
        raise InputError(f"{what} must be in the order of the rows, which a set is not")
    items = [given] * count if what != "ids" and is_single(given) else listed(given, what)
    if len(items) != count:
        raise InputError(f"there are {count} rows but {len(items)} {what}")
    return items


def names(
    given: Sequence[Any], what: str, kind: str | None, first: int = 0, optional: bool = False
) -> tuple[list[Any], str | None]:
    """Checked ids or subjects, and their `kind`: "int", "str", or None while there has been none.

    `what` is "id" or "subject". Subjects are cleaned. Ids are paths and other systems' keys, so they are not.
    """
    values = _python_values(given)
    present = [value for value in values if value is not None] if optional else values
    types = set(map(type, present))
    if types == {int} and kind != "str" and min(present) > NO_ID and max(present) < 2**63:
        return values, "int"
    if types == {str} and kind != "int" and is_unicode("".join(present)):
        cleaned = values if what == "id" else [value and clean_name(value) for value in values]
        if "" not in cleaned:
            return cleaned, "str"

    for row, value in enumerate(values):
        if optional and is_missing(value):
            values[row] = None
            continue
        place = f"the {what} of row {first + row}"
        name = values[row] = _subject(value, place) if what == "subject" else _name(value, place)
        if name == "":
            raise InputError(f"{place} is empty", python="use None for a row with none" if optional else "")
        kind = kind or type(name).__name__
        if type(name).__name__ != kind:
            others = "integers" if kind == "int" else "strings"
            raise InputError(f"{place} is {name!r}, but the gallery's {what}s are {others}")
    return values, kind


def id_array(ids: Any) -> np.ndarray:
    strings = getattr(ids, "dtype", None) == np.dtype(object) or (len(ids) and isinstance(ids[0], str))
    return np.asarray(ids, object if strings else np.int64)


def is_unicode(text: str) -> bool:
    """False for text with a lone surrogate, as in the name of a file that is not UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _python_values(given: Sequence[Any]) -> list[Any]:
    # `tolist` would pass times off as integers, and hide how few digits a narrow float has.
    return given.tolist() if isinstance(given, np.ndarray) and given.dtype.kind not in "fmM" else list(given)


def _subject(value: Any, place: str) -> Name:
    if isinstance(value, float | np.floating):  # as pandas holds integers with a gap among them
        exact_below = 2 ** (np.finfo(type(value)).nmant + 1)
        if value.is_integer() and abs(value) < exact_below:
            return int(value)
    name = _name(value, place)
    return clean_name(name) if isinstance(name, str) else name


def _name(value: Any, place: str) -> Name:
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, str):
        if not is_unicode(value):
            raise InputError(f"{place} is not valid Unicode: {value!r}")
        return str.__str__(value)  # the text itself, also of a numpy string or an enum
    if isinstance(value, bool | np.timedelta64) or not isinstance(value, Integral):
        shown = value if isinstance(value, float | np.floating | bool | None) else type(value).__name__
        raise InputError(f"{place} must be a string or an integer, not {shown}")
    if value == NO_ID:
        raise InputError(f"{place} is the padding of a search's arrays: matches[i].ids has only real hits")
    if not NO_ID < int(value) < 2**63:
        raise InputError(f"{place} does not fit a 64-bit integer: give it as a string")
    return int(value)
