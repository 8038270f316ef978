"""Gallery.search against the fastest peer for the same type, in interleaved runs."""

import argparse
import csv
import itertools
import os
import subprocess
import sys
from functools import lru_cache, partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

import facesieve as fs
from tests.bench import data
from tests.bench.peers import PEERS, numpy_matmul
from tests.bench.timing import burst, race
from tests.isa import narrowed

THREADS = fs.CpuEngine().threads
TRIAL_ROWS, TRIAL_QUERIES, FAR_BEHIND = 20_000, 64, 2.5
BOTH, TYPES = ("int8", "float32"), ("int8", "float16", "float32", "float64")
MODELS = ("mbf512", "dlib128", "noise")
EVERY_BATCH = (1, 2, 4, 8, 16, 256, 4096)


class Case(NamedTuple):
    dtype: str
    model: str = "mbf512"
    dim: int = 512
    metric: str = "cosine"
    k: int = 10
    rows: int = 1_000_000
    similarity: float | None = (
        None  # a threshold. A peer finds the K best, which its user then compares with it.
    )
    batches: tuple = (1, 16, 256)


SUITES = {
    "headline": [
        *(Case(dtype) for dtype in TYPES[:3]),
        Case("int8", "arcface512"),
        Case("int8", "espmbf512"),
        Case("int8", "espmbf512", k=1, similarity=0.4),
        Case("float32", "espmbf512"),
    ],
    "metrics": [
        Case(dtype, metric=name, rows=1_000_000 if dtype in BOTH else 100_000)
        for name in ("euclidean", "normalized_euclidean")
        for dtype in TYPES
    ],
    "k": [
        Case(dtype, k=k, rows=rows)
        for rows in (10_000, 100_000, 1_000_000)
        for k in (1, 100, 10_000)
        for dtype in BOTH
    ],
    "data": [Case(dtype, model) for model in ("noise", "dlib128") for dtype in BOTH],
    "dims": [
        Case(dtype, model, dim, rows=min(1_000_000, 400_000 * 1024 // dim))
        for dim, models in ((128, MODELS), (256, ["mbf512"]), (1024, MODELS))
        for model in models
        for dtype in BOTH
    ]
    + [
        Case(dtype, dim=dim, rows=rows)
        for dim in (128, 256, 1024)
        for rows in (10_000, 100_000)
        for dtype in TYPES
    ],
    "sizes": [
        Case(dtype, rows=rows, batches=EVERY_BATCH)
        for rows in (100, 1000, 10_000, 100_000)
        for dtype in TYPES
    ]
    + [Case("int8", batches=(2, 4, 8, 4096)), Case("float32", batches=(2, 4, 8)), Case("float64")]
    + [Case(dtype, dim=128, rows=10_000_000) for dtype in TYPES[:2]],
    "avx2": [Case(dtype) for dtype in TYPES[:3]],
    "unprunable": [
        Case(dtype, "alike", metric=metric, rows=200_000)
        for dtype, metric in (("float32", "cosine"), ("float32", "euclidean"), ("float64", "cosine"))
    ],
}


@lru_cache(1)
def drawn(model, dim, count):
    """`alike` rows are one face with noise far below int8's step, so that no bound can tell them apart."""
    if model != "alike":
        return data.draw(count, dim, model, seed=11), data.draw(4096, dim, model, seed=12)
    return data.draw(count, dim, "noise") * np.float32(1e-5) + data.draw(1, dim), data.draw(
        4096, dim, seed=12
    )


def in_turn(search, queries, batch, k):
    """A call that takes the next batch each time, so that no figure rests on one lucky query."""
    starts = itertools.cycle(range(0, len(queries) - batch + 1, batch))
    return lambda: search(queries[(start := next(starts)) : start + batch], k)


def builders_for(case):
    """name -> (what builds a peer, the largest batch to try it on)"""
    if case.model == "alike":
        return {"numpy float64": (numpy_in_float64, np.inf)}
    peers = PEERS[case.dtype]
    if case.k > 512:  # Panorama refuses, and SVS keeps its K in a sorted list, which is far slower
        peers = {name: peer for name, peer in peers.items() if name not in ("Faiss Panorama", "SVS Flat")}
    return peers


def numpy_in_float64(rows, euclidean, threads):
    search = numpy_matmul(rows.astype(np.float64, copy=False), euclidean, threads)
    return lambda queries, k: search(queries.astype(np.float64), k)


def contenders(case, rows, queries):
    """For each batch, the peers that are not far behind in a small trial. Some are 20 times as slow."""
    euclidean, builders = case.metric == "euclidean", builders_for(case)
    trials = {name: build(rows[:TRIAL_ROWS], euclidean, THREADS) for name, (build, _) in builders.items()}
    chosen = {}
    for batch in case.batches:
        some, k = queries[: min(batch, TRIAL_QUERIES)], min(case.k, TRIAL_ROWS)
        times = {name: burst(partial(trials[name], some, k)) for name in trials if batch <= builders[name][1]}
        chosen[batch] = [
            name for name, seconds in times.items() if seconds <= FAR_BEHIND * min(times.values())
        ]
    return chosen


def run(case, rounds):
    """For each batch: (our seconds, the fastest peer, its seconds, the ratio)."""
    rows, queries = drawn(case.model, case.dim, case.rows)
    rows, queries = (data.as_type(x, case.dtype, data.peak_of(rows)) for x in (rows, queries))
    gallery = fs.Gallery(case.dim, metric=case.metric, engine="cpu")
    gallery.add(rows)
    chosen = contenders(case, rows, queries)
    peers = {
        name: build(rows, case.metric == "euclidean", THREADS)
        for name, (build, _) in builders_for(case).items()
        if any(name in names for names in chosen.values())
    }

    def ours(queries, k):
        return gallery.search(queries, k, min_similarity=case.similarity).ids

    for name, search in peers.items():  # they round, and skip the norms of int8 rows, but must be close
        pairs = zip(gallery.search(queries[:8], case.k).ids, search(queries[:8], case.k), strict=True)
        found = np.mean([np.isin(a, b).mean() for a, b in pairs])
        assert found > 0.2, f"{name} is not solving the same problem: it finds {found:.0%} of the hits"
    for batch in case.batches:
        calls = {name: in_turn(peers[name], queries, batch, case.k) for name in chosen[batch]}
        slow = batch * case.rows > 10**8
        yield race(in_turn(ours, queries, batch, case.k), calls, (rounds + 1) // 2 if slow else rounds)


def held_to_avx2():
    """PyTorch, numpy and Faiss are held to AVX2 too. SVS and NumKong keep all they have."""
    peers = {"ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell", "FAISS_SIMD_LEVEL": "AVX2"}
    return os.environ | narrowed("avx2") | peers


def cut_down(case, options):
    batches = tuple(batch for batch in case.batches if batch <= options.batch)
    return case._replace(rows=min(case.rows, options.rows), batches=batches)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["headline"], help=f"of: {', '.join(SUITES)}; or all")
    parser.add_argument("--rows", type=int, default=10**7, help="the most rows in any case")
    parser.add_argument("--type", choices=TYPES, help="only the cases of this type")
    parser.add_argument("--batch", type=int, default=4096, help="the most queries in any case")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--csv", default=os.devnull, help="a file to append every cell to")
    options, ratios = parser.parse_args(), []
    print(f"{THREADS} threads, {fs.CpuEngine.path}")
    print(
        "type, model, d, metric, K, rows, threshold; then by batch: the ratio (our ms / the fastest peer ms)"
    )
    for suite in SUITES if options.suites == ["all"] else options.suites:
        if suite == "avx2" and fs.CpuEngine.path != "avx2":
            flags = [
                f"--{name}={value}" for name, value in vars(options).items() if value and name != "suites"
            ]
            subprocess.run(
                [sys.executable, "-m", __spec__.name, suite, *flags], env=held_to_avx2(), check=True
            )
            continue
        for case in dict.fromkeys(cut_down(case, options) for case in SUITES[suite]):
            if options.type not in (None, case.dtype):
                continue
            cells = [
                (batch, f"{1e3 * mine:.4g}", peer, f"{1e3 * theirs:.4g}", round(ratio, 2))
                for batch, (mine, peer, theirs, ratio) in zip(
                    case.batches, run(case, options.rounds), strict=True
                )
            ]
            print(*case[:-1], *("| {0}: {4}× ({1} / {3} {2})".format(*cell) for cell in cells), flush=True)
            ratios += [cell[-1] for cell in cells]
            with open(options.csv, "a", newline="") as file:  # noqa: PTH123
                csv.writer(file, lineterminator="\n").writerows((suite, *case[:-1], *cell) for cell in cells)
    if ratios:
        print(f"geometric mean of {len(ratios)} cells: {geometric_mean(ratios):.1f}×")


if __name__ == "__main__":
    main()
