"""From photos to features: read, detect, choose, align and embed, on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import cv2
import numpy as np

from facesieve.errors import InputError
from facesieve.native.threads import cores
from facesieve.photos import models
from facesieve.photos.faces import Detector, Embedder, Face
from facesieve.photos.pictures import MAX_PIXELS, PhotoLike, is_photo, read_picture
from facesieve.standard import Features

Choice = Literal["one", "largest", "central", "all"]
Job = TypeVar("Job")
Result = TypeVar("Result")

_BATCH = 16  # photos whose faces are embedded together


class Found(NamedTuple):
    """The chosen faces of one photo, from left to right, or why there are none."""

    features: np.ndarray  # (faces, d)
    boxes: np.ndarray  # (faces, 4), as fractions of the upright photo's width and height
    problem: str | None = None


class Pipeline:
    """A detector and an embedder. Any thread may call any method.

    A photo is a path, a file's bytes, a binary file, a PIL image or a uint8 RGB array. One of more than
    `max_pixels` is refused before it is decoded.
    """

    def __init__(self, detector: Detector, embedder: Embedder, max_pixels: int = MAX_PIXELS) -> None:
        self.detector = detector
        self.embedder = embedder
        self.max_pixels = max_pixels

    @classmethod
    def load(
        cls,
        model: models.Name | None = None,
        detector: models.Name | None = None,
        providers: Sequence[str] = (),
        max_pixels: int = MAX_PIXELS,
    ) -> "Pipeline":
        """`model` is a model folder or "sface"; by default $FACESIEVE_MODEL, or else "sface".

        `detector` is a model folder, "yunet" or "none", by default that of `model` or else "yunet".
        `providers` are ONNX Runtime's, best first, such as ["cuda"].
        """
        return cls(*models.load(model, detector, providers), max_pixels)

    def features(self, paths: PhotoLike | Iterable[PhotoLike], face: Choice = "one") -> Features:
        """A row for each chosen face of one photo or several, in order. A photo that gives none is an error.

        A lone photo gives shape (d,), unless `face` is "all". `identify` then gives one answer, where a list
        would be true in an `if` even for a stranger.
        """
        lone = is_photo(paths) or not isinstance(paths, Iterable)
        photos: list[Any] = [paths] if lone else list(paths)  # type: ignore[arg-type]
        if not photos:
            raise InputError("there are no photos")
        rows = []
        for place, found in enumerate(self.scan(photos, face)):
            if not found.problem:
                rows.append(found.features)
            elif isinstance(photos[place], str | os.PathLike):
                raise InputError(f"{photos[place]}: {found.problem}")
            else:
                raise InputError(f"{'the photo' if lone else f'photo {place}'}: {found.problem}")
        features = Features(np.concatenate(rows), model=self.embedder.model)
        return features[0] if lone and face != "all" else features

    def scan(self, paths: Sequence[PhotoLike], face: Choice = "one") -> Iterator[Found]:
        """What each photo gives, in order. Memory does not grow with their number."""
        if face not in get_args(Choice):
            raise InputError(f"face must be one, largest, central or all, not {face!r}")
        if len(paths) == 1:  # not worth starting a thread
            yield from self._batch(paths, face)
            return
        step = max(1, min(_BATCH, len(paths) // (4 * cores())))
        batches = (paths[first : first + step] for first in range(0, len(paths), step))
        for batch in ahead(lambda batch: self._batch(batch, face), batches):
            yield from batch

    def faces(self, picture: np.ndarray) -> list[Face]:
        """A still picture's faces, from left to right."""
        faces = self.detector.detect(picture)
        if not faces:  # detectors miss a face that fills its picture
            edge = max(picture.shape) // 4
            framed = cv2.copyMakeBorder(
                picture, edge, edge, edge, edge, cv2.BORDER_CONSTANT, value=(128,) * 3
            )
            faces = [
                Face(box - edge, score, None if points is None else points - edge)
                for box, score, points in self.detector.detect(framed)
            ]
        return sorted(faces, key=lambda face: face.centre[0])

    def _batch(self, photos: Sequence[PhotoLike], choice: Choice) -> list[Found]:
        crops, found, nothing = [], [], np.empty((0, 4))
        for photo in photos:
            try:
                picture = read_picture(photo, self.max_pixels)
                size = np.array(picture.shape[1::-1])
                faces = _chosen(self.faces(picture), choice, size)
            except InputError as error:
                found.append(Found(nothing, nothing, str(error)))
                continue
            crops += [self.embedder.crop(picture, face) for face in faces]
            found.append(Found(nothing, np.array([face.box for face in faces]) / np.tile(size, 2)))
        batches = (np.stack(crops[first : first + _BATCH]) for first in range(0, len(crops), _BATCH))
        rows = (row for batch in batches for row in self.embedder.embed(batch))
        return [each._replace(features=np.array(list(islice(rows, len(each.boxes))))) for each in found]


def _chosen(faces: list[Face], choice: Choice, size: np.ndarray) -> list[Face]:
    if not faces:
        raise InputError("no face was found")
    if choice == "one" and len(faces) > 1:
        raise InputError(f"{len(faces)} faces where one is expected: crop it, or choose with --face")
    if choice == "largest":
        return [max(faces, key=lambda face: face.size)]
    if choice == "central":
        return [min(faces, key=lambda face: float(np.hypot(*(face.centre - size / 2))))]
    return faces


def ahead(work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
    """`map` on every core, in order, never more than two jobs a core ahead of its reader."""
    pool = ThreadPoolExecutor(cores(), "facesieve-photos")
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > 2 * cores():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
