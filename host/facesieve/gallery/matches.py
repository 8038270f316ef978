"""What searches return."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import InputError, needs_extra
from facesieve.gallery.labels import NO_ID, Name, Tags, id_array
from facesieve.gallery.storage.records import Records
from facesieve.sieve import Hits, Stats

_MOST_PADDING = 1 << 26  # cells


class Match(NamedTuple):
    """The row that identified or verified a query."""

    subject: Name | None
    id: Name
    distance: float

    @property
    def similarity(self) -> float:
        """1 − distance, for the cosine metric."""
        return 1 - self.distance


class EuclideanMatch(Match):
    """A `Match` under a metric that has no similarity."""

    __slots__ = ()

    @property
    def similarity(self) -> float:
        raise InputError("similarity is for the cosine metric: use distance")

    def __repr__(self) -> str:
        return repr(Match(*self))


class Ranking:
    """One query's hits, nearest first, with no padding. Labels are decoded only if someone asks."""

    def __init__(self, matches: Matches, own: slice | None = None) -> None:
        self._matches, self._own = matches, own
        self.distances, self.metric = self._part(matches._distances), matches.metric

    def __len__(self) -> int:
        return len(self.distances)

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name}={getattr(self, name)!r}" for name in ("ids", "distances", "subjects", "tags")
        )
        return f"Ranking({shown})"

    def __reduce__(self) -> Any:
        """A pickle holds these hits alone, and not those of the batch's other queries."""
        own = Matches(
            self.ids, self.distances, [len(self)], subjects=self.subjects, tags=self.tags, metric=self.metric
        )
        return Ranking, (own,)

    @property
    def ids(self) -> np.ndarray:
        """int64, or objects for strings."""
        return self._part(self._matches._ids)

    @cached_property
    def subjects(self) -> list[Name | None]:
        return self._part(self._matches._subjects)

    @cached_property
    def tags(self) -> list[Tags]:
        return self._part(self._matches._tags)

    @property
    def similarities(self) -> np.ndarray:
        return _similarities(self.distances, self.metric)

    def _part(self, hits: Any) -> Any:
        return hits if self._own is None else hits[self._own]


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
        count = len(self.counts)
        if not isinstance(query, (int, Integral)) or not -count <= query < count:
            raise _NoSuchQuery(f"there is no query {query!r} among these {count}")
        if count == 1:
            return Ranking(self, slice(None))
        stop = self._stops[query]
        return Ranking(self, slice(stop - self.counts[query], stop))

    def __iter__(self) -> NoReturn:
        raise InputError(
            "matches cannot be unpacked: use .ids, .distances, .similarities and .counts, "
            "or matches[i] for i in range(len(matches))"
        )

    def __repr__(self) -> str:
        return f"Matches({len(self)} queries, {len(self._distances)} hits, k={self.k})"

    @property
    def flat(self) -> Ranking:
        """All the hits, one query after another."""
        return Ranking(self)

    @property
    def ids(self) -> np.ndarray:
        """(queries, k). Past `counts` it holds the smallest int64, or None among strings."""
        return self._table("ids", self._ids, NO_ID)

    @property
    def distances(self) -> np.ndarray:
        """float64 (queries, k). Past `counts` it holds infinity."""
        return self._table("distances", self._distances, np.inf)

    @property
    def similarities(self) -> np.ndarray:
        """1 − distances, for the cosine metric."""
        return _similarities(self.distances, self.metric)

    @property
    def subjects(self) -> np.ndarray:
        """Objects, (queries, k). Past `counts`, and for a row with no subject, it holds None."""
        return self._table("subjects", np.array(self._subjects, object), None)

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each hit: query, rank (from 1), id, subject, distance, then the tags.

        A tag with the name of one of those five has its column called `tag.NAME`.
        """
        with needs_extra("pandas"):
            import pandas

        starts = np.repeat(self.counts.cumsum() - self.counts, self.counts)
        columns = {
            "query": np.repeat(np.arange(len(self)), self.counts),
            "rank": np.arange(len(starts)) - starts + 1,
            "id": self._ids,
            "subject": _column(pandas, self._subjects),
            "distance": self._distances,
        }
        keys = dict.fromkeys(key for tags in self._tags for key in tags)
        for key in keys:
            name = key
            while name in columns or (name != key and name in keys):
                name = f"tag.{name}"
            columns[name] = _column(pandas, [tags.get(key) for tags in self._tags])
        return pandas.DataFrame(columns)

    @cached_property
    def _stops(self) -> list[int]:
        return self.counts.cumsum().tolist()

    @cached_property
    def _padded(self) -> dict[str, np.ndarray]:
        return {}

    def _table(self, name: str, flat: np.ndarray, filler: Any) -> np.ndarray:
        k, count = self.k, len(self.counts)
        if k is None:
            raise InputError("with k=None each query has its own number of hits: use matches[i]")
        if 0 < len(flat) == count * k:
            return flat.reshape(count, k)
        if name not in self._padded:
            if max(1, count) * k - len(flat) > _MOST_PADDING:
                raise InputError(f"with k={k} these arrays would be nearly all padding: use matches[i]")
            padded = np.full((count, k), None if flat.dtype == object else filler, flat.dtype)
            padded[np.arange(k) < self.counts[:, None]] = flat
            self._padded[name] = padded
        return self._padded[name]


class StoredMatches(Matches):
    """Matches with a copy of each hit's stored record, which is decoded only if someone asks."""

    def __init__(self, hits: Hits, k: int | None, metric: str, records: Records) -> None:
        _, self._distances, self.counts, self.stats = hits
        self.k, self.metric, self._records = k, metric, records
        if records.numbers is not None:
            self._ids = records.numbers

    @cached_property
    def _ids(self) -> np.ndarray:  # type: ignore[override]
        return self._records.ids()

    @cached_property
    def _subjects(self) -> list[Any]:  # type: ignore[override]
        return self._records.field("subjects")

    @cached_property
    def _tags(self) -> list[Tags]:  # type: ignore[override]
        return self._records.field("tags")


class _NoSuchQuery(InputError, IndexError):
    pass


def _column(pandas: Any, values: list[Any]) -> Any:
    """Left to itself, pandas would round integers to floats if there were a gap among them."""
    types = set(map(type, values))
    if types == {int, type(None)}:
        return pandas.Series(values, dtype="Int64")
    return pandas.Series(values, dtype=None if len(types - {type(None)}) == 1 else object)


def _similarities(distances: np.ndarray, metric: str) -> np.ndarray:
    if metric != "cosine":
        raise InputError(f"similarities are for the cosine metric; with {metric}, use distances")
    return 1 - distances
