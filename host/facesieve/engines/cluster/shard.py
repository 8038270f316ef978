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
from facesieve.native.threads import cores
from facesieve.sieve import Engine, Hits, Rows, Segment
from facesieve.standard import Features, Space


class Outline(NamedTuple):
    """A snapshot without its rows."""

    space: Space
    centre: bytes
    segments: tuple[tuple[int, int, int, int], ...]  # id, capacity, first row and length of each

    @classmethod
    def of(cls, rows: Rows) -> "Outline":
        parts = zip(rows.segments, rows.starts, rows.lengths, strict=True)
        return cls(rows.space, rows.centre.tobytes(), tuple((x.id, x.capacity, at, n) for x, at, n in parts))


class Shard:
    """Shard `number` of `count`. It is one of `neighbours` that share its machine's cores and cards."""

    def __init__(self, number: int, count: int, place: int, neighbours: int) -> None:
        self._number, self._count = number, count
        self._segments: dict[int, Segment] = {}
        self._engine: Engine = CpuEngine(max(1, cores() // neighbours))
        cards = range(len(card_addresses()))[place::neighbours]
        if cards and (xclbin := os.environ.get(XCLBIN_VARIABLE)):
            from facesieve.engines.auto import AutoEngine
            from facesieve.engines.card import CardEngine

            self._engine = AutoEngine(partial(CardEngine, xclbin, list(cards)))

    def follow(self, outline: Outline) -> None:
        """Take on a snapshot, and let go of other segments. Rows that are new here must then be written."""
        held, lengths = self._segments, []
        self._segments = {}
        for id, capacity, _, length in outline.segments:
            room = math.ceil(capacity / self._count)
            self._segments[id] = held.get(id) or Segment(outline.space, np.frombuffer(outline.centre), room)
            lengths.append(len(range(self._number, length, self._count)))
        self._rows = Rows(outline.space, list(self._segments.values()), lengths)
        self._firsts = np.array([first + self._number for _, _, first, _ in outline.segments], np.int64)
        if held.keys() - self._segments.keys():
            self._engine.forget(self._rows, np.empty(0, np.int64))

    def write(self, id: int, at: int, features: Features) -> None:
        self._segments[id].write(at, features)

    def erase(self, id: int, indices: np.ndarray) -> None:
        self._segments[id].erase(indices)
        self._engine.forget(self._rows, self._rows.starts[list(self._segments).index(id)] + indices)

    def restrict(self, mask: np.ndarray | None, groups: np.ndarray | None) -> None:
        """Set this shard's part of the mask and the groups, for the searches that follow."""
        self._mask, self._groups = mask, groups

    def search(self, queries: Features, k: int | None, max_distance: float) -> Hits:
        """This shard's hits, with the row numbers of the whole snapshot."""
        hits = self._engine.search(self._rows, queries, k, max_distance, self._mask, self._groups)
        starts = np.array(self._rows.starts)
        owners = np.searchsorted(starts, hits.rows, "right") - 1
        return hits._replace(rows=self._firsts[owners] + (hits.rows - starts[owners]) * self._count)

    def close(self) -> None:
        self._engine.close()
