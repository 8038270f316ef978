"""The files that a state names: what each holds, and how large it is."""

import re
from typing import NamedTuple

import numpy as np

from facesieve.gallery.marks import MARK
from facesieve.gallery.storage.state import State

STATE = "state"
NEXT_STATE = "state.next"
PINS = "pins"  # empty, and only locked
UNFINISHED = "unfinished"  # empty, and there from a write's first change until its last erasure

HEAD = np.dtype(
    [
        ("id", "<i8"),  # or the hash of an id that is a string
        ("feature_sum", "<u4"),
        ("label_sum", "<u4"),
    ]
)
# All zero for a row with an integer id, no subject and no tags.
LABELS = np.dtype(
    [
        ("text_start", "<i8"),  # the row's record, `[id, subject, tags]` as JSON
        ("text_stop", "<i8"),
        ("marks_start", "<i8"),  # its tags again, as filters read them
        ("marks_stop", "<i8"),
        ("subject", "<u4"),  # the subject's hash
        ("group", "<i4"),  # a number that only this subject's rows have, or 0 for none
    ]
)
_BYTE, _FLOAT, _ROW, _SUM = (np.dtype(name) for name in ("u1", "<f4", "<i4", "<u4"))
_PAGE = 4096


class Column(NamedTuple):
    dtype: np.dtype
    length: int  # entries in use
    capacity: int  # entries that the file has room for. With none there is no file, and every entry is zero.

    @property
    def used(self) -> int:
        """Bytes."""
        return min(self.length, self.capacity) * self.dtype.itemsize

    @property
    def size(self) -> int:
        """The file's bytes, rounded up to three significant bits so that it seldom has to be mapped again."""
        needed = self.capacity * self.dtype.itemsize
        step = max(_PAGE, 1 << max(0, needed.bit_length() - 3))
        return -(-needed // step) * step


def columns(state: State) -> dict[str, Column]:
    rows = state.rows
    capacity = max(rows, sum(state.segments))
    return {
        # An entry for each row.
        "values": Column(np.dtype((state.space.dtype, (state.dim,))), rows, capacity),
        "scale": Column(_FLOAT, rows, capacity),
        "offset": Column(_FLOAT, rows, capacity if state.has_offset else 0),
        "heads": Column(HEAD, rows, capacity),
        "labels": Column(LABELS, rows, capacity if state.text else 0),
        # What labels point into.
        "text": Column(_BYTE, state.text, state.text),
        "marks": Column(MARK, state.marks, state.marks),
        # An entry for each removal of a row.
        "removed": Column(_ROW, state.removed, state.removed),
        # An entry for each update of a row. A row's last one stands in for its labels and their checksum.
        "updated": Column(_ROW, state.updates, state.updates),
        "new_labels": Column(LABELS, state.updates, state.updates),
        "new_label_sums": Column(_SUM, state.updates, state.updates),
    }


def column_file(state: State, column: str) -> str:
    return f"{column}-{state.stem}"


def axes_file(state: State) -> str:
    return f"axes-{state.sketch}"


def sketch_file(state: State, segment: int) -> str:
    return f"sketch-{state.sketch}-{segment}"


def sketch_files(state: State) -> list[str]:
    if state.sketch is None:
        return []
    return [axes_file(state), *(sketch_file(state, segment) for segment in range(len(state.segments)))]


def column_sizes(state: State) -> dict[str, int]:
    """The bytes of each column that has a file, by the file's name."""
    return {column_file(state, name): column.size for name, column in columns(state).items() if column.size}


_KINDS = [*columns(State(1, None, "cosine", 1, 0, None, False)), "axes", "sketch"]
DATA_FILE = re.compile(rf"({'|'.join(_KINDS)})-[0-9a-f]{{16}}(-[0-9]+)?")
