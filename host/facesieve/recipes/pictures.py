"""Finding and reading a data set's pictures, and the faces in them."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from facesieve.errors import InputError
from facesieve.formats.files import blamed
from facesieve.formats.photo_files import find_photos
from facesieve.photos import Crop, Detector, Face, read_picture
from facesieve.photos.faces import nearest
from facesieve.photos.pipeline import ahead
from facesieve.photos.upright import find_faces

_BATCH = 16


def pictures_in(folder: Path) -> list[Path]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a data set has other files too, such as its README
        return [Path(photo.path) for photo in find_photos(folder)]


def people_in(folder: Path) -> tuple[list[Path], list[str]]:
    """The pictures in a folder for each person, and whose each is."""
    paths = pictures_in(folder)
    if loose := [path for path in paths if folder in (path, path.parent)]:
        raise InputError(f"{loose[0]} is not in a person's folder")
    return paths, [path.relative_to(folder).parts[0] for path in paths]


def read(path: Path) -> np.ndarray:
    with blamed(path):
        return read_picture(path)


def central_face(picture: np.ndarray, detector: Detector) -> Face | None:
    """A portrait's subject: the face nearest its centre."""
    faces = find_faces(detector, picture)
    return nearest(faces, np.array(picture.shape[1::-1]) / 2) if faces else None


def aligned(paths: Sequence[Path], detector: Detector) -> dict[Path, np.ndarray]:
    """Each portrait's subject, cut out as the photo commands do by default. Some may have none."""

    def cut_out(path: Path) -> np.ndarray | None:
        picture = read(path)
        face = central_face(picture, detector)
        return None if face is None else Crop()(picture, face)

    crops = zip(paths, ahead(cut_out, paths), strict=True)
    found = {path: crop for path, crop in crops if crop is not None}
    if missing := [path for path in paths if path not in found]:
        warnings.warn(
            f"pictures with no face are left out: {len(missing)}, such as {missing[0]}", stacklevel=2
        )
    return found


def embedded(embed: Callable[[np.ndarray], np.ndarray], crops: np.ndarray) -> np.ndarray:
    """`embed` of any number of crops, a few at a time on every core."""
    batches = (crops[first : first + _BATCH] for first in range(0, len(crops), _BATCH))
    return np.concatenate(list(ahead(embed, batches)))
