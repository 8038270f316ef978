"""Subjects, their names, and the tags that rows are given."""

import logging
import unicodedata
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import facesieve as fs
from tests.bench import data

ZOE = ["Zoë Lee", unicodedata.normalize("NFD", "Zoë Lee"), "Zoë Lee ", "Zoë\u00a0Lee", "\u200eZoë \t Lee"]


@pytest.mark.parametrize("typed", ZOE[:2] + ZOE[-1:])
def test_a_name_typed_several_ways_is_one_subject(new, rows, typed):
    gallery = new(16)
    gallery.add(rows[:7], subjects=[*ZOE, "zoë lee", "Zoe Lee"])
    assert dict(gallery.subjects()) == {"Zoë Lee": 5, "zoë lee": 1, "Zoe Lee": 1}
    assert gallery.verify(rows[3], typed, max_distance=0.1) == ("Zoë Lee", 3, 0)
    assert gallery.search(rows[0], 9, per_subject=True).counts == [3]
    gallery.update(6, typed)
    assert gallery.remove(subjects=typed) == 6


def test_ids_and_tags_come_back_as_typed_and_tags_match_by_the_rule(rows):
    gallery = fs.Gallery(16)
    gallery.add(rows[:5], ZOE, tags=[{"host": name} for name in ZOE])
    assert gallery.find(where={"host ": ZOE[1]}).tolist() == ZOE
    assert gallery.lookup(ZOE).tags == [{"host": name} for name in ZOE]


@pytest.mark.parametrize(
    "column", [np.array, pd.Series, pd.Categorical, pa.array, lambda x: pa.chunked_array([x])]
)
def test_a_column_of_tags_gives_each_row_its_own(rows, column):
    gallery = fs.Gallery(16)
    gallery.add(rows[:2], subjects=column(["ann", "bo"]), tags={"site": column(["lobby", "vault"]), "n": 1})
    assert gallery.identify(rows[0], max_distance=0.1, where={"site": "vault"}) is None
    assert gallery.lookup([0, 1]).tags == [{"site": "lobby", "n": 1}, {"site": "vault", "n": 1}]
    gallery.update([0, 1], tags={"site": column(["a", "b"])})
    assert gallery.lookup([0, 1]).tags == [{"site": "a"}, {"site": "b"}]
    with pytest.raises(fs.InputError, match="3 rows, but the column of tags 'site' has 2"):
        gallery.add(rows[:3], tags={"site": column(["a", "b"])})


def test_a_list_as_long_as_the_rows_is_refused_with_both_spellings(rows):
    gallery = fs.Gallery(16)
    with pytest.raises(fs.InputError, match=r"np\.array\(values\).*tags=\[\{'site': values\}\] \* 2"):
        gallery.add(rows[:2], tags={"site": ["lobby", "vault"]})
    gallery.add(rows[:3], tags={"site": ["lobby", "vault"]})
    assert gallery.lookup(2).tags == [{"site": ["lobby", "vault"]}]


def test_a_data_frame_with_gaps(rows):
    ids, big = [uuid.UUID(int=1), uuid.UUID(int=2)], 2**60 + 1
    frame = pd.DataFrame(
        {
            "badge": pd.array([big, None], "Int64"),
            "score": [np.nan, 0.5],
            "seen": pd.to_datetime(["2024-01-31 12:00", None]),
            "staff": [True, False],
        },
        index=[7, 3],
    )
    gallery = fs.Gallery(16)
    gallery.add(rows[:2], ids, pd.Series([np.nan, 4]), frame)
    _, found, subjects, tags = gallery.lookup(ids)
    assert (found.tolist(), subjects) == (list(map(str, ids)), [None, 4])
    assert tags == [
        {"badge": big, "seen": "2024-01-31T12:00:00", "staff": True},
        {"score": 0.5, "staff": False},
    ]
    with pytest.raises(fs.InputError, match="must be a string or an integer"):
        gallery.update(ids[0], float(big))  # it has been rounded already


def test_update_replaces_tags_but_keeps_a_photos_own(new, rows):
    own = {"sha256": "ab12", "photo": "ann/1.jpg", "box": "0 0 1 1"}
    gallery = new(16)
    gallery.add(rows[:2], tags=[own | {"vault": "yes"}, {"photo": "mine", "vault": "yes"}])
    gallery.update([0, 1], tags={"site": "east"})
    assert gallery.lookup([0, 1]).tags == [own | {"site": "east"}, {"site": "east"}]
    gallery.update([0, 1], tags={"floor": 3, "box": None}, merge=True)
    assert gallery.lookup(1).tags == [{"site": "east", "floor": 3}]
    assert "box" not in gallery.lookup(0).tags[0]


