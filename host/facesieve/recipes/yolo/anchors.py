"""Between faces and the network's outputs, in numpy for detection and in PyTorch for training.

A shape is a box's left, top, right and bottom, in pixels, and then may have x and y of five points.
"""

from typing import Any

import numpy as np

STRIDES = (8, 16, 32)
PER_CELL = 3
BOX, POINTS = 4, 10  # numbers in a shape


def network_input(pictures: Any, xp: Any) -> Any:
    """uint8 (n, height, width, 3) as float32 (n, 3, height, width), on a grid that int8 holds."""
    return (xp.asarray(xp.moveaxis(pictures, -1, 1), dtype=xp.float32) - 128) / 128


def priors(anchors: np.ndarray, height: int, width: int) -> np.ndarray:
    """Centre x and y, width, height and stride of every anchor in every cell, in the order of `by_prior`."""
    levels = []
    for stride, sizes in zip(STRIDES, anchors.reshape(len(STRIDES), PER_CELL, 2), strict=True):
        level = np.empty((height // stride, width // stride, PER_CELL, 5), np.float32)
        level[..., 0] = np.arange(stride / 2, width, stride)[:, None]
        level[..., 1] = np.arange(stride / 2, height, stride)[:, None, None]
        level[..., 2:4] = sizes
        level[..., 4] = stride
        levels.append(level.reshape(-1, 5))
    return np.concatenate(levels)


def by_prior(outputs: list[Any], xp: Any) -> tuple[Any, Any]:
    """The heads' maps as logits (n, priors) and offsets (n, priors, 4 or 14). `xp` is numpy or torch."""
    kinds = len(outputs) // len(STRIDES)  # scores, boxes and perhaps points, at each stride
    flat = [xp.moveaxis(each, 1, -1).reshape(len(each), -1, each.shape[1] // PER_CELL) for each in outputs]
    logits, *offsets = (xp.concatenate(flat[kind::kinds], 1) for kind in range(kinds))
    return logits[..., 0], xp.concatenate(offsets, -1)


def encode(shapes: Any, at: Any, xp: Any) -> Any:
    """A box's centre in strides and its size as a logarithm, and the points in sizes of the anchor."""
    middle, anchor, stride = at[..., :2], at[..., 2:4], at[..., 4:]
    centres = (shapes[..., :2] + shapes[..., 2:4]) / 2
    sizes = shapes[..., 2:4] - shapes[..., :2]
    points = [(shapes[..., x : x + 2] - middle) / anchor for x in range(BOX, shapes.shape[-1], 2)]
    return xp.concatenate([(centres - middle) / stride, xp.log(sizes / anchor), *points], -1)


def decode(offsets: np.ndarray, at: np.ndarray) -> np.ndarray:
    middle, anchor, stride = at[:, :2], at[:, 2:4], at[:, 4:]
    centres = middle + offsets[:, :2] * stride
    halves = anchor * np.exp(offsets[:, 2:4]) / 2
    points = [middle + offsets[:, x : x + 2] * anchor for x in range(BOX, offsets.shape[1], 2)]
    return np.concatenate([centres - halves, centres + halves, *points], 1)
