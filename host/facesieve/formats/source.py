"""From a path to chunks of features with their labels."""

import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from facesieve.errors import InputError
from facesieve.formats import delimited
from facesieve.formats.chunks import ChunkMaker, joined
from facesieve.formats.columns import Columns, Settings, Stream
from facesieve.formats.files import as_path, blamed
from facesieve.formats.hints import Hints
from facesieve.formats.kinds import KINDS, kind_of, side_file
from facesieve.formats.roles import NAMELESS
from facesieve.gallery import Chunk

_LABEL_ENDINGS = [".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".npy"]
_LFS_POINTER = b"version https://git-lfs"


def read_features(path: str | os.PathLike[str], **hints: Any) -> Chunk:
    """All of a file, as `(features, ids, subjects, tags)`, which is the order that `Gallery.add` takes.

    Labels that the file lacks are None. The `hints`, all optional, are the fields of `formats.Hints`.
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
        maker = None
        with blamed(self.path):
            for columns, self.done in _columns(self.path, hints):  # noqa: B020
                maker = maker or ChunkMaker(self.path, columns, hints)
                self.settings = maker.settings
                yield maker.make(columns)
            if maker is None:
                raise InputError("it holds no features")


def _columns(path: Path, hints: Hints) -> Stream:
    if path.is_dir() or not path.exists():
        raise InputError("this is a folder, not a file of features" if path.is_dir() else "no such file")
    if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER):
        raise InputError("this is only a Git LFS pointer: `git lfs pull` fetches the file")
    kind = KINDS[".raw"] if hints.raw and path.suffix.lower() not in KINDS else kind_of(path)
    if hints.labels:
        labels = as_path(hints.labels)
    elif kind.holds == "labels" or not (labels := _beside(path, hints)):
        return kind.read(path, hints)
    side = _labels(labels, hints)
    head = next(side, {})
    if not hints.raw and (settings := Settings.of(head)):
        hints = replace(hints, raw=(settings.dim, settings.dtype, settings.scalars))
    # Both files may have a column1, and the side file's is meant.
    by_place = [role for role in ("id", "subject") if NAMELESS.fullmatch(hints.columns().get(role, ""))]
    met: dict[str, Any] = {f"{role}_column": None for role in by_place if role in head}
    return _with_labels(kind.read(path, replace(hints, **met)), chain([head], side), labels)


def _beside(path: Path, hints: Hints) -> Any:
    """faces.npy.csv, or else faces.csv if that holds labels and no features of its own, or else None."""
    if side_file(path).is_file():
        return side_file(path)
    sibling = path.with_suffix(".csv")
    with blamed(sibling):
        return sibling if sibling.is_file() and delimited.only_labels(sibling, hints) else None


def _labels(path: Path, hints: Hints) -> Iterator[Columns]:
    with blamed(path):
        for columns, _ in kind_of(path, _LABEL_ENDINGS).read(path, hints, labels=True):
            if not columns:
                raise InputError("no column is named id or subject")
            yield columns


def _with_labels(stream: Stream, side: Iterator[Columns], path: Path) -> Stream:
    held: Columns = {}  # labels that wait for their features
    given = waiting = 0  # rows of labels
    for columns, done in stream:
        count = len(columns["feature"])
        while waiting < count:
            if not (more := next(side, None)):
                raise InputError(
                    f"there are more features than the {given + waiting} rows of labels in {path}"
                )
            size = max(map(len, more.values()))
            for role in held | more:
                held[role] = held.get(role, [None] * waiting) + more.get(role, [None] * size)
            waiting += size
        if "id" in columns and "id" in held:
            _check_order(columns["id"], held["id"], given, path)
        yield columns | {role: cells[:count] for role, cells in held.items()}, done
        held = {role: cells[count:] for role, cells in held.items()}
        given, waiting = given + count, waiting - count
    if waiting or any(side):
        raise InputError(f"there are {given} features, but more rows of labels in {path}")


def _check_order(own: list[Any], side: list[Any], first: int, path: Path) -> None:
    """Labels go to features by position, so a side file that is sorted otherwise would misname them."""
    for row, (id, label) in enumerate(zip(own, side, strict=False), first):
        if str(id) != str(label):
            raise InputError(
                f"row {row} has the id {id!r:.40}, but {label!r:.40} in {path}: "
                "put both files in one order, or leave the ids out of one"
            )
