"""A tiny run of each recipe, whose export then goes through `add` and `search`."""

from pathlib import Path

import numpy as np
from PIL import Image

from facesieve.photos.models import load_detector
from facesieve.recipes.run import describe
from facesieve.recipes.yolo.precision import overlaps
from tests.recipes import drawn


def test_lbp(tmp_path, command):
    people, model = drawn.people(tmp_path / "people"), tmp_path / "model"
    recipe = "recipe", "lbp", people, "-o", model, "--folds", 2, "--population", 4, "--generations", 2
    table = command(*recipe, table=True)
    accuracy = {(row["classifier"], row["metric"], row["selection"]): row["accuracy"] for row in table}
    assert len(accuracy) == 24
    assert accuracy["PSO-KNN", "cosine", "PSO"] >= 0.9

    (model / "work" / "fold-1.json").unlink()
    assert command(*recipe, table=True) == table

    Image.fromarray(drawn.face(3, shot=50)).save(tmp_path / "query.png")
    command("add", tmp_path / "gallery", people, "--model", model)
    hits = command("search", tmp_path / "gallery", tmp_path / "query.png", "--model", model, table=True)
    assert hits[0]["subject"] == "s3"


def test_sketch(tmp_path, command):
    pairs, model = drawn.pairs(tmp_path / "pairs"), tmp_path / "model"
    steps = "--pretraining", 6, "--episodes", 4, "--batch", 6
    (result,) = command("recipe", "sketch", pairs, "-o", model, *steps, table=True)
    assert result["rank_1"] >= 0.6  # chance is 0.1

    command("add", tmp_path / "gallery", pairs / "test/photos", "--model", model)
    hits = command(
        "search", tmp_path / "gallery", pairs / "test/sketches", "-k", 1, "--model", model, table=True
    )
    assert np.mean([Path(hit["query"]).stem == Path(hit["id"]).stem for hit in hits]) == result["rank_1"]
    assert b"facesieve/recipes" not in (model / "sketch.onnx").read_bytes()  # no path of this machine


def test_rep_yolo(tmp_path, command):
    out, recipe = tmp_path / "out", ("recipe", "rep-yolo", drawn.wider(tmp_path / "wider"))
    exact, small = command(*recipe, "-o", out, "--steps", 150, "--side", 64, table=True)
    assert min(exact["ap"], small["ap"]) > 0.8

    picture, box = drawn.scene(1, 40, (70, 20))
    huge = np.asarray(Image.fromarray(picture).resize((512, 384)))  # its face is larger than every anchor
    found = load_detector(out / "float32").detect(huge)
    assert overlaps(np.array([face.box for face in found]), 4 * box[None]).max() > 0.5

    for name, person, at in (("known", 1, (70, 20)), ("known", 2, (10, 30)), ("query", 2, (42, 30))):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(drawn.scene(person, 48, at, len(name))[0]).save(tmp_path / name / f"{person}.png")
    embedder = {"kind": "lbp", "name": "lbp", "options": {"grid": 3, "selected": list(range(531))}}
    describe(tmp_path, embedder=embedder)
    flags = "--model", tmp_path, "--detector", out / "int8"
    command("add", tmp_path / "gallery", tmp_path / "known", *flags)
    hits = command("search", tmp_path / "gallery", tmp_path / "query", *flags, table=True)
    assert [hit["id"] for hit in hits] == ["2.png", "1.png"]
