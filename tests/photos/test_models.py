import json
import re
import shutil
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from facesieve import FacesieveError, InputError, compare
from facesieve.photos import Crop, Face, Pipeline, models, read_picture
from facesieve.photos.description import Description, sha256
from facesieve.photos.faces import ARCFACE
from facesieve.photos.models import Published
from facesieve.photos.network import Network
from tests.photos.models import DESCRIPTION, folder


def save_network(path, nodes, shape, outputs, weights=None):
    def value(name, shape):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    weights = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    graph = helper.make_graph(
        nodes, "test", [value("input", shape)], [value(*each) for each in outputs.items()], weights
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=7), path)


def describe(path, **sections):
    (path / "model.json").write_text(json.dumps({"format": 1, **sections}))
    return path


def echo(path, shape=("n", 3, 8, 12), **changes):
    """A model folder whose features are its network's input."""
    save_network(path / "echo.onnx", [helper.make_node("Flatten", ["input"], ["y"])], shape, {"y": None})
    embedder = {"kind": "onnx", "name": "echo", "files": ["echo.onnx"], "size": [12, 8], "align": "picture"}
    embedder |= {"channels": "rgb", "mean": 0, "std": 1} | changes
    return describe(path, embedder=embedder, detector={"kind": "none"})


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize(
    ("changes", "planes"),
    [
        ({}, [200, 100, 50]),
        ({"channels": "bgr", "mean": [10, 20, 40], "std": [1, 2, 4]}, [40, 40, 40]),
        ({"channels": "grey", "mean": 100, "std": 2}, [12]),
        ({"channels": "grey3", "align": "box"}, [124] * 3),
    ],
)
def test_the_network_gets_the_input_that_is_described(changes, planes, batch, tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((30, 20, 3), (50, 100, 200), "u1"))
    pipeline = Pipeline.load(echo(tmp_path, (batch, len(planes), 8, 12), **changes))
    features = pipeline.features([tmp_path / "a.png"] * 40)
    assert np.array_equal(features.values, [np.repeat(planes, 96)] * 40)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "os:system"}, "kind must be one of onnx"),
        ({"files": ["../echo.onnx"]}, "embedder.files"),
        ({"files": ["gone.onnx"]}, "gone.onnx: no such file"),
        ({"files": ["model.json"]}, "not a usable ONNX network"),
        ({"files": []}, "needs more files"),
        ({"mean": None}, "needs channels, mean and std"),
        ({"std": 0}, "embedder.std"),
        ({"template": [[0.3, 0.4], [0.7, 0.4], [0.5, 0.6], [0.4, 0.8], [0.6, 0.8]]}, "in the crop's pixels"),
        ({"chanels": "bgr"}, "embedder.chanels"),
        ({"size": [8, 12]}, r"but the network takes \[3, 8, 12\]"),
    ],
)
def test_a_bad_description_is_refused_by_its_cause(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Pipeline.load(echo(tmp_path, **changes))


def test_a_models_name_follows_its_weights_and_input_but_not_its_place(pipeline, tmp_path):
    def name(**changes):
        return Pipeline.load(echo(tmp_path, **changes)).embedder.model

    assert name() == name(mean=0.0, template=None)
    assert len({name(), name(mean=1), name(channels="bgr"), name(shape=(1, 3, 8, 12))}) == 4
    moved = shutil.copytree(folder(), tmp_path / "moved")
    assert (
        Pipeline.load(moved).embedder.model == pipeline.embedder.model == "mbf512@f34c30606499"
    )  # it is stored


def test_with_no_detector_an_aligned_crop_is_embedded_as_it_is(tmp_path):
    crop = np.random.default_rng(0).integers(0, 256, (8, 12, 3), "u1")
    cv2.imwrite(str(tmp_path / "a.png"), crop[..., ::-1])
    features = Pipeline.load(echo(tmp_path, align="points")).features(tmp_path / "a.png")
    assert np.array_equal(features.values, crop.transpose(2, 0, 1).ravel())


def test_providers_are_chosen_by_short_names(tmp_path):
    assert Pipeline.load(echo(tmp_path), providers=["cpu"]).embedder.model.startswith("echo@")
    with pytest.raises(InputError, match=r"no provider 'abacus', only .*cpu"):
        Pipeline.load(tmp_path, providers=["abacus"])


class BoxesOnly:
    def __init__(self, part):
        self.mtcnn = models.load_detector(part.options["folder"])

    def detect(self, picture):
        return [face._replace(points=None) for face in self.mtcnn.detect(picture)]


def test_an_installed_detector_without_points_plugs_in(pipeline, lfw, tmp_path, monkeypatch):
    plugin = EntryPoint("boxes", f"{__name__}:BoxesOnly", "facesieve.detectors")
    monkeypatch.setattr(models, "entry_points", lambda group: EntryPoints([plugin]).select(group=group))
    describe(tmp_path, detector={"kind": "boxes", "options": {"folder": str(folder())}})
    paths = [person / "1.jpg" for person in lfw]
    distances = compare(Pipeline.load(folder(), tmp_path).features(paths), pipeline.features(paths))
    assert 0 < distances.min() <= distances.max() < 0.4


def test_rewriting_prelu_keeps_the_features():
    values = np.random.default_rng(0).uniform(-1, 1, (1, 3, 112, 112)).astype("f4")
    path = folder() / "fr_feature.onnx"
    (wanted,) = onnxruntime.InferenceSession(path).run(None, {"input": values})
    assert np.abs(Network(path)(values)[0] - wanted).max() < 1e-5 * np.abs(wanted).max() + 1e-6


@given(st.floats(-3.1, 3.1), st.floats(0.8, 4.5))
def test_alignment_puts_the_points_on_the_template(angle, scale):
    moved = ((ARCFACE * 112 - 60) @ [1, 1j]) * scale * np.exp(1j * angle) + (300 + 310j)
    points, picture = np.column_stack([moved.real, moved.imag]), np.zeros((620, 600, 3), "u1")
    cv2.circle(
        picture, np.round(points[0] * 16).astype(int), round(64 * scale), (255,) * 3, -1, cv2.LINE_AA, 4
    )
    spot = cv2.moments(Crop()(picture, Face(np.zeros(4), 1, points))[..., 0])
    assert np.hypot(*(np.array([spot["m10"], spot["m01"]]) / spot["m00"] - ARCFACE[0] * 112)) < 0.35


def test_yunet_is_fed_and_decoded_as_opencv_does(tmp_path):
    """On a network of YuNet's interface with random weights, since its own are not always to be had."""
    rng, nodes, weights, outputs = np.random.default_rng(1), [], {}, {}
    for head, width, bias in (("cls", 1, -2), ("obj", 1, 2), ("bbox", 4, -1), ("kps", 10, 0)):
        for stride in (8, 16, 32):
            name = f"{head}_{stride}"
            kernel = rng.normal(0, (0.01 if width == 1 else 0.001) / stride, (width, 3, stride, stride))
            weights[name + "w"] = (kernel - kernel.mean((1, 2, 3), keepdims=True)).astype("f4")
            weights |= {name + "b": np.full(width, bias, "f4"), name + "s": np.array([1, -1, width])}
            nodes += [
                helper.make_node(
                    "Conv",
                    ["input", name + "w", name + "b"],
                    [name + "1"],
                    strides=[stride] * 2,
                    kernel_shape=[stride] * 2,
                ),
                helper.make_node("Transpose", [name + "1"], [name + "2"], perm=[0, 2, 3, 1]),
                helper.make_node("Reshape", [name + "2", name + "s"], [name + "3"]),
                helper.make_node("Sigmoid" if width == 1 else "Identity", [name + "3"], [name]),
            ]
            outputs[name] = [1, (640 // stride) ** 2, width]
    save_network(tmp_path / "yunet.onnx", nodes, [1, 3, 640, 640], outputs, weights)
    picture = rng.integers(0, 256, (200, 290, 3), "u1")
    theirs = cv2.FaceDetectorYN.create(str(tmp_path / "yunet.onnx"), "", (290, 200), 0.7, 1)
    rows = theirs.detect(picture[..., ::-1].copy())[1]
    rows[:, 2:4] += rows[:, :2]
    faces = models.load_detector(
        describe(tmp_path, detector={"kind": "yunet", "files": ["yunet.onnx"]})
    ).detect(picture)
    assert len(faces) >= 0.8 * len(rows) > 20  # ours drops those that overlap
    for face in faces:
        assert np.abs(rows - [*face.box, *face.points.ravel(), face.score]).max(1).min() < 0.01


def test_a_default_is_downloaded_checked_and_then_taken_from_the_cache(pipeline, monkeypatch, tmp_path):
    """With the test embedder standing in for the hub's."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    path, asked = str(folder() / "fr_feature.onnx"), []
    section = Description.model_validate(DESCRIPTION).embedder
    monkeypatch.setitem(models.HUB, "sface", Published("maker/model", sha256(path), section))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: path if asked else None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: asked.append(name) or path)
    for _ in range(2):
        assert Pipeline.load(detector="none").embedder.model == pipeline.embedder.model
    assert asked == [("maker/model", "fr_feature.onnx")]
    monkeypatch.setitem(models.HUB, "sface", Published("maker/model", "0" * 64, section))
    with pytest.raises(FacesieveError, match="is not the published sface"):
        Pipeline.load(detector="none")

    def refuse(*_):
        raise OSError("403 Forbidden")

    asked.clear()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(FacesieveError, match=r"could not download maker/model \(403 Forbidden\)") as failure:
        Pipeline.load(detector="none")

    # Doing as the message says is enough.
    wanted, place = re.search(r"get (\S+) .* save it as (\S+),", str(failure.value)).groups()
    assert wanted == "https://huggingface.co/maker/model/resolve/main/fr_feature.onnx"
    Path(place).parent.mkdir(parents=True)
    shutil.copy(path, place)
    monkeypatch.setitem(models.HUB, "sface", Published("maker/model", sha256(path), section))
    assert Pipeline.load(detector="none").embedder.model == pipeline.embedder.model
    renamed = shutil.copy(path, tmp_path / "copy.onnx")
    assert Pipeline.load(renamed, "none").embedder.model == pipeline.embedder.model


def save_like_sface(path):
    """Like SFace, it scales pixels itself, takes a batch of one, and lists its weights as inputs."""
    rng = np.random.default_rng(0)
    weights = {"half": [127.5], "scale": [1 / 128], "w": rng.normal(0, 0.3, (8, 3, 3, 3))}
    weights |= {"slope": rng.uniform(0, 0.3, (8, 1, 1)), "fc": rng.normal(0, 0.02, (128, 8 * 14 * 14))}
    weights |= {name: rng.uniform(0.5, 1, 8) for name in ("gain", "bias", "mean", "variance")}
    nodes = [
        helper.make_node("Sub", ["input", "half"], ["shifted"]),
        helper.make_node("Mul", ["shifted", "scale"], ["scaled"]),
        helper.make_node(
            "Conv", ["scaled", "w"], ["conv"], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
        ),
        helper.make_node("BatchNormalization", ["conv", "gain", "bias", "mean", "variance"], ["normal"]),
        helper.make_node("PRelu", ["normal", "slope"], ["active"]),
        helper.make_node("AveragePool", ["active"], ["pooled"], kernel_shape=[4, 4], strides=[4, 4]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Gemm", ["flat", "fc"], ["fc1"], transB=1),
    ]
    weights = {name: np.array(values, "f4") for name, values in weights.items()}
    save_network(path, nodes, [1, 3, 112, 112], {"fc1": [1, 128]}, weights)
    model = onnx.load(path)
    for name, values in weights.items():
        model.graph.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, values.shape))
    onnx.save(model, path)
    return path


def test_a_network_of_sfaces_shape_gives_opencvs_features(tmp_path, monkeypatch):
    path = save_like_sface(tmp_path / models.HUB["sface"].section.files[0])
    picture = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 12, 3), "u1"), (200, 200))
    face = Face(np.array([50.0, 40, 150, 170]), 1, ARCFACE * 150 @ [[1, 0.1], [-0.1, 1]] + 25)
    sface = cv2.FaceRecognizerSF.create(str(path), "")
    row = np.array([0, 0, 0, 0, *face.points.ravel(), 1], "f4")
    theirs = sface.feature(sface.alignCrop(picture[..., ::-1].copy(), row))

    as_file = Pipeline.load(path, "none")
    monkeypatch.setitem(models.HUB, "sface", models.HUB["sface"]._replace(sha256=sha256(path)))
    monkeypatch.setattr(models, "download", lambda *_: str(path))
    for embedder in (as_file.embedder, Pipeline.load("sface", "none").embedder):
        assert compare(embedder.embed(embedder.crop(picture, face)[None]), theirs) < 1e-5


def test_an_insightface_style_file_needs_no_description(shared_data, lfw):
    home = shared_data / "models" / "espmbf"
    alone = Pipeline.load(home / "espmbf.onnx", home / "yunet.onnx").features(lfw[0] / "1.jpg")
    described = Pipeline.load(home).features(lfw[0] / "1.jpg")
    assert alone.model == described.model
    assert np.array_equal(alone.values, described.values)


def test_a_file_of_another_kind_is_not_guessed_at(tmp_path):
    (echo(tmp_path) / "model.json").unlink()
    with pytest.raises(InputError, match=r"takes input of shape \[None, 3, 8, 12\].*model\.json"):
        Pipeline.load(tmp_path / "echo.onnx", "none")
    with pytest.raises(InputError, match="is not the published YuNet"):
        Pipeline.load(folder(), tmp_path / "echo.onnx")
    with pytest.raises(InputError, match=r"name one file of echo\.onnx"):
        Pipeline.load(tmp_path, "none")


def test_the_real_yunet_finds_opencvs_points(shared_data, lfw):
    path = shared_data / "models" / "yunet" / "yunet.onnx"
    picture = read_picture(lfw[0] / "1.jpg")
    (row,) = cv2.FaceDetectorYN.create(str(path), "", (250, 250)).detect(picture[..., ::-1].copy())[1]
    (face,) = models.load_detector(path).detect(picture)
    assert np.abs(face.points.ravel() - row[4:14]).max() < 0.01


@pytest.mark.needs("YuNet and SFace from the hub")
def test_the_defaults_give_opencvs_features(lfw):
    paths = [
        huggingface_hub.try_to_load_from_cache(home, part.files[0]) for home, _, part in models.HUB.values()
    ]
    if not all(isinstance(path, str) for path in paths):
        pytest.skip("the default models are not downloaded yet: any command on a photo does that")
    bgr = read_picture(lfw[0] / "1.jpg")[..., ::-1].copy()
    row = cv2.FaceDetectorYN.create(paths[0], "", (250, 250)).detect(bgr)[1][0]
    sface = cv2.FaceRecognizerSF.create(paths[1], "")
    assert (
        compare(Pipeline.load().features(lfw[0] / "1.jpg"), sface.feature(sface.alignCrop(bgr, row))) < 0.02
    )
