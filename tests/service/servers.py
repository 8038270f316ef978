"""Servers on loopback for tests and benchmarks: on a thread of this process, or as `facesieve serve`."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

import facesieve as fs
from facesieve.service.limits import Limits
from facesieve.service.server import prepare
from facesieve.service.tokens import VARIABLES, Tokens

FULL, SEARCH = "the-full-token-of-the-tests", "the-search-token-of-the-tests"


@contextmanager
def in_thread(gallery, tls=(), **limits):
    """Serves `gallery`, and gives its URL."""
    server, listener = prepare({"g": gallery}, Tokens(FULL, SEARCH), "127.0.0.1", 0, Limits(**limits), *tls)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    url = f"http{'s' * bool(tls)}://127.0.0.1:{listener.getsockname()[1]}/galleries/g"
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(10)


@contextmanager
def in_process(folder, *options, environment=None):
    """Gives (the URL, the process). The process's `greeting` is what it said up to its URL."""
    if environment is None:
        environment = os.environ | dict(zip(VARIABLES, (FULL, SEARCH), strict=True))
    command = [sys.executable, "-m", "facesieve", "serve", folder, "--port", "0", *map(str, options)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        try:
            process.greeting = ""
            while not (line := process.stdout.readline()).startswith("Serving"):
                assert line, process.greeting
                process.greeting += line
            yield line.split()[-1], process
        finally:
            process.kill()


def send(url, body=None, token=FULL, **headers):
    """(status, answer) of one request made without the client. An answer in JSON is decoded."""
    parts = urlsplit(url)
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", parts.path, body, headers)
        response = connection.getresponse()
        data, kind = response.read(), response.getheader("content-type")
    return response.status, json.loads(data) if kind == "application/json" else data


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
