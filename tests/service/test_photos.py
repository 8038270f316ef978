"""Photos that the server embeds."""

import hashlib
import io
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import facesieve as fs
from facesieve.cli import run
from facesieve.client import Admin
from facesieve.photos import Pipeline
from facesieve.service.galleries import Galleries
from tests.photos import models
from tests.service.pictures import picture, thumbnail_model
from tests.service.servers import FULL, in_thread, metric, plain, running, send, wait_until

JPEG = {"content_type": "image/jpeg"}
FORM = {"content_type": "multipart/form-data; boundary=edge"}


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    return Pipeline.load(thumbnail_model(tmp_path_factory.mktemp("model")))


@pytest.fixture
def staff(tmp_path, pipeline):
    (tmp_path / "sites").mkdir()
    with running(Galleries(folders=[tmp_path / "sites"]), pipeline=pipeline, megapixels=1, queue=8) as server:
        yield Admin(server.url, FULL).create("staff")


def form(*photos, **fields):
    parts = [f'name="{name}"\r\n\r\n{text}'.encode() for name, text in fields.items()]
    parts += [b'name="photo"; filename="a.jpg"\r\n\r\n' + photo for photo in photos]
    return b"".join(b"--edge\r\nContent-Disposition: form-data; %b\r\n" % x for x in parts) + b"--edge--\r\n"


def test_a_body_a_form_and_the_client_all_give_the_pipelines_features(staff, pipeline, tmp_path):
    assert (staff.dim, staff.model) == (192, pipeline.embedder.model)
    digest = hashlib.sha256(picture(0)).hexdigest()
    added = send(f"{staff.url}/add?subject=Zo%C3%AB&tag=site=a&tag=site=b", picture(0), **JPEG)
    assert added == (200, {"ids": [digest], "boxes": [[0, 0, 1, 1]]})
    assert send(f"{staff.url}/add?id=b", form(picture(1), subject="李雷"), **FORM)[0] == 200
    (tmp_path / "c.jpg").write_bytes(picture(2))
    staff.add(tmp_path / "c.jpg", "c", "Cy", {"age": 30})

    features, _, subjects, tags = staff.lookup(staff.ids)
    assert np.array_equal(features.values, pipeline.features([picture(n) for n in range(3)]).values)
    assert subjects == ["Zoë", "李雷", "Cy"]
    assert tags[0] == {"site": ["a", "b"], "sha256": digest, "box": "0.0000 0.0000 1.0000 1.0000"}

    query, embedded = picture(0, take=1), pipeline.features(picture(0, take=1))
    match = staff.identify(embedded, min_similarity=0.5)
    assert match.subject == "Zoë"
    assert staff.identify(query, min_similarity=0.5) == staff.verify(query, "Zoë", max_distance=0.5) == match
    assert staff.identify(picture(9), min_similarity=0.5, face="all") == [None]
    assert plain(staff.search(query, 2)) == plain(staff.search(embedded, 2))
    for path, body, kind, field, expected in [
        ("identify?min_similarity=0.5&face=central", query, JPEG, "matches", [match._asdict()]),
        ("identify?min_similarity=0.5&where=age%3E1", query, JPEG, "matches", [None]),
        ("verify", form(query, subject="Zoë", max_distance=0.5), FORM, "match", match._asdict()),
    ]:
        assert send(f"{staff.url}/{path}", body, **kind)[1][field] == expected


def test_the_command_posts_a_folder_once_and_brings_nobody_back(staff, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FACESIEVE_TOKEN", FULL)
    for person, name in enumerate(("Ana", "Bo", "Cy")):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / "photos" / name / "1.jpg").write_bytes(picture(person) if person < 2 else b"damaged")

    def add(*options):
        return run(["add", staff.url, str(tmp_path / "photos"), *options]), capsys.readouterr().err

    status, said = add("--tag", "site=a")
    assert (status, "Added 2 rows" in said, "Cy/1.jpg: the photo: damaged" in said) == (1, True, True)
    (tmp_path / "photos/Cy/1.jpg").unlink()
    _, _, subjects, tags = staff.lookup(["Ana/1.jpg", "Bo/1.jpg"])
    assert (subjects, tags[0]["site"]) == (["Ana", "Bo"], "a")
    assert tags[0]["photo"] == str(tmp_path / "photos/Ana/1.jpg")
    assert "already holds 2" in add()[1]
    staff.remove(subjects="Bo")
    assert "--include-erased" in add("--replace")[1]
    assert staff.ids.tolist() == ["Ana/1.jpg"]
    assert (add("--include-erased")[0], len(staff)) == (0, 2)


def test_text_follows_the_gallerys_integers(staff, pipeline):
    staff.add(pipeline.features(picture(0)), 5, 7)
    assert send(f"{staff.url}/add?subject=8", picture(1), **JPEG)[1]["ids"] == [6]
    answer = send(f"{staff.url}/verify?subject=8&max_distance=0.5", picture(1, 1), **JPEG)[1]
    assert answer["match"]["subject"] == 8


