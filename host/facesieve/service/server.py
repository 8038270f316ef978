"""Listening, with uvicorn."""

import asyncio
import ipaddress
import os
import socket
import ssl
import warnings
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from facesieve.errors import InputError, ServiceError
from facesieve.gallery import Gallery
from facesieve.service.app import create_app
from facesieve.service.limits import Limits
from facesieve.service.tokens import Tokens

HEAD_BYTES = 1 << 16
ARRIVAL_SECONDS = 60.0  # for a whole request
_KEEP_ALIVE_SECONDS = 75

File = str | os.PathLike[str] | None


def serve(
    galleries: Mapping[str, Gallery],
    tokens: Tokens,
    host: str = "127.0.0.1",
    port: int = 8165,
    limits: Limits = Limits(),  # noqa: B008 - it is immutable
    certificate: File = None,
    key: File = None,
    announce: Callable[[str], object] = lambda url: None,
) -> None:
    """Serve galleries by name until SIGINT or SIGTERM, and then finish the requests that were accepted.

    `announce` is called with each gallery's URL once that can be used.
    """
    server, listener = prepare(galleries, tokens, host, port, limits, certificate, key)
    with listener:
        for gallery in galleries.values():
            gallery.search(np.ones(gallery.dim), 1)  # this compiles the kernels, or fills the card
        address = f"[{host}]" if ":" in host else host
        for name in galleries:
            scheme = "https" if certificate else "http"
            announce(f"{scheme}://{address}:{listener.getsockname()[1]}/galleries/{quote(name)}")
        server.run([listener])


def prepare(
    galleries: Mapping[str, Gallery],
    tokens: Tokens,
    host: str,
    port: int,
    limits: Limits,
    certificate: File = None,
    key: File = None,
) -> tuple[uvicorn.Server, socket.socket]:
    """A server that is ready to run, and its socket."""
    if key and not certificate:
        raise InputError("a TLS key needs its certificate")
    config = uvicorn.Config(
        create_app(galleries, tokens, limits),
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,  # a caller may put anything in a URL
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
    )
    try:
        config.load()
    except (ssl.SSLError, OSError) as error:
        raise InputError(f"{certificate} and its key cannot be used for TLS: {error}") from None
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host or "127.0.0.1", port), family=family, backlog=config.backlog)
    except OSError as error:
        raise ServiceError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # connections inherit it
    if not (certificate or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
        warnings.warn("without TLS, tokens and features cross the network as plain text", stacklevel=3)
    return uvicorn.Server(config), listener


class _Protocol(HttpToolsProtocol):
    """Bounds a request's headers and the time that it takes to arrive, which uvicorn does not."""

    _head: int | None = 0  # bytes of unfinished headers
    _deadline: asyncio.TimerHandle

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._deadline = self.loop.call_later(ARRIVAL_SECONDS, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._deadline.cancelled():
            self._deadline = self.loop.call_later(ARRIVAL_SECONDS, self.transport.abort)
        unfinished = self._head is not None
        super().data_received(data)
        if unfinished and self._head is not None and not self._deadline.cancelled():
            self._head += len(data)
            if self._head > HEAD_BYTES:
                self.transport.abort()

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head = 0
        self._deadline.cancel()
        super().on_message_complete()
        if self.cycle.response_complete:  # an early refusal, whose idle timer the rest of the body stopped
            self.on_response_complete()
