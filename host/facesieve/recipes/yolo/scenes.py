"""A stand-in for WIDER FACE: portraits, boxed by another detector, pasted into cluttered scenes."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from numpy.random import Generator
from skimage import data
from sklearn.datasets import load_sample_images

from facesieve.errors import InputError
from facesieve.native.cores import cores
from facesieve.photos import Detector
from facesieve.photos.faces import covered
from facesieve.recipes.pictures import read
from facesieve.recipes.run import Run, whole
from facesieve.recipes.yolo import brush
from facesieve.recipes.yolo.labels import Labelled, wider_paths, write_wider
from facesieve.recipes.yolo.views import HEIGHT, make_views

SIDE = 384
HEIGHTS = (9, HEIGHT)  # of faces, in pixels
FEWEST_PORTRAITS = 10
SCENES_A_JOB = 250
# Pictures that come with scikit-image and show nobody.
_FACELESS = "brick chelsea clock coffee coins grass gravel hubble_deep_field page rocket text"

_read = lru_cache(4096)(read)


def compose(run: Run, photos: Sequence[Path], teacher: Detector, count: int, seed: int) -> Path:
    """Write `count` training scenes, and some more for validation, in WIDER FACE's layout."""
    root = run.work / "scenes"
    if wider_paths(root, "val")[0].exists():
        return root
    portraits = make_views(run, photos, teacher, seed)
    if len(portraits) < FEWEST_PORTRAITS:
        raise InputError(
            f"scenes need at least {FEWEST_PORTRAITS} photos with a face, and {len(portraits)} have one"
        )
    # Every tenth run of neighbours is held out whole, since neighbours are often of one person.
    neighbours = min(10, len(portraits) // 10)
    views: dict[str, list[Labelled]] = {"train": [], "val": []}
    for number, own in enumerate(portraits):
        views["train" if number // neighbours % 10 else "val"] += own
    for split, scenes in (("train", count), ("val", min(SCENES_A_JOB, math.ceil(count / 10)))):
        listing, folder = wider_paths(root, split)
        listing.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        jobs = [range(scenes)[first : first + SCENES_A_JOB] for first in range(0, scenes, SCENES_A_JOB)]
        pool = Parallel(min(cores(), len(jobs)), return_as="generator")
        labels: list[Labelled] = []
        with run.progress(f"composing {split} scenes") as advance:
            for painted in pool(
                delayed(_paint)(views[split], job, folder, [seed, *split.encode()]) for job in jobs
            ):
                labels += painted
                advance(len(labels) / scenes)
        with whole(listing) as part:
            write_wider(part, labels)
    return root


def _paint(views: list[Labelled], numbers: range, folder: Path, seed: list[int]) -> list[Labelled]:
    labels = []
    for number in numbers:
        random = np.random.default_rng([number, *seed])
        scene = Scene(views, random)
        path = folder / f"{number:06}.jpg"
        brush.save(brush.photographed(scene.canvas, random), path, quality=int(random.integers(35, 96)))
        labels.append(Labelled(path, scene.boxes, scene.ignored))
    return labels


@cache
def _faceless() -> list[np.ndarray]:
    pictures = [getattr(data, name)() for name in _FACELESS.split()]
    pictures += [data.stereo_motorcycle()[0], *load_sample_images().images]
    return [each if each.ndim == 3 else np.dstack([each] * 3) for each in pictures]


class Scene:
    """A `canvas` of clutter and faces, their `boxes`, and which of those are `ignored`."""

    def __init__(self, views: list[Labelled], random: Generator) -> None:
        self._views = views
        self._random = random
        self.canvas = np.full((SIDE, SIDE, 3), brush.colour(random), np.uint8)
        self.boxes = np.empty((0, 4))
        self.ignored = np.empty(0, bool)

        typical = np.exp(random.uniform(*np.log(HEIGHTS)))
        self._patch(np.full(2, SIDE / 2), SIDE)
        backdrop = np.geomspace(150, 12, random.integers(30, 70))
        for radius in [*backdrop, *typical * random.uniform(0.3, 0.8, 10)]:
            self._clutter(random.uniform(0, SIDE, 2), radius, sharp=random.random() < 0.85)
        for _ in range(int(3 + 500 / typical)):
            self._person(np.clip(typical * random.lognormal(0, 0.3), *HEIGHTS))

    def _person(self, height: float) -> None:
        """Paste a face of this height with some of what is around it, unless that would hide another."""
        random = self._random
        context = random.uniform(0.65, 1.7)  # the pasted disc's radius, in heights of the face
        at = random.uniform(0.3 * height, SIDE - 0.3 * height, 2)
        if (covered(self.boxes, _square(at, 0.8 * context * height)[None]) > 0.4).any():
            return
        view = self._views[random.integers(len(self._views))]
        centres = (view.boxes[:, :2] + view.boxes[:, 2:]) / 2
        sizes = view.boxes[:, 2:] - view.boxes[:, :2]
        aside = random.uniform(-0.7, 0.7, 2) * (context - 0.65) * sizes[0, 1]
        region = _square(centres[0] + aside, context * sizes[0, 1])
        # A face on its side or head is background, since photos are stood upright by the detector's score.
        turns = int(random.integers(1, 4)) if random.random() < 0.06 else 0
        matrix = brush.paste(self.canvas, _read(view.path), region, at, context * height, random, turns)
        if turns:
            return

        centres = centres @ matrix[:, :2].T + matrix[:, 2]
        sizes = sizes * np.hypot(*matrix[:, :2])
        shown = np.hypot(*(centres - at).T) < context * height
        if random.random() < 0.1:  # hair and shoulders alone must not pass for a face
            self._patch(centres[0], 0.62 * height)
            shown[0] = False
        elif random.random() < 0.4:
            self._hide_part(centres[0], sizes[0])
        self.boxes = np.r_[self.boxes, np.c_[centres - sizes / 2, centres + sizes / 2][shown]]
        self.ignored = np.r_[self.ignored, view.ignored[shown]]  # a bystander may be half faded

    def _hide_part(self, centre: np.ndarray, size: np.ndarray) -> None:
        """Give a face dark glasses or a hat, or put something in front of its edge."""
        random = self._random
        match random.integers(5):
            case 0:
                dark = random.uniform(0, 50, 3).tolist()
                for side in (-1, 1):
                    brush.oval(self.canvas, centre + size * [0.21 * side, -0.11], size * [0.19, 0.1], 0, dark)
            case 1:
                crown = centre - size * [0, random.uniform(0.42, 0.6)]
                radii = size * [random.uniform(0.55, 0.8), 0.28]
                brush.oval(self.canvas, crown, radii, random.normal(0, 10), brush.colour(random))
            case _:
                bearing = random.uniform(0, 2 * np.pi)
                edge = centre + size * random.uniform(0.35, 0.6) * [np.cos(bearing), np.sin(bearing)]
                self._clutter(edge, size[1] * random.uniform(0.2, 0.45))

    def _clutter(self, at: np.ndarray, radius: float, sharp: bool = False) -> None:
        if radius < HEIGHTS[1] / 2 and self._random.random() < 0.25:
            brush.scribble(self.canvas, at, radius, self._random)
        else:
            self._patch(at, radius, sharp)

    def _patch(self, at: np.ndarray, radius: float, sharp: bool = False) -> None:
        """Paste what has at most a small part of a face in it: hair, an ear, clothes, a wall.

        It is pasted just as faces are, or the soft edge of a patch would give a face away. So would a
        background that is all blur, so a `sharp` patch stays small rather than be enlarged much.
        """
        random = self._random
        while True:
            if random.random() < 0.35:
                picture = _faceless()[random.integers(len(_faceless()))]
                faces = np.empty((0, 4))
            else:
                view = self._views[random.integers(len(self._views))]
                picture = _read(view.path)
                faces = view.boxes
            size = np.array(picture.shape[1::-1])
            half = size.min() * random.uniform(0.08, 0.45)
            region = _square(random.uniform(half, size - half), half)
            if not (covered(faces, region[None]) > 0.2).any():
                radius = min(radius, 1.3 * half) if sharp else radius
                brush.paste(self.canvas, picture, region, at.clip(0, SIDE - 1), radius, random)
                return


def _square(centre: np.ndarray, half: float) -> np.ndarray:
    return np.concatenate([centre - half, centre + half])
