"""A write in the making.

It appends past the committed rows, where no one looks. What must change in place it only describes, in a
patch, which is carried out once the write is committed.
"""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from facesieve.errors import InputError
from facesieve.gallery import labels
from facesieve.gallery.catalogue import FIELDS, PATCH_WORDS, State
from facesieve.gallery.checksums import feature_sums, label_sums
from facesieve.gallery.labels import Chunk
from facesieve.gallery.marks import NO_TAGS, EncodedTags, encode_tags
from facesieve.gallery.pending import Pending
from facesieve.gallery.records import BLANK, END, JSON, MARKS, SUM
from facesieve.gallery.snapshot import NONE, Snapshot, distinct, room, segment_name
from facesieve.gallery.store import PULSE, UNFINISHED, Store
from facesieve.sieve import FOUNDERS, MAX_ROWS, choose_centre
from facesieve.sieve.segment import GRAIN
from facesieve.standard import Features, as_features, convert

# A line of a patch: the row, its new live flag, group and span, and the old record, which is to be zeroed.
ROW, LIVE, GROUP, SPAN, OLD = 0, 1, 2, slice(3, 7), slice(7, 9)
_FOUNDERS_EACH = 4  # the most rows that one subject may give to the centre
_PAGE_OUT = 1 << 16  # rows that a long write keeps mapped


