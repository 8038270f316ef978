"""What is exported comes back bit for bit, and harms nothing on the way."""

import csv
import json
import os
import signal
from datetime import date

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import facesieve as fs
from facesieve import formats
from facesieve.cli import run
from facesieve.formats.cells import csv_column, csv_line
from facesieve.formats.chunks import joined
from facesieve.gallery import Chunk
from facesieve.gallery.storage import opening

ENDINGS = ["npy", "npz", "csv", "tsv", "jsonl", "parquet", "fvecs", "raw"]
NASTY = ["007", "=1+1", "'quoted", " padded ", 'a"b,c;d\te', "two\r\nlines", "-5", "李明", "id", "\ufeff@x"]
NASTY[7] += "e\u0301"  # in other files, the accent would be joined to its letter


def contents(gallery):
    features, *labels = joined(list(gallery.chunks()))
    parts = [
        part if part is None else part.tobytes()
        for part in (features.values, features.scale, features.offset)
    ]
    return parts, labels, gallery.info()._replace(bytes=0)


def awkward_gallery(dtype):
    random = np.random.default_rng(0)
    values = np.frombuffer(random.bytes(10 * 50 * np.dtype(dtype).itemsize), dtype).reshape(10, 50).copy()
    if dtype == "int8":
        gallery = fs.Gallery(50, dtype, "normalized_euclidean", s=0.1, c=-1 / 3)
        gallery.add(
            fs.Features(values, random.random(10), random.normal(size=10)), range(-3, 7), [7, None] * 5
        )
        return gallery
    with np.errstate(all="ignore"):
        values[~(np.abs(values.astype("f8")) < 1e60)] = -0.0
    values[0, 0] = np.uint32(0x15AE43FD).view("f4")  # its shortest decimal rounds twice
    gallery = fs.Gallery(50, metric="euclidean", model="a model, &=ü")
    gallery.add(values, NASTY, [None, *NASTY[1:]], [{}, {"n": 7, "t": "7", "e": "", "=": NASTY}] * 5)
    return gallery


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "int8"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_export_then_add_restores_a_gallery(tmp_path, ending, dtype):
    gallery, path = awkward_gallery(dtype), tmp_path / f"out.{ending}"
    if (ending, dtype) == ("fvecs", "float64"):
        with pytest.raises(fs.InputError, match="would round"):
            formats.export(gallery, path)
        assert not list(tmp_path.iterdir())
        return
    assert formats.export(gallery, path) == 10
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}
    assert run(["add", str(tmp_path / "copy"), str(path)]) == 0
    with fs.Gallery.open(tmp_path / "copy") as copy:
        assert contents(copy) == contents(gallery)


@pytest.mark.parametrize("ending", ENDINGS)
def test_many_chunks_make_one_file(tmp_path, ending):
    values = np.arange(90, dtype="f4").reshape(30, 3)
    ids, subjects = ["x" * (n + 1) for n in range(30)], [None] * 20 + ["s"] * 10
    chunks = [
        Chunk(fs.Features(values[n : n + 7]), ids[n : n + 7], subjects[n : n + 7]) for n in range(0, 30, 7)
    ]
    formats.write(tmp_path / f"a.{ending}", chunks)
    found = fs.read_features(tmp_path / f"a.{ending}")
    assert (found.features.values.tobytes(), *found[1:]) == (values.tobytes(), ids, subjects, None)


@settings(max_examples=60)
@example(NASTY, "csv")
@example(["\t=1", "\r=1", " =1", "+1", "a;=1"], "tsv")
@given(
    st.lists(st.text("=+-@'\" \t\r\n,;\\a\x85\u2028", min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from(["csv", "tsv"]),
)
def test_text_survives_and_is_never_a_formula(tmp_path, texts, ending):
    path = tmp_path / f"a.{ending}"
    formats.write(path, [Chunk(fs.Features(np.ones((len(texts), 2))), texts, texts)], overwrite=True)
    assert fs.read_features(path)[1:3] == (texts, texts)
    with path.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter="," if ending == "csv" else "\t") for cell in row]
    assert not any(
        cell.lstrip().startswith(tuple("=+-@")) or cell.startswith(tuple("\t\r")) for cell in cells
    )


@given(
    st.lists(st.text("a=' ,\0\u3000", max_size=3)) | st.lists(st.none() | st.integers() | st.text(max_size=2))
)
def test_a_column_is_spelled_as_its_cells_are(cells):
    assert list(csv_column(cells)) == [csv_line([cell]) for cell in cells]


