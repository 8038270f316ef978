"""Posted photos. They have threads of their own, so no search waits for one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.native.cores import cores
from facesieve.service.limits import Limits, Refusal

if TYPE_CHECKING:
    from facesieve.photos import Pipeline
    from facesieve.photos.pipeline import Found

_SMALL_MEGAPIXELS = 4


class Embedding:
    def __init__(self, pipeline: "Pipeline", limits: Limits) -> None:
        self._pipeline = pipeline
        self._megapixels = limits.megapixels
        self.threads = ThreadPoolExecutor(cores(), "facesieve-photos")
        self._large = ThreadPoolExecutor(1, "facesieve-decode")
        self.model = pipeline.embedder.model

    @cached_property
    def dim(self) -> int:
        embedder = self._pipeline.embedder
        width, height = embedder.crop.size
        return embedder.embed(np.zeros((1, height, width, 3), np.uint8)).shape[1]

    def faces(self, gallery: Gallery, photo: bytes, choice: Any) -> "Found":
        model = gallery.model
        if model is None and len(gallery):
            raise InputError(
                "the gallery's features name no model, and another model's would match by chance"
            )
        if model not in (None, self.model):
            raise InputError(f"the gallery's features come from {model}, but the server has {self.model}")
        try:
            picture = self._decoded(photo)
        except InputError as error:
            raise error.at("the photo") from None
        (found,) = self._pipeline.scan([picture], choice)
        if found.error:
            raise found.error.at("the photo")
        return found

    def _decoded(self, photo: bytes) -> np.ndarray:
        """A small file can take 17 bytes for each of its pixels, so large pictures take turns."""
        from facesieve.photos import TooManyPixelsError, read_picture

        with suppress(TooManyPixelsError):
            return read_picture(photo, min(self._megapixels, _SMALL_MEGAPIXELS) * 10**6)
        try:
            return self._large.submit(read_picture, photo, self._megapixels * 10**6).result()
        except TooManyPixelsError:
            limit = f"{self._megapixels} megapixels (--max-megapixels)"
            raise Refusal(413, f"the photo is over the server's limit of {limit}") from None
