"""Where a gallery's bytes lie: named files that grow, and one state that is replaced in a single step."""

from collections.abc import Hashable, Iterable
from mmap import mmap
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from facesieve.errors import StorageError
from facesieve.gallery.storage.locks import Lock
from facesieve.native.memory import anonymous_memory

_HUGE_PAGE = 1 << 21


class ReplacedError(StorageError):
    """The folder no longer holds the gallery that was opened. Open it again for the one that is there."""


class Published(NamedTuple):
    data: bytes
    stamp: Hashable
    anchor: object = None  # while this lives, no later state can have the same stamp


class Files(Protocol):
    path: Path | None

    @property
    def writers(self) -> Lock:
        """A write owns it, and a long read shares it."""

    @property
    def pins(self) -> Lock:
        """A compaction owns it, and whoever needs rows to keep their numbers shares it."""

    def stamp(self) -> Hashable:
        """Something that changes with each commit. Every read asks twice, so it must be quick."""

    def published(self) -> Published | None:
        """The last commit's state, if there has been one."""

    def publish(self, state: bytes) -> None:
        """Commit, durably. Every file that has been made is on disk first."""

    def check_same(self, maps: dict[str, mmap]) -> None:
        """Raise ReplacedError if the folder, or one of these files in it, is no longer the same one."""

    def names(self) -> list[str]: ...

    def size(self, name: str) -> int: ...

    def read(self, name: str) -> bytes: ...

    def map(self, name: str, size: int, known: mmap | None = None) -> mmap:
        """At least `size` bytes, through which later changes show. It may be `known`, an earlier map."""

    def write(self, name: str, offset: int, data: np.ndarray) -> None:
        """Write bytes, making the file or lengthening it if need be."""

    def grow(self, name: str, size: int, claim: bool = False) -> None:
        """Lengthen a file with zeros. They take no disk unless claimed, which writing by a map needs."""

    def trim(self, name: str, used: int, size: int) -> None:
        """Cut a file back to `size`, which no one maps beyond, and zero what it has past `used`."""

    def written(self, name: str, start: int) -> int:
        """A place from which a file has only zeros, or `start` if it has only zeros from there."""

    def flush(self, names: Iterable[str]) -> None:
        """Put files on disk. The name "." stands for the list of names."""

    def delete(self, names: Iterable[str]) -> None:
        """Whoever still maps these files may find zeros in them."""


class Memory:
    """Files that are this process's own. A forked child gets a copy."""

    path: Path | None = None

    def __init__(self) -> None:
        self.writers = Lock("the gallery", object())
        self.pins = Lock("the gallery", object())
        self._published: Published | None = None
        self._files: dict[str, tuple[mmap, int]] = {}  # a buffer, and how much of it is the file

    def stamp(self) -> Hashable:
        return self._published and self._published.stamp

    def published(self) -> Published | None:
        return self._published

    def publish(self, state: bytes) -> None:
        self._published = Published(state, object())

    def check_same(self, maps: dict[str, mmap]) -> None:
        pass

    def names(self) -> list[str]:
        return list(self._files)

    def size(self, name: str) -> int:
        return self._file(name)[1]

    def read(self, name: str) -> bytes:
        buffer, size = self._file(name)
        return buffer[:size]

    def map(self, name: str, size: int, known: mmap | None = None) -> mmap:
        return self._file(name)[0]

    def write(self, name: str, offset: int, data: np.ndarray) -> None:
        self.grow(name, offset + len(data))
        self._bytes(name)[offset : offset + len(data)] = data

    def grow(self, name: str, size: int, claim: bool = False) -> None:
        buffer, old_size = self._files.get(name, (None, 0))
        if buffer is None or len(buffer) < size:
            buffer = _reserve(size, spare=not claim)
            if old_size:
                np.frombuffer(buffer, np.uint8)[:old_size] = self._bytes(name)
        self._files[name] = buffer, max(size, old_size)

    def trim(self, name: str, used: int, size: int) -> None:
        self._bytes(name)[used : self.written(name, used)] = 0

    def written(self, name: str, start: int) -> int:
        content = self._bytes(name)
        for stop in range(len(content), start, -_HUGE_PAGE):
            if content[max(start, stop - _HUGE_PAGE) : stop].any():
                return stop
        return start

    def flush(self, names: Iterable[str]) -> None:
        pass

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            self._files.pop(name, None)

    def _file(self, name: str) -> tuple[mmap, int]:
        try:
            return self._files[name]
        except KeyError:
            raise StorageError(f"the gallery no longer has {name}") from None

    def _bytes(self, name: str) -> np.ndarray:
        buffer, size = self._file(name)
        return np.frombuffer(buffer, np.uint8, size)


def _reserve(size: int, spare: bool) -> mmap:
    """Pages that are never written cost nothing, so a large file gets room to grow without being copied."""
    if spare:
        try:
            return anonymous_memory(max(1, size) * (8 if size >= _HUGE_PAGE else 2))
        except OSError:
            pass  # the system will not promise that much
    return anonymous_memory(max(1, size))
