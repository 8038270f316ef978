"""Who may do what, and what a door's token can learn."""

import json
import time
from types import SimpleNamespace

import numpy as np
import pytest

import facesieve as fs
from facesieve.cli import run
from facesieve.cli.demo import DATA
from facesieve.client import Admin
from facesieve.service.galleries import Galleries
from facesieve.service.operations import OPERATIONS
from tests.service.servers import FULL, running, send

FACES, _, SUBJECTS, _ = fs.read_features(DATA)  # forty people, ten faces each
FACES = FACES.restore() / np.linalg.norm(FACES.restore(), axis=1, keepdims=True)
ENROLLED, STRANGERS = FACES[:200:10], FACES[200:]

# Written out, so that a slip in the server's own table cannot agree with itself.
MATCH = {"identify", "verify", "settings", "galleries", "health", "ready"}
READ = MATCH | {"search", "compare", "contains", "info", "subjects", "ids", "find", "rows", "get", "metrics"}
READ |= {"changes"}
WRITE = READ | {"add", "update", "rename", "remove"}
ADMIN = WRITE | {"create", "delete", "add_token", "tokens", "remove_token", "audit"}
MAY = {"match": MATCH, "read": READ, "write": WRITE, "admin": ADMIN}


@pytest.fixture
def server():
    gallery = fs.Gallery(512)
    gallery.add(ENROLLED, subjects=SUBJECTS[:200:10], tags=[{"site": "ab"[row % 2]} for row in range(20)])
    with running(Galleries({"g": gallery, "other": fs.Gallery(512)})) as server:
        server.admin = Admin(server.url, FULL)
        yield server


def door(server, name="door", **rights):
    token = server.admin.add_token(name, "match", "g", **{"min_similarity": 0.5, "rate": 10**6} | rights)
    return fs.connect(f"{server.url}/galleries/g", token)


def allowed(server, token, name="g"):
    """The operations that are not refused. Their bodies are wrong, so that none has an effect."""
    statuses = {}
    for each in OPERATIONS.values():
        body = {"nonsense": 1} if each.takes and each.method != "GET" else None
        statuses[each.name] = send(server.url + each.path.format(name=name), body, token, each.method)[0]
    assert set(statuses) == ADMIN
    return {name for name, status in statuses.items() if status not in (401, 403)}


@pytest.mark.parametrize("role", MAY)
def test_every_operation_against_a_role_and_against_another_gallerys_token(server, role):
    threshold = {"max_distance": 0.5} if role == "match" else {}
    everywhere = server.admin.add_token("all", role, **threshold)
    elsewhere = server.admin.add_token("elsewhere", role, ["other"], **threshold)
    assert allowed(server, everywhere) == MAY[role]
    assert allowed(server, elsewhere, "other") == MAY[role] - {
        "add_token",
        "tokens",
        "remove_token",
        "metrics",
    }
    for name in ("g", "none-such"):  # nor can it tell which galleries there are
        assert allowed(server, elsewhere, name) == {"galleries", "health", "ready", "audit"} & MAY[role]
    assert send(f"{server.url}/galleries", token=elsewhere) == (200, ["other"])


def test_wrong_and_revoked_tokens_may_do_nothing(server):
    token = server.admin.add_token("ops", "admin")
    with fs.connect(f"{server.url}/galleries/g", token) as remote:
        assert len(remote) == 20
        for wrong in (None, FULL[:-1], FULL + "é", token[:-1], "ops.", token.replace("ops", "../tokens/ops")):
            assert allowed(server, wrong) == {"health", "ready"}
        server.admin.remove_token("ops")
        with pytest.raises(fs.ServiceError, match="missing or wrong"):
            len(remote)
    assert allowed(server, server.admin.add_token("scraper", "read", [])) == {
        "galleries",
        "health",
        "ready",
        "metrics",
    }


def test_the_commands_keep_only_hashes_and_reach_a_running_server(server, capsys):
    folder = server.service.tokens.folder

    def token(line, status=0):
        assert run(["token", *line.split(), "--token-dir", str(folder)]) == status
        return "".join(capsys.readouterr())

    secret = token("add door --role match --gallery g --min-similarity 0.4 --where site=a").strip()
    with fs.connect(f"{server.url}/galleries/g", secret) as remote:
        assert [bool(match) for match in remote.identify(ENROLLED[:2])] == [True, False]
    assert not any(secret[5:] in path.read_text() for path in folder.rglob("*") if path.is_file())
    assert (folder / "tokens/door.json").stat().st_mode & 0o777 == 0o600
    assert json.loads(token("list --format json")) == server.admin.tokens()
    assert "already" in token("add door --role admin", 2)
    assert "--min-similarity" in token("add gate --role match", 2)
    assert "only a match token" in token("add gate --role read --max-distance 0.5", 2)
    assert "name" in token("add ../gate --role read", 2)
    token("remove door")
    assert send(f"{server.url}/galleries", token=secret)[0] == 401
    assert "no token" in token("remove door", 2)


