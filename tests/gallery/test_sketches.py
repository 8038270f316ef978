"""When a gallery fits its axes, and what it does when its sketch is unusable."""

import os

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery.storage.store import Store
from facesieve.golden import search as golden
from facesieve.sieve import axes
from tests.bench import data
from tests.gallery.writes import all_bytes

DIM = 128
pytestmark = pytest.mark.usefixtures("no_flush")


class Spy(fs.CpuEngine):
    def search(self, rows, *args):
        self.rows = rows
        return super().search(rows, *args)


@pytest.fixture(scope="module")
def faces():
    return data.draw(20_000, DIM, "dlib128")


def scanned(gallery, faces):
    """Check a search against the golden one, and return the rows that the engine was given."""
    ids = gallery.ids
    table = golden.distances(gallery.get(ids), faces[:3], gallery.metric)
    assert gallery.search(faces[:3]).ids.tolist() == [
        ids[rows].tolist() for rows, _ in golden.select(table, 10)
    ]
    return gallery.engine.rows


def test_axes_are_fitted_as_a_gallery_grows_and_when_it_drifts(new, faces):
    gallery, fitted_at = new(DIM, engine=Spy()), []
    for part in np.split(faces, [1000, 1100, 16_000, 17_000]):
        gallery.add(part)
        gallery.search(faces[0])
        fitted_at.append(gallery.engine.rows.axes.rows)
    assert fitted_at == [0, 1100, 1100, 17_000, 17_000]
    assert scanned(gallery, faces).axes.rank
    strangers = data.draw(2000, DIM, "noise")
    gallery.add(strangers[:100])
    assert scanned(gallery, strangers).axes.rows == 17_000
    gallery.add(strangers[100:])
    assert scanned(gallery, strangers).axes.rows == 22_000


@pytest.mark.parametrize("room", [True, False], ids=["with room", "on a full disk"])
def test_old_axes_are_gone_when_one_row_in_32_is(tmp_path, faces, monkeypatch, room):
    def full(*_):
        raise OSError(28, "No space left on device")

    gallery = fs.Gallery.create(tmp_path, DIM, engine=Spy())
    gallery.add(faces[:4000])
    centre, sketches = scanned(gallery, faces).axes.centre.tobytes(), set(tmp_path.glob("sketch-*"))
    gallery.remove(range(125))
    assert centre in all_bytes(tmp_path)
    if not room:
        monkeypatch.setattr(os, "posix_fallocate", full)
    gallery.remove(125)
    assert centre not in all_bytes(tmp_path)
    assert not sketches & set(tmp_path.iterdir())
    assert scanned(gallery, faces).axes.rows == 3874


def test_the_next_writer_replaces_axes_that_an_interrupted_removal_has_left(tmp_path, faces, monkeypatch):
    gallery = fs.Gallery.create(tmp_path, DIM)
    gallery.add(faces[:1200])
    (old,) = tmp_path.glob("axes-*")
    with monkeypatch.context() as patch:
        patch.setattr(Store, "_tidy", lambda _: None)
        gallery.remove(range(200))
    assert old.exists()
    fs.Gallery.open(tmp_path)
    assert not old.exists()


def zeroed(folder, monkeypatch):
    (file,) = folder.glob("sketch-*")
    file.write_bytes(bytes(4096) + file.read_bytes()[4096:])


def short(folder, monkeypatch):
    os.truncate(next(folder.glob("sketch-*")), 100)


def without_axes(folder, monkeypatch):
    next(folder.glob("axes-*")).unlink()


def outdated(folder, monkeypatch):
    monkeypatch.setattr(axes, "SKETCH_VERSION", axes.SKETCH_VERSION + 1)


@pytest.fixture(params=[zeroed, short, without_axes, outdated])
def spoilt(request, tmp_path, faces, monkeypatch):
    with fs.Gallery.create(tmp_path, DIM) as gallery:
        gallery.add(faces[:3000])
    request.param(tmp_path, monkeypatch)
    return tmp_path


def test_a_search_rebuilds_an_unusable_sketch(spoilt, faces):
    gallery = fs.Gallery.open(spoilt, engine=Spy())
    assert gallery.check() == ["sketch: missing, stale or damaged, which loses nothing"]
    rows = scanned(gallery, faces)
    assert not len(rows.segments[0].sketch.damaged(0, 3000))
    assert fs.Gallery.open(spoilt, readonly=True).check() == []


def test_a_reader_makes_its_own_sketch_and_follows_writes(spoilt, faces, caplog):
    before = all_bytes(spoilt)
    reader = fs.Gallery.open(spoilt, readonly=True, engine=Spy())
    private = scanned(reader, faces).segments[0].sketch
    assert all_bytes(spoilt) == before
    assert "makes its own" in caplog.text

    writer = fs.Gallery.open(spoilt)
    writer.remove(1), writer.add(faces[:3] + 0.01)
    sketch = scanned(reader, faces).segments[0].sketch
    assert not sketch.parts["radius"][0][1].any()
    assert writer.repair() == 0
    assert scanned(reader, faces).segments[0].sketch is not private
    assert reader.check() == []


def test_damaged_rows_do_not_spoil_new_axes(tmp_path, faces):
    gallery = fs.Gallery.create(tmp_path, DIM, engine=Spy())
    gallery.add(faces[:1000])
    with next(tmp_path.glob("values-*")).open("r+b") as file:
        file.write(np.full((100, DIM), np.nan, np.float32).tobytes())
    gallery.add(faces[1000:3000])
    assert gallery.search(faces[500], 1).ids == 500
    assert np.isfinite(gallery.engine.rows.axes.centre).all()
    assert gallery.engine.rows.axes.centre.any()
