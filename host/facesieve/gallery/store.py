"""Where a gallery's bytes lie: named buffers, a database and locks, in memory or in a folder."""
# ruff: noqa: PTH116, PTH123

import mmap
import os
import re
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery.locks import FileLock, Result, ThreadLock, close_all, connected, forking, holding
from facesieve.sieve.segment import anonymous_memory

CATALOGUE, PULSE, GATE, PINS = "catalogue.sqlite", "pulse", "gate", "pins"
_BUFFER = re.compile(r"[0-9a-f]{16}\.(segment|live|groups|ids|spans|text)")

# The pulse is three words that every process sees at once.
BEAT = 0  # changes with every commit
WAITING = 1  # a writer is waiting for the readers to leave
UNFINISHED = 2  # a write has begun and has not been tidied up
_PULSE_BYTES = 24


class MemoryStore:
    path, durable, readonly = None, False, False

    def __init__(self) -> None:
        self.key: object = object()
        self.pulse = memoryview(bytearray(_PULSE_BYTES)).cast("q")
        self.writer, self.gate, self.readers, self.pins, self._sql = (ThreadLock() for _ in range(5))
        self._buffers: dict[str, mmap.mmap] = {}
        self._database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._database.execute("PRAGMA temp_store = MEMORY")
        weakref.finalize(self, self._database.close).atexit = False

    def query(self, job: Callable[..., Result], *args: Any) -> Result:
        """`job(database, *args)`. A transaction that it begins is committed, unless it fails."""

        def run() -> Result:
            with self._database:
                return job(self._database, *args)

        return holding(forking.shared(), holding, self._sql.owned(), run)

    def disconnect(self) -> None:
        pass

    def map(self, name: str, size: int) -> mmap.mmap:
        return self._buffers[name]

    def grow(self, name: str, size: int) -> None:
        old = self._buffers.get(name, b"")
        if len(old) < size:
            new = anonymous_memory(2 * size if old else size)  # pages that are never written cost nothing
            if np.frombuffer(old, np.uint8).any():
                new[: len(old)] = old
            self._buffers[name] = new

    def page_out(self, name: str, size: int) -> None:
        pass

    def flush(self, names: Iterable[str]) -> None:
        pass

    def keep(self, sizes: dict[str, int]) -> None:
        self._buffers = {name: self._buffers[name] for name in sizes}

    def size(self, name: str) -> int:
        return len(self._buffers[name])


