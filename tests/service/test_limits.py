"""Clients that take too much, or give nothing back. abuse.py has them all at once."""

import resource
import tracemalloc
from contextlib import ExitStack, suppress

import numpy as np
import pytest

import facesieve as fs
from facesieve.service import connections
from facesieve.service.galleries import Galleries
from tests.service.servers import (
    FULL,
    SEARCH,
    in_process,
    plain,
    raw_request,
    raw_socket,
    running,
    send,
    wait_until,
)

ROWS = np.random.default_rng(0).normal(size=(1000, 8))
LARGE = {"features": ROWS[:8].tolist(), "k": 1000}  # an answer of about 8 MB


@pytest.fixture(scope="module")
def gallery():
    gallery = fs.Gallery(8)
    gallery.add(ROWS, tags=[{"note": f"{row:01000}"} for row in range(1000)])
    gallery.search(ROWS[0])[0].tags  # noqa: B018 - it compiles
    return gallery


@pytest.fixture
def serve(gallery):
    with ExitStack() as stack:

        def start(**limits):
            server = stack.enter_context(running(Galleries({"g": gallery}), **limits))
            return f"{server.url}/galleries/g", server.service

        yield start


def is_closed(connection):
    """It reads all that the server has sent."""
    with suppress(ConnectionError):
        while connection.recv(1 << 20):
            pass
    return True


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("operation", ["search", "add"])
def test_unknown_keys_are_refused_cheaply(serve, operation):
    url, _ = serve()
    for count in (20_000, 400_000):
        body = ("{" + ",".join(f'"k{i}":1' for i in range(count)) + "}").encode()
        statuses = []
        assert peak_bytes(lambda: statuses.append(send(f"{url}/{operation}", body)[0])) < 16e6  # noqa: B023
        assert statuses == [422]


def test_large_tags_are_refused_before_they_are_copied(serve, gallery):
    url, _ = serve(answer_mib=8)
    answers = []
    assert peak_bytes(lambda: answers.append(send(f"{url}/search", LARGE | {"features": [1] * 8}))) < 900_000
    answers.append(send(f"{url}/get", {"ids": list(range(1000))}))
    answers.append(send(f"{url}/search", {"features": ROWS[:40].tolist(), "k": 400}))
    assert [(status, "--max-answer-mib" in x["message"]) for status, x in answers] == [(422, True)] * 3
    page = send(f"{url}/rows")[1]
    assert (page["ids"], page["next"]) == (list(range(250)), 249)
    with fs.connect(url, FULL) as remote:  # in more slices than usual
        assert plain(remote.search(ROWS[:50], 100)) == plain(gallery.search(ROWS[:50], 100))


def test_unread_answers_count_against_their_token_until_they_are_cut_off(serve, monkeypatch):
    url, service = serve(body_mib=1, answer_mib=17)
    with ExitStack() as stack:
        statuses = []
        for _ in range(4):
            connection = stack.enter_context(raw_socket(url))
            connection.sendall(raw_request(f"{url}/search", LARGE, SEARCH))
            statuses.append(connection.recv(12)[9:])
        assert statuses == [b"200", b"200", b"429", b"429"]
        assert send(f"{url}/search", {"features": [1] * 8}, SEARCH)[0] == 200
        assert send(f"{url}/search", LARGE, FULL)[0] == 200
    wait_until(lambda: service.budget.total == 0)

    monkeypatch.setattr(connections, "TRANSFER_SECONDS", 0.2)
    with raw_socket(url) as connection:
        connection.sendall(raw_request(f"{url}/search", LARGE))
        assert connection.recv(12)[9:] == b"200"
        wait_until(lambda: service.budget.total == 0)


def test_bodies_count_from_their_first_byte(serve):
    url, service = serve(body_mib=1, answer_mib=1)
    request = raw_request(f"{url}/search", bytes(1 << 20), SEARCH)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(raw_socket(url)).sendall(request[:200])
        wait_until(lambda: service.budget.total == 3 << 20)
        assert [send(f"{url}/search", bytes(1 << 20), token)[0] for token in (SEARCH, FULL)] == [429, 422]
    wait_until(lambda: service.budget.total == 0)


@pytest.mark.parametrize(
    ("seconds", "sent"),
    [
        (0.1, b""),
        (0.1, b"GET /health HTTP/1.1\r\nX: "),
        (0.1, raw_request("/galleries/g/search", bytes(100))[:-1]),
        (60, b"GET /health HTTP/1.1\r\nX: " + b"x" * connections.HEAD_BYTES),
        (60, b"GET /health HTTP/1.1\r\n" + b"X:\r\n" * 101 + b"\r\n"),
        (60, b"GET /health HTTP/1.1\r\n\r\n" * 100),
    ],
    ids=["silent", "slow head", "slow body", "long head", "many headers", "many requests"],
)
def test_a_connection_that_abuses_its_place_is_closed(serve, monkeypatch, seconds, sent):
    monkeypatch.setattr(connections, "TRANSFER_SECONDS", seconds)
    monkeypatch.setattr(connections, "SWEEP_SECONDS", 0.05)
    with raw_socket(serve()[0]) as connection:
        connection.sendall(sent)
        assert is_closed(connection)


def test_one_tokens_connections_cannot_crowd_out_anothers(serve):
    url, _ = serve(connections=16)
    with ExitStack() as stack:
        mine = stack.enter_context(raw_socket(url))
        for connection, token in [(mine, FULL), *((None, SEARCH) for _ in range(40))]:
            connection = connection or stack.enter_context(raw_socket(url))
            connection.sendall(raw_request(f"{url}/contains", {"id": 1}, token))
            assert connection.recv(12)[9:] == b"200"
        mine.sendall(b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        assert b'"ok"' in mine.makefile("rb").read()


def test_a_client_that_stops_reading_does_not_hold_up_a_stop(gallery, monkeypatch):
    monkeypatch.setattr("facesieve.service.server.GRACE_SECONDS", 0.2)
    with running(Galleries({"g": gallery})) as server, raw_socket(server.url) as stalled:
        stalled.sendall(raw_request("/galleries/g/search", LARGE))
        assert stalled.recv(12)[9:] == b"200"
        server.should_exit = True
        wait_until(lambda: not server.server_state.connections)


def test_idle_sockets_fail_no_write(gallery, tmp_path):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    gallery.save(tmp_path / "g")
    with in_process(tmp_path / "g", preexec_fn=few_descriptors) as (url, process), ExitStack() as stack:
        remote = stack.enter_context(fs.connect(url, FULL))
        idle = [stack.enter_context(raw_socket(url)) for _ in range(200)]
        assert is_closed(idle[100])
        assert remote.remove(remote.add(ROWS[0])) == 1
        assert len(fs.connect(url, SEARCH)) == 1000
        process.terminate()
        assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)