def test_other_programs_read_exports(tmp_path):
    gallery = awkward_gallery("float32")
    values = gallery.get(NASTY).values
    for ending in ("npy", "npz", "parquet", "jsonl"):
        formats.export(gallery, tmp_path / f"a.{ending}")
    assert np.array_equal(np.load(tmp_path / "a.npy"), values)
    with np.load(tmp_path / "a.npz") as archive:
        assert (archive["id"].tolist(), archive["feature"].tobytes()) == (NASTY, values.tobytes())
    assert pq.read_table(tmp_path / "a.parquet")["feature"].to_pylist() == values.tolist()
    assert [json.loads(line)["id"] for line in (tmp_path / "a.jsonl").read_bytes().splitlines()] == NASTY


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("taken", ["a.npy", "a.npy.csv"])
def test_a_file_is_replaced_only_when_asked_and_only_by_a_whole_one(tmp_path, monkeypatch, taken, nameless):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE")

    def failing():
        yield Chunk(fs.Features(np.ones((1, 2))))
        raise KeyboardInterrupt

    (tmp_path / taken).write_text("precious")
    with pytest.raises(fs.InputError, match="exists"):
        formats.write(tmp_path / "a.npy", failing())
    with pytest.raises(KeyboardInterrupt):
        formats.write(tmp_path / "a.npy", failing(), overwrite=True)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(taken, "precious")]
    formats.write(tmp_path / "a.npy", [Chunk(fs.Features(np.ones((1, 2))))], overwrite=True)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 2


def killed(job):
    if not (child := os.fork()):
        try:
            job(lambda: os.kill(os.getpid(), signal.SIGKILL))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_a_killed_export_leaves_nothing(tmp_path, name):
    chunks = [Chunk(fs.Features(np.ones((9999, 2))))]
    killed(lambda die: formats.write(tmp_path / name, chunks, progress=lambda rows: die()))
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_what_a_killed_try_left_of_a_new_folder_is_deleted_but_not_a_running_one(tmp_path):
    def fill(then):
        opening.delete_abandoned(tmp_path / "a[1]")
        with opening.new_folder(tmp_path / "a[1]") as folder:
            fs.Gallery.create(folder, 2)
            then()

    killed(fill)
    (left,) = tmp_path.iterdir()

    def race():
        assert not left.exists()
        killed(fill)
        assert len(list(tmp_path.iterdir())) == 2

    fill(race)
    assert fs.Gallery.exists(tmp_path / "a[1]")


def test_a_failed_export_lets_writers_in(tmp_path):
    gallery = fs.Gallery(2)
    gallery.add(np.ones((20_000, 2)))
    with pytest.raises(ZeroDivisionError):
        formats.export(gallery, tmp_path / "a.npy", progress=lambda done: 1 / 0)
    assert (gallery.remove(0), list(tmp_path.iterdir())) == (1, [])
    assert formats.export(gallery, tmp_path / "a.npy") == 19_999
    assert fs.read_features(tmp_path / "a.npy").ids == list(range(1, 20_000))


def test_a_name_taken_during_an_export_is_not_overwritten(tmp_path):
    def chunks():
        (tmp_path / "a.csv").write_text("precious")
        yield Chunk(fs.Features(np.ones((1, 2))))

    with pytest.raises(fs.InputError, match="File exists"):
        formats.write(tmp_path / "a.csv", chunks())
    assert (tmp_path / "a.csv").read_text() == "precious"


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.npz"])
def test_a_nul_in_an_id_is_kept(tmp_path, name):
    formats.write(tmp_path / name, [Chunk(fs.Features(np.ones((1, 2))), ["a\0"], None, [{"\0k": "\0v"}])])
    assert fs.read_features(tmp_path / name)[1::2] == (["a\0"], [{"\0k": "\0v"}])


def test_one_long_label_does_not_multiply_an_npz(tmp_path):
    short = [f"r{n}" for n in range(999)]
    labels = ["i" * 10_000, *short], ["s" * 10_000, *short], [{"note": "x" * 10_000}] + [{"n": 1}] * 999
    formats.write(tmp_path / "a.npz", [Chunk(fs.Features(np.ones((1000, 2))), *labels)])
    assert (tmp_path / "a.npz").stat().st_size < 100_000
    assert fs.read_features(tmp_path / "a.npz")[1:] == labels


@pytest.mark.parametrize("ending", ENDINGS)
def test_tags_keep_their_types(tmp_path, ending):
    gallery = fs.Gallery(2)
    gallery.add(np.float32([1, 2]), tags={"f": 0.1, "w": 2.0, "n": 2, "b": True, "d": date(2020, 1, 2)})
    formats.export(gallery, tmp_path / f"a.{ending}")
    copy = fs.Gallery(2)
    copy.add(*fs.read_features(tmp_path / f"a.{ending}"))
    assert repr(copy.lookup([0]).tags) == "[{'f': 0.1, 'w': 2.0, 'n': 2, 'b': True, 'd': '2020-01-02'}]"
    assert copy.find(where={"d": {">": date(2020, 1, 1)}, "b": True, "f": {"<": 0.2}}).tolist() == [0]


def test_an_export_may_have_a_row_named_total(tmp_path):
    gallery = fs.Gallery(2)
    gallery.add([1.0, 2.0], "Total")
    formats.export(gallery, tmp_path / "a.csv")
    assert fs.read_features(tmp_path / "a.csv").ids == ["Total"]
