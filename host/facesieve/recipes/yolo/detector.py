"""An exported REP-YOLO as a detector for photos. It needs no PyTorch."""

import numpy as np

from facesieve.errors import InputError
from facesieve.photos import Face, Part, suppress
from facesieve.photos.faces import covered, scaled
from facesieve.recipes.yolo.anchors import PER_CELL, STRIDES, by_prior, decode, network_input, priors

SIDE = 1280  # a larger picture is shrunk to this


class RepYoloDetector:
    def __init__(self, part: Part) -> None:
        self._network, self._threshold = part.network(), part.threshold or 0.5
        count = len(STRIDES) * PER_CELL
        try:
            self._anchors = np.array(part.options["anchors"], np.float32).reshape(count, 2)
        except (KeyError, TypeError, ValueError):
            self._anchors = np.zeros((count, 2), np.float32)
        if not ((self._anchors >= 1) & (self._anchors <= SIDE)).all():
            raise InputError(f"{part.folder / 'model.json'}: anchors must be {count} widths and heights")

    def detect(self, picture: np.ndarray) -> list[Face]:
        """A face larger than every anchor is found in the picture at a half, a quarter and so on."""
        size = np.array(picture.shape[1::-1])
        scale = min(1, SIDE / size.max())
        found: list[np.ndarray] = []
        while not found or min(picture.shape[:2]) > self._anchors.max():
            picture = scaled(picture, size * scale)
            rows = self._look(picture)
            if found:  # the finer view had a better sight of the small ones
                rows = rows[rows[:, 3] - rows[:, 1] > self._anchors.max() / 2]
            found.append(rows * [*np.tile(size / picture.shape[1::-1], 2), 1])
            scale /= 2
        rows = np.concatenate(found)
        rows = rows[suppress(rows, rows[:, 4], 0.35)]
        part_of_better = np.tril(covered(rows[:, :4], rows[:, :4]) > 0.7, -1).any(1)
        return [Face(row[:4], float(row[4])) for row in rows[~part_of_better]]

    def _look(self, picture: np.ndarray) -> np.ndarray:
        """Rows of box and score."""
        margins = [(0, -length % STRIDES[-1]) for length in picture.shape[:2]]
        padded = np.pad(picture, [*margins, (0, 0)], constant_values=128)
        (logits,), (offsets,) = by_prior(self._network(network_input(padded[None])), np)
        kept = np.flatnonzero(logits >= np.log(self._threshold / (1 - self._threshold)))
        boxes = decode(offsets[kept], priors(self._anchors, *padded.shape[:2])[kept])
        return np.column_stack([boxes, 1 / (1 + np.exp(-logits[kept].astype(float)))])
