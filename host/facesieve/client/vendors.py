"""Clause 5.1 of the standard: each vendor searches its own gallery, and a platform gathers the results."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import combinations, islice, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from facesieve.errors import FacesieveError, InputError
from facesieve.gallery import BaseGallery, Matches
from facesieve.gallery.base import check_k
from facesieve.gallery.labels import Name, Tags
from facesieve.standard import Features, as_features


class VendorHit(NamedTuple):
    vendor: Name
    id: Name
    subject: Name | None
    distance: float
    tags: Tags


class VendorMatches(NamedTuple):
    vendors: dict[Name, Matches]
    merged: list[list[VendorHit]]  # for each query, nearest first; ties go to the earlier vendor


def search_many(
    vendors: Mapping[Any, tuple[BaseGallery, Any]] | Iterable[tuple[BaseGallery, Any]],
    k: int | None = 10,
    **options: Any,
) -> VendorMatches:
    """Search several galleries at once, local or remote, and merge their hits by corrected distance.

    `vendors` maps each vendor's name to (its gallery, its own features of the same faces). In a list of such
    pairs, the names are 0, 1 and so on. `k` and `options` are those of `Gallery.search`. If any vendor
    fails, so does the call.
    """
    k, asked = check_k(k), _checked(vendors)

    def search(name: Name) -> Matches:
        gallery, queries = asked[name]
        with _blamed(name):
            return gallery.search(queries, k, **options)

    with ThreadPoolExecutor(len(asked)) as pool:
        found = dict(zip(asked, pool.map(search, asked), strict=True))
    _agree({name: matches.metric for name, matches in found.items()}, "metric")

    def hits(name: Name, query: int) -> Iterator[VendorHit]:
        own = found[name][query]
        return map(VendorHit, repeat(name), own.ids.tolist(), own.subjects, own.distances.tolist(), own.tags)

    merged = [
        list(islice(heapq.merge(*(hits(name, query) for name in found), key=attrgetter("distance")), k))
        for query in range(len(next(iter(found.values()))))
    ]
    return VendorMatches(found, merged)


def _checked(vendors: Any) -> dict[Name, tuple[BaseGallery, Features]]:
    if not isinstance(vendors, Mapping):
        vendors = dict(enumerate(vendors)) if isinstance(vendors, Iterable) else {}
    if not vendors:
        raise InputError("search_many takes one or more vendors, as {name: (gallery, queries)}")
    asked = {}
    for name, pair in vendors.items():
        with _blamed(name):
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], BaseGallery)):
                raise InputError("give its gallery and its own queries, as a pair")
            asked[name] = pair[0], as_features(pair[1])
    _agree({name: len(queries) for name, (_, queries) in asked.items()}, "number of queries")
    # A gallery refuses features that name another model. Those that name none can still give themselves away.
    for (one, (first, x)), (other, (second, y)) in combinations(asked.items(), 2):
        if len(x) and not (x.model and y.model) and np.array_equal(x.values, y.values):
            models = first.info().model, second.info().model
            if all(models) and models[0] != models[1]:
                raise InputError(f"vendors {one!r} and {other!r} have different models but the same query")
    return asked


def _agree(values: dict[Name, Any], what: str) -> None:
    if len(set(values.values())) > 1:
        raise InputError(f"one ranking needs the same {what} from every vendor, not {values}")


@contextmanager
def _blamed(name: Name) -> Iterator[None]:
    try:
        yield
    except FacesieveError as error:
        raise type(error)(f"vendor {name!r}: {error}") from None
