"""Where a search runs, so that a large one never holds up a small one.

A tiny search runs at once, in the event loop: handing it to a thread would take longer than the search.
Others of one slice wait in the quick line. Many queries, a large k, or hits with large labels go to the bulk
line, a slice at a time.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from facesieve.engines.cpu import CpuEngine
from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.gallery.allowance import OverAllowance
from facesieve.service.limits import FILTER_BYTES, FILTER_KEYS, SMALL, Limits
from facesieve.service.metrics import Metrics
from facesieve.service.passes import Line, Slice
from facesieve.service.scanner import Scanner
from facesieve.service.schema import text_of
from facesieve.standard import Features, Space

_SMALL_K = 128
_SLICE, _LARGE_K_SLICE = 48, 12  # queries
_SLICED_AT_ONCE = 2  # requests of several slices; the rest wait their turn
_QUICK_LABELS, _BULK_LABELS = 1 << 19, 1 << 20  # bytes in a pass. Decoding them holds up other threads.
_TINY_VALUES = 1 << 22  # rows × dimension × queries
_TINY_HITS = 1024
FRESH_SECONDS = 1.0  # for so long, a search that worked vouches for the next


class Batcher:
    """One gallery's searches. `bulk` is the threads that all galleries share."""

    def __init__(self, name: str, gallery: Gallery, limits: Limits, metrics: Metrics, bulk: Executor) -> None:
        self._gallery = gallery
        self._limits = limits
        self._on_cpu = type(gallery.engine) is CpuEngine
        self._space = Space(gallery.dim, np.dtype("float64"), gallery.metric)
        self._scanner = Scanner(name, gallery, metrics)
        own_thread = ThreadPoolExecutor(1, "facesieve-search")
        self._quick = Line(partial(self._scanner.scan, _QUICK_LABELS), own_thread, self.width)
        self._bulk = Line(self._scan_bulk, bulk, self.width)
        self._turns = asyncio.Semaphore(_SLICED_AT_ONCE)

    def width(self) -> int:
        """The queries that fill a pass of the card, or 0 with no card."""
        return getattr(getattr(self._gallery.engine, "build", None), "queries", 0)

    def question(self, method: str, queries: Features, k: int | None, limit: float, **options: Any) -> Slice:
        """A whole request. For k=None it asks for one hit too many, which shows a search over the limit."""
        most = _LARGE_K_SLICE if k and k > _SMALL_K else _SLICE
        shared = limit if method != "search" else (most, k is None)
        key = (method, shared, _filter_key(options), queries.dtype, queries.scalars, queries.model)
        batch = queries if queries.values.ndim == 2 else queries[:]
        return Slice(batch, method, k or self._limits.k + 1, limit, options, key, most)

    async def answer(self, asked: Slice, keep: Callable[[Any], None]) -> None:
        """Give `keep` the answer to each slice in turn. It may raise, to stop the search."""
        count = len(asked.queries)
        with suppress(OverAllowance):
            if self._quick.idle and self._is_tiny(asked):
                return keep(self._scanner.scan(SMALL, [asked])[0])
        self._space.check(asked.queries, "query")  # or a bad one would fail the pass that it shares
        with suppress(OverAllowance):
            if count <= _SLICE and asked.most == _SLICE:  # one slice, and no large k
                return keep(await self._quick.ask(asked))
        async with self._turns if count > asked.most else nullcontext():
            return await self._answer_in_slices(asked, keep)

    async def try_search(self) -> None:
        """Raise if a search would fail."""
        len(self._gallery)  # which notices a replaced folder at once
        worked_at = self._scanner.worked_at
        if worked_at is None or time.monotonic() > worked_at + FRESH_SECONDS:
            with suppress(OverAllowance):
                await self._quick.ask(self.question("search", Features(np.ones(self._space.dim)), 1, np.inf))

    async def _answer_in_slices(self, asked: Slice, keep: Callable[[Any], None]) -> None:
        start, step = 0, asked.most
        while start < max(1, len(asked.queries)):  # even no queries have an answer
            queries = asked.queries[start : start + step]
            try:
                part = await self._bulk.ask(asked._replace(queries=queries))
            except OverAllowance as error:
                if len(queries) == 1:
                    raise self._limits.too_many_labels(f"the hits of query {start}") from None
                step = max(1, len(queries) * _BULK_LABELS * 3 // 4 // error.size)
            else:
                keep(part)
                start += step

    def _is_tiny(self, asked: Slice) -> bool:
        """Only a CPU's search is sure never to wait."""
        if not self._on_cpu:
            return False
        rows, count = len(self._gallery), len(asked.queries)
        return count * rows * self._space.width <= _TINY_VALUES and count * min(asked.k, rows) <= _TINY_HITS

    def _scan_bulk(self, batch: list[Slice]) -> list[Any]:
        lone = len(batch) == 1 and len(batch[0].queries) == 1
        return self._scanner.scan(self._limits.label_bytes if lone else _BULK_LABELS, batch)


def _filter_key(options: dict[str, Any]) -> bytes:
    key, where = text_of(options), options.get("where")
    if len(key) > FILTER_BYTES or (isinstance(where, dict) and len(where) > FILTER_KEYS):
        raise InputError(
            f"the filter is over the server's limit of {FILTER_KEYS} keys or {FILTER_BYTES} bytes"
        )
    return key
