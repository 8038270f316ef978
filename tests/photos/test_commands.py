import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facesieve import Gallery, connect, read_features
from facesieve.photos import Pipeline, enrol, pipeline, read_picture
from tests.photos import models
from tests.service.servers import FULL, SEARCH, in_thread


def side_by_side(path, *photos):
    Image.fromarray(np.hstack([read_picture(photo) for photo in photos])).save(path)


def subjects(folder):
    with Gallery.open(folder) as gallery:
        return dict(zip(gallery.ids, gallery.lookup(gallery.ids).subjects, strict=True))


def test_photos_are_enrolled_and_found(command, staff, lfw, tmp_path):
    assert command("add", "g", staff, "--tag", "site=north")[0] == 0
    assert subjects("g") == {"Ana/1.jpg": "Ana", "Zoë/1.jpg": "Zoë", "李雷/1.jpg": "李雷"}
    side_by_side("group.png", lfw[1] / "2.jpg", lfw[3] / "2.jpg", lfw[0] / "2.jpg")
    for gallery, where in (("g", ["--where", "site=north"]), (staff, [])):
        status, rows, _ = command("identify", gallery, "group.png", "--min-similarity", 0.4, *where)
        named = [(row["query"], row["subject"]) for row in rows]
        assert (status, named) == (
            0,
            [("group.png#1", "李雷"), ("group.png#2", None), ("group.png#3", "Ana")],
        )
    _, rows, _ = command("search", "g", lfw[2], "-k", 1)
    assert [row["subject"] for row in rows] == ["Zoë"] * 4
    (same,), (other,) = (command("compare", lfw[0] / "1.jpg", person / "2.jpg")[1] for person in lfw[:2])
    assert same["distance"] < 0.6 < other["distance"]


def test_embed_writes_what_add_would_store(command, staff):
    assert command("embed", staff, "-o", "staff.npz")[0] == command("add", "g", staff)[0] == 0
    features, ids, names, tags = read_features("staff.npz")
    with Gallery.open("g") as gallery:
        stored = gallery.lookup(ids)
    assert np.array_equal(stored.features.values, features.values)
    assert (stored.features.model, stored.subjects, stored.tags) == (features.model, names, tags)


def test_photos_are_evaluated_and_deduplicated_with_no_gallery(command, staff, lfw):
    shutil.copy(lfw[0] / "2.jpg", staff / "Ana")
    status, rows, err = command("evaluate", staff, "--format", "jsonl")
    assert (status, [row["as_given"] for row in rows]) == (0, [1, None, None])
    assert "There is no threshold for 4 faces" in err
    _, rows, _ = command("dedupe", staff, "--max-distance", 0.6, "--format", "jsonl")
    assert [(row["a"], row["b"]) for row in rows] == [("Ana/1.jpg", "Ana/2.jpg")]


def test_bad_photos_are_named_and_the_rest_enrolled(command, staff, lfw):
    side_by_side(staff / "Ana" / "two.jpg", lfw[3] / "1.jpg", lfw[0] / "2.jpg")
    Image.new("RGB", (300, 200), "teal").save(staff / "Ana" / "wall.png")
    Image.new("RGB", (1, 900)).save(staff / "Ana" / "line.png")
    (staff / "Ana" / "torn.jpg").write_bytes((lfw[0] / "2.jpg").read_bytes()[:5000])
    (staff / "Ana" / "gone.jpg").symlink_to("nowhere")
    shutil.copy(lfw[0] / "2.jpg", staff / "Ana" / os.fsdecode(b"caf\xe9.jpg"))
    status, _, err = command("add", "g", staff)
    assert status == 1
    for line in (
        "two.jpg: 2 faces",
        "wall.png: no face",
        "line.png: no face",
        "torn.jpg: damaged",
        "gone.jpg: No such",
        "not UTF-8",
        "6 of the photos",
    ):
        assert line in err
    assert len(subjects("g")) == 3
    status, _, err = command("add", "h", staff / "Ana" / "two.jpg", "--subject", "Ana")
    assert (status, err.count("\n"), Gallery.exists("h")) == (2, 1, False)
    assert command("compare", staff / "Ana", lfw[0] / "1.jpg")[:2] == (2, [])


