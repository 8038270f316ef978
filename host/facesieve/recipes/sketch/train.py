"""The paper's two stages: pre-training against a cross-batch memory, then episodes without it.

There are few pairs, so each step warps its pairs into new faces. A face is therefore never seen twice: its
only positive is the other half of its pair, and all that the memory holds are strangers to it.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from facesieve.recipes import augment
from facesieve.recipes.resnet import ResNet18
from facesieve.recipes.run import Run
from facesieve.recipes.training import Batches, fit, forward, on_device

MARGIN = 0.3  # between unit features
MEMORY_WEIGHT = 0.1  # the paper's λ
RATE = 1e-3
WARP = 0.14  # enough to make another person
SLIP = 0.06
CHANNELS = 80  # of the feature's map, which keeps 7 × 7 of them within a gallery's limit


@dataclass(frozen=True)
class Settings:
    pretraining: int  # steps
    episodes: int
    batch: int  # pairs a step
    memory: int  # features kept from earlier steps, the paper's K; 0 for none
    stages: int  # of ResNet-18's four
    seed: int


class Network(nn.Module):
    """Grey faces (n, 1, height, width) to unit features."""

    def __init__(self, backbone: ResNet18) -> None:
        super().__init__()
        self.backbone = backbone
        self.narrow = nn.Conv2d(backbone.width, CHANNELS, 1, bias=False)
        nn.init.orthogonal_(self.narrow.weight)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.narrow(self.backbone(x.expand(-1, 3, -1, -1)))
        return normalize(maps.float().flatten(1))


class Memory(nn.Module):
    """The latest `size` features, first in, first out."""

    features: Tensor
    filled: Tensor

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(size, dim))
        self.register_buffer("filled", torch.zeros(size, dtype=torch.bool))

    def loss(self, features: Tensor) -> Tensor:
        return _triplet_loss(features, self.features, self.filled)

    def push(self, features: Tensor) -> None:
        size = len(self.filled)
        self.features = torch.cat([features.detach(), self.features])[:size]
        self.filled = torch.cat([self.filled.new_ones(len(features)), self.filled])[:size]


def batch_loss(features: Tensor) -> Tensor:
    """`features` are of some photos and then of their sketches. Every other pair gives negatives."""
    pair = torch.arange(len(features) // 2, device=features.device).repeat(2)
    return _triplet_loss(features, features, pair[:, None] != pair)


def _triplet_loss(features: Tensor, others: Tensor, is_negative: Tensor) -> Tensor:
    """The mean hinge over all triplets that break the margin."""
    partners = features.roll(len(features) // 2, 0)
    to_positive = _distance((features * partners).sum(1, keepdim=True))
    to_negative = _distance(features @ others.T)
    hinges = (to_positive - to_negative + MARGIN).relu() * is_negative
    return hinges.sum() / hinges.count_nonzero().clamp_min(1)


def _distance(cosines: Tensor) -> Tensor:
    return (2 - 2 * cosines).clamp_min(1e-6).sqrt()


def draw(pairs: Tensor, count: int, step: int, random: np.random.Generator) -> Tensor:
    """`count` photos, then their sketches. `pairs` is (2, people, 1, height, width).

    Both pictures of a pair get the same mirroring and warp. Each then gets its own slip and lighting.
    """
    people = random.permutation(pairs.shape[1])[:count]
    chosen = pairs[:, on_device(people)]
    mirrored = np.tile(random.random(len(people)) < 0.5, 2)
    warp = augment.warps(chosen[0], WARP, random).repeat(2, 1, 1, 1)
    return augment.relit(augment.moved(chosen.flatten(0, 1), mirrored, warp, SLIP, random), random)


def train(run: Run, network: nn.Module, pairs: Tensor, settings: Settings) -> None:
    with torch.no_grad():
        memory = Memory(settings.memory, network.eval()(pairs[0, :1]).shape[1])
    warm = settings.pretraining // 3  # features drift too fast before this to be worth remembering

    def loss(remember: bool, step: int, pictures: Tensor) -> Tensor:
        features = forward(network, pictures)
        total = batch_loss(features)
        if remember and step >= warm:
            total = total + MEMORY_WEIGHT * memory.loss(features)
            memory.push(features)
        return total

    model = nn.ModuleList([network, memory])
    adam = partial(torch.optim.Adam, betas=(0.5, 0.999), fused=True)
    drawing = partial(draw, on_device(pairs), settings.batch)
    stages = [
        ("pre-training", settings.pretraining, settings.memory > 0),
        ("episodes", settings.episodes, False),
    ]
    for number, (stage, steps, remember) in enumerate(stages):
        rates = np.where(np.arange(steps) < 0.8 * steps, RATE, RATE / 10)
        batches = Batches(drawing, seed=len(stages) * settings.seed + number)
        fit(run, stage, model, adam, rates, batches, partial(loss, remember))
