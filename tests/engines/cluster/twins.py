"""What the Ray scenarios compare."""

import numpy as np

import facesieve as fs
from tests import cases

DIM = 48
SEARCHES = [
    {"k": 1},
    {"k": 40},
    {"k": None, "max_distance": 0.7},
    {"k": 7, "per_subject": True},
    {"k": 5, "where": {"site": 1}},
]


class Twins:
    """The same rows in a gallery on Ray and in one on this process's CPU."""

    def __init__(self, engine, dtype, scanner="cpu"):
        self.name = f"ray+{scanner}"
        self.engine, self.galleries = engine, [fs.Gallery(DIM, engine=x) for x in (engine, "cpu")]
        self.rows, self.queries = cases.make("ties" if dtype == "int8" else "noise", dtype, 9000, DIM, 9)
        self.added = 0

    def add(self, count):
        ids = np.arange(self.added, self.added + count)
        for gallery in self.galleries:
            gallery.add(self.rows[ids], ids, ids % 300, [{"site": int(id % 3)} for id in ids])
        self.added += count

    def remove(self, ids):
        assert [gallery.remove(ids) for gallery in self.galleries] == [len(ids)] * 2

    def agree(self, searches=SEARCHES):
        for options in searches:
            sharded, single = (gallery.search(self.queries, **options) for gallery in self.galleries)
            assert sharded.stats.engine == self.name
            np.testing.assert_array_equal(sharded.counts, single.counts)
            np.testing.assert_array_equal(sharded.flat.ids, single.flat.ids)
            np.testing.assert_array_equal(sharded.flat.distances, single.flat.distances)

    def grow_and_shrink(self):
        for count in (1, 500, 1, 4000):  # past the row at which the centre changes
            self.add(count)
            self.agree()
        self.remove(self.galleries[1].search(self.queries[0], 5).ids[0])
        self.add(3)
        self.agree()
        self.remove(self.galleries[1].ids[::2])  # enough to compact the gallery
        self.agree()

    def ask_actors(self, function):
        import ray

        return ray.get([link.actor.__ray_call__.remote(function) for link in self.engine._links.values()])
