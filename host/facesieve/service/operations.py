"""What can be asked of a served gallery. The docstrings are those of the OpenAPI page."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from fastapi import Request
from pydantic import BaseModel

from facesieve.client.wire import BINARY, pack
from facesieve.errors import FacesieveError, InputError
from facesieve.gallery import Gallery, Match
from facesieve.gallery.base import distance_limit, need_threshold
from facesieve.gallery.labels import is_single, listed
from facesieve.service import schema
from facesieve.service.batcher import Batcher
from facesieve.service.limits import Limits, Refusal
from facesieve.service.metrics import Metrics
from facesieve.standard import Features, Space, compare

Answer = dict[str, Any]


class Operation(NamedTuple):
    run: Callable[..., Awaitable[Answer | bytes]]
    takes: type[schema.Message] | None  # None for a GET
    gives: type[BaseModel]
    needs_full_token: bool


OPERATIONS: dict[str, Operation] = {}


def _operation(takes: type[schema.Message] | None, gives: Any, *, full: bool) -> Callable[[Any], Any]:
    return lambda run: OPERATIONS.setdefault(run.__name__, Operation(run, takes, gives, full)).run


class Served:
    """A gallery in the event loop. Whatever could wait for one of its locks runs on a thread."""

    def __init__(self, name: str, gallery: Gallery, limits: Limits, metrics: Metrics) -> None:
        self._gallery, self._limits = gallery, limits
        self._batcher = Batcher(name, gallery, limits, metrics)
        self._space = Space(gallery.dim, np.dtype("float64"), gallery.metric)
        self._writer = ThreadPoolExecutor(1, "facesieve-write")  # writes that wait must not take all threads
        self._probing = False
        metrics.rows.labels(name).set_function(gallery.__len__)

    async def is_ready(self, request: Request) -> bool:
        """Whether searches work. After a failure it tries one, as an unready server may get no others."""
        if self._batcher.failing and not self._probing:
            self._probing = True
            try:
                await self.search(request, Features(np.ones(self._gallery.dim)), 1, None, None)
            except FacesieveError:
                pass
            finally:
                self._probing = False
        return not self._batcher.failing

    @_operation(None, schema.Info, full=False)
    async def info(self, request: Request) -> Answer:
        """The gallery's settings and size, and the server's limits."""
        return (await asyncio.to_thread(self._gallery.info))._asdict() | {"limits": self._limits._asdict()}

    @_operation(schema.Compare, schema.Distances, full=False)
    async def compare(self, request: Request, a: Features, b: Features) -> Answer:
        """Distances by the gallery's metric, S and C: row by row, or of one feature to each of the others."""
        gallery = self._gallery
        distances = await asyncio.to_thread(compare, a, b, gallery.metric, gallery.s, gallery.c)
        return {"distances": np.atleast_1d(distances).tolist()}

    @_operation(schema.Search, schema.Results, full=False)
    async def search(
        self,
        request: Request,
        features: Features,
        k: int | None,
        max_distance: float | None,
        min_similarity: float | None,
        **filters: Any,
    ) -> Answer:
        """Each query's k nearest rows, exactly."""
        limit = distance_limit(self._gallery.metric, max_distance, min_similarity)
        self._space.check(features, "query")
        return await self._batcher.search(features, k, limit, filters, request.is_disconnected)

    @_operation(schema.Identify, schema.Identified, full=False)
    async def identify(self, request: Request, **asked: Any) -> Answer:
        """Each query's nearest row within the threshold, or null."""
        need_threshold(asked["max_distance"], asked["min_similarity"])
        results = (await self.search(request, k=1, **asked))["results"]
        best = (zip(each["subjects"], each["ids"], each["distances"], strict=True) for each in results)
        return {"matches": [next((Match(*hit)._asdict() for hit in hits), None) for hits in best]}

    @_operation(schema.Verify, schema.Verified, full=False)
    async def verify(self, request: Request, subject: Any, **asked: Any) -> Answer:
        """The nearest of a subject's rows to one query within the threshold, or null."""
        if len(asked["features"]) != 1:
            raise InputError("verify takes one query and one subject")
        return {"match": (await self.identify(request, subjects=[subject], **asked))["matches"][0]}

    @_operation(schema.Contains, schema.Found, full=False)
    async def contains(self, request: Request, id: Any) -> Answer:
        """Whether a row has this id."""
        return {"found": await asyncio.to_thread(self._gallery.__contains__, id)}

    @_operation(None, schema.Ids, full=True)
    async def ids(self, request: Request) -> Answer:
        """Every id, in order of insertion."""
        count = await asyncio.to_thread(len, self._gallery)
        self._limits.check("hits", count, f"a list of {count} ids")
        return {"ids": await asyncio.to_thread(lambda: self._gallery.ids.tolist())}

    @_operation(schema.Get, schema.Rows, full=True)
    async def get(self, request: Request, ids: Any) -> Answer | bytes:
        """Rows as they were stored. With `Accept: application/octet-stream` the answer is a binary body."""
        self._count(ids)
        features, ids, subjects, tags = await asyncio.to_thread(self._gallery.lookup, ids)
        answer = {"ids": ids.tolist(), "subjects": subjects, "tags": tags}
        if request.headers.get("accept") == BINARY:
            return pack(answer | {"features": features})
        parts = {name: getattr(features, name) for name in ("values", "scale", "offset")}
        numbers = {name: part if part is None else part.tolist() for name, part in parts.items()}
        return answer | {"features": numbers | {"dtype": features.dtype.name, "model": features.model}}

    @_operation(schema.Add, schema.Ids, full=True)
    async def add(self, request: Request, **given: Any) -> Answer:
        """Add rows, all or none. They are on disk when the answer comes."""
        self._check_labels(len(given["features"]), given)
        return {"ids": (await self._write(self._gallery.add, given)).tolist()}

    @_operation(schema.Update, schema.Done, full=True)
    async def update(self, request: Request, **given: Any) -> Answer:
        """Replace the subjects or the tags of some rows."""
        self._check_labels(self._count(given["ids"]), given)
        await self._write(self._gallery.update, given)
        return {}

    @_operation(schema.Remove, schema.Removed, full=True)
    async def remove(self, request: Request, **given: Any) -> Answer:
        """Erase the rows with these ids and all the rows of these subjects."""
        self._count(given["ids"])
        self._count(given["subjects"])
        return {"removed": await self._write(self._gallery.remove, given)}

    def _write(self, method: Callable[..., Any], arguments: dict[str, Any]) -> Awaitable[Any]:
        return asyncio.wrap_future(self._writer.submit(method, **arguments))

    def _count(self, given: Any) -> int:
        count = len(listed(given, "ids"))
        self._limits.check("batch", count, f"a batch of {count}")
        return count

    def _check_labels(self, rows: int, given: dict[str, Any]) -> None:
        """A lone subject or dict of tags is stored with every row, so it counts once for each."""
        shared = [x for x in (given["subjects"], given["tags"]) if is_single(x)]
        if rows * len(schema.text_of(shared)) > self._limits.body_mib << 20:
            raise Refusal(413, f"the labels of {rows} rows are over the server's limit (--max-body-mib)")
