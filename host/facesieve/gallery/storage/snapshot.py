"""One state of a gallery, as arrays over its files.

Files are only appended to, or zeroed where no later state looks. So a snapshot needs no lock: the one thing
that can happen to it is that a row is erased, and then that row fails its checksums.
"""

from __future__ import annotations

import secrets
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from mmap import mmap
from typing import Any, NamedTuple, NoReturn

import numpy as np

from facesieve.errors import StorageError
from facesieve.gallery import allowance
from facesieve.gallery.labels import Chunk
from facesieve.gallery.storage import layout
from facesieve.gallery.storage.checksums import DAMAGED, checksums
from facesieve.gallery.storage.files import Files
from facesieve.gallery.storage.index import NO_ROWS, Index
from facesieve.gallery.storage.records import Records
from facesieve.gallery.storage.state import State
from facesieve.native.jit import frozen
from facesieve.native.memory import anonymous_memory
from facesieve.sieve import Axes, Rows, Segment, Sketch
from facesieve.standard import Features

NO_LINES = np.empty(0, np.uint8)
_MANY_HITS = 512  # fewer are each verified where they stand, even if they repeat
_LINE = 80  # bytes that most records fit in
_PIECE_VALUES = 1 << 23
_PIECE_ROWS = 1 << 14
_EMPTY_LOGS: dict[str, Any] = {"removed": 0, "removed_crc": 0, "updates": 0, "updates_crc": 0}

_zeros = lru_cache(8)(anonymous_memory)


class Sketches(NamedTuple):
    token: str | None
    axes: Axes
    segments: tuple[Sketch, ...]


class Damage(NamedTuple):
    """For each of some rows, whether it fails a checksum."""

    labels: np.ndarray
    features: np.ndarray


