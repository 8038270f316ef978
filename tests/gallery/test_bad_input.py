"""Bad input names its cause, and the row if there is one, and changes nothing."""

import copy

import numpy as np
import pytest

import facesieve as fs
from facesieve.gallery import Chunk

GOOD = np.arange(1, 13, dtype=np.float16).reshape(3, 4)


def spoiled(value, dtype=np.float16):
    rows = GOOD.astype(dtype)
    rows[2] = value
    return rows


CALLS = {
    "row 2 holds NaN": lambda g: g.add(spoiled(np.nan), list("xyz")),
    "row 2 holds infinity": lambda g: g.add(spoiled(np.inf), list("xyz")),
    "row 2 is a zero vector": lambda g: g.add(spoiled(0), list("xyz")),
    "row 2 holds a value that overflows float16": lambda g: g.add(spoiled(1e6, float), list("xyz")),
    "once rounded to float16, row 2 is a zero vector": lambda g: g.add(spoiled(1e-30, float), list("xyz")),
    "row 0 has dimension 3, but 4": lambda g: g.add(GOOD[:, :3], list("xyz")),
    "row 5 holds NaN": lambda g: g.add_chunks(
        [Chunk(GOOD, list("uvw")), Chunk(spoiled(np.nan), list("xyz"))]
    ),
    "row 2 has the id 'x', as row 0 does": lambda g: g.add(GOOD, list("xyx"), replace=True),
    "row 3 has the id 'a', as row 1": lambda g: g.add_chunks(
        [Chunk(GOOD, list("xay")), Chunk(GOOD[0], "a")], True
    ),
    "row 1 has the id 'b', which is taken": lambda g: g.add(GOOD, list("xby")),
    "id of row 1 is 7, but the gallery's ids are strings": lambda g: g.add(GOOD, ["x", 7, "z"]),
    "id of row 1 must be a string or an integer, not 1.5": lambda g: g.add(GOOD, ["x", 1.5, "z"]),
    "id of row 2 must be a string or an integer, not None": lambda g: g.add(GOOD, ["x", "y", None]),
    "id of row 0 is empty": lambda g: g.add(GOOD[0], ""),
    "id of row 0 is not valid Unicode": lambda g: g.add(GOOD[0], "\udc80"),
    "ids are strings, so each row needs one": lambda g: g.add(GOOD),
    "3 rows but 1 ids": lambda g: g.add(GOOD, "xyz"),
    "3 rows but 2 subjects": lambda g: g.add(GOOD, list("xyz"), ["p", "q"]),
    "which a set is not": lambda g: g.add(GOOD, set("xyz")),
    "flat list": lambda g: g.add(GOOD, np.array([list("xyz")]).T),
    "subject of row 1 must be a string or an integer, not 0.5": lambda g: g.add(
        GOOD, list("xyz"), ["p", 0.5, "q"]
    ),
    "subject of row 0 is empty": lambda g: g.add(GOOD[0], "x", ""),
    "tags of row 0 must be a dict": lambda g: g.add(GOOD[0], "x", tags="red"),
    "row 1, the value of 'k' must be .* not bytes": lambda g: g.add(
        GOOD[:2], list("xy"), tags=[{}, {"k": b"x"}]
    ),
    "does not fit a 64-bit integer": lambda g: g.add(GOOD[0], "x", tags={"k": 2**64}),
    "the key 1 is not": lambda g: g.add(GOOD[0], "x", tags={1: 1}),
    "model 'other', and the gallery's from 'net'": lambda g: g.add(fs.Features(GOOD[0], model="other"), "x"),
    "model 'other'": lambda g: g.search(fs.Features(GOOD[0], model="other")),
    "query 2 holds NaN": lambda g: g.search(spoiled(np.nan)),
    "query 0 has dimension 3": lambda g: g.search(GOOD[0, :3]),
    "k must be .* not 0": lambda g: g.search(GOOD, 0),
    "k must be .* not 2.5": lambda g: g.search(GOOD, 2.5),
    "max_distance must be a number, not nan": lambda g: g.search(GOOD, max_distance=np.nan),
    "not both": lambda g: g.search(GOOD, max_distance=1, min_similarity=0),
    "where must be a dict": lambda g: g.search(GOOD, where="site = 1"),
    "give max_distance or min_similarity": lambda g: g.identify(GOOD),
    "give max_distance": lambda g: g.duplicates(),
    "one query and one subject": lambda g: g.verify(GOOD, "ann", max_distance=1),
    "takes one query": lambda g: g.verify(GOOD[0], None, max_distance=1),
    "has no subject 'bo'": lambda g: g.verify(GOOD[0], "bo", max_distance=1),
    "has no id 'x'": lambda g: g.get(["a", "x"]),
    "no id 'y'": lambda g: g.update(["a", "y"], "bo"),
    "an id is given twice": lambda g: g.update(["a", "a"], "bo"),
    "is the padding": lambda g: g.get(-(2**63)),
    "update needs": lambda g: g.update("a"),
    "remove needs": lambda g: g.remove(),
    "subjects are strings": lambda g: g.remove("a", subjects=7),
    "cannot be pickled or copied": copy.deepcopy,
}


