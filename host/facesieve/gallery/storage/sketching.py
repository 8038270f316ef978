"""Fitting a gallery's axes and writing its sketches, in its files or, failing that, in memory."""

import logging
import math

import numpy as np

from facesieve.errors import StorageError
from facesieve.gallery.storage.index import NO_ROWS
from facesieve.gallery.storage.locks import Lock, holding
from facesieve.gallery.storage.snapshot import Sketches, Snapshot
from facesieve.sieve import Axes, Rows, Sketch, fit_axes
from facesieve.standard import Features


def fit(snapshot: Snapshot) -> Axes:
    live = np.flatnonzero(snapshot.live)

    def read(positions: np.ndarray) -> Features:
        rows = live[positions]
        features = snapshot.unverified_features(rows)
        sound = ~snapshot.damage(rows).features
        if not sound.any():
            snapshot.verify(rows)
        return features[sound]

    return fit_axes(snapshot.space, len(live), read)


def is_outgrown(snapshot: Snapshot, axes: Axes) -> bool:
    state = snapshot.state
    return axes.outgrown(len(snapshot), state.removed - state.removed_at_fit, state.misfits)


def required(snapshot: Snapshot) -> Sketches:
    if snapshot.sketches is None:
        raise StorageError(f"the sketch that was just made for {snapshot.files.path} cannot be opened")
    return snapshot.sketches


def write(snapshot: Snapshot, sketches: Sketches, first: int) -> int:
    """Sketch the rows from `first` on, and return how many do not fit the axes."""
    misfits = start = 0
    for sketch in sketches.segments:
        rows = slice(max(first, start), min(start + sketch.capacity, snapshot.state.rows))
        if rows.start < rows.stop:
            misfits += sketch.write(rows.start - start, snapshot.unverified_features(rows))
        start += sketch.capacity
    if not first:  # a write never removes the rows that it appends
        erase(sketches, snapshot.removed)
    return misfits


def erase(sketches: Sketches, rows: np.ndarray) -> list[int]:
    """Zero some rows' sketches, and return the indices of the segments that had any."""
    touched = []
    start = 0
    for index, sketch in enumerate(sketches.segments):
        own = rows[(rows >= start) & (rows < start + sketch.capacity)]
        if len(own):
            sketch.erase(own - start)
            touched.append(index)
        start += sketch.capacity
    return touched


def damaged_rows(snapshot: Snapshot, sketches: Sketches) -> np.ndarray:
    """The live rows whose sketches fail their checksums."""
    rows = snapshot.rows_with(sketches)
    found = [NO_ROWS]
    for sketch, start, length in zip(sketches.segments, rows.starts, rows.lengths, strict=True):
        failing = start + sketch.damaged(0, length)
        found.append(failing[snapshot.is_live(failing)])
    return np.concatenate(found)


class PrivateSketches:
    """Sketches in this process's memory, for as long as a gallery's own are unusable and cannot be mended."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.first = snapshot
        self._lock = Lock("the gallery's sketch", object())
        self._sketches: Sketches | None = None
        self._written = 0  # rows
        self._erased = snapshot.state.removed  # entries in the log of removed rows

    def rows(self, snapshot: Snapshot) -> Rows:
        return holding(self._lock.hold(exclusive=True, patience=math.inf), self._catch_up, snapshot)

    def erase(self, snapshot: Snapshot) -> None:
        if self._sketches is not None:
            erase(self._sketches, snapshot.removed[self._erased :])

    def _catch_up(self, snapshot: Snapshot) -> Rows:
        if self._sketches is None:
            logging.getLogger("facesieve").warning(
                "the sketch of %s is missing, stale or damaged, so this process makes its own. "
                "`facesieve check --repair` stores a new one.",
                snapshot.files.path,
            )
        known = self._sketches or Sketches(None, fit(snapshot), ())
        capacities = snapshot.state.segments[len(known.segments) :]
        new = (Sketch(snapshot.space, known.axes, capacity) for capacity in capacities)
        self._sketches = known._replace(segments=(*known.segments, *new))
        write(snapshot, self._sketches, self._written)
        self.erase(snapshot)
        self._written = max(self._written, snapshot.state.rows)
        self._erased = max(self._erased, snapshot.state.removed)
        return snapshot.rows_with(self._sketches)
