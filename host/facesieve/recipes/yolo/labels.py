"""Pictures with their faces' boxes, in WIDER FACE's text format, Pascal VOC's XML or dlib's XML."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from facesieve.errors import InputError
from facesieve.recipes.pictures import read


class Labelled(NamedTuple):
    path: Path
    boxes: np.ndarray  # (n, 4)
    ignored: np.ndarray  # (n,): finding such a face is no error, and neither is missing it

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """The picture and its boxes, both shrunk if the picture is huge."""
        picture = read(self.path)
        with Image.open(self.path) as stored:
            return picture, self.boxes * (max(picture.shape) / max(stored.size))


def wider_paths(root: Path, split: str) -> tuple[Path, Path]:
    """Where WIDER FACE keeps the list and the pictures of its "train" or "val" split."""
    return root / "wider_face_split" / f"wider_face_{split}_bbx_gt.txt", root / f"WIDER_{split}" / "images"


def read_wider(root: Path, split: str) -> list[Labelled]:
    listing, pictures = wider_paths(root, split)
    return _checked(listing, _wider(listing, pictures))


def write_wider(listing: Path, scenes: Iterable[Labelled]) -> None:
    with listing.open("w") as out:
        for path, boxes, ignored in scenes:
            rows = np.zeros((max(1, len(boxes)), 10))
            rows[: len(boxes), [0, 1, 2, 3, 7]] = np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2], ignored]
            out.write(f"{path.name}\n{len(boxes)}\n")
            np.savetxt(out, rows.round(), "%d")


def read_test_set(folder: Path) -> list[Labelled]:
    """WIDER FACE's validation split, or else all that the XML files below `folder` describe."""
    if wider_paths(folder, "val")[0].exists():
        return read_wider(folder, "val")
    files = sorted(folder.rglob("[!.]*.xml"))
    found = [each for path in files for each in _checked(path, _xml(path))]
    if not any((~each.ignored).any() for each in found):
        raise InputError(f"{folder} has no boxes in WIDER FACE's, Pascal VOC's or dlib's format")
    return found


def _checked(source: Path, entries: Iterator[tuple[Path, list[list[float]]]]) -> list[Labelled]:
    """From each picture's rows of left, top, width, height and ignored."""
    found = []
    try:
        for path, listed in entries:
            rows = np.array(listed, np.float32).reshape(len(listed), 5)
            if not path.is_file():
                raise ValueError(f"its picture {path} is missing")
            if not np.isfinite(rows).all():
                raise ValueError(f"a box of {path.name} is not finite")
            rows = rows[(rows[:, 2:4] > 0).all(1)]  # WIDER FACE has some boxes with no area
            found.append(Labelled(path, np.c_[rows[:, :2], rows[:, :2] + rows[:, 2:4]], rows[:, 4] > 0))
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"cannot read boxes from {source}: {error}") from None
    return found


def _wider(listing: Path, pictures: Path) -> Iterator[tuple[Path, list[list[float]]]]:
    lines = filter(None, map(str.strip, listing.read_text("utf-8-sig").splitlines()))
    for name in lines:
        count = int(next(lines, "1"))
        rows = [line.split() for line in islice(lines, max(1, count))]  # no faces is one row of zeros
        if len(rows) < count or any(len(row) != 10 for row in rows):
            raise ValueError(f"{name} does not have {count} rows of 10 numbers")
        yield pictures / name, [[float(row[column]) for column in (0, 1, 2, 3, 7)] for row in rows[:count]]


def _xml(path: Path) -> Iterator[tuple[Path, list[list[float]]]]:
    root = ElementTree.parse(path).getroot()
    for image in root.iterfind("images/image"):
        keys = {"left": "", "top": "", "width": "", "height": "", "ignore": "0"}
        rows = [[float(box.get(*key)) for key in keys.items()] for box in image.iterfind("box")]
        yield path.parent / image.get("file", ""), rows
    if name := root.findtext("filename"):
        rows = []
        for face in root.iterfind("object"):
            x, y, right, bottom = (float(face.findtext(f"bndbox/{k}", "")) for k in _CORNERS)
            rows.append([x, y, right - x, bottom - y, float(face.findtext("difficult") or 0)])
        places = [path.parent.parent / "images", path.parent.parent / "JPEGImages", path.parent]
        yield next((place for place in places if (place / name).exists()), places[0]) / name, rows


_CORNERS = ("xmin", "ymin", "xmax", "ymax")
