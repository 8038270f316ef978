"""The HTTP interface as callers in other languages meet it."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import facesieve as fs
from facesieve.service.galleries import Galleries
from facesieve.service.limits import Limits
from facesieve.service.operations import OPERATIONS
from tests.service.servers import (
    FULL,
    SEARCH,
    GatedEngine,
    in_thread,
    metric,
    root,
    running,
    send,
    wait_until,
)

ROWS = np.random.default_rng(0).normal(size=(60, 8)).astype(np.float32)
Q = ROWS[3].tolist()
BY_NAME = {each.name: each for each in OPERATIONS.values()}
BINARY = {"content_type": "application/octet-stream"}


@pytest.fixture
def gallery():
    gallery = fs.Gallery(8, engine=GatedEngine())
    gallery.add(ROWS, subjects=[f"p{i // 2}" for i in range(60)], tags={"site": "a"})
    return gallery


@pytest.fixture
def url(gallery):
    with in_thread(gallery, body_mib=1, batch=100, k=50, hits=200) as url:
        yield url


def test_json_answers_are_the_librarys_and_are_as_documented(gallery, url):
    def ask(name, body=None):
        status, answer = send(f"{url}/{name}", body)
        assert status == 200, answer
        BY_NAME[name].gives.model_validate(answer, strict=True)
        return answer

    expected, (found,) = gallery.search(Q)[0], ask("search", {"features": Q})["results"]
    assert (found["ids"], found["distances"]) == (expected.ids.tolist(), expected.distances.tolist())
    match = gallery.identify(Q, max_distance=0.01)._asdict()
    asked = {"features": [Q, [1] * 8], "min_similarity": 0.99}
    assert ask("identify", asked) == {"matches": [match, None]}
    for subject, answer in (("p1", match), ("p2", None)):
        assert ask("verify", {"features": Q, "subject": subject, "max_distance": 0.01}) == {"match": answer}
    assert ask("compare", {"a": Q, "b": ROWS.tolist()})["distances"] == fs.compare(Q, ROWS).tolist()

    rows = ask("get", {"ids": [5, 2]})
    assert rows["features"]["values"] == ROWS[[5, 2]].tolist()
    assert ask("add", rows | {"ids": [70, 71]}) == {"ids": [70, 71]}
    assert ask("get", {"ids": [70, 71]}) == rows | {"ids": [70, 71]}
    assert ask("add", {"features": {"values": [1 / 3] * 8, "dtype": "float32"}}) == {"ids": [72]}
    ask("update", {"ids": 72, "subjects": "p0"})
    assert ask("remove", {"subjects": "p0"}) == {"removed": 3}
    assert ask("contains", {"id": 72}) == {"found": False}
    assert ask("ids") == {"ids": gallery.ids.tolist(), "next": None}
    more = {"erased_until": gallery.erased_until, "limits": Limits(1, 100, 50, 200)._asdict()}
    assert ask("info") == gallery.info()._asdict() | more
    assert send(f"{root(url)}/galleries") == (200, ["g"])


def test_int8_gives_the_same_answer_as_json_and_as_records(gallery, url):
    query = fs.quantize(ROWS[:2], "int8")
    text = {"values": query.values.tolist(), "dtype": "int8", "scale": query.scale.tolist()}
    line = json.dumps({"features": {"shape": [2, 8], "dtype": "int8", "scalars": 1}}).encode()
    for _, answer in (
        send(f"{url}/search", {"features": text}),
        send(f"{url}/search", line + b"\n" + query.to_bytes(), **BINARY),
    ):
        assert [each["distances"] for each in answer["results"]] == gallery.search(query).distances.tolist()


def test_a_float32_gallery_takes_its_numbers_as_they_are_printed(gallery, url):
    printed = [float(str(value)) for value in ROWS[0]]
    assert printed != ROWS[0].tolist()
    assert send(f"{url}/add", {"features": [printed, ROWS[1].tolist()]}) == (200, {"ids": [60, 61]})
    assert np.array_equal(gallery.get([60, 61]).values, ROWS[:2])
    status, answer = send(f"{url}/add", {"features": [1 / 3] * 8})
    assert (status, "precision" in answer["message"]) == (422, True)


def test_pages_and_one_persons_rows(gallery, url):
    def pages(path, field):
        after, found = "", []
        for _ in range(100):
            page = send(f"{url}/{path}{after}")[1]
            found.append(page[field])
            if page["next"] is None:
                return found
            after = f"&after={page['next']}"
        raise AssertionError

    assert pages("ids?limit=20", "ids") == np.arange(60).reshape(3, 20).tolist()
    listed = [tuple(each.values()) for page in pages("subjects?limit=7", "subjects") for each in page]
    assert listed == gallery.subjects()
    gallery.update([5], tags={"age": 30})
    assert pages("ids?where=age%3E%3D18", "ids") == [[5]]
    rows = {"ids": [4, 5], "subjects": ["p2"] * 2, "tags": [{"site": "a"}, {"age": 30}], "next": None}
    assert send(f"{url}/rows?subject=p2") == (200, rows)
    gallery.add(np.tile(ROWS, (3, 1)))
    assert send(f"{url}/ids")[0] == 422  # never a part of them, silently


def test_a_misspelt_subject_erases_nobody(gallery, url):
    status, answer = send(f"{url}/remove", {"subjects": ["p1", "p-2"], "ids": [9]})
    assert (status, "nothing was erased" in answer["message"], len(gallery)) == (404, True, 60)


def test_bad_requests_name_their_cause_and_no_values(gallery, url):
    mark, shaped = [0.123456] * 8, b'{"features": {"shape": [8], "dtype": "int8"}}\n'
    for name, body, status, cause in [
        ("search", {"features": mark, "max_distnce": 1}, 422, "max_distnce"),
        ("search", {"features": [*mark, "x"]}, 422, "features.values.8"),
        ("search", {"features": [mark, mark[1:]]}, 422, "one length"),
        ("search", {"features": {"values": mark, "dtype": "int8"}}, 422, "whole numbers"),
        ("search", {"features": mark, "k": mark}, 422, "k: "),
        ("search", {"features": mark, "where": {"a": mark[:0], "b": [mark]}}, 422, "'b'"),
        ("search", json.dumps({"features": mark})[:-1], 422, "not JSON"),
        ("search", b"\xff\xd8\xff\xe0", 422, "image/jpeg"),
        ("search", b"{}\n\xff\xd8\xff\xe0", 415, "--model"),
        ("search", {}, 422, "features"),
        ("search", {"features": mark, "face": "one"}, 422, "only for a photo"),
        ("search?max_distance=0.1", {"features": mark}, 422, "go in the JSON"),
        ("ids?limt=1", None, 422, "limt"),
        ("ids?limit=1&limit=2", None, 422, "more than once"),
        ("ids?limit=201", None, 422, "--max-hits"),
        ("", None, 404, "/docs"),
        ("search", None, 405, "POST"),
        ("search", shaped + bytes(127), 422, "128 bytes"),
        ("search", shaped + bytes(129), 422, "1 bytes follow"),
        ("identify", {"features": mark}, 422, "max_distance"),
        ("verify", {"features": mark, "subject": "x", "max_distance": 1}, 404, "no subject"),
        ("verify", {"features": mark, "subject": None, "max_distance": 1}, 422, "subject"),
        ("verify", {"features": [mark, mark], "subject": "p0", "max_distance": 1}, 422, "one query"),
        ("search", {"features": mark, "k": 51}, 422, "--max-k"),
        ("search", {"features": [mark] * 5, "k": 41}, 422, "--max-hits"),
        ("search", {"features": [mark] * 101, "k": 1}, 422, "--max-batch"),
        ("search", shaped.replace(b"[8]", b"[101, 8]"), 422, "--max-batch"),
        ("search", {"features": mark, "where": dict.fromkeys(map(str, range(17)), 1)}, 422, "16 keys"),
        ("get", {"ids": [0] * 101}, 422, "--max-batch"),
        ("add", {"features": [Q] * 100, "tags": {"a": "x" * 20_000}}, 413, "labels"),
        ("search", bytes(1 << 20 | 1), 413, "1 MiB"),
        ("search", iter([bytes(1 << 19)] * 3), 413, "1 MiB"),
    ]:
        found, answer = send(f"{url}/{name}", body, **(BINARY if isinstance(body, bytes) else {}))
        assert found == status, answer
        assert cause in answer["message"]
        assert "123456" not in str(answer)
    assert gallery.engine.batches == []
    assert send(f"{url}/add", b"", content_length=str(1 << 40))[0] == 413  # before any of it is sent


def test_a_range_search_is_whole_or_refused(gallery, url):
    edge = gallery.search(Q, 51).distances[0]
    with fs.connect(url, SEARCH) as remote:
        assert remote.search([Q] * 4, None, max_distance=edge[49]).counts.tolist() == [50] * 4
        with pytest.raises(fs.InputError, match=r"query 0 .*--max-k"):
            remote.search(Q, None, max_distance=edge[50])
        with pytest.raises(fs.InputError, match="--max-hits"):
            remote.search([Q] * 100, None, max_distance=edge[49])
    assert gallery.engine.batches[-2:] == [1, 48]  # it stopped after its first slice


def test_a_failed_engine_shows_in_readiness_until_it_works(gallery, url):
    gallery.engine.fault = fs.EngineError("the card hung")
    with fs.connect(url, SEARCH) as remote, pytest.raises(fs.EngineError, match="the card hung"):
        remote.search(Q)
    assert [send(f"{root(url)}/{path}")[0] for path in ("ready", "health")] == [503, 200]
    assert metric(url, "facesieve_requests_total", status="503") == 1
    gallery.engine.fault = None
    assert send(f"{root(url)}/ready")[0] == 200


def test_a_search_that_hangs_shows_in_readiness(gallery, url, monkeypatch):
    monkeypatch.setattr("facesieve.service.call.READY_SECONDS", 0.05)
    gallery.engine.open.clear()
    try:
        assert [send(f"{root(url)}/ready")[0] for _ in range(3)] == [503] * 3
        assert len(gallery.engine.batches) <= 1
    finally:
        gallery.engine.open.set()
    wait_until(lambda: send(f"{root(url)}/ready")[0] == 200)


def test_the_api_page_needs_no_other_server(url):
    links = re.findall(r'(?:src|href)="([^"]+)"', send(f"{root(url)}/docs", token=None)[1].decode())
    assert len(links) >= 2
    for link in links:
        assert link.startswith("/")
        assert send(root(url) + link, token=None)[0] == 200


def test_the_api_pages_examples_work(tmp_path):
    operations = [each for each in OPERATIONS.values() if each.takes and each.method != "GET"]
    with running(Galleries(folders=[tmp_path])) as server:
        document = send(f"{server.url}/openapi.json", token=None)[1]
        for number, each in enumerate(operations):
            body = document["paths"][each.path][each.method.lower()]["requestBody"]
            with fs.Gallery.create(tmp_path / f"g{number}", 3) as gallery:
                gallery.add(np.ones(3), 7, "ana")
            path = each.path.format(name="new" if each.method == "PUT" else f"g{number}")
            answer = send(
                server.url + path, body["content"]["application/json"]["example"], method=each.method
            )
            assert answer[0] == 200, (each.name, answer)


@pytest.fixture
def fuzzed():
    """A gallery that the schema's examples fit, so that their variations get past the first check."""
    gallery = fs.Gallery(3, "float32")
    gallery.add(ROWS[:, :3], subjects="ana")
    with in_thread(gallery) as url:
        yield url


def test_schemathesis_finds_no_fault(fuzzed, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "g"\n')
    document = send(f"{root(fuzzed)}/openapi.json")[1]
    for post in (path["post"] for path in document["paths"].values() if "post" in path):
        # A photo's options would get nearly every JSON body refused at once. test_photos.py varies those.
        post["parameters"] = [each for each in post["parameters"] if each["in"] == "path"]
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth"
    command = [sys.executable, "-m", "schemathesis.cli", "run", "openapi.json", "--url", root(fuzzed)]
    command += [
        "-H",
        f"Authorization: Bearer {FULL}",
        "--checks",
        checks,
        "--phases",
        "examples,coverage,fuzzing",
    ]
    command += ["--max-examples", "5", "--generation-deterministic", "--suppress-health-check", "all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env={"NO_PROXY": "*"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert metric(fuzzed, "facesieve_requests_total", gallery="g") > 500
    assert metric(fuzzed, "facesieve_queries_total") > 10
