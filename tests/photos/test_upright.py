from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from facesieve import InputError, compare
from facesieve.photos import Face, Pipeline, read_picture


@pytest.fixture(scope="module")
def upright(each_pipeline, lfw):
    pictures = [read_picture(person / "1.jpg")[:, 10:240] for person in lfw]
    return pictures, list(each_pipeline.scan(pictures))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_photo_gives_the_features_of_the_upright_one(turns, each_pipeline, upright):
    pictures, wanted = upright
    for found, straight in zip(
        each_pipeline.scan([np.rot90(p, turns) for p in pictures]), wanted, strict=True
    ):
        assert (found.turns, straight.turns) == (4 - turns, 0)
        assert np.array_equal(found.boxes, straight.boxes)
        assert compare(found.features[0], straight.features[0]) < 1e-6


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_portrait_is_stood_upright(turns, pipeline, portrait):
    picture = read_picture(portrait)
    features = pipeline.features([picture, np.rot90(picture, turns)])
    assert compare(features[0], features[1]) < 1e-6


def test_an_upside_down_stranger_is_not_named(each_pipeline, lfw, tmp_path):
    paths = [tmp_path / f"{person.name}.png" for person in lfw]
    for person, path in zip(lfw, paths, strict=True):
        Image.open(person / "1.jpg").rotate(180).save(path)
    found = [each.features[0] for each in each_pipeline.scan(paths) if not each.problem]
    assert min(compare(a, b) for a, b in combinations(found, 2)) > 0.7


@pytest.mark.parametrize("angle", [45, 140])
def test_a_tilted_face_is_straightened(angle, each_pipeline, upright):
    pictures, wanted = upright
    tilted = [Image.fromarray(picture).rotate(angle, Image.BILINEAR) for picture in pictures]
    straight = np.concatenate([each.features for each in wanted])
    assert compare(each_pipeline.features(tilted, "central"), straight).max() < 0.25


def test_a_large_turned_photo_is_read_at_its_full_size(each_pipeline, upright):
    picture = np.asarray(Image.fromarray(upright[0][0]).resize((690, 750)))
    features = each_pipeline.features([picture, np.rot90(picture)], "central")
    assert compare(features[0], features[1]) < 1e-6


def test_faces_that_lie_unlike_the_rest_are_straightened_or_left_out(each_pipeline, upright):
    pictures, wanted = upright
    page = np.hstack([pictures[0], *(np.rot90(picture, 2) for picture in pictures)])
    (found,) = each_pipeline.scan([page[::-1, ::-1]], "all")
    straight = np.concatenate([each.features for each in wanted])
    assert len(found.features) >= 4
    for feature in found.features:
        assert compare(feature, straight).min() < 0.25


class Undecided:
    """It sees the same face at any angle."""

    def detect(self, picture):
        return [Face(np.array([0.2, 0.2, 0.8, 0.8]) * len(picture), 0.9)]


@pytest.mark.parametrize("face", ["one", "all"])
def test_a_face_that_is_as_good_either_way_up_is_refused(face, pipeline):
    with pytest.raises(InputError, match="cannot tell which way up"):
        Pipeline(Undecided(), pipeline.embedder).features(np.zeros((100, 100), "u1"), face)
