import itertools
import os

import numpy as np
import pytest

import facesieve as fs


@pytest.fixture
def no_flush(monkeypatch):
    """Only a power cut could tell, and waiting for the disk would be most of a test's time."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(params=["memory", "disk"])
def new(request, tmp_path, no_flush):
    """`Gallery(...)`, once in memory and once on disk."""
    folders = (tmp_path / f"gallery{i}" for i in itertools.count())
    if request.param == "memory":
        return fs.Gallery
    return lambda *args, **options: fs.Gallery.create(next(folders), *args, **options)


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(3000, 16)).astype(np.float32)
