"""`make bench`: Gallery.search against the fastest peer for the same type, in interleaved runs."""

import argparse
import itertools
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np

import facesieve as fs
from tests.bench import data
from tests.bench.peers import PEERS, numpy_matmul
from tests.bench.timing import race
from tests.isa import narrowed

THREADS = fs.CpuEngine().threads


class Case(NamedTuple):
    dtype: str
    shape: str = "face"
    dim: int = 512
    metric: str = "cosine"
    k: int = 10


BOTH = ("int8", "float32")
SUITES = {
    "headline": [Case("int8"), Case("float16"), Case("float32")],
    "data": [Case(dtype, shape) for shape in ("noise", "dlib") for dtype in BOTH],
    "dims": [Case(dtype, shape, dim) for dim in (128, 1024) for shape in data.SHAPES for dtype in BOTH],
    "metrics": [Case(dtype, metric=name) for name in ("euclidean", "normalized_euclidean") for dtype in BOTH],
    "k100": [Case(dtype, k=100) for dtype in BOTH],
    "avx2": [Case("int8"), Case("float16"), Case("float32")],
    "unprunable": [
        Case("float32", "alike"),
        Case("float64", "alike"),
        Case("float32", "alike", 512, "euclidean"),
    ],
}


def rows_and_queries(case, count):
    """`alike` rows are one face with noise far below int8's step, so that no bound can tell them apart."""
    if case.shape != "alike":
        rows, queries = data.draw(count, case.dim, case.shape), data.draw(4096, case.dim, case.shape, seed=1)
    else:
        rows, queries = data.draw(count, case.dim, "noise"), data.draw(4096, case.dim, seed=1)
        rows *= 1e-5
        rows += data.draw(1, case.dim, seed=2)
    peak = data.peak_of(rows)
    return data.as_type(rows, case.dtype, peak), data.as_type(queries, case.dtype, peak)


def in_turn(search, queries, batch, k):
    """A call that takes the next batch each time, so that no figure rests on one lucky query."""
    starts = itertools.cycle(range(0, len(queries) - batch + 1, batch))
    return lambda: search(queries[(start := next(starts)) : start + batch], k)


def run(case, rows, queries, options):
    gallery = fs.Gallery(case.dim, metric=case.metric, engine="cpu")
    gallery.add(rows)
    euclidean = case.metric == "euclidean"
    if case.shape == "alike":
        brute_force = numpy_matmul(rows.astype(np.float64, copy=False), euclidean, THREADS)
        peers = {"numpy float64": (lambda queries, k: brute_force(queries.astype(np.float64), k), np.inf)}
    else:
        peers = {
            name: (build(rows, euclidean, THREADS), most) for name, (build, most) in PEERS[case.dtype].items()
        }
        ours = gallery.search(queries[:4], case.k).ids
        for name, (
            search,
            _,
        ) in peers.items():  # they round, and skip the norms of int8 rows, but must be close
            shared = np.mean(
                [np.isin(a, b).mean() for a, b in zip(ours, search(queries[:4], case.k), strict=True)]
            )
            assert shared > 0.5, f"{name} is not solving the same problem: it finds {shared:.0%} of the hits"
    cells = []
    for batch in options.batches:
        calls = {
            name: in_turn(peer, queries, batch, case.k)
            for name, (peer, most) in peers.items()
            if batch <= most
        }
        rounds = options.rounds if batch < 64 else (options.rounds + 1) // 2
        mine, name, theirs, ratio = race(in_turn(gallery.search, queries, batch, case.k), calls, rounds)
        cells.append(f"**{ratio:.1f}×** {1e3 * mine:.3g} / {float(f'{1e3 * theirs:.3g}'):g} {name}")
    print("|", " | ".join([*map(str, case), f"{len(rows):,}", *cells]), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", default=["headline"], help=f"any of: {', '.join(SUITES)}, or all"
    )
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 256])
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    for suite in SUITES if options.suites == ["all"] else options.suites:
        if suite == "avx2" and fs.CpuEngine.path != "avx2":
            # Peers are held to AVX2 where they have a switch for it. SVS and NumKong keep all they have.
            held = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell", "FAISS_SIMD_LEVEL": "AVX2"}
            flags = ["--rows", options.rows, "--rounds", options.rounds, "--batches", *options.batches]
            command = [sys.executable, "-m", "tests.bench.search", suite, *map(str, flags)]
            subprocess.run(command, env=os.environ | narrowed("avx2") | held, check=True)
            continue
        print(
            f"\n{suite}: ratio, our ms / the fastest peer's ms. {THREADS} threads, {fs.CpuEngine.path},",
            end=" ",
        )
        print(f"face-shaped rows after {data.source('face').name}\n")
        print(
            "| type | data | d | metric | K | rows |",
            " | ".join(f"{n} at once" for n in options.batches),
            "|",
        )
        print("|---" * (6 + len(options.batches)) + "|")
        for case in SUITES[suite]:
            run(case, *rows_and_queries(case, options.rows), options)


if __name__ == "__main__":
    main()
