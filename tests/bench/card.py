"""The card engine's own figures: how many queries one pass certifies, and what the host's part costs.

python -m tests.bench.card [--rows N] [--queries N] [--build NAME] [--shapes ...] [--types ...]
"""

import argparse
import time
from itertools import product
from statistics import median

import numpy as np

from facesieve import CardEngine, CpuEngine, Features
from facesieve.engines.card.checksum import checksum, job_moments
from facesieve.golden.kernel import Kernels
from facesieve.sieve import FOUNDERS, Rows, Segment, choose_centre
from facesieve.standard import Space
from sim.csim.simulator import GoldenDriver, SimulatedDriver, build_named
from sim.rtl.stalls import play
from tests.bench.data import as_type, draw, peak_of, source

DIMS = {"face": 512, "dlib": 128}
CHUNK = 50_000


class Replaying(GoldenDriver):
    """Answers a job that it has seen before from memory, so that only the host's time is left."""

    def __init__(self, build):
        super().__init__(build)
        self.answers = {}
        self.poisoning = 0.0  # seconds spent making the simulated HBM, which a card has already

    def allocate(self, bank, size):
        began = time.perf_counter()
        buffer = super().allocate(bank, size)
        self.poisoning += time.perf_counter() - began
        return buffer

    def execute(self, job, banks, results):
        parts = job.view(np.uint32)[: 1 + int(job.view(np.uint32)[0])]
        words, question = results.view(np.uint64), parts[2:].tobytes()
        if question not in self.answers:
            super().execute(job, banks, results)
            self.answers[question] = words.copy()
        words[:] = self.answers[question]
        words[self.build.entries] = parts[1]
        words[self.build.entries + 2] = checksum(*job_moments(job, 0, 4 * len(parts)), len(parts))
        words[-1] = words[:-1].sum()


def make_rows(count, shape, dtype):
    """A cosine gallery, centred on its first rows as `Gallery` would."""
    space, first = Space(DIMS[shape], dtype), draw(10 * FOUNDERS, DIMS[shape], shape)
    peak = peak_of(first)
    segment = Segment(space, choose_centre(space, Features(as_type(first[:FOUNDERS], dtype, peak))), count)
    for start in range(0, count, CHUNK):
        drawn = draw(min(CHUNK, count - start), space.dim, shape, seed=start)
        segment.write(start, Features(as_type(drawn, dtype, peak)))
    return Rows(space, [segment], [count])


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def measure(name, rows, queries):
    def search(engine, batch, k=10, **limits):
        return engine.search_part(rows, batch, k, np.inf, None, None, **limits)

    build = build_named(name)
    uploads = []
    for _ in range(3):  # the first pays for the host's fresh pages
        with CardEngine.on([Replaying(build)]) as engine:
            engine.load(Rows(rows.space, rows.segments, [1]))  # compiles what an upload needs
            uploads.append(f"{seconds(lambda: engine.load(rows)) - engine.devices[0].driver.poisoning:.2f}")
    print(f"  uploads               {', '.join(uploads)} s")

    with CardEngine.on([Replaying(build)]) as engine:
        engine.load(rows)
        for k in (100, 10):
            hits, unfinished = search(engine, queries, k, max_passes=1)
            share, refined = 1 - unfinished.mean(), hits.stats.refined / len(queries)
            print(f"  K = {k:<3}               {share:.1%} in one pass, {refined:.1f} rows refined a query")

        batches = [queries[at : at + build.queries] for at in range(0, len(queries), build.queries)]
        alone = median(seconds(lambda batch=batch: search(engine, batch, max_passes=1)) for batch in batches)
        queued = median(seconds(lambda: search(engine, queries, max_passes=1)) for _ in range(5)) / len(
            batches
        )
        print(f"  host time a pass      {alone * 1e3:.2f} ms alone, {queued * 1e3:.2f} ms in a batch")

        job, *banks = (
            engine.devices[0].driver.buffers[n].device for n in (build.lane_count, *range(build.lane_count))
        )
        search(engine, queries[: build.queries], max_passes=1)
        kernels = Kernels(build.to_json())
        keys = kernels.scan(kernels.read_job(job), banks).reshape(-1, build.queries)[: len(rows)]
        print(f"  lanes stalled         {play(build, keys.T, rows.space.padded).stalled:.1%} of clocks")

    checked = queries[: 2 * build.queries]
    with CardEngine.on([SimulatedDriver(name)]) as engine:
        hits = search(engine, checked)[0]
    expected = CpuEngine().search(rows, checked, 10, np.inf, None, None)
    same = np.array_equal(hits.rows, expected.rows) and np.array_equal(hits.distances, expected.distances)
    print(f"  HLS source and RTL    {hits.stats.passes} passes, equal to the CPU engine's: {same}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--build", default="u280-int8")
    parser.add_argument("--shapes", nargs="+", default=list(DIMS), choices=DIMS)
    parser.add_argument("--types", nargs="+", default=["int8", "float32"])
    asked = parser.parse_args()
    for shape, dtype in product(asked.shapes, asked.types):
        print(f"{asked.rows:,} × {DIMS[shape]} {dtype}, shaped like {source(shape).name}, on {asked.build}")
        queries = Features(draw(asked.queries, DIMS[shape], shape, seed=1))
        measure(asked.build, make_rows(asked.rows, shape, dtype), queries)


if __name__ == "__main__":
    main()
