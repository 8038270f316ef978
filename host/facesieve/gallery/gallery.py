"""The gallery that users hold. It checks their arguments and leaves the rest to a journal and an engine."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from facesieve.engines import resolve
from facesieve.errors import InputError
from facesieve.gallery import catalogue, duplicates, labels
from facesieve.gallery.audit import audit
from facesieve.gallery.base import BaseGallery, Info, check_k, check_limit, distance_limit, need_threshold
from facesieve.gallery.catalogue import FORMAT, State
from facesieve.gallery.cluster import cluster
from facesieve.gallery.draft import Draft, check_model
from facesieve.gallery.duplicates import DuplicateBatch, Pair
from facesieve.gallery.filters import Filters, TagTable
from facesieve.gallery.journal import Journal
from facesieve.gallery.labels import Chunk, Name
from facesieve.gallery.marks import MARK, encode_tags
from facesieve.gallery.matches import Matches, StoredMatches
from facesieve.gallery.records import JSON, MARKS
from facesieve.gallery.snapshot import NONE, Snapshot
from facesieve.gallery.store import CATALOGUE, FolderStore, MemoryStore, Store, as_path
from facesieve.gallery.tags import tag_rows, updated_tags
from facesieve.gallery.thresholds import ThresholdWatch
from facesieve.gallery.where import plain_where
from facesieve.sieve import Engine, Hits
from facesieve.standard import Features, Space, check_calibration

Folder = str | os.PathLike[str]


class Gallery(BaseGallery):
    """Features of dimension `dim`, with ids, subjects and tags, to be searched exactly.

    `Gallery(dim)` is in memory; `create` and `open` give one in a folder. With `dtype=None` it takes the type
    of its first features and never rounds; with a named type it rounds what it is given to that. `model` is
    the name of the network, and `s` and `c` are a vendor's correction. Any thread may call any method.
    """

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
        self._attach(MemoryStore(), engine, _first_state(dim, dtype, metric, model, s, c))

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
        state = _first_state(dim, dtype, metric, model, s, c)
        with FolderStore.create(path) as store:
            return cls.__new__(cls)._attach(store, engine, state)

    @classmethod
    def open(cls, path: Folder, readonly: bool = False, engine: str | Engine = "auto") -> Gallery:
        """The gallery in a folder. Many processes may have it open, and each sees the others' writes."""
        return cls.__new__(cls)._attach(FolderStore(path, readonly), engine)

    @staticmethod
    def exists(path: Folder) -> bool:
        """Whether `path` is a gallery's folder."""
        return os.path.isfile(as_path(path) / CATALOGUE)  # noqa: PTH113 - Path.is_file can raise

    def close(self) -> None:
        """Let go of the files, and of the engine unless the caller made it. Every write is already saved."""
        if vars(self).pop("_journal", None) is not None and self._owns_engine:
            self.engine.close()

    @property
    def dtype(self) -> np.dtype | None:
        return self._journal.read(lambda snapshot: snapshot.space.dtype if snapshot.state.dtype else None)

    @property
    def model(self) -> str | None:
        return self._journal.read(lambda snapshot: snapshot.state.model)

    @property
    def ids(self) -> np.ndarray:
        """Every id, in order of insertion: int64, or objects for strings."""
        return self._journal.read(
            lambda snapshot: np.concatenate([*map(snapshot.id_array, chain([NONE], snapshot.pieces()))])
        )

    def __len__(self) -> int:
        return self._journal.read(len)

    def __contains__(self, id: object) -> bool:
        journal = self._journal
        try:
            return journal.read(lambda snapshot: bool(snapshot.find("ids", snapshot.checked("ids", [id]))[1]))
        except InputError:
            return False

    def __repr__(self) -> str:
        content = f"{len(self)} × {self.dim} {self.dtype}" if "_journal" in vars(self) else "closed"
        return f"Gallery({content}, {self.metric}, in {self.path or 'memory'})"

    def __reduce__(self) -> Any:
        raise InputError(
            "a gallery cannot be pickled or copied: save it, and open the folder where it is needed"
        )

    def info(self) -> Info:
        """The settings, and counts of what the gallery holds."""
        return self._journal.read(_info)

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
        k, limit = check_k(k), distance_limit(self.metric, max_distance, min_similarity)
        return self._journal.read(self._search, self._batch(queries), k, limit, where, subjects, per_subject)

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
        return self._journal.write(lambda draft: draft.add(chunk, replace))

    def add_chunks(self, chunks: Iterable[Chunk], replace: bool = False) -> int:
        """Add a stream of any length as one write, all or nothing, and return how many rows it had."""
        if not isinstance(chunks, Iterable):
            raise InputError(f"add_chunks takes an iterable of Chunk, not {type(chunks).__name__}")
        stream = (self._chunk(each if isinstance(each, Chunk) else Chunk(each)) for each in chunks)
        return self._journal.write(lambda draft: sum(len(draft.add(chunk, replace)) for chunk in stream))

    def get(self, ids: Any) -> Features:
        """The features as they were stored: shape (d,) for a lone id, and (n, d) for a list."""
        features = self._journal.read(lambda snapshot: snapshot.features(snapshot.rows_of("ids", ids)))
        return features[0] if labels.is_single(ids) else features

    def lookup(self, ids: Any) -> Chunk:
        """The (n, d) features of some ids, with their subjects and tags."""
        return self._journal.read(lambda snapshot: snapshot.chunk(snapshot.rows_of("ids", ids)))

    def chunks(self) -> Iterator[Chunk]:
        """Every row of one state, in order of insertion. Writers wait until the stream ends or is closed."""
        journal = self._journal
        with closing(journal.turn()) as turn:
            next(turn)
            snapshot = journal.current()
            yield from map(snapshot.chunk, snapshot.pieces())

    def subjects(self, after: Name | None = None, limit: int | None = None) -> list[tuple[Name, int]]:
        """Each subject with its number of rows, in a stable order.

        For a page of at most `limit`, give the last subject of the page before as `after`.
        """
        limit = check_limit(limit)

        def page(snapshot: Snapshot) -> list[tuple[Name, int]]:
            counts = Counter(snapshot.values("subjects", np.flatnonzero(snapshot.groups)))
            last = None if after is None else snapshot.checked("subjects", [after])[0]
            return sorted(each for each in counts.items() if last is None or each[0] > last)[:limit]

        return self._journal.read(page)

    def find(
        self, subjects: Any = None, where: Any = None, *, after: Name | None = None, limit: int | None = None
    ) -> np.ndarray:
        """The ids of the rows that have one of these subjects and pass `where`, in order of insertion.

        For a page of at most `limit`, give the last id of the page before as `after`.
        """
        limit = check_limit(limit)

        def page(snapshot: Snapshot) -> np.ndarray:
            among = None if subjects is None else _rows_named(snapshot, "subjects", subjects)
            start = 0 if after is None else snapshot.rows_of("ids", [after])[0] + 1
            rows = start + np.flatnonzero(self._mask(snapshot, where, among)[start:])
            return snapshot.id_array(rows[:limit])

        return self._journal.read(page)

    def update(self, ids: Any, subjects: Any = None, tags: Any = None, merge: bool = False) -> None:
        """Replace the subjects or the tags of some rows. `[None]` clears a subject, and `{}` the tags.

        With `merge`, tags that are not named stay, as a photo's own always do. None deletes a tag.
        """
        if subjects is None and tags is None:
            raise InputError("update needs subjects or tags; to clear a subject, give subjects=[None]")
        ids = labels.listed(ids, "ids")
        subjects, given = labels.per_row(subjects, len(ids), "subjects"), tag_rows(tags, len(ids))

        def change(draft: Draft) -> None:
            new = None
            if given is not None:
                old = draft.records(draft.rows_of("ids", ids)).field("tags")
                new = [updated_tags(*each, merge) for each in zip(old, given, strict=True)]
            draft.update(ids, subjects, new)

        self._journal.write(change)

    def rename(self, subjects: Any, to: Name) -> int:
        """Give all the rows of one or more subjects to the subject `to`, and return how many they are.

        If `to` has rows already, this merges them.
        """
        if labels.is_missing(to) or not labels.is_single(to):
            raise InputError("rename takes one new subject")

        def change(draft: Draft) -> int:
            rows = draft.rows_of("subjects", subjects)
            draft.update(draft.id_array(rows), to, None)
            return len(rows)

        return self._journal.write(change)

    def remove(self, ids: Any = None, subjects: Any = None, where: Any = None) -> int:
        """Erase the rows with these ids and all the rows of these subjects, and return how many.

        With `where`, only those that pass it are erased. By itself, it erases every row that does.
        """
        named = ids is not None or subjects is not None
        where = None if where is None else plain_where(where)
        if not (named or where):
            raise InputError("remove needs ids or subjects, or a where with a condition")

        def erase(draft: Draft) -> int:
            if where is None:
                return draft.remove(ids, subjects)
            among = np.append(_rows_named(draft, "ids", ids), _rows_named(draft, "subjects", subjects))
            rows = np.flatnonzero(self._mask(draft, where, among if named else None))
            draft.verify(rows)
            return draft.remove(draft.id_array(rows), None)

        return self._journal.write(erase)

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
        self._journal.read(self._check_threshold, limit)
        job = duplicates.Job(limit, bool(across_subjects), None if where is None else plain_where(where))
        return duplicates.batches(
            self._journal, self.engine, job, partial(self._mask, where=job.where), resume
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

        def numbers(snapshot: Snapshot) -> np.ndarray:
            self._check_threshold(snapshot, limit)
            members = self._mask(snapshot, where)
            links = duplicates.graph(snapshot, self.engine, members, limit, progress or (lambda *_: None))
            return cluster(links, members, snapshot.space, limit)

        return self._journal.read_long(numbers)

    def save(self, path: Folder) -> None:
        """Copy one state of the gallery into a new or empty folder. Searches go on; writers wait."""

        def copy(snapshot: Snapshot) -> None:
            with FolderStore.create(path) as store:
                Journal(store, self.engine).create(snapshot.state.emptied(), snapshot)

        self._journal.read_long(copy)

    def compact(self) -> None:
        """Reclaim the space of removed rows now. It happens by itself once they are a quarter of all."""
        self._journal.compact()

    def check(self, progress: Callable[[int, int], object] | None = None) -> list[str]:
        """Verify every checksum, calling `progress(done, total)`, and return a line for each damaged file."""
        return self._journal.read_long(lambda snapshot: audit(snapshot, progress or (lambda *_: None)))

    @cached_property
    def _journal(self) -> Journal:
        """An open gallery has an attribute that hides this."""
        raise InputError("the gallery is closed")

    def _attach(self, store: Store, engine: str | Engine, state: State | None = None) -> Gallery:
        self.engine = resolve(engine)
        self.path: Path | None = store.path
        self._owns_engine = self.engine is not engine
        self._filters, self._watch = Filters(), ThresholdWatch()
        self._journal = Journal(store, self.engine)
        try:
            if state is not None:
                self._journal.create(state)
            state = self._journal.open()
        except BaseException:
            self.close()
            raise
        self.dim, self.metric, self.s, self.c = state.dim, state.metric, state.s, state.c
        return self

    def _batch(self, queries: Any) -> Features:
        if type(queries) is np.ndarray and queries.size:  # the usual case, by the shortest way
            return Features(queries[None] if queries.ndim == 1 else queries)
        queries = self._features(queries)
        return queries if queries.values.ndim == 2 else queries[:]

    def _chunk(self, given: Chunk) -> Chunk:
        features = self._features(given.features)
        return Chunk(features, given.ids, given.subjects, tag_rows(given.tags, len(features)))

    def _mask(self, snapshot: Snapshot, where: Any, among: np.ndarray | None = None) -> np.ndarray:
        """A read-only bool for each row: whether it is live, passes `where` and is `among` these rows."""
        passing = snapshot.live if where is None else self._filters.mask(where, _tag_table(snapshot))
        if among is None:
            return passing
        mask = np.zeros(len(passing), bool)
        mask[among] = passing[among]
        mask.flags.writeable = False
        return mask

    def _check_threshold(self, snapshot: Snapshot, limit: float) -> None:
        self._watch.check(limit, snapshot.space, snapshot.live, snapshot.groups, snapshot.rows.read)

    def _search(
        self,
        snapshot: Snapshot,
        queries: Features,
        k: int | None,
        limit: float,
        where: Any,
        subjects: Any,
        per_subject: bool,
    ) -> Matches:
        state = snapshot.state
        _check_queries(snapshot, queries)
        self._check_threshold(snapshot, limit)
        mask = None
        if state.removed or where is not None or subjects is not None:
            mask = self._mask(
                snapshot, where, None if subjects is None else snapshot.rows_of("subjects", subjects)
            )
        if live := state.rows - state.removed:
            groups = snapshot.groups if per_subject and state.groups else None
            most = k if k and k < live else None
            hits = self.engine.search(snapshot.rows, queries, most, limit, mask, groups)
        else:
            hits = Hits.empty(len(queries), "none")
        ids = None if state.id_type == "str" else snapshot.ids[hits.rows]
        return StoredMatches(hits, k, state.metric, ids, snapshot.records(hits.rows))


def _rows_named(snapshot: Snapshot, field: str, given: Any) -> np.ndarray:
    """The rows of those ids or subjects that the gallery has."""
    return NONE if given is None else snapshot.find(field, snapshot.checked(field, given))[0]


def _tag_table(snapshot: Snapshot) -> TagTable:
    """Format 1 has no marks that a range can use, so they are made from its JSON."""
    if "tag_table" not in vars(snapshot):
        state, salt = snapshot.state, snapshot.state.salt.encode()
        tags = snapshot.records(np.arange(state.rows)).field("tags")
        marks = [each for each, _ in encode_tags(tags, salt)]
        edges = np.cumsum([0, *map(len, marks)]) // MARK.itemsize
        table = np.frombuffer(b"".join(marks), MARK)
        vars(snapshot)["tag_table"] = TagTable(
            (state.stem, state.updates), salt, table, edges[:-1], edges[1:], snapshot.live, state.removed
        )
    return vars(snapshot)["tag_table"]


def _info(snapshot: Snapshot) -> Info:
    state, spans = snapshot.state, snapshot.spans
    return Info(
        *(len(snapshot), state.dim, state.dtype, state.metric, state.s, state.c, state.model),
        rounds=state.rounds,
        scalars=2 if state.has_offset else int(state.has_scale),
        id_type=state.id_type,
        subject_type=state.subject_type,
        subjects=int(np.count_nonzero(snapshot.groups_in_use())),
        tagged=int(np.count_nonzero(spans[:, JSON] > spans[:, MARKS])) if state.text else 0,
        removed=state.removed,
        bytes=sum(snapshot.sizes().values()) + snapshot.store.query(catalogue.size),
        format=FORMAT,
    )


def _first_state(
    dim: int, dtype: DTypeLike | None, metric: str, model: str | None, s: float, c: float
) -> State:
    space = Space(dim, "float64" if dtype is None else dtype, metric, s, c)  # type: ignore[arg-type]
    check_calibration(metric, s)
    if model is not None and not isinstance(model, str):
        raise InputError(f"model must be a name, not {model!r}")
    named = None if dtype is None else space.dtype.name
    return State(space.dim, named, metric, space.s, space.c, model or None, rounds=dtype is not None)


def _check_queries(snapshot: Snapshot, queries: Features) -> None:
    state = snapshot.state
    check_model(state, queries)
    snapshot.space.check(queries, "query", threads=1)
    if state.rescaled and state.metric == "euclidean" and queries.dtype == np.int8 and not queries.scalars:
        raise InputError(
            "the query is int8 with no scale, but the gallery's rows have scales, so Euclidean distances "
            "would be wrong: give it as Features(values, scale)"
        )
