"""Pairs of rows that lie close together: each row is a query against the rows before it."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery.cluster import Links
from facesieve.gallery.journal import Journal
from facesieve.gallery.labels import Name
from facesieve.gallery.snapshot import Snapshot
from facesieve.sieve import Engine

Pair = tuple[Name, Name, float]
_BATCH = 256
_MOST_HITS = 1 << 18  # batches shrink when they find more than this


class DuplicateBatch(NamedTuple):
    pairs: list[Pair]  # (earlier id, later id, distance)
    done: int  # comparisons so far, of `total`
    total: int
    cursor: str  # to resume after this batch


class Job(NamedTuple):
    """Which pairs are wanted."""

    limit: float
    across_subjects: bool
    where: object  # a plain filter, or None


def batches(
    journal: Journal, engine: Engine, job: Job, members: Callable[[Snapshot], np.ndarray], resume: str | None
) -> Iterator[DuplicateBatch]:
    """`members` gives the mask of the rows that take part."""

    def pairs(snapshot: Snapshot, rows: slice) -> tuple[list[Pair], int]:
        links = _links(snapshot, engine, members(snapshot), rows, job.limit)
        earlier, later, distances = links
        if job.across_subjects:
            keep = (snapshot.groups[earlier] != snapshot.groups[later]) | (snapshot.groups[later] == 0)
            earlier, later, distances = earlier[keep], later[keep], distances[keep]
        found = snapshot.values("ids", earlier), snapshot.values("ids", later), distances.tolist()
        return list(zip(*found, strict=True)), len(links.distances)

    with closing(journal.store.pins.shared()) as pin:
        next(pin)  # rows keep their numbers, so the caller may remove some as it goes
        state = journal.read_long(lambda snapshot: snapshot.state)  # once an earlier compaction has ended
        name = f"{zlib.crc32(repr((state.generation, *job)).encode()):08x}"
        given, _, place = (f"{name}-0" if resume is None else str(resume)).partition("-")
        if given != name or not place.isdecimal() or int(place) > state.rows:
            raise InputError("cannot resume: the settings differ, or the gallery has been compacted since")
        start, size = int(place), _BATCH
        while start < state.rows:
            stop = min(start + size, state.rows)
            found, hits = journal.read(pairs, slice(start, stop))
            yield DuplicateBatch(found, _comparisons(stop), _comparisons(state.rows), f"{name}-{stop}")
            start, size = stop, _next_size(size, hits)


def graph(
    snapshot: Snapshot,
    engine: Engine,
    members: np.ndarray,
    limit: float,
    progress: Callable[[int, int], object],
) -> Iterator[Links]:
    """Every pair of the rows in the mask `members` that is within `limit`, as row numbers."""
    start, size = 0, _BATCH
    while start < len(members):
        stop = min(start + size, len(members))
        yield (links := _links(snapshot, engine, members, slice(start, stop), limit))
        progress(_comparisons(stop), _comparisons(len(members)))
        start, size = stop, _next_size(size, len(links.distances))


def _links(snapshot: Snapshot, engine: Engine, members: np.ndarray, rows: slice, limit: float) -> Links:
    """The pairs whose later row is among `rows`."""
    queries = rows.start + np.flatnonzero(members[rows])
    mask = np.zeros(len(members), bool)
    mask[: rows.stop] = members[: rows.stop]
    mask.flags.writeable = False
    hits = engine.search(snapshot.rows, snapshot.features(queries), None, limit, mask, None)
    later = queries[hits.queries]
    keep = hits.rows < later
    return Links(hits.rows[keep], later[keep], hits.distances[keep])


def _next_size(size: int, hits: int) -> int:
    return max(1, min(_BATCH, _MOST_HITS * size // max(1, hits)))


def _comparisons(rows: int) -> int:
    return rows * (rows - 1) // 2
