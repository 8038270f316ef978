"""A request's way through the server: its operation, its token, its body, its answer and its record.

This is plain ASGI, because a framework's layers would take longer than a small search.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import orjson

from facesieve.client.wire import JSON
from facesieve.errors import EngineError, FacesieveError, InputError, StorageError, UnknownIdError
from facesieve.gallery import ReplacedError
from facesieve.service import admin, rows, searching  # noqa: F401 - they fill the table of operations
from facesieve.service.audit import Event
from facesieve.service.call import Call, Service, on
from facesieve.service.connections import SCOPE_KEY
from facesieve.service.limits import MIB, SMALL, Refusal, busy, hung_up
from facesieve.service.openapi import documentation
from facesieve.service.operations import OPERATIONS, Operation
from facesieve.service.parsing import Parsed, has_text_options, parse_body, parse_text
from facesieve.service.schema import Faces
from facesieve.service.tokens import Token

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

_STATUSES = {UnknownIdError: 404, InputError: 422, EngineError: 503, ReplacedError: 503, FacesieveError: 500}
_REFUSALS = (401, 403, 413, 429)
_MESSAGE_LENGTH = 1000  # a message may quote a label, which can be of any length
_STRANGER = Token("", "match", galleries=[])


class App:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._documentation = documentation(service.limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        path, name = _split(scope["path"])
        operation = OPERATIONS.get((scope["method"], path))
        if operation is None:
            return await self._other(path, scope, receive, send)

        call = Call(self._service, _STRANGER, name, dict(scope["headers"]), scope[SCOPE_KEY])
        status, headers = 500, []
        try:
            try:
                headers = await self._answer(operation, call, scope["query_string"], receive)
                status = 200
            except FacesieveError as error:
                status, headers, call.pieces = _explained(error, call.wants_binary)
                call.release()
                if isinstance(error, ReplacedError) and hasattr(call, "served"):
                    self._service.let_go(call.served)
            except asyncio.CancelledError:  # the server is stopping, and has cut the connection
                call.details["outcome"] = "unknown"
                return None
            finally:
                self._record(operation, call, status, time.perf_counter() - start)
            call.connection.starts_answer()
            await _send(send, status, headers, call.pieces)
        finally:
            call.release()
        return None

    async def _answer(self, operation: Operation, call: Call, query: bytes, receive: Receive) -> Headers:
        """Carry out a request, and leave its answer in `call.pieces`."""
        if operation.role:
            self._authorise(operation, call)
        if operation.on_gallery and operation.opens:
            served = self._service.served.get(call.name) or await self._service.find(call.name)
            if served is None:
                raise Refusal(404, "there is no such gallery: GET /galleries lists them")
            call.served = served
        if operation.writes:
            self._service.audit.open()  # or a write could leave no record

        has_body = call.headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in call.headers
        if operation.method == "DELETE" and (query or has_body):  # ?subject=ana must not erase a gallery
            raise InputError("DELETE takes no options: POST remove erases some of a gallery's rows")

        arguments = [await _message(operation, call, query, receive)] if operation.takes else []
        with _place_in_queue(operation, call):
            answer = await operation.run(call, *arguments)

        if operation.exports:
            self._service.audit.open()
        if isinstance(answer, str):
            return [(b"content-type", answer.encode())]
        if operation.writes:  # it is too late to refuse, and the answer is no larger than the request
            call.pieces.append(orjson.dumps(answer))
        else:
            call.keep(orjson.dumps(answer))
        return [(b"content-type", JSON.encode())]

    def _authorise(self, operation: Operation, call: Call) -> None:
        scheme, _, secret = call.headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        token = self._service.tokens.holder(secret.strip()) if scheme.lower() == "bearer" else None
        if token is None:
            raise Refusal(401, "the token is missing or wrong: send it as `Authorization: Bearer TOKEN`")
        call.token = token
        call.connection.belongs_to(token.name)
        if operation.on_gallery and not token.covers(call.name):
            raise Refusal(403, "the token does not cover this gallery")
        if operation.whole_server and token.galleries is not None:
            raise Refusal(403, f"{operation.name} needs a token that covers all galleries")
        if operation.role and not token.has_role(operation.role):
            raise Refusal(
                403, f"{operation.name} needs the {operation.role} role, and the token has {token.role}"
            )

    def _record(self, operation: Operation, call: Call, status: int, seconds: float) -> None:
        """A gallery's name is recorded only if there is such a gallery, as a path may hold anything."""
        service = self._service
        real = call.name in service.served or hasattr(call, "served") or status == 200
        gallery = call.name if operation.on_gallery and real else None
        if operation.on_gallery:
            service.metrics.answered(gallery or "", operation.name, status, seconds)
        if status in _REFUSALS:
            with logged():
                service.audit.record_refusal(Event(call.token.name or None, gallery, operation.name, status))
        elif operation.writes or operation.exports:
            with logged():
                event = Event(call.token.name, gallery, operation.name, status)
                service.audit.record(event, **call.details)

    async def _other(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SCOPE_KEY].starts_answer()
        if scope["method"] == "GET" and path.startswith(("/docs", "/openapi.json", "/static-offline-docs/")):
            return await self._documentation(scope, receive, send)  # type: ignore[arg-type]
        methods = ", ".join(method for method, known in OPERATIONS if known == path)
        cause = f"this path takes {methods}" if methods else "there is no such path"
        status, headers, pieces = _explained(Refusal(405 if methods else 404, f"{cause}: /docs lists them"))
        return await _send(send, status, [*headers, (b"allow", methods.encode())], pieces)


