"""The order of reads and writes: locks, commits, and recovery from a write that did not finish."""

import logging
import os
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery import catalogue
from facesieve.gallery.catalogue import FIELDS, PATCH_WORDS, State
from facesieve.gallery.checksums import feature_sums
from facesieve.gallery.draft import GROUP, LIVE, OLD, ROW, SPAN, Draft, erase_features
from facesieve.gallery.locks import Hold, Result, ThreadLock, holding
from facesieve.gallery.snapshot import Snapshot, merged, room
from facesieve.gallery.store import BEAT, UNFINISHED, WAITING, Store
from facesieve.sieve import Engine

_NO_PATCH = np.empty((0, PATCH_WORDS), np.int64)
_turns: set[tuple[object, int, int]] = set()  # (store, process, thread) of each writer's lock that is held


class Journal:
    def __init__(self, store: Store, engine: Engine) -> None:
        self.store, self._engine = store, engine
        self._loading = ThreadLock()
        self._latest: tuple[int | None, Snapshot | None] = (None, None)
        self._untidy = ""  # a generation that could not be compacted

    def create(self, state: State, source: Snapshot | None = None) -> None:
        """Make the first commit in an empty store, with the rows of `source`."""
        self.store.query(catalogue.create)
        self._commit(self._copy(state, source))

    def open(self) -> State:
        if self.store.pulse[UNFINISHED] and not self.store.readonly and self.store.writer.is_free():
            holding(self.turn(), self._recover)
        return self.read(lambda snapshot: snapshot.state)

    def read(self, job: Callable[..., Result], *args: Any) -> Result:
        """`job(snapshot, *args)`, while nothing changes in place."""
        store = self.store
        if store.pulse[WAITING]:  # `flock` lets new readers in for ever, so queue behind the writer
            holding(store.gate.shared(), lambda: None)
        hold = store.readers.shared()
        try:  # `holding`, written out for the sake of small searches
            next(hold)
            return job(self.current(), *args)
        finally:
            hold.close()

    def read_long(self, job: Callable[[Snapshot], Result]) -> Result:
        """The same, but a writer that waits for it does not hold up searches."""
        return holding(self.turn(), lambda: job(self.current()))

    def current(self) -> Snapshot:
        beat, snapshot = self._latest
        if snapshot is None or beat != self.store.pulse[BEAT]:
            return holding(self._loading.owned(), self._load)
        return snapshot

    def turn(self) -> Hold:
        """No one else writes while this is held. Searches go on."""
        mine = (self.store.key, os.getpid(), threading.get_ident())
        if mine in _turns:
            raise InputError(
                "this thread is in the middle of streaming the gallery's rows: finish that first"
            )
        try:
            _turns.add(mine)
            yield from self.store.writer.owned()
        finally:
            _turns.discard(mine)

    def write(self, job: Callable[[Draft], Result]) -> Result:
        """One write: all that `job` does to the draft, or if it fails, none of it."""

        def run() -> Result:
            snapshot = self.current()
            result = job(draft := Draft(self.store, snapshot.state, snapshot))
            self._commit(draft)
            if draft.patches:
                self._tidy()
            return result

        return self._as_writer(run)

    def compact(self) -> None:
        if not self._as_writer(self._compact):
            raise InputError("the gallery cannot be compacted while duplicates are being listed")

    def _as_writer(self, job: Callable[[], Result]) -> Result:
        def run() -> Result:
            self._recover()
            try:
                return job()
            finally:
                with suppress(StorageError):  # the next writer will try again
                    self._recover()

        if self.store.readonly:
            raise InputError(f"{self.store.path} was opened read-only")
        return holding(self.turn(), run)

    def _alone(self, job: Callable[[], Result]) -> Result:
        """Run `job` with no readers. They will all load the state again before they read."""
        store = self.store

        def run() -> Result:
            store.pulse[BEAT] += 1
            return job()

        def wait() -> Result:
            try:
                store.pulse[WAITING] = 1
                return holding(store.readers.owned(), run)
            finally:
                store.pulse[WAITING] = 0

        return holding(store.gate.owned(), wait)

    def _commit(self, draft: Draft) -> None:
        if not draft.changed:
            return
        store, patch = self.store, np.concatenate([_NO_PATCH, *draft.patches])
        draft.state.patches += len(patch) > 0

        def publish() -> list[str]:
            store.query(_record, draft, patch)
            store.pulse[BEAT] += 1
            return _carry_out(patch, draft)

        store.flush(draft.written)
        store.flush(self._alone(publish) if len(patch) or draft.replaces_files else publish())
        if draft.replaces_files:
            store.keep(draft.sizes())
        store.pulse[UNFINISHED] = 0
        self.current()

    def _recover(self) -> None:
        """Finish what an interrupted write had committed, and erase what it had not."""
        store = self.store
        if not store.pulse[UNFINISHED]:
            return
        state, patch = store.query(catalogue.read, store.path)
        snapshot = Snapshot(store, state)
        self._alone(lambda: _carry_out(patch, snapshot))
        store.keep(snapshot.sizes())
        _erase_uncommitted(snapshot)
        store.flush(snapshot.sizes())
        store.pulse[UNFINISHED] = 0

    def _load(self) -> Snapshot:
        store = self.store
        (loaded, old), beat, unfinished = self._latest, store.pulse[BEAT], store.pulse[UNFINISHED]
        if old is not None and loaded == beat:  # another thread has loaded it
            return old

        def missed(state: State) -> int:
            return 0 if old is None else state.patches - old.state.patches

        state, patch = store.query(catalogue.read, store.path, lambda state: unfinished or missed(state) == 1)
        new = Snapshot(store, state, old)
        if len(patch) and not _is_carried_out(patch, new):  # its writer died, and this may be a reader
            new.live, new.groups, new.spans = new.live.copy(), new.groups.copy(), new.spans.copy()
            _relabel(patch, new)
        new.live.flags.writeable = new.groups.flags.writeable = False
        if old is not None and (missed(state) or not set(old.rows.segments) <= set(new.rows.segments)):
            removed = np.flatnonzero(~new.live) if missed(state) > 1 else patch[patch[:, LIVE] == 0, ROW]
            self._engine.forget(new.rows, removed)
        self._latest = beat, new
        return new

    def _tidy(self) -> None:
        """Reclaim space, or review a centre that has lost its founders. The write itself is already safe."""
        snapshot = self.current()
        state = snapshot.state
        wasteful = (
            4 * state.removed > state.rows + 256
            or 2 * state.text_erased > state.text + 64 * state.rows + 4096
        )
        try:
            if state.stem == self._untidy:
                return
            if (wasteful or not len(snapshot)) and self._compact():
                return
            if state.centre and 8 * state.founders_removed > state.founders:
                draft = Draft(self.store, state, snapshot)
                draft.review_centre()
                self._commit(draft)
        except StorageError as error:
            self._untidy = state.stem
            logging.getLogger("facesieve").warning("the gallery's space was not reclaimed: %s", error)

    def _compact(self) -> bool:
        """Compact the gallery, unless someone needs its rows to keep their numbers."""
        if free := self.store.pins.is_free():
            snapshot = self.current()
            self._commit(self._copy(snapshot.state.emptied(), snapshot))
        return free

    def _copy(self, state: State, source: Snapshot | None) -> Draft:
        draft = Draft(self.store, state)
        if source is not None:
            draft.copy(source)
        return draft


