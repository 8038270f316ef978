"""The command line and HTTP, beside the Python API and a peer: python -m tests.bench.interfaces --help"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import click
import numpy as np
import orjson

import facesieve as fs
from facesieve.cli.options import together
from facesieve.service.limits import Limits
from tests.bench.data import draw
from tests.bench.timing import burst
from tests.service.servers import FULL, in_process, plain

ROOT = Path(__file__).parents[2]
OURS = [sys.executable, "-m", "facesieve"]
PEER = [sys.executable, Path(__file__).with_name("peer_programs.py")]
BATCHES, KS = (1, 16, 256, 4096), (1, 10, 100, 10_000, 0)
MOST_HITS = 3_000_000  # in a cell
# Bytecode is cached, as pip leaves it.
CACHED = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(ROOT / "build/bytecode")}

app = click.Group(context_settings={"show_default": True})
data_options = together(
    click.option("--rows", default=1000),
    click.option("--rounds", default=3),
    click.option("--folder", type=Path, help="Keeps the data for the next run."),
)
grid_options = together(
    click.option("--batch", multiple=True, default=BATCHES),
    click.option("-k", multiple=True, default=KS, help="0 is a range search of about 10 hits."),
    click.option("--peer/--no-peer", default=True),
)


@contextmanager
def prepared(rows, kept):
    """A folder with the same rows and subjects as a file, a gallery and a Faiss index."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(kept or scratch, str(rows))
        if not (folder / "index").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            subjects = np.array([f"person-{row // 4}" for row in range(rows)])
            np.save(folder / "rows.npy", draw(rows, seed=21))
            np.save(folder / "subjects.npy", subjects)
            np.savetxt(folder / "labels.csv", subjects, "%s", header="subject", comments="")
            run(*OURS, "add", folder / "gallery", folder / "rows.npy", "--labels", folder / "labels.csv")
            run(*PEER, "add", folder / "index", folder / "rows.npy")
        yield folder


def run(*words, out=subprocess.DEVNULL):
    done = subprocess.run(list(map(str, words)), stdout=out, stderr=subprocess.PIPE, env=CACHED)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def threshold(gallery, hits=10):
    """The distance within which a query has about so many hits."""
    return float(np.median(gallery.search(draw(16, seed=23), hits).distances[:, -1]))


def timed(calls, rounds, peers):
    """Each call's median time as they take turns, with the ratio to it of its peer among `peers`."""
    times = [{name: burst(call) for name, call in calls.items()} for _ in range(rounds)]
    shown = {}
    for name in (name for name in calls if name not in peers.values()):
        seconds = median(each[name] for each in times)
        shown[name] = f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"
        if peers.get(name) in calls:
            shown[name] += f", {median(each[peers[name]] / each[name] for each in times):.2g}×"
    return shown


def grid(gallery, batches, ks, cell):
    """Prints a line for each batch and interface, and a column for each K. `cell` gives `timed`'s answer."""
    limit = threshold(gallery)
    print("| rows | queries | through |", *(f"K = {k:,} |" if k else "range |" for k in ks))
    for batch in batches:
        queries = draw(batch, seed=22)
        asked = [{"k": k} if k else {"k": None, "max_distance": limit} for k in ks]
        small = [batch * min(k, len(gallery)) <= MOST_HITS for k in ks]
        row = [cell(queries, each) if fits else {} for each, fits in zip(asked, small, strict=True)]
        for name in max(row, key=len):
            cells = (f"{each.get(name, '')} |" for each in row)
            print(f"| {len(gallery):,} | {batch:,} | {name} |", *cells, flush=True)


def library(gallery, queries, asked):
    hits = gallery.search(queries, **asked).flat
    return hits.ids, hits.subjects  # which the other interfaces give too


