"""/openapi.json and /docs, made from the table of operations."""

import inspect
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic import TypeAdapter

from facesieve.client.wire import BINARY, JSON
from facesieve.service import answers, schema
from facesieve.service.limits import Limits
from facesieve.service.operations import OPERATIONS, Operation
from facesieve.service.parsing import FORM, SINGULAR

_ABOUT = """\
Exact face search. Press **Authorize** and give a token to try it.

Each section is named after the least role that may use it, and each role may do all that those above it may.

A face is a list of numbers in JSON, or a **photo** if the server has the gallery's model. Post a photo as the
whole body, or as the one file of a form. Its options then go in the query string or the form.

**There is no liveness check.** A printed photo or a screen matches as its owner would.

This server's limits: """
_SECTIONS = {
    "match": "For doors and cameras: who this is, no looser than the token's own threshold.",
    "read": "Searching and fetching. A free search reveals features, so these are one right.",
    "write": "Changing rows. Each write is on disk, and in the audit log, when it is answered.",
    "admin": "Galleries, tokens and the audit log.",
    "no token": "For load balancers.",
}
_BODIES = "JSON; or binary, which is the same JSON on one line and then the features' raw records."
_BYTES = {"type": "string", "format": "binary"}
_AS_TEXT = {  # fields that a query string spells in its own way
    "where": "A condition on tags, such as `site=east` or `age>=18`. Repeatable.",
    "tags": "A tag, such as `site=east`. Repeatable.",
    "subjects": "A subject.",
    "ids": "The row's id. By default it is the photo's SHA-256.",
}


def documentation(limits: Limits) -> FastAPI:
    """The pages. They need no other server."""
    pages = FastAPIOffline(title="facesieve", redoc_url=None)
    pages.openapi = cache(lambda: document(limits))  # type: ignore[method-assign]
    return pages


def document(limits: Limits) -> dict[str, Any]:
    kinds = [
        answers.Error,
        *(kind for each in OPERATIONS.values() for kind in (each.takes, each.gives) if kind),
    ]
    references, shared = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in dict.fromkeys(kinds)],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {kind: found for (kind, _), found in references.items()}

    paths: dict[str, Any] = {}
    for each in OPERATIONS.values():
        paths.setdefault(each.path, {})[each.method.lower()] = _described(each, schemas)
    stated = ", ".join(
        f"`--max-{name.replace('_', '-')}` {most:,}" for name, most in limits._asdict().items()
    )
    return {
        "openapi": "3.1.0",
        "info": {"title": "facesieve", "version": version("facesieve"), "description": f"{_ABOUT}{stated}."},
        "tags": [{"name": name, "description": about} for name, about in _SECTIONS.items()],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _described(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(operation.run) or "").partition("\n\n")
    answer = {"text/plain" if operation.gives is str else JSON: {"schema": schemas[operation.gives]}}
    if operation.exports:
        answer[BINARY] = {"schema": _BYTES}
    described: dict[str, Any] = {
        "operationId": operation.name,
        "summary": summary,
        "description": description,
        "tags": [operation.role or "no token"],
        "security": [{"token": []}] if operation.role else [],
        "parameters": _parameters(operation),
        "responses": {
            "200": {"description": "Done", "content": answer},
            "default": {"description": "An error", "content": {JSON: {"schema": schemas[answers.Error]}}},
        },
    }
    if operation.takes and operation.method != "GET":
        content = {JSON: {"schema": schemas[operation.takes], "example": operation.example}}
        body: dict[str, Any] = {"required": operation.method == "POST", "content": content}
        if operation.takes.arrays:
            content[BINARY] = {"schema": _BYTES}
            body["description"] = _BODIES
        if issubclass(operation.takes, schema.Faces):
            content["image/*"] = {"schema": _BYTES}
            content[FORM] = {"schema": {"type": "object", "properties": {"photo": _BYTES}}}
        described["requestBody"] = body
    return described


def _parameters(operation: Operation) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    if "{name}" in operation.path:
        example = "staff" if operation.on_gallery else "door"
        found.append({"name": "name", "in": "path", "required": True, "schema": {"type": "string"}})
        found[0]["example"] = example
    kind = operation.takes
    if kind is None or not (operation.method == "GET" or issubclass(kind, schema.Faces)):
        return found

    note = "" if operation.method == "GET" else "*With a photo only.* "
    for name, field in kind.model_json_schema()["properties"].items():
        if name != "features":
            branches = [each for each in field.get("anyOf", [field]) if each.get("type") != "null"]
            is_text = name in _AS_TEXT or len(branches) > 1
            about = note + _AS_TEXT.get(name, field.get("description", ""))
            plain = {"type": "string"} if is_text else branches[0]
            found.append(
                {"name": SINGULAR.get(name, name), "in": "query", "description": about, "schema": plain}
            )
    return found
