"""A lock that many may share or one may own, between threads and between processes.

A wait for a gallery ends with an error in time. Only a wait for a thread that is sketching is unbounded.

It is taken through a *hold*: a generator that has the lock at its one `yield`, and lets go when it is closed.
`holding` runs a job under one. A `with` block would do but for Ctrl-C, which can fall inside `__enter__` or
`__exit__` and leave the lock held for as long as the traceback lives: in a notebook, for ever.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

from facesieve.errors import InputError, StorageError

with suppress(ImportError):  # galleries in memory work without it
    import fcntl

Hold = Generator[None, None, None]
Result = TypeVar("Result")

_PATIENCE = 60.0  # seconds, unless FACESIEVE_WAIT says otherwise
_QUIET = 2.0  # seconds of waiting before the log says for whom
_POLL = 0.001


class BusyError(StorageError):
    """Someone else has the lock."""


@dataclass(eq=False)
class _Ticket:
    """A place in this process's queue for a lock."""

    key: Hashable
    exclusive: bool
    thread: threading.Thread
    descriptor: int | None = None


_queue: dict[
    _Ticket, None
] = {}  # in order of arrival. Each step on it is atomic, so it needs no lock itself.


def holding(hold: Hold, job: Callable[..., Result], *args: Any) -> Result:
    try:
        next(hold)
        return job(*args)
    finally:
        hold.close()


class Lock:
    """Threads queue for it by `key`. With an `opener`, processes then contend by `flock` on what that opens.

    The system frees a `flock` when its holder dies.
    """

    def __init__(self, name: object, key: Hashable, opener: Callable[[], int] | None = None) -> None:
        self._name = name
        self._key = key
        self._opener = opener

    def hold(self, exclusive: bool, patience: float | None = None) -> Hold:
        """Raises BusyError after `patience` seconds, by default the user's."""
        ticket = _Ticket(self._key, exclusive, threading.current_thread())
        try:
            _queue[ticket] = None
            ticket.descriptor = self._opener() if self._opener else None
            self._wait(ticket, _patience() if patience is None else patience)
            yield
        finally:
            descriptor, ticket.descriptor = ticket.descriptor, None
            try:
                if descriptor is not None:
                    fcntl.flock(descriptor, fcntl.LOCK_UN)  # a child that is being forked may share it
            except OSError:
                pass  # the file system has no locks
            finally:
                _queue.pop(ticket, None)
                if descriptor is not None:
                    os.close(descriptor)

    def _wait(self, ticket: _Ticket, patience: float) -> None:
        start = time.monotonic()
        quiet = True
        while (rival := _rival(ticket)) or not self._flock(ticket):
            if rival and rival.thread is ticket.thread and patience:
                raise InputError(
                    "this thread is in the middle of streaming the gallery's rows: finish that first"
                )
            waited = time.monotonic() - start
            if waited >= patience:
                raise BusyError(
                    f"{self._name} is busy: gave up after {patience:g} s of waiting for "
                    f"{_holder(ticket, rival)}, which is writing, exporting or checking it. "
                    "FACESIEVE_WAIT sets the seconds to wait."
                )
            if quiet and waited > _QUIET:
                quiet = False
                logging.getLogger("facesieve").warning(
                    "%s is busy: waiting for %s", self._name, _holder(ticket, rival)
                )
            time.sleep(_POLL)

    def _flock(self, ticket: _Ticket) -> bool:
        """Whether no other process stands in the way."""
        if self._opener is None or ticket.descriptor is None:
            return True
        if not self._try(ticket.descriptor, fcntl.LOCK_EX if ticket.exclusive else fcntl.LOCK_SH):
            return False
        if ticket.exclusive:  # some network and virtual file systems grant every lock
            second = self._opener()
            try:
                if self._try(second, fcntl.LOCK_SH):
                    raise self._useless("it granted one twice")
            finally:
                os.close(second)
        return True

    def _try(self, descriptor: int, kind: int) -> bool:
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            raise self._useless(error.strerror) from error
        return True

    def _useless(self, sign: object) -> StorageError:
        return StorageError(
            f"{self._name} is on a file system whose locks do not work ({sign}), so two writers could "
            "destroy it: keep it on a local disk"
        )


def _rival(ticket: _Ticket) -> _Ticket | None:
    """Whom a ticket must wait for in this process. One of its own thread's comes first."""
    earlier = takewhile(lambda other: other is not ticket, list(_queue))
    ahead = [other for other in earlier if other.key == ticket.key]
    own = [other for other in ahead if other.thread is ticket.thread]
    return next((other for other in own or ahead if other.exclusive or ticket.exclusive), None)


def _holder(ticket: _Ticket, rival: _Ticket | None) -> str:
    if rival is not None:
        return f"this process's thread {rival.thread.name}"
    with suppress(OSError, ValueError):  # only Linux tells
        inode = os.fstat(ticket.descriptor or -1).st_ino
        for line in Path("/proc/locks").read_text().splitlines():
            *_, pid, file, _, _ = line.split()
            if "FLOCK" in line and "->" not in line and file.endswith(f":{inode}"):
                return f"process {pid} ({Path('/proc', pid, 'comm').read_text().strip()})"
    return "another process"


def _patience() -> float:
    text = os.environ.get("FACESIEVE_WAIT") or str(_PATIENCE)
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise InputError(f"FACESIEVE_WAIT must be a number of seconds, not {text!r}")


def _after_fork() -> None:
    """A child holds no locks. Its copies of descriptors would keep them held if its parent died."""
    for ticket in list(_queue):
        descriptor, ticket.descriptor = ticket.descriptor, None
        if descriptor is not None:
            os.close(descriptor)
    _queue.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
