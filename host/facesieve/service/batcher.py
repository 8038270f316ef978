"""Shared passes. There is no timer: a pass takes whatever arrived during the one before it.

Requests share a pass when they agree on all that could make it fail, so one's error is never another's. The
pass uses their largest k and loosest threshold. Search is exact, so each one's answer is a prefix of that.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import accumulate
from typing import Any, NamedTuple

from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.service.limits import FILTER_BYTES, FILTER_KEYS, Limits, Refusal
from facesieve.service.metrics import Metrics
from facesieve.service.schema import text_of
from facesieve.sieve import Stats
from facesieve.standard import Features

# A request goes in slices, one at a time, so that others get their turn. Large k costs more for each query,
# so it has passes of its own, and fewer queries in them.
_SMALL_K, _SLICE, _LARGE_K_SLICE = 128, 48, 12
_SLICED_AT_ONCE = 2


class _Slice(NamedTuple):
    key: tuple[Any, ...]  # equal for slices that can share a pass
    queries: Features
    k: int
    limit: float
    filters: dict[str, Any]
    answer: asyncio.Future[dict[str, Any]]


class Batcher:
    """One gallery's searches. It lives in the event loop, and scans on a thread of its own."""

    def __init__(self, name: str, gallery: Gallery, limits: Limits, metrics: Metrics) -> None:
        self._name, self._gallery, self._limits, self._metrics = name, gallery, limits, metrics
        self._thread = ThreadPoolExecutor(1, "facesieve-search")
        self._sliced = asyncio.Semaphore(_SLICED_AT_ONCE)
        self._waiting: list[_Slice] = []
        self._task: asyncio.Task[None] | None = None
        self.failing = False  # whether the last pass failed through no fault of its requests
        metrics.width.labels(name).set_function(self._width)

    async def search(
        self,
        queries: Features,
        k: int | None,
        limit: float,
        filters: dict[str, Any],
        gone: Callable[[], Awaitable[bool]],
    ) -> dict[str, Any]:
        """The `schema.Results` of queries that have passed `Space.check`. `gone` says if no one waits."""
        limits, count = self._limits, len(queries)
        limits.check("k", k or 0, f"k = {k}")
        limits.check("hits", count * (k or 0), f"asking for {count} × {k} hits")
        deepest = k or limits.k + 1  # one hit too many shows that a range search is over the limit
        depth = k or min(deepest, _SMALL_K)  # most have few hits, and a small k is far quicker
        kind = (k is None, _filter_key(filters), queries.dtype, queries.scalars, queries.model)
        parts: list[dict[str, Any]] = []
        start = hits = 0
        async with self._sliced if count > _step(deepest) else nullcontext():
            while start < count or not parts:
                if start and await gone():
                    raise Refusal(499, "the client hung up")
                step, answer = _step(depth), asyncio.get_running_loop().create_future()
                self._waiting.append(
                    _Slice((step, *kind), queries[start : start + step], depth, limit, filters, answer)
                )
                self._task = self._task or asyncio.create_task(self._drain())
                part = await answer
                sizes = [] if k else [len(result["ids"]) for result in part["results"]]
                if depth < deepest and depth in sizes:
                    depth = deepest
                    continue
                for query, size in enumerate(sizes, start):
                    limits.check("k", size, f"the number of hits of query {query}")
                    limits.check("hits", hits := hits + size, "the number of hits")
                parts.append(part)
                start += step
        return {
            "results": [result for part in parts for result in part["results"]],
            "string_ids": parts[-1]["string_ids"],
            "stats": Stats.total([part["stats"] for part in parts])._asdict(),
        }

    def _width(self) -> int:
        return getattr(getattr(self._gallery.engine, "build", None), "queries", 0)

    async def _drain(self) -> None:
        while self._waiting:
            batch = self._take()
            try:
                answers = await asyncio.get_running_loop().run_in_executor(self._thread, self._scan, batch)
                self.failing = False
                for each, answer in zip(batch, answers, strict=True):
                    if not each.answer.cancelled():
                        each.answer.set_result(answer)
            except Exception as error:
                self.failing = self.failing or not isinstance(error, InputError)
                for each in batch:
                    if not each.answer.cancelled():
                        each.answer.set_exception(error)
        self._task = None

    def _take(self) -> list[_Slice]:
        """The oldest slice and its like. A card gets whole passes, and one is kept back to fill the next."""
        key, width = self._waiting[0].key, self._width()
        alike = [each for each in self._waiting if each.key == key]
        totals = list(accumulate(len(each.queries) for each in alike))
        fitting = max(1, bisect_right(totals, min(2 * key[0], max(width, totals[-1] - width))))
        whole = (n for n in range(fitting, 0, -1) if width and totals[n - 1] % width == 0)
        batch = alike[: next(whole, fitting)]
        taken = {each.answer for each in batch}
        self._waiting = [each for each in self._waiting if each.answer not in taken]
        return batch

    def _scan(self, batch: list[_Slice]) -> list[dict[str, Any]]:
        queries = Features.concatenate([each.queries for each in batch]) if batch[1:] else batch[0].queries
        k, limit = max(each.k for each in batch), max(each.limit for each in batch)
        matches = self._gallery.search(queries, k, max_distance=limit, **batch[0].filters)
        flat, stats, counts = matches.flat, matches.stats, matches.counts.tolist()
        self._metrics.queries.labels(self._name, stats.engine).inc(len(queries))
        self._metrics.passes.labels(self._name, stats.engine).inc(stats.passes)
        self._metrics.fallbacks.labels(self._name).inc(bool(stats.fallback))

        distances, spans = flat.distances.tolist(), zip(accumulate(counts, initial=0), counts, strict=False)
        columns = {
            "ids": flat.ids.tolist(),
            "distances": distances,
            "subjects": flat.subjects,
            "tags": flat.tags,
        }

        def result(asked: _Slice) -> dict[str, Any]:
            start, count = next(spans)
            stop = bisect_right(distances, asked.limit, start, start + min(count, asked.k))
            return {name: column[start:stop] for name, column in columns.items()}

        return [
            {
                "results": [result(each) for _ in range(len(each.queries))],
                "string_ids": flat.ids.dtype == object,
                "stats": stats,
            }
            for each in batch
        ]


def _step(k: int) -> int:
    return _SLICE if k <= _SMALL_K else _LARGE_K_SLICE


def _filter_key(filters: dict[str, Any]) -> bytes:
    key = text_of([filters.get("where"), filters.get("subjects"), filters.get("per_subject", False)])
    if len(key) > FILTER_BYTES or (
        isinstance(where := filters.get("where"), dict) and len(where) > FILTER_KEYS
    ):
        raise InputError(
            f"the filter is over the server's limit of {FILTER_KEYS} keys or {FILTER_BYTES} bytes"
        )
    return key
