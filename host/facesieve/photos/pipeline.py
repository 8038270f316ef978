"""From photos to features: read, detect, choose, align and embed, on every core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from facesieve.errors import InputError
from facesieve.native.cores import cores
from facesieve.photos import models
from facesieve.photos.faces import Detector, Embedder, Face, nearest
from facesieve.photos.pictures import MAX_PIXELS, PhotoLike, is_photo, read_picture
from facesieve.photos.upright import InDoubtError, find_faces, is_surely_upright, stand_upright, straightened
from facesieve.standard import Features

Choice = Literal["one", "largest", "central", "all"]
Job = TypeVar("Job")
Result = TypeVar("Result")

_BATCH = 16  # photos whose faces are embedded together


class Found(NamedTuple):
    """The chosen faces of one photo, from left to right, or why there are none."""

    features: np.ndarray  # (faces, d)
    boxes: np.ndarray  # (faces, 4), as fractions of the upright photo's width and height
    error: InputError | None = None
    turns: int = 0  # quarter turns anticlockwise that made the photo upright, beyond what its EXIF said

    @property
    def problem(self) -> str | None:
        return str(self.error) if self.error else None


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
        """`model` is a model folder, an .onnx file like InsightFace's, or "sface".

        By default it is $FACESIEVE_MODEL, or else "sface". `detector` is a model folder, YuNet's file,
        "yunet" or "none"; by default that of `model`, or else "yunet".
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
            if found.error:
                unnamed = "the photo" if lone else f"photo {place}"
                raise found.error.at(
                    photos[place] if isinstance(photos[place], str | os.PathLike) else unnamed
                )
            rows.append(found.features)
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
        """The faces of a uint8 RGB picture as it lies, from left to right."""
        return find_faces(self.detector, picture)

    def straight_crop(self, picture: np.ndarray, face: Face) -> np.ndarray:
        """What the embedder takes for `face`, however it is turned. Doubt of that is an InDoubtError."""
        return self.embedder.crop(*straightened(self.detector, picture, face))

    def _batch(self, photos: Sequence[PhotoLike], choice: Choice) -> list[Found]:
        """The faces of several photos are embedded together, which is faster than one by one."""
        cut_out = [self._cut_out(photo, choice) for photo in photos]
        crops = [crop for _, own in cut_out for crop in own]
        batches = (np.stack(crops[first : first + _BATCH]) for first in range(0, len(crops), _BATCH))
        rows = (row for batch in batches for row in self.embedder.embed(batch))
        return [found._replace(features=np.array(list(islice(rows, len(own))))) for found, own in cut_out]

    def _cut_out(self, photo: PhotoLike, choice: Choice) -> tuple[Found, list[np.ndarray]]:
        """All that is found in a photo but its features, and the crops that will give those."""
        try:
            upright = stand_upright(self.detector, read_picture(photo, self.max_pixels))
            size = np.array(upright.picture.shape[1::-1])
            boxes, crops = [], []
            for face in _chosen(upright.faces, choice, size):
                straight = face is upright.straight or is_surely_upright(self.detector, face)
                cut = self.embedder.crop if straight else self.straight_crop
                with suppress(InDoubtError):  # one face in doubt does not spoil a group
                    crops.append(cut(upright.picture, face))
                    boxes.append(face.box / np.tile(size, 2))
            if not crops:
                raise InDoubtError
        except InputError as error:
            return Found(np.empty(0), np.empty((0, 4)), _bare(error)), []
        return Found(np.empty(0), np.array(boxes), turns=upright.turns), crops


def _bare(error: InputError) -> InputError:
    """`error` without its traceback, which would keep the picture in memory."""
    return type(error)(error.cause, **error.advice)


def _chosen(faces: list[Face], choice: Choice, size: np.ndarray) -> list[Face]:
    if choice == "one" and len(faces) > 1:
        raise InputError(
            f"{len(faces)} faces where one is expected",
            python='crop it, or choose with face="largest" or "central"',
            shell="crop it, or choose with --face",
            http="crop it, or choose with ?face=largest or central",
        )
    if choice == "largest":
        return [max(faces, key=lambda face: face.size)]
    if choice == "central":
        return [nearest(faces, size / 2)]
    return faces


def ahead(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int = 0) -> Iterator[Result]:
    """`map` on every core or on `threads`, in order, never more than two jobs each ahead of its reader."""
    threads = threads or cores()
    pool = ThreadPoolExecutor(threads, "facesieve-photos")
    waiting: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            waiting.append(pool.submit(work, job))
            if len(waiting) > 2 * threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
