"""How each operation grows with ten times the rows, beside its peer: python -m tests.bench.operations

Words pick the operations whose names hold one of them. All of them at the defaults take 12 GB of memory
and 32 GB in $TMPDIR.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import faiss
import numkong
import numpy as np

import facesieve as fs
from facesieve import formats
from facesieve.gallery.storage.folder import flush_path
from tests.bench.data import as_type, draw
from tests.bench.gallery import held_bytes, names, peak_private_bytes, seconds
from tests.bench.timing import burst, race
from tests.service.servers import FULL, in_process

BASE = 100_000
LONG = 2.0  # seconds; a call that takes this long is timed for one round


def many_rows(count, dim, dtype):
    """Face-shaped unit rows. Drawing is slow, so each is the sum of a different pair of drawn ones."""
    first, second = draw(BASE, dim, seed=10), draw(BASE, dim, seed=11)
    rows, peak = np.empty((count, dim), dtype), float(np.abs(first).max())
    for turn, start in enumerate(range(0, count, BASE)):
        block = (first + np.roll(second, turn, axis=0))[: count - start]
        block /= np.sqrt(np.einsum("ij,ij->i", block, block))[:, None]
        rows[start : start + BASE] = as_type(block, dtype, peak)
    return rows


def flat(rows):
    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return index


class Scene:
    """Each public method gives (our call, {peer: its call}), and builds only what those need."""

    def __init__(self, rows, stack):
        self.rows, self.dim, self.stack = rows, rows.shape[1], stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.out, self.queries = self.folder / "out", draw(64, self.dim, seed=12)  # `out` is cleared for each
        self.limit = float(np.sort(1 - self.queries[:32] @ draw(BASE, self.dim, seed=13).T, None)[32])
        self.turns = itertools.count()

    @cached_property
    def plain(self):
        gallery = fs.Gallery.create(self.folder / "plain", self.dim, engine="cpu")
        gallery.add(self.rows)
        return gallery

    @cached_property
    def labels(self):
        tags, count = [{"half": i % 2, "percent": i} for i in range(100)], len(self.rows)
        return names(0, count), np.arange(count) // 5, tags * (count // 100)

    @cached_property
    def labelled(self):
        gallery = fs.Gallery.create(self.folder / "labelled", self.dim, engine="cpu")
        gallery.add(self.rows, *self.labels)
        return gallery

    @cached_property
    def index(self):
        return flat(self.rows)

    @cached_property
    def index_file(self):
        faiss.write_index(flat(self.rows), file := str(self.folder / "index"))
        return file

    def new(self, name):
        self.out.mkdir(exist_ok=True)
        return self.out / f"{next(self.turns)}{name}"

    def faiss(self, make, name="Faiss"):
        """Faiss's flat index holds float32 alone."""
        return {name: make()} if self.rows.dtype == np.float32 else {}

    def write_index(self, index):
        faiss.write_index(index, str(file := self.new("")))
        flush_path(file)

    def write_rows(self):
        np.save(file := self.new(".npy"), self.rows)
        flush_path(file)

    def some(self, count):
        """`count` rows, evenly spread, and others each time."""
        return np.arange(count) * (len(self.rows) // count) + next(self.turns) % (len(self.rows) // count)

    def some_ids(self, count):
        return [self.labels[0][row] for row in self.some(count).tolist()]

    def search(self, count):
        batch = self.queries[:count]
        return partial(self.plain.search, batch), self.faiss(lambda: partial(self.index.search, batch, 10))

    def within(self, count):
        batch = self.queries[:count]
        peers = self.faiss(lambda: partial(self.index.range_search, batch, 1 - self.limit))
        if peers and count == 1:
            peers["numpy"] = lambda: np.flatnonzero(self.rows @ batch[0] >= 1 - self.limit)
        return partial(self.plain.search, batch, None, max_distance=self.limit), peers

    def filtered(self, tag, every):
        self.bits = np.packbits(np.arange(len(self.rows)) % every == 0, bitorder="little")
        only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(self.bits))
        peers = self.faiss(lambda: partial(self.index.search, self.queries[:1], 10, params=only))
        return partial(self.labelled.search, self.queries[0], where={tag: 0}), peers

    def new_filter(self):
        gallery = self.labelled
        return lambda: gallery.search(self.queries[0], where={"percent": [0, -next(self.turns)]}), {}

    def http(self):
        url, _ = self.stack.enter_context(in_process(self.plain.path))
        return partial(self.stack.enter_context(fs.connect(url, FULL)).search, self.queries[0]), {}

    def command(self):
        np.save(self.folder / "q.npy", self.queries[:1])
        run = partial(subprocess.run, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        script = (
            "import faiss, numpy, sys; print(faiss.read_index(sys.argv[1]).search(numpy.load('q.npy'), 10))"
        )
        return partial(
            run, [sys.executable, "-m", "facesieve", "search", self.plain.path, "q.npy"]
        ), self.faiss(lambda: partial(run, [sys.executable, "-c", script, self.index_file]), "a Faiss script")

    def compare(self):
        first, second = self.rows[:-1], self.rows[1:]
        return partial(fs.compare, first, second), {"NumKong": partial(numkong.angular, first, second)}

    def add(self):
        peers = self.faiss(lambda: partial(flat, self.rows))
        return lambda: fs.Gallery(self.dim, engine="cpu").add(self.rows), peers

    def add_labelled(self):
        labels = self.labels
        return lambda: fs.Gallery.create(self.new(""), self.dim).add(self.rows, *labels), {}

    def load(self):
        np.save(file := self.folder / "rows.npy", self.rows)
        peers = self.faiss(lambda: lambda: self.write_index(flat(np.load(file, "r"))))
        return lambda: fs.Gallery.create(self.new(""), self.dim).add_chunks(formats.Source(file)), peers

    def export(self):
        gallery = self.plain
        return lambda: formats.export(gallery, self.new(".npy")), {"`np.save`": self.write_rows}

    def save(self):
        gallery = self.plain
        return lambda: gallery.save(self.new("")), {"`np.save`": self.write_rows}

    def open(self):
        path = self.plain.path
        peers = self.faiss(lambda: partial(faiss.read_index, self.index_file, faiss.IO_FLAG_MMAP_IFC))
        return lambda: fs.Gallery.open(path, engine="cpu").close(), peers

    def get(self, count):
        gallery, ids, rows = self.labelled, self.some_ids(count), self.some(count)
        return partial(gallery.get, ids), self.faiss(lambda: partial(self.index.reconstruct_batch, rows))

    def update(self, count):
        gallery = self.labelled
        return lambda: gallery.update(self.some_ids(count), tags={"half": 0}), {}

    def remove(self, count):
        gallery = self.labelled
        peers = self.faiss(lambda: lambda index=self.index: index.remove_ids(self.some(count)))
        return lambda: gallery.remove(self.some_ids(count)), peers


# Those that change rows come last. The labelled gallery has string ids, subjects and tags.
OPERATIONS = {
    "`compare`, rows in pairs": Scene.compare,
    "`add`, in memory": Scene.add,
    "`add` to a folder, with labels": Scene.add_labelled,
    "Import `.npy` to a folder": Scene.load,
    "Export to `.npy`": Scene.export,
    "`open`": Scene.open,
    "`facesieve search`, the whole command": Scene.command,
    "One query over HTTP": Scene.http,
    "Top 10, 1 query": lambda scene: scene.search(1),
    "Top 10, 64 queries": lambda scene: scene.search(64),
    "Range, 1 query": lambda scene: scene.within(1),
    "Range, 64 queries": lambda scene: scene.within(64),
    "`save`": Scene.save,
    "A filter that keeps 50%": lambda scene: scene.filtered("half", 2),
    "A filter that keeps 1%": lambda scene: scene.filtered("percent", 100),
    "A filter's first use": Scene.new_filter,
    "`ids`": lambda scene: (partial(getattr, scene.labelled, "ids"), {}),
    "`info`": lambda scene: (scene.labelled.info, {}),
    "`check`": lambda scene: (scene.labelled.check, {}),
    "`get` one row": lambda scene: scene.get(1),
    "`get` 1% of the rows": lambda scene: scene.get(len(scene.rows) // 100),
    "`update` 1% of the rows": lambda scene: scene.update(len(scene.rows) // 100),
    "`remove` 1% of the rows": lambda scene: scene.remove(len(scene.rows) // 100),
    "`remove` one row": lambda scene: scene.remove(1),
    "`compact`": lambda scene: (scene.labelled.compact, {}),
}
FILLING = ("`add`", "Import", "Export", "`save`", "`compact`")  # these write a copy of every row


def measure(scene, ours, peers, fills, once):
    """(our seconds, the private memory that our call adds, the fastest peer, its seconds)"""

    def prepare():
        shutil.rmtree(scene.out, ignore_errors=True)
        os.sync()
        if fills:
            # A virtual machine's host takes idle pages back, and their next use costs ten times as much.
            # Only the larger size would meet such pages, so use them just before.
            np.ones(scene.rows.nbytes + len(scene.rows) * (scene.dim + 50), np.uint8)

    def timed(call):
        prepare()
        return burst(call)

    prepare()
    before, first = held_bytes(), []
    memory = peak_private_bytes(lambda: first.append(seconds(ours))) - before
    if once:
        rounds = [first]
    else:
        rounds = [
            [timed(call) for call in (ours, *peers.values())] for _ in range(1 if first[0] > LONG else 3)
        ]
    shutil.rmtree(scene.out, ignore_errors=True)  # or it would push the next gallery out of the page cache
    mine, *theirs = map(median, zip(*rounds, strict=True))
    return mine, memory, *min(zip(peers, theirs, strict=True), key=lambda pair: pair[1], default=(None, 0))


def unsized():
    """Those that have no rows to scale, or that compare all pairs."""
    rows, (a, b) = draw(20_000), draw(2, seed=12)
    gallery, index = fs.Gallery(512, engine="cpu"), flat(rows)
    gallery.add(rows)
    peers = {
        "NumKong": lambda: numkong.angular(a, b),
        "numpy": lambda: a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    }
    return {
        "`compare`, one pair": (lambda: fs.compare(a, b), peers),
        "`duplicates`, 20,000 rows": (
            lambda: list(gallery.duplicates(max_distance=0.5)),
            {"Faiss": lambda: index.range_search(rows, 0.5)},
        ),
    }


def shown(time):
    return f"{time:.3g} s" if time >= 0.9995 else f"{1e3 * time:.3g} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="or `unsized`, for one pair and all pairs at d = 512")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--dim", type=int, default=128)
    parser.add_argument("--dtype", default="float32")
    given = parser.parse_args()
    if "unsized" in given.words:
        for name, calls in unsized().items():
            mine, peer, _, ratio = race(*calls, 3)
            print(f"{name}: {shown(mine)}, {ratio:.2g}× {peer}")
        return
    chosen = [name for name in OPERATIONS if any(word in name for word in given.words or [""])]
    rows, smaller = many_rows(given.rows, given.dim, given.dtype), {}
    print(f"| operation | {given.rows // 10:,} rows | {given.rows:,} rows | growth | memory | peer |")
    print("|---" * 6 + "|")
    for size in (2000, given.rows // 10, given.rows):  # the first only loads the kernels
        with ExitStack() as stack:
            scene = Scene(rows[:size], stack)
            for name in chosen:
                if size == 2000:
                    OPERATIONS[name](scene)[0]()
                    continue
                mine, memory, peer, theirs = measure(
                    scene, *OPERATIONS[name](scene), name.startswith(FILLING), name == "`compact`"
                )
                if size < given.rows:
                    smaller[name] = mine, memory, theirs
                    continue
                less, little, fewer = smaller[name]
                versus = f"{theirs / mine:.2g}× {peer}, which grows {theirs / fewer:.1f}×" if peer else ""
                cells = (
                    shown(less),
                    shown(mine),
                    f"{mine / less:.1f}×",
                    f"{little / 1e6:.0f}, {memory / 1e6:.0f} MB",
                )
                print("|", " | ".join([name, *cells, versus]), "|", flush=True)


if __name__ == "__main__":
    main()
