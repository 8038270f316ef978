"""The gallery's own costs: python -m tests.bench.gallery [PART ...] [--folder DIR]

The parts are small, memory, add, disk, single, filters, copies, beside and large.
`large` needs 7 GB in the folder.
"""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np

import facesieve as fs
from facesieve import formats
from facesieve.gallery import Chunk
from facesieve.sieve import Rows
from facesieve.standard import Space
from tests.bench.data import as_type, draw
from tests.bench.timing import burst

N, DIM, BASE = 1_000_000, 512, 100_000


@cache
def features(dtype, count=N):
    """Face-shaped rows. Drawing is slow, so each hundred thousand is the first with its places rotated."""
    base = as_type(draw(min(count, BASE)), dtype)
    return np.vstack([np.roll(base, turn, axis=1) for turn in range(-(-count // BASE))])[:count]


def queries(count):
    return draw(count, seed=1)


def names(start, stop):
    return [f"photo-{i:09d}" for i in range(start, stop)]


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interleave(calls, rounds=9):
    """For each call: its median seconds, and its median ratio to the first call of the same round."""
    times = np.array([[burst(call) for call in calls.values()] for _ in range(rounds + 1)])[1:]
    return zip(calls, np.median(times, axis=0), np.median(times / times[:, :1], axis=0), strict=True)


def report(title, calls):
    for name, took, ratio in interleave(calls):
        print(f"{title}, {name}: {took * 1e6:,.1f} µs ({ratio:.2f}×)")


def private_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("RssAnon:")[2].split()[0])


def held_bytes():
    """The same, without what the allocator keeps for reuse."""
    ctypes.CDLL(None).malloc_trim(0)
    return private_bytes()


def peak_private_bytes(call):
    """The most private memory that the process holds during a call, sampled every millisecond."""
    peak, done = [private_bytes()], threading.Event()

    def watch():
        while not done.wait(0.001):
            peak[0] = max(peak[0], private_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        call()
    finally:
        done.set()
        watcher.join()
    return max(peak[0], private_bytes())


def warm_up():
    for dtype in ("int8", "float32"):
        gallery = fs.Gallery(DIM)
        gallery.add(features(dtype, 2000))
        gallery.search(queries(1))


def small(folder):
    """One query on 1,000 rows."""
    query, rows = queries(1)[0], features("float32", 1000)
    memory, disk, named = fs.Gallery(DIM), fs.Gallery.create(folder / "a", DIM), fs.Gallery(DIM)
    memory.add(rows), disk.add(rows), named.add(rows, names(0, 1000), names(0, 1000), {"site": 1})
    bare, batch = Rows.of(Space(DIM, rows.dtype), fs.Features(rows)), fs.Features(query[None])
    calls = {
        "the engine alone": lambda: memory.engine.search(bare, batch, 10, np.inf, None, None),
        "in memory": lambda: memory.search(query),
        "on disk": lambda: disk.search(query),
        "in memory, reading .ids": lambda: memory.search(query).ids,
        "with labels": lambda: named.search(query),
        "with labels, reading .ids": lambda: named.search(query).ids,
        "identify": lambda: named.identify(query, max_distance=2),
        "verify": lambda: named.verify(query, "photo-000000007", max_distance=2),
    }
    report("1,000 rows", calls)


def memory(folder):
    """What an int8 gallery and a search of it take."""
    rows, batch, kept = features("int8"), queries(256), []
    for title, ids in (("default ids", None), ("own integer ids", np.arange(N) * 7 + 5)):
        before = held_bytes()
        kept.append(fs.Gallery(DIM))
        kept[-1].add(rows, ids)
        print(f"int8 in memory, {title}: {(held_bytes() - before) / N - DIM:.1f} bytes a row over raw")
    kept[0].remove(5)
    before = private_bytes()
    peak = peak_private_bytes(lambda: kept[0].search(batch))
    print(f"256 queries on 1M rows: {(peak - before) / 1e6:.1f} MB")


def add(folder):
    """Adding a million rows in one call."""
    ids, subjects = names(0, N), [f"person-{i // 5}" for i in range(N)]
    tags = [{"site": i % 100} for i in range(N)]
    for dtype, where, title, labels in (
        ("float32", "memory", "default ids", ()),
        ("float32", "disk", "string ids", (ids,)),
        ("int8", "disk", "string ids", (ids,)),
        ("int8", "disk", "string ids, subjects and tags", (ids, subjects, tags)),
    ):
        with tempfile.TemporaryDirectory(dir=folder) as path:
            gallery, rows = (
                fs.Gallery.create(path, DIM) if where == "disk" else fs.Gallery(DIM),
                features(dtype),
            )
            took = seconds(lambda: gallery.add(rows, *labels))  # noqa: B023
            print(f"add 1M {dtype}, {where}, {title}: {took:.2f} s, {N / took:,.0f} rows/s")
            gallery.close()


def disk(folder):
    """Warm search on disk against search in memory, before and after 10,000 single adds."""
    rows, batch = features("int8"), queries(256)
    galleries = {"in memory": fs.Gallery(DIM), "on disk": fs.Gallery.create(folder / "a", DIM)}
    for gallery in galleries.values():
        gallery.add(rows)
    for title in ("1M int8", "after 10,000 single adds"):
        for size in (1, 256):
            calls = {name: lambda g=g, n=size: g.search(batch[:n]) for name, g in galleries.items()}
            report(f"{title}, {size} queries", calls)
        if title == "1M int8":
            extra = as_type(draw(10_000, seed=2), "int8")
            galleries["in memory"].add(extra)
            for row in extra:
                galleries["on disk"].add(row)


def single(folder):
    """One add and one removal, whose processor time leaves out waits for the disk; then other calls."""
    for count in (10_000, N):
        gallery, rows = fs.Gallery.create(folder / str(count), DIM), features("int8")[:count]
        gallery.add(rows, names(0, count), [i // 5 for i in range(count)])
        for title, call in (
            ("add", lambda i, g=gallery, x=rows: g.add(x[i], f"new-{i}", i, {"site": 1})),
            ("remove", lambda i, g=gallery, n=count: g.remove(f"photo-{i * 7919 % n:09d}")),
        ):
            wall, processor = [], []
            for i in range(300):
                start = time.process_time()
                wall.append(seconds(lambda: call(i)))  # noqa: B023
                processor.append(time.process_time() - start)
            print(
                f"{title} on {count:,} rows: {median(processor) * 1e3:.2f} ms of processor time "
                f"(worst {max(processor) * 1e3:.1f}), {median(wall) * 1e3:.2f} ms with flushes"
            )
    for title, call in (
        ("check", gallery.check),
        ("compact", gallery.compact),
    ):
        print(f"{title} on {count:,} rows: {seconds(call) * 1e3:,.1f} ms")


def filters(folder):
    """Filters and per_subject against a plain search. One subject has 5,000 rows, all near the query."""
    random, rows, query = np.random.default_rng(0), features("int8").copy(), queries(1)
    subjects, crowd = np.arange(N) // 5 + 1, random.choice(N, 5000, replace=False)
    subjects[crowd], rows[crowd] = 0, as_type((query + 0.8 * draw(5000, seed=3)) / 1.3, "int8")
    sites = [{"site": site, "half": site % 2} for site in range(100)]
    gallery = fs.Gallery(DIM)
    gallery.add(rows, subjects=subjects, tags=[sites[i] for i in random.integers(0, 100, N)])
    print(f"a filter's first use: {seconds(lambda: gallery.search(query, where={'half': 0})) * 1e3:.0f} ms")
    for title, batch in (("1 query", query), ("16 queries", np.vstack([query, draw(15, seed=4)]))):
        options = {
            "plain": {},
            "keeping 50%": {"where": {"half": 0}},
            "keeping 1%": {"where": {"site": 7}},
            "per_subject": {"per_subject": True},
        }
        report(title, {name: lambda b=batch, o=o: gallery.search(b, **o) for name, o in options.items()})


def copies(folder):
    """Reading 1M int8 rows out of a gallery, beside numpy doing the same with a flush."""
    rows, gallery, out = features("int8"), fs.Gallery.create(folder / "a", DIM), folder / "out"
    print(f"add 1M int8 with default ids: {seconds(lambda: gallery.add(rows)):.2f} s")
    print(f"its size over its values: {gallery.info().bytes / rows.nbytes:.2f}×")
    ids = np.random.default_rng(0).choice(N, N // 100, replace=False)
    report("1% of the rows", {"numpy": lambda: rows[ids], "get": lambda: gallery.get(ids)})

    def with_numpy():
        with (out / "rows.npy").open("wb") as file:
            np.save(file, rows)
            file.flush()
            os.fsync(file.fileno())

    calls = {
        "numpy": with_numpy,
        "export": lambda: formats.export(gallery, out / "rows.npy"),
        "save": lambda: gallery.save(out / "copy"),
    }
    times = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(3), calls.items()):
        os.sync()
        out.mkdir()
        times[name].append(seconds(call))
        shutil.rmtree(out)
    for name, took in times.items():
        ratio = median(np.divide(took, times["numpy"]))
        print(f"all the rows, {name}: {median(took):.2f} s ({ratio:.2f}×)")


def beside(folder):
    """The slowest single query while other processes work on the same 1M rows."""
    path, query, fork = folder / "a", queries(1), multiprocessing.get_context("fork")
    gallery = fs.Gallery.create(path, DIM)
    gallery.add(features("int8"), names(0, N), np.arange(N) // 5)
    gallery.search(query), next(gallery.duplicate_batches(max_distance=0.1))
    os.sync()

    def start(job):
        process = fork.Process(target=lambda: job(fs.Gallery.open(path)), daemon=True)
        process.start()
        return process

    def watch(title, *jobs):
        processes, times = [start(job) for job in jobs], []
        while any(process.is_alive() for process in processes):
            times.append(seconds(lambda: gallery.search(query)))
            time.sleep(0.005)
        assert not any(process.exitcode for process in processes)
        typical, worst = median(times) * 1e3, max(times) * 1e3
        print(f"{title}: {len(times)} queries, median {typical:.0f} ms, worst {worst:.0f} ms")

    def removals(first):
        return lambda other: [other.remove(id) for id in names(first, first + 300)]

    watch("alone", lambda _: time.sleep(1))
    stopped = start(lambda other: list(other.duplicates(max_distance=0.1)))
    time.sleep(0.5)
    os.kill(stopped.pid, signal.SIGSTOP)
    watch("beside a stopped dedupe and removals", removals(0))
    stopped.kill(), stopped.join()
    watch("beside a long batch and removals", lambda other: other.search(queries(4000)), removals(300))
    watch("beside a compaction", lambda other: other.compact())
    watch("beside the removal of a quarter", lambda other: other.remove(subjects=range(1000, 51_000)))


def large(folder):
    """Streaming ten million int8 rows with string ids to disk, and opening them."""
    features.cache_clear()
    base, step = features("int8", BASE), 10_000
    places = itertools.product(range(10 * N // BASE), range(0, BASE, step))
    chunks = (
        Chunk(np.roll(base[at : at + step], turn, axis=1), names(turn * BASE + at, turn * BASE + at + step))
        for turn, at in places
    )
    gallery, start = fs.Gallery.create(folder / "a", DIM), time.perf_counter()
    peak = peak_private_bytes(lambda: gallery.add_chunks(chunks))
    print(f"build 10M: {time.perf_counter() - start:.0f} s, {peak / 1e6:.0f} MB of private memory in all")
    opening = (
        "import sys, time; from facesieve import CpuEngine, Gallery; start = time.perf_counter(); "
        "n = len(Gallery.open(sys.argv[1])); print(f'open {n:,}: {time.perf_counter() - start:.3f} s')"
    )
    subprocess.run([sys.executable, "-c", opening, folder / "a"], check=True)


PARTS = {part.__name__: part for part in (small, memory, add, disk, single, filters, copies, beside, large)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--folder", help="on the disk to be measured")
    arguments = parser.parse_args()
    warm_up()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            PARTS[part](Path(scratch))
