"""A server's galleries, tokens and audit log."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from numpy.typing import DTypeLike

from facesieve.client.remote import RemoteGallery, connect
from facesieve.client.transport import Transport
from facesieve.client.wire import pack
from facesieve.gallery.labels import Name, listed
from facesieve.gallery.where import plain_where
from facesieve.standard.features import feature_dtype


class Admin:
    """The server at `url`, such as http://127.0.0.1:8165. The other arguments are those of `connect`."""

    def __init__(
        self, url: str, token: str, *, timeout: float = 60.0, cafile: str | os.PathLike[str] | None = None
    ) -> None:
        self._transport = Transport(url, token, timeout, cafile, gallery=False)
        self._connect = partial(connect, token=token, timeout=timeout, cafile=cafile)

    def __enter__(self) -> "Admin":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def galleries(self) -> list[str]:
        return self._transport.get("/galleries")

    def gallery(self, name: str) -> RemoteGallery:
        return self._connect(self._transport.url.rstrip("/") + _path("galleries", name))

    def create(
        self, name: str, dim: int | None = None, dtype: DTypeLike | None = None, **settings: Any
    ) -> RemoteGallery:
        """A new gallery, with the settings of `Gallery`. With no `dim`, it is for the server's model."""
        settings |= {"dim": dim, "dtype": None if dtype is None else feature_dtype(dtype).name}
        self._transport.call("PUT", _path("galleries", name), pack(settings), writes=True)
        return self.gallery(name)

    def delete(self, name: str) -> None:
        """Erase a gallery and its folder."""
        self._transport.call("DELETE", _path("galleries", name), writes=True)

    def add_token(
        self, name: str, role: str, galleries: Sequence[str] | None = None, where: Any = None, **limits: Any
    ) -> str:
        """Return a new token. A match token takes `max_distance` or `min_similarity`, `where` and `rate`."""
        message = limits | {
            "name": name,
            "role": role,
            "galleries": None if galleries is None else list(listed(galleries, "galleries")),
            "where": None if where is None else plain_where(where),
        }
        return self._transport.post("/tokens", message, writes=True)["token"]

    def tokens(self) -> list[dict[str, Any]]:
        return self._transport.get("/tokens")["tokens"]

    def remove_token(self, name: str) -> None:
        self._transport.call("DELETE", _path("tokens", name), writes=True)

    def audit(self, subject: Name | None = None, gallery: str | None = None) -> list[dict[str, Any]]:
        """The audit log's entries about a subject or a gallery, or all of them, oldest first."""
        entries, after = [], 0
        while after is not None:
            page = self._transport.get("/audit", subject=subject, gallery=gallery, after=after)
            entries += page["entries"]
            after = page["next"]
        return entries


def _path(kind: str, name: str) -> str:
    return f"/{kind}/{quote(name, safe='')}"
