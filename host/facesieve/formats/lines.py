"""The lines of a text file, which can be looked at ahead."""

import csv
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import TextIO

from facesieve.errors import InputError
from facesieve.formats.hints import Hints
from facesieve.standard.features import MAX_DIM

_LONGEST_FEATURE = 64 * MAX_DIM  # characters
_NUMBERS = re.compile(r"[-+.0-9eE,;| \t]+")


class Lines:
    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.ahead: list[str] = []  # the first lines, which `peek` has read
        self._size = os.fstat(file.fileno()).st_size

    def peek(self, start: int = 0) -> Iterator[str]:
        """The lines after the first `start`, which `read` will give again."""
        for index in count(start):
            if index == len(self.ahead):
                if not (line := self._readline()):
                    return
                self.ahead.append(line)
            yield self.ahead[index]

    def read(self, start: int = 0) -> Iterator[str]:
        return chain(self.ahead[start:], self.file)

    def _readline(self) -> str:
        """The file's next line. One that is too wide is refused from its beginning alone."""
        line = self.file.readline(2 * _LONGEST_FEATURE)
        if len(line) < 2 * _LONGEST_FEATURE or line.endswith(("\n", "\r")):
            return line
        refuse_wide(line)
        return line + self.file.readline()

    @property
    def done(self) -> float:
        """The fraction read, or 0 for a pipe, which has no size."""
        return os.lseek(self.file.fileno(), 0, os.SEEK_CUR) / self._size if self._size else 0.0


def refuse_wide(line: str) -> None:
    if len(line) > _LONGEST_FEATURE and any(len(run) > _LONGEST_FEATURE for run in _NUMBERS.findall(line)):
        raise InputError(f"a line has far more values than the {MAX_DIM} that a feature may have")


@contextmanager
def open_lines(path: Path, hints: Hints) -> Iterator[Lines]:
    try:
        file = path.open(encoding=hints.encoding or "utf-8-sig")
    except LookupError:
        raise InputError(f"{hints.encoding!r} is not the name of a text encoding") from None
    with file:
        # Line ends are found sooner if all become "\n", but an export's cells must keep theirs.
        if b"facesieve" in file.buffer.peek():  # type: ignore[attr-defined]
            file.reconfigure(newline="")
        lines = Lines(file)
        try:
            next(lines.peek(), None)  # a matrix on one line is the usual way to be too wide
            yield lines
        except csv.Error as error:
            raise InputError(f"its first rows are not CSV: {error}") from None
        except UnicodeError:
            cause = f"this is not {hints.encoding or 'utf-8'} text"
            raise hints.error(
                cause, "name its encoding, such as gb18030 or utf-16, with {encoding}"
            ) from None
