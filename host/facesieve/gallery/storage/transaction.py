"""A write in the making: the rules for ids, subjects and types. `Appender` has the files' side of it."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery import labels
from facesieve.gallery.labels import Chunk, Name
from facesieve.gallery.marks import MARK, NO_TAGS, encode_tags
from facesieve.gallery.storage import lookup, records
from facesieve.gallery.storage.appender import Appender, Labelled
from facesieve.gallery.storage.erasure import joined_spans
from facesieve.gallery.storage.index import distinct, name_hashes
from facesieve.gallery.storage.layout import LABELS
from facesieve.gallery.storage.snapshot import Snapshot
from facesieve.gallery.storage.state import State
from facesieve.sieve import MAX_ROWS
from facesieve.standard import Features, convert


class Transaction(Appender):
    def add(self, chunk: Chunk, replace: bool = False) -> np.ndarray:
        """Append rows and return their ids. The chunk has `Features`, and tags for each row or for none."""
        features = chunk.features
        count = len(features)
        given = [labels.per_row(getattr(chunk, what), count, what) for what in ("ids", "subjects", "tags")]
        check_model(self.state, features)
        if features.dim != self.state.dim:
            self.state.space.check(features, first=self._added)
        if self.state.rows + count > MAX_ROWS:
            raise InputError(f"a gallery holds at most {MAX_ROWS} rows")

        ids = [np.empty(0, object if self.state.id_type == "str" else np.int64)]
        step = self.snapshot.piece
        for start in range(0, count, step):
            piece = slice(start, start + step)
            own = (None if each is None else each[piece] for each in given)
            ids.append(self._add(Chunk(features[piece], *own), replace))
        return np.concatenate(ids[1:] or ids)

    def remove(self, rows: np.ndarray) -> None:
        """Erase some live rows, each given once, at a user's wish."""
        if len(rows):
            self._remove(rows)
            self.set(erased_until=self.state.added_at)

    def relabel(self, rows: np.ndarray, subjects: Sequence[Any] | None, tags: Sequence[Any] | None) -> None:
        """Give some rows new subjects or tags, one each. None leaves them as they are."""
        if len(distinct(rows)) < len(rows):
            raise InputError("an id is given twice")
        step = self.snapshot.piece
        for start in range(0, len(rows), step):
            piece = slice(start, start + step)
            old = self.snapshot.records(rows[piece])
            labelled = self._labelled(
                old.rows,
                old.field("ids") if self.state.id_type == "str" else None,
                old.field("subjects") if subjects is None else subjects[piece],
                old.field("tags") if tags is None else tags[piece],
                start,
            )
            self.append_updates(rows[piece], labelled)

    def skip_ids_below(self, next_id: int) -> None:
        if next_id > self.state.next_id:
            self.begin()
            self.set(next_id=next_id, next_id_follows_given=True)

    def note_erasures(self, until: float) -> None:
        """Take over another gallery's `erased_until`. `added_at` follows, or a removal could lower it."""
        if until > self.state.erased_until:
            self.begin()
            self.set(erased_until=until, added_at=max(until, self.state.added_at))

    def copy_rows(self, source: Snapshot) -> None:
        """Fill a new generation with the live rows of the last. None of their labels need be decoded."""
        self.begin()
        in_use = lookup.group_sizes(source) > 0
        new_groups = np.append(0, np.cumsum(in_use))
        self.set(groups=int(new_groups[-1]))
        for rows in source.pieces():
            features = source.features(rows)
            heads, old = source.entries(rows)
            text = _gathered(source.text, old["text_start"], old["text_stop"])
            marks = _gathered(source.marks, old["marks_start"], old["marks_stop"])
            new = _laid_out(old["text_stop"] - old["text_start"], old["marks_stop"] - old["marks_start"])
            new["subject"] = old["subject"]
            new["group"] = new_groups[old["group"]]
            self.append_rows(features, heads["id"], Labelled(new, text, marks))

    @property
    def _added(self) -> int:
        """Errors number rows from the start of the write."""
        return self.state.rows - self.base.rows

    def _add(self, piece: Chunk, replace: bool) -> np.ndarray:
        count = len(piece.features)
        features = self._as_stored(piece.features)
        ids = self._new_ids(count) if piece.ids is None else self._given_ids(piece.ids, replace)
        strings = self.state.id_type == "str"
        labelled = self._labelled(count, ids if strings else None, piece.subjects, piece.tags, self._added)
        keys = lookup.id_keys(self.state, ids)
        self.append_rows(features, keys, labelled)
        self.set(added_at=max(time.time(), self.state.added_at))
        return np.array(ids, object) if strings else keys

    def _as_stored(self, features: Features) -> Features:
        self.set(dtype=self.state.dtype or features.dtype.name, model=self.state.model or features.model)
        state, first = self.state, self._added
        state.space.check(features, first=first)
        if features.dtype != state.space.dtype:
            features = convert(features, state.space.dtype, exact=not state.rounds, first=first)
            state.space.check(features, f"once rounded to {state.dtype}, row", first)
        scaled = features.scale is not None and (features.scale != 1).any()
        shifted = features.offset is not None and features.offset.any()
        self.set(rescaled=bool(state.rescaled or scaled or shifted))
        return features

    def _new_ids(self, count: int) -> np.ndarray:
        first = self.state.next_id
        if self.state.id_type == "str":
            raise InputError("the gallery's ids are strings, so each row needs one")
        if first + count > 2**63:
            raise InputError("there are no integers left above the gallery's ids, so each row needs an id")
        self.set(id_type="int", next_id=first + count, next_id_follows_given=False)
        return np.arange(count) + first

    def _given_ids(self, given: Sequence[Any], replace: bool) -> list[Any]:
        ids, id_type = labels.names(given, "id", self.state.id_type, self._added)
        self.set(id_type=id_type)
        taken = lookup.find(self.snapshot, "ids", ids)
        rows = taken.all_rows()
        if len(set(ids)) < len(ids) or (len(rows) and (not replace or rows[-1] >= self.base.rows)):
            self._refuse(ids, taken, replace)
        if len(rows):
            self._remove(rows)
        if id_type == "int" and max(ids) >= self.state.next_id:
            self.set(next_id=max(ids) + 1, next_id_follows_given=True)
        return ids

    def _refuse(self, ids: list[Name], taken: lookup.Found, replace: bool) -> None:
        """Raise for the first id that this write has had already, or that is taken and must stay."""
        holders = dict(zip(taken.names, (taken.rows - self.base.rows).tolist(), strict=True))
        for row, id in enumerate(ids, self._added):
            if holders.get(id, -1) >= 0:
                raise InputError(f"row {row} has the id {id!r}, as row {holders[id]} does")
            if id in holders and not replace:
                raise InputError(
                    f"row {row} has the id {id!r}, which is taken: remove it, or ask to replace it"
                )
            holders[id] = row
        self.snapshot.verify(taken.damaged, features_too=False)

    def _remove(self, rows: np.ndarray) -> None:
        state = self.state
        if state.next_id_follows_given and state.next_id - 1 in self.snapshot.heads["id"][rows]:
            # The counter would give the removed id away.
            self.set(next_id=1 << state.next_id.bit_length(), next_id_follows_given=False)
        self.append_removals(rows)

    def _labelled(self, count: int, ids: Any, subjects: Any, tags: Any, first: int) -> Labelled | None:
        """Check and encode some rows' labels. `ids` is None unless they are strings."""
        if ids is None and subjects is None and tags is None:
            return None
        encoded = [NO_TAGS] * count if tags is None else encode_tags(tags, self.state.salt.encode(), first)
        marks = [each for each, _ in encoded]
        if subjects is not None:
            subjects, kind = labels.names(subjects, "subject", self.state.subject_type, first, optional=True)
            self.set(subject_type=kind)
        absent = [None] * count
        lines = records.encode(ids or absent, subjects or absent, [text for _, text in encoded])

        entries = _laid_out(_lengths(lines), _lengths(marks) // MARK.itemsize)
        if subjects is not None:
            groups = self._groups(subjects)
            places = dict(zip(groups, range(len(groups)), strict=True))
            own = np.fromiter(map(places.get, subjects), np.int64, count)
            entries["group"] = np.array(list(groups.values()))[own]
            entries["subject"] = np.append(0, name_hashes(list(groups)[1:]))[own]
        return Labelled(
            entries, np.frombuffer(b"".join(lines), np.uint8), np.frombuffer(b"".join(marks), MARK)
        )

    def _groups(self, subjects: list[Name | None]) -> dict[Any, int]:
        """The group number of None, and then of each subject. A new subject gets a new one."""
        groups: dict[Any, int] = {None: 0}
        unknown: list[Any] = [subject for subject in dict.fromkeys(subjects) if subject is not None]
        for one_each in (True, False):  # a subject may have millions of rows, and one is nearly always enough
            found = lookup.find(self.snapshot, "subjects", unknown, one_each)
            groups.update(
                zip(found.names, self.snapshot.entries(found.rows)[1]["group"].tolist(), strict=True)
            )
            unknown = [subject for subject in unknown if subject not in groups]
        first = self.state.groups + 1
        groups.update(zip(unknown, range(first, first + len(unknown)), strict=True))
        self.set(groups=self.state.groups + len(unknown))
        return groups


def check_model(state: State, features: Features) -> None:
    if features.model and state.model and features.model != state.model:
        raise InputError(
            f"these features come from the model {features.model!r}, and the gallery's from {state.model!r}"
        )


def _lengths(items: list[bytes]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _laid_out(text_sizes: np.ndarray, mark_counts: np.ndarray) -> np.ndarray:
    """Labels whose records, and whose marks, follow one another from 0 on."""
    entries = np.zeros(len(text_sizes), LABELS)
    for part, sizes in (("text", text_sizes), ("marks", mark_counts)):
        entries[f"{part}_stop"] = stops = np.cumsum(sizes)
        entries[f"{part}_start"] = stops - sizes
    return entries


def _gathered(column: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    content, size = column.view(np.uint8).data, column.itemsize
    pieces = [content[start * size : stop * size] for start, stop in joined_spans(starts, stops)]
    return np.frombuffer(b"".join(pieces), column.dtype)
