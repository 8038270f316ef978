"""One state of a gallery, as arrays over its store, and the ways to read it."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from facesieve.errors import StorageError, UnknownIdError
from facesieve.gallery import catalogue, labels
from facesieve.gallery.catalogue import ROW_MASK, State
from facesieve.gallery.checksums import feature_sums, label_sums
from facesieve.gallery.labels import Chunk
from facesieve.gallery.records import END, JSON, MARKS, SUM, Records
from facesieve.gallery.store import Store
from facesieve.native.jit import frozen
from facesieve.sieve import Rows, Segment
from facesieve.standard import Features, Space

COLUMNS = {"live": np.dtype("?"), "groups": np.dtype("i4"), "ids": np.dtype("i8"), "spans": np.dtype("4i8")}
NONE = np.empty(0, np.int64)

_space = lru_cache(64)(Space)


class Snapshot:
    """Later appends never show in it. Later patches do, so it is only read under one of the store's locks."""

    live: np.ndarray  # bool (rows,): false once removed
    groups: np.ndarray  # int32 (rows,): one number for each subject, and 0 for none
    ids: np.ndarray  # int64 (rows,), or zeros if the ids are strings, which are in the records
    spans: np.ndarray  # int64 (rows, 4)
    patches: list[np.ndarray] | tuple[()] = ()  # changes yet to be made in place, so `live` is out of date

    def __init__(self, store: Store, state: State, earlier: "Snapshot | None" = None) -> None:
        self.store, self.state = store, state
        self._parts: dict[int, tuple[Segment, np.ndarray]] = {} if earlier is None else earlier._parts
        self._map_labels()
        self._map_features()

    def __len__(self) -> int:
        return self.state.rows - self.state.removed

    def name(self, column: str) -> str:
        return f"{self.state.stem}.{column}"

    def sizes(self) -> dict[str, int]:
        """The bytes of each of the state's buffers."""
        sizes = {self.name(column): room(used) for column, used in self.used().items()}
        return sizes | {segment_name(id): self._segment_size(size) for id, size, _ in self.state.segments}

    def used(self) -> dict[str, int]:
        used = {column: dtype.itemsize * self.state.rows for column, dtype in COLUMNS.items()}
        return used | {"text": self.state.text}

    def sums(self, segment: Segment) -> np.ndarray:
        """The stored checksums of a segment's rows, which follow it in its buffer."""
        return self._parts[segment.id][1]

    def piece(self) -> int:
        """How many rows to handle at a time: enough for all cores, in some tens of megabytes."""
        return min(1 << 14, (1 << 23) // self.state.dim)

    def pieces(self) -> Iterator[np.ndarray]:
        """The numbers of all the live rows, few enough at a time that copies of them stay in the cache."""
        step = self.piece() // 4
        for start in range(0, self.state.rows, step):
            if len(rows := start + np.flatnonzero(self.live[start : start + step])):
                yield rows

    def records(self, rows: np.ndarray) -> Records:
        if not self.state.text:
            return Records(len(rows))
        return Records.copy(self._bytes, frozen(self.spans), rows)

    def whole_records(self, spans: np.ndarray) -> list[bytes]:
        """The records at `spans`, with their marks; or no records, if all are empty."""
        text = self.text
        bounds = zip(*spans[:, [MARKS, END]].T.tolist(), strict=True) if spans[:, END].any() else ()
        return [text[start:stop] for start, stop in bounds]

    def groups_in_use(self) -> np.ndarray:
        """For each group number from 1 on, whether a row has it."""
        used = np.zeros(self.state.groups + 1, bool)
        for start in range(0, self.state.rows if self.state.groups else 0, self.piece()):
            used.put(self.groups[start : start + self.piece()], True, "clip")
        return used[1:]

    def values(self, field: str, rows: np.ndarray) -> list[Any]:
        """The "ids" or the "subjects" of some rows."""
        if field == "ids" and self.state.id_type != "str":
            return self.ids[rows].tolist()
        return self.records(rows).field(field)

    def id_array(self, rows: np.ndarray) -> np.ndarray:
        return np.array(self.values("ids", rows), object) if self.state.id_type == "str" else self.ids[rows]

    def features(self, rows: np.ndarray) -> Features:
        self.verify(rows)
        stored, state = self.rows.read(rows), self.state
        features = Features(np.ascontiguousarray(stored.values), model=state.model)
        features.scale = stored.scale if state.has_scale else None
        features.offset = stored.offset if state.has_offset else None
        return features

    def chunk(self, rows: np.ndarray) -> Chunk:
        features, records = self.features(rows), self.records(rows)
        return Chunk(features, self.id_array(rows), records.field("subjects"), records.field("tags"))

    def find(self, field: str, names: Sequence[Any], one_each: bool = False) -> tuple[np.ndarray, list[Any]]:
        """The live rows that have one of these checked ids or subjects, and which each has.

        With `one_each`, it looks at only one row for each hash, and so may miss a name.
        """
        rows, indexed = NONE, names
        if field == "ids" and self.state.id_type == "int":  # an id that is its row's number has no entry
            numbers = np.array(names, np.int64)
            own = (numbers >= 0) & (numbers < self.state.rows)
            own[own] = (self.ids[numbers[own]] == numbers[own]) & self.live[numbers[own]]
            rows, indexed = numbers[own], names if self.patches else numbers[~own].tolist()
        if indexed:
            found = self._entries(field, distinct(catalogue.hashes(indexed)), one_each) & ROW_MASK
            rows = np.append(rows, found[found < self.state.rows])
        rows, wanted = distinct(rows[self.live[rows]]), set(names)
        held = self.values(field, rows)
        if wanted.issuperset(held):  # no hashes collided
            return rows, held
        return rows[[name in wanted for name in held]], [name for name in held if name in wanted]

    def checked(self, field: str, given: Any) -> list[Any]:
        """Ids or subjects as a user gave them, to be looked up."""
        kind = self.state.id_type if field == "ids" else self.state.subject_type
        return labels.names(labels.listed(given, field), field[:-1], kind)[0]

    def rows_of(self, field: str, given: Any) -> np.ndarray:
        """The row of each id, in order, or all the rows of the subjects. Each must be there."""
        names = self.checked(field, given)
        rows, found = self.find(field, names)
        places = dict(zip(found, rows.tolist(), strict=True))
        try:
            ordered = [places[name] for name in names]
        except KeyError as error:
            raise UnknownIdError(f"the gallery has no {field[:-1]} {error.args[0]!r}") from None
        return np.array(ordered, np.int64) if field == "ids" else rows

    def entries_of(self, field: str, rows: np.ndarray, names: Sequence[Any] | None = None) -> np.ndarray:
        """What the index holds for some rows, in order. `names` stand in for their ids or subjects."""
        if field == "ids" and self.state.id_type == "int":
            rows, names = rows[self.ids[rows] != rows], None
        elif field == "subjects" and names is None:
            rows = rows[self.groups[rows] != 0]
        elif names is not None and None in names:
            rows, names = rows[[name is not None for name in names]], [x for x in names if x is not None]
        return np.sort(catalogue.hashes(self.values(field, rows) if names is None else names) | rows)

    def damage(self, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """(file, rows) for those of `rows` whose checksums do not match."""
        if not self.store.durable:
            return
        spans, live = self.spans[rows], self.live.view(np.uint8)[rows]
        marks = spans[:, JSON] - spans[:, MARKS]
        sums = label_sums(self.whole_records(spans), live, self.ids[rows], self.groups[rows], marks)
        if (bad := sums != spans[:, SUM]).any():
            yield self.name("*"), rows[bad]
        for segment, places, indices in self.rows.locate(rows):
            if (bad := feature_sums(segment, indices) != self.sums(segment)[indices]).any():
                yield segment_name(segment.id), rows[places][bad]

    def verify(self, rows: np.ndarray) -> None:
        for file, bad in self.damage(rows):
            raise StorageError(
                f"row {bad[0]} is damaged in {self.store.path}/{file}: `facesieve check` lists all damage"
            )

    def _entries(self, field: str, wanted: np.ndarray, one_each: bool) -> np.ndarray:
        return self.store.query(catalogue.read_entries, field, wanted, one_each)

    def _map_labels(self) -> None:
        buffers = {column: self.store.map(self.name(column), room(n)) for column, n in self.used().items()}
        for column, dtype in COLUMNS.items():
            setattr(self, column, np.frombuffer(buffers[column], dtype, self.state.rows))
        self.text = buffers["text"]
        self._bytes = frozen(np.frombuffer(self.text, np.uint8, self.state.text))

    def _map_features(self) -> None:
        state, known, self._parts = self.state, self._parts, {}
        self.space = _space(state.dim, state.dtype or "float64", state.metric, state.s, state.c)
        for id, capacity, _ in state.segments:
            self._parts[id] = known.get(id) or self._map_segment(id, capacity)
        segments = [segment for segment, _ in self._parts.values()]
        self.rows = Rows(self.space, segments, [length for *_, length in state.segments])

    def _map_segment(self, id: int, capacity: int) -> tuple[Segment, np.ndarray]:
        buffer = self.store.map(segment_name(id), self._segment_size(capacity))
        sums = np.frombuffer(buffer, np.int64, capacity, Segment.size(self.space, capacity))
        return Segment(self.space, self.centre(), capacity, buffer, id), sums

    def centre(self) -> np.ndarray:
        return (
            np.frombuffer(bytes.fromhex(self.state.centre)) if self.state.centre else np.zeros(self.state.dim)
        )

    def _segment_size(self, capacity: int) -> int:
        return Segment.size(self.space, capacity) + 8 * capacity


def segment_name(id: int) -> str:
    return f"{id:016x}.segment"


def room(used: int) -> int:
    """The size of a column's buffer: `used` rounded up to three significant bits, and to whole pages."""
    step = max(4096, 1 << max(0, used.bit_length() - 3))
    return max(1, -(-used // step)) * step


def merged(runs: list[np.ndarray]) -> np.ndarray:
    numbers = np.concatenate([NONE, *runs])
    numbers.sort()
    return numbers


def distinct(numbers: np.ndarray) -> np.ndarray:
    """`np.unique`, which in numpy 2 takes many times as long."""
    numbers = np.sort(numbers)
    return np.delete(numbers, np.flatnonzero(numbers[1:] == numbers[:-1])) if len(numbers) > 1 else numbers


def ranges(starts: np.ndarray, counts: np.ndarray, step: int = 1) -> np.ndarray:
    """`counts[i]` numbers from each `starts[i]` on, all in one array."""
    return np.repeat(starts - step * (np.cumsum(counts) - counts), counts) + step * np.arange(counts.sum())
