import math

import numpy as np
import pytest
import torch
from torch import nn

from facesieve.recipes.arcface.recipe import split
from facesieve.recipes.arcface.train import DIM, LOSSES, MARGIN, SCALE, ArcFace, Settings, train
from facesieve.recipes.augment import standardised
from facesieve.recipes.run import Run, silent
from tests.recipes import drawn


def loss_at(angle):
    """For a face at `angle` from its own centre, and at a right angle to the only other one."""
    classifier, feature = ArcFace(2), torch.zeros(1, DIM)
    classifier.centres.data = 3 * torch.eye(2, DIM)
    feature[0, 0], feature[0, 2] = 5 * math.cos(angle), 5 * math.sin(angle)
    return classifier(feature, torch.tensor([0])).item()


@pytest.mark.parametrize("angle", [1.0, 1.3, 2.5])
def test_the_loss_is_the_papers(angle):
    assert loss_at(angle) == pytest.approx(math.log1p(math.exp(-SCALE * math.cos(angle + MARGIN))), rel=1e-3)


def test_the_loss_grows_all_the_way_to_the_opposite_of_the_centre():
    assert (np.diff([loss_at(angle) for angle in np.linspace(1, math.pi, 30)]) > 0).all()


def test_nobody_is_on_both_sides_of_the_split():
    names = list("fabcdeabcdef")
    known, unseen = split([np.array(ord(name)) for name in names], names, 3)
    assert ("".join(map(chr, known.crops)), known.numbers.tolist()) == ("abdeabde", [0, 1, 2, 3] * 2)
    assert ("".join(map(chr, unseen.crops)), unseen.numbers.tolist()) == ("fccf", [1, 0, 0, 1])


@pytest.mark.parametrize("loss", LOSSES)
def test_training_learns_what_tells_people_apart(tmp_path, loss):
    """Each photo is noise, with a faint level stripe whose place gives the person."""
    people = np.arange(400) % 4
    crops = np.random.default_rng(0).integers(60, 160, (400, 8, 8, 3), np.uint8)
    crops[np.arange(400), 2 * people] += 25
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8 * 3, DIM))

    def accuracy():
        features = nn.functional.normalize(network(standardised(torch.from_numpy(crops[300:]))))
        return np.mean((features[4:] @ features[:4].T).argmax(1).numpy() == people[304:])

    assert accuracy() < 0.6
    train(Run(tmp_path, {}, silent), loss, network, crops[:300], people[:300], Settings(100, 64, 3, 3, 0))
    assert accuracy() > 0.8


def test_too_few_people_or_photos_are_refused_and_nothing_is_written(tmp_path, refusal):
    arcface = "arcface", drawn.people(tmp_path / "people", 5, shots=1), "-o", tmp_path / "out"
    assert "one person in 3 needs faces of 6, not 5" in refusal(*arcface, "--detector", "none")
    assert "needs two photos of someone" in refusal(*arcface, "--detector", "none", "--unseen", 2)
    assert not (tmp_path / "out").exists()
