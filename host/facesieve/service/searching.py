"""The operations that measure distances."""

import math
from typing import Any

import numpy as np
import orjson

from facesieve import standard
from facesieve.client.wire import JSON
from facesieve.errors import InputError, UnknownIdError
from facesieve.gallery import Match
from facesieve.gallery.base import distance_limit, need_threshold
from facesieve.service import answers, schema
from facesieve.service.call import Call, on
from facesieve.service.limits import Refusal
from facesieve.service.matching import Blur
from facesieve.service.operations import GALLERY, operation
from facesieve.service.scanner import Part
from facesieve.sieve import Stats
from facesieve.standard import Features

FEATURE = [0.12, -0.03, 0.4]  # for examples


async def features_of(call: Call, asked: schema.Faces) -> Features:
    """The request's features, or those of its photo."""
    if call.photo is None:
        return asked.features  # type: ignore[return-value]
    if (embedding := call.service.embedding) is None:
        raise Refusal(415, "this server has no model for photos: start it with --model, or send features")

    def embed(photo: bytes) -> Any:
        call.check_wanted()  # a camera that gave up has sent a newer one by now
        return embedding.faces(call.served.gallery, photo, asked.face or "one")

    call.faces = await on(embedding.threads, embed, call.photo)
    return Features(call.faces.features, model=embedding.model)


def boxes_of(call: Call) -> dict[str, Any]:
    return {} if call.faces is None else {"boxes": call.faces.boxes.round(4).tolist()}


@operation(
    f"POST {GALLERY}/identify",
    "match",
    schema.Identify,
    answers.Identified,
    example={"features": FEATURE, "min_similarity": 0.4},
)
async def identify(call: Call, asked: schema.Identify) -> dict[str, Any]:
    """Name each face

    Gives the nearest row within the threshold, or null. A match token may leave out the threshold.
    A printed photo matches as its owner would: there is no liveness check.
    """
    if asked.where is not None and call.token.role == "match":
        raise Refusal(403, "a match token cannot filter by tags: give the token a filter of its own")
    matches = await _nearest(call, asked, "identify", where=call.token.where or asked.where)
    return {"matches": matches} | boxes_of(call)


@operation(
    f"POST {GALLERY}/verify",
    "match",
    schema.Verify,
    answers.Verified,
    example={"features": FEATURE, "subject": "ana", "min_similarity": 0.4},
)
async def verify(call: Call, asked: schema.Verify) -> dict[str, Any]:
    """Check one face against one subject

    Gives the nearest of the subject's rows within the threshold, or null. An unknown subject is a 404, but
    null to a match token. There is no liveness check.
    """
    try:
        (match,) = await _nearest(call, asked, "verify", subject=asked.subject, where=call.token.where)
    except UnknownIdError:
        if call.token.role != "match":
            raise
        match = None  # or the token could learn who is enrolled
    return {"match": match} | boxes_of(call)


@operation(
    f"POST {GALLERY}/search", "read", schema.Search, answers.Results, example={"features": FEATURE, "k": 5}
)
async def search(call: Call, asked: schema.Search) -> str:
    """Find each face's nearest rows

    The search is exact. A range search gives all of its hits, or an error if they pass a limit.
    """
    limits, batcher = call.limits, call.served.batcher
    limit = distance_limit(call.served.gallery.metric, asked.max_distance, asked.min_similarity)
    queries = await features_of(call, asked)
    if asked.k:
        limits.check("k", asked.k, f"k = {asked.k}")
        limits.check("hits", len(queries) * asked.k, f"asking for {len(queries)} × {asked.k} hits")

    counts: list[int] = []
    parts: list[Part] = []

    def keep(part: Part) -> None:
        if not asked.k:
            for query, count in enumerate(part.counts, len(counts)):
                limits.check("k", count, f"the number of hits of query {query}")
            counts.extend(part.counts)
            limits.check("hits", sum(counts), "the number of hits")
        call.keep(b"," if parts else b'{"results":[')
        call.keep(part.rankings)
        parts.append(part)

    filters = {"where": asked.where, "subjects": asked.subjects, "per_subject": asked.per_subject}
    await batcher.answer(batcher.question("search", queries, asked.k, limit, **filters), keep)
    stats = Stats.total([part.stats for part in parts]) if len(parts) > 1 else parts[0].stats
    rest = {"string_ids": parts[-1].string_ids, "stats": stats._asdict()} | boxes_of(call)
    call.keep(b"]," + orjson.dumps(rest)[1:])
    return JSON


@operation(
    f"POST {GALLERY}/compare",
    "read",
    schema.Compare,
    answers.Distances,
    example={"a": FEATURE, "b": FEATURE[::-1]},
)
async def compare(call: Call, asked: schema.Compare) -> dict[str, Any]:
    """Measure distances

    By the gallery's metric, S and C: row by row, or from one feature to each of the others.
    """
    gallery = call.served.gallery
    distances = await call.read(standard.compare, asked.a, asked.b, gallery.metric, gallery.s, gallery.c)
    return {"distances": np.atleast_1d(distances).tolist()}


async def _nearest(call: Call, asked: Any, method: str, **options: Any) -> list[dict[str, Any] | None]:
    """`Gallery.identify` or `Gallery.verify`, as the call's token may see it."""
    token, gallery, batcher = call.token, call.served.gallery, call.served.batcher
    limit = distance_limit(gallery.metric, asked.max_distance, asked.min_similarity)
    if token.role == "match":
        shown: Any = Blur(token, gallery, None if limit == math.inf else limit)
        limit = shown.limit
        call.service.rates.spend(token, 1 if call.photo is not None else len(asked.features) or 1)
    else:
        need_threshold(asked.max_distance, asked.min_similarity)
        shown = _whole

    queries = await features_of(call, asked)
    if token.role == "match" and call.photo is not None:
        call.service.rates.spend(token, len(queries) - 1)
    if method == "verify" and len(queries) != 1:  # before slicing could hide it
        raise InputError("verify takes one query and one subject")

    matches: list[Match | None] = []

    def keep(part: list[Match | None]) -> None:
        call.check_wanted()
        call.hold(sum(len(str(each)) for each in part if each))
        matches.extend(part)

    await batcher.answer(batcher.question(method, queries, 1, limit, **options), keep)
    return [shown(match) for match in matches]


def _whole(match: Match | None) -> dict[str, Any] | None:
    return match and match._asdict()  # type: ignore[return-value]
