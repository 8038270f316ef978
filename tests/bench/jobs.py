"""Everyday jobs through Python, the HTTP client and the command line: python -m tests.bench.jobs [--rows N]

The gallery has string ids, four rows a person, and two tags. A command is timed from start to exit.
"""

import argparse
import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import facesieve as fs
from facesieve.client import sync
from tests.bench.data import draw
from tests.bench.gallery import names
from tests.bench.interfaces import OURS, run, timed
from tests.service.servers import FULL, in_process

PIECE = 100_000  # rows that are drawn at a time
MOST_CLUSTERED = 20_000  # rows, since the time grows with their square
WAYS = ("Python", "HTTP", "command")
ADULTS = {"age": {">=": 18, "<": 65}}


def fill(folder, rows):
    gallery = fs.Gallery.create(folder, 512, "int8", engine="cpu")
    for start in range(0, rows, PIECE):
        numbers = np.arange(start, min(rows, start + PIECE))
        subjects = [f"person-{number // 4}" for number in numbers.tolist()]
        tags = {"age": numbers % 90, "number": numbers}
        gallery.add(draw(len(numbers), seed=31 + start), names(start, numbers[-1] + 1), subjects, tags)
    return gallery


def jobs(gallery, served, folder):
    """For each job, its call through each of the WAYS that has it."""
    query = draw(1, seed=30)
    np.save(file := folder / "query.npy", query)
    people = (f"person-{number}" for number in itertools.count())
    copy = fs.Gallery.create(folder / "copy", 512, "int8", engine="cpu")

    def both(call):
        return {"Python": partial(call, gallery), "HTTP": partial(call, served)}

    def command(name, *words):
        return {"command": partial(run, *OURS, name, gallery.path, *words)}

    def rename(through):
        through.rename(person := next(people), f"{person} again")

    def rename_command():
        run(*OURS, "rename", gallery.path, person := next(people), "--to", f"{person} again")

    return {
        "Top 10": both(lambda g: g.search(query)) | command("search", file),
        "Top 10 within a range of a tag": both(lambda g: g.search(query, where=ADULTS))
        | command("search", file, "--where", "age>=18", "--where", "age<65"),
        "`identify`": both(lambda g: g.identify(query, min_similarity=0.4))
        | command("identify", file, "--min-similarity", 0.4),
        "All `subjects`": both(lambda g: g.subjects()) | command("subjects", "--format", "csv"),
        "`find` half the rows": both(lambda g: g.find(where=ADULTS)),
        "`cluster` up to 20,000 rows": {
            "Python": partial(gallery.cluster, 0.55, where={"number": {"<": MOST_CLUSTERED}})
        }
        | command("cluster", "--max-distance", 0.55, "--where", f"number<{MOST_CLUSTERED}"),
        "`sync` with nothing new": both(lambda g: sync(g, copy)) | command("sync", copy.path),
        "`rename` one person": both(rename) | {"command": rename_command},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        gallery = fill(Path(scratch, "gallery"), given.rows)
        with in_process(gallery.path) as (url, _), fs.connect(url, FULL) as served:
            print(f"| {given.rows:,} rows |", *(f"{way} |" for way in WAYS))
            for name, calls in jobs(gallery, served, Path(scratch)).items():
                for call in calls.values():
                    call()  # it may compile
                times = timed(calls, given.rounds, {})
                print(f"| {name} |", *(f"{times.get(way, '')} |" for way in WAYS), flush=True)


if __name__ == "__main__":
    main()
