"""One pass over a gallery, for several slices at once. All of this may run on any thread."""

import time
from bisect import bisect_right
from itertools import islice
from typing import Any, NamedTuple

import orjson

from facesieve.errors import InputError
from facesieve.gallery import Gallery, Match, Matches, allowance
from facesieve.gallery.base import Searchable
from facesieve.service.metrics import Metrics
from facesieve.service.passes import Slice
from facesieve.sieve import Stats
from facesieve.standard import Features


class Part(NamedTuple):
    """The answer to a slice of a search."""

    rankings: bytes  # each query's as JSON, with commas between them
    counts: list[int]
    string_ids: bool
    stats: Stats


class Scanner:
    def __init__(self, name: str, gallery: Gallery, metrics: Metrics) -> None:
        self._name = name
        self._gallery = gallery
        self._metrics = metrics
        self.worked_at: float | None = None  # the time of the last pass, or None if that failed

    def scan(self, label_bytes: int, batch: list[Slice]) -> list[Any]:
        """An answer for each slice. If their hits' labels are over `label_bytes`, raise OverAllowance."""
        before = allowance.label_bytes.set(label_bytes)
        try:
            answers = getattr(self, f"_{batch[0].method}")(batch)
        except InputError:
            raise
        except Exception:
            self.worked_at = None
            raise
        finally:
            allowance.label_bytes.reset(before)
        self.worked_at = time.monotonic()
        return answers

    def search(self, queries: Any, k: int | None, **options: Any) -> Matches:
        matches = self._gallery.search(queries, k, **options)
        self._metrics.searched(self._name, len(matches), matches.stats)
        return matches

    def _search(self, batch: list[Slice]) -> list[Part]:
        """With the largest k and the loosest threshold. Search is exact, so each answer is a prefix."""
        k = max(each.k for each in batch)
        limit = max(each.limit for each in batch)
        matches = self.search(_joined(batch), k, max_distance=limit, **batch[0].options)

        flat = matches.flat
        ids, distances = flat.ids.tolist(), flat.distances.tolist()
        columns = {"ids": ids, "distances": distances, "subjects": flat.subjects, "tags": flat.tags}
        string_ids = flat.ids.dtype == object
        counts = iter(matches.counts.tolist())
        parts, start = [], 0
        for asked in batch:
            rankings = []
            for count in islice(counts, len(asked.queries)):
                stop = bisect_right(distances, asked.limit, start, start + min(count, asked.k))
                rankings.append({name: column[start:stop] for name, column in columns.items()})
                start += count
            sizes = [len(each["ids"]) for each in rankings]
            parts.append(Part(orjson.dumps(rankings)[1:-1], sizes, string_ids, matches.stats))
        return parts

    def _identify(self, batch: list[Slice]) -> list[list[Match | None]]:
        first = batch[0]
        view = _View(self, self._gallery.dim, first.options["where"])
        matches = iter(view.identify(_joined(batch), max_distance=first.limit))
        return [[next(matches) for _ in range(len(each.queries))] for each in batch]

    def _verify(self, batch: list[Slice]) -> list[list[Match | None]]:
        subject, limit = batch[0].options["subject"], batch[0].limit
        view = _View(self, self._gallery.dim, batch[0].options["where"])
        return [[view.verify(each.queries, subject, max_distance=limit)] for each in batch]


class _View(Searchable):
    """The rows that pass a filter. The library's own `identify` and `verify` search it, and are counted."""

    def __init__(self, scanner: Scanner, dim: int, where: Any) -> None:
        self._scanner = scanner
        self._where = where
        self.dim = dim

    def search(self, queries: Any, k: int | None = 10, **options: Any) -> Matches:
        return self._scanner.search(queries, k, **options | {"where": self._where})


def _joined(batch: list[Slice]) -> Features:
    return Features.concatenate([each.queries for each in batch]) if len(batch) > 1 else batch[0].queries
