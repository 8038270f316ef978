"""The database: the committed state, the last patch, and an index from ids and subjects to rows.

It holds only numbers and hashes, because SQLite cannot promise to erase what it has once stored.
"""

import json
import secrets
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import orjson

from facesieve.errors import StorageError
from facesieve.gallery.labels import Name

FORMAT = 1
_APPLICATION = int.from_bytes(b"FSIV", "big")
ROW_MASK = 2**31 - 1  # an entry of the index is hash << 31 | row
FIELDS = ("ids", "subjects")
PATCH_WORDS = 9
_BATCH = 1 << 16


def _token() -> str:
    return secrets.token_hex(8)


@dataclass
class State:
    """All that a commit decides. docs/storage.md describes each field."""

    dim: int
    dtype: str | None
    metric: str
    s: float
    c: float
    model: str | None
    rounds: bool
    id_type: str | None = None
    subject_type: str | None = None
    has_scale: bool = False
    has_offset: bool = False
    rescaled: bool = False
    next_id: int = 0
    next_id_follows_given: bool = False
    generation: int = 0
    stem: str = field(default_factory=_token)
    salt: str = field(default_factory=_token)
    rows: int = 0
    removed: int = 0
    text: int = 0
    text_erased: int = 0
    groups: int = 0
    patches: int = 0
    updates: int = 0
    centre: str | None = None
    founders: int = 0
    founders_removed: int = 0
    segments: Sequence[Sequence[int]] = ()

    def emptied(self) -> "State":
        """The next generation: the same settings, new files and no rows."""
        counters = ("rows", "removed", "text", "text_erased", "groups", "founders", "founders_removed")
        fresh = replace(self, generation=self.generation + 1, stem=_token(), centre=None, segments=())
        vars(fresh).update(dict.fromkeys(counters, 0))
        return fresh


def create(database: sqlite3.Connection) -> None:
    database.executescript(f"""
        PRAGMA auto_vacuum = FULL;
        BEGIN;
        PRAGMA application_id = {_APPLICATION};
        PRAGMA user_version = {FORMAT};
        CREATE TABLE state (json TEXT NOT NULL, crc INTEGER NOT NULL);
        CREATE TABLE patch (words BLOB NOT NULL, crc INTEGER NOT NULL);
        CREATE TABLE ids (entry INTEGER PRIMARY KEY);
        CREATE TABLE subjects (entry INTEGER PRIMARY KEY);
        COMMIT;
    """)


def read(
    database: sqlite3.Connection, folder: object, needs_patch: Callable[[State], object] = lambda state: True
) -> tuple[State, np.ndarray]:
    """The last commit's state, and the last patch, or else an empty one."""
    database.execute("BEGIN")
    ((version,),), ((application,),) = (
        database.execute(f"PRAGMA {name}").fetchall() for name in ("user_version", "application_id")
    )
    if application != _APPLICATION:
        raise StorageError(f"the catalogue of {folder} is empty, damaged or not a gallery's")
    if version != FORMAT:
        raise StorageError(
            f"{folder} has format {version}, and this facesieve reads format {FORMAT}: upgrade facesieve"
        )
    found = database.execute("SELECT CAST(json AS BLOB), crc FROM state").fetchall()
    if not found:
        raise StorageError(f"{folder} is not a whole gallery: whatever was making it has not finished")
    state = State(**json.loads(_checked(found[0], folder)))
    found = database.execute("SELECT * FROM patch ORDER BY rowid").fetchall() if needs_patch(state) else []
    patch = np.frombuffer(b"".join(_checked(piece, folder) for piece in found), np.int64)
    return state, patch.reshape(-1, PATCH_WORDS)


def size(database: sqlite3.Connection) -> int:
    return _one(database, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def fault(database: sqlite3.Connection) -> str | None:
    """The first damage that SQLite finds in its own pages."""
    verdict = _one(database, "PRAGMA integrity_check(1)")
    return None if verdict == "ok" else " ".join(verdict.split())


def write_state(database: sqlite3.Connection, state: State) -> None:
    text = json.dumps(vars(state))
    database.execute(
        "REPLACE INTO state (rowid, json, crc) VALUES (1, ?, ?)", (text, zlib.crc32(text.encode()))
    )


def write_patch(database: sqlite3.Connection, patch: np.ndarray) -> None:
    database.execute("DELETE FROM patch")
    for start in range(0, len(patch), _BATCH):
        words = patch[start : start + _BATCH].tobytes()
        database.execute("INSERT INTO patch VALUES (?, ?)", (words, zlib.crc32(words)))


def hashes(names: Sequence[Name]) -> np.ndarray:
    """The entry that each name would have in row 0. Names that collide are told apart by their records."""
    return np.fromiter(map(zlib.crc32, map(str.encode, map(str, names))), np.int64, len(names)) << 31


def read_entries(database: sqlite3.Connection, field: str, wanted: np.ndarray, one_each: bool) -> np.ndarray:
    """The entries with the `wanted` hashes."""
    match = f"entry BETWEEN value AND value + {ROW_MASK}"
    query = (
        f"SELECT group_concat((SELECT entry FROM {field} WHERE {match} LIMIT 1)) FROM json_each(?)"
        if one_each
        else f"SELECT group_concat(entry) FROM json_each(?) CROSS JOIN {field} ON {match}"
    )
    return _select(database, query, wanted)


def missing_entries(database: sqlite3.Connection, field: str, entries: np.ndarray) -> np.ndarray:
    return _select(
        database, f"SELECT group_concat(value) FROM json_each(?) WHERE value NOT IN {field}", entries
    )


def write_entries(database: sqlite3.Connection, field: str, dropped: np.ndarray, added: np.ndarray) -> None:
    for batch in _batches(dropped):
        database.execute(f"DELETE FROM {field} WHERE entry IN (SELECT value FROM json_each(?))", (batch,))
    for batch in _batches(added):
        database.execute(f"INSERT INTO {field} SELECT value FROM json_each(?)", (batch,))


def _one(database: sqlite3.Connection, query: str, *values: Any) -> Any:
    return database.execute(query, values).fetchall()[0][0]  # an unfinished query would keep its lock


def _select(database: sqlite3.Connection, query: str, numbers: np.ndarray) -> np.ndarray:
    found = [_one(database, query, batch) for batch in _batches(numbers)]
    return np.array(orjson.loads(f"[{','.join(filter(None, found))}]"), np.int64)


def _batches(numbers: np.ndarray) -> Iterator[str]:
    """Numbers as JSON lists, which SQLite takes several times faster than one parameter at a time."""
    for start in range(0, len(numbers), _BATCH):
        yield orjson.dumps(numbers[start : start + _BATCH], option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _checked(found: tuple[bytes, int], folder: object) -> bytes:
    data, crc = found
    if not isinstance(data, bytes) or zlib.crc32(data) != crc:
        raise StorageError(f"the catalogue of {folder} is damaged: a checksum does not match")
    return data
