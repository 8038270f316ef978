"""Between a file's columns and the chunks that a gallery takes and gives."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.formats.columns import Columns, Settings, counted_from, only
from facesieve.formats.hints import Hints
from facesieve.formats.vectors import number
from facesieve.gallery import Chunk
from facesieve.standard import Features, convert
from facesieve.standard.features import STANDARD_DIMS, as_features, feature_dtype

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INTEGERS = re.compile(f"(?:{_INTEGER.pattern})(?:,(?:{_INTEGER.pattern}))*")


class ChunkMaker:
    """Makes a chunk of each of a file's `Columns` in turn. The first settles what holds for them all."""

    def __init__(self, path: Path, first: Columns, hints: Hints) -> None:
        for role, name in hints.columns().items():
            if role not in first:
                raise InputError(f"no column is named {name!r}")
        self.constants = _constants(first)
        self.settings = Settings.of(first)
        self.row = 0
        features = as_features(first["feature"])
        _check_shape(features, hints, labelled=len(first) > 1)

        # A column named scale or offset may as well be a resize factor or a frame number.
        present = [role for role in ("scale", "offset") if role in first]
        is_int8 = bool(present) and not self.settings and _are_int8(features.values)
        self.scalars = [role for role in present if self.settings or is_int8 or role in hints.columns()]
        if unused := " and ".join(role for role in present if role not in self.scalars):
            warnings.warn(f"{path}: not read, since the values are not int8: the {unused}", stacklevel=2)
        # Text, and some exports, hold values in a wider type than they had.
        self.dtype = self.settings.dtype if self.settings else "int8" if is_int8 else None

    def make(self, columns: Columns) -> Chunk:
        first = self.row
        self.row += len(columns["feature"])
        if _constants(columns) != self.constants:
            raise InputError(f"from row {first} on, the dimension, model, settings or use of ids changes")
        with counted_from(first):
            features = as_features(columns["feature"])
            scalars: dict[str, Any] = {"scale": features.scale, "offset": features.offset}
            scalars |= {role: _scalars(columns, role) for role in self.scalars}
            model = (self.settings and self.settings.model) or only(columns, "model")
            features = Features(features.values, model=model, **scalars)
        if self.dtype:
            features = convert(features, feature_dtype(self.dtype), exact=self.dtype == "int8", first=first)

        ids = columns.get("id")
        if ids is not None and (None in ids or "" in ids):
            raise InputError(f"row {first + [each in (None, '') for each in ids].index(True)} has no id")
        subjects: Any = [None if cell == "" else cell for cell in columns.get("subject", ())]
        if subjects.count(None) == len(subjects):
            subjects = None
        if self.settings:
            ids, subjects = retyped(ids, self.settings.ids), retyped(subjects, self.settings.subjects)
        return Chunk(features, ids, subjects, _tags(columns, first))


def _constants(columns: Columns) -> tuple[Any, ...]:
    dim = as_features(columns["feature"]).dim
    return dim, only(columns, "facesieve"), only(columns, "model"), "id" in columns


def _are_int8(values: np.ndarray) -> bool:
    return bool((values == np.clip(np.rint(values), -128, 127)).all())


def _check_shape(features: Features, hints: Hints, labelled: bool) -> None:
    count, dim = len(features), features.dim
    if hints.dim not in (None, dim):
        raise InputError(f"its features have {dim} values, not {hints.dim}")
    is_odd_dim = dim < 64 and dim % 16 != 0
    if count in STANDARD_DIMS and is_odd_dim and not labelled and hints.dim is None and hints.raw is None:
        cause = f"it looks transposed, with {count} rows and a dimension of {dim}"
        raise hints.error(cause, f"save a row for each face, or if it has that set {{dim}} to {dim}")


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
    if (
        features.dim != settings.dim
        or features.dtype != settings.dtype
        or features.scalars > settings.scalars
    ):
        raise InputError("the features of one file must have one dimension, type and number of scalars")
    columns = {} if chunk.ids is None else {"id": _cells(chunk.ids, count)}
    columns["subject"] = _cells(chunk.subjects, count)
    columns["tags"] = [orjson.dumps(each).decode() if each else None for each in _cells(chunk.tags, count)]
    for name, absent in (("scale", 1.0), ("offset", 0.0))[: settings.scalars]:
        columns[name] = _cells(getattr(features, name), count, absent)
    return columns | {"facesieve": [str(settings)] * count, "feature": features.values}


def _cells(labels: Any, count: int, absent: Any = None) -> list[Any]:
    if labels is None:
        return [absent] * count
    return labels.tolist() if isinstance(labels, np.ndarray) else labels


def _scalars(columns: Columns, role: str) -> list[float]:
    try:
        return [number(cell) for cell in columns.get(role) or [None]]
    except InputError as error:
        raise error.at(f"in the {role}s") from None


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
            cause = f"the tags of row {first + row} are not a JSON object"
            raise InputError(cause, python="try tag_columns=['tags']", shell="try --tag-column tags")
        if named:
            found = found | {name: None if cells[row] == "" else cells[row] for name, cells in named.items()}
        tags.append({k: v for k, v in found.items() if v is not None} if None in found.values() else found)
    return tags
