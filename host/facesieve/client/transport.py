"""Requests to one server. `http.client` follows no proxy and no redirect, so the token goes only there."""

import os
import random
import ssl
import time
import weakref
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from selectors import EVENT_READ, DefaultSelector
from typing import Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

import orjson

from facesieve import errors
from facesieve.client.wire import BINARY, TOKEN, pack
from facesieve.errors import InputError, ServiceError

_IDLE_SECONDS = 30  # the server keeps a connection for longer, so it never closes one as a write sets out
_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8)  # seconds, after each 429
_ERRORS = {name: kind for name, kind in vars(errors).items() if isinstance(kind, type)}


class Transport:
    """`url` is a gallery's, or with `gallery=False` a server's."""

    def __init__(
        self,
        url: str,
        token: str,
        timeout: float,
        cafile: str | os.PathLike[str] | None,
        gallery: bool = True,
    ) -> None:
        # Neither the URL nor the token is repeated in an error, as the two may have been swapped.
        parts = _split(url)
        if parts is None or ("galleries" in parts.path.rstrip("/").split("/")[-2:-1]) != gallery:
            like = "http://HOST:PORT" + "/galleries/NAME" * gallery
            raise InputError(f"the URL must be like {like}, with no token in it")
        if not isinstance(token, str) or not TOKEN.fullmatch(token.strip()):
            raise InputError("the token must be a string of printable ASCII with no spaces")
        if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
            raise InputError(f"timeout must be a positive number of seconds, not {timeout!r}")
        self.url, self._path = url, quote(parts.path.rstrip("/"), "/%")
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": BINARY, "Accept": BINARY}
        self._new: Any = partial(HTTPConnection, parts.netloc, timeout=timeout)
        if parts.scheme == "https":
            try:
                context = ssl.create_default_context(cafile=cafile)
            except OSError as error:
                raise InputError(f"{cafile} cannot be read as certificates: {error}") from None
            self._new = partial(HTTPSConnection, parts.netloc, timeout=timeout, context=context)
        self._idle: list[tuple[HTTPConnection, int, float]] = []  # with the process that used it, and when
        self.close = weakref.finalize(self, _close, self._idle)

    def get(self, path: str, **options: Any) -> Any:
        query = urlencode({name: value for name, value in options.items() if value is not None})
        return self.call("GET", f"{path}?{query}" if query else path)

    def post(self, path: str, message: dict[str, Any], photo: bytes = b"", writes: bool = False) -> Any:
        return self.call("POST", path, pack(message) + photo, writes)

    def call(self, method: str, path: str, body: bytes | None = None, writes: bool = False) -> Any:
        """The answer to a request for a `path` under the URL. Any raw records in it are under "records"."""
        if not self.close.alive:
            raise InputError("the gallery is closed")
        for pause in (*_PAUSES, None):
            status, data = self._exchange(method, path, body, writes)
            if status != 429 or pause is None:  # after a 429 nothing was done, so even a write can go again
                break
            time.sleep(pause * random.uniform(0.5, 1.5))
        line, newline, records = data.partition(b"\n")
        try:
            answer = orjson.loads(line)
            if status == 200:
                return answer | {"records": records} if newline else answer
            error = _ERRORS[answer["error"]](answer["message"], **answer.get("advice", {}))
        except (ValueError, TypeError, KeyError):
            error = ServiceError(f"{self.url} answered {status}, and not as facesieve does{_doubt(writes)}")
        raise error

    def _exchange(self, method: str, path: str, body: bytes | None, writes: bool) -> tuple[int, bytes]:
        while True:
            reused = self._reusable(writes)
            connection, sent = reused or self._new(), False
            try:
                if not reused:
                    connection.connect()
                sent = True
                connection.request(method, self._path + path, body, self._headers)
                response = connection.getresponse()
                data = response.read()
            except BaseException as error:
                connection.close()
                if not isinstance(error, OSError | HTTPException | UnicodeError):
                    raise
                if reused and not writes and isinstance(error, ConnectionError | ssl.SSLEOFError):
                    continue
                raise ServiceError(f"no answer from {self.url}: {error}{_doubt(writes and sent)}") from None
            if connection.sock:
                self._idle.append((connection, os.getpid(), time.monotonic()))
            return response.status, data

    def _reusable(self, writes: bool) -> HTTPConnection | None:
        while True:
            try:
                connection, process, since = self._idle.pop()
            except IndexError:
                return None
            if process == os.getpid() and time.monotonic() < since + _IDLE_SECONDS:
                if not writes:  # a read can go again if the server has hung up
                    return connection
                with DefaultSelector() as selector:
                    selector.register(connection.sock, EVENT_READ)
                    if not selector.select(0):  # or else the server has hung up
                        return connection
            connection.close()


def _split(url: str) -> SplitResult | None:
    try:
        parts = urlsplit(url)
        has_server = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, TypeError, AttributeError):
        return None
    is_plain = has_server and not (parts.query or "@" in parts.netloc or " " in parts.netloc)
    return parts if is_plain else None


def _doubt(written: bool) -> str:
    return "; the write may or may not have been applied" if written else ""


def _close(idle: list[tuple[HTTPConnection, int, float]]) -> None:
    while idle:
        idle.pop()[0].close()
