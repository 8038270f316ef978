"""Locks that many may share or one may own, between threads and between processes.

A lock is taken through a *hold*: a generator that has the lock at its one `yield`, and lets go when it is
closed. `holding` runs a job under one. A `with` block would do, but for Ctrl-C, which can fall inside
`__enter__` or `__exit__` and leave the lock held for as long as the traceback lives: in a notebook, for ever.

A forked child starts with all of them free: the threads that held them are not there to let go.
"""

import os
import threading
import time
import weakref
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from facesieve.errors import StorageError

with suppress(ImportError):  # galleries in memory work without it
    import fcntl

Hold = Generator[None, None, None]
Result = TypeVar("Result")

_every: "weakref.WeakSet[Any]" = weakref.WeakSet()


def holding(hold: Hold, job: Callable[..., Result], *args: Any) -> Result:
    try:
        next(hold)
        return job(*args)
    finally:
        hold.close()


class ThreadLock:
    def __init__(self) -> None:
        self.reset()
        _every.add(self)

    def reset(self) -> None:
        self._owner = threading.Lock()
        self._sharers: set[object] = set()

    def shared(self) -> Hold:
        token = object()
        try:
            with self._owner:
                self._sharers.add(token)
            yield
        finally:
            self._sharers.discard(token)

    def owned(self) -> Hold:
        with self._owner:
            while self._sharers:
                time.sleep(1e-4)
            yield

    def is_free(self) -> bool:
        return not (self._sharers or self._owner.locked())


class FileLock:
    """`flock` on a file or folder. The system frees it when its holder dies."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._opened: list[int] = []  # each holder needs a descriptor of its own
        self._idle: list[int] = []
        weakref.finalize(self, close_all, self._opened, os.close).atexit = False
        _every.add(self)

    def reset(self) -> None:
        self._idle = []
        close_all(self._opened, os.close)

    def shared(self) -> Hold:
        return self._hold(fcntl.LOCK_SH)

    def owned(self) -> Hold:
        return self._hold(fcntl.LOCK_EX)

    def is_free(self) -> bool:
        with suppress(BlockingIOError):
            return holding(self._hold(fcntl.LOCK_EX | fcntl.LOCK_NB), lambda: True)
        return False

    def _hold(self, how: int) -> Hold:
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


def close_all(things: list[Any], close: Callable[[Any], None]) -> None:
    """Empty a list that other threads may be taking from."""
    with suppress(IndexError):
        while True:
            close(things.pop())


# SQLite must not be forked while it is in use, so its users share this lock, and a fork owns it.
forking = ThreadLock()
# Nor may a child touch a connection to a file, even to close it, so these `disconnect` before a fork.
connected: "set[weakref.ref[Any]]" = set()
_forks: list[Hold] = []


def _before_fork() -> None:
    next(hold := forking.owned())
    _forks.append(hold)
    for reference in connected.copy():
        if (store := reference()) is not None:
            store.disconnect()


def _after_fork() -> None:
    _forks.pop().close()


def _in_child() -> None:
    _after_fork()
    for lock in _every:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
