"""The gallery that users hold. It turns their arguments into plain values, for a store and a scanner."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facesieve.engines import resolve
from facesieve.errors import InputError, StorageError
from facesieve.gallery import duplicates, labels
from facesieve.gallery.base import BaseGallery, Info, check_k, check_limit, distance_limit, need_threshold
from facesieve.gallery.cluster import cluster
from facesieve.gallery.duplicates import DuplicateBatch, Pair
from facesieve.gallery.fingerprints import Fingerprints
from facesieve.gallery.labels import Chunk, Name
from facesieve.gallery.matches import Matches, StoredMatches
from facesieve.gallery.scanner import Scanner
from facesieve.gallery.search import Query, Search
from facesieve.gallery.settings import describe, first_state
from facesieve.gallery.storage import audit, lookup, opening
from facesieve.gallery.storage.index import distinct
from facesieve.gallery.storage.locks import Result
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.store import Store
from facesieve.gallery.storage.transaction import Transaction
from facesieve.gallery.tags import tag_rows, updated_tags
from facesieve.gallery.where import need_keys, plain_where
from facesieve.sieve import Engine
from facesieve.standard import Features

Folder = str | os.PathLike[str]


class Gallery(BaseGallery):
    """Features of dimension `dim`, with ids, subjects and tags, to be searched exactly.

    `Gallery(dim)` is in memory; `create` and `open` give one in a folder. With `dtype=None` it takes the type
    of its first features and never rounds; with a named type it rounds what it is given to that. `model` is
    the name of the network, and `s` and `c` are a vendor's correction. Any thread may call any method.
    """

    _labels_verified: bool  # the first removal verifies them all

    def __init__(
        self,
        dim: int,
        dtype: DTypeLike | None = None,
        metric: str = "cosine",
        model: str | None = None,
        s: float = 1.0,
        c: float = 0.0,
        engine: str | Engine = "auto",
    ) -> None:
        state = first_state(dim, dtype, metric, model, s, c)
        self._attach(lambda: opening.in_memory(state), engine)

    @classmethod
    def create(
        cls,
        path: Folder,
        dim: int,
        dtype: DTypeLike | None = None,
        metric: str = "cosine",
        model: str | None = None,
        s: float = 1.0,
        c: float = 0.0,
        engine: str | Engine = "auto",
    ) -> Gallery:
        """An empty gallery in a new or empty folder."""
        state = first_state(dim, dtype, metric, model, s, c)
        return cls.__new__(cls)._attach(lambda: opening.create(path, state), engine)

    @classmethod
    def open(cls, path: Folder, readonly: bool = False, engine: str | Engine = "auto") -> Gallery:
        """The gallery in a folder. Many processes may have it open, and each sees the others' writes."""
        return cls.__new__(cls)._attach(lambda: opening.open_folder(path, readonly), engine)

    @staticmethod
    def exists(path: Folder) -> bool:
        """Whether `path` is a gallery's folder."""
        return opening.exists(path)

    @staticmethod
    def destroy(path: Folder) -> None:
        """Erase the gallery in a folder, and delete the folder unless other files are in it."""
        opening.destroy(path)

    def close(self) -> None:
        """Let go of the files, and of the engine unless the caller made it. Every write is already saved."""
        if vars(self).pop("_scanner", None) is not None and self._owns_engine:
            self.engine.close()

    @property
    def dtype(self) -> np.dtype | None:
        return self._read(lambda snapshot: snapshot.space.dtype if snapshot.state.dtype else None)

    @property
    def model(self) -> str | None:
        return self._read(lambda snapshot: snapshot.state.model)

    @property
    def erased_until(self) -> float:
        """A Unix time: no row that has been removed was added later. It is 0 if none has been removed."""
        return self._read(lambda snapshot: snapshot.state.erased_until)

    @property
    def ids(self) -> np.ndarray:
        """Every id, in order of insertion: int64, or objects for strings."""
        return self.find()

    def __len__(self) -> int:
        return self._read(len)

    def __contains__(self, id: object) -> bool:
        def has(snapshot: Snapshot) -> bool:
            try:
                return len(lookup.rows_named(snapshot, "ids", [id])) > 0
            except InputError:
                return False

        return self._read(has)

    def __repr__(self) -> str:
        content = f"{len(self)} × {self.dim} {self.dtype}" if "_scanner" in vars(self) else "closed"
        return f"Gallery({content}, {self.metric}, in {self.path or 'memory'})"

    def __reduce__(self) -> Any:
        raise InputError(
            "a gallery cannot be pickled or copied: save it, and open the folder where it is needed"
        )

    def info(self) -> Info:
        """The settings, and counts of what the gallery holds."""
        return self._read(describe)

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
        """The `k` nearest rows to each query, of shape (d,) or (n, d), with ties in order of insertion.

        `k=None` gives every row within the threshold, which is inclusive. `where` keeps the rows whose tags
        pass it, as in `{"site": ["east", "west"], "age": {">=": 18}}`, and `subjects` keeps the rows of those
        subjects. `per_subject` gives only each subject's best row.
        """
        k = check_k(k)
        limit = distance_limit(self.metric, max_distance, min_similarity)
        query = Query(
            self._batch(queries), k, limit, _plain(where), _listed(subjects, "subjects"), per_subject
        )
        hits, records = Search(self._scanner, query).answer()
        return StoredMatches(hits, k, self.metric, records)

    def add(
        self,
        features: Features | ArrayLike,
        ids: Any = None,
        subjects: Any = None,
        tags: Any = None,
        replace: bool = False,
    ) -> np.ndarray:
        """Add one feature, shape (d,), or several, (n, d), all or none of them, and return their ids.

        `subjects` and `tags` are each one for all rows or one per row, and a tag that is an array or a Series
        is a column. With `replace`, a row takes the place of any that has its id, which is erased.
        """
        chunk = self._chunk(Chunk(features, ids, subjects, tags))
        return self._write(lambda transaction: transaction.add(chunk, replace))

    def add_chunks(self, chunks: Iterable[Chunk], replace: bool = False) -> int:
        """Add a stream of any length as one write, all or nothing, and return how many rows it had."""
        stream = self._stream(chunks)
        return self._write(lambda transaction: sum(len(transaction.add(chunk, replace)) for chunk in stream))

    def apply_changes(
        self, remove: Any = (), add: Iterable[Chunk] = (), next_id: int = 0, erased_until: float = 0.0
    ) -> None:
        """As one write: remove ids, add or replace rows, and raise the next default id and `erased_until`."""
        ids, stream = labels.listed(remove, "ids"), self._stream(add)

        def change(transaction: Transaction) -> None:
            transaction.remove(lookup.rows_named(transaction.snapshot, "ids", ids))
            for chunk in stream:
                transaction.add(chunk, replace=True)
            transaction.skip_ids_below(next_id)
            transaction.note_erasures(erased_until)

        self._write(change)

    def get(self, ids: Any) -> Features:
        """The features as they were stored: shape (d,) for a lone id, and (n, d) for a list."""
        wanted = labels.listed(ids, "ids")
        features = self._read(lambda snapshot: snapshot.features(lookup.rows_of_ids(snapshot, wanted)))
        return features[0] if labels.is_single(ids) else features

    def lookup(self, ids: Any) -> Chunk:
        """The (n, d) features of some ids, with their subjects and tags."""
        wanted = labels.listed(ids, "ids")
        return self._read(lambda snapshot: snapshot.chunk(lookup.rows_of_ids(snapshot, wanted)))

    def subjects_of(self, ids: Any) -> list[Name | None]:
        """The subjects of those of `ids` that the gallery has with sound labels, in order of insertion."""
        wanted = labels.listed(ids, "ids")

        def subjects(snapshot: Snapshot) -> list[Name | None]:
            found = lookup.find(snapshot, "ids", lookup.checked(snapshot, "ids", wanted))
            return lookup.field_of(snapshot, "subjects", found.rows)

        return self._read(subjects)

    def fingerprints(self) -> Fingerprints:
        """A number for each row that is the same in any gallery that holds that row."""
        return self._read(Fingerprints)

    def chunks(self) -> Iterator[Chunk]:
        """Every row of one state, in order of insertion. Writers wait until the stream ends or is closed."""
        store = self._scanner.store
        with closing(store.no_writes()) as hold:
            next(hold)
            snapshot = store.current()
            yield from map(snapshot.chunk, snapshot.pieces())

    def subjects(self, after: Name | None = None, limit: int | None = None) -> list[tuple[Name, int]]:
        """Each subject with its number of rows, in a stable order.

        For a page of at most `limit`, give the last subject of the page before as `after`.
        """
        return self._read(lookup.subjects_page, after, check_limit(limit))

    def find(
        self, subjects: Any = None, where: Any = None, *, after: Name | None = None, limit: int | None = None
    ) -> np.ndarray:
        """The ids of the rows that have one of these subjects and pass `where`, in order of insertion.

        For a page of at most `limit`, give the last id of the page before as `after`.
        """
        subjects, where, limit = _listed(subjects, "subjects"), _plain(where), check_limit(limit)

        def page(snapshot: Snapshot) -> np.ndarray:
            among = None if subjects is None else lookup.rows_named(snapshot, "subjects", subjects)
            start = 0 if after is None else int(lookup.rows_of_ids(snapshot, [after])[0]) + 1
            mask = self._scanner.mask(snapshot, where, among)
            return lookup.ids_of(snapshot, _first_true(mask, start, limit))

        return self._read(page)

    def update(self, ids: Any, subjects: Any = None, tags: Any = None, merge: bool = False) -> None:
        """Replace the subjects or the tags of some rows. `[None]` clears a subject, and `{}` the tags.

        With `merge`, tags that are not named stay, as a photo's own always do. None deletes a tag.
        """
        if subjects is None and tags is None:
            raise InputError("update needs subjects or tags; to clear a subject, give subjects=[None]")
        ids = labels.listed(ids, "ids")
        subjects, given = labels.per_row(subjects, len(ids), "subjects"), tag_rows(tags, len(ids))

        def change(transaction: Transaction) -> None:
            rows = lookup.rows_of_ids(transaction.snapshot, ids)
            new = None
            if given is not None:
                old = lookup.field_of(transaction.snapshot, "tags", rows)
                new = [updated_tags(*each, merge) for each in zip(old, given, strict=True)]
            transaction.relabel(rows, subjects, new)

        self._write(change)

    def rename(self, subjects: Any, to: Name) -> int:
        """Give all the rows of one or more subjects to the subject `to`, and return how many they are.

        If `to` has rows already, this merges them.
        """
        if labels.is_missing(to) or not labels.is_single(to):
            raise InputError("rename takes one new subject")
        subjects = labels.listed(subjects, "subjects")

        def change(transaction: Transaction) -> int:
            rows = lookup.rows_of_subjects(transaction.snapshot, subjects)
            transaction.relabel(rows, [to] * len(rows), None)
            return len(rows)

        return self._write(change)

    def remove(self, ids: Any = None, subjects: Any = None, where: Any = None) -> int:
        """Erase the rows with these ids and all the rows of these subjects, and return how many.

        With `where`, only those that pass it are erased. By itself, it erases every row that does.
        """
        named = ids is not None or subjects is not None
        ids, subjects, where = _listed(ids, "ids"), _listed(subjects, "subjects"), _plain(where)
        if not (named or where):
            raise InputError("remove needs ids or subjects, or a where with a condition")

        def erase(transaction: Transaction) -> tuple[int, bool]:
            snapshot = transaction.snapshot
            rows = np.append(
                lookup.rows_named(snapshot, "ids", ids), lookup.rows_named(snapshot, "subjects", subjects)
            )
            if where is not None:
                # Damaged tags could hide a row from the filter, or have the wrong one erased.
                for piece in [rows] if named else snapshot.pieces():
                    snapshot.verify(piece, features_too=False)
                need_keys(where, lambda each: self._scanner.mask(snapshot, each).sum())
                rows = np.flatnonzero(self._scanner.mask(snapshot, where, rows if named else None))
            rows = distinct(rows)
            transaction.remove(rows)
            return len(rows), self._labels_verified or audit.has_sound_labels(transaction.snapshot)

        count, complete = self._write(erase)
        self._labels_verified = complete
        if not complete:  # a row whose id or subject is damaged cannot be found by it
            raise StorageError(
                f"{count} rows were erased, but {self.path} has rows with damaged labels, which may be "
                "others that were meant",
                python="repair() erases those",
                shell="`facesieve check --repair` erases those",
                http="`facesieve check --repair` on the server erases those",
            )
        return count

    def duplicates(
        self,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        across_subjects: bool = False,
        where: Any = None,
    ) -> Iterator[Pair]:
        """Stream (earlier id, later id, distance) for each pair within the threshold.

        `across_subjects` leaves out pairs of the same subject, and `where` pairs with a row that fails it.
        Rows may be removed while it runs.
        """
        batches = self.duplicate_batches(
            max_distance=max_distance,
            min_similarity=min_similarity,
            across_subjects=across_subjects,
            where=where,
        )
        return (pair for batch in batches for pair in batch.pairs)

    def duplicate_batches(
        self,
        *,
        max_distance: float | None = None,
        min_similarity: float | None = None,
        across_subjects: bool = False,
        where: Any = None,
        resume: str | None = None,
    ) -> Iterator[DuplicateBatch]:
        """`duplicates` in steps, each with the progress so far and a cursor to `resume` from."""
        need_threshold(max_distance, min_similarity)
        limit = distance_limit(self.metric, max_distance, min_similarity)
        self._read(self._scanner.watch.check, limit)
        return duplicates.batches(
            self._scanner, duplicates.Job(limit, bool(across_subjects), _plain(where)), resume
        )

    def cluster(
        self,
        max_distance: float | None = None,
        *,
        min_similarity: float | None = None,
        where: Any = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> np.ndarray:
        """Group the rows into people: a cluster number for each of `ids`, or of `find(where=where)`.

        Cluster 0 is the largest. Subjects play no part. It calls `progress(done, total)` as it goes.
        """
        need_threshold(max_distance, min_similarity)
        limit = distance_limit(self.metric, max_distance, min_similarity)
        scanner = self._scanner

        def numbers(snapshot: Snapshot) -> np.ndarray:
            scanner.watch.check(snapshot, limit)
            members = scanner.mask(snapshot, where)
            links = duplicates.graph(scanner, snapshot, members, limit, progress or _ignore)
            return cluster(links, members, snapshot.space, limit)

        return scanner.store.read_long(numbers)

    def save(self, path: Folder) -> None:
        """Copy one state of the gallery into a new or empty folder. Searches go on; writers wait."""
        self._scanner.store.read_long(opening.save, path)

    def compact(self) -> None:
        """Reclaim the space of removed rows now. It also happens by itself, once they are many."""
        self._scanner.store.compact()
        self._scanner.follow()

    def check(self, progress: Callable[[int, int], object] | None = None) -> list[str]:
        """Verify every checksum, calling `progress(done, total)`, and return a line for each fault."""
        return self._scanner.store.read_long(audit.audit, progress or _ignore)

    def repair(self) -> int:
        """Erase every damaged row, rebuild a damaged sketch, and return how many rows were erased."""
        return self._write(audit.repair)

    @cached_property
    def _scanner(self) -> Scanner:
        """An open gallery has an attribute that hides this."""
        raise InputError("the gallery is closed")

    def _attach(self, open_store: Callable[[], Store], engine: str | Engine) -> Gallery:
        self.engine = resolve(engine)  # first, so that a wrong name leaves no folder behind
        self._owns_engine = self.engine is not engine
        try:
            store = open_store()
            self._scanner = Scanner(store, self.engine)
        except BaseException:
            if self._owns_engine:
                self.engine.close()
            raise
        state = store.latest.state
        self.path: Path | None = store.files.path
        self._labels_verified = self.path is None
        self.dim, self.metric, self.s, self.c = state.dim, state.metric, state.s, state.c
        return self

    def _read(self, job: Callable[..., Result], *args: Any) -> Result:
        """`job` may run more than once, so it must be given nothing that can be used up."""
        result = self._scanner.store.read(job, *args)
        self._scanner.follow()
        return result

    def _write(self, job: Callable[[Transaction], Result]) -> Result:
        result = self._scanner.store.write(job)
        self._scanner.follow()
        return result

    def _batch(self, queries: Any) -> Features:
        if type(queries) is np.ndarray and queries.size:  # the usual case, by the shortest way
            return Features(queries[None] if queries.ndim == 1 else queries)
        queries = self._features(queries)
        return queries if queries.values.ndim == 2 else queries[:]

    def _chunk(self, given: Chunk) -> Chunk:
        features = self._features(given.features)
        return Chunk(features, given.ids, given.subjects, tag_rows(given.tags, len(features)))

    def _stream(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        if not isinstance(chunks, Iterable):
            raise InputError(f"add_chunks takes an iterable of Chunk, not {type(chunks).__name__}")
        return (self._chunk(each if isinstance(each, Chunk) else Chunk(each)) for each in chunks)


def _ignore(done: int, total: int) -> None:
    pass


def _plain(where: Any) -> Any:
    return None if where is None else plain_where(where)


def _listed(given: Any, what: str) -> Any:
    return None if given is None else labels.listed(given, what)


def _first_true(mask: np.ndarray, start: int, limit: int | None) -> np.ndarray:
    """The first `limit` places from `start` on. It looks little further than it must."""
    reach = len(mask) if limit is None else limit
    while True:
        places = np.flatnonzero(mask[start : start + reach])
        if start + reach >= len(mask) or len(places) >= (limit or 0):
            return start + places[:limit]
        reach *= 4
