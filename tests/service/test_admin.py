"""Galleries that come and go, and the audit log."""

import json
import shutil

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli import run
from facesieve.client import Admin
from facesieve.service.galleries import Galleries
from tests.service.servers import FULL, SEARCH, metric, running, send

ROWS = np.random.default_rng(0).normal(size=(6, 8))
PEOPLE = ["Ana Lee", "Ana Lee", "Bo Chen", "Cy Diaz", "Di Evans", "Ed Fox"]


@pytest.fixture
def server(tmp_path):
    with running(Galleries(folders=[tmp_path])) as server, Admin(server.url, FULL) as server.admin:
        yield server


def test_galleries_come_and_go_with_no_restart(server, tmp_path):
    with server.admin.create("北-1", 8, "float16", metric="euclidean") as north:
        north.add(ROWS)
        assert (north.dtype, north.metric, north.search(ROWS[2], 1).ids[0, 0]) == ("float16", "euclidean", 2)
        with pytest.raises(fs.InputError, match="already"):
            server.admin.create("北-1", 4)
        with fs.Gallery.create(tmp_path / "south", 8) as south:  # as `facesieve add` would
            south.add(ROWS[:2])
        assert (server.admin.galleries(), len(server.admin.gallery("south"))) == (["south", "北-1"], 2)
        assert metric(server.url, "facesieve_rows") == 8

        for path, body in (("south?subject=ana", None), ("south", {"subjects": "ana"})):
            assert send(f"{server.url}/galleries/{path}", body, method="DELETE")[0] == 422
        server.admin.delete("北-1")
        assert [path.name for path in tmp_path.iterdir()] == ["south"]
        assert metric(server.url, "facesieve_rows") == 2
        with pytest.raises(fs.InputError, match="no such gallery"):
            north.search(ROWS[0])
    assert len(server.admin.create("北-1", 4)) == 0


@pytest.mark.parametrize("name", ["..", ".", "%2E%2E%2Fbeside", "..%5Cbeside", ".hidden", "a%00", "x" * 300])
def test_a_name_cannot_lead_out_of_the_folder(tmp_path, name):
    fs.Gallery.create(tmp_path / "beside", 8).close()
    (tmp_path / "sites").mkdir()
    before = sorted(tmp_path.rglob("*"))
    with running(Galleries(folders=[tmp_path / "sites"])) as server:
        for method in ("PUT", "GET", "DELETE"):
            body = {"dim": 8} if method == "PUT" else None
            assert send(f"{server.url}/galleries/{name}", body, method=method)[0] in (404, 422)
    assert sorted(tmp_path.rglob("*")) == before


def test_only_a_writable_served_folder_changes(tmp_path):
    fs.Gallery.create(tmp_path / "g", 8).close()
    for galleries in (Galleries(folders=[tmp_path / "g"]), Galleries(folders=[tmp_path], readonly=True)):
        with running(galleries) as server:
            assert send(f"{server.url}/galleries/new", {"dim": 8}, method="PUT")[0] == 409
            assert send(f"{server.url}/galleries/g", method="DELETE")[0] == 409
    assert [path.name for path in tmp_path.iterdir()] == ["g"]


@pytest.mark.parametrize("asked_first", ["ready", "identify"])
def test_a_replaced_folder_is_followed_and_a_missing_one_is_not_ready(tmp_path, asked_first):
    folder = tmp_path / "g"
    with fs.Gallery.create(folder, 8) as gallery:
        gallery.add(ROWS, subjects=PEOPLE)
        gallery.save(tmp_path / "backup")
    with running(Galleries(folders=[folder])) as server:
        remote = fs.connect(f"{server.url}/galleries/g", FULL)
        assert remote.identify(ROWS[2], max_distance=0.01)
        shutil.rmtree(folder)
        (tmp_path / "backup").rename(folder)
        assert run(["remove", str(folder), "--subject", "Bo Chen"]) == 0
        if asked_first == "identify":
            with pytest.raises(fs.StorageError, match="replaced"):
                remote.identify(ROWS[2], max_distance=0.01)
        assert send(f"{server.url}/ready")[0] == 200
        assert [bool(each) for each in remote.identify(ROWS[1:3], max_distance=0.01)] == [True, False]
        shutil.rmtree(folder)
        assert send(f"{server.url}/ready")[0] == 503


