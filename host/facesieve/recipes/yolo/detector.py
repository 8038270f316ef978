"""An exported REP-YOLO as a detector for photos. It needs no PyTorch."""

import numpy as np

from facesieve.errors import InputError
from facesieve.photos import Face, Part, suppress
from facesieve.photos.faces import covered, scaled
from facesieve.recipes.yolo.anchors import BOX, PER_CELL, STRIDES, by_prior, decode, network_input, priors

SIDE = 1280  # a larger picture is shrunk to this
USUAL_CROP = 160  # the side of the training crops, if a model does not say
THRESHOLD = 0.9  # parts of a face on its side score up to about this, and would pass for upright faces


class RepYoloDetector:
    def __init__(self, part: Part) -> None:
        self._network = part.network()
        self._threshold = part.threshold or THRESHOLD
        count = len(STRIDES) * PER_CELL
        try:
            self._anchors = np.array(part.options["anchors"], np.float32).reshape(count, 2)
        except (KeyError, TypeError, ValueError):
            self._anchors = np.zeros((count, 2), np.float32)
        if not ((self._anchors >= 1) & (self._anchors <= SIDE)).all():
            raise InputError(f"{part.folder / 'model.json'}: anchors must be {count} widths and heights")
        self._crop = part.options.get("side", USUAL_CROP)
        if self._crop not in range(STRIDES[-1], SIDE + 1, STRIDES[-1]):
            raise InputError(
                f"{part.folder / 'model.json'}: side must be a multiple of {STRIDES[-1]}, up to {SIDE}"
            )

    def detect(self, picture: np.ndarray) -> list[Face]:
        """A face larger than every anchor is found in the picture at a half, a quarter and so on."""
        size = np.array(picture.shape[1::-1])
        scale = min(1, SIDE / size.max())
        sightings: list[tuple[np.ndarray, np.ndarray]] = []
        while not sightings or min(picture.shape[:2]) > self._anchors.max():
            picture = scaled(picture, size * scale)
            shapes, scores = self._look(picture)
            # A finer view had a better sight of the small ones.
            kept = shapes[:, 3] - shapes[:, 1] > (self._anchors.max() / 2 if sightings else 0)
            ratios = np.tile(size / picture.shape[1::-1], shapes.shape[1] // 2)
            sightings.append((shapes[kept] * ratios, scores[kept]))
            scale /= 2
        shapes, scores = map(np.concatenate, zip(*sightings, strict=True))
        best = suppress(shapes, scores, 0.35)
        boxes = shapes[best, :BOX]
        within = covered(boxes, boxes) > 0.7
        nested = np.tril(within | within.T, -1).any(1)  # inside a better box, or around one
        return [_face(shapes[row], scores[row]) for row in best[~nested]]

    def _look(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shapes, and their scores."""
        margins = [_margins(length, int(self._crop)) for length in picture.shape[:2]]
        padded = np.pad(picture, [*margins, (0, 0)], constant_values=128)
        (logits,), (offsets,) = by_prior(self._network(network_input(padded[None], np)), np)
        kept = np.flatnonzero(logits >= np.log(self._threshold / (1 - self._threshold)))
        shapes = decode(offsets[kept], priors(self._anchors, *padded.shape[:2])[kept])
        (top, _), (left, _) = margins
        shapes -= np.tile([left, top], shapes.shape[1] // 2)
        return shapes, 1 / (1 + np.exp(-logits[kept].astype(float)))


def _margins(length: int, least: int) -> tuple[int, int]:
    """The pixels to put before and after a side, which must come to whole cells.

    The network doubts a face that has less around it than the training crops had, so it gets a frame.
    """
    before = max(0, least - length) // 2
    padded = max(least, length + -length % STRIDES[-1])
    return before, padded - length - before


def _face(shape: np.ndarray, score: float) -> Face:
    return Face(shape[:BOX], float(score), shape[BOX:].reshape(5, 2) if len(shape) > BOX else None)
