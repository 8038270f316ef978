"""Files as other programs and people write them."""

import json
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facesieve as fs
from facesieve.formats import Source, columns, export

X = np.array([[0.5, -1.25, 3e-5], [2.5, 0.75, -4.5]])
IDS, SUBJECTS = ["007", "1.10"], ["Zoë", "李, 明"]
CLEAN = 'id,subject,f0,f1,f2\n007,Zoë,0.5,-1.25,3e-5\n1.10,"李, 明",2.5,0.75,-4.5\n'
ROWS = '007,Zoë,{}\n1.10,"李, 明",{}\n'


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK_VALUES", 1024)  # 16 short rows


def assert_is_sample(batch):
    assert np.array_equal(batch.features.values, X)
    assert (batch.ids, batch.subjects) == (IDS, SUBJECTS)


TABLES = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "titles and gaps": "Staff, 2024\nModel,arcface\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "joined files": CLEAN.replace("\n1.10", "\nid,subject,f0,f1,f2\n1.10"),
    "german": "sep=;\nID;Subject;f0;f1;f2\n007;Zoë;0,5;-1,25;3E-05\n1.10;李, 明;2,5;0,75;-4,5\n",
    "tabs": "id\tsubject\tf0\tf1\tf2\n007\tZoë\t.5\t-1.25\t3e-5\n1.10\t李, 明\t+2.5\t0.75\t-4.5\n",
    "spaces": 'id, subject, f0, f1, f2\n007 , Zoë, 0.5, -1.25, 3e-5\n1.10, "李, 明", 2.5, 0.75, -4.5\n',
    "pandas": ',0,1,2,id,label\n0,0.5,-1.25,3e-5,007,Zoë\n1,2.5,0.75,-4.5,1.10,"李, 明"\n',
    "shuffled": 'V3,id,V1,name,V2\n3e-5,007,0.5,Zoë,-1.25\n-4.5,1.10,2.5,"李, 明",0.75\n',
    "json list": "id,subject,embedding\n" + ROWS.format('"[0.5, -1.25, 3e-5]"', '"[[2.5,0.75,-4.5]]"'),
    "list first": 'vector;id;name\n"[0.5, -1.25, 3e-5]";007;Zoë\n"[2.5,0.75,-4.5]";1.10;李, 明\n',
    "numpy list": "id,subject,vector\n" + ROWS.format('"[ 0.5 -1.25\n 3.e-05]"', "[2.5 0.75 -4.5]"),
    "other lists": "id,subject,feature\n"
    + ROWS.format('"{0.5,-1.25,3e-5}"', '"[np.float32(2.5), np.float32(0.75), np.float32(-4.5)]"'),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_every_spelling_of_a_table_reads_the_same(read, text):
    assert_is_sample(read("a.csv", text))


def test_a_table_may_have_no_header(read, tmp_path):
    for delimiter, header in ((" ", ""), (",", "f0,f1,f2"), ("\t", "")):
        np.savetxt(tmp_path / "a.txt", X, delimiter=delimiter, header=header)
        assert np.array_equal(fs.read_features(tmp_path / "a.txt").features.values, X)
    with pytest.warns(UserWarning, match="starts at line 2"), pytest.warns(UserWarning, match="the id is"):
        batch = read("a.csv", "Staff\na,Zoë,0.5,-1.25,3e-5\nb,Li,2.5,0.75,-4.5\n")
    assert (batch.ids, batch.subjects, batch.features.dim) == (["a", "b"], ["Zoë", "Li"], 3)


def test_hints_name_columns_and_the_encoding(read):
    text = "工号,姓名,site,age,e0,e1,e2,x0,x1,x2\n007,Zoe,a,3,0.5,1.5,2.5,1,2,3\n".encode("gb18030")
    hints = {"id_column": "工号", "subject_column": "姓名", "tag_columns": ["site"], "feature_column": "e"}
    with pytest.warns(UserWarning, match="not read: 'age', 'x0'"):
        batch = read("a.csv", text, encoding="gb18030", **hints)
    assert batch[1:] == (["007"], ["Zoe"], [{"site": "a"}])
    assert batch.features.values.tolist() == [[0.5, 1.5, 2.5]]


