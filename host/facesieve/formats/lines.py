"""The lines of a text file, counted so that errors can name them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from facesieve.errors import InputError


class Lines:
    def __init__(self, path: Path, encoding: str | None, newline: str | None = "") -> None:
        """With `newline=None` all line ends become "\\n", and are found sooner."""
        self._encoding = encoding or "utf-8"
        try:
            self.file = path.open(encoding=encoding or "utf-8-sig", newline=newline)
        except LookupError:
            raise InputError(f"{encoding!r} is not the name of a text encoding") from None
        self._size = path.stat().st_size
        self._ahead: list[str] = []
        self.number = 0

    def resume(self, sample: list[str], start: int) -> None:
        """Go on from line `start` of `sample`, which was read from `file` before."""
        self._ahead, self.number = sample[start:], start

    def __iter__(self) -> Iterator[str]:
        for self.number, line in enumerate(chain(self._ahead, self.file), self.number + 1):  # noqa: B020
            yield line

    @property
    def done(self) -> float:
        """The fraction read, or 0 for a pipe, which has no size."""
        return os.lseek(self.file.fileno(), 0, os.SEEK_CUR) / self._size if self._size else 0.0

    @contextmanager
    def blamed(self, also: type[Exception] = InputError, unit: str = "line") -> Iterator[None]:
        try:
            yield
        except (InputError, also) as error:
            raise InputError(f"{unit} {self.number}: {error}") from None

    def __enter__(self) -> "Lines":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.file.close()
        if isinstance(error, UnicodeError):
            raise InputError(
                f"this is not {self._encoding} text: name its encoding, such as --encoding gb18030 or utf-16"
            ) from None
