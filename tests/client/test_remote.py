"""The client does what the gallery does, errors included."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

import facesieve as fs
from tests.cases import TYPES, make
from tests.service.servers import FULL, in_thread, metric, plain

ROWS = np.random.default_rng(0).normal(size=(40, 20)).astype(np.float32)
Q = ROWS[3]


def staff():
    gallery = fs.Gallery(20, model="m", s=1.5, c=0.25)
    tags = [{"site": "ab"[i % 2], "floors": [i % 3, 9]} for i in range(30)]
    gallery.add(ROWS[:30], [f"é{i}" for i in range(30)], [i // 3 or None for i in range(30)], tags)
    return gallery


def outcome(call, gallery):
    try:
        return comparable(call(gallery))
    except fs.FacesieveError as error:
        return type(error), str(error)


def comparable(value):
    if isinstance(value, fs.Matches):
        return plain(value)
    if isinstance(value, fs.Features):
        return value.model, *map(comparable, (value.values, value.scale, value.offset))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype if value.size else None, value.tolist()
    return (type(value), *map(comparable, value)) if isinstance(value, tuple | list) else (type(value), value)


SOUND = [
    lambda g: (len(g), g.dim, g.dtype, g.metric, g.model, g.s, g.c, g.ids, g.info()),
    lambda g: ("é1" in g, "nobody" in g, 1 in g, 1.5 in g),
    lambda g: g.search(Q),
    lambda g: (g.search(ROWS[:0]), g.search([]), g.add([])),
    lambda g: g.search(ROWS.tolist(), 100),
    lambda g: g.search(np.asfortranarray(ROWS.astype(">f8")), np.int64(3), min_similarity=0),
    lambda g: g.search(ROWS, None, max_distance=1),
    lambda g: g.search(Q, None),
    lambda g: g.search(Q, max_distance=np.inf),
    lambda g: g.search(Q, max_distance=-np.inf),
    lambda g: g.search(Q, where={"site": np.str_("a"), "floors": {0, np.int8(1)}}, per_subject=True),
    lambda g: g.search(Q, where={"site": []}),
    lambda g: g.search(Q, subjects=np.array([1, 2])),
    lambda g: g.search(fs.Features(Q, offset=0.5)),
    lambda g: g.identify(ROWS[28:32], max_distance=0),
    lambda g: (g.verify(Q, 1, max_distance=0), g.verify(Q, 2, max_distance=0)),
    lambda g: (g.get("é1"), g.get(["é2", "é1"]), g.get([]), g.lookup(iter(["é5"]))),
    lambda g: g.add(ROWS[30:32], ("x", "y"), 7, {"site": "c"}),
    lambda g: g.add(ROWS[33], "x", replace=True),
    lambda g: g.update(["y", "é4"], subjects=[None, 5], tags={}),
    lambda g: (g.remove("é0"), g.remove(subjects=[2]), g.remove([])),
    lambda g: g.update(
        ["é9", "é10"], tags={"age": np.array([17.5, 30]), "since": date(2020, 1, 2)}, merge=True
    ),
    lambda g: (g.find(), g.find([3, 77]), g.find(where={"age": {">=": 18}}), g.find(after="é3", limit=5)),
    lambda g: (g.subjects(), g.subjects(g.subjects()[2][0], 3), g.subjects(limit=0), g.find(limit=0)),
    lambda g: (
        g.rename([4, 5], 6),
        g.remove(where={"age": {"<": 18}}),
        g.remove(subjects=6, where={"site": "a"}),
    ),
    lambda g: (g.lookup(g.ids), g.search(ROWS, 40)),
]
FAULTY = [
    lambda g: g.remove(where={"stie": "a"}),
    lambda g: g.search(Q[:5]),
    lambda g: g.search(np.vstack([np.tile(ROWS, (3, 1)), Q * np.nan])),
    lambda g: g.search(Q * 0),
    lambda g: g.search(fs.Features(Q, model="other")),
    lambda g: g.search(Q, 0),
    lambda g: g.search(Q, max_distance=np.nan),
    lambda g: g.search(Q, max_distance=1, min_similarity=0),
    lambda g: g.search(Q, where={"site": {"~": 1}}),
    lambda g: g.rename(99, 1),
    lambda g: g.find(after="nobody"),
    lambda g: g.subjects(limit=-1),
    lambda g: g.search(Q, where=["site"]),
    lambda g: g.identify(Q),
    lambda g: g.verify(Q, 99, max_distance=1),
    lambda g: g.get("nobody"),
    lambda g: g.get(None),
    lambda g: g.add(Q),
    lambda g: g.add(Q, "é1"),
    lambda g: g.add(ROWS[:2], {"p", "q"}),
    lambda g: g.add(Q.astype(float) + 1e-12, "p"),
    lambda g: g.update("é1"),
    lambda g: g.remove(),
]


def test_results_and_errors_are_the_librarys(monkeypatch):
    monkeypatch.setattr("facesieve.client.remote._PAGE", 4)
    local = staff()
    with in_thread(staff()) as url, fs.connect(url + "/", FULL) as remote:
        for call in FAULTY:
            with pytest.raises(fs.InputError):
                call(local)
            assert outcome(call, remote) == outcome(call, local)
        for call in SOUND:
            assert comparable(call(remote)) == comparable(call(local))
        assert remote.compare(Q, ROWS[0]) == fs.compare(Q, ROWS[0], s=1.5, c=0.25)
        assert np.array_equal(remote.compare(Q, ROWS), fs.compare(Q, ROWS, s=1.5, c=0.25))
        assert FULL not in repr(remote)
        with pytest.raises(fs.InputError, match="pickled"):
            pickle.dumps(remote)
    with pytest.raises(fs.InputError, match="closed"):
        len(remote)


@pytest.mark.parametrize("limit", [{"batch": 7}, {"hits": 35}, {"body_mib": 1}], ids=str)
def test_a_batch_past_a_limit_goes_in_parts(limit):
    local, queries = fs.Gallery(2048), np.random.default_rng(0).normal(size=(65, 2048))
    local.add(queries[:9])
    with in_thread(local, **limit) as url, fs.connect(url, FULL) as remote:
        assert plain(remote.search(queries, 5)) == plain(local.search(queries, 5))
        assert metric(url, "facesieve_requests_total", operation="search") == (
            2 if "body_mib" in limit else 10
        )
        queries[64] = np.nan
        assert outcome(lambda g: g.search(queries), remote) == outcome(lambda g: g.search(queries), local)


@pytest.mark.parametrize("subject", [np.inf, 1.5, b"x", 2**70, "\ud800", [{1: 2}]])
def test_a_label_that_json_would_change_is_refused(subject):
    gallery = fs.Gallery(20)
    with in_thread(gallery) as url, fs.connect(url, FULL) as remote, pytest.raises(fs.InputError):
        remote.add(Q, subjects=subject)
    assert len(gallery) == 0


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate(TYPES)))
def test_every_type_travels_whole_from_any_thread(seed, dtype):
    features, queries = make("ties", dtype, 300, 100, queries=24, seed=seed)
    local = fs.Gallery(100, metric="euclidean")
    with in_thread(fs.Gallery(100, metric="euclidean")) as url, fs.connect(url, FULL) as remote:
        assert plain(remote.search(queries)) == plain(local.search(queries))
        ids = remote.add(features)
        assert comparable(ids) == comparable(local.add(features))
        assert comparable(remote.get(ids)) == comparable(local.get(ids))
        asked = [(source[i], 1 + i) for i in range(24) for source in (queries, features)]
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda pair: plain(remote.search(*pair)), asked)
        assert list(found) == [plain(local.search(*pair)) for pair in asked]
