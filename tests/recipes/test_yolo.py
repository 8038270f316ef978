from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

from facesieve import cli
from facesieve.errors import InputError
from facesieve.photos.models import load_detector
from facesieve.recipes.pictures import pictures_in
from facesieve.recipes.run import Run, silent
from facesieve.recipes.yolo.anchors import STRIDES, by_prior, decode, priors
from facesieve.recipes.yolo.crops import ABSENT, IGNORED, WANTED, Crops
from facesieve.recipes.yolo.detector import RepYoloDetector
from facesieve.recipes.yolo.export import beyond_dpu
from facesieve.recipes.yolo.labels import Labelled, read_test_set, read_wider, wider_paths
from facesieve.recipes.yolo.network import SIZES, RepYolo, fold, parameters
from facesieve.recipes.yolo.precision import average_precision
from facesieve.recipes.yolo.scenes import Scene, compose
from facesieve.recipes.yolo.train import Settings, assign, detection_loss, least_grade
from facesieve.recipes.yolo.views import turned
from tests.recipes import drawn

ANCHORS = np.geomspace([7, 9], [90, 120], 9)


@pytest.mark.parametrize("size", SIZES)
def test_folding_keeps_the_function_and_drops_the_branches(size):
    torch.manual_seed(0)
    network, pictures = RepYolo(SIZES[size]), torch.randn(4, 3, 96, 128)
    with torch.no_grad():
        for norm in network.modules():
            if isinstance(norm, nn.BatchNorm2d):  # a new one is nearly the identity, and would hide faults
                norm.momentum = 1
                norm.weight.uniform_(0.3, 1)
                norm.bias.uniform_(0, 1)
        network(pictures)
        folded = fold(network)
        for before, after in zip(network.eval()(pictures), folded(pictures), strict=True):
            assert before.std() > 0.1
            assert (before - after).abs().max() <= 1e-4
    assert not any(isinstance(each, nn.BatchNorm2d) for each in folded.modules())
    assert parameters(folded) < parameters(network)
    assert size != "paper" or parameters(folded) == pytest.approx(16.8e6, rel=0.02)


