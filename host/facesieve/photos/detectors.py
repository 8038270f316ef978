"""The built-in detectors."""

import cv2
import numpy as np

from facesieve.photos.description import Part
from facesieve.photos.faces import Face, covered, cut, scaled, suppress
from facesieve.photos.network import Network


class WholePicture:
    """No detector: the picture is the face."""

    surely_upright = 0.0  # nothing could tell otherwise

    def __init__(self, part: Part | None = None) -> None:
        pass

    def detect(self, picture: np.ndarray) -> list[Face]:
        return [Face(np.array([0.0, 0.0, picture.shape[1], picture.shape[0]]), 1.0)]


class YuNet:
    """Wu, Peng and Yu, 2023. It takes BGR from 0 to 255, with sides that are multiples of 32."""

    SIDE = 1280  # a larger picture is shrunk to this
    LARGEST = 300  # pixels: it was trained on no larger face, so it also looks at each quarter of the size
    STRIDES = (8, 16, 32)

    surely_upright = 0.92  # turned faces of LFW, ORL and CUFS, sharp or blurred, scored up to 0.91
    understates_tilt = True  # its points show about a third of a head's tilt

    def __init__(self, part: Part) -> None:
        self._network = part.network(any_size=True)
        self._threshold = part.threshold or 0.7

    def detect(self, picture: np.ndarray) -> list[Face]:
        size = np.array(picture.shape[1::-1])
        scale = min(1, self.SIDE / size.max())
        found: list[np.ndarray] = []
        while not found or max(picture.shape) > self.LARGEST:
            picture = scaled(picture, size * scale)
            rows = self._look(picture)
            # Of two sightings of a face, the finer has the better points, unless it was too large there.
            rank = rows[:, 4] + np.where(rows[:, 3] - rows[:, 1] < self.LARGEST, 8 - len(found), 0)
            ratio = size / picture.shape[1::-1]
            found.append(np.column_stack([rows * [*ratio, *ratio, 1, *np.tile(ratio, 5)], rank]))
            scale /= 4
        rows = np.concatenate(found)
        return _faces(rows[suppress(rows, rows[:, 15], 0.3)])

    def _look(self, picture: np.ndarray) -> np.ndarray:
        """Rows of box, score and five points."""
        height, width = picture.shape[:2]
        padded = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        padded[0, :, :height, :width] = cv2.split(picture)[::-1]
        names = [f"{head}_{stride}" for stride in self.STRIDES for head in ("cls", "obj", "bbox", "kps")]
        outputs, rows = self._network(padded, names), []
        for level, stride in enumerate(self.STRIDES):
            kind, presence, boxes, points = (each[0] for each in outputs[4 * level : 4 * level + 4])
            scores = np.sqrt((kind * presence).clip(0))[:, 0]
            kept = np.flatnonzero(scores >= self._threshold)
            cells = np.column_stack(np.divmod(kept, padded.shape[3] // stride)[::-1])
            centres, halves = (cells + boxes[kept, :2]) * stride, np.exp(boxes[kept, 2:]) * stride / 2
            marks = (np.tile(cells, 5) + points[kept]) * stride
            rows.append(np.column_stack([centres - halves, centres + halves, scores[kept], marks]))
        return np.concatenate(rows)


class Mtcnn:
    """Zhang, Zhang, Li and Qiao, 2016: P-Net proposes windows, R-Net sifts them and O-Net places points.

    The networks take (n, width, height, RGB), and give box shifts first and class scores last.
    """

    SMALLEST = 40  # pixels, or a 32nd of the picture's longer side if that is more
    STEP = 0.709  # between the scales that P-Net sees

    surely_upright = 0.9995  # turned faces of LFW, ORL and CUFS scored up to 0.9991

    def __init__(self, part: Part) -> None:
        self._propose, self._refine, self._output = (part.network(index) for index in range(3))
        self._threshold = part.threshold or 0.9

    def detect(self, picture: np.ndarray) -> list[Face]:
        boxes = self._proposals(picture)
        if len(boxes):
            windows, (shifts, scores) = _judge(self._refine, picture, boxes, 24, 0.7)
            boxes = _shifted(windows, shifts)[suppress(windows, scores[:, 1], 0.7)]
        if not len(boxes):
            return []
        windows, (shifts, points, scores) = _judge(self._output, picture, boxes, 48, self._threshold)
        sides = windows[:, 2:] - windows[:, :2]
        points = windows[:, None, :2] + points.reshape(-1, 2, 5).transpose(0, 2, 1) * sides[:, None] - 1
        rows = np.column_stack([_shifted(windows, shifts), scores[:, 1], points.reshape(-1, 10)])
        return _faces(rows[suppress(rows, rows[:, 4], 0.5)])

    def _proposals(self, picture: np.ndarray) -> np.ndarray:
        size = np.array(picture.shape[1::-1])
        scale, found = 12 / max(self.SMALLEST, size.max() / 32), [np.empty((0, 9))]
        while size.min() * scale >= 12:
            picture = scaled(picture, size * scale)
            shifts, scores = self._propose(_for_mtcnn(picture[None]))
            x, y = np.nonzero(scores[0, :, :, 1] >= 0.6)
            # P-Net slides a window of 12 pixels in steps of 2.
            windows = (np.column_stack([x, y, x, y]) * 2 + [0, 0, 12, 12]) / scale
            rows = np.column_stack([windows, scores[0, x, y, 1], shifts[0, x, y]])
            found.append(rows[suppress(rows, rows[:, 4], 0.5)])
            scale *= self.STEP
        rows = np.concatenate(found)
        return _shifted(rows[:, :4], rows[:, 5:])[suppress(rows, rows[:, 4], 0.7)]


def _judge(
    network: Network, picture: np.ndarray, boxes: np.ndarray, side: int, threshold: float
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The squares around `boxes` that `network` takes for faces, and its outputs for them."""
    centres, halves = (
        (boxes[:, :2] + boxes[:, 2:]) / 2,
        (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True) / 2,
    )
    windows = np.hstack([centres - halves, centres + halves]).round()
    outputs = network(_for_mtcnn(np.stack([cut(picture, window, (side, side)) for window in windows])))
    kept = outputs[-1][:, 1] >= threshold
    return windows[kept], [each[kept] for each in outputs]


def _for_mtcnn(pictures: np.ndarray) -> np.ndarray:
    return (pictures.transpose(0, 2, 1, 3).astype(np.float32, order="C") - 127.5) / 128


def _shifted(windows: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    return windows + shifts * np.tile(windows[:, 2:] - windows[:, :2], 2)


def _faces(rows: np.ndarray) -> list[Face]:
    """From rows of box, score and points, best first. A box within or around a better one is dropped."""
    within = covered(rows[:, :4], rows[:, :4]) > 0.7
    rows = rows[~np.tril(within | within.T, -1).any(1)]
    return [Face(row[:4], float(row[4]), row[5:15].reshape(5, 2)) for row in rows]
