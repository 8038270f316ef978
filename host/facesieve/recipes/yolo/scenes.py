"""A stand-in for WIDER FACE: portraits, boxed by another detector, pasted into cluttered scenes."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from skimage import data
from sklearn.datasets import load_sample_images

from facesieve.errors import InputError
from facesieve.photos import Detector
from facesieve.photos.faces import covered
from facesieve.recipes.pictures import read
from facesieve.recipes.run import Run, whole
from facesieve.recipes.yolo.labels import Labelled, wider_paths, write_wider

SIDE = 384
HEIGHTS = (9, 130)  # of faces, in pixels
_FACELESS = ("coffee", "rocket", "brick", "grass", "gravel", "coins", "page", "hubble_deep_field")


def compose(run: Run, photos: Sequence[Path], teacher: Detector, count: int, seed: int) -> Path:
    """Write `count` training scenes and a tenth as many for validation, in WIDER FACE's layout."""
    root = run.work / "scenes"
    if wider_paths(root, "val")[0].exists():
        return root
    portraits = []
    with run.progress("boxing the photos") as advance:
        for done, path in enumerate(photos):
            if found := [face.box for face in teacher.detect(read(path))]:
                largest_first = sorted(found, key=lambda box: box[1] - box[3])
                portraits.append((path, np.array(largest_first)))
            advance(done / len(photos))
    if len(portraits) < 10:
        raise InputError(f"scenes need at least 10 photos with a face, and {len(portraits)} have one")
    # Runs of ten neighbours are held out together, since neighbours are often of one person.
    held = np.arange(len(portraits)) // min(10, len(portraits) // 10) % 10 == 0
    for split, scenes, chosen in (("train", count, ~held), ("val", max(1, count // 10), held)):
        listing, folder = wider_paths(root, split)
        for each in (listing.parent, folder):
            each.mkdir(parents=True, exist_ok=True)
        painter = Painter([portraits[index] for index in np.flatnonzero(chosen)])
        labels = []
        with run.progress(f"composing {split} scenes") as advance:
            for number in range(scenes):
                random = np.random.default_rng([seed, number, *split.encode()])
                picture, boxes, ignored = painter.scene(random)
                quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(50, 96))]
                path = folder / f"{number:06}.jpg"
                path.write_bytes(cv2.imencode(".jpg", picture[..., ::-1], quality)[1].tobytes())
                labels.append(Labelled(path, boxes, ignored))
                advance(number / scenes)
        with whole(listing) as part:
            write_wider(part, labels)
    return root


class Painter:
    def __init__(self, portraits: list[tuple[Path, np.ndarray]]) -> None:
        self._portraits, self._read = portraits, lru_cache(1024)(self._shrunk)
        samples = [getattr(data, name)() for name in _FACELESS] + load_sample_images().images
        self._faceless = [each if each.ndim == 3 else np.dstack([each] * 3) for each in samples]

    def scene(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A picture, its boxes, and which of them to ignore."""
        canvas = np.empty((SIDE, SIDE, 3), np.uint8)
        canvas[:] = random.integers(0, 256) * random.uniform(0.7, 1, 3)
        typical = np.exp(random.uniform(*np.log(HEIGHTS)))
        # Clutter is pasted just as faces are, or the soft edge of a patch would give a face away.
        for radius in [400, *np.geomspace(120, 10, 50), *typical * random.uniform(0.3, 0.8, 10)]:
            picture, region = self._clutter(random)
            _paste(canvas, picture, region, random.uniform(0, SIDE, 2), radius, random)
        boxes, ignored = np.empty((0, 4)), np.empty(0, bool)
        for _ in range(int(2 + 500 / typical)):
            picture, faces = self._read(random.integers(len(self._portraits)))
            height = np.clip(typical * random.lognormal(0, 0.3), *HEIGHTS)
            context, at = random.uniform(0.7, 1.8), random.uniform(0.3 * height, SIDE - 0.3 * height, 2)
            extent = np.r_[at - 0.8 * context * height, at + 0.8 * context * height]
            if (covered(boxes, extent[None]) > 0.3).any():
                continue
            centre, own = (faces[0, :2] + faces[0, 2:]) / 2, faces[0, 3] - faces[0, 1]
            centre += random.uniform(-0.7, 0.7, 2) * (context - 0.7) * own
            region = np.r_[centre - context * own, centre + context * own]
            matrix = _paste(canvas, picture, region, at, context * height, random)
            centres = (faces[:, :2] + faces[:, 2:]) / 2 @ matrix[:, :2].T + matrix[:, 2]
            halves = (faces[:, 2:] - faces[:, :2]) / 2 * np.hypot(*matrix[:, :2])
            shown = np.hypot(*(centres - at).T) < context * height
            if random.random() < 0.12:  # hair and shoulders alone must not pass for a face
                _paste(canvas, *self._clutter(random), centres[0].clip(0, SIDE - 1), 0.62 * height, random)
                shown[0] = False
            boxes = np.r_[boxes, np.c_[centres - halves, centres + halves][shown]]
            ignored = np.r_[ignored, np.flatnonzero(shown) > 0]  # a bystander may be half faded
        return canvas, boxes, ignored

    def _shrunk(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        path, boxes = self._portraits[index]
        scale = min(1, HEIGHTS[1] / (boxes[0, 3] - boxes[0, 1]))
        return cv2.resize(read(path), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), boxes * scale

    def _clutter(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A square with at most a small part of a face in it: hair, an ear, clothes, a wall."""
        while True:
            if random.random() < 0.3:
                picture, faces = self._faceless[random.integers(len(self._faceless))], np.empty((0, 4))
            else:
                picture, faces = self._read(random.integers(len(self._portraits)))
            size = np.array(picture.shape[1::-1])
            side = size.min() * random.uniform(0.15, 0.7)
            corner = random.uniform(0, size - side)
            region = np.r_[corner, corner + side]
            if not (covered(faces, region[None]) > 0.25).any():
                return picture, region


def _paste(
    canvas: np.ndarray,
    picture: np.ndarray,
    region: np.ndarray,
    at: np.ndarray,
    radius: float,
    random: np.random.Generator,
) -> np.ndarray:
    """Blend the disc within the square `region` in at `at`. Returns the map from picture to canvas."""
    left, top = np.maximum(at - radius, 0).astype(int)
    target = canvas[top : int(at[1] + radius) + 1, left : int(at[0] + radius) + 1]
    scale, turn = 2 * radius / (region[2] - region[0]), random.normal(0, 0.17)
    linear = scale * np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear[:, 0] *= random.choice([-1, 1]) * random.uniform(0.8, 1.1)
    matrix = np.c_[linear, at - linear @ (region[:2] + region[2:]) / 2]
    first, last = (
        (region.reshape(2, 2) + np.array([[-0.15], [0.15]]) * (region[2] - region[0])).clip(0).astype(int)
    )
    part = picture[first[1] : last[1] + 1, first[0] : last[0] + 1]
    # Warping alone would alias. Shrinking by more than `scale` blurs, as a poor lens would.
    shrink = np.clip(scale * random.uniform(0.6, 1.5), 1 / min(part.shape[:2]), 1)
    part = cv2.resize(part, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    local = np.c_[linear / shrink, matrix @ [*first + 0.5 / shrink, 1] - [left + 0.5, top + 0.5]]
    patch = cv2.warpAffine(part, local, target.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    y, x = (np.arange(n, dtype=np.float32) for n in target.shape[:2])
    away = np.hypot(x + np.float32(left - at[0]), y[:, None] + np.float32(top - at[1])) / np.float32(radius)
    alpha = ((1 - away) * np.float32(random.uniform(3, 10))).clip(0, 1)
    target[:] = cv2.blendLinear(relit(patch, random), target, alpha, 1 - alpha)
    return matrix


def relit(picture: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The picture under other light: its gamma, brightness, haze and tint."""
    levels = np.linspace(0, 1, 256)[:, None] ** random.lognormal(0, 0.25) * random.uniform(0.7, 1.25)
    levels = levels * random.lognormal(0, 0.06, 3) + random.uniform(-0.03, 0.08)
    return cv2.LUT(picture, (255 * levels).clip(0, 255).astype(np.uint8)[None])
