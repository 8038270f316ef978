"""Galleries of format 1, which release 0.2.0 wrote. No other module knows anything of them.

`catalogue.sqlite` holds the state as JSON, and the last change that was made in place, each with a CRC-32.
Each row has an entry in the files STEM.live (a byte), STEM.ids (int64), STEM.groups (int32) and STEM.spans.
A span is four int64: where the row's marks, and then its JSON, start in STEM.text, where that ends, and the
labels' checksum. Features lie in ID.segment files, whose columns `_read_segment` lists.

A checksum is the sum of word[i] × 0x9E3779B97F4A7C15^(i+1), modulo 2⁶⁴.
"""

import json
import logging
import math
import mmap
import re
import sqlite3
import zlib
from collections.abc import Hashable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from facesieve.errors import StorageError
from facesieve.gallery.labels import Chunk, clean_name
from facesieve.gallery.storage.checksums import BLANK
from facesieve.gallery.storage.files import Memory, ReplacedError
from facesieve.gallery.storage.folder import Folder
from facesieve.gallery.storage.layout import PINS, STATE
from facesieve.gallery.storage.state import State
from facesieve.gallery.storage.store import Store
from facesieve.gallery.storage.transaction import Transaction
from facesieve.standard import MAX_DIM, Features

CATALOGUE = "catalogue.sqlite"

_OTHER_FILE = re.compile(r"[0-9a-f]{16}\.(segment|live|groups|ids|spans|text)|gate|catalogue\.sqlite-journal")
_MIGRATING = "migrating"  # empty, and there until the last of format 1's files is gone
_PULSE = "pulse"  # release 0.2.0 looks at its first word before each search
_APPLICATION = int.from_bytes(b"FSIV", "big")
_WEIGHTS = np.cumprod(np.full(3 * MAX_DIM, 0x9E3779B97F4A7C15, np.uint64))
_SPAN = np.dtype([("marks", "<i8"), ("json", "<i8"), ("end", "<i8"), ("sum", "<u8")])
_PATCH = np.dtype([("row", "<i8"), ("live", "<i8"), ("group", "<i8"), ("span", _SPAN), ("old", "<i8", 2)])
_LANES = 16  # rows whose high bits are interleaved
_PIECE = 4096  # rows
_SETTINGS = "dim dtype metric s c model rounds id_type subject_type has_scale rescaled salt"
_SLOW_ROWS = 50_000


def is_present(folder: Folder) -> bool:
    return not {CATALOGUE, _MIGRATING}.isdisjoint(folder.names())


def migrate(store: Store, folder: Folder) -> None:
    """Write format 2 beside format 1, commit it, and only then delete format 1. The caller has the lock."""
    if not _is_migrated(folder):
        old = _Reader(folder)
        folder.grow(PINS, 0)
        folder.grow(_MIGRATING, 0)
        store.create(old.settings, old.copy_to)
    delete(folder)


def read_only(folder: Folder) -> Store | None:
    """A copy in memory, or None if the gallery has been migrated. Writers are being held off."""
    if _is_migrated(folder):
        return None
    old = _Reader(folder)
    if old.state["rows"] > _SLOW_ROWS:
        logging.getLogger("facesieve").warning(
            "%s has format 1, so each read-only use copies it to memory. Opening it for writing migrates it, "
            "as `facesieve check --repair` does.",
            folder.path,
        )
    store = Store(Copy(old.path), readonly=True)
    store.create(old.settings, old.copy_to)
    return store


def delete(folder: Folder) -> None:
    names = folder.names()
    folder.delete([name for name in names if name == _PULSE])
    folder.delete([name for name in names if name == CATALOGUE or _OTHER_FILE.fullmatch(name)])
    folder.flush(["."])
    folder.delete([name for name in names if name == _MIGRATING])


def _is_migrated(folder: Folder) -> bool:
    names = folder.names()
    if STATE in names and CATALOGUE in names and _MIGRATING not in names:
        raise StorageError(
            f"{folder.path} holds a gallery of format 1 on top of one of format 2: "
            "restore a backup into an empty folder"
        )
    return STATE in names


