"""The CPU engine against the golden model. test_paths.py runs this file again on each lesser CPU."""

import gc
import multiprocessing
import os
import signal
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facesieve import CpuEngine, InputError
from facesieve.engines.cpu import batch, engine
from facesieve.golden import search as golden
from facesieve.sieve import Axes, Rows, fit_axes, topk
from facesieve.sieve.axes import LARGE_ROWS
from facesieve.sieve.layout import FineTerms
from facesieve.standard import METRICS, Features, Space
from tests import cases
from tests.bench import data


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.parametrize("shape", cases.SHAPES)
@pytest.mark.usefixtures("guarded_workspace")
def test_hard_galleries(shape, dtype, metric, monkeypatch):
    gallery, queries = cases.make(shape, dtype, 1100, 64, 11)
    space, table = Space(64, dtype, metric), golden.distances(gallery, queries, metric)
    search_in_several_ways(Rows.of(space, gallery), queries, table)
    cases.never_climb(monkeypatch)
    search_in_several_ways(Rows.of(space, gallery, cases.any_axes(space, gallery, (32, 64))), queries, table)


def search_in_several_ways(rows, queries, table):
    for count, k, limit in [
        (1, 1, np.inf),
        (2, 10, np.inf),
        (11, 10, np.inf),
        (3, None, np.sort(table[1])[20]),
    ]:
        cases.assert_exact(
            CpuEngine().search(rows, queries[:count], k, limit, None, None), table[:count], k, limit
        )


