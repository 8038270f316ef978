"""The scripts that one would write in place of facesieve's commands and service: NAME ARGUMENTS...

Each imports only what it needs, checks nothing, and takes its rows to be unit vectors.
"""

import csv
import sys

import numpy as np


def _index(folder):
    import faiss

    return faiss.read_index(f"{folder}/index", faiss.IO_FLAG_MMAP_IFC)


def _rows(index):
    """A view of the index's own memory."""
    import faiss

    return faiss.rev_swig_ptr(index.get_xb(), index.ntotal * index.d).reshape(-1, index.d)


def _hits(index, queries, k, max_distance):
    """Each query's (ids, distances)."""
    if k:
        scores, ids = index.search(queries, min(k, index.ntotal))
        yield from zip(ids, 1 - scores, strict=True)
        return
    ends, scores, ids = index.range_search(queries, 1 - max_distance)
    for own, found in zip(np.split(scores, ends[1:-1]), np.split(ids, ends[1:-1]), strict=True):
        order = np.argsort(-own)
        yield found[order], 1 - own[order]


def _writer(*columns):
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    return writer


def search(folder, queries, k, max_distance):
    subjects = np.load(f"{folder}/subjects.npy", "r")
    out = _writer("query", "rank", "id", "subject", "distance")
    for n, (ids, distances) in enumerate(
        _hits(_index(folder), np.load(queries), int(k), float(max_distance))
    ):
        ranks = range(1, len(ids) + 1)
        columns = [n] * len(ids), ranks, ids.tolist(), subjects[ids].tolist(), distances.tolist()
        out.writerows(zip(*columns, strict=True))


def serve(folder):
    """Prints its port. orjson and numpy take the place of FastAPI's own, slower, parsing and encoding."""
    import socket

    import orjson
    import uvicorn
    from fastapi import FastAPI, Request, Response

    app, index, subjects = FastAPI(), _index(folder), np.load(f"{folder}/subjects.npy").astype(object)

    @app.post("/search")
    async def answer(request: Request):
        asked = orjson.loads(await request.body())
        hits = _hits(index, np.array(asked["features"], np.float32), asked["k"], asked.get("max_distance"))
        results = [{"ids": ids, "distances": far, "subjects": subjects[ids].tolist()} for ids, far in hits]
        return Response(orjson.dumps({"results": results}, option=orjson.OPT_SERIALIZE_NUMPY))

    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)).run([listener])


def compare(a, b):
    distances = (1 - np.einsum("ij,ij->i", np.load(a, "r"), np.load(b, "r"))).tolist()
    rows = range(len(distances))
    _writer("a", "b", "distance").writerows(zip(rows, rows, distances, strict=True))


def add(file, rows):
    import faiss

    rows = np.load(rows, "r")
    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    faiss.write_index(index, file)


def export(folder, file):
    index = _index(folder)
    np.save(file, _rows(index))


def dedupe(folder, max_distance):
    index, out = _index(folder), _writer("a", "b", "distance")
    ends, scores, ids = index.range_search(_rows(index), 1 - float(max_distance))
    rows = np.repeat(np.arange(index.ntotal), np.diff(ends).astype(int))
    out.writerows(zip(*(each[ids < rows].tolist() for each in (ids, rows, 1 - scores)), strict=True))


def evaluate(rows, labels):
    """Rank-1 and TAR at FAR, for the features as given and rounded to float16 and int8."""
    from sklearn.metrics import roc_curve

    given = np.load(rows)
    _, firsts, people = np.unique(np.loadtxt(labels, str, skiprows=1), return_index=True, return_inverse=True)
    upper = np.triu(np.ones((len(given),) * 2, bool), 1)
    same = (people[:, None] == people)[upper]
    for each in (given, given.astype("f2"), np.rint(given * 127 / np.abs(given).max(1, keepdims=True))):
        unit = each.astype("f4")
        unit /= np.linalg.norm(unit, axis=1, keepdims=True)
        scores = unit @ unit.T
        far, tar, _ = roc_curve(same, scores[upper])
        first = np.delete(scores[:, firsts].argmax(1) == people, firsts).mean()
        print(first, np.interp(10.0 ** -np.arange(1, 7), far, tar))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
