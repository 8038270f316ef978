"""Which way up a face is.

A detector often finds a face that is upside down or far tilted, and puts its five points on it as if it were
upright. The features of such crops resemble one another, so any stranger would match. But a detector scores
a face higher upright than turned, and a thumbnail of the face is enough to compare a few angles.

Angles are in degrees, anticlockwise.
"""

import math
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from facesieve.errors import InputError
from facesieve.photos.faces import Detector, Face, nearest, scaled, square

_THUMBNAIL = 64  # pixels a side
_MARGIN = 0.15  # in log odds, by which one angle must beat another
_STEP = 30  # between the angles that are tried
_TILTS = (_STEP, 360 - _STEP)
_LEVEL = 6  # the most that the line of the eyes slopes in a face that counts as level
_FACE_SIDE = 320  # pixels; enough for a picture of one face
_GLANCE_SIDE = 640  # pixels; at which other turns are tried when a picture shows no face as it lies


class InDoubtError(InputError):
    """Which way up a face is cannot be told."""

    def __init__(self, cause: str = "cannot tell which way up the face is", **advice: str) -> None:
        super().__init__(cause, **advice)


class Upright(NamedTuple):
    picture: np.ndarray
    faces: list[Face]  # from left to right
    turns: int  # quarter turns anticlockwise that made the picture upright
    straight: Face | None = None  # a face that is known to need no `straightened`


def find_faces(detector: Detector, picture: np.ndarray) -> list[Face]:
    """The faces of a still picture as it lies, from left to right."""
    faces = detector.detect(picture) or _filling_faces(detector, picture)
    return sorted(faces, key=lambda face: face.centre[0])


def stand_upright(detector: Detector, picture: np.ndarray) -> Upright:
    """`picture` at the quarter turn that shows a face most clearly. Having none is an InputError."""
    faces = find_faces(detector, picture)
    if faces:
        clearest = _clearest(faces)
        with suppress(InDoubtError):
            angle = 0 if is_surely_upright(detector, clearest) else _angle(detector, picture, clearest)
            if angle == 0:
                return Upright(picture, faces, 0, clearest)
            if angle in _TILTS:  # a tilted head in an upright picture
                return Upright(picture, faces, 0)

    searched = picture if faces else _within(picture, _GLANCE_SIDE)
    sightings = [faces, *(find_faces(detector, turned(searched, turns)) for turns in (1, 2, 3))]
    turns = int(np.argmax([_log_odds(each) for each in sightings]))
    picture = turned(picture, turns)
    faces = sightings[turns]
    if faces and searched.size < picture.size:
        faces = find_faces(detector, picture)
    if not faces:
        raise InputError("no face was found")
    return Upright(picture, faces, turns)


def is_surely_upright(detector: Detector, face: Face) -> bool:
    """Whether a face's own score and points settle it, so that checking would be wasted."""
    across, down = face.landmarks[1] - face.landmarks[0]  # from eye to eye
    slope = abs(math.degrees(math.atan2(down, across)))
    if slope > _LEVEL and getattr(detector, "understates_tilt", False):
        return False
    return face.score >= getattr(detector, "surely_upright", math.inf)


def straightened(detector: Detector, picture: np.ndarray, face: Face) -> tuple[np.ndarray, Face]:
    """A picture in which `face` is upright, and the face in it. Doubt is an InDoubtError."""
    angle = _angle(detector, picture, face)
    if not angle:
        return picture, face
    side = int(np.clip(4 * face.size, 2 * _THUMBNAIL, _FACE_SIDE))  # enlarged, so turning blurs it less
    patch = _rotated(square(picture, face.centre, 2 * face.size, side), angle, side)
    found = _central(detector, patch)
    if _log_odds(found) > _log_odds([face]):  # a thumbnail can mislead, so the full size must agree
        return patch, found[0]
    if angle in _TILTS:
        return picture, face
    raise InDoubtError


def turned(picture: np.ndarray, turns: int) -> np.ndarray:
    """`picture` after 0 to 3 quarter turns anticlockwise."""
    codes = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}
    return cv2.rotate(picture, codes[turns]) if turns else picture


def _angle(detector: Detector, picture: np.ndarray, face: Face) -> int | None:
    """The angle that makes `face` upright, or None if the detector sees nothing in its thumbnail."""
    understates_tilt = getattr(detector, "understates_tilt", False)
    if is_surely_upright(detector, face) and not understates_tilt:  # with one that does, a tilt can hide
        return 0
    # A thumbnail spans 1.4 face sizes. It is cut from a larger square, which keeps its corners filled.
    around = square(picture, face.centre, 2.1 * face.size, _THUMBNAIL * 3 // 2)

    @cache
    def odds(angle: int) -> float:
        return _log_odds(_central(detector, _rotated(around, angle, _THUMBNAIL)))

    # Nearly every face is upright or a little tilted, and a few angles show that.
    if all(odds(0) > odds(angle) + _MARGIN for angle in (90, 180, 270)):
        best = max((0, *_TILTS), key=odds) if understates_tilt else 0
        if odds(best) < odds(0) + _MARGIN:
            return best

    angles = range(0, 360, _STEP)
    best = max(angles, key=odds)
    if odds(best) == -math.inf:
        return None
    rivals = [angle for angle in angles if 90 <= (angle - best) % 360 <= 270]
    if odds(best) < max(map(odds, rivals)) + _MARGIN:
        raise InDoubtError
    return best


def _rotated(picture: np.ndarray, angle: int, side: int) -> np.ndarray:
    """The middle `side` pixels of a square picture, turned about its centre."""
    middle = (len(picture) - 1) / 2
    matrix = np.asarray(cv2.getRotationMatrix2D((middle, middle), angle, 1), float)
    matrix[:, 2] -= (len(picture) - side) / 2
    return cv2.warpAffine(picture, matrix, (side, side))


def _filling_faces(detector: Detector, picture: np.ndarray) -> list[Face]:
    """Detectors miss a face that fills its picture, unless the picture is given a border."""
    small = _within(picture, _FACE_SIDE)
    scale = max(picture.shape[:2]) / max(small.shape[:2])
    edge = max(small.shape) // 4
    framed = cv2.copyMakeBorder(small, edge, edge, edge, edge, cv2.BORDER_CONSTANT, value=(128, 128, 128))
    return [
        Face((box - edge) * scale, score, None if points is None else (points - edge) * scale)
        for box, score, points in detector.detect(framed)
    ]


def _within(picture: np.ndarray, side: int) -> np.ndarray:
    size = np.array(picture.shape[1::-1])
    return scaled(picture, size * min(1, side / size.max()))


def _central(detector: Detector, picture: np.ndarray) -> list[Face]:
    """The face, if any, that a square picture was cut around."""
    centre = np.full(2, len(picture) / 2)
    close = [face for face in detector.detect(picture) if math.dist(face.centre, centre) < len(picture) / 4]
    return [nearest(close, centre)] if close else []


def _clearest(faces: list[Face]) -> Face:
    return max(faces, key=lambda face: face.score)


def _log_odds(faces: list[Face]) -> float:
    """Of the clearest of `faces`. Scores crowd together near 1, and this spreads them out."""
    if not faces:
        return -math.inf
    score = min(max(_clearest(faces).score, 1e-7), 1 - 1e-7)
    return math.log(score / (1 - score))
