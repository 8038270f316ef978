"""Servers on loopback for tests and benchmarks: on a thread of this process, or as `facesieve serve`."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

import facesieve as fs
from facesieve.service.audit import AuditLog
from facesieve.service.call import Service
from facesieve.service.galleries import Galleries
from facesieve.service.limits import Limits
from facesieve.service.server import Server
from facesieve.service.tokens import VARIABLE, Tokens

FULL, SEARCH = "the-admin-token-of-the-tests", "reader.the-read-token-of-the-tests"


@contextmanager
def token_folder():
    """A folder for tokens and the audit log, with the token SEARCH in it."""
    with tempfile.TemporaryDirectory() as folder:
        rights = {"name": "reader", "role": "read", "sha256": hashlib.sha256(SEARCH.encode()).hexdigest()}
        Path(folder, "tokens").mkdir()
        Path(folder, "tokens/reader.json").write_text(json.dumps(rights))
        yield Path(folder)


@contextmanager
def running(galleries, tls=(), pipeline=None, **limits):
    """Serves `Galleries` on a thread, and gives the server, with its `url` and `service`."""
    with token_folder() as folder, closing(galleries):
        service = Service(
            galleries, Tokens(FULL, folder=folder), AuditLog(folder), Limits(**limits), pipeline
        )
        server = Server(service, "127.0.0.1", 0, *tls)
        server.service = service
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.should_exit = True
            thread.join(20)


@contextmanager
def in_thread(gallery, **options):
    """Serves `gallery`, and gives its URL."""
    with running(Galleries({"g": gallery}), **options) as server:
        yield f"{server.url}/galleries/g"


@contextmanager
def in_process(folder, *options, environment=None, **popen):
    """Gives (the URL, the process). The process's `greeting` is what it said up to its URL."""
    with token_folder() as tokens:
        if environment is None or VARIABLE in environment:
            environment = (environment or os.environ) | {VARIABLE: FULL}
            options = *options, "--token-dir", tokens
        command = [sys.executable, "-m", "facesieve", "serve", folder, "--port", "0", *map(str, options)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=environment, **pipes, **popen) as process:
            try:
                process.greeting = ""
                while not (line := process.stdout.readline()).startswith("Serving"):
                    assert line, process.greeting
                    process.greeting += line
                yield line.split()[-1], process
            finally:
                process.kill()


def send(url, body=None, token=FULL, method=None, **headers):
    """(status, answer) of one request made without the client. An answer in JSON is decoded."""
    parts = urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        target = f"{parts.path}?{parts.query}" if parts.query else parts.path
        connection.request(method or ("GET" if body is None else "POST"), target, body, headers)
        response = connection.getresponse()
        data, kind = response.read(), response.getheader("content-type")
    return response.status, json.loads(data) if kind == "application/json" else data


def raw_request(url, body, token=FULL):
    """The bytes of a POST, for a test that has a socket of its own."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    head = f"POST {urlsplit(url).path} HTTP/1.1\r\nAuthorization: Bearer {token}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def raw_socket(url):
    """A connection that takes in very little unless it is read."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", urlsplit(url).port))
    return connection


def root(url):
    return url.partition("/galleries")[0]


def metric(url, name, token=FULL, **labels):
    """The sum of the samples with this name and these labels."""
    families = text_string_to_metric_families(send(f"{root(url)}/metrics", token=token)[1].decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def plain(matches):
    """Everything that a search found, in a form that == compares bit for bit."""
    flat = matches.flat
    found = flat.ids.tolist(), flat.ids.dtype, flat.distances.tobytes(), flat.subjects, flat.tags
    return matches.counts.tolist(), matches.k, matches.metric, *found


class GatedEngine(fs.CpuEngine):
    """Scans only while `open` is set, fails while there is a `fault`, and lists the size of each batch."""

    def __init__(self):
        super().__init__(1)
        self.open, self.batches, self.fault = threading.Event(), [], None
        self.open.set()

    def search(self, rows, queries, *rest):
        self.batches.append(len(queries))
        assert self.open.wait(30)
        if self.fault:
            raise self.fault
        return super().search(rows, queries, *rest)
