"""The shapes in which users of dlib, DeepFace, face-api.js, OpenFace, pgvector and pandas keep features."""

import base64
import csv
import io
import json
import pickle
import tracemalloc
import uuid
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import facesieve as fs
from facesieve.cli import run
from facesieve.formats import delimited

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = np.random.default_rng(0).normal(0, 0.1, (4, 128)).round(4)
NAMES = ["ann", "bo", "cy", "di"]
PEOPLE = list(zip(NAMES, X.tolist(), strict=True))
TWICE = [name for name in NAMES for _ in range(2)]
FILES = [f"{name}.jpg" for name in NAMES]
NUMBERS = ["0", "1", "2", "3"]
COUNTING = ",".join(map(str, range(129))) + "\n"


def lines(pattern, separator=","):
    """A line for each person. The pattern has their number `n`, their `name` and their values `x`."""
    return "".join(
        pattern.format(n=n, name=name, x=separator.join(map(str, x))) + "\n"
        for n, (name, x) in enumerate(PEOPLE)
    )


def cells(spell, header=("name", "encoding")):
    text = io.StringIO()
    csv.writer(text).writerows([header, *zip(NAMES, map(spell, X), strict=True)])
    return text.getvalue()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


def parquet(**columns):
    return saved(lambda file: pq.write_table(pa.table(columns), file))


def represent(x):
    return {"embedding": list(map(float, x)), "facial_area": {"x": 1, "eye": (1, 2)}, "face_confidence": None}


def indexed(values):
    return dict(enumerate(values))


# A file's name, its content, and its ids and subjects. Each holds the rows of X, twice if it has 8 subjects.
READ = [
    ("name_first.csv", lines("{name},{x}"), None, NAMES),
    ("name_repeats.csv", lines("ann,{x}"), None, ["ann"] * 4),
    ("bracket_in_name.csv", lines("{name},{x}").replace("ann", "[ann"), None, ["[ann", *NAMES[1:]]),
    ("name_last.csv", lines("{x},{name}"), None, NAMES),
    ("name_under_number.csv", COUNTING + lines("{name},{x}"), None, NAMES),
    ("file_first.csv", lines("{name}.jpg,{x}"), FILES, None),
    ("name_and_file.txt", lines("{name} {name}.jpg {x} ", " "), FILES, NAMES),
    ("spare_columns.csv", lines("{name},{x},,"), None, NAMES),
    ("number_and_name.csv", lines("{n},{name},{x}"), NUMBERS, NAMES),
    ("tab_then_commas.tsv", lines("{name}\t{x}"), None, NAMES),
    ("decimal_commas.txt", lines("{x}", " ").replace(".", ","), None, None),
    ("short_header.csv", "name,encoding\n" + lines("{name},{x}"), None, NAMES),
    ("lists.txt", lines("[{x}]", ", "), None, None),
    ("name_then_list.txt", lines("{name} [{x}]", ", "), None, NAMES),
    ("unquoted_list.csv", "embedding,name\n" + lines("[{x}],{name}"), None, NAMES),
    ("pg_copy.tsv", lines("{n}\t{name}\t[{x}]"), NUMBERS, NAMES),
    ("pg_copy.csv", lines('{name},"[{x}]"'), None, NAMES),
    ("pg_null.tsv", "id\tsubject\tembedding\n" + lines("{n}\t\\N\t[{x}]"), NUMBERS, None),
    ("cube.csv", "name,face_encoding\n" + lines('{name},"({x})"'), None, NAMES),
    ("box_beside.csv", "name,b0,b1,b2,b3,emb\n" + lines('{name},1,2,3,4,"[{x}]"'), None, NAMES),
    ("frames.csv", "name,scale,offset,vector\n" + lines('{name},2,30,"[{x}]"'), None, NAMES),
    ("repr.csv", cells(repr), None, NAMES),
    ("repr_float32.csv", cells(lambda x: repr(x)[:-1] + ", dtype=float32)"), None, NAMES),
    ("tensor.csv", cells(lambda x: f"tensor([{x.tolist()}], device='cuda:0')"), None, NAMES),
    ("list_of_arrays.csv", cells(lambda x: [x, x]), None, TWICE),
    ("two_printed.csv", cells(lambda x: np.array([x, x])), None, TWICE),
    ("two_lists.csv", cells(lambda x: [x.tolist()] * 2), None, TWICE),
    ("represent.csv", cells(lambda x: [represent(x)]), None, NAMES),
    ("stacked.npy", saved(np.save, X[:, :, None, None]), None, None),
    ("x_and_y.npz", saved(np.savez, X, np.arange(4)), None, None),
    ("by_name.npz", saved(np.savez, **dict(PEOPLE)), None, NAMES),
    ("several_by_name.npz", saved(np.savez, **{name: [x, x] for name, x in PEOPLE}), None, TWICE),
    ("text.parquet", parquet(name=NAMES, embedding=[str(x) for _, x in PEOPLE]), None, NAMES),
    ("nested.parquet", parquet(name=NAMES, embeddings=[[x, x] for _, x in PEOPLE]), None, TWICE),
]
DOCUMENTS = [
    ("by_name", dict(PEOPLE), None, NAMES),
    ("by_file", {f"{name}.jpg": [represent(x)] for name, x in PEOPLE}, FILES, None),
    ("two_lists", {"names": NAMES, "encodings": X.tolist()}, None, NAMES),
    ("pandas", {"name": indexed(NAMES), "embedding": indexed(X.tolist())}, None, NAMES),
    ("pandas_split", {"columns": ["name", "vector"], "data": PEOPLE}, None, NAMES),
    ("represent_batch", [[represent(x)] for x in X], None, None),
    ("represent_api", {"results": list(map(represent, X))}, None, None),
    ("faces", [{"name": name, "faces": [represent(x)] * 2} for name, x in PEOPLE], None, TWICE),
    ("with_boxes", [{"name": name, "emb": x, "boxes": [{}, {}]} for name, x in PEOPLE], None, NAMES),
    ("face_api", [{"label": name, "descriptors": [x, x]} for name, x in PEOPLE], None, TWICE),
    ("typed_arrays", [{"label": name, "descriptor": indexed(x)} for name, x in PEOPLE], None, NAMES),
]
READ += [
    (f"{name}.{end}", json.dumps(data), *rest) for name, data, *rest in DOCUMENTS for end in ("json", "jsonl")
]


