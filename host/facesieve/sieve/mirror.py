"""What an engine that keeps a copy of the rows must append, erase and drop to follow a gallery."""

from typing import NamedTuple

import numpy as np

from facesieve.sieve.rows import Rows, Segment


class Append(NamedTuple):
    segment: Segment
    start: int  # with stop, indices in the segment
    stop: int


class Changes(NamedTuple):
    drop: list[int]  # the ids of segments to let go of first
    append: list[Append]


class Mirror:
    """What a copy holds: the leading rows of some segments, encoded along one set of axes."""

    def __init__(self) -> None:
        self.held: dict[int, int] = {}  # a segment's id -> how many of its rows
        self._axes_id: int | None = None

    def changes(self, rows: Rows, stop: int | None = None) -> Changes:
        """What would make the copy hold the first `stop` of `rows`, or all. New axes drop everything.

        Report each step to `dropped` or `appended` once it is done, so that a failure loses track of nothing.
        """
        kept = {segment.id for segment in rows.segments} if rows.axes.id == self._axes_id else set()
        appends = []
        for segment, first, length in zip(rows.segments, rows.starts, rows.lengths, strict=True):
            held = self.held.get(segment.id, 0) if segment.id in kept else 0
            wanted = length if stop is None else min(length, stop - first)
            if held < wanted:
                appends.append(Append(segment, held, wanted))
        return Changes([id for id in self.held if id not in kept], appends)

    def dropped(self, ids: list[int]) -> None:
        for id in ids:
            del self.held[id]

    def appended(self, rows: Rows, append: Append) -> None:
        self._axes_id = rows.axes.id
        self.held[append.segment.id] = append.stop

    def erasures(self, rows: Rows, removed: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """(segment id, indices) for those of the rows numbered `removed` that the copy holds."""
        found = [
            (segment.id, indices[indices < self.held.get(segment.id, 0)])
            for segment, _, indices in rows.locate(removed)
        ]
        return [(id, indices) for id, indices in found if len(indices)]
