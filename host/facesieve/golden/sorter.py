"""What the card's sorter must return, by sorting everything. docs/sorter.md gives the formats."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

KEY_MIN = -(2**15)  # marks a slot that holds no row, so every floor is above it
KEY_MAX = 2**15 - 1
EMPTY = 0xFFFF_8000_FFFF_FFFF  # the lowest key, and no row
ROW_BITS = 29  # of a beat's first part. The rest of it numbers the beat's group of queries.
BEAT_QUERIES = 3
BEAT_LANES = 10


def best(
    keys: ArrayLike,
    rows: ArrayLike,
    depth: int,
    floor: int = KEY_MIN + 1,
    cursor: tuple[int, int] = (KEY_MAX, 0),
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
    groups, first_rows = np.divmod(beats[:, 0].astype(np.int64), 2**ROW_BITS)
    rows = first_rows[:, None] + np.arange(BEAT_LANES)
    keys = beats.view(np.int16)[:, 2:].reshape(-1, BEAT_QUERIES, BEAT_LANES)
    limits = settings[1:].view(np.int32).reshape(-1, 3).tolist()

    stream = []
    for query, (floor, cursor_key, cursor_row) in enumerate(limits):
        group, place = divmod(query, BEAT_QUERIES)
        mine = groups == group
        stream.append(best(keys[mine, place], rows[mine], depth, floor, (cursor_key, cursor_row)))

    sequence = int(settings[0])
    status = sum(1 << n for n, unit in enumerate(units) if unit[-1, 0] != sequence)
    return np.concatenate([*stream, np.array([status << 32 | sequence], np.uint64)])