def test_subjects_and_ids_come_in_pages(new, rows):
    gallery = new(16)
    gallery.add(rows[:30], subjects=[f"p{n % 7}" if n < 28 else None for n in range(30)])
    whole = gallery.subjects()
    assert sorted(whole) == [(f"p{n}", 4) for n in range(7)]
    assert gallery.subjects(limit=3) == whole[:3]
    assert gallery.find(["p1", "p0", "nobody"], after=1, limit=3).tolist() == [7, 8, 14]
    gallery.remove(subjects=whole[2][0])
    assert gallery.subjects(whole[2][0], 2) == whole[3:5]
    assert gallery.find().tolist() == gallery.ids.tolist()


def test_rename_and_merge(new, rows):
    gallery = new(16)
    gallery.add(rows[:4], list("abcd"), ["ann", "anne", "bo", "an"], tags={"site": "east"})
    with pytest.raises(fs.UnknownIdError, match="nobody"):
        gallery.rename(["bo", "nobody"], "ann")
    assert (gallery.rename(["anne", "an"], "ann"), gallery.rename("bo", "Bo ")) == (2, 1)
    assert dict(gallery.subjects()) == {"ann": 3, "Bo": 1}
    assert gallery.search(rows[1], per_subject=True, where={"site": "east"})[0].subjects == ["ann", "Bo"]
    assert gallery.check() == []


def test_remove_by_tag(new, rows):
    gallery = new(16)
    gallery.add(rows[:6], subjects=list("aabbcc"), tags={"age": np.arange(6)})
    with pytest.raises(fs.InputError, match="remove needs"):
        gallery.remove(where={})
    for subjects in None, "a":
        with pytest.raises(fs.UnknownIdError, match="no row has the tag 'aeg'"):
            gallery.remove(subjects=subjects, where={"age": {">": 0}, "aeg": {"!=": 1}})
    assert gallery.remove(5, "a", where={"age": {">": 0}}) == 2
    assert gallery.remove(where={"age": {"<=": 2}}) == 2
    assert gallery.ids.tolist() == [3, 4]


def test_a_search_by_a_key_that_no_row_has_draws_one_warning(rows, caplog):
    gallery = fs.Gallery(16)
    gallery.find(where={"banned": True})
    gallery.add(rows[:2], tags={"banned": np.array([True, False])})
    for value in True, False:
        assert gallery.identify(rows[0], max_distance=0.1, where={"baned": value}) is None
    assert caplog.messages == ["no row has the tag 'baned', so a filter matches nothing"]


@pytest.mark.parametrize("value", [None, "lobby"])
def test_a_merge_replaces_a_key_however_it_was_typed(rows, value):
    gallery = fs.Gallery(16)
    gallery.add(rows[0], tags={"site\u00a0": "vault", "floor": 3})
    gallery.update(0, tags={"site": value}, merge=True)
    assert gallery.lookup(0).tags == [{"floor": 3, "site": value} if value else {"floor": 3}]


def test_results_as_subjects_similarities_and_a_data_frame(rows):
    gallery = fs.Gallery(16)
    gallery.add(rows[:2], subjects=[2**60 + 1, None], tags=[{"site": "east", "id": 5}, {}])
    matches = gallery.search(rows[[0, 9, 1]], 2, max_distance=1e-9)
    assert matches.subjects.tolist() == [[2**60 + 1, None], [None, None], [None, None]]
    frame = matches.to_pandas()
    assert list(frame) == ["query", "rank", "id", "subject", "distance", "site", "tag.id"]
    assert frame.astype(object).where(frame.notna(), None).to_numpy().tolist() == [
        [0, 1, 0, 2**60 + 1, 0, "east", 5],
        [2, 1, 1, None, 0, None, None],
    ]
    assert gallery.search(rows[:2], 2).to_pandas()["rank"].tolist() == [1, 2, 1, 2]
    assert gallery.identify(rows[0], min_similarity=0.9).similarity == 1
    euclidean = fs.Gallery(16, metric="euclidean")
    euclidean.add(rows[0])
    with pytest.raises(fs.InputError, match="cosine"):
        _ = euclidean.identify(rows[0], max_distance=1).similarity


@pytest.mark.parametrize("named", [True, False])
def test_a_threshold_from_another_metric_draws_one_warning(caplog, named):
    faces = np.repeat(data.draw(40, 128, "dlib128"), 10, axis=0) * np.float32(1.4)  # dlib's usual norm
    subjects = np.arange(400) // 10 if named else None
    for metric, warnings in ("euclidean", 0), ("cosine", 1):
        gallery = fs.Gallery(128, metric=metric)
        gallery.add(faces, subjects=subjects)
        with caplog.at_level(logging.WARNING, "facesieve"):
            gallery.identify(faces[0], max_distance=0.6)
            gallery.identify(faces[1], max_distance=0.6)
        assert (
            caplog.text.count("admits 100% of this gallery's unrelated pairs")
            == len(caplog.records)
            == warnings
        )
