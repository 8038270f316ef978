"""Photos as rows: ids, subjects, and tags that lead back to the face."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from facesieve.errors import InputError
from facesieve.formats import Hints, Source
from facesieve.formats.chunks import joined
from facesieve.formats.photo_files import Photo
from facesieve.gallery import Chunk, Gallery
from facesieve.photos.description import sha256
from facesieve.photos.pipeline import Choice, Pipeline
from facesieve.standard import Features

Skip = Callable[[Photo, str], None]

_CHUNK = 128  # photos; about the most that an interruption loses


class PhotoSource(Source):
    """Rows for `photos`, tagged with photo, sha256 and box.

    `skip` hears of each photo that gives no row, and why; `seen` is shown each that does.
    """

    def __init__(
        self,
        path: Path,
        photos: Sequence[Photo],
        pipeline: Pipeline,
        face: Choice,
        skip: Skip,
        seen: Callable[[Chunk], None],
    ) -> None:
        self._rows = self._each(photos, pipeline, face, skip, seen)
        super().__init__(path)

    def _read(self, hints: Hints) -> Iterator[Chunk]:
        if not (rows := list(islice(self._rows, _CHUNK))):
            raise InputError(f"{self.path}: no photo could be used")
        while rows:
            yield joined(rows)
            rows = list(islice(self._rows, _CHUNK))

    def _each(
        self,
        photos: Sequence[Photo],
        pipeline: Pipeline,
        face: Choice,
        skip: Skip,
        seen: Callable[[Chunk], None],
    ) -> Iterator[Chunk]:
        scanned = pipeline.scan([photo.path for photo in photos], face)
        for done, (photo, found) in enumerate(zip(photos, scanned, strict=True), 1):
            self.done = done / len(photos)
            if found.problem or not _is_text(photo.id):
                skip(photo, found.problem or "its name is not UTF-8: rename it")
                continue
            count, path = len(found.boxes), str(Path(photo.path).absolute())
            tags = {"sha256": sha256(path)} | ({"photo": path} if _is_text(path) else {})
            rows = Chunk(
                Features(found.features, model=pipeline.embedder.model),
                [photo.id] if count == 1 else [f"{photo.id}#{place + 1}" for place in range(count)],
                # Only one face in a photo can be its folder's subject, and nothing says which.
                [None if face == "all" else photo.subject] * count,
                [tags | {"box": " ".join(f"{each:.4f}" for each in box)} for box in found.boxes],
            )
            seen(rows)
            yield rows


def still_to_add(gallery: Gallery, photos: Sequence[Photo], skip: Skip) -> list[Photo]:
    """The photos whose ids `gallery` lacks. `skip` hears of each whose id it holds for something else."""
    wanted, numbered = [], _numbered(gallery.ids)
    for photo in photos:
        if not (held := [photo.id] if photo.id in gallery else numbered.get(photo.id)):
            wanted.append(photo)
        elif not os.access(photo.path, os.R_OK):
            skip(photo, "it cannot be read")
        elif gallery.lookup(held[:1]).tags[0].get("sha256") != sha256(photo.path):
            # With no subject, it is more likely another person's 1.jpg than a new version of the same.
            advice = "--replace replaces it" if photo.subject else "--subject NAME keeps the two apart"
            skip(photo, f"the gallery holds a different photo as {held[0]}: {advice}")
    return wanted


def add_photos(gallery: Gallery, chunks: Iterable[Chunk], replace: bool) -> int:
    """A write for each chunk. To `replace` a photo also erases the faces that it no longer has."""
    before, count = _numbered(gallery.ids if replace else ()), 0
    for chunk in chunks:
        count += gallery.add_chunks([chunk], replace)
        if replace:
            photos = [*chunk.ids, *_numbered(chunk.ids)]
            rows = {row for photo in photos for row in (photo, *before.get(photo, ()))}
            gallery.remove(rows - set(chunk.ids))
    return count


def _numbered(ids: Iterable[Any]) -> dict[str, list[str]]:
    """The ids of each photo that has several faces. Some may have been erased, so they cannot be guessed."""
    rows = defaultdict(list)
    for each in ids:
        if isinstance(each, str) and "#" in each:
            photo, _, place = each.rpartition("#")
            if photo and place.isdigit():
                rows[photo].append(each)
    return rows


def _is_text(name: str) -> bool:
    """Python spells the stray bytes of a file's name as lone surrogates, which cannot be stored."""
    return not any("\ud800" <= each <= "\udfff" for each in name)
