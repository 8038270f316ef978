"""The two tokens: one that may do everything, and one that may only search."""

import hmac
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from facesieve.client.wire import TOKEN
from facesieve.errors import InputError
from facesieve.formats.files import new_files
from facesieve.service.limits import Refusal

VARIABLES = "FACESIEVE_TOKEN", "FACESIEVE_SEARCH_TOKEN"
FILES = "token", "search-token"


@dataclass(frozen=True, repr=False)
class Tokens:
    full: str
    search: str | None = None

    def __post_init__(self) -> None:
        for token in (self.full, self.full if self.search is None else self.search):
            if len(token) < 16 or not TOKEN.fullmatch(token):
                raise InputError(
                    "a token needs 16 or more printable ASCII characters and no spaces: "
                    "`openssl rand -hex 32` makes one"
                )
        if self.full == self.search:
            raise InputError("the search token is the same as the full token, so it could write")

    @classmethod
    def find(cls, folder: Path) -> tuple["Tokens", list[str]]:
        """The tokens and where they are: in the environment, or else in files, which are made if missing."""
        full, search = (os.environ.get(name, "").strip() for name in VARIABLES)
        if full:
            return cls(full, search or None), [f"${name}" for name in VARIABLES[: 1 + bool(search)]]
        first, second = (folder / name for name in FILES)
        places = [str(first), f"${VARIABLES[1]}" if search else str(second)]
        return cls(_kept(first), search or _kept(second)), places

    def check(self, authorization: str, needs_full: bool) -> None:
        scheme, _, token = authorization.partition(" ")
        given = token.strip().encode() if scheme.lower() == "bearer" else b""
        if hmac.compare_digest(given, self.full.encode()):
            return
        if not (self.search and hmac.compare_digest(given, self.search.encode())):
            raise Refusal(401, "the token is missing or wrong: send it as `Authorization: Bearer TOKEN`")
        if needs_full:
            raise Refusal(403, "a search token cannot write or read rows back")


def _kept(path: Path) -> str:
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with new_files([path]) as (file,):
            file.write(secrets.token_hex(32).encode() + b"\n")
    if path.stat().st_mode & 0o077:
        raise InputError(f"other users have access to {path}: delete it to get a new token, or chmod 600 it")
    return path.read_text("utf-8-sig", "replace").strip()
