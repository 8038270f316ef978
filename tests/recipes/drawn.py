"""Drawn faces, in the layouts of ORL, CUFS and WIDER FACE, so that the recipes run with no data set."""

import cv2
import numpy as np
from PIL import Image

from facesieve.photos import Face
from facesieve.recipes.yolo.labels import Labelled, wider_paths, write_wider


def face(person, shot=0):
    """A person fixes the outline, the hair and the features; a shot adds a small shift and noise."""
    own, random = np.random.default_rng(person), np.random.default_rng([person, shot])
    picture = np.full((112, 92, 3), 170, np.uint8)
    x, y = np.array([46, 58]) + random.integers(-1, 2, 2)

    def blob(dx, dy, width, height, shade):
        cv2.ellipse(picture, (x + dx, y + dy), (width, height), 0, 0, 360, [shade] * 3, -1, cv2.LINE_AA)

    blob(own.integers(-8, 9), -own.integers(8, 28), *own.integers(26, 44, 2), 50)
    blob(0, 4, own.integers(22, 34), own.integers(32, 46), 215)
    apart, level, size = own.integers(8, 17), own.integers(-14, 0), own.integers(2, 6, 2)
    for side in (-1, 1):
        blob(side * apart, level, *size, 30)
    blob(0, own.integers(16, 30), own.integers(5, 16), own.integers(1, 5), 90)
    grain = cv2.resize(own.normal(0, 8, (28, 23)), (92, 112)) + random.normal(0, 1, (112, 92))
    return (picture + grain[..., None]).clip(0, 255).astype(np.uint8)


def sketch(person):
    grey = cv2.GaussianBlur(face(person, 99)[..., 0], (5, 5), 0)
    return np.minimum(255 - cv2.Canny(grey, 30, 60), cv2.add(grey, 80))


def save(picture, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(picture).save(path)


def people(folder, count=6, shots=4):
    for person in range(count):
        for shot in range(shots):
            save(face(person, shot), folder / f"s{person}" / f"{shot}.png")
    return folder


def pairs(folder, count=10):
    for person in range(2 * count):
        split = folder / ("train" if person < count else "test")
        save(face(person), split / "photos" / f"{person}.png")
        save(sketch(person), split / "sketches" / f"{person}.jpg")
    return folder


def scene(person, height, at, shot=0):
    """One face on grey, and its box."""
    picture, size = Image.new("RGB", (128, 96), (170,) * 3), (round(0.82 * height), height)
    picture.paste(Image.fromarray(face(person, shot)).resize(size), tuple(at))
    return np.asarray(picture), np.array([*at, *np.add(at, size)])


def points(box):
    """Five points, far from where they would be guessed from the box. A mirror maps them onto each other."""
    return box[:2] + (box[2:] - box[:2]) * np.array(
        [[0.1, 0.2], [0.9, 0.2], [0.5, 0.4], [0.2, 0.9], [0.8, 0.9]]
    )


class Teacher:
    """A detector for `scene`: the face is all that is not plain grey."""

    def detect(self, picture):
        rows, columns = np.nonzero(picture[..., 0] != 170)
        box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], float)
        return [Face(box, 1.0, points(box))]


def wider(folder):
    random = np.random.default_rng(0)
    for split, count in (("train", 40), ("val", 10)):
        listing, pictures = wider_paths(folder, split)
        labels = []
        for number in range(count):
            picture, box = scene(number, random.integers(20, 56), random.integers(0, 40, 2).tolist())
            save(picture, pictures / f"{number}.png")
            labels.append(Labelled(pictures / f"{number}.png", box[None], np.zeros(1, bool)))
        listing.parent.mkdir(exist_ok=True)
        write_wider(listing, labels)
    return folder
