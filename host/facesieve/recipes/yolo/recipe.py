"""Train, fold, export and score REP-YOLO."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from facesieve.errors import InputError
from facesieve.photos import Detector
from facesieve.photos.models import load_detector
from facesieve.recipes.pictures import pictures_in
from facesieve.recipes.run import Progress, Run, Table, fingerprint, silent
from facesieve.recipes.yolo.anchors import STRIDES, network_input
from facesieve.recipes.yolo.crops import Crops, choose_anchors
from facesieve.recipes.yolo.export import fold_and_export
from facesieve.recipes.yolo.labels import Labelled, read_test_set, read_wider, wider_paths
from facesieve.recipes.yolo.network import SIZES, RepYolo
from facesieve.recipes.yolo.points import teach_points
from facesieve.recipes.yolo.precision import average_precision
from facesieve.recipes.yolo.scenes import compose
from facesieve.recipes.yolo.train import Settings, train

LOWEST_SCORE = 0.02  # average precision needs the doubtful detections too
LARGE = 32  # pixels of height
CALIBRATION = 64  # crops that set int8's ranges


def rep_yolo(
    data: Sequence[Path],
    out: Path,
    settings: Settings,
    teacher: str = "yunet",
    tests: Sequence[Path] = (),
    baselines: Sequence[str] = (),
    progress: Progress = silent,
) -> Table:
    """`data` is WIDER FACE's root, or folders of portraits for `teacher` to box. It places the points too."""
    if settings.side % STRIDES[-1]:
        raise InputError(f"the side of a crop must be a multiple of {STRIDES[-1]}, not {settings.side}")
    sets = {str(folder): read_test_set(folder) for folder in tests}
    detectors = {name: load_detector(name, threshold=LOWEST_SCORE) for name in baselines}
    teaching = load_detector(teacher)
    choices = asdict(settings) | {"teacher": teacher}
    listing = wider_paths(data[0], "train")[0]
    if len(data) == 1 and listing.parent.is_dir():
        root = data[0]
        scenes = read_wider(root, "train")
        run = Run(out, choices | {"data": fingerprint([listing])}, progress)
    elif teacher == "none":
        raise InputError("portraits need a teacher to box their faces, so --teacher cannot be none")
    else:
        photos = [path for folder in data for path in pictures_in(folder)]
        run = Run(out, choices | {"data": fingerprint(photos)}, progress)
        root = compose(run, photos, teaching, settings.scenes, settings.seed)
        scenes = read_wider(root, "train")
    if wider_paths(root, "val")[0].exists():
        sets = {"validation": read_wider(root, "val")} | sets
    run.once("export", lambda: _build(run, scenes, teaching, settings))
    ours = {kind: load_detector(out / kind, threshold=LOWEST_SCORE) for kind in ("float32", "int8")}
    return [
        {"detector": name, "set": title} | _score(detector, labelled, f"{name} on {title}", progress)
        for title, labelled in sets.items()
        for name, detector in (ours | detectors).items()
    ]


def _build(run: Run, scenes: list[Labelled], teacher: Detector, settings: Settings) -> dict[str, object]:
    points = teach_points(run, scenes, teacher)
    crops = Crops(scenes, points, settings.side, settings.seed)
    anchors = np.array(run.once("anchors", choose_anchors(scenes, settings.side, settings.seed).tolist))
    torch.manual_seed(settings.seed)
    network = RepYolo(SIZES[settings.size], points=bool(points))
    train(run, network, crops, anchors, settings)
    samples = crops.draw(CALIBRATION, 0, np.random.default_rng(settings.seed)).pictures
    error = fold_and_export(network, anchors, network_input(samples, np), run.folder)
    return {"clusters": crops.centres.tolist(), "fold_error": error}


def _score(detector: Detector, labelled: list[Labelled], what: str, progress: Progress) -> dict[str, object]:
    found, truths = [], []
    with progress(what) as advance:
        for done, each in enumerate(labelled):
            picture, boxes = each.load()
            found.append(np.reshape([[*face.box, face.score] for face in detector.detect(picture)], (-1, 5)))
            truths.append((boxes, each.ignored))
            advance(done / len(labelled))
    large = [(boxes, ignored | (boxes[:, 3] - boxes[:, 1] < LARGE)) for boxes, ignored in truths]
    return {"ap": average_precision(found, truths), "ap_large": average_precision(found, large)}
