"""A killed or interrupted writer, or a full disk, loses no acknowledged write, and leaves no partial one."""

import inspect
import itertools
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import Chunk
from facesieve.gallery.storage import erasure, locks
from facesieve.gallery.storage import folder as folders
from tests.gallery.writes import DIM, Model, all_bytes, content, feature, write

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def settle(gallery, model, step):
    """Step `step` was cut off. Bring the model to where the gallery is, and return the next step."""
    if (found := content(gallery)) != model.content():
        write(model, step)
        step += 1
    assert found == model.content()
    assert gallery.search(feature(0), None)[0].ids.size == len(found)
    assert gallery.check() == []
    return step


def assert_no_leftovers(folder, model, step):
    stored, rows = all_bytes(folder), model.rows.values()
    assert set(re.findall(rb'"(<\d+>)"', stored)) == {tag.encode() for *_, tag in rows}
    assert set(re.findall(rb"subject<\d+>", stored)) == {subject.encode() for _, subject, _ in rows}
    recent = (feature(100 * at + i).tobytes() for at in range(max(0, step - 3), step + 1) for i in (0, 39))
    assert {x for x in recent if x in stored} <= {x for x, *_ in rows}


def test_200_writers_killed_at_random(tmp_path, no_flush):
    warm, model, step, chance, unfinished = fs.Gallery(DIM), Model(), 0, random.Random(0), 0
    write(warm, 0), content(warm)  # children start with compiled kernels
    fs.Gallery.create(tmp_path, DIM).close()
    watcher = fs.Gallery.open(tmp_path, readonly=True)
    for trial in range(200):
        hear, tell = os.pipe()
        if not (child := os.fork()):
            try:
                gallery = fs.Gallery.open(tmp_path)
                for at in itertools.count(step):
                    os.write(tell, b".")
                    write(gallery, at)
            finally:
                os._exit(1)
        os.close(tell)
        with os.fdopen(hear, "rb", 0) as begun:
            assert begun.read(1)
            start = time.perf_counter()
            assert begun.read(1)  # one write's time, so that the kill falls inside one on any disk
            time.sleep(chance.random() * (time.perf_counter() - start))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            acknowledged = 1 + len(begun.readall())
        for _ in range(acknowledged):
            write(model, step)
            step += 1
        unfinished += (tmp_path / "unfinished").exists()
        step = settle(fs.Gallery.open(tmp_path, readonly=True), model, step)  # before any recovery
        if trial % 2:
            assert content(fs.Gallery.open(tmp_path)) == content(watcher) == model.content()
            assert_no_leftovers(tmp_path, model, step)
    assert unfinished > 50