def test_json(read):
    records = [
        {"id": i, "name": s, "embedding": x} for i, s, x in zip(IDS, SUBJECTS, X.tolist(), strict=True)
    ]
    assert_is_sample(read("a.jsonl", "\n\n".join(map(json.dumps, records))))
    assert_is_sample(read("a.json", json.dumps(records, indent=1)))
    assert np.array_equal(read("a.json", json.dumps(X[0].tolist())).features.values, X[:1])
    batch = read("a.jsonl", '{"id": 7, "f0": 1, "f1": 2}\n{"id": 8, "f0": 3, "f1": 4, "tags": {"a": [1]}}')
    assert batch[1:] == ([7, 8], None, [{}, {"a": [1]}])


@pytest.mark.parametrize("layout", ["lists", "columns"])
def test_parquet(tmp_path, layout):
    values = {"embedding": X.tolist()} if layout == "lists" else {f"d{n}": X[:, n] for n in (2, 0, 1)}
    pq.write_table(
        pa.table({"id": IDS, "subject": SUBJECTS, **values}), tmp_path / "a.parquet", row_group_size=1
    )
    assert_is_sample(fs.read_features(tmp_path / "a.parquet"))


@pytest.mark.parametrize(
    "shape", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8"), lambda x: x[:, None]]
)
def test_arrays_in_any_memory_layout(tmp_path, shape, small_chunks):
    x = np.arange(150.0).reshape(50, 3)
    np.save(tmp_path / "a.npy", shape(x))
    np.savez_compressed(tmp_path / "a.npz", shape(x), ids=np.arange(50), labels=np.array([b"a", b"b"] * 25))
    for name in ("a.npy", "a.npz"):
        batch = fs.read_features(tmp_path / name)
        assert np.array_equal(batch.features.values, x)
    assert (batch.ids, batch.subjects) == (list(range(50)), ["a", "b"] * 25)


def test_fvecs_and_raw_records(read):
    values = X.astype("<f4")
    fvecs = b"".join((3).to_bytes(4, "little") + row.tobytes() for row in values)
    assert np.array_equal(read("a.fvecs", fvecs).features.values, values)
    record = bytes([1, 255, 3]) + bytes(125) + np.array([0.5, 2], "<f4").tobytes()
    assert read("a.dat", record, raw=(3, "int8", 2)).features.restore().tolist() == [[2.5, 1.5, 3.5]]


@pytest.mark.parametrize("dim", [3, 100, 1000])  # so that the two files' chunks differ in length
def test_a_side_file_labels_each_row(tmp_path, small_chunks, dim):
    np.save(tmp_path / "a.npy", np.ones((50, dim)))
    names = [f"{n:03}" for n in range(50)]
    (tmp_path / "a.csv").write_text("\n".join(["id", *names]))
    (tmp_path / "b.jsonl").write_text("\n".join(['{"id": 1}'] * 40 + ['{"id": 2, "subject": "z"}'] * 10))
    (tmp_path / "c.txt").write_text("\n".join(["subject", *names]))
    np.save(tmp_path / "d.npy", np.array(names))
    assert fs.read_features(tmp_path / "a.npy").ids == names
    assert (
        fs.read_features(tmp_path / "a.npy", labels=tmp_path / "b.jsonl").subjects == [None] * 40 + ["z"] * 10
    )
    for side in ("c.txt", "d.npy"):
        assert fs.read_features(tmp_path / "a.npy", labels=tmp_path / side).subjects == names
    for count, cause in ((49, "more rows of labels"), (48, "more rows of labels"), (51, "than the 50 rows")):
        np.save(tmp_path / "a.npy", np.ones((count, dim)))
        with pytest.raises(fs.InputError, match=cause):
            fs.read_features(tmp_path / "a.npy")


def test_a_table_of_other_features_is_no_side_file(tmp_path):
    np.save(tmp_path / "a.npy", X)
    (tmp_path / "a.csv").write_text(CLEAN, "utf-8")
    assert fs.read_features(tmp_path / "a.npy").ids is None


