"""Pairs of rows that lie close together: each row is a query against the rows before it."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery.cluster import Links
from facesieve.gallery.labels import Name
from facesieve.gallery.scanner import Scanner
from facesieve.gallery.storage import lookup
from facesieve.gallery.storage.index import distinct
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.native.jit import frozen

Pair = tuple[Name, Name, float]
_BATCH = 256  # queries
_MOST_HITS = 1 << 18  # of a batch, unless it has one query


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


class _Step(NamedTuple):
    links: Links  # the pairs whose later row is in the step
    stop: int  # the row after its last
    next_size: int


def batches(scanner: Scanner, job: Job, resume: str | None) -> Iterator[DuplicateBatch]:
    def pairs(snapshot: Snapshot, start: int, stop: int) -> tuple[list[Pair], _Step]:
        step = _step(scanner, snapshot, scanner.mask(snapshot, job.where), start, stop, job.limit)
        earlier, later, distances = step.links
        if job.across_subjects:
            groups = [snapshot.entries(rows)[1]["group"] for rows in (earlier, later)]
            keep = (groups[0] != groups[1]) | (groups[1] == 0)
            earlier, later, distances = earlier[keep], later[keep], distances[keep]
        ids = (lookup.field_of(snapshot, "ids", rows) for rows in (earlier, later))
        return list(zip(*ids, distances.tolist(), strict=True)), step

    store = scanner.store
    with closing(store.pinned()) as pin:
        next(pin)  # so the caller may remove rows as it goes
        state = store.current().state
        name = f"{zlib.crc32(repr((state.generation, *job)).encode()):08x}"
        given, _, place = (f"{name}-0" if resume is None else str(resume)).partition("-")
        if given != name or not place.isdecimal() or int(place) > state.rows:
            raise InputError("cannot resume: the settings differ, or the gallery has been compacted since")
        start, size = int(place), _BATCH
        while start < state.rows:
            # Every row in a pair has been verified, so it does not matter what else is erased meanwhile.
            found, step = store.read(pairs, start, min(start + size, state.rows), stands=lambda _: True)
            scanner.follow()
            yield DuplicateBatch(
                found, _comparisons(step.stop), _comparisons(state.rows), f"{name}-{step.stop}"
            )
            start, size = step.stop, step.next_size


def graph(
    scanner: Scanner,
    snapshot: Snapshot,
    members: np.ndarray,
    limit: float,
    progress: Callable[[int, int], object],
) -> Iterator[Links]:
    """Every pair of the rows in the mask `members` that is within `limit`, as row numbers."""
    start, size = 0, _BATCH
    while start < len(members):
        step = _step(scanner, snapshot, members, start, min(start + size, len(members)), limit)
        yield step.links
        progress(_comparisons(step.stop), _comparisons(len(members)))
        start, size = step.stop, step.next_size


def _step(
    scanner: Scanner, snapshot: Snapshot, members: np.ndarray, start: int, stop: int, limit: float
) -> _Step:
    """Search for the rows from `start` on: up to `stop`, or fewer if they have too many hits."""
    queries = start + np.flatnonzero(members[start:stop])
    mask = np.zeros(len(members), bool)
    mask[:stop] = members[:stop]
    most_each = _MOST_HITS // len(queries) if len(queries) > 1 else None
    hits = scanner.scan(snapshot, snapshot.features(queries), most_each, limit, frozen(mask))
    most_found = int(hits.counts.max(initial=0))
    if most_found == most_each:  # there may be more
        return _step(scanner, snapshot, members, start, start + max(1, (stop - start) // 4), limit)

    snapshot.verify(distinct(hits.rows))
    later = queries[hits.queries]
    keep = hits.rows < later
    next_size = max(1, min(_BATCH, _MOST_HITS // max(1, 2 * most_found)))
    return _Step(Links(hits.rows[keep], later[keep], hits.distances[keep]), stop, next_size)


def _comparisons(rows: int) -> int:
    return rows * (rows - 1) // 2
