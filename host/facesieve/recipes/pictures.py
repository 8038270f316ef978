"""Finding and reading a data set's pictures."""

import warnings
from pathlib import Path

import numpy as np

from facesieve.formats.files import blamed
from facesieve.formats.photo_files import find_photos
from facesieve.photos import read_picture


def pictures_in(folder: Path) -> list[Path]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a data set has other files too, such as its README
        return [Path(photo.path) for photo in find_photos(folder)]


def read(path: Path) -> np.ndarray:
    with blamed(path):
        return read_picture(path)
