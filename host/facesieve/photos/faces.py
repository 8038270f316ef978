"""What detectors and embedders exchange. A picture is uint8 RGB, (height, width, 3)."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import cv2
import numpy as np

# Where ArcFace puts the eyes, the nose and the mouth's corners, as fractions of its 112 × 112 crop.
ARCFACE = (
    np.array(
        [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
    )
    / 112
)
# Where the same points usually lie in a detector's box.
_IN_BOX = np.array([[0.28, 0.39], [0.73, 0.39], [0.51, 0.58], [0.31, 0.74], [0.70, 0.74]])


class Face(NamedTuple):
    box: np.ndarray  # left, top, right, bottom
    score: float
    points: np.ndarray | None = None  # (5, 2), in the order of ARCFACE

    @property
    def size(self) -> float:
        return float(np.sqrt(np.prod(self.box[2:] - self.box[:2])))

    @property
    def centre(self) -> np.ndarray:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def landmarks(self) -> np.ndarray:
        """The five points, guessed from the box if the detector gave none."""
        return self.box[:2] + _IN_BOX * (self.box[2:] - self.box[:2]) if self.points is None else self.points


@dataclass(frozen=True)
class Crop:
    """Cuts a face out of its picture, at `size` (width, height)."""

    size: tuple[int, int] = (112, 112)
    align: Literal["points", "box", "picture"] = "points"
    template: tuple[tuple[float, float], ...] | None = None  # in the crop's pixels

    def __call__(self, picture: np.ndarray, face: Face) -> np.ndarray:
        # A picture that is all face was cut out already, and guessed points would only spoil its alignment.
        whole = face.points is None and face.box.tolist() == [0, 0, *picture.shape[1::-1]]
        if self.align == "picture" or whole:
            return resized(picture, self.size)
        if self.align == "box":
            return cut(picture, face.box, self.size)
        # With points as complex numbers, the least-squares turn, scale and shift is a straight-line fit.
        source = face.landmarks @ [1, 1j]
        target = (ARCFACE * self.size if self.template is None else np.array(self.template)) @ [1, 1j]
        spread = source - source.mean()
        turn = np.vdot(spread, target) / np.vdot(spread, spread)
        # warpAffine skips pixels when it shrinks, so a large face is warped large and then averaged.
        times = int(np.clip(1 / abs(turn), 1, 8))
        shift = (target.mean() - turn * source.mean()) * times + (times - 1) * (0.5 + 0.5j)
        turn *= times
        matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
        width, height = self.size
        return resized(cv2.warpAffine(picture, matrix, (width * times, height * times)), self.size)


class Detector(Protocol):
    """Its scores run from 0 to 1, and are higher for an upright face than for the same face turned.

    Two optional attributes guide the check of which way up a face is. `surely_upright` is a score that no
    turned face reaches. `understates_tilt` is true if its points stay nearly level on a tilted head.
    """

    def detect(self, picture: np.ndarray) -> list[Face]:
        """Each face once. Several threads call this at a time."""


class Embedder(Protocol):
    model: str  # what a gallery records
    crop: Crop

    def embed(self, crops: np.ndarray) -> np.ndarray:
        """uint8 RGB (n, height, width, 3) to float32 (n, d). Several threads call this at a time."""


def resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # Halving is many times faster than averaging at any other ratio.
    while picture.shape[1] >= 2 * size[0] and picture.shape[0] >= 2 * size[1]:
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return picture if picture.shape[1::-1] == size else cv2.resize(picture, size)


def scaled(picture: np.ndarray, size: np.ndarray) -> np.ndarray:
    """`resized`, to the whole width and height nearest `size`."""
    return resized(picture, (max(1, round(size[0])), max(1, round(size[1]))))


def cut(picture: np.ndarray, box: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """What lies in `box`, at `size`; black where that is outside the picture."""
    left, top, right, bottom = map(round, box.tolist())
    width, height = max(1, right - left), max(1, bottom - top)
    part = picture[max(0, top) : max(0, top + height), max(0, left) : max(0, left + width)]
    if part.shape[:2] != (height, width):
        inside, part = part, np.zeros((height, width, 3), np.uint8)
        part[max(0, -top) :, max(0, -left) :][: inside.shape[0], : inside.shape[1]] = inside
    return resized(part, size)


def square(picture: np.ndarray, centre: np.ndarray, length: float, side: int) -> np.ndarray:
    """The square of `length` pixels around `centre`, resized to `side`."""
    return cut(picture, np.concatenate([centre - length / 2, centre + length / 2]), (side, side))


def nearest(faces: list[Face], point: np.ndarray) -> Face:
    return min(faces, key=lambda face: math.dist(face.centre, point))


def suppress(boxes: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """Which boxes no better one overlaps by more than `overlap` (intersection over union), best first."""
    corner_and_size = np.hstack([boxes[:, :2], boxes[:, 2:4] - boxes[:, :2]])
    return np.array(cv2.dnn.NMSBoxes(corner_and_size.tolist(), scores.tolist(), 0, overlap), int)


def covered(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n, m): the fraction of each of `boxes` that lies within each of `others`."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return sides.clip(0).prod(2) / (boxes[:, 2:] - boxes[:, :2]).prod(1)[:, None]
