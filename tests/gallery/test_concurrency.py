"""Searches run beside writers, in threads and processes, and see whole writes only."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import Chunk

pytestmark = [pytest.mark.timeout(300), pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")]
fork = multiprocessing.get_context("fork")
SIZE = 30


def write_versions(gallery, name, versions):
    """Replace a subject's rows again and again. Each version's rows lie at a distance of its number."""
    ids = [f"{name}{i}" for i in range(SIZE)]
    for version in range(1, versions + 1):
        gallery.add(np.tile([version, 0.0], (SIZE, 1)), ids, name, {"version": version}, replace=True)


def watch_versions(gallery, versions):
    """Search until both writers have finished. Versions are whole, and never go back."""
    latest = {"a": 0, "b": 0}
    while set(latest.values()) != {versions}:
        found = gallery.search([0, 0], None)[0]
        for name in latest:
            seen = [
                (d, t["version"])
                for s, d, t in zip(found.subjects, found.distances, found.tags, strict=True)
                if s == name
            ]
            version = seen[0][1] if seen else 0
            assert version >= latest[name]
            assert seen == [(version, version)] * (SIZE if version else 0)
            latest[name] = version


def run_forked(*jobs):
    children = [fork.Process(target=job, daemon=True) for job in jobs]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(jobs)


def run_threads(*jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        for done in [pool.submit(job) for job in jobs]:
            done.result()


def race(gallery, run, versions):
    gallery.add([0.5, 0], "first")
    gallery.search([0, 0], None), gallery.get("first")
    run(
        lambda: write_versions(gallery, "a", versions),
        lambda: write_versions(gallery, "b", versions),
        *[lambda: watch_versions(gallery, versions)] * 2,
    )
    assert (len(gallery), gallery.check()) == (2 * SIZE + 1, [])


def test_threads(new):
    race(new(2, metric="euclidean"), run_threads, 15)


def test_forked_processes(tmp_path):
    race(fs.Gallery.create(tmp_path, 2, metric="euclidean"), run_forked, 60)


class Slow(fs.CpuEngine):
    def search(self, *args):
        time.sleep(0.02)
        return super().search(*args)


def test_overlapping_searches_do_not_starve_a_removal(new, rows):
    gallery, done = new(16, engine=Slow()), threading.Event()
    gallery.add(rows[:10])
    gallery.search(rows[0])
    deadline = time.monotonic() + 30

    def search():
        while not done.is_set():
            assert time.monotonic() < deadline
            gallery.search(rows[0])

    def remove():
        for id in range(5):
            time.sleep(0.05)
            gallery.remove(id)
        done.set()

    run_threads(remove, *[search] * 8)


def test_searches_and_forks_go_on_in_the_middle_of_a_long_add(new, rows):
    gallery = new(16)
    gallery.add(rows[:5])

    def look():
        assert (len(gallery.search(rows[9], None)[0]), 9 in gallery) == (5, False)

    def chunks():
        yield Chunk(rows[5:])
        look(), run_threads(look), run_forked(look)

    gallery.add_chunks(chunks())
    assert gallery.search(rows[9], 1).ids == 9


def test_a_forked_child_has_its_own_copy_of_a_gallery_in_memory(rows):
    gallery = fs.Gallery(16)
    gallery.add(rows[:5])
    run_forked(lambda: gallery.remove(0))
    assert gallery.get(0).values.tolist() == rows[0].tolist()


def test_a_backup_is_one_whole_state(new, tmp_path):
    gallery = new(2, metric="euclidean")
    write_versions(gallery, "a", 1)
    copies = [tmp_path / f"copy{i}" for i in range(8)]
    run_threads(lambda: write_versions(gallery, "a", 40), lambda: [gallery.save(copy) for copy in copies])
    for copy in copies:
        (chunk,) = fs.Gallery.open(copy).chunks()
        assert chunk.features.values.tolist() == [[chunk.tags[0]["version"], 0]] * SIZE
