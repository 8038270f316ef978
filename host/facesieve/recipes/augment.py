"""Random changes to a batch of aligned faces, (n, channels, height, width), made on the training device."""

import numpy as np
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from facesieve.recipes.training import on_device

MEAN, STD = 127.5, 64.0  # of a network's input, in grey levels


def standardised(crops: Tensor) -> Tensor:
    """uint8 (n, height, width, channels) as a network's input."""
    return (crops.permute(0, 3, 1, 2) - MEAN) / STD


def noise(random: np.random.Generator, *shape: int) -> Tensor:
    """Uniform, from −1 to 1."""
    return on_device(random.uniform(-1, 1, shape).astype(np.float32))


def warps(faces: Tensor, strength: float, random: np.random.Generator) -> Tensor:
    """A smooth displacement of each face's pixels, by up to about `strength` of half its side."""
    coarse = strength * noise(random, len(faces), 2, 4, 4)
    return interpolate(coarse, faces.shape[2:], mode="bicubic").permute(0, 2, 3, 1)


def moved(
    faces: Tensor, mirrored: np.ndarray, warp: Tensor, slip: float, random: np.random.Generator
) -> Tensor:
    """Mirror and warp. Then turn, stretch and shift each by up to `slip`, as a detector's errors would."""
    matrices = np.eye(2, 3) + random.uniform(-slip, slip, (len(faces), 2, 3))
    matrices[mirrored, 0] *= -1
    grid = affine_grid(on_device(matrices.astype(np.float32)), list(faces.shape), align_corners=False)
    return grid_sample(faces, grid + warp, padding_mode="border", align_corners=False)


def relit(faces: Tensor, random: np.random.Generator) -> Tensor:
    """Each face with another contrast and tint, under uneven light."""
    count, channels = faces.shape[:2]
    contrast = 1 + 0.3 * noise(random, count, 1, 1, 1)
    tint = 0.15 * noise(random, count, channels, 1, 1)
    light = interpolate(0.6 * noise(random, count, 1, 2, 2), faces.shape[2:], mode="bilinear")
    return faces * contrast + tint + light