def test_each_bad_call_is_named_and_changes_nothing(new):
    gallery = new(4, "float16", model="net")
    gallery.add(GOOD, list("abc"), "ann", {"k": 1})
    before = gallery.info()
    for message, call in CALLS.items():
        with pytest.raises(fs.InputError, match=message):
            call(gallery)
        assert gallery.info() == before, message
    found = gallery.search(GOOD[0])[0]
    assert (list(found.ids), found.subjects, found.tags) == (list("abc"), ["ann"] * 3, [{"k": 1}] * 3)
    assert gallery.check() == []


def test_a_failed_first_add_decides_nothing(new):
    gallery = new(4)
    with pytest.raises(fs.InputError):
        gallery.add_chunks([Chunk(fs.Features(GOOD, 2, model="net"), list("abc")), Chunk(spoiled(0))])
    assert gallery.info()[:-2] == fs.Gallery(4).info()[:-2]


def test_a_scaled_euclidean_gallery_refuses_a_bare_int8_query(new):
    scaled, bare, query = new(4, "int8", "euclidean"), new(4, "int8", "euclidean"), GOOD[0].astype(np.int8)
    scaled.add(GOOD / 7), bare.add(GOOD)
    with pytest.raises(fs.InputError, match="int8 with no scale"):
        scaled.search(query)
    assert scaled.search(fs.Features(query, 1 / 7), 1).ids == bare.search(query, 1).ids == 0
    with pytest.raises(fs.InputError, match="min_similarity is for the cosine"):
        bare.search(query, min_similarity=0.5)


@pytest.mark.parametrize(
    "options", [{"dim": 0}, {"dtype": "int4"}, {"metric": "l1"}, {"s": 0}, {"model": 1}, {"engine": "gpu"}]
)
def test_bad_settings_leave_no_folder(tmp_path, options):
    with pytest.raises(fs.InputError):
        fs.Gallery.create(tmp_path / "new", **{"dim": 4} | options)
    assert not (tmp_path / "new").exists()


def test_folders_that_are_taken_missing_read_only_or_closed(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(fs.InputError, match="already exists"):
        fs.Gallery.create(tmp_path, 4)
    with pytest.raises(fs.StorageError, match="is not a gallery"):
        fs.Gallery.open(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
    with fs.Gallery.create(path := tmp_path / "a b?#%é", 4) as gallery:
        gallery.add(GOOD)
    assert (fs.Gallery.exists(path), fs.Gallery.exists(tmp_path)) == (True, False)
    with pytest.raises(fs.InputError, match="is closed"):
        gallery.search(GOOD)
    with pytest.raises(fs.InputError, match="read-only"):
        fs.Gallery.open(path, readonly=True).remove(0)


def test_a_file_is_no_gallery(tmp_path):
    (tmp_path / "index").touch()
    with pytest.raises(fs.StorageError, match="it is a file"):
        fs.Gallery.open(tmp_path / "index")