class Copy(Memory):
    """It must not go on naming people once they may have been erased from the folder."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = self._folder = path
        self._original = self._original_stamp()

    def stamp(self) -> Hashable:
        if self._original_stamp() != self._original:
            raise ReplacedError(f"{self.path} has changed since it was opened in format 1: open it again")
        return super().stamp()

    def _original_stamp(self) -> Hashable:
        try:
            status = (self._folder / CATALOGUE).stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, (self._folder / STATE).exists()


class _Reader:
    def __init__(self, folder: Folder) -> None:
        self.path = Path(str(folder.path))
        self.state, patch = self._read_catalogue()
        self.settings = State(
            **{name: self.state[name] for name in _SETTINGS.split()}, generation=self.state["generation"] + 1
        )
        stem, rows = self.state["stem"], self.state["rows"]
        self._live = self._map(f"{stem}.live", np.uint8, rows)
        self._ids = self._map(f"{stem}.ids", np.int64, rows)
        self._groups = self._map(f"{stem}.groups", np.int32, rows)
        self._spans = self._map(f"{stem}.spans", _SPAN, rows)
        self._text = self._map(f"{stem}.text", np.uint8, self.state["text"]).data
        # A killed writer may not have carried out its patch.
        self._live[patch["row"]] = patch["live"]
        self._groups[patch["row"]] = patch["group"]
        self._spans[patch["row"]] = patch["span"]
        if np.count_nonzero(self._live) != rows - self.state["removed"]:
            raise self._damaged(f"{stem}.live")

    def copy_to(self, transaction: Transaction) -> None:
        """A damaged feature stays damaged, so that it can be found. Damaged labels are an error."""
        for rows, features, damaged in self._pieces():
            first = transaction.state.rows
            transaction.add(Chunk(features, *self._labels(rows)))
            transaction.spoil(first + np.flatnonzero(damaged))
        changed_at = (self.path / CATALOGUE).stat().st_mtime  # format 1 does not say when it last erased
        counter = {name: self.state[name] for name in ("next_id", "next_id_follows_given")}
        transaction.set(added_at=changed_at, erased_until=changed_at, **counter)

    def _pieces(self) -> Iterator[tuple[np.ndarray, Features, np.ndarray]]:
        """Live rows' numbers and features, and which of those are damaged and so have been made up."""
        first = 0
        for id, capacity, length in self.state["segments"]:
            columns = self._read_segment(id, capacity)
            for start in range(0, length, _PIECE):
                indices = start + np.flatnonzero(
                    self._live[first + start : first + min(start + _PIECE, length)]
                )
                if len(indices):
                    yield first + indices, *self._features(columns, indices)
            first += length

    def _read_segment(self, id: int, capacity: int) -> dict[str, np.ndarray]:
        space = self.settings.space
        plane = math.ceil(space.dim / 128) * 64  # bytes: four bits for each code, padded to 128 of them
        shapes: dict[str, tuple[Any, tuple[int, ...]]] = {
            "high": (np.uint32, (capacity // _LANES, plane // 4, _LANES)),
            "low": (np.uint32, (capacity, plane // 4)),
            "terms": (np.uint32, (5, capacity)),
            "scalars": (np.uint32, (2, capacity)),
            "peaks": (np.uint8, (capacity,)),
            "originals": (space.dtype, (capacity, 0 if space.dtype == np.int8 else space.dim)),
            "sums": (np.uint64, (capacity,)),
        }
        sizes = [np.dtype(dtype).itemsize * math.prod(shape) for dtype, shape in shapes.values()]
        parts = np.split(self._map(f"{id:016x}.segment", np.uint8, sum(sizes)), np.cumsum(sizes)[:-1])
        return {
            name: part.view(dtype).reshape(shape)
            for (name, (dtype, shape)), part in zip(shapes.items(), parts, strict=True)
        }

    def _features(self, columns: dict[str, np.ndarray], indices: np.ndarray) -> tuple[Features, np.ndarray]:
        high = np.ascontiguousarray(columns["high"][indices // _LANES, :, indices % _LANES])
        low, peaks, values = (columns[name][indices] for name in ("low", "peaks", "originals"))
        scalars = columns["scalars"][:, indices]
        words = [high, low, columns["terms"][:, indices].T, scalars.T, peaks[:, None]]
        words.append(values.view(np.uint16 if values.dtype == np.float16 else np.uint32))
        damaged = _checksums(np.hstack(words)) != columns["sums"][indices]
        damaged |= ~scalars.any(axis=0) & ~low.any(axis=1)  # all zero, checksum included

        if values.dtype == np.int8:
            values = _int8_values(high.view(np.uint8), low.view(np.uint8), peaks)[:, : self.settings.dim]
        scale, offset = np.ascontiguousarray(scalars).view(np.float32)
        values[damaged], scale[damaged], offset[damaged] = 1, 1, 0
        has_scale, has_offset = self.state["has_scale"], self.state["has_offset"]
        return Features(values, scale if has_scale else None, offset if has_offset else None), damaged

    def _labels(self, rows: np.ndarray) -> tuple[Any, Any, Any]:
        """The ids, subjects and tags. Subjects are cleaned, so two may become one."""
        spans = self._spans[rows]
        bounds = list(zip(*(spans[name].tolist() for name in ("marks", "json", "end")), strict=True))
        crcs = np.array([zlib.crc32(self._text[marks:end]) for marks, _, end in bounds], np.int64)
        words = [crcs, self._live[rows], self._ids[rows], self._groups[rows], spans["json"] - spans["marks"]]
        damaged = _checksums(np.column_stack(words).view(np.uint64)) != spans["sum"]
        if damaged.any():
            raise self._damaged(f"the labels of row {rows[damaged.argmax()]}")
        if not self.state["text"]:
            return self._ids[rows], None, None

        records = [self._text[start:end] or BLANK for _, start, end in bounds]
        ids, subjects, tags = zip(*orjson.loads(b"[%b]" % b",".join(records)), strict=True)
        cleaned = [clean_name(name) or None if isinstance(name, str) else name for name in subjects]
        return ids if self.state["id_type"] == "str" else self._ids[rows], cleaned, tags

    def _read_catalogue(self) -> tuple[dict[str, Any], np.ndarray]:
        # For writing if it may be, so that SQLite can roll back what a killed writer left.
        address = f"{(self.path / CATALOGUE).as_uri()}?mode=rw"
        try:
            with closing(sqlite3.connect(address, uri=True)) as database:
                if database.execute("PRAGMA application_id").fetchall() != [(_APPLICATION,)]:
                    raise self._damaged(CATALOGUE)
                state = database.execute("SELECT CAST(json AS BLOB), crc FROM state").fetchall()
                patch = database.execute("SELECT words, crc FROM patch ORDER BY rowid").fetchall()
        except sqlite3.Error as error:
            raise StorageError(f"{self.path / CATALOGUE}: {error}") from error
        if not state:
            raise StorageError(f"{self.path} is not a whole gallery: whatever was making it has not finished")
        if any(not isinstance(data, bytes) or zlib.crc32(data) != crc for data, crc in state + patch):
            raise self._damaged(CATALOGUE)
        return json.loads(state[0][0]), np.frombuffer(b"".join(words for words, _ in patch), _PATCH)

    def _map(self, name: str, dtype: Any, count: int) -> np.ndarray:
        """Changes to it stay in this process."""
        try:
            with (self.path / name).open("rb") as file:
                return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), dtype, count)
        except OSError as error:
            raise StorageError(f"{self.path / name}: {error.strerror}") from error
        except ValueError:
            raise StorageError(f"{self.path / name} is cut short") from None

    def _damaged(self, part: str) -> StorageError:
        return StorageError(f"{self.path} has format 1 and damage in {part}: restore it from a backup")


def _checksums(words: np.ndarray) -> np.ndarray:
    return words @ _WEIGHTS[: words.shape[1]]


def _int8_values(high: np.ndarray, low: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """Byte i of a plane has four bits of code i above four of code i + its size. Codes have 128 added."""
    stored = np.hstack([high & 0xF0 | low >> 4, high << 4 | low & 0x0F])
    codes = (stored ^ 0x80).view(np.int8)
    return np.rint(codes * (peaks / np.float32(127))[:, None]).astype(np.int8)
