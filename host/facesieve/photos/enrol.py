"""Photos as rows: ids, subjects, and tags that lead back to the face."""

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
from facesieve.photos.pipeline import Choice, Found, Pipeline
from facesieve.standard import Features

Skip = Callable[[Photo, str], None]

_CHUNK = 128  # photos; about the most that an interruption loses
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}  # of a data set


class PhotoSource(Source):
    """Rows for `photos`.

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
            if found.error or not _is_text(photo.id):
                skip(
                    photo, found.error.explain("shell") if found.error else "its name is not UTF-8: rename it"
                )
                continue
            count = len(found.boxes)
            rows = Chunk(
                Features(found.features, model=pipeline.embedder.model),
                [photo.id] if count == 1 else [f"{photo.id}#{place + 1}" for place in range(count)],
                # Only one face in a photo can be its folder's subject, and nothing says which.
                [None if face == "all" else photo.subject] * count,
                face_tags(file_tags(Path(photo.path)), found),
            )
            seen(rows)
            yield rows


def file_tags(path: Path) -> dict[str, Any]:
    """What leads back to a photo."""
    tags: dict[str, Any] = {"sha256": sha256(path), "modified": int(path.stat().st_mtime)}
    if _is_text(str(path.absolute())):
        tags["photo"] = str(path.absolute())
    return tags


def face_tags(of_file: dict[str, Any], found: Found) -> list[dict[str, Any]]:
    """For each face, the tags `of_file` and its own place in that photo."""
    tags = of_file | ({"turns": found.turns} if found.turns else {})
    return [tags | {"box": " ".join(f"{each:.4f}" for each in box)} for box in found.boxes]


def folder_of_people(photos: Sequence[Photo]) -> str | None:
    """A subject that is more likely a folder of people, as `train` is in train/Ana/1.jpg."""
    folders = defaultdict(set)  # each subject's that hold photos
    for photo in photos:
        folders[photo.subject].add(photo.id.rpartition("/")[0])
    for subject, own in folders.items():
        if subject is None or subject in own:
            continue
        only_subject = folders.keys() <= {subject, None}
        if subject.casefold() in _SPLITS or (only_subject and len(own) > 1):
            return subject
    return None


def add_photos(gallery: Gallery, chunks: Iterable[Chunk], replace: bool) -> int:
    """A write for each chunk. To `replace` a photo also erases the faces that it no longer has."""
    before, count = numbered_rows(gallery.ids if replace else ()), 0
    for chunk in chunks:
        count += gallery.add_chunks([chunk], replace)
        if replace:
            photos = [*chunk.ids, *numbered_rows(chunk.ids)]
            rows = {row for photo in photos for row in (photo, *before.get(photo, ()))}
            gallery.remove(rows - set(chunk.ids))
    return count


def numbered_rows(ids: Iterable[Any]) -> dict[str, list[str]]:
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
