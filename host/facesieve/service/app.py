"""The HTTP routes. A request is checked for its token, its size and room in the queue before it is read."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from facesieve.client.wire import BINARY, JSON
from facesieve.errors import EngineError, FacesieveError, InputError, UnknownIdError
from facesieve.gallery import Gallery
from facesieve.service import schema
from facesieve.service.limits import BODIES, SMALL_BODY, Limits, Refusal
from facesieve.service.metrics import Metrics
from facesieve.service.operations import OPERATIONS, Operation, Served
from facesieve.service.tokens import Tokens

_STATUSES = {UnknownIdError: 404, InputError: 422, EngineError: 503, FacesieveError: 500}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_FULL = "the server's queue is full: try again shortly"
_SECURED: dict[str, Any] = {"security": [{"token": []}]}


class _DirectRoute(APIRoute):
    """Its endpoint takes the request and gives the response, so FastAPI's own parsing only costs time."""

    def get_route_handler(self) -> Any:
        return self.endpoint


class _Queue:
    """Requests that are accepted and not yet answered."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self.requests, self._bytes = limits, 0, 0

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """A place for one request. Call the result with the size of its body whenever that grows."""
        most, held = self._limits.body_mib << 20, 0

        def reserve(size: int) -> None:
            nonlocal held
            if size > most:
                raise Refusal(
                    413, f"the body is over the server's limit of {most >> 20} MiB (--max-body-mib)"
                )
            if size > max(held, SMALL_BODY):
                if self._bytes + size - held > BODIES * most:
                    raise Refusal(429, _FULL)
                self._bytes, held = self._bytes + size - held, size

        if self.requests >= self._limits.queue:
            raise Refusal(429, _FULL)
        self.requests += 1
        try:
            yield reserve
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - held


def create_app(galleries: Mapping[str, Gallery], tokens: Tokens, limits: Limits) -> FastAPI:
    metrics = Metrics()
    served = {name: Served(name, gallery, limits, metrics) for name, gallery in galleries.items()}
    # Writes that wait, as they do for a backup, must leave room for searches.
    queues = {name: (_Queue(limits), _Queue(limits)) for name in galleries}
    for name, both in queues.items():
        metrics.in_hand.labels(name).set_function(partial(lambda both: sum(x.requests for x in both), both))

    app = FastAPIOffline(
        title="facesieve",
        version=version("facesieve"),
        description=f"Exact face-feature search. This server has {limits}.",
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={Refusal: _on_error, HTTPException: _on_error},
        responses={"default": {"model": schema.Error, "description": "An error"}},
    )

    async def answer(operation: Operation, name: str, request: Request) -> Response:
        headers = request.headers
        tokens.check(headers.get("authorization", ""), operation.needs_full_token)
        if name not in served:
            raise Refusal(404, f"there is no such gallery: this server has {', '.join(served)}")
        with queues[name][operation.needs_full_token].place() as reserve:
            reserve(int(headers.get("content-length", 0)))
            fields = {}
            if operation.takes:
                body, binary = (
                    await _read(request, reserve),
                    headers.get("content-type", "").startswith(BINARY),
                )
                parse = partial(schema.parse, operation.takes, body, binary, limits)
                fields = await asyncio.to_thread(parse) if len(body) > SMALL_BODY else parse()
            result = await operation.run(served[name], request, **fields)
        if isinstance(result, bytes):
            return Response(result, media_type=BINARY)
        return Response(orjson.dumps(result), media_type=JSON)

    def route(label: str, operation: Operation) -> Callable[[Request], Any]:
        async def endpoint(request: Request) -> Response:
            start, name, status = time.perf_counter(), request.path_params["name"], 500
            try:
                response = await answer(operation, name, request)
                status = response.status_code
            except (Refusal, FacesieveError) as error:
                response = await _on_error(request, error)
                status = response.status_code
            finally:
                name = name if name in served else ""
                metrics.requests.labels(name, label, status).inc()
                metrics.seconds.labels(name, label).observe(time.perf_counter() - start)
            return response

        return endpoint

    # Routes are tried in order, so the commonest goes first.
    for label, operation in sorted(OPERATIONS.items(), key=lambda item: item[0] != "search"):
        app.router.add_api_route(
            f"/galleries/{{name}}/{label}",
            route(label, operation),
            methods=["POST" if operation.takes else "GET"],
            route_class_override=_DirectRoute,
            name=label,
            operation_id=label,
            description=operation.run.__doc__,
            tags=["full token" if operation.needs_full_token else "either token"],
            responses={200: {"model": operation.gives}},
            openapi_extra=_described(operation),
        )

    @app.get("/galleries", tags=["either token"], openapi_extra=_SECURED)
    async def names(request: Request) -> list[str]:
        """The galleries' names."""
        tokens.check(request.headers.get("authorization", ""), False)
        return list(served)

    @app.get("/metrics", tags=["either token"], openapi_extra=_SECURED, response_class=Response)
    def prometheus(request: Request) -> Response:
        """Metrics in Prometheus's text format."""
        tokens.check(request.headers.get("authorization", ""), False)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", tags=["no token"])
    async def health() -> dict[str, str]:
        """The process answers."""
        return {"status": "ok"}

    @app.get("/ready", tags=["no token"])
    async def ready(request: Request) -> dict[str, str]:
        """Every gallery can be searched. If not, the status is 503."""
        if not all([await each.is_ready(request) for each in served.values()]):
            raise Refusal(503, "a gallery's engine or files have failed: the server's log says how")
        return {"status": "ok"}

    # The endpoints parse their own bodies, which may be binary, so FastAPI has to be told what they take.
    requests: Any = [(each.takes, "validation") for each in OPERATIONS.values() if each.takes]
    components = app.openapi()["components"]
    _, schemas = models_json_schema(requests, ref_template="#/components/schemas/{model}")
    components["schemas"] |= schemas["$defs"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return app


def _described(operation: Operation) -> dict[str, Any]:
    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
    if operation.takes is None:
        return _SECURED | {"parameters": [name]}
    content = {
        JSON: {"schema": {"$ref": f"#/components/schemas/{operation.takes.__name__}"}},
        BINARY: {"schema": {"type": "string", "format": "binary"}},
    }
    about = (
        "JSON, or binary: the same JSON on one line, then the raw records of the features that it describes."
    )
    body = {"required": True, "description": about, "content": content}
    return _SECURED | {"parameters": [name], "requestBody": body}


async def _read(request: Request, reserve: Callable[[int], None]) -> bytes:
    pieces, size = [], 0
    try:
        async for piece in request.stream():
            reserve(size := size + len(piece))
            pieces.append(piece)
    except ClientDisconnect:
        raise Refusal(499, "the client hung up") from None
    return b"".join(pieces)


async def _on_error(request: Request, error: Exception) -> Response:
    message, headers = str(error), None
    if isinstance(error, Refusal):
        status, headers = error.status, _HEADERS.get(error.status)
        kind = "InputError" if status in (404, 413) else "ServiceError"
    elif isinstance(error, HTTPException):
        status, kind, headers = error.status_code, "ServiceError", dict(error.headers or {})
        message = f"{error.detail}: /docs lists the paths and methods, such as POST /galleries/NAME/search"
    else:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        kind = next(x.__name__ for x in type(error).__mro__ if x.__module__ == FacesieveError.__module__)
        if status >= 500:
            logging.getLogger("facesieve").error("%s", error)
    return Response(orjson.dumps({"error": kind, "message": message[:1000]}), status, headers, JSON)
