"""The paper's two stages: pre-training against a cross-batch memory, then episodes without it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample, interpolate

from facesieve.recipes.run import Run
from facesieve.recipes.training import DEVICE, fit, forward

MARGIN = 0.3  # between unit features
MEMORY_WEIGHT = 0.1  # the paper's λ
RATE = 1e-3


@dataclass(frozen=True)
class Settings:
    pretraining: int  # steps
    episodes: int
    batch: int  # pairs a step
    memory: int  # features kept from earlier steps, the paper's K; 0 for none
    stages: int  # of ResNet-18's four
    seed: int


def triplet_loss(anchors: Tensor, labels: Tensor, others: Tensor, other_labels: Tensor) -> Tensor:
    """The mean hinge over all triplets that break the margin. No anchor is its own positive."""
    distances = (2 - 2 * anchors @ others.T).clamp_min(1e-6).sqrt()
    same = labels[:, None] == other_labels
    positive = same.clone().fill_diagonal_(False) if others is anchors else same
    a, p = positive.nonzero().T
    hinges = (distances[a, p, None] - distances[a] + MARGIN).relu() * ~same[a]
    return hinges.sum() / hinges.count_nonzero().clamp_min(1)


class Memory(nn.Module):
    """The latest `size` features and their labels, first in, first out."""

    features: Tensor
    labels: Tensor

    def __init__(self, size: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(size, dim))
        self.register_buffer("labels", torch.full((size,), -1))

    def loss(self, features: Tensor, labels: Tensor) -> Tensor:
        filled = self.labels >= 0
        return triplet_loss(features, labels, self.features[filled], self.labels[filled])

    def push(self, features: Tensor, labels: Tensor) -> None:
        size = len(self.labels)
        self.features = torch.cat([features.detach(), self.features])[:size]
        self.labels = torch.cat([labels, self.labels])[:size]


def draw(pairs: Tensor, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """`count` photos, then their sketches, and a label for each. `pairs` is (2, people, 1, height, width).

    Both pictures of a pair get the same mirroring and the same smooth warp, which makes a new face of
    them; each then gets its own small shift and lighting.
    """

    def noise(*shape: int) -> Tensor:
        return torch.from_numpy(random.uniform(-1, 1, shape)).float()

    people = torch.from_numpy(random.permutation(pairs.shape[1])[:count])
    pictures = pairs[:, people].flatten(0, 1)
    mirrored = (noise(len(people)) > 0).repeat(2)
    shifts = torch.eye(2, 3) + noise(len(pictures), 2, 3) * torch.tensor([0.025, 0.02, 0.03])
    shifts[mirrored, 0] *= -1
    warps = interpolate(0.14 * noise(len(people), 2, 4, 4), pictures.shape[2:], mode="bicubic")
    grid = affine_grid(shifts, list(pictures.shape), False) + warps.permute(0, 2, 3, 1).repeat(2, 1, 1, 1)
    pictures = grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    gain, offset = noise(2, len(pictures), 1, 1, 1)
    return pictures * (1 + 0.3 * gain) + 0.5 * offset, 2 * people.repeat(2) + mirrored


def train(run: Run, network: nn.Module, pairs: Tensor, settings: Settings) -> None:
    with torch.no_grad():
        memory = Memory(settings.memory, network.eval()(pairs[0, :1]).shape[1])
    warm = settings.pretraining // 3  # features drift too fast before this to be worth remembering

    def loss(remember: bool, step: int, random: np.random.Generator) -> Tensor:
        pictures, labels = draw(pairs, settings.batch, random)
        features, labels = forward(network, pictures), labels.to(DEVICE)
        total = triplet_loss(features, labels, features, labels)
        if remember and step >= warm:
            total = total + MEMORY_WEIGHT * memory.loss(features, labels)
            memory.push(features, labels)
        return total

    model, adam = nn.ModuleList([network, memory]), partial(torch.optim.Adam, betas=(0.5, 0.999), fused=True)
    for stage, steps, remember in (
        ("pre-training", settings.pretraining, settings.memory > 0),
        ("episodes", settings.episodes, False),
    ):
        rates = np.where(np.arange(steps) < 0.8 * steps, RATE, RATE / 10)
        fit(run, stage, model, adam, rates, partial(loss, remember), settings.seed)
