"""`Files` in a folder.

They are written by system calls, so that a full disk is an error and not a signal, and read through maps.
A file that someone may map is never made shorter, since reading past its end would end their process.
"""

import mmap
import os
import time
import weakref
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from facesieve.errors import InputError, StorageError
from facesieve.gallery.storage.files import Published, ReplacedError
from facesieve.gallery.storage.layout import NEXT_STATE, PINS, STATE
from facesieve.gallery.storage.locks import Lock

try:
    import fcntl
except ImportError:
    fcntl = None  # type: ignore[assignment]

_PIECE = 1 << 22  # bytes that are read, or freed, at a time
_LARGE = 1 << 25  # bytes
_GRACE = 0.25  # seconds for running searches to end before large files are emptied beneath them


class _Map(mmap.mmap):
    inode: int


class Folder:
    """It holds the folder open, so it never touches another that has taken its path."""

    def __init__(self, path: Any, readonly: bool) -> None:
        need_posix()
        self.path: Path | None = as_path(path)
        self._given = Path(path).expanduser().absolute()  # a link in it may be pointed elsewhere later
        self._state_path = os.fsencode(self._given / STATE)
        self._readonly = readonly
        self._unlisted = False  # whether a file has been made since the list of names was flushed
        with self._errors(""):
            self._descriptor = os.open(self._given, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._identity = _identity(os.fstat(self._descriptor))

    @property
    def writers(self) -> Lock:
        return self._lock(".")

    @property
    def pins(self) -> Lock:
        return self._lock(PINS)

    def stamp(self) -> Hashable:
        try:
            return _stamp(os.stat(self._state_path))  # noqa: PTH116 - which takes half the time
        except OSError:
            return None

    def published(self) -> Published | None:
        self.check_same({})
        if STATE not in self.names():
            return None
        with self._opened(STATE, os.O_RDONLY) as descriptor:
            status = os.fstat(descriptor)
            # A map keeps the file's inode from being given to a later state.
            anchor = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if status.st_size else None
            return Published(os.read(descriptor, status.st_size), _stamp(status), anchor)

    def publish(self, state: bytes) -> None:
        if self._unlisted:
            self.flush(["."])
        with self._opened(NEXT_STATE, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
            _write(descriptor, 0, memoryview(state))
            flush(descriptor)
            self.check_same({})
            os.replace(NEXT_STATE, STATE, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        self.flush(["."])

    def check_same(self, maps: dict[str, mmap.mmap]) -> None:
        try:
            same = _identity(self._given.stat()) == self._identity
        except OSError:
            same = False
        for name, known in maps.items():
            with suppress(FileNotFoundError):  # a compaction has deleted it
                same &= os.stat(name, dir_fd=self._descriptor).st_ino == known.inode  # type: ignore[attr-defined]
        if not same:
            raise replaced(self.path)

    def names(self) -> list[str]:
        with self._opened(".", os.O_RDONLY) as descriptor:  # its own, since listing moves its position
            return os.listdir(descriptor)  # noqa: PTH208

    def size(self, name: str) -> int:
        with self._errors(name):
            return os.stat(name, dir_fd=self._descriptor).st_size

    def read(self, name: str) -> bytes:
        with self._opened(name, os.O_RDONLY) as descriptor:
            return os.read(descriptor, os.fstat(descriptor).st_size)

    def map(self, name: str, size: int, known: mmap.mmap | None = None) -> mmap.mmap:
        if known is not None and len(known) == size:
            return known
        with self._opened(name, os.O_RDONLY if self._readonly else os.O_RDWR) as descriptor:
            status = os.fstat(descriptor)
            if status.st_size < size:
                raise StorageError(
                    f"{self.path}/{name} is cut short: it has {status.st_size} of {size} bytes"
                )
            mapped = _Map(descriptor, size, access=mmap.ACCESS_READ if self._readonly else mmap.ACCESS_WRITE)
        mapped.inode = status.st_ino
        return mapped

    def write(self, name: str, offset: int, data: np.ndarray) -> None:
        self._unlisted |= not offset
        with self._opened(name, os.O_WRONLY | os.O_CREAT) as descriptor:
            _write(descriptor, offset, data.data)
            if len(data) >= _PIECE and hasattr(os, "posix_fadvise"):
                # This starts the disk at once. It would drop the pages too, were they not yet to be written.
                os.posix_fadvise(descriptor, offset, len(data), os.POSIX_FADV_DONTNEED)

    def grow(self, name: str, size: int, claim: bool = False) -> None:
        with self._opened(name, os.O_WRONLY | os.O_CREAT) as descriptor:
            found = os.fstat(descriptor).st_size
            self._unlisted |= not found
            if found < size and claim and hasattr(os, "posix_fallocate"):
                os.posix_fallocate(descriptor, found, size - found)
            elif found < size:
                os.ftruncate(descriptor, size)

    def trim(self, name: str, used: int, size: int) -> None:
        with self._opened(name, os.O_RDWR) as descriptor:
            if os.fstat(descriptor).st_size > size:
                os.ftruncate(descriptor, size)
            for start, stop in _written_pieces(descriptor, used):
                _write(descriptor, start, memoryview(bytes(stop - start)))

    def written(self, name: str, start: int) -> int:
        with self._opened(name, os.O_RDONLY) as descriptor:
            return max((stop for _, stop in _written_pieces(descriptor, start)), default=start)

    def flush(self, names: Iterable[str]) -> None:
        for name in names:
            with self._opened(name, os.O_RDONLY) as descriptor:
                flush(descriptor)
            self._unlisted &= name != "."

    def delete(self, names: Iterable[str]) -> None:
        sizes = {name: self.size(name) for name in names}
        if sum(sizes.values()) > _LARGE:
            time.sleep(_GRACE)
        for name, size in sizes.items():
            if size:  # unlinking alone would leave the content alive for every process that maps it
                self._empty(name, size)
            self.unlink(name)

    def unlink(self, name: str) -> None:
        with self._errors(name):
            os.unlink(name, dir_fd=self._descriptor)

    def _empty(self, name: str, size: int) -> None:
        try:
            with self.map(name, size) as mapped:
                for start in range(0, size, _PIECE):  # in pieces, since `madvise` keeps the GIL
                    mapped.madvise(mmap.MADV_REMOVE, start, _PIECE)
                    time.sleep(0)
        except (AttributeError, OSError):  # the system cannot make holes in a file
            self.trim(name, 0, size)

    def _lock(self, name: str) -> Lock:
        def opener() -> int:
            with self._errors(name):
                return os.open(name, os.O_RDONLY, dir_fd=self._descriptor)

        return Lock(self.path, (self._identity, name), opener)

    @contextmanager
    def _opened(self, name: str, flags: int) -> Iterator[int]:
        with self._errors(name):
            descriptor = os.open(name, flags, 0o600, dir_fd=self._descriptor)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    @contextmanager
    def _errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(f"{Path(str(self.path), name)}: {error.strerror}") from error


def need_posix() -> None:
    if fcntl is None:
        raise StorageError("a gallery in a folder needs Linux or macOS; here, keep it in memory")


def replaced(path: Path | None) -> ReplacedError:
    return ReplacedError(f"{path} was replaced or deleted while it was open: open it again")


def as_path(path: Any) -> Path:
    try:
        return Path(os.path.realpath(Path(path).expanduser()))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"a gallery's folder must be a path, not {path!r}") from None


def flush(descriptor: int) -> None:
    """Put an open file or folder on disk. On macOS `fsync` would leave it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # not every file system there has it
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def flush_path(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # which Windows cannot open
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def _write(descriptor: int, offset: int, data: memoryview) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def _written_pieces(descriptor: int, start: int) -> Iterator[tuple[int, int]]:
    """Ranges that cover every byte from `start` on that is not zero. None reaches into a hole at the end."""
    while piece := os.pread(descriptor, _PIECE, start):
        if np.frombuffer(piece, np.uint8).any():
            yield start, start + len(piece.rstrip(b"\0"))
        start += len(piece)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _stamp(status: os.stat_result) -> Hashable:
    return status.st_ino, status.st_mtime_ns
