"""The state: all that a commit decides. Replacing its file is the commit."""

from __future__ import annotations

import json
import secrets
import zlib
from dataclasses import dataclass, field, replace
from functools import lru_cache

from facesieve.errors import StorageError
from facesieve.standard import Space

FORMAT = 2

_space = lru_cache(64)(Space)


def new_token() -> str:
    return secrets.token_hex(8)


@dataclass(frozen=True)
class State:
    # The settings, and what the rows so far have settled.
    dim: int
    dtype: str | None  # None until the first row, unless it was named
    metric: str
    s: float
    c: float
    model: str | None
    rounds: bool  # whether the type was named, so that features are rounded to it
    id_type: str | None = None  # "int" or "str"
    subject_type: str | None = None
    has_scale: bool = False  # whether a row has been given one
    has_offset: bool = False
    rescaled: bool = False  # whether a row has been given any other than 1 and 0
    next_id: int = 0
    next_id_follows_given: bool = False  # whether it is one above an id that a user gave
    salt: str = field(default_factory=new_token)  # the key of the tags' marks
    identity: str = field(default_factory=new_token)  # a saved copy has another
    version: int = 0  # commits so far
    added_at: float = 0.0  # Unix time of the last add
    erased_until: float = 0.0  # no row that a user has removed was added later than this

    # One generation of files. A compaction begins the next.
    generation: int = 0
    stem: str = field(default_factory=new_token)  # in its files' names
    rows: int = 0  # removed ones included
    segments: tuple[int, ...] = ()  # the capacity of each
    groups: int = 0  # the highest number that a subject has been given
    text: int = 0  # bytes
    text_erased: int = 0
    marks: int = 0
    removed: int = 0  # entries in the log of removed rows
    removed_crc: int = 0
    updates: int = 0  # entries in the log of updated rows
    updates_crc: int = 0
    removed_before: int = 0  # the logs' lengths before this commit, which must erase what follows them
    updates_before: int = 0

    sketch: str | None = None  # in the names of the axes' and the sketches' files
    removed_at_fit: int = 0
    misfits: int = 0  # rows added since the fit that do not suit the axes

    @property
    def space(self) -> Space:
        return _space(self.dim, self.dtype or "float64", self.metric, self.s, self.c)

    def next_generation(self) -> State:
        """The same settings, with new files and no rows."""
        names = list(vars(self))
        settings = {name: getattr(self, name) for name in names[: names.index("generation")]}
        return State(**settings, generation=self.generation + 1)

    def can_follow(self, earlier: State) -> bool:
        """False for another gallery's state, and for a backup's that has been put in this one's place."""
        if self.identity != earlier.identity or self.version <= earlier.version:
            return self == earlier
        if self.stem != earlier.stem:
            return self.generation > earlier.generation
        return (
            self.rows >= earlier.rows and self.removed >= earlier.removed and self.updates >= earlier.updates
        )

    def encode(self) -> bytes:
        """A line of JSON, and a line with its CRC-32. Every later format will keep that frame."""
        line = json.dumps({"format": FORMAT} | vars(self)).encode()
        return b"%b\n%08x\n" % (line, zlib.crc32(line))

    @classmethod
    def decode(cls, data: bytes, folder: object) -> State:
        line, _, crc = data.partition(b"\n")
        if crc != b"%08x\n" % zlib.crc32(line):
            raise StorageError(f"the state of {folder} is damaged: its checksum does not match")
        fields = json.loads(line)
        found = fields.pop("format")
        if found != FORMAT:
            raise StorageError(
                f"{folder} has format {found}, and this facesieve reads up to {FORMAT}: upgrade facesieve"
            )
        return replace(cls(**fields), segments=tuple(fields["segments"]))