BAD = [
    ("a.csv", "", "empty"),
    ("a.csv", "id,f0,f1\n", "no features"),
    ("a.csv", "id,f0,f1\na,1,2\nb,3\n", "line 3: there are 2 cells"),
    ("a.csv", "id,f0,f1\na,1,2\nb,3,4,5\n", "line 3: there are 4 cells"),
    ("a.csv", "id,f0,f1\na,1\nb,3,4\n", "line 2"),
    ("a.csv", "id,f0,f1\na,1,\n", "line 2: a number is missing"),
    ("a.csv", "id,f0,f1\na,1,x\n", "line 2: 'x' is not a number"),
    ("a.csv", "id,f0,f1\na,1,true\n", "line 2: 'true' is not a number"),
    ("a.csv", 'id,f0,f1\na,1,2\n"b,1,2\nc,3,4\n', "line 4: unexpected end"),
    ("a.csv", "id,f0,f1\na,1,2\n,3,4\n", "row 1 has no id"),
    ("a.csv", "id,f0,f2\na,1,2\n", "'f2' comes where number 1"),
    ("a.csv", "id,ID,f0,f1\na,b,1,2\n", "2 columns are named"),
    ("a.csv", "a0,a1,b0,b1\n1,2,3,4\n", "could start at"),
    ("a.csv", "007,0.5,0.25\n008,0.5,0.75\n", "'column1' holds whole numbers"),
    ("a.csv", "0,1,2\n0.5,0.25,0.75\n", "line 1 may be a header"),
    ("a.csv", CLEAN + "Total,,3,-0.5,-4.49997\n", "line 4: 'Total' looks like"),
    ("a.csv", CLEAN + ",Grand total:,,,-4.49997\n", "line 4: 'Grand total:' looks like"),
    ("a.csv", "a;0,5;1,5\nb;0,5;2,5\n合计;1,0;4,0\n", "line 3: '合计' looks like"),
    ("a.csv", "id,vector\na,[0.1 ... 0.2]\n", "left out"),
    ("a.csv", "who,a,b\nann,0.1,0.2\n", "among 'who', 'a', 'b'"),
    ("a.csv", "id,model,f0,f1\na,m,1,2\nb,n,3,4\n", "differ in the column model"),
    ("a.csv", CLEAN.encode("utf-16"), "--encoding"),
    ("a.jsonl", "[1, 2]\n[1, 2, 3]\n", "line 2: the feature has 3 values"),
    ("a.jsonl", "[1, 2]\n[1, null]\n", "line 2: None is not a number"),
    ("a.jsonl", "[1, 2]\n[1, 2\n", "line 2: this is not JSON"),
    ("a.jsonl", '{"id": 1, "vector": [1]}\n{"vector": [1]}', "row 1 has no id"),
    ("a.json", "[1]\n[2]\n", ".jsonl"),
    ("a.npy", pickle.dumps(X), "not a sound .npy"),
    ("a.npy", b"\x93NUMPY\4\0" + bytes(120), "version, (4, 0), is unknown"),
    ("a.npz", b"PK", "not a sound .npz"),
    ("a.parquet", b"PAR1", "not a sound Parquet"),
    ("a.fvecs", b"\2\0\0\0" + bytes(9), "not whole records"),
    ("a.fvecs", b"\1\0\0\0" + bytes(12), "row 1 does not have"),
    ("a.raw", bytes(128), "--raw"),
    ("a.pkl", b"", "must end in"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "content", "cause"), BAD, ids=[case[2] for case in BAD])
