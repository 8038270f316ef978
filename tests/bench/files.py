"""Files and the command line: python -m tests.bench.files [read] [write] [commands] [evaluate] [build]"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from sklearn.metrics import pairwise_distances, roc_curve

import facesieve as fs
from facesieve import formats
from facesieve.cli.demo import DATA
from facesieve.evaluate import Evaluation
from facesieve.gallery import Chunk
from tests.bench.data import as_type, draw
from tests.bench.timing import burst, race

COMMAND = [Path(sys.executable).with_name("facesieve")]
ROUNDS = 3


def report(name, ours, peers):
    for peer, call in peers.items():
        mine, _, theirs, ratio = race(ours, {peer: call}, ROUNDS)
        print(f"{name:<14}{mine * 1e3:8.1f} ms   {peer:<28}{theirs * 1e3:8.1f} ms {ratio:6.2f}×", flush=True)


def read(folder, rows=5000):
    """Each peer ends with what ours gives: one array, and the ids where the format has them."""
    x, ids = draw(rows), [f"id{n}" for n in range(rows)]
    np.save(folder / "a.npy", x)
    np.savez(folder / "a.npz", features=x, ids=ids)
    np.hstack([np.full((rows, 1), 512, "i4").view("f4"), x]).tofile(folder / "a.fvecs")
    x.tofile(folder / "a.raw")
    pq.write_table(pa.table({"id": ids, "feature": list(x)}), folder / "a.parquet")
    pd.DataFrame(x, pd.Index(ids, name="id")).to_csv(folder / "wide.csv")
    pd.DataFrame({"id": ids, "feature": x.tolist()}).to_csv(folder / "lists.csv", index=False)
    records = ({"id": name, "feature": row} for name, row in zip(ids, x.tolist(), strict=True))
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))

    def framed(frame, parse=lambda cell: cell):
        return frame["id"].tolist(), np.array([parse(cell) for cell in frame["feature"]])

    def arrow(table):
        return table["id"].to_pylist(), table["feature"].combine_chunks().flatten().to_numpy().reshape(
            -1, 512
        )

    def wide(table):
        return table["id"].to_pylist(), np.column_stack(table.columns[1:])

    peers = {
        "a.npy": {"np.load": np.load},
        "a.npz": {"np.load": lambda path: dict(np.load(path))},
        "a.fvecs": {"np.fromfile": lambda path: np.fromfile(path, "f4").reshape(-1, 513)[:, 1:].copy()},
        "a.raw": {"np.fromfile": lambda path: np.fromfile(path, "f4")},
        "a.parquet": {
            "pandas.read_parquet": lambda path: framed(pd.read_parquet(path)),
            "pyarrow.parquet": lambda path: arrow(pq.read_table(path)),
        },
        "wide.csv": {
            "pandas.read_csv": lambda path: pd.read_csv(path, index_col=0).to_numpy(),
            "np.loadtxt": partial(np.loadtxt, delimiter=",", skiprows=1, usecols=range(1, 513)),
            "pyarrow.csv": lambda path: wide(pyarrow.csv.read_csv(path)),
        },
        "lists.csv": {"pandas.read_csv, json.loads": lambda path: framed(pd.read_csv(path), json.loads)},
        "a.jsonl": {
            "pandas.read_json": lambda path: framed(pd.read_json(path, lines=True)),
            "pyarrow.json": lambda path: arrow(pyarrow.json.read_json(path)),
        },
    }
    for name, calls in peers.items():
        ours = partial(fs.read_features, folder / name, raw=(512, "float32", 0))
        assert np.array_equal(ours().features.values.astype("f4"), x)
        report(name, ours, {peer: partial(call, folder / name) for peer, call in calls.items()})


def write(folder, rows=2000):
    """Ours also flushes to disk, which the peers do not."""
    x, ids = draw(rows), [f"id{n}" for n in range(rows)]
    lists = pd.DataFrame({"id": ids, "feature": list(x)})
    peers = {
        "a.csv": {"pandas.to_csv": pd.DataFrame(x, ids).to_csv},
        "a.jsonl": {"pandas.to_json": partial(lists.to_json, orient="records", lines=True)},
        "a.parquet": {"pandas.to_parquet": lists.to_parquet},
    }
    for name, calls in peers.items():
        ours = partial(formats.write, folder / name, [Chunk(fs.Features(x), ids)], overwrite=True)
        report(name, ours, {peer: partial(call, folder / "peer") for peer, call in calls.items()})


def commands(folder):
    np.save(folder / "q.npy", np.load(DATA)[0])
    run = partial(subprocess.run, check=True, cwd=folder, stdout=subprocess.DEVNULL)
    run([*COMMAND, "add", "staff", DATA])
    for line in (["--help"], ["search", "staff", "q.npy"], ["search", DATA, "q.npy"], ["info", "staff"]):
        seconds = median(burst(partial(run, [*COMMAND, *line])) for _ in range(7))
        print(f"facesieve {' '.join(Path(word).name for word in line):<32}{seconds:6.2f} s", flush=True)


def evaluate(folder, rows=3000):
    x, subjects = draw(rows), np.arange(rows) // 3

    def peer():
        above = np.triu(np.ones((rows, rows), bool), 1)
        roc_curve((subjects[:, None] == subjects)[above], -pairwise_distances(x, metric="cosine")[above])

    report("evaluate", partial(Evaluation, x, subjects), {"scikit-learn's ROC alone": peer})


def build(folder, rows=10_000_000):
    """The most private memory (RssAnon) that `facesieve add` holds, for int8 rows with ids and subjects."""
    block = as_type(draw(100_000), "int8")
    with (folder / "big.raw").open("wb") as values, (folder / "big.csv").open("w") as labels:
        labels.write("id,subject\n")
        for start in range(0, rows, len(block)):
            values.write(np.roll(block, start // len(block), axis=1).data)
            labels.writelines(f"photo{n},person{n // 4}\n" for n in range(start, start + len(block)))
    line, peak, start = [*COMMAND, "add", "big", "big.raw", "--raw", "512,int8,0"], 0, time.perf_counter()
    with subprocess.Popen(line, cwd=folder) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max([peak, *(int(row.split()[1]) for row in status if row.startswith("RssAnon"))])
            time.sleep(0.02)
    assert process.returncode == 0
    print(f"{rows:,} rows in {time.perf_counter() - start:.0f} s, at most {peak * 1024 / 1e6:.0f} MB private")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (read, write, commands, evaluate, build)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1], help="build needs 12 GB in $TMPDIR")
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
