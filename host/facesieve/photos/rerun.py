"""What to do with each photo when a folder is added to a gallery that has rows already.

A photo that the gallery lacks is either new, or one whose row was erased. The gallery keeps no trace of who
was erased, only a time: no erased row was added after `erased_until`. So a file from after that time is new,
and an older one is added only on request.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from facesieve.formats.photo_files import Photo
from facesieve.gallery import Gallery
from facesieve.photos.description import sha256
from facesieve.photos.enrol import Skip, numbered_rows

_COPYING = 3600  # seconds that are allowed between two files' dates when a folder is copied
_MAY_BE_ERASED = "it may show someone who was erased: delete it, or add it with --include-erased"


class Sorted(NamedTuple):
    wanted: list[Photo]
    held: list[list[str]]  # the ids of each photo that the gallery holds already


def sort_out(
    gallery: Gallery, photos: Sequence[Photo], skip: Skip, replace: bool, erased_until: float
) -> Sorted:
    """Which of `photos` to add, and which are held. `skip` hears of the rest, and why.

    An `erased_until` of 0 means that nobody was erased, or that the user wants them back.
    """
    numbered = numbered_rows(gallery.ids)
    wanted, held = [], []
    doubtful = {}  # the dates of the photos that could bring a face back
    new_after = erased_until
    for photo in photos:
        rows = [photo.id] if photo.id in gallery else numbered.get(photo.id, [])
        tags = gallery.lookup(rows[:1]).tags[0] if rows else {}
        try:
            status = Path(photo.path).stat()
            unchanged = bool(rows) and tags.get("sha256") == sha256(photo.path)
        except OSError as error:
            skip(photo, error.strerror or "it cannot be read")
            continue
        date = min(status.st_mtime, status.st_ctime)  # a camera's clock may have put the first in the future

        # A copy or a restore can give every file a new date. The photos that are held show when that was.
        if unchanged and tags.get("modified") != int(status.st_mtime) and date > erased_until:
            new_after = max(new_after, date + _COPYING)

        if not rows or replace:
            wanted.append(photo)
            if photo.id not in rows:  # a group photo too, since some of its faces may have been erased
                doubtful[photo] = date
        elif unchanged:
            held.append(rows)
        else:
            # With no subject, it is more likely another person's 1.jpg than a new version of the same.
            advice = "--replace replaces it" if photo.subject else "--subject NAME keeps the two apart"
            skip(photo, f"the gallery holds a different photo as {rows[0]}: {advice}")

    old = {photo: date for photo, date in doubtful.items() if erased_until and date <= new_after}
    for photo in old:
        skip(photo, _MAY_BE_ERASED)
    return Sorted([photo for photo in wanted if photo not in old], held)
