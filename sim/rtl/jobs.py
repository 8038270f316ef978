"""Jobs for the sorter, packed as the feeder and the scan units send them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from facesieve.golden.sorter import KEY_MAX, KEY_MIN


class Job(NamedTuple):
    settings: NDArray[np.uint32]  # (1 + 3 * queries,)
    units: list[NDArray[np.uint32]]  # each (beats, 16), with the end beat last


def pack(
    keys: NDArray[np.integer],
    lanes: Sequence[int],
    queries: int,
    *,
    live: ArrayLike = True,
    floor: ArrayLike = KEY_MIN,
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
    rounds = -(-rows // sum(lanes))

    def by_round(values: NDArray, filler: int) -> NDArray:
        padded = np.pad(values, ((0, 0), (0, rounds * sum(lanes) - rows)), constant_values=filler)
        return padded.reshape(used, rounds, sum(lanes)).transpose(1, 0, 2)

    # Slots past the last row hold the key that would win, were they not dead.
    dealt_keys, dealt_live = by_round(keys, KEY_MAX), by_round(np.broadcast_to(live, keys.shape), False)
    units = []
    for unit, width in enumerate(lanes):
        start = sum(lanes[:unit])
        beats = np.zeros((rounds, used, 16), np.uint32)
        beats[..., 0] = first_row + start + sum(lanes) * np.arange(rounds)[:, None]
        beats[..., 1] = np.arange(used) << 16 | dealt_live[..., start : start + width] @ (
            1 << np.arange(width)
        )
        beats[..., 2 : 2 + width] = dealt_keys[..., start : start + width]
        end = np.zeros((1, 16), np.uint32)
        end[0, 0] = sequence
        units.append(np.concatenate([beats.reshape(-1, 16), end]))
    return Job(settings, units)
