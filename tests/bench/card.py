"""The card's simulated figures: the rows that it scans, what one pass certifies, and the sorter's stalls.

python -m tests.bench.card [--rows N ...] [--models NAME ...] [--queries N] [--build NAME]

A gallery of 10M rows would not fit in memory, so rows are drawn, keyed by the golden model and let go.
"""

import argparse
import json
from itertools import product

import numpy as np

from facesieve import Features
from facesieve.engines.card.model import Pace
from facesieve.engines.card.numbers import Extremes
from facesieve.engines.card.survey import survey
from facesieve.golden import kernel as golden
from facesieve.sieve import Rows, Segment, fit_axes
from facesieve.standard import Space
from sim.csim.simulator import build_named
from sim.rtl.stalls import play
from tests.bench.data import SPECTRA_FILE

CHUNK = 50_000
PLAYED_ROWS = 1_000_000  # whose keys go through the sorter's RTL. Later rows stall it no more.
KS = (10, 100)


class Crowd:
    """Unit rows with a model's spectrum, in its own principal axes. A rotation would change no cosine."""

    def __init__(self, model):
        spectrum = json.loads(SPECTRA_FILE.read_text())[model]
        self.random = np.random.default_rng(0)
        self.spreads = np.sqrt(spectrum["eigenvalues"], dtype=np.float32)
        self.mean = spectrum["mean"]
        self.pool = self.draw(CHUNK)

    def draw(self, count):
        rows = self.random.standard_normal((count, len(self.spreads)), np.float32) * self.spreads
        rows[:, -1] += self.mean
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def chunk(self):
        """More rows, quickly: the pool, mirrored in a random half of its axes."""
        signs = self.random.choice(np.float32([-1, 1]), len(self.spreads))
        signs[-1] = 1
        return self.pool * signs


def codebook_for(build, crowd, count):
    """What the engine would choose for `count` such rows."""
    space = Space(len(crowd.spreads), "float32")
    axes = fit_axes(space, CHUNK, Features(crowd.pool).__getitem__, crowd.random)
    segment = Segment(0, crowd.chunk(), np.ones(CHUNK, np.float32), np.zeros(CHUNK, np.float32), None)
    return survey(build, Rows(space, axes, [segment] * (count // CHUNK), [CHUNK] * (count // CHUNK)))


class Pass:
    """Each query's best keys so far, as the sorter would keep them, and those rows' true closeness."""

    def __init__(self, codebook, queries):
        self.codebook, self.queries = codebook, queries
        self.encoded = codebook.encode_queries(Features(queries), Extremes())
        self.keys = np.full((len(queries), codebook.build.depth), golden.NO_KEY)
        self.closeness = np.full(self.keys.shape, -np.inf)
        self.played = []  # every key of a pass's worth of queries

    def scan(self, rows):
        build, factors = self.codebook.build, self.encoded.factors.astype(np.int64)
        codes, terms, _ = self.codebook.encode_rows(Features(rows))
        values = codes.view(build.values)
        if len(self.played) * CHUNK < PLAYED_ROWS:
            dots = golden.dots(values, self.encoded.codes[: build.queries])
            self.played.append(golden.keys(terms, dots, factors[: build.queries]))

        # Keys in float32 are within one of the card's, and so show which rows need the golden model.
        gain = 1 if build.values == "int8" else 2.0**-16
        row_side = np.hstack([values * terms[:, :1].astype(np.float32), terms[:, 1:]], dtype=np.float32)
        query_side = np.hstack([self.encoded.codes * gain, factors[:, :3]], dtype=np.float32) / 2**18
        near = query_side @ row_side.T >= (self.keys[:, -1:] - 3).astype(np.float32)
        for query, wanted in enumerate(map(np.flatnonzero, near)):
            dots = golden.dots(values[wanted], self.encoded.codes[query, None])
            keys = np.append(self.keys[query], golden.keys(terms[wanted], dots, factors[query, None]))
            closeness = np.append(self.closeness[query], rows[wanted] @ self.queries[query] - 1)
            best = np.argsort(-keys, kind="stable")[: build.depth]
            self.keys[query], self.closeness[query] = keys[best], closeness[best]

    def certify(self, k):
        """The share of queries for which this pass is enough, and the median of the rows that they refine."""
        bounds = self.keys * self.encoded.units[:, None] + self.encoded.biases[:, None]
        floors = np.sort(self.closeness)[:, -k, None]
        return np.mean(bounds[:, -1:] < floors), np.median(np.sum(bounds >= floors, axis=1))


def measure(build, model, count, queries):
    crowd = Crowd(model)
    codebook = codebook_for(build, crowd, count)
    one_pass = Pass(codebook, crowd.draw(queries))
    for _ in range(count // CHUNK):
        one_pass.scan(crowd.chunk())

    pace, keys = Pace.of(codebook.shape), np.vstack(one_pass.played)
    scan = play(pace, keys.T)
    clocks = scan.clocks + (count - len(keys)) / pace.rows_per_second * pace.kernel_mhz * 1e6
    print(f"{model}, {count:,} rows: {codebook.width or 'all'} axes in {codebook.shape.row_bytes} bytes")
    for k in (k for k in KS if k < build.depth):
        share, refined = one_pass.certify(k)
        print(f"  K = {k}: {share:.1%} in one pass, {refined:.0f} rows refined")
    print(
        f"  scan: {count / clocks * pace.kernel_mhz / 1e3:.3f} G rows/s, {scan.lost:,} clocks lost to stalls"
    )
    print(f"  pass: {1e3 * pace.seconds(clocks):.3f} ms, {count / pace.seconds(clocks) / 1e9:.3f} G rows/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000], help=f"multiples of {CHUNK:,}")
    parser.add_argument("--models", nargs="+", default=["mbf512", "arcface512", "espmbf512"])
    parser.add_argument("--queries", type=int, default=300)
    parser.add_argument("--build", default="u280-int8")
    asked = parser.parse_args()
    for model, count in product(asked.models, asked.rows):
        measure(build_named(asked.build), model, count, asked.queries)


if __name__ == "__main__":
    main()
