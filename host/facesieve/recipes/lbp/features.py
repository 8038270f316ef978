"""Histograms of local binary patterns, and the embedder that gives the selected bins of them."""

import cv2
import numpy as np

from facesieve.errors import InputError, needs_extra
from facesieve.photos import Part

with needs_extra("recipes"):
    from skimage.feature import local_binary_pattern

POINTS, RADIUS = 8, 2
BINS = POINTS * (POINTS - 1) + 3  # each uniform pattern, and one for all the rest
MAX_GRID = 8


def patterns(crops: np.ndarray) -> np.ndarray:
    """uint8 RGB (n, height, width, 3) to each pixel's bin."""
    greys = (cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops)
    return np.stack(
        [local_binary_pattern(each, POINTS, RADIUS, "nri_uniform").astype("u1") for each in greys]
    )


def histograms(codes: np.ndarray, grid: int) -> np.ndarray:
    """A histogram for each of grid × grid regions. Square roots stop the commonest bins from deciding."""
    rows, columns = (np.arange(length) * grid // length for length in codes.shape[1:])
    first = (rows[:, None] * grid + columns) * BINS
    counts = np.stack([np.bincount((first + each).ravel(), minlength=grid * grid * BINS) for each in codes])
    return np.sqrt(counts / first.size).astype(np.float32)


class LbpEmbedder:
    def __init__(self, part: Part) -> None:
        self.model, self.crop = part.model, part.crop
        self._grid, self._selected = part.options.get("grid", 0), part.options.get("selected")
        if not (
            _within(self._grid, range(1, MAX_GRID + 1))
            and isinstance(self._selected, list)
            and self._selected
            and all(_within(each, range(self._grid**2 * BINS)) for each in self._selected)
        ):
            raise InputError(
                f"{part.folder / 'model.json'}: lbp needs a grid from 1 to {MAX_GRID}, and selected bins"
            )

    def embed(self, crops: np.ndarray) -> np.ndarray:
        return histograms(patterns(crops), self._grid)[:, self._selected]


def _within(value: object, allowed: range) -> bool:
    return type(value) is int and value in allowed
