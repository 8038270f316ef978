"""Times filters, listings and clustering: `python -m tests.bench.people filters|pages|cluster [--rows N]`."""

import argparse
import itertools
import time
from statistics import median

import numpy as np

import facesieve as fs
from tests.bench.data import draw
from tests.bench.timing import burst, race

PIECE = 100_000  # rows that are drawn at a time


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def filters(rows):
    random, gallery = np.random.default_rng(0), fs.Gallery(512, "int8", engine="cpu")
    for start in range(0, rows, PIECE):
        count = min(PIECE, rows - start)
        tags = {
            "age": random.integers(0, 90, count),
            "site": random.choice(["east", "west", "lab"], count),
            "seen": np.datetime64("2024-01-01") + random.integers(0, 365, count),
        }
        gallery.add(draw(count, seed=start), subjects=(start + np.arange(count)) // 4, tags=tags)
    query, adults = draw(1, seed=1)[0], {"age": {">=": 18, "<": 65}}
    gallery.search(query, where=adults)

    plain, _, filtered, ratio = race(
        lambda: gallery.search(query), {"": lambda: gallery.search(query, where=adults)}
    )
    print(f"search {1e3 * plain:.2f} ms; with a repeated range {1e3 * filtered:.2f} ms, {ratio:.2f}×")
    ages = itertools.count(19)
    first = median(
        seconds(lambda: gallery.search(query, where={"age": {">=": next(ages)}})) for _ in range(9)
    )
    print(f"search with a new range {1e3 * first:.1f} ms")


def pages(rows):
    gallery = fs.Gallery(4, "int8", engine="cpu")
    for start in range(0, rows, PIECE):
        numbers = np.arange(start, min(rows, start + PIECE))
        tags = {"age": numbers % 90}
        gallery.add(np.ones((len(numbers), 4), np.int8), subjects=numbers // 4, tags=tags)
    calls = {
        "subjects": lambda: gallery.subjects(after=rows // 8, limit=100),
        "find by tag": lambda: gallery.find(where={"age": {">=": 18}}, after=rows // 2, limit=100),
        "find by subject": lambda: gallery.find(7),
    }
    for name, call in calls.items():
        print(f"a page of {name}: first {1e3 * seconds(call):.0f} ms, then {1e3 * burst(call):.2f} ms")


def cluster(rows, photos=10):
    people = np.random.default_rng(0).permutation(rows) // photos
    gallery = fs.Gallery(512, "int8", engine="cpu")
    faces = draw(rows // photos + 1)
    for start in range(0, rows, PIECE):
        some = people[start : start + PIECE]
        gallery.add(faces[some] + 0.75 * draw(len(some), seed=start + 1))
    warm = fs.Gallery(512, "int8", engine="cpu")
    warm.add(faces[:2000])
    warm.cluster(0.55)

    pairs = seconds(lambda: print(f"{sum(1 for _ in gallery.duplicates(max_distance=0.55)):,} pairs"))
    groups = seconds(
        lambda: print(f"{gallery.cluster(0.55).max() + 1:,} clusters of {people.max() + 1:,} people")
    )
    print(f"duplicates {pairs:.1f} s; cluster {groups:.1f} s, {groups / pairs:.2f}×")


JOBS = {"filters": (filters, 1_000_000), "pages": (pages, 10_000_000), "cluster": (cluster, 200_000)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--rows", type=int)
    given = parser.parse_args()
    job, rows = JOBS[given.job]
    job(given.rows or rows)