@contextmanager
def logged() -> Iterator[None]:
    """Around a line for the audit log, which comes too late to change an answer."""
    try:
        yield
    except StorageError as error:
        logging.getLogger("facesieve").error("%s", error)


def _split(path: str) -> tuple[str, str]:
    """The path as the table has it, and the name of the gallery or token in it."""
    steps = path.split("/")
    if len(steps) < 3 or steps[1] not in ("galleries", "tokens"):
        return path, ""
    name, steps[2] = steps[2], "{name}"
    return "/".join(steps), name


async def _read(call: Call, receive: Receive) -> bytes:
    """A body that declares its length is refused before any of it is read."""
    pieces: list[bytes] = []
    size = held = 0
    expected = int(call.headers.get(b"content-length", 0))
    more = True
    while True:
        if expected > call.limits.body_mib * MIB:
            limit = f"{call.limits.body_mib} MiB (--max-body-mib)"
            raise Refusal(413, f"the body is over the server's limit of {limit}")
        call.hold(expected - held)
        held = expected
        if not more:
            return b"".join(pieces)
        event = await receive()
        if event["type"] == "http.disconnect":
            raise hung_up()
        pieces.append(event["body"])
        size += len(event["body"])
        expected = max(expected, size)
        more = event["more_body"]


@contextmanager
def _place_in_queue(operation: Operation, call: Call) -> Iterator[None]:
    if not hasattr(call, "served"):
        yield
        return
    in_hand = call.served.in_hand
    queue = "photos" if call.photo is not None else "writes" if operation.writes else "reads"
    if in_hand[queue] >= call.limits.queue:
        raise busy()
    in_hand[queue] += 1
    try:
        yield
    finally:
        in_hand[queue] -= 1


async def _message(operation: Operation, call: Call, query: bytes, receive: Receive) -> Any:
    """The budget then holds what the body has become, in place of the body."""
    body = b"" if operation.method == "GET" else await _read(call, receive)
    message, call.photo, size = await _parse(operation, call, query, body)
    call.hold(size - len(body))
    return message


async def _parse(operation: Operation, call: Call, query: bytes, body: bytes) -> Parsed:
    kind: Any = operation.takes
    content_type = call.content_type
    if operation.method == "GET" or (has_text_options(content_type) and issubclass(kind, Faces)):
        info = cache(lambda: call.served.gallery.info())
        return await asyncio.to_thread(parse_text, kind, query, body, content_type, info)
    if query:  # or a threshold there would pass for none
        raise InputError("options go in the JSON; the query string is for a photo, with its Content-Type")
    if len(body) <= SMALL:
        return parse_body(kind, body, content_type, call.limits)
    return await on(call.service.parser, parse_body, kind, body, content_type, call.limits)


def _explained(error: FacesieveError, in_parts: bool = False) -> tuple[int, Headers, list[bytes]]:
    """`in_parts` is for the Python client, whose own caller knows which advice suits."""
    headers = [(b"content-type", JSON.encode())]
    if isinstance(error, Refusal):
        status = error.status
        kind = "InputError" if status in (404, 409, 413, 415) else "ServiceError"
        if status == 401:
            headers.append((b"www-authenticate", b"Bearer"))
        if status == 429:
            headers.append((b"retry-after", b"%d" % error.retry_seconds))
    else:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        kind = next(x.__name__ for x in type(error).__mro__ if x.__module__ == FacesieveError.__module__)
        if status >= 500:
            logging.getLogger("facesieve").error("%s", error)
    answer: dict[str, Any] = {"error": kind, "message": error.explain("http")[:_MESSAGE_LENGTH]}
    if in_parts:
        advice = {interface: text[:_MESSAGE_LENGTH] for interface, text in error.advice.items()}
        answer |= {"message": error.cause[:_MESSAGE_LENGTH], "advice": advice}
    return status, headers, [orjson.dumps(answer)]


async def _send(send: Send, status: int, headers: Headers, pieces: list[bytes]) -> None:
    """A large answer goes out a little at a time. So it stays within the budget until the client takes it."""
    size = sum(map(len, pieces))
    headers.append((b"content-length", b"%d" % size))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    if size <= SMALL:
        return await send({"type": "http.response.body", "body": b"".join(pieces)})
    for piece in pieces:
        for start in range(0, len(piece), SMALL):
            await send(
                {"type": "http.response.body", "body": piece[start : start + SMALL], "more_body": True}
            )
            await asyncio.sleep(0)  # a quick reader must not keep the loop to itself
    return await send({"type": "http.response.body"})
