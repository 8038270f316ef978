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


class Photo(NamedTuple):
    path: str
    id: str
    subject: str | None = None


def find_photos(path: str | os.PathLike[str], subject: str | None = None) -> list[Photo]:
    """One photo, or those under a folder, in order of name.

    A photo's id is its path within the folder, and its subject the first folder of that path. With
    `subject`, they are as if the photos lay in a folder of that name.
    """
    root, photos, others = Path(path), [], []
    if not root.exists():
        raise InputError(f"{root}: no such file or folder")
    for file in _files(root, ()) if root.is_dir() else [root]:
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
    return photos


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back up
        return
    for entry in sorted(folder.iterdir()):
        if not entry.name.startswith("."):
            yield from _files(entry, (*above, real)) if entry.is_dir() else [entry]