class Draft(Snapshot):
    def __init__(self, store: Store, state: State, earlier: Snapshot | None = None) -> None:
        """Go on from `earlier`, or with none, begin a generation from an empty `state`."""
        self.store, self.state, self.fresh = store, replace(state), earlier is None
        self.first = state.rows
        self.written: set[str] = set()  # buffers to flush
        self.patches: list[np.ndarray] = []
        self.dropped: dict[str, list[np.ndarray]] = {field: [] for field in FIELDS}
        self.added = {field: Pending() for field in FIELDS}
        self.changed, self.replaces_files = False, self.fresh
        if self.fresh:
            for column in self.used():
                self._grow(self.name(column), room(0))
        super().__init__(store, self.state, earlier)

    def add(self, chunk: Chunk, replace: bool = False) -> np.ndarray:
        """Append rows and return their ids."""
        features = as_features(chunk.features)
        count = len(features)
        given = [features, *(labels.per_row(getattr(chunk, what), count, what) for what in Chunk._fields[1:])]
        check_model(self.state, features)
        if features.dim != self.state.dim:
            self.space.check(features, first=self.state.rows - self.first)
        if self.state.rows + count > MAX_ROWS:
            raise InputError(f"a gallery holds at most {MAX_ROWS} rows")
        goal, step = self.state.rows + count, self.piece()
        pieces = (
            Chunk(*(x if x is None else x[at : at + step] for x in given)) for at in range(0, count, step)
        )
        ids = [self._add(piece, replace, goal) for piece in pieces]
        return np.concatenate(ids) if ids else self.id_array(NONE)

    def copy(self, source: Snapshot) -> None:
        """Fill an empty draft with the live rows of a gallery that has the same settings and salt."""
        renumbered = np.append(0, source.groups_in_use()).cumsum(dtype=np.int32)
        self.state.groups = int(renumbered[-1])
        for rows in source.pieces():
            features, spans = source.features(rows), source.spans[rows]  # the first verifies the labels too
            numbers, groups = source.ids[rows], renumbered[source.groups[rows]]
            marks = spans[:, JSON] - spans[:, MARKS]
            spans = self._append_text(source.whole_records(spans), marks, numbers, groups)
            added = self._append(features, numbers, groups, spans, len(source))
            for field in FIELDS:
                self.added[field].runs.append(self.entries_of(field, added))  # no one looks these up

    def remove(self, ids: Any, subjects: Any) -> int:
        """Remove the rows with these ids and those of these subjects, and count them."""
        asked = [(field, x) for field, x in zip(FIELDS, (ids, subjects), strict=True) if x is not None]
        rows = distinct(np.hstack([self.find(field, self.checked(field, x))[0] for field, x in asked]))
        self._remove(rows)
        return len(rows)

    def update(self, ids: Any, subjects: Any, tags: Any) -> None:
        rows = self.rows_of("ids", ids)
        if len(distinct(rows)) < len(rows):
            raise InputError("an id is given twice")
        given = labels.per_row(subjects, len(rows), "subjects"), labels.per_row(tags, len(rows), "tags")
        if len(rows):
            self._update(rows, *given)

    def _remove(self, rows: np.ndarray) -> None:
        state = self.state
        for start in range(0, len(rows), self.piece()):
            some = rows[start : start + self.piece()]
            for field in FIELDS:
                self.dropped[field].append(self.entries_of(field, some))
            self._patch(some, False, 0, 0)
        state.removed += len(rows)
        state.founders_removed += int((rows < state.founders).sum())
        if state.next_id_follows_given and state.next_id - 1 in self.ids[rows]:
            # The counter would give the removed id away.
            state.next_id, state.next_id_follows_given = 1 << state.next_id.bit_length(), False

    def _update(self, rows: np.ndarray, subjects: Any, tags: Any) -> None:
        self.verify(rows)
        old, groups = self.records(rows), self.groups[rows]
        ids, old_subjects = old.field("ids"), old.field("subjects")
        encoded = self._tags(old.field("tags") if tags is None else tags, len(rows), 0)
        if subjects is not None:
            subjects, groups = self._subjects(subjects, len(rows), 0)
            self.dropped["subjects"].append(self.entries_of("subjects", rows))
            self._index("subjects", rows, subjects)
        spans = self._append_records(ids, subjects or old_subjects, encoded, self.ids[rows], groups)
        self._patch(rows, True, groups, spans)
        self.state.updates += 1

    def review_centre(self, incoming: Features | None = None, goal: int = 0) -> None:
        """Choose the centre from the rows that are here now, and write them again if it has moved.

        `incoming` are the features of the last rows, if they are not in a segment yet.
        """
        state, stored = self.state, len(self.rows)
        rows = np.arange(0, state.rows, max(1, state.rows // (16 * FOUNDERS)))
        rows = rows[self.live[rows]]
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        groups = self.groups[rows]
        rows = np.sort(
            rows[(groups == 0) | (np.arange(len(rows)) - groups.searchsorted(groups) < _FOUNDERS_EACH)]
        )
        centre, state.founders, state.founders_removed = np.zeros(state.dim), 0, 0
        if len(rows) >= FOUNDERS:
            rows = rows[np.arange(FOUNDERS) * len(rows) // FOUNDERS]
            parts = [self.rows.read(rows[rows < stored])]
            parts += [] if incoming is None else [incoming[rows[rows >= stored] - stored]]
            centre, state.founders = choose_centre(self.space, Features.concatenate(parts)), state.rows
        self._begin()
        # Two samples of the same crowd round differently in about one place in fourteen.
        tolerance = state.dim // 8 if state.centre and state.founders else 0
        if np.count_nonzero(centre != self.centre()) <= tolerance:
            return
        earlier = Snapshot(self.store, replace(state), self)
        state.centre, state.segments = centre.tobytes().hex() if centre.any() else None, ()
        self.replaces_files = self.replaces_files or stored > 0
        self._map_features()
        for start in range(0, stored, self.piece()):
            rows = np.arange(start, min(stored, start + self.piece()))
            self._append_features(earlier.features(rows), max(goal, stored))
            erase_features(self, rows[~self.live[rows]])

    def _add(self, piece: Chunk, replace: bool, goal: int) -> np.ndarray:
        features, ids, subjects, tags = piece
        state, count, first = self.state, len(features), self.state.rows - self.first
        features = self._features(features, first)
        encoded = self._tags(tags, count, first)
        subjects, groups = self._subjects(subjects, count, first)
        ids = self._new_ids(count) if ids is None else self._given_ids(ids, first, replace)

        strings = state.id_type == "str"
        numbers = np.zeros(count, np.int64) if strings else np.asarray(ids, np.int64)
        spans = self._append_records(ids if strings else [None] * count, subjects, encoded, numbers, groups)
        rows = self._append(features, numbers, groups, spans, goal)
        self._index("ids", rows, ids)
        if groups.any():
            self._index("subjects", rows, subjects)
        return np.array(ids, object) if strings else numbers

    def _append(
        self, features: Features, ids: np.ndarray, groups: np.ndarray, spans: np.ndarray, goal: int
    ) -> np.ndarray:
        """Write rows whose records are written, and return their numbers. `goal` rows are coming in all."""
        state, start = self.state, self.state.rows
        self._extend(len(features), 0)
        for column, values in (("live", np.True_), ("groups", groups), ("ids", ids), ("spans", spans)):
            if values.any():  # the rest is zero already
                getattr(self, column)[start:] = values
                self.written.add(self.name(column))
        if not state.founders and state.rows >= max(FOUNDERS, 1 << start.bit_length()):
            self.review_centre(features, goal)
        self._append_features(features, goal)
        return np.arange(start, state.rows)

    def _features(self, features: Features, first: int) -> Features:
        """`features` as they will be stored."""
        state = self.state
        if state.dtype is None:
            state.dtype = features.dtype.name
            self._map_features()
        self.space.check(features, first=first)
        if features.dtype != self.space.dtype:
            features = convert(features, self.space.dtype, exact=not state.rounds, first=first)
            self.space.check(features, f"once rounded to {state.dtype}, row", first)
        state.model = state.model or features.model
        if features.scale is not None:
            state.has_scale, state.rescaled = True, state.rescaled or bool((features.scale != 1).any())
        if features.offset is not None:
            state.has_offset, state.rescaled = True, state.rescaled or bool(features.offset.any())
        return features

    def _tags(self, tags: Any, count: int, first: int) -> list[EncodedTags]:
        return [NO_TAGS] * count if tags is None else encode_tags(tags, self.state.salt.encode(), first)

    def _subjects(self, given: Any, count: int, first: int) -> tuple[list[Any], np.ndarray]:
        """Checked subjects, and the group of each."""
        if given is None:
            return [None] * count, np.zeros(count, np.int32)
        state = self.state
        subjects, state.subject_type = labels.names(
            given, "subject", state.subject_type, first, optional=True
        )
        known: dict[Any, int] = {None: 0}
        for one_each in (True, False):  # a subject may have millions of rows, and one is nearly always enough
            rows, found = self.find("subjects", list(set(subjects) - known.keys()), one_each)
            known.update(zip(found, self.groups[rows].tolist(), strict=True))
        new = [subject for subject in dict.fromkeys(subjects) if subject not in known]
        known.update(zip(new, range(state.groups + 1, state.groups + 1 + len(new)), strict=True))
        state.groups += len(new)
        return subjects, np.array([known[subject] for subject in subjects], np.int32)

    def _new_ids(self, count: int) -> np.ndarray:
        state = self.state
        if state.id_type == "str":
            raise InputError("the gallery's ids are strings, so each row needs one")
        if state.next_id + count > 2**63:
            raise InputError("there are no integers left above the gallery's ids, so each row needs an id")
        state.id_type, state.next_id, state.next_id_follows_given = "int", state.next_id + count, False
        return np.arange(count) + (state.next_id - count)

    def _given_ids(self, given: Any, first: int, replace: bool) -> list[Any]:
        state = self.state
        ids, state.id_type = labels.names(given, "id", state.id_type, first)
        rows, found = self.find("ids", ids)
        if len(set(ids)) < len(ids) or (len(rows) and (not replace or rows[-1] >= self.first)):
            held = dict(zip(found, (rows - self.first).tolist(), strict=True))
            for row, id in enumerate(ids, first):
                if held.get(id, -1) >= 0:
                    raise InputError(f"row {row} has the id {id!r}, as row {held[id]} does")
                if id in held and not replace:
                    raise InputError(
                        f"row {row} has the id {id!r}, which is taken: remove it, or ask to replace it"
                    )
                held[id] = row
        if len(rows):
            self._remove(rows)
        if state.id_type == "int" and max(ids) >= state.next_id:
            state.next_id, state.next_id_follows_given = max(ids) + 1, True
        return ids

    def _append_records(
        self,
        ids: Any,
        subjects: list[Any],
        tags: list[EncodedTags],
        numbers: np.ndarray,
        groups: np.ndarray,
    ) -> np.ndarray:
        if ids[0] is None and not groups.any() and tags.count(NO_TAGS) == len(tags):
            return self._append_text([], 0, numbers, groups)
        marks = np.array([len(marks) for marks, _ in tags])
        return self._append_text(_records(ids, subjects, tags), marks, numbers, groups)

    def _append_text(
        self, records: list[bytes], marks: Any, ids: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        """Write a record for each row or for none, with `marks` bytes of marks, and return the spans."""
        spans, start = np.zeros((len(ids), 4), np.int64), self.state.text
        if records:
            sizes = np.fromiter(map(len, records), np.int64, len(ids))
            spans[:, END] = start + np.cumsum(sizes)
            spans[:, MARKS] = spans[:, END] - sizes
            spans[:, JSON] = spans[:, MARKS] + marks
            self._extend(0, int(sizes.sum()))
            self.text[start : self.state.text] = b"".join(records)
            self.written.add(self.name("text"))
        if self.store.durable:
            spans[:, SUM] = label_sums(records, 1, ids, groups, marks)
        return spans

    def _append_features(self, features: Features, goal: int) -> None:
        state = self.state
        while len(features):
            *full, (id, capacity, length) = state.segments or [(0, 0, 0)]
            if length == capacity:
                # Segments double while they are small, and then grow by a quarter, to waste little disk.
                stored, full = len(self.rows), list(state.segments)
                capacity = max(goal - stored, min(stored, 1 << 14), stored // 4)
                id, capacity, length = secrets.randbits(63), -(-capacity // GRAIN) * GRAIN, 0
                self._grow(segment_name(id), self._segment_size(capacity))
            part, features = features[: capacity - length], features[capacity - length :]
            state.segments = [*full, (id, capacity, length + len(part))]
            self._map_features()
            segment = self.rows.segments[-1]
            segment.write(length, part)
            if self.store.durable:
                indices = np.arange(length, length + len(part))
                self.sums(segment)[indices] = feature_sums(segment, indices)
            self.written.add(segment_name(id))
            if (length + len(part)) // _PAGE_OUT > length // _PAGE_OUT:
                self.store.page_out(segment_name(id), self._segment_size(capacity))

    def _patch(self, rows: np.ndarray, live: bool, groups: Any, spans: Any) -> None:
        self._begin()
        patch = np.empty((len(rows), PATCH_WORDS), np.int64)
        patch[:, ROW], patch[:, LIVE], patch[:, GROUP], patch[:, SPAN] = rows, live, groups, spans
        patch[:, OLD] = old = self.spans[rows][:, [MARKS, END]]
        self.state.text_erased += int(np.diff(old).sum())
        self.patches.append(patch)

    def _index(self, field: str, rows: np.ndarray, names: Any) -> None:
        self.added[field].add(self.entries_of(field, rows, names))

    def _entries(self, field: str, wanted: np.ndarray, one_each: bool) -> np.ndarray:
        committed = super()._entries(field, wanted, one_each) if self.first else NONE
        return np.concatenate([committed, self.added[field].find(wanted, one_each)])

    def _extend(self, rows: int, text: int) -> None:
        self._begin()
        before = self.used()
        self.state.rows, self.state.text = self.state.rows + rows, self.state.text + text
        for column, used in self.used().items():
            if room(used) > room(before[column]):
                self._grow(self.name(column), room(used))
        self._map_labels()

    def _grow(self, name: str, size: int) -> None:
        self._begin()
        self.store.grow(name, size)
        self.written.add(name)

    def _begin(self) -> None:
        if not self.changed:
            self.changed, self.store.pulse[UNFINISHED] = True, 1
            self.store.flush([PULSE])


def _records(ids: Any, subjects: Any, tags: list[EncodedTags]) -> list[bytes]:
    """Each row's marks, then the JSON `[id, subject, tags]`. A row with none of the three has no record."""
    parts = zip(map(orjson.dumps, ids), map(orjson.dumps, subjects), tags, strict=True)
    records = [b"%b[%b,%b,%b]" % (marks, id, subject, text) for id, subject, (marks, text) in parts]
    return [b"" if record == BLANK else record for record in records]


def check_model(state: State, features: Features) -> None:
    if features.model and state.model and features.model != state.model:
        raise InputError(
            f"these features come from the model {features.model!r}, and the gallery's from {state.model!r}"
        )


def erase_features(snapshot: Snapshot, rows: np.ndarray) -> list[str]:
    """Zero all that some rows have in segments, and return the names of those buffers."""
    names = []
    for segment, _, indices in snapshot.rows.locate(rows):
        segment.erase(indices)
        snapshot.sums(segment)[indices] = 0
        names.append(segment_name(segment.id))
    return names
