"""The operations on the server itself: its galleries, tokens, audit log and health."""

import asyncio
from dataclasses import asdict
from itertools import islice
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from facesieve.errors import InputError
from facesieve.service import answers, schema
from facesieve.service.call import Call, on
from facesieve.service.limits import Refusal
from facesieve.service.operations import GALLERY, operation
from facesieve.service.tokens import Token


@operation("GET /galleries", "match", None, list[str])
async def galleries(call: Call) -> list[str]:
    """List the galleries that the token covers"""
    return [name for name in await call.read(call.service.galleries.names) if call.token.covers(name)]


@operation(f"GET {GALLERY}", "match", None, answers.Settings)
async def settings(call: Call) -> dict[str, Any]:
    """Get a gallery's settings, and the server's limits"""
    gallery, embedding = call.served.gallery, call.service.embedding
    dtype, model = await asyncio.to_thread(lambda: (gallery.dtype, gallery.model))
    return {
        **{name: getattr(gallery, name) for name in ("dim", "metric", "s", "c")},
        "dtype": None if dtype is None else dtype.name,
        "model": model,
        "photos": embedding and embedding.model,
        "limits": call.limits._asdict(),
    }


@operation(
    f"PUT {GALLERY}", "admin", schema.Create, answers.Done, example={"dim": 3}, writes=True, opens=False
)
async def create(call: Call, asked: schema.Create) -> dict[str, Any]:
    """Create a gallery

    It appears in the served folder. With no body, it is one for the server's model.
    """
    service, wanted = call.service, dict(asked)
    if asked.dim is None:
        if (embedding := service.embedding) is None or asked.model not in (None, embedding.model):
            raise InputError("dim: Field required, unless the gallery is for the server's own model")
        wanted |= {"dim": await call.read(lambda: embedding.dim), "model": embedding.model}
    await service.change(service.galleries.create, call.name, **wanted)
    await service.find(call.name)
    return {}


@operation(f"DELETE {GALLERY}", "admin", None, answers.Done, writes=True, opens=False)
async def delete(call: Call) -> dict[str, Any]:
    """Erase a gallery

    Its rows and its folder go for good.
    """
    await call.service.change(call.service.galleries.delete, call.name)
    return {}


@operation(
    "POST /tokens",
    "admin",
    schema.NewToken,
    answers.Issued,
    example={"name": "door", "role": "match", "galleries": ["staff"], "min_similarity": 0.4},
    writes=True,
    whole_server=True,
)
async def add_token(call: Call, asked: schema.NewToken) -> dict[str, Any]:
    """Issue a token

    It works at once. A match token needs a threshold, and may have a filter and a rate.
    """
    secret = await on(call.service.keeper, call.service.tokens.add, Token(**dict(asked)))
    call.details |= {"name": asked.name, "role": asked.role}
    return {"token": secret}


@operation("GET /tokens", "admin", None, answers.TokenList, whole_server=True)
async def tokens(call: Call) -> dict[str, Any]:
    """List tokens and their rights"""
    return {"tokens": [asdict(token) for token in await call.read(call.service.tokens.named)]}


@operation("DELETE /tokens/{name}", "admin", None, answers.Done, writes=True, whole_server=True)
async def remove_token(call: Call) -> dict[str, Any]:
    """Revoke a token

    Its next request is refused.
    """
    await asyncio.to_thread(call.service.tokens.remove, call.name)  # never behind other work
    call.details["name"] = call.name
    return {}


@operation("GET /audit", "admin", schema.Audit, answers.AuditPage)
async def audit(call: Call, asked: schema.Audit) -> dict[str, Any]:
    """Read the audit log

    It lists writes, exports of features and refusals, oldest first, for the galleries that the token covers.
    """
    log = call.service.audit
    log.flush()

    def page() -> list[dict[str, Any]]:
        entries = log.entries(asked.subject, asked.gallery)
        wanted = (x for x in entries if x["line"] > asked.after and call.token.covers(x["gallery"]))
        return list(islice(wanted, asked.limit + 1))

    entries = await call.read(page)
    more = len(entries) > asked.limit
    return {"entries": entries[: asked.limit], "next": entries[asked.limit - 1]["line"] if more else None}


@operation("GET /metrics", "read", None, str)
async def metrics(call: Call) -> str:
    """Get metrics in Prometheus's text format

    The token must cover all galleries, or else none, which makes it good for nothing but this.
    """
    if call.token.galleries:
        raise Refusal(403, "metrics need a token that covers all galleries, or none")
    await call.service.find_all()
    call.keep(await asyncio.to_thread(generate_latest, call.service.metrics.registry))
    return CONTENT_TYPE_LATEST


@operation("GET /health", None, None, answers.Status)
async def health(call: Call) -> dict[str, str]:
    """Say that the process answers"""
    return {"status": "ok"}


@operation("GET /ready", None, None, answers.Status)
async def ready(call: Call) -> dict[str, str]:
    """Say whether a search of every gallery would be answered

    If not, the status is 503.
    """
    if not await call.service.is_ready():
        raise Refusal(503, "a gallery's engine or files have failed: the server's log says how")
    return {"status": "ok"}
