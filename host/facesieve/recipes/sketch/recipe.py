"""Train on pairs of a photo and a sketch, export, and search the test photos with the test sketches."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from skimage.feature import hog

from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.photos import Detector, Pipeline
from facesieve.photos.models import load_detector
from facesieve.recipes.augment import MEAN, STD, standardised
from facesieve.recipes.export import export
from facesieve.recipes.pictures import aligned, embedded, pictures_in
from facesieve.recipes.resnet import pretrained
from facesieve.recipes.run import Progress, Run, Table, describe, fingerprint, silent
from facesieve.recipes.sketch.train import Network, Settings, train

RANKS = (1, 10, 50)
HOG_CELL = 10  # pixels: no size from 8 to 16 does better on CUFS's training pairs
FILE = "sketch.onnx"
EMBEDDER = {"kind": "onnx", "name": "sketch", "files": [FILE], "channels": "grey", "mean": MEAN, "std": STD}


class Faces(NamedTuple):
    """Aligned crops. Each sketch is of the photo in the same place, and further photos have no sketch."""

    photos: np.ndarray
    sketches: np.ndarray


def sketch(
    data: Path,
    out: Path,
    settings: Settings,
    validate: bool = False,
    weights: Path | None = None,
    detector: str = "yunet",
    distractors: Sequence[Path] = (),
    progress: Progress = silent,
) -> Table:
    """With `validate`, every other training pair is held out and scored, and the test pairs are not read."""
    torch.manual_seed(settings.seed)
    network = Network(pretrained(settings.stages, weights))
    finder = load_detector(detector)
    with progress("aligning the faces"):
        known = read_pairs(data / "train", finder)
        if validate:  # the photos trained on stay in the gallery, to keep it near the test's size
            tested = Faces(np.concatenate([known.photos[::2], known.photos[1::2]]), known.sketches[::2])
            known = Faces(known.photos[1::2], known.sketches[1::2])
        else:
            tested = read_pairs(data / "test", finder)
        strangers = aligned([path for folder in distractors for path in pictures_in(folder)], finder)

    sources = fingerprint([*pictures_in(data / "train"), *([weights] if weights else [])])
    run = Run(out, asdict(settings) | {"data": sources, "validate": validate, "detector": detector}, progress)
    if not (out / "model.json").exists():
        pairs = torch.stack([network_input(known.photos), network_input(known.sketches)])
        train(run, network, pairs, settings)
        export(network, pairs[:, 0], {0: torch.export.Dim("count")}, out / FILE)
        describe(out, embedder=EMBEDDER, detector={"kind": "none"} if detector == "none" else None)

    searched = Faces(np.stack([*tested.photos, *strangers.values()]), tested.sketches)
    methods = {"sketch": Pipeline.load(out, "none").embedder.embed, "HOG": hog_features}
    where = {"set": "validation" if validate else "test", "photos": len(searched.photos)}
    with progress("scoring"):
        return [{"method": name} | where | rank_rates(embed, searched) for name, embed in methods.items()]


def read_pairs(folder: Path, detector: Detector) -> Faces:
    """The faces of folder/photos and folder/sketches, matched by name."""
    photos = _by_name(folder / "photos")
    sketches = _by_name(folder / "sketches")
    if lone := sorted(photos.keys() ^ sketches.keys()):
        path = (photos | sketches)[lone[0]]
        raise InputError(f"{path} has no {'sketch' if lone[0] in photos else 'photo'} of the same name")
    if len(photos) < 2:
        raise InputError(f"{folder} needs at least two pairs")
    paths = [side[name] for side in (photos, sketches) for name in photos]
    crops = aligned(paths, detector)
    if missing := [path for path in paths if path not in crops]:  # to leave one out would flatter the score
        raise InputError(f"{missing[0]}: no face was found; if the faces are cut out, give --detector none")
    return Faces(*np.split(np.stack(list(crops.values())), 2))


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in pictures_in(folder):
        if named.setdefault(path.stem, path) != path:
            raise InputError(f"{named[path.stem]} and {path} have the same name")
    return named


def _grey(crops: np.ndarray) -> np.ndarray:
    return np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops])


def network_input(crops: np.ndarray) -> torch.Tensor:
    return standardised(torch.from_numpy(_grey(crops))[..., None])


def hog_features(crops: np.ndarray) -> np.ndarray:
    """The baseline, which needs no training: histograms of oriented gradients."""
    return np.stack([hog(face, 9, (HOG_CELL, HOG_CELL), (2, 2)) for face in _grey(crops)]).astype(np.float32)


def rank_rates(embed: Callable[[np.ndarray], np.ndarray], faces: Faces) -> dict[str, float]:
    """The share of sketches whose own photo is among the first 1, 10 and 50 that the gallery gives."""
    photos = embedded(embed, faces.photos)
    sketches = embedded(embed, faces.sketches)
    with Gallery(photos.shape[1], engine="cpu") as gallery:
        own = gallery.add(photos)[: len(sketches), None]
        right = gallery.search(sketches, max(RANKS)).ids == own
    return {f"rank_{rank}": float(right[:, :rank].any(1).mean()) for rank in RANKS}
