"""Listening, and stopping."""

import asyncio
import ipaddress
import math
import os
import socket
import ssl
import sys
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote

import uvicorn

from facesieve.errors import InputError, ServiceError
from facesieve.gallery import Gallery
from facesieve.service.app import App, logged
from facesieve.service.audit import AuditLog
from facesieve.service.call import Service
from facesieve.service.connections import IDLE_SECONDS, Connections
from facesieve.service.galleries import Galleries
from facesieve.service.limits import Limits
from facesieve.service.tokens import Tokens

if TYPE_CHECKING:
    from facesieve.photos import Pipeline

GRACE_SECONDS = 10  # after a signal, for the requests that were accepted
_REPEAT_SECONDS = 60  # how often repeated refusals reach the audit log

File = str | os.PathLike[str] | None


def serve(
    galleries: Mapping[str, Gallery] | Galleries,
    tokens: Tokens,
    host: str = "127.0.0.1",
    port: int = 8165,
    limits: Limits = Limits(),  # noqa: B008 - it is immutable
    certificate: File = None,
    key: File = None,
    *,
    pipeline: "Pipeline | None" = None,
    audit_log: File = None,
    announce: Callable[[str], object] = lambda url: None,
    stopping: Callable[[], object] = lambda: None,
) -> None:
    """Serve galleries by name until SIGINT or SIGTERM, and then finish the requests that were accepted.

    `pipeline` embeds posted photos. `announce` is called with each gallery's URL once that can be used, and
    `stopping` when the signal comes.
    """
    galleries = galleries if isinstance(galleries, Galleries) else Galleries(galleries)
    service = Service(galleries, tokens, AuditLog(tokens.folder, audit_log), limits, pipeline)
    server = Server(service, host, port, certificate, key, stopping)
    with server.listener:
        galleries.warm_up()
        for name in galleries.names() or [""]:
            announce(f"{server.url}/galleries/{quote(name)}")
        server.run()


class Server(uvicorn.Server):
    """It listens from the moment that it is made, and answers while `run` runs."""

    def __init__(
        self,
        service: Service,
        host: str,
        port: int,
        certificate: File = None,
        key: File = None,
        stopping: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(_config(App(service), certificate, key))
        service.audit.open()
        self._service = service
        self._stopping = stopping
        self._connections = Connections(self, min(service.limits.connections, _descriptors() // 4))

        self.listener = _listen(host, port, self.config.backlog)
        address, port = self.listener.getsockname()[:2]
        if not (certificate or ipaddress.ip_address(address).is_loopback):
            warnings.warn("without TLS, tokens and features cross the network as plain text", stacklevel=3)
        self.url = f"{'https' if certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await self._service.find_all()
        await super().startup(sockets=[])
        chores = self._connections.accept(self.listener), self._connections.sweep(), self._flush_audit()
        self._chores = [asyncio.create_task(chore) for chore in chores]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._stopping()
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        self.listener.close()
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._connections.cut_overdue, math.inf)
        await super().shutdown()
        self._service.audit.flush()

    async def _flush_audit(self) -> None:
        while True:
            await asyncio.sleep(_REPEAT_SECONDS)
            with logged():
                self._service.audit.flush()


def _config(app: App, certificate: File, key: File) -> uvicorn.Config:
    if key and not certificate:
        raise InputError("a TLS key needs its certificate")
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="error",  # or anyone could fill the log with warnings of invalid requests
        access_log=False,  # a URL may hold a name
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS + 1,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(f"{certificate} and its key cannot be used for TLS: {error}") from None
    return config


def _listen(host: str, port: int, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host or "127.0.0.1", port), family=family, backlog=backlog)
    except OSError as error:
        raise ServiceError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    return listener


def _descriptors() -> int:
    """How many files the process may have open. Connections get a quarter: each may hold one of /docs."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft
