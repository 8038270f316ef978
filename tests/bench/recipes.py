"""The accuracy tables of docs/recipes.md: each experiment once for each seed, as means and deviations.

DATA holds the folders orl, lfw, cufs, voc_faces and wider. A stopped run resumes from --out.
Any other option, such as --steps, goes to each recipe.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from facesieve.cli.output import emit
from facesieve.native.cores import cores
from facesieve.photos.models import load_detector
from facesieve.recipes.pictures import pictures_in
from facesieve.recipes.run import Run, silent
from facesieve.recipes.yolo.scenes import compose

SCENES = 12000


def experiments(options):
    """The recipe's arguments, by the name of the experiment."""
    data = options.data
    start = ["--weights", options.weights] if options.weights else []
    aligned = [*start, "--detector", options.teacher]
    hard = ["sketch", data / "cufs", *aligned, "--distractors", data / "lfw", "--distractors", data / "orl"]
    yolo = ["rep-yolo", options.out / "portraits/work/scenes", "--teacher", options.teacher]
    yolo += ["--baseline", options.teacher, "--test", data / "voc_faces", "--test", data / "wider"]
    return {
        "arcface-lfw": ["arcface", data / "lfw", *aligned],
        "arcface-orl": ["arcface", data / "orl", *aligned],
        "lbp-nine": ["lbp", data / "orl"],
        "lbp-two": ["lbp", data / "orl", "--known", 2],
        "sketch-hard": hard,
        "sketch-hard-no-memory": [*hard, "--memory", 0],
        "sketch-easy": ["sketch", data / "cufs", *start, "--detector", "none"],
        "yolo-small": yolo,
        "yolo-medium": [*yolo, "--size", "medium"],
        "yolo-no-curriculum": [*yolo, "--no-curriculum"],
    }


def compose_scenes(options):
    """All of REP-YOLO's runs share one set."""
    photos = pictures_in(options.data / "lfw") + pictures_in(options.data / "cufs/train/photos")
    compose(Run(options.out / "portraits", {}, silent), photos, load_detector(options.teacher), SCENES, 0)


def run(options, name, arguments, seed):
    folder = options.out / f"{name}-{seed}"
    command = [sys.executable, "-m", "facesieve", "recipe", *arguments, "-o", folder, "--seed", seed]
    threads = {"OMP_NUM_THREADS": str(max(1, cores() // options.jobs))}
    printed = subprocess.check_output([*map(str, command), "--format", "json"], env=threads | os.environ)
    (folder / "work/results.json").write_bytes(printed)
    return json.loads(printed)


def summary(values):
    """One cell of a table, from that cell in each seed's."""
    if isinstance(values[0], float):
        spread = f" ± {statistics.stdev(values):.4f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.4f}{spread}"
    return round(statistics.mean(values)) if isinstance(values[0], int) else values[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/recipes"))
    parser.add_argument("--only", nargs="+", default=[""], help="experiments whose names begin so")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    parser.add_argument("--teacher", default="yunet", help="the detector that aligns and teaches")
    parser.add_argument("--weights", help="ResNet-18 as safetensors")
    parser.add_argument("--seeds", type=int, default=5)
    options, for_recipes = parser.parse_known_args()

    chosen = {
        name: each for name, each in experiments(options).items() if name.startswith(tuple(options.only))
    }
    if any(name.startswith("yolo") for name in chosen):
        compose_scenes(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            name: [
                pool.submit(run, options, name, arguments + for_recipes, seed)
                for seed in range(options.seeds)
            ]
            for name, arguments in chosen.items()
        }
        for name, futures in runs.items():
            tables = [future.result() for future in futures]
            columns = list(tables[0][0])
            same_rows = zip(*tables, strict=True)
            rows = [[summary([row[column] for row in same]) for column in columns] for same in same_rows]
            print(f"\n{name}, {len(tables)} seeds")
            emit(columns, rows, "table")


if __name__ == "__main__":
    main()
