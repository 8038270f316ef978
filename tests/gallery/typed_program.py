"""A user's program. It is not run: mypy checks it with the package."""

import numpy as np

import facesieve as fs


def greet(gallery: fs.Gallery, faces: np.ndarray, face: list[float]) -> None:
    if match := gallery.identify(faces[0], max_distance=0.6):
        print(match.subject, match.similarity)
    for each in gallery.identify(faces, min_similarity=0.4):
        print(each and each.id)
    one: fs.Match | None = gallery.identify(face, max_distance=0.6)
    several: list[fs.Match | None] = gallery.identify([face, face], max_distance=0.6)
    print(one, several, dict(gallery.subjects()))
