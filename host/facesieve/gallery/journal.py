"""The order of reads and writes: locks, commits, and recovery from a write that did not finish."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery import catalogue
from facesieve.gallery.catalogue import FIELDS, PATCH_WORDS, State
from facesieve.gallery.checksums import feature_sums
from facesieve.gallery.draft import GROUP, LIVE, OLD, ROW, SPAN, Draft, erase_features
from facesieve.gallery.locks import ThreadLock
from facesieve.gallery.snapshot import Snapshot, room
from facesieve.gallery.store import BEAT, UNFINISHED, WAITING, Store
from facesieve.sieve import Engine

_NO_PATCH = np.empty((0, PATCH_WORDS), np.int64)
_NONE = np.empty(0, np.int64)
_turns: set[tuple[object, int, int]] = set()  # (store, process, thread) of each writer's lock that is held


class Journal:
    def __init__(self, store: Store, engine: Engine) -> None:
        self.store, self._engine = store, engine
        self._loading = ThreadLock()
        self._latest: tuple[int | None, Snapshot | None] = (None, None)
        self._untidy = ""  # a generation that could not be compacted

    def create(self, state: State, source: Snapshot | None = None) -> None:
        """Make the first commit in an empty store, with the rows of `source`."""
        with self.store.database() as database:
            catalogue.create(database)
        self._commit(self._copy(state, source))

    def open(self) -> Snapshot:
        if self.store.pulse[UNFINISHED] and not self.store.readonly and self.store.writer.is_free():
            with self.turn():
                self._recover()
        with self.reading():
            return self.current()

    def reading(self) -> AbstractContextManager[None]:
        """A context in which nothing changes in place, so that `current()` may be called and read."""
        if self.store.pulse[WAITING]:  # `flock` lets new readers in for ever, so queue behind the writer
            with self.store.gate.shared():
                pass
        return self.store.readers.shared()

    def current(self) -> Snapshot:
        beat, snapshot = self._latest
        return snapshot if beat == self.store.pulse[BEAT] else self._load()  # type: ignore[return-value]

    @contextmanager
    def turn(self) -> Iterator[None]:
        """A context in which no one else writes. Searches go on."""
        mine = (self.store.key, os.getpid(), threading.get_ident())
        if mine in _turns:
            raise InputError(
                "this thread is in the middle of streaming the gallery's rows: finish that first"
            )
        try:
            _turns.add(mine)
            with self.store.writer.owned():
                yield
        finally:
            _turns.discard(mine)

    @contextmanager
    def writing(self) -> Iterator[Draft]:
        """One write: all of what is done to the draft, or if the block fails, none of it."""
        with self._writers_turn():
            snapshot = self.current()
            draft = Draft(self.store, snapshot.state, snapshot)
            yield draft
            self._commit(draft)
            if draft.patches:
                self._tidy()

    def compact(self) -> None:
        with self._writers_turn():
            if not self.store.pins.is_free():
                raise InputError("the gallery cannot be compacted while duplicates are being listed")
            self._compact()

    @contextmanager
    def _writers_turn(self) -> Iterator[None]:
        if self.store.readonly:
            raise InputError(f"{self.store.path} was opened read-only")
        with self.turn():
            self._recover()
            try:
                yield
            finally:
                with suppress(StorageError):  # the next writer will try again
                    self._recover()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """A context with no readers. They will all load the state again before they read."""
        store = self.store
        with store.gate.owned():
            try:
                store.pulse[WAITING] = 1
                with store.readers.owned():
                    store.pulse[BEAT] += 1
                    yield
            finally:
                store.pulse[WAITING] = 0

    def _commit(self, draft: Draft) -> None:
        if not draft.changed:
            return
        store, patch = self.store, np.concatenate([_NO_PATCH, *draft.patches])
        draft.state.patches += len(patch) > 0
        store.flush(draft.written)
        with self._alone() if len(patch) or draft.replaces_files else nullcontext():
            with store.database() as database:
                database.execute("BEGIN IMMEDIATE")
                for field in FIELDS:
                    if draft.fresh:
                        database.execute(f"DELETE FROM {field}")
                    dropped, added = (_joined(runs[field]) for runs in (draft.dropped, draft.added))
                    catalogue.write_entries(database, field, dropped, added)
                if len(patch) or draft.fresh:
                    catalogue.write_patch(database, patch)
                catalogue.write_state(database, draft.state)
            store.pulse[BEAT] += 1
            patched = _carry_out(patch, draft)
        store.flush(patched)
        if draft.replaces_files:
            store.keep(draft.sizes())
        store.pulse[UNFINISHED] = 0
        self.current()

    def _recover(self) -> None:
        """Finish what an interrupted write had committed, and erase what it had not."""
        store = self.store
        if not store.pulse[UNFINISHED]:
            return
        with store.database() as database:
            state, patch = (
                catalogue.read_state(database, store.path),
                catalogue.read_patch(database, store.path),
            )
        snapshot = Snapshot(store, state)
        with self._alone():
            _carry_out(patch, snapshot)
        store.keep(snapshot.sizes())
        _erase_uncommitted(snapshot)
        store.flush(snapshot.sizes())
        store.pulse[UNFINISHED] = 0

    def _load(self) -> Snapshot:
        store = self.store
        with self._loading.owned():
            (loaded, old), beat, unfinished = self._latest, store.pulse[BEAT], store.pulse[UNFINISHED]
            if old is not None and loaded == beat:
                return old
            with store.database() as database:
                database.execute("BEGIN")
                state = catalogue.read_state(database, store.path)
                missed = state.patches - old.state.patches if old is not None else 0
                patch = catalogue.read_patch(database, store.path) if unfinished or missed == 1 else _NO_PATCH
            new = Snapshot(store, state, old)
            if len(patch) and not _is_carried_out(patch, new):  # its writer died, and this may be a reader
                new.live, new.groups, new.spans = new.live.copy(), new.groups.copy(), new.spans.copy()
                _relabel(patch, new)
            new.live.flags.writeable = new.groups.flags.writeable = False
            if old is not None and (missed or not set(old.rows.segments) <= set(new.rows.segments)):
                removed = np.flatnonzero(~new.live) if missed > 1 else patch[patch[:, LIVE] == 0, ROW]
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
            if (wasteful or not len(snapshot)) and self.store.pins.is_free():
                self._compact()
            elif state.centre and 8 * state.founders_removed > state.founders:
                draft = Draft(self.store, state, snapshot)
                draft.review_centre()
                self._commit(draft)
        except StorageError as error:
            self._untidy = state.stem
            logging.getLogger("facesieve").warning("the gallery's space was not reclaimed: %s", error)

    def _compact(self) -> None:
        snapshot = self.current()
        self._commit(self._copy(snapshot.state.emptied(), snapshot))

    def _copy(self, state: State, source: Snapshot | None) -> Draft:
        draft = Draft(self.store, state)
        if source is not None:
            for rows in source.pieces():
                draft.add(source.chunk(rows), expected=len(source))
        return draft


def _joined(runs: list[np.ndarray]) -> np.ndarray:
    joined = np.concatenate([_NONE, *runs])
    joined.sort(kind="stable")
    return joined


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
            stop = min(segment.capacity, start + snapshot.piece())
            written = start + np.flatnonzero(
                feature_sums(segment, start, stop) | snapshot.sums(segment)[start:stop]
            )
            segment.erase(written)
            snapshot.sums(segment)[written] = 0
