"""`facesieve add` to a gallery's folder."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from facesieve.cli import inputs
from facesieve.cli.photos import Photos, are_photos
from facesieve.errors import InputError
from facesieve.formats import Hints
from facesieve.gallery import Chunk, Gallery
from facesieve.gallery.storage.opening import delete_abandoned, new_folder
from facesieve.gallery.tags import merged_tags
from facesieve.standard import Features, Space, convert


@dataclass
class Amendments:
    """What the command's options do to each chunk of rows, in turn."""

    subject: str | None
    tags: dict[str, Any]
    replace: bool
    model: str | None = None
    dtype: Any = None  # to round to, if the gallery will not do so itself
    rows_done: int = 0

    def __call__(self, chunk: Chunk) -> Chunk:
        if self.replace and chunk.ids is None:
            raise InputError("--replace needs ids, and this file has none")
        features = self._features(chunk.features)
        count = len(features)
        self.rows_done += count

        subjects = chunk.subjects if self.subject is None else [self.subject] * count
        tags = chunk.tags
        if self.tags:
            tags = [merged_tags(own or {}, self.tags) for own in tags] if tags else [self.tags] * count
        return Chunk(features, chunk.ids, subjects, tags)

    def _features(self, features: Features) -> Features:
        if self.model and features.model not in (None, self.model):
            raise InputError(f"the features come from the model {features.model!r}, not {self.model!r}")
        features.model = features.model or self.model
        if self.dtype is None:
            return features
        Space(features.dim, self.dtype, "euclidean").check(features, first=self.rows_done)
        return convert(features, self.dtype, exact=False, first=self.rows_done)


def add_to_folder(
    path: Path,
    files: Sequence[Path],
    hints: Hints,
    photos: Photos,
    settings: dict[str, Any],
    amend: Amendments,
) -> tuple[int, int] | None:
    """Returns the rows added and the rows in all, or None if the gallery has every photo already."""
    delete_abandoned(path)
    if of_photos := are_photos(*files):
        first = photos.new_rows(files, amend.subject, amend.replace, amend.tags)
        if first is None:
            return None
        others: Any = ()
    else:
        first = inputs.read(files[0], hints)
        others = (inputs.read(file, hints) for file in files[1:])
        amend.model = photos.model

    with ExitStack() as stack:
        if Gallery.exists(path):
            gallery = stack.enter_context(inputs.open_folder(path, readonly=False))
            inputs.confirm(gallery, **(settings if gallery.dtype else settings | {"dtype": None}))
            if not gallery.info().rounds:
                amend.dtype = settings["dtype"]
        else:
            new = inputs.settings_for(first, **settings)
            # Photos are kept as they are read. Features make a whole gallery, or none.
            folder = path if of_photos else stack.enter_context(new_folder(path))
            gallery = stack.enter_context(Gallery.create(folder, **new, engine="cpu"))
        added = inputs.fill(gallery, chain([first], others), amend.replace, amend, of_photos)
        return added, len(gallery)
