"""Making one gallery equal to another."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from facesieve.client.changes import Changes, bucket_count, bucket_sums, buckets_of, compared
from facesieve.client.remote import RemoteGallery
from facesieve.errors import InputError, StorageError
from facesieve.gallery import Chunk, Gallery

_STEP_BYTES = 1 << 23  # of features, fetched at once
_STEP_ROWS = 8192
_TRIES = 4  # of a comparison, which fails if one of its rows is changed meanwhile


class Synced(NamedTuple):
    """Counts of rows."""

    added: int
    changed: int
    erased: int


class _Plan(NamedTuple):
    stale: list[Any]  # the ids of the copy's rows that the source does not have, or has in another form
    wanted: list[Any]  # the ids of the source's rows that the copy does not have as they are
    next_id: int


def sync(
    source: Gallery | RemoteGallery,
    copy: Gallery,
    *,
    dry_run: bool = False,
    progress: Callable[[float], object] = lambda done: None,
) -> Synced:
    """Give `copy` the rows of `source` and erase its others, in one write. Both may be in use meanwhile.

    New and changed rows follow the rest. A write that `source` takes meanwhile may wait for the next sync.
    """
    _check_alike(source, copy)
    plan = _settled_plan(source, copy)
    if not dry_run:
        rows = _fetched(source, plan.wanted, progress)
        copy.apply_changes(plan.stale, rows, plan.next_id, source.erased_until)
    changed = len(set(plan.stale).intersection(plan.wanted))
    return Synced(len(plan.wanted) - changed, changed, len(plan.stale) - changed)


def _check_alike(source: Gallery | RemoteGallery, copy: Gallery) -> None:
    for name in ("dim", "metric", "s", "c", "dtype", "model"):
        theirs, ours = getattr(source, name), getattr(copy, name)
        # A gallery has no type until its first row, and takes a model's name only while it is empty.
        undecided = ours is None and not len(copy)
        if not undecided and str(theirs) != str(ours) and (theirs is not None or len(source)):
            raise InputError(
                f"the source has {name} {theirs} and the gallery {ours}, so one cannot be the other's copy"
            )
    if len(copy) and not len(source) and source.info().id_type is None:
        raise InputError("the source has never had a row, so this would erase everyone: are the two swapped?")


def _settled_plan(source: Gallery | RemoteGallery, copy: Gallery) -> _Plan:
    for _ in range(_TRIES - 1):
        with suppress(StorageError):
            return _plan(source, copy)
    return _plan(source, copy)


def _plan(source: Gallery | RemoteGallery, copy: Gallery) -> _Plan:
    ours = copy.fingerprints()
    count = bucket_count(max(len(ours.sums), len(source)))
    sums = bucket_sums(ours.sums, count)
    pages: list[Changes] = [compared(source, sums)] if isinstance(source, Gallery) else source.changes(sums)
    buckets, theirs, places = (np.concatenate([page[field] for page in pages]) for field in range(3))
    ids = [id for page in pages for id in page.ids]

    in_doubt = np.flatnonzero(np.isin(buckets_of(ours.sums, count), buckets.astype(np.int64), kind="table"))
    stale = in_doubt[~np.isin(ours.sums[in_doubt], theirs)]
    lacking = np.flatnonzero(~np.isin(theirs, ours.sums[in_doubt]))
    in_order = lacking[np.argsort(places[lacking], kind="stable")]
    wanted = dict.fromkeys(ids[each] for each in in_order.tolist())  # a row that changed may be on two pages
    return _Plan(ours.ids(stale).tolist(), list(wanted), pages[-1].next_id)


def _fetched(
    source: Gallery | RemoteGallery, ids: list[Any], progress: Callable[[float], object]
) -> Iterator[Chunk]:
    step = min(_STEP_ROWS, _STEP_BYTES // (source.dim * np.dtype(source.dtype).itemsize))
    if isinstance(source, RemoteGallery):
        step = min(step, source.limits["batch"])
    for start in range(0, len(ids), step):
        yield from _looked_up(source, ids[start : start + step])
        progress(min(1, (start + step) / len(ids)))


def _looked_up(source: Gallery | RemoteGallery, ids: list[Any]) -> Iterator[Chunk]:
    """In halves if need be, as a row may have been erased by now, or a server's limit may be passed."""
    try:
        chunk = source.lookup(ids)
    except InputError:
        if len(ids) > 1:
            middle = len(ids) // 2
            yield from _looked_up(source, ids[:middle])
            yield from _looked_up(source, ids[middle:])
        elif ids[0] in source:
            raise
    else:
        yield chunk
