"""`facesieve add` to a served gallery."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facesieve.cli.output import progress
from facesieve.cli.photos import Photos, are_photos, is_lone
from facesieve.errors import InputError

if TYPE_CHECKING:
    from facesieve.client import RemoteGallery
    from facesieve.formats.photo_files import Photo

_AT_ONCE = 6  # photos; enough to keep a small server's cores busy, and few enough for one token's budget


def post_photos(
    gallery: RemoteGallery,
    photos: Photos,
    paths: Sequence[Path],
    subject: str | None,
    replace: bool,
    tags: dict[str, Any],
) -> int:
    """Have the server embed and add each photo that it lacks, and return the number of new rows."""
    from facesieve.photos.enrol import file_tags, numbered_rows
    from facesieve.photos.pipeline import ahead

    if not are_photos(*paths):
        raise InputError("only photos can be added to a URL: add files of features on the server's machine")
    if photos.model or photos.detector or photos.provider:
        raise InputError("the server embeds these photos, so --model, --detector and --provider do not apply")
    if gallery.photo_model is None:
        raise InputError("the server has no model for photos: start it with --model")
    lone = is_lone(paths)
    wanted = photos.lacking(gallery, photos.named(paths, subject, kept=True), lone, replace, tags)
    numbered = numbered_rows(gallery.ids if replace else ())

    def post(photo: Photo) -> int | InputError:
        owner = None if photos.face == "all" else photo.subject
        try:
            own = file_tags(Path(photo.path)) | tags
            ids = gallery.add(Path(photo.path), photo.id, owner, own, replace, face=photos.face)
        except InputError as error:
            return error
        if replace and (gone := {photo.id, *numbered.get(photo.id, ())} - set(ids)):
            gallery.remove(sorted(gone))  # the faces that it no longer has
        return len(ids)

    added = 0
    with progress("Posting") as show:
        for done, (photo, result) in enumerate(zip(wanted, ahead(post, wanted, _AT_ONCE), strict=True), 1):
            if isinstance(result, InputError):
                photos.on_fault(lone)(photo, result.explain("shell"))
            else:
                added += result
            show(done / len(wanted))
    return added
