"""Train on pairs of a photo and a sketch, export, and search the test photos with the test sketches."""

from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import torch

from facesieve.errors import InputError
from facesieve.gallery import Gallery
from facesieve.photos import Pipeline
from facesieve.photos.faces import resized
from facesieve.recipes.pictures import pictures_in, read
from facesieve.recipes.run import Progress, Run, Table, describe, fingerprint, silent
from facesieve.recipes.sketch.network import pretrained
from facesieve.recipes.sketch.train import Settings, train
from facesieve.recipes.training import export

SIZE = (80, 96)
MEAN, STD = 127.5, 64.0
RANKS = (1, 10, 50)
FILE = "sketch.onnx"
EMBEDDER = {
    "kind": "onnx",
    "name": "sketch",
    "files": [FILE],
    "size": SIZE,
    "align": "picture",
    "channels": "grey",
    "mean": MEAN,
    "std": STD,
}

Pairs = tuple[list[Path], list[Path]]  # photos, and their sketches


def read_pairs(folder: Path) -> Pairs:
    """The pictures of folder/photos and folder/sketches, matched by name."""
    photos, sketches = sides = [_by_name(folder / side) for side in ("photos", "sketches")]
    if lone := sorted(photos.keys() ^ sketches.keys()):
        path = (sides[0] | sides[1])[lone[0]]
        raise InputError(f"{path} has no {'sketch' if lone[0] in photos else 'photo'} of the same name")
    if len(photos) < 2:
        raise InputError(f"{folder} needs at least two pairs")
    return list(photos.values()), [sketches[name] for name in photos]


def _by_name(folder: Path) -> dict[str, Path]:
    named: dict[str, Path] = {}
    for path in pictures_in(folder):
        if named.setdefault(path.stem, path) != path:
            raise InputError(f"{named[path.stem]} and {path} have the same name")
    return named


def sketch(
    data: Path,
    out: Path,
    settings: Settings,
    validate: bool = False,
    weights: Path | None = None,
    progress: Progress = silent,
) -> Table:
    """With `validate`, every other training pair is held out and scored, and the test pairs are not read."""
    photos, sketches = read_pairs(data / "train")
    if validate:  # the photos trained on stay in the gallery, to keep it near the test's size
        tested = photos[::2] + photos[1::2], sketches[::2]
        photos, sketches = photos[1::2], sketches[1::2]
    else:
        tested = read_pairs(data / "test")
    torch.manual_seed(settings.seed)
    network = pretrained(settings.stages, weights)
    pairs = torch.stack([_tensor(photos), _tensor(sketches)])
    sources = fingerprint([*photos, *sketches, *([weights] if weights else [])])
    run = Run(out, asdict(settings) | {"data": sources}, progress)
    if not (out / "model.json").exists():
        train(run, network, pairs, settings)
        export(network, pairs[:, 0], {0: torch.export.Dim("count")}, out / FILE)
        describe(out, embedder=EMBEDDER, detector={"kind": "none"})
    return [{"set": "validation" if validate else "test"} | rank_rates(Pipeline.load(out), tested)]


def _tensor(paths: list[Path]) -> torch.Tensor:
    grey = [cv2.cvtColor(resized(read(path), SIZE), cv2.COLOR_RGB2GRAY) for path in paths]
    return (torch.from_numpy(np.stack(grey))[:, None] - MEAN) / STD


def rank_rates(pipeline: Pipeline, pairs: Pairs) -> dict[str, float]:
    """The share of sketches whose own photo is among the first 1, 10 and 50 that the gallery gives."""
    photos, sketches = (pipeline.features(paths) for paths in pairs)
    gallery = Gallery(photos.values.shape[1], model=photos.model, engine="cpu")
    own = gallery.add(photos)[: len(pairs[1]), None]
    right = gallery.search(sketches, max(RANKS)).ids == own
    return {f"rank_{rank}": float(right[:, :rank].any(1).mean()) for rank in RANKS}
