"""Which files are photos, and whose. This needs no extra, so that any command can ask."""

import os
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from facesieve.errors import InputError

PHOTO_ENDINGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"}
PHOTO_ENDINGS |= {".tif", ".tiff", ".bmp", ".gif", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".jpx"}
# Where systems and file servers keep deleted files, old versions and small copies. None of them is a person.
_NOT_PEOPLE = {"$recycle.bin", "recycler", "recycled", "recycle bin", "#recycle", "@recycle", "trash"}
_NOT_PEOPLE |= {"network trash folder", "lost+found", "system volume information", "__macosx"}
_NOT_PEOPLE |= {"#snapshot", "~snapshot", "@recently-snapshot", "@eadir", "@__thumb", "thumbs", "thumbnails"}


class Photo(NamedTuple):
    path: str
    id: str
    subject: str | None = None


def find_photos(path: str | os.PathLike[str], subject: str | None = None) -> list[Photo]:
    """One photo, or those under a folder, in order of name.

    A photo's id is its path within the folder, and its subject the first folder of that path. With
    `subject`, they are as if the photos lay in a folder of that name.
    """
    root = Path(path)
    photos, others = [], []
    bins: list[Path] = []
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    for file in _files(root, (), bins) if root.is_dir() else [root]:
        if file != root and file.suffix.lower() not in PHOTO_ENDINGS:
            others.append(str(file))
            continue
        # macOS and others spell one accented name with different code points.
        parts = [unicodedata.normalize("NFC", part) for part in file.relative_to(root).parts or [root.name]]
        parts = [subject, *parts] if subject else parts
        photos.append(Photo(str(file), "/".join(parts), parts[0] if parts[1:] else None))
    if not photos:
        raise InputError(f"{root}: this folder holds no photos")
    if others:
        warnings.warn(
            f"files not named as photos are left out: {len(others)}, such as {others[0]}", stacklevel=2
        )
    if bins:
        warnings.warn(
            f"recycle bins and thumbnails are left out: {len(bins)}, such as {bins[0]}", stacklevel=2
        )
    return photos


def _files(folder: Path, above: tuple[Path, ...], left_out: list[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up
        return
    for entry in sorted(folder.iterdir()):
        if entry.name.casefold() in _NOT_PEOPLE:
            left_out.append(entry)
        elif not entry.name.startswith("."):
            yield from _files(entry, (*above, real), left_out) if entry.is_dir() else [entry]