def test_bad_photos_name_their_cause(staff):
    for path, body, kind, status, cause in [
        ("add", picture(0)[:300], JPEG, 422, "damaged"),
        ("add", b"", JPEG, 422, "photo"),
        ("add", b"/etc/passwd", JPEG, 422, "not a photo"),
        ("add", picture(0, side=1001), JPEG, 413, "--max-megapixels"),
        ("add?face=all&subject=ana", picture(0), JPEG, 422, "everyone"),
        ("add?face=best", picture(0), JPEG, 422, "face"),
        ("add", form(picture(0), picture(1)), FORM, 422, "one file"),
        ("add", form(subject="ana"), FORM, 422, "one file"),
        ("add", form(picture(0)), {"content_type": "multipart/form-data"}, 422, "one file"),
        ("identify?max_distnce=1", picture(0), JPEG, 422, "max_distnce"),
        ("identify", picture(0), JPEG, 422, "max_distance"),
    ]:
        found, answer = send(f"{staff.url}/{path}", body, **kind)
        assert (found, cause in answer["message"]) == (status, True), answer
    assert len(staff) == 0


def test_a_large_photo_gives_the_same_feature(pipeline):
    gallery, photo = fs.Gallery(192), picture(0, side=2100)
    with in_thread(gallery, pipeline=pipeline) as url:
        fs.connect(url, FULL).add(photo, 1)
    assert np.array_equal(gallery.get(1).values, pipeline.features(photo).values)


def test_no_options_and_no_damaged_form_fail_the_server(staff):
    chance = random.Random(0)
    names = "k subject subjects id ids tag where face replace per_subject max_distance features %FF".split()  # noqa: SIM905
    values = [
        "",
        "0",
        "-1",
        "7",
        "9" * 19,
        "nan",
        "1e999",
        "null",
        "true",
        "all",
        "a=b",
        "a%3E1",
        "%00",
        "%C3",
    ]
    statuses = set()
    for _ in range(300):
        query = "&".join(
            f"{chance.choice(names)}={chance.choice(values)}" for _ in range(chance.randrange(4))
        )
        body = bytearray(form(picture(0), replace="true")[:: chance.choice([1, 1, 1, -1])])
        body[chance.randrange(160)] = chance.randrange(256)
        sent, kind = chance.choice([(picture(0), JPEG), (bytes(body), FORM)])
        path = chance.choice(["add", "search", "identify", "verify"])
        statuses.add(send(f"{staff.url}/{path}?{query}", sent, **kind)[0])
    assert {200, 422} <= statuses <= {200, 404, 422}


@pytest.mark.parametrize(("model", "cause"), [(None, "no model"), ("other", "come from other")])
def test_a_photo_never_meets_another_models_features(pipeline, model, cause):
    gallery = fs.Gallery(192, model=model)
    gallery.add(np.ones(192, "f4"))
    with in_thread(gallery, pipeline=pipeline) as url, pytest.raises(fs.InputError, match=cause):
        fs.connect(url, FULL).identify(picture(0), max_distance=2)


def test_searches_go_on_while_photos_are_embedded(staff, pipeline, monkeypatch):
    staff.add(np.ones(192, "f4"))
    entered, leave, embed = threading.Event(), threading.Event(), pipeline.embedder.embed

    def slow(crops):
        entered.set()
        assert leave.wait(30)
        return embed(crops)

    monkeypatch.setattr(pipeline.embedder, "embed", slow)
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(staff.search, picture(0)) for _ in range(8)]
        try:
            assert entered.wait(30)
            wait_until(lambda: metric(staff.url, "facesieve_requests_in_hand") == 8)  # their queue is full
            assert staff.search(np.ones(192)).counts.tolist() == [1]
        finally:
            leave.set()
    assert all(len(job.result()) == 1 for job in jobs)


def test_two_real_faces(shared_data):
    pair, file = Image.new("RGB", (500, 250)), io.BytesIO()
    for place, name in enumerate(("p0100", "p0173")):
        pair.paste(Image.open(shared_data / "lfw" / name / "2.jpg").resize((250, 250)), (250 * place, 0))
    pair.save(file, "JPEG")
    with in_thread(fs.Gallery(512), pipeline=Pipeline.load(models.folder())) as url:
        remote = fs.connect(url, FULL)
        remote.add(shared_data / "lfw/p0173/1.jpg", subjects="Bo")
        with pytest.raises(fs.InputError, match="2 faces"):
            remote.identify(file.getvalue(), min_similarity=0.4)
        left, right = remote.identify(file.getvalue(), min_similarity=0.4, face="all")
        assert (left, right.subject) == (None, "Bo")
        assert remote.add(file.getvalue(), "pair", face="all").tolist() == ["pair#1", "pair#2"]
