"""Jobs for the sorter, packed as the feeder and the scan units send them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facesieve.golden.sorter import BEAT_LANES, BEAT_QUERIES, KEY_MAX, KEY_MIN, ROW_BITS

BEAT = np.dtype([("head", np.uint32), ("keys", np.int16, (BEAT_QUERIES, BEAT_LANES))])


class Job(NamedTuple):
    settings: NDArray[np.uint32]  # (1 + 3 * queries,)
    units: list[NDArray[np.uint32]]  # each (beats, 16), with the end beat last


def pack(
    keys: NDArray[np.integer],
    lanes: Sequence[int],
    queries: int,
    *,
    live: ArrayLike = True,
    floor: ArrayLike = KEY_MIN + 1,
    cursor_key: ArrayLike = KEY_MAX,
    cursor_row: ArrayLike = 0,
    first_row: int = 0,
    sequence: int = 1,
) -> Job:
    """Deal `keys`, of shape (queries in use, rows), to the lanes. A limit is one value or one a query."""
    limits = np.zeros((queries, 3), np.int64)
    limits[:, 0], limits[:, 1], limits[:, 2] = floor, cursor_key, cursor_row
    settings = np.append(sequence, limits).astype(np.uint32)

    used, rows = keys.shape
    groups = math.ceil(used / BEAT_QUERIES)
    rounds = math.ceil(rows / sum(lanes))
    slots = np.full((groups * BEAT_QUERIES, rounds * sum(lanes)), KEY_MIN, np.int16)
    slots[:used, :rows] = np.where(live, keys, KEY_MIN)
    slots = slots.reshape(groups, BEAT_QUERIES, rounds, sum(lanes)).transpose(2, 0, 1, 3)

    units = []
    for unit, width in enumerate(lanes):
        start = sum(lanes[:unit])
        beats = np.zeros(rounds * groups + 1, BEAT)
        first_rows = first_row + start + sum(lanes) * np.arange(rounds)
        beats["head"] = np.append(np.arange(groups) << ROW_BITS | first_rows[:, None], sequence)
        beats["keys"] = KEY_MIN
        beats["keys"][:-1, :, :width] = slots[..., start : start + width].reshape(-1, BEAT_QUERIES, width)
        units.append(beats.view(np.uint32).reshape(len(beats), -1))
    return Job(settings, units)
