"""Average precision, as Pascal VOC and WIDER FACE define it, at an overlap of one half."""

from collections.abc import Sequence

import numpy as np

from facesieve.photos.faces import covered


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(n, m): intersection over union."""
    areas, other_areas = ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, others))
    shared = covered(boxes, others) * areas[:, None]
    return shared / (areas[:, None] + other_areas - shared)


def average_precision(
    found: Sequence[np.ndarray], truths: Sequence[tuple[np.ndarray, np.ndarray]]
) -> float | None:
    """For each picture, rows of box and score, and its true boxes and which to ignore. None if all are.

    A face is credited to its best-scoring detection; a second one on the same face is false.
    """
    judged = []
    for rows, (boxes, ignored) in zip(found, truths, strict=True):
        rows, taken = rows[np.argsort(-rows[:, 4], kind="stable")], set()
        for score, overlap in zip(rows[:, 4], overlaps(rows[:, :4], boxes), strict=True):
            face = overlap.argmax() if overlap.max(initial=0) >= 0.5 else None
            if face is None or not ignored[face]:
                judged.append((score, face is not None and face not in taken))
                taken.add(face)
    faces = sum(int((~ignored).sum()) for _, ignored in truths)
    if not faces:
        return None
    # Among equal scores the false ones go first, so that the order of pictures cannot flatter.
    right = np.array([hit for _, hit in sorted(judged, key=lambda each: (-each[0], each[1]))], bool)
    precision = right.cumsum() / np.arange(1, len(right) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][right].sum() / faces)
