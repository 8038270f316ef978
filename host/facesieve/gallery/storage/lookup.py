"""From ids and subjects to rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from facesieve.errors import UnknownIdError
from facesieve.gallery import labels
from facesieve.gallery.labels import Name
from facesieve.gallery.storage.index import NO_ROWS, Index, distinct, name_hashes
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State


class Found(NamedTuple):
    rows: np.ndarray  # in order of insertion
    names: list[Name]  # which of the wanted ones each has
    damaged: np.ndarray  # rows that seem to have a wanted name, but whose labels fail their checksum

    def all_rows(self) -> np.ndarray:
        return np.sort(np.append(self.rows, self.damaged)) if len(self.damaged) else self.rows


def checked(snapshot: Snapshot, field: str, given: Any) -> list[Name]:
    """The "ids" or "subjects" that a user gave, as they would be stored."""
    kind = snapshot.state.id_type if field == "ids" else snapshot.state.subject_type
    return labels.names(labels.listed(given, field), field[:-1], kind)[0]


def id_keys(state: State, ids: Any) -> np.ndarray:
    """What the heads of rows with these ids hold."""
    return np.array(ids, np.int64) if state.id_type == "int" else name_hashes(ids)


def find(snapshot: Snapshot, field: str, names: Sequence[Name], one_each: bool = False) -> Found:
    """The live rows that have one of some checked "ids" or "subjects".

    With `one_each` it looks at only a few of each subject's rows, and so may miss a subject.
    """
    rows = _candidates(snapshot, field, names, one_each) if names else NO_ROWS
    if not len(rows):
        return Found(NO_ROWS, [], NO_ROWS)
    sound, damaged = rows, NO_ROWS
    if not snapshot.is_sound(rows, features_too=False):
        failing = snapshot.damage(rows, features_too=False).labels
        sound, damaged = rows[~failing], rows[failing]
    held = field_of(snapshot, field, sound)
    wanted = set(names)
    if not wanted.issuperset(held):  # hashes have collided, or a row has another subject by now
        sound = sound[[name in wanted for name in held]]
        held = [name for name in held if name in wanted]
    return Found(sound, held, damaged)


def rows_named(snapshot: Snapshot, field: str, given: Any) -> np.ndarray:
    """The rows of those ids or subjects that the gallery has, damaged ones included."""
    if given is None:
        return NO_ROWS
    return find(snapshot, field, checked(snapshot, field, given)).all_rows()


def rows_of_ids(snapshot: Snapshot, given: Any) -> np.ndarray:
    """The row of each id, in order. Each must be there."""
    ids = checked(snapshot, "ids", given)
    if snapshot.state.id_type == "int":
        numbers = np.array(ids, np.int64)
        if _at_own_row(snapshot, numbers).all():  # whoever reads the rows verifies them
            return numbers
    found = find(snapshot, "ids", ids)
    places = dict(zip(found.names, found.rows.tolist(), strict=True))
    try:
        return np.array([places[id] for id in ids], np.int64)
    except KeyError as error:
        snapshot.verify(found.damaged, features_too=False)
        raise UnknownIdError(f"the gallery has no id {error.args[0]!r}") from None


def rows_of_subjects(snapshot: Snapshot, given: Any) -> np.ndarray:
    """All the rows of some subjects, damaged ones included. Each subject must be there."""
    subjects = checked(snapshot, "subjects", given)
    found = find(snapshot, "subjects", subjects)
    held = set(found.names)
    for subject in subjects:
        if subject not in held:
            snapshot.verify(found.damaged, features_too=False)
            raise UnknownIdError(f"the gallery has no subject {subject!r}")
    return found.all_rows()


def field_of(snapshot: Snapshot, field: str, rows: np.ndarray) -> list[Any]:
    """The "ids", "subjects" or "tags" of any number of rows."""
    found = []
    for start in range(0, len(rows), snapshot.piece):
        found += snapshot.records(rows[start : start + snapshot.piece]).field(field)
    return found


def ids_of(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """The ids of any number of rows: int64, or objects for strings."""
    starts = range(0, max(1, len(rows)), snapshot.piece)
    return np.concatenate([snapshot.records(rows[at : at + snapshot.piece]).ids() for at in starts])


class Census(NamedTuple):
    hashes: np.ndarray  # of each subject, in order
    rows: np.ndarray  # for each hash, one of its subject's
    group_sizes: np.ndarray  # for each group number, from 1 on


_ROW_BITS = 31
_censuses: WeakKeyDictionary[Snapshot, Census] = WeakKeyDictionary()


def subjects_page(snapshot: Snapshot, after: Name | None, limit: int | None) -> list[tuple[Name, int]]:
    """Subjects with their numbers of rows. They go by hash, so a page decodes no names but its own."""
    census = _censuses.get(snapshot) or _censuses.setdefault(snapshot, _census(snapshot))
    last = None
    start = stop = 0
    if after is not None:
        (name,) = checked(snapshot, "subjects", [after])
        last = int(name_hashes([name])[0]), name
        start = int(census.hashes.searchsorted(last[0]))
        stop = int(census.hashes.searchsorted(last[0], "right"))
    stop += len(census.hashes) if limit is None else limit
    if stop < len(census.hashes):  # names settle the order among equal hashes, so take all of those
        stop = int(census.hashes.searchsorted(census.hashes[stop], "right"))

    rows = census.rows[start:stop]
    names = field_of(snapshot, "subjects", rows)
    counts = census.group_sizes[snapshot.groups[rows] - 1]
    page = sorted(zip(census.hashes[start:stop].tolist(), names, counts.tolist(), strict=True))
    return [(name, count) for key, name, count in page if last is None or (key, name) > last][:limit]


def group_sizes(snapshot: Snapshot) -> np.ndarray:
    """How many rows have each group number, from 1 on."""
    if not snapshot.state.groups:
        return NO_ROWS
    return np.bincount(snapshot.groups, minlength=snapshot.state.groups + 1)[1:]


def _census(snapshot: Snapshot) -> Census:
    sizes = group_sizes(snapshot)
    last_rows = np.zeros(len(sizes) + 1, np.int32)
    last_rows[snapshot.groups] = np.arange(snapshot.state.rows, dtype=np.int32)
    rows = last_rows[1:][sizes > 0]
    hashes = snapshot.column("subject")[rows].astype(np.int64)
    entries = np.sort(hashes << _ROW_BITS | rows)  # four times as fast as `argsort`
    return Census(entries >> _ROW_BITS, entries & (1 << _ROW_BITS) - 1, sizes)


def _candidates(snapshot: Snapshot, field: str, names: Sequence[Name], one_each: bool) -> np.ndarray:
    if field == "ids":
        keys = id_keys(snapshot.state, names)
        own = _at_own_row(snapshot, keys) if snapshot.state.id_type == "int" else np.zeros(len(keys), bool)
        rows = keys[own] if own.all() else np.append(keys[own], _id_index(snapshot).find(keys[~own]))
    else:
        rows = _subject_index(snapshot).find(name_hashes(names), one_each)
    rows = rows[rows < snapshot.state.rows]  # a later state may have extended the index
    return distinct(rows[snapshot.is_live(rows)])


def _at_own_row(snapshot: Snapshot, ids: np.ndarray) -> np.ndarray:
    """Which integer ids are their rows' own numbers, as default ids are. The index leaves those out."""
    own = (ids >= 0) & (ids < snapshot.state.rows)
    rows = ids[own]
    own[own] = (snapshot.heads["id"][rows] == rows) & snapshot.is_live(rows)
    return own


def _id_index(snapshot: Snapshot) -> Index:
    index = snapshot.indexes.get("ids", Index())
    if index.rows < snapshot.state.rows:
        keys = snapshot.heads["id"][index.rows :]
        rows = np.arange(index.rows, snapshot.state.rows, dtype=np.int32)
        if snapshot.state.id_type == "int":
            listed = keys != rows
            keys, rows = keys[listed], rows[listed]
        index = snapshot.indexes["ids"] = index.extended(keys, rows)._replace(rows=snapshot.state.rows)
    return index


def _subject_index(snapshot: Snapshot) -> Index:
    state = snapshot.state
    index = snapshot.indexes.get("subjects", Index())
    if index.rows >= state.rows and index.updates >= state.updates:
        return index
    added = snapshot.labels[index.rows :]
    named = np.flatnonzero(added["group"])
    index = index.extended(added["subject"][named], index.rows + named)
    updates = snapshot.new_labels[index.updates :]
    named = np.flatnonzero(updates["group"])
    index = index.extended(updates["subject"][named], snapshot.updated[index.updates :][named])
    index = snapshot.indexes["subjects"] = index._replace(rows=state.rows, updates=state.updates)
    return index