@pytest.mark.parametrize(("name", "content", "ids", "subjects"), READ, ids=[case[0] for case in READ])
def test_a_file_gives_its_rows(read, name, content, ids, subjects):
    found = read(name, content)
    assert np.array_equal(found.features.restore(), X.repeat(2 if subjects == TWICE else 1, axis=0))
    assert (found.ids, found.subjects) == (ids, subjects)


# A file, what its error says, and the hints that settle it.
SETTLED = [
    ("a.csv", COUNTING + lines("{x},{n}"), "'128' holds whole", {"subject_column": "128"}),
    (
        "b.csv",
        lines("{n}.000000000000000000e+00,{x}"),
        "'column1' holds whole",
        {"subject_column": "column1"},
    ),
    ("c.csv", lines("0.9{n},{name},{x}"), "'column1' may hold a value", {"tag_columns": ["column1"]}),
    (
        "d.csv",
        "marks,emb\n" + lines('"[{x},1]","[{x}]"'),
        "at 'marks' or at 'emb'",
        {"feature_column": "emb"},
    ),
    ("e.csv", cells(lambda x: base64.b64encode(x).decode()), "128 float64", {"value_type": "float64"}),
    ("f.csv", cells(lambda x: "\\x" + x.tobytes().hex()), "128 float64", {"value_type": "float64"}),
    ("g.parquet", parquet(vector=[x.tobytes() for x in X]), "128 float64", {"value_type": "float64"}),
]


@pytest.mark.parametrize(("name", "content", "cause", "hints"), SETTLED, ids=[case[0] for case in SETTLED])
def test_a_doubt_is_refused_with_the_option_that_settles_it(read, name, content, cause, hints):
    with pytest.raises(fs.InputError, match=cause) as caught:
        read(name, content)
    (keyword,) = hints
    assert keyword in str(caught.value)
    assert "--" + keyword.replace("_", "-").removesuffix("s") in caught.value.explain("shell")
    found = read(name, content, **hints)
    assert np.array_equal(found.features.values, X)
    assert "subject_column" not in hints or found.subjects == NUMBERS


