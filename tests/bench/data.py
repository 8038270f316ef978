"""Seeded features for tests and benchmarks, as many as asked for."""

import json
from functools import cache
from pathlib import Path

import numpy as np

SPECTRA_FILE = Path(__file__).resolve().parents[1] / "data/spectra.json"
_BLOCK = 8192


@cache
def _gaussian(model, dim):
    """A mean, and a matrix that gives normal variables the model's eigenvalues along random axes."""
    spectrum = json.loads(SPECTRA_FILE.read_text())[model]
    eigenvalues = np.array(spectrum["eigenvalues"])
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(len(eigenvalues),) * 2))[0][:, :dim]
    mean = spectrum["mean"] * axes[-1]  # unit rows vary least along their mean
    return mean.astype("f4"), (np.sqrt(eigenvalues)[:, None] * axes).astype("f4")


def draw(count, dim=512, model="mbf512", seed=0):
    """float32 unit rows: white "noise", or a Gaussian with the spectrum of a real model's features.

    Below the model's dimension they are cut short, and above it independent draws are laid end to end.
    """
    random, rows = np.random.default_rng(seed), np.empty((count, dim), np.float32)
    for start in range(0, count, _BLOCK):
        block = rows[start : start + _BLOCK]
        if model == "noise":
            random.standard_normal(dtype=np.float32, out=block)
        else:
            mean, mixing = _gaussian(model, dim)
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
    for start in range(0, len(rows), _BLOCK):
        out[start : start + _BLOCK] = np.rint(rows[start : start + _BLOCK] * factor).clip(-127, 127)
    return out


def peak_of(rows):
    return float(np.abs(rows[:10_000]).max())
