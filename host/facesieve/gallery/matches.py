"""What searches return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import InputError
from facesieve.gallery.labels import NO_ID, Name, Tags, decode, id_array
from facesieve.sieve import Hits, Stats

_MOST_PADDING = 1 << 26  # cells


class Match(NamedTuple):
    """The row that identified or verified a query."""

    subject: Name | None
    id: Name
    distance: float


@dataclass(frozen=True, eq=False)
class Ranking:
    """One query's hits, nearest first, with no padding."""

    ids: np.ndarray  # int64, or objects for strings
    distances: np.ndarray
    subjects: list[Name | None]
    tags: list[Tags]
    metric: str

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def similarities(self) -> np.ndarray:
        return _similarities(self.distances, self.metric)


class Matches:
    """The hits of a batch of queries: `m[i]` for one query, or (queries, k) arrays for all.

    It is built from flat sequences, which hold the `counts[0]` hits of the first query, then those of the
    second, and so on. `k` is the width of the arrays, or None if there are to be none.
    """

    def __init__(
        self,
        ids: ArrayLike,
        distances: ArrayLike,
        counts: ArrayLike,
        *,
        k: int | None = None,
        subjects: Sequence[Name | None] | None = None,
        tags: Sequence[Tags] | None = None,
        metric: str = "cosine",
        stats: Stats | None = None,
    ) -> None:
        self.counts, self.k, self.metric = np.asarray(counts, np.int64), k, metric
        self.stats, self._distances = stats or Stats("unknown"), np.asarray(distances, np.float64)
        self._ids = id_array(ids)
        self._subjects: list[Any] = [None] * len(self._ids) if subjects is None else list(subjects)
        self._tags = [{} for _ in self._ids] if tags is None else list(tags)
        if {len(self._ids), len(self._distances), len(self._subjects), len(self._tags)} != {
            self.counts.sum()
        }:
            raise InputError(f"counts add up to {self.counts.sum()} hits, but the other arrays differ")

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, query: int) -> Ranking:
        if not isinstance(query, Integral) or not -len(self) <= query < len(self):
            raise _NoSuchQuery(f"there is no query {query!r} among these {len(self)}")
        flat, stop = self.flat, self._stops[query]
        own = slice(stop - self.counts[query], stop)
        return Ranking(flat.ids[own], flat.distances[own], flat.subjects[own], flat.tags[own], self.metric)

    def __iter__(self) -> NoReturn:
        raise InputError(
            "matches cannot be unpacked: use .ids, .distances, .similarities and .counts, "
            "or matches[i] for i in range(len(matches))"
        )

    def __repr__(self) -> str:
        return f"Matches({len(self)} queries, {len(self._distances)} hits, k={self.k})"

    @cached_property
    def flat(self) -> Ranking:
        """All the hits, one query after another."""
        return Ranking(self._ids, self._distances, self._subjects, self._tags, self.metric)

    @cached_property
    def ids(self) -> np.ndarray:
        """(queries, k). Past `counts` it holds the smallest int64, or None among strings."""
        return self._padded(self._ids, None if self._ids.dtype == object else NO_ID)

    @cached_property
    def distances(self) -> np.ndarray:
        """float64 (queries, k). Past `counts` it holds infinity."""
        return self._padded(self._distances, np.inf)

    @property
    def similarities(self) -> np.ndarray:
        """1 − distances, for the cosine metric."""
        return _similarities(self.distances, self.metric)

    @cached_property
    def _stops(self) -> list[int]:
        return self.counts.cumsum().tolist()

    def _padded(self, flat: np.ndarray, filler: Any) -> np.ndarray:
        if self.k is None:
            raise InputError("with k=None each query has its own number of hits: use matches[i]")
        if 0 < len(flat) == len(self.counts) * self.k:
            return flat.reshape(len(self.counts), self.k)
        if max(1, len(self.counts)) * self.k - len(flat) > _MOST_PADDING:
            raise InputError(f"with k={self.k} these arrays would be nearly all padding: use matches[i]")
        padded = np.full((len(self.counts), self.k), filler, flat.dtype)
        padded[np.arange(self.k) < self.counts[:, None]] = flat
        return padded


class StoredMatches(Matches):
    """Matches with a copy of each hit's stored record, which is decoded only if someone asks."""

    def __init__(
        self, hits: Hits, k: int | None, metric: str, ids: np.ndarray | None, records: list[bytes]
    ) -> None:
        _, self._distances, self.counts, self.stats = hits
        self.k, self.metric, self._records = k, metric, records
        if ids is not None:
            self._ids = ids

    def __getattr__(self, name: str) -> Any:
        if name not in ("_ids", "_subjects", "_tags"):
            raise AttributeError(f"Matches has no attribute {name!r}")
        ids, self._subjects, self._tags = decode(self._records)
        if "_ids" not in vars(self):
            self._ids = np.array(ids, object)
        return getattr(self, name)


class _NoSuchQuery(InputError, IndexError):
    pass


def _similarities(distances: np.ndarray, metric: str) -> np.ndarray:
    if metric != "cosine":
        raise InputError(f"similarities are for the cosine metric; with {metric}, use distances")
    return 1 - distances