class FolderStore:
    durable = True

    def __init__(self, path: Any, readonly: bool) -> None:
        self.path, self.readonly = as_path(path), readonly
        self._folder = f"{self.path}/"  # joining strings is many times quicker than joining paths
        with _errors(self.path):  # another user's folder cannot be looked into
            if not (self.path / CATALOGUE).is_file():
                found = "it is a file, not a folder" if self.path.exists() else "there is no such folder"
                found = f"it has no {CATALOGUE}" if self.path.is_dir() else found
                raise StorageError(f"{self.path} is not a gallery: {found}")
            self.key: object = self._identity()
            for name in (GATE, PINS):
                os.stat(self._folder + name)
        self._maps: weakref.WeakValueDictionary[tuple[str, int], mmap.mmap] = weakref.WeakValueDictionary()
        self._created = False
        self.pulse = memoryview(self.map(PULSE, _PULSE_BYTES)).cast("q")
        self.writer, self.gate, self.readers, self.pins = (
            FileLock(self._folder + name) for name in (".", GATE, PULSE, PINS)
        )
        self._idle: list[sqlite3.Connection] = []
        weakref.finalize(self, close_all, self._idle, sqlite3.Connection.close).atexit = False
        connected.add(weakref.ref(self, connected.discard))

    @classmethod
    @contextmanager
    def create(cls, path: Any) -> Iterator["FolderStore"]:
        """A store in a new or empty folder. If the block fails, the folder is left as it was found."""
        path = as_path(path)
        with _errors(path):
            existed = path.exists()
            if existed and (not path.is_dir() or any(path.iterdir())):
                raise InputError(f"{path} already exists, and a new gallery needs a new or empty folder")
            path.mkdir(0o700, parents=True, exist_ok=True)
            (path / PULSE).touch(0o600, exist_ok=False)  # of two creators, one stops here
        try:
            with _errors(path):
                (path / PULSE).write_bytes(bytes(_PULSE_BYTES))
                for name in (GATE, PINS, CATALOGUE):
                    (path / name).touch(0o600)
                for each in (path / PULSE, path, path.parent):
                    sync(each)
            yield cls(path, readonly=False)
        except BaseException:
            with suppress(OSError):
                for file in path.iterdir():
                    if file.name in (PULSE, GATE, PINS, CATALOGUE) or _BUFFER.fullmatch(file.name):
                        file.unlink()
                if not existed:
                    path.rmdir()
            raise

    def query(self, job: Callable[..., Result], *args: Any) -> Result:
        def run() -> Result:
            with self._inside():
                database = self._connection()
                try:
                    with database:
                        result = job(database, *args)
                except BaseException:
                    database.close()
                    raise
            self._idle.append(database)
            return result

        return holding(forking.shared(), run)

    def disconnect(self) -> None:
        """Close the connections that are not in use, and with them the pages that they have cached."""
        close_all(self._idle, sqlite3.Connection.close)

    def map(self, name: str, size: int) -> mmap.mmap:
        if (buffer := self._maps.get((name, size))) is None:
            with self._inside(), open(self._folder + name, "rb" if self.readonly else "r+b", 0) as file:
                if (found := os.fstat(file.fileno()).st_size) < size:
                    raise StorageError(f"{file.name} is cut short: it has {found} of {size} bytes")
                access = mmap.ACCESS_READ if self.readonly else mmap.ACCESS_WRITE
                buffer = self._maps[name, size] = mmap.mmap(file.fileno(), size, access=access)
        return buffer

    def grow(self, name: str, size: int) -> None:
        """Claim the blocks now, since a full disk under a mapped page is a signal and not an error."""
        with self._inside():
            descriptor = os.open(self.path / name, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                found = os.fstat(descriptor).st_size
                self._created |= not found
                if found < size and hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(descriptor, found, size - found)
                elif found < size:
                    os.ftruncate(descriptor, size)
            finally:
                os.close(descriptor)

    def page_out(self, name: str, size: int) -> None:
        """Leave a buffer's pages to the page cache, until they are next used.

        To write a page that is still mapped, the system interrupts each core that runs the process.
        """
        with suppress(OSError):  # a process that locks its memory against swapping keeps them
            self.map(name, size).madvise(mmap.MADV_DONTNEED)

    def flush(self, names: Iterable[str]) -> None:
        with self._inside():
            for name in (*names, *["."] * self._created):
                sync(self.path / name)
        self._created = False

    def keep(self, sizes: dict[str, int]) -> None:
        """Cut buffers back to `sizes`, and delete the others. No one may be reading them."""
        with self._inside():
            for file in self.path.iterdir():
                if _BUFFER.fullmatch(file.name):
                    # Unlinking alone would leave the content alive in every process that has it mapped.
                    if file.stat().st_size > sizes.get(file.name, 0):
                        os.truncate(file, sizes.get(file.name, 0))
                    if file.name not in sizes:
                        file.unlink()
            sync(self.path)

    def size(self, name: str) -> int:
        with self._inside():
            return (self.path / name).stat().st_size

    def _connection(self) -> sqlite3.Connection:
        with suppress(IndexError):
            return self._idle.pop()
        # Even a reader opens it for writing if it may, to roll back what a killed writer left.
        address = f"{(self.path / CATALOGUE).as_uri()}?mode=rw"
        database = sqlite3.connect(address, 3600, isolation_level=None, check_same_thread=False, uri=True)
        database.executescript(
            "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY"
        )
        return database

    @contextmanager
    def _inside(self) -> Iterator[None]:
        """A context for using the folder by its path, which must still lead to the same gallery."""
        with _errors(self.path):
            if self._identity() != self.key:
                raise StorageError(f"{self.path} was replaced while it was open: open it again")
            yield

    def _identity(self) -> tuple[int, int]:
        status = os.stat(self._folder + PULSE)
        return status.st_dev, status.st_ino


Store = MemoryStore | FolderStore


def as_path(path: Any) -> Path:
    try:
        return Path(os.path.realpath(Path(path).expanduser()))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"a gallery's folder must be a path, not {path!r}") from None


def sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{error.filename or folder}: {error.strerror}") from error
    except sqlite3.Error as error:
        raise StorageError(f"{folder / CATALOGUE}: {error}") from error
