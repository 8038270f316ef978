"""The service's speed, and its limits under load. `python -m tests.bench.service --help` lists the parts."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import click
import numpy as np

import facesieve as fs
from facesieve.gallery import Chunk
from tests.bench.data import as_type, draw, peak_of
from tests.bench.timing import burst
from tests.photos import models
from tests.service.abuse import abuse as run_abuse
from tests.service.servers import FULL, in_process, metric, plain
from tests.service.soak import soak as run_soak

app = click.Group(context_settings={"show_default": True})


def timed(call, query):
    start = time.perf_counter()
    call(query)
    return time.perf_counter() - start


def ask(call, queries, start, seconds):
    """The seconds that each call took, one query at a time."""
    time.sleep(max(0, start - time.time()))
    times = []
    while time.time() < start + seconds and len(times) < 100_000:
        times.append(timed(call, queries[len(times) % len(queries)]))
    return times


def crowd(url, queries, clients, start, seconds):
    """`ask` from some clients, each with a thread and a connection."""

    def client(own):
        with fs.connect(url, FULL) as remote:
            return ask(remote.search, own, start, seconds)

    with ThreadPoolExecutor(clients) as pool:
        return [each for times in pool.map(client, np.array_split(queries, clients)) for each in times]


def fill(folder, rows, peak):
    """A gallery of int8 faces, four to a person, unless the folder has one."""

    def chunk(start):
        count = min(50_000, rows - start)
        subjects = [f"person-{row // 4}" for row in range(start, start + count)]
        return Chunk(as_type(draw(count, seed=start), "int8", peak), subjects=subjects)

    if not fs.Gallery.exists(folder):
        with fs.Gallery.create(folder, 512, engine="cpu") as gallery:
            gallery.add_chunks(map(chunk, range(0, rows, 50_000)))


@app.command()
@click.option("--rows", default=1_000_000)
@click.option("--clients", default=32)
@click.option("--rounds", default=5)
@click.option("--seconds", default=2.0)
@click.option("--folder", type=Path)
def speed(rows, clients, rounds, seconds, folder):
    """Queries a second from one client and from many. `folder` keeps the gallery for the next run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, peak = folder or Path(scratch, "faces"), peak_of(draw(10_000))
        fill(folder, rows, peak)
        queries = as_type(draw(1024, seed=1 << 20), "int8", peak)
        with (
            fs.Gallery.open(folder, engine="cpu") as gallery,
            in_process(folder) as (url, _),
            fs.connect(url, FULL) as remote,
        ):
            assert plain(remote.search(queries[:64])) == plain(gallery.search(queries[:64]))
            print(f"{len(gallery):,} × 512 int8, k = 10")
            table = []
            for _ in range(rounds):
                pairs = np.array(
                    [[timed(side.search, x) for side in (gallery, remote)] for x in queries[:100]]
                )
                lone = ask(remote.search, queries, time.time(), seconds / 2)
                names = "facesieve_queries_total", "facesieve_passes_total"
                before = [metric(url, name) for name in names]
                many = crowd(url, queries, clients, time.time() + 0.5, seconds)
                asked, passes = (metric(url, name) - x for name, x in zip(names, before, strict=True))
                one, rate = len(lone) / sum(lone), clients * len(many) / sum(many)
                batch = [
                    burst(lambda side=side: side.search(queries[:480]).ids) for side in (gallery, remote)
                ]
                table.append(
                    {
                        "library call, ms": 1e3 * median(pairs[:, 0]),
                        "lone request, ms": 1e3 * median(pairs[:, 1]),
                        "added, ms": 1e3 * median(pairs[:, 1] - pairs[:, 0]),
                        "one client, queries/s": one,
                        f"{clients} clients, queries/s": rate,
                        "ratio": rate / one,
                        "queries a pass": asked / passes,
                        "their 99th percentile, ms": 1e3 * np.percentile(many, 99),
                        "480 at once: library, ms": 1e3 * batch[0],
                        "480 at once: request, ms": 1e3 * batch[1],
                    }
                )
    for name in table[0]:
        values = [row[name] for row in table]
        print(f"{name:28}{median(values):9.2f}   ({min(values):.2f} to {max(values):.2f})")


@app.command()
@click.argument("folder", type=Path)
@click.option("--count", default=120)
@click.option("--rounds", default=3)
@click.option("--model", type=Path)
def photos(folder, count, rounds, model):
    """Photos a second: posted to identify by four clients, and through the pipeline alone."""
    from facesieve.photos import Pipeline

    files = [path.read_bytes() for path in sorted(folder.rglob("*.jpg"))[:count]]
    model = model or models.folder()
    pipeline = Pipeline.load(model)

    def post(photo):
        with suppress(fs.InputError):  # it shows no face
            remote.identify(photo, min_similarity=0.4, face="central")

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(4) as pool:
        with fs.Gallery.create(Path(scratch, "g"), 512, model=pipeline.embedder.model) as gallery:
            gallery.add(draw(1000))
        with in_process(gallery.path, "--model", model) as (url, _), fs.connect(url, FULL) as remote:
            sides = (lambda x: list(pipeline.scan(x, "central")), lambda x: list(pool.map(post, x)))
            for side in sides:
                side(files[:8])
            rates = np.array([[len(files) / timed(side, files) for side in sides] for _ in range(rounds)])
    alone, posted = np.median(rates, axis=0)
    print(f"pipeline {alone:.1f}/s, posted {posted:.1f}/s, ratios", *np.round(rates[:, 1] / rates[:, 0], 2))


@app.command()
@click.option("--rows", default=1_000_000)
@click.option("--rounds", default=3)
@click.option("--folder", type=Path)
def sync(rows, rounds, folder):
    """`facesieve sync` from start to exit, after 100 adds, erasures and changes. `folder` keeps the data."""
    with tempfile.TemporaryDirectory() as scratch:
        source, copy, peak = Path(folder or scratch, "source"), Path(folder or scratch, "copy"), 0.2
        fill(source, rows, peak)

        def run(origin):
            command = [sys.executable, "-m", "facesieve", "sync", str(origin), str(copy)]
            subprocess.run(command, check=True, env=os.environ | {"FACESIEVE_TOKEN": FULL})

        run(source)
        random = np.random.default_rng()
        with fs.Gallery.open(source) as gallery, in_process(source) as (url, _):
            for name, origin in [("folder", source), ("URL", url)] * rounds:
                chosen = random.choice(gallery.ids, 66, replace=False)
                gallery.remove(chosen[:33])
                gallery.update(chosen[33:], tags={"changed": time.time()})
                gallery.add(as_type(draw(34, seed=chosen[0]), "int8", peak), subjects="new")
                print(f"from a {name}: {timed(run, origin):.2f} s")


@app.command()
@click.option("--seconds", default=20.0)
def abuse(seconds):
    """A normal client's latency, the server's memory and its stop, under every abuse at once."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, figure in run_abuse(Path(scratch), seconds).items():
            print(f"{name:44}{figure:9,.1f}")


@app.command()
@click.option("--seconds", default=600.0)
@click.option("--pause", default=0.05)
def soak(seconds, pause):
    """Mixed searches and writes, with overload and dropped connections. Every answer is checked."""
    with tempfile.TemporaryDirectory() as scratch:
        counts, memory = run_soak(Path(scratch, "faces"), seconds, pause)
    for name, count in sorted(counts.items()):
        print(f"{name:28}{count:9,.0f}")
    print("resident MiB, by tenths:", *(f"{median(part) / 2**20:.1f}" for part in np.array_split(memory, 10)))


if __name__ == "__main__":
    app()
