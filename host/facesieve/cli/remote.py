"""A served gallery as a command's GALLERY. A URL stays text, because `Path` would change it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from click import BadParameter

from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.client import RemoteGallery


class Url(str):
    """An argument that names a served gallery."""


def path_or_url(argument: str) -> Path | Url:
    return Url(argument) if argument.lower().startswith(("http://", "https://")) else Path(argument)


def path(argument: str) -> Path:
    """For an argument that must be on this machine."""
    place = path_or_url(argument)
    if isinstance(place, Url):
        raise BadParameter("it takes no URL: name a file or a folder on this machine")
    return place


def is_url(place: object) -> TypeGuard[Url]:
    return isinstance(place, Url)


def connected(url: Url) -> RemoteGallery:
    """The token comes only from the environment: a local server's own files are not for other servers."""
    from facesieve.client import connect

    if not (token := os.environ.get("FACESIEVE_TOKEN")):
        raise InputError("a served gallery needs one of its server's tokens in $FACESIEVE_TOKEN")
    return connect(url, token)
