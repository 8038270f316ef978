"""One search, made exact for one state of the gallery although rows may be erased while it runs.

An erased row reads as zeros, so a scan that races with a write is wrong about just the rows that the write
removed or updated. Starting again could go on for ever. So only the queries that had such a row for a hit
are searched again, and the others look only at the rows that have been added or updated since.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery.scanner import Scanner
from facesieve.gallery.storage import lookup
from facesieve.gallery.storage.records import Records
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.transaction import check_model
from facesieve.sieve import Hits, merge
from facesieve.standard import Features


class Query(NamedTuple):
    """The arguments of `Gallery.search`, as plain values."""

    features: Features  # (n, d)
    k: int | None
    limit: float
    where: object
    subjects: Sequence[Any] | None
    per_subject: bool


class Search:
    def __init__(self, scanner: Scanner, query: Query) -> None:
        self._scanner = scanner
        self._query = query
        self._last: tuple[Snapshot, Hits] | None = None
        self._read: np.ndarray | None = None  # the rows that the last run depends on, or None for all

    def answer(self) -> tuple[Hits, Records]:
        """The hits, each verified, and a copy of their labels."""
        answer = self._scanner.store.read(self._run, stands=self._stands)
        self._scanner.follow()
        return answer

    def _run(self, snapshot: Snapshot) -> tuple[Hits, Records]:
        _check_queries(snapshot, self._query.features)
        self._scanner.watch.check(snapshot, self._query.limit)
        if self._last is not None and snapshot.shares_files_with(self._last[0]):
            hits = self._catch_up(snapshot, *self._last)
        else:
            hits = self._scan(snapshot, self._query.features, None)
            self._read = None
        self._last = snapshot, hits
        return hits, snapshot.records(hits.rows, features_too=True)

    def _stands(self, changed: np.ndarray) -> bool:
        return self._read is not None and not np.isin(changed, self._read).any()

    def _scan(self, snapshot: Snapshot, features: Features, among: np.ndarray | None) -> Hits:
        _, k, limit, where, subjects, per_subject = self._query
        mask = None
        if where is not None or subjects is not None or among is not None:
            named = None if subjects is None else lookup.rows_of_subjects(snapshot, subjects)
            mask = self._scanner.mask(snapshot, where, named, among)
        return self._scanner.scan(snapshot, features, k, limit, mask, per_subject)

    def _catch_up(self, snapshot: Snapshot, earlier: Snapshot, hits: Hits) -> Hits:
        count = len(self._query.features)
        spoilt = np.zeros(count, bool)
        spoilt[hits.queries[np.isin(hits.rows, snapshot.changed_since(earlier))]] = True
        kept = ~spoilt[hits.queries]
        parts = [Hits(hits.rows[kept], hits.distances[kept], np.where(spoilt, 0, hits.counts), hits.stats)]

        added = np.arange(earlier.state.rows, snapshot.state.rows)
        fresh = np.append(added, snapshot.updated[earlier.state.updates :])
        if spoilt.any():
            parts.append(self._scan_some(snapshot, spoilt, None))
        if len(fresh) and not spoilt.all():
            parts.append(self._scan_some(snapshot, ~spoilt, fresh))
        self._read = None if spoilt.any() else np.append(fresh, hits.rows)
        if len(parts) == 1:
            return hits
        return merge(parts, self._query.k, snapshot.groups if self._query.per_subject else None)

    def _scan_some(self, snapshot: Snapshot, chosen: np.ndarray, among: np.ndarray | None) -> Hits:
        """Hits for the `chosen` queries, and none for the others."""
        hits = self._scan(snapshot, self._query.features[chosen], among)
        counts = np.zeros(len(chosen), np.int64)
        counts[chosen] = hits.counts
        return hits._replace(counts=counts)


def _check_queries(snapshot: Snapshot, queries: Features) -> None:
    state = snapshot.state
    check_model(state, queries)
    snapshot.space.check(queries, "query", threads=1)
    if state.rescaled and state.metric == "euclidean" and queries.dtype == np.int8 and not queries.scalars:
        raise InputError(
            "the query is int8 with no scale, but the gallery's rows have scales, so Euclidean distances "
            "would be wrong: give it as Features(values, scale)"
        )
