"""Tokens: who may do what, to which galleries.

A named token is `NAME.SECRET`, and the file `tokens/NAME.json` holds its rights and its hash. The server
reads that one file for each request, so a token works as soon as it is added and stops when it is removed.
"""

import hashlib
import hmac
import os
import re
import secrets
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import orjson

from facesieve.client.wire import TOKEN
from facesieve.errors import InputError, StorageError, UnknownIdError
from facesieve.formats.files import new_files
from facesieve.gallery.base import distance_limit
from facesieve.gallery.storage.folder import flush_path
from facesieve.gallery.where import plain_where

Role = Literal["match", "read", "write", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # each may do all that those before it may

VARIABLE = "FACESIEVE_TOKEN"
USUAL_RATE = 120  # faces a minute, for a match token
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_SHORTEST = 16  # characters in an owner's token


@dataclass(frozen=True)
class Token:
    """A token's name and rights. The last four are for the match role alone."""

    name: str
    role: Role
    galleries: list[str] | None = None  # None for all, now and in future
    max_distance: float | None = None
    min_similarity: float | None = None
    where: dict[str, Any] | None = None
    rate: int | None = None  # faces a minute

    def has_role(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def covers(self, gallery: str) -> bool:
        return self.galleries is None or gallery in self.galleries


OWNER = Token("admin", "admin")


class Tokens:
    """The `owner`'s token, which may do everything, and the named tokens that are kept in `folder`."""

    def __init__(self, owner: str | None = None, *, folder: str | os.PathLike[str] | None = None) -> None:
        if owner is not None and (len(owner) < _SHORTEST or not TOKEN.fullmatch(owner)):
            raise InputError(
                f"a token needs {_SHORTEST} or more printable ASCII characters and no spaces: "
                "`openssl rand -hex 32` makes one"
            )
        self._owner = owner and _hash(owner)
        self.folder = Path(folder) if folder else usual_folder()
        self._named = self.folder / "tokens"

    @classmethod
    def for_server(cls, folder: Path | None) -> tuple["Tokens", str]:
        """The tokens, and where the owner's is: in the environment, or in a file that is made if missing."""
        if owner := os.environ.get(VARIABLE, "").strip():
            return cls(owner, folder=folder), f"${VARIABLE}"
        path = (folder or usual_folder()) / "token"
        return cls(kept_secret(path), folder=folder), str(path)

    def holder(self, secret: str) -> Token | None:
        """The token that `secret` is, if any."""
        digest = _hash(secret)
        if self._owner and hmac.compare_digest(digest, self._owner):
            return OWNER
        name, dot, _ = secret.partition(".")
        if dot and _NAME.fullmatch(name) and (found := self._read(name)):
            token, kept = found
            return token if hmac.compare_digest(digest, kept) else None
        return None

    def named(self) -> list[Token]:
        found = (self._read(path.stem) for path in sorted(self._named.glob("*.json")))
        return [each[0] for each in found if each]

    def add(self, token: Token) -> str:
        """Keep a new token, and return its secret, which is never available again."""
        rights = _checked(token)
        path = self._named / f"{token.name}.json"
        if token.name == OWNER.name or path.exists():
            raise InputError(f"there is already a token named {token.name}")
        for folder in (self.folder, self._named):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        secret = f"{token.name}.{secrets.token_hex(32)}"
        with new_files([path]) as (file,):
            file.write(orjson.dumps(rights | {"sha256": _hash(secret)}, option=orjson.OPT_APPEND_NEWLINE))
        return secret

    def remove(self, name: str) -> None:
        path = self._named / f"{name}.json"
        if not (_NAME.fullmatch(name) and path.exists()):
            raise UnknownIdError(f"there is no token named {name!r}")
        path.unlink()
        flush_path(self._named)  # or a power cut could bring the token back

    def _read(self, name: str) -> tuple[Token, str] | None:
        """A token and its hash."""
        try:
            with open(f"{self._named}/{name}.json", "rb", 0) as file:  # noqa: PTH123 - Path is slower
                text = file.read()
            if not text:  # its name has been claimed, and it is about to appear
                return None
            rights = orjson.loads(text)
            digest = rights.pop("sha256")
            return Token(**rights), digest
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise StorageError(
                f"the file of the token {name} is damaged, or belongs to another user: remove the token"
            ) from None


def usual_folder() -> Path:
    from click import get_app_dir

    return Path(get_app_dir("facesieve"))


def kept_secret(path: Path) -> str:
    """The secret in a private file, which is made if it is missing."""
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with new_files([path]) as (file,):
            file.write(secrets.token_hex(32).encode() + b"\n")
    if os.name == "posix" and path.stat().st_mode & 0o077:
        raise InputError(f"other users have access to {path}: chmod 600 it, or delete it to get a new one")
    return path.read_text("utf-8-sig", "replace").strip()


def _hash(secret: str) -> str:
    """A secret is random, unlike a password, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _checked(token: Token) -> dict[str, Any]:
    """The rights as they are stored."""
    if not _NAME.fullmatch(token.name):
        raise InputError("a token's name is up to 64 letters, digits, - and _, and starts with neither sign")
    if token.role not in ROLES:
        raise InputError(f"the role must be one of {', '.join(ROLES)}")
    rights = asdict(token)
    if token.role != "match":
        if any(rights[name] is not None for name in ("max_distance", "min_similarity", "where", "rate")):
            raise InputError("only a match token has a threshold, a filter or a rate")
        return rights

    if not abs(distance_limit("cosine", token.max_distance, token.min_similarity)) < float("inf"):
        raise InputError(
            "a match token needs a threshold",
            python="give max_distance or min_similarity",
            shell="give --max-distance or --min-similarity",
            http="give max_distance or min_similarity",
        )
    if token.rate is not None and token.rate < 1:
        raise InputError("the rate must be at least 1 face a minute")
    rights["rate"] = token.rate or USUAL_RATE
    rights["where"] = plain_where(token.where) if token.where else None
    return rights
