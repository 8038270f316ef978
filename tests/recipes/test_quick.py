"""A tiny run of each recipe, whose export then goes through `add` and `search`."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial.distance import cosine

from facesieve.photos import Pipeline
from facesieve.photos.models import load_detector
from facesieve.recipes.run import describe
from facesieve.recipes.yolo import detector
from facesieve.recipes.yolo import recipe as yolo
from tests.recipes import drawn


def test_arcface(tmp_path, command):
    people, out = drawn.people(tmp_path / "people", count=9, shots=3), tmp_path / "out"
    steps = "--steps", 3, "--batch", 6, "--detector", "none"
    table = command("recipe", "arcface", people, "-o", out, *steps, table=True)
    assert [row["model"] for row in table] == ["arcface, float32", "arcface, int8", "softmax", "untrained"]
    assert all(row["people"] == 3 and row["rank_1"] == 1 for row in table)

    exact, small = (Pipeline.load(out / kind).features(people / "s0/0.png") for kind in ("float32", "int8"))
    assert cosine(exact.values, small.values) < 0.01
    assert (out / "int8/arcface.onnx").stat().st_size < (out / "float32/arcface.onnx").stat().st_size / 3

    drawn.save(drawn.face(5, shot=50), tmp_path / "query.png")
    model = "--model", out / "int8"
    command("add", tmp_path / "gallery", people, *model)
    (hit,) = command(
        "identify", tmp_path / "gallery", tmp_path / "query.png", "--max-distance", 0.5, *model, table=True
    )
    assert hit["subject"] == "s5"


def test_lbp(tmp_path, command):
    people, model = drawn.people(tmp_path / "people"), tmp_path / "model"
    recipe = "recipe", "lbp", people, "-o", model, "--folds", 2, "--population", 4, "--generations", 2
    table = command(*recipe, table=True)
    accuracy = {(row["classifier"], row["metric"], row["selection"]): row["accuracy"] for row in table}
    assert len(accuracy) == 34
    assert accuracy["PSO-KNN", "cosine", "PSO"] >= 0.9

    (model / "work" / "fold-1.json").unlink()
    assert command(*recipe, table=True) == table

    Image.fromarray(drawn.face(3, shot=50)).save(tmp_path / "query.png")
    command("add", tmp_path / "gallery", people, "--model", model)
    hits = command("search", tmp_path / "gallery", tmp_path / "query.png", "--model", model, table=True)
    assert hits[0]["subject"] == "s3"


def test_sketch(tmp_path, command):
    pairs, model = drawn.pairs(tmp_path / "pairs"), tmp_path / "model"
    steps = "--pretraining", 6, "--episodes", 4, "--batch", 6, "--detector", "none"
    drawn.save(drawn.face(15, shot=1), tmp_path / "twin/a.png")
    recipe = "recipe", "sketch", pairs, "-o", model, *steps, "--distractors", tmp_path / "twin"
    result, baseline = command(*recipe, table=True)
    assert (result["photos"], baseline["method"]) == (11, "HOG")
    assert min(result["rank_1"], baseline["rank_1"]) >= 0.5  # chance is 0.09

    command("add", tmp_path / "gallery", pairs / "test/photos", "--model", model)
    command("add", tmp_path / "gallery", tmp_path / "twin", "--model", model)
    hits = command(
        "search", tmp_path / "gallery", pairs / "test/sketches", "-k", 1, "--model", model, table=True
    )
    assert np.mean([Path(hit["query"]).stem == Path(hit["id"]).stem for hit in hits]) == result["rank_1"]
    assert b"facesieve/recipes" not in (model / "sketch.onnx").read_bytes()  # no path of this machine


def test_rep_yolo(tmp_path, command, monkeypatch):
    real = yolo.load_detector
    monkeypatch.setattr(
        yolo, "load_detector", lambda name, **how: drawn.Teacher() if name == "yunet" else real(name, **how)
    )
    out, recipe = tmp_path / "out", ("recipe", "rep-yolo", drawn.wider(tmp_path / "wider"))
    exact, small = command(*recipe, "-o", out, "--steps", 250, "--batch", 16, "--side", 64, table=True)
    assert min(exact["ap"], small["ap"]) > 0.8

    monkeypatch.setattr(detector, "THRESHOLD", 0.5)  # so few steps are not enough to be sure of a face
    picture, box = drawn.scene(1, 40, (70, 20))
    face = load_detector(out / "int8").detect(picture[16:64])[0]  # too low to be searched at half size too
    assert abs(face.points + np.array([0, 16]) - drawn.points(box)).mean() < 3

    for name, person, at in (("known", 1, (70, 20)), ("known", 2, (10, 30)), ("query", 2, (42, 30))):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(drawn.scene(person, 48, at, len(name))[0]).save(tmp_path / name / f"{person}.png")
    embedder = {"kind": "lbp", "name": "lbp", "options": {"grid": 3, "selected": list(range(531))}}
    describe(tmp_path, embedder=embedder)
    monkeypatch.setattr(detector.RepYoloDetector, "surely_upright", 0, raising=False)  # it cannot tell yet
    flags = "--model", tmp_path, "--detector", out / "int8"
    command("add", tmp_path / "gallery", tmp_path / "known", *flags)
    hits = command("search", tmp_path / "gallery", tmp_path / "query", *flags, table=True)
    assert [hit["id"] for hit in hits] == ["2.png", "1.png"]
