"""Between boxes and the network's outputs. A box is left, top, right, bottom, in pixels."""

from typing import Any

import numpy as np

STRIDES = (8, 16, 32)
PER_CELL = 3


def network_input(pictures: np.ndarray) -> np.ndarray:
    """uint8 (n, height, width, 3) as float32 (n, 3, height, width), on a grid that int8 holds."""
    return ((pictures.astype(np.float32) - 128) / 128).transpose(0, 3, 1, 2)


def priors(anchors: np.ndarray, height: int, width: int) -> np.ndarray:
    """Centre x and y, width, height and stride of every anchor in every cell, in the order of `by_prior`."""
    levels = []
    for stride, sizes in zip(STRIDES, anchors.reshape(len(STRIDES), PER_CELL, 2), strict=True):
        level = np.empty((height // stride, width // stride, PER_CELL, 5), np.float32)
        level[..., 0] = np.arange(stride / 2, width, stride)[:, None]
        level[..., 1] = np.arange(stride / 2, height, stride)[:, None, None]
        level[..., 2:4], level[..., 4] = sizes, stride
        levels.append(level.reshape(-1, 5))
    return np.concatenate(levels)


def by_prior(outputs: list[Any], xp: Any) -> tuple[Any, Any]:
    """The heads' maps as logits (n, priors) and offsets (n, priors, 4). `xp` is numpy or torch."""
    flat = [xp.moveaxis(each, 1, -1).reshape(len(each), -1) for each in outputs]
    logits = xp.concatenate(flat[::2], 1)
    return logits, xp.concatenate(flat[1::2], 1).reshape(*logits.shape, 4)


def encode(boxes: np.ndarray, at: np.ndarray) -> np.ndarray:
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    return np.concatenate([(centres - at[..., :2]) / at[..., 4:], np.log(sizes / at[..., 2:4])], -1)


def decode(offsets: np.ndarray, at: np.ndarray) -> np.ndarray:
    centres, halves = at[:, :2] + offsets[:, :2] * at[:, 4:], at[:, 2:4] * np.exp(offsets[:, 2:]) / 2
    return np.concatenate([centres - halves, centres + halves], 1)
