"""The audit log: a line of JSON for each write, export of features and refusal.

A subject appears only as a pseudonym, which is a keyed hash of its name. Whoever has the key can ask about a
name, but the log alone shows none.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from facesieve.errors import StorageError
from facesieve.gallery.labels import Name, clean_name
from facesieve.service.tokens import kept_secret

_OUTCOMES = {200: "done", 401: "refused", 403: "refused", 413: "refused", 429: "refused"}


class Event(NamedTuple):
    token: str | None  # its name; None for a request with no valid token
    gallery: str | None
    operation: str
    status: int


class AuditLog:
    """The log at `path`, by default in the tokens' `folder`, where its key is kept.

    The file is opened for each line, so it may be rotated at any time.
    """

    def __init__(self, folder: Path, path: str | os.PathLike[str] | None = None) -> None:
        self.path = Path(path) if path else folder / "audit.jsonl"
        self.key_path = folder / "audit-key"
        self._repeats: Counter[Event] = Counter()

    def open(self) -> None:
        """Make the key and the file if they are missing, or say why that cannot be done."""
        self.pseudonyms(["anyone"])
        self._append(b"")

    def pseudonyms(self, subjects: Iterable[Name | None]) -> list[str]:
        """One for each different subject. 7 and "7" share theirs, as typed text cannot tell them apart."""
        names = {clean_name(str(each)) for each in set(subjects) if each is not None}
        hashes = (hashlib.blake2b(name.encode(), digest_size=8, key=self._key) for name in names)
        return sorted(each.hexdigest() for each in hashes)

    def record(self, event: Event, **details: Any) -> None:
        now = datetime.now(timezone.utc).isoformat(timespec="milliseconds")
        entry = {"time": now, **event._asdict(), "outcome": _OUTCOMES.get(event.status, "failed"), **details}
        self._append(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))

    def record_refusal(self, event: Event) -> None:
        """Anyone can cause these, so after the first of a kind the rest are only counted, until `flush`."""
        if event in self._repeats:
            self._repeats[event] += 1
        else:
            self._repeats[event] = 0
            self.record(event)

    def flush(self) -> None:
        repeats, self._repeats = self._repeats, Counter()
        for event, count in repeats.items():
            if count:
                self.record(event, repeats=count)

    def entries(self, subject: Name | None = None, gallery: str | None = None) -> Iterator[dict[str, Any]]:
        """The entries about a subject or a gallery, or all, oldest first.

        Each has the number of its `line`, and a count in place of its pseudonyms.
        """
        wanted = None if subject is None else self.pseudonyms([subject])[0]
        homes = set()  # the subject's galleries, whose deletion is about the subject too
        for entry in self._lines(wanted):
            pseudonyms = entry.get("subjects", [])
            if wanted in pseudonyms:
                homes.add(entry["gallery"])
            elif wanted and not (entry["operation"] == "delete" and entry["gallery"] in homes):
                continue
            if gallery in (None, entry["gallery"]):
                yield entry | ({"subjects": len(pseudonyms)} if "subjects" in entry else {})

    def _lines(self, pseudonym: str | None) -> Iterator[dict[str, Any]]:
        """Every entry, or with a `pseudonym` at least those that have it and the deletions of galleries."""
        if not self.path.exists():  # it has just been rotated
            return
        wanted = (pseudonym or "").encode()
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and (wanted in line or b'"delete"' in line):
                    try:
                        yield {"line": number} | orjson.loads(line)
                    except (orjson.JSONDecodeError, TypeError):
                        yield {"line": number, "gallery": None, "operation": None, "outcome": "unreadable"}

    @cached_property
    def _key(self) -> bytes:
        return hashlib.sha256(kept_secret(self.key_path).encode()).digest()

    def _append(self, line: bytes) -> None:
        try:
            with open(self.path, "ab", opener=_private) as file:
                file.write(line)
        except OSError as error:
            raise StorageError(f"the audit log {self.path} cannot be written: {error.strerror}") from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
