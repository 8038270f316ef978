"""The order of reads and writes: commits, recovery from a write that did not finish, and upkeep."""

import logging
import math
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery.storage import erasure, sketching
from facesieve.gallery.storage.files import Files
from facesieve.gallery.storage.folder import replaced
from facesieve.gallery.storage.layout import LABELS, UNFINISHED
from facesieve.gallery.storage.locks import BusyError, Hold, Lock, Result, holding
from facesieve.gallery.storage.sketching import PrivateSketches
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State
from facesieve.gallery.storage.transaction import Transaction
from facesieve.sieve import Rows

_RETRY_SECONDS = 2.0  # for which a read starts again, before it makes writers wait instead
_RETRIES = 4  # and at least this often

# The share of a gallery that is waste when a write compacts it. Most of that work is sketching the rows
# again, so it is put off, where it can be, until a write that has to do that anyway.
_WASTE = 1 / 2
_WASTE_AT_REFIT = 1 / 5
_HARMLESS_ROWS = 64  # of waste
_HARMLESS_BYTES = 4096

_log = logging.getLogger("facesieve")


class Store:
    def __init__(self, files: Files, readonly: bool = False) -> None:
        self.files = files
        self.readonly = readonly
        self._latest: tuple[Hashable, Snapshot | None, object] = (None, None, None)  # stamp, state, anchor
        self._sketch_verified = files.path is None  # once a process: later rows come by way of its memory
        self._verifying = Lock("the gallery's sketch", object())
        self._private: PrivateSketches | None = None
        self._not_compactable = ""  # the stem of a generation for which that has failed

    @property
    def latest(self) -> Snapshot:
        """The last state that this process has seen."""
        _, snapshot, _ = self._latest
        return self._load() if snapshot is None else snapshot

    def current(self) -> Snapshot:
        """The last committed state."""
        stamp, snapshot, _ = self._latest
        if snapshot is None or stamp != self.files.stamp():
            return self._load()
        return snapshot

    def read(
        self, job: Callable[..., Result], *args: Any, stands: Callable[[np.ndarray], bool] | None = None
    ) -> Result:
        """`job(snapshot, *args)` with no lock. It runs again if anything has been erased beneath it.

        `stands(rows)` may say that a result holds although those rows have been removed or updated.
        """
        snapshot = self.current()
        retries, deadline = 0, math.inf
        while retries < _RETRIES or time.monotonic() < deadline:
            try:
                result = job(snapshot, *args)
            except Exception:
                latest = self.current()
                if _is_intact(snapshot, latest, None):
                    raise
            else:
                latest = self.current()
                if latest is snapshot or _is_intact(snapshot, latest, stands):
                    return result
            snapshot = latest
            retries += 1
            deadline = min(deadline, time.monotonic() + _RETRY_SECONDS)
        return self.read_long(job, *args)

    def read_long(self, job: Callable[..., Result], *args: Any) -> Result:
        """`job(snapshot, *args)`, just once. Writers wait for it, and other reads do not."""
        return holding(self.no_writes(), lambda: job(self.current(), *args))

    def no_writes(self) -> Hold:
        return self.files.writers.hold(exclusive=False)

    def pinned(self) -> Hold:
        """While this is held rows keep their numbers, since no one compacts the gallery."""
        return self.files.pins.hold(exclusive=False)

    def searchable(self, snapshot: Snapshot) -> Rows:
        """The rows with a sketch that can be relied on. One that cannot is rebuilt, on disk if possible."""
        private = self._private
        if private is not None and snapshot.shares_files_with(private.first):
            return private.rows(snapshot)
        if snapshot.sketches is not None and (self._sketch_verified or self._verify_sketch(snapshot)):
            return snapshot.rows
        if not self.readonly:
            with suppress(StorageError):
                holding(self.files.writers.hold(exclusive=True, patience=0), self._refit, snapshot)
        if not self.current().shares_files_with(snapshot):
            self._sketch_verified = True
            raise StorageError("the sketch has been replaced")  # on which `read` starts again
        if self._private is private:
            self._private = PrivateSketches(snapshot)
        return self.searchable(snapshot)

    def create(self, state: State, fill: Callable[[Transaction], object]) -> None:
        """Make the first commit. The caller has the writers' lock, or is the only one who knows the files."""

        def job(transaction: Transaction) -> None:
            transaction.begin()
            fill(transaction)

        erasure.delete_unused(self.files, None)  # what an earlier try has left
        self._transact(job, Snapshot(self.files, state))

    def write(self, job: Callable[[Transaction], Result]) -> Result:
        """All that `job` does to its transaction, or if it fails, none of it."""

        def write_and_tidy() -> Result:
            result = self._transact(job, self.current())
            self._tidy()
            return result

        return self._as_writer(write_and_tidy)

    def compact(self) -> None:
        if not self._as_writer(self._compact):
            raise InputError("the gallery cannot be compacted while duplicates are being listed")

    def recover_if_idle(self) -> None:
        """Clear up after a killed writer now. This also tests the file system's locks."""

        def clear_up() -> None:
            self._recover()
            snapshot = self.current()
            if snapshot.state.removed > snapshot.state.removed_at_fit and _has_outgrown_axes(snapshot):
                self._tidy()

        with suppress(BusyError):
            holding(self.files.writers.hold(exclusive=True, patience=0), clear_up)

    def _load(self) -> Snapshot:
        while True:
            _, earlier, _ = self._latest  # before the state is read, so that it cannot be the later one
            published = self.files.published()
            if published is None:
                raise replaced(self.files.path)
            state = State.decode(published.data, self.files.path)
            if earlier is not None:
                self.files.check_same(earlier.maps)
                if not state.can_follow(earlier.state):
                    raise replaced(self.files.path)
            try:
                snapshot = Snapshot(self.files, state, earlier)
            except StorageError:
                if self.files.stamp() == published.stamp:  # or else a compaction has deleted its files
                    raise
            else:
                return self._adopt(snapshot, published.stamp, published.anchor)

    def _adopt(self, snapshot: Snapshot, stamp: Hashable, anchor: object) -> Snapshot:
        self._latest = stamp, snapshot, anchor
        private = self._private
        if private is not None and snapshot.shares_files_with(private.first):
            private.erase(snapshot)
        else:
            self._private = None
        return snapshot

    def _verify_sketch(self, snapshot: Snapshot) -> bool:
        def verify() -> bool:
            if not self._sketch_verified:
                damaged = sketching.damaged_rows(snapshot, sketching.required(snapshot))
                latest = self.current()  # which may have erased some of them since
                self._sketch_verified = (
                    latest.shares_files_with(snapshot) and not latest.is_live(damaged).any()
                )
            return self._sketch_verified

        return holding(self._verifying.hold(exclusive=True, patience=math.inf), verify)

    def _as_writer(self, job: Callable[[], Result]) -> Result:
        def run() -> Result:
            self.files.check_same(self.current().maps)
            self._recover()
            return job()

        if self.readonly:
            raise InputError(f"{self.files.path} was opened read-only")
        return holding(self.files.writers.hold(exclusive=True), run)

    def _transact(self, job: Callable[[Transaction], Result], base: Snapshot) -> Result:
        transaction = Transaction(base)
        try:
            result = job(transaction)
            if transaction.begun:
                self._commit(transaction.finish())
        except BaseException:
            with suppress(StorageError):  # the next writer will try again
                self._recover()
            raise
        return result

    def _commit(self, snapshot: Snapshot) -> None:
        self.files.publish(snapshot.state.encode())
        if published := self.files.published():
            self._adopt(snapshot, published.stamp, published.anchor)
        erasure.erase_obsolete(snapshot)
        erasure.delete_unused(self.files, snapshot.state)
        self.files.delete([UNFINISHED])

    def _recover(self) -> None:
        """Erase what an unfinished write had yet to, and all that it wrote and did not commit."""
        if UNFINISHED not in self.files.names():
            return
        self.files.flush(["."])  # a commit must be on disk before its erasures are
        if self.files.published() is None:
            erasure.delete_unused(self.files, None)
        else:
            committed = self.current()
            erasure.delete_unused(self.files, committed.state)  # first, to make room on a full disk
            snapshot = Snapshot(self.files, committed.state, committed)  # files in memory may have moved
            erasure.erase_obsolete(snapshot, again=True)
            erasure.erase_uncommitted(snapshot)
        self.files.delete([UNFINISHED])

    def _tidy(self) -> None:
        """Compact, or fit new axes, if it is time. The write before is safe whatever happens here."""
        snapshot = self.current()
        state = snapshot.state
        refit = state.rows > 0 and (snapshot.sketches is None or _has_outgrown_axes(snapshot))
        if _is_wasteful(state, _WASTE_AT_REFIT if refit else _WASTE) and state.stem != self._not_compactable:
            try:
                if self._compact():
                    return
            except StorageError as error:
                self._not_compactable = state.stem
                _log.warning("the gallery's space was not reclaimed: %s", error)
        if refit:
            try:
                self._refit(snapshot)
            except StorageError as error:
                _log.warning("the gallery's sketch was not rebuilt: %s", error)
                with suppress(StorageError):  # old axes must not outlive many of the rows that they describe
                    self._transact(_drop_sketch, self.current())

    def _refit(self, stale: Snapshot) -> None:
        self._recover()
        if self.current().shares_files_with(stale):
            self._transact(Transaction.refit, self.current())

    def _compact(self) -> bool:
        """Copy the live rows to new files, unless someone needs them to keep their numbers."""
        source = self.current()
        empty = Snapshot(self.files, source.state.next_generation())
        try:
            copy = partial(Transaction.copy_rows, source=source)
            holding(self.files.pins.hold(exclusive=True, patience=0), self._transact, copy, empty)
        except BusyError:
            return False
        return True


def _is_intact(snapshot: Snapshot, latest: Snapshot, stands: Callable[[np.ndarray], bool] | None) -> bool:
    """Whether nothing that a read depends on can have been erased. A commit comes before its erasures."""
    if not latest.shares_files_with(snapshot):
        return False
    changed = latest.changed_since(snapshot)
    return not len(changed) or (stands is not None and stands(changed))


def _has_outgrown_axes(snapshot: Snapshot) -> bool:
    return snapshot.sketches is not None and sketching.is_outgrown(snapshot, snapshot.sketches.axes)


def _is_wasteful(state: State, share: float) -> bool:
    if state.removed == state.rows:
        return state.rows > 0
    if state.removed > share * state.rows + _HARMLESS_ROWS:
        return True
    # Updates leave only labels behind, so those are weighed against the features too.
    old_labels = state.text_erased + state.updates * LABELS.itemsize
    features = state.rows * state.dim * state.space.dtype.itemsize
    return old_labels > share * (features + state.text + state.updates * LABELS.itemsize) + _HARMLESS_BYTES


def _drop_sketch(transaction: Transaction) -> None:
    transaction.begin()
    transaction.set(sketch=None)