def interrupt(call, place):
    """Raise at the n-th place where Python would run a signal handler. Return how many there were.

    The traceback is kept, as a notebook keeps it, with all that its frames hold.
    """
    seen = set()

    def watch(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_flags & inspect.CO_GENERATOR:
            return  # raising here could skip the generator's `finally`, which no signal does
        if frame.f_back is None:  # a kernel, for which Numba makes up a frame
            return
        if event in ("call", "c_return") and re.search("facesieve/gallery|contextlib", code.co_filename):
            seen.add((code, frame.f_lasti, frame.f_back.f_lasti))
            if len(seen) == place and code.co_name != "<genexpr>":
                raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        call()
    except KeyboardInterrupt as error:
        interrupt.last = error
    finally:
        sys.setprofile(None)
    return len(seen)


def assert_unlocked(gallery):
    files = gallery._scanner.store.files
    assert not locks._queue
    for lock in (files.writers, files.pins):
        locks.holding(lock.hold(exclusive=True, patience=0), lambda: None)


def test_ctrl_c_anywhere_in_a_write(new):
    gallery, twin, model, chance, outcomes = new(DIM), new(DIM), Model(), random.Random(0), Counter()
    for step in range(150):
        places = interrupt(partial(write, twin, step), 0)
        interrupt(partial(write, gallery, step), chance.randint(1, places))
        assert_unlocked(gallery)
        gallery.remove([])  # a write finishes any recovery
        done = settle(gallery, model, step) > step
        outcomes[done] += 1
        if gallery.path:
            assert_no_leftovers(gallery.path, model, step)
        if not done:
            write(gallery, step), write(model, step)
    assert min(outcomes[True], outcomes[False]) > 10  # interrupts fell on both sides of the commit


def test_what_a_commit_names_is_flushed_before_it_and_its_erasures_before_it_returns(tmp_path, monkeypatch):
    """A kill leaves the page cache as it is, and a power cut does not. So keep what each flush saved."""
    saved, listed = {}, set()

    def flush(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        if path == tmp_path:
            listed.clear()
            listed.update(tmp_path.iterdir())
        elif path.is_file():
            saved[path] = path.read_bytes()

    def assert_flushed():
        for file in tmp_path.glob("*-*"):
            assert file in listed
            assert file.name.startswith("sketch") or saved[file] == file.read_bytes()

    def replace(*args, **options):
        assert_flushed()
        assert {tmp_path / "unfinished"} <= listed
        assert saved[tmp_path / "state.next"] == (tmp_path / "state.next").read_bytes()
        listed.clear()  # until the commit itself is flushed
        os.rename(*args, **options)  # noqa: PTH104

    monkeypatch.setattr(folders, "flush", flush)
    monkeypatch.setattr(os, "replace", replace)
    gallery = fs.Gallery.create(tmp_path, DIM)
    for step in range(20):
        write(gallery, step)
        assert_flushed()
    gallery.remove("15:59")  # the last row
    last = max(tmp_path.glob("sketch-*"))
    assert saved[last] == last.read_bytes()


def test_macos_flushes_the_drive_too(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(folders.fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(folders.fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    monkeypatch.setattr(os, "fsync", None)
    write(fs.Gallery.create(tmp_path, DIM), 0)
    assert set(calls) == {51}


def test_a_killed_save_does_not_block_the_next(tmp_path):
    gallery, copy = fs.Gallery(DIM), tmp_path / "copy"
    write(gallery, 0)
    if not (child := os.fork()):
        folders.Folder.publish = lambda *_: os._exit(0)
        gallery.save(copy)
    os.waitpid(child, 0)
    assert feature(0).tobytes() in all_bytes(copy)
    assert not fs.Gallery.exists(copy)
    with pytest.raises(fs.StorageError, match="has not finished"):
        fs.Gallery.open(copy)
    gallery.remove("0:0")
    gallery.save(copy)
    assert content(fs.Gallery.open(copy)) == content(gallery)
    assert feature(0).tobytes() not in all_bytes(copy)


def test_a_save_leaves_out_what_a_killed_writer_had_yet_to_erase(tmp_path):
    write(fs.Gallery.create(tmp_path / "a", DIM), 0)
    if not (child := os.fork()):
        gallery = fs.Gallery.open(tmp_path / "a")
        erasure.erase_obsolete = lambda *_: os._exit(0)
        gallery.remove("0:0")
    os.waitpid(child, 0)
    fs.Gallery.open(tmp_path / "a", readonly=True).save(tmp_path / "b")
    assert [feature(0).tobytes() in all_bytes(tmp_path / name) for name in "ab"] == [True, False]
    assert len(fs.Gallery.open(tmp_path / "b")) == 39


def fill(folder, make_room):
    """Write until the disk refuses, and see that the gallery is whole, and works again with more room."""
    gallery, model, kept = fs.Gallery.create(folder, DIM), Model(), 0
    write(gallery, 0), write(model, 0)
    size = len(all_bytes(folder))
    chunks = (Chunk(np.ones((999, DIM), "f4"), [f"{i}/{j}" for j in range(999)]) for i in itertools.count())
    with pytest.raises(fs.StorageError, match=r"No space|too large"):
        gallery.add_chunks(chunks)
    assert len(all_bytes(folder)) == size
    with pytest.raises(fs.StorageError):  # noqa: PT012
        for kept in itertools.count(1):
            write(gallery, 5 * kept), write(model, 5 * kept)
    assert kept > 5
    assert content(gallery) == model.content()
    make_room()
    write(gallery, 5 * kept), write(model, 5 * kept)
    assert content(fs.Gallery.open(folder)) == model.content()
    assert gallery.check() == []


def test_a_limit_on_file_size(tmp_path, no_flush):
    write(fs.Gallery(DIM), 0), content(fs.Gallery(DIM))
    before = resource.getrlimit(resource.RLIMIT_FSIZE)

    def lift():
        resource.setrlimit(resource.RLIMIT_FSIZE, before)

    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        fill(tmp_path, lift)
    finally:
        lift()


ON_A_SMALL_DISK = """
import gc, pathlib, subprocess, sys, facesieve as fs
from tests.gallery.test_crashes import content, fill
disk = pathlib.Path(sys.argv[1])
(disk / "ballast").write_bytes(bytes(3 << 20))
fill(disk / "gallery", (disk / "ballast").unlink)
rows = content(fs.Gallery.open(disk / "gallery"))
gc.collect()
subprocess.run(["mount", "-o", "remount,bind,ro", disk], check=True)
assert content(fs.Gallery.open(disk / "gallery", readonly=True)) == rows
"""


def test_a_full_disk(tmp_path, pytestconfig):
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=4m small "$0" && exec "$@"', tmp_path]
    try:
        subprocess.run([*mount, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot mount a file system here")
    subprocess.run(
        [*mount, sys.executable, "-c", ON_A_SMALL_DISK, tmp_path], check=True, cwd=pytestconfig.rootpath
    )