def test_outputs_and_priors_are_in_one_order():
    outputs = [np.zeros((1, n, 64 // stride, 96 // stride)) for stride in STRIDES for n in (3, 12)]
    outputs[2][0, 1, 2, 4], outputs[3][0, 4:8, 2, 4] = 9, [1, 2, 3, 4]  # stride 16, anchor 1, row 2, column 4
    (logits,), (offsets,) = by_prior(outputs, np)
    assert priors(ANCHORS, 64, 96)[logits.argmax()] == pytest.approx([72, 40, *ANCHORS[4], 16])
    assert offsets[logits.argmax()].tolist() == [1, 2, 3, 4]


def test_every_face_gets_priors_that_decode_to_it():
    random, at = np.random.default_rng(0), priors(ANCHORS, 160, 160)
    for height in np.geomspace(6, 140, 40):
        corner = random.uniform(0, 160 - height, 2)
        box = np.r_[corner, corner + height * np.array([0.75, 1])]
        shape = np.r_[box, drawn.points(box).ravel()]
        shapes = torch.tensor(np.array([[shape]] * 3))
        is_face, is_background, offsets = assign(
            shapes, torch.tensor([[WANTED], [IGNORED], [ABSENT]]), torch.tensor(at)
        )
        chosen = is_face[0].numpy()
        assert is_face.any(1).tolist() == [True, False, False]
        assert np.allclose(decode(offsets[0].numpy()[chosen], at[chosen]), shape, atol=1e-3)
        assert not is_background[:2, chosen].any()
        assert is_background[2].all()


@pytest.mark.parametrize("widths", [(3, 12), (3, 12, 30)])
def test_a_face_with_no_points_teaches_none(widths):
    outputs = [
        torch.zeros(1, n, 64 // stride, 64 // stride, requires_grad=True)
        for stride in STRIDES
        for n in widths
    ]
    shapes = torch.tensor([[[10, 10, 30, 36, *[np.nan] * 10], [0] * 14]])
    detection_loss(
        outputs, shapes, torch.tensor([[WANTED, ABSENT]]), torch.tensor(priors(ANCHORS, 64, 64))
    ).backward()
    assert all(each.grad.isfinite().all() for each in outputs)
    assert {each.shape[1] for each in outputs if each.grad.any()} == {3, 12}


def test_a_crowd_in_one_crop_does_not_drown_the_lone_face_in_another():
    def pull_on_the_lone_face(crowd):
        outputs = [torch.zeros(2, n, 64 // s, 64 // s, requires_grad=True) for s in STRIDES for n in (3, 12)]
        row = [[left, 10, left + 10, 24] for left in (2.0, 18, 34, 50)]
        roles = torch.tensor([[WANTED] + [ABSENT] * 3, [WANTED] * crowd + [ABSENT] * (4 - crowd)])
        detection_loss(
            outputs, torch.tensor([row, row]), roles, torch.tensor(priors(ANCHORS, 64, 64))
        ).backward()
        return float(sum(each.grad[0].abs().sum() for each in outputs))

    assert pull_on_the_lone_face(4) == pytest.approx(pull_on_the_lone_face(1))


def test_a_turn_moves_the_nose_and_not_the_background():
    picture, box = np.zeros((200, 200, 3), np.uint8), np.array([60.0, 50, 140, 150])
    picture[98:103, 98:103, 0] = picture[:20, :, 1] = 255
    view = turned(picture, box, yaw=np.pi / 6, pitch=0)
    assert np.argwhere(view[..., 0] > 128).mean(0) == pytest.approx([100, 100 + 0.6 * 80 / 2], abs=1)
    assert (view[..., 1] == picture[..., 1]).all()


def test_the_curriculum_goes_from_large_faces_to_all(tmp_path):
    picture, boxes = np.zeros((200, 200, 3), np.uint8), []
    for left, side in ((40, 10), (60, 30), (100, 70)):
        picture[60 : 60 + side, left : left + side] = 255
        boxes.append([left, 60, left + side, 60 + side])
    Image.fromarray(picture).save(tmp_path / "a.png")
    scene = Labelled(tmp_path / "a.png", np.array(boxes, float), np.zeros(3, bool))
    crops = Crops([scene], {0: np.array([drawn.points(box) for box in scene.boxes])}, 128, 0)
    random = np.random.default_rng(0)
    for least, (low, high) in enumerate([(6, 15), (20, 43), (48, 99)]):
        heights = []
        for crop, shapes, roles in zip(*crops.draw(30, least, random), strict=True):
            for box, points in ((shape[:4], shape[4:]) for shape in shapes[roles == WANTED]):
                heights.append(box[3] - box[1])
                left, top, right, bottom = np.add(box, [2, 2, -2, -2]).clip(0).astype(int)
                assert (crop[top:bottom, left:right] > 60).all()
                assert points == pytest.approx(drawn.points(box).ravel(), abs=1e-3)  # mirrored or not
        assert low < min(heights) < high
    for curriculum, expected in ((True, [2, 1, 0]), (False, [0, 0, 0])):
        settings = Settings("small", 100, 16, 128, curriculum, 10, 0)
        assert [least_grade(step, settings) for step in (0, 20, 99)] == expected


def test_a_composed_box_lies_on_its_face(tmp_path):
    picture = np.zeros((200, 200, 3), np.uint8)
    picture[40:120, 90:150, 1] = 255
    Image.fromarray(picture).save(tmp_path / "a.png")
    view, green = Labelled(tmp_path / "a.png", np.array([[90.0, 40, 150, 120]]), np.zeros(1, bool)), []
    for seed in range(4):
        scene = Scene([view], np.random.default_rng(seed))
        for left, top, right, bottom in scene.boxes.clip(0).round().astype(int):
            green.append((scene.canvas[top:bottom, left:right] @ [-1, 1, -1] > 40).mean())
    assert len(green) > 20
    assert np.median(green) > 0.8


def test_portraits_become_a_data_set_once(tmp_path):
    photos, run = pictures_in(drawn.people(tmp_path / "people", 3)), Run(tmp_path / "out", {}, silent)
    root = compose(run, photos, load_detector("none"), 10, 0)
    train, held = read_wider(root, "train"), read_wider(root, "val")
    assert (len(train), len(held)) == (10, 1)
    assert all(scene.load()[0].shape == (384, 384, 3) and len(scene.boxes) for scene in train)
    assert compose(run, photos, None, 10, 0) == root
    with pytest.raises(InputError, match="at least 10 photos with a face, and 9"):
        compose(Run(tmp_path / "few", {}, silent), photos[:9], load_detector("none"), 10, 0)


def test_average_precision():
    a, b, c, hidden, nowhere = (np.array([x, 0, x + 10, 10]) for x in range(0, 100, 20))
    truths = [(np.array([a, b, c, hidden]), np.arange(4) == 3), (np.empty((0, 4)), np.empty(0, bool))]
    # In order of score: right, ignored, a repeat, in the empty picture, too far off, right.
    first = [[*b + 1, 0.4], [*a, 0.9], [*hidden, 0.8], [*a, 0.7], [*c + 3, 0.5]]
    assert average_precision([np.array(first), np.array([[*nowhere, 0.6]])], truths) == pytest.approx(1.4 / 3)
    assert average_precision([np.empty((0, 5))] * 2, truths) == 0


def wider(root, text):
    listing, pictures = wider_paths(root, "val")
    for folder in (listing.parent, pictures / "0--Parade"):
        folder.mkdir(parents=True)
    for name in "ab":
        (pictures / f"0--Parade/{name}.jpg").touch()
    listing.write_bytes(text.encode())
    return root


def test_wider_lists_have_empty_pictures_invalid_faces_and_flat_boxes(tmp_path):
    rows = ["0--Parade/a.jpg", "0", "0 " * 10, "0--Parade/b.jpg", "3"]
    rows += ["5 6 10 20 2 0 0 0 1 0 ", "1 1 4 4 0 0 0 1 0 0 ", "9 9 0 7 0 0 0 0 0 0 "]
    empty, full = read_test_set(wider(tmp_path, "\ufeff" + "\r\n".join(rows) + "\r\n\r\n"))
    assert len(empty.boxes) == 0
    assert full.boxes.tolist() == [[5, 6, 15, 26], [1, 1, 5, 5]]
    assert full.ignored.tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0--Parade/a.jpg\n2\n" + "1 " * 10, "does not have 2 rows"),
        ("0--Parade/a.jpg\n", "does not have 1 rows"),
        ("0--Parade/a.jpg\n1\n" + "nan " * 10, "not finite"),
        ("0--Parade/c.jpg\n1\n" + "1 " * 10, r"c\.jpg is missing"),
    ],
)
def test_a_damaged_list_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_wider(wider(tmp_path, text), "val")


@pytest.mark.parametrize(("name", "pictures", "faces"), [("voc_faces", 9, 43), ("wider", 8, 808)])
def test_both_xml_formats(shared_data, name, pictures, faces):
    """One of WIDER's 809 boxes has no area."""
    found = read_test_set(shared_data / name)
    assert (len(found), sum(len(each.boxes) for each in found)) == (pictures, faces)


def detector_of(see):
    """Its network gives the logits that `see` writes for a picture, into its map of the widest cells."""

    def network(pictures):
        side = pictures.shape[-1]
        maps = [np.full((1, n, side // s, side // s), -9.0 * (n == 3)) for s in STRIDES for n in (3, 12)]
        see(pictures[0], maps[-2][0, 0])
        return maps

    options = {"anchors": [[40, 40]] * 9}
    return RepYoloDetector(SimpleNamespace(network=lambda: network, threshold=None, options=options))


def test_a_thumbnail_is_framed_to_the_size_of_a_training_crop():
    """Unframed, its faces scored so low that which way up they were could not be told."""

    def see(picture, logits):
        assert picture.shape == (3, 160, 160)
        assert (picture[:, 48:112, 60:100] == -1).all()
        logits[2, 2] = 9
        logits[0, 0] = 2  # 0.88, as a face on its side may score

    (face,) = detector_of(see).detect(np.zeros((64, 40, 3), "u1"))
    assert face.box.tolist() == [0, 12, 40, 52]


def test_a_face_larger_than_every_anchor_is_found_in_a_shrunken_picture():
    def see(picture, logits):
        if picture.shape[-1] == 192:
            logits[1, 2] = 9

    (face,) = detector_of(see).detect(np.zeros((768, 768, 3), "u1"))
    assert face.box.tolist() == [240, 112, 400, 272]


def test_portraits_with_no_teacher_are_refused(tmp_path, capsys):
    assert cli.run(f"recipe rep-yolo {tmp_path} -o {tmp_path}/out --teacher none".split()) == 2
    assert "need a teacher" in capsys.readouterr().err


def test_operators_beyond_the_dpu_are_named(tmp_path):
    node = onnx.helper.make_node
    nodes = [node("Conv", [], [], kernel_shape=[3, 3]), node("MaxPool", [], [], kernel_shape=[13, 13])]
    nodes += [node("Sigmoid", [], []), node("Resize", [], [], mode="cubic")]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "", [], [])), tmp_path / "a.onnx")
    assert beyond_dpu(tmp_path / "a.onnx") == ["MaxPool", "Resize", "Sigmoid"]
