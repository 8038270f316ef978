"""Training on crops, with the paper's curriculum: large faces, then medium ones too, then all."""

from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from facesieve.errors import InputError
from facesieve.recipes.run import Run
from facesieve.recipes.training import DEVICE, fit, forward
from facesieve.recipes.yolo.anchors import PER_CELL, STRIDES, by_prior, encode, network_input, priors
from facesieve.recipes.yolo.labels import Labelled
from facesieve.recipes.yolo.precision import overlaps
from facesieve.recipes.yolo.scenes import relit

BATCH = 16
RATE = 4e-3
LESSONS = (0.15, 0.3)  # the shares of training after which medium and then small faces join
CACHE_BYTES = 1 << 30  # of decoded pictures


@dataclass(frozen=True)
class Settings:
    size: str
    steps: int
    side: int  # of a training crop
    curriculum: bool
    scenes: int  # to compose, if the data is portraits
    seed: int


def cluster(sizes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """K-means centres of (width, height) rows, smallest first."""
    if len(np.unique(sizes, axis=0)) < count:
        raise InputError(f"training needs faces of at least {count} different sizes")
    centres = KMeans(count, n_init=3, random_state=seed).fit(sizes).cluster_centers_
    return centres[centres.sum(1).argsort()]


def box_sizes(scenes: list[Labelled]) -> np.ndarray:
    boxes = np.concatenate([np.empty((0, 4)), *(scene.boxes[~scene.ignored] for scene in scenes)])
    return boxes[:, 2:] - boxes[:, :2]


def choose_anchors(scenes: list[Labelled], side: int, seed: int) -> np.ndarray:
    """Clustered as logarithms, since a box is fitted to an anchor by ratio."""
    sizes = box_sizes(scenes)
    return np.exp(cluster(np.log(sizes[sizes.max(1) < side]), len(STRIDES) * PER_CELL, seed))


class Crops:
    """Random crops, each around a face. A face's grade is its K-means cluster: 0 small, 1 medium, 2 large."""

    def __init__(self, scenes: list[Labelled], side: int, seed: int) -> None:
        self.centres = cluster(box_sizes(scenes), 3, seed)
        self._scenes, self._side = scenes, side
        self._grades = [np.where(scene.ignored, -1, self._grade(scene.boxes)) for scene in scenes]
        self._largest = np.array([grades.max(initial=-1) for grades in self._grades])
        self._cache: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._room = CACHE_BYTES

    def draw(self, least: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A crop, its boxes, and which to ignore: those below grade `least`, and those cut in half."""
        index = int(random.choice(np.flatnonzero(self._largest >= least)))
        (picture, boxes), wanted, side = self._load(index), self._grades[index] >= least, self._side
        face = boxes[random.choice(np.flatnonzero(wanted))]
        scale = min(random.uniform(0.75, 1.3), 0.9 * side / (face[2:] - face[:2]).max())
        scales = scale * np.array([random.choice([-1, 1]), 1])
        shift = random.uniform(0.15, 0.85, 2) * side - scales * (face[:2] + face[2:]) / 2
        matrix = np.c_[np.diag(scales), shift + (scales - 1) / 2]  # boxes count from a pixel's edge
        crop = relit(cv2.warpAffine(picture, matrix, (side, side), borderValue=(128,) * 3), random)
        if random.random() < 0.1:
            crop = cv2.cvtColor(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        corners = np.sort(boxes.reshape(-1, 2, 2) * scales + shift, 1)
        shown = np.diff(corners.clip(0, side), axis=1).prod((1, 2)) / np.diff(corners, axis=1).prod((1, 2))
        return crop, corners.reshape(-1, 4)[shown > 0], (~wanted | (shown < 0.6))[shown > 0]

    def _grade(self, boxes: np.ndarray) -> np.ndarray:
        return np.linalg.norm((boxes[:, 2:] - boxes[:, :2])[:, None] - self.centres, axis=2).argmin(1)

    def _load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        if index in self._cache:
            return self._cache[index]
        loaded = self._scenes[index].load()
        if loaded[0].nbytes <= self._room:
            self._cache[index], self._room = loaded, self._room - loaded[0].nbytes
        return loaded


def assign(boxes: np.ndarray, ignored: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each prior's label (1 face, 0 background, −1 no loss) and the offsets that it should give."""
    labels, offsets = np.zeros(len(at), np.float32), np.zeros((len(at), 4), np.float32)
    cells = np.c_[at[:, :2] - at[:, 2:4] / 2, at[:, :2] + at[:, 2:4] / 2]
    overlap = overlaps(cells, boxes.astype(np.float32))
    labels[overlap.max(1, initial=0) > 0.35] = -1
    for face, box in enumerate(boxes):
        # A tiny face can fall between cells, so each face also takes the priors that are nearly its best.
        best = overlap[:, face].max()
        chosen = np.flatnonzero((overlap[:, face] >= min(0.5, 0.8 * best)) & (best > 0))
        labels[chosen], offsets[chosen] = -1 if ignored[face] else 1, encode(box, at[chosen])
    return labels, offsets


def least_grade(step: int, settings: Settings) -> int:
    return sum(step < share * settings.steps for share in LESSONS) if settings.curriculum else 0


def train(run: Run, network: nn.Module, crops: Crops, anchors: np.ndarray, settings: Settings) -> None:
    at = priors(anchors, settings.side, settings.side)

    def loss(step: int, random: np.random.Generator) -> Tensor:
        drawn = [crops.draw(least_grade(step, settings), random) for _ in range(BATCH)]
        targets = zip(*(assign(boxes, ignored, at) for _, boxes, ignored in drawn), strict=True)
        labels, wanted = (torch.from_numpy(np.stack(each)).to(DEVICE) for each in targets)
        pictures = torch.from_numpy(network_input(np.stack([crop for crop, _, _ in drawn])))
        logits, offsets = by_prior([each.float() for each in forward(network, pictures)], torch)
        faces = labels == 1
        presence = binary_cross_entropy_with_logits(logits, faces.float(), labels >= 0, reduction="sum")
        place = smooth_l1_loss(offsets[faces], wanted[faces], reduction="sum", beta=0.1)
        return (presence + place) / faces.sum().clamp_min(1)

    done = np.arange(1, settings.steps + 1) / settings.steps
    rates = RATE * np.minimum(done / 0.03, 1) * np.minimum(1, (1.005 - done) / 0.6)  # rise, hold, fall
    adam = partial(torch.optim.AdamW, weight_decay=0.05, fused=True)
    fit(run, "training", network, adam, rates, loss, settings.seed)
