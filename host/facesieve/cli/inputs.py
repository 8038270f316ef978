"""Where paths become features and galleries. It loads Numba, so commands import it when they run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from numba.core import event

from facesieve.cli import remote
from facesieve.cli.output import note, progress
from facesieve.cli.photos import Photos, are_photos
from facesieve.engines import resolve
from facesieve.errors import InputError
from facesieve.formats import Hints, Source
from facesieve.formats.chunks import retyped
from facesieve.gallery import BaseGallery, Chunk, Gallery


class _Compiling(event.Listener):
    """Numba starts a compilation only when its cache has no answer."""

    said = False

    def on_start(self, _: Any) -> None:
        if not self.said:
            note("Compiling for this CPU. That takes some seconds, the first time only.")
        self.said = True

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _Compiling())


def read(path: Path, hints: Hints, photos: Photos | None = None, **how: Any) -> Source:
    """The one place where a command's input becomes features."""
    return photos.queries(path, **how) if photos and are_photos(path) else Source(path, hints)


def tracked(source: Source, verb: str, beside_results: bool = False) -> Iterator[Chunk]:
    """The chunks of `source`, with a progress bar."""
    with progress(f"{verb} {source.path.name}", beside_results) as show:
        for chunk in source:
            yield chunk
            show(source.done)


def settings_for(source: Source, **given: Any) -> dict[str, Any]:
    """The arguments of a new gallery for `source`: those `given`, or else those that its export recorded."""
    found: dict[str, Any] = {"dim": source.first.features.dim}
    if saved := source.settings:
        found |= {
            "dtype": saved.dtype if saved.rounds else None,
            "metric": saved.metric,
            "s": saved.s,
            "c": saved.c,
        }
    return found | {name: value for name, value in given.items() if value is not None}


def confirm(gallery: BaseGallery, **given: Any) -> None:
    """Raise if a setting that is `given` is not the gallery's."""
    for name, value in given.items():
        if value is not None and value != (own := getattr(gallery, name)):
            raise InputError(f"the gallery was made with --{name} {own}, which cannot change to {value}")


def fill(
    gallery: Gallery,
    sources: Iterable[Source],
    replace: bool = False,
    amend: Any = None,
    photos: bool = False,
) -> int:
    """Add all of `sources` as one write, or `photos` a chunk at a time. `amend` may change each chunk."""
    info, path, start, rows = gallery.info(), None, 0, 0
    kinds = [info.id_type, info.subject_type]

    def chunks() -> Iterator[Chunk]:
        nonlocal path, start, rows
        for source in sources:
            start = rows
            for chunk in tracked(source, "Reading"):
                path = source.path
                features, ids, subjects, tags = amend(chunk) if amend else chunk
                yield Chunk(features, retyped(ids, kinds[0]), retyped(subjects, kinds[1]), tags)
                path, rows = None, rows + len(features)

    try:
        with closing(chunks()) as stream:  # type: ignore[type-var]
            if not photos:
                return gallery.add_chunks(stream, replace)
            from facesieve.photos.enrol import add_photos

            return add_photos(gallery, stream, replace)
    except InputError as error:
        if path is None:  # a reader's error, which names its own file
            raise
        counting = f" (whose first row counts as {start})" if start else ""
        raise error.at(f"{path}{counting}") from None


def open_folder(path: Path, readonly: bool = True, engine: Any = "cpu") -> Gallery:
    locked = path.is_dir() and not os.access(path, os.X_OK)  # opening it will say so
    if not locked and not Gallery.exists(path):
        raise InputError(f"{path} is not a gallery's folder: `facesieve add` makes one")
    return Gallery.open(path, readonly, engine)


@contextmanager
def searchable(
    path: Any, hints: Hints, engine: str, xclbin: Path | None, photos: Any, **given: Any
) -> Iterator[Any]:
    """The gallery in a folder or at a URL, or one in memory for a file's features or some photos'."""
    with ExitStack() as stack:
        scanner = stack.enter_context(closing(resolve(engine, xclbin)))
        served = remote.is_url(path)
        if served or Gallery.exists(path):
            if asked := hints.labels or ", ".join(hints.columns().values()):
                raise InputError(f"{path} is a gallery with labels of its own, so {asked} cannot apply")
            gallery = stack.enter_context(
                remote.connected(path) if served else open_folder(path, engine=scanner)
            )
            confirm(gallery, **given)
        else:
            source = photos.rows([path]) if are_photos(path) else read(path, hints)
            gallery = stack.enter_context(Gallery(**settings_for(source, **given), engine=scanner))
            fill(gallery, [source])
        yield gallery
