"""Locks that many may share or one may own, between threads and between processes.

A forked child starts with all of them free: the threads that held them are not there to let go.
"""

import os
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from facesieve.errors import StorageError

with suppress(ImportError):  # galleries in memory work without it
    import fcntl

_every: "weakref.WeakSet[Any]" = weakref.WeakSet()


class ThreadLock:
    def __init__(self) -> None:
        self.reset()
        _every.add(self)

    def reset(self) -> None:
        self._owner = threading.Lock()
        self._sharers: set[object] = set()

    @contextmanager
    def shared(self) -> Iterator[None]:
        token = object()
        try:
            with self._owner:
                self._sharers.add(token)
            yield
        finally:
            self._sharers.discard(token)

    @contextmanager
    def owned(self) -> Iterator[None]:
        with self._owner:
            while self._sharers:
                time.sleep(1e-4)
            yield

    def is_free(self) -> bool:
        return not (self._sharers or self._owner.locked())


class FileLock:
    """`flock` on a file or folder. The system frees it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._opened: list[int] = []  # each holder needs a descriptor of its own
        self._idle: list[int] = []
        weakref.finalize(self, _close, self._opened).atexit = False
        _every.add(self)

    def reset(self) -> None:
        self._idle = []
        _close(self._opened)

    def shared(self) -> Any:
        return self._held(fcntl.LOCK_SH)

    def owned(self) -> Any:
        return self._held(fcntl.LOCK_EX)

    def is_free(self) -> bool:
        with suppress(BlockingIOError), self._held(fcntl.LOCK_EX | fcntl.LOCK_NB):
            return True
        return False

    @contextmanager
    def _held(self, how: int) -> Iterator[None]:
        idle = self._idle
        try:
            descriptor = idle.pop()
        except IndexError:
            try:
                descriptor = os.open(self._path, os.O_RDONLY)
            except OSError as error:
                raise StorageError(f"{self._path}: {error.strerror}") from error
            self._opened.append(descriptor)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            if idle is self._idle:  # or else this is a forked child, and the lock is its parent's
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                idle.append(descriptor)


def _close(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


# SQLite must not be forked while it is in use, so its users share this lock, and a fork owns it.
forking = ThreadLock()
_forks: list[Any] = []


def _before_fork() -> None:
    held = forking.owned()
    held.__enter__()
    _forks.append(held)


def _after_fork() -> None:
    _forks.pop().__exit__(None, None, None)


def _in_child() -> None:
    _after_fork()
    for lock in _every:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