def test_bad_files_name_their_cause(read, name, content, cause):
    with pytest.raises(fs.InputError) as caught:
        read(name, content)
    assert name in str(caught.value)
    assert cause in caught.value.explain("shell").split(name, 1)[1]


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez(tmp_path / "a.npz", features=X[:1], ids=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(fs.InputError, match="pickled"):
            fs.read_features(tmp_path / name)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(("claimed", "cause"), [(0, "40 bytes of data"), (8, "cut short")])
def test_a_short_array_in_an_archive_is_refused(tmp_path, claimed, cause):
    np.save(tmp_path / "a.npy", X)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("features.npy", (tmp_path / "a.npy").read_bytes()[:-8])
        archive.infolist()[0].file_size += claimed
    with pytest.raises(fs.InputError, match=cause):
        fs.read_features(tmp_path / "a.npz")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    np.save(folder / "a.npy", X)
    np.savez(folder / "a.npz", features=X, ids=IDS)
    np.savez_compressed(folder / "b.npz", features=X, scale=[1, 2])
    pq.write_table(pa.table({"id": IDS, "embedding": X.tolist()}), folder / "a.parquet")
    (folder / "b.csv").write_text(CLEAN, "utf-8")
    (folder / "c.csv").write_text(TABLES["numpy list"], "utf-8")
    (folder / "a.jsonl").write_text('{"id": 1, "scale": 2, "tags": {"a": 1}, "vector": [1, 2]}\n' * 2)
    return sorted(folder.iterdir())


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(st.data())
def test_damage_never_escapes_as_another_exception(samples, data):
    sample = data.draw(st.sampled_from(samples))
    content = bytearray(sample.read_bytes())
    at = data.draw(st.integers(0, len(content)))
    content[at : at + data.draw(st.sampled_from([0, 1, 1, 1, 4, 9999]))] = data.draw(st.binary(max_size=1))
    (damaged := sample.with_stem("damaged")).write_bytes(content)
    try:
        batch = fs.read_features(damaged)
    except fs.InputError:
        return
    assert batch.ids is None or len(batch.ids) == len(batch.features)


def test_whole_numbers_with_a_scale_are_int8(read):
    features = read("a.csv", "scale,f0,f1\n0.5,-128,3\n").features
    assert (features.dtype, features.restore().tolist()) == (np.int8, [[-64, 1.5]])


def test_an_index_of_names_gives_the_ids(read):
    text = ",f0,f1\nann,0.5,1.5\nbo,2.5,3.5\n"
    assert read("a.csv", text)[1:3] == (["ann", "bo"], None)
    assert read("a.csv", text, subject_column="")[1:3] == (None, ["ann", "bo"])
    assert read("a.csv", ",f0,f1\n0,0.5,1.5\n1,2.5,3.5\n").ids is None


def test_results_saved_beside_their_queries_are_no_side_file(tmp_path):
    np.save(tmp_path / "a.npy", X)
    for results in ("", "query,subject,id,distance\n0,ann,a1,0.25\n1,bo,b1,0.5\n"):
        (tmp_path / "a.csv").write_text(results)
        assert fs.read_features(tmp_path / "a.npy")[1:] == (None, None, None)


def test_a_source_refuses_a_second_pass_that_would_lack_rows(tmp_path, small_chunks):
    np.save(tmp_path / "a.npy", np.ones((50, 3)))
    source = Source(tmp_path / "a.npy")
    assert fs.Gallery(3).add_chunks(source) == 50
    with pytest.raises(fs.InputError, match="only once"):
        fs.Gallery(3).add_chunks(source)


@pytest.mark.parametrize(
    "hints", [{"tag_columns": "site"}, {"id_column": 0}, {"raw": "3,int8,1"}, {"labels": ["a", "b"]}], ids=str
)
def test_hints_of_the_wrong_type_are_bad_input(read, hints):
    with pytest.raises(fs.InputError, match=", not "):
        read("a.csv", CLEAN, **hints)


def test_the_systems_errors_become_the_products(tmp_path):
    gallery, path = fs.Gallery(3), tmp_path / ("long" * 100 + ".csv")
    gallery.add(X)
    for call in (fs.read_features, fs.Gallery.open, lambda path: export(gallery, path)):
        with pytest.raises(fs.StorageError, match="name too long"):
            call(path)


def test_an_array_may_have_no_rows(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((0, 3)))
    assert fs.read_features(tmp_path / "a.npy").features.values.shape == (0, 3)


@pytest.mark.parametrize("size", [0.5, 1, 2])
def test_rows_and_errors_are_found_across_blocks(read, monkeypatch, size):
    monkeypatch.setattr(columns, "_CHUNK_VALUES", int(128 * size))  # blocks of one to four lines
    rows = ["id,f0,f1", "a,1,2", "", "b,3,4", '"c', "x,5,6", 'd",7,8', "e,9,10", "f,11,12"]
    found = read("a.csv", "\n".join(rows))
    assert (found.ids, found.features.values[:, 0].tolist()) == (
        ["a", "b", "c\nx,5,6\nd", "e", "f"],
        [1, 3, 7, 9, 11],
    )
    for row, cause in (("g,1,x", "'x' is not"), ("Sum,31,36", "'Sum' looks like")):
        with pytest.raises(fs.InputError, match=f"line 10: {cause}"):
            read("a.csv", "\n".join([*rows, row]))


def test_the_dimension_cannot_change_between_chunks(read, small_chunks):
    with pytest.raises(fs.InputError, match="from row 1 on, the dimension"):
        read("a.csv", 'vector\n"[1,2]"\n"[1,2,3]"\n')
