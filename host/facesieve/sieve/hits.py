"""An engine's answer, and the joining of partial answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Stats(NamedTuple):
    """How a search was done."""

    engine: str
    passes: int = 0  # scans of the gallery, each for several queries
    refined: int = 0  # true distances computed
    fallback: str | None = None  # why the CPU did work meant for a card

    @classmethod
    def total(cls, parts: Sequence[Stats]) -> Stats:
        engines = dict.fromkeys(name for part in parts for name in part.engine.split("+"))
        reasons = dict.fromkeys(part.fallback for part in parts if part.fallback)
        passes, refined = sum(part.passes for part in parts), sum(part.refined for part in parts)
        return cls("+".join(engines), passes, refined, "; ".join(reasons) or None)


class Hits(NamedTuple):
    """The hits of the first query, nearest first, then those of the second, and so on."""

    rows: np.ndarray  # int64 (hits,)
    distances: np.ndarray  # float64 (hits,)
    counts: np.ndarray  # int64 (queries,)
    stats: Stats

    @property
    def queries(self) -> np.ndarray:
        """The query of each hit."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @classmethod
    def empty(cls, queries: int, engine: str) -> Hits:
        return cls(np.empty(0, np.int64), np.empty(0), np.zeros(queries, np.int64), Stats(engine))

    @classmethod
    def concatenate(cls, parts: Sequence[Hits]) -> Hits:
        """The answers to consecutive batches of queries, as one."""
        if len(parts) == 1:
            return parts[0]
        rows, distances, counts, stats = zip(*parts, strict=True)
        return cls(
            np.concatenate(rows), np.concatenate(distances), np.concatenate(counts), Stats.total(stats)
        )


def merge(parts: Sequence[Hits], k: int | None, groups: np.ndarray | None = None) -> Hits:
    """Join answers to the same queries from different rows of one snapshot. A repeated hit counts once."""
    rows, distances, _, stats = Hits.concatenate(parts)
    queries = np.concatenate([part.queries for part in parts])
    order = np.lexsort((rows, distances, queries))
    owners = rows if groups is None else np.where(groups[rows] > 0, ~groups[rows], rows)
    _, firsts = np.unique((queries << 32 | owners & 0xFFFFFFFF)[order], return_index=True)
    order = order[np.sort(firsts)]
    counts = np.bincount(queries[order], minlength=len(parts[0].counts))
    if k is not None and k < len(order):
        ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        order, counts = order[ranks < k], np.minimum(counts, k)
    return Hits(rows[order], distances[order], counts, stats)