def test_a_match_token_learns_who_and_a_coarse_distance(server):
    exact = 1 - FACES[1:10] @ FACES[0]
    with door(server) as remote:
        for match, distance in zip(remote.identify(FACES[1:10]), exact, strict=True):
            assert match == ((SUBJECTS[0], None, np.ceil(distance * 10) / 10) if distance <= 0.5 else None)
        assert remote.verify(FACES[0], SUBJECTS[0], min_similarity=0.5) == (SUBJECTS[0], None, 0.1)
        assert remote.verify(FACES[0], "nobody") is remote.verify(FACES[0], SUBJECTS[10]) is None
        for looser in ({"min_similarity": 0.49}, {"max_distance": np.inf}, {"where": {"site": "a"}}):
            with pytest.raises(fs.ServiceError, match=r"no looser|cannot filter"):
                remote.identify(FACES[0], **looser)
    with door(server, "west", where={"site": "b"}) as remote:
        assert remote.verify(FACES[0], SUBJECTS[0]) is None
        assert remote.verify(FACES[10], SUBJECTS[10])


@pytest.mark.parametrize(("metric", "least"), [("cosine", 2.75), ("normalized_euclidean", 3)])
def test_coarse_distances_follow_a_vendors_correction(metric, least):
    gallery = fs.Gallery(512, metric=metric, s=1.25, c=3)
    gallery.add(FACES[0])
    with running(Galleries({"g": gallery})) as server:
        server.admin = Admin(server.url, FULL)
        remote = door(server, min_similarity=None, max_distance=least + 0.5)
        assert remote.identify(FACES[0]) == (None, 0, pytest.approx(least + 0.1))


def test_tighter_thresholds_cannot_measure_a_distance(server):
    query = FACES[1]
    with door(server) as remote:
        coarse = remote.identify(query).distance
        thresholds = np.linspace(0.001, 0.499, 60)
        matched = [bool(remote.identify(query, max_distance=each)) for each in thresholds]
    assert matched == (thresholds >= coarse).tolist()
    assert matched != (thresholds >= 1 - query @ FACES[0]).tolist()


def recovered(ask):
    """How like an enrolled face the best estimate is, from the distances that `ask(queries)` gives away.

    It starts from strangers' faces and their mixtures, adds the axes and random steps, and solves for each
    subject by least squares.
    """
    random = np.random.default_rng(0)
    mixtures = STRANGERS[random.integers(len(STRANGERS), size=(300, 3))].sum(axis=1)
    steps = STRANGERS + random.normal(0, 0.02, STRANGERS.shape)
    probes = np.vstack([STRANGERS, mixtures, steps, np.eye(512)])
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    heard = {}
    for probe, matches in zip(probes, ask(probes), strict=True):
        for subject, distance in matches:
            heard.setdefault(subject, []).append((probe, 1 - distance))
    estimates = [
        np.linalg.lstsq(*map(np.array, zip(*each, strict=True)), rcond=None)[0] for each in heard.values()
    ]
    return max((np.max(ENROLLED @ each) / np.linalg.norm(each) for each in estimates), default=None)


def test_a_match_token_recovers_no_feature_from_strangers_faces(server):
    def search(probes):
        found = server.admin.gallery("g").search(probes, 20, subjects=SUBJECTS[0])
        return [zip(found[i].subjects, found[i].distances, strict=True) for i in range(len(probes))]

    def identify(probes):
        return [[(each.subject, each.distance)] if each else [] for each in remote.identify(probes)]

    assert recovered(search) > 0.999999  # which is why search needs the read role
    with door(server) as remote:
        assert recovered(identify) is None


def test_a_match_token_has_a_rate_that_counts_faces(server, monkeypatch):
    clock = SimpleNamespace(now=time.monotonic())
    monkeypatch.setattr("facesieve.service.matching.time", SimpleNamespace(monotonic=lambda: clock.now))
    token = server.admin.add_token("door", "match", max_distance=0.5)

    def status(faces):
        return send(f"{server.url}/galleries/g/identify", {"features": FACES[:faces].tolist()}, token)[0]

    assert [status(faces) for faces in (121, 100, 21, 20, 1)] == [422, 200, 429, 200, 429]
    clock.now += 1.01
    assert [status(faces) for faces in (2, 1)] == [200, 429]
