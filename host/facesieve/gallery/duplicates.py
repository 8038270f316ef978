"""Pairs of rows that lie close together: each row is a query against the rows before it."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from facesieve.errors import InputError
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


def batches(
    journal: Journal, engine: Engine, limit: float, across_subjects: bool, resume: str | None
) -> Iterator[DuplicateBatch]:
    with closing(journal.store.pins.shared()) as pin:
        next(pin)  # rows keep their numbers, so the caller may remove some as it goes
        state = journal.read_long(lambda snapshot: snapshot.state)  # once an earlier compaction has ended
        job = f"{zlib.crc32(repr((state.generation, limit, across_subjects)).encode()):08x}"
        given, _, place = (f"{job}-0" if resume is None else str(resume)).partition("-")
        if given != job or not place.isdecimal() or int(place) > state.rows:
            raise InputError("cannot resume: the settings differ, or the gallery has been compacted since")
        start, size = int(place), _BATCH
        while start < state.rows:
            stop = min(start + size, state.rows)
            pairs, hits = journal.read(_pairs, engine, start, stop, limit, across_subjects)
            size = max(1, min(_BATCH, _MOST_HITS * size // max(1, hits)))
            yield DuplicateBatch(pairs, _comparisons(stop), _comparisons(state.rows), f"{job}-{stop}")
            start = stop


def _pairs(
    snapshot: Snapshot, engine: Engine, start: int, stop: int, limit: float, across_subjects: bool
) -> tuple[list[Pair], int]:
    queries = start + np.flatnonzero(snapshot.live[start:stop])
    mask = np.zeros(snapshot.state.rows, bool)
    mask[:stop] = snapshot.live[:stop]
    mask.flags.writeable = False
    hits = engine.search(snapshot.rows, snapshot.features(queries), None, limit, mask, None)
    earlier, later = hits.rows, queries[hits.queries]
    keep = earlier < later
    if across_subjects:
        keep &= (snapshot.groups[earlier] != snapshot.groups[later]) | (snapshot.groups[later] == 0)
    ids = (snapshot.values("ids", rows[keep]) for rows in (earlier, later))
    return list(zip(*ids, hits.distances[keep].tolist(), strict=True)), len(keep)


def _comparisons(rows: int) -> int:
    return rows * (rows - 1) // 2
