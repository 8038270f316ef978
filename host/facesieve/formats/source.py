"""From a path to chunks of features with their labels."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from facesieve.errors import InputError
from facesieve.formats import delimited
from facesieve.formats.chunks import joined, to_chunk
from facesieve.formats.columns import Columns, Hints, Settings, Stream, only
from facesieve.formats.files import as_path, blamed
from facesieve.formats.kinds import KINDS, kind_of, side_file
from facesieve.gallery import Chunk

_LABEL_ENDINGS = [".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".npy"]


def read_features(path: str | os.PathLike[str], **hints: Any) -> Chunk:
    """All of a file, as `(features, ids, subjects, tags)`, which is the order that `Gallery.add` takes.

    Labels that the file lacks are None. The hints, all optional, are:

    - `labels`: a side file with a row of labels for each feature.
    - `id_column`, `subject_column`, `feature_column`: columns or arrays with unusual names.
    - `tag_columns`: columns to read as tags.
    - `raw`: `(dim, dtype, scalars)`, to read the file as the standard's raw records.
    - `encoding`: that of text, if it is not UTF-8.
    """
    return Source(path, Hints(**hints)).whole()


class Source:
    """A file's rows, to be iterated over once, in chunks of a few megabytes.

    `first` is the first chunk, `settings` what an export recorded, and `done` the fraction read so far.
    """

    def __init__(self, path: str | os.PathLike[str], hints: Hints | None = None) -> None:
        self.path, self.done = as_path(path), 0.0
        self.settings: Settings | None = None
        self._chunks = self._read(hints or Hints())
        self.first, self._begun = next(self._chunks), False

    def __iter__(self) -> Iterator[Chunk]:
        if self._begun:
            raise InputError(f"{self.path}: a Source can be read only once, so make a new one")
        self._begun = True
        return chain([self.first], self._chunks)

    def whole(self) -> Chunk:
        return joined(list(self))

    def _read(self, hints: Hints) -> Iterator[Chunk]:
        row, first = 0, None
        with blamed(self.path):
            for columns, self.done in _columns(self.path, hints):  # noqa: B020
                if first is None:
                    _require(columns, hints)
                    self.settings = Settings.of(columns)
                    first = only(columns, "model"), "id" in columns
                if (
                    Settings.of(columns) != self.settings
                    or (only(columns, "model"), "id" in columns) != first
                ):
                    raise InputError(f"from row {row} on, the model, the settings or the use of ids changes")
                yield to_chunk(columns, self.settings, row)
                row += len(columns["feature"])
            if first is None:
                raise InputError("it holds no features")


def _require(columns: Columns, hints: Hints) -> None:
    asked = {"id": hints.id_column, "subject": hints.subject_column}
    for role, name in (asked | {f"tag {name}": name for name in hints.tag_columns}).items():
        if name is not None and role not in columns:
            raise InputError(f"no column is named {name!r}")


def _columns(path: Path, hints: Hints) -> Stream:
    if path.is_dir() or not path.exists():
        raise InputError("this is a folder, not a file of features" if path.is_dir() else "no such file")
    kind = KINDS[".raw"] if hints.raw and path.suffix.lower() not in KINDS else kind_of(path)
    labels = (
        as_path(hints.labels) if hints.labels else None if kind.holds == "labels" else _beside(path, hints)
    )
    if labels is None:
        return kind.read(path, hints)
    side = _labels(labels, hints)
    head = next(side, {})
    if not hints.raw and (settings := Settings.of(head)):
        hints = replace(hints, raw=(settings.dim, settings.dtype, settings.scalars))
    return _with_labels(kind.read(path, hints), chain([head], side), labels)


def _beside(path: Path, hints: Hints) -> Path | None:
    """faces.npy.csv, or else faces.csv if that holds labels and no features of its own."""
    if side_file(path).is_file():
        return side_file(path)
    sibling = path.with_suffix(".csv")
    return sibling if sibling.is_file() and delimited.only_labels(sibling, hints) else None


def _labels(path: Path, hints: Hints) -> Iterator[Columns]:
    with blamed(path):
        for columns, _ in kind_of(path, _LABEL_ENDINGS).read(path, hints, labels=True):
            if not columns:
                raise InputError("no column is named id or subject")
            yield columns


def _with_labels(stream: Stream, side: Iterator[Columns], path: Path) -> Stream:
    held: Columns = {}
    features = labels = start = 0  # rows taken from each file, and the row at which `held` starts
    for columns, done in stream:
        first, features = features, features + len(columns["feature"])
        while labels < features:
            if (more := next(side, None)) is None:
                raise InputError(f"there are more features than the {labels} rows of labels in {path}")
            count = max(map(len, more.values()), default=0)
            held = {
                role: held.get(role, [None] * (labels - start))[first - start :]
                + more.get(role, [None] * count)
                for role in held | more
            }
            labels, start = labels + count, first
        yield columns | {role: cells[first - start : features - start] for role, cells in held.items()}, done
    if labels > features or any(side):
        raise InputError(f"there are {features} features, but more rows of labels in {path}")