@settings(max_examples=120)
@given(
    shape=st.sampled_from(list(cases.SHAPES)),
    dtype=st.sampled_from(cases.TYPES),
    metric=st.sampled_from(METRICS),
    dim=st.sampled_from([2, 33, 128, 129, 300, 512, 1024, 4096]),
    k=st.sampled_from([1, 3, 100, 10**9, None]),
    correction=st.sampled_from([(1, 0), (0.37, -2), (1e-9, 1e6)]),  # the last rounds many distances together
    seed=st.integers(0, 2**16),
)
@pytest.mark.usefixtures("guarded_workspace")
def test_any_search(shape, dtype, metric, dim, k, correction, seed):
    random = np.random.default_rng(seed)
    count = random.integers(8, min(3000, 150_000 // dim))
    gallery, queries = cases.make(shape, dtype, count, dim, random.integers(1, 19), seed)
    space = Space(dim, dtype, metric, *correction)
    widths = np.arange(32, min(dim, 256) + 1, 32) if dim <= 2048 else []
    stops = tuple(sorted(random.permutation(widths)[: random.integers(4)].tolist()))
    axes = cases.any_axes(space, gallery, stops, seed) if seed % 5 else None
    rows = cases.in_segments(space, gallery, sorted(random.integers(0, count, seed % 4)), axes)
    table = golden.distances(gallery, queries, metric, *correction)
    limit = random.choice([np.inf, np.inf, random.choice(table.ravel()), table.min(), -np.inf])
    mask = random.random(count) < random.choice([0.02, 0.9]) if random.random() < 0.5 else None
    groups = random.integers(0, random.choice([4, 500]), count, np.int32) if random.random() < 0.5 else None
    with pytest.MonkeyPatch.context() as patch:
        if seed % 3:
            cases.never_climb(patch)
        hits = CpuEngine().search(rows, queries, k, limit, mask, groups)
    cases.assert_exact(hits, table, k, limit, mask, groups)


@pytest.mark.parametrize("dim", [128, 4096])
@pytest.mark.usefixtures("guarded_workspace")
def test_the_largest_sums_neither_saturate_nor_wrap(dim, monkeypatch):
    random = np.random.default_rng(0)
    values = np.where(random.random((700, dim)) < 0.02, 0, random.choice([-128, 127], (700, 1))).astype(
        np.int8
    )
    gallery, queries = Features(values), Features(np.outer([1, -1] * 2, np.ones(dim)))
    space, table = Space(dim, "int8"), golden.distances(gallery, queries)
    cases.never_climb(monkeypatch)
    for axes in (Axes.plain(space), replace(Axes.plain(space), rows=LARGE_ROWS)):
        for count in (1, 4):
            hits = CpuEngine().search(Rows.of(space, gallery, axes), queries[:count], 5, np.inf, None, None)
            cases.assert_exact(hits, table[:count], 5)


@pytest.mark.parametrize(
    ("model", "dtype", "stops"), [("mbf512", "int8", 3), ("facenet512", "float16", 2), ("noise", "int8", 0)]
)
def test_a_large_gallery_is_searched_along_axes_of_its_own(model, dtype, stops):
    gallery = Features(data.as_type(data.draw(LARGE_ROWS, 512, model), dtype))
    queries, space = Features(data.draw(4, 512, model, seed=1)), Space(512, dtype)
    rows = Rows.of(space, gallery, fit_axes(space, LARGE_ROWS, gallery.__getitem__, np.random.default_rng(0)))
    assert len(rows.axes.stops) == stops
    table = golden.distances(gallery, queries)
    for count, k, limit in [(1, 10, np.inf), (4, 10, np.inf), (4, None, np.sort(table[0])[3])]:
        hits = CpuEngine().search(rows, queries[:count], k, limit, None, None)
        cases.assert_exact(hits, table[:count], k, limit)
        assert hits.stats.refined < 200 * count


@pytest.mark.parametrize("metric", ["cosine", "normalized_euclidean"])
@pytest.mark.parametrize("dtype", cases.TYPES)
def test_a_zeroed_row_is_near_to_no_one(dtype, metric):
    gallery, queries = cases.make("noise", dtype, 40, 64, 5)
    rows, table = Rows.of(Space(64, dtype, metric), gallery), golden.distances(gallery, queries, metric)
    rows.segments[0].values[7] = rows.segments[0].offset[7] = 0
    hits = CpuEngine().search(rows, queries, 40, np.inf, None, None)
    cases.assert_exact(hits, table, 40, mask=np.arange(40) != 7)


@pytest.fixture(scope="module")
def large():
    """Enough rows for threads to share them."""
    values = data.draw(70_000, 20, "noise")
    values[1::7] = values[0]
    queries = Features(np.vstack([values[:1], data.draw(19, 20, "noise", seed=1)]))
    return Rows.of(Space(20, "float32"), Features(values)), queries, golden.distances(values, queries)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.usefixtures("guarded_workspace")
def test_threads_and_batches_change_nothing(large, threads):
    rows, queries, table = large
    groups = (np.arange(len(rows)) % 3000).astype(np.int32)
    for count, k, by in [(1, 10, None), (20, 100, None), (9, 50, groups)]:
        hits = CpuEngine(threads).search(rows, queries[:count], k, np.inf, None, by)
        cases.assert_exact(hits, table[:count], k, groups=by)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.usefixtures("guarded_workspace")
def test_a_large_k_for_many_queries(dtype, threads):
    gallery, queries = cases.make("noise", dtype, 20_000, 20, 40)
    rows, table = (
        cases.in_segments(Space(20, dtype), gallery, [5003, 5010]),
        golden.distances(gallery, queries),
    )
    for count, k, mask in [(40, 1500, None), (8, 3000, np.arange(20_000) % 5 > 0), (3, 19_999, None)]:
        hits = CpuEngine(threads).search(rows, queries[:count], k, np.inf, mask, None)
        cases.assert_exact(hits, table[:count], k, mask=mask)
        assert hits.stats.refined < 1.5 * threads * k * count


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("dtype", cases.TYPES)
@pytest.mark.usefixtures("guarded_workspace")
def test_a_mask_that_leaves_few_rows_in_each_strip(dtype, count):
    gallery, queries = cases.make("noise", dtype, 20_000, 8, count)
    rows, table = Rows.of(Space(8, dtype), gallery), golden.distances(gallery, queries)
    for mask in (np.arange(20_000) % 8 == 3, np.random.default_rng(0).random(20_000) < 0.03):
        cases.assert_exact(CpuEngine().search(rows, queries, 5, np.inf, mask, None), table, 5, mask=mask)


def test_a_wrong_guess_costs_a_pass_and_no_hit():
    gallery, queries = cases.make("noise", "float32", 3000, 24, 1)
    rows, table = Rows.of(Space(24, "float32"), gallery), golden.distances(gallery, queries)
    assert CpuEngine(1).search(rows, queries, 1, np.inf, None, None).stats.passes == 1
    # The farthest row's key is made the best of all, with no error to show that it is loose.
    terms = rows.segments[0].sketch.parts["fine_terms"][0].reshape(-1).view(FineTerms.dtype)
    terms["scale"][table[0, :100].argmax()] *= -100
    hits = CpuEngine(1).search(rows, queries, 1, np.inf, None, None)
    cases.assert_exact(hits, table, 1)
    assert hits.stats.passes == 2


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [name for name in cases.SHAPES if name != "wild norms"])
def test_guesses_hold(shape, metric):
    for dtype, k in [("int8", 1), ("int8", 40), ("float32", 5)]:
        gallery, queries = cases.make(shape, dtype, 2100, 24, 6)
        hits = CpuEngine(1).search(Rows.of(Space(24, dtype, metric), gallery), queries, k, np.inf, None, None)
        assert hits.stats.passes == 1


@pytest.mark.usefixtures("guarded_workspace")
def test_more_queries_than_one_batch():
    gallery, queries = cases.make("noise", "float32", 500, 8, 601)
    hits = CpuEngine(3).search(Rows.of(Space(8, "float32"), gallery), queries, 4, np.inf, None, None)
    cases.assert_exact(hits, golden.distances(gallery, queries), 4)
    assert hits.stats.passes == 3


@pytest.mark.usefixtures("guarded_workspace")
def test_more_hits_than_room_take_a_second_pass(large, monkeypatch):
    rows, queries, table = large
    monkeypatch.setattr(topk, "RANGE_ROOM", 1000)
    hits = CpuEngine(1).search(rows, queries[:4], None, 0.3, None, None)
    cases.assert_exact(hits, table[:4], None, 0.3)
    assert hits.stats.passes == 2
    groups = (np.arange(len(rows)) % 3000).astype(np.int32)
    hits = CpuEngine(1).search(rows, queries[:2], None, 0.5, None, groups)
    cases.assert_exact(hits, table[:2], None, 0.5, None, groups)
    assert hits.stats.passes == 2


@pytest.mark.parametrize(("subjects", "k"), [(10, None), (20_000, 17_000)])
def test_the_best_of_every_group_does_not_hold_every_row(large, subjects, k):
    rows, queries, table = large
    groups = (1 + np.arange(len(rows)) % subjects).astype(np.int32)
    tracemalloc.start()
    hits = CpuEngine().search(rows, queries, k, np.inf, None, groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    cases.assert_exact(hits, table, k, groups=groups)
    assert peak < 64e6


def test_many_threads_leave_a_range_search_its_room():
    gallery, queries = cases.make("noise", "float32", 1500, 8, 4096)
    hits = CpuEngine(16).search(Rows.of(Space(8, "float32"), gallery), queries, None, 0.7, None, None)
    assert hits.counts.mean() > 256
    assert hits.stats.passes == 16


def test_a_hit_spares_the_next_rows_of_its_group():
    gallery, queries = cases.make("noise", "float32", 4000, 24, 1)
    groups = (1 + np.arange(4000) // 100).astype(np.int32)
    hits = CpuEngine(1).search(Rows.of(Space(24, "float32"), gallery), queries, 40, np.inf, None, groups)
    assert hits.stats.refined < 800


def test_asking_for_more_groups_than_there_are_costs_nothing(large):
    rows, queries, table = large
    groups = (1 + np.arange(len(rows)) % 5).astype(np.int32)
    five, ten = (CpuEngine(1).search(rows, queries[1:], k, np.inf, None, groups) for k in (5, 10))
    cases.assert_exact(ten, table[1:], 10, groups=groups)
    assert ten.stats.refined == five.stats.refined < len(rows) / 10


def test_ctrl_c_ends_a_long_search(large, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    queries = large[1]
    rows = Rows.of(large[0].space, queries)
    still_there = weakref.ref(rows)
    kernel, outcomes, interrupted = batch.search, [], threading.Event()

    def interrupted_at_once(*args):
        os.kill(os.getpid(), signal.SIGINT)
        interrupted.wait()
        outcomes.append(kernel(*args))

    monkeypatch.setattr(engine, "_LONG_SEARCH", 0)
    monkeypatch.setattr(batch, "search", interrupted_at_once)
    with pytest.raises(KeyboardInterrupt):
        CpuEngine().search(rows, queries, 10, np.inf, None, None)
    del rows
    gc.collect()
    was_kept = still_there() is not None  # the kernel reads them by their addresses
    interrupted.set()
    next(thread for thread in threading.enumerate() if thread.name == "facesieve-search").join()
    assert was_kept
    assert outcomes == [(0, 0, True)]  # it found and refined nothing


def test_many_callers_at_once(large):
    rows, queries, table = large
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda i: CpuEngine().search(rows, queries[i : i + 1], 9, np.inf, None, None), range(20))
        )
    for i, hits in enumerate(answers):
        cases.assert_exact(hits, table[i : i + 1], 9)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_search(large):
    rows, queries, table = large

    def check():
        cases.assert_exact(CpuEngine(2).search(rows, queries[:3], 3, np.inf, None, None), table[:3], 3)

    check()
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_few_rows_are_refined_and_little_memory_is_used(large):
    rows, queries, _ = large
    CpuEngine().search(rows, queries[1:2], 10, np.inf, None, None)
    tracemalloc.start()
    hits = CpuEngine(2).search(rows, queries[1:], 10, np.inf, None, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert hits.stats.refined < 19 * 300
    assert peak < 2 * len(rows)


def test_nothing_to_search(large):
    rows, queries, _ = large
    no_rows = Rows(rows.space, rows.axes)
    assert CpuEngine().search(no_rows, queries, 5, np.inf, None, None).counts.tolist() == [0] * 20
    assert CpuEngine().search(rows, queries[:0], 5, np.inf, None, None).counts.tolist() == []
    with pytest.raises(InputError, match="threads must be"):
        CpuEngine(0)
