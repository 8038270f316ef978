"""What the tests on virtual cards share."""

import time

import numpy as np

import facesieve as fs
from sim.virtual_card.machine import BUILT
from sim.virtual_card.xclbin import package, sections, shell

FULL_XCLBIN = BUILT / "u280-int8/virtual/facesieve.xclbin"
# A program for the `python` fixture.
SEARCH = """
import numpy as np, facesieve as fs
gallery = fs.Gallery(128, "int8", engine=fs.CardEngine.on([device.driver]))
gallery.add(np.random.default_rng(0).integers(-128, 128, (99, 128), np.int8))
gallery.search([1] * 128)
"""


def features(count, dim=128, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, (count, dim), np.int8)


class Twins:
    """The same gallery on an engine and on the CPU."""

    def __init__(self, engine, count=2000, dim=128):
        self.tested, self.expected = fs.Gallery(dim, engine=engine), fs.Gallery(dim, engine="cpu")
        self.queries = features(5, dim, seed=1)
        self.add(features(count, dim, seed=2))

    def add(self, rows):
        self.expected.add(rows)
        return self.tested.add(rows)

    def remove(self, ids):
        assert self.tested.remove(ids) == self.expected.remove(ids) > 0

    def check(self, queries=None, k=10):
        """Search both, require the same bits, and return how the engine did it."""
        queries = self.queries if queries is None else queries
        found, expected = self.tested.search(queries, k), self.expected.search(queries, k)
        np.testing.assert_array_equal(found.ids, expected.ids)
        np.testing.assert_array_equal(found.distances, expected.distances)
        return found.stats


def change(panel, action):
    """What `action` adds to the card's counters."""
    before = panel.counters()
    action()
    return {name: count - before[name] for name, count in panel.counters().items()}


def wait_for_hang(panel):
    deadline = time.monotonic() + 60
    while not panel.counters()["hanging"]:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def repackage(path, build, platform=None):
    """Write an xclbin that has the small build's logic, and says what it is told to."""
    contents = sections(build, (BUILT / "small/libcard.so").read_bytes())
    path.write_bytes(package(contents, platform or shell(build)))
    return path
