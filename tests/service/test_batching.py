"""Shared passes. A gate holds the engine, so that what waits together is known."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import facesieve as fs
from tests.service.servers import FULL, GatedEngine, in_thread, metric, plain, send, wait_until

ROWS = np.random.default_rng(0).integers(-2, 3, (400, 16)).astype(np.int8)  # with many ties


@pytest.fixture
def gallery():
    gallery = fs.Gallery(16, model="m", engine=GatedEngine())
    gallery.add(ROWS, subjects=np.arange(400) // 4, tags=[{"a": [1, "1"][i % 2]} for i in range(400)])
    return gallery


@contextmanager
def held(gallery, first=ROWS[0], **limits):
    """Gives (the URL, a function that queues a search behind `first`). Leaving lets them all run."""
    with in_thread(gallery, **limits) as url, fs.connect(url, FULL) as remote, ThreadPoolExecutor(40) as pool:

        def queue(*arguments, **options):
            before = metric(url, "facesieve_requests_in_hand")
            job = pool.submit(remote.search, *arguments, **options)
            wait_until(lambda: job.done() or metric(url, "facesieve_requests_in_hand") > before)
            return job

        gallery.engine.open.clear()
        try:
            queue(first)
            wait_until(lambda: gallery.engine.batches)
            yield url, queue
        finally:
            gallery.engine.open.set()


def test_requests_with_different_k_and_thresholds_share_one_pass(gallery):
    edge = float(gallery.search(ROWS[2], 5).distances[0, 4])
    asked = [
        (ROWS[1], 1, None),
        (ROWS[2], 10, edge),
        (ROWS[3:6], 100, 0.6),
        (ROWS[6], 7, -1),
        (ROWS[7], 33, None),
    ]
    gallery.engine.batches.clear()
    with held(gallery) as (_, queue):
        jobs = [queue(query, k, max_distance=limit) for query, k, limit in asked]
    assert gallery.engine.batches == [1, 7]
    for job, (query, k, limit) in zip(jobs, asked, strict=True):
        assert plain(job.result()) == plain(gallery.search(query, k, max_distance=limit))


def test_no_request_gets_anothers_filter_or_error(gallery):
    query = ROWS[1]
    sound = [
        {},
        {"where": {"a": 1}},
        {"where": {"a": "1"}},
        {"subjects": 3},
        {"per_subject": True},
        {"k": None},
    ]
    faulty = [
        {"queries": query * 0},
        {"queries": query[:3]},
        {"queries": fs.Features(query, model="other")},
        {"subjects": 1000},
        {"where": {"a": {">": "2020-01-01"}}},
    ]
    with held(gallery) as (_, queue):
        jobs = [queue(**{"queries": query} | options) for options in (*sound, *faulty, *sound)]
    for job, options in zip(jobs, (*sound, *faulty, *sound), strict=True):
        if any(options is each for each in faulty):
            assert isinstance(job.exception(), fs.InputError)
        else:
            assert plain(job.result()) == plain(gallery.search(query, **options))


def test_a_small_request_does_not_wait_behind_large_ones(gallery):
    with held(gallery, first=ROWS) as (_, queue):
        large = [queue(ROWS) for _ in range(4)]
        queue(ROWS[0])
        wait_until(lambda: gallery.engine.batches == [48, 1])
    assert plain(large[-1].result()) == plain(gallery.search(ROWS))


def test_doors_share_a_pass(gallery):
    with held(gallery) as (url, _), fs.connect(url, FULL) as remote, ThreadPoolExecutor(5) as pool:
        jobs = [pool.submit(remote.identify, row, max_distance=0.01) for row in ROWS[1:6]]
        try:
            wait_until(lambda: metric(url, "facesieve_requests_in_hand") == 6)
        finally:
            gallery.engine.open.set()
        assert [job.result().id for job in jobs] == [1, 2, 3, 4, 5]
    assert gallery.engine.batches == [1, 5]


def test_large_labels_fail_no_other_request_in_their_pass(gallery):
    gallery.update([7], tags={"a": "x" * 5_000_000})
    with held(gallery) as (_, queue):
        jobs = [queue(ROWS[row], 1) for row in (6, 7, 8)]
    assert "--max-answer-mib" in str(jobs[1].exception())
    assert [jobs[n].result().ids[0, 0] for n in (0, 2)] == [6, 8]


def test_passes_are_filled_to_the_cards_width(gallery):
    gallery.engine.build = SimpleNamespace(queries=6)
    with held(gallery) as (_, queue):
        for row in ROWS[:20]:
            queue(row)
    assert gallery.engine.batches == [1, 12, 6, 2]


def test_a_full_queue_refuses_at_once(gallery):
    with held(gallery, queue=2) as (url, queue):
        accepted = queue(ROWS[1])
        assert send(f"{url}/search", {"features": ROWS[0].tolist()})[0] == 429
    assert len(accepted.result()) == 1


def test_waiting_bodies_are_bounded_in_bytes(gallery):
    with held(gallery, body_mib=1, answer_mib=6) as (url, queue), ThreadPoolExecutor(8) as pool:
        body = f'{{"features": {ROWS[0].tolist()}}}'.ljust(1_000_000)
        try:
            jobs = [pool.submit(send, f"{url}/search", body) for _ in range(8)]
            wait_until(lambda: metric(url, "facesieve_requests_in_hand") == 9)
            assert send(f"{url}/search", body)[0] == 429
            small = queue(ROWS[0])
        finally:
            gallery.engine.open.set()
    assert [job.result()[0] for job in jobs] == [200] * 8
    assert len(small.result()) == 1


def test_searches_go_on_while_writes_wait_for_a_backup(gallery):
    with in_thread(gallery, queue=2) as url, fs.connect(url, FULL) as remote, ThreadPoolExecutor(2) as pool:
        backup = gallery.chunks()
        next(backup)
        try:
            writes = [pool.submit(remote.add, ROWS[0]) for _ in range(2)]
            wait_until(lambda: metric(url, "facesieve_requests_in_hand") == 2)
            assert remote.search(ROWS[9], 1).ids[0, 0] == 9
        finally:
            backup.close()
    assert sorted(write.result()[0] for write in writes) == [400, 401]
