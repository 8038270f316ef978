"""A gallery on a server."""

import os
import sys
from collections.abc import Callable
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facesieve.client.changes import Changes, to_text
from facesieve.client.transport import Transport
from facesieve.client.wire import pack, unpack
from facesieve.errors import InputError
from facesieve.gallery import BaseGallery, Chunk, Info, Match, Matches
from facesieve.gallery.base import check_k, check_limit, distance_limit
from facesieve.gallery.labels import Name, id_array, is_single, listed, names, per_row
from facesieve.gallery.matches import EuclideanMatch
from facesieve.gallery.tags import check_tags, tag_rows
from facesieve.gallery.where import plain_where
from facesieve.sieve import Stats
from facesieve.standard import Features, Space, as_features

Photo = bytes | str | os.PathLike[str]  # a file's bytes, or its path
Faces = Features | ArrayLike | Photo

_COUNT_DIGITS = 20  # the most that a batch's size adds to a body
_PAGE = 10_000


def connect(
    url: str, token: str, *, timeout: float = 60.0, cafile: str | os.PathLike[str] | None = None
) -> "RemoteGallery":
    """The gallery that `facesieve serve` offers at `url`, such as http://127.0.0.1:8165/galleries/staff.

    `timeout` is the seconds that the server may stay silent. `cafile` holds the certificates to trust for
    https, in place of the system's.
    """
    return RemoteGallery(Transport(url, token, timeout, cafile))


