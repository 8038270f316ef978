"""The commands that filter, list, rename and cluster people."""

from pathlib import Path

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli.demo import DATA
from tests.service.servers import SEARCH, in_thread

STAFF = """id,subject,age,site,f0,f1
a,Zoë Lee,17,3,1,0
b,Zoe\u0308 Lee,18,10,1,0.01
c,Zoë\u00a0Lee ,40,lab,0,1
d,Bo,,3,0.01,1
"""


@pytest.fixture
def staff(call):
    Path("staff.csv").write_text(STAFF, encoding="utf-8")
    np.save("face.npy", [1.0, 0.0])
    call("add staff staff.csv --tag-column age --tag-column site")


@pytest.mark.parametrize(
    ("conditions", "ids"),
    [
        ("'age>=18'", "bc"),
        ("'age >= 18' --where 'age<40'", "b"),
        ("'site>=3'", "abd"),
        ("site=3 --where site=lab", "acd"),
        ("site!=3", "bc"),
        ("site=3.0", "ad"),
    ],
)
def test_where(call, staff, conditions, ids):
    rows = call(f"search staff face.npy --where {conditions} --format json")
    assert "".join(sorted(row["id"] for row in rows)) == ids


@pytest.mark.parametrize(
    ("condition", "cause"),
    [("stie=3", "no row has the tag 'stie'"), ("'site>lab'", "a number or a date"), ("'age=>3'", "one of =")],
)
def test_a_filter_that_cannot_match_is_an_error(call, staff, condition, cause):
    for command in "search staff face.npy", "remove staff", "cluster staff --max-distance 0.1":
        call(f"{command} --where {condition}", 2)
        assert cause in call.err


def test_a_mistyped_value_does_not_pass_for_an_erasure(call, staff):
    call("remove staff --where site=3 --where site=lba", 2)
    assert "no row whose site is 'lba', so nothing was erased" in call.err
    call("remove staff --where 'age>99'")
    assert "holds 4" in call.err


def test_a_cluster_never_takes_a_number_that_could_be_a_badge(call):
    with fs.Gallery.create("pile", 512) as gallery:
        gallery.add(np.load(DATA)[[0, 10, 20]], subjects=[-1, None, None])
    rows = call("cluster pile --max-distance 0.5 --apply --format json")
    assert [row["subject"] for row in rows] == [-1, -2, -3]


def test_subjects_rename_and_remove(call, staff):
    assert call("subjects staff --format csv").splitlines() == ["subject,rows", "Bo,1", "Zoë Lee,3"]
    assert call("dedupe staff --max-distance 0.1 --where 'age<30' --format csv").count("\n") == 2
    call("remove staff --subject 'Zoe\u0308 Lee' --where 'age>30'")
    call("rename staff Bo Cy --to Zo", 2)
    call("rename staff Bo 'Zoë Lee' --to Zo")
    assert call("subjects staff --format json") == [{"subject": "Zo", "rows": 3}]


def test_a_served_gallery_is_listed_and_filtered_alike(call, staff, monkeypatch):
    monkeypatch.setenv("FACESIEVE_TOKEN", SEARCH)
    with fs.Gallery.open("staff") as gallery, in_thread(gallery) as url:
        assert call(f"subjects {url}") == call("subjects staff")
        assert call(f"search {url} face.npy --where 'age>17'") == call(
            "search staff face.npy --where 'age>17'"
        )
        call(f"search {url} face.npy --where stie=3", 2)


def test_a_repeated_tag_goes_whole_to_every_row(call):
    call("add staff q.npy --tag site=a --tag site=b")
    with fs.Gallery.open("staff") as gallery:
        assert gallery.lookup([0, 1]).tags == [{"site": ["a", "b"]}] * 2


def test_a_row_with_a_damaged_feature_can_be_removed(call):
    face = np.load(DATA)[0]
    with fs.Gallery.create("staff", 512) as gallery:
        gallery.add(np.load(DATA)[:3], list("abc"), ["ann", "bo", "cy"])
    (file,) = (each for each in Path("staff").iterdir() if face[:8].tobytes() in each.read_bytes())
    file.write_bytes(file.read_bytes().replace(face[:8].tobytes(), face[8:16].tobytes()))
    assert "'a'" in call("check staff", 1)
    call("remove staff --id a")
    call("check staff")


def test_clusters_become_subjects_and_never_take_a_name_that_is_in_use(call):
    faces = np.load(DATA)
    with fs.Gallery.create("pile", 512) as gallery:
        gallery.add(faces[[0, 10, 11, 12, 1]], subjects=[None, None, None, None, "ann"])
        assert [row["cluster"] for row in call("cluster pile --max-distance 0.5 --format json")] == [
            1,
            0,
            0,
            0,
            1,
        ]
        call("cluster pile --max-distance 0.5 --apply")
        gallery.add(faces[20:24])
        rows = call("cluster pile --max-distance 0.5 --apply --format json")
        expected = ["person-1", *["person-0"] * 3, "ann", *["person-2"] * 4]
        assert [row["subject"] for row in rows] == gallery.lookup(gallery.ids).subjects == expected
