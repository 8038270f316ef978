"""The files' side of a write: it appends past the committed state, where no one looks."""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from facesieve.gallery.storage import layout, sketching
from facesieve.gallery.storage.index import NO_ROWS
from facesieve.gallery.storage.layout import HEAD, UNFINISHED
from facesieve.gallery.storage.snapshot import Sketches, Snapshot
from facesieve.gallery.storage.state import new_token
from facesieve.sieve import GRAIN, Axes, Sketch
from facesieve.standard import Features

_DOUBLING_ROWS = 1 << 14  # segments double up to this size, and then add a quarter each
_COPY_BYTES = 1 << 25


class Labelled(NamedTuple):
    """Some rows' labels, with the text and marks that they point into."""

    labels: np.ndarray  # of the type LABELS
    text: np.ndarray
    marks: np.ndarray


class Appender:
    def __init__(self, base: Snapshot) -> None:
        self.files = base.files
        self.state = self.base = base.state
        self.begun = False  # whether there is anything to commit, or to clear away after a failure
        self._written: set[str] = set()  # files to flush
        self._snapshot = Snapshot(self.files, self.state, base)
        self._snapshot.indexes = dict(base.indexes)  # or readers would index rows that may never be committed

    @property
    def snapshot(self) -> Snapshot:
        """The gallery with all of this write so far."""
        if self._snapshot.state is not self.state:
            before = layout.column_sizes(self._snapshot.state)
            for name, size in layout.column_sizes(self.state).items():
                if size > before.get(name, 0):
                    self.files.grow(name, size)
                    self._written.add(name)
            self._snapshot = Snapshot(self.files, self.state, self._snapshot)
        return self._snapshot

    def set(self, **fields: Any) -> None:
        if any(getattr(self.state, name) != value for name, value in fields.items()):
            self.state = replace(self.state, **fields)

    def begin(self) -> None:
        if not self.begun:
            self.begun = True
            self.files.grow(UNFINISHED, 0)
            self.files.flush(["."])

    def append_rows(self, features: Features, ids: np.ndarray, labelled: Labelled | None) -> None:
        """`features` have the gallery's type, and `ids` are as heads hold them."""
        first, count = self.state.rows, len(features)
        self._write("values", first, features.values.astype(features.dtype, copy=False))
        self._write(
            "scale", first, np.full(count, 1 if features.scale is None else features.scale, np.float32)
        )
        if features.offset is not None and not self.state.has_offset:
            self._write_zeros("offset", first)
            self.set(has_offset=True)
        if self.state.has_offset:
            offset = np.full(count, 0 if features.offset is None else features.offset, np.float32)
            self._write("offset", first, offset)
        labels = self._append_text(labelled, count)
        if self.state.text:
            self._write("labels", first, labels)
        self.set(rows=first + count, has_scale=self.state.has_scale or features.scale is not None)

        heads = np.zeros(count, HEAD)
        heads["id"] = ids
        self._write("heads", first, self.snapshot.sealed(np.arange(first, first + count), heads, labels))

    def append_updates(self, rows: np.ndarray, labelled: Labelled | None) -> None:
        heads, old = self.snapshot.entries(rows)
        labels = self._append_text(labelled, len(rows))
        sums = self.snapshot.sealed(NO_ROWS, heads, labels)["label_sum"]
        state, logged = self.state, rows.astype(np.int32)
        self._write("updated", state.updates, logged)
        self._write("new_labels", state.updates, labels)
        self._write("new_label_sums", state.updates, sums)
        self.set(
            updates=state.updates + len(rows),
            updates_crc=zlib.crc32(logged.data, state.updates_crc),
            text_erased=state.text_erased + _text_bytes(old, state.text),
        )

    def append_removals(self, rows: np.ndarray) -> None:
        _, old = self.snapshot.entries(rows)
        state, logged = self.state, rows.astype(np.int32)
        self._write("removed", state.removed, logged)
        self.set(
            removed=state.removed + len(rows),
            removed_crc=zlib.crc32(logged.data, state.removed_crc),
            text_erased=state.text_erased + _text_bytes(old, state.text),
        )

    def spoil(self, rows: np.ndarray) -> None:
        """Make some appended rows' features fail their checksums."""
        heads, _ = self.snapshot.entries(rows)
        heads["feature_sum"] = 0
        for place, row in enumerate(rows.tolist()):
            self._write("heads", row, heads[place : place + 1])

    def copy_files(self, source: Snapshot) -> None:
        """Become, byte for byte, a gallery that has no erasure outstanding. There are no files yet."""
        self.begin()
        sketch = source.state.sketch if source.sketches else None
        self.state = self.base = replace(source.state, identity=self.state.identity, sketch=sketch)
        used = {layout.column_file(self.state, name): column.used for name, column in source.columns.items()}
        used |= {name: source.files.size(name) for name in layout.sketch_files(self.state)}
        for name, size in used.items():
            for start in range(0, size, _COPY_BYTES):
                content = np.frombuffer(source.files.map(name, size), np.uint8, size)
                self.files.write(name, start, content[start : start + _COPY_BYTES])
                self._written.add(name)
        for name, size in layout.column_sizes(self.state).items():
            self.files.grow(name, size)
        self._snapshot = Snapshot(self.files, self.state)

    def refit(self) -> None:
        """Fit new axes to the live rows, and sketch them all in new files."""
        self.begin()
        self._cover_rows()
        axes = sketching.fit(self.snapshot)
        self.set(sketch=new_token(), removed_at_fit=self.state.removed, misfits=0)
        self.files.write(layout.axes_file(self.state), 0, np.frombuffer(axes.to_bytes(), np.uint8))
        self._written.add(layout.axes_file(self.state))
        self._make_sketch_files(axes, first_segment=0)
        sketching.write(self.snapshot, self._sketches(), first=0)

    def finish(self) -> Snapshot:
        """Sketch the new rows and flush. Then only the state is left to be published."""
        sketches = self.snapshot.sketches
        if self.state.rows > self.base.rows and self.state.sketch == self.base.sketch:
            if sketches is None or sketching.is_outgrown(self.snapshot, sketches.axes):
                self.refit()
            else:
                known = len(self.state.segments)
                self._cover_rows()
                self._make_sketch_files(sketches.axes, known)
                misfits = sketching.write(self.snapshot, self._sketches(), self.base.rows)
                self.set(misfits=self.state.misfits + misfits)
        elif sketches is None:  # its files cannot be erased from, so they must go
            self.set(sketch=None)
        self.set(
            version=self.base.version + 1, removed_before=self.base.removed, updates_before=self.base.updates
        )
        snapshot = self.snapshot
        self.files.flush(self._written)  # but not the sketches, which are verified and can be rebuilt
        return snapshot

    def _sketches(self) -> Sketches:
        return sketching.required(self.snapshot)

    def _cover_rows(self) -> None:
        """Add a segment if the rows need one."""
        capacity = sum(self.state.segments)
        if self.state.rows > capacity:
            wanted = max(self.state.rows - capacity, min(capacity, _DOUBLING_ROWS), capacity // 4)
            self.set(segments=(*self.state.segments, wanted + -wanted % GRAIN))

    def _make_sketch_files(self, axes: Axes, first_segment: int) -> None:
        for index in range(first_segment, len(self.state.segments)):
            size = Sketch.size(self.state.space, axes, self.state.segments[index])
            self.files.grow(layout.sketch_file(self.state, index), size, claim=True)

    def _append_text(self, labelled: Labelled | None, count: int) -> np.ndarray:
        """Write the text and marks, and return labels that point to them there."""
        if labelled is None or not len(labelled.text):
            return np.zeros(count, layout.LABELS)
        state = self.state
        if not state.text:
            self._write_zeros("labels", state.rows)
        self._write("text", state.text, labelled.text)
        self._write("marks", state.marks, labelled.marks)
        self.set(text=state.text + len(labelled.text), marks=state.marks + len(labelled.marks))
        labels = labelled.labels.copy()
        for end in ("start", "stop"):
            labels[f"text_{end}"] += state.text
            labels[f"marks_{end}"] += state.marks
        return labels

    def _write_zeros(self, column: str, count: int) -> None:
        """Begin a column's file. A hole would need free disk on the day that its rows are erased."""
        dtype = self._snapshot.columns[column].dtype
        step = _COPY_BYTES // dtype.itemsize
        for start in range(0, count, step):
            self._write(column, start, np.zeros(min(step, count - start), dtype))

    def _write(self, column: str, index: int, entries: np.ndarray) -> None:
        if len(entries):
            self.begin()
            data = np.ascontiguousarray(entries).reshape(-1).view(np.uint8)
            name = layout.column_file(self.state, column)
            self.files.write(name, index * (len(data) // len(entries)), data)
            self._written.add(name)


def _text_bytes(labels: np.ndarray, most: int) -> int:
    """The bytes of some records. Damaged labels may claim anything."""
    return int(np.clip(labels["text_stop"] - labels["text_start"], 0, most).sum())
