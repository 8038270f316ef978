"""Bounds on connections, which uvicorn does not set: their number, their headers and their time.

This is the only code that rests on uvicorn's inner workings, which is why pyproject.toml bounds its version.
"""

import asyncio
import math
import socket
import time
from collections import defaultdict
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SCOPE_KEY = "facesieve.connection"
HEAD_BYTES = 1 << 16
HEADERS = 100
PIPELINED = 16  # requests that one connection may send ahead of their answers
TRANSFER_SECONDS = 60.0  # for a whole request to arrive, and for a whole answer to be taken
IDLE_SECONDS = 75
SWEEP_SECONDS = 1.0


class Connection(HttpToolsProtocol):
    """One client's socket, from before its TLS handshake. It is cut off once its `deadline` has passed."""

    def __init__(self, connections: "Connections", **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._all = connections
        self._head_bytes: int | None = 0  # of unfinished headers; None within a body
        self._unanswered = 0
        self.opening: asyncio.Task[Any] | None = None
        self.owner: str | None = None  # the name of the last valid token that it showed
        self.deadline = time.monotonic() + TRANSFER_SECONDS
        self.lost = False

    def belongs_to(self, token: str) -> None:
        self._all.file(self, token)

    def starts_answer(self) -> None:
        self.deadline = time.monotonic() + TRANSFER_SECONDS

    def cut(self) -> None:
        self._all.drop(self)
        if self.transport:
            self.transport.abort()
        elif self.opening:
            self.opening.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        self._all.drop(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        before = self._head_bytes
        if before is not None:
            self._head_bytes = before + len(data)  # the end of the headers sets it to None, or to 0
        super().data_received(data)
        if (self._head_bytes or 0) > HEAD_BYTES:
            self.cut()

    # The parser's callbacks. uvicorn answers an exception in one with a 400, and closes.

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[SCOPE_KEY] = self  # type: ignore[literal-required]
        self.deadline = time.monotonic() + TRANSFER_SECONDS

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= HEADERS:
            raise ValueError("too many headers")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self._unanswered >= PIPELINED:
            raise ValueError("too many requests")
        self._unanswered += 1
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._wait()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        self._wait()
        super().on_response_complete()

    def _wait(self) -> None:
        """The server's own work has no deadline."""
        self.deadline = math.inf if self._unanswered else time.monotonic() + IDLE_SECONDS


class Connections:
    """Accepts connections. Past `most`, each new one takes the place of the one that least deserves it."""

    def __init__(self, server: uvicorn.Server, most: int) -> None:
        self._server = server
        self._most = most
        self._count = 0
        # Each token's connections, and under None the strangers', the longest unused first.
        self._by_owner: dict[str | None, dict[Connection, None]] = defaultdict(dict)

    async def accept(self, listener: socket.socket) -> None:
        """uvicorn's own loop would hide a TLS connection until its handshake, which may never come."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
            except OSError:  # the client has gone already, or descriptors have run out
                await asyncio.sleep(0.01)
                continue
            if self._count >= self._most:
                self._least_deserving().cut()
            self._open(accepted)
            await asyncio.sleep(0)  # a flood must not keep the loop to itself

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            self.cut_overdue(time.monotonic())

    def cut_overdue(self, now: float) -> None:
        for owned in list(self._by_owner.values()):
            for connection in [each for each in owned if each.deadline <= now]:
                connection.cut()

    def file(self, connection: Connection, owner: str) -> None:
        if not connection.lost:
            del self._by_owner[connection.owner][connection]
            connection.owner = owner
            self._by_owner[owner][connection] = None

    def drop(self, connection: Connection) -> None:
        if not connection.lost:
            connection.lost = True
            del self._by_owner[connection.owner][connection]
            self._count -= 1

    def _least_deserving(self) -> Connection:
        """Every client is a stranger until its first request, so strangers keep an eighth of the places."""
        crowd = self._by_owner[None]
        if len(crowd) <= self._most // 8:
            crowd = max(self._by_owner.values(), key=len)
        return next(iter(crowd))

    def _open(self, accepted: socket.socket) -> None:
        config = self._server.config
        connection = Connection(self, config=config, server_state=self._server.server_state, app_state={})
        self._by_owner[None][connection] = None
        self._count += 1

        def opened(task: asyncio.Task[Any]) -> None:
            if task.cancelled() or task.exception():
                self.drop(connection)
                accepted.close()

        opening = asyncio.get_running_loop().connect_accepted_socket(
            lambda: connection, accepted, ssl=config.ssl
        )
        connection.opening = asyncio.create_task(opening)
        connection.opening.add_done_callback(opened)
