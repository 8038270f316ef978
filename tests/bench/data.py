"""Seeded features for benchmarks, as many as asked for."""

from functools import cache
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SHAPES = ("face", "dlib", "noise")

# The LFW embeddings cover far more people than ORL's, and are the harder case, but are not ours to ship.
_RESEARCH = ROOT.parent / "shared/data/embeddings"
_SOURCES = {
    "face": (_RESEARCH / "lfw4800_mbf512.npy", ROOT / "host/facesieve/data/orl_mbf512.npy"),
    "dlib": (_RESEARCH / "lfw400_dlib128.npy", ROOT / "tests/data/orl_dlib128.npy"),
}


def source(shape):
    """The file of real embeddings that a shape imitates."""
    return next(path for path in _SOURCES[shape] if path.exists())


@cache
def _gaussian(shape, dim):
    real = np.load(source(shape)).astype(np.float64)
    real = (real / np.linalg.norm(real, axis=1, keepdims=True))[:, :dim]
    _, spreads, axes = np.linalg.svd(real - real.mean(axis=0), full_matrices=False)
    return real.mean(axis=0).astype("f4"), (spreads[:, None] * axes / np.sqrt(len(real))).astype("f4")


def draw(count, dim=512, shape="face", seed=0):
    """float32 unit rows: white noise, or a Gaussian with the mean and covariance of real embeddings.

    Below the real dimension they are cut short, and above it independent draws are laid end to end.
    """
    random, rows = np.random.default_rng(seed), np.empty((count, dim), np.float32)
    for start in range(0, count, 8192):
        block = rows[start : start + 8192]
        if shape == "noise":
            random.standard_normal(dtype=np.float32, out=block)
        else:
            mean, mixing = _gaussian(shape, dim)
            for at in range(0, dim, len(mean)):
                drawn = random.standard_normal((len(block), len(mixing)), np.float32) @ mixing + mean
                block[:, at : at + len(mean)] = drawn[:, : dim - at]
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return rows


def as_type(rows, dtype, peak=None):
    """`rows` as a vendor would store them. int8 takes one scale for all, which maps `peak` to 127."""
    if np.dtype(dtype) != np.int8:
        return rows.astype(dtype, copy=False)
    factor, out = 127 / (peak or peak_of(rows)), np.empty(rows.shape, np.int8)
    for start in range(0, len(rows), 8192):
        out[start : start + 8192] = np.rint(rows[start : start + 8192] * factor).clip(-127, 127)
    return out


def peak_of(rows):
    return float(np.abs(rows[:10_000]).max())
