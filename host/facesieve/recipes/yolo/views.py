"""More poses than the portraits have: each head is turned as if painted on a ball, and boxed anew."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from facesieve.photos import Detector
from facesieve.photos.faces import covered
from facesieve.photos.pipeline import ahead
from facesieve.photos.upright import find_faces
from facesieve.recipes.pictures import central_face, read
from facesieve.recipes.run import Run
from facesieve.recipes.yolo.brush import save
from facesieve.recipes.yolo.labels import Labelled

VIEWS = 8  # of each portrait, of which the first is not turned
HEIGHT = 130  # pixels: a larger face is shrunk to this
YAW, PITCH = 1.0, 0.5  # the largest turns, in radians
HEAD = np.array([0.6, 0.72])  # the ball's radii, in the box's width and height


def make_views(run: Run, photos: Sequence[Path], teacher: Detector, seed: int) -> list[list[Labelled]]:
    """The views of each photo that has a face. A view's first box is its subject; others are ignored."""
    folder = run.work / "views"
    folder.mkdir(exist_ok=True)

    def views_of(number: int) -> list[Labelled]:
        random = np.random.default_rng([seed, number])
        picture = read(photos[number])
        subject = central_face(picture, teacher)
        if subject is None:
            return []
        scale = min(1, HEIGHT / (subject.box[3] - subject.box[1]))
        picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        box = subject.box * scale
        views = []
        for index in range(VIEWS):
            view = turned(picture, box, *random.uniform(-1, 1, 2) * [YAW, PITCH]) if index else picture
            boxes = np.reshape([face.box for face in find_faces(teacher, view)], (-1, 4))
            on_subject = covered(boxes, box[None])[:, 0]
            if on_subject.max(initial=0) > 0.5:  # or the teacher no longer takes it for a face
                path = folder / f"{number:06}-{index}.jpg"
                save(view, path, quality=95)
                views.append(Labelled(path, boxes[np.argsort(-on_subject)], np.arange(len(boxes)) > 0))
        return views

    found = []
    with run.progress("turning and boxing the photos") as advance:
        for done, views in enumerate(ahead(views_of, range(len(photos)))):
            if views:
                found.append(views)
            advance(done / len(photos))
    return found


def turned(picture: np.ndarray, box: np.ndarray, yaw: float, pitch: float) -> np.ndarray:
    """The picture with the head in `box` turned to the right and downwards, in radians."""
    centre = (box[:2] + box[2:]) / 2
    radii = HEAD * (box[2:] - box[:2])
    rows, columns = np.indices(picture.shape[:2], np.float32)
    across = (columns - centre[0]) / radii[0]
    down = (rows - centre[1]) / radii[1]
    across = _unturned(across, down, yaw)
    down = _unturned(down, across, pitch)
    source = np.dstack([across, down]) * radii + centre
    return cv2.remap(picture, source.astype(np.float32), None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)  # type: ignore[call-overload]


def _unturned(along: np.ndarray, axis: np.ndarray, angle: float) -> np.ndarray:
    """Where a point of the unit ball lay before it was turned about `axis`. Points outside it stay."""
    radius = np.sqrt((1 - axis**2).clip(1e-6))
    longitude = np.arcsin((along / radius).clip(-1, 1)) - angle
    before = radius * np.sin(longitude.clip(-np.pi / 2, np.pi / 2))  # the rim stands in for the unseen side
    return np.where(abs(along) < radius, before, along)