WHOLE = (X * 100).astype(int)
REFUSED = [
    ("a.txt", lines("{name} {x}"), "may hold a value: 'ann 0.0126'"),
    ("b.txt", "".join(f"ann {','.join(map(str, x))}\n" for x in WHOLE), "may hold a value: 'ann 1'"),
    ("c.csv", lines("{name},({x})"), "may hold a value"),
    ("d.tsv", saved(np.savetxt, np.c_[WHOLE, 1001:1005], "%d", "\t"), "'column129' holds whole numbers"),
    ("e.csv", saved(np.savetxt, X.T, delimiter=",", header="p0,p1,p2,p3"), "looks transposed"),
    ("f.npy", saved(np.save, X[0][:, None]), "looks transposed"),
    ("g.csv", cells(lambda x: x[:, None]), r"lists of \[1\] values"),
    ("h.csv", cells(lambda x: []), "line 2: the feature is missing"),
    ("i.csv", lines('{name},"[{x}]"').replace(str(PEOPLE[0][1]).replace(" ", ""), "[]"), "no features"),
    ("j.csv", cells(lambda x: base64.b64encode(pickle.dumps(x)).decode()), "pickle"),
    ("k.npy", saved(np.save, np.zeros((4, 128), "V2")), "bfloat16"),
    ("l.fvecs", "version https://git-lfs.github.com/spec/v1\nsize 51600\n", "Git LFS pointer"),
    ("n.csv", COUNTING.replace("0", "name,", 1) + lines("{name},0.5,{x}"), "'' may hold a value"),
    ("o.json", "[" * 1000 + "1" + "]" * 1000, "nested too deeply"),
    ("p.txt", "0.5\n" * 5000, "a value on each line"),
    ("m.json", json.dumps(indexed(map(indexed, X.tolist()))), "rows or columns"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[case[0] for case in REFUSED])
def test_a_refusal_names_its_cause(read, name, content, cause):
    with pytest.raises(fs.InputError, match=cause):
        read(name, content)


def test_naming_the_dimension_confirms_it(read):
    assert read("a.csv", lines("{x},{n}"), dim=129).features.values[:, -1].tolist() == [0, 1, 2, 3]
    assert read("a.npy", saved(np.save, X.T), dim=4).features.values.shape == (128, 4)
    with pytest.raises(fs.InputError, match="128 values, not 512"):
        read("a.csv", lines("{x}"), dim=512)


def test_padding_is_no_label(read):
    assert read("a.txt", saved(np.savetxt, np.c_[X[:, :100], np.zeros((4, 28))])).features.dim == 128


def test_a_value_on_each_line_is_one_face(read):
    assert np.array_equal(read("a.txt", saved(np.savetxt, X[0])).features.values, X[:1])


def test_faces_in_one_cell_number_their_id(read):
    assert read("a.csv", 'id,vector\na,"[[1,2],[3,4]]"\nb,"[5,6]"\n').ids == ["a#1", "a#2", "b"]


def test_scalars_apply_to_other_values_than_int8_only_when_named(read):
    text = "scale,offset,vector\n" + lines('2,30,"[{x}]"')
    with pytest.warns(UserWarning, match="not int8: the offset"):
        assert np.array_equal(read("a.csv", text, scale_column="scale").features.restore(), 2 * X)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (
            "name,label,vector\n" + lines('{name},face,"[{x}]"'),
            r"subject is 'label' \('face'\); not read: 'name'",
        ),
        (
            lines("{name},{name}.jpg,{x}"),
            r"subject is 'column1' \('ann'\), the id is 'column2' \('ann.jpg'\)",
        ),
        ("name,marks\n" + lines('{name},"[{x}]"'), "the feature is 'marks'"),
    ],
    ids=range(3),
)
def test_a_note_says_which_column_took_which_role(read, text, note):
    with pytest.warns(UserWarning, match=f"a.csv: .*{note}"):
        read("a.csv", text)


def test_labels_may_have_no_header(read, tmp_path):
    (tmp_path / "openface.csv").write_text("1,a/1.png\n1,a/2.png\n2,b/1.png\n2,b/2.png\n")
    (tmp_path / "names.txt").write_text("Ann Lee\nBo\nCy\nDi\n")
    (tmp_path / "names.json").write_text(json.dumps(NAMES))
    for hints in ({}, {"subject_column": "column1"}):
        found = read("a.csv", lines("{x}"), labels=tmp_path / "openface.csv", **hints)
        assert (found.features.dim, found.ids[0], found.subjects) == (128, "a/1.png", ["1", "1", "2", "2"])
    assert read("a.csv", lines("{x}"), labels=tmp_path / "names.txt").subjects[:2] == ["Ann Lee", "Bo"]
    assert read("a.csv", lines("{x}"), labels=tmp_path / "names.json").subjects == NAMES


def test_a_side_file_in_another_order_is_refused(read, tmp_path):
    side, features = tmp_path / "labels.csv", "id,embedding\n" + lines('{n},"[{x}]"')
    side.write_text("id,name\n0,ann\n1,bo\n2,cy\n3,di\n")
    assert read("a.csv", features, labels=side).subjects == NAMES
    side.write_text("id,name\n0,ann\n2,cy\n1,bo\n3,di\n")
    with pytest.raises(fs.InputError, match=r"row 1 has the id '1', but '2' in .*labels.csv"):
        read("a.csv", features, labels=side)
    side.write_text(side.read_text().replace("id", "file"))
    with pytest.raises(fs.InputError, match="one order"):
        read("a.csv", features.replace("id", "file"), labels=side, id_column="file")
    assert read("a.csv", features, labels=side, id_column="file").ids == ["0", "2", "1", "3"]


