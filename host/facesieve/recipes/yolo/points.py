"""Five points for boxed faces, as another detector places them. WIDER FACE and the scenes have none."""

import numpy as np

from facesieve.photos import Detector
from facesieve.photos.pipeline import ahead
from facesieve.recipes.run import Run
from facesieve.recipes.yolo.labels import Labelled
from facesieve.recipes.yolo.precision import overlaps

TAUGHT = 3000  # pictures: points are learned from far fewer than boxes are


def teach_points(run: Run, scenes: list[Labelled], teacher: Detector) -> dict[int, np.ndarray]:
    """(faces, 5, 2) by the number of each scene that has any, with NaN for a face that the teacher missed."""

    def ask() -> list[tuple[int, list]]:
        numbers = np.linspace(0, len(scenes) - 1, min(TAUGHT, len(scenes)), dtype=int).tolist()
        answers = ahead(lambda number: _points(scenes[number], teacher), numbers)
        found = []
        with run.progress("placing the points") as advance:
            for number, points in zip(numbers, answers, strict=True):
                if np.isfinite(points).any():
                    found.append((number, points.round(2).tolist()))
                advance(number / len(scenes))
        return found

    return {number: np.array(points) for number, points in run.once("points", ask)}


def _points(scene: Labelled, teacher: Detector) -> np.ndarray:
    picture, boxes = scene.load()
    points = np.full((len(boxes), 5, 2), np.nan)
    for face in teacher.detect(picture):
        overlap = overlaps(face.box[None], boxes)[0]
        if face.points is not None and overlap.max(initial=0) >= 0.5:
            points[overlap.argmax()] = face.points
    return points
