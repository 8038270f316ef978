"""Kernels use raw pointers. Under `guarded_workspace`, a step outside their memory fails the test."""

import ctypes
import mmap
import os

import numpy as np
import pytest

from facesieve import CpuEngine
from facesieve.engines.cpu import batch, engine, workspace
from facesieve.native.memory import LINE
from facesieve.sieve import rows, sketch, topk
from facesieve.standard import Features, Space

PAGE = mmap.PAGESIZE
LIBC = ctypes.CDLL(None)
FILLER = 0xFF  # NaN as a float, and a wild address or count, so reading what was never written shows too


# test_paths.py and `make test-arm` name the path that they mean to test.
assert CpuEngine.path == os.environ.get("EXPECTED_PATH", CpuEngine.path)


def forbid(memory, offset):
    assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + offset), ctypes.c_size_t(PAGE), 0) == 0


def guarded(size, filler=0):
    """Bytes that end where a forbidden page begins, and come after another."""
    room = size + -size % PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE, access=mmap.ACCESS_COPY), np.uint8)
    forbid(memory, 0)
    forbid(memory, PAGE + room)
    own = memory[PAGE + room - size : PAGE + room]
    own[:] = filler
    return own


class GuardedNumpy:
    """numpy, for a module whose new arrays are to be guarded."""

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=float, filler=FILLER):
        return guarded(int(np.prod(shape)) * np.dtype(dtype).itemsize, filler).view(dtype).reshape(shape)

    def zeros(self, shape, dtype=float):
        return self.empty(shape, dtype, 0)


class SpacedBlock(workspace._Block):
    """Leaves a line between areas, which must come back untouched."""

    def take(self, size):
        offset = super().take(size)
        self.size += LINE
        return offset


def gaps(space, plan):
    """The offset of the line before each area of the workspace."""
    own = [
        space.survivors,
        space.keys,
        space.rows,
        space.queue,
        space.postponed,
        space.interleaved,
        space.worker_size,
    ]
    starts = [space.fine_codes, space.fine_terms, space.first_worker]
    starts += [
        space.first_worker + rank * space.worker_size + at for rank in range(plan.threads) for at in own
    ]
    return np.add.outer(np.arange(plan.teams) * space.team_size, starts).ravel() - LINE


@pytest.fixture
def guarded_workspace(monkeypatch):
    one = Features(np.ones(4))  # the kernel must be compiled while `np` is still numpy
    CpuEngine().search(rows.Rows.of(Space(4, "float64"), one), one, 1, np.inf, None, None)
    for module in (batch, engine, topk):
        monkeypatch.setattr(module, "np", GuardedNumpy())
    for module in (rows, sketch):
        monkeypatch.setattr(module, "anonymous_memory", guarded)
    monkeypatch.setattr(workspace, "_Block", SpacedBlock)
    monkeypatch.setattr(engine, "_prepare", engine._prepare.__wrapped__)
    kernel = batch.search

    def checked(*args):
        outcome = kernel(*args)
        *_, settings, _, memory, _, _ = args
        plan, space = (
            np.rec.array(settings.view(batch.Settings.dtype))[0][part] for part in ("plan", "workspace")
        )
        blocks = memory[-memory.ctypes.data % LINE + LINE :]
        assert (blocks[np.add.outer(gaps(space, plan), np.arange(LINE))] == FILLER).all()
        return outcome

    monkeypatch.setattr(batch, "search", checked)