@app.command()
@data_options
@grid_options
@click.option("--format", "form", multiple=True, default=["csv"])
def search(rows, rounds, folder, batch, k, peer, form):
    """`facesieve search`, from start to exit, beside a Faiss script that prints the same CSV."""
    with prepared(rows, folder) as folder, fs.Gallery.open(folder / "gallery", engine="cpu") as gallery:

        def cell(queries, asked):
            np.save(file := folder / "queries.npy", queries)
            depth, limit = asked["k"] or 0, asked.get("max_distance", 0)
            line = [*OURS, "search", gallery.path, file]
            line += ["-k", depth] if depth else ["--all", "--max-distance", limit]
            printed = run(*line, "--format", "csv", out=subprocess.PIPE).splitlines()[1:]
            ids = [int(each.split(b",")[2]) for each in printed]
            assert ids == library(gallery, queries, asked)[0].tolist()
            calls = {name: partial(run, *line, "--format", name) for name in form}
            if peer:
                calls["peer"] = partial(run, *PEER, "search", folder, file, depth, limit)
            return timed(calls, rounds, {"csv": "peer"})

        grid(gallery, batch, k, cell)


@app.command()
@data_options
@grid_options
def http(rows, rounds, folder, batch, k, peer):
    """The Python client, and JSON that is written beforehand and not parsed, beside Faiss behind FastAPI."""

    def request(queries, asked):
        return orjson.dumps({"features": queries} | asked, option=orjson.OPT_SERIALIZE_NUMPY)

    def peers_client(connection, queries, asked):
        return orjson.loads(post(connection, "/search", request(queries, asked)))

    def post(connection, path, body):
        connection.request("POST", path, body, {"Authorization": f"Bearer {FULL}"})
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        return answer

    with prepared(rows, folder) as folder, ExitStack() as stack:
        gallery = stack.enter_context(fs.Gallery.open(folder / "gallery", engine="cpu"))
        usual = Limits()
        raised = "--max-k", max(KS), "--max-body-mib", 2 * usual.body_mib, "--max-hits", MOST_HITS
        url, _ = stack.enter_context(in_process(gallery.path, *raised))
        remote, (_, address, path, *_) = stack.enter_context(fs.connect(url, FULL)), urlsplit(url)
        other = stack.enter_context(subprocess.Popen([*PEER, "serve", folder], stdout=subprocess.PIPE))
        stack.callback(other.kill)
        port = int(other.stdout.readline())

        def cell(queries, asked):
            body = request(queries, asked)
            assert plain(remote.search(queries, **asked)) == plain(gallery.search(queries, **asked))
            with (
                closing(HTTPConnection(address)) as ours,
                closing(HTTPConnection("127.0.0.1", port)) as theirs,
            ):
                calls = {
                    "API": partial(library, gallery, queries, asked),
                    "client": partial(library, remote, queries, asked),
                    "JSON": partial(post, ours, f"{path}/search", body),
                }
                if peer:
                    calls["peer"] = partial(post, theirs, "/search", body)
                    calls["peer's client"] = partial(peers_client, theirs, queries, asked)
                return timed(calls, rounds, {"client": "peer's client", "JSON": "peer"})

        grid(gallery, batch, k, cell)


@app.command()
@click.argument("names", nargs=-1, type=click.Choice(["compare", "add", "export", "dedupe", "evaluate"]))
@data_options
def commands(names, rows, rounds, folder):
    """The other commands, from start to exit, each beside a script on Faiss, numpy or scikit-learn."""

    def anew(*words):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            run(*(str(word).replace("NEW/", f"{scratch}/") for word in words))

    with prepared(rows, folder) as folder:
        gallery, file, labels = (folder / name for name in ("gallery", "rows.npy", "labels.csv"))
        with fs.Gallery.open(gallery, engine="cpu") as opened:
            limit = threshold(opened, 2)
        lines = {
            "compare": ([file, file, "--format", "csv"], [file, file]),
            "add": (["NEW/gallery", file], ["NEW/index", file]),
            "export": ([gallery, "NEW/rows.npy"], [folder, "NEW/rows.npy"]),
            "dedupe": ([gallery, "--max-distance", limit, "--format", "csv"], [folder, limit]),
            "evaluate": ([file, "--labels", labels], [file, labels]),
        }
        for name in names:
            ours, theirs = lines[name]
            calls = {"ours": partial(anew, *OURS, name, *ours), "peer": partial(anew, *PEER, name, *theirs)}
            calls["ours"]()  # it may compile
            print(f"| `{name}` | {rows:,} | {timed(calls, rounds, {'ours': 'peer'})['ours']} |", flush=True)


if __name__ == "__main__":
    app()
