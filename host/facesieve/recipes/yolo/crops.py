"""What training sees: random crops of the pictures, with the faces that the curriculum has reached."""

from typing import NamedTuple

import cv2
import numpy as np
from sklearn.cluster import KMeans

from facesieve.errors import InputError
from facesieve.recipes.yolo.anchors import BOX, PER_CELL, POINTS, STRIDES
from facesieve.recipes.yolo.brush import grey, relit
from facesieve.recipes.yolo.labels import Labelled

CROPS_A_PICTURE = 4  # since decoding a picture takes longer than cutting a crop
ZOOMS = (0.7, 1.4)
MIRRORED_POINTS = [1, 0, 2, 4, 3]  # a mirror swaps the eyes, and the corners of the mouth
ABSENT, IGNORED, WANTED = -1, 0, 1


class Batch(NamedTuple):
    pictures: np.ndarray  # uint8 (n, side, side, 3)
    shapes: np.ndarray  # (n, faces, 14), with NaN for unknown points
    roles: np.ndarray  # (n, faces): WANTED, IGNORED, or ABSENT where a crop has fewer faces


def cluster(sizes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """K-means centres of (width, height) rows, smallest first."""
    if len(np.unique(sizes, axis=0)) < count:
        raise InputError(f"training needs faces of at least {count} different sizes")
    centres = KMeans(count, n_init=3, random_state=seed).fit(sizes).cluster_centers_
    return centres[centres.sum(1).argsort()]


def box_sizes(scenes: list[Labelled]) -> np.ndarray:
    boxes = np.concatenate([np.empty((0, 4)), *(scene.boxes[~scene.ignored] for scene in scenes)])
    return boxes[:, 2:] - boxes[:, :2]


def choose_anchors(scenes: list[Labelled], side: int, seed: int) -> np.ndarray:
    """Clustered as logarithms, since a box is fitted to an anchor by ratio."""
    sizes = box_sizes(scenes)
    return np.exp(cluster(np.log(sizes[sizes.max(1) < side]), len(STRIDES) * PER_CELL, seed))


class Crops:
    """Random crops, each around a face. A face's grade is its K-means cluster: 0 small, 1 medium, 2 large.

    `points` has (faces, 5, 2) for some of the scenes, by their number, in the pixels of the loaded picture.
    """

    def __init__(self, scenes: list[Labelled], points: dict[int, np.ndarray], side: int, seed: int) -> None:
        self.centres = cluster(box_sizes(scenes), 3, seed)
        self._scenes = scenes
        self._points = points
        self._side = side
        self._grades = [np.where(scene.ignored, -1, self._grade(scene.boxes)) for scene in scenes]
        self._largest = np.array([grades.max(initial=-1) for grades in self._grades])

    def draw(self, count: int, least: int, random: np.random.Generator) -> Batch:
        """`count` crops. Faces below grade `least` are ignored, as are those cut in half."""
        drawn: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        while len(drawn) < count:
            number = int(random.choice(np.flatnonzero(self._largest >= least)))
            picture, boxes = self._scenes[number].load()
            points = self._points.get(number, np.full((len(boxes), 5, 2), np.nan))
            for _ in range(min(CROPS_A_PICTURE, count - len(drawn))):
                drawn.append(self._crop(picture, boxes, points, self._grades[number] >= least, random))

        most = max(len(wanted) for _, _, wanted in drawn)
        shapes = np.zeros((count, most, BOX + POINTS), np.float32)
        roles = np.full((count, most), ABSENT)
        for row, (_, own, wanted) in enumerate(drawn):
            shapes[row, : len(own)] = own
            roles[row, : len(own)] = np.where(wanted, WANTED, IGNORED)
        return Batch(np.stack([crop for crop, _, _ in drawn]), shapes, roles)

    def _crop(
        self,
        picture: np.ndarray,
        boxes: np.ndarray,
        points: np.ndarray,
        wanted: np.ndarray,
        random: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A crop, the shapes of the faces that show in it, and which of those are wanted."""
        side = self._side
        face = boxes[random.choice(np.flatnonzero(wanted))]
        scales = np.full(2, min(random.uniform(*ZOOMS), 0.9 * side / (face[2:] - face[:2]).max()))
        if random.random() < 0.5:
            scales[0] *= -1
            points = points[:, MIRRORED_POINTS]
        shift = random.uniform(0.15, 0.85, 2) * side - scales * (face[:2] + face[2:]) / 2
        matrix = np.c_[np.diag(scales), shift + (scales - 1) / 2]  # boxes count from a pixel's edge
        crop = relit(cv2.warpAffine(picture, matrix, (side, side), borderValue=(128,) * 3), random)
        if random.random() < 0.1:
            crop = grey(crop)

        corners = np.sort(boxes.reshape(-1, 2, 2) * scales + shift, 1)
        shown = np.diff(corners.clip(0, side), axis=1).prod((1, 2)) / np.diff(corners, axis=1).prod((1, 2))
        shapes = np.concatenate([corners, points * scales + shift], 1).reshape(-1, BOX + POINTS)
        return crop, shapes[shown > 0], (wanted & (shown >= 0.6))[shown > 0]

    def _grade(self, boxes: np.ndarray) -> np.ndarray:
        sizes = boxes[:, 2:] - boxes[:, :2]
        return np.linalg.norm(sizes[:, None] - self.centres, axis=2).argmin(1)