def _record(database: sqlite3.Connection, draft: Draft, patch: np.ndarray) -> None:
    """The transaction that commits a draft."""
    database.execute("BEGIN IMMEDIATE")
    for field in FIELDS:
        if draft.fresh:
            database.execute(f"DELETE FROM {field}")
        catalogue.write_entries(
            database, field, merged(draft.dropped[field]), merged(draft.added[field].runs)
        )
    if len(patch) or draft.fresh:
        catalogue.write_patch(database, patch)
    catalogue.write_state(database, draft.state)


def _relabel(patch: np.ndarray, snapshot: Snapshot) -> None:
    rows = patch[:, ROW]
    snapshot.live[rows], snapshot.groups[rows], snapshot.spans[rows] = (
        patch[:, LIVE],
        patch[:, GROUP],
        patch[:, SPAN],
    )


def _is_carried_out(patch: np.ndarray, snapshot: Snapshot) -> bool:
    rows = patch[:, ROW]
    found = np.column_stack([snapshot.live[rows], snapshot.groups[rows], snapshot.spans[rows]])
    return np.array_equal(found, patch[:, LIVE : SPAN.stop])


def _carry_out(patch: np.ndarray, snapshot: Snapshot) -> list[str]:
    """Make a patch's changes, which may be done any number of times, and return the buffers to flush."""
    if not len(patch):
        return []
    _relabel(patch, snapshot)
    removed = patch[patch[:, LIVE] == 0, ROW]
    snapshot.ids[removed] = 0
    for start, stop in zip(*patch[:, OLD].T.tolist(), strict=True):
        snapshot.text[start:stop] = bytes(stop - start)
    return [*map(snapshot.name, snapshot.used()), *erase_features(snapshot, removed)]


def _erase_uncommitted(snapshot: Snapshot) -> None:
    """Zero what lies past the state's rows. Only what is not zero is written, so free room stays free."""
    for column, used in snapshot.used().items():
        tail = np.frombuffer(snapshot.store.map(snapshot.name(column), room(used)), np.uint8)[used:]
        for start in range(0, len(tail), 1 << 20):
            if (piece := tail[start : start + (1 << 20)]).any():
                piece[:] = 0
    for segment, length in zip(snapshot.rows.segments, snapshot.rows.lengths, strict=True):
        for start in range(length, segment.capacity, snapshot.piece()):
            rows = np.arange(start, min(segment.capacity, start + snapshot.piece()))
            written = rows[feature_sums(segment, rows) | snapshot.sums(segment)[rows] != 0]
            segment.erase(written)
            snapshot.sums(segment)[written] = 0
