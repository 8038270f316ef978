"""The commands, run in this process."""

import csv
import io
import json
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import facesieve as fs
from facesieve.cli.demo import DATA
from facesieve.formats import columns

ORL = np.load(DATA)


def column(rows, name):
    return [row[name] for row in rows]


def test_demo_names_the_known_and_credits_its_data(call):
    out = call("demo")
    assert "150 of 150 new photos" in out
    assert " 0 of 100 photos of strangers" in out
    assert "AT&T Laboratories Cambridge" in out


def test_compare(call):
    np.save("one.npy", ORL[0])
    rows = call("compare one.npy q.npy --metric euclidean --s 2 --c 1 --format json")
    assert column(rows, "distance") == fs.compare(ORL[0], ORL[[1, 25]], "euclidean", 2, 1).tolist()
    assert [(row["a"], row["b"]) for row in rows] == [(0, 0), (0, 1)]


def test_compare_across_chunks(call, monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK_VALUES", 512 * 7)
    np.save("one.npy", ORL[0])
    np.save("back.npy", back := ORL[::-1].copy())
    for name, other in (("one", ORL[0]), ("back", back)):
        rows = call(f"compare orl.npy {name}.npy --format json")
        assert column(rows, "distance") == fs.compare(ORL, other).tolist()
        assert (rows[-1]["a"], rows[-1]["b"]) == (fs.read_features(DATA).ids[-1], 399 * (name == "back"))
    back[20] = 0
    np.save("back.npy", back)
    assert call("compare orl.npy back.npy", 2) == ""
    assert "row 20 is a zero vector" in call.err


def test_an_add_to_a_gallery_deletes_what_a_killed_one_left_beside_it(call):
    call("add staff q.npy")
    Path("staff.0123456789abcdef.partial/new").mkdir(parents=True)
    Path("staff.mine.partial").mkdir()
    call("add staff q.npy")
    assert [left.name for left in Path().glob("*.partial")] == ["staff.mine.partial"]


def test_a_quoted_tilde_makes_the_gallery_at_home_and_nothing_else(call, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    call("add '~/staff' q.npy")
    assert call("info '~/staff' --format json")["rows"] == 2
    assert ([each.name for each in home.iterdir()], Path("~").exists()) == (["staff"], False)


def test_search_gives_the_same_hits_from_a_file_and_a_folder_in_every_format(call):
    call("add staff orl.npy")
    rows = call("search orl.npy q.npy -k 5 --format json")
    distances = fs.compare(ORL[25], ORL)
    assert column(rows[5:], "distance") == np.sort(distances)[:5].tolist()
    assert rows[5] == {"query": 1, "rank": 1, "id": "s3/6.pgm", "subject": "s3", "distance": 0}
    assert rows == list(map(json.loads, call("search staff q.npy -k 5 --format jsonl").splitlines()))
    table = list(csv.DictReader(io.StringIO(call("search staff q.npy -k 5 --format csv"))))
    assert table == [{name: str(cell) for name, cell in row.items()} for row in rows]
    assert call("search staff q.npy -k 1").splitlines()[2].split() == ["1", "1", "s3/6.pgm", "s3", "0"]
    assert len(call("search staff q.npy --all --max-distance 0.8 --format json")) == sum(
        (fs.compare(ORL[n], ORL) <= 0.8).sum() for n in (1, 25)
    )
    assert len(set(column(call("search staff q.npy --per-subject --format json")[:10], "subject"))) == 10
    assert call("search staff q.npy --max-distance -1 --format json") == []


def test_queries_keep_their_row_numbers_across_chunks(call, monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK_VALUES", 512 * 3)
    queries = ORL[:8].copy()
    np.save("q.npy", queries)
    assert column(call("search orl.npy q.npy -k 1 --format json"), "query") == list(range(8))
    queries[7, 2] = np.nan
    np.save("q.npy", queries)
    call("search orl.npy q.npy", 2)
    assert "q.npy: query 7 holds NaN" in call.err


def test_a_gallery_from_add_to_remove(call):
    call("add staff q.npy --subject Ann --tag site=7 --dtype int8 --model mbf")
    np.save("more.npy", ORL[[50, 51]])
    call("add staff more.npy --subject Bob --tag site=8")
    about = call("info staff --format json")
    assert [about[name] for name in ("rows", "dtype", "model", "subjects")] == [4, "int8", "mbf", 2]
    assert (
        column(call("identify staff more.npy --min-similarity 0.6 --format json"), "subject") == ["Bob"] * 2
    )
    nobody = call("identify staff more.npy --max-distance 0.4 --where site=7 --format json")
    assert nobody[1] == {"query": 1, "subject": None, "id": None, "distance": None}
    for typo in ("--id 9", "--id x", "--subject bob"):
        call(f"remove staff --id 0 {typo}", 2)
        assert "nothing was erased" in call.err
    call("remove staff --id 0 --subject Bob")
    call("export staff left.jsonl")
    call("export staff left.jsonl", 2)
    call("export staff left.jsonl --force")
    assert fs.read_features("left.jsonl")[1:] == ([1], ["Ann"], [{"site": "7"}])


def test_typed_text_meets_a_gallery_of_integers(call):
    with fs.Gallery.create("staff", 2) as gallery:
        gallery.add(np.float32([1, 0]), 5, 6, {"site": 7})
    Path("new.csv").write_text("id,subject,f0,f1\n5,8,0.123456789012,1\n9,6,0.3,1\n")
    assert column(call("search staff new.csv --where site=7 --format json"), "id") == [5, 5]
    call("add staff new.csv --replace", 2)
    assert "--dtype float32 rounds it" in call.err
    call("add staff new.csv --replace --dtype float32")
    call("remove staff --subject 6")
    assert call("search staff new.csv --format json")[0]["subject"] == 8


def test_add_is_all_or_nothing(call):
    np.save("bad.npy", np.vstack([ORL[:3], np.zeros(512, "f4")]))
    before = sorted(Path().iterdir())
    call("add staff q.npy bad.npy", 2)
    assert "bad.npy (whose first row counts as 2): row 5 is a zero vector" in call.err
    assert sorted(Path().iterdir()) == before
    call("add staff q.npy")
    call("add staff q.npy bad.npy", 2)
    assert call("info staff --format json")["rows"] == 2


def test_check_names_damage(call):
    call("add staff orl.npy")
    assert call("check staff") == ""
    file = next(file for file in Path("staff").iterdir() if ORL[7].tobytes() in file.read_bytes())
    file.write_bytes(file.read_bytes().replace(ORL[7].tobytes(), ORL[8].tobytes()))
    assert file.name in call("check staff", 1)


def test_users_text_stays_text(call):
    records = [{"id": "=1+1", "subject": "[bold]\x1b]0;x\x07\x9b", "vector": [1, 2]}]
    Path("a.json").write_text(json.dumps(records))
    assert r"[bold]\x1b]0;x\x07\x9b" in call("search a.json a.json")
    assert call("search a.json a.json --format csv").splitlines()[1].startswith("'=1+1,1,'=1+1,")
    call("info '\x1b[2J\n'", 2)
    assert call.err.removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("search staff missing.npy", "missing.npy: no such file"),
        ("search . q.npy", "folder"),
        ("search staff short.npy", "dimension 3, but 512"),
        ("search staff q.npy -k 0", "-k"),
        ("search staff q.npy --metric euclidean", "--metric cosine"),
        ("search staff q.npy --where site", "a condition is"),
        ("search staff q.npy --max-distance nan", "max_distance"),
        ("search staff q.npy --raw 512", "DIM,TYPE,SCALARS"),
        ("search staff q.npy --id-column who", "no column is named 'who'"),
        ("search staff q.npy --labels orl.csv", "more rows of labels"),
        ("identify staff q.npy", "--max-distance"),
        ("compare q.npy orl.npy", "pairs"),
        ("add staff q.npy --replace", "needs ids"),
        ("add staff q.npy --dtype int8", "--dtype float32"),
        ("add q.npy q.npy", "already exists"),
        ("remove staff", "--id"),
        ("export staff out.xlsx", "must end in"),
        ("export staff no/out.csv", "no folder"),
        ("info q.npy", "not a gallery"),
        ("dedupe staff --max-distance 0.1 --checkpoint q.npy", "not a checkpoint"),
        ("evaluate q.npy", "--labels"),
        ("evaluate orl.npy --fpir 2", "between 0 and 1"),
        ("evaluate orl.npy --plot a.bmp", ".png"),
        ("serch", "No such command"),
    ],
)
def test_bad_input_exits_2_with_one_line(call, line, cause):
    call("add staff q.npy")
    np.save("short.npy", np.ones(3))
    assert call(line, 2) == ""
    assert call.err.count("\n") == 1
    assert cause in call.err


@pytest.mark.parametrize("change", ["none", "add", "remove"])
def test_dedupe_resumes(call, monkeypatch, change):
    call("add staff orl.npy")
    line = "dedupe staff --max-distance 0.1 --checkpoint job --format json"
    whole = call(line)
    assert len(whole) == sum((fs.compare(ORL[n], ORL[:n]) <= 0.1).sum() for n in range(1, 400))
    assert not Path("job").exists()
    batches, cursors = fs.Gallery.duplicate_batches, []

    def stopping(gallery, **job):
        cursors.append(job["resume"])
        for batch in batches(gallery, **job):
            yield batch
            if job["resume"] is None:
                raise KeyboardInterrupt

    monkeypatch.setattr(fs.Gallery, "duplicate_batches", stopping)
    call(line + "l", 130)
    assert Path("job").stat().st_mode & 0o777 == 0o600
    with Path("job").open("ab") as file:
        file.write(b'["torn')
    call(line.replace("0.1", "0.2") + "l", 2)
    with fs.Gallery.open("staff") as gallery:
        if change == "add":
            gallery.add(-ORL[0], "new")
        elif change == "remove":
            gallery.remove(whole[0]["a"])
            assert call(line + "l", 2) == ""
            return
    assert call(line) == whole
    assert cursors[-1] is not None


def test_evaluate_reports_and_draws(call):
    rows = call("evaluate orl.npy --gallery-size 1000 --plot a.svg --format json")
    assert rows[0] == {
        "measure": "rank",
        "at": 1,
        "max_distance": None,
        "as_given": 1,
        "float16": 1,
        "int8": 1,
    }
    assert (rows[-2]["at"], rows[-2]["max_distance"]) == (0.001, None)  # asked for, and too rare to measure
    assert rows[-1]["measure"] == "FNIR at FPIR, 1000 faces, estimate"
    assert f"use --max-distance {rows[-1]['max_distance']:.6g}. That is an estimate" in call.err
    assert all(title in Path("a.svg").read_text() for title in ("CMC", "DET", "Distances", "for 1000 faces"))
    call("evaluate orl.npy --plot a.svg", 2)
    assert 0.4 < call("evaluate orl.npy --gallery-size 2 --fpir 0.1 --format json")[-1]["max_distance"] < 0.9


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("token", "Missing command."),
        ("recipe", "Missing command."),
        ("token add door", "Choose from: match, read, write, admin"),
        ("search orl.npy https://example.invalid/a.jpg", "takes no URL"),
        ("info https://example.invalid/galleries/staff", "takes no URL"),
        ("serch", "'search'"),
    ],
)
def test_a_slip_in_a_command_line_gets_one_plain_line(call, line, cause):
    call(line, 2)
    assert cause in call.err
    assert "\\" not in call.err


def test_json_prints_ids_of_any_parquet_type(call):
    pq.write_table(pa.table({"id": [date(2020, 1, 2)], "vector": ORL[:1].tolist()}), "dated.parquet")
    assert column(call("search orl.npy dated.parquet -k 1 --format json"), "query") == ["2020-01-02"]


def test_labels_are_never_ignored(call):
    call("add staff orl.npy")
    call("evaluate staff --labels orl.csv", 2)
    assert "labels of its own" in call.err


def test_a_refused_dedupe_leaves_no_checkpoint(call):
    call("dedupe q.npy --min-similarity 0.5 --metric euclidean --checkpoint job", 2)
    assert not Path("job").exists()


@pytest.mark.parametrize(
    "line", ["dedupe q.npy --max-distance 1 --checkpoint no/job", "add q.npy/staff q.npy"]
)
def test_a_wrong_path_is_bad_input(call, line):
    call(line, 2)