def test_the_log_says_who_did_what_to_whom_and_names_nobody(server, capsys):
    staff = server.admin.create("staff", 8)
    with fs.connect(staff.url, server.admin.add_token("desk", "write", "staff")) as desk:
        desk.add(ROWS, subjects=PEOPLE, tags=[{"badge": f"B{row}"} for row in range(6)])
        desk.search(ROWS)
        desk.lookup([0])
        desk.rename("Bo Chen", "Bo Chan")
        desk.update([5], subjects="Ana Lee")
        desk.add(ROWS[4], 4, "Flo Gray", replace=True)
        desk.remove(ids=1)
        desk.remove(where={"badge": "B3"})
    staff.remove(subjects="Bo Chan")
    server.admin.delete("staff")

    def story(subject):
        return [f"{x['token']} {x['operation']} {x.get('rows')}" for x in server.admin.audit(subject)]

    first, last = "desk add 6", "admin delete None"
    assert story("Ana\u00a0Lee ") == [first, "desk get 1", "desk update 1", "desk remove 1", last]
    assert story("Bo Chan") == ["desk rename 1", "admin remove 1", last]
    assert story("Cy Diaz") == [first, "desk remove 1", last]
    assert story("Di Evans") == [first, "desk add 1", last]
    assert story("Ed Fox") == [first, "desk update 1", last]
    assert story("Nobody") == []

    text = server.service.audit.path.read_text()
    assert not any(word in text for word in [*" ".join(PEOPLE).split(), "B3", "badge", "search"])
    assert {json.loads(line)["outcome"] for line in text.splitlines()} == {"done"}
    options = ["--token-dir", str(server.service.tokens.folder), "--format", "json"]
    assert run(["audit", "--subject", "Cy Diaz", *options]) == 0
    assert [each["operation"] for each in json.loads(capsys.readouterr().out)] == ["add", "remove", "delete"]


def test_an_erasure_that_ends_in_an_error_is_in_its_subjects_story(server, tmp_path):
    with fs.Gallery.create(tmp_path / "staff", 8) as staff:
        staff.add(ROWS, subjects=PEOPLE)
    (text,) = (tmp_path / "staff").glob("text-*")
    text.write_bytes(text.read_bytes().replace(b"Ed Fox", b"Ed Fix"))
    with pytest.raises(fs.StorageError, match="2 rows were erased"):
        server.admin.gallery("staff").remove(subjects="Ana Lee")
    assert [(x["operation"], x["outcome"]) for x in server.admin.audit("Ana Lee")] == [("remove", "failed")]


def test_refusals_are_logged_and_repeats_only_counted(server):
    url = server.admin.create("staff", 8).url
    for number in range(30):
        assert send(f"{url}/remove", {"ids": 1}, SEARCH)[0] == 403
        assert send(f"{server.url}/galleries/secret{number}/info", token=f"guess{number}")[0] == 401
    assert send(f"{url}/remove", {"subjects": "ana"})[0] == 404
    fields = "token", "gallery", "operation", "outcome", "repeats"
    assert [tuple(map(entry.get, fields)) for entry in server.admin.audit()[1:]] == [
        ("reader", "staff", "remove", "refused", None),
        (None, None, "info", "refused", None),
        ("admin", "staff", "remove", "failed", None),
        ("reader", "staff", "remove", "refused", 29),
        (None, None, "info", "refused", 29),
    ]


def test_the_log_comes_in_pages_and_only_for_the_tokens_galleries(server):
    for name in ("north", "south", "east"):
        server.admin.create(name, 8)
    first = send(f"{server.url}/audit?limit=2")[1]
    second = send(f"{server.url}/audit?limit=2&after={first['next']}")[1]
    assert [each["gallery"] for each in first["entries"] + second["entries"]] == ["north", "south", "east"]
    assert second["next"] is None
    local = Admin(server.url, server.admin.add_token("local", "admin", "south"))
    assert [each["gallery"] for each in local.audit()] == ["south"]


def test_nothing_is_written_or_exported_while_the_log_cannot_be(server):
    staff = server.admin.create("staff", 8)
    staff.add(ROWS)
    log = server.service.audit.path
    log.unlink()
    log.mkdir()
    for call in (lambda: staff.remove(0), lambda: staff.get(0)):
        with pytest.raises(fs.StorageError, match="audit log"):
            call()
    assert staff.search(ROWS[0], 1).ids[0, 0] == 0
    shutil.rmtree(log)
    assert staff.remove(0) == 1
    assert len(server.admin.audit()) == 1
