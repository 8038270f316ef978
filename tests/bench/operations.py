"""Every other operation at two sizes, ten times apart, beside its peer: python -m tests.bench.operations"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import faiss
import numkong
import numpy as np

import facesieve as fs
from facesieve import formats
from tests.bench.data import draw
from tests.bench.timing import burst, race
from tests.service.servers import FULL, in_process

DIM, LIMIT = 512, 0.6


def flat(rows):
    index = faiss.IndexFlatIP(DIM)
    index.add(rows)
    return index


def operations(rows, queries, folder, stack):
    """name -> (our call, {peer: its call}), on float32 rows."""
    gallery, index, file = fs.Gallery(DIM, engine="cpu"), flat(rows), str(folder / "index")
    gallery.add(rows, tags=[{"half": i % 2, "percent": i % 100} for i in range(len(rows))])
    gallery.save(folder / "gallery")
    faiss.write_index(index, file)
    np.save(folder / "rows.npy", rows)
    np.save(folder / "query.npy", queries[0])
    remote = stack.enter_context(fs.connect(stack.enter_context(in_process(folder / "gallery"))[0], FULL))

    def filtered(tag, every):
        bits = np.packbits(np.arange(len(rows)) % every == 0, bitorder="little")
        only = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bits))
        peers = {"Faiss": lambda: index.search(queries[:1], 10, params=only)}
        return lambda: gallery.search(queries[0], where={tag: 0}), peers

    def ranged(count):
        peers = {"Faiss": lambda: index.range_search(queries[:count], 1 - LIMIT)}
        if count == 1:
            peers["numpy"] = lambda: np.flatnonzero(rows @ queries[0] >= 1 - LIMIT)
        return lambda: gallery.search(queries[:count], None, max_distance=LIMIT), peers

    def load():
        shutil.rmtree(folder / "new", ignore_errors=True)
        fs.Gallery.create(folder / "new", DIM).add_chunks(formats.Source(folder / "rows.npy"))

    def command(*words):
        subprocess.run([sys.executable, *words], cwd=folder, check=True, stdout=subprocess.DEVNULL)

    script = "import faiss, numpy; print(faiss.read_index('index').search(numpy.load('query.npy')[None], 10))"
    first, second = rows[:-1], rows[1:]
    return {
        "range search, 1 query": ranged(1),
        "range search, 64 queries": ranged(64),
        "filter keeping 50%": filtered("half", 2),
        "filter keeping 1%": filtered("percent", 100),
        "search over HTTP": (lambda: remote.search(queries[0]), {}),
        "`facesieve search`": (
            lambda: command("-m", "facesieve", "search", "gallery", "query.npy"),
            {"a Faiss script": lambda: command("-c", script)},
        ),
        "`compare`, rows in pairs": (
            lambda: fs.compare(first, second),
            {
                "NumKong": lambda: numkong.angular(first, second),
                "numpy": lambda: np.einsum("ij,ij->i", first, second),
            },
        ),
        "`add`, in memory": (lambda: fs.Gallery(DIM, engine="cpu").add(rows), {"Faiss": lambda: flat(rows)}),
        "`open`": (
            lambda: fs.Gallery.open(folder / "gallery", engine="cpu").close(),
            {"Faiss, mapped": lambda: faiss.read_index(file, faiss.IO_FLAG_MMAP_IFC)},
        ),
        "import `.npy` to a folder": (load, {}),
        "export to `.npy`": (lambda: formats.export(gallery, folder / "out.npy", overwrite=True), {}),
    }


def unsized(queries):
    """Those that have no rows to scale, or that compare all pairs."""
    rows, (a, b) = draw(20_000), queries[:2]
    gallery, index = fs.Gallery(DIM, engine="cpu"), flat(rows)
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


def measure(ours, peers):
    """(seconds, the peak of memory beyond mapped rows, a comparison with the fastest peer)"""
    seconds, versus = burst(ours), ""
    if peers:
        seconds, peer, _, ratio = race(ours, peers, 3)
        versus = f"{ratio:.2g}× {peer}"
    else:
        seconds = min(seconds, burst(ours))
    tracemalloc.start()
    ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, versus


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    count, queries, results = parser.parse_args().rows, draw(64, seed=12), []
    for name, calls in unsized(queries).items():
        seconds, _, versus = measure(*calls)
        print(f"| {name} | | {1e3 * seconds:.3g} ms | | | {versus} |", flush=True)
    rows = draw(count, seed=11)
    for size in (count // 10, count):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            calls = operations(rows[:size], queries, Path(folder), stack)
            results.append({name: measure(*pair) for name, pair in calls.items()})
    for name, (seconds, peak, versus) in results[1].items():
        less, smaller, _ = results[0][name]
        cells = f"{1e3 * less:.3g} ms | {1e3 * seconds:.4g} ms | {seconds / less:.1f}×"
        print(f"| {name} | {cells} | {smaller / 1e6:.1f}, {peak / 1e6:.1f} MB | {versus} |")


if __name__ == "__main__":
    main()
