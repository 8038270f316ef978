"""The client against a stand-in server that misbehaves as a script says."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import facesieve as fs
from facesieve.client import transport

INFO = fs.Gallery(2).info()._asdict() | {"limits": {}, "photos": None}
BUSY = 429, {"error": "ServiceError", "message": "full"}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append(self.path.rpartition("/")[2])
        step = self.server.script.pop(0) if self.server.script else (200, INFO)
        self.close_connection = step == "hang up" or "then hang up" in step
        if step != "hang up":
            body = json.dumps(step[1]).encode()
            self.send_response(step[0])
            self.send_header("Content-Length", len(body))
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body)
        if self.close_connection:
            self.connection.shutdown(socket.SHUT_RDWR)
            self.server.hung_up.set()

    do_GET = do_POST


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(transport, "_PAUSES", (0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen, server.script, server.hung_up = [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/galleries/g"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with fs.connect(server.url, "token") as server.client:
                server.seen.clear()
                yield server
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "write", [lambda g: g.add([1.0, 2]), lambda g: g.remove(1), lambda g: g.update(1, "a")]
)
def test_a_write_with_no_answer_is_not_sent_again(server, write):
    server.script = ["hang up"]
    with pytest.raises(fs.ServiceError, match="may or may not have been applied"):
        write(server.client)
    assert len(server.seen) == 1


def test_a_read_goes_again_when_an_old_connection_fails(server):
    server.script = ["hang up"]
    assert len(server.client) == 0
    assert server.seen == ["info", "info"]


def test_a_write_does_not_use_a_connection_that_the_server_has_closed(server):
    server.script = [(200, {"removed": 1}, "then hang up"), (200, {"removed": 2})]
    assert server.client.remove(1) == 1
    assert server.hung_up.wait(10)
    assert server.client.remove(1) == 2


def test_a_full_queue_is_tried_a_few_times(server):
    server.script = [BUSY, BUSY, (200, {"removed": 1}), BUSY, BUSY, BUSY]
    assert server.client.remove(1) == 1
    with pytest.raises(fs.ServiceError, match="full"):
        server.client.remove(1)
    assert len(server.seen) == 6


def test_the_token_follows_no_redirect(server):
    server.script = [(307, "moved")]
    with pytest.raises(fs.ServiceError, match="307"):
        server.client.info()
    assert server.seen == ["info"]


def test_the_token_goes_through_no_proxy(server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "" if name[0] in "nN" else f"http://127.0.0.1:{proxy.getsockname()[1]}")
        fs.connect(server.url, "token", timeout=2).close()
    assert server.seen == ["g"]


def test_bad_arguments_are_refused_without_repeating_the_token(server):
    url = server.url
    for arguments in [
        ("secret", url),
        (url.replace("//", "//me:secret@"), "secret"),
        (url + "?token=secret", "secret"),
        (url.removesuffix("/galleries/g"), "secret"),
        (url, "secret\r\nX: y"),
        (url, None),
    ]:
        with pytest.raises(fs.InputError) as raised:
            fs.connect(*arguments)
        assert "secret" not in str(raised.value)
    assert server.seen == []
