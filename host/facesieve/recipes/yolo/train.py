"""Training on crops, with the paper's curriculum: large faces, then medium ones too, then all."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from facesieve.native.cores import cores
from facesieve.recipes.run import Run
from facesieve.recipes.training import DEVICE, Batches, fit, forward, on_device, rise_hold_fall
from facesieve.recipes.yolo.anchors import BOX, by_prior, encode, network_input, priors
from facesieve.recipes.yolo.crops import ABSENT, WANTED, Batch, Crops

RATE = 4e-3
LESSONS = (0.15, 0.3)  # the shares of training after which medium and then small faces join
MATCH, NEAR = 0.5, 0.35  # overlaps at which a prior is taught a face, and at which it is not background
POINTS_WEIGHT = 0.25  # or their ten offsets would outweigh the score and the box
WORKERS = 3  # that cut crops for a GPU. On a CPU, the network needs the cores more.


@dataclass(frozen=True)
class Settings:
    size: str
    steps: int
    batch: int  # crops a step
    side: int  # of a crop
    curriculum: bool
    scenes: int  # to compose, if the data is portraits
    seed: int


def assign(shapes: Tensor, roles: Tensor, at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each crop and prior: whether it is a face, whether it is background, and the offsets to give."""
    overlap = _overlaps(shapes[..., :BOX], at) * (roles != ABSENT)[..., None]  # (crops, faces, priors)
    # A tiny face can fall between cells, so each face also takes the priors that are nearly its best.
    enough = (0.8 * overlap.amax(2, keepdim=True)).clamp(1e-6, MATCH)
    claim, face = (overlap * (overlap >= enough)).max(1)
    is_face = (claim > 0) & (roles.gather(1, face) == WANTED)
    is_background = (claim == 0) & (overlap.amax(1) <= NEAR)
    return is_face, is_background, encode(shapes.take_along_dim(face[..., None], 1), at, torch)


def _overlaps(boxes: Tensor, at: Tensor) -> Tensor:
    """Intersection over union of each box with each prior, along a new last axis."""
    left, top, right, bottom = boxes[..., None].unbind(-2)
    x, y, width, height, _ = at.unbind(1)
    across = (right.minimum(x + width / 2) - left.maximum(x - width / 2)).relu()
    down = (bottom.minimum(y + height / 2) - top.maximum(y - height / 2)).relu()
    shared = across * down
    return shared / ((right - left) * (bottom - top) + width * height - shared)


def detection_loss(outputs: list[Tensor], shapes: Tensor, roles: Tensor, at: Tensor) -> Tensor:
    logits, offsets = by_prior([each.float() for each in outputs], torch)
    is_face, is_background, wanted = assign(shapes, roles, at)
    wanted = wanted[..., : offsets.shape[-1]]  # the network may have no points
    known = is_face[..., None] & wanted.isfinite()

    # Each crop counts alike. Otherwise crowds of tiny faces, which cannot be named, would outweigh the rest.
    shares = is_face.sum(1, keepdim=True).clamp_min(1).reciprocal()
    presence = binary_cross_entropy_with_logits(
        logits, is_face.float(), (is_face | is_background) * shares, reduction="sum"
    )
    weights = known * shares[..., None]
    errors = smooth_l1_loss(offsets, wanted.where(known, 0), reduction="none", beta=0.1) * weights
    # Each offset is averaged over the faces that have it, since few may have points.
    means = errors.sum((0, 1)) / weights.sum((0, 1)).clamp_min(1e-6)
    return presence / len(logits) + means[:BOX].sum() + POINTS_WEIGHT * means[BOX:].sum()


def least_grade(step: int, settings: Settings) -> int:
    return sum(step < share * settings.steps for share in LESSONS) if settings.curriculum else 0


def _draw(crops: Crops, settings: Settings, step: int, random: np.random.Generator) -> Batch:
    return crops.draw(settings.batch, least_grade(step, settings), random)


def train(run: Run, network: nn.Module, crops: Crops, anchors: np.ndarray, settings: Settings) -> None:
    at = on_device(priors(anchors, settings.side, settings.side))

    def loss(step: int, batch: Batch) -> Tensor:
        pictures, shapes, roles = map(on_device, batch)
        return detection_loss(forward(network, network_input(pictures, torch)), shapes, roles, at)

    workers = min(WORKERS, cores() - 1) if DEVICE.type == "cuda" else 0
    batches = Batches(partial(_draw, crops, settings), settings.seed, workers)
    adam = partial(torch.optim.AdamW, weight_decay=0.05, fused=True)
    fit(run, "training", network, adam, rise_hold_fall(RATE, settings.steps), batches, loss)