class RemoteGallery(BaseGallery):
    """The methods, results and errors of `Gallery`. Any thread may call any method.

    `search`, `identify`, `verify` and `add` also take one photo, for the server to embed. `face` then chooses
    among its faces, as in `Pipeline.features`.
    """

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.url = transport.url
        settings = transport.get("")
        self.dim, self.metric, self.s, self.c = (settings[name] for name in ("dim", "metric", "s", "c"))
        self.photo_model: str | None = settings["photos"]  # with which the server embeds photos
        self.limits: dict[str, int] = settings["limits"]

    @property
    def dtype(self) -> np.dtype | None:
        name = self._transport.get("")["dtype"]
        return np.dtype(name) if name else None

    @property
    def model(self) -> str | None:
        return self._transport.get("")["model"]

    @property
    def erased_until(self) -> float:
        return self._transport.get("/info")["erased_until"]

    @property
    def ids(self) -> np.ndarray:
        return self.find()

    def __contains__(self, id: object) -> bool:
        if not isinstance(id, str | Integral):
            return False
        return self._transport.post("/contains", {"id": id if isinstance(id, str) else int(id)})["found"]

    def __repr__(self) -> str:
        return f"RemoteGallery({self.url})"

    def __reduce__(self) -> Any:
        raise InputError("a client cannot be pickled or copied, as it holds a token: connect again instead")

    def close(self) -> None:
        self._transport.close()

    def info(self) -> Info:
        answer = self._transport.get("/info")
        return Info(*(answer[name] for name in Info._fields))

    def compare(self, a: Features | ArrayLike, b: Features | ArrayLike) -> Any:
        """`fs.compare` with the gallery's metric, S and C."""
        a, b = as_features(a), as_features(b)
        distances = self._transport.post("/compare", {"a": a, "b": b})["distances"]
        return distances[0] if a.values.ndim == b.values.ndim == 1 else np.array(distances)

    def search(
        self,
        queries: Faces,
        k: int | None = 10,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
        subjects: Any = None,
        per_subject: bool = False,
        face: str | None = None,
    ) -> Matches:
        k = check_k(k)
        message = {"k": k and min(k, sys.maxsize), "per_subject": bool(per_subject), "face": face}
        message |= self._threshold(max_distance, min_similarity) | _filters(subjects, where)
        answers = self._ask("/search", self._faces(queries), k, message)
        results = [result for answer in answers for result in answer["results"]]
        ids, distances, subjects, tags = (
            list(chain.from_iterable(result[name] for result in results))
            for name in ("ids", "distances", "subjects", "tags")
        )
        stats = [Stats(*(answer["stats"][name] for name in Stats._fields)) for answer in answers]
        return Matches(
            np.array(ids, object if any(answer["string_ids"] for answer in answers) else np.int64),
            distances,
            [len(result["ids"]) for result in results],
            k=k,
            subjects=subjects,
            tags=tags,
            metric=self.metric,
            stats=Stats.total(stats) if len(stats) > 1 else stats[0],
        )

    def identify(  # type: ignore[override]
        self,
        queries: Faces,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
        face: str | None = None,
    ) -> Any:
        """With a match token, the threshold is by default the token's, and a match has no id."""
        faces = self._faces(queries)
        message = {"face": face} | self._threshold(max_distance, min_similarity) | _filters(None, where)
        answers = self._ask("/identify", faces, 1, message)
        matches = [self._match(each) for answer in answers for each in answer["matches"]]
        is_lone = face != "all" if isinstance(faces, bytes) else faces.values.ndim == 1
        return matches[0] if is_lone else matches

    def verify(
        self,
        query: Faces,
        subject: Name,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        face: str | None = None,
    ) -> Match | None:
        message = {"subject": _names(subject, "subject"), "face": face}
        message |= self._threshold(max_distance, min_similarity)
        return self._match(self._post("/verify", self._faces(query), message)["match"])

    def add(
        self,
        features: Faces,
        ids: Any = None,
        subjects: Any = None,
        tags: Any = None,
        replace: bool = False,
        *,
        face: str | None = None,
    ) -> np.ndarray:
        faces = self._faces(features)
        if isinstance(faces, bytes):
            message = {"ids": _names(ids, "id"), "subjects": _names(subjects, "subject")}
            message["tags"] = None if tags is None else check_tags(tags, "the tags")
        else:
            message = _rows(len(faces), ids, subjects, tags)
        message |= {"replace": bool(replace), "face": face}
        return id_array(self._post("/add", faces, message, writes=True)["ids"])

    def get(self, ids: Any) -> Features:
        features = self.lookup(ids).features
        return features[0] if is_single(ids) else features

    def lookup(self, ids: Any) -> Chunk:
        answer = self._transport.post("/get", {"ids": _names(listed(ids, "ids"), "id")})
        features, _ = unpack(bytearray(answer["records"]), **answer["features"])  # type: ignore[arg-type]
        return Chunk(features, id_array(answer["ids"]), answer["subjects"], answer["tags"])

    def subjects(self, after: Name | None = None, limit: int | None = None) -> list[tuple[Name, int]]:
        def page(after: Name | None, length: int) -> Any:
            return self._transport.get("/subjects", after=after, limit=length)

        found = self._paged(page, "subjects", _names(after, "subject"), limit)
        return [(each["subject"], each["rows"]) for each in found]

    def find(
        self, subjects: Any = None, where: Any = None, *, after: Name | None = None, limit: int | None = None
    ) -> np.ndarray:
        filters = _filters(subjects, where)

        def page(after: Name | None, length: int) -> Any:
            return self._transport.post("/find", filters | {"after": after, "limit": length})

        return id_array(self._paged(page, "ids", _names(after, "id"), limit))

    def update(self, ids: Any, subjects: Any = None, tags: Any = None, merge: bool = False) -> None:
        ids = listed(ids, "ids")
        message = _rows(len(ids), ids, subjects, tags) | {"merge": bool(merge)}
        self._transport.post("/update", message, writes=True)

    def rename(self, subjects: Any, to: Name) -> int:
        message = {"subjects": _names(subjects, "subject"), "to": _names(to, "subject")}
        return self._transport.post("/rename", message, writes=True)["renamed"]

    def remove(self, ids: Any = None, subjects: Any = None, where: Any = None) -> int:
        """Unlike in a local gallery, an unknown subject is an error, and then nothing is erased."""
        message = {"ids": _names(ids, "id")} | _filters(subjects, where)
        return self._transport.post("/remove", message, writes=True)["removed"]

    def changes(self, sums: np.ndarray) -> list[Changes]:
        """For `sync`: how the gallery differs from a copy whose buckets have these sums."""
        pages: list[Changes] = []
        first: int | None = 0
        while first is not None:
            answer = self._transport.post("/changes", {"sums": to_text(sums), "first": first})
            pages.append(Changes.from_json(answer))
            first = pages[-1].next
        return pages

    def _faces(self, given: Faces) -> Features | bytes:
        if isinstance(given, str | os.PathLike):
            try:
                return Path(given).read_bytes()
            except OSError as error:
                raise InputError(f"{given}: {error.strerror}") from None
        return given if isinstance(given, bytes) else self._features(given)

    def _threshold(self, max_distance: Any, min_similarity: Any) -> dict[str, Any]:
        if max_distance is None and min_similarity is None:
            return {}
        limit = distance_limit(self.metric, max_distance, min_similarity)
        return {"max_distance": max(-sys.float_info.max, min(limit, sys.float_info.max))}  # JSON has no ∞

    def _match(self, found: dict[str, Any] | None) -> Match | None:
        kind = Match if self.metric == "cosine" else EuclideanMatch
        return None if found is None else kind(found["subject"], found["id"], found["distance"])

    def _post(self, path: str, faces: Features | bytes, message: dict[str, Any], writes: bool = False) -> Any:
        if isinstance(faces, bytes):
            return self._transport.post(path, message, faces, writes)
        return self._transport.post(path, message | {"features": faces}, writes=writes)

    def _ask(self, path: str, faces: Features | bytes, k: int | None, message: dict[str, Any]) -> list[Any]:
        """The answers to queries, which go in batches that are within the server's limits."""
        if isinstance(faces, bytes) or len(faces) < 2:
            return [self._post(path, faces, message)]
        record = len(faces[0].to_bytes())
        room = (self.limits["body_mib"] << 20) - len(pack(message | {"features": faces[:1]})) - _COUNT_DIGITS
        step = max(1, min(self.limits["batch"], self.limits["hits"] // (k or 1), room // record))
        if len(faces) > step:  # the server would number a bad query from the start of its batch
            Space(self.dim, np.dtype("float64"), self.metric).check(faces, "query")
        return [
            self._post(path, faces[start : start + step], message) for start in range(0, len(faces), step)
        ]

    def _paged(self, page: Callable[[Any, int], Any], field: str, after: Any, limit: int | None) -> list[Any]:
        """Up to `limit` of a field's items, from as many pages as that takes."""
        limit = check_limit(limit)
        wanted = sys.maxsize if limit is None else limit
        found: list[Any] = []
        while True:
            answer = page(after, min(wanted - len(found), self.limits["hits"], _PAGE))
            found += answer[field]
            after = answer["next"]
            if after is None or len(found) == wanted:
                return found


def _filters(subjects: Any, where: Any) -> dict[str, Any]:
    filters = {} if where is None else {"where": plain_where(where)}
    return filters if subjects is None else filters | {"subjects": _names(subjects, "subject")}


def _rows(count: int, ids: Any, subjects: Any, tags: Any) -> dict[str, Any]:
    each = tag_rows(tags, count)
    if each is not None:
        each = [x if x is None else check_tags(x, f"the tags of row {row}") for row, x in enumerate(each)]
    return {
        "ids": _names(per_row(ids, count, "ids"), "id"),
        "subjects": _names(per_row(subjects, count, "subjects"), "subject", optional=True),
        "tags": each,
    }


def _names(given: Any, what: str, optional: bool = False) -> Any:
    """One id or subject, or several, in JSON's types. The server says if the gallery has them."""
    if given is None:
        return None
    plain, _ = names(listed(given, f"{what}s"), what, None, optional=optional)
    return plain[0] if is_single(given) else plain