def test_a_bystander_does_not_take_a_name_unnoticed(read):
    row = {"name": "ann", "encodings": X[:2].tolist()}
    with pytest.raises(fs.InputError, match=r"'ann\.jpg' has 2 faces, which cannot all be 'ann'"):
        read("a.json", json.dumps(row | {"id": "ann.jpg"}))
    with pytest.warns(UserWarning, match="bystander"):
        assert read("a.json", json.dumps(row)).subjects == ["ann", "ann"]


def test_a_person_called_sum_is_not_a_total(read):
    text = "name,f0,f1\nann,0.5,1.5\nbo,2.5,0.25\n"
    assert read("a.csv", text + "Sum,0.5,0.75\n").subjects == ["ann", "bo", "Sum"]
    with pytest.raises(fs.InputError, match="line 4: 'Sum' looks like a spreadsheet's totals"):
        read("a.csv", text + "Sum,3.0,1.75\n")


def test_json_and_json_lines_take_the_same_tags(read):
    text = json.dumps({"vector": [1, 2], "box": [3, 4], "ok": True})
    for name in ("a.json", "a.jsonl"):
        assert repr(read(name, text, tag_columns=["box", "ok"]).tags) == "[{'box': [3, 4], 'ok': True}]"


def test_a_gallery_takes_the_labels_of_any_file(read):
    ids = [uuid.UUID(int=n) for n in range(4)]
    ids = ids if hasattr(pa, "uuid") else list(map(str, ids))  # the oldest pyarrow has no such type
    columns = {"id": ids, "label": [1.0, None, 2.0, 2.0], "day": [date(2020, 1, n + 1) for n in range(4)]}
    gallery = fs.Gallery(128)
    gallery.add(*read("a.parquet", parquet(**columns, vector=X.tolist()), tag_columns=["day"]))
    assert gallery.lookup(ids).subjects == [1, None, 2, 2]
    assert gallery.find(where={"day": {">": date(2020, 1, 3)}}).tolist() == [str(ids[3])]

    gallery = fs.Gallery(128)
    text = "site,name,vector\n" + lines('{n},Zo\u00eb Lee,"[{x}]"').replace("\u00eb ", "e\u0308\u00a0", 2)
    gallery.add(*read("a.csv", text, tag_columns=["site"]))
    assert gallery.find(where={"site": 3}).tolist() == gallery.find(where={"site": "3"}).tolist() == [3]
    assert gallery.remove(subjects="Zo\u00eb Lee") == 4


def test_column_options_reach_a_gallery_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "immich.csv").write_text("faceId,personId,embedding\n" + lines('f{n},{name},"[{x}]"'))
    (tmp_path / "labelled.csv").write_text(lines("{x},{n}"))
    np.save("q.npy", X[1])
    named = "--gallery-id-column faceId --gallery-subject-column personId"
    assert run(f"identify immich.csv q.npy --max-distance 0.1 --format csv {named}".split()) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("0,bo,f1,")
    assert run(["search", "labelled.csv", "q.npy"]) == 2
    assert "--gallery-subject-column" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "pattern"), [("a.csv", "{}"), ("a.jsonl", "[{}]"), ("a.json", "[{}]")])
def test_a_line_that_is_too_wide_is_not_even_read(tmp_path, name, pattern):
    (tmp_path / name).write_text(pattern.format("1.5," * 2_000_000 + "1.5"))
    read_features = fs.read_features
    tracemalloc.start()
    try:
        with pytest.raises(fs.InputError, match="than the 4096"):
            read_features(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


@settings(max_examples=300)
@given(
    st.sampled_from(",; \t"),
    st.lists(st.sampled_from(["1", "2.5", "0,5", "", " ", "a", '"', '""', "true", "[1]", None]), max_size=6),
    st.lists(st.sampled_from(["1", "a", '"', '"a,b;c d"', "\n", " ", None]), max_size=3),
)
def test_a_plain_block_reads_as_it_would_row_by_row(tmp_path, delimiter, before, after):
    def spelt(parts):
        return "".join(delimiter if part is None else part for part in parts)

    header = delimiter.join(["name", *(f"f{n}" for n in range(16)), "id"])
    values = delimiter.join(["0.5"] * 16)
    rows = [delimiter.join([name, values, id]) for name, id in (("a", "b"), (spelt(before), spelt(after)))]
    (tmp_path / "a.csv").write_text("\n".join([header, *rows, ""]))

    def result():
        try:
            features, *labels = fs.read_features(tmp_path / "a.csv")
        except fs.InputError:
            return None
        return features.values.tolist(), labels

    quick = result()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited._Body, "_plain", lambda *_: None)
        assert result() == quick