@pytest.mark.parametrize(("face", "wanted"), [("largest", [0]), ("central", [1]), ("all", [0, 1])])
def test_a_face_can_be_chosen(face, wanted, command, lfw, pipeline, tmp_path):
    page = Image.new("RGB", (1000, 400))
    page.paste(Image.open(lfw[0] / "1.jpg").resize((380, 380)))
    page.paste(Image.open(lfw[1] / "1.jpg"), (390, 80))
    (tmp_path / "in" / "Ana").mkdir(parents=True)
    page.save("in/Ana/pair.png")
    assert command("add", "g", "in", "--face", face)[0] == 0
    assert set(subjects("g").values()) == {None if face == "all" else "Ana"}
    with Gallery.open("g") as gallery:
        matches = gallery.search(
            pipeline.features([person / "1.jpg" for person in lfw[:2]]), max_distance=0.2
        )
    assert np.flatnonzero(matches.counts).tolist() == wanted


def test_an_interrupted_enrolment_resumes(command, staff, monkeypatch):
    read, stop = [], ["李雷"]

    def reading(path, max_pixels):
        if Path(path).parent.name in stop:
            raise KeyboardInterrupt
        read.append(Path(path).parent.name)
        return read_picture(path, max_pixels)

    monkeypatch.setattr(enrol, "_CHUNK", 1)
    monkeypatch.setattr(pipeline, "read_picture", reading)
    assert command("add", "g", staff)[0] == 130
    assert len(subjects("g")) == 2
    stop.clear()
    for _ in range(2):
        assert command("add", "g", staff)[0] == 0
    assert sorted(read) == sorted(subjects("g").values()) == ["Ana", "Zoë", "李雷"]


def test_a_different_photo_under_a_held_id_is_never_passed_over(command, staff, lfw):
    command("add", "g", staff)
    shutil.copy(lfw[3] / "1.jpg", staff / "Ana")
    status, _, err = command("add", "g", staff)
    assert status == 1
    assert "a different photo as Ana/1.jpg" in err
    assert command("add", "g", staff, "--replace")[0] == 0
    assert command("identify", "g", lfw[3] / "2.jpg", "--max-distance", 0.6)[1][0]["subject"] == "Ana"
    assert "would share the id 1.jpg" in command("add", "g", staff / "Ana", staff / "Zoë")[2]
    assert "get no subject" in command("add", "h", staff / "Ana")[2]
    assert "--subject NAME keeps the two apart" in command("add", "h", staff / "Zoë")[2]


def test_replacing_a_photo_leaves_none_of_its_old_faces(command, lfw):
    def held_after(people, *options):
        side_by_side("a#1.png", *(person / "1.jpg" for person in lfw[:people]))
        assert command("add", "g", "a#1.png", "--face", "all", *options)[0] == 0
        return sorted(subjects("g").keys() - {"1.jpg"})

    command("add", "g", lfw[0] / "1.jpg")
    assert held_after(4) == ["a#1.png#1", "a#1.png#2", "a#1.png#3", "a#1.png#4"]
    command("remove", "g", "--id", "a#1.png#1", "--id", "a#1.png#3")
    assert held_after(4) == ["a#1.png#2", "a#1.png#4"]  # erased faces do not come back
    assert held_after(2, "--replace") == ["a#1.png#1", "a#1.png#2"]
    assert held_after(1, "--replace") == ["a#1.png"]
    assert held_after(2, "--replace") == ["a#1.png#1", "a#1.png#2"]
    assert "1.jpg" in subjects("g")


def test_a_tag_reaches_photos_that_are_enrolled_already(command, staff):
    command("add", "g", staff, "--tag", "site=north", "--tag", "floor=2")
    with Gallery.open("g") as gallery:
        before = gallery.lookup(gallery.ids).tags
        assert command("add", "g", staff, "--tag", "site=south")[0] == 0
        assert gallery.lookup(gallery.ids).tags == [tags | {"site": "south"} for tags in before]


@pytest.mark.parametrize("folders", [("all/Ana", "all/Bo"), ("train/Ana", "test/Bo")])
def test_a_folder_of_people_is_not_taken_for_a_person(folders, command, lfw):
    for folder, person in zip(folders, lfw, strict=False):
        Path("in", folder).mkdir(parents=True)
        shutil.copy(person / "1.jpg", Path("in", folder))
    status, _, err = command("add", "g", "in")
    assert (status, "may be a folder of people" in err, Gallery.exists("g")) == (2, True, False)
    (row,) = command("identify", "in", lfw[0] / "2.jpg", "--max-distance", 0.6)[1]
    assert (row["subject"], row["id"]) == (None, f"{folders[0]}/1.jpg")
    assert command("add", "g", "in", "--subject", "Ana")[0] == 0


