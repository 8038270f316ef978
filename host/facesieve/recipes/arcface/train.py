"""The network, and its training as a classifier of people whose last layer is then thrown away."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from facesieve.photos import Crop
from facesieve.recipes import augment
from facesieve.recipes.resnet import ResNet18
from facesieve.recipes.run import Run
from facesieve.recipes.training import Batches, fit, forward, on_device, rise_hold_fall

DIM = 512
SCALE = 64.0  # the paper's s
MARGIN = 0.5  # the paper's m, in radians
RATE = 1e-3
WARP = 0.03  # too little to make another person
SLIP = 0.06


@dataclass(frozen=True)
class Settings:
    steps: int
    batch: int  # faces a step
    stages: int  # of ResNet-18's four
    unseen: int  # one person in this many is held out
    seed: int


class Network(nn.Sequential):
    """RGB faces (n, 3, 112, 112) to features (n, DIM), through one dense layer over the whole last map."""

    def __init__(self, backbone: ResNet18) -> None:
        cells = math.prod(math.ceil(side / backbone.stride) for side in Crop().size)
        dense = nn.Linear(backbone.width * cells, DIM, bias=False)
        super().__init__(backbone, nn.Flatten(), dense, nn.BatchNorm1d(DIM))


class Softmax(nn.Module):
    """The plain classifier's loss, as a baseline."""

    def __init__(self, people: int) -> None:
        super().__init__()
        self.logits = nn.Linear(DIM, people)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.logits(features), labels)


class ArcFace(nn.Module):
    """Softmax over cosines to each person's centre, with MARGIN added to the angle to a face's own."""

    def __init__(self, people: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(0.01 * torch.randn(people, DIM))

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        cosines = normalize(features) @ normalize(self.centres).T
        own = cosines.gather(1, labels[:, None])
        angle = own.clamp(-1 + 1e-6, 1 - 1e-6).acos() + MARGIN
        # Past π the cosine rises again, which would reward a face for leaving its centre.
        penalised = torch.where(angle < math.pi, angle.cos(), own + math.cos(MARGIN) - 1)
        return cross_entropy(SCALE * cosines.scatter(1, labels[:, None], penalised), labels)


LOSSES = {"arcface": ArcFace, "softmax": Softmax}


def draw(
    crops: np.ndarray, people: np.ndarray, count: int, step: int, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """`count` changed faces, and whose they are."""
    chosen = random.integers(len(crops), size=count)
    faces = augment.standardised(on_device(crops[chosen]))
    mirrored = random.random(count) < 0.5
    faces = augment.moved(faces, mirrored, augment.warps(faces, WARP, random), SLIP, random)
    return augment.relit(faces, random), on_device(people[chosen])


def train(
    run: Run, name: str, network: nn.Module, crops: np.ndarray, people: np.ndarray, settings: Settings
) -> None:
    """`name` is one of LOSSES. `people` numbers each crop's person from 0."""
    torch.manual_seed(settings.seed)
    classifier = LOSSES[name](int(people.max()) + 1)

    def loss(step: int, batch: tuple[Tensor, Tensor]) -> Tensor:
        faces, labels = batch
        return classifier(forward(network, faces).float(), labels)

    adam = partial(torch.optim.AdamW, weight_decay=0.05, fused=True)
    batches = Batches(partial(draw, crops, people, settings.batch), settings.seed)
    rates = rise_hold_fall(RATE, settings.steps)
    fit(run, name, nn.ModuleList([network, classifier]), adam, rates, batches, loss)