class Snapshot:
    def __init__(self, files: Files, state: State, earlier: Snapshot | None = None) -> None:
        """`earlier` is a state that this one follows. What the two share is not worked out again."""
        self.files = files
        self.state = state
        self.space = state.space
        if earlier is not None and earlier.state.stem != state.stem:
            earlier = None
        self.indexes: dict[str, Index] = {} if earlier is None else earlier.indexes
        self.known_sketches: Sketches | None = None if earlier is None else earlier.known_sketches
        # Not stored, so that no engine can take the segments of a copied folder for these.
        self._first_segment_id: int = secrets.randbits(62) if earlier is None else earlier._first_segment_id

        self.columns = layout.columns(state)
        self.maps: dict[str, mmap] = {}
        for name, size in layout.column_sizes(state).items():
            self.maps[name] = files.map(name, size, None if earlier is None else earlier.maps.get(name))
        self._values = frozen(self.writable("values").view(np.uint8))
        self._scale = self._array("scale")
        self._offset = self._array("offset")
        self.heads = self._array("heads")
        self.labels = self._array("labels")
        self.text = self._array("text")
        self.marks = self._array("marks")
        self.removed = self._array("removed")
        self.updated = self._array("updated")
        self.new_labels = self._array("new_labels")
        self.new_label_sums = self._array("new_label_sums")

        # Each of these ends with a zero, which stands for all the rows past it. Updates count from 1 here.
        self._gone: np.ndarray = np.zeros(1, bool) if earlier is None else earlier._gone
        self._last_update: np.ndarray = np.zeros(1, np.int32) if earlier is None else earlier._last_update
        self._read_logs(replace(state, **_EMPTY_LOGS) if earlier is None else earlier.state)

    def __len__(self) -> int:
        return self.state.rows - self.state.removed

    @cached_property
    def live(self) -> np.ndarray:
        """For each row, whether it is still here."""
        live = np.ones(self.state.rows, bool)
        live[: len(self._gone) - 1] = ~self._gone[:-1]
        return frozen(live)

    def is_live(self, rows: np.ndarray) -> np.ndarray:
        return ~self._gone.take(rows, mode="clip")

    def last_update(self, rows: np.ndarray) -> np.ndarray:
        """Each row's last entry in the log of updates, or −1."""
        return self._last_update.take(rows, mode="clip") - 1

    def column(self, field: str) -> np.ndarray:
        """One field of every row's present labels, not verified."""
        if not self.state.updates:
            return self.labels[field]
        found = self.labels[field].copy()
        found[self.updated] = self.new_labels[field][self.last_update(self.updated)]
        return frozen(found)

    @cached_property
    def groups(self) -> np.ndarray:
        """int32 for each row: a number for its subject, or 0 if it has none or is gone."""
        groups = np.array(self.column("group"))
        groups[self.removed] = 0
        groups[groups.view(np.uint32) > self.state.groups] = 0  # damage
        return frozen(groups)

    @cached_property
    def mark_spans(self) -> tuple[np.ndarray, np.ndarray]:
        return self.column("marks_start"), self.column("marks_stop")

    @property
    def piece(self) -> int:
        """How many rows to handle at a time: enough for all cores, in some tens of megabytes."""
        return min(_PIECE_ROWS, _PIECE_VALUES // self.state.dim)

    def pieces(self) -> Iterator[np.ndarray]:
        """The numbers of all the live rows, a piece at a time."""
        for start in range(0, self.state.rows, self.piece):
            rows = start + np.flatnonzero(self.live[start : start + self.piece])
            if len(rows):
                yield rows

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Copies of some rows' heads and present labels, not verified."""
        heads = self.heads.take(rows)
        labels = self.labels.take(rows)
        if self.state.updates:
            updates = self.last_update(rows)
            places = np.flatnonzero(updates >= 0)
            if len(places):
                labels[places] = self.new_labels.take(updates[places])
                heads["label_sum"][places] = self.new_label_sums.take(updates[places])
        return heads, labels

    def records(self, rows: np.ndarray, features_too: bool = False) -> Records:
        """The labels of some rows. They are verified, and with `features_too` so are the rows' features."""
        with_features = features_too
        if features_too and len(rows) > max(_MANY_HITS, self.state.rows):  # many queries share their hits
            wanted = np.zeros(self.state.rows, bool)
            wanted[rows] = True
            self.verify(np.flatnonzero(wanted))
            with_features = False
        lines = np.empty(_LINE * len(rows), np.uint8) if self.state.text else NO_LINES
        heads, size = self._checksums(rows, with_features, lines)
        if features_too:  # these are hits, or rows that a user has asked for
            allowance.spend(len(rows), size)
        if size > len(lines):
            lines = np.empty(size, np.uint8)
            heads, size = self._checksums(rows, with_features, lines)
        if size == DAMAGED:
            self._raise_damage(rows, with_features)
        numbers = None if self.state.id_type == "str" else heads["id"].copy()
        return Records(numbers, len(rows), lines[:size])

    def features(self, rows: np.ndarray) -> Features:
        """A verified copy of some rows' features."""
        features = self.unverified_features(rows)
        self.verify(rows)
        return features

    def chunk(self, rows: np.ndarray) -> Chunk:
        features = self.unverified_features(rows)
        records = self.records(rows, features_too=True)
        return Chunk(features, records.ids(), records.field("subjects"), records.field("tags"))

    def unverified_features(self, rows: np.ndarray | slice) -> Features:
        """A view for a slice. Copy before verifying, or an erasure could come between."""
        features = Features(self._values[rows].view(self.space.dtype), model=self.state.model)
        # Set afterwards, since the constructor would refuse damaged scalars as if they were bad input.
        features.scale = self._scale[rows] if self.state.has_scale else None
        features.offset = self._offset[rows] if self.state.has_offset else None
        return features

    def sealed(self, rows: np.ndarray, heads: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """`heads` with the checksums that `labels` call for, and those of the features of `rows`, if any."""
        return self._run_kernel(rows, np.arange(len(heads)), frozen(heads), frozen(labels), NO_LINES)[0]

    def damage(self, rows: np.ndarray, features_too: bool = True) -> Damage:
        heads, labels = self.entries(rows)
        right = self.sealed(rows if features_too else NO_ROWS, heads, labels)
        return Damage(
            labels=(heads["label_sum"] != right["label_sum"]) | (right["label_sum"] == 0),
            features=heads["feature_sum"] != right["feature_sum"],
        )

    def is_sound(self, rows: np.ndarray, features_too: bool = True) -> bool:
        return self._checksums(rows, features_too, NO_LINES)[1] != DAMAGED

    def verify(self, rows: np.ndarray, features_too: bool = True) -> None:
        if not self.is_sound(rows, features_too):
            self._raise_damage(rows, features_too)

    @cached_property
    def sketches(self) -> Sketches | None:
        """The stored axes and sketches, not verified. None if any is missing, short or outdated."""
        state = self.state
        known = self.known_sketches
        if state.sketch is None:
            return None
        try:
            if known is None or known.token != state.sketch:
                axes = Axes.from_bytes(self.space, self.files.read(layout.axes_file(state)))
                known = Sketches(state.sketch, axes, ())
            segments = list(known.segments)
            for index, capacity in list(enumerate(state.segments))[len(segments) :]:
                size = Sketch.size(self.space, known.axes, capacity)
                buffer = self.files.map(layout.sketch_file(state, index), size)
                segments.append(Sketch(self.space, known.axes, capacity, buffer))
        except (StorageError, ValueError):
            return None
        self.known_sketches = known._replace(segments=tuple(segments))
        return self.known_sketches

    @cached_property
    def rows(self) -> Rows:
        """What an engine is given, with the stored sketches if there are any."""
        return self.rows_with(self.sketches)

    def rows_with(self, sketches: Sketches | None) -> Rows:
        values, scale, offset = (self._array(name, whole=True) for name in ("values", "scale", "offset"))
        segments, lengths = [], []
        start = 0
        for index, capacity in enumerate(self.state.segments):
            own = slice(start, start + capacity)
            sketch = None if sketches is None else sketches.segments[index]
            segments.append(
                Segment(self._first_segment_id + index, values[own], scale[own], offset[own], sketch)
            )
            lengths.append(min(capacity, self.state.rows - start))
            start += capacity
        return Rows(
            self.space, Axes.plain(self.space) if sketches is None else sketches.axes, segments, lengths
        )

    def shares_files_with(self, earlier: Snapshot) -> bool:
        """Whether no compaction or new sketch has come between the two."""
        return self.state.stem == earlier.state.stem and self.state.sketch == earlier.state.sketch

    def changed_since(self, earlier: Snapshot) -> np.ndarray:
        """The rows that have been removed or updated since an earlier state of the same files."""
        return np.concatenate([self.removed[earlier.state.removed :], self.updated[earlier.state.updates :]])

    def writable(self, name: str, whole: bool = False) -> np.ndarray:
        """A column's entries, or if `whole`, also its room for more. Only an erasure may write to it."""
        dtype, length, _ = self.columns[name]
        count = self.columns["values"].capacity if whole else length
        buffer = self.maps.get(layout.column_file(self.state, name))
        if buffer is None:
            buffer = _zeros(layout.Column(dtype, count, max(1, count)).size)
        return np.frombuffer(buffer, dtype, count)

    def _array(self, name: str, whole: bool = False) -> np.ndarray:
        return frozen(self.writable(name, whole))

    def _checksums(self, rows: np.ndarray, features_too: bool, lines: np.ndarray) -> tuple[np.ndarray, int]:
        places, heads, labels = rows, self.heads, self.labels
        if self.state.updates:
            places = np.arange(len(rows))
            heads, labels = map(frozen, self.entries(rows))
        return self._run_kernel(rows if features_too else NO_ROWS, places, heads, labels, lines)

    def _run_kernel(
        self, rows: np.ndarray, places: np.ndarray, heads: np.ndarray, labels: np.ndarray, lines: np.ndarray
    ) -> tuple[np.ndarray, int]:
        out = np.empty(len(places), layout.HEAD)
        features = self._values, self._scale, self._offset
        return out, checksums(rows, *features, places, heads, labels, self.text, self.marks, out, lines)

    def _raise_damage(self, rows: np.ndarray, features_too: bool) -> NoReturn:
        damage = self.damage(rows, features_too)
        place = np.argmax(damage.labels | damage.features)
        part = "labels" if damage.labels[place] else "feature"
        raise StorageError(
            f"row {rows[place]} of {self.files.path or 'the gallery'} is damaged, in its {part}",
            python="check() lists all damage, and repair() erases the damaged rows",
            shell="`facesieve check` lists all damage, and with --repair erases the damaged rows",
            http="`facesieve check` on the server lists all damage",
        )

    def _read_logs(self, known: State) -> None:
        """Take in the removals and updates that have come since the state `known`."""
        state = self.state
        if state.removed > known.removed:
            rows = self._verified(
                "removed", self.removed[known.removed :], known.removed_crc, state.removed_crc
            )
            self._gone = _covering(self._gone, rows)
            self._gone[rows] = True
        if state.updates > known.updates:
            rows = self._verified(
                "updated", self.updated[known.updates :], known.updates_crc, state.updates_crc
            )
            self._last_update = _covering(self._last_update, rows)
            np.maximum.at(
                self._last_update, rows, np.arange(known.updates, state.updates, dtype=np.int32) + 1
            )

    def _verified(self, log: str, entries: np.ndarray, crc_before: int, crc: int) -> np.ndarray:
        entries = entries.copy()
        if zlib.crc32(entries.data, crc_before) != crc:
            name = layout.column_file(self.state, log)
            raise StorageError(f"{self.files.path}/{name} is damaged: its checksum does not match")
        return entries


def _covering(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A copy of a table, with a place for each of `rows` and a zero after the last."""
    longer = np.zeros(max(len(table), int(rows.max()) + 2), table.dtype)
    longer[: len(table)] = table
    return longer
