"""Searches run beside writers, in threads and processes, and see whole writes only."""

import errno
import fcntl
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import Chunk
from facesieve.gallery.storage import store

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


def test_forked_processes(tmp_path, no_flush):
    race(fs.Gallery.create(tmp_path, 2, metric="euclidean"), run_forked, 60)


class Overtaken(fs.CpuEngine):
    """Runs a write in the middle of each search, for as long as it has any."""

    def __init__(self):
        super().__init__()
        self.writes, self.scanned = [], []

    def search(self, rows, queries, k, limit, mask, groups):
        self.scanned.append(len(queries) * (len(rows) if mask is None else int(mask.sum())))
        if self.writes:
            run_threads(self.writes.pop(0))
        return super().search(rows, queries, k, limit, mask, groups)


def answer(matches):
    hits = matches.flat
    return matches.counts.tolist(), hits.ids.tolist(), hits.distances.tolist(), hits.subjects, hits.tags


def test_a_search_that_writes_overtake_answers_for_one_whole_state(new):
    random = np.random.default_rng(0)
    gallery = new(3, metric="euclidean", engine=Overtaken())  # an erased row is the origin, and so is near

    def put(ids):
        tags = [{"open": bool(flag)} for flag in random.random(len(ids)) < 0.8]
        gallery.add(random.normal(size=(len(ids), 3)), ids, random.integers(30, size=len(ids)), tags, True)

    def write():
        ids, kind = random.choice(gallery.ids, 6, replace=False), random.random()
        if kind < 0.5:
            put(ids)
        elif kind < 0.8:
            gallery.update(ids, random.integers(30, size=6), {"open": bool(kind < 0.7)})
        elif kind < 0.93:
            gallery.remove(ids[:2])
        else:
            gallery.compact()
        states.append(list(gallery.chunks()))

    def answer_for(chunks):
        still = fs.Gallery(3, metric="euclidean", engine="cpu")
        still.add_chunks(chunks)
        return answer(still.search(queries, **options))

    put(range(120))
    for trial in range(40):
        queries, states = random.normal(size=(5, 3)), []
        options = {"k": 3, "per_subject": trial % 2 > 0, "where": {"open": True} if trial % 3 else None}
        gallery.engine.writes = [write] * (1 + trial % 3)
        found = answer(gallery.search(queries, **options))
        assert found in map(answer_for, states)


def test_a_batch_is_not_searched_again_for_each_removal_beside_it(new, rows):
    gallery = new(16, engine=Overtaken())
    gallery.add(rows)
    gallery.engine.writes = [lambda: gallery.remove([0, 2000]), lambda: gallery.remove(2001)]
    found = gallery.search(rows[1:101], 1)
    assert found.ids.ravel().tolist() == list(range(1, 101))
    assert gallery.engine.scanned == [100 * 3000]


def test_a_read_that_is_always_overtaken_holds_writers_off_in_the_end(new, rows, monkeypatch):
    monkeypatch.setattr(store, "_RETRY_SECONDS", 0)
    monkeypatch.setenv("FACESIEVE_WAIT", "0")
    gallery, refused = new(16, engine=Overtaken()), []
    gallery.add(rows[:5])

    def compact():
        try:
            gallery.compact()
        except fs.StorageError as error:
            refused.append(error)

    gallery.engine.writes = [compact] * 50
    assert (gallery.search(rows[3], 1).ids, len(refused)) == (3, 1)


def test_an_argument_may_read_the_gallery_while_another_thread_removes(new, rows):
    gallery = new(16)
    gallery.add(rows[:20])

    def ids():
        for id in range(10, 13):
            run_threads(lambda id=id: gallery.remove(id - 10))
            yield id if id in gallery else None

    assert gallery.get(ids()).values.tolist() == rows[10:13].tolist()


def test_a_writer_says_for_whom_it_waits_and_gives_up(tmp_path, rows, monkeypatch):
    monkeypatch.setenv("FACESIEVE_WAIT", "0.01")
    gallery = fs.Gallery.create(tmp_path, 16)
    gallery.add(rows[:5])
    stream = gallery.chunks()
    next(stream)

    def refused(holder):
        with pytest.raises(fs.StorageError, match=f"busy.* waiting for {holder}.*FACESIEVE_WAIT"):
            gallery.remove(0)
        assert gallery.search(rows[0], 1).ids == 0

    run_threads(lambda: refused("this process's thread MainThread"))
    run_forked(lambda: refused(f"(process {os.getppid()} |another process)"))
    stream.close()
    assert gallery.remove(0) == 1


def no_locks(descriptor, kind):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [no_locks, lambda *_: None], ids=["refused", "always granted"])
def test_a_file_system_whose_locks_do_not_work_is_refused(tmp_path, rows, monkeypatch, flock):
    fs.Gallery.create(tmp_path / "old", 16).add(rows[:5])
    monkeypatch.setattr(fcntl, "flock", flock)
    for call in (lambda: fs.Gallery.create(tmp_path / "new", 16), lambda: fs.Gallery.open(tmp_path / "old")):
        with pytest.raises(fs.StorageError, match="locks do not work"):
            call()
    assert not (tmp_path / "new").exists()
    assert fs.Gallery.open(tmp_path / "old", readonly=True).search(rows[2], 1).ids == 2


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
