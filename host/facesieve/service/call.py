"""What an operation works with: the server's state, one gallery's, and one request's."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from facesieve.client.wire import BINARY
from facesieve.errors import FacesieveError
from facesieve.gallery import Gallery, ReplacedError
from facesieve.service.audit import AuditLog
from facesieve.service.batcher import Batcher
from facesieve.service.connections import Connection
from facesieve.service.embedding import Embedding
from facesieve.service.galleries import Galleries
from facesieve.service.limits import MIB, SMALL, Budget, Limits, hung_up
from facesieve.service.matching import Rates
from facesieve.service.metrics import Gauges, Metrics
from facesieve.service.tokens import Token, Tokens

if TYPE_CHECKING:
    from facesieve.photos import Pipeline
    from facesieve.photos.pipeline import Found

READY_SECONDS = 5.0  # the longest that a ready server takes over one search of each gallery

Result = TypeVar("Result")


def on(threads: Executor, job: Callable[..., Result], *args: Any, **kwargs: Any) -> Awaitable[Result]:
    return asyncio.get_running_loop().run_in_executor(threads, partial(job, *args, **kwargs))


class Served:
    """A gallery in the event loop."""

    def __init__(self, name: str, gallery: Gallery, service: "Service") -> None:
        self.name = name
        self.gallery = gallery
        self.batcher = Batcher(name, gallery, service.limits, service.metrics, service.bulk)
        self.writer = ThreadPoolExecutor(1, "facesieve-write")  # writes that wait must not take all threads
        self.in_hand = {"reads": 0, "writes": 0, "photos": 0}  # apart, so that none shuts out searches

    def gauges(self) -> Gauges:
        try:
            rows: float = len(self.gallery)
        except FacesieveError:
            rows = math.nan
        return Gauges(self.name, rows, sum(self.in_hand.values()), self.batcher.width())


class Service:
    """One server's state. Work that takes much memory has few threads, which bounds that memory."""

    def __init__(
        self,
        galleries: Galleries,
        tokens: Tokens,
        audit: AuditLog,
        limits: Limits,
        pipeline: "Pipeline | None" = None,
    ) -> None:
        self.galleries = galleries
        self.tokens = tokens
        self.audit = audit
        self.limits = limits
        self.embedding = Embedding(pipeline, limits) if pipeline else None
        self.budget = Budget(limits)
        self.rates = Rates()
        self.served: dict[str, Served] = {}
        self.metrics = Metrics(lambda: [each.gauges() for each in list(self.served.values())])
        self.parser = ThreadPoolExecutor(1, "facesieve-parse")  # large bodies
        self.bulk = ThreadPoolExecutor(2, "facesieve-bulk")  # large searches
        self.readers = ThreadPoolExecutor(2, "facesieve-read")  # other reads
        self.keeper = ThreadPoolExecutor(1, "facesieve-keep")  # opens, creates and deletes galleries
        self._trial: asyncio.Task[bool] | None = None
        self._fault = ""  # why the last trial failed

    async def find(self, name: str) -> Served | None:
        if name not in self.served:
            gallery = await on(self.keeper, self.galleries.open, name)
            if gallery is not None and name not in self.served:
                self.served[name] = Served(name, gallery, self)
        return self.served.get(name)

    async def find_all(self) -> None:
        for name in await asyncio.to_thread(self.galleries.names):
            with suppress(FacesieveError):  # /ready tells of one that cannot be opened
                await self.find(name)

    async def change(self, job: Callable[..., None], name: str, **arguments: Any) -> None:
        """Create or delete a gallery, with a method of `Galleries`."""
        try:
            await on(self.keeper, job, name, **arguments)
        finally:
            self.served.pop(name, None)

    def let_go(self, served: Served) -> None:
        """Its folder has been replaced or deleted. The next request opens whatever is there by then."""
        if self.served.get(served.name) is served:
            del self.served[served.name]
            self.keeper.submit(self.galleries.close, served.name)

    async def is_ready(self) -> bool:
        """Whether a search of every gallery would be answered. Anyone may ask, so callers share one trial."""
        if self._trial is None or self._trial.done():
            self._trial = asyncio.create_task(self._try_all())
        trial = self._trial
        await asyncio.wait([trial], timeout=READY_SECONDS)
        return trial.done() and trial.result()

    async def _try_all(self) -> bool:
        try:
            for name in await asyncio.to_thread(self.galleries.names):
                try:
                    await self._try(name)
                except ReplacedError:
                    await self._try(name)
        except (FacesieveError, OSError) as error:
            if str(error) != self._fault:  # once, and not for each probe
                logging.getLogger("facesieve").error("not ready: %s", error)
            self._fault = str(error)
            return False
        self._fault = ""
        return True

    async def _try(self, name: str) -> None:
        if served := await self.find(name):
            try:
                await served.batcher.try_search()
            except ReplacedError:
                self.let_go(served)
                raise


class Call:
    """One request, from the moment that its token is known."""

    served: Served  # for an operation on a gallery

    def __init__(
        self, service: Service, token: Token, name: str, headers: dict[bytes, bytes], connection: Connection
    ) -> None:
        self.service = service
        self.limits = service.limits
        self.token = token
        self.name = name  # of the gallery or token in the path
        self.headers = headers
        self.connection = connection
        self.photo: bytes | None = None
        self.faces: Found | None = None  # the photo's, once it has been embedded
        self.details: dict[str, Any] = {}  # for the audit log
        self.pieces: list[bytes] = []  # of the answer
        self._answer_bytes = 0
        self._held = 0
        self._charged = 0

    @property
    def content_type(self) -> str:
        return self.headers.get(b"content-type", b"").decode("latin-1")

    @property
    def wants_binary(self) -> bool:
        return self.headers.get(b"accept") == BINARY.encode()

    def hold(self, more: int) -> None:
        """Count `more` bytes against the server's budget until `release`, or refuse the request."""
        self._held += more
        due = self._held if self._held > SMALL else 0
        if due != self._charged:
            self.service.budget.change(self.token.name, due - self._charged)
            self._charged = due

    def release(self) -> None:
        self.hold(-self._held)

    def keep(self, piece: bytes) -> None:
        """Add to the answer, if there is room for it and someone to read it."""
        self.check_wanted()
        self._answer_bytes += len(piece)
        self.limits.check("answer_mib", self._answer_bytes / MIB, "the answer")
        self.hold(len(piece))
        self.pieces.append(piece)

    def check_wanted(self) -> None:
        if self.connection.lost:
            raise hung_up()

    def read(self, job: Callable[..., Result], *args: Any, **kwargs: Any) -> Awaitable[Result]:
        return on(self.service.readers, job, *args, **kwargs)

    def concerns(self, subjects: Iterable[Any]) -> None:
        """Note for the audit log whose rows these are."""
        self.details["subjects"] = self.service.audit.pseudonyms(subjects)
