"""`facesieve sync`, from a folder, an export and a URL."""

from contextlib import ExitStack

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli import run
from facesieve.client import sync
from tests.cases import TYPES, make
from tests.service.servers import FULL, SEARCH, in_thread, metric

ROWS = np.random.default_rng(0).normal(size=(600, 16)).astype(np.float32)


def content(gallery):
    features, ids, subjects, tags = gallery.lookup(gallery.ids)
    return {id: (features[row].to_bytes(), subjects[row], tags[row]) for row, id in enumerate(ids.tolist())}


@pytest.fixture
def source(tmp_path):
    with fs.Gallery.create(tmp_path / "source", 16, model="m", s=1.5) as gallery:
        gallery.add(ROWS[:500], subjects=[f"p{row // 2}" for row in range(500)], tags={"site": "a"})
        yield gallery


@pytest.mark.parametrize("origin", ["folder", "export", "url"])
def test_a_served_standby_follows_every_kind_of_change(source, origin, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FACESIEVE_TOKEN", SEARCH)
    standby, export = tmp_path / "standby", str(tmp_path / "backup.npz")

    def synced(*options):
        if origin == "export":
            assert run(["export", str(source.path), export, "--force"]) == 0
        assert run(["sync", place, str(standby), *options]) == 0
        return capsys.readouterr().err

    with ExitStack() as stack:
        url = stack.enter_context(in_thread(source, hits=200, batch=64))  # so that it takes several pages
        place = {"folder": str(source.path), "export": export, "url": url}[origin]
        assert "500 added" in synced("--dry-run")
        assert not standby.exists()
        assert "500 added, 0 changed and 0 erased" in synced()
        copy = stack.enter_context(fs.Gallery.open(standby))
        door = fs.connect(stack.enter_context(in_thread(copy)), FULL)
        assert (copy.ids.tolist(), copy.model, copy.s) == (list(range(500)), "m", 1.5)
        assert door.identify(ROWS[6], max_distance=-0.49).subject == "p3"

        source.remove(subjects="p3")
        source.add(ROWS[500:503])
        source.add(ROWS[503], 20, replace=True)
        source.rename("p0", "Ana")
        source.update([9], tags={"site": "b"})
        copy.add(ROWS[599], 9999, "intruder")
        assert "3 added, 4 changed and 3 erased" in synced("--dry-run")
        assert "3 added, 4 changed and 3 erased" in synced()
        assert content(copy) == content(source)
        assert door.identify(ROWS[6], max_distance=-0.49) is None
        assert not any(ROWS[6].tobytes() in file.read_bytes() for file in standby.iterdir())
        assert "0 added, 0 changed and 0 erased" in synced()


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_and_string_ids_settle_in_one_sync(dtype):
    features, _ = make("noise", dtype, 60, 20, queries=1)
    source, copy = fs.Gallery(20), fs.Gallery(20)
    source.add(features, [f"é{row}" for row in range(60)], tags={"at": 0.1, "ok": True, "n": [1, "1"]})
    with in_thread(source) as url, fs.connect(url, FULL) as remote:
        assert [sync(remote, copy), sync(remote, copy)] == [(60, 0, 0), (0, 0, 0)]
    assert content(copy) == content(source)


def test_only_what_changed_is_fetched_and_no_id_is_given_twice(source):
    copy = fs.Gallery(16, s=1.5)
    sync(source, copy)
    source.remove(source.add(ROWS[500:510])[1:])
    with in_thread(source) as url, fs.connect(url, FULL) as remote:
        fetched, lookup = [], remote.lookup
        remote.lookup = lambda ids: fetched.extend(ids) or lookup(ids)
        assert sync(remote, copy) == (1, 0, 0)
        assert (fetched, metric(url, "facesieve_requests_total", operation="changes")) == ([500], 1)
    assert copy.add(ROWS[0]).tolist() == [510]


@pytest.mark.parametrize("served", [False, True])
def test_a_copy_knows_of_erasures_whose_rows_it_never_held(source, served, tmp_path):
    """Or adding the folder of photos to a standby would bring those people back."""
    with fs.Gallery.create(tmp_path / "copy", 16, s=1.5) as copy, ExitStack() as stack:
        origin = fs.connect(stack.enter_context(in_thread(source)), SEARCH) if served else source
        for expected in ((500, 0, 0), (0, 0, 0)):
            source.remove(source.add(ROWS[500]))
            assert sync(origin, copy) == expected
            assert copy.erased_until == source.erased_until > 0
        copy.remove(0)
    with fs.Gallery.open(tmp_path / "copy") as copy:
        assert copy.erased_until >= source.erased_until


def test_a_row_that_is_erased_meanwhile_stays_out_and_a_failure_changes_nothing(source, monkeypatch):
    copy = fs.Gallery(16, s=1.5)
    sync(source, copy)
    source.update([1, 2, 3], tags={"site": "b"})
    source.remove(7)
    before, lookup = content(copy), source.lookup

    def failing(ids):
        raise fs.ServiceError("no answer")

    monkeypatch.setattr(source, "lookup", failing)
    with pytest.raises(fs.ServiceError):
        sync(source, copy)
    assert content(copy) == before

    monkeypatch.setattr(source, "lookup", lambda ids: (source.remove(2), lookup(ids))[1])
    sync(source, copy)
    assert (2 in copy, content(copy)) == (False, content(source))


def test_what_cannot_be_a_copy_is_refused(source, tmp_path, capsys):
    np.save(tmp_path / "plain.npy", ROWS)
    causes = {"plain.npy": "not written by", "missing": "no such"}
    for name, settings, rows, cause in [
        ("new", {}, ROWS[:0], "swapped"),
        ("model", {"model": "other"}, ROWS, "model other"),
        ("unnamed", {"model": None}, ROWS, "model None"),
        ("type", {"dtype": "float16"}, ROWS, "dtype float16"),
        ("metric", {"metric": "euclidean"}, ROWS, "metric euclidean"),
    ]:
        with fs.Gallery.create(tmp_path / name, 16, **{"model": "m", "s": 1.5} | settings) as other:
            other.add(rows)
        causes[name] = cause
    for name, cause in causes.items():
        assert run(["sync", str(tmp_path / name), str(source.path)]) == 2
        assert cause in capsys.readouterr().err
    assert len(source) == 500
