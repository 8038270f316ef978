"""A gallery on a server."""

import os
import sys
from collections.abc import Mapping
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from facesieve.client.transport import Transport
from facesieve.client.wire import pack, unpack
from facesieve.errors import InputError
from facesieve.gallery import BaseGallery, Chunk, Info, Matches
from facesieve.gallery.base import check_k, distance_limit
from facesieve.gallery.labels import id_array, is_single, listed, per_row
from facesieve.gallery.tags import tag_rows
from facesieve.sieve import Stats
from facesieve.standard import Features, Space, as_features

_COUNT_DIGITS = 20  # the most that a batch's size adds to a body


def connect(
    url: str, token: str, *, timeout: float = 60.0, cafile: str | os.PathLike[str] | None = None
) -> "RemoteGallery":
    """The gallery that `facesieve serve` offers at `url`, such as http://127.0.0.1:8165/galleries/staff.

    `timeout` is the seconds that the server may stay silent. `cafile` holds the certificates to trust for
    https, in place of the system's.
    """
    return RemoteGallery(Transport(url, token, timeout, cafile))


class RemoteGallery(BaseGallery):
    """The methods, results and errors of `Gallery`. Any thread may call any method."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._call = transport, transport.call
        about, self.url = self._call("info"), transport.url
        self.dim, self.metric, self.s, self.c = (about[name] for name in ("dim", "metric", "s", "c"))
        self._limits: dict[str, int] = about["limits"]

    @property
    def dtype(self) -> np.dtype | None:
        return np.dtype(name) if (name := self.info().dtype) else None

    @property
    def model(self) -> str | None:
        return self.info().model

    @property
    def ids(self) -> np.ndarray:
        return id_array(self._call("ids")["ids"])

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str | Integral) and self._call("contains", _plain(id=id))["found"]

    def __repr__(self) -> str:
        return f"RemoteGallery({self.url})"

    def __reduce__(self) -> Any:
        raise InputError("a client cannot be pickled or copied, as it holds a token: connect again instead")

    def close(self) -> None:
        self._transport.close()

    def info(self) -> Info:
        answer = self._call("info")
        return Info(*(answer[name] for name in Info._fields))

    def compare(self, a: Features | ArrayLike, b: Features | ArrayLike) -> Any:
        """`fs.compare` with the gallery's metric, S and C."""
        a, b = as_features(a), as_features(b)
        distances = self._call("compare", {"a": a, "b": b})["distances"]
        return distances[0] if a.values.ndim == b.values.ndim == 1 else np.array(distances)

    def search(
        self,
        queries: Features | ArrayLike,
        k: int | None = 10,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
        subjects: Any = None,
        per_subject: bool = False,
    ) -> Matches:
        k, limit = check_k(k), distance_limit(self.metric, max_distance, min_similarity)
        message = _plain(where=where, subjects=subjects) | {
            "k": k and min(k, sys.maxsize),
            "max_distance": max(-sys.float_info.max, min(limit, sys.float_info.max)),  # JSON has no infinity
            "per_subject": bool(per_subject),
        }
        parts = self._parts(self._features(queries), k, message)
        answers = [self._call("search", message | {"features": part}) for part in parts]
        results = [result for answer in answers for result in answer["results"]]
        ids, distances, subjects, tags = (
            list(chain.from_iterable(result[name] for result in results))
            for name in ("ids", "distances", "subjects", "tags")
        )
        return Matches(
            np.array(ids, object if any(each["string_ids"] for each in answers) else np.int64),
            distances,
            [len(result["ids"]) for result in results],
            k=k,
            subjects=subjects,
            tags=tags,
            metric=self.metric,
            stats=Stats.total([Stats(*(each["stats"][name] for name in Stats._fields)) for each in answers]),
        )

    def add(
        self,
        features: Features | ArrayLike,
        ids: Any = None,
        subjects: Any = None,
        tags: Any = None,
        replace: bool = False,
    ) -> np.ndarray:
        features = self._features(features)
        message = _rows(len(features), ids=ids, subjects=subjects, tags=tags)
        message |= {"features": features, "replace": bool(replace)}
        return id_array(self._call("add", message, writes=True)["ids"])

    def get(self, ids: Any) -> Features:
        features = self.lookup(ids).features
        return features[0] if is_single(ids) else features

    def lookup(self, ids: Any) -> Chunk:
        answer = self._call("get", _plain(ids=listed(ids, "ids")))
        features, _ = unpack(bytearray(answer["records"]), **answer["features"])  # type: ignore[arg-type]
        return Chunk(features, id_array(answer["ids"]), answer["subjects"], answer["tags"])

    def update(self, ids: Any, subjects: Any = None, tags: Any = None) -> None:
        ids = listed(ids, "ids")
        self._call("update", _rows(len(ids), ids=ids, subjects=subjects, tags=tags), writes=True)

    def remove(self, ids: Any = None, subjects: Any = None) -> int:
        return self._call("remove", _plain(ids=ids, subjects=subjects), writes=True)["removed"]

    def _parts(self, queries: Features, k: int | None, message: dict[str, Any]) -> list[Features]:
        """`queries` in batches that are within the server's limits."""
        if len(queries) < 2:
            return [queries]
        limits, record = self._limits, len(queries[0].to_bytes())
        room = (limits["body_mib"] << 20) - len(pack(message | {"features": queries[:1]})) - _COUNT_DIGITS
        step = max(1, min(limits["batch"], limits["hits"] // (k or 1), room // record))
        if len(queries) > step:  # the server would number a bad query from the start of its batch
            Space(self.dim, np.dtype("float64"), self.metric).check(queries, "query")
        return [queries[start : start + step] for start in range(0, len(queries), step)]


def _rows(count: int, tags: Any, **labels: Any) -> dict[str, Any]:
    rows = {what: per_row(given, count, what) for what, given in labels.items()}
    return _plain(**rows, tags=tag_rows(tags, count))


def _plain(**labels: Any) -> dict[str, Any]:
    """Ids, subjects and tags in JSON's types. The server's gallery judges them."""

    def plain(value: Any, what: str) -> Any:
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, Integral):
            return int(value)
        if isinstance(value, Mapping):
            return {str.__str__(k) if isinstance(k, str) else k: plain(v, what) for k, v in value.items()}
        if is_single(value):  # or a NaN would arrive as null, and pass for no subject
            raise InputError(f"{what} must hold strings or integers, not {type(value).__name__}")
        return [plain(each, what) for each in listed(value, what)]

    return {what: plain(given, what) for what, given in labels.items() if given is not None}
