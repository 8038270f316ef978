"""What a gallery here and a gallery on a server have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from facesieve.errors import InputError
from facesieve.gallery.labels import Name, is_single
from facesieve.gallery.matches import EuclideanMatch, Match, Matches
from facesieve.standard import Features, as_features

Self = TypeVar("Self")


class Info(NamedTuple):
    """A gallery's settings and size."""

    rows: int
    dim: int
    dtype: str | None  # None until the first row, unless it was named
    metric: str
    s: float
    c: float
    model: str | None
    rounds: bool  # whether the type was named, so that features are rounded to it
    scalars: int  # 1 if rows have a scale, 2 if they have an offset
    id_type: str | None  # "int" or "str"
    subject_type: str | None
    subjects: int  # different ones
    tagged: int  # rows that have tags
    removed: int  # erased rows whose space is yet to be reclaimed
    bytes: int
    format: int


class Searchable(ABC):
    """Whatever can search can also identify and verify."""

    dim: int
    metric: str
    s: float
    c: float

    @abstractmethod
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
    ) -> Matches: ...

    @overload
    def identify(
        self,
        queries: Sequence[float],
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
    ) -> Match | None: ...

    @overload
    def identify(
        self,
        queries: Sequence[Sequence[float] | np.ndarray],
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
    ) -> list[Match | None]: ...

    @overload  # an array's type does not say whether it holds one query or several
    def identify(
        self,
        queries: Features | ArrayLike,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
    ) -> Any: ...

    def identify(
        self,
        queries: Any,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        where: Any = None,
    ) -> Any:
        """The nearest row within the threshold, or None: one answer for shape (d,), a list for (n, d)."""
        return self._nearest(queries, max_distance, min_similarity, where=where)

    def verify(
        self,
        query: Features | ArrayLike,
        subject: Name,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
    ) -> Match | None:
        """The nearest of `subject`'s rows within the threshold, or None. An unknown subject is an error."""
        query = as_features(query)
        if len(query) != 1 or subject is None or not is_single(subject):
            # A list of answers would be true in an `if`, even with nothing but None in it.
            raise InputError("verify takes one query and one subject")
        return self._nearest(query[0], max_distance, min_similarity, subjects=[subject])

    def _features(self, given: Features | ArrayLike) -> Features:
        """`as_features`, which cannot know the dimension of `[]`: the faces of a photo that has none."""
        empty = getattr(given, "shape", None) == (0,) or (isinstance(given, (list, tuple)) and not given)
        return as_features(np.empty((0, self.dim)) if empty else given)

    def _nearest(
        self, queries: Features | ArrayLike, distance: float | None, similarity: float | None, **filters: Any
    ) -> Any:
        need_threshold(distance, similarity)
        queries = self._features(queries)
        matches = self.search(queries, 1, max_distance=distance, min_similarity=similarity, **filters)
        hits = matches.flat
        kind = Match if matches.metric == "cosine" else EuclideanMatch
        found = map(kind, hits.subjects, hits.ids.tolist(), hits.distances.tolist())
        answers = [next(found) if count else None for count in matches.counts.tolist()]
        return answers[0] if queries.values.ndim == 1 else answers


class BaseGallery(Searchable):
    """The methods of every gallery, wherever its rows are. `Gallery` documents the abstract ones."""

    @abstractmethod
    def add(
        self,
        features: Features | ArrayLike,
        ids: Any = None,
        subjects: Any = None,
        tags: Any = None,
        replace: bool = False,
    ) -> np.ndarray: ...

    @abstractmethod
    def get(self, ids: Any) -> Features: ...

    @abstractmethod
    def update(self, ids: Any, subjects: Any = None, tags: Any = None, merge: bool = False) -> None: ...

    @abstractmethod
    def remove(self, ids: Any = None, subjects: Any = None, where: Any = None) -> int: ...

    @abstractmethod
    def rename(self, subjects: Any, to: Name) -> int: ...

    @abstractmethod
    def subjects(self, after: Name | None = None, limit: int | None = None) -> list[tuple[Name, int]]: ...

    @abstractmethod
    def find(
        self, subjects: Any = None, where: Any = None, *, after: Name | None = None, limit: int | None = None
    ) -> np.ndarray: ...

    @abstractmethod
    def info(self) -> Info: ...

    @abstractmethod
    def close(self) -> None: ...

    def __len__(self) -> int:
        return self.info().rows

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check_k(k: Any) -> int | None:
    if type(k) is int and k > 0:
        return k
    if k is not None and (isinstance(k, bool) or not isinstance(k, Integral) or k < 1):
        raise InputError(f"k must be a whole number, at least 1, or None for every hit; not {k!r}")
    return None if k is None else int(k)


def check_limit(limit: Any) -> int | None:
    """The size of a page."""
    if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Integral) or limit < 0):
        raise InputError(f"limit must be a whole number, or None for all; not {limit!r}")
    return None if limit is None else int(limit)


def need_threshold(max_distance: float | None, min_similarity: float | None) -> None:
    if max_distance is None and min_similarity is None:
        raise InputError("give max_distance or min_similarity: `facesieve evaluate` finds one for your model")


def distance_limit(metric: str, max_distance: Any, min_similarity: Any) -> float:
    """The greatest distance that a threshold lets through."""
    if min_similarity is None:
        return math.inf if max_distance is None else _number(max_distance, "max_distance")
    if max_distance is not None:
        raise InputError("give max_distance or min_similarity, not both")
    if metric != "cosine":
        raise InputError(
            f"min_similarity is for the cosine metric, not {metric}",
            python="use max_distance",
            shell="use --max-distance",
            http="use max_distance",
        )
    least = _number(min_similarity, "min_similarity")
    if abs(least) > 1e300:
        return -least
    # 1 − distance is rounded, so several distances have this very similarity. Find the last of them.
    limit = 1 - least + (least - math.nextafter(least, -math.inf)) / 2
    while 1 - limit >= least:
        limit = math.nextafter(limit, math.inf)
    while 1 - limit < least:
        limit = math.nextafter(limit, -math.inf)
    return limit


def _number(given: Any, name: str) -> float:
    if isinstance(given, bool) or not isinstance(given, (float, Real)) or given != given:
        raise InputError(f"{name} must be a number, not {given!r}")
    try:
        return float(given)
    except OverflowError:
        raise InputError(f"{name} is too large for a float") from None
