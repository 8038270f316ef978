"""Between a file's columns and the chunks that a gallery takes and gives."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.formats.columns import Columns, Settings, only
from facesieve.formats.numbers import number
from facesieve.gallery import Chunk
from facesieve.standard import Features, convert
from facesieve.standard.features import feature_dtype

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INTEGERS = re.compile(f"(?:{_INTEGER.pattern})(?:,(?:{_INTEGER.pattern}))*")


def to_chunk(columns: Columns, settings: Settings | None, first: int) -> Chunk:
    """The rows in `columns`, of which the first is row `first` of its file."""
    model = (settings and settings.model) or only(columns, "model")
    try:
        features = Features(
            columns["feature"], _scalars(columns, "scale"), _scalars(columns, "offset"), model
        )
    except InputError as error:
        raise InputError(f"counting from row {first}, {error}" if first else error) from None
    ids = columns.get("id")
    if ids is not None and (None in ids or "" in ids):
        raise InputError(f"row {first + [each in (None, '') for each in ids].index(True)} has no id")
    subjects = [None if cell == "" else cell for cell in columns.get("subject", ())]
    chunk = Chunk(
        features, ids, None if subjects.count(None) == len(subjects) else subjects, _tags(columns, first)
    )
    if settings is None:
        if features.scalars and features.dtype == np.float64:  # int8 values, read from text
            with suppress(InputError):
                return chunk._replace(features=convert(features, np.dtype("int8"), exact=True))
        return chunk
    dtype = feature_dtype(settings.dtype)  # the file may hold the values in a wider type, or as text
    features = convert(features, dtype, exact=dtype == np.int8, first=first)
    return Chunk(features, retyped(ids, settings.ids), retyped(chunk.subjects, settings.subjects), chunk.tags)


def retyped(names: Any, kind: str | None) -> Any:
    """Ids or subjects as a gallery's `kind`, "int" or "str", if they print the same: 7 but not 007."""
    if names is None or not kind:
        return names
    if kind == "int":
        with suppress(TypeError):  # the usual case, all at once
            if _INTEGERS.fullmatch(text := ",".join(names)) and text.count(",") < len(names):
                return list(map(int, names))
        return [int(each) if type(each) is str and _INTEGER.fullmatch(each) else each for each in names]
    return [str(each) if type(each) is int else each for each in names]


def joined(chunks: Sequence[Chunk]) -> Chunk:
    def labels(place: int) -> list[Any] | None:
        if all(chunk[place] is None for chunk in chunks):
            return None
        return list(chain.from_iterable(_cells(chunk[place], len(chunk.features)) for chunk in chunks))

    return Chunk(Features.concatenate([chunk.features for chunk in chunks]), *map(labels, (1, 2, 3)))


def to_columns(chunk: Chunk, settings: Settings) -> Columns:
    features, count = chunk.features, len(chunk.features)
    if (features.dim, features.dtype) != (
        settings.dim,
        settings.dtype,
    ) or features.scalars > settings.scalars:
        raise InputError("the features of one file must have one dimension, type and number of scalars")
    columns = {} if chunk.ids is None else {"id": _cells(chunk.ids, count)}
    columns["subject"] = _cells(chunk.subjects, count)
    columns["tags"] = [orjson.dumps(each).decode() if each else None for each in _cells(chunk.tags, count)]
    for name, absent in (("scale", 1.0), ("offset", 0.0))[: settings.scalars]:
        columns[name] = _cells(getattr(features, name), count, absent)
    return columns | {"facesieve": [str(settings)] * count, "feature": features.values}


def _cells(labels: Any, count: int, absent: Any = None) -> list[Any]:
    return (
        [absent] * count if labels is None else labels.tolist() if isinstance(labels, np.ndarray) else labels
    )


def _scalars(columns: Columns, role: str) -> Any:
    column = columns.get(role)
    if column is None or isinstance(column, np.ndarray):
        return column
    try:
        return [number(cell) for cell in column]
    except InputError as error:
        raise InputError(f"in the {role}s, {error}") from None


def _tags(columns: Columns, first: int) -> list[Any] | None:
    named = {role.removeprefix("tag "): cells for role, cells in columns.items() if role.startswith("tag ")}
    if not named and not any(columns.get("tags", ())):
        return None
    tags = []
    for row, cell in enumerate(_cells(columns.get("tags"), len(columns["feature"]))):
        try:
            found = orjson.loads(cell) if cell and isinstance(cell, str) else cell or {}
        except orjson.JSONDecodeError:
            found = None
        if not isinstance(found, dict):
            raise InputError(f"the tags of row {first + row} are not a JSON object: try --tag-column tags")
        if named:
            found = found | {name: None if cells[row] == "" else cells[row] for name, cells in named.items()}
        tags.append({k: v for k, v in found.items() if v is not None} if None in found.values() else found)
    return tags
