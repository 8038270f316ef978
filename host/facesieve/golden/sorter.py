"""What the card's sorter must return, by sorting everything. docs/sorter.md gives the formats."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

KEY_MIN = -(2**31)
KEY_MAX = 2**31 - 1
EMPTY = 0x8000_0000_FFFF_FFFF  # the lowest key, and no row
MAX_SLOTS = 14  # keys in a beat


def best(
    keys: ArrayLike, rows: ArrayLike, depth: int, floor: int = KEY_MIN, cursor: tuple[int, int] = (KEY_MAX, 0)
) -> NDArray[np.uint64]:
    """One query's `depth` entries, `key << 32 | row`: the highest key first, then the lowest row.

    Only keys from `floor` up count, and only from the (key, row) `cursor` on. EMPTY fills the rest.
    """
    key, row = np.asarray(keys, np.int64), np.asarray(rows, np.int64)
    cursor_key, cursor_row = cursor
    wanted = (key >= floor) & ((key < cursor_key) | ((key == cursor_key) & (row >= cursor_row)))
    key, row = key[wanted], row[wanted]
    order = np.lexsort((row, -key))[:depth]
    entries = np.full(depth, EMPTY, np.uint64)
    entries[: len(order)] = (key[order] << 32 | row[order]).view(np.uint64)
    return entries


def run(settings: NDArray[np.uint32], units: Sequence[NDArray[np.uint32]], depth: int) -> NDArray[np.uint64]:
    """A job's sorted stream, all but the last beat, which counts clocks.

    `settings` has shape (1 + 3 * queries,), and each unit's beats have shape (beats, 16).
    """
    beats = np.concatenate([unit[:-1] for unit in units])
    slots = np.arange(MAX_SLOTS)
    live = (beats[:, 1:2] >> slots & 1).astype(bool)
    keys, rows = beats[:, 2:].view(np.int32), beats[:, :1] + slots

    stream = []
    for query, (floor, cursor_key, cursor_row) in enumerate(
        settings[1:].view(np.int32).reshape(-1, 3).tolist()
    ):
        mine = live & (beats[:, 1:2] >> 16 == query)
        stream.append(best(keys[mine], rows[mine], depth, floor, (cursor_key, cursor_row % 2**32)))

    sequence = int(settings[0])
    status = sum(1 << n for n, unit in enumerate(units) if unit[-1, 0] != sequence)
    return np.concatenate([*stream, np.array([status << 32 | sequence], np.uint64)])
