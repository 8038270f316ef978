"""The galleries that a server has: those that a program gave it, named folders, and a folder of galleries."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from facesieve.engines import resolve
from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.service.limits import Refusal
from facesieve.sieve import Engine

_NEW_NAME = re.compile(r"[^\W_]([\w.-]{0,62}[^\W_])?")


class Galleries:
    """`given` stay their owner's. The rest open when they are first used, each with a `new_engine()`.

    Only one thread at a time may open, close, create or delete.
    """

    def __init__(
        self,
        given: Mapping[str, Gallery] | None = None,
        folders: Sequence[Path] = (),
        readonly: bool = False,
        new_engine: Callable[[], Engine] = lambda: resolve("auto"),
    ) -> None:
        self._given = dict(given or {})
        self._readonly = readonly
        self._new_engine = new_engine
        self._opened: dict[str, Gallery] = {}
        self._named: dict[str, Path] = {}
        self._parent: Path | None = None
        for folder in folders:
            self._take(folder)

    def names(self) -> list[str]:
        inside = _galleries_in(self._parent) if self._parent else []
        return list(dict.fromkeys([*self._given, *self._named, *inside]))

    def open(self, name: str) -> Gallery | None:
        if name in self._given:
            return self._given[name]
        if name not in self._opened and name in self.names():
            path = self._named.get(name) or self._in_parent(name)
            self._keep(name, lambda engine: Gallery.open(path, self._readonly, engine))
        return self._opened.get(name)

    def warm_up(self) -> None:
        """Open them all, and compile the kernels or fill the cards."""
        for name in self.names():
            if (gallery := self.open(name)) is not None:
                gallery.search(np.ones(gallery.dim), 1)

    def create(self, name: str, **settings: Any) -> None:
        self._check_may_change(name)
        if not _NEW_NAME.fullmatch(name):
            raise InputError("a gallery's name is up to 64 letters and digits, with - _ or . between them")
        path = self._in_parent(name)
        if os.path.lexists(path):
            raise Refusal(409, "there is already a gallery of that name")
        self.close(name)  # in case one was deleted by hand
        self._keep(name, lambda engine: Gallery.create(path, **settings, engine=engine))

    def delete(self, name: str) -> None:
        self._check_may_change(name)
        if name not in self.names():
            raise Refusal(404, "there is no such gallery")
        self.close(name)
        Gallery.destroy(self._in_parent(name))

    def close(self, name: str | None = None) -> None:
        """Close one gallery, or all. Their next use opens whatever is in their folders by then."""
        for each in list(self._opened) if name is None else [name]:
            if (gallery := self._opened.pop(each, None)) is not None:
                gallery.close()
                gallery.engine.close()

    def _keep(self, name: str, opening: Callable[[Engine], Gallery]) -> None:
        engine = self._new_engine()
        try:
            self._opened[name] = opening(engine)
        except BaseException:
            engine.close()
            raise

    def _take(self, folder: Path) -> None:
        name = Path(os.path.abspath(folder)).name  # noqa: PTH100 - a link keeps its own name
        if Gallery.exists(folder):
            if name in self._named:
                raise InputError(
                    "two folders have the same name, which is their URL: serve one through a link"
                )
            self._named[name] = folder
        elif not (folder.is_dir() and (_galleries_in(folder) or not _visible(folder))):
            raise InputError(
                f"{folder} is not a gallery, a folder of galleries or an empty folder",
                shell="`facesieve add` makes a gallery",
            )
        elif self._parent:
            raise InputError(f"only one folder of galleries can be served, not {self._parent} and {folder}")
        else:
            self._parent = folder
        if self._parent and (twins := self._named.keys() & _galleries_in(self._parent)):
            raise InputError(f"two folders have the same name, which is their URL: {min(twins)}")

    def _in_parent(self, name: str) -> Path:
        assert self._parent is not None
        return self._parent / name

    def _check_may_change(self, name: str) -> None:
        if self._readonly:
            raise Refusal(409, "the server is read-only")
        if not self._parent or name in self._given or name in self._named:
            raise Refusal(409, "galleries come and go only within a served folder: `facesieve serve FOLDER`")


def _visible(folder: Path) -> list[Path]:
    return sorted(x for x in folder.iterdir() if not x.name.startswith(".") and x.name != "lost+found")


def _galleries_in(folder: Path) -> list[str]:
    return [each.name for each in _visible(folder) if Gallery.exists(each)]
