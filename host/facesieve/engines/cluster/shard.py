"""What an actor holds and does. Of each segment's rows, shard `n` of `count` has n, n + count, and so on.

Dealing rows out keeps the shards level as a gallery grows, and keeps each in order of insertion.
"""

import math
import os
from functools import partial
from typing import NamedTuple

import numpy as np

from facesieve.engines import XCLBIN_VARIABLE, card_addresses
from facesieve.engines.cpu import CpuEngine
from facesieve.native.cores import cores
from facesieve.sieve import Axes, Engine, Hits, Rows, Segment
from facesieve.standard import Features, Space


class Extent(NamedTuple):
    """A segment without its rows."""

    id: int
    capacity: int
    first_row: int
    length: int


def outline(rows: Rows) -> tuple[Extent, ...]:
    parts = zip(rows.segments, rows.starts, rows.lengths, strict=True)
    return tuple(Extent(segment.id, len(segment.values), start, length) for segment, start, length in parts)


class Shard:
    """Shard `number` of `count`. It is one of `neighbours` that share its machine's cores and cards."""

    def __init__(self, number: int, count: int, place: int, neighbours: int) -> None:
        self._number, self._count = number, count
        self._segments: dict[int, Segment] = {}
        self._queries: list[Features] = []
        self._engine: Engine = CpuEngine(max(1, cores() // neighbours))
        cards = range(len(card_addresses()))[place::neighbours]
        if cards and (xclbin := os.environ.get(XCLBIN_VARIABLE)):
            from facesieve.engines.auto import AutoEngine
            from facesieve.engines.card import CardEngine

            self._engine = AutoEngine(partial(CardEngine, xclbin, list(cards)))

    def use_axes(self, space: Space, axes: bytes) -> None:
        """Set how the segments that are made from now on are sketched."""
        self._space = space
        self._axes = Axes.from_bytes(space, axes)

    def follow(self, extents: tuple[Extent, ...], drop: list[int]) -> None:
        """Let go of some segments, and take on a snapshot. Rows that are new here must then be written."""
        held = {id: segment for id, segment in self._segments.items() if id not in drop}
        self._segments = {}
        lengths = []
        for extent in extents:
            room = math.ceil(extent.capacity / self._count)
            self._segments[extent.id] = held.get(extent.id) or Segment.in_memory(
                self._space, self._axes, room
            )
            lengths.append(len(range(self._number, extent.length, self._count)))
        self._rows = Rows(self._space, self._axes, list(self._segments.values()), lengths)
        self._firsts = np.array([extent.first_row + self._number for extent in extents], np.int64)
        if drop:
            self._engine.forget(self._rows, np.empty(0, np.int64))

    def write(self, id: int, at: int, features: Features) -> None:
        self._segments[id].write(at, features)

    def erase(self, id: int, indices: np.ndarray) -> None:
        self._segments[id].erase(indices)
        self._engine.forget(self._rows, self._rows.starts[list(self._segments).index(id)] + indices)

    def restrict(self, mask: np.ndarray | None, groups: np.ndarray | None) -> None:
        """Set this shard's part of the mask and the groups, for the searches that follow."""
        self._mask, self._groups = mask, groups

    def ask(self, queries: Features) -> None:
        """Take some of the next search's queries."""
        self._queries.append(queries)

    def search(self, k: int | None, max_distance: float) -> Hits:
        """This shard's hits, with the row numbers of the whole snapshot."""
        queries = Features.concatenate(self._queries)
        self._queries = []
        hits = self._engine.search(self._rows, queries, k, max_distance, self._mask, self._groups)
        starts = np.array(self._rows.starts)
        owners = np.searchsorted(starts, hits.rows, "right") - 1
        return hits._replace(rows=self._firsts[owners] + (hits.rows - starts[owners]) * self._count)

    def close(self) -> None:
        self._engine.close()
