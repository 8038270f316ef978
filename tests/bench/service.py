"""The service against the library call, and a soak. Run it as `python -m tests.bench.service speed|soak`."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import typer

import facesieve as fs
from tests.bench.data import as_type, draw, peak_of
from tests.bench.timing import burst
from tests.service.servers import FULL, in_process, metric, plain
from tests.service.soak import soak as run_soak

app = typer.Typer(add_completion=False)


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


@app.command()
def speed(
    rows: int = 1_000_000, clients: int = 32, rounds: int = 5, seconds: float = 2, folder: Path | None = None
):
    """Queries a second from one client and from many. `folder` keeps the gallery for the next run."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, peak = folder or Path(scratch, "faces"), peak_of(draw(10_000))
        if not fs.Gallery.exists(folder):
            with fs.Gallery.create(folder, 512, engine="cpu") as gallery:
                sizes = (min(50_000, rows - start) for start in range(0, rows, 50_000))
                gallery.add_chunks(as_type(draw(n, seed=i), "int8", peak) for i, n in enumerate(sizes))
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
def soak(seconds: float = 600, pause: float = 0.05):
    """Mixed searches and writes, with overload and dropped connections. Every answer is checked."""
    with tempfile.TemporaryDirectory() as scratch:
        counts, memory = run_soak(Path(scratch, "faces"), seconds, pause)
    for name, count in sorted(counts.items()):
        print(f"{name:28}{count:9,.0f}")
    print("resident MiB, by tenths:", *(f"{median(part) / 2**20:.1f}" for part in np.array_split(memory, 10)))


if __name__ == "__main__":
    app()