def test_a_persons_albums_are_theirs(command, lfw):
    for folder, photo in (("Ana/2020", "1.jpg"), ("Ana/2021", "2.jpg"), ("Bo/2020", "3.jpg")):
        Path("in", folder).mkdir(parents=True)
        shutil.copy(lfw[0] / photo, Path("in", folder))
    assert command("add", "g", "in")[0] == 0
    assert list(subjects("g").values()) == ["Ana", "Ana", "Bo"]


def test_another_model_is_refused(command, staff, tmp_path, monkeypatch):
    command("add", "g", staff)
    other = shutil.copytree(models.folder(), tmp_path / "other")
    embedder = models.DESCRIPTION["embedder"] | {"channels": "bgr"}
    (other / "model.json").write_text(json.dumps(models.DESCRIPTION | {"embedder": embedder}))
    for verb in ("add", "search"):
        status, rows, err = command(verb, "g", staff, "--model", other)
        assert (status, rows) == (2, [])
        assert "features come from mbf512@" in err
    monkeypatch.delenv("FACESIEVE_MODEL")
    assert "name that model with --model" in command("search", "g", staff)[2]


def test_features_of_an_unnamed_model_need_the_users_word(command, staff):
    np.save("old.npy", np.eye(512, dtype="f4")[:3])
    command("add", "g", "old.npy")
    for verb, gallery in (("search", "old.npy"), ("search", "g"), ("add", "g")):
        status, rows, err = command(verb, gallery, staff)
        assert (status, rows, "name no model" in err) == (2, [], True)
    assert command("search", "g", staff, "--model", models.folder())[0] == 0


def test_photos_are_enrolled_and_found_behind_the_service(command, staff, lfw, monkeypatch):
    command("add", "g", staff / "Ana", "--subject", "Ana")
    with Gallery.open("g") as gallery, in_thread(gallery) as url:
        assert command("add", "g", staff)[0] == 0
        monkeypatch.setenv("FACESIEVE_TOKEN", SEARCH)
        _, rows, _ = command("identify", url, lfw[2] / "2.jpg", "--max-distance", 0.6)
        assert [row["subject"] for row in rows] == ["Zoë"]
        with connect(url, SEARCH) as remote:
            assert remote.identify(Pipeline.load().features(lfw[3] / "1.jpg"), max_distance=0.6) is None
        monkeypatch.setenv("FACESIEVE_TOKEN", FULL)
        assert command("search", url, lfw[0] / "2.jpg", "--sheet", "sheet.png")[1][0]["subject"] == "Ana"
        assert command("add", url, staff)[0] == command("evaluate", url)[0] == 2
        assert not Path("http:").exists()


def test_the_sheet_shows_each_query_beside_its_matches(command, staff, lfw, tmp_path):
    Image.open(staff / "Ana" / "1.jpg").save("query.png")
    Image.open("query.png").rotate(90).save(staff / "Ana" / "1.jpg", "PNG")  # it must be drawn upright
    command("add", "g", staff)
    shutil.copy(lfw[3] / "1.jpg", staff / "Zoë")  # a photo that has changed must not be shown as the match
    _, rows, _ = command("search", "g", "query.png", "--sheet", "sheet.png")
    page = read_picture("sheet.png")
    query, *tiles = (page[12:156, left : left + 144] for left in (12, 180, 336, 492))
    tiles = {row["subject"]: tile for row, tile in zip(rows, tiles, strict=True)}
    assert np.array_equal(tiles["Ana"], query)
    assert tiles["Zoë"].std() < 20 < tiles["李雷"].std()
    assert stat.S_IMODE((tmp_path / "sheet.png").stat().st_mode) == 0o600
    assert command("search", "g", "query.png", "--sheet", "sheet.png")[:2] == (2, [])
    assert command("compare", "query.png", staff / "Ana" / "1.jpg", "--sheet", "sheet.png", "--force")[0] == 0
    assert np.array_equal(read_picture("sheet.png")[12:156, 180:324], query)


def test_rank_one_from_orl_photos(pipeline, shared_data):
    people = sorted((shared_data / "orl").glob("s*"))
    gallery = Gallery(512)
    gallery.add(pipeline.features([person / "1.pgm" for person in people]))
    matches = gallery.search(pipeline.features([person / "7.pgm" for person in people]), 1)
    assert matches.ids[:, 0].tolist() == list(range(40))
