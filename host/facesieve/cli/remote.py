"""A served gallery as a command's GALLERY."""

import os
from pathlib import Path
from typing import Any

from facesieve.errors import InputError


def is_url(path: Path) -> bool:
    return path.parts[:1] in (("http:",), ("https:",))


def refuse(path: Path) -> Path:
    """For the commands that need a gallery's files. `add` would make a folder named "http:"."""
    if is_url(path):
        raise InputError("only search, identify and track take a URL: run this on the gallery's own folder")
    return path


def connected(path: Path) -> Any:
    """The token comes only from the environment: a local server's own files are not for other servers."""
    from facesieve.client import connect

    if not (token := os.environ.get("FACESIEVE_TOKEN") or os.environ.get("FACESIEVE_SEARCH_TOKEN")):
        raise InputError("a served gallery needs one of its server's tokens in $FACESIEVE_TOKEN")
    return connect(str(path).replace(":/", "://", 1), token)  # Path has dropped a slash
